"""Spend a sweep's passes where they can change its choice.

A few covariance models climb from k-means partitions, and the others from what those found. From then on only the
leading candidates have offspring: their partitions start the rival models, and their splits and merges start their
own neighbours. A candidate that is far behind gets no more passes.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..core.covariance import SingularCovariance
from ..core.lazy import lazy
from ..core.scatter import FULL, Scatter
from ..core.stats import ClusterStats
from ..fitting.plans import Plan, together
from ..fitting.search import batched, starts
from ..fitting.search.candidates import Candidate
from ..fitting.search.clutter import Clutter
from ..fitting.search.low_rank import LowRankSearch
from ..fitting.search.merges import Merges
from ..fitting.search.sample import Sample
from ..fitting.search.search import Search, stream
from ..fitting.search.splits import Cuts
from .entries import OK, Entry

PILOTS = ("VVV", "EEE", "VVI", "VII")
"""The covariance models that climb first. They differ widely, and their M-steps are quick."""

FIRST_PASSES, LATER_PASSES = 10, 25
"""Passes from each start of every candidate, and from each start of a contender."""

PARENTS, OFFSPRING = 8, 3
"""The leading candidates that have offspring in a round, and the splits that each of them tries."""

MARGIN = 10
"""A contender's criterion lies within this, plus its number of parameters, of the best. A new start may gain that."""

SAME_MAXIMUM = 0.5
"""Climbs that end within this many nats of each other have found the same groups."""

RESTARTED = 12
"""The leading contenders that get k-means partitions of their own."""


@dataclass(eq=False)
class Starts:
    """The partitions of a ``sample`` that all the covariance models share."""

    sample: Sample
    form: Scatter
    repeats: int
    seed: int

    @lazy
    def _views(self) -> list[starts.View]:
        return starts.views(self.sample, correlated=True, spherical=False, few=False, classes=None)

    @lazy
    def clutter(self) -> Clutter | None:
        """Where the rows are dense, if the models have noise."""
        return None if self.sample.noise_bounds is None else Clutter.of(self.sample, stream(self.seed, 0, 1))

    def of_size(self, K: int, lot: int = 0) -> Plan[list[ClusterStats]]:
        """Return the statistics of some partitions into ``K`` clusters. Each ``lot`` is drawn anew."""
        sample, rng = self.sample, stream(self.seed, K, 0, lot)
        if sample.is_plain and sample.e_step.suits_kernels(K):
            return (yield from batched.partitions(batched.Wanted(sample, K, self.repeats, True, rng))).origins
        found = self.statistics([view.partition(K, rng, None) for view in self._views * self.repeats], K)
        return self.clutter.origins(K, self.form, rng) + found[:1] if self.clutter else found

    def statistics(self, partitions: list[starts.Partition], K: int) -> list[ClusterStats]:
        """Return the statistics of those ``partitions`` that differ."""
        return [starts.statistics(self.sample, labels, K, self.form) for labels, _ in starts.distinct(partitions)]

    def found_by(self, candidates: list[Candidate]) -> list[ClusterStats]:
        """Return the statistics of the partitions that some candidates of one size make."""
        partitions = [starts.Partition(self.sample.assign(candidate.mixture), False) for candidate in candidates]
        return self.statistics(partitions, len(candidates[0].mixture.means))


def shared_form(entries: list[Entry]) -> Scatter:
    """Return the form of statistics from which all the ``entries`` can start."""
    return (
        FULL if any(entry.settings.model.scatter.matrices for entry in entries) else entries[0].settings.model.scatter
    )


@dataclass(eq=False)
class Exploration:
    """Improves the searches of some ``entries``, which come in order of their numbers of components."""

    entries: list[Entry]
    starts: Starts
    criterion: str
    _spread: dict[Entry, float] = field(default_factory=dict)  # the merit of each parent when it last had offspring
    _restarted: set[Entry] = field(default_factory=set)

    def _deviance(self, entry: Entry, price: float) -> float:
        """Return the criterion on the sample, at this ``price`` for each parameter."""
        best = entry.best
        return price * entry.n_parameters - 2 * (best.merit - (best.ambiguity if self.criterion == "icl" else 0))

    @lazy
    def _prices(self) -> list[float]:
        """A criterion that is taken on other rows than the sample's may choose anything from BIC's model to AIC's."""
        sample = self.starts.sample
        elsewhere = self.criterion == "holdout" or sample.n_all > len(sample.rows)
        return [2.0] * (elsewhere or self.criterion == "aic") + [math.log(sample.rows.weight)] * (
            self.criterion != "aic"
        )

    def _begin(self, entry: Entry, origins: list[ClusterStats]) -> Plan[None]:
        """Make a candidate's first climbs. The low-rank model has starts and splits of its own."""
        assert entry.search is not None
        if isinstance(entry.search, LowRankSearch):
            with suppress(SingularCovariance):
                yield from entry.search.begin("auto")
                yield from entry.search.improve()
        else:
            yield from entry.search.take_best(origins, FIRST_PASSES)

    def begin(self, entries: list[Entry], shared: list[ClusterStats]) -> Plan[None]:
        """Give every one of some ``entries`` of one size a fit, from the ``shared`` partitions or from a pilot's."""
        pilots = [entry for entry in entries if entry.settings.model.name in PILOTS]
        if len(entries) <= len(PILOTS) or len(pilots) < 2:
            pilots = entries
        yield from together(self._begin(entry, shared) for entry in pilots)
        if others := [entry for entry in entries if entry not in pilots]:
            leaders = sorted(
                (e for e in pilots if e.has_fit), key=lambda entry: self._deviance(entry, self._prices[-1])
            )
            found = self.starts.found_by([entry.best for entry in leaders[:2]]) if leaders else shared
            yield from together(self._begin(entry, found) for entry in others)

    def _contenders(self, price: float) -> list[Entry]:
        """Return those near the best sound fit, best first."""
        deviances = {entry: self._deviance(entry, price) for entry in self.entries if entry.has_fit}
        ranked = sorted(deviances, key=deviances.__getitem__)
        best = next((deviances[entry] for entry in ranked if entry.verdict() == OK), math.inf)
        return [entry for entry in ranked if deviances[entry] < best + MARGIN + entry.n_parameters]

    def _resized(self, parent: Candidate, search: Search) -> Plan[list[ClusterStats]]:
        """Return starts for the ``search``, made by splitting or merging the components of a ``parent``."""
        sample, clutter, mixture = self.starts.sample, self.starts.clutter, parent.mixture
        if (n_new := search.n_components - len(mixture.means)) < 0:
            merges = Merges.of(mixture, parent.model, sample, parent.penalties, n_classes=0)
            first = merges.cheapest(-n_new)
            choices = [first, merges.cheapest(-n_new, barred=first[-1])] if first else []
            return [merges.merge(pairs) for pairs in choices if len(pairs) == -n_new]
        rng = stream(self.starts.seed, search.n_components, len(self._spread))
        cuts = yield from Cuts.of(mixture, parent.model, sample, parent.fewest, rng)
        grown = [cuts.split(cuts.ranking[i : i + n_new]) for i in range(len(cuts.ranking) - n_new + 1)[:OFFSPRING]]
        if clutter and len(peaks := clutter.peaks(mixture, n_new)) == n_new:
            grown.append(clutter.with_components_at(mixture, peaks, parent.model.scatter))
        return grown

    def _offspring(self, parent: Entry, contenders: list[Entry]) -> Plan[dict[Entry, list[ClusterStats]]]:
        best, K = parent.best, parent.settings.n_components
        rivals = [e for e in contenders if e.settings.n_components == K and e is not parent and K > 1]
        offspring = dict.fromkeys(rivals, self.starts.found_by([best])) if rivals else {}
        if not isinstance(parent.search, LowRankSearch):
            family = [entry for entry in self.entries if entry.settings.model is parent.settings.model]
            place = family.index(parent)
            for entry in family[max(place - 1, 0) : place + 2]:
                if (
                    entry is not parent
                    and entry.search
                    and entry.search.model is best.model
                    and entry.search.n_components > 1
                ):
                    offspring[entry] = yield from self._resized(best, entry.search)
        return offspring

    def _parents(self, ranking: list[Entry]) -> list[Entry]:
        """Return the leaders that have had no offspring since they last gained much."""
        leaders = [entry for entry in ranking if entry.verdict() == OK][:PARENTS] or ranking[:PARENTS]
        gains = [entry.best.merit - self._spread.get(entry, -math.inf) for entry in leaders]
        parents = [e for e, gain in zip(leaders, gains, strict=True) if gain > max(SAME_MAXIMUM, e.n_parameters / 20)]
        self._spread.update({entry: entry.best.merit for entry in parents})
        return parents

    def _restarts(self, ranking: list[Entry]) -> Plan[dict[Entry, list[ClusterStats]]]:
        """Many components leave many maxima, so a close contender also gets partitions that it has not yet seen."""
        close = [e for e in ranking[:RESTARTED] if e.settings.n_components > 2 and e not in self._restarted]
        self._restarted.update(close)
        sizes = sorted({entry.settings.n_components for entry in close})
        fresh = yield from together(self.starts.of_size(K, len(self._restarted)) for K in sizes)
        return {entry: fresh[sizes.index(entry.settings.n_components)] for entry in close}

    def refine(self) -> Plan[None]:
        """Go on until every leading candidate has had offspring. Meanwhile the contenders go on climbing."""
        while True:
            rankings = [self._contenders(price) for price in self._prices]
            contenders = list(dict.fromkeys(entry for ranking in rankings for entry in ranking))
            origins: dict[Entry, list[ClusterStats]] = {}
            for ranking in rankings:
                lots = yield from together([self._offspring(parent, contenders) for parent in self._parents(ranking)])
                for lot in [*lots, (yield from self._restarts(ranking))]:
                    origins |= {entry: origins.get(entry, []) + each for entry, each in lot.items()}
            if not origins:
                return
            unfinished = [(entry, [entry.best.mixture]) for entry in contenders if not entry.best.converged]
            climbs: list[tuple[Entry, Any]] = [*origins.items(), *unfinished]
            yield from together(entry.search.take_best(each, LATER_PASSES) for entry, each in climbs if entry.search)

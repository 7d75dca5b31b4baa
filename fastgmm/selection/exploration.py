"""Spend a sweep's passes where they can change its choice.

A few covariance models climb from k-means partitions, and the others from what those found. From then on only the
leading candidates have offspring: their partitions start the rival models, and their splits and merges start their
own neighbours. A candidate that is far behind gets no more passes.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..core.covariance import SingularCovariance
from ..core.runtime import lazy
from ..core.stats import ClusterStats
from ..fitting.plans import Plan, together
from ..fitting.search.candidates import Candidate, fewest_rows
from ..fitting.search.low_rank import LowRankSearch
from ..fitting.search.merges import Merges
from ..fitting.search.sample import Sample
from ..fitting.search.search import Search
from ..fitting.search.splits import Cuts
from ..fitting.search.streams import stream
from .climbs import take_best
from .entries import OK, Entry
from .partitions import Starts

PILOTS = ("VVV", "EEE", "VVI", "VII")
"""The covariance models that climb first. They differ widely, and their M-steps are quick."""

OFFSPRING = 3
"""The splits that a parent tries."""

MARGIN = 10
"""A contender's criterion lies within this, plus its number of parameters, of the best. A new start may gain that."""

SAME_MAXIMUM = 0.5
"""Climbs that end within this many nats of each other have found the same groups."""


class Effort(NamedTuple):
    """How hard a sweep searches."""

    pilot_passes: int  # from each k-means partition
    donors: int  # the leading pilots, whose partitions start the other models
    first_passes: int  # from each of those
    later_passes: int  # from each start of a contender
    parents: int  # the leading candidates that have offspring in a round
    restarted: int  # the leading contenders that get k-means partitions of their own
    reach: float  # the part of the `MARGIN` within which a candidate contends

    @classmethod
    def for_sample(cls, sample: Sample, n_init: int) -> Effort:
        """The more numbers a table has, the more nats lie between its maxima. In a large one, passes are dear."""
        numbers = sample.rows.weight * sample.rows.n_features * n_init
        if not sample.e_step.is_small:
            return USUAL
        return LIGHT if numbers < 500 else USUAL if numbers < 1500 else THOROUGH


LIGHT = Effort(pilot_passes=7, donors=2, first_passes=4, later_passes=10, parents=5, restarted=6, reach=0.5)
USUAL = Effort(pilot_passes=10, donors=2, first_passes=10, later_passes=25, parents=8, restarted=12, reach=1)
THOROUGH = USUAL._replace(pilot_passes=20, donors=4)


class Ranking(NamedTuple):
    """The ``contenders``, best first, at a ``price`` for each parameter, and the best sound one's criterion."""

    contenders: list[Entry]
    price: float
    lead: float


def _has_same_groups(a: Candidate, b: Candidate) -> bool:
    """Whether two candidates of one size divide the rows alike, to judge by their components' sizes and means."""
    if np.abs(np.sort(a.sizes) - np.sort(b.sizes)).max() > 0.5:
        return False
    shifts = np.sort(a.mixture.means, 0) - np.sort(b.mixture.means, 0)
    return bool((np.abs(shifts) < 0.1 * np.sqrt(b.mixture.covariance.variances.mean(0))).all())


@dataclass(eq=False)
class Exploration:
    """Improves the searches of some ``entries``, which come in order of their numbers of components."""

    entries: list[Entry]
    starts: Starts
    criterion: str
    effort: Effort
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

    def _begin(self, entry: Entry, origins: list[ClusterStats], n_passes: int) -> Plan[None]:
        """Make a candidate's first climbs. The low-rank model has starts and splits of its own."""
        assert entry.search is not None
        if isinstance(entry.search, LowRankSearch):
            with suppress(SingularCovariance):
                yield from entry.search.begin("auto")
                yield from entry.search.improve()
        else:
            yield from take_best(entry.search, origins, n_passes)

    def begin(self, entries: list[Entry], shared: list[ClusterStats]) -> Plan[None]:
        """Give every one of some ``entries`` of one size a fit, from the ``shared`` partitions or from a pilot's."""
        pilots = [entry for entry in entries if entry.settings.model.name in PILOTS]
        if len(entries) <= len(PILOTS) or len(pilots) < 2:
            pilots = entries
        yield from together(self._begin(entry, shared, self.effort.pilot_passes) for entry in pilots)
        if others := [entry for entry in entries if entry not in pilots]:
            leaders = sorted(
                (e for e in pilots if e.has_fit), key=lambda entry: self._deviance(entry, self._prices[-1])
            )
            donors = [entry.best for entry in leaders[: self.effort.donors]]
            found = (yield from self.starts.found_by(donors)) if donors else []
            yield from together(self._begin(entry, found or shared, self.effort.first_passes) for entry in others)

    def _margin(self, entry: Entry) -> float:
        return self.effort.reach * (MARGIN + entry.n_parameters)

    def _ranking(self, price: float) -> Ranking:
        deviances = {entry: self._deviance(entry, price) for entry in self.entries if entry.has_fit}
        ranked = sorted(deviances, key=deviances.__getitem__)
        lead = next((deviances[entry] for entry in ranked if entry.verdict() == OK), math.inf)
        return Ranking([entry for entry in ranked if deviances[entry] < lead + self._margin(entry)], price, lead)

    def _could_catch_up(self, entry: Entry, parent: Entry, ranking: Ranking) -> bool:
        """Whether an ``entry`` is behind only for a poor start: it allows a ``parent``'s mixture, and would contend."""
        best, model = parent.best, entry.best.model
        if not (model.contains(best.model) and entry.best.merit < best.merit - SAME_MAXIMUM):
            return False
        deviance = self._deviance(parent, ranking.price) + ranking.price * (entry.n_parameters - parent.n_parameters)
        has_rows = best.sizes.min() + 0.5 >= fewest_rows(model, best.mixture.means.shape[1])
        return has_rows and deviance < ranking.lead + self._margin(entry)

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

    def _offspring(
        self, parent: Entry, contenders: list[Entry], ranking: Ranking
    ) -> Plan[dict[Entry, list[ClusterStats]]]:
        best, K = parent.best, parent.settings.n_components
        peers = [e for e in self.entries if e.settings.n_components == K > 1 and e is not parent and e.has_fit]
        rivals = [entry for entry in peers if entry in contenders or self._could_catch_up(entry, parent, ranking)]
        rivals = [entry for entry in rivals if not _has_same_groups(entry.best, best)]
        offspring = dict.fromkeys(rivals, (yield from self.starts.found_by([best]))) if rivals else {}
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
        leaders = ([entry for entry in ranking if entry.verdict() == OK] or ranking)[: self.effort.parents]
        gains = [entry.best.merit - self._spread.get(entry, -math.inf) for entry in leaders]
        parents = [e for e, gain in zip(leaders, gains, strict=True) if gain > max(SAME_MAXIMUM, e.n_parameters / 20)]
        self._spread.update({entry: entry.best.merit for entry in parents})
        return parents

    def _restarts(self, ranking: list[Entry]) -> dict[Entry, list[ClusterStats]]:
        """Many components leave many maxima, so a close contender also gets partitions that it has not yet seen."""
        close = [
            e for e in ranking[: self.effort.restarted] if e.settings.n_components > 2 and e not in self._restarted
        ]
        self._restarted.update(close)
        sizes = sorted({entry.settings.n_components for entry in close})
        fresh = [self.starts.of_size(K, len(self._restarted)) for K in sizes]
        return {entry: fresh[sizes.index(entry.settings.n_components)] for entry in close}

    def refine(self) -> Plan[None]:
        """Go on until every leading candidate has had offspring. Meanwhile the contenders go on climbing."""
        while True:
            rankings = [self._ranking(price) for price in self._prices]
            contenders = list(dict.fromkeys(entry for ranking in rankings for entry in ranking.contenders))
            origins: dict[Entry, list[ClusterStats]] = {}
            for ranking in rankings:
                parents = self._parents(ranking.contenders)
                lots = yield from together(self._offspring(parent, contenders, ranking) for parent in parents)
                for lot in [*lots, self._restarts(ranking.contenders)]:
                    origins |= {entry: origins.get(entry, []) + each for entry, each in lot.items()}
            if not origins:
                return
            unfinished = [entry for entry in contenders if not entry.best.converged]
            yield from together(
                take_best(entry.search, origins.get(entry, []), self.effort.later_passes, resume=entry in unfinished)
                for entry in dict.fromkeys([*origins, *unfinished])
                if entry.search
            )

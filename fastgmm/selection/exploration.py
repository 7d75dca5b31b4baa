"""Spend a sweep's passes where they can change its choice.

A few covariance models climb from k-means partitions, and the others from what those found. From then on only the
leading candidates have offspring: their partitions start the rival models, and their splits and merges start their
own neighbours. A candidate that is far behind gets no more passes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ..core.mixture import Components, Mixture
from ..core.runtime import lazy
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats, Summary
from ..data.loaded import LoadedData
from ..fitting.candidates import FLAT_DIRECTION, REPEATS, Candidate
from ..fitting.em import expect
from ..fitting.family import Result
from ..fitting.plans import Plan, each_batched, together
from ..fitting.sample import Sample
from ..fitting.search import Search, stream
from ..fitting.settings import Settings
from ..fitting.starts import Start
from ..models.covariance_models import CovarianceModel

OK, COLLAPSED, TOO_FEW = "ok", "collapsed", "too few rows"

FIRST_MODELS = ("VVV", "EEE", "VVI", "VII")
"""The covariance models that climb first. They differ widely, and their M-steps are quick."""

OFFSPRING = 2
"""The splits that a parent tries."""

MARGIN = 10
"""A contender's criterion lies within this, plus its number of parameters, of the best. A new start may gain that."""

SAME_MAXIMUM = 0.5
"""Climbs that end within this many nats of each other have found the same groups."""

FIRST_PASSES, LATER_PASSES = 6, 10
"""Passes from each of a candidate's first starts, and from each later start of a contender."""

N_LEADING_MODELS = 2
"""The leading `FIRST_MODELS`, whose partitions start the others."""

N_PARENTS = 6
"""The leading candidates that have offspring in a round."""


def status_of(mixture: Mixture, n_rows: Array, model: CovarianceModel, floors: Array, weight: float) -> str:
    """Say whether a fit's components, which rest on ``n_rows``, are all sound enough for its criteria to be believed.

    One of too few rows is allowed only if those are gross outliers, which then distort no other. ``floors`` are the
    variances that were added to the covariances.
    """
    covariance, d = mixture.covariance, mixture.means.shape[1]
    flatness, fewest = covariance.blur_penalty(floors), model.fewest_rows(d) - 0.5
    is_faulty = n_rows < fewest + REPEATS * (flatness > flatness.min() + FLAT_DIRECTION)
    if not np.count_nonzero(is_faulty):
        return OK
    failure = TOO_FEW if (n_rows < fewest).any() else COLLAPSED
    if is_faulty.all() or not n_rows.min() > 1e-3:
        return failure
    # Each faulty component must lie far from every other, in that one's deviations or else in the heaviest one's.
    faulty, typical = np.flatnonzero(is_faulty), int((mixture.weights * ~is_faulty).argmax())
    gross = 2 * chdtri(d, 1e-4 / weight)
    for k in np.argsort(is_faulty, kind="stable").tolist():
        gaps = mixture.means[faulty[faulty != k]] - mixture.means[k]
        if (np.square(covariance.standardise(typical if is_faulty[k] else k, gaps)).sum(1) < gross).any():
            return failure
    return OK


@dataclass(eq=False)
class Entry:
    """One row of the sweep's table. One whose status is `OK` has a ``result``."""

    settings: Settings
    search: Search
    status: str = TOO_FEW
    result: Result | None = None
    is_verified: bool = False  # whether its default fit is known to find no better maximum
    _verdict: tuple[Candidate, str] | None = None

    @property
    def has_fit(self) -> bool:
        """Whether its search has found anything."""
        return self.search.state.mixture is not None

    @property
    def best(self) -> Candidate:
        """What its search has found."""
        return self.search.best

    @property
    def n_parameters(self) -> int:
        """The number of parameters of the model that is searched, which under shrinkage may be the tied one."""
        return self.search.n_parameters

    def verdict(self) -> str:
        """Return the status that `best` deserves."""
        if self._verdict is None or self._verdict[0] is not self.best:
            best, ridge = self.best, self.search.family.ridge[None]
            floors = ridge if best.blur is None else ridge + best.blur
            self._verdict = best, status_of(best.mixture, best.n_rows, best.model, floors, best.sample.weight)
        return self._verdict[1]


def _soft_partitions(requests: list[tuple[LoadedData, Components, Scatter]]) -> list[Summary]:
    rows, _, form = requests[0]
    return expect(rows, [components for _, components, _ in requests], form)


class Ranking(NamedTuple):
    """The ``contenders``, best first, at a ``price`` for each parameter, and the best sound one's criterion."""

    contenders: list[Entry]
    price: float
    lead: float


def _has_same_groups(a: Candidate, b: Candidate) -> bool:
    """Whether two candidates of one size divide the rows alike, to judge by their components' sizes and means."""
    if np.abs(np.sort(a.n_rows) - np.sort(b.n_rows)).max() > 0.5:
        return False
    shifts = np.sort(a.mixture.means, 0) - np.sort(b.mixture.means, 0)
    return bool((np.abs(shifts) < 0.1 * np.sqrt(b.mixture.covariance.variances.mean(0))).all())


@dataclass(eq=False)
class Exploration:
    """Improves the searches of some ``entries``, which come in order of their numbers of components."""

    entries: list[Entry]
    sample: Sample
    criterion: str
    form: Scatter  # of statistics from which every model can start
    seed: int
    _last_bred: dict[Entry, float] = field(default_factory=dict)  # each parent's quality when it last had offspring

    def _deviance(self, entry: Entry, price: float) -> float:
        """Return the criterion on the sample, at this ``price`` for each parameter."""
        best = entry.best
        # The price stands for the optimism of a fit with ample rows, so only what exceeds that is charged.
        own = best.model.n_own_parameters(self.sample.n_features) * len(best.n_rows) * best.model.varies
        fit = best.bound * self.sample.weight - max(best.penalty - own, 0)
        return price * entry.n_parameters - 2 * (fit - (best.ambiguity if self.criterion == "icl" else 0))

    @lazy
    def _prices(self) -> list[float]:
        """A criterion that is taken on other rows than the sample's may choose anything from BIC's model to AIC's."""
        sample, by_aic = self.sample, self.criterion == "aic"
        elsewhere = self.criterion == "holdout" or sample.n_all > len(sample.rows)
        return ([2.0] if elsewhere or by_aic else []) + ([] if by_aic else [math.log(sample.rows.weight)])

    def _partitions_of(self, entries: list[Entry]) -> Plan[list[ClusterStats]]:
        """Return the statistics under each one's responsibilities, but for repeats and those with an empty cluster."""
        requests = [(self.sample.loaded, entry.best.components, self.form) for entry in entries]
        summaries = yield from each_batched(_soft_partitions, self, requests)
        found = [summary.stats for summary in summaries if summary.stats and not summary.stats.any_empty]
        sizes = [np.sort(stats.counts) for stats in found]
        is_new = (
            all(np.abs(own - other).max() >= self.sample.row_weight for other in sizes[:i])
            for i, own in enumerate(sizes)
        )
        return list(compress(found, is_new))

    def begin(self, entries: list[Entry], starts: list[Start]) -> Plan[None]:
        """Give each of some ``entries`` of one size a fit, from k-means ``starts`` or from what another model found."""
        first = [entry for entry in entries if entry.search.model.name in FIRST_MODELS]
        if len(entries) <= len(FIRST_MODELS) or len(first) < 2:
            first = entries
        yield from together(entry.search.explore(starts, FIRST_PASSES) for entry in first)
        if others := [entry for entry in entries if entry not in first]:
            leaders = sorted((e for e in first if e.has_fit), key=lambda entry: self._deviance(entry, self._prices[-1]))
            starts = list(map(Start, (yield from self._partitions_of(leaders[:N_LEADING_MODELS])))) or starts
            yield from together(entry.search.explore(starts, FIRST_PASSES) for entry in others)

    def _margin(self, entry: Entry) -> float:
        return MARGIN + entry.n_parameters

    def _ranking(self, price: float) -> Ranking:
        deviances = {entry: self._deviance(entry, price) for entry in self.entries if entry.has_fit}
        ranked = sorted(deviances, key=deviances.__getitem__)
        lead = next((deviances[entry] for entry in ranked if entry.verdict() == OK), math.inf)
        return Ranking([entry for entry in ranked if deviances[entry] < lead + self._margin(entry)], price, lead)

    def _could_catch_up(self, entry: Entry, parent: Entry, ranking: Ranking) -> bool:
        """Whether an ``entry`` is behind only for a poor start: it allows a ``parent``'s mixture, and would contend."""
        best, model = parent.best, entry.best.model
        if not (model.contains(best.model) and entry.best.quality < best.quality - SAME_MAXIMUM):
            return False
        deviance = self._deviance(parent, ranking.price) + ranking.price * (entry.n_parameters - parent.n_parameters)
        has_rows = best.n_rows.min() + 0.5 >= model.fewest_rows(self.sample.n_features)
        return has_rows and deviance < ranking.lead + self._margin(entry)

    def _offspring(
        self, parent: Entry, contenders: list[Entry], ranking: Ranking
    ) -> Plan[dict[Entry, list[ClusterStats]]]:
        best, K = parent.best, parent.settings.n_components
        peers = [e for e in self.entries if e.settings.n_components == K > 1 and e is not parent and e.has_fit]
        rivals = [entry for entry in peers if entry in contenders or self._could_catch_up(entry, parent, ranking)]
        rivals = [entry for entry in rivals if not _has_same_groups(entry.best, best)]
        offspring = dict.fromkeys(rivals, (yield from self._partitions_of([parent]))) if rivals else {}
        same_model = [entry for entry in self.entries if entry.settings.family is parent.settings.family]
        place = same_model.index(parent)
        for entry in same_model[max(place - 1, 0) : place + 2]:
            if entry is not parent and entry.search.model is best.model and entry.search.n_components > 1:
                rng = stream(self.seed, entry.search.n_components, len(self._last_bred))
                offspring[entry] = yield from entry.search.resized(best, OFFSPRING, rng)
        return offspring

    def _parents(self, ranking: list[Entry]) -> list[Entry]:
        """Return the leaders that have had no offspring since they last gained much."""
        leaders = ([entry for entry in ranking if entry.verdict() == OK] or ranking)[:N_PARENTS]
        gains = [entry.best.quality - self._last_bred.get(entry, -math.inf) for entry in leaders]
        parents = [e for e, gain in zip(leaders, gains, strict=True) if gain > max(SAME_MAXIMUM, e.n_parameters / 20)]
        self._last_bred.update({entry: entry.best.quality for entry in parents})
        return parents

    def _climb(self, entry: Entry, starts: list[ClusterStats], goes_on: bool) -> Plan[None]:
        """Climb from some ``starts``, and if the entry ``goes_on``, from its best mixture too."""
        search = entry.search
        mixtures = yield from search.mixtures(starts)
        search.keep_best((yield from search.climb(mixtures + ([search.best.mixture] if goes_on else []), LATER_PASSES)))

    def refine(self) -> Plan[None]:
        """Go on until every leading candidate has had offspring. Meanwhile the contenders go on climbing."""
        while True:
            rankings = [self._ranking(price) for price in self._prices]
            contenders = list(dict.fromkeys(entry for ranking in rankings for entry in ranking.contenders))
            new_starts: dict[Entry, list[ClusterStats]] = {}
            for ranking in rankings:
                parents = self._parents(ranking.contenders)
                offspring = yield from together(self._offspring(parent, contenders, ranking) for parent in parents)
                for more in offspring:
                    new_starts |= {entry: new_starts.get(entry, []) + each for entry, each in more.items()}
            if not new_starts:
                return
            unfinished = [entry for entry in contenders if not entry.best.converged]
            climbing = dict.fromkeys([*(entry for entry, starts in new_starts.items() if starts), *unfinished])
            yield from together(
                self._climb(entry, new_starts.get(entry, []), entry in unfinished) for entry in climbing
            )

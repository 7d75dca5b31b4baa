"""Spend a sweep's passes where they can change its choice.

Every candidate has climbed a little from k-means. From then on only the leading ones have offspring: their partitions
start the rival models, and their splits and merges start their own neighbours. A candidate that is far behind gets no
more passes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtri

from ..core.mixture import Mixture
from ..core.runtime import lazy
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats
from ..fitting.candidates import REPEATS, Candidate, are_flat
from ..fitting.family import Result
from ..fitting.plans import Plan, together
from ..fitting.sample import Sample
from ..fitting.search import Search, stream
from ..fitting.settings import Settings
from ..models.covariance_models import CovarianceModel

OK, COLLAPSED, TOO_FEW = "ok", "collapsed", "too few rows"

OFFSPRING = 2
"""The splits that a parent tries."""

MARGIN = 10
"""A contender's criterion lies within this, plus its number of parameters, of the best. A new start may gain that."""

SAME_MAXIMUM = 0.5
"""Climbs that end within this many nats of each other have found the same groups."""

LATER_PASSES = 10
"""Passes from each start of an offspring."""

N_PARENTS = 6
"""The leading candidates that have offspring in a round."""


def status_of(
    mixture: Mixture, n_rows: Array, model: CovarianceModel, ridge: Array, blur: Array | None, weight: float
) -> str:
    """Say whether a fit's components, which rest on ``n_rows``, are all sound enough for its criteria to be believed.

    One of too few rows is allowed only if those are gross outliers, which then distort no other. The ``ridge`` and any
    ``blur`` are the variances that were added to the covariances.
    """
    covariance, d = mixture.covariance, mixture.means.shape[1]
    fewest, floors = model.fewest_rows(d) - 0.5, ridge[None] if blur is None else ridge + blur
    is_faulty = n_rows < fewest + REPEATS * are_flat(covariance.blur_penalty(floors))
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
            best, ridge = self.best, self.search.family.ridge
            self._verdict = best, status_of(best.mixture, best.n_rows, best.model, ridge, best.blur, best.sample.weight)
        return self._verdict[1]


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

    def _contenders(self, price: float) -> list[Entry]:
        """Return the entries that may yet win at this ``price`` for each parameter, best first."""
        deviances = {entry: self._deviance(entry, price) for entry in self.entries if entry.has_fit}
        ranked = sorted(deviances, key=deviances.__getitem__)
        lead = next((deviances[entry] for entry in ranked if entry.verdict() == OK), math.inf)
        return [entry for entry in ranked if deviances[entry] < lead + MARGIN + entry.n_parameters]

    def _offspring(self, parent: Entry, contenders: list[Entry]) -> Plan[dict[Entry, list[ClusterStats]]]:
        """Return starts for the ``parent``'s rivals of the same size, and for its own neighbours."""
        best, K, offspring = parent.best, parent.settings.n_components, {}
        peers = [e for e in self.entries if e.settings.n_components == K > 1 and e is not parent and e.has_fit]
        # A model that fits worse than the leader may only have had a poor start.
        rivals = [e for e in peers if e in contenders or (parent is contenders[0] and e.best.bound < best.bound)]
        if rivals:
            stats = self.sample.resident.expectation(best.components, self.form).stats
            offspring = {entry: [stats] for entry in rivals if stats and not stats.any_empty}
        same_model = [entry for entry in self.entries if entry.settings.family is parent.settings.family]
        place = same_model.index(parent)
        plans = {
            entry: entry.search.resized(best, OFFSPRING, stream(self.seed, size, len(self._last_bred)))
            for entry in same_model[max(place - 1, 0) : place + 2]
            if entry is not parent and entry.search.model is best.model and (size := entry.search.n_components) > 1
        }
        return offspring | dict(zip(plans, (yield from together(plans.values())), strict=True))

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
            rankings = [self._contenders(price) for price in self._prices]
            contenders = list(dict.fromkeys(entry for ranking in rankings for entry in ranking))
            new_starts: dict[Entry, list[ClusterStats]] = {}
            for ranking in rankings:
                plans = [self._offspring(parent, contenders) for parent in self._parents(ranking)]
                for more in (yield from together(plans)):
                    new_starts |= {entry: new_starts.get(entry, []) + each for entry, each in more.items()}
            if not new_starts:
                return
            unfinished = [entry for entry in contenders if not entry.best.converged]
            climbing = dict.fromkeys([*(entry for entry, starts in new_starts.items() if starts), *unfinished])
            yield from together(
                self._climb(entry, new_starts.get(entry, []), entry in unfinished) for entry in climbing
            )

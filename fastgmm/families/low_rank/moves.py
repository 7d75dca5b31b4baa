"""The search in the low-rank model, which has no dense statistics to cut and merge. It works on the rows instead.

A component is split if its rows need a higher rank, as two groups together do. Those that are missed least then go.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ...core.covariance import SingularCovariance
from ...core.low_rank import LowRank
from ...core.mixture import Mixture
from ...core.rows import SINGLE
from ...core.scatter import DIAG
from ...core.stats import Array, ClusterStats
from ...core.threads import ordered_sum
from ...fitting.candidates import Candidate
from ...fitting.plans import Plan, together
from ...fitting.run import Goal, Run, Status
from ...fitting.search import SPLIT_PASSES, Search, stream
from ...fitting.starts import Start
from .starts import from_labels, principal_axes, white_rows

if TYPE_CHECKING:
    from .family import LowRankGaussian

LEAST_BUDGET, N_PASSES = 70, 20
"""Passes for the whole search, and for each climb. Components that overlap take many to find their own subspaces."""


N_TEMPERED, COOLING = 8, 4
"""A start is annealed in so many passes, over which the temperature falls by this factor."""

HEAT, HOTTEST = 6, 30
"""The first temperature is so many times the parameters for each row, but no more than this, or true groups melt."""


def _misfit(variances: Array, total: float, added: float, n_features: int) -> float:
    """Return the log-determinant of a probabilistic PCA that keeps these leading ``variances`` of a ``total``."""
    rest = n_features - len(variances)
    return np.log(variances + added).sum() + rest * np.log(max(total - variances.sum(), 0) / max(rest, 1) + added)


@dataclass(eq=False)
class LowRankSearch(Search):
    """A search whose candidates are all of low rank."""

    family: LowRankGaussian

    def __post_init__(self) -> None:
        super().__post_init__()
        self._usual_budget = self.budget
        self.budget, self.n_passes = max(LEAST_BUDGET, self.budget / 3), N_PASSES

    def mixtures(self, starts: list[ClusterStats]) -> Plan[list[Mixture | None]]:
        """The rows are divided as by the tied model of each start, which is the same in any units."""
        return together(map(self._annealed, starts))

    def _annealed(self, start: ClusterStats) -> Plan[Mixture | None]:
        """Return the mixture that passes at falling temperatures reach from a ``start``, or None if it is singular.

        A component has been fitted to the accidents of its own rows, and so gives them about as many extra nats as the
        model has parameters for each row. Plain EM would leave most rows where they began.
        """
        sample, family = self.sample, self.family
        mixture = family.handed_over(family.tied(start), sample)
        (blurred,) = yield from self.blurred([mixture.means])
        assert isinstance(blurred, type(family))
        goal = Goal(tol=0, max_iter=0, accelerate=True, may_skip=True, ends_exact=False)
        run = Run(mixture, blurred, sample.loaded, goal)
        hottest = min(HEAT * self.n_parameters / sample.weight, HOTTEST)
        temperatures = np.geomspace(hottest, hottest / COOLING, N_TEMPERED)
        for number, temperature in enumerate(temperatures[temperatures > 1].tolist(), 1):
            run.family, run.goal = replace(blurred, temperature=temperature), replace(goal, max_iter=number)
            run.bound = -np.inf  # bounds at two temperatures cannot be compared
            yield [run]
            if run.status is Status.SINGULAR:
                return None
        self.state.n_passes += len(run.bounds)
        return run.mixture

    def _can_move(self) -> bool:
        """A round may follow one that has failed only within the budget of other models."""
        state = self.state
        return super()._can_move() and (not state.n_failures or state.n_passes + SPLIT_PASSES < self._usual_budget)

    def explore(self, starts: list[Start], n_passes: int) -> Plan[None]:
        """Nothing short of the whole search finds the subspaces."""
        with suppress(SingularCovariance):
            yield from self.begin(starts)
            yield from self.improve()

    def _cuts(self, mixture: Mixture, labels: Array) -> tuple[Array, Array]:
        """Return what each component would gain from the rank of two, and on which side of its cut each row lies."""
        covariance, rng = mixture.covariance, stream(self.state.seed, self.state.n_rounds)
        assert isinstance(covariance, LowRank)
        (K, q, d), sides = covariance.loadings.shape, np.zeros(len(labels), bool)
        fewest = 2 * min(self.model.fewest_rows(d), self.sample.weight / K / 2)
        directions = rng.standard_normal((K, n_axes := min(2 * q + 1, d)))

        def cut(k: int) -> list[float]:
            own = np.flatnonzero(labels == k)
            if (weight := self.sample.weights[own].sum()) < fewest:
                return [-np.inf]
            white, added = white_rows(self.sample, own, mixture.means[k], covariance.shared)
            variances, axes = principal_axes(white, n_axes)
            total = np.vecdot(white, white).sum()
            lower, higher = (_misfit(kept, total, added, d) for kept in (variances[:q], variances))
            sides[own] = white @ (directions[k] @ axes if self.state.n_failures else axes[0]) > 0
            return [weight * (lower - higher) if 0 < sides[own].sum() < len(own) else -np.inf]

        return np.array(ordered_sum(cut, range(K), self.sample.rows.n_jobs)), sides

    def _split(self, mixture: Mixture, labels: Array, sides: Array, chosen: Array) -> Mixture:
        """Return the mixture in which the rows on one side of each ``chosen`` component have a new one."""
        old, K, n_new = mixture.covariance, len(mixture.means), len(chosen)
        assert isinstance(old, LowRank)
        halves = np.full(len(labels), -1)
        for i, k in enumerate(chosen):
            halves[labels == k] = i + n_new * sides[labels == k]
        stats = self.sample.backend.load(replace(self.sample.rows, labels=halves)).labelled(range(2 * n_new), DIAG)
        new = from_labels(self.sample, halves, stats.means, old.shared, old.loadings.shape[1])
        order = np.r_[:K, K + n_new : K + 2 * n_new]
        order[chosen] = K + np.arange(n_new)
        covariance = LowRank(old.shared, np.r_[old.volumes, new.volumes], np.r_[old.loadings, new.loadings])
        weights = np.r_[mixture.weights, stats.weights * mixture.weights[chosen].sum()]
        return Mixture(weights, np.r_[mixture.means, stats.means], covariance).take(order)

    def _pruned(self, larger: Candidate) -> Mixture:
        """Drop components one at a time. Each is the one whose rows lose least by going to their next likeliest."""
        sample, mixture = self.sample, larger.mixture
        joint = sample.resident.evaluate(mixture.components(), "joint", SINGLE)
        kept, n_classes = np.arange(len(mixture.means)), self.n_classes
        while len(kept) > self.n_components:
            second, first = np.partition(left := joint[:, kept], -2, axis=1)[:, -2:].T
            losses = np.bincount(left.argmax(1), sample.weights * (first - second), len(kept)) - larger.penalties[kept]
            kept = np.delete(kept, n_classes + losses[n_classes:].argmin())
        return replace(mixture.take(kept), weights=mixture.weights[kept] / mixture.weights[kept].sum())

    def _split_and_prune(self, size: int) -> Plan[Candidate | None]:
        mixture = self.best.mixture
        gains, sides = self._cuts(mixture, labels := self.sample.labels(self.best.components, SINGLE))
        if not (chosen := np.argsort(-gains)[: min(size, np.isfinite(gains).sum())]).size:
            return None
        (larger,) = yield from self.climb([self._split(mixture, labels, sides, chosen)], SPLIT_PASSES)
        return larger and (yield from self.climb([self._pruned(larger)], self.n_passes))[0]

    def moves(self, size: int) -> Plan[list[Candidate | None]]:
        return [(yield from self._split_and_prune(size))]

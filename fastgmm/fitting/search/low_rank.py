"""The search in the low-rank model, which has no dense statistics to cut and merge. It works on the rows instead.

A component is split if its rows need a higher rank, as two groups together do. Those that are missed least then go.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...core.covariance import SingularCovariance
from ...core.low_rank import LowRank
from ...core.mixture import Mixture
from ...core.scatter import DIAG, POOLED
from ...core.stats import Array, ClusterStats
from ...models.covariance_models import MODELS
from ...models.m_step import MaximumLikelihood
from ..plans import Plan
from ..progress import SearchState
from . import low_rank_starts, starts
from .candidates import Candidate
from .search import SPLIT_PASSES, Search
from .streams import stream

LEAST_BUDGET, N_PASSES = 70, 20
"""Passes for the whole search, and for each climb. Components that overlap take many to find their own subspaces."""


def _misfit(variances: Array, total: float, added: float, n_features: int) -> float:
    """Return the log-determinant of a probabilistic PCA that keeps these leading ``variances`` of a ``total``."""
    rest = n_features - len(variances)
    return np.log(variances + added).sum() + rest * np.log(max(total - variances.sum(), 0) / max(rest, 1) + added)


@dataclass(eq=False)
class LowRankSearch(Search):
    """A search whose candidates are all of low rank."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.budget, self.n_passes, self.is_cheap = max(LEAST_BUDGET, self.budget / 3), N_PASSES, False

    def mixture_of(self, stats: ClusterStats, m_step: MaximumLikelihood) -> Mixture:
        return low_rank_starts.from_nearest_centres(self.sample, stats, m_step)

    def begin(self, reg_covar: float | str) -> Plan[None]:
        """A tied model finds groups that lie apart, and k-means is the better start for subspaces that cross."""
        sample, K, state = self.sample, self.n_components, self.state
        tied = Search(sample, MODELS["tied"], K, SearchState(state.seed), self.classes)
        yield from tied.begin(reg_covar)
        yield from tied.improve()
        state.ridge = tied.state.ridge if state.ridge is None else state.ridge
        partitions = [
            self.partitions(stream(state.seed), K)[0],
            starts.Partition(sample.assign(tied.best.mixture), False),
        ]
        yield from self.take_best(
            low_rank_starts.from_labels(sample, labels, starts.statistics(sample, labels, K, POOLED), self.m_step)
            for labels, _ in starts.distinct(partitions)
        )
        if state.mixture is None:
            raise SingularCovariance

    def _cuts(self, mixture: Mixture, labels: Array) -> tuple[Array, Array]:
        """Return what each component would gain from the rank of two, and on which side of its cut each row lies."""
        covariance, rng = mixture.covariance, stream(self.state.seed, self.state.n_rounds)
        assert isinstance(covariance, LowRank)
        (K, q, d), sides = covariance.loadings.shape, np.zeros(len(labels), bool)
        gains = np.full(K, -np.inf)
        for k in np.flatnonzero(np.bincount(labels, self.sample.weights, K) >= 2 * self.best.fewest):
            own = np.flatnonzero(labels == k)
            white, added = low_rank_starts.white_rows(self.sample, own, mixture.means[k], covariance.shared)
            variances, axes = low_rank_starts.principal_axes(white, min(2 * q + 1, d))
            lower, higher = (_misfit(kept, np.square(white).sum(), added, d) for kept in (variances[:q], variances))
            sides[own] = white @ (rng.standard_normal(len(axes)) @ axes if self.state.n_failures else axes[0]) > 0
            if 0 < sides[own].sum() < len(own):
                gains[k] = self.sample.weights[own].sum() * (lower - higher)
        return gains, sides

    def _split(self, mixture: Mixture, labels: Array, sides: Array, chosen: Array) -> Mixture:
        """Return the mixture in which the rows on one side of each ``chosen`` component have a new one."""
        old, K, n_new = mixture.covariance, len(mixture.means), len(chosen)
        assert isinstance(old, LowRank)
        halves = np.full(len(labels), -1)
        for i, k in enumerate(chosen):
            halves[labels == k] = i + n_new * sides[labels == k]
        stats = self.sample.statistics(halves, 2 * n_new, DIAG)
        new = low_rank_starts.probabilistic_pcas(self.sample, halves, stats.means, old.shared, old.loadings.shape[1])
        order = np.r_[:K, K + n_new : K + 2 * n_new]
        order[chosen] = K + np.arange(n_new)
        covariance = LowRank(old.shared, np.r_[old.volumes, new.volumes], np.r_[old.loadings, new.loadings])
        weights = np.r_[mixture.weights, stats.weights * mixture.weights[chosen].sum()]
        return Mixture(weights, np.r_[mixture.means, stats.means], covariance).take(order)

    def _pruned(self, larger: Candidate) -> Mixture:
        """Drop components one at a time. Each is the one whose rows lose least by going to their next likeliest."""
        sample, mixture = self.sample, larger.mixture
        joint = sample.backend.evaluate(sample.rows, mixture.components(), "joint", sample.e_step.data.dtype)
        kept, n_classes = np.arange(len(mixture.means)), 0 if self.classes is None else len(self.classes.counts)
        while len(kept) > self.n_components:
            second, first = np.partition(left := joint[:, kept], -2, axis=1)[:, -2:].T
            losses = np.bincount(left.argmax(1), sample.weights * (first - second), len(kept)) - larger.penalties[kept]
            kept = np.delete(kept, n_classes + losses[n_classes:].argmin())
        return replace(mixture.take(kept), weights=mixture.weights[kept] / mixture.weights[kept].sum())

    def _split_and_prune(self, size: int) -> Plan[Candidate | None]:
        mixture = self.best.mixture
        gains, sides = self._cuts(mixture, labels := self.sample.assign(mixture))
        if not (chosen := np.argsort(-gains)[: min(size, np.isfinite(gains).sum())]).size:
            return None
        (larger,) = yield from self.climb([self._split(mixture, labels, sides, chosen)], SPLIT_PASSES)
        return larger and (yield from self.climb([self._pruned(larger)], self.n_passes))[0]

    def moves(self, size: int) -> Plan[list[Candidate | None]]:
        return [(yield from self._split_and_prune(size))]

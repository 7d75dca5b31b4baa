"""The M-step: its interface, the maximum-likelihood one, and the stepwise version of any other."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ..core.parameters import Mixture, SingularCovariance, precision_factors
from ..core.stats import Array, ClusterStats, Summary, diagonal, per_matrix
from . import constraints
from .covariance import CovarianceModel
from .ridge import RELATIVE_FLOOR, add_ridge

EMPTY = 10 * float(np.finfo(np.float64).eps)
"""The count that an empty component is given."""

LARGEST_STEP = 0.99


class Update(Protocol):
    """An M-step, and the objective that it raises."""

    @property
    def ridge(self) -> Array:
        """What is added to each column's variance, (d,)."""

    def maximise(self, stats: ClusterStats, previous: Any) -> Any:
        """Return the next mixture. ``previous`` is None at the start."""

    def objective(self, summary: Summary, mixture: Any) -> float:
        """Return the lower bound, from a pass and the mixture that `maximise` made of it."""

    def statistics(self, mixture: Any, weight: float) -> ClusterStats:
        """Return statistics, of this total weight, that `maximise` would turn into ``mixture``."""


def as_scatter(covariances: Array, counts: Array, model: CovarianceModel, n_features: int) -> Array:
    """Return ``counts * covariances`` in the form of the scatter that ``model`` needs."""
    if model.scatter == "diag":
        return np.broadcast_to(diagonal(covariances), (len(counts), n_features)) * counts[:, None]
    return per_matrix(counts, covariances) * covariances


@dataclass(frozen=True)
class MaximumLikelihood:
    """Weights ``N_k / N``, sample means, and the covariances that ``model`` allows. ``fixed`` ones never change."""

    model: CovarianceModel
    ridge: Array
    fixed: Collection[str] = ()

    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        counts, means, scatter = stats.counts, stats.means, stats.scatter
        total, fixed, some_empty = sum(counts.tolist()), self.fixed if previous else (), stats.any_empty
        weights = np.where(counts > 0, counts / total, EMPTY / max(total, 1)) if some_empty else counts / total
        if previous:
            weights = previous.weights if "weights" in fixed else weights
            if "means" in fixed:
                means, scatter = previous.means, stats.about(previous.means).squares
            elif some_empty:
                means = np.where(counts[:, None] > 0, means, previous.means)
            if "covariances" in fixed:
                return replace(previous, weights=weights, means=means)
        if some_empty and len(scatter) == len(counts):
            return Mixture(weights, means, *self._estimate_some(scatter, counts, previous))
        covariances = self._estimate(scatter, counts, previous.covariances if previous else None)
        return Mixture(weights, means, covariances, precision_factors(covariances))

    def _estimate_some(self, scatter: Array, counts: Array, previous: Mixture | None) -> tuple[Array, Array]:
        """Return covariances and factors. An empty component keeps those that are its own, or takes the pooled ones."""
        alive = counts > 0
        found = self._estimate(scatter[alive], counts[alive], previous.covariances[alive] if previous else None)
        covariances = np.repeat(np.average(found, 0, counts[alive])[None], len(counts), axis=0)
        if previous and self.model.varies and previous.covariances.shape == previous.factors.shape == covariances.shape:
            # Rounded to float32, a kept covariance may no longer have a factor, so its old one is kept too.
            covariances, factors = previous.covariances.copy(), previous.factors.copy()
            covariances[alive], factors[alive] = found, precision_factors(found)
            return covariances, factors
        covariances[alive] = found
        return covariances, precision_factors(covariances)

    def _estimate(self, scatter: Array, counts: Array, before: Array | None) -> Array:
        floor = RELATIVE_FLOOR if self.ridge[0] else 0.0
        counts = per_matrix(counts, scatter).ravel()
        try:
            return constraints.estimate(self.model.name, add_ridge(scatter, counts, self.ridge), counts, before, floor)
        except np.linalg.LinAlgError:
            raise SingularCovariance from None

    def objective(self, summary: Summary, mixture: Mixture) -> float:
        return summary.log_likelihood / summary.weight

    def statistics(self, mixture: Mixture, weight: float) -> ClusterStats:
        counts, d = mixture.weights * weight, len(self.ridge)
        covariances = mixture.components().covariances
        bare = covariances - (self.ridge if covariances.ndim == 2 else np.diag(self.ridge))
        return ClusterStats.centred(counts, mixture.means, as_scatter(bare, counts, self.model, d))


@dataclass(frozen=True)
class Stepwise:
    """Online EM (Cappé and Moulines, 2009): move the model's statistics a step towards those of one batch.

    The statistics forget exponentially, with a ``memory`` in rows that grows with the model's size and the rows seen.
    So the path hardly depends on how the rows are batched, and no batch can wipe out a component.
    """

    inner: Update
    weight_seen: float
    n_batches: int

    @property
    def ridge(self) -> Array:
        return self.inner.ridge

    def maximise(self, stats: ClusterStats, previous: Any) -> Any:
        weight = stats.counts.sum()
        seen = self.weight_seen or weight  # a model that was only given counts as one batch
        total, size = seen + weight, stats.firsts.size
        memory = max(0.65 * size**0.4 * seen**0.6, 8 * size)
        limit = self.n_batches * weight / total  # the first batch after a long fit gets only its share
        step = min(-np.expm1(-weight / memory), limit, LARGEST_STEP)
        blend = self.inner.statistics(previous, (1 - step) * total) + stats.scaled(step * total / weight)
        return self.inner.maximise(blend, previous)

    def objective(self, summary: Summary, mixture: Any) -> float:
        return self.inner.objective(summary, mixture)

    def statistics(self, mixture: Any, weight: float) -> ClusterStats:
        return self.inner.statistics(mixture, weight)

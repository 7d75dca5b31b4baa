"""The M-step of the low-rank model. Each of its three stages can only raise the likelihood.

1. The best loadings within the span of the present ones, in closed form (Tipping and Bishop, 1999).
2. From there, a step of EM over the latent factors, with their covariance left free (Liu, Rubin and Wu, 1998). It turns
   the loadings as a power iteration would, and leaves each component a residual scatter.
3. The volumes and the shared matrix that fit those residuals. The statistics give the best of each only while the other
   is held. The misfit is convex along geodesics, so both can go half of the way at once.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..core.covariance import Covariance, SingularCovariance, Tied
from ..core.low_rank import LowRank, Sketch, Sketched, times
from ..core.mixture import Mixture
from ..core.stats import Array, ClusterStats
from .covariance_models import CovarianceModel, LowRankModel
from .m_step import MaximumLikelihood
from .ridge import RELATIVE_FLOOR

FAINTEST = 1e-10
"""The least spike. An axis that explains nothing must keep its direction, or it could never turn to a better one."""

STEEPEST = 1e-4
"""The least part of a present variance that one pass can resolve. A variance falls further in the next passes."""

FARTHEST = 1e8
"""A mean that moves by more than this many squared radii leaves only rounding noise in its scatter."""


def _white_loadings(before: LowRank, products: Array) -> Array:
    """Return new loadings, from the ``products`` of the axes with the white covariances of the rows."""
    spreads, turns = np.linalg.eigh(products @ before.axes.mT)
    volumes = before.volumes[:, None]
    added = np.maximum(spreads - volumes, FAINTEST * volumes)
    slopes = np.sqrt(added) / (volumes + added)  # of each factor on the coordinate along its axis
    factor_variances = volumes / (volumes + added) + slopes**2 * spreads.clip(0)
    return (slopes / np.sqrt(factor_variances))[:, :, None] * (turns.mT @ products)


def _aligned(loadings: Array, earlier: Array) -> Array:
    """Return the rotation of the latent factors that is nearest to the ``earlier``, so that steps can be compared."""
    left, _, right = np.linalg.svd(earlier @ loadings.mT)
    return left @ right @ loadings


def _halfway(before: LowRank, residual: Array) -> Tied:
    """Return the geometric mean of the shared matrix and the one that is ``residual`` when white."""
    variances, axes = np.linalg.eigh(residual)
    root = (axes * np.maximum(variances, STEEPEST) ** 0.25).T @ before.colouring
    return Tied.factorised((root.T @ root)[None])


@dataclass(frozen=True)
class LowRankLikelihood(MaximumLikelihood):
    """Maximum likelihood from a `Sketch`. It always needs the previous mixture."""

    def _maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        sketch = stats.form
        assert previous is not None and isinstance(sketch, Sketch)
        moved = self._without_covariances._maximise(stats, previous)
        if "covariances" in self.fixed:
            return moved
        before, counts = sketch.covariance, stats.counts
        radii = len(self.ridge) * before.volumes + sketch.parts(stats.scatter).traces / np.where(counts > 0, counts, 1)
        if (np.square((stats.means - stats.anchors) @ before.whitening).sum(1) > FARTHEST * radii).any():
            return moved
        least = RELATIVE_FLOOR * len(self.ridge) * previous.weights @ before.variances if self.ridge.item(0) else 0
        scatter = stats.about(moved.means).squares + sketch.of_copies(counts, np.diag(np.maximum(self.ridge, least)))
        if self.shrinkage:
            pseudo_rows = np.where(counts > 0, self.shrinkage, 0.0)
            scatter, counts = (
                scatter + sketch.of_copies(pseudo_rows, before.pooled(stats.weights)[0]),
                counts + pseudo_rows,
            )
        try:
            return replace(moved, covariance=self._covariance(before, sketch.parts(scatter), counts))
        except np.linalg.LinAlgError:
            raise SingularCovariance from None

    @property
    def _without_covariances(self) -> MaximumLikelihood:
        """The M-step of the weights and means."""
        return MaximumLikelihood(self.model, self.ridge, (*self.fixed, "covariances"))

    def _covariance(self, before: LowRank, scatter: Sketched, counts: Array) -> LowRank:
        """An empty component keeps its volume and its loadings."""
        d, alive = len(self.ridge), counts > 0
        divisors = np.where(alive, counts, 1)
        loadings = _white_loadings(before, scatter.products / divisors[:, None, None])
        loadings = np.where(alive[:, None, None], _aligned(loadings, before.white_loadings), before.white_loadings)

        totals = scatter.traces / divisors
        best, least = (totals - np.square(loadings).sum((1, 2))) / d, RELATIVE_FLOOR * totals
        if not self.ridge.item(0) and (best <= least)[alive].any():
            raise SingularCovariance
        best = np.maximum(best, np.maximum(least, STEEPEST * before.volumes))
        volumes = np.where(alive, np.sqrt(best * before.volumes), before.volumes)

        explained = (loadings * np.sqrt(counts / before.volumes)[:, None, None]).reshape(-1, d)
        shared = _halfway(before, (scatter.pooled - explained.T @ explained) / counts.sum())
        return LowRank(shared, volumes, times(loadings, before.colouring))

    def statistics(self, mixture: Mixture, weight: float) -> ClusterStats:
        assert isinstance(mixture.covariance, LowRank)
        counts, sketch = mixture.weights * weight, Sketch(mixture.covariance)
        scatter = sketch.of_own(counts) - sketch.of_copies(counts, np.diag(self.ridge))
        return ClusterStats.centred(counts, mixture.means, scatter, sketch)

    def _project(self, mixture: Mixture, weights: Array, means: Array, covariance: Covariance) -> Mixture:
        moved = self._without_covariances._project(mixture, weights, means, covariance)
        return moved if "covariances" in self.fixed else replace(moved, covariance=covariance)


def likelihood_of(model: CovarianceModel) -> type[MaximumLikelihood]:
    """Return the class of a model's maximum-likelihood M-step."""
    return LowRankLikelihood if isinstance(model, LowRankModel) else MaximumLikelihood

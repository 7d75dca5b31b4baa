"""The M-step of the low-rank model. Each of its three stages can only raise the likelihood.

1. The best loadings within the span of the present ones, in closed form (Tipping and Bishop, 1999).
2. From there, a step of EM over the latent factors, with their covariance left free (Liu, Rubin and Wu, 1998). It turns
   the loadings as a power iteration would, and leaves each component a residual scatter.
3. The volumes and the shared matrix that fit those residuals. The statistics give the best of each only while the other
   is held. The misfit is convex along geodesics, so both can go half of the way at once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...core.algebra import Algebra
from ...core.batches import at, stack
from ...core.covariance import Covariance, Full, SingularCovariance, Tied
from ...core.low_rank import LowRank, Sketch, Sketched, Tempered, times
from ...core.mixture import Components, Mixture
from ...core.scatter import POOLED, RELATIVE_FLOOR
from ...core.stats import Array, ClusterStats
from ...core.triangular import multiply_upper
from ...fitting.family import Values
from ...fitting.sample import Sample
from ...fitting.search import Search
from ...models.covariance_models import FEW, MODELS, CovarianceModel
from ..gaussian.family import Gaussian
from .moves import LowRankSearch
from .starts import cross_validated_shrinkage, from_labels

DEFAULT_RANK = 16

FAINTEST = 1e-10
"""The least spike. An axis that explains nothing must keep its direction, or it could never turn to a better one."""

STEEPEST = 1e-4
"""The least part of a present variance that one pass can resolve. A variance falls further in the next passes."""

GROWTH = 10
"""If pseudo-rows make a volume grow more than so many times, the shared matrix waits for a pass. It would take up that
misfit, and so widen every other component."""

FARTHEST = 1e8
"""A mean that moves by more than this many squared radii leaves only rounding noise in its scatter."""


@dataclass(frozen=True)
class LowRankModel(CovarianceModel):
    """One shared matrix, with a volume and ``rank`` loadings for each component. Its starts take a pooled scatter."""

    name: str = LowRank.name
    form: type[Covariance] = LowRank
    public_form: type[Covariance] = Full
    rank: int | None = None

    varies = own_volumes = own_matrices = True
    scatter = POOLED

    def rank_in(self, n_features: int) -> int:
        """Return the rank for data of this width."""
        rank = self.rank or min(DEFAULT_RANK, max(1, n_features // 4))
        if rank >= n_features:
            raise ValueError(
                f'covariance_type="lowrank" needs more columns than its rank, but rank={rank} and '
                f"n_features={n_features}."
            )
        return rank

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Count only what changes the covariances: not a rotation of the loadings, nor the scale of the shared matrix.

        One component is just a full covariance. With two, the shared matrix can absorb ``q^2`` more changes.
        """
        K, d, q = n_components, n_features, self.rank_in(n_features)
        matrix, own = d * (d + 1) // 2, 1 + d * q - q * (q - 1) // 2
        if K == 2:  # the two differ, once scaled, by a symmetric matrix of rank 2 q
            return matrix + min(matrix, 1 + min(2 * q, d) * (2 * d - min(2 * q, d) + 1) // 2)
        return min(matrix + K * own - 1, K * matrix)

    def fewest_rows(self, n_features: int) -> int:
        return max(FEW, 2 * (self.rank_in(n_features) + 1))

    def continues_from(self, covariance: Covariance) -> bool:
        if not isinstance(covariance, LowRank):
            return False
        _, rank, d = covariance.loadings.shape
        return rank == self.rank_in(d)

    def compact(self, array: Array) -> tuple[type[Covariance], Array]:
        return Full, Full.from_public(array)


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


def _pooled(scatter: Sketched, n_rows: float) -> Array:
    """Return the white covariance within the components, in whose shape each counts as if all had one volume."""
    return scatter.pooled * (scatter.traces.sum() / scatter.pooled.trace() / n_rows)


def _halfway(before: LowRank, residual: Array) -> Tied:
    """Return a mean of the shared matrix and the one that is ``residual`` when white.

    The geometric mean would take an eigendecomposition. The arithmetic mean is sure to gain too, but would overshoot
    if the rows are far wider than the model, so both matrices are first scaled to meet.
    """
    d = len(residual)
    scale = np.sqrt(max(residual.trace() / d, 1))
    mean = Tied.factorised((scale * np.eye(d) + residual / scale)[None] / 2)
    return Tied(factors=multiply_upper(before.whitening, mean.factors))


def _each_run(method: Callable[..., Any], family: LowRankGaussian, *batches: Any) -> list[Any]:
    """Apply a ``method`` to one run at a time. Its matrix products are far longer than any call into NumPy."""
    return [
        method(at(family, run), *(batch[run] if isinstance(batch, np.ndarray) else at(batch, run) for batch in batches))
        for run in range(len(family.ridge))
    ]


@dataclass(frozen=True, eq=False, kw_only=True)
class LowRankGaussian(Gaussian):
    """Maximum likelihood from a `Sketch`. Its M-step always needs the previous mixture."""

    model: LowRankModel
    temperature: float = 1.0  # every log p(x, k) is divided by this before Bayes' rule (Ueda and Nakano, 1998)

    def batch_key(self, n_components: int) -> Hashable:
        return super().batch_key(n_components), n_components, self.temperature

    def _automatic_shrinkage(self, partition: Callable[[], ClusterStats], ridge: Array) -> float | str:
        return self.shrinkage  # statistics do not tell, so it is `tuned`

    def tuned(self, start: Mixture, sample: Callable[[], Sample]) -> Self:
        if not isinstance(self.shrinkage, str):
            return self
        return replace(self, shrinkage=cross_validated_shrinkage(sample(), start))

    # ------------------------------------------------------------ the M-step

    def components(self, mixture: Mixture) -> Components:
        if self.ridge.ndim == 1:
            return self._components(mixture)
        return stack(_each_run(LowRankGaussian._components, self, mixture))

    def _components(self, mixture: Mixture) -> Components:
        plain = super().components(mixture)
        if self.temperature == 1:
            return plain
        return Tempered(plain.log_weights, plain.means, plain.covariance, temperature=self.temperature)

    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        if self.ridge.ndim == 1:
            return self._maximise(stats, previous)
        return stack(_each_run(LowRankGaussian._maximise, self, stats, previous))

    def _maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        assert previous is not None and isinstance(previous.covariance, LowRank)
        before, sketch, counts = previous.covariance, Sketch(previous.covariance), stats.counts
        stats = ClusterStats.centred(counts, stats.means, stats.scatter, sketch)  # a batch has only one run's sketch
        held = replace(self.held, fixed=(*self.held.fixed, "covariances"))
        moved = Gaussian.maximise(replace(self, held=held), stats, previous)
        if "covariances" in self.held.fixed:
            return moved
        radii = len(self.ridge) * before.volumes + sketch.parts(stats.scatter).traces / np.where(counts > 0, counts, 1)
        if (np.square((stats.means - previous.means) @ before.whitening).sum(1) > FARTHEST * radii).any():
            return moved
        least = RELATIVE_FLOOR * len(self.ridge) * previous.weights @ before.variances if self.ridge.item(0) else 0
        scatter = stats.about(moved.means).squares + sketch.of_diagonals(counts, np.maximum(self._added, least))
        if self.shrinkage:
            pseudo_rows = np.where(counts > 0, self.shrinkage, 0.0)
            scatter += sketch.of_copies(pseudo_rows, _pooled(sketch.parts(scatter), counts.sum()))
            counts = counts + pseudo_rows
        try:
            return replace(moved, covariance=self._loadings_and_volumes(before, sketch.parts(scatter), counts))
        except np.linalg.LinAlgError:
            raise SingularCovariance from None

    def _loadings_and_volumes(self, before: LowRank, scatter: Sketched, counts: Array) -> LowRank:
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
        if self.shrinkage and (best > GROWTH * before.volumes)[alive].any():
            return LowRank(before.shared, np.where(alive, best, before.volumes), times(loadings, before.colouring))
        # Rows settle within the few tempered passes, and those need not gain, so there the volumes go the whole way.
        # They leave the shared matrix its half of the change that they have in common.
        common = counts @ (best / before.volumes) / counts.sum()
        volumes = best / np.sqrt(common) if self.temperature > 1 else np.sqrt(best * before.volumes)
        volumes = np.where(alive, volumes, before.volumes)

        explained = (loadings * np.sqrt(counts / before.volumes)[:, None, None]).reshape(-1, d)
        shared = _halfway(before, (scatter.pooled - explained.T @ explained) / counts.sum())
        return LowRank(shared, volumes, times(loadings, before.colouring))

    def step_time(self, n_components: int, n_features: int) -> float:
        """The loadings change their coordinates several times, and each component's are decomposed."""
        d, q = n_features, self.model.rank_in(n_features)
        return super().step_time(n_components, d) + n_components * q * d * (d / 8 + 2 * q)

    def statistics(self, mixture: Mixture, weight: float) -> ClusterStats:
        assert isinstance(mixture.covariance, LowRank)
        counts, sketch = mixture.weights * weight, Sketch(mixture.covariance)
        scatter = sketch.of_own(counts) - sketch.of_diagonals(counts, self._added)
        return ClusterStats.centred(counts, mixture.means, scatter, sketch)

    @property
    def _added(self) -> Array:
        return self.ridge if self.blur is None else self.ridge + self.blur

    def trades_likelihood(self, mixture: Mixture) -> Array:
        return np.array(_each_run(Gaussian.trades_likelihood, self, mixture))

    # ------------------------------------------------------------ flat coordinates

    def step(self, before: Mixture, after: Mixture, sizes: Array) -> Array:
        return np.array([Algebra().step(at(before, run), at(after, run), sizes) for run in range(len(sizes))])

    def moved(self, mixture: Mixture, extra: Array, sizes: Array) -> Mixture:
        return stack(_each_run(LowRankGaussian._moved, self, mixture, extra, sizes))

    def _moved(self, mixture: Mixture, extra: Array, size: Array) -> Mixture:
        if not extra.any():
            return mixture
        moved, held = Algebra().displaced(mixture, extra, size), self.held
        return Mixture(
            held.kept_weights(moved.weights, mixture.weights),
            held.kept_means(moved.means, mixture.means),
            mixture.covariance if "covariances" in held.fixed else moved.covariance,
        )

    # ------------------------------------------------------------ starts: loadings come from rows, not from statistics

    def tied(self, partition: ClusterStats) -> Mixture:
        """Return the tied mixture of a ``partition``."""
        return Gaussian(model=MODELS["tied"], ridge=self.ridge).maximise(partition.reduced(POOLED), None)

    def from_labels(self, sample: Sample, labels: Array, partition: ClusterStats) -> Mixture:
        """Return the mixture for a ``partition``, in which the rows of the ``sample`` have these ``labels``."""
        tied, rank = self.tied(partition), self.model.rank_in(sample.n_features)
        return replace(tied, covariance=from_labels(sample, labels, tied.means, tied.covariance, rank))

    def start(self, stats: ClusterStats, partition: ClusterStats, sample: Callable[[], Sample]) -> Mixture:
        return self.from_labels(rows := sample(), rows.labels(Components.unit(partition.means)), partition)

    def handed_over(self, found: Mixture, sample: Sample) -> Mixture:
        components = found.components()
        return self.from_labels(sample, sample.labels(components), sample.partition_by(components, POOLED))

    def _with_tied_model(self) -> Gaussian:
        return Gaussian(model=MODELS["tied"], algebra=self.algebra)

    def search_type(self) -> type[Search]:
        return LowRankSearch

    # ------------------------------------------------------------ checkpoints

    def _stored_covariance(self, covariance: Covariance) -> Values:
        if not isinstance(covariance, LowRank):  # that of a search in the tied model
            return super()._stored_covariance(covariance)
        own = {"form": covariance.name, "volumes": covariance.volumes, "loadings": covariance.loadings}
        return super()._stored_covariance(covariance.shared) | own

    def _restored_covariance(self, values: Values) -> Covariance:
        if values["form"] != LowRank.name:
            return super()._restored_covariance(values)
        return LowRank(Tied(values["covariances"], values["factors"]), values["volumes"], values["loadings"])

"""The fitted attributes of a low-rank model.

The model is stored as its `PARTS`. The dense ``covariances_``, ``precisions_`` and ``precisions_cholesky_`` take
K d^2 numbers each, so they are made only when read, and are then cached with a checksum. While the checksum holds,
the parts define the model. Once the user has edited or assigned a dense matrix, it is used as in any other model.
"""

import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...core.covariance import Covariance, Full, SingularCovariance, Tied
from ...core.low_rank import LowRank
from ...core.mixture import Mixture
from ...core.rows import float_type
from ...core.scatter import DIAG, FULL, Array, Scatter
from ...core.stats import ClusterStats
from ...data.arrays import as_parameter
from ...models.covariance_models import positive_definite
from ..gaussian.attributes import MATRICES, AnyMixture, Attributes, cast_matrices

PARTS = ("shared_covariance_", "scales_", "loadings_")

CACHE_KEYS = {name: f"__dense_{name}" for name in MATRICES}
"""The keys under which an estimator caches the dense matrices that have been read."""


class Cached(NamedTuple):
    """A dense matrix, with the checksums that it and the `PARTS` had when it was made."""

    array: Array
    checksum: int
    parts_checksum: int

    @property
    def is_edited(self) -> bool:
        """Whether the user has changed the array in place."""
        return _checksum(self.array) != self.checksum


def _checksum(*arrays: Array) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def _has_parts(estimator: AnyMixture) -> bool:
    return all(name in vars(estimator) for name in PARTS)


def _read_parts(model: AnyMixture, n_components: int, n_features: int) -> LowRank:
    """Return the covariances that the `PARTS` describe."""
    shared = as_parameter(model.shared_covariance_, "shared_covariance_", (n_features, n_features))
    volumes, loadings = (
        as_parameter(model.scales_, "scales_", (n_components,)),
        as_parameter(model.loadings_, "loadings_"),
    )
    if loadings.shape[:-1] != (n_components, n_features) or not loadings.size:
        raise ValueError(f"loadings_ must have shape ({n_components}, {n_features}, rank), got {loadings.shape}.")
    if not volumes.min() > 0:
        raise ValueError("scales_ must be positive.")
    return LowRank(
        positive_definite(Tied, shared[None], "shared_covariance_"), volumes, np.ascontiguousarray(loadings.mT)
    )


def _parts_of(covariance: LowRank, dtype: np.dtype) -> dict[str, Array]:
    """Return the `PARTS` in ``dtype``. The shared matrix stays float64 if rounding would distort its inverse."""
    shared = covariance.shared.values
    with suppress(SingularCovariance):
        rounded = Tied.factorised(shared.astype(dtype).astype(np.float64))
        if np.abs(rounded.scales / covariance.shared.scales - 1).max() < 1e-3:
            shared = shared.astype(dtype)
    loadings = covariance.loadings.mT.astype(dtype, order="C")
    return dict(zip(PARTS, (shared[0], covariance.volumes.astype(dtype), loadings), strict=True))


class LowRankAttributes(Attributes):
    """Adds the `PARTS` to a view. For a model that has none, every method falls back on the base class's."""

    @property
    def own(self) -> tuple[str, ...]:
        return *super().own, *PARTS

    def by_component(self) -> tuple[str, ...]:
        return *super().by_component(), "scales_", "loadings_"

    def _follows_parts(self, *names: str) -> bool:
        """Whether ``covariance_type`` is "lowrank", the parts exist, and none of these `MATRICES` has been edited."""
        return self.model.form is LowRank and _has_parts(self.estimator) and not any(map(self._is_edited, names))

    def _is_edited(self, name: str) -> bool:
        """Whether the user has assigned the dense attribute ``name``, or changed it in place."""
        cached = vars(self.estimator).get(CACHE_KEYS[name])
        return name in vars(self.estimator) or (cached is not None and cached.is_edited)

    def for_columns(self, mixture: Mixture) -> tuple[dict[str, Any], Mixture]:
        """The model keeps its rank if it still has more columns than that."""
        params, mixture = super().for_columns(mixture)
        if not isinstance(covariance := mixture.covariance, LowRank):
            return params, mixture
        if (rank := covariance.loadings.shape[1]) < mixture.means.shape[1]:
            return params | {"covariance_type": self.estimator.covariance_type, "rank": rank}, mixture
        return params, replace(mixture, covariance=Full(covariance.values))

    @classmethod
    def dense(cls, estimator: AnyMixture, name: str) -> Array:
        """Return the cached matrix. It is made afresh if the parts have changed since, unless it has been edited."""
        if not _has_parts(estimator):
            return super().dense(estimator, name)
        state = vars(estimator)
        cached, parts_checksum = state.get(CACHE_KEYS[name]), _checksum(*(state[part] for part in PARTS))
        if cached is None or (cached.parts_checksum != parts_checksum and not cached.is_edited):
            means = np.asarray(estimator.means_)
            array = cast_matrices(_read_parts(estimator, *means.shape), float_type(means.dtype))[MATRICES.index(name)]
            cached = state[CACHE_KEYS[name]] = Cached(array, _checksum(array), parts_checksum)
        return cached.array

    def has(self, name: str) -> bool:
        """The dense matrices count as absent until one of them is edited."""
        return not (name in MATRICES and self._follows_parts(*MATRICES)) and super().has(name)

    def gaussians(self) -> tuple[Array, Covariance]:
        if not self._follows_parts("precisions_cholesky_"):
            return super().gaussians()
        means = self.means()
        return means, _read_parts(self.estimator, *means.shape)

    def to_draw_from(self) -> Mixture:
        if not self._follows_parts("covariances_"):
            return super().to_draw_from()
        means = self.means()
        return Mixture(self.weights(len(means)), means, _read_parts(self.estimator, *means.shape))

    def default_scatter(self) -> Scatter:
        return DIAG if self._follows_parts() else super().default_scatter()

    def overfitting_advice(self) -> str:
        if self.model.form is not LowRank:
            return super().overfitting_advice()
        return 'Lower the rank, or pass shrinkage="auto".'

    def covariance_values(self, mixture: Mixture, dtype: np.dtype) -> tuple[dict[str, Any], np.dtype]:
        if not isinstance(mixture.covariance, LowRank):
            return super().covariance_values(mixture, dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            return _parts_of(mixture.covariance.canonical(mixture.weights), dtype), dtype

    def assign(self, values: dict[str, Any], names: tuple[str, ...] | None = None) -> None:
        super().assign(values, names)
        for key in CACHE_KEYS.values():
            vars(self.estimator).pop(key, None)

    def shrunk(self, stats: ClusterStats, pooled: Array, pseudo_rows: float, ridge: Array) -> Mixture:
        """Blend ``pooled`` into the estimator's shared matrix, and scale its loadings down to match, in place."""
        if not self._follows_parts():
            return super().shrunk(stats, pooled, pseudo_rows, ridge)
        kept = stats.counts.sum() / (stats.counts + pseudo_rows).sum()
        added = (1 - kept) * FULL.add_to_diagonal(pooled, ridge)[0]
        self.estimator.shared_covariance_ = kept * self.array("shared_covariance_") + added
        self.estimator.loadings_ = np.sqrt(kept) * self.array("loadings_")
        return self.mixture()

    @classmethod
    def to_pickle(cls, estimator: AnyMixture) -> dict[str, Any]:
        """Leave out the cached matrices. Those that were edited become ordinary attributes."""
        state = super().to_pickle(estimator)
        for name, key in CACHE_KEYS.items():
            if (cached := state.pop(key, None)) and cached.is_edited:
                state.setdefault(name, cached.array)
        return state

    def to_save(self) -> dict[str, Any]:
        """Leave out the dense matrices that follow from the parts."""
        derived = [name for name in MATRICES if self._follows_parts(name)]
        return self.public(tuple(name for name in self.shared + self.own if name not in derived))

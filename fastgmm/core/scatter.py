"""The forms in which a pass gathers second moments: a matrix for each cluster, its diagonal, or one matrix for all.

Shapes are given for one mixture. A batch of mixtures has one more axis in front, here and in covariances and M-steps.
"""

from abc import ABC, abstractmethod

import numpy as np

Array = np.ndarray

RELATIVE_FLOOR = 1e-13
"""A positive ridge is at least this part, times the number of columns, of the variance that it is added to."""


class Scatter(ABC):
    """A layout of sums of outer products, and the arithmetic that depends on it. There is one instance of each."""

    name: str
    matrices: bool  # whether products of different columns are kept
    pooled = False  # whether the clusters are added together
    axis: int  # of the clusters, counted from the end

    def pool(self, numbers: Array) -> Array:
        """Return one number for each cluster, (K,), or their sum, (1,), if that is pooled."""
        return numbers.sum(-1, keepdims=True) if self.pooled else numbers

    def step_time(self, n_clusters: int, n_features: int) -> float:
        """Return the nominal nanoseconds between two passes, in which each matrix is factorised and multiplied."""
        return self.matrices * (1 if self.pooled else n_clusters) * n_features**3 / 6

    @abstractmethod
    def shape(self, n_clusters: int, n_features: int) -> tuple[int, ...]:
        """Return the shape of the array."""

    @abstractmethod
    def outer(self, a: Array, b: Array) -> Array:
        """Return the outer products of the rows of ``a`` and ``b``, each (K, d)."""

    @abstractmethod
    def diagonal(self, values: Array) -> Array:
        """Return the sums of squares, (K, d), or (1, d) if pooled."""

    @abstractmethod
    def per_matrix(self, numbers: Array) -> Array:
        """Shape one number for each cluster to broadcast against the array, adding them up if that is pooled."""

    @abstractmethod
    def add_to_diagonal(self, values: Array, extra: Array) -> Array:
        """Return a copy of ``values`` with ``extra`` added to the sums of squares."""

    @abstractmethod
    def from_full(self, matrices: Array) -> Array:
        """Reduce one matrix for each cluster, (K, d, d), to this form."""

    def __reduce__(self) -> str:
        return self.name.upper()  # unpickles as the same instance


class _Full(Scatter):
    name, matrices, axis = "full", True, -3

    def shape(self, n_clusters: int, n_features: int) -> tuple[int, ...]:
        return n_clusters, n_features, n_features

    def outer(self, a: Array, b: Array) -> Array:
        return a[..., None] * b[..., None, :]

    def diagonal(self, values: Array) -> Array:
        return values.diagonal(0, -2, -1)

    def per_matrix(self, numbers: Array) -> Array:
        return self.pool(numbers)[..., None, None]

    def add_to_diagonal(self, values: Array, extra: Array) -> Array:
        out = np.array(values, order="C")
        out.reshape(*out.shape[:-2], -1)[..., :: out.shape[-1] + 1] += extra
        return out

    def from_full(self, matrices: Array) -> Array:
        return matrices


class _Pooled(_Full):
    name, pooled = "pooled", True

    def shape(self, n_clusters: int, n_features: int) -> tuple[int, ...]:
        return 1, n_features, n_features

    def outer(self, a: Array, b: Array) -> Array:
        return (a.mT @ b)[..., None, :, :]

    def from_full(self, matrices: Array) -> Array:
        return matrices.sum(-3, keepdims=True)


class _Diag(Scatter):
    name, matrices, axis = "diag", False, -2

    def shape(self, n_clusters: int, n_features: int) -> tuple[int, ...]:
        return n_clusters, n_features

    def outer(self, a: Array, b: Array) -> Array:
        return a * b

    def diagonal(self, values: Array) -> Array:
        return values

    def per_matrix(self, numbers: Array) -> Array:
        return numbers[..., None]

    def add_to_diagonal(self, values: Array, extra: Array) -> Array:
        return values + extra

    def from_full(self, matrices: Array) -> Array:
        return FULL.diagonal(matrices)


FULL: Scatter = _Full()
POOLED: Scatter = _Pooled()
DIAG: Scatter = _Diag()

SCATTERS = {scatter.name: scatter for scatter in (FULL, POOLED, DIAG)}


def add_ridge(scatter: Array, form: Scatter, counts: Array, ridge: Array) -> Array:
    """Return ``scatter`` with ``counts * ridge`` on its diagonals, or enough more to outlast rounding."""
    least = RELATIVE_FLOOR * ridge.shape[-1] if ridge.item(0) else 0
    extra = counts[..., None] * ridge[..., None, :]
    return form.add_to_diagonal(scatter, np.maximum(extra, least * form.diagonal(scatter)))

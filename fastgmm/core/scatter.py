"""The forms in which a pass gathers second moments: a matrix for each cluster, its diagonal, or one matrix for all."""

from abc import ABC, abstractmethod

import numpy as np

Array = np.ndarray


class Scatter(ABC):
    """A layout of sums of outer products, and the arithmetic that depends on it. There is one instance of each."""

    name: str
    matrices: bool  # whether products of different columns are kept
    pooled = False  # whether the clusters are added together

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
    name, matrices = "full", True

    def shape(self, n_clusters: int, n_features: int) -> tuple[int, ...]:
        return n_clusters, n_features, n_features

    def outer(self, a: Array, b: Array) -> Array:
        return a[:, :, None] * b[:, None, :]

    def diagonal(self, values: Array) -> Array:
        return values.diagonal(axis1=1, axis2=2)

    def per_matrix(self, numbers: Array) -> Array:
        return numbers[:, None, None]

    def add_to_diagonal(self, values: Array, extra: Array) -> Array:
        out = np.array(values, order="C")
        out.reshape(len(out), -1)[:, :: out.shape[1] + 1] += extra
        return out

    def from_full(self, matrices: Array) -> Array:
        return matrices


class _Pooled(_Full):
    name, pooled = "pooled", True

    def shape(self, n_clusters: int, n_features: int) -> tuple[int, ...]:
        return 1, n_features, n_features

    def outer(self, a: Array, b: Array) -> Array:
        return (a.T @ b)[None]

    def per_matrix(self, numbers: Array) -> Array:
        return numbers.sum(keepdims=True)[:, None, None]

    def from_full(self, matrices: Array) -> Array:
        return matrices.sum(0, keepdims=True)


class _Diag(Scatter):
    name, matrices = "diag", False

    def shape(self, n_clusters: int, n_features: int) -> tuple[int, ...]:
        return n_clusters, n_features

    def outer(self, a: Array, b: Array) -> Array:
        return a * b

    def diagonal(self, values: Array) -> Array:
        return values

    def per_matrix(self, numbers: Array) -> Array:
        return numbers[:, None]

    def add_to_diagonal(self, values: Array, extra: Array) -> Array:
        return values + extra

    def from_full(self, matrices: Array) -> Array:
        return FULL.diagonal(matrices)


FULL: Scatter = _Full()
POOLED: Scatter = _Pooled()
DIAG: Scatter = _Diag()

SCATTERS = {scatter.name: scatter for scatter in (FULL, POOLED, DIAG)}

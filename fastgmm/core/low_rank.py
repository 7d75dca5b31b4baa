"""Covariances that are one shared matrix, scaled, plus a part of low rank; and the statistics that estimate them.

Once rows are whitened by the shared matrix, each component is a probabilistic PCA (Tipping and Bishop, 1999): a sphere
that is stretched along ``q`` orthonormal axes. "White" below always means in those coordinates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from .covariance import ROOT_HALF, Covariance, Full, Tied
from .mixture import Components
from .runtime import lazy, load
from .scatter import POOLED, Array, Scatter
from .triangular import invert_upper


@cache
def _blas() -> Any:
    return load("scipy.linalg").blas


def times(vectors: Array, upper: Array, transposed: bool = False) -> Array:
    """Return ``vectors @ upper``, or with ``upper.T``, as one large product with an upper-triangular matrix.

    NumPy would make a small product for each component, and multiply by the zeros too.
    """
    columns = vectors.reshape(-1, len(upper)).T  # BLAS reads a matrix in C order as its transpose
    return _blas().dtrmm(1, upper.T, columns, lower=True, trans_a=transposed).T.reshape(vectors.shape)


class LowRank(Full):
    """``volumes[k] * shared + loadings[k].T @ loadings[k]``, for ``volumes`` (K,) and ``loadings`` (K, q, d).

    The inherited ``values`` and ``factors`` are K dense matrices. No fit reads them, nor any pass over complete rows.
    """

    name = "lowrank"

    def __init__(self, shared: Covariance, volumes: Array, loadings: Array) -> None:
        self.shared, self.volumes, self.loadings = shared, volumes, loadings

    @property
    def parts(self) -> Sequence[Any]:
        """What has been derived travels too, so that no decomposition is repeated, or comes out with other signs."""
        own = self.shared.factors, self.volumes, self.loadings
        return *own, self.colouring, self.white_loadings, self.axes, self.spikes

    def rebuilt(self, parts: Sequence[Any]) -> Self:
        other = type(self)(Tied(factors=parts[0]), parts[1], parts[2])
        other.colouring, other.white_loadings, other.axes, other.spikes = parts[3:]
        return other

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.whitening, self.volumes, self.loadings

    @property
    def whitening(self) -> Array:
        """The matrix (d, d) that turns a row of deviations white."""
        return self.shared.factors[0]

    @lazy
    def colouring(self) -> Array:
        """The inverse of `whitening`."""
        return invert_upper(self.shared.factors)[0]

    @lazy
    def white_loadings(self) -> Array:
        """The loadings, (K, q, d)."""
        return times(self.loadings, self.whitening)

    @lazy
    def _decomposition(self) -> Any:
        return np.linalg.svd(self.white_loadings.mT, full_matrices=False)

    @lazy
    def axes(self) -> Array:
        """The orthonormal white axes of each component, (K, q, d), longest first."""
        return np.ascontiguousarray(self._decomposition.U.mT)

    @lazy
    def spikes(self) -> Array:
        """The variance that the loadings add along each of the `axes`, in units of the component's volume, (K, q)."""
        return np.square(self._decomposition.S) / self.volumes[:, None]

    def canonical(self, weights: Array) -> LowRank:
        """Return the same covariances with volumes whose mean under ``weights`` is 1, and loadings along the `axes`."""
        mean, loadings = weights @ self.volumes / weights.sum(), self._decomposition.Vh @ self.loadings
        largest = np.take_along_axis(loadings, np.abs(loadings).argmax(2, keepdims=True), 2)
        return LowRank(Tied(self.shared.values * mean), self.volumes / mean, np.where(largest < 0, -loadings, loadings))

    def _stretched(self, k: int | slice, white: Array, power: float) -> Array:
        """Multiply ``white`` rows by a ``power`` of the white covariance of component ``k``, or of each of a slice."""
        gains = np.expm1(power * np.log1p(self.spikes[k]))[..., None, :]
        return (white + (white @ self.axes[k].mT * gains) @ self.axes[k]) * self.volumes[k, None, None] ** power

    @lazy
    def values(self) -> Array:
        """The covariances, (K, d, d)."""
        return self.volumes[:, None, None] * self.shared.values + self.loadings.mT @ self.loadings

    @property
    def implied(self) -> Self:
        return self

    @lazy
    def variances(self) -> Array:
        shared = np.einsum("ij,ij->j", self.colouring, self.colouring)
        return self.volumes[:, None] * shared + np.einsum("kid,kid->kd", self.loadings, self.loadings)

    @lazy
    def precision_diagonals(self) -> Array:
        explained = (
            np.square(times(self.axes, self.whitening, transposed=True)) * (self.spikes / (1 + self.spikes))[:, :, None]
        )
        return (self.shared.precision_diagonals - explained.sum(1)) / self.volumes[:, None]

    def log_determinants(self, n_features: int) -> Array:
        own = n_features * np.log(self.volumes) + np.log1p(self.spikes).sum(1)
        return self.shared.log_determinants(n_features) - own / 2

    def pooled(self, weights: Array) -> Array:
        scaled = (self.loadings * np.sqrt(weights)[:, None, None]).reshape(-1, len(self.whitening))
        return weights @ self.volumes * self.shared.values + scaled.T @ scaled

    def overall(self, weights: Array, means: Array) -> Covariance:
        return Tied(self.pooled(weights / weights.sum())).overall(weights, means)

    def take(self, which: Array) -> LowRank:
        return LowRank(self.shared, self.volumes[which], self.loadings[which])

    def gathering(self, scatter: Scatter | None) -> Scatter | None:
        return Sketch(self) if scatter is POOLED else scatter

    def split(self, observed: Array, others: Array) -> tuple[Covariance, Array, Covariance]:
        shared, slopes, residual = self.shared.split(observed, others)
        marginal = LowRank(shared, self.volumes, self.loadings[:, :, observed])
        # The observed columns tell of the latent factors, which tell of what the shared regression leaves over.
        white, volumes = marginal.white_loadings, self.volumes[:, None, None]
        root = np.linalg.inv(np.linalg.cholesky(np.eye(white.shape[1]) + white @ white.mT / volumes))
        loadings = root @ (self.loadings[:, :, others] - marginal.loadings @ slopes[0].T)
        slopes = slopes + loadings.mT @ times(root @ white / volumes, marginal.whitening, transposed=True)
        return marginal, slopes, LowRank(residual, self.volumes, loadings)

    def change_weights(self, weights: Array) -> Array:
        _, q, d = self.loadings.shape
        return np.concatenate([weights, weights.repeat(q), np.ones(d)])

    def whiten(self, shifts: Array, earlier: Self) -> tuple[Array, Array]:
        """The changes have a row of ``d`` numbers for each volume, each loading and each row of the shared matrix."""
        d = shifts.shape[1]
        moves = np.concatenate([shifts[:, None], self.loadings - earlier.loadings], axis=1)
        moves = self._stretched(slice(None), times(moves, self.whitening), -0.5)
        growth = np.log(self.volumes / earlier.volumes)[:, None].repeat(d, 1) * ROOT_HALF
        assert isinstance(self.shared, Tied)
        shared = self.shared.change_since(earlier.shared, earlier.colouring)[0]
        return moves[:, 0], np.concatenate([growth, moves[:, 1:].reshape(-1, d), shared])

    def displace(self, shifts: Array, changes: Array) -> tuple[Array, LowRank]:
        K, d = shifts.shape
        moves = np.concatenate([shifts[:, None], changes[K:-d].reshape(K, -1, d)], axis=1)
        moves = times(self._stretched(slice(None), moves, 0.5), self.colouring)
        assert isinstance(self.shared, Tied)
        shared = self.shared.changed(changes[-d:])
        volumes = self.volumes * np.exp(changes[:K].mean(1) / ROOT_HALF)
        return moves[:, 0], LowRank(shared, volumes, self.loadings + moves[:, 1:])

    def standardise(self, k: int, deviations: Array) -> Array:
        return self._stretched(k, deviations @ self.whitening, -0.5)

    def colour(self, k: int, noise: Array) -> Array:
        return self._stretched(k, noise, 0.5) @ self.colouring

    def draw(self, counts: Array, n_features: int, rng: np.random.RandomState) -> Array:
        return np.vstack([self.colour(k, rng.standard_normal((n, n_features))) for k, n in enumerate(counts.tolist())])


@dataclass(eq=False)
class Tempered(Components):
    """Components for a pass that gathers a `Sketch`, and divides each ``log p(x, k)`` by a ``temperature``.

    That would give every component a share of every row. To save their moments, those whose tempered log-odds against a
    row's likeliest are ``floor`` or less get none.
    """

    temperature: float = field(kw_only=True)

    floor: ClassVar[float] = -2.0

    def rebuilt(self, parts: Sequence[Any]) -> Tempered:
        return Tempered(parts[0], parts[1], self.covariance.rebuilt(parts[2:]), temperature=self.temperature)


class Sketched(NamedTuple):
    """What a `Sketch` keeps of the white scatters ``W_k``."""

    pooled: Array  # (d, d): the sum of W_k / volumes[k]
    products: Array  # (K, q, d): axes[k] @ W_k
    traces: Array  # (K,)

    def flat(self) -> Array:
        """Return the array that statistics hold."""
        return np.concatenate([part.ravel() for part in self])


class Sketch(Scatter):
    """All that one M-step from the low-rank ``covariance`` needs of K scatter matrices: the parts of `Sketched`.

    They are linear in the scatters, so statistics in this form merge and change their anchors as any others do.
    """

    name, matrices, pooled = "sketch", True, True

    def __init__(self, covariance: LowRank) -> None:
        # The axes are found now, so that they travel to other processes. There they might come out with other signs.
        self.covariance, self.axes = covariance, covariance.axes

    def __reduce__(self) -> tuple[Any, ...]:  # type: ignore[override]
        return Sketch, (self.covariance,)

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError("A sketch holds neither the matrix of each cluster nor its diagonal.")

    shape = diagonal = per_matrix = add_to_diagonal = from_full = _refuse  # type: ignore[assignment]

    def parts(self, flat: Array) -> Sketched:
        """Undo `Sketched.flat`."""
        K, _, d = self.covariance.loadings.shape
        return Sketched(flat[: d * d].reshape(d, d), flat[d * d : -K].reshape(K, -1, d), flat[-K:])

    def outer(self, a: Array, b: Array) -> Array:
        frame = self.covariance
        a, b = times(a, frame.whitening), times(b, frame.whitening)
        products = (self.axes @ a[:, :, None]) * b[:, None, :]
        return Sketched(a.T @ (b / frame.volumes[:, None]), products, (a * b).sum(1)).flat()

    def of_own(self, counts: Array) -> Array:
        """Return the sketch of ``counts`` times the covariances themselves."""
        frame, d = self.covariance, self.axes.shape[2]
        stretches = (self.axes * np.sqrt(counts[:, None] * frame.spikes)[:, :, None]).reshape(-1, d)
        pooled, sizes = counts.sum() * np.eye(d) + stretches.T @ stretches, counts * frame.volumes
        products = (sizes[:, None] * (1 + frame.spikes))[:, :, None] * self.axes
        return Sketched(pooled, products, sizes * (d + frame.spikes.sum(1))).flat()

    def of_diagonals(self, counts: Array, variances: Array) -> Array:
        """Return the sketch of the scatters ``counts[k] * diag(variances[k])``, for ``variances`` (K, d) or (d,)."""
        whitening, sums = self.covariance.whitening, counts[:, None] * variances
        pooled = times(whitening.T * (sums / self.covariance.volumes[:, None]).sum(0), whitening)
        products = times(times(self.axes, whitening, transposed=True) * sums[:, None], whitening)
        return Sketched(pooled, products, sums @ np.square(whitening).sum(1)).flat()

    def of_copies(self, counts: Array, white: Array) -> Array:
        """Return the sketch of the scatters ``counts[k] * white``, for one white matrix (d, d)."""
        products = counts[:, None, None] * (self.axes @ white)
        return Sketched((counts / self.covariance.volumes).sum() * white, products, counts * white.trace()).flat()

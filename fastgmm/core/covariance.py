"""The forms of a mixture's covariances, one class for each. Whatever depends on the form is a method here.

A precision factor ``U`` is upper triangular, with ``U U'`` the inverse of the covariance.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from .runtime import lazy
from .scatter import DIAG, FULL, POOLED, Array, Scatter
from .triangular import divide_upper, invert_upper, multiply_upper, precision_factors

ROOT_HALF = math.sqrt(0.5)


class CannotBeFitted(ValueError):
    """The fault lies with these particular rows, so a job of many fits may leave them out and go on."""


class SingularCovariance(CannotBeFitted):
    """A covariance is not positive definite."""

    def __str__(self) -> str:
        return (
            "Fitting the mixture model failed because some components have ill-defined empirical covariance "
            "(for instance caused by singleton or collapsed samples). Try to decrease the number of components, "
            "increase reg_covar, or scale the input data."
        )


class Covariance(ABC):
    """The covariances of all components, given as ``values``, as precision ``factors``, or as both.

    The two arrays have one shape, and each is derived from the other when first wanted.
    """

    name: ClassVar[str]  # scikit-learn's
    scatter: ClassVar[Scatter]  # the second moments that estimate this form; it also lays out the arrays

    def __init__(self, values: Array | None = None, factors: Array | None = None) -> None:
        if values is not None:
            self.values = values
        if factors is not None:
            self.factors = factors

    @classmethod
    def factorised(cls, values: Array) -> Self:
        """Return these covariances with their factors, or raise `SingularCovariance`."""
        return cls(values, cls._factorise(values))

    @lazy
    def values(self) -> Array:
        """The covariances."""
        return self._invert(self.factors)

    @lazy
    def factors(self) -> Array:
        """The precision factors."""
        return self._factorise(self.values)

    @lazy
    def implied(self) -> Self:
        """What the factors alone stand for. It keeps the thin directions that ``values`` lose in float32."""
        return type(self)(factors=self.factors)

    @property
    def parts(self) -> Sequence[Any]:
        """The factors, and the values if they are known: see `core.batches`."""
        return (self.factors, self.values) if "values" in vars(self) else (self.factors,)

    def rebuilt(self, parts: Sequence[Any]) -> Self:
        """Return covariances of this form with other `parts`."""
        return type(self)(parts[1] if len(parts) > 1 else None, parts[0])

    @property
    def variances(self) -> Array:
        """The diagonals of ``values``, which broadcast to (K, d)."""
        return self.scatter.diagonal(self.values)

    @property
    def scales(self) -> Array:
        """The diagonals of ``factors``, which broadcast to (K, d)."""
        return self.scatter.diagonal(self.factors)

    def log_determinants(self, n_features: int) -> Array:
        """Return the log-determinant of each factor."""
        logs = np.log(self.scales)
        return logs.sum(-1) * (n_features // logs.shape[-1])

    def pooled(self, weights: Array) -> Array:
        """Return the mean of ``values`` under the components' ``weights``, shaped as the values of one component."""
        weights = weights / weights.sum(-1, keepdims=True)  # noise may have taken a part
        return (self.scatter.per_matrix(weights) * self.values).sum(self.scatter.axis, keepdims=True)

    def blur_penalty(self, variances: Array) -> Array:
        """Return the mean fall in each component's log-density when noise of these ``variances`` (K, d) is added."""
        return (self.precision_diagonals * variances).sum(-1) / 2

    def as_scatter(self, counts: Array, form: Scatter, n_features: int) -> Array:
        """Return ``counts * covariance`` as a scatter of this ``form``."""
        values = self.values if form.matrices else np.broadcast_to(self.variances, (*counts.shape, n_features))
        return form.per_matrix(counts) * values

    def overall(self, weights: Array, means: Array) -> Covariance:
        """Return the covariance of a whole mixture, in the form of its components', or as one matrix."""
        form, offsets = self.scatter, means - weights @ means / weights.sum()
        between = form.outer(offsets * weights[:, None], offsets).sum(0, keepdims=True) / weights.sum()
        values = self.pooled(weights) + (between if self.values.shape[-1] > 1 else between.mean(-1, keepdims=True))
        return type(self)(form.add_to_diagonal(values, 1e-12 * form.diagonal(values)))

    def traces_with(self, values: Array, n_features: int) -> Array:
        """Return ``tr(precision values)`` for each component, where ``values`` are shaped as those of one."""
        products = (self.precisions() * values).sum(-1)
        return products.sum(-1) if self.scatter.matrices else products * (n_features // values.shape[-1])

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The arrays that a pass reads."""
        return (self.factors,)

    def gathering(self, scatter: Scatter | None) -> Scatter | None:
        """Return the form in which a pass under these covariances gathers the ``scatter`` that their model needs."""
        return scatter

    def change_weights(self, weights: Array) -> Array:
        """Return the weight of the rows behind each row of the changes that `whiten` gives."""
        return self.scatter.pool(weights)

    def take(self, which: Array) -> Self:
        """Return the covariances of some components."""
        return self if self.scatter.pooled else type(self)(self.values[which], self.factors[which])

    @staticmethod
    @abstractmethod
    def _factorise(values: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def _invert(factors: Array) -> Array: ...

    @classmethod
    @abstractmethod
    def public_shape(cls, n_components: int, n_features: int) -> tuple[int, ...]:
        """Return the shape in which scikit-learn keeps this form."""

    @classmethod
    @abstractmethod
    def from_public(cls, array: Array) -> Array:
        """Reshape an array of the `public_shape` as ``values`` and ``factors`` are."""

    @abstractmethod
    def inverse(self) -> Self:
        """Return the covariances whose precisions are these ``values``."""

    @classmethod
    @abstractmethod
    def symmetrised(cls, values: Array) -> Array | None:
        """Return a caller's ``values`` made exactly symmetric, or None if they are far from it."""

    @classmethod
    @abstractmethod
    def triangular(cls, roots: Array) -> Array:
        """Return the factors of the precisions of which ``roots`` are any square roots."""

    @abstractmethod
    def precisions(self) -> Array:
        """Return ``U U'``, shaped as ``values``."""

    @classmethod
    @abstractmethod
    def as_matrices(cls, array: Array, n_components: int, n_features: int) -> Array:
        """Expand values, factors or precisions to (K, d, d), perhaps as a read-only view."""

    @abstractmethod
    def split(self, observed: Array, others: Array) -> tuple[Covariance, Array, Covariance]:
        """Return the marginal covariances of the columns ``observed``, and the ``others``' regression on those.

        That is the ``slopes`` (K or 1, m, o) and ``residual`` in ``x_m ~ N(mean_m + slopes (x_o - mean_o), residual)``.
        """

    @property
    @abstractmethod
    def precision_diagonals(self) -> Array:
        """The diagonals of the `precisions`, which broadcast to (K, d)."""

    @abstractmethod
    def whiten(self, shifts: Array, earlier: Self) -> tuple[Array, Array]:
        """Express ``shifts`` of the means, and the change since the ``earlier`` covariances, in standard deviations.

        Each has a flat row for each mean or covariance. Half a row's sum of squares is, for small changes, the
        Kullback-Leibler divergence that it makes.
        """

    @abstractmethod
    def displace(self, shifts: Array, changes: Array) -> tuple[Array, Self]:
        """Take whitened ``shifts`` and ``changes``; return the shifts in the data's units, and changed covariances."""

    @abstractmethod
    def standardise(self, k: int, deviations: Array) -> Array:
        """Undo `colour`: express ``deviations`` (n, d) in the standard deviations of component ``k``."""

    @abstractmethod
    def colour(self, k: int, noise: Array) -> Array:
        """Give rows of standard normal ``noise`` (n, d) the covariance of component ``k``."""

    @abstractmethod
    def draw(self, counts: Array, n_features: int, rng: np.random.RandomState) -> Array:
        """Draw so many deviations from the mean of each component in turn, from the stream as scikit-learn does."""


def _check_positive(variances: Array) -> None:
    if np.count_nonzero(variances > 0) < variances.size:
        raise SingularCovariance


class Full(Covariance):
    """A matrix for each component, (K, d, d)."""

    name, scatter = "full", FULL

    @staticmethod
    def _factorise(values: Array) -> Array:
        _check_positive(FULL.diagonal(values))
        if values.shape[-1] == 1:
            return 1 / np.sqrt(values)
        try:
            return precision_factors(values)
        except np.linalg.LinAlgError:
            raise SingularCovariance from None

    @staticmethod
    def _invert(factors: Array) -> Array:
        root = invert_upper(factors)
        return root.mT @ root

    @classmethod
    def public_shape(cls, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_components, n_features, n_features

    @classmethod
    def from_public(cls, array: Array) -> Array:
        return array.reshape(-1, *array.shape[-2:])

    def inverse(self) -> Self:
        reversed_root = np.linalg.cholesky(self.values[:, ::-1, ::-1])  # lower triangular, so upper once turned back
        return type(self)(self.precisions(), np.ascontiguousarray(reversed_root[:, ::-1, ::-1]))

    @classmethod
    def symmetrised(cls, values: Array) -> Array | None:
        if not np.count_nonzero(values != (transposed := values.mT)):
            return values
        deviations = np.sqrt(np.abs(FULL.diagonal(values)))
        if np.count_nonzero(np.abs(values - transposed) > 1e-5 * FULL.outer(deviations, deviations)):
            return None
        return (values + transposed) / 2

    @classmethod
    def triangular(cls, roots: Array) -> Array:
        if not np.count_nonzero(roots.reshape(len(roots), -1).take(_below_diagonal(roots.shape[1]), 1)):
            return roots
        upper = np.linalg.qr(roots[:, ::-1].swapaxes(1, 2)).R.swapaxes(1, 2)[:, ::-1, ::-1]
        return upper * np.sign(FULL.diagonal(upper))[:, None, :]

    def precisions(self) -> Array:
        return self.factors @ self.factors.mT

    @classmethod
    def as_matrices(cls, array: Array, n_components: int, n_features: int) -> Array:
        return np.broadcast_to(array, (*array.shape[:-3], n_components, n_features, n_features))

    def split(self, observed: Array, others: Array) -> tuple[Covariance, Array, Covariance]:
        order, o = np.concatenate([observed, others]), len(observed)
        root = np.linalg.cholesky(self.values[:, order[:, None], order])
        factors, rest = invert_upper(root[:, :o, :o].swapaxes(1, 2)), root[:, o:, o:]
        slopes = root[:, o:, :o] @ factors.swapaxes(1, 2)
        return type(self)(factors=factors), slopes, type(self)(rest @ rest.swapaxes(1, 2))

    @property
    def precision_diagonals(self) -> Array:
        return np.vecdot(self.factors, self.factors)

    def whiten(self, shifts: Array, earlier: Self) -> tuple[Array, Array]:
        """The changes are the upper triangles of `change_since`, row by row."""
        changes = self.change_since(earlier).reshape(*self.factors.shape[:-2], -1)
        return (shifts[..., None, :] @ self.factors)[..., 0, :], changes.take(_upper_triangle(shifts.shape[-1]), -1)

    def displace(self, shifts: Array, changes: Array) -> tuple[Array, Self]:
        matrices = np.zeros((*changes.shape[:-1], shifts.shape[-1] ** 2))
        matrices[..., _upper_triangle(shifts.shape[-1])] = changes
        return (self.values @ (self.factors @ shifts[..., None]))[..., 0], self.changed(matrices)

    def change_since(self, earlier: Covariance, inverses: Array | None = None) -> Array:
        """Return the triangular matrices that turn the ``earlier`` factors into these, less the identity.

        Their diagonals are taken as logarithms, so that no step can make a factor singular. This is twice as fast
        if the ``inverses`` of the earlier factors are known.
        """
        factors, places = self.factors, np.arange(self.factors.shape[-1])
        changes = divide_upper(earlier.factors, factors) if inverses is None else multiply_upper(inverses, factors)
        changes[..., places, places] = np.log(self.scales / earlier.scales) / ROOT_HALF
        return changes

    def changed(self, changes: Array) -> Self:
        """Return the covariances whose `change_since` these is ``changes``."""
        stretches, places = changes.reshape(self.factors.shape).copy(), np.arange(self.factors.shape[-1])
        stretches[..., places, places] = np.exp(FULL.diagonal(stretches) * ROOT_HALF)
        return type(self)(factors=multiply_upper(self.factors, stretches))

    def standardise(self, k: int, deviations: Array) -> Array:
        return deviations @ self.factors[k % len(self.factors)]

    def colour(self, k: int, noise: Array) -> Array:
        return noise @ np.linalg.inv(self.factors[k % len(self.factors)])

    def draw(self, counts: Array, n_features: int, rng: np.random.RandomState) -> Array:
        rows, counts = rng.standard_normal((counts.sum(), n_features)), self.scatter.pool(counts)
        matrices, ends = self.values[counts > 0], counts[counts > 0].cumsum().tolist()
        deviations = np.sqrt(FULL.diagonal(matrices))
        # An SVD loses columns that are far narrower than the others. Elsewhere, keep scikit-learn's draws.
        units = np.where(deviations.max(1, keepdims=True) > 1e6 * deviations.min(1, keepdims=True), deviations, 1)
        _, variances, axes = np.linalg.svd(matrices / FULL.outer(units, units))
        roots = np.sqrt(variances)[:, :, None] * axes * units[:, None]
        for first, end, root in zip([0, *ends], ends, roots, strict=False):
            rows[first:end] = rows[first:end] @ root
        return rows


@lru_cache(maxsize=16)
def _upper_triangle(n_features: int) -> Array:
    return np.flatnonzero(np.tri(n_features, dtype=bool).T)


@cache
def _below_diagonal(n_features: int) -> Array:
    return np.flatnonzero(np.tri(n_features, k=-1))


class Tied(Full):
    """One matrix for all components, (1, d, d)."""

    name, scatter = "tied", POOLED

    @classmethod
    def public_shape(cls, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_features, n_features


class Diagonal(Covariance):
    """A variance for each component and column, (K, d)."""

    name, scatter = "diag", DIAG

    @staticmethod
    def _factorise(values: Array) -> Array:
        _check_positive(values)
        return 1 / np.sqrt(values)

    @staticmethod
    def _invert(factors: Array) -> Array:
        return 1 / factors**2

    @classmethod
    def public_shape(cls, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_components, n_features

    @classmethod
    def from_public(cls, array: Array) -> Array:
        return array.reshape(len(array), -1)

    def inverse(self) -> Self:
        return type(self)(self.precisions(), np.sqrt(self.values))

    @classmethod
    def symmetrised(cls, values: Array) -> Array | None:
        return values

    @classmethod
    def triangular(cls, roots: Array) -> Array:
        return roots

    def precisions(self) -> Array:
        return self.factors**2

    @classmethod
    def as_matrices(cls, array: Array, n_components: int, n_features: int) -> Array:
        return array[..., None] * np.eye(n_features, dtype=array.dtype)

    def _columns(self, array: Array, columns: Array) -> Array:
        return array[:, columns]

    def split(self, observed: Array, others: Array) -> tuple[Covariance, Array, Covariance]:
        marginal = type(self)(factors=self._columns(self.factors, observed))
        return marginal, np.zeros((1, len(others), len(observed))), type(self)(self._columns(self.values, others))

    @property
    def precision_diagonals(self) -> Array:
        return self.precisions()

    def whiten(self, shifts: Array, earlier: Self) -> tuple[Array, Array]:
        repeats = shifts.shape[-1] // self.values.shape[-1]  # a spherical variance stands for every column
        return shifts * self.factors, np.log(self.values / earlier.values) * math.sqrt(repeats / 2)

    def displace(self, shifts: Array, changes: Array) -> tuple[Array, Self]:
        repeats = shifts.shape[-1] // self.values.shape[-1]
        return shifts / self.factors, type(self)(self.values * np.exp(changes / math.sqrt(repeats / 2)))

    def standardise(self, k: int, deviations: Array) -> Array:
        return deviations * self.factors[k]

    def colour(self, k: int, noise: Array) -> Array:
        return noise * (1 / self.factors[k])

    def draw(self, counts: Array, n_features: int, rng: np.random.RandomState) -> Array:
        return rng.standard_normal((counts.sum(), n_features)) * np.sqrt(self.values).repeat(counts, 0)


class Spherical(Diagonal):
    """One variance for each component, (K, 1)."""

    name = "spherical"

    @classmethod
    def public_shape(cls, n_components: int, n_features: int) -> tuple[int, ...]:
        return (n_components,)

    def _columns(self, array: Array, columns: Array) -> Array:
        return array


FORMS: dict[str, type[Covariance]] = {form.name: form for form in (Full, Tied, Diagonal, Spherical)}

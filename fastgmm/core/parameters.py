"""Mixture parameters as plain records.

Covariances and precision factors share one convention, in which the shape says what is stored:
(K, d, d) matrices, (1, d, d) one shared matrix, (K, d) diagonals, (K, 1) multiples of the identity.
A factor ``U`` is upper triangular, with ``U U'`` the precision.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .lazy import lazy
from .stats import Array, diagonal

LOG_2PI = math.log(2 * math.pi)


class SingularCovariance(ValueError):
    """A covariance is not positive definite."""

    def __str__(self) -> str:
        return (
            "Fitting the mixture model failed because some components have ill-defined empirical covariance "
            "(for instance caused by singleton or collapsed samples). Try to decrease the number of components, "
            "increase reg_covar, or scale the input data."
        )


def _invert_upper(upper: Array) -> Array:
    if upper.shape[-1] <= 6:
        return np.linalg.inv(upper)  # no row is ever swapped, so the result is exactly triangular
    if upper.shape[-1] > 64:  # beyond this SciPy's BLAS starts threads of its own, which fight with NumPy's
        half, inverse = upper.shape[-1] // 2, np.zeros(upper.shape)
        inverse[:, :half, :half] = first = _invert_upper(upper[:, :half, :half])
        inverse[:, half:, half:] = last = _invert_upper(upper[:, half:, half:])
        inverse[:, :half, half:] = -(first @ upper[:, :half, half:]) @ last
        return inverse
    from scipy.linalg.lapack import dtrtri  # an eighth of the work, but one call per matrix

    return np.array([dtrtri(matrix.T, lower=1)[0] for matrix in upper]).swapaxes(1, 2)


def precision_factors(covariances: Array) -> Array:
    """Return the precision factors of ``covariances``, or raise `SingularCovariance`."""
    try:
        if np.count_nonzero((variances := diagonal(covariances)) > 0) < variances.size:
            raise np.linalg.LinAlgError
        if covariances.ndim == 2 or covariances.shape[1] == 1:
            return 1 / np.sqrt(covariances)
        return _invert_upper(np.linalg.cholesky(covariances).swapaxes(1, 2))
    except np.linalg.LinAlgError:
        raise SingularCovariance from None


def factors_of_precisions(precisions: Array) -> Array:
    """Return the factors of positive-definite ``precisions``: the Cholesky factor, taken from the last column back."""
    if precisions.ndim == 2:
        return np.sqrt(precisions)
    return np.ascontiguousarray(np.linalg.cholesky(precisions[:, ::-1, ::-1])[:, ::-1, ::-1])


def covariances_from(factors: Array) -> Array:
    """Invert `precision_factors`."""
    if factors.ndim == 2:
        return 1 / factors**2
    root = _invert_upper(factors)
    return root.swapaxes(1, 2) @ root


def precisions_from(factors: Array) -> Array:
    """Return the precisions ``U U'``."""
    return factors**2 if factors.ndim == 2 else factors @ factors.swapaxes(1, 2)


def log_determinants(factors: Array, n_features: int) -> Array:
    """Return the log-determinant of each factor."""
    logs = np.log(diagonal(factors))
    return logs.sum(1) * (n_features // logs.shape[1])


def as_matrices(values: Array, n_components: int, n_features: int) -> Array:
    """Expand covariances or factors in any form to (K, d, d), perhaps as a read-only view."""
    matrices = values if values.ndim == 3 else values[:, :, None] * np.eye(n_features)
    return np.broadcast_to(matrices, (n_components, n_features, n_features))


@dataclass(eq=False)
class Components:
    """What a pass needs: ``log p(x, k) = log_weights[k] + log N(x; means[k], factors[k])``."""

    log_weights: Array  # (K,), not necessarily normalised
    means: Array  # (K, d)
    factors: Array

    @classmethod
    def unit(cls, centres: Array, units: Array | None = None) -> Components:
        """Return equal spheres, for which ``log p(x, k) = -|x - centres[k]|^2 / 2``; or spheres in ``units`` (d,).

        Backends subtract this very constant before anything else, so that it cannot swamp tiny distances.
        """
        n_components, n_features = centres.shape
        factors = np.ones((n_components, 1)) if units is None else np.tile(1 / units, (n_components, 1))
        return cls(np.full(n_components, n_features * LOG_2PI / 2), centres, factors)

    @lazy
    def covariances(self) -> Array:
        """The covariances that the factors stand for."""
        return covariances_from(self.factors)

    def split(self, observed: Array) -> tuple[Components, Array, Array]:
        """Factor each Gaussian into the columns ``observed`` and the others given those.

        Returns the marginal components, and the ``slopes`` (K or 1, m, o) and ``residual`` covariances of
        ``x_m | x_o ~ N(mean_m + slopes (x_o - mean_o), residual)``, for the other m columns in their order.
        """
        n_observed, n_features = len(observed), self.means.shape[1]
        others = np.delete(np.arange(n_features), observed)
        if self.factors.ndim == 2:
            factors = self.factors if self.factors.shape[1] == 1 else self.factors[:, observed]
            slopes = np.zeros((1, len(others), n_observed))
            residual = np.broadcast_to(self.covariances, self.means.shape)[:, others]
        else:
            order = np.concatenate([observed, others])
            root = np.linalg.cholesky(self.covariances[:, order[:, None], order])
            factors = _invert_upper(root[:, :n_observed, :n_observed].swapaxes(1, 2))
            slopes = root[:, n_observed:, :n_observed] @ factors.swapaxes(1, 2)
            residual = precisions_from(root[:, n_observed:, n_observed:])
        return Components(self.log_weights, self.means[:, observed], factors), slopes, residual


@dataclass(eq=False)
class Mixture:
    """A model between two passes of EM, in float64."""

    weights: Array
    means: Array
    covariances: Array
    factors: Array

    @np.errstate(divide="ignore")
    def components(self) -> Components:
        """Return what the next pass needs."""
        return Components(np.log(self.weights), self.means, self.factors)

"""Factorisations of many small matrices, for which LAPACK takes far longer to begin than to finish."""

import numpy as np

from ....core.covariance import SingularCovariance
from ....core.stats import Array
from ..kernels import matrices
from ..simd import target
from .routines import run


def factors(values: Array) -> Array:
    """The precision factors of covariances (..., d, d)."""
    d, out = values.shape[-1], np.empty(values.shape)
    if run(matrices.precision_factors, given_matrices=values, found_matrices=out, n=out.size // d**2, d=d).n_singular:
        raise SingularCovariance
    return out


def eigh(values: Array) -> tuple[Array, Array]:
    """The eigenvalues, in rising order, and the eigenvectors of symmetric matrices (..., d, d)."""
    d, spreads, axes = values.shape[-1], np.full(values.shape[:-1], np.nan), np.full(values.shape, np.nan)
    work = np.empty(2 * d * d * target.WIDE * target.STRIP)
    n = axes.size // d**2
    run(matrices.jacobi, given_matrices=values, eigenvalues=spreads, found_matrices=axes, work=work, n=n, d=d)
    return spreads, axes

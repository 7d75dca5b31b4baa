"""Arithmetic on stacks of upper-triangular matrices, (..., d, d).

NumPy would treat them as dense, which is two to eight times the work. LAPACK and BLAS do not, but take one matrix in
each call. They read a matrix in C order as its transpose, so here they are told that it is lower triangular.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .runtime import load
from .scatter import Array

TINY_MATRIX = 6
"""Up to this many columns, a call for each matrix costs more than NumPy's dense arithmetic."""


def _each(routine: Callable[..., Array], *stacks: Array) -> Array:
    """Apply a ``routine`` to the transposes of the matrices, and stack the transposes of its results.

    It gets a copy of the last one, which it may overwrite.
    """
    *others, last = np.broadcast_arrays(*stacks)
    out = np.array(last, np.float64, order="C")
    for index in np.ndindex(out.shape[:-2]):
        routine(*(stack[index].T for stack in others), out[index].T)
    return out


def _linalg() -> Any:
    return load("scipy.linalg")  # slow to import, and `cluster_stats` does not need it


def invert_upper(upper: Array) -> Array:
    """Return the inverses."""
    if upper.shape[-1] <= TINY_MATRIX:
        return np.linalg.inv(upper)  # no row is ever swapped, so the result is exactly triangular
    dtrtri = _linalg().lapack.dtrtri
    return _each(lambda matrix: dtrtri(matrix, lower=True, overwrite_c=True), upper)


def precision_factors(covariances: Array) -> Array:
    """Return the upper-triangular ``U`` for which ``U U'`` inverts each covariance, or raise `LinAlgError`."""
    if covariances.shape[-1] <= TINY_MATRIX:
        return invert_upper(np.linalg.cholesky(covariances).mT)
    lapack = _linalg().lapack

    def factorise(matrix: Array) -> Array:
        if lapack.dpotrf(matrix, lower=True, overwrite_a=True)[1]:
            raise np.linalg.LinAlgError("A covariance is not positive definite.")
        return lapack.dtrtri(matrix, lower=True, overwrite_c=True)

    return _each(factorise, covariances)


def multiply_upper(first: Array, second: Array) -> Array:
    """Return ``first @ second``."""
    dtrmm = _linalg().blas.dtrmm
    return _each(lambda a, b: dtrmm(1, a, b, side=1, lower=True, overwrite_b=True), first, second)


def divide_upper(first: Array, second: Array) -> Array:
    """Return ``inv(first) @ second``."""
    dtrsm = _linalg().blas.dtrsm
    return _each(lambda a, b: dtrsm(1, a, b, side=1, lower=True, overwrite_b=True), first, second)

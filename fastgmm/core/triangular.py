"""Arithmetic on stacks of upper-triangular matrices, (..., d, d).

NumPy would treat them as dense, which is two to eight times the work. LAPACK and BLAS do not, but take one matrix in
each call. They read a matrix in C order as its transpose, so here they are told that it is lower triangular.
"""

from collections.abc import Callable
from ctypes import byref, c_double, c_int
from typing import Any

import numpy as np

from .blas import N_JOBS, routine
from .scatter import Array
from .threads import ordered_sum

TINY_MATRIX = 6
"""Up to this many columns, a call for each matrix costs more than NumPy's dense arithmetic."""

WORTH_A_THREAD = 128
"""From this many columns, a matrix takes longer than handing it to another thread."""

PANEL = 64
"""Columns that are worked out in one call. Below their last diagonal entry all is zero, and no call visits that."""

LOWER, LEFT, RIGHT = b"L", b"L", b"R"
NO = b"N"  # says that a matrix is not transposed, or that its diagonal is not all ones


def _each(action: Callable[..., int], *stacks: Array) -> Array:
    """Call ``action(d, *addresses)`` for the matrices in each place, and return what it leaves in the last.

    That is a copy. The action returns LAPACK's ``info``, which is not zero if the matrix is singular.
    """
    *others, last = np.broadcast_arrays(*stacks)
    arrays = [*(np.require(stack, np.float64, ["C", "A"]) for stack in others), np.array(last, np.float64, order="C")]
    d, starts = last.shape[-1], [array.ctypes.data for array in arrays]

    def task(offset: int) -> int:
        return abs(action(d, *(start + offset for start in starts)))

    offsets = range(0, arrays[-1].nbytes, 8 * d * d)
    if offsets and ordered_sum(task, offsets, N_JOBS.get() if d >= WORTH_A_THREAD else 1):
        raise np.linalg.LinAlgError("A matrix is singular.")
    return arrays[-1]


def _int(number: int) -> Any:
    return byref(c_int(number))


def _apply(name: str, side: bytes, d: int, triangle: int, block: int, height: int, width: int, sign: int = 1) -> None:
    """Multiply or divide a ``block`` by a ``triangle``, in place. Both lie within matrices of ``d`` columns."""
    sizes = _int(width), _int(height)
    routine("blas", name)(side, LOWER, NO, NO, *sizes, byref(c_double(sign)), triangle, _int(d), block, _int(d))


def _invert(d: int, matrix: int) -> int:
    """Invert ``[[A, B], [0, C]]`` as ``[[inv(A), -inv(A) B inv(C)], [0, inv(C)]]``. LAPACK alone is half as fast."""
    for first in range(0, d, PANEL):
        width, above, corner = min(PANEL, d - first), matrix + 8 * first, matrix + 8 * first * (d + 1)
        routine("lapack", "dtrtri")(LOWER, NO, _int(width), corner, _int(d), byref(info := c_int()))
        if info.value:
            return info.value
        if first:
            _apply("dtrmm", RIGHT, d, matrix, above, first, width, sign=-1)
            _apply("dtrmm", LEFT, d, corner, above, first, width)
    return 0


def _factorise_and_invert(d: int, matrix: int) -> int:
    routine("lapack", "dpotrf")(LOWER, _int(d), matrix, _int(d), byref(info := c_int()))
    return info.value or _invert(d, matrix)


def _from_the_left(name: str, first: Array, second: Array) -> Array:
    def apply(d: int, a: int, b: int) -> int:
        for start in range(0, d, PANEL):
            end = min(start + PANEL, d)
            _apply(name, RIGHT, d, a, b + 8 * start, end, end - start)
        return 0

    return _each(apply, first, second)


def invert_upper(upper: Array) -> Array:
    """Return the inverses."""
    if upper.shape[-1] <= TINY_MATRIX:
        return np.linalg.inv(upper)  # no row is ever swapped, so the result is exactly triangular
    return _each(_invert, upper)


def precision_factors(covariances: Array) -> Array:
    """Return the upper-triangular ``U`` for which ``U U'`` inverts each covariance, or raise `LinAlgError`."""
    if (d := covariances.shape[-1]) <= TINY_MATRIX:
        return invert_upper(np.linalg.cholesky(covariances).mT)
    factors = _each(_factorise_and_invert, covariances)
    np.copyto(factors, 0, where=np.tri(d, k=-1, dtype=bool))  # LAPACK leaves the other triangle as it was
    return factors


def multiply_upper(first: Array, second: Array) -> Array:
    """Return ``first @ second``."""
    return _from_the_left("dtrmm", first, second)


def divide_upper(first: Array, second: Array) -> Array:
    """Return ``inv(first) @ second``."""
    return _from_the_left("dtrsm", first, second)

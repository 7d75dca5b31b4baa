"""Kernels on ``n`` matrices of ``d x d`` float64 numbers, and the arithmetic that kernels on batches share."""

import math
from typing import Any

from ..simd.language import (
    advance,
    bits,
    inlined,
    larger,
    load,
    maximum,
    shared,
    short_loops,
    smaller,
    sqrt,
    store,
    total,
    where,
    zeros,
)
from ..simd.target import STRIP, WIDE
from . import batches  # noqa: F401 (it defines the variables of a batch)
from .declaration import Body, State, Variable, define, kernel

MOST_SWEEPS = 30
"""Jacobi's method converges quadratically, and rarely takes ten."""

WIDEST = 128
"""The most columns of a triangular matrix. Wider ones leave the cache, and LAPACK then wins."""

define(
    matrix_work=Variable("model", "float64", lambda _: (2 * WIDEST + 1, WIDEST)),
    given_matrices=Variable("borrowed", "float64"),
    found_matrices=Variable("borrowed", "float64"),
    eigenvalues=Variable("borrowed", "float64"),
    given_counts=Variable("borrowed", "float64"),
    found_values=Variable("borrowed", "float64"),
    least_ridge=Variable("number", "float64"),  # as a part of the variance that it is added to
    n_singular=Variable("number", "int64"),
    work=Variable("borrowed", "float64"),  # scratch memory that the caller has sized
)


@shared("float64", "in in int64")
def dot(x: Any, y: Any, n: int) -> float:
    """Return ``x[:n] @ y[:n]``."""
    short_loops()
    lanes, t = zeros(x, 1, 1), 0
    while t + WIDE <= n:
        lanes += load(x, t, 1) * load(y, t, 1)
        t += WIDE
    result = total(lanes)
    while t < n:
        result += x[t] * y[t]
        t += 1
    return result


@shared("void", "out float64 in float64 in int64")
def blend(out: Any, p: float, x: Any, q: float, y: Any, n: int) -> None:
    """``out[:n] = p * x[:n] + q * y[:n]``. ``out`` may be either of the others."""
    short_loops()
    t = 0
    while t + WIDE <= n:
        store(out, t, load(x, t, 1) * p + load(y, t, 1) * q)
        t += WIDE
    while t < n:
        out[t] = p * x[t] + q * y[t]
        t += 1


# ---------------------------------------------------------------- triangular matrices, whose rows are padded


@inlined
def padded(d: int) -> int:
    """Return the length of a row in the ``matrix_work``, which is whole vectors."""
    return (d + WIDE - 1) // WIDE * WIDE


@shared("void", "out int64")
def clear(out: Any, n: int) -> None:
    """Write zeros to ``n`` numbers, which are whole vectors."""
    short_loops()
    for e in range(0, n, WIDE):
        store(out, e, zeros(out, 1, 1))


@shared("void", "out in int64")
def pad(out: Any, matrix: Any, d: int) -> None:
    """Copy the upper triangle of a ``matrix`` to `padded` rows, which are otherwise zeros."""
    short_loops()
    clear(out, d * padded(d))
    for i in range(d):
        for j in range(i, d):
            out[i * padded(d) + j] = matrix[i * d + j]


@shared("void", "out in int64")
def unpad(out: Any, rows: Any, d: int) -> None:
    """Undo `pad`."""
    short_loops()
    for i in range(d):
        for j in range(i):
            out[i * d + j] = 0.0
        for j in range(i, d):
            out[i * d + j] = rows[i * padded(d) + j]


@inlined
def _subtract(row: Any, scale: float, amounts: Any, step: int, rows: Any, n: int, pitch: int, vectors: int) -> None:
    rest = load(row, 0, vectors)
    for m in range(n):
        rest = rest - load(rows, m * pitch, vectors) * amounts[m * step]
    store(row, 0, rest * scale)


@inlined
def eliminate(row: Any, scale: float, amounts: Any, step: int, rows: Any, n: int, lag: int, first: int, d: int) -> None:
    """``row = scale * (row - amounts[::step] @ rows[:n])`` for `padded` rows, from about the column ``first`` on.

    Row ``m`` is zero before the column ``lag + m``, so it is not read there.
    """
    pitch, j = padded(d), first // WIDE * WIDE
    while j + STRIP * WIDE <= pitch:
        n_rows = smaller(n, j + STRIP * WIDE - lag)
        _subtract(advance(row, j), scale, amounts, step, advance(rows, j), n_rows, pitch, STRIP)
        j += STRIP * WIDE
    while j < pitch:
        _subtract(advance(row, j), scale, amounts, step, advance(rows, j), smaller(n, j + WIDE - lag), pitch, 1)
        j += WIDE


@shared("void", "out in int64 int64")
def divide(B: Any, U: Any, step: int, d: int) -> None:
    """``B = inv(U) B`` for upper triangles, by back substitution. ``B`` is `padded`, and ``U`` has rows of ``step``."""
    short_loops()
    for i in range(d - 1, -1, -1):
        row, corner = advance(B, i * padded(d)), advance(U, i * (step + 1))
        eliminate(row, 1 / corner[0], advance(corner, 1), 1, advance(row, padded(d)), d - 1 - i, i + 1, i, d)


@shared("void", "out in int64 int64")
def invert(B: Any, U: Any, step: int, d: int) -> None:
    """``B = inv(U)``, as in `divide`."""
    short_loops()
    clear(B, d * padded(d))
    for i in range(d):
        B[i * padded(d) + i] = 1.0
    divide(B, U, step, d)


@shared("boolean", "out in out int64")
def factorise(U: Any, S: Any, work: Any, d: int) -> bool:
    """``U = inv(R)`` for the Cholesky factor in ``S = R' R``. Return whether ``S`` is positive definite."""
    short_loops()
    pitch, positive = padded(d), True
    R, inverse = work, advance(work, d * pitch)
    pad(R, S, d)
    for i in range(d):
        row = advance(R, i * pitch)
        eliminate(row, 1.0, advance(R, i), pitch, R, i, 0, i, d)
        scale = 1 / math.sqrt(row[i])
        for j in range(i // WIDE * WIDE, pitch, WIDE):
            store(row, j, load(row, j, 1) * scale)
        positive &= 0 < scale < math.inf
    invert(inverse, R, pitch, d)
    unpad(U, inverse, d)
    return positive


# ---------------------------------------------------------------- kernels


@kernel(reads="given_matrices n d", writes="matrix_work found_matrices n_singular")
def precision_factors() -> Body:
    """`factorise` each matrix, and count those that are singular."""

    def body(s: State) -> None:
        s.n_singular = 0
        for at in range(0, s.n * s.d * s.d, s.d * s.d):
            if not factorise(advance(s.found_matrices, at), advance(s.given_matrices, at), s.matrix_work, s.d):
                s.n_singular += 1

    return body


@kernel(
    reads="given_matrices given_counts all_ridges least_ridge n n_covariances covariance_size d",
    writes="matrix_work found_values found_matrices n_singular",
)
def covariances(matrices: bool) -> Body:
    """Write ``n`` scatters over their counts, with their mixture's ridge, and their factors. Count any singular."""

    def body(s: State) -> None:
        short_loops()
        d, size, s.n_singular = s.d, s.covariance_size, 0
        for m in range(s.n):
            scatter, count = advance(s.given_matrices, m * (size if matrices else d)), s.given_counts[m]
            values, factors = advance(s.found_values, m * size), advance(s.found_matrices, m * size)
            ridge, trace = advance(s.all_ridges, m // s.n_covariances * d), 0.0
            whole = size // WIDE * WIDE if matrices else 0
            for e in range(0, whole, WIDE):
                store(values, e, load(scatter, e, 1) / count)
            for e in range(whole, size if matrices else 0):
                values[e] = scatter[e] / count
            for j in range(d):
                e = j * (d + 1) if matrices else j
                squares = scatter[e] + larger(count * ridge[j], s.least_ridge * scatter[e])
                trace += squares
                values[smaller(e, size - 1)] = (squares if size >= d else trace / d) / count  # a sphere has the mean
            if matrices:
                s.n_singular += 0 if factorise(factors, values, s.matrix_work, d) else 1
            else:
                for j in range(size):
                    factors[j] = 1 / math.sqrt(values[j])
                    s.n_singular += 0 if values[j] > 0 else 1

    return body


@kernel(reads="given_matrices n d", writes="eigenvalues found_matrices work")
def jacobi() -> Body:
    """Eigenvalues in rising order, and eigenvectors as columns, by Jacobi's rotations. Lanes are matrices.

    A lane is rotated only while it needs to be, so its result does not depend on its neighbours.
    """
    strip = WIDE * STRIP

    def body(s: State) -> None:
        short_loops()
        d, A = s.d, s.work
        V, row = advance(A, d * d * strip), d * strip
        for first in range(0, s.n, strip):
            for e in range(d * d):
                store(V, e * strip, zeros(V, 1, STRIP) + (1.0 if e % (d + 1) == 0 else 0.0))
                for lane in range(strip):
                    A[e * strip + lane] = s.given_matrices[smaller(first + lane, s.n - 1) * d * d + e]
            for _ in range(MOST_SWEEPS):
                rotated = False
                for p in range(d):
                    for q in range(p + 1, d):
                        pp, qq, pq = p * (row + strip), q * (row + strip), p * row + q * strip
                        app, aqq, apq = load(A, pp, STRIP), load(A, qq, STRIP), load(A, pq, STRIP)
                        coupling = (apq / app) * (apq / aqq)
                        needed = maximum(coupling, 0.0 - coupling) > 1e-32
                        if not bits(needed):
                            continue
                        rotated, ratio = True, (aqq - app) / (apq + apq)
                        root = sqrt(ratio * ratio + 1.0)
                        tangent = where(needed, 1.0 / where(ratio > 0.0, ratio + root, ratio - root), 0.0)
                        cosine = 1.0 / sqrt(tangent * tangent + 1.0)
                        sine = tangent * cosine
                        for i in range(2 * d):  # the rows of A, and then those of V
                            x, y = load(A, i * row + p * strip, STRIP), load(A, i * row + q * strip, STRIP)
                            x, y = cosine * x - sine * y, sine * x + cosine * y
                            store(A, i * row + p * strip, x)
                            store(A, i * row + q * strip, y)
                            if i < d and i != p and i != q:
                                store(A, p * row + i * strip, x)
                                store(A, q * row + i * strip, y)
                        store(A, pp, app - tangent * apq)
                        store(A, qq, aqq + tangent * apq)
                        store(A, pq, where(needed, 0.0, apq))
                        store(A, q * row + p * strip, where(needed, 0.0, apq))
                if not rotated:
                    break
            for lane in range(smaller(strip, s.n - first)):
                for j in range(d):
                    value, place = A[j * (row + strip) + lane], 0
                    for i in range(d):
                        other = A[i * (row + strip) + lane]
                        place += other < value or (other == value and i < j)
                    s.eigenvalues[(first + lane) * d + place] = value
                    for i in range(d):
                        s.found_matrices[((first + lane) * d + i) * d + place] = V[i * row + j * strip + lane]

    return body

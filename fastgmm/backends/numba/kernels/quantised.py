"""Kernels for k-means++ that rule out most pairs of a row and a centre from a copy of the rows in 8-bit integers.

A row's code is its offset from an origin, in whole steps. By the triangle inequality, the row is no nearer to a centre
than its code is, less the distance between the row and its code. Pairs that this cannot rule out are measured exactly.
"""

import math

from numpy import int64, rint

from ..simd import target
from ..simd.elementary import larger, short_loops, smaller, squared
from ..simd.integers import add_pair_products, as_float32, load_pairs
from ..simd.pointers import advance
from ..simd.target import STRIP
from ..simd.vector import append_bits, bits, load, low_bits, prefetch, splat, store, store_sums, zeros
from .declaration import Body, State, Variable, define, kernel
from .kmeans import four_distances
from .posterior import MINUS_INF
from .variables import GROUP, OVERREAD

LARGEST_CODE, FINER = 127, 16
"""A centre's code has steps that are `FINER` than a row's."""

MOST_COLUMNS = 2**31 // (LARGEST_CODE**2 * FINER) - 1
"""Beyond this, a dot product could overflow."""

SHRINK = 1 - 4e-6
"""Squared lengths of codes are lowered by this, which covers the rounding of `screen`."""

CODE_STRIP = STRIP * target.lanes(4)
"""Rows whose codes lie together: for each pair of columns, that pair from each row."""

define(
    code_origin=Variable("model", "float64", lambda n: (n.d,)),
    steps_per_unit=Variable("number", "float64"),
    codes=Variable("borrowed", "int8"),
    code_errors=Variable("borrowed", "float32"),  # in steps: how far each row is from its code, and a centre may be
    code_norms=Variable("borrowed", "float32"),  # squared
    # A centre c is no nearer than a row's closest, if |c|^2 - 2 c . code is not below the row's limit.
    limits=Variable("borrowed", "float32"),
    centre_codes=Variable("model", "int32", lambda n: (n.padded_K, (n.d + 1) // 2)),  # pairs of int16
    centre_norms=Variable("model", "float32", lambda n: (n.padded_K,)),
    code_distances=Variable(
        "scratch", "float32", lambda n: (n.padded_K, n.pitch)
    ),  # squared, less the norms of the rows
    measured=Variable("scratch", "real", lambda n: (n.tile + OVERREAD,)),
)


@kernel(reads="rows offset start size d code_origin steps_per_unit", writes="codes code_errors code_norms")
def encode_rows() -> Body:
    """Write each row's code. Values out of range are clipped, which only makes their rows' errors large."""

    def body(s: State) -> None:
        d, first = s.d, s.offset + s.start
        for t in range(s.size):
            row, place, error, norm = advance(s.rows, t * d), (first + t) % CODE_STRIP, 0.0, 0.0
            code = advance(s.codes, (first + t - place) * (d + d % 2) + 2 * place)
            for j in range(d):
                steps = (row[j] - s.code_origin[j]) * s.steps_per_unit
                whole = rint(larger(smaller(steps, LARGEST_CODE), -LARGEST_CODE))
                code[(j >> 1) * 2 * CODE_STRIP + (j & 1)] = int64(whole)
                error, norm = error + squared(steps - whole), norm + squared(whole)
            s.code_errors[first + t] = math.sqrt(error) + math.sqrt(d) / (2 * FINER)
            s.code_norms[first + t] = norm * SHRINK

    return body


@kernel(reads="means d K code_origin steps_per_unit", writes="centre_codes centre_norms")
def encode_centres() -> Body:
    """Write each centre's code. Clipping it only brings it nearer to the rows' codes.

    A copy of centre 0 gets an infinite norm, since it can be no closer than that.
    """

    def body(s: State) -> None:
        short_loops()
        d = s.d
        for k in range(s.K):
            code, norm, is_new = advance(s.centre_codes, k * ((d + 1) // 2)), int64(0), k == 0
            for j in range(d):
                steps = (s.means[k * d + j] - s.code_origin[j]) * s.steps_per_unit
                whole = int64(rint(FINER * larger(smaller(steps, LARGEST_CODE), -LARGEST_CODE)))
                code[j >> 1] = code[j >> 1] | whole << 16 if j & 1 else whole & 0xFFFF
                norm, is_new = norm + whole * whole, is_new or s.means[k * d + j] != s.means[j]
            s.centre_norms[k] = norm * (SHRINK / FINER**2) if is_new else math.inf

    return body


@kernel(reads="codes centre_codes centre_norms limits offset start size d K pitch", writes="code_distances live ends")
def screen(lanes: int) -> Body:
    """List for each centre the rows to which it may be the closest. Lanes are rows."""
    vectors = 64 // lanes

    def body(s: State) -> None:
        short_loops()
        size, n_pairs, first, pitch, end = s.size, (s.d + 1) // 2, s.offset + s.start, s.pitch, 0
        for t in range(0, size, CODE_STRIP):
            codes = advance(s.codes, (first + t) * 2 * n_pairs)
            ahead = advance(codes, 2 * n_pairs * CODE_STRIP)
            for line in range(0, CODE_STRIP, 16):
                prefetch(s.limits, first + t + line)
            for k in range(0, s.K, GROUP):
                dots = zeros(s.centre_codes, GROUP, STRIP)
                for j in range(n_pairs):
                    prefetch(ahead, 0)
                    ahead = advance(ahead, 64)
                    centres = splat(s.centre_codes, k * n_pairs + j, GROUP, n_pairs)
                    dots = add_pair_products(dots, load_pairs(codes, j * 2 * CODE_STRIP, STRIP), centres)
                estimates = as_float32(dots) * (-2 / FINER) + splat(s.centre_norms, k, GROUP, 1)
                store(s.code_distances, k * pitch + t, estimates, pitch)
        for k in range(s.K):
            for t in range(0, size, 64):
                is_near = load(s.limits, first + t, vectors) > load(s.code_distances, k * pitch + t, vectors)
                word = low_bits(bits(is_near), size - t)
                if word:
                    end = append_bits(s.live, end, word, t)
            s.ends[k] = end
        for m in range(end, end + 4):
            s.live[m] = 0

    return body


@kernel(
    reads="rows live ends means column_mask closest code_errors code_norms steps_per_unit offset start size d K pitch",
    writes="measured joint limits",
)
def measure() -> Body:
    """Fill ``joint`` for the listed pairs, with minus infinity for the rest. Lower the limits by centre 0."""

    def body(s: State) -> None:
        short_loops()
        d, live, first, measured, begin = s.d, s.live, s.offset + s.start, s.measured, 0
        for m in range(s.ends[s.K - 1]):
            for j in range(0, smaller(d, 4 * s.line) + s.line - 1, s.line):
                prefetch(s.rows, live[m] * d + j)
        for k in range(s.K):
            joint, end, centre = advance(s.joint, k * s.pitch), s.ends[k], advance(s.means, k * d)
            for t in range(0, s.size, s.strip):
                store(joint, t, zeros(joint, 1, STRIP) + MINUS_INF)
            for m in range(begin, end, 4):
                four = live[m] * d, live[m + 1] * d, live[m + 2] * d, live[m + 3] * d
                terms = four_distances(s.rows, four, centre, (0, 0, 0, 0), s.column_mask, d, s.lanes)
                store_sums(measured, m - begin, terms)
            for m in range(begin, end):
                joint[live[m]] = -0.5 * measured[m - begin]
            for m in range(end if k == 0 else 0):
                row = first + live[m]
                reach = math.sqrt(smaller(measured[m], s.closest[row])) * s.steps_per_unit + s.code_errors[row]
                s.limits[row] = reach * reach - s.code_norms[row]
            begin = end

    return body

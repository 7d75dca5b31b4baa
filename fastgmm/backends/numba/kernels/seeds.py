"""Kernels for k-means++ that measure exactly only the pairs of a row and a centre that their `codes` leave open."""

import math

from ..simd.elementary import short_loops, smaller
from ..simd.pointers import advance
from ..simd.target import STRIP
from ..simd.vector import append_bits, bits, load, low_bits, prefetch, store, store_sums, zeros
from .codes import CODE_STRIP, SQUARES_ROUNDING, measure_codes
from .declaration import Body, State, Variable, define, kernel
from .kmeans import four_distances
from .posterior import MINUS_INF
from .variables import GROUP, OVERREAD

define(
    limits=Variable("borrowed", "float32"),  # for each row, the `code_distances` from which no centre is closer
    n_new=Variable("model", "int64", lambda n: (1,)),  # the centres that are no mere copies of centre 0
    measured=Variable("scratch", "real", lambda n: (n.tile + OVERREAD,)),
)


@kernel(
    reads="codes centre_codes centre_norms limits n_new offset start size d K pitch",
    writes="listed_components code_distances live ends",
)
def screen(vectors: int) -> Body:
    """List for each centre the rows to which it may be the closest."""

    def body(s: State) -> None:
        short_loops()
        size, first, pitch, count, end = s.size, s.offset + s.start, s.pitch, s.n_new[0], 0
        for k in range(count + GROUP):
            s.listed_components[k] = smaller(k, count - 1)
        for t in range(0, size, CODE_STRIP):
            for line in range(0, CODE_STRIP, 16):
                prefetch(s.limits, first + t + line)
            measure_codes(s, first + t, s.listed_components, count, advance(s.code_distances, t), pitch)
        for k in range(s.K):
            for t in range(0, size if k < count else 0, 64):
                is_near = load(s.limits, first + t, vectors) > load(s.code_distances, k * pitch + t, vectors)
                word = low_bits(bits(is_near), size - t)
                if word:
                    end = append_bits(s.live, end, word, t)
            s.ends[k] = end
        for m in range(end, end + 4):
            s.live[m] = 0

    return body


@kernel(
    reads="rows live ends means column_mask closest code_error code_norms steps_per_unit offset start size d K pitch",
    writes="measured joint limits",
)
def measure() -> Body:
    """Fill ``joint`` for the listed pairs, with minus infinity for the rest. Lower the limits by centre 0."""

    def body(s: State) -> None:
        short_loops()
        d, live, first, measured, begin = s.d, s.live, s.offset + s.start, s.measured, 0
        if 2 * s.ends[s.K - 1] > s.size:  # most rows are wanted
            for j in range(0, s.size * smaller(d, 4 * s.line), s.line):
                prefetch(s.rows, j)
        else:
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
                reach = math.sqrt(smaller(measured[m], s.closest[row])) * s.steps_per_unit + s.code_error
                if s.code_norms[row] < math.inf:  # a row beyond the codes is always measured
                    s.limits[row] = reach * reach + SQUARES_ROUNDING - s.code_norms[row]
            begin = end

    return body

"""The kernel that reads the merged totals of a pass. In NumPy it would take longer than a pass over a few rows."""

import math

from ..simd.elementary import larger, short_loops, smaller
from ..simd.pointers import advance
from .declaration import Body, State, Variable, define, kernel
from .variables import Sizes

DRIFT = 8
"""Standard deviations that a mean may lie from its anchor."""


def _diagonals(n: Sizes) -> tuple[int, int]:
    return min(n.K, n.totals.n_matrices), n.d


define(
    copies=Variable("number", "int64", lambda n: n.totals.copies),
    # A matrix has `side` rows, which are `square_pitch` apart in the totals. A diagonal has one.
    side=Variable("number", "int64", lambda n: n.d if n.totals.whole else 1),
    square_pitch=Variable("number", "int64", lambda n: n.totals.width * (n.totals.height > 1)),
    ridge=Variable("model", "float64", lambda n: (n.d,)),
    out_counts=Variable("model", "float64", lambda n: (n.K,)),
    out_firsts=Variable("model", "float64", lambda n: (n.K, n.d)),
    out_means=Variable("model", "float64", lambda n: (n.K, n.d)),
    out_squares=Variable("model", "float64", lambda n: (*_diagonals(n), n.d) if n.totals.whole else _diagonals(n)),
    out_scatter=Variable("model", "float64", _diagonals),  # sums of squares about the means
    n_unanchored=Variable("number", "int64"),
)


@kernel(
    reads="counts firsts squares d K copies width side square_step square_pitch anchors ridge",
    writes="out_counts out_firsts out_means out_squares out_scatter n_unanchored",
)
def unpack() -> Body:
    """Add up the copies of the totals without their padding, make the matrices symmetric, and derive the means.

    ``n_unanchored`` counts the variances that are not finite, or whose anchor is more than `DRIFT` deviations from a
    mean that float64 can tell from it.
    """

    def body(s: State) -> None:
        short_loops()
        d, copies, side, pitch, pooled = s.d, s.copies, s.side, s.square_pitch, s.square_step == 0
        counts, firsts, means, anchors = s.out_counts, s.out_firsts, s.out_means, s.anchors
        scatter_step, diagonal_step = 0 if pooled else d, d + 1 if side > 1 else 1
        total_count, n_unanchored = 0.0, 0
        for slot in range(s.K * copies):
            k = slot // copies
            counts[k] += s.counts[slot]
            total_count += s.counts[slot]
            for j in range(d):
                firsts[k * d + j] += s.firsts[slot * s.width + j]
            lower = advance(s.squares, slot * s.square_step)
            for i in range(0 if pooled and slot > 0 else side):
                squares = advance(s.out_squares, (k * side + i) * d)
                if side > 1:
                    for j in range(d):
                        squares[j] += lower[larger(i, j) * pitch + smaller(i, j)]
                    s.out_scatter[k * d + i] = squares[i]
                else:
                    for j in range(d):
                        s.out_scatter[k * d + j] = squares[j] = squares[j] + lower[j * (pitch + 1)]
        for k in range(s.K):
            divisor, scatter = counts[k] if counts[k] > 0 else 1.0, advance(s.out_scatter, k * scatter_step)
            root_count = math.sqrt(divisor)
            for j in range(d):
                means[k * d + j] = anchors[k * d + j] + firsts[k * d + j] / divisor
                root = firsts[k * d + j] / root_count
                scatter[j] -= root * root
        for k in range(s.K):
            count, scatter = total_count if pooled else counts[k], advance(s.out_scatter, k * scatter_step)
            squares = advance(s.out_squares, k * scatter_step * side)
            for j in range(d):
                near = squares[j * diagonal_step] <= DRIFT * DRIFT * (scatter[j] + count * s.ridge[j])
                if not (math.isfinite(scatter[j]) and (near or means[k * d + j] == anchors[k * d + j])):
                    n_unanchored += 1
        s.n_unanchored = n_unanchored

    return body

"""Kernels that take the moments of rows by their ``labels``, which name a class or a group of rows.

The moments are those that `moments` describes.
"""

from numpy import uint64

from ..simd.language import add_lower_to, add_to, advance, load_wide, prefetch, smaller, spread, zeros
from ..simd.target import WIDE
from .declaration import Body, State, Variable, define, kernel

AHEAD = 256
"""Numbers ahead that `direct` prefetches."""

define(
    first_label=Variable("number", "int64"),  # the label of component 0
    group_anchors=Variable("borrowed", "float64"),  # (K, group_width)
    group_weights=Variable("borrowed", "float64"),  # one for each row of the block
    group_counts=Variable("borrowed", "float64"),  # (groups, K)
    # (groups, K, group_height, group_width): a row of first moments, and then the second moments.
    group_moments=Variable("borrowed", "float64"),
    group_height=Variable("number", "int64"),
    group_width=Variable("number", "int64"),
    next_live=Variable("scratch", "int64", lambda n: (n.K,)),  # how far each component's list has been read
)


@kernel(reads="rows labels first_label row_weights start size d K", writes="resp resp_step live ends counts")
def list_labelled() -> Body:
    """Count each component and list its rows, by a counting sort. Labels out of range are left out."""

    def body(s: State) -> None:
        K, ends, low, labels = s.K, s.ends, s.first_label, advance(s.labels, s.start)
        s.resp, s.resp_step = s.row_weights, 0
        for k in range(K + 1):
            ends[k] = 0
        for t in range(s.size):
            for j in range(0, smaller(s.d, 64), s.line):  # the lists will visit the rows out of order
                prefetch(s.rows, t * s.d + j)
            if low <= labels[t] < low + K:
                ends[labels[t] - low + 1] += 1
        for k in range(K):
            ends[k + 1] += ends[k]
        for t in range(s.size):
            if low <= labels[t] < low + K:
                k = labels[t] - low
                s.live[ends[k]] = t
                s.counts[k] += s.row_weights[t]
                ends[k] += 1

    return body


def direct_lanes(d: int) -> int:
    """Return the lanes that `direct` uses. A vector that is wider than the row would straddle more cache lines."""
    return min(WIDE, 1 << (d - 1).bit_length())


@kernel(
    reads="rows labels first_label weights weight_step start size d K anchors width square_step",
    writes="counts firsts squares",
)
def direct(fixed_d: int, matrices: bool, copies: int) -> Body:
    """Add each row straight to the totals of its label, in float64. Lanes are columns.

    Second moments are ``matrices``, which need a ``fixed_d``, or diagonals. Labels out of range are left out.
    Rows take turns among ``copies`` of the totals, so that adding a row need not wait for the row before it.
    """
    lanes = direct_lanes(fixed_d or WIDE)
    vectors, height = max(1, -(-fixed_d // lanes)), max(1, fixed_d)

    def body(s: State) -> None:
        d, K, low, size, rows, anchors = fixed_d or s.d, s.K, s.first_label, s.size, s.rows, s.anchors
        counts, firsts, squares = s.counts, s.firsts, s.squares
        width, square_step = vectors * lanes if fixed_d else s.width, s.square_step
        labels, weights = advance(s.labels, s.start), advance(s.weights, s.start * s.weight_step)
        for first in range(0, size, copies):
            for j in range(0, copies * d, s.line):
                prefetch(rows, first * d + j + AHEAD)
            prefetch(labels, first + AHEAD)
            for copy in range(copies):
                t = first + copy
                if t >= size or uint64(labels[t] - low) >= uint64(K):
                    continue
                k, weight = labels[t] - low, weights[t * s.weight_step]
                slot = k * copies + copy
                for j in range(0, d, vectors * lanes):
                    row, anchor = (
                        load_wide(rows, t * d + j, vectors, lanes),
                        load_wide(anchors, k * d + j, vectors, lanes),
                    )
                    weighted = (row - anchor) * weight
                    add_to(firsts, slot * width + j, weighted)
                    if matrices:
                        add_lower_to(squares, slot * square_step, spread(weighted, height) * (row - anchor), width)
                    else:
                        add_to(squares, slot * square_step + j, weighted * (row - anchor))
                counts[slot] += weight

    return body


@kernel(
    reads="rows labels live ends resp resp_step start size d K group_anchors group_weights group_height group_width",
    writes="group_counts group_moments next_live",
)
def by_group(matrices: bool, vectors: int) -> Body:
    """Add the listed rows to the moments of the groups that ``labels`` names, in float64. Lanes are columns.

    Each group's rows are consecutive. Second moments are whole ``matrices``, or diagonals.
    """

    def body(s: State) -> None:
        d, K, width, rows, live, next_live = s.d, s.K, s.group_width, s.rows, s.live, s.next_live
        labels, weights = advance(s.labels, s.start), advance(s.group_weights, s.start)
        for k in range(K):
            next_live[k] = s.ends[k - 1] if k else 0
        for stop in range(1, s.size + 1):
            if stop < s.size and labels[stop] == labels[stop - 1]:
                continue
            for k in range(K):  # a group's rows end at `stop`
                begin = end = next_live[k]
                last, slot = s.ends[k], labels[stop - 1] * K + k
                if begin == last or live[begin] >= stop:
                    continue
                resp, anchors = advance(s.resp, k * s.resp_step), advance(s.group_anchors, k * width)
                out, count = advance(s.group_moments, slot * s.group_height * width), 0.0
                for j in range(0, d, vectors * WIDE):
                    anchor, end, count = load_wide(anchors, j, vectors, WIDE), begin, 0.0
                    first = square = zeros(out, 1, vectors)
                    while end < last and live[end] < stop:
                        t = live[end]
                        r, deviation = weights[t] * resp[t], load_wide(rows, t * d + j, vectors, WIDE) - anchor
                        weighted = deviation * r
                        count += r
                        first += weighted
                        square += weighted * deviation
                        end += 1
                    add_to(out, j, first)
                    if not matrices:
                        add_to(out, width + j, square)
                        continue
                    for i in range(0, d, WIDE):
                        panel, own = zeros(out, WIDE, vectors), load_wide(anchors, i, 1, WIDE)
                        for m in range(begin, end):
                            t = live[m]
                            down = (load_wide(rows, t * d + i, 1, WIDE) - own) * (weights[t] * resp[t])
                            panel += spread(down, WIDE) * (load_wide(rows, t * d + j, vectors, WIDE) - anchor)
                        add_to(out, (1 + i) * width + j, panel, width)
                s.group_counts[slot] += count
                next_live[k] = end

    return body

"""Kernels that add ``r``, ``r (x - a)`` and ``r (x - a)(x - a)'`` to the totals, for anchors ``a``.

``r`` is a responsibility times the weight of its row.
Kernels on lists find it by the row's number, or if ``by_pair`` by its place in ``live``.
Only lower triangles are meaningful. Sums within a tile are in the tile's precision; the totals are float64.
"""

from numpy import int64, uint64

from ..simd.elementary import short_loops, smaller
from ..simd.pointers import advance
from ..simd.target import LINE, REGISTERS, STRIP, WIDE
from ..simd.vector import (
    add_lower_sums_to,
    add_lower_to,
    add_rows,
    add_to,
    append_bits,
    bits,
    load,
    load_wide,
    low_bits,
    prefetch,
    splat,
    spread,
    store,
    total,
    transpose,
    zeros,
)
from .declaration import Body, State, Variable, define, kernel
from .variables import OVERREAD, STACK

BATCH = 128
"""Live rows that `outer_products` centres before it multiplies them."""

AHEAD = 256
"""Numbers ahead that `direct` prefetches."""

OFTEN = 12
"""Rows that are listed this many times repay a copy in which no vector straddles two cache lines."""

_BATCH = Variable("scratch", "real", lambda n: (BATCH, n.totals.width + OVERREAD))

define(
    negligible=Variable("number", "float64"),  # the fraction of a component's mean responsibility that counts as zero
    first_label=Variable("number", "int64"),  # the label of component 0
    aligned_rows=Variable("scratch", "real", lambda n: (n.tile, n.totals.width)),
    deviations=_BATCH,
    weighted_deviations=_BATCH,
)


@kernel(reads="strips joint scale size K pitch tile_anchors width square_step", writes="counts firsts squares")
def narrow(d: int) -> Body:
    """A few columns: lanes are rows, and a component's moments stay in registers for the whole tile.

    Sixteen registers hold those of three columns, if the loop is not unrolled. A fourth then gets a sweep of its own.
    """
    held = min(d, 3) if REGISTERS == 16 else d

    def body(s: State) -> None:
        short_loops()
        strips, scale, size = s.strips, s.scale, s.size
        for k in range(s.K):
            joint, anchor = advance(s.joint, k * s.pitch), advance(s.tile_anchors, k * d)
            count, first, square = zeros(joint, 1, 1), zeros(joint, held, 1), zeros(joint, held, held)
            for v in range(0, s.strip, s.lanes):
                for t in range(0, size, s.strip):
                    r = load(joint, t + v, 1) * load(scale, t + v, 1)
                    deviation = load(strips, t * d + v, 1, held, s.strip) - splat(anchor, 0, held, 1)
                    weighted = r * deviation
                    count += r
                    first += weighted
                    square += weighted * transpose(deviation)
            s.counts[k] += total(count)
            add_lower_sums_to(s.firsts, k * s.width, first, 1)
            add_lower_sums_to(s.squares, k * s.square_step, square, s.width)
            if held < d:
                last_first, last_row = zeros(joint, 1, 1), zeros(joint, d, 1)
                for v in range(0, s.strip, s.lanes):
                    for t in range(0, size, s.strip):
                        last = load(strips, t * d + v + held * s.strip, 1) - anchor[held]
                        last = last * load(joint, t + v, 1) * load(scale, t + v, 1)
                        last_first += last
                        last_row += last * (load(strips, t * d + v, 1, d, s.strip) - splat(anchor, 0, d, 1))
                s.firsts[k * s.width + held] += total(last_first)
                add_lower_sums_to(s.squares, k * s.square_step + held * s.width, last_row, 1)

    return body


@kernel(reads="scale outlyingness start size K pitch negligible", writes="joint resp resp_step live ends counts")
def list_live(lanes: int, listing: bool) -> Body:
    """Scale ``joint`` into ``resp`` and count each component. If ``listing``, list the rows that matter to it.

    A row is dropped when its responsibility is below rounding of the component's *own* mean so far, so a nearly empty
    component keeps what little it has.
    """
    vectors = 64 // lanes  # one bit for each row fills a word

    def body(s: State) -> None:
        short_loops()
        size, scale, outlyingness, live = s.size, s.scale, s.outlyingness, s.live
        s.resp, s.resp_step, end = s.joint, s.pitch, 0
        for k in range(s.K):
            resp = advance(s.joint, k * s.pitch)
            count = zeros(resp, 1, STRIP)
            for t in range(0, size, s.strip):
                r = load(resp, t, STRIP) * load(scale, t, STRIP)
                store(resp, t, r)
                count += r
            s.counts[k] += total(count)
            threshold = s.negligible * s.counts[k] / (s.start + size)
            for t in range(0, size if listing else 0, 64):
                word = low_bits(bits(load(resp, t, vectors) * load(outlyingness, t, vectors) > threshold), size - t)
                if word:
                    end = append_bits(live, end, word, t)
            s.ends[k] = end

    return body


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


@kernel(reads="row_weights size K", writes="resp live ends")
def list_all() -> Body:
    """List every row, with its weight, under the first component alone."""

    def body(s: State) -> None:
        live, s.resp = s.live, s.row_weights
        for t in range(s.size):
            live[t] = t
        for k in range(s.K):
            s.ends[k] = s.size

    return body


@kernel(reads="rows size d K pitch tile_anchors width", writes="joint firsts")
def all_firsts(vectors: int) -> Body:
    """First moments of every row about one anchor for all components, as a matrix product. Lanes are columns."""

    def body(s: State) -> None:
        d, rows, pitch, size = s.d, s.rows, s.pitch, s.size
        for k in range(s.K, (s.K + STACK - 1) // STACK * STACK):
            for t in range(size):
                s.joint[k * pitch + t] = 0
        for k in range(0, s.K, STACK):
            resp = advance(s.joint, k * pitch)
            for j in range(0, d, vectors * s.lanes):
                anchor, first = load(s.tile_anchors, j, vectors), zeros(rows, STACK, vectors)
                for t in range(size):
                    first += splat(resp, t, STACK, pitch) * (load(rows, t * d + j, vectors) - anchor)
                add_to(s.firsts, k * s.width + j, first, s.width)

    return body


@kernel(
    reads="rows size live ends resp resp_step tile_anchors d K width square_step", writes="aligned_rows firsts squares"
)
def column_sums(vectors: int, by_pair: bool) -> Body:
    """First and diagonal second moments of the listed rows. Lanes are columns."""
    height = 2 if 8 * vectors <= REGISTERS else 1  # short rows go two at once, to hide the latency of adding

    def body(s: State) -> None:
        d, rows, live, step, begin = s.d, s.rows, s.live, s.d, 0
        if s.ends[s.K - 1] > OFTEN * s.size:
            for row in range(s.size):
                for j in range(0, d, vectors * s.lanes):
                    store(s.aligned_rows, row * s.width + j, load(rows, row * d + j, vectors))
            rows, step = s.aligned_rows, s.width
        for k in range(s.K):
            end, resp = s.ends[k], advance(s.resp, k * s.resp_step)
            for j in range(0, d if end > begin else 0, vectors * s.lanes):
                anchor = load(s.tile_anchors, k * d + j, vectors)
                first = square = zeros(rows, 1, vectors)
                if (end - begin) % height:
                    deviation = load(rows, live[begin] * step + j, vectors) - anchor
                    first = deviation * resp[begin if by_pair else live[begin]]
                    square = first * deviation
                firsts = squares = zeros(rows, height, vectors)
                for m in range(begin + (end - begin) % height, end, height):
                    t, gap = int64(live[m]), int64(live[m + height - 1] - live[m])
                    deviations = load(rows, t * step + j, vectors, height, gap * step) - anchor
                    weighted = deviations * splat(resp, m if by_pair else t, height, 1 if by_pair else gap)
                    firsts += weighted
                    squares += weighted * deviations
                add_to(s.firsts, k * s.width + j, add_rows(first, firsts))
                add_to(s.squares, k * s.square_step + j, add_rows(square, squares))
            begin = end

    return body


@kernel(reads="rows live ends resp resp_step tile_anchors K width square_step", writes="firsts squares")
def triangle(d: int, vectors: int, by_pair: bool) -> Body:
    """All moments of the listed rows, where a whole lower triangle fits in registers. Lanes are columns."""

    def body(s: State) -> None:
        rows, live = s.rows, s.live
        begin = 0
        for k in range(s.K):
            end, resp, anchor = s.ends[k], advance(s.resp, k * s.resp_step), load(s.tile_anchors, k * d, vectors)
            first, square = zeros(rows, 1, vectors), zeros(rows, d, vectors)
            for m in range(begin, end):
                deviation = load(rows, live[m] * d, vectors) - anchor
                weighted = deviation * resp[m if by_pair else live[m]]
                first += weighted
                square += spread(deviation, d) * weighted
            if end > begin:
                add_to(s.firsts, k * s.width, first)
                add_lower_to(s.squares, k * s.square_step, square, s.width)
            begin = end

    return body


@kernel(
    reads="rows live ends resp resp_step tile_anchors d K width square_step",
    writes="deviations weighted_deviations firsts squares",
)
def outer_products(height: int, with_firsts: bool, by_pair: bool) -> Body:
    """Full second moments of the listed rows, ``height`` rows of the matrix by one cache line at a time.

    Lanes are columns. Each batch of rows is centred once, into ``deviations`` and ``weighted_deviations``.
    """

    def body(s: State) -> None:
        short_loops()
        d, width, rows, deviations, weighted = s.d, s.width, s.rows, s.deviations, s.weighted_deviations
        begin = 0
        for k in range(s.K):
            end, resp, squares = s.ends[k], advance(s.resp, k * s.resp_step), advance(s.squares, k * s.square_step)
            for batch in range(begin, end, BATCH):
                count, live = smaller(BATCH, end - batch), advance(s.live, batch)
                for j in range(0, d, s.line):
                    anchor, first = load(s.tile_anchors, k * d + j, LINE), zeros(rows, 1, LINE)
                    for m in range(count):
                        deviation = load(rows, live[m] * d + j, LINE) - anchor
                        product = deviation * resp[batch + m if by_pair else live[m]]
                        store(deviations, j * BATCH + m * s.line, deviation)
                        store(weighted, m * width + j, product)
                        first += product
                    if with_firsts:
                        add_to(s.firsts, k * width + j, first)
                for j in range(0, d, s.line):
                    line = advance(deviations, j * BATCH)
                    for i in range(j, d, height):
                        square = zeros(rows, height, LINE)
                        for m in range(count):
                            square += splat(weighted, m * width + i, height, 1) * load(line, m * s.line, LINE)
                        add_to(squares, i * width + j, square, width)
            begin = end

    return body


def direct_lanes(d: int) -> int:
    """Return the lanes that `direct` uses. A vector that is wider than the row would straddle more cache lines."""
    return min(WIDE, 1 << (d - 1).bit_length())


@kernel(
    reads="rows labels first_label weights start size d K anchors width square_step", writes="counts firsts squares"
)
def direct(fixed_d: int, matrices: bool, weighted_rows: bool, copies: int) -> Body:
    """Add each row straight to the totals of its label, in float64. Lanes are columns.

    Second moments are ``matrices``, which need a ``fixed_d``, or diagonals. Labels out of range are left out.
    Rows take turns among ``copies`` of the totals, so that one need not wait for the last one's sums.
    """
    lanes = direct_lanes(fixed_d or WIDE)
    vectors, height = max(1, -(-fixed_d // lanes)), max(1, fixed_d)

    def body(s: State) -> None:
        d, K, low, size, rows, anchors = fixed_d or s.d, s.K, s.first_label, s.size, s.rows, s.anchors
        counts, firsts, squares = s.counts, s.firsts, s.squares
        width, square_step = vectors * lanes if fixed_d else s.width, s.square_step
        labels, weights = advance(s.labels, s.start), advance(s.weights, s.start)
        for first in range(0, size, copies):
            for j in range(0, copies * d, s.line):
                prefetch(rows, first * d + j + AHEAD)
            prefetch(labels, first + AHEAD)
            for copy in range(copies):
                t = first + copy
                if t >= size or uint64(labels[t] - low) >= uint64(K):
                    continue
                k, weight = labels[t] - low, weights[t] if weighted_rows else 1.0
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

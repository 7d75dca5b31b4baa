"""Kernels that add ``r``, ``r (x - a)`` and ``r (x - a)(x - a)'`` to the totals, for anchors ``a``.

``r`` is a responsibility times the weight of its row.
Kernels that read lists of rows find it by the row's number, or if ``by_pair`` by the row's place in ``live``.
Only lower triangles are meaningful. Sums within a tile are in the tile's precision; the totals are float64.
"""

import math

from numpy import int64

from ..simd.language import (
    add_lower_sums_to,
    add_lower_to,
    add_rows,
    add_to,
    advance,
    append_bits,
    bits,
    larger,
    load,
    low_bits,
    short_loops,
    smaller,
    splat,
    spread,
    store,
    total,
    transpose,
    zeros,
)
from ..simd.target import LINE, REGISTERS, STRIP
from .declaration import Body, State, Variable, define, kernel
from .variables import OVERREAD, STACK, Sizes

BATCH = 128
"""Live rows that `outer_products` centres before it multiplies them."""


OFTEN = 12
"""If the average row is on this many lists, `column_sums` copies the tile so that no vector straddles cache lines."""

_BATCH = Variable("scratch", "real", lambda n: (BATCH, n.totals.width + OVERREAD))

define(
    negligible=Variable("number", "float64"),  # the fraction of a component's mean responsibility that counts as zero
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

    A row is dropped if its responsibility is ``negligible`` beside that component's own mean responsibility so far in
    the block. So a nearly empty component still keeps its likeliest rows.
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


@kernel(reads="joint scale size K pitch", writes="tally")
def count_noise() -> Body:
    """Add the noise component's weighted responsibilities to ``tally[2]``. It has a count, and no moments."""

    def body(s: State) -> None:
        joint = advance(s.joint, s.K * s.pitch)
        counts = zeros(joint, 1, STRIP)
        for t in range(0, s.size, s.strip):
            counts += load(joint, t, STRIP) * load(s.scale, t, STRIP)
        s.tally[2] += total(counts)

    return body


# ---------------------------------------------------------------- reading the totals of a pass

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

    This runs once after a pass. In NumPy it would take longer than a whole pass over a few hundred rows.

    ``n_unanchored`` counts the variances that must be taken again: those that are not finite, and those whose mean is
    over `DRIFT` deviations from its anchor, unless float64 cannot put the anchor any nearer.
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

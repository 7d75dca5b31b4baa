"""Kernels that add ``r``, ``r (x - a)`` and ``r (x - a)(x - a)'`` to the totals, for anchors ``a`` and shares ``r``.

Only lower triangles are meaningful. Sums within a tile are in the tile's precision; the totals are float64.
"""

from numpy import int64, uint64

from .compiler import Kernel
from .elementary import smaller
from .frame import Frame, advance
from .target import LINE, REGISTERS, STRIP, WIDE
from .vector import (
    add_lower_sums_to,
    add_lower_to,
    add_rows,
    add_to,
    append_bits,
    bits,
    load,
    load_wide,
    prefetch,
    splat,
    spread,
    store,
    total,
    transpose,
    zeros,
)

BATCH = 128
"""Live rows that `outer_products` centres before it multiplies them."""

STACK = 6 if REGISTERS == 32 else 3
"""Components that `all_sums` takes at once. ``joint`` and ``firsts`` are padded to a multiple."""

AHEAD = 256
"""Numbers ahead that `direct` asks memory for."""


def narrow(d: int) -> Kernel:
    """A few columns: lanes are rows, and all of a component's moments stay in registers for the whole tile."""

    def kernel(f: Frame) -> None:
        strips, scale, size = f.strips, f.scale, f.size
        for k in range(f.K):
            joint, anchor = advance(f.joint, k * f.pitch), splat(f.anchors, k * d, d, 1)
            count, first, square = zeros(joint, 1, 1), zeros(joint, d, 1), zeros(joint, d, d)
            for t in range(0, size, f.strip):
                for v in range(0, f.strip, f.lanes):
                    r = load(joint, t + v, 1) * load(scale, t + v, 1)
                    deviation = load(strips, t * d + v, 1, d, f.strip) - anchor
                    weighted = r * deviation
                    count += r
                    first += weighted
                    square += weighted * transpose(deviation)
            f.counts[k] += total(count)
            add_lower_sums_to(f.firsts, k * f.width, first, 1)
            add_lower_sums_to(f.squares, k * f.square_step, square, f.width)

    return kernel


def list_live(vectors: int) -> Kernel:
    """Scale ``joint`` into shares, count each component, and list the rows that can change its moments.

    A row is dropped when its share is below rounding of the component's *own* mean share so far, so a starved
    component keeps what little it has. ``vectors`` hold 64 rows; with 0, nothing is listed.
    """
    width = max(1, vectors)

    def kernel(f: Frame) -> None:
        size, scale, reach, live = f.size, f.scale, f.reach, f.live
        f.shares, f.share_step, end = f.joint, f.pitch, 0
        for k in range(f.K):
            shares = advance(f.joint, k * f.pitch)
            count = zeros(shares, 1, STRIP)
            for t in range(0, size, f.strip):
                share = load(shares, t, STRIP) * load(scale, t, STRIP)
                store(shares, t, share)
                count += share
            f.counts[k] += total(count)
            negligible = f.floor_share * f.counts[k] / (f.start + size)
            for t in range(0, size if vectors else 0, 64):
                word = bits(load(shares, t, width) * load(reach, t, width) > negligible)
                if size - t < 64:
                    word &= (1 << (size - t)) - 1
                if word:
                    end = append_bits(live, end, word, t)
            f.ends[k] = end

    return kernel


def list_labelled() -> Kernel:
    """Count each component and list its rows, by a counting sort. Labels out of range are left out."""

    def kernel(f: Frame) -> None:
        K, ends, low, labels = f.K, f.ends, f.low, advance(f.labels, f.start)
        f.shares, f.share_step = f.row_weights, 0
        for k in range(K + 1):
            ends[k] = 0
        for t in range(f.size):
            for j in range(0, smaller(f.d, 64), f.line):  # the lists will visit the rows out of order
                prefetch(f.rows, t * f.d + j)
            if low <= labels[t] < low + K:
                ends[labels[t] - low + 1] += 1
        for k in range(K):
            ends[k + 1] += ends[k]
        for t in range(f.size):
            if low <= labels[t] < low + K:
                k = labels[t] - low
                f.live[ends[k]] = t
                f.counts[k] += f.row_weights[t]
                ends[k] += 1

    return kernel


def list_all() -> Kernel:
    """List every row, with its weight, under the first component alone."""

    def kernel(f: Frame) -> None:
        live, f.shares = f.live, f.row_weights
        for t in range(f.size):
            live[t] = t
        for k in range(f.K):
            f.ends[k] = f.size

    return kernel


def all_sums(vectors: int) -> Kernel:
    """First moments of every row about one anchor for all components, as a matrix product. Lanes are columns."""

    def kernel(f: Frame) -> None:
        d, rows, pitch, size = f.d, f.rows, f.pitch, f.size
        for k in range(f.K, (f.K + STACK - 1) // STACK * STACK):
            for t in range(size):
                f.joint[k * pitch + t] = 0
        for k in range(0, f.K, STACK):
            shares = advance(f.joint, k * pitch)
            for j in range(0, d, vectors * f.lanes):
                anchor, first = load(f.anchors, j, vectors), zeros(rows, STACK, vectors)
                for t in range(size):
                    first += splat(shares, t, STACK, pitch) * (load(rows, t * d + j, vectors) - anchor)
                add_to(f.firsts, k * f.width + j, first, f.width)

    return kernel


def column_sums(vectors: int) -> Kernel:
    """First and diagonal second moments of the listed rows. Lanes are columns."""

    def kernel(f: Frame) -> None:
        d, rows, live = f.d, f.rows, f.live
        begin = 0
        for k in range(f.K):
            end, shares = f.ends[k], advance(f.shares, k * f.share_step)
            for j in range(0, d if end > begin else 0, vectors * f.lanes):
                anchor = load(f.anchors, k * d + j, vectors)
                first = square = zeros(rows, 1, vectors)
                if (end - begin) % 2:
                    deviation = load(rows, live[begin] * d + j, vectors) - anchor
                    first = deviation * shares[live[begin]]
                    square = first * deviation
                firsts = squares = zeros(rows, 2, vectors)  # two rows at once, to hide the latency of adding
                for m in range(begin + (end - begin) % 2, end, 2):
                    t, gap = int64(live[m]), int64(live[m + 1] - live[m])
                    deviations = load(rows, t * d + j, vectors, 2, gap * d) - anchor
                    weighted = deviations * splat(shares, t, 2, gap)
                    firsts += weighted
                    squares += weighted * deviations
                add_to(f.firsts, k * f.width + j, add_rows(first, firsts))
                add_to(f.squares, k * f.square_step + j, add_rows(square, squares))
            begin = end

    return kernel


def triangle(d: int, vectors: int) -> Kernel:
    """All moments of the listed rows, where a whole lower triangle fits in registers. Lanes are columns."""

    def kernel(f: Frame) -> None:
        rows, live = f.rows, f.live
        begin = 0
        for k in range(f.K):
            end, shares, anchor = f.ends[k], advance(f.shares, k * f.share_step), load(f.anchors, k * d, vectors)
            first, square = zeros(rows, 1, vectors), zeros(rows, d, vectors)
            for m in range(begin, end):
                deviation = load(rows, live[m] * d, vectors) - anchor
                weighted = deviation * shares[live[m]]
                first += weighted
                square += spread(deviation, d) * weighted
            if end > begin:
                add_to(f.firsts, k * f.width, first)
                add_lower_to(f.squares, k * f.square_step, square, f.width)
            begin = end

    return kernel


def outer_products(height: int, with_firsts: int) -> Kernel:
    """Full second moments of the listed rows, ``height`` rows of the matrix by one cache line at a time.

    Lanes are columns. Each batch of rows is centred once, into ``deviations`` and ``weighted``.
    """

    def kernel(f: Frame) -> None:
        d, width, rows, deviations, weighted = f.d, f.width, f.rows, f.deviations, f.weighted
        begin = 0
        for k in range(f.K):
            end, shares, squares = f.ends[k], advance(f.shares, k * f.share_step), advance(f.squares, k * f.square_step)
            for batch in range(begin, end, BATCH):
                count, live = smaller(BATCH, end - batch), advance(f.live, batch)
                for j in range(0, d, f.line):
                    anchor, first = load(f.anchors, k * d + j, LINE), zeros(rows, 1, LINE)
                    for m in range(count):
                        deviation = load(rows, live[m] * d + j, LINE) - anchor
                        product = deviation * shares[live[m]]
                        store(deviations, j * BATCH + m * f.line, deviation)
                        store(weighted, m * width + j, product)
                        first += product
                    if with_firsts:
                        add_to(f.firsts, k * width + j, first)
                for j in range(0, d, f.line):
                    line = advance(deviations, j * BATCH)
                    for i in range(j, d, height):
                        square = zeros(rows, height, LINE)
                        for m in range(count):
                            square += splat(weighted, m * width + i, height, 1) * load(line, m * f.line, LINE)
                        add_to(squares, i * width + j, square, width)
            begin = end

    return kernel


def direct_lanes(d: int) -> int:
    """Return the lanes that `direct` uses. A vector that is wider than the row would straddle more cache lines."""
    return min(WIDE, 1 << (d - 1).bit_length())


def direct(fixed_d: int, matrices: int, weighted_rows: int, copies: int) -> Kernel:
    """Add each row straight to the totals of its label, in float64. Lanes are columns.

    Second moments are ``matrices``, which need a ``fixed_d``, or diagonals. Labels out of range are left out.
    Rows take turns among ``copies`` of the totals, so that one need not wait for the last one's sums. ``K`` counts
    every copy.
    """
    lanes = direct_lanes(fixed_d or WIDE)
    vectors, height = max(1, -(-fixed_d // lanes)), max(1, fixed_d)

    def kernel(f: Frame) -> None:
        d, K, low, size, rows, anchors = fixed_d or f.d, f.K // copies, f.low, f.size, f.rows, f.origins
        counts, firsts, squares = f.counts, f.firsts, f.squares
        width, square_step = vectors * lanes if fixed_d else f.width, f.square_step
        labels, weights = advance(f.labels, f.start), advance(f.weights, f.start)
        for first in range(0, size, copies):
            for j in range(0, copies * d, f.line):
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

    return kernel

"""Kernels that cut a block into tiles and lay each tile out for the arithmetic."""

from typing import Any

from ..simd.language import (
    advance,
    call,
    gather_columns,
    inlined,
    lane_offsets,
    larger,
    load,
    location,
    prefetch,
    short_loops,
    smaller,
    store,
    table,
    zeros,
)
from ..simd.target import STRIP
from .declaration import Body, State, Variable, define, kernel
from .variables import OVERREAD

AHEAD = 16
"""How far ahead in an index `fetch_scattered` prefetches, and the rows that `fetch_any` reads together."""

define(
    tile=Variable("number", "int64", lambda n: n.tile),
    totals_size=Variable("number", "int64"),
    # The source again, under its own type, for the kernels that convert it to that of the tiles.
    doubles=Variable("cursor", "float64"),
    singles=Variable("cursor", "float32"),
    chosen_columns=Variable("borrowed", "int64"),  # of the source; none if all are taken
    copy=Variable("scratch", "real", lambda n: (n.tile * n.d + OVERREAD,)),  # rows that cannot be read in place
)

fetch_kernel = kernel(
    reads="source doubles singles index chosen_columns n d row_step column_step start size",
    writes="rows ahead copy columns",
)
"""The kernels that point ``rows`` at a tile and ``ahead`` at the next. One declaration lets them replace each other."""


@kernel(reads="n tile totals_size", writes="start size active picked tally")
def driver() -> Body:
    """Clear the totals, and run the program on each tile of the block in turn."""

    def body(s: State) -> None:
        for e in range(s.totals_size):
            s.tally[e] = 0  # the first of the totals
        for t in range(s.tile):
            s.picked[t] = t
        for start in range(0, s.n, s.tile):
            s.start = start
            s.size = s.active = smaller(s.tile, s.n - start)
            step = advance(table(s), table(s)[1])  # a table begins with its kernel's address and its own length
            while step[0]:
                call(step[0], step)
                step = advance(step, step[1])

    return body


@fetch_kernel
def fetch_contiguous() -> Body:
    """C order: read the tile in place, unless reading `OVERREAD` numbers past it would leave the block."""

    def body(s: State) -> None:
        source, length, copy = advance(s.source, s.start * s.d), s.size * s.d, s.copy
        s.rows, s.ahead = source, advance(source, length)
        if (s.n - s.start - s.size) * s.d < OVERREAD:
            for j in range(length):
                copy[j] = source[j]
            for j in range(OVERREAD):
                copy[length + j] = 0
            s.rows = copy

    return body


@fetch_kernel
def fetch_cast(from_doubles: bool) -> Body:
    """C order, in the other precision: convert the tile to that of the program."""

    def body(s: State) -> None:
        length, copy = s.size * s.d, s.copy
        if from_doubles:
            for j in range(length):
                copy[j] = s.doubles[s.start * s.d + j]
        else:
            for j in range(length):
                copy[j] = s.singles[s.start * s.d + j]
        for j in range(OVERREAD):
            copy[length + j] = 0
        following = (s.start + s.size) * s.d
        s.rows, s.ahead = copy, advance(s.source, 2 * following if from_doubles else following // 2)

    return body


@fetch_kernel
def fetch_any(from_doubles: bool) -> Body:
    """Any rows and columns, with any strides, in either precision. A few rows go together, column by column."""

    def body(s: State) -> None:
        short_loops()
        d, size, copy, firsts = s.d, s.size, s.copy, s.columns
        for start in range(0, size, AHEAD):
            n_rows, out = smaller(AHEAD, size - start), advance(copy, start * d)
            for t in range(n_rows):
                row = s.start + start + t
                firsts[t] = (s.index[row] if location(s.index) else row) * s.row_step
            for j in range(d):
                column = (s.chosen_columns[j] if location(s.chosen_columns) else j) * s.column_step
                for t in range(n_rows):
                    out[t * d + j] = s.doubles[firsts[t] + column] if from_doubles else s.singles[firsts[t] + column]
        for j in range(OVERREAD):
            copy[size * d + j] = 0
        s.rows = s.ahead = copy

    return body


@fetch_kernel
def fetch_columns(lanes: int) -> Body:
    """Fortran order: transpose the tile. The last columns go first, because they spill into the next row."""

    def body(s: State) -> None:
        d, size, column_step, copy, columns = s.d, s.size, s.column_step, s.copy, s.columns
        source, whole = advance(s.source, s.start), size - size % lanes
        for j in range((d - 1) // lanes * lanes, -1, -lanes):
            for lane in range(lanes):
                columns[lane] = smaller(j + lane, d - 1)
            offsets = lane_offsets(source, columns, 0, column_step)
            for t in range(0, whole, lanes):
                store(copy, t * d + j, gather_columns(source, t, offsets, lanes), d)
        for t in range(whole, size):
            for j in range(d):
                copy[t * d + j] = source[t + j * column_step]
        for j in range(OVERREAD):
            copy[size * d + j] = 0
        s.rows, s.ahead = copy, advance(source, size)

    return body


@fetch_kernel
def fetch_scattered(indexed: bool) -> Body:
    """Any strides: copy the tile's rows, which if ``indexed`` are those that ``index`` names."""

    def body(s: State) -> None:
        d, size, row_step, column_step, copy = s.d, s.size, s.row_step, s.column_step, s.copy
        if indexed:
            index = advance(s.index, s.start)
            last = index[0] * row_step
            for t in range(size):
                last = larger(last, index[t] * row_step)
            for t in range(size):
                first = index[t] * row_step
                for j in range(0, d + s.line - 1 if s.start + t + AHEAD < s.n else 0, s.line):
                    prefetch(s.source, index[t + AHEAD] * row_step + j)
                if column_step == 1 and first + s.lanes <= last:  # whole vectors, where they end inside the source
                    for j in range(0, d, s.lanes):
                        store(copy, t * d + j, load(s.source, first + j, 1))
                else:
                    for j in range(d):
                        copy[t * d + j] = s.source[first + j * column_step]
            s.ahead = advance(s.source, index[size - 1] * row_step)
        else:
            source = advance(s.source, s.start * row_step)
            for t in range(size):
                for j in range(d):
                    copy[t * d + j] = source[t * row_step + j * column_step]
            s.ahead = advance(source, size * row_step)
        for j in range(OVERREAD):
            copy[size * d + j] = 0
        s.rows = copy

    return body


@inlined
def pack_strip(strip: Any, rows: Any, which: Any, d: int, columns: int, lanes: int) -> None:
    """Transpose the rows that ``which`` lists into one ``strip``, ``columns`` at a time."""
    for v in range(0, STRIP * lanes, lanes):
        offsets = lane_offsets(rows, which, v, d)
        for j in range(0, d, columns):
            store(strip, j * STRIP * lanes + v, gather_columns(rows, j, offsets, columns), STRIP * lanes)


@kernel(reads="rows d active", writes="picked strips")
def pack(fixed_d: int, columns: int) -> Body:
    """Transpose the picked rows into ``strips``, so that lanes are rows. The last row pads the last strip.

    ``columns`` go at once, so up to that many more are written past each strip, before the next overwrites them.
    """

    def body(s: State) -> None:
        d, rows, picked, strips, active = fixed_d or s.d, s.rows, s.picked, s.strips, s.active
        for t in range(active, (active + s.strip - 1) // s.strip * s.strip):
            picked[t] = picked[active - 1]
        for t in range(0, active, s.strip):
            pack_strip(advance(strips, t * d), rows, advance(picked, t), d, columns, s.lanes)

    return body


@kernel(reads="weights weight_step start size", writes="row_weights")
def weigh() -> Body:
    """Copy the tile's weights to ``row_weights``. Padding rows weigh nothing."""

    def body(s: State) -> None:
        size, out, weights = s.size, s.row_weights, advance(s.weights, s.start * s.weight_step)
        if s.weight_step:
            for t in range(size):
                out[t] = weights[t]
        elif s.start == 0:
            for t in range(size):
                out[t] = 1
        store(out, size, zeros(out, 1, STRIP))

    return body

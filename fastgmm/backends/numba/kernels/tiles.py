"""Kernels that cut a block into tiles and lay each tile out for the arithmetic."""

from .compiler import Kernel
from .elementary import smaller
from .frame import Frame, advance, call
from .target import STRIP
from .vector import gather_columns, lane_offsets, store, zeros

OVERREAD = 64
"""Kernels whose lanes are columns read up to this many numbers past a row's end, and discard those lanes."""


def driver() -> Kernel:
    """Run the program on each tile of the block in turn, once the kernel at ``fetch`` has pointed ``rows`` at it.

    That kernel also points ``ahead`` at the rows that come next, for the density kernels to prefetch as they compute.
    """

    def kernel(f: Frame) -> None:
        for t in range(f.tile):
            f.picked[t] = t
        for start in range(0, f.n, f.tile):
            f.start = start
            f.size = f.active = smaller(f.tile, f.n - start)
            call(f.fetch, f)
            step = 0
            while f.program[step]:
                call(f.program[step], f)
                step += 1

    return kernel


def fetch_contiguous() -> Kernel:
    """C order: read the tile in place, unless it is too near the end to overread."""

    def kernel(f: Frame) -> None:
        source, length, copy = advance(f.source, f.start * f.d), f.size * f.d, f.copy
        f.rows, f.ahead = source, advance(source, length)
        if (f.n - f.start - f.size) * f.d < OVERREAD:
            for j in range(length):
                copy[j] = source[j]
            for j in range(OVERREAD):
                copy[length + j] = 0
            f.rows = copy

    return kernel


def fetch_columns(lanes: int) -> Kernel:
    """Fortran order: transpose the tile. The last columns go first, because they spill into the next row."""

    def kernel(f: Frame) -> None:
        d, size, column_step, copy, columns = f.d, f.size, f.column_step, f.copy, f.columns
        source, whole = advance(f.source, f.start), size - size % lanes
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
        f.rows, f.ahead = copy, advance(source, size)

    return kernel


def fetch_scattered(indexed: int) -> Kernel:
    """Any strides: copy the tile's rows, which if ``indexed`` are those that ``index`` names."""

    def kernel(f: Frame) -> None:
        d, size, row_step, column_step, copy = f.d, f.size, f.row_step, f.column_step, f.copy
        if indexed:
            index = advance(f.index, f.start)
            for j in range(d):
                column, out = advance(f.source, j * column_step), advance(copy, j)
                for t in range(size):
                    out[t * d] = column[index[t] * row_step]
            f.ahead = advance(f.source, index[size - 1] * row_step)
        else:
            source = advance(f.source, f.start * row_step)
            for t in range(size):
                for j in range(d):
                    copy[t * d + j] = source[t * row_step + j * column_step]
            f.ahead = advance(source, size * row_step)
        for j in range(OVERREAD):
            copy[size * d + j] = 0
        f.rows = copy

    return kernel


def pack(fixed_d: int, columns: int) -> Kernel:
    """Transpose the picked rows into ``strips``, so that lanes are rows. The last row pads the last strip.

    ``columns`` go at once, so up to that many more are written past each strip, before the next overwrites them.
    """

    def kernel(f: Frame) -> None:
        d, rows, picked, strips, active = fixed_d or f.d, f.rows, f.picked, f.strips, f.active
        for t in range(active, (active + f.strip - 1) // f.strip * f.strip):
            picked[t] = picked[active - 1]
        for t in range(0, active, f.strip):
            for v in range(0, f.strip, f.lanes):
                offsets = lane_offsets(rows, picked, t + v, d)
                for j in range(0, d, columns):
                    store(strips, t * d + j * f.strip + v, gather_columns(rows, j, offsets, columns), f.strip)

    return kernel


def weigh() -> Kernel:
    """Copy the tile's weights to ``row_weights``. Padding rows weigh nothing."""

    def kernel(f: Frame) -> None:
        size, out, weights = f.size, f.row_weights, advance(f.weights, f.start * f.weight_step)
        if f.weight_step:
            for t in range(size):
                out[t] = weights[t]
        elif f.start == 0:
            for t in range(size):
                out[t] = 1
        store(out, size, zeros(out, 1, STRIP))

    return kernel

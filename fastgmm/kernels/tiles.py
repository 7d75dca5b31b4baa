"""Kernels that cut a block into tiles and lay each tile out for the arithmetic."""

from .compiler import Kernel
from .frame import Frame, advance, call
from .target import STRIP
from .vector import gather_columns, lane_offsets, store, zeros

OVERREAD = 64
"""Kernels whose lanes are columns read up to this many numbers past a row's end, and discard those lanes."""


def driver() -> Kernel:
    """Run the program on each tile of the block in turn."""

    def kernel(f: Frame) -> None:
        for t in range(f.tile):
            f.picked[t] = t
        for start in range(0, f.n, f.tile):
            f.start = start
            f.size = f.active = min(f.tile, f.n - start)
            step = 0
            while f.program[step]:
                call(f.program[step], f)
                step += 1

    return kernel


def fetch(lanes: int) -> Kernel:
    """Point ``rows`` at the tile: in place if it is contiguous and safe to overread, else at a copy.

    Point ``ahead`` at the rows that come next, for the density kernels to prefetch while they compute.
    """

    def kernel(f: Frame) -> None:
        d, size, row_step, column_step, copy = f.d, f.size, f.row_step, f.column_step, f.copy
        source, done = advance(f.source, f.start * row_step), 0
        f.ahead = advance(source, size * row_step)
        if f.indexed:
            index, done = advance(f.index, f.start), size
            f.ahead = advance(f.source, index[size - 1] * row_step)
            for j in range(d):
                column, out = advance(f.source, j * column_step), advance(copy, j)
                for t in range(size):
                    out[t * d] = column[index[t] * row_step]
        elif row_step == d and (column_step == 1 or d == 1):
            if (f.n - f.start - size) * d >= OVERREAD:
                f.rows = source
                return
            for j in range(size * d):
                copy[j] = source[j]
            done = size
        elif row_step == 1:  # Fortran order. The last columns go first, because they spill into the next row.
            done, columns = size - size % lanes, f.columns
            for j in range((d - 1) // lanes * lanes, -1, -lanes):
                for lane in range(lanes):
                    columns[lane] = min(j + lane, d - 1)
                offsets = lane_offsets(source, columns, 0, column_step)
                for t in range(0, done, lanes):
                    store(copy, t * d + j, gather_columns(source, t, offsets, lanes), d)
        for t in range(done, size):
            for j in range(d):
                copy[t * d + j] = source[t * row_step + j * column_step]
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

"""Assemble kernels into a program, give it its memory, and run it on a block."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from ctypes import addressof, c_char
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..core.rows import DOUBLE, Rows, block_spans
from ..core.stats import Array
from ..kernels import density, moments, target, tiles
from ..kernels.compiler import compiled
from ..kernels.frame import FIELDS, Struct

Step = tuple[Any, ...]  # a kernel's factory and its constants

_ONE = np.ones(1)


def address(array: Array) -> int:
    """Return where an array starts in memory."""
    if array.flags.carray and array.size:  # the quick way needs it writable and contiguous
        return addressof(c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


def plain(array: Array, dtype: Any) -> Array:
    """Return the array, or a copy of it, contiguous and aligned in ``dtype``."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def round_up(number: int, multiple: int) -> int:
    """Return the first multiple that is not below ``number``."""
    return -(-number // multiple) * multiple


@cache
def _function(factory: Callable[..., Any], real: str) -> Callable[[Any], None]:
    """Return a kernel as a Python function of its frame. Only the driver works long enough to release the GIL."""
    prototype = ctypes.CFUNCTYPE if factory is tiles.driver else ctypes.PYFUNCTYPE
    return prototype(None, ctypes.POINTER(Struct))(compiled(factory, real)[0])


class Totals(NamedTuple):
    """The shape of a program's totals. Second moments are ``matrices`` arrays of ``height x width`` numbers.

    Each component has ``copies`` consecutive sets of totals, which add up to its own. Only the diagonals of the second
    moments are reported, unless ``whole``.
    """

    width: int = 0
    height: int = 0
    matrices: int = 0
    copies: int = 1
    whole: bool = False


class Program:
    """Kernels to run on each tile of ``d`` columns for ``K`` components, and the layout of their memory.

    ``settings`` are further fields of the frame. A program never changes, so one serves every pass of its shape.
    """

    def __init__(
        self, dtype: np.dtype, d: int, K: int, tile: int, steps: Sequence[Step], totals: Totals, **settings: float
    ) -> None:
        self.dtype, self.real, self.d, self.K, self.totals = dtype, dtype.name, d, K, totals
        steps = [(tiles.fetch, target.lanes(dtype.itemsize)), *steps]
        addresses = [compiled(factory, self.real, *constants)[0] for factory, *constants in steps]
        self._kernels = (ctypes.c_int64 * (len(steps) + 1))(*addresses)
        self.driver = _function(tiles.driver, "float64")
        self.frame = Struct(
            program=addressof(self._kernels),
            d=d,
            K=K * totals.copies,
            weights=address(_ONE),
            tile=tile,
            pitch=tile + 64 + 64 // dtype.itemsize,  # room to overread, and an odd number of cache lines between rows
            width=totals.width,
            square_step=totals.height * totals.width * (totals.matrices > 1),
            square_pitch=totals.width * (totals.height > 1),
            copies=totals.copies,
            side=d if totals.whole else 1,
            **settings,
        )
        stacked, matrices = round_up(K, math.lcm(density.GROUP, moments.STACK)), min(K, totals.matrices)
        pitch, batch = self.frame.pitch, moments.BATCH * (totals.width + tiles.OVERREAD) * (totals.height > 1)
        self.scratch_size = self._lay_out(
            **dict.fromkeys(["picked", "row_weights", "scale", "reach", "score", "best", "second"], pitch),
            **{"copy": tile * d + tiles.OVERREAD, "strips": tile * d + 64 * 16, "joint": stacked * pitch},
            **{"ends": K + 1, "live": K * tile + 8, "deviations": batch, "weighted": batch},
            **{"columns": d + 16, "workspace": (2 + totals.height) * totals.width},
        )
        self.totals_size = self._lay_out(
            tally=2,
            counts=stacked * totals.copies,
            firsts=stacked * totals.copies * totals.width,
            squares=totals.matrices * totals.height * totals.width,
        )
        vectors = (K if totals.width else 0, d)
        real = {"means": (K, d), "scales": (K, d), "biases": (K,), "anchors": vectors}
        wide = {
            **{"origins": vectors, "sums": vectors, "averages": vectors, "sizes": (K,), "ridge": (d,)},
            **{"variances": (matrices, d), "products": (matrices, d, d) if totals.whole else (matrices, d)},
            **{"log_weights": (K,), "diagonals": (K, d), "drifts": (K + 1,), "peaks": (K, 2)},
        }
        spare = density.GROUP * d + tiles.OVERREAD
        self.model_size = self._lay_out(**{name: math.prod(shape) + spare for name, shape in (real | wide).items()})
        self.parts = {name: (shape, dtype, getattr(self.frame, name)) for name, shape in real.items()}
        self.parts |= {name: (shape, DOUBLE, getattr(self.frame, name)) for name, shape in wide.items()}

    def _lay_out(self, **sizes: int) -> int:
        """Place arrays of these sizes one after another; return the float64 numbers that they take."""
        used = 0
        for name, size in sizes.items():
            setattr(self.frame, name, used)
            number = FIELDS[name].number
            used += round_up(size * np.dtype(self.real if number == "real" else number).itemsize, 64)
        return used // 8


class Runner:
    """A program with the memory for one model. Threads may share one."""

    def __init__(self, program: Program) -> None:
        self.program, self.frame = program, Struct.from_buffer_copy(program.frame)
        self._memory = np.zeros(program.model_size)
        self._lent: dict[str, Array] = {}
        self.frame.model = address(self._memory)

    def part(self, name: str) -> Array:
        """Return a view of a field of the model or the report. It starts as zeros, and more of them follow it."""
        shape, dtype, offset = self.program.parts[name]
        return np.ndarray(shape, dtype, self._memory, offset)

    def lend(self, name: str, array: Array) -> None:
        """Point a field at an array, which must have the type and layout that the kernels expect."""
        self._lent[name] = array
        setattr(self.frame, name, address(array))

    def _set_up(self, block: Rows, span: slice, values: Array | None) -> tuple[Struct, Array, Any]:
        """Return the frame for one block, its zeroed totals, and what must stay alive while it is in use."""
        program, X = self.program, block.X
        in_place = X.dtype == program.dtype and X.flags.aligned
        if block.index is not None and (block.columns is not None or not in_place):
            return self._set_up(block.take(slice(None)), span, values)
        if X.ndim != 2 or X.shape[1] != program.d:
            raise ValueError(f"X has shape {X.shape}, but the model has {program.d} features.")
        if not in_place:
            with np.errstate(over="ignore"):
                X = X.astype(program.dtype)
        frame, index, weights, labels = Struct.from_buffer_copy(self.frame), block.index, block.weights, block.labels
        frame.source, frame.n, frame.first = address(X), len(X), span.start
        frame.row_step, frame.column_step = X.strides[0] // X.itemsize, X.strides[1] // X.itemsize
        if index is not None:
            frame.index, frame.indexed, frame.n = address(index := plain(index, np.int64)), 1, len(index)
        if weights is not None:
            weights = plain(weights if index is None else weights[index], np.float64)
            frame.weights, frame.weight_step = address(weights), 1
        if labels is not None:
            labels = plain(labels if index is None else labels[index], np.int64)
            frame.labels = address(labels)
        if values is not None:
            frame.values = address(values)
        scratch, totals = np.empty(program.scratch_size + 8), np.zeros(program.totals_size + 8)
        start = address(totals)
        skip = -start % 64 // 8  # to the next cache line
        frame.scratch, frame.totals = address(scratch) + 63 & -64, start + 8 * skip
        return frame, totals[skip : skip + program.totals_size], (X, index, weights, labels, scratch)

    def run(self, block: Rows, span: slice, values: Array | None = None) -> Array:
        """Run on the block at ``span``, perhaps with ``values`` for its rows; return the totals as one flat array."""
        frame, totals, _alive = self._set_up(block, span, values)
        self.program.driver(frame)
        return totals

    def passes(self, rows: Rows, cost: float) -> Iterator[Array]:
        """Yield the totals of one pass over ``rows`` after another. A single block is set up only once."""
        while len(block_spans(len(rows), rows.n_features, cost)) > 1:
            yield rows.fold(self.run, cost)
        frame, totals, _alive = self._set_up(rows, slice(0, len(rows)), None)
        while True:
            self.program.driver(frame)
            yield totals
            totals.fill(0)

    def once(self, factory: Callable[..., Any], real: str, totals: Array | None = None) -> bool:
        """Run a kernel of `between`, perhaps on the merged ``totals`` of a pass; return whether it had no doubts."""
        frame = self.frame
        if totals is not None:
            frame.totals = address(totals)
        _function(factory, real)(frame)
        return not frame.doubts

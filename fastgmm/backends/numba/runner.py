"""Give a program a model and rows, and run it."""

from collections.abc import Callable, Iterator
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, addressof, c_char
from functools import cache
from typing import Any

import numpy as np

from ...core.rows import Rows, block_spans
from ...core.stats import Array
from .kernels import target, tiles
from .kernels.compiler import compiled
from .kernels.frame import Struct
from .program import Program, Step


def _address(array: Array) -> int:
    if array.flags.carray and array.size:  # the quick way needs it writable and contiguous
        return addressof(c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


def plain(array: Array, dtype: Any) -> Array:
    """Return the array, or a copy of it, contiguous and aligned in ``dtype``."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


@cache
def _function(factory: Callable[..., Any], real: str) -> Callable[[Struct], None]:
    """Return a kernel as a Python function of its frame. Only the driver works long enough to release the GIL."""
    prototype = CFUNCTYPE if factory is tiles.driver else PYFUNCTYPE
    return prototype(None, POINTER(Struct))(compiled(factory, real)[0])


def _fetching(X: Array, indexed: bool) -> Step:
    """Return the kernel that fetches tiles from this layout."""
    if not indexed and X.flags.c_contiguous:
        return (tiles.fetch_contiguous,)
    if not indexed and X.strides[0] == X.itemsize:
        return tiles.fetch_columns, target.lanes(X.itemsize)
    return tiles.fetch_scattered, int(indexed)


class Runner:
    """A program with the memory for one model. Threads may `run` it at once, but do nothing else."""

    def __init__(self, program: Program) -> None:
        self.program, self.frame = program, Struct.from_buffer_copy(program.frame)
        self._memory = np.zeros(program.model_size)
        self._lent: dict[str, Array] = {}
        self.frame.model = _address(self._memory)

    def part(self, name: str) -> Array:
        """Return a view of a field of the model or the report. It starts as zeros, and more of them follow it."""
        shape, dtype, offset = self.program.parts[name]
        return np.ndarray(shape, dtype, self._memory, offset)

    def lend(self, name: str, array: Array) -> None:
        """Point a field at an array, which must have the type and layout that the kernels expect."""
        self._lent[name] = array
        setattr(self.frame, name, _address(array))

    def _set_up(self, block: Rows, span: slice) -> tuple[Struct, Array, Any]:
        """Return the frame for one block, its zeroed totals, and what must stay alive while it is in use."""
        program, X = self.program, block.X
        in_place = X.dtype == program.dtype and X.flags.aligned
        if block.index is not None and (block.columns is not None or not in_place):
            return self._set_up(block.take(slice(None)), span)
        if X.ndim != 2 or X.shape[1] != program.d:
            raise ValueError(f"X has shape {X.shape}, but the model has {program.d} features.")
        if not in_place:
            with np.errstate(over="ignore"):
                X = X.astype(program.dtype)
        frame, index, weights, labels = Struct.from_buffer_copy(self.frame), block.index, block.weights, block.labels
        frame.source, frame.n, frame.first = _address(X), len(X), span.start
        factory, *constants = _fetching(X, index is not None)
        frame.fetch = compiled(factory, program.real, *constants)[0]
        frame.row_step, frame.column_step = X.strides[0] // X.itemsize, X.strides[1] // X.itemsize
        if index is not None:
            frame.index, frame.n = _address(index := plain(index, np.int64)), len(index)
        if weights is not None:
            weights = plain(weights if index is None else weights[index], np.float64)
            frame.weights, frame.weight_step = _address(weights), 1
        if labels is not None:
            labels = plain(labels if index is None else labels[index], np.int64)
            frame.labels = _address(labels)
        scratch, totals = np.empty(program.scratch_size + 8), np.zeros(program.totals_size + 8)
        start = _address(totals)
        skip = -start % 64 // 8  # both begin on a cache line
        frame.scratch, frame.totals = (_address(scratch) + 63) & -64, start + 8 * skip
        return frame, totals[skip : skip + program.totals_size], (X, index, weights, labels, scratch)

    def run(self, block: Rows, span: slice, values: Array | None = None) -> Array:
        """Run on the block at ``span``, perhaps with ``values`` for its rows; return the totals as one flat array."""
        frame, totals, _alive = self._set_up(block, span)
        if values is not None:
            frame.values = _address(values)
        _function(tiles.driver, "float64")(frame)
        return totals

    def passes(self, rows: Rows, cost: float) -> Iterator[Array]:
        """Yield the totals of one pass over ``rows`` after another. Each may overwrite the last.

        A lone block is set up only once, so between passes change the contents of arrays, but no field of the frame.
        """
        spans = block_spans(len(rows), rows.n_features, cost)
        if len(spans) > 1:
            while True:
                yield rows.fold(self.run, cost)
        frame, totals, _alive = self._set_up(rows, spans[0])
        while True:
            _function(tiles.driver, "float64")(frame)
            yield totals
            totals.fill(0)

    def once(self, factory: Callable[..., Any], real: str, totals: Array | None = None) -> bool:
        """Run a kernel of `between`, perhaps on the merged ``totals`` of a pass; return whether it had no doubts."""
        frame = self.frame
        if totals is not None:
            frame.totals = _address(totals)
        _function(factory, real)(frame)
        return not frame.doubts

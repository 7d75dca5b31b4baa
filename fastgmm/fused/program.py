"""Assemble kernels into a program, give it its memory, and run it on a block."""

import ctypes
import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..core.rows import Rows
from ..core.stats import Array, ClusterStats, Scatter
from ..kernels import density, moments, target, tiles
from ..kernels.compiler import compiled
from ..kernels.frame import FIELDS, Struct

_ONE = np.ones(1)


def address(array: Array) -> int:
    """Return where an array starts in memory."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))  # quicker, if it is writable and contiguous
    except (TypeError, ValueError):
        return array.ctypes.data


def plain(array: Array, dtype: Any) -> Array:
    """Return the array, or a copy of it, contiguous and aligned in ``dtype``."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def round_up(number: int, multiple: int) -> int:
    """Return the first multiple that is not below ``number``."""
    return -(-number // multiple) * multiple


def padded(values: Array, dtype: Any, spare: int) -> Array:
    """Return ``values``, flat and in ``dtype``, followed by ``spare`` zeros for kernels to read."""
    out = np.zeros(values.size + spare, dtype)
    out[: values.size] = values.ravel()
    return out


@cache
def _driver() -> Callable[[Any], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiled(tiles.driver, "float64")[0])  # releases the GIL


class Totals(NamedTuple):
    """The shape of a program's totals. Second moments are ``matrices`` arrays of ``height x width`` numbers.

    Each component has ``copies`` consecutive sets of totals, which add up to its own.
    """

    width: int = 0
    height: int = 0
    matrices: int = 0
    copies: int = 1


@lru_cache(maxsize=256)
def _layout(itemsize: int, d: int, K: int, tile: int, totals: Totals) -> tuple[Struct, int, int]:
    """Return a frame with its sizes and offsets set, and the float64 numbers that its scratch and totals take."""
    pitch = tile + 64 + 64 // itemsize  # room to overread, and an odd number of cache lines between rows
    batch = moments.BATCH * (totals.width + tiles.OVERREAD) * (totals.height > 1)
    stacked = round_up(K, math.lcm(density.GROUP, moments.STACK))
    slots = stacked * totals.copies
    sizes = {
        **dict.fromkeys(["picked", "row_weights", "scale", "reach", "score", "best", "second"], pitch),
        **{"copy": tile * d + tiles.OVERREAD, "strips": tile * d + 64 * 16, "joint": stacked * pitch},
        **{"ends": K + 1, "live": K * tile + 8, "deviations": batch, "weighted": batch},
        **{"columns": d + 16, "workspace": (2 + totals.height) * totals.width},
        **{"tally": 2, "counts": slots, "firsts": slots * totals.width},
        "squares": totals.matrices * totals.height * totals.width,
    }
    square_step = totals.height * totals.width * (totals.matrices > 1)
    frame = Struct(d=d, K=K, weights=address(_ONE), tile=tile, pitch=pitch, width=totals.width, square_step=square_step)
    frame.K *= totals.copies
    used = {"scratch": 0, "totals": 0}
    for name, size in sizes.items():
        number, _, base = FIELDS[name]
        assert base is not None
        setattr(frame, name, used[base])
        used[base] += round_up(size * (itemsize if number == "real" else np.dtype(number).itemsize), 64)
    return frame, used["scratch"] // 8, used["totals"] // 8


@lru_cache(maxsize=16)
def _symmetric_positions(d: int, width: int) -> Array:
    """Where each entry of a symmetric matrix lies in its stored lower triangle."""
    i, j = np.indices((d, d))
    return np.maximum(i, j) * width + np.minimum(i, j)


class Program:
    """Kernels to run on each tile of ``d`` columns for ``K`` components, and the model that they read."""

    def __init__(self, dtype: Any, d: int, K: int, tile: int, totals: Totals = Totals()) -> None:  # noqa: B008
        self.dtype, self.d, self.K, self.totals = np.dtype(dtype), d, K, totals
        template, self._scratch_size, self.totals_size = _layout(self.dtype.itemsize, d, K, tile, totals)
        self._frame = Struct.from_buffer_copy(template)
        self._real = "float32" if self.dtype.itemsize == 4 else "float64"
        self._kernels = (ctypes.c_int64 * 16)()
        self._length = 0
        self._frame.program = ctypes.addressof(self._kernels)
        self._alive: dict[str, Array] = {}
        self.add(tiles.fetch, target.lanes(self.dtype.itemsize))

    def add(self, factory: Callable[..., Any], *constants: int) -> None:
        """Append the kernel ``factory(*constants)``, compiling it if need be."""
        self._kernels[self._length] = compiled(factory, self._real, *constants)[0]
        self._length += 1

    def set(self, **fields: Any) -> None:
        """Fill in fields of the frame. Arrays must have the type and size that the kernels expect."""
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._alive[name] = value
                value = address(value)
            setattr(self._frame, name, value)

    def overwrite(self, **arrays: Array) -> None:
        """Put new values, of the same shape as before, into arrays that were given to `set`."""
        for name, values in arrays.items():
            self._alive[name][: values.size] = values.ravel()

    def _reads(self, X: Array) -> bool:
        return X.dtype == self.dtype and X.flags.aligned

    def run(self, block: Rows, **arrays: Array) -> Array:
        """Run on one block, with the per-row ``arrays`` as further fields; return the totals as one flat array."""
        if block.index is not None and (block.columns is not None or not self._reads(block.X)):
            block = block.take(slice(None))
        X, index, weights, labels = block.X, block.index, block.weights, block.labels
        if X.ndim != 2 or X.shape[1] != self.d:
            raise ValueError(f"X has shape {X.shape}, but the model has {self.d} features.")
        if not self._reads(X):
            with np.errstate(over="ignore"):
                X = X.astype(self.dtype)
        frame = Struct.from_buffer_copy(self._frame)
        frame.source, frame.n = address(X), len(block)
        frame.row_step, frame.column_step = X.strides[0] // X.itemsize, X.strides[1] // X.itemsize
        if index is not None:
            frame.index, frame.indexed = address(index := plain(index, np.int64)), 1
        if weights is not None:
            weights = plain(weights if index is None else weights[index], np.float64)
            frame.weights, frame.weight_step = address(weights), 1
        if labels is not None:
            labels = plain(labels if index is None else labels[index], np.int64)
            frame.labels = address(labels)
        for name, values in arrays.items():
            setattr(frame, name, address(values))
        scratch, totals = np.empty(self._scratch_size + 8), np.zeros(self.totals_size + 8)
        frame.scratch, frame.totals = round_up(address(scratch), 64), round_up(start := address(totals), 64)
        _driver()(ctypes.addressof(frame))
        skip = (frame.totals - start) // 8
        return totals[skip : skip + self.totals_size]

    def _read(self, totals: Array, offset: int, count: int, size: int) -> Array:
        """Return ``count`` runs of ``size`` numbers, with the copies of each component's added up."""
        runs = totals[offset // 8 : offset // 8 + count * size].reshape(count, size)
        return runs if 1 in (count, copies := self.totals.copies) else runs.reshape(-1, copies, size).sum(1)

    def counts_and_firsts(self, totals: Array) -> tuple[Array, Array]:
        """Read the counts (K,) and first moments (K, d) from flat totals."""
        frame = self._frame
        firsts = self._read(totals, frame.firsts, frame.K, frame.width)
        return self._read(totals, frame.counts, frame.K, 1).flatten(), firsts[:, : self.d].copy()

    def stats(self, totals: Array, anchors: Array, scatter: Scatter) -> ClusterStats:
        """Read statistics about ``anchors`` from flat totals."""
        d, (width, height, matrices, _) = self.d, self.totals
        stored = self._read(totals, self._frame.squares, matrices, height * width)
        if scatter == "diag":
            squares = (stored if height == 1 else stored[:, :: width + 1])[:, :d].copy()
        else:
            squares = stored.take(_symmetric_positions(d, width), axis=1)
        counts, firsts = self.counts_and_firsts(totals)
        return ClusterStats(np.arange(self.K), counts, anchors, firsts, squares)

"""The device's memory: which arrays it keeps, and the blocks in which a pass reads them."""

import math
from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...core.device import DeviceArray, host_tensor, host_values, select
from ...core.rows import DOUBLE, Rows, float_type
from ...core.stats import Array

BLOCK_NUMBERS = {"cuda": 2**24, "cpu": 2**18}
"""About the size of a block's largest temporary array: enough work for a launch on a GPU, and within a CPU's cache."""


def has_room(device: torch.device, n_bytes: int) -> bool:
    """Whether rows of this size should stay on a GPU. Half of its free memory is left for the passes and for others."""
    if device.type == "cpu":
        return False
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)  # free, though not to the driver
    return 2 * n_bytes <= torch.cuda.mem_get_info(device)[0] + cached


def upload(array: Any, device: torch.device, dtype: Any = DOUBLE) -> Tensor:
    """Return a NumPy array as a tensor on the ``device``. On the CPU the two may share their memory."""
    return host_tensor(array, dtype).to(device)


def write_both(on_host: Array, on_device: Tensor, values: Tensor) -> None:
    """Write ``values`` to both copies of a vector. Only those that have changed travel to the host."""
    changed = (values != on_device).nonzero()[:, 0]
    on_host[host_values(changed)] = host_values(values[changed])
    on_device.copy_(values)


class Block(NamedTuple):
    """Consecutive rows on the device, in float64. They may be the caller's own memory, so nothing writes to them."""

    span: slice
    X: Tensor
    weights: Tensor


class Reader:
    """Brings rows to a ``device``. It uploads the arrays of the ``kept`` rows only once, if there is room."""

    def __init__(self, device: torch.device, kept: Rows) -> None:
        self.device, self._kept = device, [kept.X, *kept.row_columns().values()]
        self._uploaded: dict[int, Tensor | None] = {}

    def also_keeping(self, rows: Rows) -> Self:
        """Return a reader for many passes over other ``rows``. It shares what this one has uploaded."""
        other = copy(self)
        other._kept, other._uploaded = [*self._kept, rows.X, rows.weights], dict(self._uploaded)
        return other

    def _resident(self, array: Array | DeviceArray, dtype: np.dtype) -> Tensor | None:
        """Return the whole ``array`` as a tensor, unless it has to be uploaded a block at a time."""
        if isinstance(array, DeviceArray):
            return array.tensor
        if id(array) not in self._uploaded and any(array is each for each in self._kept):
            fits = has_room(self.device, array.size * dtype.itemsize)
            self._uploaded[id(array)] = upload(array, self.device, dtype) if fits else None
        return self._uploaded.get(id(array))

    def read(self, array: Array, which: slice | Array, integers: bool = False) -> Tensor:
        """Return some rows of an ``array``, in float64 or as 64-bit ``integers``."""
        stored = np.dtype(np.int64) if integers else float_type(array.dtype)
        if (whole := self._resident(array, stored)) is None:
            values = upload(array[which], self.device, stored)
        else:
            values = select(whole, which)
        return values.to(self.device, torch.int64 if integers else torch.float64)

    def column(self, rows: Rows, array: Array, span: slice, integers: bool = False) -> Tensor:
        """Return a block of an ``array`` that belongs to these ``rows``."""
        return self.read(array, span if rows.index is None else rows.index[span], integers)

    def blocks(self, rows: Rows, width: int, grain: int = 1) -> Iterator[Block]:
        """Yield the rows in order, for a pass that needs about ``width`` numbers for each.

        The edges are multiples of ``grain``. They never depend on the free memory, so neither does the rounding.
        """
        assert rows.columns is None and rows.errors is None and not rows.missing
        size = grain * math.ceil(BLOCK_NUMBERS[self.device.type] / (width + rows.n_features) / grain)
        for start in range(0, max(len(rows), 1), size):
            X = self.column(rows, rows.X, span := slice(start, start + size))
            yield Block(span, X, X.new_ones(len(X)) if rows.weights is None else self.column(rows, rows.weights, span))

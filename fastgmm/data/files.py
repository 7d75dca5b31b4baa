"""Streams over files: memmaps, HDF5 and Zarr arrays, and PyArrow datasets."""

import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from .arrays import check_shape
from .dataset import Reading
from .stream import CHUNK, Stream


def array_stream(array: Any, beside: dict[str, Any], reading: Reading) -> Stream:
    """Stream a memmap, or an HDF5 or Zarr array in whole storage chunks unless those are huge."""
    check_shape((*array.shape, 1) if reading.scalars and len(array.shape) == 1 else array.shape)
    n_rows, width, mapped = array.shape[0], math.prod(array.shape[1:]), isinstance(array, np.memmap)
    stored = min((getattr(array, "chunks", None) or (1,))[0], max(1, 8 * CHUNK // width))
    step = max(1, CHUNK * (4 if mapped else 1) // width // stored) * stored  # a slice of a memmap takes no memory

    def blocks() -> Iterator[Any]:
        for start in range(0, n_rows, step):
            block = array[start : start + step]
            if mapped:  # touch each page, so that the disk is read now and not while computing
                block[:: max(1, mmap.PAGESIZE // (abs(block.strides[0]) or 1))].copy()
            yield block

    return Stream(blocks, beside, reading, n_rows, stable=True)


def arrow_stream(source: Any, beside: dict[str, Any], reading: Reading) -> Stream:
    """Stream a PyArrow scanner, or all the columns of a dataset but an index that pandas stored."""
    if hasattr(source, "scanner"):
        index = (source.schema.pandas_metadata or {}).get("index_columns", [])
        columns = [name for name in source.schema.names if name not in index or _is_named(name, beside)]
        source = source.scanner(columns=columns, batch_readahead=2, fragment_readahead=1)
    check_shape((n_rows := source.count_rows(), len(source.projected_schema)))
    return Stream(source.to_batches, beside, reading, n_rows)


def _is_named(column: str, beside: dict[str, Any]) -> bool:
    return any(isinstance(values, str) and values == column for values in beside.values())

"""Streams over files: memmaps, HDF5 and Zarr arrays, and PyArrow datasets."""

import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from .arrays import check_shape
from .conversion import read_slice
from .dataset import Reading
from .frames import stored_index
from .stream import CHUNK, Stream

VECTOR_BATCH = 2**13
"""Rows in an Arrow batch that has a column of vectors. The default would take gigabytes for long ones."""


def array_stream(array: Any, row_columns: dict[str, Any], reading: Reading) -> Stream:
    """Stream a memmap, or an HDF5 or Zarr array in whole storage chunks unless those are huge."""
    check_shape((*array.shape, 1) if reading.scalars and len(array.shape) == 1 else array.shape)
    n_rows, width, mapped = array.shape[0], math.prod(array.shape[1:]), isinstance(array, np.memmap)
    storage_rows = array.chunks[0] if getattr(array, "chunks", None) else 1
    storage_rows = min(storage_rows, max(1, 8 * CHUNK // width))
    wanted_rows = (4 * CHUNK if mapped else CHUNK) // width  # a slice of a memmap takes no memory
    step = max(1, wanted_rows // storage_rows) * storage_rows

    def blocks() -> Iterator[Any]:
        for start in range(0, n_rows, step):
            block = read_slice(array, slice(start, start + step))
            if mapped:  # touch each page, so that the disk is read now and not while computing
                block[:: max(1, mmap.PAGESIZE // (abs(block.strides[0]) or 1))].copy()
            yield block

    return Stream(blocks, row_columns, reading, n_rows, stable=True)


def _check_precision(dataset: Any, titles: list[str]) -> None:
    """Refuse files of float64 after one of float32: PyArrow gives them all the first file's type, and rounds."""
    single = [title for title in titles if dataset.schema.field(title).type == "float"]
    if not single or not hasattr(dataset, "files"):
        return
    schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
    for title in single:
        types = [schema.field(title).type for schema in schemas if title in schema.names]
        if "double" in types and types[0] == "float":
            raise ValueError(
                f"The column {title!r} is float32 in the first file and float64 in another, which would be rounded. "
                "Open the dataset with a schema in which it is float64."
            )


def arrow_stream(source: Any, row_columns: dict[str, Any], reading: Reading) -> Stream:
    """Stream a PyArrow scanner or dataset. A stored pandas index is a feature only if a scanner has selected it."""
    named = [title for title in row_columns.values() if isinstance(title, str)]
    if hasattr(source, "scanner"):
        unused = set(stored_index(source.schema)) - set(named)
        titles = [title for title in source.schema.names if title not in unused]
        _check_precision(source, titles)
        options = {"batch_size": VECTOR_BATCH} if any(kind.num_fields for kind in source.schema.types) else {}
        source = source.scanner(columns=titles, batch_readahead=2, fragment_readahead=1, **options)
    check_shape((n_rows := source.count_rows(), len(source.projected_schema)))
    selected = source.projected_schema.names != source.dataset_schema.names

    def blocks() -> Iterator[Any]:
        for batch in source.to_batches():
            yield batch.replace_schema_metadata(None) if selected else batch

    return Stream(blocks, row_columns, reading, n_rows)

"""Streams over files: memmaps, HDF5 and Zarr arrays, PyArrow datasets and Polars queries."""

import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.rows import ROW_COLUMNS
from .arrays import check_shape
from .conversion import read_slice
from .dataset import Reading
from .frames import named_titles, stored_index
from .row_columns import is_constant
from .stream import CHUNK, Stream

VECTOR_BATCH = 2**13
"""Rows in an Arrow batch that has a column of vectors. The default would take gigabytes for long ones."""

ROW_BY_ROW = {"Scan", "DataFrameScan", "Filter", "Select", "SimpleProjection", "HStack", "HConcat", "Slice", "Cache"}
"""The steps of a Polars plan that always keep the order of their rows."""


def array_slices(array: Any) -> Iterator[Any]:
    """Read a memmap, or an HDF5 or Zarr array in whole storage chunks unless those are huge."""
    n_rows, width, mapped = array.shape[0], math.prod(array.shape[1:]), isinstance(array, np.memmap)
    storage_rows = array.chunks[0] if getattr(array, "chunks", None) else 1
    storage_rows = min(storage_rows, max(1, 8 * CHUNK // width))
    wanted_rows = (4 * CHUNK if mapped else CHUNK) // width  # a slice of a memmap takes no memory
    step = max(1, wanted_rows // storage_rows) * storage_rows
    for start in range(0, n_rows, step):
        block = read_slice(array, slice(start, start + step))
        if mapped:  # touch each page, so that the disk is read now and not while computing
            block[:: max(1, mmap.PAGESIZE // (abs(block.strides[0]) or 1))].copy()
        yield block


def array_stream(array: Any, row_columns: dict[str, Any], reading: Reading) -> Stream:
    """Stream a memmap, or an HDF5 or Zarr array."""
    check_shape((*array.shape, 1) if reading.scalars and len(array.shape) == 1 else array.shape)
    return Stream(lambda: array_slices(array), row_columns, reading, array.shape[0], stable=True)


def _number_types(schema: Any) -> dict[str, str]:
    """Return the type of each column's values, or of the numbers in its vectors."""
    types = {}
    for title, kind in zip(schema.names, schema.types, strict=True):
        while hasattr(kind, "value_type"):
            kind = kind.value_type
        types[title] = str(kind)
    return types


def arrow_batches(scanner: Any) -> Iterator[Any]:
    """Yield the batches, but refuse a file of float64 after one of float32: PyArrow rounds it to the first's type."""
    single = {title for title, kind in _number_types(scanner.projected_schema).items() if kind == "float"}
    stored_single: set[str] = set()
    for batch, fragment in scanner.scan_batches():
        stored = _number_types(fragment.physical_schema) if single else {}
        stored_single |= {title for title in single if stored.get(title) == "float"}
        if rounded := sorted(title for title in stored_single if stored.get(title) == "double"):
            raise ValueError(
                f"The column {rounded[0]!r} is float32 in one file and float64 in a later one, which would be rounded. "
                "Open the dataset with a schema in which it is float64."
            )
        yield batch


def scanner_of(dataset: Any, titles: list[str]) -> Any:
    """Return a scanner of some columns of a PyArrow dataset, which reads only a little ahead."""
    options = {"batch_size": VECTOR_BATCH} if any(kind.num_fields for kind in dataset.schema.types) else {}
    return dataset.scanner(columns=titles, batch_readahead=2, fragment_readahead=1, **options)


def arrow_stream(source: Any, row_columns: dict[str, Any], reading: Reading) -> Stream:
    """Stream a PyArrow scanner or dataset. A stored pandas index is a feature only if a scanner has selected it."""
    named = [title for _, title in named_titles(row_columns)]
    if hasattr(source, "scanner"):
        unused = set(stored_index(source.schema)) - set(named)
        source = scanner_of(source, [title for title in source.schema.names if title not in unused])
    check_shape((n_rows := source.count_rows(), len(source.projected_schema)))
    selected = source.projected_schema.names != source.dataset_schema.names

    def blocks() -> Iterator[Any]:
        for batch in arrow_batches(source):
            yield batch.replace_schema_metadata(None) if selected else batch

    return Stream(blocks, row_columns, reading, n_rows, stable=True)


def _keeps_order(plan: Any) -> bool:
    """Whether Polars promises an order for every step of a plan. A step that is not listed here has none."""
    step = plan.view_current_node()
    match type(step).__name__:
        case "Union" | "GroupBy":
            ordered = step.maintain_order is True
        case "Sort":
            ordered = step.sort_options[0] is True
        case "Distinct":
            ordered = step.options[2] is True
        case "Join":
            ordered = step.options[5] in ("left", "right", "left_right", "right_left")
        case "MapFunction":
            ordered = step.function[0] in ("row_index", "rename", "unnest")
        case kind:
            ordered = kind in ROW_BY_ROW
    for node in plan.get_inputs():
        plan.set_node(node)
        ordered = ordered and _keeps_order(plan)
    return ordered


def polars_stream(frame: Any, row_columns: dict[str, Any], reading: Reading) -> Stream:
    """Stream a Polars ``LazyFrame``. Values given apart from it can be paired only with rows that keep their order."""
    if apart := [ROW_COLUMNS[name].argument for name, values in row_columns.items() if not is_constant(values)]:
        try:  # the printed plan leaves out a join's maintain_order, so use the view that Polars gives to other engines
            ordered = _keeps_order(frame._ldf.visit())
        except (AttributeError, LookupError, NotImplementedError, TypeError):
            ordered = False
        if not ordered:
            raise ValueError(
                f"{apart[0]} cannot be paired with the rows of X, since this Polars query is not known to give them in "
                "a fixed order. Make it a column of the frame and pass the column's name, collect() the frame, or give "
                "maintain_order to each join, sort, group_by and unique."
            )
    return Stream(frame.collect_batches, row_columns, reading, stable=True)

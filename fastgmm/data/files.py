"""Streams over files: memmaps, HDF5 and Zarr arrays, PyArrow datasets and Polars queries."""

import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.rows import ROW_COLUMNS
from ..core.runtime import load
from .arrays import check_shape
from .conversion import read_slice
from .dataset import Reading
from .frames import named_titles, split_columns, stored_index
from .row_columns import is_constant
from .stream import CHUNK, Stream

VECTOR_BATCH = 2**13
"""Rows in an Arrow batch that has a column of vectors. The default would take gigabytes for long ones."""

TYPE_NAMES = {"float": "float32", "double": "float64"} | dict.fromkeys(
    ["string", "large_string", "string_view"], "text"
)

ROW_BY_ROW = {"Scan", "DataFrameScan", "Filter", "Select", "SimpleProjection", "HStack", "HConcat", "Slice", "Cache"}
"""The steps of a Polars plan that always keep the order of their rows."""

COMPARED_ROWS = 1000
"""So many rows of a Polars query are read twice, to see whether they come in the same order."""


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


def _value_types(schema: Any) -> dict[str, str]:
    """Return the type of each column's values, or of the entries of its vectors. All kinds of string are "text"."""
    types = {}
    for title, kind in zip(schema.names, schema.types, strict=True):
        while hasattr(kind, "value_type"):
            kind = kind.value_type
        types[title] = TYPE_NAMES.get(str(kind), str(kind))
    return types


def arrow_batches(scanner: Any) -> Iterator[Any]:
    """Yield the batches. PyArrow casts all files to the first one's types, so refuse one whose values would change."""
    wanted, seen, last = _value_types(scanner.projected_schema), set(), None
    for batch, fragment in scanner.scan_batches():
        if (schema := fragment.physical_schema) != last:
            last = schema
            for title, stored in _value_types(schema).items():
                seen.add((title, stored))
                first = wanted.get(title)
                is_lossy = (first, stored) == ("float32", "float64") or (stored == "text" and first != "text")
                if is_lossy and (title, first) in seen:
                    raise ValueError(
                        f"The column {title!r} is {first} in one file and {stored} in a later one, whose "
                        f"values would change. Open the dataset with a schema in which it is {stored}."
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
        titles = [title for title in source.schema.names if title not in unused]
        types = _value_types(split_columns(source.schema.empty_table(), row_columns)[0].schema)
        if text := [title for title, kind in types.items() if kind == "text"]:
            raise ValueError(  # an id such as "00123" would otherwise be fitted as a number
                f"X[{text[0]!r}] must hold real numbers, but it holds text. Choose the features: pass "
                f"dataset.scanner(columns={[title for title in titles if title not in text]})."
            )
        source = scanner_of(source, titles)
    check_shape((n_rows := source.count_rows(), len(source.projected_schema)))
    selected = source.projected_schema.names != source.dataset_schema.names

    def blocks() -> Iterator[Any]:
        for batch in arrow_batches(source):
            yield batch.replace_schema_metadata(None) if selected else batch

    return Stream(blocks, row_columns, reading, n_rows, stable=True)


def _steps_keep_order(plan: Any) -> bool:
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
        ordered = ordered and _steps_keep_order(plan)
    return ordered


def _keeps_order(query: Any) -> bool:
    """Whether a Polars query is known to give its rows in one fixed order.

    A step that promises no order, such as a join, often gives the same one twice, so only the plan can tell. An
    expression that reorders, such as ``unique()`` or ``shuffle()``, does so at random, which a second reading shows.
    """
    try:  # the printed plan leaves out a join's maintain_order, so use the view that Polars gives to other engines
        if not _steps_keep_order(query._ldf.visit()):
            return False
    except (AttributeError, LookupError, NotImplementedError, TypeError):
        return False
    readings = [query.head(COMPARED_ROWS).collect(engine="streaming") for _ in range(2)]
    try:  # with a tolerance, since a sum over several threads is rounded differently each time
        load("polars.testing").assert_frame_equal(*readings, abs_tol=0)
    except AssertionError:
        return False
    return True


def check_streams(query: Any) -> None:
    """Refuse a query of a Polars that is too old to give its rows in batches."""
    if not hasattr(query, "collect_batches"):
        raise ImportError("A LazyFrame needs Polars 1.34 or later: run `pip install -U polars`, or collect() it.")


def polars_stream(frame: Any, row_columns: dict[str, Any], reading: Reading) -> Stream:
    """Stream a Polars ``LazyFrame``. Values given apart from it can be paired only with rows that keep their order."""
    check_streams(frame)
    apart = [ROW_COLUMNS[name].argument for name, values in row_columns.items() if not is_constant(values)]
    if apart and not _keeps_order(frame):
        raise ValueError(
            f"{apart[0]} cannot be paired with the rows of X, since this Polars query is not known to give them in a "
            "fixed order. Make it a column of the frame and pass the column's name, collect() the frame, or give "
            "maintain_order to each join, sort, group_by and unique."
        )
    return Stream(frame.collect_batches, row_columns, reading, stable=True)

"""Write blocks of rows to one Parquet file, in flat memory. The file appears whole, or not at all."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from ..core.runtime import require
from ..data.frames import is_instance
from ..data.stream import overlapped
from .archive import PathLike, replacing

pa, pq = require("pyarrow", "files"), require("pyarrow.parquet", "files")

GROUP_BYTES, GROUP_BLOCKS = 2**24, 2**10
"""Blocks are gathered into a row group up to either limit, since the writer keeps a record of every group."""


def _widened(field: Any) -> Any:
    """Return a field from pandas, whose type depends on the values of one block, with room for those of later ones."""
    if pa.types.is_null(field.type):  # objects that are all None
        return field.with_type(pa.string())
    if pa.types.is_decimal128(field.type):
        return field.with_type(pa.decimal128(38, field.type.scale))
    if pa.types.is_dictionary(field.type):
        return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
    return field


def _as_tables(blocks: Iterable[Any]) -> Iterator[Any]:
    """Convert frames and structured arrays. A pandas index is kept, unless the first one merely counts the rows."""
    with_index = None
    for block in blocks:
        if is_instance(block, "pandas", "DataFrame"):
            if with_index is None and len(block):
                with_index = any(block.index.names) or not np.array_equal(block.index, np.arange(len(block)))
            table = pa.Table.from_pandas(block, preserve_index=bool(with_index))
            yield table.cast(pa.schema(map(_widened, table.schema), table.schema.metadata))
        elif isinstance(block, np.ndarray):
            yield pa.table({title: block[title] for title in block.dtype.names or ()})
        else:
            yield block.to_arrow() if is_instance(block, "polars", "DataFrame") else pa.table(block)


def _copy_as(column: Any, field: Any) -> Any:
    """Return a copy of a column, whose producer may reuse its buffer, in the file's type. No value may change."""
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    try:
        both = [pa.schema([field.with_type(kind)]) for kind in (field.type, column.type)]
        common = pa.unify_schemas(both, promote_options="permissive").types[0]  # text and numbers have none
        cast = column.cast(field.type)  # which refuses to change any value, but for rounding floats
        if common == field.type or not pa.types.is_floating(field.type):
            return pa.concat_arrays(cast.chunks)
    except pa.ArrowException:
        pass
    raise ValueError(
        f"The column {field.name!r} is {field.type} in the first block and {column.type} in a later one, but a file "
        "has one type for each column. Give it the same type in all the blocks, or leave it out with keep."
    )


def _row_groups(tables: Iterable[Any], schema: Any) -> Iterator[Any]:
    group, n_bytes = [], 0
    for table in filter(len, tables):
        if set(table.column_names) != set(schema.names):
            raise ValueError(f"A block has the columns {table.column_names}, but the first had {schema.names}.")
        group.append(pa.Table.from_arrays([_copy_as(table[field.name], field) for field in schema], schema=schema))
        if (n_bytes := n_bytes + group[-1].nbytes) >= GROUP_BYTES or len(group) == GROUP_BLOCKS:
            yield pa.concat_tables(group)
            group, n_bytes = [], 0
    if group:
        yield pa.concat_tables(group)


def write_blocks(path: PathLike, blocks: Iterable[Any]) -> None:
    """Write frames or structured arrays with the same columns. There must be at least one, which may be empty."""
    with replacing(path) as file:
        tables = _as_tables(blocks)
        for first in tables:
            if len(first):
                break
        with pq.ParquetWriter(file, schema := first.schema) as writer:
            list(overlapped(writer.write_table, _row_groups(chain([first], tables), schema)))

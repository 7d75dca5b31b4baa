"""Write blocks of rows to one Parquet file, in flat memory. The file appears whole, or not at all.

A file has one type for each column, and the first block proposes those. If a later block needs wider ones, all the rows
wait in a temporary file until the last has been seen.
"""

import json
import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from ..core.runtime import require
from ..data.frames import is_instance
from ..data.stream import overlapped
from .archive import PathLike, replacing

pa, pq = require("pyarrow", "files"), require("pyarrow.parquet", "files")

GROUP_BYTES, GROUP_BLOCKS = 2**24, 2**10
"""Blocks are gathered into a row group up to either limit, since the writer keeps a record of every group."""

INDEX = "__index_level_0__"
"""The column in which PyArrow keeps a pandas index that has no name."""


def _with_room(field: Any) -> Any:
    """Return a field from pandas, whose type depends on the values of one block, with room for those of later ones."""
    if pa.types.is_null(field.type):  # objects that are all None
        return field.with_type(pa.string())
    if pa.types.is_decimal128(field.type):
        return field.with_type(pa.decimal128(38, field.type.scale))
    if pa.types.is_dictionary(field.type):
        return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
    return field


def _as_tables(blocks: Iterable[Any], counters: list[range]) -> Iterator[Any]:
    """Convert frames and structured arrays.

    A pandas index goes to the ``counters`` instead, for as long as it merely counts the rows of its block or of all.
    """
    n_rows, with_index = 0, False
    for block in blocks:
        if is_instance(block, "pandas", "DataFrame"):
            if len(block) and not with_index:
                starts = [start for start in (0, n_rows) if np.array_equal(block.index, start + np.arange(len(block)))]
                with_index = any(block.index.names) or not starts
                counters += [] if with_index else [range(starts[0], starts[0] + len(block))]
            table = pa.Table.from_pandas(block, preserve_index=with_index)
            yield table.cast(pa.schema(map(_with_room, table.schema), table.schema.metadata))
        elif isinstance(block, np.ndarray):
            yield pa.table({title: block[title] for title in block.dtype.names or ()})
        else:
            yield block.to_arrow() if is_instance(block, "polars", "DataFrame") else pa.table(block)
        n_rows += len(block)


def _has_values(column: Any) -> bool:
    return column.null_count < len(column)


def _no_common_type(field: Any, other: Any) -> ValueError:
    return ValueError(
        f"The column {field.name!r} is {field.type} in one block and {other} in another, but a file has one type for "
        "each column. Give it the same type in all the blocks, or leave it out with keep."
    )


def _wide_enough(field: Any, column: Any) -> Any:
    """Return the ``field``, widened if it could not hold the values of a ``column``."""
    try:
        both = [pa.schema([field.with_type(kind)]) for kind in (field.type, column.type)]
        common = pa.unify_schemas(both, promote_options="permissive").field(0)
    except pa.ArrowException:
        raise _no_common_type(field, column.type) from None
    with suppress(pa.ArrowException):
        if common == field or column.cast(field.type).cast(column.type).equals(column):
            return field
    if not pa.types.is_decimal128(field.type):
        return common
    if not pa.types.is_decimal(common.type):  # floats would round the earlier values
        raise _no_common_type(field, column.type)
    return field.with_type(pa.decimal128(38, common.type.scale))  # Polars reads no longer ones


def _described(schema: Any, earlier: Any, table: Any) -> Any:
    """Give a widened ``schema`` pandas' notes: the ``earlier`` ones, but the ``table``'s where its type has won."""
    if not (earlier.pandas_metadata and table.schema.pandas_metadata):
        return schema
    notes = {each["field_name"]: each | {"numpy_type": "object"} for each in table.schema.pandas_metadata["columns"]}
    for source in (table.schema, earlier):
        same = {field.name for field in source if field.type == schema.field(field.name).type}
        notes |= {each["field_name"]: each for each in source.pandas_metadata["columns"] if each["field_name"] in same}
    described = table.schema.pandas_metadata | {"columns": list(notes.values())}
    return schema.with_metadata(earlier.metadata | {b"pandas": json.dumps(described)})


class Columns:
    """The ``schema`` that holds the values of all the tables so far. A column of nulls says nothing of its type."""

    def __init__(self, first: Any) -> None:
        self.schema, self._typed = first.schema, set[str]()

    def make_room(self, table: Any) -> bool:
        """Widen the schema for a ``table``, and return whether it was wide enough already."""
        fields = {field.name: field for field in self.schema}
        if set(table.column_names) - {INDEX} != fields.keys() - {INDEX}:
            raise ValueError(f"A block has the columns {table.column_names}, but the first had {self.schema.names}.")
        if INDEX in table.column_names and INDEX not in fields:
            fields[INDEX], self._typed = pa.field(INDEX, pa.int64()), self._typed | {INDEX}
        for field, column in zip(table.schema, table.columns, strict=True):
            if _has_values(column):
                fields[field.name] = _wide_enough(fields[field.name], column) if field.name in self._typed else field
                self._typed.add(field.name)
        if list(fields.values()) == list(self.schema):
            return True
        self.schema = _described(pa.schema(fields.values()), self.schema, table)
        return False


def _copy_as(column: Any, field: Any) -> Any:
    """Return a copy of a column, whose producer may reuse its buffer, in the file's type."""
    if not _has_values(column):
        return pa.nulls(len(column), field.type)
    if pa.types.is_dictionary(field.type):  # Parquet gives back only text as categories
        column = column.dictionary_encode()
    try:
        return pa.concat_arrays(column.cast(field.type).chunks)
    except pa.ArrowException:  # as for an integer that no float can hold
        raise _no_common_type(field, column.type) from None


def _row_groups(tables: Iterable[Any], schema: Any) -> Iterator[Any]:
    group, n_bytes = [], 0
    for table in tables:
        group.append(pa.Table.from_arrays([_copy_as(table[field.name], field) for field in schema], schema=schema))
        if (n_bytes := n_bytes + group[-1].nbytes) >= GROUP_BYTES or len(group) == GROUP_BLOCKS:
            yield pa.concat_tables(group)
            group, n_bytes = [], 0
    if group:
        yield pa.concat_tables(group)


def _write(file: IO[bytes], tables: Iterable[Any], schema: Any) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        list(overlapped(writer.write_table, _row_groups(tables, schema)))


def _put_aside(table: Any, waiting: IO[bytes]) -> None:
    """The columns are copied, since the pickle of a slice would hold the whole array that it is a part of."""
    pickle.dump(pa.table([pa.concat_arrays(column.chunks) for column in table.columns], table.column_names), waiting)


def _taken_back(waiting: IO[bytes], schema: Any, counters: list[range]) -> Iterator[Any]:
    """Yield the tables that were put aside. If the ``schema`` has an index, those that lack one get their counter."""
    end, index = waiting.tell(), chain.from_iterable(counters)
    waiting.seek(0)
    while waiting.tell() < end:
        table = pickle.load(waiting)
        lacks_index = INDEX in schema.names and INDEX not in table.column_names
        yield table.append_column(INDEX, [np.fromiter(index, np.int64, len(table))]) if lacks_index else table


def write_blocks(path: PathLike, blocks: Iterable[Any]) -> None:
    """Write frames or structured arrays with the same columns. There must be at least one, which may be empty."""
    counters: list[range] = []
    misfits = []
    with replacing(path) as file:
        tables = _as_tables(blocks, counters)
        for first in tables:
            if len(first):
                break
        columns, tables = Columns(first), filter(len, chain([first], tables))

        def while_they_fit() -> Iterator[Any]:
            for table in tables:
                if not columns.make_room(table):
                    misfits.append(table)
                    return
                yield table

        _write(file, while_they_fit(), columns.schema)
        if not misfits:
            return
        file.flush()
        with TemporaryFile(dir=Path(file.name).parent) as waiting:
            with pq.ParquetFile(file.name) as written:
                for group in range(written.num_row_groups):
                    _put_aside(written.read_row_group(group), waiting)
            for table in chain(misfits, tables):
                columns.make_room(table)
                _put_aside(table, waiting)
            file.seek(0)
            file.truncate()
            _write(file, _taken_back(waiting, columns.schema, counters), columns.schema)

"""Frames of pandas, Polars and PyArrow: which of their columns are features, and whether two indexes line up."""

import json
import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.rows import ROW_COLUMNS
from ..core.stats import Array

FRAMES = [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")]

UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
"""The title under which pandas stores an index that has no name."""


class ColumnNames(tuple[str, ...]):
    """Names the columns of ``X`` that hold a vector for each row, as a string names one that holds a number."""


def named_titles(row_columns: dict[str, Any]) -> list[tuple[str, str]]:
    """Return each column of ``X`` that a row column names, after the name of that row column."""
    return [
        (name, title)
        for name, value in row_columns.items()
        for title in ([value] if isinstance(value, str) else value if isinstance(value, ColumnNames) else [])
    ]


def select_columns(frame: Any, titles: list[Any]) -> Any:
    """Return a frame of some columns."""
    return frame.select(titles) if hasattr(type(frame), "column_names") else frame[titles]


def is_instance(value: Any, module: str, name: str) -> bool:
    """``isinstance`` for a class of an optional library, without importing it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_frame(value: Any) -> bool:
    """Whether ``value`` is a frame in memory."""
    return hasattr(type(value), "columns") and any(is_instance(value, *kind) for kind in FRAMES)


def column_titles(frame: Any) -> list[Any]:
    """Return the titles of a frame's columns, which in pandas need not be strings. An array has none."""
    if type(frame) is np.ndarray:
        return []
    titles: Any = frame.column_names if hasattr(type(frame), "column_names") else getattr(frame, "columns", ())
    return titles.tolist() if hasattr(titles, "tolist") else list(titles)


def as_names(titles: Any) -> list[str] | None:
    """Return the titles as feature names, if they are strings. Refuse a mixture, whose order could not be checked."""
    kinds = set(map(type, titles))
    are_text = {issubclass(kind, str) for kind in kinds}
    if len(are_text) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names, but the columns' names are of "
            f"the types {sorted(kind.__name__ for kind in kinds)}. Use X.columns = X.columns.astype(str)."
        )
    return list(titles) if True in are_text else None


def column_names(frame: Any) -> list[str] | None:
    """Return the names of a frame's columns, if it has any and they are all strings."""
    return as_names(column_titles(frame))


def stored_index(schema: Any) -> list[str]:
    """Return the columns of an Arrow schema that hold a pandas index."""
    described = (getattr(schema, "pandas_metadata", None) or {}).get("index_columns", [])
    return [title for title in described if isinstance(title, str)]  # a range is described, and not stored


def metadata_for(schema: Any, titles: list[str]) -> dict[bytes, Any] | None:
    """Return the metadata of an Arrow schema, without the types that pandas has noted for any other columns."""
    if not (described := schema.pandas_metadata):
        return schema.metadata
    kept = set(titles)
    described["columns"] = [column for column in described["columns"] if column.get("field_name") in kept]
    described["index_columns"] = [i for i in described["index_columns"] if not isinstance(i, str) or i in kept]
    return schema.metadata | ({} if described == schema.pandas_metadata else {b"pandas": json.dumps(described)})


def index_names(frame: Any) -> list[Any]:
    """Return the names of an index that takes no column: a pandas frame's own, or a range that Arrow describes."""
    if (index := pandas_index(frame)) is not None:
        return list(filter(None, index.names))
    metadata = getattr(frame.schema, "pandas_metadata", None) if hasattr(type(frame), "schema") else None
    return [i["name"] for i in (metadata or {}).get("index_columns", ()) if isinstance(i, dict) and i["name"]]


def index_columns(frame: Any) -> list[str]:
    """Return the titles of the columns in which a frame has stored a pandas index."""
    named = stored_index(frame.schema) if hasattr(type(frame), "schema") else []
    unnamed = filter(UNNAMED_INDEX.fullmatch, map(str, titles := column_titles(frame)))
    return list(filter({*named, *unnamed}.__contains__, titles))


def split_columns(frame: Any, row_columns: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the features, and ``row_columns`` with each string replaced by the column that it names.

    The features are the other columns, apart from a stored pandas index.
    """
    if not (titles := column_titles(frame)) and not row_columns:
        return frame, row_columns
    for name, title in (named := named_titles(row_columns)):
        if title not in titles:
            known = f"its columns are {titles}" if titles else "it has no column names"
            raise ValueError(f"{ROW_COLUMNS[name].argument}={title!r} should name a column of X, but {known}.")
    if not (excluded := {*(title for _, title in named), *index_columns(frame)}):
        return frame, row_columns
    kept = [title for title in titles if title not in excluded]
    values = {name: frame[title] for name, title in row_columns.items() if isinstance(title, str)}
    values |= {name: select_columns(frame, list(v)) for name, v in row_columns.items() if isinstance(v, ColumnNames)}
    return select_columns(frame, kept), row_columns | values


def is_named_series(values: Any) -> bool:
    """Whether ``values`` is one column of a frame, and has that column's name."""
    return hasattr(type(values), "to_frame") and isinstance(name := getattr(values, "name", None), str) and bool(name)


def shaped_like(X: Any, values: Array, titles: list[Any]) -> Any:
    """Return a matrix that was read from ``X`` as the same kind of thing: a frame, a Series, a vector or a matrix."""
    if is_instance(X, "pandas", "DataFrame"):
        columns = X.columns if titles == list(X.columns) else titles
        return sys.modules["pandas"].DataFrame(values, X.index, columns, copy=False)
    if is_frame(X):
        columns = dict(zip(map(str, titles), values.T, strict=True))
        columns |= {title: X[title] for title in index_columns(X)}
        if set(columns) == set(column_titles(X)):
            columns = {title: columns[title] for title in column_titles(X)}
        if is_instance(X, "polars", "DataFrame"):
            return type(X)(columns)
        return type(X).from_pydict(columns, metadata=metadata_for(X.schema, index_columns(X)))
    if values.shape[1] > 1 or np.ndim(X) > 1:
        return values
    if is_instance(X, "pandas", "Series"):
        return sys.modules["pandas"].Series(values[:, 0], X.index, name=X.name)
    return type(X)(X.name, values[:, 0]) if is_instance(X, "polars", "Series") else values[:, 0]


def pandas_index(values: Any) -> Any:
    """Return the index of a pandas frame or Series, and None for anything else."""
    return values.index if hasattr(values, "iloc") else None


def hash_index(index: Any) -> Array:
    """Return a 64-bit hash of each entry of a pandas index."""
    return sys.modules["pandas"].util.hash_pandas_object(index).to_numpy()


@dataclass
class IndexComparison:
    """Finds out, a block at a time, whether a Series has the index of the rows in another order."""

    argument: str
    differs: bool = False
    balance: int = 0  # of the hashes on the two sides, which cancel if both hold the same entries

    def add(self, of_rows: Any, of_values: Any) -> None:
        """Compare the next stretch of the two indexes, if there are two."""
        if of_rows is not None and of_values is not None and not of_rows.equals(of_values):
            self.differs = True
            self.balance += int(hash_index(of_rows).sum()) - int(hash_index(of_values).sum())

    def check(self) -> None:
        """Refuse a Series that could be paired with the rows by index or by position, with different results."""
        if self.differs and self.balance % 2**64 == 0:
            name = self.argument
            raise ValueError(
                f"{name} has the index of X in another order. To pair them by index, pass {name}.loc[X.index] or make "
                f"it a column of X and pass its name. To pair them by position, pass {name}.values."
            )

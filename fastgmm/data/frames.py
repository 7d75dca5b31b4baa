"""Frames of pandas, Polars, PyArrow and Dask: their column names, and weights or labels given as one of those."""

from typing import Any


def _titles(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else getattr(frame, "columns", ()))


def column_names(frame: Any) -> list[str] | None:
    """Return the names of a frame's columns, if it has any and they are all strings."""
    names = _titles(frame)
    return names if names and all(isinstance(name, str) for name in names) else None


def split_columns(frame: Any, beside: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Replace each string in ``beside`` by the column that it names. Return the other columns, and the new dict."""
    if not (named := {name: column for name, column in beside.items() if isinstance(column, str)}):
        return frame, beside
    titles = _titles(frame)
    for name, column in named.items():
        if column not in titles:
            known = f"its columns are {titles}" if titles else "it has no column names"
            raise ValueError(f"{name}={column!r} should name a column of X, but {known}.")
    rest = [title for title in titles if title not in named.values()]
    X = frame.select(rest) if hasattr(type(frame), "select") else frame[rest]
    return X, beside | {name: frame[column] for name, column in named.items()}

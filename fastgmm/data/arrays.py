"""Turn array-likes into NumPy arrays that mean the same values, or say why not. Nothing here copies a plain array."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..core.stats import Array
from .frames import column_names


def is_instance(value: Any, module: str, name: str) -> bool:
    """``isinstance`` for a class of an optional library, without importing it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_missing(value: Any) -> bool:
    """Whether a Python object is None, NaN, NaT or pandas' NA."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def _from_objects(array: Array, name: str) -> Array:
    try:
        with suppress(TypeError):  # NA and pandas' NaT raise this, but NumPy's NaT becomes the lowest integer
            if not ((numbers := array.astype(np.float64)) == np.iinfo(np.int64).min).any():
                return numbers
        return np.where(np.vectorize(is_missing, [bool])(array), np.nan, array).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold real numbers: {error}") from None


def as_numbers(values: Any, name: str) -> Array:
    """Return a real array of any shape, in which masked, NA and NaT entries are NaN."""
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values
    if type(values).__module__.startswith("scipy.sparse"):
        raise TypeError(f"Sparse data was passed for {name}, but dense data is required. Use '.toarray()'.")
    if isinstance(values, list | tuple) and np.ma.MaskedArray in set(map(type, values)):
        values = np.ma.array(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.where(values.mask, np.nan, as_numbers(values.data, name))
    if is_instance(values, "pandas", "DataFrame") and len(set(values.dtypes)) > 1 and values.size:
        return np.array([as_numbers(column, f"{name}[{title!r}]") for title, column in values.items()]).T
    if (is_instance(values, "pyarrow", "RecordBatch") or is_instance(values, "pyarrow", "Table")) and values.columns:
        named = zip(values.columns, values.column_names, strict=True)
        return np.array([as_numbers(column, f"{name}[{title!r}]") for column, title in named]).T
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}.")
    if array.dtype.kind in "mM":
        return np.where(np.isnat(array), np.nan, array.astype(np.int64))
    if array.dtype.names:
        raise ValueError(f"{name} is a structured array. Use numpy.lib.recfunctions.structured_to_unstructured.")
    return array if array.dtype.kind in "fiub" else _from_objects(array, name)


def check_shape(shape: tuple[int, ...], min_rows: int = 1) -> None:
    """Refuse a shape that is not rows by columns."""
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array of shape {shape} instead. Reshape your data to "
            "(n_samples, n_features): X.reshape(-1, 1) for a single feature, X.reshape(1, -1) for a single sample."
        )
    for size, least, noun in ((shape[0], min_rows, "sample"), (shape[1], 1, "feature")):
        if size < least:
            raise ValueError(
                f"Found array with {size} {noun}(s) (shape={shape}) while a minimum of {least} is required."
            )


def as_matrix(X: Any, scalars: bool = False, min_rows: int = 1) -> Array:
    """Return ``X`` as (n, d). With ``scalars``, shape (n,) is one column."""
    array = as_numbers(X, "X")
    array = array[:, None] if scalars and array.ndim == 1 else array
    check_shape(array.shape, min_rows)
    return array


def check_length(values: Array, n_rows: int, name: str) -> None:
    """Refuse anything but one value per row."""
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} must have length {n_rows}, one value for each row of X, but has shape {values.shape}."
        )


def check_non_negative(values: Array, name: str) -> None:
    """Refuse negative, infinite and NaN entries."""
    if values.size and not (np.isfinite(lowest := values.min()) and np.isfinite(values.max())):
        raise ValueError(f"{name} contains NaN or infinity.")
    if values.size and lowest < 0:
        raise ValueError(f"Negative values in {name}: the lowest is {lowest}.")


def as_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Return one non-negative weight per row, or None. A single number weighs every row."""
    if sample_weight is None:
        return None
    weights = as_numbers(sample_weight, "sample_weight")
    weights = np.broadcast_to(weights, n_rows) if weights.ndim == 0 else weights
    check_length(weights, n_rows, "sample_weight")
    check_non_negative(weights, "sample_weight")
    return weights


def check_total_weight(total: float) -> None:
    """Refuse data in which nothing counts."""
    if not total > 0:
        raise ValueError("sample_weight is zero for every row; at least one weight must be non-zero.")


def _positions(found: list[Any], wanted: list[str], name: str) -> list[int]:
    """Return where each of the ``wanted`` names is among those ``found``."""
    if found == wanted:
        return list(range(len(found)))
    if set(found) != set(wanted) or not len(found) == len(wanted) == len(set(wanted)):
        raise ValueError(f"The parameter '{name}' has the columns {found}, but X has the columns {wanted}.")
    return [found.index(column) for column in wanted]


def as_parameter(
    values: Any, name: str, shape: tuple[int, ...] | None = None, columns: Sequence[str] | None = None
) -> Array:
    """Return a finite float64 copy of a model parameter, of the given ``shape`` if there is one.

    A frame's columns are matched by name with the data's ``columns``. So is a pandas index that holds those names, as
    that of ``frame.mean()`` or ``frame.cov()`` does.
    """
    array = np.array(as_numbers(values, name), dtype=np.float64, order="C")
    if columns is not None:
        if names := column_names(values):
            array = array.take(_positions(names, list(columns), name), axis=1)
        if hasattr(values, "iloc") and set(values.index) == set(columns):
            array = array.take(_positions(list(values.index), list(columns), name), axis=0)
    if shape is not None and array.shape != shape:
        raise ValueError(f"The parameter '{name}' should have the shape of {shape}, but got {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return array

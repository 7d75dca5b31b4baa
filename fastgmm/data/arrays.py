"""Check that arrays have the shapes and values that a call needs, or say why not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arithmetic import all_finite
from ..core.covariance import CannotBeFitted
from ..core.stats import Array
from .conversion import as_numbers, from_frame
from .frames import column_names, column_titles, is_frame, pandas_index


def check_shape(shape: tuple[int, ...], min_rows: int = 1) -> None:
    """Refuse a shape that is not rows by columns."""
    if len(shape) != 2:
        advice = "X.reshape(-1, 1) for a single feature, X.reshape(1, -1) for a single sample"
        if len(shape) > 2:
            advice = (
                f"X.reshape(-1, {shape[-1]}) if the last axis holds the features, as the channels of an image do, "
                "or X.reshape(len(X), -1) if each entry along the first axis is one sample"
            )
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array of shape {shape} instead. Reshape your data to "
            f"(n_samples, n_features): {advice}."
        )
    if shape[0] < min_rows or shape[1] < 1:
        size, least, noun = (shape[0], min_rows, "sample") if shape[0] < min_rows else (shape[1], 1, "feature")
        raise CannotBeFitted(
            f"Found array with {size} {noun}(s) (shape={shape}) while a minimum of {least} is required."
        )


def as_matrix(X: Any, scalars: bool = False, min_rows: int = 1) -> tuple[Array, list[Any] | None]:
    """Return ``X`` as (n, d), and its columns' titles if it has any. With ``scalars``, shape (n,) is one column."""
    array, titles = from_frame(X, "X") if is_frame(X) else (as_numbers(X, "X"), column_titles(X))
    array = array[:, None] if scalars and array.ndim == 1 else array
    check_shape(array.shape, min_rows)
    return array, titles or None


def check_length(shape: tuple[int, ...], allowed: list[tuple[int | str, ...]], name: str) -> None:
    """Refuse a shape that is none of those ``allowed`` for values that go with the rows."""
    if shape not in allowed:
        shapes = " or ".join(map(str, allowed)).replace("'", "")
        raise ValueError(
            f"{name} must have length {allowed[0][0]}, one entry for each row of X: "
            f"its shape should be {shapes}, but is {shape}."
        )


def check_non_negative(values: Array, name: str) -> None:
    """Refuse negative, infinite and NaN entries."""
    if values.size and not (np.isfinite(lowest := values.min()) and np.isfinite(values.max())):
        raise ValueError(f"{name} contains NaN or infinity.")
    if values.size and lowest < 0:
        raise ValueError(f"Negative values in {name}: the lowest is {lowest}.")


def check_total_weight(total: float) -> None:
    """Refuse data in which nothing counts."""
    if not total > 0:
        raise CannotBeFitted("sample_weight is zero for every row; at least one weight must be non-zero.")


def column_order(found: Sequence[Any], wanted: Sequence[Any], what: str) -> list[int]:
    """Return where each of the ``wanted`` titles is among those ``found`` in ``what``."""
    found, wanted = list(found), list(wanted)
    if found == wanted:
        return list(range(len(found)))
    if set(found) != set(wanted) or not len(found) == len(wanted) == len(set(wanted)):
        raise ValueError(f"{what} has the columns {found}, but the columns of X are {wanted}.")
    return [found.index(title) for title in wanted]


def check_same_order(values: Any, name: str, means: Any) -> None:
    """Refuse a parameter whose pandas index lists the components in another order than that of ``means`` does."""
    found, wanted = pandas_index(values), pandas_index(means)
    if found is not None and wanted is not None and set(found) == set(wanted) and list(found) != list(wanted):
        raise ValueError(f"{name} has the index of means in another order. Pass {name}.loc[means.index].")


def as_parameter(
    values: Any, name: str, shape: tuple[int, ...] | None = None, columns: Sequence[str] | None = None
) -> Array:
    """Return a finite float64 copy of a model parameter, of the given ``shape`` if there is one.

    A frame's columns are matched by name with the data's ``columns``. So is a pandas index that holds those names, as
    that of ``frame.mean()`` or ``frame.cov()`` does, and so is each frame or Series in a list.
    """
    if columns is not None and isinstance(values, list | tuple) and any(hasattr(part, "iloc") for part in values):
        values = [as_parameter(part, name, columns=columns) for part in values]
    array = np.array(as_numbers(values, name), dtype=np.float64, order="C")
    if columns is not None:
        if names := column_names(values):
            array = array.take(column_order(names, columns, f"The parameter '{name}'"), axis=1)
        if hasattr(values, "iloc") and set(values.index) == set(columns):
            array = array.take(column_order(values.index, columns, f"The index of '{name}'"), axis=0)
    if shape is not None and array.shape != shape:
        raise ValueError(f"The parameter '{name}' should have the shape of {shape}, but got {array.shape}")
    if not all_finite(array):
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return array

"""Read and check what travels with the rows: weights, labels, errors and so on. `core.rows.Rows` declares each."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from numbers import Number
from typing import Any, Generic, TypeVar

import numpy as np

from ..core.rows import ROW_COLUMNS, RowColumn, Rows
from ..core.scatter import FULL
from ..core.stats import Array
from .arrays import check_length, check_non_negative
from .conversion import as_numbers, read_slice
from .frames import ColumnNames, IndexComparison, pandas_index
from .labels import as_labels, join

T = TypeVar("T")

FIELDS = {column.argument: name for name, column in ROW_COLUMNS.items()}
"""The field of `Rows` for each argument."""

TOLERANCE = 1e-6
"""How far rounding may have taken a correlation matrix from symmetry, or an eigenvalue below zero."""


def length(values: Any) -> int:
    """As ``len``, which Zarr arrays lack, but 1 for a scalar, whose shape is then refused by whatever reads it."""
    if hasattr(values, "shape"):
        return values.shape[0] if values.shape else 1
    return len(values) if hasattr(values, "__len__") else 1


def is_constant(values: Any) -> bool:
    """Whether a column is given in the same way for every block: as a number, or as the name of a frame's column."""
    return isinstance(values, str | Number | ColumnNames) or getattr(values, "shape", None) == ()


def _converted(name: str, values: Any) -> Array:
    column = ROW_COLUMNS[name]
    if column.holds == "labels":
        return as_labels(values, column.argument, column.times)
    return as_numbers(values, column.argument)


def _allowed_shapes(column: RowColumn, array: Array, n_rows: int, n_features: int) -> list[tuple[int | str, ...]]:
    if column.shapes == ("",):
        return [(n_rows,)]
    found = dict(zip(column.axes(array) or "", array.shape[1:], strict=False))
    sizes: dict[str, int | str] = {"d": n_features, "K": found.get("K") or "K"}
    return [(n_rows, *(sizes[axis] for axis in shape)) for shape in column.shapes]


def read_row_column(name: str, values: Any, n_rows: int, n_features: int, index: Any = None) -> Array:
    """Validate the ``values`` of a column for rows with this pandas ``index``. A single number serves every row."""
    column, array = ROW_COLUMNS[name], _converted(name, values)
    if array.ndim == 0 and column.holds != "labels" and "K" not in column.shapes[0]:
        array = np.broadcast_to(array, (n_rows, *[n_features] * len(column.shapes[0])))
    if array.ndim == n_features == 1 and column.shapes[0] == "d":
        array = array[:, None]
    check_length(array.shape, _allowed_shapes(column, array, n_rows, n_features), column.argument)
    if column.holds == "non-negative numbers":
        check_non_negative(array, column.argument)
    if index is not None:
        comparison = IndexComparison(column.argument)
        comparison.add(index, pandas_index(values))
        comparison.check()
    return array


class Collector(Generic[T]):
    """Pieces to be joined end to end. It joins them in batches, since a tiny piece takes far more than its values."""

    BATCH = 256

    def __init__(self, join: Callable[[list[T]], T]) -> None:
        self._join = join
        self._batches: list[T] = []
        self._pieces: list[T] = []

    def append(self, piece: T) -> None:
        """Add the next piece."""
        self._pieces.append(piece)
        if len(self._pieces) == self.BATCH:
            self._batches.append(self._join(self._pieces))
            self._pieces = []

    def joined(self) -> T:
        """Return all the pieces as one."""
        return self._join(self._batches + self._pieces)


class Cursor:
    """One pass over a column that is stored apart from the rows: an array, or a function's blocks of any lengths."""

    def __init__(self, name: str, values: Any, n_rows: int | None) -> None:
        self._name, self._argument, self._position = name, ROW_COLUMNS[name].argument, 0
        if isinstance(values, Iterator):
            raise TypeError(
                f"{self._argument} is a one-shot iterator. Pass an array, or a function that returns fresh blocks."
            )
        if n_rows is not None and hasattr(values, "shape"):
            check_length(values.shape, [(n_rows, *values.shape[1:])], self._argument)
        self._blocks, self._block = (iter(values()), ()) if callable(values) else (iter(()), values)
        self._indexes = IndexComparison(self._argument)

    def _available(self) -> int:
        while length(self._block) == self._position and (block := next(self._blocks, None)) is not None:
            if is_constant(block):
                raise ValueError(f"The function given as {self._argument} must yield arrays, but it yielded {block!r}.")
            self._block, self._position = block, 0
        return length(self._block) - self._position

    def take(self, count: int, index: Any) -> Array:
        """Return a copy of the values for the next ``count`` rows, whose pandas ``index`` may be None."""
        pieces, taken = Collector[Array](join if ROW_COLUMNS[self._name].holds == "labels" else np.concatenate), 0
        while taken < count:
            if not (size := min(count - taken, self._available())):
                raise ValueError(f"{self._argument} has the wrong length: it is shorter than X.")
            piece = read_slice(self._block, slice(self._position, self._position + size))
            if index is not None:
                self._indexes.add(index[taken : taken + size], pandas_index(piece))
            pieces.append(_converted(self._name, piece).copy())
            self._position, taken = self._position + size, taken + size
        return pieces.joined()

    def finish(self) -> None:
        """When the rows have ended, refuse values that are left over or that came in another order."""
        if self._available():
            raise ValueError(f"{self._argument} has the wrong length: it is longer than X.")
        self._indexes.check()


def _indefinite(correlations: Array) -> Array:
    """Mark the matrices that have a negative eigenvalue."""
    with suppress(np.linalg.LinAlgError):  # far quicker than eigenvalues, but it does not say which matrix fails
        np.linalg.cholesky(FULL.add_to_diagonal(correlations, np.array(TOLERANCE)))
        return np.zeros(len(correlations), bool)
    return np.linalg.eigvalsh(correlations)[:, 0] < -TOLERANCE


@np.errstate(all="ignore")
def _check_errors(block: Rows, _: slice) -> int:
    def refuse(flagged: Array, problem: str) -> None:
        if flagged.any():
            row = int(flagged.reshape(len(block), -1).any(1).argmax())
            raise ValueError(
                f"error_covariance of row {block.numbers_of(slice(row, row + 1))[0]} (counting from 0) {problem}."
            )

    errors, used = np.asarray(block.errors, np.float64), ~np.isnan(block.X)
    if block.weights is not None:  # `Dataset.counted` leaves these rows out
        used &= ((block.weights > 0) | np.isfinite(errors).reshape(len(block), -1).all(1))[:, None]
    matrices = errors.ndim == 3
    errors = errors if used.all() else np.where(FULL.outer(used, used) if matrices else used, errors, 0)
    refuse(
        ~np.isfinite(errors), "has NaN or infinity for an observed value. Give it an error, or make the value missing"
    )
    variances = FULL.diagonal(errors) if matrices else errors
    refuse(variances < 0, "is not positive semidefinite: it has a negative variance")
    if matrices:
        deviations = np.sqrt(variances)
        # Beside a variance of zero, any covariance becomes an impossible correlation.
        correlations = np.where(errors == 0, 0, errors / FULL.outer(deviations, deviations)).clip(-2, 2)
        refuse(np.abs(correlations - correlations.mT) > 10 * TOLERANCE, "is not symmetric")
        refuse(_indefinite(correlations), "is not positive semidefinite: its correlations are impossible")
    return 0


def with_checked_errors(rows: Rows) -> Rows:
    """Return the rows, or name one whose errors are no covariance. Those of missing values may be anything."""
    if rows.errors is not None:
        rows.fold(_check_errors, 200 * rows.errors[0].size)
    return rows

"""A data set is rows that can be visited any number of times, a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..core.arithmetic import hash_rows, scramble
from ..core.covariance import CannotBeFitted
from ..core.device import DeviceArray
from ..core.rows import ROW_COLUMNS, SINGLE, Rows, float_type
from ..core.runtime import lazy
from ..core.stats import Array
from .arrays import as_matrix, column_order
from .frames import as_names, pandas_index, split_columns
from .labels import join
from .row_columns import read_row_column

ANSWER_ROWS = 2**18
"""The most rows in a piece of a block-by-block answer."""

HUGE = 1e15
"""A value beyond this size may overflow when squared, and zero times infinity is NaN."""


@dataclass(frozen=True)
class Reading:
    """How a call reads its data."""

    n_jobs: int | None = None
    missing: bool = False  # NaN means missing
    scalars: bool = False  # shape (n,) is one column
    backend: str = "numba"  # these two decide whether a tensor is left where it is, or read into NumPy
    device: str | None = "cpu"

    def rows(self, X: Any, row_columns: dict[str, Any], min_rows: int = 0) -> Rows:
        """Validate one block, and what travels with its rows. A string stands for the column of ``X`` that it names."""
        X, row_columns = split_columns(X, row_columns)
        matrix, titles = as_matrix(X, self.scalars, min_rows)
        arrays: dict[str, Any] = {}
        for name, values in row_columns.items():
            arrays[name] = read_row_column(name, values, len(matrix), matrix.shape[1], pandas_index(X))
        return Rows(matrix, **arrays, missing=self.missing, n_jobs=self.n_jobs, feature_names=titles)


@dataclass(frozen=True)
class Schema:
    """What all the blocks of a data set share."""

    titles: list[Any]  # of the features; their positions, if they have none
    dtype: np.dtype  # of results
    row_columns: frozenset[str]

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Return the schema of a first block."""
        titles = list(rows.feature_names or range(rows.n_features))
        return cls(titles, float_type(rows.X.dtype), frozenset(rows.row_columns()))

    def conform(self, rows: Rows) -> Rows:
        """Return a later block with its columns in the order of the first, or refuse it."""
        if rows.n_features != len(self.titles):
            raise ValueError(
                f"The source changed shape: its number of columns went from {len(self.titles)} to {rows.n_features}."
            )
        if differing := self.row_columns ^ rows.row_columns().keys():
            argument = ROW_COLUMNS[min(differing)].argument
            raise ValueError(f"The source changed shape: some of its blocks have {argument}, and others do not.")
        if (titles := list(rows.feature_names or range(rows.n_features))) != self.titles:
            order = column_order(titles, self.titles, "A block of the source")
            if rows.errors is not None:
                raise ValueError("The source's columns change their order, so that of error_covariance is ambiguous.")
            rows = replace(rows, X=rows.X[:, order], feature_names=self.titles)
        if self.dtype == SINGLE and float_type(rows.X.dtype) != SINGLE:
            with np.errstate(over="ignore"):
                single = rows.X.astype(SINGLE)
            if not np.array_equal(single, rows.X, equal_nan=True):
                raise ValueError(
                    f"The source starts as float32, which would round its later values of {rows.X.dtype}. "
                    "Give all its blocks one type, with astype."
                )
        return rows


class Dataset(ABC):
    """Rows from anywhere. Results of a job on each chunk merge with ``+``, in the order of the rows."""

    n_rows: Any  # an integer, which some sources count when it is first asked for
    device: str | None = None  # of the tensor that holds the rows, if one does
    _changes: tuple[Callable[[Rows], Rows], ...] = ()

    def __init__(self, schema: Schema, missing: bool, n_jobs: int | None) -> None:
        self.schema, self.missing, self.n_jobs = schema, missing, n_jobs
        self.n_features, self.dtype = len(schema.titles), schema.dtype
        self.has_errors = "errors" in schema.row_columns
        self.has_weights, self.has_labels = "weights" in schema.row_columns, "labels" in schema.row_columns

    @lazy
    def columns(self) -> list[str] | None:
        """The names of the features, if they have any."""
        return as_names(self.schema.titles)

    @abstractmethod
    def _chunks(self) -> Iterator[Rows]:
        """Yield the rows in order."""

    def chunks(self) -> Iterator[Rows]:
        """Yield the rows in order, in pieces short enough that a result for each row and component fits in memory."""
        for rows in self._chunks():
            yield from cut(rows, ANSWER_ROWS)

    @abstractmethod
    def fold(self, job: Callable[[Rows], Any]) -> Any:
        """Return the sum of ``job(chunk)``."""

    def map(self, job: Callable[[Rows], Array], shape: tuple[int, ...], dtype: Any, offsets: bool = False) -> Any:
        """Return ``job(chunk)`` for all rows. Each row's result has this ``shape`` and ``dtype``.

        A job that reads a chunk's ``offset`` must ask for ``offsets``: a lazy answer may have to count rows for them.
        """
        parts = self.fold(lambda rows: [job(rows)])
        return self.for_caller(parts[0] if len(parts) == 1 else np.concatenate(parts))

    def for_caller(self, answers: Array) -> Any:
        """Return answers for the rows as the caller gets them: those for a tensor as one, on its device."""
        return answers

    def changed(self, change: Callable[[Rows], Rows]) -> Self:
        """Return the data set with ``change`` applied to each chunk, after any earlier changes. It keeps every row."""
        other = copy(self)
        other._changes = (*self._changes, change)
        return other

    def reweighted(self, factors: Callable[[Rows], Array]) -> Self:
        """Return the data set with the weights of each chunk's rows multiplied by its ``factors``."""

        def multiply(rows: Rows) -> Rows:
            return replace(rows, weights=factors(rows) * (1 if rows.weights is None else rows.weights))

        other = self.changed(multiply)
        other.has_weights = True
        return other

    def without_labels(self) -> Self:
        """Return the data set without any labels that came with its rows."""
        return self.changed(lambda rows: replace(rows, labels=None)) if self.has_labels else self

    def counted(self) -> Self:
        """Return the data set without the rows that count for nothing and could harm a fit.

        Those are rows with no observed value, and rows of weight zero that hold NaN, infinity or a huge value. Other
        rows of weight zero stay. Answers row by row must come from the original, since positions may have changed.
        """
        return self._filtered(_counted_rows) if self.has_weights or self.missing else self

    @abstractmethod
    def _filtered(self, keep: Callable[[Rows], Rows]) -> Self:
        """As `changed`, but ``keep`` may leave rows out."""

    def rows_at(self, each: list[Array]) -> list[Rows]:
        """Bring into memory the rows at ``each`` of some arrays of sorted positions."""

        def pick(rows: Rows, positions: Array) -> Rows:
            first, last = np.searchsorted(positions, [rows.offset, rows.offset + len(rows)])
            return rows.take(positions[first:last] - rows.offset)

        picked = self.fold(lambda rows: [[pick(rows, positions) for positions in each]])
        return [concatenate(list(pieces)) for pieces in zip(*picked, strict=True)]


def _counted_rows(rows: Rows) -> Rows:
    """Return what `Dataset.counted` keeps of a chunk."""

    def are_harmful(block: Rows, _: slice) -> list[Array]:
        sizes = np.abs(block.X, dtype=np.promote_types(block.X.dtype, np.float32))
        harmful = (sizes > HUGE).any(1) if block.missing else ~(sizes <= HUGE).all(1)
        if block.errors is not None:
            harmful |= ~np.isfinite(block.errors).all(tuple(range(1, block.errors.ndim)))
        return [harmful]

    if not rows.missing and (rows.weights is None or rows.weights.all()):
        return rows
    dropped = np.zeros(len(rows), bool)
    if rows.weights is not None and (suspects := np.flatnonzero(rows.weights == 0)).size:
        dropped[suspects] = np.concatenate(replace(rows, index=suspects).fold(are_harmful, rows.n_features))
    if rows.missing:  # the passes need this scan too
        positions, observed = rows.incomplete
        dropped[positions[~observed.any(1)]] = True
    if not dropped.any():
        return rows
    return replace(rows.take(np.flatnonzero(~dropped), stay=True), n_jobs=rows.n_jobs, offset=rows.offset)


def check_some_remain(n_rows: int) -> None:
    """Refuse data of which `Dataset.counted` leaves nothing."""
    if not n_rows:
        raise CannotBeFitted(
            "No row counts: X has no observed value, or sample_weight is zero for every row that has one."
        )


def apply_changes(changes: tuple[Callable[[Rows], Rows], ...], rows: Rows) -> Rows:
    """Apply each change in turn, as long as any rows are left."""
    for change in changes:
        rows = change(rows) if len(rows) else rows
    return rows


def cut(rows: Rows, size: int) -> Iterator[Rows]:
    """Yield views of at most ``size`` rows."""
    if len(rows) <= size:
        yield rows
        return
    for start in range(0, len(rows), size):
        yield replace(rows.take(slice(start, start + size)), n_jobs=rows.n_jobs, offset=rows.offset + start)


def concatenate(parts: list[Rows]) -> Rows:
    """Join chunks end to end."""
    if len(parts) == 1:
        return parts[0]
    joined: dict[str, Any] = {"X": np.concatenate([part.X for part in parts])}
    for name in parts[0].row_columns():
        joiner = join if ROW_COLUMNS[name].holds == "labels" else np.concatenate
        joined[name] = joiner([getattr(part, name) for part in parts])
    if parts[0].row_numbers is not None:
        joined["row_numbers"] = np.concatenate([part.numbers_of(np.arange(len(part))) for part in parts])
    return replace(parts[0], **joined)


class InMemory(Dataset):
    """One chunk. Give its ``schema`` if that is known."""

    def __init__(self, rows: Rows, schema: Schema | None = None) -> None:
        super().__init__(schema or Schema.of(rows), rows.missing, rows.n_jobs)
        self.rows, self.n_rows = rows, len(rows)
        if isinstance(rows.X, DeviceArray):
            self.device = str(rows.X.tensor.device)

    def _chunks(self) -> Iterator[Rows]:
        yield self.rows

    def fold(self, job: Callable[[Rows], Any]) -> Any:
        return job(self.rows)

    def for_caller(self, answers: Array) -> Any:
        return self.rows.X.for_caller(answers) if isinstance(self.rows.X, DeviceArray) else answers

    def changed(self, change: Callable[[Rows], Rows]) -> Self:
        return type(self)(change(self.rows))

    def _filtered(self, keep: Callable[[Rows], Rows]) -> Self:
        check_some_remain(len(rows := keep(self.rows)))
        return self if rows is self.rows else type(self)(rows)


def fingerprint(data: Dataset) -> str:
    """Return a checksum of each row's position, values and other numbers. It does not depend on the chunks."""

    def job(rows: Rows) -> int:
        def task(block: Rows, span: slice) -> int:
            hashes = scramble(np.arange(span.start, span.stop, dtype=np.uint64) + rows.offset)
            for part, values in enumerate(getattr(block, name) for name in ("X", *ROW_COLUMNS)):
                if values is not None:
                    words = values.reshape(len(block), -1).astype(np.float64).view(np.uint64)
                    hashes = scramble(hashes + hash_rows(words, part))
            return int(hashes.sum())

        return rows.fold(task, 5 * rows.n_features)

    return f"{data.fold(job) % 2**64:016x}"

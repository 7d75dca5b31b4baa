"""Rows in memory, and the one place that cuts them into blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from itertools import accumulate, chain, pairwise, starmap
from typing import Annotated, Any, Literal, NoReturn, cast, get_type_hints

import numpy as np

from .covariance import CannotBeFitted
from .device import DeviceArray
from .runtime import lazy
from .stats import Array
from .threads import ordered_sum

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

GRAIN = 384
"""Block edges are multiples of this many rows."""

SHORTEST, LONGEST = 3e5, 5e7  # nanoseconds of work in a block: worth a thread, yet quick to interrupt
LARGEST = 2**20  # numbers in a block, which bounds the memory that converting one takes

COMMON = 1024
"""The rows that make a pattern of missing values worth a pass of its own."""


@lru_cache(maxsize=64)
def block_spans(
    n_rows: int, n_features: int, cost: float, result_size: int = 0, grain: int = GRAIN, shortest: float = SHORTEST
) -> tuple[slice, ...]:
    """Return the rows of each block, from the data's shape and the rough nanoseconds that one row costs.

    Blocks grow as the square root of the work, which balances their overhead against sharing among many threads. That
    overhead includes clearing and adding a result of ``result_size`` numbers. The last blocks shrink by halves, so
    that no thread is left idle for long.
    """
    work, overhead = n_rows * cost, 6e4 + 2 * result_size
    count = max(work / min(max(math.sqrt(work * overhead), shortest), LONGEST), n_rows * n_features / LARGEST)
    sizes = [1.0] * (1 if count < 1.5 else 2 * round(count / 2))  # in whole blocks
    whole = n_rows / len(sizes)
    while len(sizes) > 1 and sizes[-1] > 1 / 8 and sizes[-1] / 2 * whole * cost > max(shortest, 4 * overhead):
        sizes[-2:] = [sizes[-1] / 2] * 4
    ends = {min(n_rows, grain * math.ceil(end * whole / grain)) for end in accumulate(sizes[:-1])}
    edges = sorted({0, *ends, n_rows})
    return tuple(starmap(slice, pairwise(edges)))


def float_type(dtype: np.dtype) -> np.dtype:
    """Return the type of results for data of ``dtype``: float32 stays float32, and everything else is float64."""
    return SINGLE if dtype.kind == "f" and dtype.itemsize == 4 else DOUBLE


def _flagged_rows(flags: Array) -> Array:
    """Return ``flatnonzero(flags.any(1))``, which is slow on short rows."""
    if (d := flags.shape[1]) in (1, 2, 4, 8) and flags.flags.c_contiguous:  # a row is one integer
        return np.flatnonzero(flags.view(f"u{d}") != 0)
    found = np.flatnonzero(flags) // d
    is_first = np.ones(len(found), bool)
    is_first[1:] = found[1:] != found[:-1]
    return found[is_first]


def raise_overflow() -> NoReturn:
    """Report finite data whose squares are not."""
    raise CannotBeFitted(
        "The data are too large for float64: a variance, or a row's distance to every component, overflows. "
        "Rescale the columns, or remove fill values."
    )


@dataclass(frozen=True)
class RowColumn:
    """Describes values that travel with the rows, one entry for each row, such as their weights."""

    argument: str  # its name in public calls, and in the dicts that a source yields
    holds: Literal["labels", "numbers", "non-negative numbers"]
    equal_rows: Literal["add", "must match"]  # how rows with the same features can merge into one
    # The shapes that an entry may have, with a letter for each axis: "" is a scalar, and "dd" is (d, d). An axis "d"
    # runs over the features, and is cut down with them. An axis "K" may have any length.
    shapes: tuple[str, ...] = ("",)
    times: bool = False  # whether its labels may be dates, times or durations

    def axes(self, values: Array) -> str | None:
        """Return the letters for the axes of ``values`` after the first, or None if no shape has that many."""
        return next((shape for shape in self.shapes if len(shape) == values.ndim - 1), None)


@dataclass(frozen=True, eq=False)
class Rows:
    """A matrix of any real dtype and layout, with the named columns that travel with its rows.

    ``index`` and ``columns`` restrict it without a copy; the rows are gathered a block at a time.
    ``X`` may be a `DeviceArray`. The other columns are on the host, and so is whatever `fold` or integers take of it.
    """

    X: Array

    # The table of what travels with a row. A new entry is read from every source, validated, cut, joined and sampled.
    weights: Annotated[Array | None, RowColumn("sample_weight", "non-negative numbers", equal_rows="add")] = None
    labels: Annotated[Array | None, RowColumn("labels", "labels", equal_rows="must match")] = None
    resp: Annotated[Array | None, RowColumn("resp", "non-negative numbers", "must match", shapes=("K",))] = None
    groups: Annotated[Array | None, RowColumn("groups", "labels", equal_rows="must match", times=True)] = None
    errors: Annotated[Array | None, RowColumn("error_covariance", "numbers", "must match", shapes=("d", "dd"))] = None

    _: KW_ONLY
    missing: bool = False  # NaN means missing
    n_jobs: int | None = 1
    offset: int = 0  # where these rows begin in their data set
    index: Array | None = None
    columns: Array | None = None
    feature_names: Sequence[Any] | None = None  # of the columns of X
    row_numbers: range | Array | None = None  # of the rows of X in the caller's data, for errors; None counts from 0

    def __len__(self) -> int:
        return len(self.X if self.index is None else self.index)

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.X.shape[1] if self.columns is None else len(self.columns)

    @lazy
    def weight(self) -> float:
        """The total weight of the rows."""
        if self.weights is None:
            return float(len(self))
        return float((self.weights if self.index is None else self.weights[self.index]).sum(dtype=np.float64))

    @property
    def modest_weights(self) -> bool:
        """Whether float32 can hold the weights, and their products with squares."""
        return self.weights is None or 1e-10 < self.weight / len(self) < 1e10

    @lazy
    def _contiguous(self) -> bool:
        return not isinstance(self.X, DeviceArray) and self.X.flags.c_contiguous and self.X.flags.aligned

    def on_host(self) -> Rows:
        """Return these rows with ``X`` as a NumPy array."""
        return replace(self, X=np.asarray(self.X)) if isinstance(self.X, DeviceArray) else self

    @lazy
    def is_plain(self) -> bool:
        """Whether these are all of ``X``, with no value missing, and with nothing but weights beside them."""
        whole = self.index is None and self.columns is None
        return whole and not self.missing and self.row_columns().keys() <= {"weights"}

    @lazy
    def doubles(self) -> tuple[Array, Array | None]:
        """``X`` and the weights as contiguous float64, which may be copies."""
        if self.X.dtype == DOUBLE and self.X.flags.c_contiguous and self.X.flags.aligned:
            X = self.X
        else:
            with np.errstate(over="ignore"):
                X = self.X.astype(DOUBLE, order="C")
        return X, None if self.weights is None else self.weights.astype(DOUBLE, order="C")

    def row_columns(self) -> dict[str, Any]:
        """Return the columns that travel with these rows, by field name."""
        return {name: values for name in ROW_COLUMNS if (values := getattr(self, name)) is not None}

    def numbers_of(self, which: slice | Array) -> range | Array:
        """Return the position in the caller's data of some rows of ``X``, given by a slice or by integers."""
        if self.row_numbers is None and not isinstance(which, slice):
            return np.array(which)
        numbers = range(len(self.X)) if self.row_numbers is None else self.row_numbers
        if isinstance(numbers, range) and not isinstance(which, slice):
            return numbers.start + numbers.step * np.asarray(which)
        return cast("range | Array", numbers[which])

    def take(self, which: slice | Array, stay: bool = False) -> Rows:
        """Return some of the rows, given by a slice or by integers, as plain arrays for one thread.

        Those that integers take from a device come to the host, unless they are to ``stay``.
        """
        which = which if self.index is None else self.index[which]
        if stay and isinstance(self.X, DeviceArray):
            X = self.X.subset(which)
        else:  # ndarray.take is the fastest gather, but it would first copy a whole array that is not contiguous
            X = self.X.take(which, axis=0) if not isinstance(which, slice) and self._contiguous else self.X[which]
        taken, names = {name: values[which] for name, values in self.row_columns().items()}, self.feature_names
        if self.columns is not None:
            X, names = X[:, self.columns], [names[j] if names else j for j in self.columns.tolist()]
            for name, values in taken.items():
                for axis, letter in enumerate(ROW_COLUMNS[name].axes(values) or "", 1):
                    if letter == "d":
                        taken[name] = taken[name].take(self.columns, axis)
        return Rows(X, **taken, missing=self.missing, feature_names=names, row_numbers=self.numbers_of(which))

    def block(self, span: slice) -> Rows:
        """Return consecutive rows without copying any: they keep their part of an ``index``."""
        return self.take(span) if self.index is None else replace(self, index=self.index[span])

    def bits(self) -> Array:
        """Return what must be equal for rows to merge, as (n, w) 64-bit words: ``X``, and columns that must match."""
        matched = [values for name, values in self.row_columns().items() if ROW_COLUMNS[name].equal_rows != "add"]
        parts = [np.ascontiguousarray(values).reshape(len(self), -1).view(np.uint8) for values in (self.X, *matched)]
        n_bytes = sum(part.shape[1] for part in parts)
        if len(parts) == 1 and n_bytes % 8 == 0:
            return parts[0].view(np.uint64)
        padded = np.zeros((len(self), 8 * math.ceil(n_bytes / 8)), np.uint8)
        if n_bytes < 8:  # NumPy copies long columns far faster than short rows
            for j, column in enumerate(chain.from_iterable(part.T for part in parts)):
                padded[:, j] = column
        else:
            np.concatenate(parts, axis=1, out=padded[:, :n_bytes])
        return padded.view(np.uint64)

    def fold(
        self,
        task: Callable[[Rows, slice], Any],
        cost: float,
        gather: bool = True,
        result_size: int = 0,
        grain: int = GRAIN,
    ) -> Any:
        """Add up ``task(block, span)`` over the blocks in order. ``cost`` is the rough nanoseconds for one row.

        Blocks are plain arrays, unless ``gather`` is false: then they keep their part of the ``index``. Their edges
        are multiples of ``grain``.
        """
        spans = block_spans(len(self), self.n_features, cost, result_size, grain)
        if len(spans) == 1 and self.index is None and self.columns is None:
            return task(self.on_host(), spans[0])

        def run(span: slice) -> Any:
            return task(self.take(span).on_host() if gather else self.block(span), span)

        return ordered_sum(run, spans, self.n_jobs)

    def _locate(self, flagged: Array) -> str:
        """Say where the first flagged entry of ``X`` is in the caller's data."""
        row, column = divmod(int(flagged.argmax()), flagged.shape[1])
        name = self.feature_names[column] if self.feature_names else column
        return f"in row {self.numbers_of(slice(row, row + 1))[0]} (counting from 0), column {name!r}"

    def check_finite(self) -> None:
        """Raise if a value is infinite, or NaN where missing values are not allowed."""

        def check(block: Rows, _: slice) -> int:
            with np.errstate(over="ignore"):
                values = block.X.astype(np.float64, copy=False)
            if not self.missing and (flagged := np.isnan(values)).any():
                raise CannotBeFitted(
                    f"Input X contains NaN (or a masked or null entry) {block._locate(flagged)}. Drop such rows, or "
                    'treat NaN as a missing value: give missing="marginalize" to GaussianMixture, select, the detector '
                    "or the classifier, or to set_params of a fitted mixture. "
                    "from_labels and cluster_stats cannot take missing values; use fit(X, labels=labels) instead."
                )
            if (flagged := np.isinf(values)).any():
                raise CannotBeFitted(
                    f"Input X contains infinity or a value too large for dtype('float64') {block._locate(flagged)}."
                )
            return 0

        self.fold(check, self.n_features)

    @lazy
    def incomplete(self) -> tuple[Array, Array]:
        """The positions of the rows that hold NaN, and for each the columns that it observes, packed as bits."""
        d, n_bytes = self.n_features, -(-self.n_features // 8)

        def scan(block: Rows, span: slice) -> list[tuple[Array, Array]]:
            found = _flagged_rows(missing := np.isnan(block.X))
            observed = np.zeros((len(found), 8 * n_bytes), bool)  # packing short rows one by one is slow
            observed[:, :d] = ~(missing.take(found, 0) if missing.flags.c_contiguous else missing[found])
            return [(found + span.start, np.packbits(observed).reshape(-1, n_bytes))]

        positions, keys = map(np.concatenate, zip(*self.fold(scan, d / 2), strict=True))
        return positions, keys

    def patterns(self, fewest: int = 0) -> list[Rows]:
        """Group the rows by which values they have: each group has an ``index`` and its observed ``columns``.

        The complete rows come first, and keep ``columns=None``. Given ``fewest``, the patterns with fewer rows than
        that, or with nothing observed, stay together in a last group, which alone is still marked ``missing``.
        """
        incomplete, keys = self.incomplete
        if not len(incomplete):
            return [replace(self, missing=False)]
        order = np.lexsort(keys.T)
        index, keys = incomplete[order], keys.take(order, 0)
        edges = np.flatnonzero(np.concatenate([[True], (keys[1:] != keys[:-1]).any(1), [True]]))
        sizes = edges[1:] - edges[:-1]
        common = (sizes >= fewest) & (keys[edges[:-1]].any(1) | (fewest == 0))
        groups = [
            replace(self, missing=False, index=index[start:stop], columns=np.unpackbits(keys[start]).nonzero()[0])
            for start, stop in zip(edges[:-1][common], edges[1:][common], strict=True)
        ]
        complete = replace(self, missing=False, index=np.delete(np.arange(len(self)), incomplete))
        rare = replace(self, index=index[np.repeat(~common, sizes)])
        return [group for group in (complete, *groups, rare) if len(group)]

    @lazy
    def common_patterns(self) -> list[Rows]:
        """The `patterns`, with a group for each that is `COMMON`."""
        if len(self) < COMMON and self.index is None and self.columns is None:
            return [self if np.isnan(self.X).any() else replace(self, missing=False)]
        return self.patterns(fewest=COMMON)

    def unflagged(self) -> Rows:
        """Return the rows without their flag for missing values, if they have none after all."""
        return self.common_patterns[0] if self.missing and not len(self.incomplete[0]) else self


ROW_COLUMNS: dict[str, RowColumn] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Rows, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}
"""What can travel with a row, by the name of its field in `Rows`."""

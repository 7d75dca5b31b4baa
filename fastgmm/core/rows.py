"""Rows in memory, and the one place that cuts them into blocks."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, pairwise, starmap
from typing import Any, NoReturn

import numpy as np

from .lazy import lazy
from .stats import Array
from .threads import ordered_sum

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

GRAIN = 384
"""Block edges are multiples of this many rows."""

SHORTEST, LONGEST = 3e5, 5e7  # nanoseconds of work in a block: worth a thread, yet quick to interrupt
LARGEST = 2**20  # numbers in a block, which bounds the memory that converting one takes


@lru_cache(maxsize=64)
def block_spans(n_rows: int, n_features: int, cost: float, result_size: int = 0) -> tuple[slice, ...]:
    """Return the rows of each block, from the data's shape and the rough nanoseconds that one row costs.

    Blocks grow as the square root of the work, which balances their overhead against sharing among many threads. That
    overhead includes clearing and adding a result of ``result_size`` numbers. The last blocks shrink by halves, so
    that no thread is left idle for long.
    """
    work, overhead = n_rows * cost, 6e4 + 2 * result_size
    count = max(work / min(max(math.sqrt(work * overhead), SHORTEST), LONGEST), n_rows * n_features / LARGEST)
    shares = [1.0] * (1 if count < 1.5 else 2 * round(count / 2))
    whole = n_rows / len(shares)
    while len(shares) > 1 and shares[-1] > 1 / 8 and shares[-1] / 2 * whole * cost > max(SHORTEST, 4 * overhead):
        shares[-2:] = [shares[-1] / 2] * 4
    ends = {min(n_rows, GRAIN * math.ceil(end * whole / GRAIN)) for end in accumulate(shares[:-1])}
    edges = sorted({0, *ends, n_rows})
    return tuple(starmap(slice, pairwise(edges)))


def float_type(dtype: np.dtype) -> np.dtype:
    """Return the type of results for data of ``dtype``: float32 stays float32, and everything else is float64."""
    return SINGLE if dtype.kind == "f" and dtype.itemsize == 4 else DOUBLE


def raise_overflow() -> NoReturn:
    """Report finite data whose squares are not."""
    raise ValueError(
        "The data are too large for float64: a variance, or a row's distance to every component, overflows. "
        "Rescale the columns, or remove fill values."
    )


@dataclass(frozen=True, eq=False)
class Rows:
    """A matrix of any real dtype and layout, with the weights and labels that go with its rows.

    ``index`` and ``columns`` restrict it without a copy; the rows are gathered a block at a time.
    """

    X: Array
    weights: Array | None = None
    labels: Array | None = None
    missing: bool = False  # NaN means missing
    n_jobs: int | None = 1
    offset: int = 0  # where these rows begin in their data set
    index: Array | None = None
    columns: Array | None = None

    def __len__(self) -> int:
        return len(self.X if self.index is None else self.index)

    @lazy
    def n_features(self) -> int:
        """The number of columns."""
        return self.X.shape[1] if self.columns is None else len(self.columns)

    @lazy
    def weight(self) -> float:
        """The total weight of the rows."""
        if self.weights is None:
            return float(len(self))
        return float((self.weights if self.index is None else self.weights[self.index]).sum(dtype=np.float64))

    @lazy
    def modest_weights(self) -> bool:
        """Whether float32 can hold the weights, and their products with squares."""
        return self.weights is None or 1e-10 < self.weight / len(self) < 1e10

    @lazy
    def _contiguous(self) -> bool:
        return self.X.flags.c_contiguous and self.X.flags.aligned

    def take(self, which: slice | Array) -> Rows:
        """Return some of the rows, as plain arrays for one thread."""
        which = which if self.index is None else self.index[which]
        # ndarray.take is the fastest gather, but it would first copy a whole array that is not contiguous.
        X = self.X.take(which, axis=0) if not isinstance(which, slice) and self._contiguous else self.X[which]
        weights, labels = (None if values is None else values[which] for values in (self.weights, self.labels))
        return Rows(X if self.columns is None else X[:, self.columns], weights, labels, self.missing)

    def fold(self, task: Callable[[Rows, slice], Any], cost: float, gather: bool = True, result_size: int = 0) -> Any:
        """Add up ``task(block, span)`` over the blocks in order. ``cost`` is the rough nanoseconds for one row.

        Blocks are plain arrays, unless ``gather`` is false: then they keep their part of the ``index``.
        """
        spans = block_spans(len(self), self.n_features, cost, result_size)
        if len(spans) == 1 and self.index is None and self.columns is None:
            return task(self, spans[0])

        def run(span: slice) -> Any:
            return task(
                self.take(span) if gather or self.index is None else replace(self, index=self.index[span]), span
            )

        return ordered_sum(run, spans, self.n_jobs)

    def check_finite(self) -> None:
        """Raise if a value is infinite, or NaN where gaps are not allowed."""

        def check(block: Rows, _: slice) -> int:
            with np.errstate(over="ignore"):
                values = block.X.astype(np.float64, copy=False)
            if not self.missing and np.isnan(values).any():
                raise ValueError(
                    "Input X contains NaN (or masked, NA or NaT entries). Drop those rows, or treat them as missing "
                    'values: give missing="marginalize" to fastgmm.GaussianMixture or select. from_labels and '
                    "cluster_stats cannot take them even so; use fit(X, labels=labels) instead."
                )
            if np.isinf(values).any():
                raise ValueError("Input X contains infinity or a value too large for dtype('float64').")
            return 0

        self.fold(check, self.n_features)

    def patterns(self, fewest: int = 0) -> list[Rows]:
        """Group the rows by which values they have: each group has an ``index`` and its observed ``columns``.

        Given ``fewest``, patterns with fewer rows than that, or with nothing observed, stay in one group with gaps.
        """

        def scan(block: Rows, _: slice) -> list[tuple[Array, Array]]:
            missing = np.isnan(block.X)
            return [(incomplete := missing.any(1), np.packbits(~missing[incomplete], axis=1))]

        incomplete, keys = map(np.concatenate, zip(*self.fold(scan, 4 * self.n_features), strict=True))
        if not incomplete.any():
            return [replace(self, missing=False)]
        index = np.flatnonzero(incomplete)
        order = np.lexsort(keys.T)
        edges = np.flatnonzero(np.r_[True, np.diff(keys[order], axis=0).any(1), True])
        sizes = np.diff(edges)
        common = (sizes >= fewest) & (keys[order[edges[:-1]]].any(1) | (fewest == 0))
        groups = [
            replace(
                self,
                missing=False,
                index=index[order[start:stop]],
                columns=np.unpackbits(keys[order[start]]).nonzero()[0],
            )
            for start, stop in zip(edges[:-1][common], edges[1:][common], strict=True)
        ]
        complete = replace(self, missing=False, index=np.flatnonzero(~incomplete))
        rest = replace(self, index=index[order[np.repeat(~common, sizes)]])
        return [group for group in (complete, *groups, rest) if len(group)]

    @lazy
    def common_patterns(self) -> list[Rows]:
        """The `patterns` that have enough rows to repay a pass of their own."""
        return self.patterns(fewest=1024)

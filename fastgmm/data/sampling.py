"""What a data set amounts to: its number of observations, seeded samples of its rows, and its columns' ranges.

None of these depends on how the rows are cut into chunks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arithmetic import GOLDEN
from ..core.covariance import CannotBeFitted
from ..core.rows import Rows
from ..core.scatter import Array
from .arrays import check_total_weight
from .dataset import Dataset, InMemory, concatenate, cut

TIE_NUMBERS = 2**14
"""The chance of a tie is read from rows that hold about so many numbers."""


@dataclass(frozen=True)
class WeightTotals:
    """What is known of some rows' weights."""

    total: float
    norm: float  # the root of the sum of squares
    n_positive: int
    whole: bool  # whether all are whole numbers, and so counts

    @classmethod
    def of(cls, data: Dataset) -> WeightTotals:
        """Add up the weights of a data set."""
        if not data.has_weights:
            return cls(data.n_rows, math.sqrt(data.n_rows), data.n_rows, True)
        totals = data.fold(cls._of_chunk)
        check_total_weight(totals.total)
        return totals

    @classmethod
    def _of_chunk(cls, rows: Rows) -> WeightTotals:
        weights = np.asarray(rows.weights, np.float64)
        largest = weights.max(initial=0) or 1.0  # dividing by it keeps the squares in range
        whole = largest < 2**53 and bool((weights == np.rint(weights)).all())
        norm = largest * math.sqrt(np.square(weights / largest).sum())
        return cls(rows.weight, norm, int(np.count_nonzero(weights)), whole)

    def __add__(self, other: WeightTotals) -> WeightTotals:
        norm, whole = math.hypot(self.norm, other.norm), self.whole and other.whole
        return WeightTotals(self.total + other.total, norm, self.n_positive + other.n_positive, whole)

    @property
    def sample_size(self) -> float:
        """The total of counts, or else Kish's effective sample size, which no scaling of the weights changes."""
        return self.total if self.whole else (self.total / self.norm) ** 2


def without_heaps(weights: Array) -> Array:
    """Cut down the very heaviest weights. They may be heaps of equal rows, which say nothing of the others."""
    return np.minimum(weights, np.sort(weights)[max(len(weights) - 2 - len(weights) // 100, 0)], dtype=np.float64)


def occurrences(values: Array, counts: Array | None) -> Array:
    """Return how often each distinct value occurs."""
    if counts is None:
        return np.unique(values, return_counts=True)[1]
    return np.bincount(np.unique(values, return_inverse=True)[1], counts)


def chance_of_equal_rows(rows: Rows) -> float:
    """Return about the most that the chance can be that two independent draws of these rows are equal.

    It is that of a tie in the two finest columns, since any others may follow from those, as dummies do.
    """
    some = all_or_sample(InMemory(rows), TIE_NUMBERS // rows.n_features + 100, seed=1)
    ties = [np.square(occurrences(column, some.weights) / some.weight).sum() for column in some.X.T]
    return float(np.prod(sorted(ties)[:2]))


def check_frequencies(data: Dataset, what: str) -> None:
    """Refuse weights that are far too small to be numbers of observations, as normalised ones are."""
    if not data.has_weights:
        return
    totals = WeightTotals.of(data)
    if totals.n_positive > 1 and (totals.total <= 1 + 1e-6 or totals.total < totals.sample_size / 4):
        raise CannotBeFitted(
            f"{what} reads sample_weight as numbers of observations, but {totals.n_positive} rows have a total weight "
            f"of only {totals.total:.3g}. Scale the weights to add up to the number of observations behind them. For "
            f"importance weights that is the effective sample size, here {totals.sample_size:.4g}."
        )


def drop_weightless(rows: Rows) -> Rows:
    """Return the rows whose weight is not zero."""
    return rows if rows.weights is None or rows.weights.all() else rows.take(np.flatnonzero(rows.weights))


def everything(data: Dataset) -> Rows:
    """Return all the rows, on the host."""
    return concatenate(data.fold(lambda rows: [rows.on_host()]))


def samples(data: Dataset, requests: Sequence[tuple[int, int]]) -> list[Rows]:
    """Return a `sample` for each size and seed, from one reading of the rows."""
    if data.has_weights:
        totals, counts, lowest, highest = np.array(data.fold(_describe_weights)).T
        check_total_weight(totals.sum())
        if lowest.min() < highest.max():
            pickers = [_by_weight(max(size, 100), seed, totals.sum(), counts.sum()) for size, seed in requests]
            picked = data.fold(lambda rows: [[pick(piece) for pick in pickers] for piece in cut(rows, 2**16)])
            return [concatenate(list(pieces)) for pieces in zip(*picked, strict=True)]
    positions = []
    for size, seed in requests:  # one row from each of `size` equal stretches
        edges = np.arange(size + 1) * data.n_rows // size
        positions.append(np.random.default_rng(seed).integers(edges[:-1], edges[1:]))
    return data.rows_at(positions)


def sample(data: Dataset, size: int, seed: int) -> Rows:
    """Return about ``size`` rows that stand for them all, whatever their order and weights."""
    return samples(data, [(size, seed)])[0]


def all_or_sample(data: Dataset, size: int, seed: int) -> Rows:
    """Return all the rows if there are at most ``size``, and otherwise a `sample`."""
    return everything(data) if data.n_rows <= size else sample(data, size, seed)


def _describe_weights(rows: Rows) -> list[tuple[float, ...]]:
    assert rows.weights is not None
    return [(rows.weight, int(np.count_nonzero(rows.weights)), rows.weights.min(), rows.weights.max())]


def _by_weight(size: int, seed: int, total: float, n_positive: float) -> Callable[[Rows], Rows]:
    """Keep heavy rows in proportion to their weight and light ones evenly, and divide each weight by that chance."""
    phase = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)

    def pick(rows: Rows) -> Rows:
        weights = np.asarray(rows.weights, np.float64)
        chances = np.minimum(1, size * np.maximum(weights / total, (weights > 0) / n_positive))
        draws = (np.arange(rows.offset, rows.offset + len(rows), dtype=np.uint64) * GOLDEN + phase) / 2.0**64
        kept = np.flatnonzero(draws < chances)
        return replace(rows.take(kept), weights=weights[kept] / chances[kept])

    return pick


def excerpt_of(data: Dataset, size: int, drawn: Rows | None = None) -> Rows:
    """Return at most ``size`` rows, always the same, in which every column varies that does so in all the ``data``.

    They are the `sample` of that size with the seed 1, which may have been ``drawn`` already. If that misses a rare
    flag, the first rows that differ take the place of its last. Looking for those takes one reading.
    """
    if data.n_rows <= size:
        return everything(data)
    excerpt = drawn or sample(data, size, seed=1)
    if len(excerpt) > size:  # as a sample by weight may be
        excerpt = excerpt.take(np.arange(size) * len(excerpt) // size)
    usual = np.fmin.reduce(X := np.asfortranarray(excerpt.X))
    if not (columns := np.flatnonzero(~(usual < np.fmax.reduce(X)))).size:
        return excerpt

    def differing(rows: Rows, _: slice | None = None) -> list[Rows]:
        differs = ((values := rows.X[:, columns]) != usual[columns]) & (values == values)  # NaN is no value
        if rows.weights is not None:
            differs[rows.weights == 0] = False
        return [rows.take(np.unique(differs.argmax(0)[differs.any(0)]) if len(rows) else slice(0))]

    (rare,) = differing(concatenate(data.fold(lambda rows: rows.fold(differing, 4 * len(columns)))))
    n_rare, X = min(len(rare), len(X) // 2), np.array(X)
    X[len(X) - n_rare :] = rare.X[:n_rare]
    return replace(excerpt, X=X)


def robust_range(rows: Rows, tail: float) -> Array:
    """Return each column's quantiles at ``tail``, a half and ``1 - tail``, (3, d). They are NaN if it has no value.

    They are taken from rows that are evenly spaced by weight, enough to put about 50 in each tail.
    """
    stride, weights = int(len(rows) * tail / 50) + 1, rows.weights
    X = rows.X[::stride]
    if weights is not None and stride > 1:  # a stride would miss a heavy row, or let it outweigh all the others
        totals = weights.cumsum(dtype=np.float64)
        X, weights = rows.X[totals.searchsorted((np.arange(len(X)) + 0.5) / len(X) * totals[-1])], None
    X, fractions = X.astype(np.float64), np.array([[tail], [0.5], [1 - tail]])
    if weights is None:
        X.sort(0)  # missing values come last
        places = (fractions * (len(X) - 1 - np.isnan(X).sum(0))).round().astype(np.intp)
    else:
        order = X.argsort(0)
        X = np.take_along_axis(X, order, 0)
        running = np.where(np.isnan(X), 0, weights[order]).cumsum(0, dtype=np.float64)
        places = (running < fractions[:, None] * running[-1]).sum(1)
    return X[places, np.arange(X.shape[1])]


@np.errstate(over="ignore", invalid="ignore")
def winsorised(rows: Rows) -> Rows:
    """Return the rows with no value further from the bulk of its column than that is wide. Infinity is refused."""
    rows.check_finite()
    low, _, high = robust_range(rows, 0.1)
    reach = np.where(high > low, high - low, np.inf)
    return replace(rows, X=rows.X.clip(np.fmax(low - reach, -np.inf), np.fmin(high + reach, np.inf)))


def check_observed(rows: Rows, sampled: bool) -> None:
    """Refuse rows in which a column is always missing."""
    if rows.missing and (never := np.flatnonzero(np.isnan(rows.X).all(0))).size:
        advice = " That is among the rows sampled for the start: raise init_size." if sampled else ""
        name = rows.feature_names[never[0]] if rows.feature_names else int(never[0])
        raise CannotBeFitted(f"Column {name!r} has no observed value: it is all NaN.{advice}")


def missing_fractions(rows: Rows) -> Array:
    """Return the part of each column that is missing."""
    return np.average(np.isnan(rows.X), 0, rows.weights)


def with_values(rows: Rows, values: Array) -> Rows:
    """Return the rows with each missing value replaced by its column's entry in ``values``."""
    return replace(rows, X=np.where(np.isnan(rows.X), values, rows.X), missing=False)


def complete_rows(rows: Rows) -> Rows:
    """Return the rows that miss no value if they are the majority, or else all with their columns' means."""
    if not rows.unflagged().missing:
        return rows.unflagged()
    subset = replace(rows.take(np.flatnonzero(~np.isnan(rows.X).any(1))), missing=False)
    if 2 * subset.weight > rows.weight and 2 * len(subset) > len(rows):
        return subset
    return with_values(rows, np.asarray(np.nanmean(rows.X, 0, dtype=np.float64)))


def random_rows(rows: Rows, count: int, rng: np.random.RandomState) -> Array:
    """Draw rows by their weights, as scikit-learn's "random_from_data" does. They differ if there are enough."""
    even = rows.weights is None or rows.weights.min() == rows.weights.max()
    chances = None if rows.weights is None or even else rows.weights / rows.weights.sum(dtype=np.float64)
    enough = (len(rows) if chances is None else np.count_nonzero(chances)) >= count
    return rows.X[rng.choice(len(rows), count, replace=not enough, p=chances)].astype(np.float64)


def alike(rows: Rows, other: Rows, weights: Array) -> Rows:
    """Return the ``rows`` with these ``weights``, in the type of the ``other`` rows, so that the two can be joined."""
    return replace(rows, X=rows.X.astype(other.X.dtype), weights=weights)

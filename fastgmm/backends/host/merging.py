"""Merge equal rows into one row with their total weight. No statistic changes, and a pass has fewer rows to visit.

Costs are rough nanoseconds on one thread. They never depend on ``n_jobs``, so neither does the choice to merge.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ...core.arithmetic import hash_rows
from ...core.rows import Rows, block_spans, float_type
from ...core.stats import Array
from ...core.threads import ordered_sum

SAMPLING_BUDGET = 0.02
"""The largest fraction of the work that sampling for equal rows may add, in data that have none."""

SAMPLING_SETUP = 1e5
"""What that sampling takes for even a few rows."""

MARGIN = 3
"""Merging must save this many times its cost. The saving is an estimate, and passes use more threads than merging."""

MOST_DISTINCT = 0.7
"""A larger fraction of distinct rows is not worth a copy of them."""

MOST_ROWS = 2**30
"""The rows that a hash table of 32-bit integers can number."""


@dataclass(frozen=True)
class Merged:
    """The distinct ``rows`` among some original rows, in order of first appearance, with their total weights."""

    rows: Rows
    inverse: Array  # (n,): the position in ``rows`` of each original row

    @classmethod
    def of(cls, original: Rows, first: Array, inverse: Array, weights: Array) -> Merged:
        """Merge sets of equal rows, given the ``first`` row and the total weight of each."""
        rows = original.take(first)
        if 8 * rows.X.size <= original.X.nbytes:  # convert them once, and not in every pass, if that takes little room
            rows = replace(rows, X=rows.X.astype(float_type(rows.X.dtype), copy=False))
        return cls(replace(rows, weights=weights, n_jobs=original.n_jobs), inverse)

    def expanded(self, values: Array) -> Array:
        """Return, for each original row, the entry of ``values`` that belongs to its merged row."""
        out = np.empty((len(self.inverse), *values.shape[1:]), values.dtype)

        def fill(span: slice) -> int:
            values.take(self.inverse[span], 0, out[span], mode="clip")  # the default mode would fill a buffer first
            return 0

        width = math.prod(values.shape[1:])
        ordered_sum(fill, block_spans(len(out), width, cost=5 + width), self.rows.n_jobs)
        return out


def distinct_fractions(rows: Rows, size: int) -> tuple[float, float]:
    """Estimate how many rows are distinct, and how many are rare, as fractions of them all, from ``size`` of them.

    The first is Chao and Lin's (2012), from the rows that occur once and twice in the sample. It errs on the low side.
    The second is the fraction of the sample that occurs once.
    """
    n_rows = len(rows)
    sample = rows.take(np.random.default_rng(0).choice(n_rows, size, replace=False, shuffle=False))
    counts = np.unique(hash_rows(sample.bits()), return_counts=True)[1]
    once, twice = int(np.count_nonzero(counts == 1)), int(np.count_nonzero(counts == 2))
    unseen = once**2 / (2 * twice + once * size / (n_rows - size)) if once and size < n_rows else 0
    return (len(counts) + unseen) / n_rows, once / size


def merging_pays(rows: Rows, row_cost: float) -> bool:
    """Whether to merge before work that takes ``row_cost`` for each row."""
    if SAMPLING_BUDGET * len(rows) * row_cost < SAMPLING_SETUP:
        return False
    size = min(len(rows), 8 * math.isqrt(len(rows)))  # enough to meet 32 equal pairs if every row occurs twice
    n_words = rows.n_features * rows.X.itemsize / 8
    sampling, hashing = SAMPLING_SETUP + size * (50 + 2 * n_words), 5 + 2.5 * n_words
    if sampling > SAMPLING_BUDGET * len(rows) * row_cost or row_cost < MARGIN * hashing or len(rows) > MOST_ROWS:
        return False
    if any(values.dtype.hasobject for values in rows.row_columns().values()):  # their bits are only addresses
        return False
    distinct, rare = distinct_fractions(rows, size)
    merging = hashing + 20 * rare + distinct * (40 + 10 * n_words)  # rare rows miss the cache; new ones are copied
    return distinct < MOST_DISTINCT and (1 - distinct) * row_cost > MARGIN * merging

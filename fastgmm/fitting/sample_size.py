"""How many observations a weighted data set amounts to."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..core.rows import Rows
from ..data.arrays import check_total_weight
from ..data.dataset import Dataset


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


def check_frequencies(data: Dataset, what: str) -> None:
    """Refuse weights that are far too small to be numbers of observations, as normalised ones are."""
    if not data.has_weights:
        return
    totals = WeightTotals.of(data)
    if totals.n_positive > 1 and (totals.total <= 1 + 1e-6 or totals.total < totals.sample_size / 4):
        raise ValueError(
            f"{what} reads sample_weight as numbers of observations, but {totals.n_positive} rows have a total weight "
            f"of only {totals.total:.3g}. Scale the weights to add up to the number of observations behind them. For "
            f"importance weights that is the effective sample size, here {totals.sample_size:.4g}."
        )

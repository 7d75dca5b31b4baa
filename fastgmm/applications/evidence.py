"""How many independent observations some rows hold, when they have weights or repeat each other.

Oversampling, a join or a survey's weights repeat rows without showing anything new. Counted in full, they would make a
mixture learn those very rows. Flags and counts repeat by chance, and there each repeat is an observation.
"""

from dataclasses import replace
from math import isclose

import numpy as np

from ..core.arithmetic import hash_rows
from ..core.rows import Rows
from ..data.dataset import InMemory
from ..data.sampling import WeightTotals, chance_of_equal_rows, occurrences, without_heaps
from ..models.covariance_models import FEW


def are_counts(rows: Rows) -> bool:
    """Whether the weights are all whole, and so count repeats."""
    return WeightTotals.of(InMemory(rows)).whole


def _copies(rows: Rows) -> float:
    """Return how many times as often a typical row occurs as chance explains."""
    hashes = np.concatenate(rows.fold(lambda block, _: [hash_rows(block.bits())], cost=rows.n_features))
    counts = without_heaps(occurrences(hashes, rows.weights))
    if (typical := counts @ counts / counts.sum()) == 1:
        return 1.0
    return max(1.0, typical / (1 + rows.weight * chance_of_equal_rows(rows)))


def _without_common_factor(rows: Rows) -> Rows:
    """Divide counts by a factor that more than a few rows share. To repeat every row shows nothing new."""
    if rows.weights is None or len(rows) <= FEW:
        return rows
    return replace(rows, weights=rows.weights / np.gcd.reduce(rows.weights.astype(np.int64)))


def as_observations(rows: Rows, by_count: bool) -> Rows:
    """Return the rows with weights that add up to the observations that they hold.

    Unless they go ``by_count``, only the weights' ratios matter, as in Kish's effective sample size.
    """
    if not len(rows):
        return rows
    if by_count:
        rows = _without_common_factor(rows)
        observations = rows.weight / _copies(rows)
    else:
        observations = (rows.weight / WeightTotals.of(InMemory(rows)).norm) ** 2 / _copies(replace(rows, weights=None))
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    if weights.min() == weights.max() and isclose(observations, len(rows)):
        return replace(rows, weights=None)
    return replace(rows, weights=weights / rows.weight * observations)

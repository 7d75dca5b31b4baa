"""How coarsely each value was recorded, and so how narrow a component can honestly be.

A value rounded to a step ``q`` stands for an interval whose variance is ``q^2 / 12`` (Sheppard, 1898). The step belongs
to the value and its neighbours, not to its column: it may grow with the value, or be absent in one group.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.mixture import Mixture
from ..core.rows import Rows, float_type
from ..core.stats import Array
from .ridge import kept_under_errors

FEWEST_ROWS, MOST_ROWS, NUMBERS = 512, 4096, 2**18
"""Between these limits, as many rows are looked at as hold so many numbers."""

TIED = 1e-11
"""Values that differ by less than this part of their column's range differ by the rounding of float64 alone."""


def _steps(values: Array, counts: Array) -> Array:
    """Return the step of each of a column's distinct ``values``, which is 0 for one that occurs once.

    A value's neighbour is the nearest by which as many rows have been passed as the root of its own count, so a few
    strays off the grid do not matter. The step is the gap to that, up to twice the neighbour's own gap. So
    repeated rows, and exact zeros among continuous values, have only the tiny step of the values around them.
    """
    running, needed, last = counts.cumsum(), np.sqrt(counts), len(values) - 1
    above = np.minimum(running.searchsorted(running + needed), last)
    below = np.maximum(running.searchsorted(running - counts - needed, "right"), 0)
    up, down = values[above] - values, values - values[below]
    up[-1] = down[0] = np.inf
    gaps = np.minimum(up, down)
    return np.minimum(gaps, 2 * gaps[np.where(up < down, above, below)]) * (counts > 1)


@dataclass(frozen=True)
class Rounding:
    """The step at each tied value of some rows."""

    places: Array  # of those values, sorted: the real part is the column, and the imaginary part the value
    steps: Array
    shares: Array  # (d,): the part of a step's variance that EM should add in each pass
    spacings: Array  # (d,): the lower quartile of the gaps between a column's distinct values; infinity if it has none

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, rows: Rows) -> Rounding:
        """Find the rounding from the tied values of some rows. Weighted rows may be the bins of a histogram."""
        stride = -(-len(rows) // min(max(NUMBERS // rows.n_features, FEWEST_ROWS), MOST_ROWS))
        X, weights = rows.X[::stride], rows.weights
        if weights is not None:
            X, weights = X[weights[::stride] > 0], weights[::stride][weights[::stride] > 0]
            weights = np.full(len(X), 2.0) if (weights % 1).any() else weights  # only whole ones count repeats
        columns = X.copy().T.astype(float_type(X.dtype), order="C")  # the copy keeps the transposition in cache
        columns.sort()  # missing values come last
        n_seen, every = (columns == columns).sum(1), np.arange(len(columns))
        ranges = columns[every, (n_seen - 1) * 9 // 10] - columns[every, n_seen // 10]
        gaps = np.diff(columns)
        rises = gaps > TIED * ranges[:, None]
        for j in np.flatnonzero((rises < (gaps > 0)).any(1)).tolist():
            # A common fill value stretches the range of the rows, but hardly that of the distinct values.
            values = np.unique(columns[j, : n_seen[j]])
            trimmed = (len(values) + 4) // 10
            rises[j] |= gaps[j] > TIED * np.maximum(values[-1 - trimmed] - values[trimmed], np.abs(columns[j, 1:]))
        n_rises, some = rises.sum(1), slice(None, None, len(X) // 256 + 1)
        places, steps = [np.zeros(0, complex)], [np.zeros(0)]
        ordered = np.sort(np.where(rises[:, some], gaps[:, some], np.inf))
        spacings = ordered[every, rises[:, some].sum(1) // 4] if len(X) > 1 else np.full(len(columns), np.inf)
        for j in np.flatnonzero((n_rises > 0) & ((n_rises < n_seen - 1) | (weights is not None))).tolist():
            firsts = np.flatnonzero(np.append(True, rises[j]))
            values, counts = columns[j, firsts].astype(np.float64), np.diff(firsts, append=n_seen[j])
            if weights is not None:
                counts = np.add.reduceat(weights[X[:, j].argsort()[: n_seen[j]]], firsts, dtype=np.float64)
            is_tied = (found := _steps(values, counts)) ** 2 < np.inf
            is_tied &= found > 0
            places.append(j + 1j * values[is_tied])
            steps.append(found[is_tied])
        # EM adds the variance to missing values again in every pass, so a rarely observed column is given less.
        shares = np.minimum(1, 2 * n_seen / len(X))
        if rows.errors is not None:
            shares *= kept_under_errors(np.where(spacings < np.inf, spacings, 0) ** 2 / 12, rows)
        return cls(np.concatenate(places), np.concatenate(steps), shares, spacings.astype(np.float64))

    def __bool__(self) -> bool:
        return bool(len(self.steps))

    def at(self, means: Array) -> Array:
        """Return the variance that rounding adds to the rows around each of some ``means`` (..., d).

        That is the variance of the nearest tied value's step, if the mean lies within that step.
        """
        columns = np.arange(means.shape[-1])
        after = self.places.searchsorted(columns + 1j * means)
        both = np.stack([np.maximum(after - 1, 0), np.minimum(after, len(self.steps) - 1)])
        gaps = np.where(self.places.real[both] == columns, np.abs(self.places.imag[both] - means), np.inf)
        steps = self.steps[np.where(gaps[0] <= gaps[1], both[0], both[1])]
        return np.where(gaps.min(0) <= steps, steps, 0) ** 2 * (self.shares / 12)


def _narrowness(factors: Array, floors: Array) -> Array:
    """Return how many times each covariance's variances fit into its ``floors`` (K, d), along each of its axes."""
    if factors.ndim == 2:
        return factors**2 * (floors if factors.shape[1] == floors.shape[1] else floors.mean(1, keepdims=True))
    scaled = factors * np.sqrt(floors)[:, :, None]
    return np.linalg.eigvalsh(scaled.mT @ scaled)


def undercut(mixture: Mixture, floors: Array) -> Array:
    """Mark where components are narrower than their ``floors`` (K, d), and than half the data as a whole.

    That is in single columns, if those are to blame, and otherwise in all the columns of such a component.
    """
    covariance, found = mixture.covariance, np.zeros(floors.shape, bool)
    if len(suspects := np.flatnonzero((covariance.precision_diagonals * floors).sum(1) > 1)):  # it bounds any direction
        whole, own = covariance.overall(mixture.weights, mixture.means), floors[suspects]
        allowed = _narrowness(whole.factors, own)
        is_narrow = _narrowness(covariance.take(suspects).factors, own) > np.where(allowed > 0.9, 2 * allowed, 1.001)
        variances = np.broadcast_to(covariance.variances, floors.shape)[suspects]
        to_blame = variances < np.minimum(own, whole.variances / 2)
        found[suspects] = is_narrow.any(1, keepdims=True) & (to_blame | ~to_blame.any(1, keepdims=True))
    return found

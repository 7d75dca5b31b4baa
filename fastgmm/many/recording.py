"""Simulate data sets as the real one was recorded: as many rows, rounded alike, and with the same values missing.

A mixture that is fitted to rounded values already has the spread that rounding adds, so draws from it must not be
rounded again. They come instead from the mixture of the exact values, which stochastic EM estimates (Celeux and
Diebolt, 1985): it draws each exact value within the interval that the recorded one stands for, and takes an M-step.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import log_ndtr, ndtri_exp

from ..core.algebra import Algebra
from ..core.backend import Backend
from ..core.mixture import Components, Mixture
from ..core.rows import DOUBLE, Rows, float_type
from ..core.stats import Array
from ..data.dataset import InMemory
from ..fitting.family import Result
from ..fitting.fit import fit
from ..fitting.settings import Settings
from ..models import queries
from ..models.imputation import Imputer
from ..models.rounding import Rounding

STEPS = 50
"""Steps of stochastic EM. Even if rounding hides nine tenths of the information, they leave under 1% of the way."""

OFF_GRID = 1e-3
"""A value is exact if it lies further from the grid than this part of a step."""


MOST_STEPS = 100
"""Heaps lie at most so many steps of the grid apart."""


class Intervals(NamedTuple):
    """What each of some values is recorded as, and the range of the values that are recorded alike."""

    recorded: Array
    low: Array
    high: Array


def _intervals(x: Array, tied: Array, steps: Array) -> Intervals:
    """Return the intervals of the values ``x`` of a column, whose sorted ``tied`` values have these ``steps``.

    Neighbouring tied values meet halfway, so an interval is lopsided where the step changes, as in logarithms of
    counts. The grid goes on for one step where they have no neighbour. Any other value is exact.
    """
    widest = sliding_window_view(np.pad(steps, 2), 4).max(1)[1:-1]  # of the two values on either side of each gap
    reach = np.minimum(np.diff(tied), widest) / 2
    lows, highs = tied - np.r_[steps[0] / 2, reach], tied + np.r_[reach, steps[-1] / 2]
    nearest = np.searchsorted((tied[:-1] + tied[1:]) / 2, x)
    value, low, high, step = tied[nearest], lows[nearest], highs[nearest], steps[nearest]
    within, below, above = (low <= x) & (x <= high), (low - step <= x) & (x < low), (high < x) & (x <= high + step)
    return Intervals(
        np.select([within, below, above], [value, low - step / 2, high + step / 2], x),
        np.select([within, below, above], [low, low - step, high], x),
        np.select([within, below, above], [high, low, high + step], x),
    )


def _without_strays(column: Array) -> Array:
    """Return a column with NaN for the values that occur once beside one that is repeated far more than by chance.

    That is, the square of its repeats exceeds the number of single values to which it is the nearest tied one.
    """
    values, places, counts = np.unique(column, return_inverse=True, return_counts=True, equal_nan=False)
    if not len(tied := values[counts > 1]):
        return column
    nearest, is_single = np.searchsorted((tied[:-1] + tied[1:]) / 2, values), (counts == 1) & ~np.isnan(values)
    stands_out = (counts[counts > 1] - 1) ** 2 > np.bincount(nearest, is_single, len(tied))
    return np.where((is_single & stands_out[nearest])[places], np.nan, column)


class Heaps(NamedTuple):
    """A ``part`` of a column's values is rounded more coarsely than the rest, as ages are to multiples of 5."""

    origin: float = 0.0
    period: float = 1.0
    part: float = 0.0

    @classmethod
    def of(cls, x: Array, step: float, n_values: int) -> Self:
        """Find the heaps among those ``x`` of ``n_values`` that lie on an even grid. The commonest is taken to be one.

        The period is the one whose heaps exceed an even share by the most standard errors. It is at most 1.5
        deviations, so a Gaussian would give them an even share. Heaps also take from the values next to them, which
        narrow groups that happen to be evenly spaced do not.
        """
        if not len(x) or not len(periods := np.arange(2, min(1.5 * x.std() / step, MOST_STEPS))):
            return cls()
        values, counts = np.unique(x, return_counts=True)
        places = ((values[:, None] - (origin := values[counts.argmax()])) / step).round()
        below, on, above = (periods * (counts @ ((places - side) % periods == 0)) / len(x) for side in (-1, 0, 1))
        best = np.argmax((on - 1) / np.sqrt(periods - 1))
        parts = np.minimum((on - 1) / (periods - 1), 1 - (below + above) / 2)
        return cls(origin, step * periods[best], parts[best] * len(x) / n_values)

    def _nearest(self, x: Array) -> Array:
        return self.origin + ((x - self.origin) / self.period).round() * self.period

    def imposed_on(self, x: Array, rng: np.random.RandomState) -> Array:
        """Return the values with a random ``part`` of them moved to the nearest heap."""
        return np.where(rng.random_sample(len(x)) < self.part, self._nearest(x), x)

    def widened(self, intervals: Intervals, rng: np.random.RandomState) -> Intervals:
        """Return the intervals with a ``part`` of them, chosen at random from the heaps, as wide as the period."""
        x, low, high = intervals
        on_heap = np.abs(x - self._nearest(x)) < OFF_GRID * self.period
        is_coarse = on_heap & (rng.random_sample(len(x)) * on_heap.sum() < self.part * np.isfinite(x).sum())
        return Intervals(
            x, np.where(is_coarse, x - self.period / 2, low), np.where(is_coarse, x + self.period / 2, high)
        )


def _truncated_normal(low: Array, high: Array, fractions: Array) -> Array:
    """Return quantiles of the standard normal distribution between ``low`` and ``high``."""
    return ndtri_exp(np.logaddexp(log_ndtr(low) + np.log1p(-fractions), log_ndtr(high) + np.log(fractions)))


class Recording:
    """How some ``rows`` were recorded: each column's grid and heaps, and which values are exact or missing."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self._missing = rows, np.isnan(rows.X)
        rounding = Rounding.of(replace(rows, X=np.apply_along_axis(_without_strays, 0, rows.X)), Algebra())
        columns, tied = rounding.places.real.astype(np.intp), rounding.places.imag
        self._grids = {j: (tied[columns == j], rounding.steps[columns == j]) for j in np.unique(columns).tolist()}
        self._exact, self._heaps = np.zeros(rows.X.shape, bool), {}
        for j, grid in self._grids.items():
            recorded, low, high = _intervals(x := rows.X[:, j].astype(DOUBLE), *grid)
            self._exact[:, j] = np.abs(x - recorded) > OFF_GRID * (high - low)
            step, rounded = np.quantile(grid[1], 0.5, method="lower"), ~(self._exact[:, j] | self._missing[:, j])
            has_step = np.isclose(high - low, step, rtol=0.75, atol=0)  # a coarser stretch of the grid is no heap
            self._heaps[j] = Heaps.of(x[has_step & rounded], step, rounded.sum())

    def draw(self, mixture: Mixture, rng: np.random.RandomState) -> Rows:
        """Return a data set whose exact values come from this ``mixture``."""
        X = queries.draw(mixture, len(self.rows), rng)[0][rng.permutation(len(self.rows))]
        for j, grid in self._grids.items():
            recorded = _intervals(self._heaps[j].imposed_on(X[:, j], rng), *grid).recorded
            X[:, j] = np.where(self._exact[:, j], X[:, j], recorded)
        X[self._missing] = np.nan
        return replace(self.rows, X=X.astype(float_type(self.rows.X.dtype), copy=False))

    def before_rounding(self, fitted: Result, settings: Settings, rng: np.random.RandomState) -> Mixture:
        """Return the mixture of the exact values, given the one ``fitted`` to the rows with these ``settings``."""
        exact, one_step = self.rows, replace(settings, tol=0, max_iter=1, accelerate=False)
        intervals = {
            j: self._heaps[j].widened(_intervals(exact.X[:, j].astype(DOUBLE), *grid), rng)
            for j, grid in self._grids.items()
        }
        for _ in range(STEPS if intervals else 0):
            X = _redrawn(exact, intervals, fitted.mixture.components(), settings.backend, rng)
            exact = replace(exact, X=np.where(self._missing | self._exact, self.rows.X, X))
            fitted = fit(InMemory(exact), one_step, rng, replace(fitted, blur=None))
        return fitted.mixture


def _redrawn(
    rows: Rows, intervals: dict[int, Intervals], components: Components, backend: Backend, rng: np.random.RandomState
) -> Array:
    """Take a step of Gibbs sampling: draw each row's missing values, its component, and then each rounded value."""
    X = Imputer(components, backend, DOUBLE, seed=int(rng.randint(2**31 - 1)))(rows)
    totals = backend.load(Rows(X, n_jobs=rows.n_jobs)).evaluate(components, "proba", DOUBLE).cumsum(1)
    chosen = (totals < rng.random_sample((len(X), 1)) * totals[:, -1:]).sum(1)
    covariance, (K, d) = components.covariance, components.means.shape
    is_noise, gaussian = chosen == K, np.minimum(chosen, K - 1)
    precisions, means = covariance.as_matrices(covariance.precisions(), K, d), components.means[gaussian]
    for j, (_, low, high) in intervals.items():
        precision, fractions = precisions[gaussian, j], rng.random_sample(len(X))
        centre, scale = X[:, j] - np.vecdot(precision, X - means) / precision[:, j], precision[:, j] ** -0.5
        with np.errstate(invalid="ignore"):  # a missing value has no interval
            normal = centre + scale * _truncated_normal((low - centre) / scale, (high - centre) / scale, fractions)
        drawn = np.where(is_noise, low + fractions * (high - low), normal).clip(low, high)
        X[:, j] = np.where(np.isnan(drawn), X[:, j], drawn)
    return X

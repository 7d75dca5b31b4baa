"""How coarsely each value was recorded, and so how narrow a component can honestly be.

A value rounded to a step ``q`` stands for an interval whose variance is ``q^2 / 12`` (Sheppard, 1898). The step belongs
to the value and its neighbours, not to its column: it may grow with the value, or be absent in one group.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np

from ..core.algebra import Algebra
from ..core.covariance import Covariance
from ..core.rows import Rows, float_type
from ..core.runtime import lazy
from ..core.stats import Array
from .ridge import kept_under_errors

FEWEST_ROWS, MOST_ROWS, NUMBERS = 512, 4096, 2**18
"""Between these limits, as many rows are looked at as hold so many numbers."""

TIED = 1e-11
"""Values that differ by less than this part of their column's range differ by the rounding of float64 alone."""

FEW_GAPS = 50
"""A group that has one in so many of a column's values lowers its spread, if it is far narrower than the others."""


def rows_looked_at(n_features: int) -> int:
    """Return the most rows of a table from which its rounding is found."""
    return min(max(NUMBERS // n_features, FEWEST_ROWS), MOST_ROWS)


def _excerpt(rows: Rows) -> tuple[Array, Array | None]:
    """Return the rows that are looked at, and how often each counts if they have weights."""
    stride = -(-len(rows) // rows_looked_at(rows.n_features))
    if rows.weights is None:
        return rows.X[::stride], None
    kept = stride * np.flatnonzero(rows.weights[::stride] > 0)
    weights = rows.weights[kept]
    return rows.X[kept], np.full(len(kept), 2.0) if (weights % 1).any() else weights  # only whole ones count repeats


def _sorted_weights(excerpts: list[tuple[Array, Array | None]], shape: tuple[int, ...]) -> Array | None:
    """Return the weights in the order of each column of some ``excerpts``, or None if there are none."""
    if all(own is None for _, own in excerpts):
        return None
    weights = np.ones(shape)
    for part, (X, own) in zip(weights.reshape(len(excerpts), -1, shape[1]), excerpts, strict=True):
        if own is not None:
            part[:, : len(X)] = own.take(X.T.argsort())
    return weights


def _quartile_deviations(columns: Array, rises: Array, n_rises: Array) -> Array:
    """Return half the range between the quartiles of each sorted column's distinct values; infinity if it has one."""
    varying, found = np.flatnonzero(n_rises), np.full(len(columns), np.inf)
    places, ends, outer = np.flatnonzero(rises), n_rises.cumsum()[varying], n_rises[varying] // 4
    first, last = places[[ends - n_rises[varying] + outer, ends - 1 - outer]] % rises.shape[1]
    found[varying] = columns[varying, last + 1] / 2 - columns[varying, first] / 2
    return found


@dataclass(frozen=True, eq=False)
class Rounding:
    """The step at each tied value of some rows."""

    places: Array  # of those values, sorted: the real part is the column, and the imaginary part the value
    steps: Array
    shares: Array  # (d,): the part of a step's variance that EM should add in each pass
    spacings: Array  # (d,): the lower quartile of the gaps between a column's distinct values; infinity if it has none
    # (d,): about the deviation of a column's narrow groups, however far apart they lie; infinity if it has one value.
    # It is how far the distinct values would reach if all their gaps were small, and at most their quartile deviation.
    spreads: Array

    @classmethod
    def of(cls, rows: Rows, algebra: Algebra) -> Rounding:
        """Find the rounding from the tied values of some rows. Weighted rows may be the bins of a histogram."""
        return cls.of_each([rows], algebra)[0]

    @classmethod
    @np.errstate(all="ignore")
    def of_each(cls, tables: list[Rows], algebra: Algebra) -> list[Rounding]:
        """As `of`, for each of some ``tables`` of one width and type."""
        d, excerpts = tables[0].n_features, [_excerpt(rows) for rows in tables]
        lengths = np.array([len(X) for X, _ in excerpts])
        # The columns of all the tables are taken together. Those of a short one end in missing values.
        columns = np.full((len(tables) * d, max(lengths.max(), 2)), np.nan, float_type(tables[0].X.dtype))
        for first, (X, _) in zip(range(0, len(columns), d), excerpts, strict=True):
            columns[first : first + d, : len(X)] = X.T
        columns.sort()  # missing values come last
        n_seen, every = (columns == columns).sum(1), np.arange(len(columns))
        ranges = columns[every, (n_seen - 1) * 9 // 10] - columns[every, n_seen // 10]
        gaps = columns[:, 1:] - columns[:, :-1]
        rises = gaps > TIED * ranges[:, None]
        for j in (rises < (gaps > 0)).any(1).nonzero()[0].tolist():
            # A common fill value stretches the range of the rows, but hardly that of the distinct values.
            values = np.unique(columns[j, : n_seen[j]])
            trimmed = (len(values) + 4) // 10
            rises[j] |= gaps[j] > TIED * np.maximum(values[-1 - trimmed] - values[trimmed], np.abs(columns[j, 1:]))
        n_rises = rises.sum(1)
        ordered = np.sort(np.where(rises, gaps, np.inf))
        spacings, closest = ordered[every, [n_rises // 4, n_rises // FEW_GAPS]].astype(np.float64)
        spreads = np.minimum(spacings, FEW_GAPS * closest) * (n_rises + 1)
        spreads = np.minimum(spreads, _quartile_deviations(columns, rises, n_rises)).reshape(-1, d)
        spacings = spacings.reshape(-1, d)

        weights = _sorted_weights(excerpts, columns.shape)
        tied = np.flatnonzero((n_rises > 0) & ((n_rises < n_seen - 1) | (weights is not None)))
        n_tied, values, steps = algebra.steps_of_ties(
            columns[tied], rises[tied], n_seen[tied], None if weights is None else weights[tied]
        )
        is_usable = (steps > 0) & (steps**2 < np.inf)
        owners, steps = tied.repeat(n_tied)[is_usable], steps[is_usable]
        places = owners % d + 1j * values[is_usable]
        parts = starmap(slice, pairwise(owners.searchsorted(d * np.arange(len(tables) + 1)).tolist()))

        # EM adds the variance to missing values again in every pass, so a rarely observed column is given less.
        found, each_shares = [], np.minimum(1, 2 * n_seen.reshape(-1, d) / lengths[:, None])
        for rows, own, shares, spacing, spread in zip(tables, parts, each_shares, spacings, spreads, strict=True):
            if rows.errors is not None:
                shares *= kept_under_errors(np.where(spacing < np.inf, spacing, 0) ** 2 / 12, rows)
            found.append(cls(places[own], steps[own], shares, spacing, spread))
        return found

    def __bool__(self) -> bool:
        return bool(len(self.steps))

    def at(self, means: Array) -> Array:
        """Return the variance that rounding adds to the rows around each of some ``means`` (..., d).

        That is the variance of the nearest tied value's step, if the mean lies within that step.
        """
        return rounding_at([self], means[None])[0]

    @lazy
    def finest(self) -> Array:
        """The variance that each column's smallest step adds, (d,)."""
        steps = np.full(len(self.shares), np.inf)
        np.minimum.at(steps, self.places.real.astype(np.intp), self.steps)
        return np.where(steps < np.inf, steps, 0) ** 2 * (self.shares / 12)


def rounding_at(roundings: Sequence[Rounding], means: Array) -> Array:
    """Return `Rounding.at` for each of some ``roundings``, and its entry of the ``means`` (B, ..., d)."""
    d, distinct = means.shape[-1], {each: place for place, each in enumerate(dict.fromkeys(roundings))}
    places, steps, columns, shares = roundings[0].places, roundings[0].steps, np.arange(d), roundings[0].shares
    if len(distinct) > 1:  # their columns are set side by side
        steps, shape = np.concatenate([each.steps for each in distinct]), (-1, *[1] * (means.ndim - 2), d)
        firsts = d * np.arange(len(distinct)).repeat([len(each.steps) for each in distinct])
        places = firsts + np.concatenate([each.places for each in distinct])
        columns = (d * np.array([[distinct[each]] for each in roundings]) + columns).reshape(shape)
        shares = np.array([each.shares for each in roundings]).reshape(shape)
    if not len(steps):
        return np.zeros(means.shape)
    after = places.searchsorted(columns + 1j * means)
    nearby = places.take([after - 1, after], mode="clip")
    gaps = np.where(nearby.real == columns, np.abs(nearby.imag - means), np.inf)
    steps = steps.take(after - (gaps[0] <= gaps[1]), mode="clip")
    return np.where(np.minimum(gaps[0], gaps[1]) <= steps, steps, 0) ** 2 * (shares / 12)


def _narrowness(factors: Array, floors: Array, flat_axes: Array) -> Array:
    """Return how many times each covariance's variances fit into its ``floors`` (K, d), along each of its axes.

    Only axes that lie in the plane of the rows count, and so none along the ``flat_axes``.
    """
    if factors.ndim == 2:
        return factors**2 * (floors if factors.shape[1] == floors.shape[1] else floors.mean(1, keepdims=True))
    roots = np.sqrt(floors)[:, :, None]
    scaled, normals = factors * roots, flat_axes * roots
    if flat_axes.size:
        scaled -= normals @ (np.linalg.pinv(normals) @ scaled)
    return np.linalg.eigvalsh(scaled.mT @ scaled)


def undercut(covariance: Covariance, floors: Array, whole: Covariance, flat_axes: Array) -> Array:
    """Mark where components are narrower than their ``floors`` (K, d), and than half the data as a ``whole``.

    That is in single columns, if those are to blame, and otherwise in all the columns of such a component.
    """
    allowed, own = (_narrowness(each.factors, floors, flat_axes) for each in (whole, covariance))
    is_narrow = own > np.where(allowed > 0.9, 2 * allowed, 1.001)
    to_blame = covariance.variances < np.minimum(floors, whole.variances / 2)
    return is_narrow.any(1, keepdims=True) & (to_blame | ~to_blame.any(1, keepdims=True))

"""How coarsely each column was recorded, and so how narrow a component can honestly be.

A value rounded to a step ``q`` stands for an interval whose variance is ``q^2 / 12`` (Sheppard, 1898).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.covariance import Covariance
from ..core.mixture import Mixture
from ..core.rows import Rows, float_type
from ..core.runtime import lazy
from ..core.stats import Array
from .ridge import LARGEST_RIDGE, ridge_under_errors

MOST_ROWS = 4096
"""Rows that are looked at."""

FEW_GAPS = 64
"""Gaps that are enough to show that the values of a column are not evenly spaced."""

SPARSE = 0.2
"""A column is sparse if fewer than this part of the rows differ from its commonest value."""

SPIKE = 10
"""A value this many times as frequent as its neighbours is a group of its own, as exact zeros may be."""


def _step(values: Array, counts: Array, gaps: Array, only_column: bool) -> float:
    """Return the step of a column with these distinct ``values``, or 0. ``gaps`` are to the nearest other value."""
    tied, steps = counts > 1, (values - values[0]) / gaps.min()
    if len(values) == 2 and not only_column:  # a flag
        return float(gaps[0])
    if len(values) == 2 or (len(values) < 8 and np.abs(steps - np.rint(steps)).max() > 1e-3):  # no grid shows
        if (values == np.rint(values)).all():
            return 1.0
        if len(values) < 5:
            return 0.0
    if np.count_nonzero(tied) < 3:  # Only even spacing can then show a grid.
        usual = np.sort(gaps)[len(gaps) // 2]
        return float(usual) if len(gaps) > 7 and np.mean(np.abs(gaps - usual) < 1e-3 * usual) > 0.5 else 0.0
    say = np.minimum(counts[tied], np.sort(counts)[-3])  # one or two spikes must not outvote the rest
    order = gaps[tied].argsort()
    votes = say[order].cumsum()
    return float(gaps[tied][order[votes.searchsorted(votes[-1] / 2)]])


def _may_be_even(columns: Array) -> Array:
    """Return which sorted ``columns`` may be evenly spaced, by a few gaps of each."""
    places = np.linspace(1, columns.shape[1] - 2, FEW_GAPS).astype(np.intp)
    below, at, above = (columns[:, places + shift].astype(np.float64) for shift in (-1, 0, 1))
    gaps = np.sort(np.minimum(at - below, above - at))
    return np.count_nonzero(np.diff(gaps) > 2e-3 * gaps[:, 1:], axis=1) < 0.8 * FEW_GAPS


def _narrowness(covariance: Covariance, floors: Array) -> Array:
    """Return how many times each covariance's variances fit into the ``floors``, along each of its axes."""
    if not covariance.scatter.matrices:
        is_sphere = covariance.values.shape[-1] < len(floors)
        return covariance.precision_diagonals * (floors.mean() if is_sphere else floors)
    scaled = covariance.factors * np.sqrt(floors)[:, None]
    return np.linalg.eigvalsh(scaled.mT @ scaled)


@dataclass(frozen=True)
class Rounding:
    """The ``variances`` (d,) that rounding adds, zero for continuous columns; and where steps are wider than usual.

    ``wide_steps`` gives, for a column such as the logarithm of a count, its tied values and the step at each.
    ``sparse`` (d,) is the variance of a coarser step for columns that nearly always hold one value, as the border of an
    image does, if there are several. Isolating their other values gains any likelihood, yet finds no groups.
    """

    variances: Array
    wide_steps: dict[int, tuple[Array, Array]]
    sparse: Array
    grids: dict[int, tuple[float, float]]  # for each rounded column, its commonest value and its step

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, rows: Rows) -> Rounding:
        """Find the rounding from the tied values of some rows. Weighted rows may be the bins of a histogram."""
        X, weights = rows.X[:: (stride := -(-len(rows) // MOST_ROWS))], rows.weights
        if weights is not None:
            X, weights = X[weights[::stride] > 0], weights[::stride][weights[::stride] > 0]
        columns = X.copy().T.astype(float_type(X.dtype), order="C")  # the copy keeps the transposition in cache
        columns.sort()
        variances, wide_steps, sparse = np.zeros(len(columns)), dict[int, tuple[Array, Array]](), np.zeros(len(columns))
        grids: dict[int, tuple[float, float]] = {}
        ties = columns[:, 1:] == columns[:, :-1]
        if weights is None and not np.count_nonzero(ties):
            return cls(variances, wide_steps, sparse, grids)
        rises = columns[:, 1:] > columns[:, :-1]
        n_rises, n_ties = rises.sum(1, np.int16), ties.sum(1, np.int16)
        suspects = ((n_ties > 0) | (weights is not None)) & (n_rises > 0)
        if weights is None and len(X) > 4 * FEW_GAPS:  # one or two ties may be chance, or a repeated row
            suspects &= (n_ties > 2) | _may_be_even(columns)
        for j in np.flatnonzero(suspects).tolist():
            column = columns[j][~np.isnan(columns[j])].astype(np.float64, copy=False)
            edges = np.flatnonzero(np.concatenate([[True], rises[j, : len(column) - 1], [True]]))
            values, counts = column[edges[:-1]], edges[1:] - edges[:-1]
            if weights is not None and not (weights % 1).any():  # they count repeats
                counts = np.add.reduceat(weights[X[:, j].argsort()[: len(column)]], edges[:-1], dtype=np.float64)
            spaces = np.concatenate([[np.inf], values[1:] - values[:-1], [np.inf]])
            gaps = np.minimum(spaces[:-1], spaces[1:])
            step = _step(values, counts, gaps, only_column=n_rises.max() == 1)
            if step:
                grids[j] = values[counts.argmax()], step
            # EM adds a ridge to missing values again in every pass, so a rarely observed column is given less.
            variances[j] = min(step**2 / 12, column.var()) * min(1, 2 * len(column) / columns.shape[1])
            if (others := counts.sum() - counts.max()) < SPARSE * counts.sum():
                sparse[j] = counts @ (values - values[counts.argmax()]) ** 2 / others / 12
            padded = np.concatenate([[0], counts, [0]])
            neighbours = np.where(spaces[:-1] < spaces[1:], padded[:-2], padded[2:])
            wide = (counts > 1) & (neighbours > 1) & (counts < SPIKE * neighbours) & (gaps > 2 * step)
            if step and len(values) >= 5 and wide.any():
                wide_steps[j] = values[wide], gaps[wide]
        sparse = np.where((sparse < np.inf) & (np.count_nonzero(sparse) >= 3), sparse, 0)
        return cls(ridge_under_errors(np.where(variances < np.inf, variances, 0), rows), wide_steps, sparse, grids)

    def recorded(self, X: Array) -> Array:
        """Return exact values as they would have been recorded."""
        X = X.copy()
        for j, (origin, step) in self.grids.items():
            X[:, j] = origin + step * np.rint((X[:, j] - origin) / step)
        return X

    def is_undercut(self, mixture: Mixture, times: float = 1) -> bool:
        """Whether a component is narrower than ``times`` the rounding, where the data as a whole are not."""
        floors = times * self.variances
        if not (mixture.covariance.precision_diagonals * floors).sum(1).max() > 1:  # that bounds every direction
            return False
        whole = _narrowness(mixture.covariance.overall(mixture.weights, mixture.means), floors)
        return bool(
            (_narrowness(mixture.covariance.narrowest(floors), floors) > np.where(whole > 0.9, 2 * whole, 1.001)).any()
        )

    def collapses(self, mixture: Mixture) -> Array:
        """Return the step's variance wherever a component sits on one value with `wide_steps`, and else 0, (K, d)."""
        found = np.zeros(mixture.means.shape)
        for j, (values, steps) in self.wide_steps.items():
            variances = np.broadcast_to(mixture.covariance.variances, found.shape)
            near = np.abs(mixture.means[..., j, None] - values) < steps / 4
            found[..., j] = (steps**2 / 12 * (near & (variances[..., j, None] < steps**2 / 16))).max(-1)
        return found

    @lazy
    def blur(self) -> Array:
        """The variances by which a search blurs the rows, if the ridge is less."""
        return np.maximum(self.variances, self.sparse)

    @lazy
    def is_continuous(self) -> bool:
        """Whether no column shows a step."""
        return not (self.wide_steps or np.count_nonzero(self.variances))

    def ridge_for(self, mixture: Mixture, ridge: Array, times: float = 1) -> Array:
        """Return the ``ridge``, raised to the rounding in the columns in which a component has collapsed."""
        if self.is_continuous:
            return ridge
        needed = np.maximum(ridge, self.collapses(mixture).max(0))
        if not self.is_undercut(mixture, times):
            return needed
        floors = times * self.variances * (ridge < self.variances)
        narrowness = (mixture.covariance.precision_diagonals * floors).max(0)
        guilty = narrowness > 0.9 * np.maximum(
            1, 2 * mixture.covariance.overall(mixture.weights, mixture.means).precision_diagonals[0] * floors
        )
        return np.maximum(needed, self.variances * (guilty if guilty.any() else 1))

    def explains(self, ridge: Array) -> bool:
        """Whether an automatic ``ridge`` is one that has risen to this rounding."""
        return bool(((ridge > LARGEST_RIDGE) | (np.abs(ridge - self.variances) < self.variances / 5)).any())

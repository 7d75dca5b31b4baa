"""Exact passes that skip what bounds from the last pass prove to be below rounding.

If a component's mean has moved by ``move`` deviations and its precision factor has stretched every vector by at least
``least``, then a row that was at the Mahalanobis distance ``r`` is now at least ``least * r - move`` away.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from math import isfinite

import numpy as np

from ...core.covariance import Spherical, invert_upper
from ...core.mixture import Components
from ...core.rows import DOUBLE, Rows, float_type
from ...core.scatter import Scatter
from ...core.stats import Array, Summary
from . import accuracy, costs
from .densities import DENSITIES, NARROW, Densities
from .estep import Pass, expectation
from .evaluation import evaluate
from .kernels import screening
from .kernels.declaration import Step
from .kernels.variables import OVERREAD
from .routes import Route, pair_route
from .runner import Runner
from .simd import target

SHRINKING = 100
"""By how many times a component's count may fall short of its weight, before the screen has cost it accuracy."""

PROBE = 64
"""Rows from which the fraction of pairs that matter is estimated."""

PROBING = 1.5e6
"""The rough nanoseconds that it takes to make that estimate, and to prepare a screened pass."""

FREE_BYTES = 2**25
"""The bounds may take this much memory, or a quarter of what the rows take."""


@cache
class Screened(Densities):
    """Densities for listed ``pairs``, between the kernels that list those and keep their bounds."""

    def __init__(self, pairs: Densities) -> None:
        self.pairs, self.matrices = pairs, pairs.matrices

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [screening.screen(), *self.pairs.steps(dtype, d), screening.keep()]

    def load(self, runner: Runner, components: Components, n_rows: int, centre: Array | None) -> None:
        self.pairs.load(runner, components, n_rows, centre)

    def cost(self, d: int, K: int) -> float:
        return K + costs.shortlisted(d, K / 6, self.matrices)  # a typical fraction of the pairs


def _log_weights(components: Components) -> Array:
    return components.log_weights - np.logaddexp.reduce(components.log_weights)


def _log_cutoffs(components: Components, dtype: np.dtype) -> Array:
    """Return the log-odds below which a pair is negligible, as long as each component's count is near its weight."""
    return _log_weights(components) + np.log(accuracy.NEGLIGIBLE[dtype.itemsize] / SHRINKING)


def _changes(old: Components, new: Components) -> Array:
    """Return each component's least stretch, greatest stretch and move, (K, 3)."""
    before, after, shifts = old.covariance.factors, new.covariance.factors, new.means - old.means
    if new.covariance.scatter.matrices:
        change = invert_upper(before) @ after
        squares, whitened = np.linalg.eigvalsh(change.mT @ change), (shifts[:, None] @ after)[:, 0]
    else:
        squares, whitened = (after / before) ** 2, shifts * after
    greatest = squares.max(1)
    least = np.maximum(squares.min(1) - 1e-9 * greatest, 0)  # an allowance for rounding
    return np.sqrt(np.column_stack(np.broadcast_arrays(least, greatest, np.square(whitened).sum(1))))


def _pays(rows: Rows, components: Components, n_passes: int) -> bool:
    """Whether the screen would by now have repaid its first pass, which measures every pair the slow way.

    A resumed fit must decide alike, so this estimates how many pairs matter from a sample, and reads no bound.
    """
    (K, d), n, form = components.means.shape, len(rows), type(components.covariance)
    if rows.missing or rows.errors is not None or rows.labels is not None or components.noise:
        return False
    if DENSITIES[form].whitened or not DENSITIES[form].shortlisted or 2 * n * K > max(FREE_BYTES, rows.X.nbytes / 4):
        return False
    dtype, matrices = float_type(rows.X.dtype), form.scatter.matrices
    lanes = target.lanes(dtype.itemsize)
    plain = costs.density(d, lanes, matrices, spherical=form is Spherical)
    overhead = (PROBING + costs.changes(d, K, matrices)) / (n * K)

    def repays(fraction: float) -> bool:
        measured = 1.5 * fraction + 0.02  # bounds fail to rule out some pairs that do not matter
        saving = plain - costs.screened(d, lanes, matrices, measured) - overhead
        return saving > plain / 5 and n_passes * saving > costs.screened(d, lanes, matrices, 1) - plain

    if not repays(1 / K) or _log_weights(components).min() < np.log(1e-3 / n):
        return False  # a nearly empty component would have every pass made again
    joint = evaluate(rows.take(slice(None, None, n // PROBE | 1)), components, "joint", dtype)
    return repays(float(np.mean(joint > joint.max(1, keepdims=True) + _log_cutoffs(components, dtype))))


@dataclass(eq=False)
class _ScreenedPass(Pass):
    """A pass that reads and renews the arrays of a `Screen`."""

    bounds: Array
    leaders: Array
    changes: Array

    def runner(self, route: Route, keep_all: bool) -> Runner:
        runner = super().runner(route, keep_all)
        runner.array("changes")[...] = self.changes
        runner.array("log_cutoffs")[...] = _log_cutoffs(self.components, route.dtype)
        runner.state.distance_step = self.bounds.shape[1]
        runner.lend("distance_bounds", self.bounds)
        runner.lend("leaders", self.leaders)
        return runner

    def trusted_summary(self) -> Summary | None:
        """Make the pass. Return None if its result shows that what was skipped or rounded may have mattered."""
        rows, pairs = self.rows, DENSITIES[type(self.components.covariance)].shortlisted
        assert pairs is not None
        route = pair_route(rows, self.components, Screened(pairs), self.dtype)
        totals, found = self.attempt(route)
        assert found is not None
        least_counts = np.exp(_log_weights(self.components)) * rows.weight / SHRINKING
        if not (isfinite(totals[0]) and (found.stats.counts >= least_counts).all()):
            return None
        if (
            found.anchored
            if route.dtype is DOUBLE
            else accuracy.resolved(found.stats, self.ridge, route.dtype, len(rows))
        ):
            return Summary(rows.weight, float(totals[0]), float(totals[1]), found.stats)
        return None


class Screen:
    """E-steps on the same rows, with a bound on the distance from each row to each component."""

    def __init__(self) -> None:
        self._last: _ScreenedPass | None = None

    @np.errstate(all="ignore")
    def __call__(
        self, rows: Rows, components: Components, scatter: Scatter, ridge: Array | float, n_passes: int
    ) -> Summary:
        """The E-step of a run that has made ``n_passes``. Earlier calls change its time, but not its result."""
        if rows.missing and rows.common_patterns[0].index is None:  # no value is missing after all
            rows = rows.common_patterns[0]
        # The moments of narrow rows are read from strips, which a screened pass does not fill.
        if rows.n_features > NARROW and _pays(rows, components, n_passes):
            last, self._last, K = self._last, None, len(components.means)
            if last:
                state = last.bounds, last.leaders, _changes(last.components, components)
            else:  # these rule nothing out
                state = (
                    np.zeros((K, len(rows) + OVERREAD), np.uint16),
                    np.zeros((len(rows), 2)),
                    np.tile([0, 0, np.inf], (K, 1)),
                )
            attempt = _ScreenedPass(rows, components, scatter, False, ridge, *state)
            summary, self._last = attempt.trusted_summary(), attempt
            if summary:
                return summary
        return expectation(rows, components, scatter, ridge=ridge)

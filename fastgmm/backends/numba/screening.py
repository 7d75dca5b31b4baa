"""Screens: exact passes that skip the pairs of a row and a component which the last pass proves to be negligible.

If a component's mean has moved by ``move`` deviations and its precision factor has stretched every vector by at least
``least``, then a row that was at the Mahalanobis distance ``r`` is now at least ``least * r - move`` away. There is
such a bound for each component and each tile. Rows are sorted by their likeliest component, so that those of a tile
need the same few.

A resumed fit has no bounds, yet must get the same bits. So whether to screen never depends on a bound.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import isfinite, sqrt

import numpy as np

from ...core.mixture import Components
from ...core.rows import DOUBLE, Rows, float_type
from ...core.scatter import Scatter
from ...core.stats import Array, Summary
from ...core.triangular import divide_upper
from .. import costs
from . import assembly, routes
from .densities import DENSITIES, NARROW, Densities, packing
from .estep import Pass, expectation
from .evaluation import evaluate
from .kernels import bounds, density, posterior, tiles
from .kernels.moments import unpack
from .kernels.variables import BUNDLE, OVERREAD, Sizes, round_up
from .program import Program, Runner
from .routes import Route
from .simd import target

SHORTFALL = 8
"""A pair is skipped only if it would be negligible even were its component's count this many times below its weight."""

BOUND_BYTES, BOUND_BYTES_PER_ROW = 2**25, 88
"""The bounds may take this much memory in all, or this much for each row."""


def log_weights(components: Components) -> Array:
    """Return the logarithms of weights that add up to 1."""
    return components.log_weights - np.logaddexp.reduce(components.log_weights)


def log_cutoffs(components: Components, dtype: np.dtype) -> Array:
    """Return the log-odds below which a pair is negligible, as long as each component's count is near its weight."""
    return log_weights(components) + np.log(routes.NEGLIGIBLE[dtype.itemsize] / SHORTFALL)


def changes(old: Components, new: Components) -> tuple[Array, Array]:
    """Return each component's least stretch, and its move."""
    before, after, shifts = old.covariance.factors, new.covariance.factors, new.means - old.means
    if new.covariance.scatter.matrices:
        change = divide_upper(before, after)
        squares, whitened = np.linalg.eigvalsh(change.mT @ change), (shifts[:, None] @ after)[:, 0]
        stretches = np.sqrt(np.maximum(squares - 1e-9 * squares[:, -1:], 0))  # with an allowance for rounding
    else:
        stretches, whitened = after / before, shifts * after
    return stretches.min(1), np.sqrt(np.vecdot(whitened, whitened))


@lru_cache(maxsize=64)
def _program(dtype: np.dtype, densities: Densities, d: int, K: int, scatter: Scatter) -> Program:
    vectors, (moments, totals) = 64 // target.lanes(dtype.itemsize), assembly.listed_moments(dtype, d, K, scatter)
    steps = [
        packing(dtype, d),
        bounds.list_likely(vectors=vectors),
        densities.listed(),
        bounds.list_more(vectors=vectors),
        densities.listed(),
        bounds.renew_tile_bounds(vectors=vectors),
        tiles.weigh(),
        posterior.softmax(listed=True),
        bounds.list_live_rows(vectors=vectors),
        moments,
    ]
    once = [density.prepare(), unpack()]
    return Program(Sizes(dtype, d, K, BUNDLE, totals), steps, once, floor=routes.FLOORS[dtype.itemsize])


def arranged(rows: Rows, start: Components) -> Rows:
    """Return the rows in the order in which the passes of a run from this ``start`` visit them."""
    labels = evaluate(rows, start, "label", float_type(rows.X.dtype))
    return replace(rows, index=labels.astype(np.min_scalar_type(len(start.means))).argsort(kind="stable"))


@dataclass(eq=False)
class ScreenedPass(Pass):
    """A pass over `arranged` rows that takes over the bounds of the ``last`` one, if there was one, and renews them."""

    last: ScreenedPass | None
    bounds: Array = field(init=False)
    tops: Array = field(init=False)

    def runner(self, route: Route, keep_all: bool) -> Runner:
        (K, d), n, last = self.components.means.shape, len(self.rows), self.last
        runner = route.runner(_program(route.dtype, route.densities, d, K, self.scatter), self.components)
        if last and last.tops.dtype == route.dtype:
            self.bounds, self.tops = last.bounds, last.tops
            least, moves = changes(last.components, self.components)
            runner.array("stretches")[...] = np.minimum(least, 1) * (1 - 1e-4)  # with an allowance for rounding
            runner.array("mean_moves")[...] = moves / sqrt(2) + 1e-3
        else:  # these rule nothing out
            self.bounds = np.full((-(-n // BUNDLE), round_up(K, 64)), -np.inf, route.dtype)
            self.tops = np.zeros(n + OVERREAD, route.dtype)
        runner.array("log_cutoffs")[...] = logs = log_cutoffs(self.components, route.dtype)
        runner.array("cutoffs")[...] = np.exp(logs) * (self.rows.weight / n)
        runner.state.tile_bound_step = self.bounds.shape[1]
        runner.lend("tile_bounds", self.bounds)
        runner.lend("tops", self.tops)
        return runner

    def totals(self, runner: Runner, cost: float) -> Array:
        return super().totals(runner, cost / 4)  # a typical fraction is measured

    def trusted_summary(self) -> Summary | None:
        """Make the pass. Return None if its result shows that what was skipped or rounded may have mattered."""
        rows, route = self.rows, self.route(careful=False)
        (totals, found), self.last = self.attempt(route), None
        assert found is not None
        least_counts = np.exp(log_weights(self.components)) * rows.weight / SHORTFALL
        if not (isfinite(totals[0]) and (found.stats.counts >= least_counts).all()):
            return None
        if not (found.anchored if route.dtype is DOUBLE else self._is_resolved(found, route)):
            return None
        return Summary(rows.weight, float(totals[0]), float(totals[1]), found.stats)


# ---------------------------------------------------------------- whether to screen

PROBE = 64
"""Rows from which the fraction of pairs that matter is estimated."""

SETUP_COST = 3e6
"""The rough nanoseconds that it takes to make that estimate, and to prepare a screened pass."""


def _can_screen(rows: Rows, components: Components) -> bool:
    """Whether a screen can serve. It needs kernels that take lists of rows, which narrow rows and tied models lack."""
    screens = DENSITIES[type(components.covariance)].screens
    return screens and rows.n_features > NARROW and rows.is_plain and not components.noise


def _fraction_that_matters(rows: Rows, components: Components) -> float:
    dtype = float_type(rows.X.dtype)
    joint = evaluate(rows.take(slice(None, None, len(rows) // PROBE | 1)), components, "joint", dtype)
    return float(np.mean(joint > joint.max(1, keepdims=True) + log_cutoffs(components, dtype)))


@np.errstate(all="ignore")
def pays(rows: Rows, components: Components, n_passes: int) -> bool:
    """Whether a screen would save a fifth of each pass, and by now the pass that it takes to start."""
    rows, (K, d), matrices = rows.unflagged(), components.means.shape, components.covariance.scatter.matrices
    dtype, unscreened = float_type(rows.X.dtype), K * costs.pair(d, matrices)
    has_room = K * dtype.itemsize / BUNDLE <= max(BOUND_BYTES / len(rows), BOUND_BYTES_PER_ROW)
    overhead = (SETUP_COST + costs.updating_bounds(d, K, matrices)) / len(rows)
    overhead += costs.out_of_order(rows, dtype, every_row=True)

    def repays(fraction: float) -> bool:
        saving = unscreened - costs.screened(d, K, matrices, fraction) - overhead
        return saving > unscreened / 5 and (n_passes + 1) * saving > unscreened

    may_pay = has_room and _can_screen(rows, components) and repays(1 / K)
    return may_pay and repays(_fraction_that_matters(rows, components))


class Screen:
    """Exact E-steps on the same rows. The ``start`` of the run decides the rows' order."""

    def __init__(self, start: Components) -> None:
        self._start = start
        self._rows: Rows | None = None
        self._last: ScreenedPass | None = None

    @np.errstate(all="ignore")
    def expectation(self, rows: Rows, components: Components, scatter: Scatter, ridge: Array | float) -> Summary:
        """Make the pass behind the screen, or plainly if that cannot be trusted."""
        rows = rows.unflagged()
        # A nearly empty component would fail the check on counts, and the pass would have to be made twice.
        any_empty = log_weights(components).min() < np.log(1e-3 / len(rows))
        if _can_screen(rows, components) and not any_empty:
            last, self._last, self._rows = self._last, None, self._rows or arranged(rows, self._start)
            attempt = ScreenedPass(self._rows, components, scatter, False, ridge, last)
            if summary := attempt.trusted_summary():
                self._last = attempt
                return summary
        return expectation(rows, components, scatter, ridge=ridge)

"""Screens: exact passes that skip the pairs of a row and a component which the last pass proves to be negligible.

If a component's mean has moved by ``move`` deviations and its precision factor has stretched every vector by at least
``least``, then a row that was at the Mahalanobis distance ``r`` is now at least ``least * r - move`` away. There is
such a bound for each pair (`ByPair`), or for each component and each tile of similar rows (`ByTile`).

A resumed fit has no bounds, yet must get the same bits. So whether and how to screen never depends on a bound.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf, isfinite, sqrt
from typing import Any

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
from .kernels import bounds, density, posterior, shortlists, tiles
from .kernels.moments import unpack
from .kernels.variables import BUNDLE, OVERREAD, Sizes, round_up
from .program import Program, Runner
from .routes import Route
from .simd import target

SHORTFALL = 8
"""A pair is skipped only if it would be negligible even were its component's count this many times below its weight."""

BOUND_BYTES = 2**25
"""The bounds may always take this much memory."""


def log_weights(components: Components) -> Array:
    """Return the logarithms of weights that add up to 1."""
    return components.log_weights - np.logaddexp.reduce(components.log_weights)


def log_cutoffs(components: Components, dtype: np.dtype) -> Array:
    """Return the log-odds below which a pair is negligible, as long as each component's count is near its weight."""
    return log_weights(components) + np.log(routes.NEGLIGIBLE[dtype.itemsize] / SHORTFALL)


def changes(old: Components, new: Components) -> Array:
    """Return each component's least stretch, greatest stretch and move, (K, 3)."""
    before, after, shifts = old.covariance.factors, new.covariance.factors, new.means - old.means
    if new.covariance.scatter.matrices:
        change = divide_upper(before, after)
        squares, whitened = np.linalg.eigvalsh(change.mT @ change), (shifts[:, None] @ after)[:, 0]
        stretches = np.sqrt(np.maximum(squares - 1e-9 * squares[:, -1:], 0))  # with an allowance for rounding
    else:
        stretches, whitened = after / before, shifts * after
    moves = np.sqrt(np.vecdot(whitened, whitened))
    return np.column_stack(np.broadcast_arrays(stretches.min(1), stretches.max(1), moves))


@dataclass(eq=False)
class ScreenedPass(Pass, ABC):
    """A pass that takes over the bounds of the ``last`` one of its kind, if there was one, and renews them."""

    last: Any

    @staticmethod
    @abstractmethod
    def row_cost(rows: Rows, components: Components, fraction: float) -> float:
        """Return the nanoseconds for a row if that ``fraction`` of the pairs matters; infinity if memory is short."""

    @staticmethod
    def arranged(rows: Rows, start: Components) -> Rows:
        """Return the rows in the order in which the passes of a run from this ``start`` visit them."""
        return rows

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


# ---------------------------------------------------------------- a bound for each pair


@lru_cache(maxsize=64)
def _pair_program(dtype: np.dtype, densities: Densities, d: int, K: int, scatter: Scatter) -> Program:
    moments, totals = assembly.listed_moments(dtype, d, K, scatter, by_pair=True)
    steps = [bounds.list_possible_pairs(), *densities.steps(dtype, d), bounds.renew_pair_bounds(), tiles.weigh()]
    steps += [shortlists.softmax(with_entropy=True), shortlists.keep_live(lanes=target.lanes(dtype.itemsize)), moments]
    sizes = Sizes(dtype, d, K, assembly.tile_rows(dtype, d, K, matrices=True), totals)  # long tiles give long lists
    return Program(sizes, steps, [density.prepare(), unpack()], floor=routes.FLOORS[dtype.itemsize])


@lru_cache(maxsize=64)
def _first_bounds_program(dtype: np.dtype, densities: Densities, d: int, K: int) -> Program:
    return assembly.model_program(dtype, densities, d, K, [posterior.rank(), bounds.first_pair_bounds()], None)


class ByPair(ScreenedPass):
    """The screen for wide rows. A pair's bound takes two bytes, and all may take a quarter of the rows' memory."""

    bounds: Array
    last_best: Array

    @staticmethod
    def row_cost(rows: Rows, components: Components, fraction: float) -> float:
        K, d = components.means.shape
        if 2 * len(rows) * K > max(BOUND_BYTES, rows.X.nbytes / 4):
            return inf
        return costs.screened_by_pair(d, K, components.covariance.scatter.matrices, fraction)

    def route(self, careful: bool) -> Route:
        pairs = DENSITIES[type(self.components.covariance)].shortlisted
        assert pairs is not None
        return routes.pair_route(self.rows, self.components, pairs, self.dtype)

    def _lend_bounds(self, runner: Runner) -> Runner:
        runner.state.distance_step = self.bounds.shape[1]
        runner.lend("distance_bounds", self.bounds)
        runner.lend("last_best", self.last_best)
        return runner

    def _make_bounds(self) -> None:
        """Measure every pair, which the kernels of an unscreened pass do several times faster than those for lists."""
        (K, d), n, route = self.components.means.shape, len(self.rows), super().route(careful=False)
        self.bounds, self.last_best = np.zeros((K, n + OVERREAD), np.uint16), np.zeros((n, 2))
        runner = route.runner(_first_bounds_program(route.dtype, route.densities, d, K), self.components)
        self.rows.fold(self._lend_bounds(runner).run, route.densities.cost(d, K))

    def runner(self, route: Route, keep_all: bool) -> Runner:
        (K, d), last = self.components.means.shape, self.last
        runner = route.runner(_pair_program(route.dtype, route.densities, d, K, self.scatter), self.components)
        if last:
            self.bounds, self.last_best = last.bounds, last.last_best
        else:
            self._make_bounds()
        runner.array("changes")[...] = changes(last.components, self.components) if last else (1, 1, 0)
        runner.array("log_cutoffs")[...] = log_cutoffs(self.components, route.dtype)
        return self._lend_bounds(runner)

    def totals(self, runner: Runner, cost: float) -> Array:
        return super().totals(runner, cost / 6)  # few of the pairs are measured


# ---------------------------------------------------------------- a bound for each tile

BOUND_BYTES_PER_ROW = 88
"""The memory that the bounds may take for each row."""


@lru_cache(maxsize=64)
def _tile_program(dtype: np.dtype, densities: Densities, d: int, K: int, scatter: Scatter) -> Program:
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


class ByTile(ScreenedPass):
    """The screen for many components. Rows are sorted by their likeliest, so that those of a tile need the same few."""

    bounds: Array
    tops: Array

    @staticmethod
    def row_cost(rows: Rows, components: Components, fraction: float) -> float:
        (K, d), dtype = components.means.shape, float_type(rows.X.dtype)
        if K * dtype.itemsize / BUNDLE > max(BOUND_BYTES / len(rows), BOUND_BYTES_PER_ROW):
            return inf
        fetching = costs.out_of_order(rows, dtype, every_row=True)
        return costs.screened_by_tile(d, K, components.covariance.scatter.matrices, fraction) + fetching

    @staticmethod
    def arranged(rows: Rows, start: Components) -> Rows:
        labels = evaluate(rows, start, "label", float_type(rows.X.dtype))
        return replace(rows, index=labels.astype(np.min_scalar_type(len(start.means))).argsort(kind="stable"))

    def runner(self, route: Route, keep_all: bool) -> Runner:
        (K, d), n, last = self.components.means.shape, len(self.rows), self.last
        runner = route.runner(_tile_program(route.dtype, route.densities, d, K, self.scatter), self.components)
        if last and last.tops.dtype == route.dtype:
            self.bounds, self.tops = last.bounds, last.tops
            least, _, moves = changes(last.components, self.components).T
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


# ---------------------------------------------------------------- whether and how to screen

KINDS: tuple[type[ScreenedPass], ...] = ByPair, ByTile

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


def _pays(rows: Rows, components: Components, n_passes: int, kinds: tuple[type[ScreenedPass], ...]) -> bool:
    """Whether one of these ``kinds`` would save a third of each pass, and by now the pass that it takes to start."""
    (K, d), matrices = components.means.shape, components.covariance.scatter.matrices
    unscreened = K * costs.pair(d, matrices)
    overhead = (SETUP_COST + costs.updating_bounds(d, K, matrices)) / len(rows)

    def repays(kind: type[ScreenedPass], fraction: float) -> bool:
        saving = unscreened - kind.row_cost(rows, components, fraction) - overhead
        return saving > unscreened / 3 and (n_passes + 1) * saving > unscreened

    if unscreened < overhead or not any(repays(kind, 1 / K) for kind in kinds):
        return False
    fraction = _fraction_that_matters(rows, components)
    return any(repays(kind, fraction) for kind in kinds)


def cheapest_kind(rows: Rows, components: Components) -> type[ScreenedPass]:
    """Return the kind of screen that should be the fastest for these components."""
    fraction = _fraction_that_matters(rows, components)
    return min(KINDS, key=lambda kind: kind.row_cost(rows, components, fraction))


class Screen:
    """Exact E-steps on the same rows. The ``start`` of the run decides the kind of screen and the rows' order."""

    def __init__(self, start: Components) -> None:
        self._start = start
        self._kind: type[ScreenedPass] | None = None
        self._rows: Rows | None = None
        self._last: ScreenedPass | None = None

    def _kind_for(self, rows: Rows) -> type[ScreenedPass]:
        self._kind = self._kind or cheapest_kind(rows, self._start)
        return self._kind

    @np.errstate(all="ignore")
    def pays(self, rows: Rows, components: Components, n_passes: int) -> bool:
        rows = rows.unflagged()
        if not _can_screen(rows, components):
            return False
        if self._kind is None and not _pays(rows, components, n_passes, KINDS):  # then no kind need be chosen
            return False
        return _pays(rows, components, n_passes, (self._kind_for(rows),))

    @np.errstate(all="ignore")
    def expectation(self, rows: Rows, components: Components, scatter: Scatter, ridge: Array | float) -> Summary:
        rows = rows.unflagged()
        # A nearly empty component would fail the check on counts, and the pass would have to be made twice.
        any_empty = log_weights(components).min() < np.log(1e-3 / len(rows))
        if _can_screen(rows, components) and not any_empty:
            kind, last, self._last = self._kind_for(rows), self._last, None
            self._rows = self._rows or kind.arranged(rows, self._start)
            attempt = kind(self._rows, components, scatter, False, ridge, last)
            if summary := attempt.trusted_summary():
                self._last = attempt
                return summary
        return expectation(rows, components, scatter, ridge=ridge)

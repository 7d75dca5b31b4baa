"""The screen for many components, with a bound for each of them and each tile of similar rows."""

from dataclasses import replace
from functools import lru_cache
from math import inf, sqrt

import numpy as np

from ....core.covariance import Spherical
from ....core.mixture import Components
from ....core.rows import Rows, float_type
from ....core.scatter import Scatter
from ....core.stats import Array
from .. import accuracy, costs, plans
from ..densities import Densities, packing
from ..evaluation import evaluate
from ..kernels import density, posterior, tile_bounds, tiles
from ..kernels.totals import unpack
from ..kernels.variables import BUNDLE, OVERREAD, Sizes, round_up
from ..program import Program
from ..routes import Route
from ..runner import Runner
from ..simd import target
from .passes import BOUND_BYTES, ScreenedPass, changes, log_cutoffs

BOUND_BYTES_PER_ROW = 88
"""The memory that the bounds may take for each row."""


@lru_cache(maxsize=64)
def _program(dtype: np.dtype, densities: Densities, d: int, K: int, scatter: Scatter) -> Program:
    vectors, (moments, totals) = 64 // target.lanes(dtype.itemsize), plans.listed_moments(dtype, d, K, scatter)
    steps = [
        packing(dtype, d),
        tile_bounds.list_likely(vectors=vectors),
        densities.listed(),
        tile_bounds.list_more(vectors=vectors),
        densities.listed(),
        tile_bounds.list_kept(vectors=vectors),
        tiles.weigh(),
        posterior.softmax(listed=True),
        tile_bounds.list_live(vectors=vectors),
        moments,
    ]
    once = [density.prepare(), unpack()]
    return Program(Sizes(dtype, d, K, BUNDLE, totals), steps, once, floor=accuracy.FLOORS[dtype.itemsize])


class ByTile(ScreenedPass):
    """Rows are visited in the order of their likeliest components, so that those of a tile need the same few."""

    leads: Array
    tops: Array

    @staticmethod
    def row_cost(rows: Rows, components: Components, fraction: float) -> float:
        (K, d), form, itemsize = components.means.shape, type(components.covariance), float_type(rows.X.dtype).itemsize
        if K * itemsize / BUNDLE > max(BOUND_BYTES / len(rows), BOUND_BYTES_PER_ROW):
            return inf
        measured = min(1.5 * sqrt(fraction), 1)  # a tile needs more components than a row, and bounds are not tight
        pair = costs.pair(d, target.lanes(itemsize), form.scatter.matrices, spherical=form is Spherical)
        fetching = costs.out_of_order(rows, float_type(rows.X.dtype), every_row=True)
        return K * measured * pair + costs.screened_tile(d, K, target.lanes(itemsize)) + fetching

    @staticmethod
    def arranged(rows: Rows, start: Components) -> Rows:
        labels = evaluate(rows, start, "label", float_type(rows.X.dtype))
        return replace(rows, index=labels.astype(np.min_scalar_type(len(start.means))).argsort(kind="stable"))

    def runner(self, route: Route, keep_all: bool) -> Runner:
        (K, d), n, last = self.components.means.shape, len(self.rows), self.last
        runner = route.runner(_program(route.dtype, route.densities, d, K, self.scatter), self.components, n)
        if last and last.tops.dtype == route.dtype:
            self.leads, self.tops = last.leads, last.tops
            least, _, moves = changes(last.components, self.components).T
            runner.array("stretches")[...] = np.minimum(least, 1) * (1 - 1e-4)  # with an allowance for rounding
            runner.array("mean_moves")[...] = moves / sqrt(2) + 1e-3
        else:  # these rule nothing out
            self.leads = np.full((-(-n // BUNDLE), round_up(K, 64)), -np.inf, route.dtype)
            self.tops = np.zeros(n + OVERREAD, route.dtype)
        runner.array("log_cutoffs")[...] = logs = log_cutoffs(self.components, route.dtype)
        runner.array("cutoffs")[...] = np.exp(logs) * (self.rows.weight / n)
        runner.state.lead_step = self.leads.shape[1]
        runner.lend("leads", self.leads)
        runner.lend("tops", self.tops)
        return runner

    def totals(self, runner: Runner, cost: float) -> Array:
        return super().totals(runner, cost / 4)  # a typical fraction is measured

"""The screen for wide rows, with a bound for each pair of a row and a component."""

from functools import lru_cache
from math import inf

import numpy as np

from ....core.mixture import Components
from ....core.rows import Rows, float_type
from ....core.scatter import Scatter
from ....core.stats import Array
from .. import accuracy, costs, plans
from ..densities import DENSITIES, Densities
from ..kernels import density, pair_bounds, posterior, shortlists, tiles
from ..kernels.totals import unpack
from ..kernels.variables import OVERREAD, Sizes
from ..program import Program
from ..routes import Route, pair_route
from ..runner import Runner
from ..simd import target
from .passes import BOUND_BYTES, ScreenedPass, changes, log_cutoffs


@lru_cache(maxsize=64)
def _program(dtype: np.dtype, densities: Densities, d: int, K: int, scatter: Scatter) -> Program:
    moments, totals = plans.listed_moments(dtype, d, K, scatter, by_pair=True)
    steps = [pair_bounds.screen(), *densities.steps(dtype, d), pair_bounds.keep(), tiles.weigh()]
    steps += [shortlists.softmax(with_entropy=True), shortlists.keep_live(lanes=target.lanes(dtype.itemsize)), moments]
    sizes = Sizes(dtype, d, K, plans.tile_rows(dtype, d, K, matrices=True), totals)  # long tiles give long lists
    return Program(sizes, steps, [density.prepare(), unpack()], floor=accuracy.FLOORS[dtype.itemsize])


@lru_cache(maxsize=64)
def _first_program(dtype: np.dtype, densities: Densities, d: int, K: int) -> Program:
    return plans.model_program(dtype, densities, d, K, [posterior.rank(), pair_bounds.begin()], None)


class ByPair(ScreenedPass):
    """Each pair's bound takes two bytes. All of them may take a quarter of what the rows do."""

    bounds: Array
    leaders: Array

    @staticmethod
    def row_cost(rows: Rows, components: Components, fraction: float) -> float:
        (K, d), lanes = components.means.shape, target.lanes(float_type(rows.X.dtype).itemsize)
        if 2 * len(rows) * K > max(BOUND_BYTES, rows.X.nbytes / 4):
            return inf
        measured = min(1.5 * fraction + 0.02, 1)  # bounds fail to rule out some pairs that do not matter
        return K * costs.screened_pair(d, lanes, components.covariance.scatter.matrices, measured)

    def route(self, careful: bool) -> Route:
        pairs = DENSITIES[type(self.components.covariance)].shortlisted
        assert pairs is not None
        return pair_route(self.rows, self.components, pairs, self.dtype)

    def _lend_bounds(self, runner: Runner) -> Runner:
        runner.state.distance_step = self.bounds.shape[1]
        runner.lend("distance_bounds", self.bounds)
        runner.lend("leaders", self.leaders)
        return runner

    def _make_bounds(self) -> None:
        """Measure every pair, which the kernels of a plain pass do several times faster than those for lists."""
        (K, d), n, route = self.components.means.shape, len(self.rows), super().route(careful=False)
        self.bounds, self.leaders = np.zeros((K, n + OVERREAD), np.uint16), np.zeros((n, 2))
        runner = route.runner(_first_program(route.dtype, route.densities, d, K), self.components, n)
        self.rows.fold(self._lend_bounds(runner).run, route.densities.cost(d, K))

    def runner(self, route: Route, keep_all: bool) -> Runner:
        (K, d), n, last = self.components.means.shape, len(self.rows), self.last
        runner = route.runner(_program(route.dtype, route.densities, d, K, self.scatter), self.components, n)
        if last:
            self.bounds, self.leaders = last.bounds, last.leaders
        else:
            self._make_bounds()
        runner.array("changes")[...] = changes(last.components, self.components) if last else (1, 1, 0)
        runner.array("log_cutoffs")[...] = log_cutoffs(self.components, route.dtype)
        return self._lend_bounds(runner)

    def totals(self, runner: Runner, cost: float) -> Array:
        return super().totals(runner, cost / 6)  # few of the pairs are measured

"""The screen for wide rows, with a bound for each pair of a row and a component."""

from functools import cache
from math import inf

import numpy as np

from ....core.mixture import Components
from ....core.rows import Rows, float_type
from ....core.stats import Array
from .. import costs
from ..densities import DENSITIES, Densities
from ..kernels import pair_bounds
from ..kernels.declaration import Step
from ..kernels.variables import OVERREAD
from ..routes import Route, pair_route
from ..runner import Runner
from ..simd import target
from .passes import FREE_BYTES, ScreenedPass, changes, log_cutoffs


@cache
class Screened(Densities):
    """Densities for listed ``pairs``, between the kernels that list those and keep their bounds."""

    def __init__(self, pairs: Densities) -> None:
        self.pairs, self.matrices = pairs, pairs.matrices

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [pair_bounds.screen(), *self.pairs.steps(dtype, d), pair_bounds.keep()]

    def load(self, runner: Runner, components: Components, n_rows: int, centre: Array | None) -> None:
        self.pairs.load(runner, components, n_rows, centre)

    def cost(self, d: int, K: int) -> float:
        return K + costs.shortlisted(d, K / 12, self.matrices)  # a typical fraction of the pairs


class ByPair(ScreenedPass):
    """Each pair's bound takes two bytes. All of them may take a quarter of what the rows do."""

    bounds: Array
    leaders: Array

    @staticmethod
    def row_cost(rows: Rows, components: Components, fraction: float) -> float:
        (K, d), lanes = components.means.shape, target.lanes(float_type(rows.X.dtype).itemsize)
        if 2 * len(rows) * K > max(FREE_BYTES, rows.X.nbytes / 4):
            return inf
        measured = min(1.5 * fraction + 0.02, 1)  # bounds fail to rule out some pairs that do not matter
        return K * costs.screened_pair(d, lanes, components.covariance.scatter.matrices, measured)

    def route(self, careful: bool) -> Route:
        pairs = DENSITIES[type(self.components.covariance)].shortlisted
        assert pairs is not None
        return pair_route(self.rows, self.components, Screened(pairs), self.dtype)

    def runner(self, route: Route, keep_all: bool) -> Runner:
        runner, last, n, K = super().runner(route, keep_all), self.last, len(self.rows), len(self.components.means)
        if last:
            self.bounds, self.leaders = last.bounds, last.leaders
            runner.array("changes")[...] = changes(last.components, self.components)
        else:  # these rule nothing out
            self.bounds, self.leaders = np.zeros((K, n + OVERREAD), np.uint16), np.zeros((n, 2))
            runner.array("changes")[...] = 0, 0, np.inf
        runner.array("log_cutoffs")[...] = log_cutoffs(self.components, route.dtype)
        runner.state.distance_step = self.bounds.shape[1]
        runner.lend("distance_bounds", self.bounds)
        runner.lend("leaders", self.leaders)
        return runner

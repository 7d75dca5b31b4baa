"""The rounds of k-means++."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ...core.rows import GRAIN, Rows
from ...core.stats import Array
from . import codes, costs, plans, repeated
from .kernels import kmeans, seeds, tiles
from .kernels.codes import encode_centres
from .kernels.variables import OVERREAD, Sizes
from .kmeans import SPHERES, column_mask, spheres
from .program import Program
from .runner import Runner
from .simd import target

LEAST_SAVING = 1e6
"""The nanoseconds that codes must save in all."""


def _codes_pay(rows: Rows, n_centres: int, n_rounds: int, dtype: np.dtype) -> bool:
    """Whether codes would clearly repay their making."""
    d, lanes = rows.n_features, target.lanes(dtype.itemsize)
    plain = costs.seeding(d, n_centres, lanes)
    saving = plain - costs.coded_seeding(d, n_centres, lanes, n_rounds) - costs.encoding(d) / n_rounds
    converting = 0 if rows.X.dtype == dtype else costs.rounding(d)  # in every round, with codes or without
    return saving > (plain + converting) / 6 and len(rows) * n_rounds * saving > LEAST_SAVING


@lru_cache(maxsize=256)
def _plain(dtype: np.dtype, d: int, K: int, group: int) -> Program:
    sizes = Sizes(dtype, d, K, min(GRAIN, plans.tile_rows(dtype, d, K, matrices=False)))
    return Program(sizes, [*SPHERES.steps(dtype, d), tiles.weigh(), kmeans.potentials()], group=group)


@lru_cache(maxsize=256)
def _screened(dtype: np.dtype, d: int, K: int, group: int) -> Program:
    steps = [seeds.screen(vectors=64 // target.lanes(4)), seeds.measure(), tiles.weigh(), kmeans.potentials()]
    return Program(Sizes(dtype, d, K, GRAIN), steps, [encode_centres()], group=group)


def _with_codes(rows: Rows, grid: codes.Grid, program: Program) -> Runner:
    """Return a runner of the screened ``program`` that has the codes of the rows."""
    runner = Runner(program)
    codes.Codes(rows, grid, runner).write(rows)
    runner.lend("limits", np.full(len(rows) + OVERREAD, np.inf, np.float32))
    runner.lend("column_mask", column_mask(rows.n_features, program.sizes.dtype))
    return runner


def seeding(rows: Rows, n_centres: int, n_rounds: int, closest: Array, group: int) -> Callable[[Array], Array]:
    """Rounds of k-means++, in the precision of ``closest``."""
    K, d, n_groups, dtype = n_centres, rows.n_features, -(-len(rows) // group), closest.dtype
    lanes = target.lanes(dtype.itemsize)
    grid = codes.grid_for(rows, dtype) if _codes_pay(rows, K, n_rounds, dtype) else None
    if grid:
        runner = _with_codes(rows, grid, _screened(dtype, d, K, group))
        cost = costs.coded_seeding(d, K, lanes, n_rounds)
    else:
        runner, cost = spheres(_plain(dtype, d, K, group)), costs.seeding(d, K, lanes)
    potentials, means = np.empty((K, n_groups + OVERREAD)), runner.array("means")  # strips are written whole
    runner.state.potential_step, outcomes = potentials.shape[1], potentials[:, :n_groups]
    runner.lend("potentials", potentials)
    runner.lend("closest", closest)
    passes = repeated.passes(runner, rows, cost)

    def one_round(centres: Array) -> Array:
        means[...] = centres
        if grid:
            runner.array("n_new")[0] = K if np.count_nonzero(centres != centres[0]) else 1
            runner.once(encode_centres)
        potentials.fill(0)
        next(passes)
        return outcomes

    return one_round

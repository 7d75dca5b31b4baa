"""The rounds of k-means++ and of Lloyd's algorithm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from ..core.rows import GRAIN, Rows
from ..core.stats import Array
from ..kernels import between, kmeans, posterior, target, tiles
from . import plans
from .program import Program, Runner, Totals, round_up


def _spheres(program: Program) -> Runner:
    """Return a runner for which ``joint = -|x - means[k]|^2 / 2``."""
    runner = Runner(program)
    runner.part("scales").fill(1)
    return runner


@lru_cache(maxsize=256)
def _for_seeding(dtype: np.dtype, d: int, K: int, group: int) -> Program:
    steps = [*plans.densities(plans.Shape(dtype, K, d, (K, 1))), (tiles.weigh,), (kmeans.potentials,)]
    tile = min(GRAIN, plans.tile_rows(dtype, d, K, matrices=False))
    return Program(dtype, d, K, tile, steps, Totals(), group=group)


def seeding(rows: Rows, n_centres: int, closest: Array, group: int) -> Callable[[Array], Array]:
    """Rounds of k-means++, in the precision of ``closest``."""
    K, d, n_groups = n_centres, rows.n_features, -(-len(rows) // group)
    runner, cost = _spheres(_for_seeding(closest.dtype, d, K, group)), plans.seeding_cost(d, K)
    step = runner.frame.potential_step = n_groups + tiles.OVERREAD  # the last strip is written whole
    means = runner.part("means")

    def one_round(centres: Array) -> Array:
        def task(block: Rows, span: slice) -> int:
            runner.run(block, values=closest[span], potentials=potentials[span.start // group :])
            return 0

        means[...], potentials = centres, np.zeros(K * step)
        rows.fold(task, cost)
        return potentials.reshape(K, step)[:, :n_groups]

    return one_round


@lru_cache(maxsize=256)
def _for_lloyd(dtype: np.dtype, d: int, K: int) -> Program:
    distances = plans.densities(plans.Shape(dtype, K, d, (K, 1)))
    steps = [(kmeans.pick_unsure,), *distances, (posterior.rank,), (kmeans.move_rows,), (kmeans.write_margins,)]
    return Program(dtype, d, K, plans.tile_rows(dtype, d, K, matrices=False), steps, Totals(round_up(d, target.WIDE)))


def lloyd(rows: Rows, centres: Array, dtype: np.dtype) -> Iterator[tuple[Array, Array, float]]:
    """Rounds of k-means in ``dtype``.

    Distances are taken only for rows whose nearest centre may have changed, and sums only for those whose has.
    """
    assert rows.labels is not None
    K, d = centres.shape
    program, margins, cost = _for_lloyd(dtype, d, K), np.empty(len(rows), dtype), plans.lloyd_cost(d, K)

    def task(block: Rows, span: slice) -> Array:
        return runner.run(block, values=margins[span])

    while True:  # begin with every row out of its cluster, and again whenever rounding may have built up
        runner, rows.labels[:], margins[:] = _spheres(program), K, 0
        counts, means = runner.part("sizes"), runner.part("origins")
        means[...] = runner.part("means")[...] = centres
        while runner.once(between.recentre, program.real, rows.fold(task, cost)):
            centres = means.copy()
            yield counts.copy(), centres, runner.frame.shift

"""The rounds of k-means++ and of Lloyd's algorithm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from ...core.covariance import Spherical
from ...core.rows import GRAIN, Rows
from ...core.stats import Array
from . import costs, plans
from .densities import DENSITIES
from .kernels import kmeans, posterior, tiles
from .kernels.variables import OVERREAD, Sizes, Totals, round_up
from .program import Program
from .runner import Runner, contiguous
from .simd import target

SPHERES = DENSITIES[Spherical].complete


def _spheres(program: Program) -> Runner:
    """Return a runner for which ``joint = -|x - means[k]|^2 / 2``."""
    runner = Runner(program)
    runner.array("scales").fill(1)
    return runner


@lru_cache(maxsize=256)
def _for_seeding(dtype: np.dtype, d: int, K: int, group: int) -> Program:
    steps = [*SPHERES.steps(dtype, d), tiles.weigh(), kmeans.potentials()]
    tile = min(GRAIN, plans.tile_rows(dtype, d, K, matrices=False))
    return Program(Sizes(dtype, d, K, tile), steps, group=group)


def seeding(rows: Rows, n_centres: int, closest: Array, group: int) -> Callable[[Array], Array]:
    """Rounds of k-means++, in the precision of ``closest``."""
    K, d, n_groups = n_centres, rows.n_features, -(-len(rows) // group)
    runner = _spheres(_for_seeding(closest.dtype, d, K, group))
    potentials, means = np.empty((K, n_groups + OVERREAD)), runner.array("means")  # strips are written whole
    runner.state.potential_step, outcomes = potentials.shape[1], potentials[:, :n_groups]
    runner.lend("potentials", potentials)
    runner.lend("closest", closest)
    passes = runner.passes(rows, costs.seeding(d, K))

    def one_round(centres: Array) -> Array:
        means[...] = centres
        potentials.fill(0)
        next(passes)
        return outcomes

    return one_round


@lru_cache(maxsize=256)
def _for_lloyd(dtype: np.dtype, d: int, K: int) -> Program:
    steps = [
        kmeans.pick_unsure(),
        *SPHERES.steps(dtype, d),
        posterior.rank(),
        kmeans.move_rows(),
        kmeans.write_margins(),
    ]
    sizes = Sizes(dtype, d, K, plans.tile_rows(dtype, d, K, matrices=False), Totals(round_up(d, target.WIDE)))
    return Program(sizes, steps, [kmeans.move_centres()])


def lloyd(rows: Rows, centres: Array, dtype: np.dtype) -> Iterator[tuple[Array, Array, float]]:
    """Rounds of k-means in ``dtype``.

    Distances are taken only for rows whose nearest centre may have changed, and sums only for those whose has.
    """
    assert rows.labels is not None and contiguous(rows.labels, np.int64) is rows.labels  # kernels write them in place
    K, d = centres.shape
    program, margins, cost = _for_lloyd(dtype, d, K), np.empty(len(rows), dtype), costs.lloyd(d, K)
    while True:  # begin with every row out of its cluster, and again whenever rounding may have built up
        runner, rows.labels[:], margins[:] = _spheres(program), K, 0
        runner.lend("margins", margins)
        counts, means = runner.array("cluster_counts"), runner.array("centres")
        means[...] = runner.array("means")[...] = centres
        for totals in runner.passes(rows, cost):
            runner.once(kmeans.move_centres, totals)
            if runner.state.n_inexact:
                break
            centres = means.copy()
            yield counts.copy(), centres, runner.state.shift

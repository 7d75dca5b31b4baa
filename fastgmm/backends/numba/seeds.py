"""The rounds of k-means++."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ...core.rows import GRAIN, Rows
from ...core.stats import Array
from . import costs, plans, repeated
from .kernels import kmeans, quantised, tiles
from .kernels.variables import OVERREAD, Sizes, round_up
from .kmeans import SPHERES, column_mask, spheres
from .program import Program
from .runner import Runner
from .simd import target

PROBE = 1024
"""Rows from which the origin and the step of the codes are chosen."""

CLIPPED = 0.01
"""The fraction of those that may have a value out of range."""


def _quantising_pays(n_rows: int, d: int, n_centres: int, itemsize: int) -> bool:
    """Whether codes would repay their making, in as many rounds as have ``n_centres``."""
    n_rounds, lanes = np.exp(n_centres - 2.5), target.lanes(itemsize)  # each tries 2 + log(rounds) rows
    plain, screened = costs.seeding(d, n_centres, lanes), costs.quantised_seeding(d, n_centres, lanes, n_rounds)
    return d <= quantised.MOST_COLUMNS and n_rows * (n_rounds * (plain - screened) - costs.quantising(d)) > 1e6


@lru_cache(maxsize=256)
def _plain(dtype: np.dtype, d: int, K: int, group: int) -> Program:
    sizes = Sizes(dtype, d, K, min(GRAIN, plans.tile_rows(dtype, d, K, matrices=False)))
    return Program(sizes, [*SPHERES.steps(dtype, d), tiles.weigh(), kmeans.potentials()], group=group)


@lru_cache(maxsize=256)
def _encoding(dtype: np.dtype, d: int) -> Program:
    return Program(Sizes(dtype, d, 1, GRAIN), [quantised.encode_rows()])


@lru_cache(maxsize=256)
def _screened(dtype: np.dtype, d: int, K: int, group: int) -> Program:
    steps = [quantised.screen(lanes=target.lanes(4)), quantised.measure(), tiles.weigh(), kmeans.potentials()]
    return Program(Sizes(dtype, d, K, GRAIN), steps, [quantised.encode_centres()], group=group)


@np.errstate(all="ignore")
def _grid(rows: Rows) -> tuple[Array, float]:
    """Return the origin of the codes, and their steps in a unit. A few outliers change neither."""
    some = rows.take(slice(None, None, len(rows) // PROBE | 1)).X
    origin = np.median(some[:: len(some) // 64 | 1].astype(np.float64), axis=0)
    extent = np.quantile(np.abs(some - origin).max(1), 1 - CLIPPED, method="lower")
    return origin, quantised.LARGEST_CODE / extent if 1e-150 < extent < 1e150 else 1.0


def _with_codes(rows: Rows, program: Program) -> Runner:
    """Return a runner of the screened ``program`` that has the codes of the rows."""
    dtype, d, n_padded = program.sizes.dtype, rows.n_features, round_up(len(rows), GRAIN)
    encoder, runner, (origin, steps_per_unit) = Runner(_encoding(dtype, d)), Runner(program), _grid(rows)
    codes, (errors, norms) = np.zeros((n_padded, round_up(d, 2)), np.int8), np.empty((2, len(rows)), np.float32)
    for each in (encoder, runner):
        each.array("code_origin")[...], each.state.steps_per_unit = origin, steps_per_unit
        each.lend("codes", codes)
        each.lend("code_errors", errors)
        each.lend("code_norms", norms)
    rows.fold(encoder.run, costs.quantising(d))
    runner.lend("limits", np.full(n_padded, np.inf, np.float32))
    runner.lend("column_mask", column_mask(d, dtype))
    return runner


def seeding(rows: Rows, n_centres: int, closest: Array, group: int) -> Callable[[Array], Array]:
    """Rounds of k-means++, in the precision of ``closest``."""
    K, d, n_groups, dtype = n_centres, rows.n_features, -(-len(rows) // group), closest.dtype
    lanes = target.lanes(dtype.itemsize)
    if has_codes := _quantising_pays(len(rows), d, K, dtype.itemsize):
        runner, cost = _with_codes(rows, _screened(dtype, d, K, group)), costs.quantised_seeding(d, K, lanes, 100)
    else:
        runner, cost = spheres(_plain(dtype, d, K, group)), costs.seeding(d, K, lanes)
    potentials, means = np.empty((K, n_groups + OVERREAD)), runner.array("means")  # strips are written whole
    runner.state.potential_step, outcomes = potentials.shape[1], potentials[:, :n_groups]
    runner.lend("potentials", potentials)
    runner.lend("closest", closest)
    passes = repeated.passes(runner, rows, cost)

    def one_round(centres: Array) -> Array:
        means[...] = centres
        if has_codes:
            runner.once(quantised.encode_centres)
        potentials.fill(0)
        next(passes)
        return outcomes

    return one_round

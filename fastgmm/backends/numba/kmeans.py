"""The rounds of Lloyd's algorithm."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import cast

import numpy as np

from ...core.covariance import Spherical
from ...core.rows import GRAIN, Rows
from ...core.stats import Array
from . import codes, costs, plans, repeated
from .densities import DENSITIES
from .kernels import kmeans, posterior, rivals
from .kernels.codes import encode_centres
from .kernels.variables import BUNDLE, OVERREAD, Sizes, Totals, round_up
from .program import Program
from .runner import Runner, contiguous
from .simd import target

SPHERES = DENSITIES[Spherical].complete

LEAST_WORK = 5e5
"""The rough nanoseconds in a round of k-means from which it pays to give the rows codes."""


def spheres(program: Program) -> Runner:
    """Return a runner for which ``joint = -|x - means[k]|^2 / 2``."""
    runner = Runner(program)
    runner.array("scales").fill(1)
    return runner


def column_mask(d: int, dtype: np.dtype) -> Array:
    return (np.arange(d + OVERREAD) < d).astype(dtype)


def _sizes(dtype: np.dtype, d: int, K: int, tile: int) -> Sizes:
    return Sizes(dtype, d, K, tile, Totals(round_up(d, target.WIDE)))


@lru_cache(maxsize=256)
def _for_hamerly(dtype: np.dtype, d: int, K: int) -> Program:
    steps = [
        kmeans.pick_unsure(),
        *SPHERES.steps(dtype, d),
        posterior.rank(),
        kmeans.move_rows(),
        kmeans.write_margins(),
    ]
    return Program(_sizes(dtype, d, K, plans.tile_rows(dtype, d, K, matrices=False)), steps, [kmeans.move_centres()])


def _hamerly(rows: Rows, centres: Array, dtype: np.dtype) -> tuple[Runner, Iterator[Array]]:
    """Return a runner and its passes, with one bound for each row."""
    K, d = centres.shape
    runner = spheres(_for_hamerly(dtype, d, K))
    runner.lend("margins", np.zeros(len(rows), dtype))
    return runner, repeated.passes(runner, rows, costs.lloyd(d, K))


@lru_cache(maxsize=256)
def _for_codes(dtype: np.dtype, d: int, K: int) -> Program:
    steps, once = [rivals.find_unsure(), rivals.move_unsure()], [encode_centres(), kmeans.move_centres()]
    return Program(_sizes(dtype, d, K, GRAIN), steps, once, clearance_step=round_up(K, 64))


def _coded(rows: Rows, centres: Array, dtype: np.dtype, grid: codes.Grid) -> tuple[Runner, Iterator[Array]]:
    """Return a runner and its passes, which go by codes. After the first, they visit the rows cluster by cluster."""
    (K, d), n, labels = centres.shape, len(rows), cast(Array, rows.labels)
    runner, rows = Runner(_for_codes(dtype, d, K)), replace(rows, labels=None)
    coded = codes.Codes(rows, grid, runner)
    clearances = np.empty((-(-n // BUNDLE), runner.state.clearance_step), np.float32)
    bundle_labels, order = np.zeros(n + OVERREAD, np.float32), np.arange(n)
    runner.lend("clearances", clearances)
    runner.lend("bundle_labels", bundle_labels)
    runner.lend("row_order", order)
    runner.lend("all_labels", labels)
    runner.lend("column_mask", column_mask(d, dtype))

    def rounds(ordered: Rows, cost: float) -> Iterator[Array]:
        coded.write(ordered)
        clearances[...], bundle_labels[:n] = 0, labels[order]
        each_pass = repeated.passes(runner, ordered, cost)
        while True:
            runner.once(encode_centres)
            yield next(each_pass)

    def passes() -> Iterator[Array]:
        yield next(rounds(rows, costs.lloyd(d, K)))
        keys = np.where(coded.norms[:n] < np.inf, labels, K)  # a far row would keep its whole bundle from skipping
        order[...] = keys.astype(np.min_scalar_type(K)).argsort(kind="stable")
        yield from rounds(replace(rows, index=order), costs.coded_lloyd(d, K))

    return runner, passes()


def _codes_pay(rows: Rows, K: int, dtype: np.dtype) -> bool:
    if K == 1:  # `rivals.find_unsure` takes a bundle with one centre to be labelled already
        return False
    if not codes.has_room(rows, 4 * K / BUNDLE):  # the clearances are float32
        return False
    plain = costs.lloyd(rows.n_features, K)
    coded = costs.coded_lloyd(rows.n_features, K) + costs.out_of_order(rows, dtype, every_row=False)
    return coded < plain and len(rows) * plain > LEAST_WORK


def lloyd(rows: Rows, centres: Array, dtype: np.dtype) -> Iterator[tuple[Array, Array, float]]:
    """Rounds of k-means in ``dtype``.

    Distances are taken only for rows whose nearest centre may have changed, and sums only for those whose has.
    """
    assert rows.labels is not None and contiguous(rows.labels, np.int64) is rows.labels  # kernels write them in place
    K = len(centres)
    grid = codes.grid_for(rows, dtype) if _codes_pay(rows, K, dtype) else None
    while True:  # begin with every row out of its cluster, and again whenever rounding may have built up
        rows.labels[:] = K
        runner, passes = _coded(rows, centres, dtype, grid) if grid else _hamerly(rows, centres, dtype)
        counts, means = runner.array("cluster_counts"), runner.array("centres")
        means[...] = runner.array("means")[...] = centres
        for totals in passes:
            runner.once(kmeans.move_centres, totals)
            if runner.state.n_inexact:
                break
            centres = means.copy()
            yield counts.copy(), centres, runner.state.shift

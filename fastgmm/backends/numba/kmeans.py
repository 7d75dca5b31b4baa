"""The rounds of Lloyd's algorithm."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ...core.covariance import Spherical
from ...core.rows import GRAIN, Rows
from ...core.stats import Array
from . import costs, plans, repeated
from .densities import DENSITIES
from .kernels import kmeans, posterior, yinyang
from .kernels.variables import GROUP, OVERREAD, Sizes, Totals, round_up
from .program import Program
from .runner import Runner, contiguous
from .simd import target

SPHERES = DENSITIES[Spherical].complete

LEAST_WORK = 5e5
"""The rough nanoseconds in a round of k-means from which it pays to divide the centres into clumps."""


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


def _is_wide(d: int, dtype: np.dtype) -> bool:
    """Whether a row is so many vectors that adding up lanes costs less than transposing."""
    return d >= 12 * target.lanes(dtype.itemsize)


@lru_cache(maxsize=256)
def _for_yinyang(dtype: np.dtype, d: int, K: int) -> Program:
    wide = _is_wide(d, dtype)
    search = yinyang.search_clumps(lanes=target.lanes(dtype.itemsize), wide=wide)
    tile = plans.tile_rows(dtype, d, K, matrices=False) if wide else 4 * GRAIN  # a strip for each clump must fill up
    return Program(
        _sizes(dtype, d, K, tile), [yinyang.pick_rows(), search, kmeans.move_rows()], [kmeans.move_centres()]
    )


def _clumps(centres: Array, which: Array, size: int) -> list[Array]:
    """Cut the centres ``which`` across their longest direction, again and again, into clumps of at most ``size``."""
    if len(which) <= size:
        return [np.sort(which)]
    centred = centres[which] - centres[which].mean(0)
    centred /= np.abs(centred).max() or 1
    along = centred[:, centred.var(0).argmax()]
    for _ in range(4):  # power iteration
        along = np.einsum("kj,j->k", centred, np.einsum("k,kj->j", along, centred))
    which, half = which[along.argsort(kind="stable")], -(-len(which) // size) // 2 * size
    return _clumps(centres, which[:half], size) + _clumps(centres, which[half:], size)


def _yinyang(rows: Rows, centres: Array, dtype: np.dtype, size: int) -> tuple[Runner, Iterator[Array]]:
    """Return a runner and its passes, with a bound for each row and each clump of ``size`` centres."""
    (K, d), order = centres.shape, np.concatenate(_clumps(centres, np.arange(len(centres)), size))
    runner, n_clumps = Runner(_for_yinyang(dtype, d, K)), -(-K // size)
    means, moves = runner.array("means"), np.zeros(K + 1 + n_clumps, dtype)
    padded = np.zeros((n_clumps * size, round_up(d, target.lanes(dtype.itemsize))), dtype)
    padded[K:, 0], clumped, clump_of = np.inf, padded[:K, :d], np.zeros(K + 1, np.int64)
    clump_of[order] = np.arange(K) // size
    bounds = np.zeros((n_clumps + 1, round_up(len(rows), 128) + OVERREAD + 16), dtype)
    runner.state.n_clumps, runner.state.clump_size, runner.state.bound_step = n_clumps, size, bounds.shape[1]
    members, mask = np.resize(order, n_clumps * size), column_mask(d, dtype)
    for name, array in zip(
        ("members", "clumped_means", "clump_of", "moves", "bounds", "column_mask"),
        (members, padded, clump_of, moves, bounds, mask),
        strict=True,
    ):
        runner.lend(name, array)

    def passes() -> Iterator[Array]:
        each_pass = repeated.passes(runner, rows, costs.yinyang(d, K, n_clumps))
        while True:
            clumped[...] = means[order]
            yield next(each_pass)
            moves[order] = lengths = np.sqrt(np.square(means[order] - clumped, dtype=np.float64).sum(1))
            moves[K + 1 :] = np.maximum.reduceat(lengths, np.arange(0, K, size))

    return runner, passes()


def _clump_size(n_rows: int, d: int, K: int, dtype: np.dtype) -> int | None:
    """Return how many centres share a bound, or None if one bound for them all is quicker.

    A clump must repay packing its rows, unless those are wide, and the bounds take little memory beside the rows.
    """
    if _is_wide(d, dtype):
        size = round_up(max(4, -(-K // max(d // 8, 16))), 2)
    else:
        size = round_up(max(18 if d < 48 else 9, -(-K // (8 if d < 16 else 16))), GROUP)
    return size if 2.5 * size <= K and n_rows * costs.lloyd(d, K) > LEAST_WORK else None


def lloyd(rows: Rows, centres: Array, dtype: np.dtype) -> Iterator[tuple[Array, Array, float]]:
    """Rounds of k-means in ``dtype``.

    Distances are taken only for rows whose nearest centre may have changed, and sums only for those whose has.
    """
    assert rows.labels is not None and contiguous(rows.labels, np.int64) is rows.labels  # kernels write them in place
    K, d = centres.shape
    size = _clump_size(len(rows), d, K, dtype)
    while True:  # begin with every row out of its cluster, and again whenever rounding may have built up
        rows.labels[:] = K
        runner, passes = _yinyang(rows, centres, dtype, size) if size else _hamerly(rows, centres, dtype)
        counts, means = runner.array("cluster_counts"), runner.array("centres")
        means[...] = runner.array("means")[...] = centres
        for totals in passes:
            runner.once(kmeans.move_centres, totals)
            if runner.state.n_inexact:
                break
            centres = means.copy()
            yield counts.copy(), centres, runner.state.shift

"""The rounds of k-means++, and of Lloyd's algorithm.

Lloyd's rounds measure only the rows that may change cluster. With few centres and columns, Hamerly's bound finds those
rows. With more, 16-bit codes of the rows do, as `kernels.codes` describes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from math import sqrt
from typing import NamedTuple, cast

import numpy as np

from ...core.covariance import Spherical
from ...core.rows import GRAIN, Rows
from ...core.stats import Array
from .. import costs
from . import assembly, team
from .densities import DENSITIES, packing
from .kernels import codes, kmeans, posterior, tiles
from .kernels.variables import BUNDLE, OVERREAD, Sizes, Totals, round_up
from .program import Program, Runner, aligned, contiguous
from .simd import target

SPHERES = DENSITIES[Spherical].complete


def spheres(program: Program) -> Runner:
    """Return a runner for which ``joint = -|x - means[k]|^2 / 2``."""
    runner = Runner(program)
    runner.array("scales").fill(1)
    return runner


# ---------------------------------------------------------------- 16-bit codes

PROBE = 512
"""Rows from which the origin and the step are chosen."""

MOST_UNRESOLVED = 0.03
"""The fraction of pairs of rows that may be too close for codes to resolve, as in tight groups far apart."""

CODE_BYTES, CODE_BYTES_PER_ROW = 2**28, 100
"""Codes, and the bounds that go with them, may each take this much memory in all, or this much for each row."""


def has_room(rows: Rows, bytes_per_row: float) -> bool:
    """Whether k-means may keep an array of this size."""
    return bytes_per_row <= max(CODE_BYTES_PER_ROW, CODE_BYTES / len(rows))


class Grid(NamedTuple):
    """The origin of the codes, their steps in a unit, and the steps by which a distance between two may err."""

    origin: Array
    steps_per_unit: float
    error: float


@np.errstate(all="ignore")
def grid_for(rows: Rows, dtype: np.dtype) -> Grid | None:
    """Return the grid for some rows, unless their codes would take too much memory, or tell too few of them apart."""
    if not has_room(rows, 2 * rows.n_features):
        return None
    some = rows.take(np.random.default_rng(0).integers(len(rows), size=PROBE)).X.astype(dtype)
    origin = np.sort(some[:15], 0)[7]  # a rough median
    lengths, gaps = np.sort(np.linalg.norm(some - origin, axis=1)), np.linalg.norm(some[1:] - some[:-1], axis=1)
    radius = float(min(1.5 * lengths[-1], 4 * lengths[PROBE * 49 // 50]))  # a few outliers do not set it
    if not 1e-30 < radius < 1e30:
        return None
    error = 1.01 * sqrt(rows.n_features)  # half a step in each column, for the row and for the centre
    is_unresolved = (gaps > 0) & (gaps * (codes.RADIUS / radius) < 50 * error)
    return Grid(origin, codes.RADIUS / radius, error) if is_unresolved.mean() <= MOST_UNRESOLVED else None


@lru_cache(maxsize=256)
def _encoding_program(dtype: np.dtype, d: int) -> Program:
    tile = min(GRAIN, assembly.tile_rows(dtype, d, 1, matrices=False))
    return Program(Sizes(dtype, d, 1, tile), [packing(dtype, d), codes.encode_rows()])


class Codes:
    """The codes of ``rows`` on a ``grid``, where the kernels of a ``runner`` can read them."""

    def __init__(self, rows: Rows, grid: Grid, runner: Runner) -> None:
        dtype, d, n_padded = runner.program.sizes.dtype, rows.n_features, round_up(len(rows), GRAIN)
        self._encoder = Runner(_encoding_program(dtype, d))
        memory = aligned(n_padded * ((d + 1) // 2), np.zeros, np.int32)
        self.norms = aligned(n_padded, np.zeros, np.float32)
        runner.state.code_error = grid.error
        for each in (self._encoder, runner):
            each.array("code_origin")[...], each.state.steps_per_unit = grid.origin, grid.steps_per_unit
            each.lend("codes", memory)
            each.lend("code_norms", self.norms)

    def write(self, rows: Rows) -> None:
        """Encode the rows, in the order of their ``index`` if they have one."""
        team.fold(self._encoder, rows, costs.em(rows.n_features, 1, matrices=False))


# ---------------------------------------------------------------- k-means++


@lru_cache(maxsize=256)
def _for_seeding(dtype: np.dtype, d: int, K: int, group: int) -> Program:
    sizes = Sizes(dtype, d, K, min(GRAIN, assembly.tile_rows(dtype, d, K, matrices=False)))
    return Program(sizes, [*SPHERES.steps(dtype, d), tiles.weigh(), kmeans.potentials()], group=group)


def seeding(rows: Rows, n_centres: int, closest: Array, group: int) -> Callable[[Array], Array]:
    """Rounds of k-means++, in the precision of ``closest``."""
    K, d, n_groups = n_centres, rows.n_features, -(-len(rows) // group)
    runner, cost = spheres(_for_seeding(closest.dtype, d, K, group)), costs.seeding(d, K)
    potentials, means = np.empty((K, n_groups + OVERREAD)), runner.array("means")  # strips are written whole
    runner.state.potential_step = potentials.shape[1]
    runner.lend("potentials", potentials)
    runner.lend("closest", closest)

    def one_round(centres: Array) -> Array:
        means[...] = centres
        potentials.fill(0)
        team.fold(runner, rows, cost)
        return potentials[:, :n_groups]

    return one_round


# ---------------------------------------------------------------- Lloyd's algorithm


LEAST_WORK = 5e5
"""The rough nanoseconds in a round of k-means from which it pays to give the rows codes."""


def _passes(runner: Runner, rows: Rows, cost: float) -> Iterator[Array]:
    """Yield the totals of one pass after another, in which a row takes about ``cost`` nanoseconds."""
    while True:
        yield team.fold(runner, rows, cost)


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
    return Program(_sizes(dtype, d, K, assembly.tile_rows(dtype, d, K, matrices=False)), steps, [kmeans.move_centres()])


def _hamerly(rows: Rows, centres: Array, dtype: np.dtype) -> tuple[Runner, Iterator[Array]]:
    """Return a runner and its passes, with Hamerly's bound for each row."""
    K, d = centres.shape
    runner = spheres(_for_hamerly(dtype, d, K))
    runner.lend("margins", np.zeros(len(rows), dtype))
    return runner, _passes(runner, rows, costs.lloyd(d, K))


@lru_cache(maxsize=256)
def _for_codes(dtype: np.dtype, d: int, K: int) -> Program:
    steps, once = [codes.find_unsure(), codes.move_unsure()], [codes.encode_centres(), kmeans.move_centres()]
    return Program(_sizes(dtype, d, K, GRAIN), steps, once, clearance_step=round_up(K, 64))


def _coded(rows: Rows, centres: Array, dtype: np.dtype, grid: Grid) -> tuple[Runner, Iterator[Array]]:
    """Return a runner and its passes on the rows' codes. After the first pass, the rows are sorted by cluster."""
    (K, d), n, labels = centres.shape, len(rows), cast(Array, rows.labels)
    runner, rows = Runner(_for_codes(dtype, d, K)), replace(rows, labels=None)
    coded = Codes(rows, grid, runner)
    clearances = np.empty((-(-n // BUNDLE), runner.state.clearance_step), np.float32)
    bundle_labels, order = np.zeros(n + OVERREAD, np.float32), np.arange(n)
    runner.lend("clearances", clearances)
    runner.lend("bundle_labels", bundle_labels)
    runner.lend("row_order", order)
    runner.lend("all_labels", labels)
    runner.lend("column_mask", (np.arange(d + OVERREAD) < d).astype(dtype))

    def rounds(ordered: Rows, cost: float) -> Iterator[Array]:
        coded.write(ordered)
        clearances[...], bundle_labels[:n] = 0, labels[order]
        each_pass = _passes(runner, ordered, cost)
        while True:
            runner.once(codes.encode_centres)
            yield next(each_pass)

    def passes() -> Iterator[Array]:
        yield next(rounds(rows, costs.lloyd(d, K)))
        keys = np.where(coded.norms[:n] < np.inf, labels, K)  # a far row would keep its whole bundle from skipping
        order[...] = keys.astype(np.min_scalar_type(K)).argsort(kind="stable")
        yield from rounds(replace(rows, index=order), costs.coded_lloyd(d, K))

    return runner, passes()


def _codes_pay(rows: Rows, K: int, dtype: np.dtype) -> bool:
    """Whether rounds on codes would be faster than Hamerly's, and there is memory for their bounds."""
    if K == 1:  # `codes.find_unsure` takes a bundle with one centre to be labelled already
        return False
    if not has_room(rows, 4 * K / BUNDLE):  # the clearances are float32
        return False
    hamerly = costs.lloyd(rows.n_features, K)
    coded = costs.coded_lloyd(rows.n_features, K) + costs.out_of_order(rows, dtype, every_row=False)
    return coded < hamerly and len(rows) * hamerly > LEAST_WORK


def lloyd(rows: Rows, centres: Array, dtype: np.dtype) -> Iterator[tuple[Array, Array, float]]:
    """Rounds of k-means in ``dtype``.

    Distances are taken only for rows whose nearest centre may have changed, and sums only for those whose has.
    """
    assert rows.labels is not None and contiguous(rows.labels, np.int64) is rows.labels  # kernels write them in place
    K = len(centres)
    grid = grid_for(rows, dtype) if _codes_pay(rows, K, dtype) else None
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

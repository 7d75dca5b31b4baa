"""Statistics under one model for each of many groups of rows. Short groups share a pass."""

from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, repeat

import numpy as np

from ...core.mixture import Components
from ...core.rows import Rows, block_spans, float_type
from ...core.scatter import Scatter
from ...core.stats import Array, ClusterStats
from ...core.threads import ordered_sum
from .. import costs
from . import assembly, routes
from .densities import Densities
from .estep import expectation
from .kernels import moments, posterior, tiles
from .kernels.labelled import by_group
from .kernels.variables import round_up
from .program import Program, contiguous
from .simd import target

LEAST_WORK_ALONE = 1e6
"""The rough nanoseconds of work from which a group gets a pass of its own, whose kernels are faster."""


def group_vectors(d: int, matrices: bool) -> int:
    """Return the vectors of a row to take at once: as many as divide it evenly, and fit in registers."""
    needed, most = -(-d // target.WIDE), 3 if matrices else target.REGISTERS // 8 + 1
    return max(count for count in range(1, most + 1) if needed % count == 0)


@lru_cache(maxsize=64)
def _program(dtype: np.dtype, densities: Densities, d: int, K: int, matrices: bool) -> Program:
    listing = moments.list_live(lanes=target.lanes(dtype.itemsize), listing=True)
    steps = [
        tiles.weigh(),
        posterior.softmax(),
        listing,
        by_group(matrices=matrices, vectors=group_vectors(d, matrices)),
    ]
    floor, negligible = routes.FLOORS[dtype.itemsize], routes.NEGLIGIBLE[dtype.itemsize]
    return assembly.model_program(dtype, densities, d, K, steps, None, floor=floor, negligible=negligible)


def _zeros_on_cache_lines(shape: tuple[int, ...]) -> Array:
    memory = np.zeros((size := int(np.prod(shape))) + 8)
    return memory[(skip := -memory.ctypes.data % 64 // 8) : skip + size].reshape(shape)


@np.errstate(all="ignore")
def _shared_pass(rows: Rows, sizes: Array, components: Components, scatter: Scatter) -> list[ClusterStats | None]:
    """Return the statistics of consecutive groups of these ``sizes``, with None where they may not be finite."""
    (K, d), rows, edges = components.means.shape, replace(rows, missing=False), np.r_[0, sizes.cumsum()]
    route, width = routes.fast_route(rows, components, float_type(rows.X.dtype)), round_up(d, target.WIDE)
    runner = route.runner(_program(route.dtype, route.densities, d, K, scatter.matrices), components)
    height = 1 + (width if scatter.matrices else 1)
    anchors, counts = np.zeros((K, width)), np.zeros((len(sizes), K))
    totals = _zeros_on_cache_lines((len(sizes), K, height, width))
    anchors[:, :d], runner.state.group_height, runner.state.group_width = components.means, height, width
    for name, array in {"group_anchors": anchors, "group_counts": counts, "group_moments": totals}.items():
        runner.lend(name, array)

    def task(groups: tuple[int, int]) -> list[bool]:
        first, last = groups
        block = rows.take(span := slice(edges[first], edges[last]))
        weights = np.ones(len(block)) if block.weights is None else contiguous(block.weights, np.float64)
        # The pass sees no weights, so that a light group does not look negligible beside a heavy one.
        labelled = Rows(block.X, labels=np.repeat(np.arange(first, last), sizes[first:last]))
        log_likelihood = runner.run(labelled, span, group_weights=weights)[0]
        return [abs(log_likelihood) < 1e100] * (last - first)  # or else there is a NaN, or squares may overflow

    # Blocks hold whole groups, so no two threads write to the same totals.
    starts = [span.start for span in block_spans(len(rows), d, route.densities.cost(d, K))]
    cuts = np.unique(np.searchsorted(edges, [*starts, len(rows)])).tolist()
    finite = ordered_sum(task, list(pairwise(cuts)), rows.n_jobs)
    firsts, squares = totals[:, :, 0, :d], totals[:, :, 1 : 1 + d, :d] if scatter.matrices else totals[:, :, 1, :d]
    stats = map(ClusterStats, repeat(np.arange(K)), counts, repeat(anchors[:, :d]), firsts, squares, repeat(scatter))
    return [each if is_finite else None for each, is_finite in zip(stats, finite, strict=True)]


def grouped(rows: Rows, sizes: Array, components: Components, scatter: Scatter) -> list[ClusterStats]:
    """Statistics of each group."""
    (K, d), edges = components.means.shape, np.r_[0, sizes.cumsum()]
    positions = np.arange(len(rows)) if rows.index is None else rows.index
    is_shared = sizes * costs.em(d, K, scatter.matrices or components.covariance.scatter.matrices) < LEAST_WORK_ALONE
    is_shared &= components.noise is None and rows.errors is None  # the shared pass handles neither
    if rows.missing:
        incomplete = np.concatenate(rows.fold(lambda block, _: [np.isnan(block.X).any(1)], d))
        is_shared &= ~np.logical_or.reduceat(incomplete, edges[:-1])
    found: dict[int, ClusterStats | None] = {}
    if is_shared.any():
        short = rows if is_shared.all() else replace(rows, index=positions[np.repeat(is_shared, sizes)])
        stats = _shared_pass(short, sizes[is_shared], components, scatter)
        found = dict(zip(np.flatnonzero(is_shared).tolist(), stats, strict=True))

    def own_pass(g: int) -> ClusterStats:
        group = replace(rows.take(slice(edges[g], edges[g + 1])), n_jobs=rows.n_jobs)
        stats = expectation(group, components, scatter).stats
        assert stats is not None
        return stats

    return [found.get(g) or own_pass(g) for g in range(len(sizes))]

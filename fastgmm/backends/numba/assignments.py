"""Statistics from known assignments: hard labels, or responsibilities."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from math import prod

import numpy as np

from ...core.backend import MANY_CLASSES
from ...core.rows import DOUBLE, GRAIN, Rows, float_type
from ...core.scatter import DIAG, Scatter
from ...core.stats import Array, ClusterStats
from .. import costs
from . import assembly, team
from .assembly import Moments, read_moments, reanchor, set_anchors
from .densities import packing
from .kernels import posterior, tiles
from .kernels.labelled import list_labelled
from .kernels.moments import unpack
from .kernels.variables import Sizes
from .program import Program, Runner, contiguous

RANGE_NUMBERS = 2**17
"""Many classes are taken a range at a time, each with about this many numbers in its statistics."""


def _guess_means(rows: Rows, take: Callable[[Rows, slice, Scatter, Array], Moments], n_components: int) -> Array:
    """Return each cluster's mean in a small sample of the rows, to serve as anchors."""
    every = slice(None, None, len(rows) // (1024 + 16 * n_components) | 1)
    stats = take(rows.take(every), every, DIAG, np.zeros((n_components, rows.n_features))).stats
    seen = stats.counts > 0
    means = np.where(seen[:, None], stats.means, stats.means[seen.argmax()])
    return np.where(np.isfinite(means), means, 0)


@lru_cache(maxsize=256)
def _for_labels(dtype: np.dtype, d: int, classes: range, scatter: Scatter) -> Program:
    K = len(classes)
    if d <= assembly.DIRECT or not scatter.matrices:
        step, totals = assembly.direct_moments(d, K, scatter)
        steps = [step]
    else:
        dtype = DOUBLE
        step, totals = assembly.listed_moments(dtype, d, K, scatter)
        steps = [tiles.weigh(), list_labelled(), step]
    return Program(Sizes(dtype, d, K, 2 * GRAIN, totals, per_row=1), steps, [unpack()], first_label=classes.start)


def _by_ranges(rows: Rows, classes: range, scatter: Scatter, near: Array | None, size: int) -> ClusterStats:
    """Take the statistics of ``size`` classes at a time. Otherwise every block would hold totals for them all."""
    assert rows.labels is not None
    K, d, index = len(classes), rows.n_features, np.arange(len(rows)) if rows.index is None else rows.index
    n_ranges = -(-K // size)
    ranges = ((rows.labels[index].astype(np.int64, copy=False) - classes.start) // size).clip(-1, n_ranges) + 1
    index = index[ranges.astype(np.min_scalar_type(n_ranges + 1)).argsort(kind="stable")]  # a radix sort
    edges = np.bincount(ranges, minlength=n_ranges + 1).cumsum()
    counts, anchors, firsts, squares = np.zeros(K), np.zeros((K, d)), np.zeros((K, d)), np.zeros(scatter.shape(K, d))
    for i in np.flatnonzero(np.diff(edges[: n_ranges + 1])):
        span, members = slice(i * size, (i + 1) * size), replace(rows, index=index[edges[i] : edges[i + 1]])
        part = labelled(members, classes[span], scatter, None if near is None else near[span])
        counts[span], anchors[span], firsts[span], squares[span] = part.counts, part.anchors, part.firsts, part.squares
    return ClusterStats(np.arange(K), counts, anchors, firsts, squares, scatter)


@np.errstate(all="ignore")
def labelled(rows: Rows, classes: range, scatter: Scatter, near: Array | None = None) -> ClusterStats:
    """Statistics from hard labels."""
    size = max(MANY_CLASSES // 4, RANGE_NUMBERS // (1 + rows.n_features + prod(scatter.shape(1, rows.n_features))))
    if len(classes) > 4 * size and not scatter.pooled:
        return _by_ranges(rows, classes, scatter, near, size)

    def take(part: Rows, _: slice, form: Scatter, anchors: Array) -> Moments:
        runner = Runner(_for_labels(float_type(rows.X.dtype), rows.n_features, classes, form))
        set_anchors(runner, anchors)
        return read_moments(runner, team.fold(runner, part, costs.em(rows.n_features, 1, form.matrices)), form)

    about = partial(take, rows, slice(None), scatter)
    return reanchor(rows, about, about(_guess_means(rows, take, len(classes)) if near is None else near))


@lru_cache(maxsize=256)
def _for_responsibilities(d: int, K: int, scatter: Scatter) -> Program:
    steps, totals = assembly.soft_moments(DOUBLE, d, K, scatter)
    reading = [packing(DOUBLE, d), tiles.weigh(), posterior.read_responsibilities()]
    sizes = Sizes(DOUBLE, d, K, assembly.tile_rows(DOUBLE, d, K, scatter.matrices), totals)
    return Program(sizes, [*reading, *steps], [unpack()])


@np.errstate(all="ignore")
def weighted(rows: Rows, resp: Array, scatter: Scatter) -> ClusterStats:
    """Statistics from responsibilities. Even tiny ones count, since no density shows which rows are far."""
    d, K = rows.n_features, resp.shape[1]

    def take(part: Rows, which: slice, form: Scatter, anchors: Array) -> Moments:
        runner = Runner(_for_responsibilities(d, K, form))
        set_anchors(runner, anchors)

        def task(block: Rows, span: slice) -> Array:
            return runner.run(block, span, given_resp=contiguous(resp[which][span], DOUBLE))

        return read_moments(runner, part.fold(task, costs.em(d, K, form.matrices)), form)

    rows.check_finite()
    about = partial(take, rows, slice(None), scatter)
    return reanchor(rows, about, about(_guess_means(rows, take, K)))

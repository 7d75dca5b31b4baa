"""Statistics from known assignments: hard labels, or responsibilities."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from ...core.rows import DOUBLE, GRAIN, Rows, float_type
from ...core.scatter import Scatter
from ...core.stats import Array, ClusterStats
from . import costs, plans
from .anchoring import Moments, read_moments, reanchor, set_anchors
from .densities import packing
from .kernels import moments, posterior, tiles
from .kernels.totals import unpack
from .kernels.variables import Sizes
from .program import Program
from .runner import Runner, contiguous


def _guess_means(rows: Rows, take: Callable[[Rows, slice, Array], Moments], n_components: int) -> Array:
    """Return each cluster's mean in a thin sample, as anchors."""
    every = slice(None, None, len(rows) // (1024 + 16 * n_components) | 1)
    stats = take(rows.take(every), every, np.zeros((n_components, rows.n_features))).stats
    seen = stats.counts > 0
    return np.nan_to_num(np.where(seen[:, None], stats.means, stats.means[seen.argmax()]), posinf=0, neginf=0)


@lru_cache(maxsize=256)
def _for_labels(dtype: np.dtype, d: int, classes: range, scatter: Scatter, weighted: bool) -> Program:
    K = len(classes)
    if d <= plans.DIRECT or not scatter.matrices:
        step, totals = plans.direct_moments(d, K, scatter, weighted)
        steps = [step]
    else:
        dtype = DOUBLE
        step, totals = plans.listed_moments(dtype, d, K, scatter)
        steps = [tiles.weigh(), moments.list_labelled(), step]
    return Program(Sizes(dtype, d, K, 2 * GRAIN, totals, labelled=True), steps, [unpack()], first_label=classes.start)


@np.errstate(all="ignore")
def labelled(rows: Rows, classes: range, scatter: Scatter, near: Array | None = None) -> ClusterStats:
    """Statistics from hard labels."""
    program = _for_labels(float_type(rows.X.dtype), rows.n_features, classes, scatter, rows.weights is not None)
    cost = costs.labelled(rows.n_features, scatter.matrices)

    def take(part: Rows, _: slice, anchors: Array) -> Moments:
        runner = Runner(program)
        set_anchors(runner, anchors)
        return read_moments(runner, part.fold(runner.run, cost), scatter)

    about = partial(take, rows, slice(None))
    return reanchor(rows, about, about(_guess_means(rows, take, len(classes)) if near is None else near))


@lru_cache(maxsize=256)
def _for_responsibilities(d: int, K: int, scatter: Scatter) -> Program:
    steps, totals = plans.soft_moments(DOUBLE, d, K, scatter)
    reading = [packing(DOUBLE, d), tiles.weigh(), posterior.read_responsibilities()]
    sizes = Sizes(DOUBLE, d, K, plans.tile_rows(DOUBLE, d, K, scatter.matrices), totals)
    return Program(sizes, [*reading, *steps], [unpack()])


@np.errstate(all="ignore")
def weighted(rows: Rows, resp: Array, scatter: Scatter) -> ClusterStats:
    """Statistics from responsibilities. None is dropped, because no density says which rows are outlying."""
    d, K = rows.n_features, resp.shape[1]

    def take(part: Rows, which: slice, anchors: Array) -> Moments:
        runner = Runner(_for_responsibilities(d, K, scatter))
        set_anchors(runner, anchors)

        def task(block: Rows, span: slice) -> Array:
            return runner.run(block, span, given_resp=contiguous(resp[which][span], DOUBLE))

        return read_moments(runner, part.fold(task, costs.em(d, K, scatter.matrices)), scatter)

    rows.check_finite()
    about = partial(take, rows, slice(None))
    return reanchor(rows, about, about(_guess_means(rows, take, K)))

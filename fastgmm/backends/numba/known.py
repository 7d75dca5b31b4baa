"""Statistics from known assignments: hard labels, or responsibilities."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from ...core.rows import DOUBLE, GRAIN, Rows, float_type
from ...core.scatter import Scatter
from ...core.stats import Array, ClusterStats
from . import plans
from .anchoring import Moments, anchor, read_moments, settle
from .kernels import moments, posterior, tiles
from .program import Program
from .runner import Runner, plain


def _guess_means(rows: Rows, take: Callable[[Rows, slice, Array], Moments], n_components: int) -> Array:
    """Return each cluster's mean in a thin sample, as anchors."""
    every = slice(None, None, len(rows) // (1024 + 16 * n_components) | 1)
    stats = take(rows.take(every), every, np.zeros((n_components, rows.n_features))).stats
    seen = stats.counts > 0
    return np.nan_to_num(np.where(seen[:, None], stats.means, stats.means[seen.argmax()]), posinf=0, neginf=0)


@lru_cache(maxsize=256)
def _for_labels(dtype: np.dtype, d: int, classes: range, scatter: Scatter, weighted: bool) -> Program:
    if d <= plans.DIRECT or not scatter.matrices:
        steps, totals = plans.direct_moments(d, len(classes), scatter, weighted)
    else:
        dtype = DOUBLE
        steps, totals = plans.listed_moments(dtype, d, len(classes), scatter)
        steps = [(tiles.weigh,), (moments.list_labelled,), *steps]
    return Program(dtype, d, len(classes), 2 * GRAIN, steps, totals, low=classes.start)


@np.errstate(all="ignore")
def labelled(rows: Rows, classes: range, scatter: Scatter, near: Array | None = None) -> ClusterStats:
    """Statistics from hard labels."""
    program = _for_labels(float_type(rows.X.dtype), rows.n_features, classes, scatter, rows.weights is not None)
    cost = plans.labelled_cost(rows.n_features, scatter.matrices)

    def take(part: Rows, _: slice, anchors: Array) -> Moments:
        runner = Runner(program)
        runner.part("origins")[...] = runner.part("anchors")[...] = anchors  # not rounded: `direct` works in float64
        return read_moments(runner, part.fold(runner.run, cost), scatter)

    about = partial(take, rows, slice(None))
    return settle(rows, about, about(_guess_means(rows, take, len(classes)) if near is None else near))


@lru_cache(maxsize=256)
def _for_responsibilities(d: int, K: int, scatter: Scatter) -> Program:
    steps, totals = plans.soft_moments(DOUBLE, d, K, scatter, one_anchor=False)
    reading = [plans.packing(DOUBLE, d), (tiles.weigh,), (posterior.read_responsibilities,)]
    return Program(DOUBLE, d, K, plans.tile_rows(DOUBLE, d, K, scatter.matrices), [*reading, *steps], totals)


@np.errstate(all="ignore")
def weighted(rows: Rows, resp: Array, scatter: Scatter) -> ClusterStats:
    """Statistics from responsibilities. No share is dropped, because no density says which rows are outlying."""
    d, K = rows.n_features, resp.shape[1]

    def take(part: Rows, which: slice, anchors: Array) -> Moments:
        runner = Runner(_for_responsibilities(d, K, scatter))
        anchor(runner, anchors)

        def task(block: Rows, span: slice) -> Array:
            return runner.run(block, span, plain(resp[which][span], DOUBLE))

        return read_moments(runner, part.fold(task, plans.cost(d, K, scatter.matrices)), scatter)

    rows.check_finite()
    about = partial(take, rows, slice(None))
    return settle(rows, about, about(_guess_means(rows, take, K)))

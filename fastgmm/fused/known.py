"""Statistics from known assignments: hard labels, or responsibilities."""

from collections.abc import Callable

import numpy as np

from ..core.rows import DOUBLE, GRAIN, Rows, float_type
from ..core.stats import Array, ClusterStats, Scatter
from ..kernels import moments, posterior, tiles
from . import accuracy, plans
from .program import Program, plain


def _guess_means(rows: Rows, take: Callable[[Rows, slice, Array], ClusterStats], n_components: int) -> Array:
    """Return each cluster's mean in a thin sample, as anchors."""
    every = slice(None, None, len(rows) // (1024 + 16 * n_components) | 1)
    stats = take(rows.take(every), every, np.zeros((n_components, rows.n_features)))
    seen = stats.counts > 0
    return np.nan_to_num(np.where(seen[:, None], stats.means, stats.means[seen.argmax()]), posinf=0, neginf=0)


@np.errstate(all="ignore")
def labelled(rows: Rows, classes: range, scatter: Scatter) -> ClusterStats:
    """Statistics from hard labels."""
    d, K = rows.n_features, len(classes)
    direct = d <= plans.DIRECT or scatter == "diag"
    dtype = float_type(rows.X.dtype) if direct else DOUBLE

    def take(part: Rows, anchors: Array) -> ClusterStats:
        if direct:
            steps, totals = plans.direct_moments(d, K, scatter, rows.weights is not None)
        else:
            steps, totals = plans.listed_moments(dtype, d, K, scatter)
            steps = [(tiles.weigh,), (moments.list_labelled,), *steps]
        program = Program(dtype, d, K, 2 * GRAIN, totals)
        program.set(low=classes.start)
        plans.add_moments(program, steps, anchors)
        cost = 1 + d / 3 + (scatter != "diag") * d * d / 25
        return program.stats(part.fold(lambda block, _: program.run(block), cost), anchors, scatter)

    anchors = _guess_means(rows, lambda part, _, anchors: take(part, anchors), K)
    return accuracy.settle(rows, lambda anchors: take(rows, anchors), take(rows, anchors), 0)


@np.errstate(all="ignore")
def weighted(rows: Rows, resp: Array, scatter: Scatter) -> ClusterStats:
    """Statistics from responsibilities. No share is dropped, because no density says which rows are outlying."""
    d, K = rows.n_features, resp.shape[1]

    def take(part: Rows, which: slice, anchors: Array) -> ClusterStats:
        steps, totals = plans.soft_moments(DOUBLE, d, K, scatter, one_anchor=False)
        program = Program(DOUBLE, d, K, plans.tile_rows(DOUBLE, d, K, scatter != "diag"), totals)
        reading = [plans.packing(DOUBLE, d), (tiles.weigh,), (posterior.read_responsibilities,)]
        plans.add_moments(program, [*reading, *steps], anchors)

        def task(block: Rows, span: slice) -> Array:
            return program.run(block, values=plain(resp[which][span], DOUBLE))

        return program.stats(part.fold(task, plans.cost(d, K, scatter != "diag")), anchors, scatter)

    rows.check_finite()
    everything = slice(None)
    first = take(rows, everything, _guess_means(rows, take, K))
    return accuracy.settle(rows, lambda anchors: take(rows, everything, anchors), first, 0)

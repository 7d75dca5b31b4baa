"""The E-step: densities, responsibilities and their moments in one pass."""

import operator
from dataclasses import replace
from functools import reduce

import numpy as np

from ..core.parameters import Components
from ..core.rows import DOUBLE, SINGLE, Rows, float_type, raise_overflow
from ..core.stats import Array, ClusterStats, Scatter, Summary, convert
from ..kernels import posterior, tiles
from . import accuracy, gaps, plans


def _fused_pass(
    rows: Rows,
    components: Components,
    scatter: Scatter | None,
    hard: bool,
    dtype: np.dtype,
    centre: Array | None = None,
    anchors: Array | None = None,
) -> Summary:
    """Densities, Bayes' rule and moments for each tile. With ``anchors`` given, no share is too small to count."""
    one_anchor = centre is not None and scatter == "pooled"
    program, steps = plans.begin(rows, components, dtype, centre, scatter, one_anchor)
    program.set(floor=accuracy.FLOORS[dtype.itemsize])
    program.set(floor_share=accuracy.NEGLIGIBLE[dtype.itemsize] * (anchors is None))
    for choose in [posterior.read_labels] * (rows.labels is not None) + [posterior.rank] * hard:
        program.add(choose)
        program.add(posterior.restrict)
    program.add(tiles.weigh)
    program.add(posterior.softmax)
    if anchors is None:
        anchors = np.tile(centre, (program.K, 1)) if centre is not None and one_anchor else components.means
    if scatter:
        anchors = plans.add_moments(program, steps, anchors)
    cost = plans.pass_cost(rows, components, centre)
    result = rows.fold(lambda block, _: program.run(block), cost, gather=False, result_size=program.totals_size)
    stats = program.stats(result, anchors, scatter) if scatter else None
    return Summary(rows.weight, float(result[0]), float(result[1]), stats)


@np.errstate(all="ignore")
def _careful_pass(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool, ridge: Array | float
) -> Summary:
    """The fused pass, repeated more carefully whenever its own result shows that rounding mattered."""
    dtype, centre = plans.fast_ways(rows, components, float_type(rows.X.dtype))
    if dtype == SINGLE or centre is not None:
        summary = _fused_pass(rows, components, scatter, hard, dtype, centre)
        if np.isfinite(summary.log_likelihood) and (
            summary.stats is None or accuracy.resolved(summary.stats, ridge, dtype, len(rows))
        ):
            return summary
    summary = _fused_pass(rows, components, scatter, hard, DOUBLE)
    if not np.isfinite(summary.log_likelihood):
        rows.check_finite()
        raise_overflow()
    if summary.stats is None:
        return summary

    def take(anchors: Array) -> ClusterStats:
        stats = _fused_pass(rows, components, scatter, hard, DOUBLE, anchors=anchors).stats
        assert stats is not None
        return stats

    return Summary(
        rows.weight, summary.log_likelihood, summary.entropy, accuracy.settle(rows, take, summary.stats, ridge)
    )


def expectation(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
) -> Summary:
    """The E-step and its statistics."""

    def one(group: Rows) -> Summary:
        pattern = gaps.Pattern(group, components)
        needed: Scatter | None = "full" if scatter == "diag" and components.factors.ndim == 3 else scatter
        summary = _careful_pass(pattern.rows, pattern.components, needed, hard, pattern.restrict(ridge))
        if summary.stats is None or scatter is None:
            return summary
        stats = pattern.complete(summary.stats)
        return replace(summary, stats=replace(stats, squares=convert(stats.squares, scatter)))

    if rows.gaps:
        return reduce(operator.add, map(one, rows.common_patterns))
    return _careful_pass(rows, components, scatter, hard, ridge)

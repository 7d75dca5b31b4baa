"""The E-step: densities, responsibilities and their moments in one pass."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import lru_cache, reduce
from math import isfinite
from typing import cast

import numpy as np

from ...core.mixture import Components
from ...core.rows import DOUBLE, SINGLE, Rows, float_type, raise_overflow
from ...core.scatter import FULL, POOLED, Scatter
from ...core.stats import Array, Summary
from . import accuracy, patterns, plans
from .anchoring import Moments, anchor, read_moments, settle
from .kernels import posterior, tiles
from .program import Program, Step


@lru_cache(maxsize=256)
def _program(shape: plans.Shape, scatter: Scatter | None, labelled: bool, hard: bool, every_share: bool) -> Program:
    steps: list[Step] = []
    for choose in [posterior.read_labels] * labelled + [posterior.rank] * hard:
        steps += [(choose,), (posterior.restrict,)]
    steps += [(tiles.weigh,), (posterior.softmax,)]
    floor, share = accuracy.FLOORS[shape.dtype.itemsize], accuracy.NEGLIGIBLE[shape.dtype.itemsize]
    return plans.model_program(shape, steps, scatter, floor=floor, floor_share=0 if every_share else share)


@np.errstate(all="ignore")
def _careful_pass(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool, ridge: Array | float
) -> Summary:
    """The fused pass, repeated more carefully whenever its own result shows that rounding mattered."""

    def attempt(dtype: np.dtype, centre: Array | None, anchors: Array | None = None) -> tuple[Array, Moments | None]:
        """Densities, Bayes' rule and moments. With ``anchors`` given, no share is too small to count."""
        shape = plans.Shape.of(rows, components, dtype, centre)
        program = _program(shape, scatter, rows.labels is not None, hard, anchors is not None)
        runner = plans.with_model(program, rows, components, centre)
        if anchors is not None:
            anchor(runner, anchors)
        elif centre is not None and scatter is POOLED:
            anchor(runner, centre)
        cost = plans.pass_cost(rows, components, centre)
        totals = rows.fold(runner.run, cost, gather=False, result_size=program.totals_size)
        return totals, read_moments(runner, totals, scatter, ridge) if scatter else None

    dtype, centre = plans.fast_ways(rows, components, float_type(rows.X.dtype), checked=bool(scatter))
    if dtype is SINGLE or centre is not None:
        totals, found = attempt(dtype, centre)
        if isfinite(totals[0]) and (found is None or accuracy.resolved(found.stats, ridge, dtype, len(rows))):
            return Summary(rows.weight, float(totals[0]), float(totals[1]), found and found.stats)
    totals, found = attempt(DOUBLE, None)
    if not isfinite(totals[0]):
        rows.check_finite()
        raise_overflow()
    stats = found and settle(rows, lambda anchors: cast(Moments, attempt(DOUBLE, None, anchors)[1]), found)
    return Summary(rows.weight, float(totals[0]), float(totals[1]), stats)


def expectation(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
) -> Summary:
    """The E-step and its statistics."""

    def one(group: Rows) -> Summary:
        pattern = patterns.Pattern(group, components)
        correlated = components.covariance.scatter.matrices
        needed = FULL if scatter and not scatter.matrices and correlated else scatter
        summary = _careful_pass(pattern.rows, pattern.components, needed, hard, pattern.restrict(ridge))
        if summary.stats is None or scatter is None:
            return summary
        stats = pattern.complete(summary.stats)
        return replace(summary, stats=stats.reduced(scatter))

    if rows.missing:
        return reduce(operator.add, map(one, rows.common_patterns))
    return _careful_pass(rows, components, scatter, hard, ridge)

"""The E-step: densities, responsibilities and their moments in one pass."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import lru_cache, reduce
from math import isfinite
from typing import cast

import numpy as np

from ...core.mixture import Components
from ...core.rows import Rows, float_type, raise_overflow
from ...core.scatter import FULL, POOLED, Scatter
from ...core.stats import Array, Summary
from . import accuracy, patterns, plans
from .anchoring import Moments, read_moments, reanchor, set_anchors
from .densities import Densities
from .kernels import posterior, tiles
from .kernels.declaration import Step
from .program import Program
from .routes import Route, careful_route, fast_route


@lru_cache(maxsize=256)
def _program(
    dtype: np.dtype,
    densities: Densities,
    d: int,
    K: int,
    scatter: Scatter | None,
    labelled: bool,
    hard: bool,
    keep_all: bool,
) -> Program:
    steps: list[Step] = []
    if labelled:
        steps += [posterior.read_labels(), posterior.restrict()]
    if hard:
        steps += [posterior.rank(), posterior.restrict()]
    steps += [tiles.weigh(), posterior.softmax()]
    floor, negligible = accuracy.FLOORS[dtype.itemsize], 0 if keep_all else accuracy.NEGLIGIBLE[dtype.itemsize]
    return plans.model_program(dtype, densities, d, K, steps, scatter, floor=floor, negligible=negligible)


@np.errstate(all="ignore")
def _checked_pass(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool, ridge: Array | float
) -> Summary:
    """Take the fast route, and then the careful one if the result shows that rounding mattered."""
    (K, d), labelled = components.means.shape, rows.labels is not None

    def attempt(route: Route, anchors: Array | None = None) -> tuple[Array, Moments | None]:
        """Densities, Bayes' rule and moments. With ``anchors`` given, no responsibility is too small to count."""
        program = _program(route.dtype, route.densities, d, K, scatter, labelled, hard, anchors is not None)
        runner = route.runner(program, components, len(rows))
        if anchors is not None:
            set_anchors(runner, anchors)
        elif route.centre is not None and scatter is POOLED:
            set_anchors(runner, route.centre)
        totals = rows.fold(runner.run, route.densities.cost(d, K), gather=False, result_size=program.totals_size)
        return totals, read_moments(runner, totals, scatter, ridge) if scatter else None

    route = fast_route(rows, components, float_type(rows.X.dtype), checked=scatter is not None)
    if not route.is_careful:
        totals, found = attempt(route)
        if isfinite(totals[0]) and (found is None or accuracy.resolved(found.stats, ridge, route.dtype, len(rows))):
            return Summary(rows.weight, float(totals[0]), float(totals[1]), found and found.stats)
        route = careful_route(rows, components)
    totals, found = attempt(route)
    if not isfinite(totals[0]):
        rows.check_finite()
        raise_overflow()
    stats = found and reanchor(rows, lambda anchors: cast(Moments, attempt(route, anchors)[1]), found)
    return Summary(rows.weight, float(totals[0]), float(totals[1]), stats)


def expectation(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
) -> Summary:
    """The E-step and its statistics."""

    def one(group: Rows) -> Summary:
        pattern = patterns.Pattern(group, components)
        correlated = components.covariance.scatter.matrices
        needed = FULL if scatter and not scatter.matrices and correlated else scatter
        summary = _checked_pass(pattern.rows, pattern.components, needed, hard, pattern.restrict(ridge))
        if summary.stats is None or scatter is None:
            return summary
        stats = pattern.complete(summary.stats)
        return replace(summary, stats=stats.reduced(scatter))

    if rows.missing:
        return reduce(operator.add, map(one, rows.common_patterns))
    return _checked_pass(rows, components, scatter, hard, ridge)

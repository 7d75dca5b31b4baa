"""The E-step: densities, responsibilities and their moments in one pass."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from math import isfinite
from typing import cast

import numpy as np

from ...core.covariance import Full
from ...core.low_rank import Sketch
from ...core.mixture import Components
from ...core.rows import SINGLE, Rows, float_type, raise_overflow
from ...core.scatter import FULL, POOLED, Scatter
from ...core.stats import Array, Summary
from . import accuracy, patterns, plans
from .anchoring import Moments, read_moments, reanchor, set_anchors
from .densities import Densities
from .kernels import posterior, tiles
from .kernels.declaration import Step
from .program import Program
from .routes import Route, careful_route, fast_route
from .runner import Runner
from .sketching import sketched_pass


@lru_cache(maxsize=256)
def program_for(
    dtype: np.dtype,
    densities: Densities,
    d: int,
    K: int,
    scatter: Scatter | None,
    labelled: bool,
    hard: bool,
    keep_all: bool,
    extra: tuple[Step, ...],
) -> Program:
    """Return the kernels of an E-step. With ``keep_all``, no responsibility is too small to count."""
    steps = [*plans.restrictions(labelled, hard), tiles.weigh(), posterior.softmax(), *extra]
    floor, negligible = accuracy.FLOORS[dtype.itemsize], 0 if keep_all else accuracy.NEGLIGIBLE[dtype.itemsize]
    return plans.model_program(dtype, densities, d, K, steps, scatter, floor=floor, negligible=negligible)


@dataclass(eq=False)
class Pass:
    """Densities, Bayes' rule and moments, for rows that observe the same columns or only rare patterns of them.

    If it may be ``rounded``, float32 serves for float64 rows too.
    """

    rows: Rows
    components: Components
    scatter: Scatter | None
    hard: bool
    ridge: Array | float
    rounded: bool = field(default=False, kw_only=True)

    @property
    def dtype(self) -> np.dtype:
        """The type whose accuracy is wanted."""
        return SINGLE if self.rounded else float_type(self.rows.X.dtype)

    @property
    def slack(self) -> float:
        """How many times the usual rounding error is acceptable."""
        return accuracy.SLACK if self.rounded else 1

    def extra_steps(self, dtype: np.dtype) -> tuple[Step, ...]:
        """Return kernels to run after the softmax."""
        return ()

    def route(self, careful: bool) -> Route:
        """Return the careful route, or else the fastest that suits the model."""
        if careful:
            return careful_route(self.rows, self.components)
        return fast_route(self.rows, self.components, self.dtype, checked=self.scatter is not None, slack=self.slack)

    def runner(self, route: Route, keep_all: bool) -> Runner:
        """Return the loaded program. With ``keep_all``, no responsibility is too small to count."""
        (K, d), labelled = self.components.means.shape, self.rows.labels is not None
        extra = self.extra_steps(route.dtype)
        program = program_for(route.dtype, route.densities, d, K, self.scatter, labelled, self.hard, keep_all, extra)
        return route.runner(program, self.components, len(self.rows))

    def totals(self, runner: Runner, cost: float) -> Array:
        """Run on all the rows, each of which takes about ``cost`` nanoseconds."""
        return self.rows.fold(runner.run, cost, gather=False, result_size=runner.program.totals_size)

    def attempt(self, route: Route, anchors: Array | None = None) -> tuple[Array, Moments | None]:
        """Make one pass by a ``route``, with moments about the means or the ``anchors``."""
        runner, (K, d) = self.runner(route, keep_all=anchors is not None), self.components.means.shape
        if anchors is not None:
            set_anchors(runner, anchors)
        elif route.centre is not None and self.scatter is POOLED:
            set_anchors(runner, route.centre)
        totals = self.totals(runner, route.densities.cost(d, K))
        return totals, read_moments(runner, totals, self.scatter, self.ridge) if self.scatter else None

    def _is_resolved(self, found: Moments | None, route: Route) -> bool:
        return found is None or accuracy.resolved(found.stats, self.ridge, route.dtype, len(self.rows), self.slack)

    @np.errstate(all="ignore")
    def summary(self) -> Summary:
        """Take the fast route, and then the careful one if the result shows that rounding mattered."""
        rows, route, new_means = self.rows, self.route(careful=False), None
        if not route.is_careful:
            totals, found = self.attempt(route)
            resolved = self._is_resolved(found, route)
            moved_far = found and not (resolved or found.anchored) and route.centre is None
            if found and moved_far and np.isfinite(found.stats.means).all():  # float64 alone would not mend that
                totals, found = self.attempt(route, new_means := found.stats.means)
                resolved = self._is_resolved(found, route)
            if isfinite(totals[0]) and resolved:
                return Summary(rows.weight, float(totals[0]), float(totals[1]), found and found.stats)
            route = self.route(careful=True)
        totals, found = self.attempt(route, new_means)
        if not isfinite(totals[0]):
            rows.check_finite()
            raise_overflow()
        stats = found and reanchor(rows, lambda anchors: cast(Moments, self.attempt(route, anchors)[1]), found)
        return Summary(rows.weight, float(totals[0]), float(totals[1]), stats)


def expectation(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
) -> Summary:
    """The E-step and its statistics."""

    def one(group: Rows) -> Summary:
        pattern = patterns.Pattern(group, components)
        correlated = components.covariance.scatter.matrices
        needed = FULL if scatter and not scatter.matrices and correlated else scatter
        summary = Pass(pattern.rows, pattern.components, needed, hard, pattern.restrict(ridge)).summary()
        if summary.stats is None or scatter is None:
            return summary
        stats = pattern.complete(summary.stats)
        return replace(summary, stats=stats.reduced(scatter))

    if isinstance(scatter, Sketch):
        return sketched_pass(rows, components, scatter, hard)
    if rows.errors is not None:  # every row has a factorisation of its own, so patterns would save nothing
        if scatter and scatter.matrices and not (covariance := components.covariance).scatter.matrices:
            dense = Full(factors=covariance.as_matrices(covariance.factors, *components.means.shape))
            components = replace(components, covariance=dense)
    elif rows.missing:
        return reduce(operator.add, map(one, rows.common_patterns))
    return Pass(rows, components, scatter, hard, ridge).summary()

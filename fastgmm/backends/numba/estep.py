"""The E-step: densities, responsibilities and their moments in one pass."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, reduce
from math import isfinite
from typing import cast

import numpy as np

from ...core.covariance import Full
from ...core.low_rank import Sketch
from ...core.mixture import Components
from ...core.rows import SINGLE, Rows, float_type, raise_overflow
from ...core.scatter import FULL, POOLED, Scatter
from ...core.stats import Array, ClusterStats, Summary
from . import assembly, routes, team
from .assembly import Moments, read_moments, reanchor, set_anchors
from .densities import Densities
from .kernels import posterior, tiles
from .kernels.declaration import Step
from .program import Program, Runner
from .routes import Route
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
    steps = [*assembly.restrictions(labelled, hard), tiles.weigh(), posterior.softmax(), *extra]
    floor, negligible = routes.FLOORS[dtype.itemsize], 0 if keep_all else routes.NEGLIGIBLE[dtype.itemsize]
    return assembly.model_program(dtype, densities, d, K, steps, scatter, floor=floor, negligible=negligible)


@dataclass(eq=False)
class Pass:
    """One pass over some rows: densities, Bayes' rule and moments. Subclasses skip or record pairs.

    If ``rounded``, float32 may serve for float64 rows too.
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
        return routes.SLACK if self.rounded else 1

    def extra_steps(self, dtype: np.dtype) -> tuple[Step, ...]:
        """Return kernels to run after the softmax."""
        return ()

    def route(self, careful: bool) -> Route:
        """Return the careful route, or else the fastest that suits the model."""
        if careful:
            return routes.careful_route(self.rows, self.components)
        rows, checked = self.rows, self.scatter is not None
        choose = partial(routes.fast_route, rows, self.components, self.dtype, checked, self.slack)
        return (
            choose() if checked else self.components.derived((self.dtype, self.slack, routes.route_key(rows)), choose)
        )

    def runner(self, route: Route, keep_all: bool) -> Runner:
        """Return the loaded program. With ``keep_all``, no responsibility is too small to count."""
        (K, d), labelled = self.components.means.shape, self.rows.labels is not None
        extra = self.extra_steps(route.dtype)
        program = program_for(route.dtype, route.densities, d, K, self.scatter, labelled, self.hard, keep_all, extra)
        load = partial(route.runner, program, self.components)
        return load() if self.scatter else self.components.derived(program, load)  # moments would be left in it

    def totals(self, runner: Runner, cost: float) -> Array:
        """Run on all the rows, each of which takes about ``cost`` nanoseconds."""
        return team.fold(runner, self.rows, cost)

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
        return found is None or routes.resolved(found.stats, self.ridge, route.dtype, len(self.rows), self.slack)

    @np.errstate(all="ignore")
    def summary(self) -> Summary:
        """Take the fast route, and then the careful one if the result shows that rounding mattered."""
        rows, route, new_means = self.rows, self.route(careful=False), None
        if not route.is_careful:
            totals, found = self.attempt(route)
            resolved = self._is_resolved(found, route)
            moved_far = found and not (resolved or found.anchored) and route.centre is None
            if found and moved_far and np.isfinite(found.stats.means).all():  # new anchors help more than float64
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


# ---------------------------------------------------------------- missing values


class Pattern:
    """The ``rows`` that observe the same columns, and the ``components`` of the model on those columns.

    The ordinary kernels run on these. Given the observed columns, the missing ones are a linear function plus noise, so
    their expected moments follow from the observed moments by small matrix products, and no row is ever filled in.
    """

    def __init__(self, rows: Rows, components: Components) -> None:
        self.rows, self.components, self._observed, self._means = rows, components, rows.columns, components.means
        if self._observed is not None:
            self.components, self._slopes, self._residual = components.split(self._observed)

    def restrict(self, ridge: Array | float) -> Array | float:
        """Return the ridge of the observed columns."""
        return ridge[self._observed] if self._observed is not None and isinstance(ridge, np.ndarray) else ridge

    def complete(self, stats: ClusterStats) -> ClusterStats:
        """Extend statistics of the observed columns to the expected statistics of all columns."""
        if (o := self._observed) is None:
            return stats
        n_features = self._means.shape[1]
        m = np.delete(np.arange(n_features), o)
        extend = np.zeros((len(self._slopes), n_features, len(o)))  # x - mean = extend (x_o - mean_o) + noise
        extend[:, o, np.arange(len(o))], extend[:, m] = 1, self._slopes
        anchors = self._means + (extend @ (stats.anchors - self._means[:, o])[:, :, None])[:, :, 0]
        anchors[:, o] = stats.anchors
        firsts = (extend @ stats.firsts[:, :, None])[:, :, 0]
        if not stats.form.matrices:
            squares = np.empty_like(anchors)
            squares[:, o], squares[:, m] = stats.squares, stats.counts[:, None] * self._residual.values
        else:
            squares = extend @ stats.squares @ extend.swapaxes(1, 2)
            residual = self._residual.as_matrices(self._residual.values, len(anchors), len(m))
            squares[:, m[:, None], m] += stats.form.per_matrix(stats.counts) * residual[: len(squares)]
            squares = (squares + squares.swapaxes(1, 2)) / 2
        return ClusterStats(stats.classes, stats.counts, anchors, firsts, squares, stats.form, noise=stats.noise)


def by_pattern(whole: Pass, summarise: Callable[[Pass], Summary]) -> Summary:
    """Divide a pass by the common patterns of missing values, and add up what ``summarise`` makes of each part."""
    rows, components, scatter = whole.rows, whole.components, whole.scatter

    def of_pattern(group: Rows) -> Summary:
        pattern = Pattern(group, components)
        correlated = components.covariance.scatter.matrices
        needed = FULL if scatter and not scatter.matrices and correlated else scatter
        summary = summarise(Pass(pattern.rows, pattern.components, needed, whole.hard, pattern.restrict(whole.ridge)))
        if summary.stats is None or scatter is None:
            return summary
        stats = pattern.complete(summary.stats)
        return replace(summary, stats=stats.reduced(scatter))

    # A row with errors has a factorisation of its own, so patterns would save nothing.
    if rows.missing and rows.errors is None:
        return reduce(operator.add, map(of_pattern, rows.common_patterns))
    return summarise(whole)


# ---------------------------------------------------------------- any E-step


def expectation(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
) -> Summary:
    """The E-step and its statistics."""
    if isinstance(scatter, Sketch):
        return sketched_pass(rows, components, scatter, hard)
    covariance = components.covariance
    if rows.errors is not None and scatter and scatter.matrices and not covariance.scatter.matrices:
        dense = Full(factors=covariance.as_matrices(covariance.factors, *components.means.shape))
        components = replace(components, covariance=dense)
    return by_pattern(Pass(rows, components, scatter, hard, ridge), Pass.summary)

"""Loaded rows and backends, built from the passes of `Routines`."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from ...core.algebra import Algebra
from ...core.backend import (
    Comparison,
    CutRequest,
    Cuts,
    LoadedRows,
    Metric,
    Output,
    Passes,
    PassRules,
    Threshold,
    Work,
    get_backend,
)
from ...core.batches import stack_components, stackable
from ...core.mixture import Components, Reusable
from ...core.rows import DOUBLE, SINGLE, Rows, float_type
from ...core.runtime import lazy
from ...core.scatter import FULL, Scatter
from ...core.stats import Array, ClusterStats, Summary
from .. import costs
from .bisection import Groups, project_on_host
from .cuts import Members, best_cuts, end_to_end, in_batches, in_parts, numbered_throughout, owners_and_weights
from .kmeans import ROUGH_ROUNDS, KMeans
from .merging import Merged, merging_pays
from .routines import HostRoutines, Routines


def _row_time(rows: Rows, n_components: int, scatter: Scatter) -> float:
    """Return the nominal nanoseconds that a pass takes for each of some ``rows``."""
    d = rows.n_features
    if rows.errors is not None:
        return costs.with_errors(d, n_components, scatter.matrices)
    return costs.whitened(d, n_components) if scatter.pooled else costs.em(d, n_components, scatter.matrices)


def _transformed(points: Array, metric: Metric, dtype: np.dtype) -> Array:
    if metric.transform.ndim == 2:
        return ((points - metric.origin) @ metric.transform).astype(dtype, copy=False)
    # Scaling cancels nothing, so it needs neither an origin nor a copy in float64.
    return np.multiply(points, metric.transform, out=np.empty_like(points, dtype))


class HostRows:
    """See `core.backend.LoadedRows`. Passes visit ``rows``: the ``original`` ones, or those ``merged``."""

    def __init__(self, original: Rows, routines: Routines, merged: Merged | None = None) -> None:
        self._original, self._merged, self.routines = original, merged, routines
        self.rows = (merged.rows if merged else original).unflagged()
        self._pass_times: dict[tuple[int, Scatter], float] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def pass_time(self, n_components: int, scatter: Scatter) -> float:
        if (time := self._pass_times.get((n_components, scatter))) is None:  # every run asks
            time = self._pass_times[n_components, scatter] = len(self.rows) * _row_time(
                self.rows, n_components, scatter
            )
        return time

    def visited(self) -> Rows:
        return self.rows

    def expectation(
        self, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
    ) -> Summary:
        return self.routines.expectation(self.rows, components, scatter, hard, ridge)

    def labelled(self, classes: range, scatter: Scatter, near: Array | None = None) -> ClusterStats:
        return self.routines.labelled(self.rows, classes, scatter, near)

    def weighted(self, scatter: Scatter) -> ClusterStats:
        assert self.rows.resp is not None
        return self.routines.weighted(replace(self.rows, resp=None), self.rows.resp, scatter)

    def grouped(self, sizes: Array, components: Components, scatter: Scatter) -> list[ClusterStats]:
        return self.routines.grouped(self._original, sizes, components, scatter)

    def evaluate(self, components: Components, output: Output, dtype: np.dtype, n_top: int = 0) -> Array:
        answers = self.routines.evaluate(self.rows, components, output, dtype, n_top)
        return self._merged.expanded(answers) if self._merged else answers

    @lazy
    def _recent(self) -> deque[tuple[Components, Array]]:
        return deque(maxlen=2)  # a search asks again and again about its best mixture, and about a rival

    def likeliest(self, components: Components) -> Array:
        """Return the likeliest component and the log-likelihood of each row that a pass visits, (n, 2)."""
        both = next((found for known, found in self._recent if known is components), None)
        if both is None:
            both = self.routines.evaluate(self.rows, components, "best", float_type(self.rows.X.dtype))
            self._recent.append((components, both))
        return both

    def _below(self, rows: Rows, components: Components, level: float, dtype: np.dtype) -> Array:
        def find(block: Rows, span: slice) -> list[Array]:
            is_low = self.routines.evaluate(replace(block, n_jobs=1), components, "score", dtype) < level
            return [span.start + np.flatnonzero(is_low if block.weights is None else is_low & (block.weights > 0))]

        return np.concatenate(rows.fold(find, _row_time(rows, len(components.means), components.covariance.scatter)))

    def _may_score_below(self, components: Components, level: float) -> Array:
        """Return the rows that a cheap bound does not rule out.

        That comes from a recent pass under other weights for the same Gaussians, since a row's likeliest component
        holds at least a K-th of its density. Or else it comes from a pass in float32.
        """
        level += 1 + abs(level) / 100  # far more than any rounding
        for known, found in self._recent:
            if known.means is components.means and known.covariance is components.covariance and not known.noise:
                changes = components.log_weights - known.log_weights - np.log(len(known.means))
                return np.flatnonzero(~(found[:, 1] + changes[found[:, 0].astype(np.intp)] > level))
        return self._below(self.rows, Reusable.of(components), level, SINGLE)

    def positions_below(self, components: Components, level: float) -> Array:
        if not len(doubtful := self._may_score_below(components, level)):
            return doubtful
        rows = replace(self.rows.take(doubtful), n_jobs=self.rows.n_jobs)
        return doubtful[self._below(rows, components, level, DOUBLE)]

    def scoring_below(self, components: Components, level: float, most: int) -> Rows:
        return self.rows.take(self.positions_below(components, level)[:most])

    @lazy
    def _kmeans(self) -> KMeans:
        return KMeans(replace(self._original, missing=False), self.routines, self._merged)

    def seeds(self, n_clusters: int, draws: Array, given: Array | None = None) -> Array:
        return self._kmeans.seeds(n_clusters, draws, given)

    def kmeans(self, centres: Array, scatter: Scatter) -> tuple[Array, ClusterStats]:
        return self._kmeans.converged(centres, scatter)

    def partitions(
        self, metrics: Sequence[Metric], n_clusters: int, draws: Array, scatter: Scatter, given: Array | None = None
    ) -> list[ClusterStats]:
        rows, dtype, found = self.rows, float_type(self.rows.X.dtype), []
        for metric, own_draws in zip(metrics, draws, strict=True):
            kmeans = KMeans(replace(rows, X=_transformed(rows.X, metric, dtype)), self.routines)
            first = None if given is None else _transformed(given, metric, dtype)
            centres = kmeans.thinned(n_clusters).seeds(n_clusters, own_draws, first)
            labels = kmeans.rough_labels(centres, ROUGH_ROUNDS if given is None else 1)
            labels = labels if rows.labels is None else np.where(rows.labels >= 0, rows.labels, labels)
            found.append(self.routines.labelled(replace(rows, labels=labels), range(n_clusters), scatter))
        return found

    def projections(self, X: Array, members: Array, weights: Array, groups: Groups, own: bool) -> tuple[Array, Array]:
        """See `bisection.Projector`."""
        return project_on_host(X[members].mT, weights, groups, own)

    def bisected(self, rows: Members, groups: Groups, own_matrices: bool) -> tuple[Array, Array]:
        """See `cuts.Bisector`."""
        return in_batches(self.projections, rows, groups, own_matrices)


class RoutinesBackend:
    """The methods of `core.backend.Backend` that follow from the routines of its `HostRows`."""

    def passes(
        self, rows: Sequence[LoadedRows], sizes: Array, rules: PassRules, states: Sequence[dict[str, Any]]
    ) -> Passes:
        return Passes(rows, sizes, rules)

    def _in_batches(self, rows: Sequence[LoadedRows], models: Sequence[Components]) -> list[Array | None]:
        """Return `Passes.likeliest` for each of some ``models`` on its own ``rows``."""
        found: dict[int, Array | None] = {}
        for places in stackable(models):
            sizes = np.array([len(models[i].means) for i in places])
            passes = self.passes([rows[i] for i in places], sizes, PassRules(None, False, np.zeros(0)), [])
            found.update(zip(places, passes.likeliest(stack_components([models[i] for i in places])), strict=True))
        return [found[place] for place in range(len(rows))]

    def _likeliest(self, rows: Sequence[LoadedRows], models: Sequence[Components]) -> Array:
        """Return `HostRows.likeliest` for each of some ``models`` on its own ``rows``, end to end."""
        each = zip(cast("Sequence[HostRows]", rows), models, self._in_batches(rows, models), strict=True)
        return np.concatenate([own.likeliest(model) if best is None else best for own, model, best in each])

    def cuts(self, requests: Sequence[CutRequest]) -> list[Cuts]:
        best = self._likeliest([each.rows for each in requests], [each.components for each in requests])
        first = cast(HostRows, requests[0].rows)
        return best_cuts(requests, best[:, 0].astype(np.int64), first.routines, first.bisected)

    def statistics_by_component(
        self, rows: Sequence[LoadedRows], models: Sequence[Components], scatter: Scatter
    ) -> list[ClusterStats]:
        tables, sizes = [own.visited() for own in rows], [len(model.means) for model in models]
        owners, weights, _ = numbered_throughout(tables, self._likeliest(rows, models)[:, 0].astype(np.int64), sizes)
        labelled = Rows(end_to_end(tables), weights, owners, n_jobs=tables[0].n_jobs)
        form = FULL if scatter.pooled and len(rows) > 1 else scatter  # no table's scatter is pooled with another's
        near = np.concatenate([model.means for model in models])
        stats = cast(HostRows, rows[0]).routines.labelled(labelled, range(sum(sizes)), form, near)
        return [part.reduced(scatter) for part in in_parts(stats, sizes)]

    def gain_errors(self, requests: Sequence[Comparison]) -> list[float]:
        each, models, others, caps = zip(*requests, strict=True)
        before, after = self._likeliest(each + each, others + models)[:, 1].astype(np.float64).reshape(2, -1)
        owners, weights = owners_and_weights([own.visited() for own in each])
        gains = np.minimum(after - before, np.array(caps)[owners])
        gains -= (np.bincount(owners, weights * gains) / np.bincount(owners, weights))[owners]
        return np.sqrt(np.bincount(owners, weights * gains * gains)).tolist()

    def statistics_by_score(self, thresholds: Sequence[Threshold], below: bool, scatter: Scatter) -> ClusterStats:
        each, rulers, _ = zip(*thresholds, strict=True)
        owners, weights = owners_and_weights(tables := [own.visited() for own in each])
        is_below, first = np.zeros(len(owners), bool), 0
        for (own, ruler, level), best in zip(thresholds, self._in_batches(each, rulers), strict=True):
            part = is_below[first : (first := first + len(own))]
            if best is None:
                part[cast(HostRows, own).positions_below(ruler, level)] = True
            else:
                np.less(best[:, 1], level, out=part)
        near, chosen = np.array([ruler.means[0] for ruler in rulers]), (is_below == below).nonzero()[0]
        if not len(chosen):
            return ClusterStats.centred(np.zeros(len(near)), near, np.zeros(scatter.shape(*near.shape)), scatter)
        some = chosen if len(chosen) < len(owners) else slice(None)
        rows = Rows(end_to_end(tables)[some], weights[some], owners[some], n_jobs=tables[0].n_jobs)
        return cast(HostRows, each[0]).routines.labelled(rows, range(len(thresholds)), scatter, near)


@dataclass(frozen=True, eq=False, repr=False)
class HostBackend(RoutinesBackend):
    """A backend for the CPU. Its ``name`` is one of `core.backend.BACKENDS`."""

    name: str
    routines: HostRoutines
    algebra: Algebra
    loaded: type[HostRows] = HostRows
    device: str = "cpu"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.name,)  # jobs carry their backend to Dask's workers

    def on(self, device: str | None) -> Self:
        return self

    def allocate(self, shape: tuple[int, int], dtype: np.dtype) -> None:
        return None

    def load(self, rows: Rows, work: Work | None = None) -> LoadedRows:
        rows = rows.on_host()
        row_time = work.n_passes * _row_time(rows, work.n_components, work.scatter) if work else 0
        if row_time and merging_pays(rows, row_time):
            return self.loaded(rows, self.routines, Merged.of(rows, *self.routines.distinct(rows)))
        return self.loaded(rows, self.routines)

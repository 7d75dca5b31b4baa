"""A data set in the hands of a backend: loaded once if it is in memory, and otherwise chunk by chunk in every pass."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..core.backend import Backend, LoadedRows, Work
from ..core.mixture import Components
from ..core.rows import Rows
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats, Summary
from .arrays import check_total_weight
from .dataset import Dataset, InMemory, concatenate


class UploadedSource(InMemory):
    """A source whose rows are now on a GPU. A fit starts as it would from the source, whether or not there was room."""


def uploaded(data: Dataset, backend: Backend) -> Dataset:
    """Return the data in the memory of the backend's GPU, if it has one with room. Otherwise each pass reads them."""
    if data.device == backend.device or (X := backend.allocate((data.n_rows, data.n_features), data.dtype)) is None:
        return data
    parts, start = [], 0
    for chunk in data.chunks():
        X[start : (start := start + len(chunk))] = chunk.X
        parts.append(replace(chunk, X=np.empty((len(chunk), 0))))
    kind = InMemory if isinstance(data, InMemory) else UploadedSource
    return kind(replace(concatenate(parts), X=cast(Array, X), n_jobs=data.n_jobs))


class LoadedData:
    """The rows of ``data``, ready for the passes of a ``backend``. ``work`` says about how many those will be."""

    def __init__(self, data: Dataset, backend: Backend, work: Work | None = None) -> None:
        self.data, self.backend = data, backend
        self.resident = backend.load(data.rows, work) if isinstance(data, InMemory) else None

    def _on_chunks(self, job: Callable[[LoadedRows], Any]) -> Callable[[Any], Any]:
        backend = self.backend  # a job must not carry the data set with it to other processes
        return lambda rows: job(backend.load(rows))

    def fold(self, job: Callable[[LoadedRows], Any]) -> Any:
        """Return the sum of ``job`` over the chunks."""
        return self.data.fold(self._on_chunks(job)) if self.resident is None else job(self.resident)

    def map(self, job: Callable[[LoadedRows], Array], shape: tuple[int, ...], dtype: Any) -> Any:
        """Return the answers of ``job`` for all the rows. Each has this ``shape`` and ``dtype``."""
        if self.resident is None:
            return self.data.map(self._on_chunks(job), shape, dtype)
        return self.data.for_caller(job(self.resident))

    def pass_time(self, n_components: int, scatter: Scatter) -> float:
        """Return the nominal nanoseconds of one E-step; infinity if it has to read a source."""
        return math.inf if self.resident is None else self.resident.pass_time(n_components, scatter)

    def expectation(
        self, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
    ) -> Summary:
        """See `core.backend.Expecting`."""
        summary = self.fold(lambda rows: rows.expectation(components, scatter, hard, ridge))
        check_total_weight(summary.weight)
        return summary

    def statistics(self, components: Components, scatter: Scatter, hard: bool = False) -> ClusterStats:
        """Return the statistics of the `expectation`. A component that gets no rows keeps its mean."""
        stats = self.expectation(components, scatter, hard).stats
        assert stats is not None
        return stats.with_empty_at(components.means)

    def partition(self, centres: Array, scatter: Scatter, units: Array | None = None) -> ClusterStats:
        """Return the statistics when each row goes to its label or nearest centre, which fills its missing values."""
        spheres, exact = Components.unit(centres, units), self
        if self.data.missing:  # so narrow that a missing value adds no variance
            narrow = type(spheres.covariance)(factors=spheres.covariance.factors * 2.0**100)
            spheres = replace(spheres, covariance=narrow)
        if self.data.has_errors:
            exact = LoadedData(self.data.changed(lambda rows: replace(rows, errors=None)), self.backend)
        return exact.statistics(spheres, scatter, hard=True)


def rows_below(data: LoadedData, components: Components, level: float, most: int) -> tuple[Rows, float]:
    """Return the first rows, at ``most`` so many, that score below a ``level``; and the weight of all the rows."""
    backend = data.backend

    def job(chunk: Rows) -> list[tuple[float, Rows]]:
        return [(chunk.weight, backend.load(chunk).scoring_below(components, level, most))]

    weights, parts = zip(*data.data.fold(job), strict=True)
    far = concatenate(list(parts)).take(slice(most))
    return replace(far, missing=data.data.missing), sum(weights)

"""The E-step over a whole data set: a backend's work on each chunk, merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..core.backend import Backend
from ..core.mixture import Components
from ..core.rows import Rows
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats, Summary
from ..data.arrays import check_total_weight
from ..data.dataset import Dataset


class Request(NamedTuple):
    """A model to evaluate, the second moments wanted, and the ridge below which those need not be resolved."""

    components: Components
    scatter: Scatter | None = None
    ridge: Array | float = 0


@dataclass
class _Summaries:
    """The results of a batch on some chunks."""

    each: list[Summary]

    def __add__(self, other: _Summaries) -> _Summaries:
        return _Summaries([a + b for a, b in zip(self.each, other.each, strict=True)])


@dataclass
class EStep:
    """The passes of a fit over ``data``. With ``hard``, each row belongs to its likeliest component alone."""

    data: Dataset
    backend: Backend
    hard: bool = False

    def run(self, requests: Sequence[Request]) -> list[Summary]:
        """Answer all the ``requests`` in one reading of the data."""
        backend, hard = self.backend, self.hard  # a job must not carry the data set with it

        def job(rows: Rows) -> _Summaries:
            return _Summaries([backend.expectation(rows, r.components, r.scatter, hard, r.ridge) for r in requests])

        summaries = self.data.total(job).each
        check_total_weight(summaries[0].weight)
        return summaries

    def partition(self, centres: Array, scatter: Scatter, units: Array | None = None) -> ClusterStats:
        """Return the statistics when each row goes to its label or nearest centre, which fills its missing values."""
        spheres = Components.unit(centres, units)
        if self.data.missing:  # so narrow that a missing value adds no variance
            spheres.covariance = type(spheres.covariance)(factors=spheres.covariance.factors * 2.0**100)
        stats = EStep(self.data, self.backend, hard=True).run([Request(spheres, scatter)])[0].stats
        assert stats is not None
        if not stats.any_empty:
            return stats
        return replace(stats, anchors=np.where(stats.counts[:, None] > 0, stats.anchors, centres))

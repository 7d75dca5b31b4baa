"""The Numba backend: it chooses kernels for each pass, runs them, and checks their result against rounding."""

import sys
from collections.abc import Sequence
from typing import Any, cast

from ...core.backend import LoadedRows, Metric, Passes, PassRules
from ...core.scatter import Array, Scatter
from ...core.stats import ClusterStats
from ..host.bisection import Groups
from ..host.cuts import Members
from ..host.loaded import HostBackend, HostRows
from . import batches, cuts
from .algebra import ALGEBRA
from .assignments import labelled, weighted
from .equal_rows import distinct
from .estep import expectation
from .evaluation import evaluate
from .groups import grouped
from .kmeans import lloyd, seeding
from .passes import CompiledPasses

__all__ = ["BACKEND", "distinct", "evaluate", "expectation", "grouped", "labelled", "lloyd", "seeding", "weighted"]
"""Beside the backend itself, these are its `host.routines.Routines`."""


class CompiledRows(HostRows):
    """Rows that a kernel cuts, and whose partitions, if they are small, take one call of another."""

    def partitions(
        self, metrics: Sequence[Metric], n_clusters: int, draws: Array, scatter: Scatter, given: Array | None = None
    ) -> list[ClusterStats]:
        rows = self.rows
        if given is None and rows.n_features <= batches.MOST_COLUMNS and batches.is_small(rows, n_clusters, True):
            return batches.partitions(rows, metrics, n_clusters, draws, scatter)
        return super().partitions(metrics, n_clusters, draws, scatter, given)

    def bisected(self, rows: Members, groups: Groups, own_matrices: bool) -> tuple[Array, Array]:
        return cuts.bisected(rows, groups, own_matrices)


class CompiledBackend(HostBackend):
    """See `core.backend.Backend`."""

    def passes(
        self, rows: Sequence[LoadedRows], sizes: Array, rules: PassRules, states: Sequence[dict[str, Any]]
    ) -> Passes:
        return CompiledPasses(cast(Sequence[HostRows], rows), sizes, rules, states)


BACKEND = CompiledBackend("numba", sys.modules[__name__], ALGEBRA, CompiledRows)

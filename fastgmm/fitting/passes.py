"""Passes over a whole data set: a backend's work on each chunk, merged."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.backend import Backend, check_size
from ..core.parameters import Components
from ..core.rows import Rows
from ..core.stats import Array, ClusterStats, Scatter, Summary
from ..data.arrays import check_total_weight
from ..data.dataset import Dataset
from ..data.labels import encode

COMPACT = 2**20
"""Integer labels index the statistics directly if that takes at most this many numbers."""


@dataclass(frozen=True)
class Passes:
    """The passes of one fit, which all take the same kind of ``scatter``."""

    data: Dataset
    backend: Backend
    scatter: Scatter | None
    hard: bool = False

    def expectation(self, components: Components, ridge: Array | float = 0) -> Summary:
        """Run one E-step."""
        backend, scatter, hard = self.backend, self.scatter, self.hard  # a job must not carry the data set with it
        summary = self.data.fold(lambda rows: backend.expectation(rows, components, scatter, hard, ridge))
        check_total_weight(summary.weight)
        return summary

    def partition(self, centres: Array, units: Array | None = None) -> ClusterStats:
        """Return the statistics when each row goes to its label or its nearest centre. Gaps take that centre."""
        spheres = Components.unit(centres, units)
        if self.data.missing:  # so narrow that a gap adds no variance
            spheres = replace(spheres, factors=spheres.factors * 2.0**100)
        stats = Passes(self.data, self.backend, self.scatter, hard=True).expectation(spheres).stats
        assert stats is not None
        if not stats.any_empty:
            return stats
        return replace(stats, anchors=np.where(stats.counts[:, None] > 0, stats.anchors, centres))


def _integer_stats(rows: Rows, labels: Array, backend: Backend, scatter: Scatter) -> ClusterStats | None:
    """Take the statistics without sorting the labels, if they are integers in a short range."""
    per_class = rows.n_features * (1 if scatter == "diag" else rows.n_features) + 8
    # The range of a sample saves a sweep over the labels. The counts tell whether it missed any.
    for seen in [labels[:: len(labels) // 1024 | 1]] * (rows.weights is None) + [labels]:
        low, high = int(seen.min()), int(seen.max())
        if (high - low + 1) * per_class > COMPACT or high >= 2**62 or low <= -(2**62):
            return None
        stats = backend.labelled(rows, range(low, high + 1), scatter)
        if seen is labels or stats.counts.sum() == len(rows):
            break
    present = stats.counts > 0
    if rows.weights is not None and not present.all():
        present = np.bincount(labels.astype(np.int64) - low) > 0
    return replace(stats, classes=stats.classes + low).select(present)


def labelled_stats(data: Dataset, backend: Backend, scatter: Scatter) -> ClusterStats:
    """Return the statistics of each class, leaving out rows whose label is None or NaN."""

    def job(rows: Rows) -> ClusterStats:
        assert rows.labels is not None
        if rows.labels.dtype.kind in "iu" and (stats := _integer_stats(rows, rows.labels, backend, scatter)):
            return stats
        classes, codes = encode(rows.labels)
        check_size(len(classes), rows.n_features, scatter)
        stats = backend.labelled(replace(rows, labels=codes), range(max(1, len(classes))), scatter)
        return replace(stats.select(np.arange(len(classes))), classes=classes)

    stats = data.fold(job)
    if not len(stats.classes):
        raise ValueError("No row has a label: they are all None or NaN.")
    return stats


def settle_empty(stats: ClusterStats) -> ClusterStats:
    """Give clusters with no weight the overall mean, which is as good a place as any and the same on every backend."""
    if not stats.any_empty:
        return stats
    return replace(stats, anchors=np.where(stats.counts[:, None] > 0, stats.anchors, stats.overall().means))

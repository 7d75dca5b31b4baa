"""The statistics of labelled rows, over a whole data set."""

from dataclasses import replace

import numpy as np

from ..core.backend import MANY_CLASSES, Backend
from ..core.memory import check_size
from ..core.rows import Rows
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats
from ..data.dataset import Dataset
from ..data.labels import encode

COMPACT = 2**20
"""Integer labels index the statistics directly if that takes at most this many numbers."""


def _integer_stats(rows: Rows, labels: Array, backend: Backend, scatter: Scatter) -> ClusterStats | None:
    """Take the statistics without sorting the labels, if they are integers in a short range."""
    per_class = rows.n_features * (rows.n_features if scatter.matrices else 1) + 8
    # The range of a sample saves a sweep over the labels. The counts tell whether it missed any.
    sample = labels[:: len(labels) // 1024 | 1]
    for seen in (sample, labels) if rows.weights is None else (labels,):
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
        check_size(len(classes), rows.n_features, scatter, 1 if len(classes) > MANY_CLASSES else rows.n_jobs)
        stats = backend.labelled(replace(rows, labels=codes), range(max(1, len(classes))), scatter)
        return replace(stats.select(np.arange(len(classes))), classes=classes)

    stats = data.counted().fold(job)
    if not len(stats.classes):
        raise ValueError("No row has a label: they are all None or NaN.")
    return stats


def centre_empty_clusters(stats: ClusterStats) -> ClusterStats:
    """Give clusters with no weight the overall mean, which is as good a place as any and the same on every backend."""
    if not stats.any_empty:
        return stats
    return replace(stats, anchors=np.where(stats.counts[:, None] > 0, stats.anchors, stats.overall().means))

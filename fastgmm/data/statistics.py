"""The statistics of a whole data set: by its labels, by its responsibilities, or for each of its groups."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.backend import MANY_CLASSES, Backend
from ..core.memory import check_groups_size, check_size
from ..core.mixture import Components
from ..core.rows import Rows
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats
from .dataset import Dataset
from .labels import as_groups, encode, group_rows

COMPACT = 2**20
"""Integer labels index the statistics directly if that takes at most this many numbers."""


def _integer_stats(rows: Rows, labels: Array, backend: Backend, scatter: Scatter) -> ClusterStats | None:
    """Take the statistics without sorting the labels, if they are integers in a short range."""
    per_class = rows.n_features * (rows.n_features if scatter.matrices and not scatter.pooled else 1) + 8
    # The range of a sample saves a sweep over the labels. The counts tell whether it missed any.
    sample = labels[:: len(labels) // 1024 | 1]
    for seen in (sample, labels) if rows.weights is None else (labels,):
        low, high = int(seen.min()), int(seen.max())
        if (high - low + 1) * per_class > COMPACT or high >= 2**62 or low <= -(2**62):
            return None
        stats = backend.load(rows).labelled(range(low, high + 1), scatter)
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
        stats = backend.load(replace(rows, labels=codes)).labelled(range(max(1, len(classes))), scatter)
        return replace(stats.select(slice(len(classes))), classes=classes)

    stats = data.counted().fold(job)
    if not len(stats.classes):
        raise ValueError("No row has a label: they are all None or NaN.")
    return stats.with_empty_at()


def weighted_stats(data: Dataset, backend: Backend, scatter: Scatter) -> ClusterStats:
    """Return the statistics under the responsibilities that come with the rows."""

    def job(rows: Rows) -> ClusterStats:
        assert rows.resp is not None
        check_size(rows.resp.shape[1], rows.n_features, scatter, rows.n_jobs)
        return backend.load(rows).weighted(scatter)

    return data.counted().fold(job).with_empty_at()


@dataclass
class _ByGroup:
    """The statistics of the groups in some chunks."""

    each: dict[Any, ClusterStats]

    def __add__(self, other: _ByGroup) -> _ByGroup:
        shared = {group: self.each[group] + stats for group, stats in other.each.items() if group in self.each}
        return _ByGroup(self.each | other.each | shared)


def grouped_stats(
    data: Dataset, backend: Backend, components: Components, scatter: Scatter, columns: tuple[str, ...] | None
) -> dict[Any, ClusterStats]:
    """Return the statistics of each group, in sorted order. Rows whose group is None or NaN are left out."""

    def job(rows: Rows) -> _ByGroup:
        assert rows.groups is not None
        names, sizes, order = group_rows(rows.groups)
        check_groups_size(len(names), len(components.means), rows.n_features, scatter)
        stats = (
            backend.load(replace(rows, groups=None, index=order)).grouped(sizes, components, scatter) if names else []
        )
        return _ByGroup(dict(zip(names, stats, strict=True)))

    if not (found := data.counted().fold(job).each):
        raise ValueError("No row has a group: they are all None or NaN.")
    for stats in found.values():  # nobody else has them yet, and copies would take as long as the pass
        vars(stats)["columns"] = columns
    names = sorted(found) if len(set(map(type, found))) == 1 else as_groups(list(found)).tolist()
    return {name: found[name] for name in names}

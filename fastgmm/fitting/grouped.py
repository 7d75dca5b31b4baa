"""The statistics of each group of rows under one model, over a whole data set."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.backend import Backend
from ..core.memory import check_groups_size
from ..core.mixture import Components
from ..core.rows import Rows
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats
from ..data.dataset import Dataset
from ..data.labels import as_groups, encode


@dataclass
class _ByGroup:
    """The statistics of the groups in some chunks."""

    each: dict[Any, ClusterStats]

    def __add__(self, other: _ByGroup) -> _ByGroup:
        shared = {group: self.each[group] + stats for group, stats in other.each.items() if group in self.each}
        return _ByGroup(self.each | other.each | shared)


def _gathered(groups: Array) -> tuple[list[Any], Array, Array | None]:
    """Return the groups, their sizes, and an order that brings each one's rows together, unless they are already."""
    starts = np.arange(len(groups))
    with suppress(TypeError):  # pandas' NA cannot be compared
        starts = np.flatnonzero(np.r_[True, groups[1:] != groups[:-1]])
    # Sorting one label for each run of rows is far quicker than sorting them all.
    heads, lengths = groups[starts], np.diff(starts, append=len(groups))
    plain = groups.dtype.kind in "iubUS"
    names, codes = np.unique(heads, return_inverse=True) if plain else encode(heads, sort=as_groups)
    if len(names) == len(heads):
        return names[codes].tolist(), lengths, None
    codes = np.repeat(codes, lengths)
    return names.tolist(), np.bincount(codes + 1)[1:], np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]


def grouped_stats(data: Dataset, backend: Backend, components: Components, scatter: Scatter) -> dict[Any, ClusterStats]:
    """Return the statistics of each group, in sorted order. Rows whose group is None or NaN are left out."""

    def job(rows: Rows) -> _ByGroup:
        assert rows.groups is not None
        names, sizes, order = _gathered(rows.groups)
        check_groups_size(len(names), len(components.means), rows.n_features, scatter)
        stats = backend.grouped(replace(rows, groups=None, index=order), sizes, components, scatter) if names else []
        return _ByGroup(dict(zip(names, stats, strict=True)))

    if not (found := data.counted().fold(job).each):
        raise ValueError("No row has a group: they are all None or NaN.")
    names = sorted(found) if len(set(map(type, found))) == 1 else as_groups(list(found)).tolist()
    return {name: found[name] for name in names}

"""What `starts` does for one sample, for many that suit the kernels. Their partitions stay in one batch."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress, pairwise
from typing import NamedTuple, cast

import numpy as np

from ...core.arithmetic import all_finite
from ...core.batches import statistics_at, take_statistics
from ...core.scatter import FULL
from ...core.small import KMeansRequests, SmallKernels
from ...core.stats import Array, ClusterStats
from ...models.ridge import automatic_ridges
from ...models.rounding import Rounding
from ..kmeans import n_trials
from ..labelled import centre_empty_clusters
from . import starts
from .sample import Sample
from .streams import Draws


class Partitions(NamedTuple):
    """A batch of full statistics, the sample that each is of, and which are bold."""

    stats: ClusterStats
    owners: Array
    bold: Array

    def distinct(self) -> Partitions:
        """Drop those that repeat an earlier one of their sample, and centre any empty clusters."""
        stats, n = self.stats, len(self.owners)
        # Partitions that differ only in the clusters' names have the same numbers in another order.
        numbers = np.sort(np.concatenate([stats.counts, stats.means.reshape(n, -1)], 1))
        firsts: dict[tuple[int, bytes], int] = {}
        keys = zip(self.owners.tolist(), numbers.view(f"V{numbers[0].nbytes}").ravel().tolist(), strict=True)
        kept = np.array([i for i, key in enumerate(keys) if firsts.setdefault(key, i) == i])
        stats = take_statistics(stats, kept)
        for i in np.flatnonzero(stats.counts.min(1) == 0).tolist() if stats.any_empty else ():
            stats.means[i] = centre_empty_clusters(statistics_at(stats, i, stats.counts.shape[1])).means
        return Partitions(stats, self.owners[kept], self.bold[kept])


def _sort_columns(samples: list[Sample]) -> Array:
    """Return the `starts.central_ranges` of each sample. Those that show no ties get their rounding, which is none."""
    lengths = np.array([len(sample.rows.X) for sample in samples])
    columns, stops = np.concatenate([sample.rows.X for sample in samples]).T.astype(float, "C"), lengths.cumsum()
    for start, stop in pairwise([0, *stops.tolist()]):
        columns[:, start:stop].sort()
    is_continuous = [sample.rows.weights is None for sample in samples]
    if np.count_nonzero(ties := columns[:, 1:] == columns[:, :-1]):
        for i in np.flatnonzero(np.bincount(stops.searchsorted(np.flatnonzero(ties.any(0)), "right"))):
            is_continuous[i] = False
    none = Rounding(np.zeros(len(columns)), {}, np.zeros(len(columns)))
    for sample in compress(samples, is_continuous):
        sample.rounding = none
    tenths = lengths // 10
    ranges = (columns[:, stops - 1 - tenths] - columns[:, stops - lengths + tenths]).T
    for i in (lengths >= starts.RANGE_ROWS).nonzero()[0]:
        ranges[i] = starts.central_ranges(samples[i].rows.X)
    return ranges


def _transforms(covariances: Array, ridges: Array, ranges: Array, correlated: bool) -> tuple[Array, Array]:
    """As `starts.views`. Return their transforms (B, V, d, d), the bold ones last, and which are used (B, V)."""
    (n, d), deviations = ridges.shape, np.sqrt(FULL.diagonal(covariances) + ridges)
    n_views = 1 if d == 1 else 2 + correlated * len(starts.POWERS)
    transforms, used = np.zeros((n, n_views, d, d)), np.ones((n, n_views), bool)
    diagonals = transforms.reshape(n, n_views, -1)[..., :: d + 1]
    diagonals[...] = 1
    if d > 1:
        units, used[:, 0] = starts.column_units(deviations, ranges)
        diagonals[:, 0] /= units
    if n_views > 2:
        transforms.swapaxes(0, 1)[2:] = starts.whitenings(covariances, deviations, starts.POWERS)
    return transforms, used


def _wholes(samples: list[Sample], kernels: SmallKernels) -> ClusterStats:
    """Return each `Sample.whole`, as a batch."""
    n, d = len(samples), samples[0].rows.n_features
    unmeasured = KMeansRequests([s.rows for s in samples], np.zeros((n, d)), np.zeros((n, d, d)), np.zeros(n))
    wholes = kernels.partitions(unmeasured, np.zeros((n, 1)), 1, 1)
    for i in range(0 if all_finite(wholes.scatter) else n):
        if not all_finite(wholes.scatter[i]):  # a sample's own statistics raise the error that says why
            wholes.means[i], wholes.scatter[i] = samples[i].whole.means, samples[i].whole.scatter
    return wholes


@dataclass
class Views:
    """The ways of measuring distance in each of some samples of one width and type."""

    kernels: SmallKernels
    wholes: ClusterStats  # of each sample as one cluster
    requests: KMeansRequests  # one for each view
    owners: Array  # the sample that each view is of, in rising order
    bold: Array

    @classmethod
    def of(cls, samples: list[Sample], correlated: bool, repeats: int) -> Views:
        """Give each sample its views ``repeats`` times over. With ``correlated``, they include the whitened ones."""
        e_step, d = samples[0].e_step, samples[0].rows.n_features
        wholes = _wholes(samples, kernels := cast(SmallKernels, e_step.kernels))
        covariances = wholes.scatter / FULL.per_matrix(wholes.counts)
        ridges = automatic_ridges(wholes, e_step.data.dtype)
        transforms, used = _transforms(covariances[:, 0], ridges, _sort_columns(samples), correlated)
        owners, views = np.concatenate([used] * repeats, 1).nonzero()
        views %= used.shape[1]
        transforms, bold = transforms[owners, views], views >= 2
        variances = (transforms * (covariances[owners, 0] @ transforms)).sum((1, 2)) / d
        rows, origins = [samples[i].rows for i in owners.tolist()], wholes.means[owners, 0] * bold[:, None]
        return cls(
            kernels, wholes, KMeansRequests(rows, origins, transforms, starts.TOLERANCE * variances), owners, bold
        )

    def k_means(self, K: int, draws: list[Draws], n_rounds: int = starts.LLOYD_ROUNDS) -> Partitions:
        """Return a partition into ``K`` clusters in each view, from the ``draws`` of its sample."""
        counts = (np.bincount(self.owners) * (1 + (K - 1) * n_trials(K))).tolist()
        numbers = np.concatenate(list(map(Draws.take, draws, counts))).reshape(len(self.owners), -1)
        return Partitions(self.kernels.partitions(self.requests, numbers, K, n_rounds), self.owners, self.bold)

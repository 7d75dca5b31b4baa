"""Varied starts for a sweep. Each is the full statistics of a partition, so it suits every covariance model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..core.backend import Backend
from ..core.rows import Rows
from ..core.scatter import FULL
from ..core.stats import Array, ClusterStats
from ..fitting.kmeans import KMeans
from ..fitting.labelled import centre_empty_clusters

AXES = 20
"""Principal axes that whitening keeps."""

LEAVES = 60
"""Small k-means clusters from which agglomeration begins, unless more components than half of that are wanted."""


def _nearest(kmeans: KMeans, centres: Array) -> Array:
    rows = replace(kmeans.rows, labels=np.zeros(len(kmeans.rows), np.int64))
    next(kmeans.backend.lloyd(rows, centres, kmeans.dtype))
    assert rows.labels is not None
    return rows.labels


def _cluster(kmeans: KMeans, n_clusters: int, rng: np.random.RandomState) -> Array:
    return _nearest(kmeans, kmeans.lloyd(kmeans.seeds(n_clusters, rng)))


def agglomerate(leaves: ClusterStats) -> dict[int, Array]:
    """Merge clusters two at a time, losing the least classification likelihood (Fraley, 1998).

    Returns, for each number of groups, the group of each leaf. A small sphere is added to every scatter, so that
    clusters of a few rows have a volume.
    """
    counts, means, scatter = leaves.counts.copy(), leaves.means.copy(), leaves.scatter.copy()
    L, d = means.shape
    sphere = np.eye(d) * (FULL.diagonal(scatter).sum() / L / d + 1e-6 * counts.mean())

    def cost(n: Array, W: Array) -> Array:
        return n * (np.linalg.slogdet(W + sphere)[1] - d * np.log(np.maximum(n, 1e-300)))

    def merged(a: int) -> tuple[Array, Array, Array]:
        """Cluster ``a`` joined with each cluster in turn."""
        n, gaps = counts + counts[a], means - means[a]
        share = (counts / np.maximum(n, 1e-300))[:, None]
        return n, means[a] + share * gaps, scatter + scatter[a] + (counts[a] * share * gaps)[:, :, None] * gaps[:, None]

    def price(a: int) -> None:
        n, _, W = merged(a)
        losses[a] = losses[:, a] = np.where(alive & (np.arange(L) != a), cost(n, W) - own - own[a], np.inf)

    own, alive, losses, groups = cost(counts, scatter), np.ones(L, bool), np.empty((L, L)), np.arange(L)
    for a in range(L):
        price(a)
    levels = {L: groups.copy()}
    for size in range(L - 1, 0, -1):
        a, b = divmod(int(losses.argmin()), L)
        counts[a], means[a], scatter[a] = (values[b] for values in merged(a))
        own[a], alive[b], groups[groups == b] = cost(counts[a], scatter[a]), False, a
        losses[b] = losses[:, b] = np.inf
        price(a)
        levels[size] = np.unique(groups, return_inverse=True)[1]
    return levels


class Partitions:
    """Partitions of complete ``rows``, by k-means in three metrics and by agglomeration."""

    def __init__(self, rows: Rows, backend: Backend, most_components: int, rng: np.random.RandomState) -> None:
        self._rows, self._backend, self._rng = rows, backend, rng
        self.whole = self._stats(rows, np.zeros(len(rows), np.int64), 1)
        covariance = self.whole.scatter[0] / self.whole.counts[0]
        self.scales = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
        spreads, axes = np.linalg.eigh(covariance / np.outer(self.scales, self.scales))
        spreads, axes = np.maximum(spreads[-AXES:], 1e-8), axes[:, -AXES:]
        standard = (rows.X - self.whole.means) / self.scales

        # Whitening shrinks the very directions that separate clusters, so agglomeration goes only half way.
        halfway = replace(rows, X=standard @ axes / spreads**0.25)
        n_leaves = max(most_components, min(max(LEAVES, 2 * most_components), len(rows) // 3))
        self._leaves = _cluster(KMeans(halfway, backend), n_leaves, rng)
        self._levels = agglomerate(self._stats(halfway, self._leaves, n_leaves))
        self._views = [KMeans(replace(rows, X=X), backend) for X in (rows.X, standard, standard @ axes / spreads**0.5)]

    def _stats(self, rows: Rows, labels: Array, n_clusters: int) -> ClusterStats:
        return centre_empty_clusters(self._backend.labelled(replace(rows, labels=labels), range(n_clusters), FULL))

    def draw(self, n_components: int, n_rounds: int) -> list[ClusterStats]:
        """Return the distinct partitions among the agglomerated one and ``n_rounds`` of k-means in each metric."""
        found = [_cluster(view, n_components, self._rng) for view in self._views * n_rounds]
        distinct: dict[bytes, Array] = {}
        for labels in [*found, self._levels[n_components][self._leaves]]:
            _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
            distinct.setdefault(first[inverse].tobytes(), labels)
        return [self._stats(self._rows, labels, n_components) for labels in distinct.values()]


def _split(stats: ClusterStats, k: int, scales: Array) -> ClusterStats:
    """Cut Gaussian ``k`` in half across its longest axis, measured in units of ``scales``."""
    count, scatter = stats.counts[k], stats.scatter[k]
    spreads, axes = np.linalg.eigh(scatter / np.outer(scales, scales))
    shift = scales * axes[:, -1] * np.sqrt(2 / np.pi * max(spreads[-1], 0) / (count or 1))  # a half-normal's mean
    order = np.r_[: len(stats.counts), k]
    counts, means, scatters = stats.counts[order], stats.means[order], stats.scatter[order]
    counts[[k, -1]], scatters[[k, -1]] = count / 2, (scatter - count * np.outer(shift, shift)) / 2
    means[[k, -1]] += [shift, -shift]
    return ClusterStats.centred(counts, means, scatters, FULL)


def splits(stats: ClusterStats, n_components: int, scales: Array, n_starts: int) -> Iterator[ClusterStats]:
    """Grow a smaller solution: cut each of its ``n_starts`` widest clusters, and then the widest until it is enough."""

    def widest(stats: ClusterStats) -> Array:
        return np.argsort(-stats.sums_of_squares @ scales**-2, kind="stable")

    for k in widest(stats)[:n_starts]:
        grown = _split(stats, k, scales)
        while len(grown.counts) < n_components:
            grown = _split(grown, widest(grown)[0], scales)
        yield grown

"""Varied starts: k-means partitions of the sample, with distance measured in several ways."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...core.arithmetic import product
from ...core.mixture import Mixture
from ...core.scatter import DIAG, FULL, Array, Scatter
from ...core.stats import ClusterStats
from ...models.m_step import MaximumLikelihood
from ...models.ridge import add_ridge, choose_ridge
from ..kmeans import KMeans
from .sample import Sample

LLOYD_ROUNDS, TOLERANCE = 10, 1e-3
"""EM carries on from a partition, so k-means need not converge."""

RANGE_ROWS = 512
"""The range of a column is taken from fewer rows than this."""

POWERS = (0.25, 0.5)
"""The bold views whiten the rows halfway, and wholly."""


class Partition(NamedTuple):
    """The component of each row. A ``bold`` one ignores the data's main axes, so it has to win by a clear margin."""

    labels: Array
    bold: bool


@dataclass
class View:
    """k-means on the rows, times a ``transform`` that is (d,) or (d, d) if there is one."""

    sample: Sample
    transform: Array | None = None
    bold: bool = False

    def __post_init__(self) -> None:
        rows = self.sample.filled
        self._kmeans = KMeans(replace(rows, X=self._apply(rows.X), labels=None), self.sample.backend)

    def _apply(self, points: Array) -> Array:
        if self.transform is None:
            return points
        dtype = self.sample.e_step.data.dtype
        if self.transform.ndim == 1:  # with no copy in float64 on the way
            return np.multiply(points, self.transform, out=np.empty_like(points, dtype))
        return product(points - self.sample.whole.means, self.transform).astype(dtype, copy=False)

    def partition(
        self, n_clusters: int, rng: np.random.RandomState, class_means: Array | None, n_rounds: int = LLOYD_ROUNDS
    ) -> Partition:
        """Return a partition. With ``class_means``, those are the first centres, and no centre moves."""
        kmeans, known = self._kmeans, self.sample.rows.labels
        centres = kmeans.seeds(n_clusters, rng, None if class_means is None else self._apply(class_means))
        labels = np.zeros(len(kmeans.rows), np.int64)
        rounds = kmeans.backend.lloyd(replace(kmeans.rows, labels=labels), centres, kmeans.dtype)
        for _ in range(n_rounds if class_means is None else 1):
            if next(rounds)[2] <= TOLERANCE * kmeans.variance:
                break
        return Partition(labels if known is None else np.where(known >= 0, known, labels), self.bold)


def whitenings(covariance: Array, deviations: Array, powers: Sequence[float]) -> list[Array]:
    """Return matrices that standardise the columns, and divide each principal axis by a power of its variance."""
    spreads, axes = np.linalg.eigh(covariance / FULL.outer(deviations, deviations))
    axes, spreads = axes / deviations[..., None], np.where(spreads > 1e-8, spreads, np.inf)[..., None, :]
    return [axes * spreads**-power for power in powers]


def central_ranges(X: Array) -> Array:
    """Return the range of each column without its outer tenths."""
    some = np.sort(X[:: len(X) // RANGE_ROWS + 1], 0)
    return np.subtract(some[-1 - len(some) // 10], some[len(some) // 10], dtype=np.float64)


def column_units(deviations: Array, ranges: Array) -> tuple[Array, Array]:
    """Return a unit for each column that a few gross outliers cannot set, and whether the units differ much."""
    units = np.where(ranges > deviations / 1e30, np.minimum(deviations, ranges), deviations)
    return units, units.max(-1) > 1.5 * units.min(-1)


def views(sample: Sample, correlated: bool, spherical: bool, few: bool, classes: ClusterStats | None) -> list[View]:
    """Return the ways of measuring distance that suit a model. With ``few``, only the best for each kind of start.

    ``classes`` are the statistics of the labelled rows.
    """
    whole = sample.whole
    variances = whole.sums_of_squares[0] / whole.counts[0]
    deviations = np.sqrt(
        variances + 12 * sample.rounding.sparse + choose_ridge("auto", whole, sample.e_step.data.dtype)
    )
    units, uneven = column_units(deviations, central_ranges(sample.filled.X))
    found = []
    if uneven and not (few and spherical):
        found.append(View(sample, 1 / units))
    if not (few and found):
        found.append(View(sample))
    if classes is not None:
        # A few labels say little about a spread, so a part of each column's own is added.
        within = classes.scatter.sum(0) / classes.counts.sum()
        found.append(View(sample, (classes.form.diagonal(within[None])[0] + deviations**2 / 20) ** -0.5))
        if classes.form.matrices and classes.counts.sum() > len(classes.counts) + len(deviations):
            found.append(View(sample, whitenings(within + np.diag(deviations**2) * 1e-6, deviations, [0.5])[0]))
    elif correlated and not few and whole.form is not DIAG and len(deviations) > 1:
        covariance = whole.scatter[0] / whole.counts[0]
        found += [View(sample, transform, bold=True) for transform in whitenings(covariance, deviations, POWERS)]
    return found


def distinct(partitions: list[Partition]) -> list[Partition]:
    """Drop the partitions that repeat an earlier one under other names."""

    def repeats(a: Array, b: Array) -> bool:
        renaming = np.zeros(a.max() + 2, np.int64)  # the last is for the noise
        renaming[a] = b
        return bool((renaming[a] == b).all())

    kept: list[Partition] = []
    for partition in partitions:
        if not any(repeats(partition.labels, other.labels) for other in kept):
            kept.append(partition)
    return kept


def statistics(sample: Sample, labels: Array, n_clusters: int, form: Scatter) -> ClusterStats:
    """Return the statistics of a partition. Filled-in values vary too little, so each adds its cluster's spread."""
    stats = sample.statistics(labels, n_clusters, form)
    if not sample.rows.missing:
        return stats
    unseen = sample.statistics(labels, n_clusters, DIAG, replace(sample.filled, X=np.isnan(sample.rows.X))).sums
    extra = unseen * stats.sums_of_squares.sum(0) / stats.counts.sum()
    scatter = form.add_to_diagonal(stats.scatter, extra.sum(0) if form.pooled else extra)
    return ClusterStats.centred(stats.counts, stats.means, scatter, form)


def rough(m_step: MaximumLikelihood, stats: ClusterStats) -> Mixture | None:
    """Return equal covariances from which a partial M-step can begin, for a model whose M-step iterates."""
    if not m_step.model.iterates:
        return None
    form, total = stats.form, stats.counts.sum(-1, keepdims=True)
    pooled = stats.scatter.sum(form.axis, keepdims=True) / form.per_matrix(total)
    values = add_ridge(pooled, form, np.ones(total.shape), m_step.ridge).repeat(stats.counts.shape[-1], form.axis)
    return Mixture(stats.counts / total, stats.means, m_step.model.form(values))

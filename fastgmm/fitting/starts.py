"""Varied starts for a search: k-means partitions of the sample, with distance measured in several ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.backend import Metric, n_draws
from ..core.batches import stack
from ..core.scatter import FULL, Array, Scatter
from ..core.stats import ClusterStats
from ..models.ridge import choose_ridge
from ..models.rounding import rounding_at
from .sample import Sample

POWERS = (0.25, 0.5)
"""Rows are whitened halfway, and wholly."""


class Start(NamedTuple):
    """The statistics of a partition.

    One of ``whitened`` rows ignores the data's main axes, so it has to win by a clear margin.
    """

    stats: ClusterStats
    whitened: bool = False


def _whitenings(covariances: Array, deviations: Array, powers: Sequence[float]) -> list[Array]:
    """Return matrices that standardise the columns, and divide each principal axis by a power of its variance."""
    spreads, axes = np.linalg.eigh(covariances / FULL.outer(deviations, deviations))
    axes, spreads = axes / deviations[..., None], np.where(spreads > 1e-8, spreads, np.inf)
    return [axes * spreads[..., None, :] ** -power for power in powers]


class MetricRequest(NamedTuple):
    """Asks for the ways of measuring distance that suit a model. With ``few``, only the best for each kind of start."""

    sample: Sample
    classes: ClusterStats | None  # the statistics of the labelled rows
    correlated: bool
    spherical: bool
    few: bool


@np.errstate(over="ignore")  # as a metric that is not used may
def metrics(requests: list[MetricRequest]) -> list[list[Metric]]:
    """Answer requests that differ only in their samples, which are of one kind."""
    samples, (first, classes, correlated, spherical, few) = [request.sample for request in requests], requests[0]
    whole = stack([sample.whole for sample in samples])
    means, covariances, d = whole.means[:, 0], whole.covariances[:, 0], first.n_features
    low, middle, high = np.array([sample.ranges for sample in samples]).swapaxes(0, 1)
    variances = whole.form.diagonal(covariances)
    # A column that nearly always holds one value would otherwise have its rare others lie very far out.
    steps = 12 * rounding_at([sample.rounding for sample in samples], middle)
    deviations = np.sqrt(variances + steps + choose_ridge("auto", whole, first.dtype))
    # A few gross outliers must not set a column's unit.
    units = np.where(high - low > deviations / 1e30, np.minimum(deviations, high - low), deviations)
    differ = (units.max(1) > 1.5 * units.min(1)) & (not (few and spherical))
    transforms = [1 / units, np.ones(units.shape)]
    if classes is not None:
        # A few labels say little about a spread, so a part of each column's own is added.
        within = classes.scatter.sum(0) / classes.counts.sum()
        transforms.append((classes.form.diagonal(within[None])[0] + deviations**2 / 20) ** -0.5)
        if classes.form.matrices and classes.counts.sum() > len(classes.counts) + d:
            transforms += _whitenings(within + deviations[..., None] ** 2 * np.eye(d) * 1e-6, deviations, [0.5])
    elif correlated and not few and whole.form.matrices and d > 1:
        transforms += _whitenings(covariances, deviations, POWERS)

    found: list[list[Metric]] = [[] for _ in samples]
    for place, each in enumerate(transforms):
        is_used = differ if place == 0 else ~(differ & (few and place == 1))
        totals = (variances * each**2).sum(1) if each.ndim == 2 else (each * (covariances @ each)).sum((1, 2))
        for i in is_used.nonzero()[0].tolist():
            found[i].append(Metric(means[i], each[i], totals.item(i) / d))
    return found


def partitions(
    sample: Sample, ways: list[Metric], K: int, form: Scatter, rng: np.random.RandomState, classes: ClusterStats | None
) -> list[Start]:
    """Return a partition into ``K`` clusters in each of these ``ways``, but for those that repeat an earlier one."""
    draws = rng.random_sample((len(ways), n_draws(K, len(classes.counts) if classes else 0)))
    each = sample.filled.partitions(ways, K, draws, form, classes.means if classes else None)
    found: dict[frozenset[tuple[float, ...]], Start] = {}
    for metric, stats in zip(ways, each, strict=True):
        # Partitions that differ only in the clusters' names have the same numbers in another order.
        clusters = zip(stats.counts.tolist(), stats.means.tolist(), strict=True)
        key = frozenset((count, *mean) for count, mean in clusters if count)
        if key not in found:
            is_whitened = metric.transform.ndim == 2 and classes is None
            found[key] = Start(sample.with_unseen_spread(stats.with_empty_at()), is_whitened)
    return list(found.values())

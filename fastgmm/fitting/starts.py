"""Varied starts for a search: k-means partitions of the sample, with distance measured in several ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.backend import Metric, n_draws
from ..core.scatter import FULL, Array, Scatter
from ..core.stats import ClusterStats
from ..models.ridge import choose_ridge
from .sample import Sample

POWERS = (0.25, 0.5)
"""Rows are whitened halfway, and wholly."""


class Start(NamedTuple):
    """The statistics of a partition.

    One of ``whitened`` rows ignores the data's main axes, so it has to win by a clear margin.
    """

    stats: ClusterStats
    whitened: bool = False


def _whitenings(covariance: Array, deviations: Array, powers: Sequence[float]) -> list[Array]:
    """Return matrices that standardise the columns, and divide each principal axis by a power of its variance."""
    spreads, axes = np.linalg.eigh(covariance / FULL.outer(deviations, deviations))
    axes, spreads = axes / deviations[:, None], np.where(spreads > 1e-8, spreads, np.inf)
    return [axes * spreads**-power for power in powers]


def _transforms(
    sample: Sample, correlated: bool, spherical: bool, few: bool, classes: ClusterStats | None
) -> list[Array]:
    whole, (low, middle, high) = sample.whole, sample.ranges
    # A column that nearly always holds one value would otherwise have its rare others lie very far out.
    steps = 12 * sample.rounding.at(middle) if sample.rounding else 0
    deviations = np.sqrt(sample.spread[1] + steps + choose_ridge("auto", whole, sample.dtype))
    # A few gross outliers must not set a column's unit.
    units = np.where(high - low > deviations / 1e30, np.minimum(deviations, high - low), deviations)
    found = []
    if units.max() > 1.5 * units.min() and not (few and spherical):
        found.append(1 / units)
    if not (few and found):
        found.append(np.ones(len(units)))
    if classes is not None:
        # A few labels say little about a spread, so a part of each column's own is added.
        within = classes.scatter.sum(0) / classes.counts.sum()
        found.append((classes.form.diagonal(within[None])[0] + deviations**2 / 20) ** -0.5)
        if classes.form.matrices and classes.counts.sum() > len(classes.counts) + len(deviations):
            found += _whitenings(within + np.diag(deviations**2) * 1e-6, deviations, [0.5])
    elif correlated and not few and whole.form.matrices and len(deviations) > 1:
        found += _whitenings(whole.covariances[0], deviations, POWERS)
    return found


def metrics(sample: Sample, correlated: bool, spherical: bool, few: bool, classes: ClusterStats | None) -> list[Metric]:
    """Return the ways of measuring distance that suit a model. With ``few``, only the best for each kind of start.

    ``classes`` are the statistics of the labelled rows.
    """
    (means, variances), covariance, found = sample.spread, sample.whole.covariances[0], []
    for transform in _transforms(sample, correlated, spherical, few, classes):
        total = variances @ transform**2 if transform.ndim == 1 else np.vdot(transform, covariance @ transform)
        found.append(Metric(means, transform, total / sample.n_features))
    return found


def partitions(
    sample: Sample, ways: list[Metric], K: int, form: Scatter, rng: np.random.RandomState, classes: ClusterStats | None
) -> list[Start]:
    """Return a partition into ``K`` clusters in each of these ``ways``, but for those that repeat an earlier one."""
    draws = rng.random_sample((len(ways), n_draws(K, len(classes.counts) if classes else 0)))
    each = sample.filled.partitions(ways, K, draws, form, classes.means if classes else None)
    found: dict[bytes, Start] = {}
    for metric, stats in zip(ways, each, strict=True):
        # Partitions that differ only in the clusters' names have the same numbers in another order.
        offsets = (stats.means - metric.origin) * (stats.counts[:, None] > 0)
        mantissas, exponents = np.frexp(np.sort(np.append(stats.counts, offsets)))
        key = np.ldexp(mantissas.astype(np.float32), exponents, dtype=float).tobytes()  # rounded, at any magnitude
        if key not in found:
            is_whitened = metric.transform.ndim == 2 and classes is None
            found[key] = Start(sample.with_unseen_spread(stats.with_empty_at()), is_whitened)
    return list(found.values())

"""Split the components that fit their rows worst.

Each component's rows are projected onto a few telling directions, and cut in two where the halves differ most. The
misfit is the classification likelihood that the best cut gains, beyond what it would gain on a true Gaussian.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from ...core.mixture import Mixture
from ...core.rows import Rows
from ...core.stats import Array, ClusterStats
from ...models.covariance_models import CovarianceModel
from ...models.m_step import as_statistics
from .sample import WIDE, Sample

BINS, BINS_PER_DEVIATION = 48, 6

RADIAL_GAIN = -0.36
"""The gain for each row when a true Gaussian is cut into its core and its tails. It hardly depends on the dimension."""

JITTER = 0.02
"""Noise on each gain, so that later rounds try other cuts."""


def split_entropy(fraction: Array) -> Array:
    """Return the entropy of a split into a ``fraction`` and the rest."""
    return entr(fraction) + entr(1 - fraction)


def _directions(Z: Array, pooled: Array, weights: Array, model: CovarianceModel, rng: np.random.RandomState) -> Array:
    """Return unit directions (d, c) in which the whitened rows ``Z`` may hold two groups.

    ``pooled`` are the same rows in the units of a typical component.
    """
    d = Z.shape[1]
    if d == 1:
        return np.ones((1, 1))
    random = rng.standard_normal(d)
    along = pooled @ random
    for _ in range(3):  # towards the longest axis
        along = pooled @ ((weights * along) @ pooled)
        along /= np.abs(along).max() or 1
    radii = weights * np.einsum("ij,ij->i", Z, Z)
    found = [(weights * along) @ Z, radii @ Z, random]  # the second is the direction of skew
    if not model.scatter.matrices:
        squares = Z * Z
        found.append(np.arange(d) == (weights @ (squares * squares) / ((weights @ squares) ** 2 + 1e-300)).argmin())
    elif d <= WIDE:  # two groups of like size give the least kurtosis (Peña, Prieto and Viladomat, 2010)
        found.append(np.linalg.eigh((Z.T * radii) @ Z)[1][:, 0])
    directions = np.array(found).T
    return directions / (np.sqrt((directions * directions).sum(0)) + 1e-300)


def _best_thresholds(projections: Array, weights: Array, least: float) -> tuple[Array, Array, Array]:
    """Cut each column where the variance between its halves is greatest (Otsu, 1979), leaving both ``least`` weight.

    Returns which rows lie beyond the cut, their weight, and that variance.
    """
    n_columns, deviations = projections.shape[1], np.sqrt(weights @ projections**2) + 1e-300
    bins = (projections * (BINS_PER_DEVIATION / deviations) + BINS / 2).clip(0, BINS - 1).astype(np.intp)
    flat, size = (bins + BINS * np.arange(n_columns)).ravel(), BINS * n_columns
    below = np.bincount(flat, weights.repeat(n_columns), size).reshape(-1, BINS).cumsum(1)
    sums = np.bincount(flat, (projections * weights[:, None]).ravel(), size).reshape(-1, BINS).cumsum(1)
    between = np.where(np.minimum(below, 1 - below) >= least, sums**2 / (below * (1 - below)), 0)
    best = np.arange(n_columns), between.argmax(1)
    return bins > best[1], 1 - below[best], between[best]


@np.errstate(all="ignore")
def _best_cut(
    Z: Array, pooled: Array, weights: Array, least: float, model: CovarianceModel, rng: np.random.RandomState
) -> tuple[Array, float]:
    """Return which rows lie beyond the best cut, and the misfit for each row. The ``weights`` add up to 1."""
    d, projections = Z.shape[1], Z @ _directions(Z, pooled, weights, model, rng)
    sides, fractions, between = _best_thresholds(projections, weights, least)
    radii = np.einsum("ij,ij->i", Z, Z)
    total = weights @ radii
    if model.own_matrices:  # a half can narrow along the cut alone
        gains = -np.log1p(-np.minimum(between / (weights @ projections**2), 0.999)) / 2 + math.log1p(-2 / math.pi) / 2
    else:
        gains = d / 2 * (math.log1p(-2 / math.pi / d) - np.log1p(-np.minimum(between / total, 0.999)))
    gains = np.where(between > 0, gains + math.log(2) - split_entropy(fractions), -np.inf)

    outer = radii > total
    fraction, in_tails = weights @ outer, weights @ (radii * outer) / total
    if model.own_volumes and least <= fraction <= 1 - least:
        logs = fraction * np.log(in_tails / fraction) + (1 - fraction) * np.log((1.001 - in_tails) / (1 - fraction))
        gain = -d / 2 * logs - split_entropy(fraction) - RADIAL_GAIN
        gains, sides = np.append(gains, gain), np.column_stack([sides, outer])
    gains = np.where(np.isfinite(gains), gains + JITTER * rng.standard_normal(len(gains)), -np.inf)
    return sides[:, gains.argmax()], float(gains.max())


@dataclass
class Cuts:
    """The best cut of each component, as the statistics of its two ``halves``; and the components, worst first."""

    parents: ClusterStats
    halves: ClusterStats  # the first halves, and then the second halves
    ranking: Array

    @classmethod
    def of(
        cls, mixture: Mixture, model: CovarianceModel, sample: Sample, fewest: float, rng: np.random.RandomState
    ) -> Cuts:
        """Find the cuts that leave each half at least ``fewest`` observations."""
        K, rows, labels = len(mixture.means), sample.filled_by(mixture), sample.assign(mixture)
        variances = mixture.covariance.variances
        units = np.sqrt(mixture.covariance.scatter.pool(mixture.weights) @ variances)
        all_weights = sample.weights if rows.weights is None else rows.weights
        misfits, order = np.full(K, -np.inf), labels.argsort(kind="stable")
        for k, members in enumerate(np.split(order, labels[order].searchsorted(np.arange(K)))[1:]):  # noise is first
            count = (weights := all_weights[members]).sum()
            if count < 2 * fewest or len(members) < 2:
                continue
            residuals = rows.X[members] - mixture.means[k]
            residuals -= (weights := weights / count) @ residuals
            Z = mixture.covariance.standardise(k, residuals)
            pooled = residuals / units if model.own_matrices else Z
            side, misfit = _best_cut(Z, pooled, weights, fewest / count, model, rng)
            if misfit > -np.inf:
                labels[members] += K * _keeping_classes(side, rows, members)
                misfits[k] = count * max(misfit, JITTER * rng.random_sample())
        ranking = np.argsort(-misfits, kind="stable")[: np.count_nonzero(misfits > -np.inf)]
        halves = sample.statistics(labels, 2 * K, model.scatter, rows)
        return cls(as_statistics(mixture, sample.rows.weight, model.scatter), halves, ranking)

    def split(self, chosen: Array) -> ClusterStats:
        """Return statistics in which each ``chosen`` component is its first half, and the second halves come last."""
        parents, halves, K, form = self.parents, self.halves, len(self.parents.counts), self.parents.form
        both, twice = np.concatenate([chosen, chosen + K]), np.concatenate([chosen, chosen])
        places, order = np.concatenate([chosen, K + np.arange(len(chosen))]), np.concatenate([np.arange(K), chosen])
        counts, means, scatter = parents.counts[order], parents.means[order], parents.scatter
        fractions = halves.counts[both] / (halves.counts[twice] + halves.counts[twice + K])
        counts[places] *= fractions
        shifts = halves.means[chosen + K] - halves.means[chosen]
        means[places] += np.concatenate([-shifts, shifts]) * (1 - fractions)[:, None]
        if not form.pooled:  # A hard cut is too narrow, and may have few rows, so it is blended with its parent.
            own = halves.scatter[both] * form.per_matrix(counts[places] / halves.counts[both])
            scatter = scatter[order]
            scatter[places] = 0.75 * own + 0.25 * scatter[places] * form.per_matrix(fractions)
        return ClusterStats.centred(counts, means, scatter, form)


def _keeping_classes(side: Array, rows: Rows, members: Array) -> Array:
    """Swap the halves if need be, so that most labelled rows stay in the first, which keeps its number."""
    if rows.labels is None:
        return side
    labelled = side[rows.labels[members] >= 0]
    return ~side if 2 * labelled.sum() > len(labelled) else side

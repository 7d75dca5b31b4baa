"""What a low-rank fit takes from the rows of a sample, on the host: its first loadings, and its shrinkage."""

import numpy as np

from ...core.covariance import Covariance
from ...core.low_rank import LowRank, times
from ...core.mixture import Mixture
from ...core.stats import Array
from ...core.threads import ordered_sum
from ...core.triangular import invert_upper
from ...fitting.sample import Sample
from ..gaussian.shrinkage import candidates

N_FOLDS = 4

SPARE_AXES, POWER_ITERATIONS = 8, 2

PSEUDO_ROWS = 2
"""Rows with the shared covariance that each component starts with, so that none starts collapsed."""


def principal_axes(rows: Array, rank: int) -> tuple[Array, Array]:
    """Return the leading eigenvalues and eigenvectors of ``rows.T @ rows`` (Halko, Martinsson and Tropp, 2011)."""
    d = rows.shape[1]
    basis = np.random.default_rng(0).standard_normal((d, min(d, rank + SPARE_AXES)))
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(rows.T @ (rows @ basis)).Q
    coordinates = rows @ basis
    variances, turns = np.linalg.eigh(coordinates.T @ coordinates)
    return variances[::-1][:rank].clip(0), (basis @ turns[:, ::-1][:, :rank]).T


def white_rows(sample: Sample, which: Array, mean: Array, shared: Covariance) -> tuple[Array, float]:
    """Return some rows, whitened and scaled so that ``rows.T @ rows`` is their covariance; and the variance to add."""
    weights = sample.weights[which]
    total = weights.sum() + PSEUDO_ROWS
    return shared.standardise(0, sample.rows.X[which] - mean) * np.sqrt(weights / total)[:, None], PSEUDO_ROWS / total


def from_labels(sample: Sample, labels: Array, means: Array, shared: Covariance, rank: int) -> LowRank:
    """Return the covariances, with this ``shared`` matrix, that fit the rows with each label."""
    K, d = means.shape

    def fit(k: int) -> list[tuple[float, Array]]:
        white, added = white_rows(sample, np.flatnonzero(labels == k), means[k], shared)
        variances, axes = principal_axes(white, rank)
        noise = max(np.vecdot(white, white).sum() - variances.sum(), 0) / (d - rank)
        return [(noise + added, np.sqrt(np.maximum(variances - noise, 1e-3 * (noise + added)))[:, None] * axes)]

    volumes, loadings = map(np.array, zip(*ordered_sum(fit, range(K), sample.rows.n_jobs), strict=True))
    return LowRank(shared, volumes, times(loadings, invert_upper(shared.factors)[0]))


def _held_out_losses(white: Array, weights: Array, held: Array, pooled: Array, rank: int, pseudo_rows: Array) -> Array:
    """Return minus twice the log-likelihood of the ``held`` rows, under a probabilistic PCA of the others.

    There is one loss for each number of ``pseudo_rows`` with the ``pooled`` covariance, which leave the axes alone.
    """
    scaled = (white - np.average(white[~held], 0, weights[~held])) * np.sqrt(weights)[:, None]
    axes, sizes = principal_axes(scaled[~held], rank)[1], np.append(np.ones(rank), white.shape[1] - rank)

    def parts(along_axes: Array, total: float) -> Array:
        return np.append(along_axes, max(total - along_axes.sum(), 0))

    fitted, tested = (
        parts(np.square(rows @ axes.T).sum(0), np.square(rows).sum()) for rows in (scaled[~held], scaled[held])
    )
    target, pseudo_rows = parts((axes @ pooled * axes).sum(1), pooled.trace()), pseudo_rows[:, None]
    variances = (fitted + pseudo_rows * target) / (weights[~held].sum() + pseudo_rows) / sizes
    return weights[held].sum() * np.log(variances) @ sizes + (tested / variances).sum(1)


def cross_validated_shrinkage(sample: Sample, mixture: Mixture) -> float:
    """Return the pseudo-rows that predict held-out rows of the ``sample`` best."""
    covariance, labels, pseudo_rows = (
        mixture.covariance,
        sample.labels(mixture.components()),
        candidates(sample.rows.weight),
    )
    assert isinstance(covariance, LowRank)
    pooled = covariance.whitening.T @ covariance.pooled(mixture.weights)[0] @ covariance.whitening
    losses, rank = np.zeros(len(pseudo_rows)), covariance.loadings.shape[1]
    for k in np.flatnonzero(np.bincount(labels) >= N_FOLDS):
        own = np.flatnonzero(labels == k)
        white, folds = (sample.rows.X[own] - mixture.means[k]) @ covariance.whitening, np.arange(len(own)) % N_FOLDS
        for fold in range(N_FOLDS):
            losses += _held_out_losses(white, sample.weights[own], folds == fold, pooled, rank, pseudo_rows)
    return float(pseudo_rows[losses.argmin()])

"""Choose the shrinkage of a low-rank fit by cross-validation, within each component of its start."""

import numpy as np

from ...core.low_rank import LowRank
from ...core.mixture import Mixture
from ...core.stats import Array
from ...models.shrinkage import candidates
from .low_rank_starts import principal_axes
from .sample import Sample

N_FOLDS = 4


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
    covariance, labels, pseudo_rows = mixture.covariance, sample.assign(mixture), candidates(sample.rows.weight)
    assert isinstance(covariance, LowRank)
    pooled = covariance.whitening.T @ covariance.pooled(mixture.weights)[0] @ covariance.whitening
    losses, rank = np.zeros(len(pseudo_rows)), covariance.loadings.shape[1]
    for k in np.flatnonzero(np.bincount(labels) >= N_FOLDS):
        own = np.flatnonzero(labels == k)
        white, folds = (sample.rows.X[own] - mixture.means[k]) @ covariance.whitening, np.arange(len(own)) % N_FOLDS
        for fold in range(N_FOLDS):
            losses += _held_out_losses(white, sample.weights[own], folds == fold, pooled, rank, pseudo_rows)
    return float(pseudo_rows[losses.argmin()])

"""Pull each covariance towards the pooled one, as in regularised discriminant analysis (Friedman, 1989)."""

import numpy as np

from ...core.batches import IS_PADDING
from ...core.scatter import Array, Scatter
from ...core.stats import ClusterStats
from ...models.covariance_models import CovarianceModel

FEWEST_PSEUDO_ROWS, N_CANDIDATES = 0.1, 100

MOST_NUMBERS = 2**15
"""Candidates are tried together in arrays of about so many numbers, which stay in cache."""


def shrunk(scatter: Array, counts: Array, form: Scatter, pseudo_rows: Array | float) -> tuple[Array, Array]:
    """Return the scatters and counts once each cluster has gained ``pseudo_rows`` with the pooled covariance."""
    total = counts.sum(-1, keepdims=True)
    added = np.asarray(pseudo_rows)[..., None] * (counts > IS_PADDING * total)
    pooled = scatter.sum(form.axis, keepdims=True) / form.per_matrix(total)
    return scatter + form.per_matrix(added) * pooled, counts + added


def candidates(n_rows: float) -> Array:
    """Return the numbers of pseudo-rows to try. The largest is first, so that it wins a tie."""
    return np.geomspace(100 * n_rows, FEWEST_PSEUDO_ROWS, N_CANDIDATES)


def _spectra(stats: ClusterStats, ridge: Array) -> Array:
    """Return the eigenvalues of each scatter where the pooled covariance is the identity, (K, blocks, block size).

    A diagonal scatter has a block for each column. Directions that only the ridge fills are left out.
    """
    pooled = stats.scatter.sum(0) / stats.counts.sum()
    if not stats.form.matrices:
        real = pooled > ridge
        return (stats.scatter[:, real] / pooled[real])[:, :, None]
    units = np.sqrt(pooled.diagonal() + ridge + np.finfo(np.float64).tiny)
    variances, axes = np.linalg.eigh(pooled / np.outer(units, units))
    real = variances > np.maximum(ridge / units**2 @ axes**2, 1e-10)
    whitening = axes[:, real] / np.sqrt(variances[real]) / units[:, None]
    return np.array([np.linalg.eigvalsh(whitening.T @ W @ whitening).clip(0) for W in stats.scatter])[:, None, :]


@np.errstate(all="ignore")
def _held_out_losses(spectra: Array, counts: Array, tried: Array) -> Array:
    """Estimate minus twice the leave-one-out log-likelihood, up to a constant, for each of the pseudo-rows ``tried``.

    Each row's leverage is replaced by its mean and variance, so that the statistics suffice. Without shrinkage this
    is the exact expectation for Gaussian rows.
    """
    pseudo_rows = tried[:, None, None]
    others, own = counts[:, None] - 1, 1 + pseudo_rows / counts.sum()  # a row is in the pooled covariance too
    fractions = spectra / (widened := spectra + pseudo_rows[..., None])
    leverage = fractions.sum(-1) / others
    variation = 2 * np.square(fractions).sum(-1) / np.maximum(fractions.sum(-1), 1e-300) / others
    room, divisor = 1 - own * (leverage + variation), others + pseudo_rows
    log_determinants = np.log(widened / divisor[..., None]).sum(-1) + np.log1p(-own * leverage)
    distances = divisor * leverage / room * (others + 1) / others
    losses = np.vecdot((log_determinants + distances).sum(-1), counts)
    return np.where((room.min((1, 2)) > 0) & np.isfinite(losses), losses, np.inf)


def choose_shrinkage(model: CovarianceModel, partition: ClusterStats, ridge: Array) -> float:
    """Return the pseudo-rows that predict left-out rows best, from the statistics of the starting ``partition``."""
    if not model.varies or len(partition.counts) == 1:
        return 0.0
    total, judged = partition.counts.sum(), partition.counts >= 3
    tried = candidates(total)
    spectra, counts = _spectra(partition.reduced(model.scatter), ridge)[judged], partition.counts[judged]
    if not spectra.size:
        return float(tried[0])
    if judged.all():
        tried = np.append(tried, 0.0)
    repeats = 1
    if model.is_spherical:  # every column is one more observation of the same variance
        repeats, sums = partition.means.shape[1], partition.sums_of_squares.sum(1)
        spectra, counts = (repeats * total * sums / sums.sum())[judged, None, None], repeats * (counts - 1) + 1
    parts = np.array_split(repeats * tried, min(len(tried), 1 + len(tried) * spectra.size // MOST_NUMBERS))
    return float(tried[np.concatenate([_held_out_losses(spectra, counts, some) for some in parts]).argmin()])

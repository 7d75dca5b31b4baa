"""The ridge that keeps covariances positive definite."""

import warnings

import numpy as np

from ..core.stats import Array, ClusterStats, diagonal, per_matrix

LARGEST_RIDGE, SHARE = 1e-6, 1e-3

UNDERFLOW = 1e-150
"""Below this size, data that vary cannot be told from data that do not."""

RELATIVE_FLOOR = 1e-13
"""A positive ridge is at least this share, times the number of columns, of the variance that it is added to."""


@np.errstate(over="ignore")
def _real_variance(stats: ClusterStats, dtype: np.dtype) -> Array:
    """The pooled within-cluster variance of each column, leaving out what is only rounding noise in the data."""
    scatter = diagonal(stats.scatter)
    grain = max(16 * np.finfo(np.float64).eps, np.finfo(dtype).eps) * stats.means
    if len(scatter) < len(grain):  # pooled: the finest grain is the only one known to apply
        grain = np.abs(grain[stats.counts > 0]).min(0)
    return np.where(scatter > per_matrix(stats.counts, scatter) * grain**2, scatter, 0).sum(0) / stats.counts.sum()


def choose_ridge(reg_covar: float | str, partition: ClusterStats, dtype: np.dtype) -> Array:
    """Return the ridge for each column, from the statistics of the starting ``partition``."""
    within = _real_variance(partition, dtype)
    if isinstance(reg_covar, str):
        scale = within if within.all() else np.where(within > 0, within, _real_variance(partition.overall(), dtype))
        if scale.max() < UNDERFLOW**2 and 0 < np.abs(partition.means).max() < UNDERFLOW:
            raise ValueError("The data are too small for float64: every variance underflows. Rescale the columns.")
        return np.where(scale > 0, np.minimum(LARGEST_RIDGE, SHARE * scale), LARGEST_RIDGE)
    if (swamped := np.flatnonzero((within > 0) & (within < reg_covar))).size:
        warnings.warn(
            f"reg_covar={reg_covar:g} exceeds the within-cluster variance of column {swamped[0]} "
            f"({within[swamped[0]]:.3g}), so it may merge clusters. Lower it, rescale the data, or use "
            'fastgmm\'s estimators with reg_covar="auto".',
            stacklevel=2,
        )
    return np.full(len(within), float(reg_covar))


def add_ridge(scatter: Array, counts: Array, ridge: Array) -> Array:
    """Return ``scatter`` with ``counts * ridge`` on its diagonals, or enough more to outlast rounding."""
    spreads = diagonal(scatter)
    extra = np.maximum(per_matrix(counts, spreads) * ridge, (RELATIVE_FLOOR * len(ridge) if ridge[0] else 0) * spreads)
    if scatter.ndim == 2:
        return scatter + extra
    out = np.array(scatter, order="C")
    out.reshape(len(out), -1)[:, :: len(ridge) + 1] += extra
    return out

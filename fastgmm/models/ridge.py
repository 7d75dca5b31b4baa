"""The ridge that keeps covariances positive definite."""

from dataclasses import replace

import numpy as np

from ..core.arithmetic import highest, lowest
from ..core.covariance import CannotBeFitted
from ..core.mixture import Mixture
from ..core.rows import Rows
from ..core.runtime import warn
from ..core.scatter import FULL, Scatter
from ..core.stats import Array, ClusterStats
from ..data.sampling import robust_range

LARGEST_RIDGE = 1e-6

FRACTION = 1e-3
"""The automatic ridge is at most this part of a column's within-cluster variance."""

UNDERFLOW = 1e-150
"""Below this size, data that vary cannot be told from data that do not."""

RELATIVE_FLOOR = 1e-13
"""A positive ridge is at least this part, times the number of columns, of the variance that it is added to."""

GRAINS = {4: 2.0**-23, 8: 16 * 2.0**-52}
"""For each size of number, the part of a value below which a spread is only its rounding."""

MANY_COLUMNS = 16
"""This many columns of about one spread show that the data have one unit, as embeddings and spectra do."""


@np.errstate(over="ignore")
def _real_variance(stats: ClusterStats, dtype: np.dtype) -> Array:
    """The pooled within-cluster variance of each column, leaving out what is only rounding noise in the data."""
    squares, counts = stats.sums_of_squares, stats.form.pool(stats.counts)[..., None]
    grain = GRAINS[dtype.itemsize] * stats.means
    if stats.form.pooled:  # the finest grain is the only one known to apply
        grain = np.where(stats.counts[..., None] > 0, np.abs(grain), np.inf).min(-2, keepdims=True)
    return np.where(squares > counts * grain**2, squares, 0).sum(-2) / counts.sum(-2)


@np.errstate(all="ignore")
def dead_columns(partition: ClusterStats, within: Array) -> Array:
    """Mark the columns that hold only numerical dust, as a network's unused outputs do.

    Small values alone prove nothing, since a column may be in a small unit. So a dead column does not separate the
    clusters, and is either negligible among many columns of one unit, or noise about zero that no unit explains.
    """
    typical = np.sort(within)[len(within) // 2]
    if within.min() > 1e-10 * typical:
        return np.zeros(len(within), bool)
    whole = partition.overall()
    variances, squared_means = whole.sums_of_squares[0] / whole.counts[0], whole.means[0] ** 2
    size = np.sqrt((variances + squared_means) / typical)  # beside a typical column
    n_alike = np.count_nonzero((within > typical / 100) & (within < typical * 100))
    negligible = (size < 1e-5) & (n_alike >= max(MANY_COLUMNS, 0.75 * len(within)))
    residue = (size > 1e-19) & (size < 1e-13) & (squared_means < variances / 4)  # of a subtraction in float64
    vanishing = (size < 1e-20) & (variances < 1e-60) & (squared_means < 4 * variances)
    return (negligible | residue | vanishing) & (within > variances / 2) & (within > 0)


def _are_ordinary(within: Array) -> bool:
    """Whether every column varies, and none is so small that it may be dead or underflow."""
    return lowest(within) > 1e-10 * highest(within) + UNDERFLOW**2


def choose_ridge(reg_covar: float | str, partition: ClusterStats, dtype: np.dtype) -> Array:
    """Return the ridge for each column, from the statistics of the starting ``partition``."""
    within = _real_variance(partition, dtype)
    if isinstance(reg_covar, str):
        if _are_ordinary(within):
            return np.minimum(LARGEST_RIDGE, FRACTION * within)
        scale = within if within.all() else np.where(within > 0, within, _real_variance(partition.overall(), dtype))
        if scale.max() < UNDERFLOW**2 and 0 < np.abs(partition.means).max() < UNDERFLOW:
            raise CannotBeFitted("The data are too small for float64: every variance underflows. Rescale the columns.")
        if (dead := dead_columns(partition, within)).any():
            scale = np.where(dead, np.median(scale[~dead]), scale)
        return np.where(scale > 0, np.minimum(LARGEST_RIDGE, FRACTION * scale), LARGEST_RIDGE)
    swamped = (within > 0) & (within < reg_covar)
    if swamped.any() and (columns := np.flatnonzero(swamped & ~dead_columns(partition, within))).size:
        warn(
            f"reg_covar={reg_covar:g} exceeds the within-cluster variance of column {columns[0]} "
            f"({within[columns[0]]:.3g}), so it may merge clusters. Lower it, rescale the data, or use "
            'fastgmm\'s estimators with reg_covar="auto".'
        )
    return np.full(len(within), float(reg_covar))


def ridge_for_missing_values(mixture: Mixture, rows: Rows) -> Array:
    """Return the ridge that missing values call for, (d,). It is zero unless a component has flattened.

    The few complete rows of a component may all lie in one plane. Its likelihood then has no maximum, and grows
    without end as it flattens onto that.
    """
    covariance, d = mixture.covariance, rows.n_features
    few = mixture.weights * np.count_nonzero(~np.isnan(rows.X).any(1)) < 2 * (d + 1)
    flat = (covariance.precision_diagonals * covariance.variances).max(1) > 30  # the others explain 97% of a column
    typical = covariance.scatter.pool(mixture.weights) @ covariance.variances
    return FRACTION * np.broadcast_to(typical, d) * (few & flat).any()


def add_ridge(scatter: Array, form: Scatter, counts: Array, ridge: Array) -> Array:
    """Return ``scatter`` with ``counts * ridge`` on its diagonals, or enough more to outlast rounding."""
    least = RELATIVE_FLOOR * ridge.shape[-1] if ridge.item(0) else 0
    extra = counts[..., None] * ridge[..., None, :]
    return form.add_to_diagonal(scatter, np.maximum(extra, least * form.diagonal(scatter)))


def _error_variances(rows: Rows) -> Array:
    """Return the error variance of each value, (n, d). That of a missing value is taken to be its column's mean."""
    errors = np.asarray(rows.errors, np.float64)
    variances = FULL.diagonal(errors) if errors.ndim == 3 else errors
    known = np.isfinite(variances) & ~np.isnan(rows.X)
    return np.where(known, variances, variances.sum(0, where=known) / np.maximum(known.sum(0), 1))


def ridge_under_errors(ridge: Array, rows: Rows) -> Array:
    """Return the ``ridge``, lowered as far as any errors of these ``rows`` already keep a component from collapsing.

    Under errors ``S``, a step of EM shrinks a small variance ``V`` by only ``V^2 / S``. The whole ridge, added again
    in every step, would hold it at ``sqrt(ridge S)``. The lowered one holds it below ``ridge``.
    """
    if rows.errors is None:
        return ridge
    shares = ridge / np.maximum(ridge + _error_variances(rows), np.finfo(float).tiny)
    return ridge * np.average(shares**2, 0, rows.weights)


def continued_ridge(ridge: Array, mixture: Mixture, rows: Rows) -> Array:
    """Return the automatic ``ridge`` of a fitted ``mixture``, lowered if it is too high for these rows' errors.

    It may have been lowered before. So the limit comes from the ridge that a new fit would choose.
    """
    covariance = mixture.covariance
    within = covariance.scatter.pool(mixture.weights) @ covariance.variances + _error_variances(rows).mean(0)
    usual = np.minimum(LARGEST_RIDGE, FRACTION * within)
    return np.minimum(ridge, ridge_under_errors(np.maximum(ridge, usual), rows))


def weighted_by_precision(rows: Rows) -> Rows:
    """Return the rows without their errors, and with their total weight shifted away from the least precise.

    Starts go by distances alone, to which such rows would look like far groups.
    """
    if rows.errors is None:
        return rows
    low, _, high = robust_range(rows, 0.25)
    sizes = (_error_variances(rows) / np.where(high > low, high - low, np.inf) ** 2).mean(1)
    if not np.ptp(sizes):
        return replace(rows, errors=None)
    weights = (1 if rows.weights is None else rows.weights) / (1 + sizes / (np.median(sizes) + 1e-3))
    return replace(rows, errors=None, weights=weights * (rows.weight / weights.sum()))

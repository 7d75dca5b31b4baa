"""The ridge that keeps covariances positive definite."""

from dataclasses import replace

import numpy as np

from ..core.covariance import CannotBeFitted
from ..core.mixture import Mixture
from ..core.rows import Rows
from ..core.runtime import warn
from ..core.scatter import FULL
from ..core.stats import Array, ClusterStats

FRACTION = 1e-6
"""From statistics alone, the automatic ridge is this part of the least variance that any cluster has in its column."""

OF_SPREAD = 5e-7
"""From rows, it is this part of the column's squared spread. Attributes in float32 could not hold much less."""

MOST = 1e-3
"""It is never more than this part of any cluster's variance."""

FALLBACK = 1e-6
"""The ridge of a column that does not vary at all. It is scikit-learn's."""

FLAT, FLAT_FLOOR = 30, 1e-3
"""A column is flat in a component if the others explain all but one part in so many of its variance. If too few rows
show that, the component keeps at least this part of the variance in every direction."""

UNDERFLOW = 1e-150
"""Below this size, data that vary cannot be told from data that do not."""

GRAINS = {4: 2.0**-23, 8: 16 * 2.0**-52}
"""For each size of number, the part of a value below which a spread is only its rounding."""

MANY_COLUMNS = 16
"""This many columns of about one spread show that the data have one unit, as embeddings and spectra do."""


@np.errstate(over="ignore")
def _real_variances(stats: ClusterStats, dtype: np.dtype) -> Array:
    """Return each cluster's variances, with zeros for those that are only rounding noise in the data."""
    squares, counts = stats.sums_of_squares, stats.form.pool(stats.counts)[..., None]
    grain = GRAINS[dtype.itemsize] * stats.means
    if stats.form.pooled:  # the finest grain is the only one known to apply
        grain = np.where(stats.counts[..., None] > 0, np.abs(grain), np.inf).min(-2, keepdims=True)
    return np.where(squares > counts * grain**2, squares, 0) / np.where(counts > 0, counts, 1)


@np.errstate(all="ignore")
def dead_columns(partition: ClusterStats, within: Array) -> Array:
    """Mark the columns that hold only numerical dust, as a network's unused outputs do.

    Small values alone prove nothing, since a column may be in a small unit. So a dead column does not separate the
    clusters, and is either negligible among many columns of one unit, or noise about zero that no unit explains.
    """
    d = within.shape[-1]
    typical = np.sort(within)[..., d // 2, None]
    if (within > 1e-10 * typical).all():
        return np.zeros(within.shape, bool)
    whole = partition.overall()
    variances, squared_means = whole.sums_of_squares[..., 0, :] / whole.counts, whole.means[..., 0, :] ** 2
    size = np.sqrt((variances + squared_means) / typical)  # beside a typical column
    n_alike = np.count_nonzero((within > typical / 100) & (within < typical * 100), -1, keepdims=True)
    negligible = (size < 1e-5) & (n_alike >= max(MANY_COLUMNS, 0.75 * d))
    residue = (size > 1e-19) & (size < 1e-13) & (squared_means < variances / 4)  # of a subtraction in float64
    vanishing = (size < 1e-20) & (variances < 1e-60) & (squared_means < 4 * variances)
    return (negligible | residue | vanishing) & (within > variances / 2) & (within > 0)


def choose_ridge(
    reg_covar: float | str, partition: ClusterStats, dtype: np.dtype, spreads: Array | None = None
) -> Array:
    """Return the ridge for each column, from the statistics of a ``partition``.

    It gives a width to a component that has none, and is too small to matter to any that has. That width enters the
    likelihood, so fits can be compared only if their ridge is the same. It therefore follows from the columns'
    `Rounding.spreads`, which no fit changes. An automatic ridge can be chosen for each of a batch.
    """
    variances, counts = _real_variances(partition, dtype), partition.form.pool(partition.counts)
    within = (counts[..., None, :] @ variances)[..., 0, :] / counts.sum(-1, keepdims=True)
    if isinstance(reg_covar, str):
        scale = np.where(variances > 0, variances, np.inf).min(-2)
        if not within.all():
            scale = np.where(within > 0, scale, _real_variances(partition.overall(), dtype)[..., 0, :])
        if (is_tiny := scale.max(-1) < UNDERFLOW**2).any():
            sizes = np.abs(partition.means).max((-2, -1))
            if (is_tiny & (sizes > 0) & (sizes < UNDERFLOW)).any():
                raise CannotBeFitted(
                    "The data are too small for float64: every variance underflows. Rescale the columns."
                )
        ridge, usual = FRACTION * scale, FRACTION * within
        if spreads is not None:
            is_known = (of_spread := OF_SPREAD * spreads**2) < np.inf
            ridge = np.where(is_known, np.minimum(of_spread, MOST * scale), ridge)
            usual = np.where(is_known, of_spread, usual)
        if (dead := dead_columns(partition, within)).any():
            ridge = np.where(dead, np.nanmedian(np.where(dead, np.nan, usual), -1, keepdims=True), ridge)
        return np.where(scale > 0, np.maximum(ridge, np.finfo(float).tiny), FALLBACK)
    swamped = (within > 0) & (within < reg_covar)
    if swamped.any() and (columns := np.flatnonzero(swamped & ~dead_columns(partition, within))).size:
        warn(
            f"reg_covar={reg_covar:g} exceeds the within-cluster variance of column {columns[0]} "
            f"({within[columns[0]]:.3g}), so it may merge clusters. Lower it, rescale the data, or use "
            'fastgmm\'s estimators with reg_covar="auto".'
        )
    return np.full(len(within), float(reg_covar))


def flattened(mixture: Mixture, rows: Rows) -> Array:
    """Return the variances (K, d) that keep components from flattening for want of complete rows. Most are zero.

    The few rows of a component that have all of some columns may lie in one plane. Its likelihood then has no maximum,
    and grows without end as it flattens onto that.
    """
    covariance, is_missing = mixture.covariance, np.isnan(rows.X)
    variances = np.broadcast_to(covariance.variances, mixture.means.shape)
    is_flat = covariance.precision_diagonals * variances > FLAT
    n_complete = (is_missing.astype(np.float32) @ is_flat.T.astype(np.float32) == 0).sum(0)
    are_few = covariance.scatter.pool(mixture.weights) * n_complete < 2 * (is_flat.sum(1) + 1)
    return FLAT_FLOOR * variances * (is_flat.any(1) & are_few)[:, None]


def error_variances(rows: Rows) -> Array:
    """Return the error variance of each value, (n, d). That of a missing value is taken to be its column's mean."""
    errors = np.asarray(rows.errors, np.float64)
    variances = FULL.diagonal(errors) if errors.ndim == 3 else errors
    known = np.isfinite(variances) & ~np.isnan(rows.X)
    return np.where(known, variances, variances.sum(0, where=known) / np.maximum(known.sum(0), 1))


def kept_under_errors(variances: Array, rows: Rows) -> Array:
    """Return the part of some ``variances`` (d,) that EM should add, where errors already hold off a collapse.

    Under errors ``S``, a step of EM shrinks a small variance ``V`` by only ``V^2 / S``. A whole ridge, added again in
    every step, would hold it at ``sqrt(ridge S)``. This part of it holds it below the ridge.
    """
    shares = variances / np.maximum(variances + error_variances(rows), np.finfo(float).tiny)
    return np.average(shares**2, 0, rows.weights)


def ridge_under_errors(ridge: Array, rows: Rows) -> Array:
    """Return an automatic ``ridge``, lowered to suit any errors of these ``rows``."""
    return ridge if rows.errors is None else np.maximum(ridge * kept_under_errors(ridge, rows), np.finfo(float).tiny)


def continued_ridge(ridge: Array, spreads: Array, rows: Rows) -> Array:
    """Return the automatic ``ridge`` of an earlier fit, lowered if it is too high for these rows' errors.

    It may have been lowered before. So the limit comes from the most that a new fit would choose for these ``spreads``.
    """
    usual = np.where(spreads < np.inf, OF_SPREAD * spreads**2, 0)
    return np.minimum(ridge, ridge_under_errors(np.maximum(ridge, usual), rows))


def without_errors(rows: Rows, means: Array, variances: Array) -> tuple[Rows, Array]:
    """Return the rows with each value at its expected true one, if those have these ``means`` and ``variances``.

    Also return how much of each value is unknown: nearly all of one whose error is huge, and all of a missing one.
    """
    errors = error_variances(rows)
    unknown = np.where(np.isnan(rows.X), 1, errors / np.maximum(errors + variances, np.finfo(float).tiny))
    X = means + (1 - unknown) * np.nan_to_num(rows.X - means)
    reach = np.where(np.isnan(rows.X), np.inf, 5 * np.sqrt(errors))  # an outlier is real if no error explains it
    X = X.clip(np.nan_to_num(rows.X) - reach, np.nan_to_num(rows.X) + reach)
    return replace(rows, X=X, errors=None, missing=False), unknown

"""What measurement errors mean for the parts of a fit that the E-step does not reach: its ridge and its starts."""

from dataclasses import replace

import numpy as np

from ..core.mixture import Mixture
from ..core.rows import Rows
from ..core.scatter import FULL, Array
from .ridge import FRACTION, LARGEST_RIDGE


def _variances(rows: Rows) -> Array:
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
    shares = ridge / np.maximum(ridge + _variances(rows), np.finfo(float).tiny)
    return ridge * np.average(shares**2, 0, rows.weights)


def continued_ridge(ridge: Array, mixture: Mixture, rows: Rows) -> Array:
    """Return the automatic ``ridge`` of a fitted ``mixture``, lowered if it is too high for these rows' errors.

    It may have been lowered before. So the limit comes from the ridge that a new fit would choose.
    """
    covariance = mixture.covariance
    within = covariance.scatter.pool(mixture.weights) @ covariance.variances + _variances(rows).mean(0)
    usual = np.minimum(LARGEST_RIDGE, FRACTION * within)
    return np.minimum(ridge, ridge_under_errors(np.maximum(ridge, usual), rows))


def weighted_by_precision(rows: Rows) -> Rows:
    """Return the rows with their total weight shifted away from those with unusually large errors.

    Starts go by distances alone, to which such rows would look like far groups.
    """
    if rows.errors is None:
        return rows
    low, high = np.quantile(rows.X, [0.25, 0.75], axis=0)
    sizes = (_variances(rows) / np.where(high > low, high - low, np.inf) ** 2).mean(1)
    if not np.ptp(sizes):
        return rows
    weights = (1 if rows.weights is None else rows.weights) / (1 + sizes / (np.median(sizes) + 1e-3))
    return replace(rows, weights=weights * (rows.weight / weights.sum()))

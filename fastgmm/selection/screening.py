"""Tell real components from those that owe their likelihood to an accident of a few rows or of tied values."""

import numpy as np

from ..core.mixture import Mixture
from ..core.scatter import FULL
from ..core.stats import Array, ClusterStats
from ..models.covariance_models import CovarianceModel

OK, COLLAPSED, TOO_FEW = "ok", "collapsed", "too few rows"

FEW = 5
"""The fewest rows from which a variance is believed."""


def fewest_rows(model: CovarianceModel, n_features: int) -> int:
    """Return the rows that a component needs: the more of its covariance is its own, the more it can overfit."""
    if not model.varies:
        return 1
    return max(FEW, 2 * (n_features + 1)) if model.own_matrices else FEW


def has_room(model: CovarianceModel, n_components: int, n_features: int, weight: float) -> bool:
    """Whether data of this total ``weight`` could support the model at all."""
    pooled = FEW * (n_components - 1) + (2 * (n_features + 1) if model.scatter.matrices else 2)
    return weight >= max(pooled, n_components * fewest_rows(model, n_features))


def _step(column: Array) -> float:
    """Return a column's resolution: its least spacing, or its usual one if enough values tie to hold a component."""
    values, counts = np.unique(column[~np.isnan(column)].astype(np.float64), return_counts=True)
    if len(values) < 2:
        return 0.0
    return float(np.median(np.diff(values)) if counts.max() >= FEW else np.diff(values).min())


class Screen:
    """Judges fits to the rows ``X``, whose statistics as one cluster are ``whole``."""

    def __init__(self, X: Array, whole: ClusterStats, ridge: Array) -> None:
        covariance = whole.scatter / whole.counts[0]
        variances = FULL.diagonal(covariance)[0]
        steps = np.array([_step(column) for column in X.T])
        # A variance is unreal below that of rounding to the column's step, or if it is little more than the ridge.
        # Neither counts where it is large: that is a column of categories, or a ridge that the caller wants.
        floor = np.maximum(np.minimum(steps**2 / 12, 1e-2 * variances), np.minimum(1.1 * ridge, 1e-3 * variances))
        self._units = np.sqrt(np.where(variances > 0, np.maximum(floor, 1e-24 * variances), np.inf))
        self._ridge = np.diag(ridge)
        self._flat_already = {full: self._n_flat(covariance + self._ridge, full) for full in (False, True)}

    def _n_flat(self, covariances: Array, full: bool) -> int:
        """Return the most directions in which any one covariance is below the floor."""
        scaled = covariances / np.outer(self._units, self._units)
        return int(((np.linalg.eigvalsh(scaled) if full else FULL.diagonal(scaled)) < 1).sum(1).max())

    def status(self, model: CovarianceModel, mixture: Mixture, stats: ClusterStats) -> str:
        """Judge a ``mixture`` by the full statistics of its E-step. Constant or collinear columns are no fault."""
        K, d = mixture.means.shape
        if stats.counts.min() < fewest_rows(model, d) - 0.5:
            return TOO_FEW
        if model.own_shapes:  # with equal volumes, the fitted covariance would hide how flat the rows are
            covariances = stats.scatter / stats.counts[:, None, None] + self._ridge
        else:
            covariances = mixture.covariance.as_matrices(mixture.covariance.values, K, d)
        full = model.scatter.matrices
        return COLLAPSED if self._n_flat(covariances, full) > self._flat_already[full] else OK

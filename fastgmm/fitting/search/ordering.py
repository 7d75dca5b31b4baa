"""The order of the components that a search has found."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...core.mixture import Mixture
from ...core.stats import Array
from ..settings import Settings


@np.errstate(divide="ignore")
def matching_given(mixture: Mixture, settings: Settings, n_classes: int) -> Array:
    """Return the order in which the components suit the caller's starting weights and covariances best.

    The first ``n_classes`` belong to their classes, and keep their places.
    """
    K, d = mixture.means.shape
    fits = np.zeros((K, K))  # the mean log-likelihood of the rows of each component, under each given one
    if settings.weights_init is not None:
        fits += np.log(np.maximum(settings.weights_init, 1e-300))[:, None]
    if (given := settings.covariance_init) is not None:
        found = mixture.covariance
        if given.scatter.matrices:
            precisions, values = given.precisions(), found.as_matrices(found.values, K, d)
        else:
            precisions, values = np.broadcast_to(given.precisions(), (K, d)), np.broadcast_to(found.variances, (K, d))
        traces = precisions.reshape(len(precisions), -1) @ values.reshape(K, -1).T
        fits += given.log_determinants(d)[:, None] - traces / 2
    free = linear_sum_assignment((fits * mixture.weights)[n_classes:, n_classes:], maximize=True)[1]
    return np.concatenate([np.arange(n_classes), n_classes + free])


def _first_that_varies(means: Array, variances: Array) -> list[float]:
    """Return the first column of the ``means`` that differs between components by more than rounding."""
    for j in range(means.shape[1]):
        column, least = means[:, j].tolist(), min(variances[:, j % variances.shape[1]].tolist())
        if math.dist(column, column[:1] * len(column)) > 1e-6 * math.sqrt(least):
            return column
    return means[:, 0].tolist()


def by_first_column(mixture: Mixture, n_classes: int) -> Mixture:
    """Sort all but the first ``n_classes`` components by their means in the first column that varies."""
    keys = [-np.inf] * n_classes + _first_that_varies(mixture.means[n_classes:], mixture.covariance.variances)
    if keys == sorted(keys):
        return mixture
    return mixture.take(np.array(sorted(range(len(keys)), key=keys.__getitem__)))

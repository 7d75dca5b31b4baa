"""The order of the components that a search has found."""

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


def by_first_column(mixture: Mixture, n_classes: int) -> Array:
    """Return the order that sorts all but the first ``n_classes`` by their means in the first column that varies."""
    means = mixture.means[n_classes:]
    varies = np.square(means - means[:1]).sum(0) > 1e-12 * mixture.covariance.variances.min(0)
    order = means[:, varies.argmax()].argsort(kind="stable")
    return np.concatenate([np.arange(n_classes), n_classes + order]) if n_classes else order

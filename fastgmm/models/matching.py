"""Line up the components of two mixtures, whose order is arbitrary."""

import numpy as np

from ..core.mixture import Mixture
from ..core.scatter import Array


def _values_and_precisions(mixture: Mixture, dense: bool) -> tuple[Array, Array]:
    """Return both as (K, d, d) if ``dense``, and otherwise their diagonals, (K, d)."""
    covariance, shape = mixture.covariance, mixture.means.shape
    values, precisions = covariance.values, covariance.precisions()
    if dense:
        return covariance.as_matrices(values, *shape), covariance.as_matrices(precisions, *shape)
    return np.broadcast_to(values, shape), np.broadcast_to(precisions, shape)


def _expected_distances(centres: Array, precisions: Array, means: Array, covariances: Array) -> Array:
    """Return the mean squared Mahalanobis distance from each centre to the draws of each of the other Gaussians."""
    distances = precisions.reshape(len(centres), -1) @ covariances.reshape(len(means), -1).T
    for k, (centre, precision) in enumerate(zip(centres, precisions, strict=True)):
        offsets = means - centre
        distances[k] += (offsets * (offsets @ precision if precision.ndim == 2 else offsets * precision)).sum(1)
    return distances


@np.errstate(over="ignore", invalid="ignore")
def divergences(first: Mixture, second: Mixture) -> Array:
    """Return the symmetric Kullback-Leibler divergence between each Gaussian of ``first`` and each of ``second``."""
    dense = first.covariance.scatter.matrices or second.covariance.scatter.matrices
    first_values, first_precisions = _values_and_precisions(first, dense)
    second_values, second_precisions = _values_and_precisions(second, dense)
    there = _expected_distances(first.means, first_precisions, second.means, second_values)
    back = _expected_distances(second.means, second_precisions, first.means, first_values)
    largest = np.finfo(np.float64).max / 2
    return np.nan_to_num((there + back.T) / 2 - first.means.shape[1], nan=largest).clip(0, largest)


def match(reference: Mixture, other: Mixture) -> Array:
    """Return the order of the components of ``other`` that puts each in the place of its like in ``reference``.

    If ``other`` has more components, those without a partner come last. The units of the columns do not matter.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    a, b = (np.maximum(mixture.weights, 1e-12) for mixture in (reference, other))
    unequal_weights = np.log((a[:, None] + b) / (2 * np.sqrt(a[:, None] * b)))
    # The logarithm keeps one component that has no like from pushing all the others out of their places.
    partners = linear_sum_assignment(np.log1p(divergences(reference, other) + unequal_weights))[1]
    return np.concatenate([partners, np.delete(np.arange(len(b)), partners)])

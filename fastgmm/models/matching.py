"""Line up the components of two mixtures, whose order is arbitrary. The second may be a batch of mixtures."""

import numpy as np

from ..core.mixture import Mixture
from ..core.scatter import Array


def _values_and_precisions(mixture: Mixture, dense: bool) -> tuple[Array, Array]:
    """Return both as (K, d, d) if ``dense``, and otherwise their diagonals, (K, d)."""
    covariance, shape = mixture.covariance, mixture.means.shape
    values, precisions = covariance.values, covariance.precisions()
    if dense:
        return covariance.as_matrices(values, *shape[-2:]), covariance.as_matrices(precisions, *shape[-2:])
    return np.broadcast_to(values, shape), np.broadcast_to(precisions, shape)


def _expected_distances(centres: Array, precisions: Array, means: Array, covariances: Array) -> Array:
    """Return the mean squared Mahalanobis distance from each centre to the draws of each of the other Gaussians."""
    distances = precisions.reshape(*centres.shape[:-1], -1) @ covariances.reshape(*means.shape[:-1], -1).mT
    dense = precisions.ndim > centres.ndim
    for k in range(centres.shape[-2]):
        offsets = means - centres[..., k, None, :]
        scaled = offsets @ precisions[..., k, :, :] if dense else offsets * precisions[..., k, None, :]
        distances[..., k, :] += (offsets * scaled).sum(-1)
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
    return np.nan_to_num((there + back.mT) / 2 - first.means.shape[-1], nan=largest).clip(0, largest)


def match(reference: Mixture, other: Mixture) -> Array:
    """Return the order of the components of ``other`` that puts each in the place of its like in ``reference``.

    If ``other`` has more components, those without a partner come last. The units of the columns do not matter.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    a, b = np.maximum(reference.weights, 1e-12)[:, None], np.maximum(other.weights, 1e-12)[..., None, :]
    unequal_weights = np.log((a + b) / (2 * np.sqrt(a * b)))
    # The logarithm keeps one component that has no like from pushing all the others out of their places.
    costs = np.log1p(divergences(reference, other) + unequal_weights)
    orders = [linear_sum_assignment(each)[1].tolist() for each in costs.reshape(-1, *costs.shape[-2:])]
    everyone = set(range(costs.shape[-1]))
    return np.reshape([order + sorted(everyone.difference(order)) for order in orders], other.weights.shape)

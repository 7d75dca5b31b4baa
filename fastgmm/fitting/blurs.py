"""Which components are blurred by the rounding of their rows, in a search and in the climb that follows it."""

from collections.abc import Sequence

import numpy as np

from ..core.mixture import Mixture
from ..core.stats import Array
from ..models.rounding import rounding_at, undercut
from .sample import Sample


def search_blurs(samples: Sequence[Sample], means: Array, correlated: bool) -> Array:
    """Return the rounding around each sample's entry of the ``means`` (B, K, d), as a search adds it.

    Where columns are collinear, a ``correlated`` component has no width but its blur in some direction, and a finer
    blur would win it the rows of its neighbours. So the `Sample.redundant` columns are blurred until they have no say.
    """
    blurs = rounding_at([sample.rounding for sample in samples], means)
    for own, sample in zip(blurs, samples, strict=True):
        if correlated and (columns := sample.redundant).size:
            own[:, columns] = sample.spread[1][columns]
    return blurs


def rounding_in(blur: Array, sample: Sample, mixture: Mixture) -> Array:
    """Return a search's ``blur`` with no more than the rounding in any redundant column, for a fit that keeps it."""
    if not (mixture.covariance.scatter.matrices and (columns := sample.redundant).size):
        return blur
    kept = blur.copy()
    kept[:, columns] = sample.rounding.at(mixture.means)[:, columns]
    return kept


def too_narrow(sample: Sample, mixture: Mixture, floors: Array) -> Array:
    """Mark where the components of a mixture for the ``sample`` `undercut` their ``floors`` (K, d)."""
    covariance, found = mixture.covariance, np.zeros(floors.shape, bool)
    if len(suspects := np.flatnonzero(covariance.blur_penalty(floors) > 0.5)):  # it bounds any direction
        whole = covariance.overall(mixture.weights, mixture.means)
        if mixture.noise:  # its rows may be all that vary in a column
            lacking = np.maximum(sample.spread[1] - whole.variances, 0)
            whole = type(whole)(whole.scatter.add_to_diagonal(whole.values, lacking))
        found[suspects] = undercut(covariance.take(suspects), floors[suspects], whole, sample.flat_axes)
    return found


def shared_where_collinear(sample: Sample, mixture: Mixture, blur: Array) -> Array:
    """Return the ``blur`` (K, d), with some for all components in the collinear columns if any has some there.

    Otherwise the rest would be far narrower in the direction in which no rows differ, and would win its rows.
    """
    if not (mixture.covariance.scatter.matrices and blur.any() and blur[:, sample.collinear].any()):
        return blur
    least = np.zeros(sample.n_features)
    least[sample.collinear] = sample.rounding.finest[sample.collinear]
    return np.maximum(blur, least)

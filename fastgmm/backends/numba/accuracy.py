"""When the fast route is accurate enough: float32 tiles, and one centre for a tied model."""

import numpy as np

from ...core.arithmetic import highest, lowest
from ...core.backend import FLOOR
from ...core.low_rank import LowRank
from ...core.mixture import Components
from ...core.stats import Array, ClusterStats

# By how much cancellation may magnify a rounding error, for each size of number.
ALLOWANCE = {4: 1e3, 8: 1e4}

SLACK = 32
"""By how much more float32 may err in a pass that only leads the way to an exact one.

Near a maximum, an error in the parameters costs only its square in likelihood.
"""

NEGLIGIBLE = {4: 2.0**-23, 8: 2.0**-52}
"""The fraction of a component's mean responsibility below which a row is left out of its moments."""

FLOORS = {4: -60.0, 8: FLOOR}
"""Log-odds below which a fit flushes to zero."""

UNDERFLOWS = {4: -86.0, 8: -707.0}
"""The same for responsibilities that are only returned."""


def _low_rank_suits_float32(means: Array, covariance: LowRank) -> bool:
    """Rows are whitened about one centre, and what the axes explain is subtracted from a squared distance."""
    sensitivity, volumes = np.sqrt(covariance.shared.precision_diagonals / covariance.volumes.min()), covariance.volumes
    return bool(
        min(covariance.shared.scales.min(), volumes.min()) > 1e-12
        and max(sensitivity.max(), volumes.max()) < 1e12
        and ((np.abs(means) + np.sqrt(covariance.variances)) * sensitivity).max() < 256
        and covariance.spikes.sum(1).max() < ALLOWANCE[4] / 10 * means.shape[1]
    )


@np.errstate(all="ignore")
def suits_float32(components: Components, shifted: bool = False, slack: float = 1) -> bool:
    """Whether float32 can hold the means to a small part of a deviation, and whiten without cancellation.

    If the kernels are ``shifted``, they make up for the rounding of the means, which may then reach a deviation.
    """
    if isinstance(components.covariance, LowRank):
        return _low_rank_suits_float32(components.means, components.covariance)
    factors, scales = components.covariance.factors, components.covariance.scales
    matrices = components.covariance.scatter.matrices
    sensitivity = np.sqrt(np.einsum("kji,kji->kj", factors, factors)) if matrices else scales
    return (
        lowest(scales) > 1e-12
        and highest(sensitivity) < 1e12
        and highest(np.abs(components.means) * sensitivity) < (2**24 if shifted else 256 * slack)
        and highest(sensitivity / scales) ** 2 < ALLOWANCE[4] / 2 * slack
    )


@np.errstate(all="ignore")
def common_centre(components: Components, dtype: np.dtype) -> Array | None:
    """Return a point near enough to every mean of a tied model to stand in for them all, if there is one.

    Correlated columns magnify the rounding of a row's own deviation too. A centre about as near as that costs nothing.
    """
    factors, means = components.covariance.factors, components.means
    centre = means.mean(0).astype(dtype).astype(np.float64)
    spreads = (np.abs(means - centre) @ np.abs(factors[0])).max(0)
    if spreads.max() ** 2 < ALLOWANCE[dtype.itemsize]:
        return centre
    own = np.sqrt(components.covariance.variances[0]) @ np.abs(factors[0])
    return centre if (spreads**2 < ALLOWANCE[dtype.itemsize] + 4 * own**2).all() else None


@np.errstate(all="ignore")
def resolved(stats: ClusterStats, ridge: Array | float, dtype: np.dtype, n_rows: int, slack: float = 1) -> bool:
    """Whether rounding in ``dtype`` has left every count, and every direction of every covariance, intact."""
    if dtype.itemsize == 4 and stats.counts.min() < 1e-16 * max(n_rows, stats.counts.sum()):
        return False  # what a nearly empty component has may have been flushed
    counts = stats.form.per_matrix(stats.counts)
    if not stats.form.matrices:
        smallest = stats.scatter + counts * ridge
    else:
        try:
            root = np.linalg.cholesky(stats.scatter + counts * ridge * np.eye(stats.means.shape[1]))
        except np.linalg.LinAlgError:
            return False
        smallest = stats.form.diagonal(root) ** 2
    return bool((stats.form.diagonal(stats.squares) <= ALLOWANCE[dtype.itemsize] * slack * smallest).all())

"""Choose how a pass computes its densities, and judge whether rounding has harmed the result.

The *careful* route works in float64, and subtracts each component's mean before it multiplies anything, so it suits any
model. A *fast* route works in float32, or whitens each row only once for a tied model. It is taken only if the model
looks well enough conditioned, and a pass falls back to the careful route if its statistics then show otherwise.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ...core.arithmetic import highest, lowest
from ...core.backend import FLOOR
from ...core.covariance import Full, SingularCovariance
from ...core.low_rank import LowRank
from ...core.mixture import Components
from ...core.rows import DOUBLE, SINGLE, Rows, float_type
from ...core.stats import Array, ClusterStats
from .. import costs
from .algebra import ALGEBRA
from .densities import DENSITIES, NARROW, Densities, WithErrors, WithNoise
from .program import Program, Runner

MAGNIFICATION = {4: 1e3, 8: 1e4}
"""By how much cancellation may magnify a rounding error. These tables are keyed by the bytes in a number."""

SLACK = 32
"""How many times more error float32 may make in an early pass, which exact passes will follow.

Near a maximum, an error in the parameters costs only its square in likelihood.
"""

NEGLIGIBLE = {4: 2.0**-23, 8: 2.0**-52}
"""The fraction of a component's mean responsibility below which a row is left out of its moments."""

FLOORS = {4: -60.0, 8: FLOOR}
"""Log-odds below which a responsibility counts as zero in a fit, so that products with it are never denormal."""

UNDERFLOWS = {4: -86.0, 8: -707.0}
"""The same for responsibilities that are returned to the caller, and not multiplied by anything."""


def _low_rank_suits_float32(means: Array, covariance: LowRank, slack: float) -> bool:
    """As `suits_float32`. These kernels cancel more: they subtract the part along the axes from a squared distance."""
    sensitivity, volumes = np.sqrt(covariance.shared.precision_diagonals / covariance.volumes.min()), covariance.volumes
    return bool(
        min(covariance.shared.scales.min(), volumes.min()) > 1e-12
        and max(sensitivity.max(), volumes.max()) < 1e12
        and ((np.abs(means) + np.sqrt(covariance.variances)) * sensitivity).max() < 256 * slack
        and covariance.spikes.sum(1).max() < MAGNIFICATION[4] / 10 * means.shape[1]
    )


@np.errstate(all="ignore")
def suits_float32(components: Components, shifted: bool = False, slack: float = 1) -> bool:
    """Whether float32 can hold the means to a small part of a deviation, and whiten without cancellation.

    If the kernels are ``shifted``, they correct for the rounding of the means, which may then be a whole deviation.
    """
    if isinstance(components.covariance, LowRank):
        return _low_rank_suits_float32(components.means, components.covariance, slack)
    factors, scales = components.covariance.factors, components.covariance.scales
    matrices = components.covariance.scatter.matrices
    sensitivity = np.sqrt(np.einsum("kji,kji->kj", factors, factors)) if matrices else scales
    return (
        lowest(scales) > 1e-12
        and highest(sensitivity) < 1e12
        and highest(np.abs(components.means) * sensitivity) < (2**24 if shifted else 256 * slack)
        and highest(sensitivity / scales) ** 2 < MAGNIFICATION[4] / 2 * slack
    )


@np.errstate(all="ignore")
def common_centre(components: Components, dtype: np.dtype) -> Array | None:
    """Return a point near enough to every mean of a tied model to stand in for them all, if there is one.

    Whitening correlated columns magnifies rounding even in a row's deviation from its own mean. So a centre is also
    accepted if it adds about as much error as that.
    """
    factors, means = components.covariance.factors, components.means
    centre = means.mean(0).astype(dtype).astype(np.float64)
    spreads = (np.abs(means - centre) @ np.abs(factors[0])).max(0)
    if spreads.max() ** 2 < MAGNIFICATION[dtype.itemsize]:
        return centre
    own = np.sqrt(components.covariance.variances[0]) @ np.abs(factors[0])
    return centre if (spreads**2 < MAGNIFICATION[dtype.itemsize] + 4 * own**2).all() else None


@np.errstate(all="ignore")
def resolved(stats: ClusterStats, ridge: Array | float, dtype: np.dtype, n_rows: int, slack: float = 1) -> bool:
    """Whether rounding in ``dtype`` has left every count, and every direction of every covariance, intact."""
    if dtype.itemsize == 4 and stats.counts.min() < 1e-16 * max(n_rows, stats.counts.sum()):
        return False  # a nearly empty component's responsibilities may have been rounded to zero
    counts = stats.form.per_matrix(stats.counts)
    if not stats.form.matrices:
        smallest = stats.scatter + counts * ridge
    else:
        try:
            factorised = ALGEBRA.factorised(Full, stats.form.add_to_diagonal(stats.scatter, counts[..., 0] * ridge))
        except SingularCovariance:
            return False
        smallest = factorised.scales**-2
    return bool((stats.form.diagonal(stats.squares) <= MAGNIFICATION[dtype.itemsize] * slack * smallest).all())


# ---------------------------------------------------------------- routes

CHECKING = 5e4
"""The rough nanoseconds that it takes to prepare and check a pass about a common centre."""


class Route(NamedTuple):
    """The type of the tiles, the density kernels, and the common ``centre`` if those whiten each row once."""

    dtype: np.dtype
    densities: Densities
    centre: Array | None = None

    @property
    def is_careful(self) -> bool:
        """Whether there is no more accurate route."""
        return self.dtype is DOUBLE and self.centre is None

    def runner(self, program: Program, components: Components) -> Runner:
        """Return a runner for a program of this route, with the model loaded."""
        runner = Runner(program)
        self.densities.load(runner, components, self.centre)
        return runner


def _with_noise(densities: Densities, rows: Rows, components: Components) -> Densities:
    return WithNoise(densities, rows.missing) if components.noise else densities


def careful_route(rows: Rows, components: Components) -> Route:
    """Return the route that suits any model: float64 tiles, with each mean subtracted before anything is multiplied."""
    if rows.errors is not None:
        matrices = components.covariance.scatter.matrices or rows.errors.ndim == 3
        return Route(DOUBLE, _with_noise(WithErrors(matrices, rows.missing), rows, components))
    options = DENSITIES[type(components.covariance)]
    return Route(DOUBLE, _with_noise(options.incomplete if rows.missing else options.complete, rows, components))


def fast_route(rows: Rows, components: Components, dtype: np.dtype, checked: bool = False, slack: float = 1) -> Route:
    """Return the cheapest route that suits the model, for results in ``dtype``.

    If the result will be ``checked``, the route must also save more time than that takes. Otherwise it does not depend
    on the number of rows.
    """
    if rows.missing or rows.errors is not None or not rows.modest_weights:
        return careful_route(rows, components)
    (K, d), options = components.means.shape, DENSITIES[type(components.covariance)]
    wanted, dtype = dtype, SINGLE if dtype == SINGLE and suits_float32(components, slack=slack) else DOUBLE
    if components.noise:  # `Whitened` needs the Gaussians' responsibilities to add up to one
        return Route(dtype, _with_noise(options.complete, rows, components))
    worth_checking = not checked or len(rows) * costs.em(d, K, matrices=False) > 4 * CHECKING
    # Shifted kernels do not correct for rounding the rows themselves, which only a pass with slack can afford.
    may_shift = dtype != wanted and worth_checking and (slack > 1 or float_type(rows.X.dtype) == SINGLE)
    if options.shifted and may_shift and suits_float32(components, shifted=True):
        return Route(SINGLE, options.shifted)
    if options.whitened and K >= 3 and d > NARROW:
        saving = len(rows) * (costs.em(d, K, matrices=True) - costs.em(d, K, matrices=False))
        if (saving > CHECKING or not checked) and (centre := common_centre(components, dtype)) is not None:
            return Route(dtype, options.whitened, centre)
    return Route(dtype, options.complete)


def route_key(rows: Rows) -> Hashable:
    """Return all that an unchecked route takes from the rows."""
    return rows.X.dtype, rows.missing, rows.errors is not None and rows.errors.ndim, rows.modest_weights


def pair_route(rows: Rows, components: Components, densities: Densities, dtype: np.dtype, slack: float = 1) -> Route:
    """Return the route of ``densities`` that measure only listed pairs, for results in ``dtype``."""
    single = dtype is SINGLE and rows.modest_weights
    single = single and suits_float32(components, shifted=not densities.matrices, slack=slack)
    return Route(SINGLE if single else DOUBLE, densities)

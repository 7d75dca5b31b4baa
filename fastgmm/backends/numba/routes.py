"""The fast and the careful route through a pass under a model."""

from typing import NamedTuple

import numpy as np

from ...core.mixture import Components
from ...core.rows import DOUBLE, SINGLE, Rows
from ...core.stats import Array
from . import accuracy, costs
from .densities import DENSITIES, NARROW, Densities
from .errors import WithErrors
from .noise import WithNoise
from .program import Program
from .runner import Runner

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

    def runner(self, program: Program, components: Components, n_rows: int) -> Runner:
        """Return a runner for a program of this route, with the model loaded."""
        runner = Runner(program)
        self.densities.load(runner, components, n_rows, self.centre)
        return runner


def _with_noise(densities: Densities, rows: Rows, components: Components) -> Densities:
    return WithNoise(densities, rows.missing) if components.noise else densities


def careful_route(rows: Rows, components: Components) -> Route:
    """Return the route that suits any model: float64 tiles, with each mean subtracted before anything is multiplied."""
    if rows.errors is not None:
        matrices = components.covariance.scatter.matrices or rows.errors.ndim == 3
        return Route(DOUBLE, _with_noise(WithErrors(matrices, rows.missing), rows, components))
    choices = DENSITIES[type(components.covariance)]
    return Route(DOUBLE, _with_noise(choices.incomplete if rows.missing else choices.complete, rows, components))


def fast_route(rows: Rows, components: Components, dtype: np.dtype, checked: bool = False, slack: float = 1) -> Route:
    """Return the cheapest route that suits the model, for results in ``dtype``.

    If the result will be ``checked``, a common centre must also save more time than that takes.
    """
    if rows.missing or rows.errors is not None or not rows.modest_weights:
        return careful_route(rows, components)
    (K, d), choices = components.means.shape, DENSITIES[type(components.covariance)]
    wanted, dtype = dtype, SINGLE if dtype == SINGLE and accuracy.suits_float32(components, slack=slack) else DOUBLE
    if components.noise:  # the other routes take each row's responsibilities to add up to one
        return Route(dtype, _with_noise(choices.complete, rows, components))
    worth_checking = len(rows) * costs.em(d, K, matrices=False) > 4 * CHECKING
    if choices.shifted and dtype != wanted and worth_checking and accuracy.suits_float32(components, shifted=True):
        return Route(SINGLE, choices.shifted)
    if choices.whitened and K >= 3 and d > NARROW:
        saving = len(rows) * (costs.em(d, K, matrices=True) - costs.em(d, K, matrices=False))
        if (saving > CHECKING or not checked) and (centre := accuracy.common_centre(components, dtype)) is not None:
            return Route(dtype, choices.whitened, centre)
    return Route(dtype, choices.complete)


def pair_route(rows: Rows, components: Components, densities: Densities, dtype: np.dtype, slack: float = 1) -> Route:
    """Return the route of ``densities`` that measure only listed pairs, for results in ``dtype``."""
    single = dtype is SINGLE and rows.modest_weights
    single = single and accuracy.suits_float32(components, shifted=not densities.matrices, slack=slack)
    return Route(SINGLE if single else DOUBLE, densities)

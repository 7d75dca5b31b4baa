"""The kernels that give log-densities under each form of covariance, and how a model is loaded for them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ...core.covariance import Covariance, Diagonal, Full, Spherical, Tied
from ...core.mixture import Components
from ...core.stats import Array
from . import costs
from .kernels import density, missing, moments, tiles
from .kernels.declaration import Step
from .kernels.variables import Totals, round_up
from .runner import Runner, contiguous
from .simd import target

NARROW = 4
"""Up to this many columns, kernels are compiled for the exact width."""


def packing(dtype: np.dtype, d: int) -> Step:
    """Return the kernel that transposes a tile."""
    lanes = target.lanes(dtype.itemsize)
    return tiles.pack(fixed_d=d, columns=min(d, lanes)) if d <= NARROW else tiles.pack(fixed_d=0, columns=lanes)


class Densities(ABC):
    """One way to fill ``joint``."""

    matrices: bool  # whether its factors are matrices

    @abstractmethod
    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        """Return the kernels."""

    def load(self, runner: Runner, components: Components, n_rows: int, centre: Array | None) -> None:
        """Give a runner what the kernels read. Its moments will be taken about the means."""
        runner.array("log_weights")[...] = components.log_weights
        runner.array("means")[...] = components.means
        runner.array("diagonals")[...] = components.covariance.scales
        runner.once(density.prepare)

    def cost(self, d: int, K: int) -> float:
        """Return the rough nanoseconds that a row takes in a pass of EM."""
        return costs.em(d, K, self.matrices)


class AxisAligned(Densities):
    """A scale for each column, or one for all if ``spherical``."""

    matrices = False

    def __init__(self, spherical: bool) -> None:
        self.spherical = spherical

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [packing(dtype, d), density.diagonal(spherical=self.spherical or d == 1)]


class Triangular(Densities):
    """Each component multiplies each row by a triangular factor."""

    matrices = True

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [packing(dtype, d), density.triangular(fixed_d=d if d <= NARROW else 0)]

    def load(self, runner: Runner, components: Components, n_rows: int, centre: Array | None) -> None:
        super().load(runner, components, n_rows, centre)
        factors, sizes, state = components.covariance.factors, runner.program.sizes, runner.state
        if sizes.d > 32 and n_rows > 64:  # the kernel runs down columns; for a few rows the copy does not pay
            factors = np.ascontiguousarray(factors.swapaxes(1, 2), sizes.dtype).swapaxes(1, 2)
        if factors.dtype != sizes.dtype or not factors.flags.aligned:
            factors = factors.astype(sizes.dtype)
        runner.lend("factors", factors)
        step, state.term_step, state.output_step = (stride // factors.itemsize for stride in factors.strides)
        state.factor_step = step if len(factors) > 1 else 0


class Whitened(Densities):
    """One shared factor whitens each row once, about a common ``centre``. The components are then unit spheres."""

    matrices = True

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [packing(dtype, d), density.whiten(), density.diagonal(spherical=True)]

    def load(self, runner: Runner, components: Components, n_rows: int, centre: Array | None) -> None:
        assert centre is not None
        super().load(runner, components, n_rows, centre)
        factor = components.covariance.factors[0]
        runner.lend("centre", contiguous(np.vstack([centre, factor.T]), runner.program.sizes.dtype))
        runner.array("means")[...] = (components.means - centre) @ factor
        runner.array("scales")[...] = 1

    def cost(self, d: int, K: int) -> float:
        return costs.em(d, K, matrices=False) + d * d / 25


class Incomplete(Densities):
    """Rows with missing values, one at a time. The kernels that take their moments depend on the form too."""

    def __init__(self, matrices: bool) -> None:
        self.matrices = matrices

    def _kernel(self, for_moments: bool, whole: bool) -> Step:
        if self.matrices:
            return missing.correlated(moments=for_moments)
        return missing.independent(moments=for_moments, matrices=whole)

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [self._kernel(for_moments=False, whole=False), missing.pad()]

    def expected_moments(self, d: int, n_matrices: int, whole: bool) -> tuple[list[Step], Totals]:
        """Return the kernels that take ``n_matrices`` second moments, if any, and the shape of their totals."""
        totals = Totals(round_up(d, target.WIDE), d if self.matrices or whole else 1, n_matrices, whole=whole)
        steps = [moments.list_live(lanes=target.WIDE, listing=True), self._kernel(for_moments=True, whole=whole)]
        return steps if n_matrices else [], totals

    def load(self, runner: Runner, components: Components, n_rows: int, centre: Array | None) -> None:
        super().load(runner, components, n_rows, centre)
        covariance, d, width = components.covariance, runner.program.sizes.d, runner.program.sizes.totals.width

        def lend_padded(name: str, array: Array) -> None:
            padded = np.zeros((*array.shape[:-1], width))
            padded[..., :d] = array
            runner.lend(name, padded)

        lend_padded("factors", covariance.factors)
        if self.matrices:
            lend_padded("precisions", covariance.precisions())
            runner.state.factor_step = d * width if len(covariance.factors) > 1 else 0
        else:
            lend_padded("log_factors", np.log(covariance.factors))

    def cost(self, d: int, K: int) -> float:
        return 20 * super().cost(d, K)


class Choices(NamedTuple):
    """The densities of one form, for ``complete`` and ``incomplete`` rows."""

    complete: Densities
    incomplete: Densities
    whitened: Densities | None = None  # faster for complete rows, if the means are near a common centre


DENSITIES: dict[type[Covariance], Choices] = {
    Full: Choices(Triangular(), Incomplete(matrices=True)),
    Tied: Choices(Triangular(), Incomplete(matrices=True), Whitened()),
    Diagonal: Choices(AxisAligned(spherical=False), Incomplete(matrices=False)),
    Spherical: Choices(AxisAligned(spherical=True), Incomplete(matrices=False)),
}
"""The one place that maps forms of covariance to kernels."""

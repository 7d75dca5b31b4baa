"""The densities and moments of rows that have measurement errors."""

from dataclasses import dataclass

import numpy as np

from ...core.mixture import LOG_2PI, Components
from ...core.rows import DOUBLE
from ...core.stats import Array
from .densities import Densities, Incomplete
from .kernels import errors
from .kernels.declaration import Step
from .kernels.variables import Totals
from .runner import Runner, contiguous


@dataclass(unsafe_hash=True)
class WithErrors(Incomplete):
    """True values that are seen only through errors, or not at all where they are ``missing``.

    Without ``matrices``, the covariances, the errors and the second moments are all diagonal.
    """

    matrices: bool
    missing: bool

    def _step(self, moments: bool) -> Step:
        return (errors.correlated if self.matrices else errors.independent)(moments=moments)

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [errors.pack(triangles=self.matrices, missing=self.missing), self._step(moments=False)]

    def expected_moments(self, d: int, n_matrices: int, whole: bool) -> tuple[list[Step], Totals]:
        assert self.matrices or not whole
        totals = Totals(d, d if self.matrices else 1, n_matrices, whole=whole)
        return [self._step(moments=True)] if n_matrices else [], totals

    def load(self, runner: Runner, components: Components, n_rows: int, centre: Array | None) -> None:
        Densities.load(self, runner, components, n_rows, centre)
        covariance, shape = components.covariance, components.means.shape
        scales, values = np.broadcast_to(covariance.scales, shape), covariance.values
        values = covariance.as_matrices(values, *shape) if self.matrices else np.broadcast_to(values, shape)
        runner.lend("covariances", contiguous(values, DOUBLE))
        runner.lend("inverse_pivots", contiguous(scales**2, DOUBLE))
        runner.lend("absences", contiguous(LOG_2PI / 2 - np.log(scales), DOUBLE))

    def cost(self, d: int, K: int) -> float:
        return K * (3 * d + self.matrices * d**3 / 8)

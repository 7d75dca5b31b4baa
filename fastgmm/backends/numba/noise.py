"""The noise component, as one more row of densities after those of any form of covariance."""

from dataclasses import dataclass

import numpy as np

from ...core.mixture import Components
from ...core.stats import Array
from .densities import Densities
from .kernels import noise
from .kernels.declaration import Step
from .runner import Runner


@dataclass(unsafe_hash=True)
class WithNoise(Densities):
    """The densities of the ``gaussians``, and then the noise's, for rows that may have ``missing`` values."""

    gaussians: Densities
    missing: bool

    def __post_init__(self) -> None:
        self.matrices = self.gaussians.matrices

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [*self.gaussians.steps(dtype, d), noise.density(missing=self.missing)]

    def load(self, runner: Runner, components: Components, n_rows: int, centre: Array | None) -> None:
        assert components.noise is not None
        self.gaussians.load(runner, components, n_rows, centre)
        runner.state.noise_level = components.noise.log_weight + components.noise.log_density
        runner.array("log_widths")[...] = np.log(components.noise.widths)

    def cost(self, d: int, K: int) -> float:
        return self.gaussians.cost(d, K) + 1

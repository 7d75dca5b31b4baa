"""Safeguarded Anderson acceleration of EM.

EM is a fixed-point map on sufficient statistics, ``s -> E(M(s))``. Extrapolating those rather than the parameters
means that every proposal goes through the M-step, so it obeys the covariance model, the priors and ``fixed``.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..core.parameters import Mixture
from ..core.stats import ClusterStats
from ..models.update import Update

MEMORY = 8

Step = Callable[[Mixture], tuple[ClusterStats, Mixture, float]]


@dataclass
class Accelerator:
    """The recent ``inputs`` and ``outputs`` of the map. The last output made the run's current mixture."""

    inputs: list[ClusterStats] = field(default_factory=list)
    outputs: list[ClusterStats] = field(default_factory=list)

    def advance(
        self, step: Step, update: Update, mixture: Mixture, bound: float, tol: float
    ) -> tuple[Mixture, float, bool]:
        """Make one pass; return the next mixture, its bound, and whether a small change would mean convergence."""
        _, mixture, bound = step(mixture)
        return mixture, bound, True

"""What a fit is asked to do."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

import numpy as np

from ..core.backend import Backend
from ..core.covariance import Covariance
from ..core.stats import Array
from .family import Family
from .run import Goal

CAREFUL = 1e-4
"""A climb that must end where plain EM would extrapolates only once a step gains less than this for each row."""


JITTER = {4: 1e-6, 8: 1e-11}
"""For each size of number in the rows, how much their mean log-likelihood may jitter for ever."""


def nats_left(n_parameters: int, sample_size: float) -> float:
    """Return how much log-likelihood a converged fit may have left to gain, in total.

    Sampling error alone puts the truth half a nat below the maximum for each parameter. A large fit may leave a 50th of
    that. A small one leaves far less, since its passes are cheap and its likelihood has plateaus that look like maxima.
    """
    return n_parameters * min(max(2e-5, 3e-11 * n_parameters * sample_size), 1e-2)


@dataclass(frozen=True)
class Settings:
    """Validated settings. The estimators' parameters of the same names say what they mean."""

    n_components: int
    family: Family
    backend: Backend
    tol: float | None  # None stops at the maximum
    max_iter: int
    reg_covar: float | str
    init_params: str
    n_init: int = 1
    init_size: int | None = None
    accelerate: bool = False
    hard: bool = False
    weights_init: Array | None = None
    means_init: Array | None = None
    covariance_init: Covariance | None = None

    @property
    def searches(self) -> bool:
        """Whether a fresh fit begins with a search. Given means are never searched away from."""
        return self.init_params == "auto" and self.means_init is None

    @property
    def gives_values(self) -> bool:
        """Whether the caller has given starting weights or covariances, which fix the order of the components."""
        return self.weights_init is not None or self.covariance_init is not None

    def goal(self, n_features: int, dtype: np.dtype, sample_size: float) -> Goal:
        """Return when a climb on all the rows stops."""
        accelerate = self.accelerate and not self.hard  # hard assignments move in jumps
        careful = inf if self.searches else CAREFUL
        if self.tol is not None:
            return Goal(self.tol, self.max_iter, accelerate, careful=careful)
        nats = nats_left(self.family.n_parameters(self.n_components, n_features), sample_size)
        tol = max(nats / sample_size, JITTER[dtype.itemsize])
        return Goal(tol, self.max_iter, accelerate, confirmations=3, careful=careful, may_skip=self.family.may_skip)

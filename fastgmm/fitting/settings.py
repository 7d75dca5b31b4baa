"""What a fit is asked to do, and what it returns."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ..core.backend import Backend
from ..core.covariance import Covariance
from ..core.mixture import Mixture
from ..core.stats import Array, ClusterStats
from ..models.bayes import Prior, PriorSettings, Variational
from ..models.covariance_models import CovarianceModel
from ..models.m_step import MaximumLikelihood, MStep
from ..models.ridge import choose_ridge


@dataclass(frozen=True)
class Settings:
    """Validated settings. The estimators' parameters of the same names say what they mean."""

    n_components: int
    model: CovarianceModel
    backend: Backend
    tol: float
    max_iter: int
    reg_covar: float | str
    init_params: str
    n_init: int = 1
    init_size: int | None = None
    accelerate: bool = False
    hard: bool = False
    fixed: tuple[str, ...] = ()
    weights_init: Array | None = None
    means_init: Array | None = None
    covariance_init: Covariance | None = None
    prior: PriorSettings | None = None  # makes the fit Bayesian

    def m_step(self, partition: ClusterStats | None, dtype: np.dtype, previous: Result | None = None) -> MStep:
        """Return the M-step. Its ridge and prior are those of the model being continued, or come from ``partition``."""
        if previous and not isinstance(self.reg_covar, str):
            ridge = np.full(len(previous.ridge), float(self.reg_covar))
        elif previous and previous.ridge.all():
            ridge = previous.ridge
        else:
            assert partition is not None
            ridge = choose_ridge(self.reg_covar, partition, dtype)
        if self.prior is None:
            return MaximumLikelihood(self.model, ridge, self.fixed)
        if previous and previous.prior:
            return Variational(self.model, ridge, previous.prior)
        assert partition is not None
        return Variational(self.model, ridge, self.prior.complete(self.model, partition.reduced(self.model.scatter)))


@dataclass
class Result:
    """A fitted model. A later fit can continue from it."""

    mixture: Mixture
    ridge: Array  # (d,); zeros if none has been chosen
    prior: Prior | None = None
    classes: Array | None = None  # the label of each component, if there were labels
    converged: bool = False
    bound: float = -np.inf
    bounds: list[float] = field(default_factory=list)  # the lower bound after each pass
    weight: float = 0.0  # of all the rows that the model rests on
    n_batches: int = 1

"""What a fit is asked to do, and what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..core.backend import Backend
from ..core.covariance import Covariance, SingularCovariance
from ..core.mixture import Mixture
from ..core.runtime import lazy
from ..core.stats import Array, ClusterStats
from ..models import criteria
from ..models.bayes import Prior, PriorSettings, Variational
from ..models.covariance_models import CovarianceModel, LowRankModel
from ..models.held import Held
from ..models.low_rank import likelihood_of
from ..models.m_step import MStep
from ..models.ridge import choose_ridge
from ..models.shrinkage import choose_shrinkage
from .run import Goal, Run, Status, noise_floor

CAREFUL = 1e-4
"""A climb that must end where plain EM would extrapolates only once a step gains less than this for each row."""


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
    model: CovarianceModel
    backend: Backend
    tol: float | None  # None stops at the maximum
    max_iter: int
    reg_covar: float | str
    init_params: str
    n_init: int = 1
    init_size: int | None = None
    accelerate: bool = False
    hard: bool = False
    fixed: tuple[str, ...] = ()
    held: Held = field(default_factory=Held)
    noise: bool | float = False
    weights_init: Array | None = None
    means_init: Array | None = None
    covariance_init: Covariance | None = None
    prior: PriorSettings | None = None  # makes the fit Bayesian
    shrinkage: float | str = 0.0

    @lazy
    def searches(self) -> bool:
        """Whether a fresh fit begins with a search. Given means are never searched away from."""
        return self.init_params == "auto" and self.means_init is None

    @lazy
    def gives_values(self) -> bool:
        """Whether the caller has given starting weights or covariances, which fix the order of the components."""
        return self.weights_init is not None or self.covariance_init is not None

    @lazy
    def _n_parameters(self) -> dict[int, int]:
        return {}  # many small fits share their settings

    def n_parameters(self, n_features: int) -> int:
        """Return the number of parameters, fixed ones included."""
        if n_features not in (known := self._n_parameters):
            known[n_features] = criteria.count_parameters(self.model, self.n_components, n_features, noise=self.noise)
        return known[n_features]

    def goal(self, n_features: int, dtype: np.dtype, sample_size: Callable[[], float]) -> Goal:
        """Return when a climb on all the rows stops."""
        key = n_features, dtype, sample_size() if self.tol is None else 0
        return self._goals.get(key) or self._goals.setdefault(key, self._goal(*key))

    @lazy
    def _goals(self) -> dict[tuple[int, np.dtype, float], Goal]:
        return {}  # likewise

    def _goal(self, n_features: int, dtype: np.dtype, size: float) -> Goal:
        accelerate = self.accelerate and not self.hard  # hard assignments move in jumps
        careful = 0.0 if self.searches else CAREFUL
        if self.tol is not None:
            return Goal(self.tol, self.max_iter, accelerate, careful=careful)
        tol = max(nats_left(self.n_parameters(n_features), size) / size, noise_floor(dtype))
        return Goal(tol, self.max_iter, accelerate, confirmations=3, careful=careful, skip=self.prior is None)

    def _pseudo_rows(self, partition: ClusterStats | None, ridge: Array, previous: Result | None) -> float:
        if not isinstance(self.shrinkage, str):
            return float(self.shrinkage)
        if previous and previous.shrinkage:
            return previous.shrinkage
        if isinstance(self.model, LowRankModel):
            return 0.0  # statistics do not tell, so the fit chooses from the rows of its sample
        assert partition is not None
        return choose_shrinkage(self.model, partition, ridge)

    def likelihood(self, ridge: Array, shrinkage: float = 0.0) -> MStep:
        """Return the M-step of a fit that has no prior."""
        kind = likelihood_of(self.model)
        return kind(self.model, ridge, self.fixed, partial=self.tol is None, held=self.held, shrinkage=shrinkage)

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
            return self.likelihood(ridge, self._pseudo_rows(partition, ridge, previous))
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
    shrinkage: float = 0.0  # in pseudo-rows
    blurred: bool = False  # whether the ridge has risen to the rounding of the data

    @classmethod
    def of(cls, run: Run, classes: Array | None = None) -> Result:
        """Return the model at which a ``run`` stands, or raise `SingularCovariance`."""
        if run.status is Status.SINGULAR:
            raise SingularCovariance
        prior, converged = getattr(run.m_step, "prior", None), run.status is Status.CONVERGED
        bounds = run.skipping.reported(run.bounds)
        result = cls(run.mixture, run.m_step.ridge, prior, classes, converged, run.bound, bounds, run.weight)
        result.shrinkage = getattr(run.m_step, "shrinkage", 0.0)
        result.blurred = getattr(run.m_step, "blurred", False)
        return result

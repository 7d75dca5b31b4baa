"""The variational Bayesian estimator."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import sklearn.mixture

from ..core.parameters import Components
from ..core.stats import Array, ClusterStats
from ..data.arrays import as_parameter
from ..models.bayes import Posterior, Prior, Variational, typical_rows
from ..models.covariance import check_positive_definite
from ..models.update import Update
from .base import CONSTRAINTS, Estimator

PRIORS = ("weight_concentration", "mean_precision", "mean", "degrees_of_freedom", "covariance")


class BayesianGaussianMixture(Estimator, sklearn.mixture.BayesianGaussianMixture):
    """A Gaussian mixture fitted by variational inference, which empties the components that it does not need.

    Parameters
    ----------
    n_components : int, default=1
        The most components that may be used.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float, default=1e-3
        Fitting stops when the lower bound, a sum over rows, changes by less than this.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}, default="dirichlet_process"
    weight_concentration_prior : float, optional
        Lower values favour fewer components. The default is ``1 / n_components``.
    mean_precision_prior : float, optional
        How many rows the prior mean is worth. The default is 1.
    mean_prior : array-like of shape (d,), optional
        The default is the mean of the data.
    degrees_of_freedom_prior : float, optional
        Of the Wishart prior. The default is d.
    covariance_prior : float or array-like, optional
        (d, d) if full or tied, (d,) if diag, a number if spherical. The default is the covariance of the data.

    Attributes
    ----------
    weight_concentration_ : ndarray of shape (K,), or a pair of them for a Dirichlet process
    mean_precision_ : ndarray of shape (K,)
    degrees_of_freedom_ : ndarray of shape (K,), or a number if tied
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, covariance_prior_
        The priors in use.
    prior_reach_ : float
        Components farther than this from ``mean_prior_`` are fill values, and are not drawn to it. Usually infinite.

    Notes
    -----
    Its other parameters are those of `GaussianMixture`, and it has every attribute of that class too.
    """

    _stock = sklearn.mixture.BayesianGaussianMixture
    _parameter_constraints: ClassVar[dict[str, Any]] = {**_stock._parameter_constraints, **CONSTRAINTS}
    _shared_attributes = (
        *Estimator._shared_attributes,
        *("weight_concentration_", "mean_precision_", "degrees_of_freedom_"),
        *(f"{name}_prior_" for name in PRIORS),
    )
    _own_attributes = (*Estimator._own_attributes, "prior_reach_")

    def __init__(
        self,
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
        backend: str = "numba",
        init_size: int | None = None,
        accelerate: bool = False,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs
        self.backend = backend
        self.init_size = init_size
        self.accelerate = accelerate
        self.progress = progress

    @property
    def _stick_breaking(self) -> bool:
        return self.weight_concentration_prior_type == "dirichlet_process"

    def _given(self, n_features: int) -> dict[str, Array]:
        self._given_priors(n_features)  # refuse a bad prior before any work is done
        return {}

    def _given_priors(self, d: int) -> dict[str, Any]:
        given = {name: value for name in PRIORS if (value := getattr(self, f"{name}_prior")) is not None}
        if given.get("degrees_of_freedom", d) <= d - 1:
            raise ValueError(
                f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, "
                f"but got {self.degrees_of_freedom_prior:.3f}."
            )
        if "mean" in given:
            given["mean"] = as_parameter(given["mean"], "means", (d,))
        if "covariance" in given:
            shape = self._model.public_shape(1, d)[self._model.storage != "tied" :]
            values = as_parameter(given["covariance"], f"{self.covariance_type} covariance_prior", shape)
            check_positive_definite(np.atleast_1d(values)[None], f"{self.covariance_type} precision")
            given["covariance"] = values[()]
        return given

    def _set_priors(self, partition: ClusterStats) -> None:
        d, (typical, reach) = partition.means.shape[1], typical_rows(partition)
        count = typical.counts[0]
        covariance = typical.scatter[0] / (count - 1 if count > 1 + 1e-6 else count)
        priors = {
            "weight_concentration": 1 / self.n_components,
            "mean_precision": 1.0,
            "mean": typical.means[0],
            "degrees_of_freedom": d,
            "covariance": covariance.mean() if self._model.storage == "spherical" else covariance,
        }
        for name, value in (priors | self._given_priors(d)).items():
            setattr(self, f"{name}_prior_", value)
        self.prior_reach_ = reach if self.mean_prior is None else np.inf

    def _update(self, ridge: Array, partition: Callable[[], ClusterStats], continuing: bool = False) -> Update:
        if not continuing:
            self._set_priors(partition())
        concentration, precision, mean, dof, covariance = (self._attribute(f"{name}_prior_") for name in PRIORS)
        reach = getattr(self, "prior_reach_", np.inf)
        covariance = np.atleast_1d(covariance)[None]
        prior = Prior(self._stick_breaking, float(concentration), float(precision), mean, float(dof), covariance, reach)
        return Variational(self._model, ridge, prior)

    def _posterior(self, weights: Array, means: Array, covariances: Array, factors: Array) -> Posterior:
        K = len(means)
        concentration = self._attribute("weight_concentration_", (2, K) if self._stick_breaking else (K,))
        dof = self._attribute("degrees_of_freedom_", () if self._model.storage == "tied" else (K,)).reshape(-1)
        return Posterior(
            weights, means, covariances, factors, concentration, self._attribute("mean_precision_", (K,)), dof
        )

    def _mixture(self) -> Posterior:
        plain = super()._mixture()
        return self._posterior(plain.weights, plain.means, plain.covariances, plain.factors)

    def _scoring_posterior(self) -> Posterior:
        """As `_mixture`, but reading neither ``weights_`` nor ``covariances_``."""
        means, factors = self._gaussians()
        return self._posterior(np.empty(0), means, np.empty(0), factors)

    def _components(self) -> Components:
        return self._scoring_posterior().components()

    def _density_components(self) -> Components:
        posterior = self._scoring_posterior()
        return Components(posterior.uncertainty(), posterior.means, posterior.factors)

    def _estimate_log_weights(self, xp: Any = None) -> Array:
        return self._scoring_posterior().expected_log_weights()

    def _store(self, mixture: Posterior, dtype: np.dtype) -> None:
        super()._store(mixture, dtype)
        concentration, dof = mixture.concentration.astype(dtype), mixture.degrees_of_freedom.astype(dtype)
        self.weight_concentration_ = tuple(concentration) if self._stick_breaking else concentration
        self.mean_precision_ = mixture.mean_precision.astype(dtype)
        self.degrees_of_freedom_ = dof[0] if self._model.storage == "tied" else dof

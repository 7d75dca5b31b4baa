"""The attributes that a Bayesian model adds: its posterior and its prior."""

from typing import Any

import numpy as np
import sklearn.mixture

from ...core.covariance import Covariance
from ...core.mixture import Components
from ...core.scatter import Array
from ...fitting.settings import Result
from ...models.bayes import Posterior, Prior
from .view import Attributes

PRIORS = ("weight_concentration", "mean_precision", "mean", "degrees_of_freedom", "covariance")


class BayesianAttributes(Attributes):
    """A view of a `BayesianGaussianMixture`'s attributes."""

    stock = sklearn.mixture.BayesianGaussianMixture
    shared = (
        *Attributes.shared,
        *("weight_concentration_", "mean_precision_", "degrees_of_freedom_"),
        *(f"{name}_prior_" for name in PRIORS),
    )
    own = (*Attributes.own, "prior_reach_")

    def by_component(self) -> tuple[str, ...]:
        return (
            *super().by_component(),
            "mean_precision_",
            *(() if self.model.scatter.pooled else ["degrees_of_freedom_"]),
        )

    @property
    def stick_breaking(self) -> bool:
        """Whether the prior on the weights is a Dirichlet process."""
        return bool(self.estimator.weight_concentration_prior_type == "dirichlet_process")

    def _posterior(self, weights: Array, means: Array, covariance: Covariance) -> Posterior:
        K = len(means)
        concentration = self.array("weight_concentration_", (2, K) if self.stick_breaking else (K,))
        dof = self.array("degrees_of_freedom_", () if self.model.scatter.pooled else (K,)).reshape(-1)
        return Posterior(weights, means, covariance, concentration, self.array("mean_precision_", (K,)), dof)

    def _for_scoring(self) -> Posterior:
        """As `mixture`, but reading neither ``weights_`` nor ``covariances_``."""
        return self._posterior(np.empty(0), *self.gaussians())

    def mixture(self) -> Posterior:
        plain = super().mixture()
        return self._posterior(plain.weights, plain.means, plain.covariance)

    def components(self) -> Components:
        return self._for_scoring().components()

    def densities(self) -> Components:
        posterior = self._for_scoring()
        return Components(posterior.uncertainty(), posterior.means, posterior.covariance)

    def log_weights(self) -> Array:
        return self._for_scoring().expected_log_weights()

    def prior(self) -> Prior | None:
        if not all(hasattr(self.estimator, f"{name}_prior_") for name in PRIORS):
            return None
        concentration, precision, mean, dof, covariance = (self.array(f"{name}_prior_") for name in PRIORS)
        covariance, reach = np.atleast_1d(covariance)[None], getattr(self.estimator, "prior_reach_", np.inf)
        return Prior(self.stick_breaking, float(concentration), float(precision), mean, float(dof), covariance, reach)

    def prior_shape(self, n_features: int) -> tuple[int, ...]:
        """Return the shape of ``covariance_prior``: that of one component's covariance."""
        shape = self.model.form.public_shape(1, n_features)
        return shape if self.model.scatter.pooled else shape[1:]

    def _values(self, result: Result, dtype: np.dtype) -> dict[str, Any]:
        values, posterior, prior = super()._values(result, dtype), result.mixture, result.prior
        assert isinstance(posterior, Posterior) and prior is not None
        dtype = values["means_"].dtype
        concentration, dof = posterior.concentration.astype(dtype), posterior.degrees_of_freedom.astype(dtype)
        return values | {
            "weight_concentration_": tuple(concentration) if self.stick_breaking else concentration,
            "mean_precision_": posterior.mean_precision.astype(dtype),
            "degrees_of_freedom_": dof[0] if self.model.scatter.pooled else dof,
            "weight_concentration_prior_": prior.concentration,
            "mean_precision_prior_": prior.mean_precision,
            "mean_prior_": prior.mean,
            "degrees_of_freedom_prior_": prior.degrees_of_freedom,
            "covariance_prior_": prior.covariance.reshape(self.prior_shape(len(prior.mean)))[()],
            "prior_reach_": prior.reach,
        }

"""The parameters and attributes that a variational Bayesian model adds: its prior and its posterior."""

from typing import Any

import numpy as np
import sklearn.mixture
from scipy.special import digamma, polygamma

from ...core.algebra import Algebra
from ...core.covariance import Covariance
from ...core.mixture import Components
from ...core.scatter import Array
from ...data.arrays import as_parameter
from ...fitting.family import Result
from ...models.covariance_models import positive_definite
from ..gaussian.attributes import Attributes
from .family import Posterior, Prior, Variational

POSTERIOR = ("weight_concentration_", "mean_precision_", "degrees_of_freedom_")
PRIORS = ("weight_concentration", "mean_precision", "mean", "degrees_of_freedom", "covariance")


class VariationalAttributes(Attributes):
    """A view of a `BayesianGaussianMixture`'s attributes."""

    stock = sklearn.mixture.BayesianGaussianMixture
    shared = (*Attributes.shared, *POSTERIOR, *(f"{name}_prior_" for name in PRIORS))
    title, bound_name, has_criteria = "Bayesian Gaussian mixture", "lower bound", False

    @property
    def own(self) -> tuple[str, ...]:
        return *super().own, "prior_reach_"

    @property
    def stick_breaking(self) -> bool:
        """Whether the prior on the weights is a Dirichlet process."""
        return bool(self.estimator.weight_concentration_prior_type == "dirichlet_process")

    def prior_shape(self, n_features: int) -> tuple[int, ...]:
        """Return the shape of ``covariance_prior``: that of one component's covariance."""
        shape = self.model.form.public_shape(1, n_features)
        return shape if self.model.scatter.pooled else shape[1:]

    def settings(self, n_features: int, columns: list[str] | None, warm: bool) -> dict[str, Any]:
        return {}

    def family(self, algebra: Algebra, n_features: int, columns: list[str] | None) -> Variational:
        """It has the parts of the prior that the user gave. The fit takes the others from the data."""
        estimator, d, given = self.estimator, n_features, {}
        if estimator.weight_concentration_prior is not None:
            given["concentration"] = estimator.weight_concentration_prior
        if estimator.mean_precision_prior is not None:
            given["mean_precision"] = estimator.mean_precision_prior
        if (dof := estimator.degrees_of_freedom_prior) is not None:
            if dof <= d - 1:
                raise ValueError(
                    f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, but got {dof:.3f}."
                )
            given["degrees_of_freedom"] = dof
        if estimator.mean_prior is not None:
            given["mean"] = as_parameter(estimator.mean_prior, "means", (d,), columns)
        if estimator.covariance_prior is not None:
            kind = estimator.covariance_type
            values = as_parameter(estimator.covariance_prior, f"{kind} covariance_prior", self.prior_shape(d), columns)
            given["covariance"] = np.atleast_1d(values)[None]
            positive_definite(self.model.form, given["covariance"], f"{kind} precision")
        return Variational(model=self.model, algebra=algebra, stick_breaking=self.stick_breaking, given=given)

    def _posterior(self, weights: Array, means: Array, covariance: Covariance) -> Posterior:
        K = len(means)
        concentration = self.array("weight_concentration_", (2, K) if self.stick_breaking else (K,))
        dof = self.array("degrees_of_freedom_", () if self.model.scatter.pooled else (K,)).reshape(-1)
        return Posterior(weights, means, covariance, concentration, self.array("mean_precision_", (K,)), dof)

    def _for_scoring(self) -> Posterior:
        """Return the posterior without reading ``weights_`` or ``covariances_``, which scoring does not use."""
        return self._posterior(np.empty(0), *self.gaussians())

    def mixture(self) -> Posterior:
        gaussian = super().mixture()
        return self._posterior(gaussian.weights, gaussian.means, gaussian.covariance)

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

    def values(self, result: Result, dtype: np.dtype) -> dict[str, Any]:
        values, posterior, prior = super().values(result, dtype), result.mixture, result.prior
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

    def bound_in_summary(self, bound: float, n_samples: float) -> dict[str, float]:
        return {"lower_bound": bound}  # already a sum over the rows

    def by_component(self) -> tuple[str, ...]:
        degrees = () if self.model.scatter.pooled else ("degrees_of_freedom_",)
        return *super().by_component(), "mean_precision_", *degrees

    def permute(self, order: Array) -> None:
        """A stick-breaking posterior depends on the order, so it is replaced by one that gives the same predictions."""
        concentration = np.asarray(self.estimator.weight_concentration_)
        if self.stick_breaking:
            sticks = _sticks_with(self.log_weights()[order], float(concentration[:, 0].sum()))
            self.estimator.weight_concentration_ = tuple(sticks.astype(self.dtype))
        else:
            self.estimator.weight_concentration_ = concentration[order]
        super().permute(order)

    def check(self) -> None:
        super().check()
        self.check_at_least(prior_reach_=0)
        for name in (*POSTERIOR, *(f"{name}prior_" for name in POSTERIOR)):
            if not np.all(np.greater(getattr(self.estimator, name, 1), 0)):
                raise ValueError(f"{name} must be positive.")
        d = self.means().shape[1]
        for name, shape in (("mean_prior_", (d,)), ("covariance_prior_", self.prior_shape(d))):
            if self.has(name):
                self.array(name, shape)


def _inverse_digamma(y: Array) -> Array:
    """Solve ``digamma(x) = y`` by Newton's method, starting from the nearer of digamma's two asymptotes."""
    x = np.where(y > -2, np.exp(y) + 0.5, -1 / (np.minimum(y, -2) + np.euler_gamma))
    for _ in range(8):
        x = x - (digamma(x) - y) / polygamma(1, x)
    return x


def _sticks_with(expected_log_weights: Array, total: float) -> Array:
    """Return Beta parameters (2, K) that give these expected log weights, and stand for about ``total`` rows.

    They are those of a Dirichlet distribution, for which ``E log w_k = digamma(a_k) - digamma(total)`` in any order.
    It has one more part, for what is left of the stick, and ``total`` is raised until that part is positive.
    """
    for _ in range(1000):
        parts = _inverse_digamma(expected_log_weights + digamma(total))
        if (left := total - parts.sum()) > -1e-13 * total:
            break
        total *= 1.05
    later = np.concatenate([parts[:0:-1].cumsum()[::-1], [0]])
    return np.array([parts, later + max(left, 1e-16 * total)])

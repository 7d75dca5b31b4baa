"""An estimator's constructor parameters, as the settings of a fit."""

from typing import Any

import numpy as np

from ..core.backend import Backend, get_backend
from ..core.stats import Array
from ..data.arrays import as_parameter
from ..data.dataset import Reading
from ..fitting.settings import Settings
from ..models.bayes import PriorSettings
from ..models.covariance_models import CovarianceModel, positive_definite
from .attributes import BayesianAttributes, attributes, view_of
from .conventions import HOOKS, SCORING_HOOKS, overridden
from .fixed import fixed_components, read_fixed


def constructor_parameters(estimator: Any) -> dict[str, Any]:
    """Return our own parameters, whatever a subclass's constructor takes."""
    parameters = {name: getattr(estimator, name) for name in estimator._parameter_constraints}
    if isinstance(parameters.get("fixed"), dict):  # as plain lists, which a file can hold
        parameters["fixed"] = fixed_components(estimator.fixed, estimator.n_components)
    return parameters


def stopping_of(estimator: Any) -> dict[str, Any]:
    """Return ``tol``, ``max_iter`` and ``accelerate``. Where the last two are "auto", they follow from the first."""
    tol, max_iter, accelerate = estimator.tol, estimator.max_iter, estimator.accelerate
    to_maximum = isinstance(tol, str)
    return {
        "tol": None if to_maximum else tol,
        "max_iter": (1000 if to_maximum else 100) if isinstance(max_iter, str) else max_iter,
        "accelerate": to_maximum if isinstance(accelerate, str) else bool(accelerate),
    }


def backend_of(estimator: Any, hooks: tuple[str, ...] = SCORING_HOOKS) -> Backend:
    """Return the estimator's backend, unless a subclass counts on any of these steps, which no backend takes."""
    if hook := overridden(estimator, hooks):
        raise TypeError(
            f"{type(estimator).__name__} overrides {hook}, which fastgmm's fused pass never calls. "
            f"Subclass sklearn.mixture.{view_of(type(estimator)).stock.__name__} instead."
        )
    return get_backend(estimator.backend)


def reading_of(estimator: Any, missing: bool = False, scalars: bool = False) -> Reading:
    """Return how the estimator reads data. With ``missing``, NaN is allowed whatever its setting."""
    return Reading(estimator.n_jobs, missing or getattr(estimator, "missing", None) == "marginalize", scalars)


def read_noise(estimator: Any) -> bool | float:
    """Return whether there is noise, or its density if that was given."""
    return bool(noise) if isinstance(noise := estimator.noise, bool | np.bool_) else float(noise)


def read_weights(values: Any, n_components: int, noise: bool = False) -> Array:
    """Validate a caller's mixing weights. With ``noise``, they must leave it some."""
    weights = as_parameter(values, "weights", (n_components,))
    if weights.min() < 0 or weights.max() > 1:
        raise ValueError(
            "The parameter 'weights' should be in the range [0, 1], "
            f"but got max value {weights.min():.5f}, min value {weights.max():.5f}"
        )
    if noise and not weights.sum() < 1 - 1e-12:
        raise ValueError(f"With noise, the weights must leave it a share, but they add up to {weights.sum():.5f}.")
    if not noise and abs(weights.sum() - 1) > 1e-6:
        raise ValueError(f"The parameter 'weights' should be normalized, but got sum(weights) = {weights.sum():.5f}")
    return weights


def _likelihood_settings(
    estimator: Any, model: CovarianceModel, d: int, columns: list[str] | None, warm: bool
) -> dict[str, Any]:
    K, settings = estimator.n_components, dict[str, Any](hard=estimator.assignment == "hard")
    settings["fixed"], settings["held"] = read_fixed(estimator.fixed, K)
    settings["shrinkage"] = estimator.shrinkage
    settings["noise"] = read_noise(estimator)
    if estimator.weights_init is not None and not warm:
        settings["weights_init"] = read_weights(estimator.weights_init, K, bool(estimator.noise))
    if estimator.means_init is not None:
        settings["means_init"] = as_parameter(estimator.means_init, "means", (K, d), columns)
    if estimator.precisions_init is not None and not warm:
        name = f"{estimator.covariance_type} precision"
        settings["covariance_init"] = model.read(estimator.precisions_init, K, d, name, columns).inverse()
    return settings


def _prior_settings(view: BayesianAttributes, d: int, columns: list[str] | None) -> PriorSettings:
    estimator, given = view.estimator, {}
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
        values = as_parameter(estimator.covariance_prior, f"{kind} covariance_prior", view.prior_shape(d), columns)
        given["covariance"] = np.atleast_1d(values)[None]
        positive_definite(view.model.form, given["covariance"], f"{kind} precision")
    return PriorSettings(view.stick_breaking, given)


def settings_of(estimator: Any, n_features: int, columns: list[str] | None = None, warm: bool = False) -> Settings:
    """Return the settings of a fit to data with these features. A ``warm`` one needs no starting values."""
    view = attributes(estimator)
    if isinstance(view, BayesianAttributes):
        particular: dict[str, Any] = {"prior": _prior_settings(view, n_features, columns)}
    else:
        particular = _likelihood_settings(estimator, view.model, n_features, columns, warm)
    return Settings(
        int(estimator.n_components),
        view.model,
        backend_of(estimator, HOOKS),
        reg_covar=estimator.reg_covar,
        init_params=estimator.init_params,
        n_init=int(estimator.n_init),
        init_size=estimator.init_size and int(estimator.init_size),
        **stopping_of(estimator),
        **particular,
    )

"""The features that do not combine. Every such refusal comes from the one table here, which the manual shows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .fixed import read_fixed

LOW_RANK = 'covariance_type="lowrank"'
MARGINALIZE = 'missing="marginalize"'
NOISE = "noise"
ERRORS = "error_covariance"
BAYESIAN = "BayesianGaussianMixture"
HELD_COVARIANCES = 'fixed={"covariances": [...]}'
ADAPTED_COVARIANCES = 'adapt(update="covariances")'
SHARED = "a covariance_type whose components share a part"


def _holds_some_covariances(model: Any) -> bool:
    fixed = getattr(model, "fixed", None)
    return isinstance(fixed, dict) and bool(read_fixed(fixed, model.n_components)[1].covariances)


SWITCHES: dict[str, Callable[[Any], bool]] = {
    LOW_RANK: lambda model: model.covariance_type == "lowrank",
    MARGINALIZE: lambda model: getattr(model, "missing", None) == "marginalize",
    "precisions_init": lambda model: getattr(model, "precisions_init", None) is not None,
    BAYESIAN: lambda model: hasattr(model, "weight_concentration_prior_type"),
    NOISE: lambda model: bool(getattr(model, "noise", False)),
    HELD_COVARIANCES: _holds_some_covariances,
    SHARED: lambda model: model.covariance_type not in ("full", "diag", "spherical", "VVV", "VVI", "VII"),
    "shrinkage": lambda model: bool(getattr(model, "shrinkage", 0)),
}
"""The features that a constructor parameter turns on. Any other is a method or an argument, which its caller names."""


class Refusal(NamedTuple):
    """Two features, as a user writes them, and why they do not combine or what to do instead."""

    first: str
    second: str
    reason: str


REFUSALS = [
    Refusal(LOW_RANK, MARGINALIZE, "Each pattern of missing values would need K dense matrices. Impute first."),
    Refusal(LOW_RANK, "precisions_init", "Dense matrices do not say what is shared. Use means_init or warm_start."),
    Refusal(NOISE, "to_sklearn", "scikit-learn has no noise component, so its answers would differ."),
    Refusal(NOISE, "tail_probability", "All far rows have one density. Use the last column of predict_proba."),
    *(
        Refusal(NOISE, method, "Only fit estimates the noise. With warm_start, it can begin at a model without any.")
        for method in ("from_labels", "from_stats", "from_parameters")
    ),
    Refusal(LOW_RANK, NOISE, "In many columns no constant density is a rival to a Gaussian."),
    Refusal(LOW_RANK, "partial_fit", "Give fit a function that yields the batches."),
    Refusal(LOW_RANK, "from_labels", "Its estimate takes several passes. Use fit(X, labels=labels)."),
    Refusal(LOW_RANK, "from_stats", "Its estimate takes several passes. Use fit(X, labels=labels)."),
    Refusal(LOW_RANK, "from_parameters", 'Dense matrices do not say what is shared. Use "full".'),
    Refusal(LOW_RANK, ADAPTED_COVARIANCES, "Adapt the weights and means alone."),
    Refusal(LOW_RANK, "bootstrap", "It would keep K dense matrices for every resample."),
    Refusal(
        ERRORS, BAYESIAN, "Its variational update is for exact values. Use GaussianMixture, and select to choose K."
    ),
    Refusal(ERRORS, LOW_RANK, "Each row would need K dense matrices. Use another covariance_type."),
    Refusal(ERRORS, "from_labels", "Deconvolution takes more than one pass. Use fit(X, labels=labels)."),
    Refusal(ERRORS, "impute", "It takes the observed values to be exact. Leave the errors out."),
    Refusal(ERRORS, "tail_probability", "Each row would need draws of its own. Use score_samples."),
    Refusal(ERRORS, "likelihood_ratio_test", "Its simulated rows have no errors. Compare the models with select."),
    Refusal(HELD_COVARIANCES, SHARED, 'Use "full", "diag" or "spherical", or fix the covariances of all components.'),
    Refusal("shrinkage", "partial_fit", "Online EM would shrink the same rows again at every batch. Use fit."),
]


def fitted_features(model: Any) -> list[str]:
    """Return the features that a fitted model has, whatever its parameters have been set to since."""
    return [NOISE] if hasattr(model, "noise_weight_") else []


def check_combinations(model: Any, *used: str) -> None:
    """Raise ValueError if two features do not combine, among the ``model``'s and those that a call has ``used``.

    The model is None before there is one.
    """
    on = {*used, *(feature for feature, is_on in SWITCHES.items() if model is not None and is_on(model))}
    for first, second, reason in REFUSALS:
        if first in on and second in on:
            raise ValueError(f"{first} cannot be combined with {second}. {reason}")

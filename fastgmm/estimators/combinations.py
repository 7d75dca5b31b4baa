"""The features that do not combine. Every such refusal comes from the one table here, which the manual shows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ..data.dataset import Dataset
from ..data.row_columns import with_checked_errors
from ..families.gaussian.attributes import read_fixed

if TYPE_CHECKING:
    from .base import Estimator


LOW_RANK = 'covariance_type="lowrank"'
MARGINALIZE = 'missing="marginalize"'
NOISE = "noise"
ERRORS = "error_covariance"
BAYESIAN = "BayesianGaussianMixture"
TORCH = 'backend="torch"'
HELD_COVARIANCES = 'fixed={"covariances": [...]}'
ADAPTED_COVARIANCES = 'adapt(update="covariances")'
SHARED = "a covariance_type whose components share a part"


def _holds_some_covariances(model: Estimator) -> bool:
    fixed = getattr(model, "fixed", None)
    return isinstance(fixed, dict) and bool(read_fixed(fixed, model.n_components).covariances)


SWITCHES: dict[str, Callable[[Estimator], bool]] = {
    LOW_RANK: lambda model: model.covariance_type == "lowrank",
    MARGINALIZE: lambda model: getattr(model, "missing", None) == "marginalize",
    "precisions_init": lambda model: getattr(model, "precisions_init", None) is not None,
    BAYESIAN: lambda model: hasattr(model, "weight_concentration_prior_type"),
    NOISE: lambda model: bool(getattr(model, "noise", False)),
    HELD_COVARIANCES: _holds_some_covariances,
    SHARED: lambda model: model.covariance_type not in ("full", "diag", "spherical", "VVV", "VVI", "VII"),
    "shrinkage": lambda model: bool(getattr(model, "shrinkage", 0)),
}
"""The features that a constructor parameter turns on. The others are methods and arguments, which callers name."""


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
    *(
        Refusal(TORCH, feature, 'That is the backend of any GPU. Give backend="numba" and device="cpu".')
        for feature in (LOW_RANK, MARGINALIZE, ERRORS)
    ),
    Refusal(HELD_COVARIANCES, SHARED, 'Use "full", "diag" or "spherical", or fix the covariances of all components.'),
    Refusal("shrinkage", "partial_fit", "Online EM would shrink the same rows again at every batch. Use fit."),
]


def fitted_features(model: Estimator) -> list[str]:
    """Return the features that a fitted model has, whatever its parameters have been set to since."""
    return [NOISE] if hasattr(model, "noise_weight_") else []


def check_combinations(model: Estimator | None, *used: str) -> None:
    """Raise ValueError if two features do not combine, among the ``model``'s and those that a call has ``used``.

    Pass None as the ``model`` to check only what was ``used``.
    """
    on = {*used, *(feature for feature, is_on in SWITCHES.items() if model is not None and is_on(model))}
    for first, second, reason in REFUSALS:
        if first in on and second in on:
            raise ValueError(f"{first} cannot be combined with {second}. {reason}")


def check_errors(model: Estimator, data: Dataset) -> None:
    """Refuse measurement errors that the model cannot use, or that are not valid covariances. Takes one pass."""
    if data.has_errors:
        check_combinations(model, ERRORS)
        data.fold(lambda rows: len(with_checked_errors(rows)))


def checking_errors(model: Estimator, data: Dataset, *used: str) -> Dataset:
    """As `check_errors`, for a call that reads the data only once: return data that are checked as they are read."""
    if not data.has_errors:
        return data
    check_combinations(model, ERRORS, *used)
    return data.changed(with_checked_errors)

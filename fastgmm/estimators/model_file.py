"""Save a model's parameters and fitted attributes, and check them when they come back."""

from collections.abc import Sequence
from copy import copy
from numbers import Real
from typing import Any

import numpy as np

from ..core.covariance import Covariance
from ..core.scatter import FULL
from ..storage import archive
from ..storage.upgrades import upgrade_parameters
from .attributes import MATRICES, Attributes, BayesianAttributes, attributes
from .parameters import constructor_parameters

NUMBERS = {
    "lower_bound_": -np.inf,
    "n_iter_": 0,
    "n_samples_seen_": 0,
    "n_batches_": 1,
    "prior_reach_": 0,
    "shrinkage_": 0,
}
"""Scalar attributes, and the least that each may be."""

POSITIVE = ("weight_concentration_", "mean_precision_", "degrees_of_freedom_")


def _check_factors(stated: Covariance, implied: Covariance) -> None:
    """Refuse factors ``U`` unless ``U' covariance U`` is the identity, to well beyond float32's rounding."""
    if not (stated.variances > 0).all():
        raise ValueError("covariances_ must have a positive diagonal.")
    if stated.scatter.matrices and implied.scatter.matrices:
        U = implied.factors
        scales = (np.sqrt(stated.variances)[:, None, :] @ np.abs(U))[:, 0]
        errors = (U.swapaxes(1, 2) @ stated.values @ U - np.eye(U.shape[1])) / FULL.outer(scales, scales)
    else:
        errors = stated.variances * implied.scales**2 - 1
    if not np.abs(errors).max() < 1e-3:
        raise ValueError("covariances_ and precisions_cholesky_ describe different models. Set both, or neither.")


def _check_mixture(view: Attributes) -> None:
    model, mixture = view.estimator, view.mixture()
    K, d = mixture.means.shape
    model._validate_params()
    if model.n_components != K:
        raise ValueError(f"n_components is {model.n_components}, but means_ has {K} rows.")
    if abs(mixture.all_weights.sum() - 1) > 1e-4:
        raise ValueError(f"weights_{' and noise_weight_' if mixture.noise else ''} do not sum to 1.")
    if view.has("covariances_"):
        form, values = view.matrices("covariances_", (K, d))
        _check_factors(form(values), mixture.covariance)
    if view.has("precisions_"):
        view.matrices("precisions_", (K, d))
    if getattr(model, "n_features_in_", d) != d or len(getattr(model, "feature_names_in_", range(d))) != d:
        raise ValueError(f"n_features_in_ or feature_names_in_ disagrees with the {d} columns of means_.")
    if len(getattr(model, "classes_", ())) > K:
        raise ValueError("There are more classes_ than components.")


def _check(view: Attributes) -> None:
    """Refuse a model that could not be scored or continued. Writing checks too, so what is saved will load."""
    _check_mixture(view)
    model, d = view.estimator, view.means().shape[1]
    for name, least in NUMBERS.items():
        if not (isinstance(value := getattr(model, name, least), Real) and float(value) >= least):
            raise ValueError(f"{name} must be a number of at least {least}, got {value!r}.")
    for name in (*POSITIVE, *(f"{name}prior_" for name in POSITIVE)):
        if not np.all(np.greater(getattr(model, name, 1), 0)):
            raise ValueError(f"{name} must be positive.")
    if view.has("reg_covar_") and view.array("reg_covar_", (d,)).min() < 0:
        raise ValueError("reg_covar_ must not be negative.")
    classes = getattr(model, "classes_", ())
    if np.ndim(classes) != 1 or len(set(classes) - {None}) < sum(label is not None for label in classes):
        raise ValueError("classes_ must be a list of distinct labels.")
    if isinstance(view, BayesianAttributes):
        for name, shape in (("mean_prior_", (d,)), ("covariance_prior_", view.prior_shape(d))):
            if view.has(name):
                view.array(name, shape)


def write_model(model: Any, path: archive.PathOrFile) -> None:
    """Write a fitted ``model``."""
    view = attributes(copy(model))  # so that dense matrices made for the file do not stay with the model
    derived = [name for name in MATRICES if view.is_low_rank(name)]
    _check(view)
    parameters = constructor_parameters(model)
    if isinstance(parameters.get("fixed"), set | frozenset):
        parameters["fixed"] = tuple(sorted(parameters["fixed"]))
    fitted = view.public(tuple(name for name in view.shared + view.own if name not in derived))
    archive.write(path, "model", {"estimator": view.stock.__name__, "parameters": parameters, "attributes": fitted})


def read_model(path: archive.PathOrFile, classes: Sequence[type]) -> Any:
    """Read a model that is one of ``classes``."""
    content = archive.read(path, "model")
    with archive.blaming(path, "is inconsistent"):
        kind = {cls.__name__: cls for cls in classes}[content["estimator"]]
        view = attributes(kind(**upgrade_parameters(kind.__name__, content["parameters"])))
        if unknown := set(content["attributes"]) - {*view.shared, *view.own}:
            raise ValueError(f"unknown attributes {sorted(unknown)}")
        view.assign(content["attributes"], view.shared + view.own)
        _check(view)
    return view.estimator

"""Save a model's parameters and fitted attributes, and check them when they come back."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..core.stats import diagonal
from . import archive

NUMBERS = {"lower_bound_": -np.inf, "n_iter_": 0, "n_samples_seen_": 0, "n_batches_": 1, "prior_reach_": 0}
"""Scalar attributes, and the least that each may be."""

POSITIVE = ("weight_concentration_", "mean_precision_", "degrees_of_freedom_")


def _check_factors(covariances: np.ndarray, factors: np.ndarray) -> None:
    """Refuse factors ``U`` unless ``U' covariance U`` is the identity, to well beyond float32's rounding."""
    if covariances.ndim == factors.ndim == 3:
        scales = (np.sqrt(diagonal(covariances))[:, None, :] @ np.abs(factors))[:, 0]
        errors = factors.swapaxes(1, 2) @ covariances @ factors - np.eye(factors.shape[1])
        errors /= scales[:, :, None] * scales[:, None, :]
    else:
        errors = diagonal(covariances) * diagonal(factors) ** 2 - 1
    if not np.abs(errors).max() < 1e-3:
        raise ValueError("covariances_ and precisions_cholesky_ describe different models. Set both, or neither.")


def _check(model: Any) -> None:
    """Refuse a model that could not be scored or continued. Writing checks too, so what is saved will load."""
    model._check_state()
    mixture, attributes = model._mixture(), model._fitted_attributes()
    _check_factors(mixture.covariances, mixture.factors)
    for name, least in NUMBERS.items():
        if not (isinstance(value := attributes.get(name, least), Real) and float(value) >= least):
            raise ValueError(f"{name} must be a number of at least {least}, got {value!r}.")
    for name in (*POSITIVE, *(f"{name}prior_" for name in POSITIVE)):
        if not np.all(np.greater(attributes.get(name, 1), 0)):
            raise ValueError(f"{name} must be positive.")
    if np.any(np.less(attributes.get("reg_covar_", 0), 0)):
        raise ValueError("reg_covar_ must not be negative.")
    if np.ndim(classes := attributes.get("classes_", ())) != 1 or len(set(classes)) < len(classes):
        raise ValueError("classes_ must be a list of distinct labels.")
    d, storage = mixture.means.shape[1], model._model.storage
    shapes = {"mean_prior_": (d,), "covariance_prior_": {"spherical": (), "diag": (d,)}.get(storage, (d, d))}
    for name in shapes.keys() & attributes:
        model._attribute(name, shapes[name])


def write_model(model: Any, path: archive.PathLike) -> None:
    """Write a fitted ``model``."""
    _check(model)
    parameters = {name: getattr(model, name) for name in model._parameter_constraints}
    if isinstance(parameters.get("fixed"), set | frozenset):
        parameters["fixed"] = tuple(sorted(parameters["fixed"]))
    content = {"estimator": model._stock.__name__, "parameters": parameters, "attributes": model._fitted_attributes()}
    archive.write(path, "model", content)


def read_model(path: archive.PathLike, classes: Sequence[type]) -> Any:
    """Read a model that is one of ``classes``."""
    content = archive.read(path, "model")
    with archive.blaming(path, "is inconsistent"):
        model = {cls.__name__: cls for cls in classes}[content["estimator"]](**content["parameters"])
        if strangers := set(content["attributes"]) - {*model._shared_attributes, *model._own_attributes}:
            raise ValueError(f"unknown attributes {sorted(strangers)}")
        vars(model).update(content["attributes"])
        _check(model)
    return model

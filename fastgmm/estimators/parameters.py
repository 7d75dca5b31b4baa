"""Validate an estimator's constructor parameters, and turn them into the `Settings` of a fit."""

from __future__ import annotations

from copy import copy
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils._param_validation import validate_parameter_constraints

from ..core.backend import Backend, NoDevice, backend_name, get_backend
from ..core.device import device_name, device_of, host_values
from ..data.dataset import Dataset, Reading
from ..families.gaussian.attributes import AnyMixture, fixed_components
from ..fitting.settings import Settings
from .attributes import attributes, view_of
from .combinations import ERRORS, TORCH, check_combinations
from .conventions import HOOKS, LIBRARIES, SCORING_HOOKS, overridden

if TYPE_CHECKING:
    from .base import Estimator

STARTING_VALUES = ("weights_init", "means_init", "precisions_init")


def _check_value(caller: str, name: str, value: Any, *constraints: Any) -> None:
    validate_parameter_constraints({name: constraints}, {name: value}, caller)


_check_constant = lru_cache(maxsize=256, typed=True)(_check_value)


def check_parameters(model: AnyMixture) -> None:
    """Validate the constructor parameters as scikit-learn's ``_validate_params`` does.

    That takes a third as long as a small fit, so this skips defaults, and remembers the constants that have passed.
    A user's subclass may have other defaults and constraints, and is checked in full.
    """
    cls = type(model)
    if not cls.__module__.startswith(LIBRARIES):
        validate_parameter_constraints(model._parameter_constraints, model.get_params(deep=False), cls.__name__)
        return
    defaults = cls.__init__.__kwdefaults__
    for name, constraints in model._parameter_constraints.items():
        value = getattr(model, name)
        if (name in defaults and value is defaults[name]) or constraints == "no_validation":
            continue
        if type(value) in (bool, int, float, str):
            _check_constant(cls.__name__, name, value, *constraints)
        elif not (type(value) is np.ndarray and "array-like" in constraints):
            _check_value(cls.__name__, name, value, *constraints)


def without_torch(values: dict[str, Any]) -> dict[str, Any]:
    """Return the ``values`` that need PyTorch or a GPU to load, in forms that do not."""
    plain: dict[str, Any] = {name: host_values(value) for name, value in values.items() if device_of(value)}
    return plain | ({"device": device_name(values["device"])} if "device" in values else {})


def constructor_parameters(estimator: Estimator) -> dict[str, Any]:
    """Return the parameters of our own constructor, to store. ``get_params`` would give those of a subclass's."""
    parameters = {name: getattr(estimator, name) for name in estimator._parameter_constraints}
    parameters |= without_torch(parameters)
    if isinstance(fixed := parameters.get("fixed"), dict):  # a file can hold lists and tuples, but no sets
        parameters["fixed"] = fixed_components(fixed, estimator.n_components)
    elif isinstance(fixed, set | frozenset):
        parameters["fixed"] = tuple(sorted(fixed))
    return parameters


def file_content(estimator: Estimator) -> dict[str, Any]:
    """Return what a model file holds of a fitted estimator."""
    view = attributes(copy(estimator))  # so that dense matrices made for the file do not stay with the model
    view.check()  # as loading does, so that whatever is saved will load
    parameters = constructor_parameters(estimator)
    return {"estimator": view.stock.__name__, "parameters": parameters, "attributes": view.to_save()}


def _backend(estimator: Estimator, data: Dataset | None, hooks: tuple[str, ...]) -> Backend:
    """Return the backend for some data. No backend calls the ``hooks``, so an override of one raises TypeError."""
    if hook := overridden(estimator, hooks):
        raise TypeError(
            f"{type(estimator).__name__} overrides {hook}, which fastgmm's fused pass never calls. "
            f"Subclass sklearn.mixture.{view_of(type(estimator)).stock.__name__} instead."
        )
    device = device_name(estimator.device) or (data.device if data else None)
    backend = get_backend(estimator.backend, device)
    if backend_name(estimator.backend, device) == "torch":
        check_combinations(estimator, TORCH, *([ERRORS] if data and data.has_errors else []))
    return backend


def backend_of(estimator: Estimator, data: Dataset | None = None) -> Backend:
    """Return the backend on which a fitted model answers. One that has lost its GPU or PyTorch answers on the CPU."""
    try:
        return _backend(estimator, data, SCORING_HOOKS)
    except (NoDevice, ImportError):
        return cpu_backend_of(estimator)


def cpu_backend_of(estimator: Estimator) -> Backend:
    """Return the backend for work that is always done on the CPU."""
    return get_backend("numba" if estimator.backend == "torch" else estimator.backend)


def reading_of(estimator: Estimator, missing: bool = False, scalars: bool = False) -> Reading:
    """Return how the estimator reads data. With ``missing``, NaN is allowed whatever its setting."""
    missing = missing or getattr(estimator, "missing", None) == "marginalize"
    return Reading(estimator.n_jobs, missing, scalars, estimator.backend, device_name(estimator.device))


def settings_of(
    estimator: Estimator,
    n_features: int,
    columns: list[str] | None = None,
    warm: bool = False,
    data: Dataset | None = None,
) -> Settings:
    """Return the settings of a fit to data with these features. A ``warm`` one needs no starting values.

    Give the ``data`` if the fit may follow them to a GPU.
    """
    view = attributes(estimator)
    backend = _backend(estimator, data, HOOKS)
    family, of_family = view.family(backend.algebra, n_features, columns), view.settings(n_features, columns, warm)
    tol, max_iter, accelerate = estimator.tol, estimator.max_iter, estimator.accelerate
    to_maximum = isinstance(tol, str)  # the only string that any of the three may be is "auto"
    return Settings(
        int(estimator.n_components),
        family,
        backend,
        tol=None if isinstance(tol, str) else tol,
        max_iter=(1000 if to_maximum else 100) if isinstance(max_iter, str) else max_iter,
        accelerate=to_maximum if isinstance(accelerate, str) else bool(accelerate),
        reg_covar=estimator.reg_covar,
        init_params=estimator.init_params,
        n_init=int(estimator.n_init),
        init_size=estimator.init_size and int(estimator.init_size),
        **of_family,
    )

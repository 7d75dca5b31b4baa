"""Between our estimators and scikit-learn's."""

from copy import copy, deepcopy
from typing import Any

import numpy as np

from ..models.ridge import LARGEST_RIDGE
from .attributes import attributes, view_of
from .conventions import overridden


def share_attributes(source: Any, target: Any) -> None:
    """Give ``target`` the attributes of ``source`` that both libraries have."""
    view = attributes(source)
    attributes(target).assign(view.public(view.shared), view.shared)


def twin_of(stock: Any, cls: type) -> Any:
    """Return an estimator of our class ``cls`` that shares a stock estimator's parameters and attributes."""
    view = view_of(cls)
    twin = cls(**{name: getattr(stock, name) for name in view.stock._parameter_constraints})
    vars(twin).update({name: getattr(stock, name) for name in view.shared if hasattr(stock, name)})
    if isinstance(bound := vars(twin).get("lower_bound_"), np.ndarray):  # from a tied Bayesian model
        twin.lower_bound_ = bound.item()
    return twin


def from_sklearn(model: Any, cls: type) -> Any:
    """Return an independent copy of a stock ``model``, in our class ``cls``."""
    if not isinstance(model, stock := view_of(cls).stock):
        raise TypeError(f"Expected a sklearn.mixture.{stock.__name__}, got {type(model).__name__}.")
    if hook := overridden(model):
        raise TypeError(f"{type(model).__name__} overrides {hook}, which fastgmm's fused pass cannot honour.")
    return deepcopy(model if isinstance(model, cls) else twin_of(model, cls))


def to_sklearn(model: Any) -> Any:
    """Return an independent copy of ``model``, in scikit-learn's class."""
    view = attributes(model)
    parameters = {name: getattr(model, name) for name in view.stock._parameter_constraints}
    parameters["covariance_type"] = view.model.public_form.name
    if isinstance(model.reg_covar, str):
        parameters["reg_covar"] = float(np.min(getattr(model, "reg_covar_", LARGEST_RIDGE)) or LARGEST_RIDGE)
    stock = view.stock()
    automatic = [name for name, value in parameters.items() if isinstance(value, str) and value == "auto"]
    stock.set_params(**{name: value for name, value in parameters.items() if name not in automatic})
    share_attributes(copy(model), stock)
    return deepcopy(stock)

"""Choose some of a model's columns, by name or position, and make a model of them."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ..core.covariance import Full
from ..core.low_rank import LowRank
from ..core.mixture import Mixture
from ..core.stats import Array
from ..fitting.settings import Result
from ..models.covariance_models import SKLEARN_NAMES
from .attributes import attributes
from .conventions import feature_names
from .fitting import Model, blank
from .parameters import read_noise


def column_positions(model: Any, columns: Any) -> np.ndarray:
    """Return the positions of ``columns``, which are names or positions, or one of those."""
    names, n_features = feature_names(model), np.shape(model.means_)[1]
    positions = []
    for column in [columns] if isinstance(columns, str) or np.ndim(columns) == 0 else columns:
        if isinstance(column, str) and column in names:
            if names.count(column) > 1:
                raise ValueError(f"The model has {names.count(column)} columns named {column!r}. Give a position.")
            positions.append(names.index(column))
        elif (
            isinstance(column, int | np.integer) and not isinstance(column, bool) and -n_features <= column < n_features
        ):
            positions.append(int(column) % n_features)
        else:
            known = f"the names {names} or " if names else ""
            raise ValueError(f"The model has no column {column!r}: use {known}positions below {n_features}.")
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"columns must name at least one column, and none twice; got {columns!r}.")
    return np.array(positions)


def by_name(model: Any, values: Any, positions: np.ndarray) -> Any:
    """Put ``values`` that are keyed by column names, as a dict or Series may be, in the order of ``positions``."""
    keys = list(values.keys()) if hasattr(values, "keys") else []
    if not (hasattr(model, "feature_names_in_") and any(isinstance(key, str) for key in keys)):
        return values
    names = list(model.feature_names_in_[positions])
    if absent := [name for name in names if name not in keys]:
        raise ValueError(f"values has no entry for the columns {absent}; it has {keys}.")
    return np.ravel([values[name] for name in names])


def model_of_columns(cls: type[Model], source: Any, mixture: Mixture, columns: Array, random_state: Any) -> Model:
    """Return a ``cls`` of some columns of ``source``. Covariance models that do not survive this become "full"."""
    view = attributes(source)
    params = {name: getattr(source, name) for name in ("n_jobs", "backend", "missing", "reg_covar")}
    params["covariance_type"] = source.covariance_type if view.model.name in SKLEARN_NAMES.values() else "full"
    if mixture.noise:
        params["noise"] = read_noise(source) is True or float(np.exp(mixture.noise.log_density))
    if isinstance(covariance := mixture.covariance, LowRank):
        if (rank := covariance.loadings.shape[1]) < len(columns):
            params |= {"covariance_type": source.covariance_type, "rank": rank}
        else:
            mixture = replace(mixture, covariance=Full(covariance.values))
    model = blank(cls, len(mixture.means), params | {"random_state": random_state})
    classes = np.array(source.classes_) if hasattr(source, "classes_") else None
    names = source.feature_names_in_[columns] if hasattr(source, "feature_names_in_") else None
    attributes(model).write(Result(mixture, np.zeros(len(columns)), classes=classes), view.dtype, names)
    return model


def seed_for(random_state: Any, columns: Array, values: Array) -> Any:
    """Derive a seed from an integer one, so that models conditioned on different values draw different noise."""
    if not isinstance(random_state, Integral):
        return random_state
    entropy = [int(random_state), *columns.tolist(), *values.view(np.uint64).tolist()]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])

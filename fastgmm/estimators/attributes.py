"""Reach an estimator's fitted attributes, which are its only state, through the view that its family provides.

A view reads the attributes as the records that fits and passes take, and writes a fit's result to them. Whatever
differs between families is a method of the view, so no other module here asks which family it has.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ..core.device import device_of, host_values
from ..core.stats import Array
from ..families.gaussian.attributes import AnyMixture, Attributes
from ..families.low_rank.attributes import LowRankAttributes
from ..families.noise.attributes import NoiseAttributes
from ..families.variational.attributes import VariationalAttributes


class LikelihoodAttributes(NoiseAttributes, LowRankAttributes):
    """The view of a `GaussianMixture`.

    ``set_params`` can change the family between a fit and the next call, so that the attributes are of one family and
    the parameters of another. This view therefore has every layer, and each acts only on what it finds.
    """


def view_of(cls: type[AnyMixture]) -> type[Attributes]:
    """Return the kind of view for a class of estimator, ours or scikit-learn's."""
    return VariationalAttributes if issubclass(cls, VariationalAttributes.stock) else LikelihoodAttributes


def attributes(estimator: AnyMixture) -> Attributes:
    """Return the view of an estimator's attributes."""
    return view_of(type(estimator))(estimator)


class DenseOnRead:
    """A matrix attribute that a model may store in a compact form. It is then made dense when first read.

    Python turns to this descriptor only if the instance itself has no attribute of the name.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: AnyMixture | None, owner: type | None = None) -> Any:
        return self if model is None else view_of(type(model)).dense(model, self.name)


def feature_names(model: BaseEstimator) -> list[str]:
    """Return the names of a model's columns. There are none unless it was fitted to named ones."""
    return list(getattr(model, "feature_names_in_", ()))


def column_positions(model: AnyMixture, columns: Any) -> Array:
    """Return the positions of ``columns``, which is a name, a position, or a sequence of those."""
    names, n_features = feature_names(model), np.shape(model.means_)[1]
    positions = []
    columns = host_values(columns).tolist() if device_of(columns) else columns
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


def by_name(model: AnyMixture, values: Any, positions: Array) -> Any:
    """Put ``values`` that are keyed by column names, as a dict or Series may be, in the order of ``positions``."""
    keys = list(values.keys()) if hasattr(values, "keys") else []
    if not (hasattr(model, "feature_names_in_") and any(isinstance(key, str) for key in keys)):
        return values
    names = list(model.feature_names_in_[positions])
    if absent := [name for name in names if name not in keys]:
        raise ValueError(f"values has no entry for the columns {absent}; it has {keys}.")
    return np.ravel([values[name] for name in names])

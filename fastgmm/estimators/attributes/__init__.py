"""The fitted attributes, which are the only state of a model: reading them as records, and writing records to them."""

from typing import Any

from .bayesian import BayesianAttributes
from .dense import DIAGONALS, MATRICES
from .view import Attributes

__all__ = ["DIAGONALS", "MATRICES", "Attributes", "BayesianAttributes", "attributes", "view_of"]


def view_of(cls: type) -> type[Attributes]:
    """Return the kind of view that suits a class of estimator, ours or scikit-learn's."""
    return BayesianAttributes if issubclass(cls, BayesianAttributes.stock) else Attributes


def attributes(estimator: Any) -> Attributes:
    """Return the view of an estimator's attributes."""
    return view_of(type(estimator))(estimator)

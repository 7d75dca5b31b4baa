"""Put the components of a fitted model in another order, such as that of another model."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from ..core.stats import Array
from ..models import matching
from ..models.stick_breaking import sticks_with
from .attributes import DIAGONALS, MATRICES, Attributes, BayesianAttributes, attributes
from .conventions import check_model, feature_names
from .fixed import fixed_components


def match_components(model: Any, other: Any) -> Array:
    """Return the order that lines up the components of ``other`` with those of ``model``.

    Components are paired one to one, by the Kullback-Leibler divergence between them and the ratio of their weights.
    So shapes count as well as means, and the units of the columns do not.

    Parameters
    ----------
    model, other : GaussianMixture or BayesianGaussianMixture
        Fitted to the same columns, with any covariance types. scikit-learn's are accepted too. If ``other`` has more
        components, those without a partner come last.

    Returns
    -------
    ndarray of shape (other.n_components,)
        Component ``order[k]`` of ``other`` is the partner of component ``k`` of ``model``.

    Examples
    --------
    >>> other = model.reorder([2, 0, 1])
    >>> fastgmm.match_components(model, other)
    array([1, 2, 0])
    """
    first, second = (attributes(check_model(each)).mixture() for each in (model, other))
    (K, d), (other_K, other_d) = first.means.shape, second.means.shape
    names, other_names = feature_names(model), feature_names(other)
    if d != other_d or (names and other_names and names != other_names):
        raise ValueError(
            f"The models must have the same columns, but one has {names or d} and the other {other_names or other_d}."
        )
    if other_K < K:
        raise ValueError(f"The second model has {other_K} components, too few to match {K}. Swap the two models.")
    return matching.match(first, second)


def _read_order(order: Any, n_components: int) -> Array:
    array = np.asarray(order)
    if array.dtype.kind not in "iu" or array.ndim != 1 or sorted(array.tolist()) != list(range(n_components)):
        raise ValueError(f"order must hold each of the integers from 0 to {n_components - 1} once, got {order!r}.")
    return array


def _classes(classes: Array, order: Array) -> Array:
    """Components beyond the classes have none. One that comes to stand among them has the class None."""
    last = np.flatnonzero(order < len(classes)).max(initial=-1)
    if last < len(classes):
        return classes[order[: last + 1]]
    labels = [*classes.tolist(), *[None] * len(order)]
    return np.array([labels[k] for k in order[: last + 1]], object)


def _concentration(view: BayesianAttributes, order: Array) -> Any:
    concentration = np.asarray(view.estimator.weight_concentration_)
    if not view.stick_breaking:
        return concentration[order]
    return tuple(sticks_with(view.log_weights()[order], float(concentration[:, 0].sum())).astype(view.dtype))


def _permute(view: Attributes, order: Array) -> None:
    model, state = view.estimator, vars(view.estimator)
    if isinstance(view, BayesianAttributes):
        model.weight_concentration_ = _concentration(view, order)
    for name in view.by_component():
        if state.get(name) is not None:
            state[name] = state[name].iloc[order] if hasattr(state[name], "iloc") else np.asarray(state[name])[order]
    if DIAGONALS in state:
        state[DIAGONALS] |= {name: state[DIAGONALS][name][order] for name in MATRICES}
    if hasattr(model, "classes_"):
        model.classes_ = _classes(np.asarray(model.classes_), order)
    if isinstance(state.get("fixed"), Mapping):
        places, listed = np.argsort(order), fixed_components(model.fixed, len(order))
        model.fixed = {name: sorted(places[held].tolist()) for name, held in listed.items()}


def reordered(model: Any, order: Any) -> Any:
    """Return a copy of ``model`` whose component ``k`` is its component ``order[k]``."""
    n_components = len(attributes(model).mixture().means)
    order, result = _read_order(order, n_components), deepcopy(model)
    if (order != np.arange(n_components)).any():
        _permute(attributes(result), order)
    return result

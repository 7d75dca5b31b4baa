"""Make a new model from a fitted one: of some of its columns, adapted to new rows, or in another order."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..core.blas import one_blas_thread
from ..core.mixture import Mixture
from ..core.stats import Array, ClusterStats
from ..data.arrays import as_parameter
from ..data.conversion import as_numbers, decoded
from ..families.gaussian import family as adaptation
from ..families.gaussian.attributes import FIXABLE, AnyMixture, read_fixed
from ..families.gaussian.family import Gaussian
from ..fitting.family import Result
from ..models import queries
from .attributes import attributes, by_name, column_positions, feature_names
from .combinations import ADAPTED_COVARIANCES, check_combinations
from .conventions import check_model
from .fitting import new_model
from .parameters import backend_of
from .scoring import statistics

if TYPE_CHECKING:
    from .base import Model
    from .gaussian import GaussianMixture

Adaptable = TypeVar("Adaptable", bound="GaussianMixture")


@one_blas_thread()
def marginal(cls: type[Model], model: GaussianMixture, columns: Any) -> Model:
    """Return the model of some ``columns`` alone, as a ``cls``."""
    components, positions = attributes(model).point_estimate(), column_positions(model, columns)
    return _model_of_columns(cls, model, queries.marginal(components, positions), positions, model.random_state)


@one_blas_thread()
def conditional(cls: type[Model], model: GaussianMixture, columns: Any, values: Any) -> Model:
    """Return the model of the other columns, given the ``values`` of some, as a ``cls``."""
    components, positions = attributes(model).point_estimate(), column_positions(model, columns)
    if not (others := np.delete(np.arange(components.means.shape[1]), positions)).size:
        raise ValueError("Conditioning on every column leaves none to model.")
    values = as_parameter(
        np.atleast_1d(as_numbers(by_name(model, values, positions), "values")), "values", positions.shape
    )
    mixture = queries.conditional(components, backend_of(model), positions, values)
    return _model_of_columns(cls, model, mixture, others, _seed_for(model.random_state, positions, values))


def _model_of_columns(
    cls: type[Model], source: GaussianMixture, mixture: Mixture, columns: Array, random_state: Any
) -> Model:
    """Return an estimator for a ``mixture`` on some ``columns`` of ``source``."""
    view = attributes(source)
    params, mixture = view.for_columns(mixture)
    params |= {name: getattr(source, name) for name in ("n_jobs", "backend", "device", "missing", "reg_covar")}
    model = new_model(cls, len(mixture.means), params | {"random_state": random_state})
    classes = np.array(source.classes_) if hasattr(source, "classes_") else None
    names = source.feature_names_in_[columns] if hasattr(source, "feature_names_in_") else None
    ridge = np.array(source.reg_covar_)[columns] if hasattr(source, "reg_covar_") else np.zeros(len(columns))
    attributes(model).write(Result(mixture, ridge, classes=classes), view.dtype, names)
    return model


def _seed_for(random_state: Any, columns: Array, values: Array) -> Any:
    """Derive a seed from an integer one, so that models conditioned on different values draw different numbers."""
    if not isinstance(random_state, Integral):
        return random_state
    entropy = [int(random_state), *columns.tolist(), *values.view(np.uint64).tolist()]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


def adapted(
    model: Adaptable, X: Any, relevance: float, update: Any, sample_weight: Any, error_covariance: Any
) -> Adaptable:
    """Return a copy of the model after MAP adaptation to the rows ``X``, or to their statistics."""
    names = tuple(update) if np.iterable(update) and not isinstance(update, str) else (update,)
    view = attributes(model)
    previous, needs_matrices = view.result(), "covariances" in names and view.model.scatter.matrices
    if not names or not all(name in FIXABLE for name in names):
        raise ValueError(f"update must hold one or more of {FIXABLE}, got {update!r}.")
    if "covariances" in names:
        check_combinations(model, ADAPTED_COVARIANCES)
    if not (isinstance(relevance, Real) and 0 < relevance < np.inf):
        raise ValueError(f"relevance must be a positive number, got {relevance!r}.")
    if not isinstance(stats := X, ClusterStats | Mapping):
        stats = statistics(model, X, sample_weight, None, "full" if needs_matrices else "diag", error_covariance)
    elif sample_weight is not None or error_covariance is not None:
        argument = "error_covariance" if sample_weight is None else "sample_weight"
        raise ValueError(f"{argument} goes with rows. Give it to the statistics method instead.")
    if isinstance(stats, Mapping):
        raise TypeError("adapt makes one model, so it takes no groups or dict. Call it on each group's statistics.")
    _check_statistics(model, stats, needs_matrices)

    held, d = read_fixed(model.fixed, len(previous.mixture.means)), previous.mixture.means.shape[1]
    held = replace(held, fixed=(*held.fixed, *(name for name in FIXABLE if name not in names)))
    family = Gaussian(model=view.model, ridge=np.zeros(d), held=held)
    # The model's covariances hold its ridge and any blur. The rows get the same, so that no blend falls below those.
    ridge = previous.ridge if isinstance(model.reg_covar, str) else np.full(d, model.reg_covar)
    floors = stats.counts[:, None] * (ridge if previous.blur is None else ridge + previous.blur)
    widened = replace(stats, squares=stats.form.add_to_diagonal(stats.squares, floors))
    mixture = adaptation.adapt(family, previous.mixture, widened, relevance)
    history = {"bound": -np.inf, "bounds": [], "weight": stats.counts.sum() + stats.noise, "n_batches": 1}
    new, result = deepcopy((model, replace(previous, mixture=mixture, **history)))
    attributes(new).write(result, view.dtype, feature_names(model) or None)
    return new


def _check_statistics(model: GaussianMixture, stats: ClusterStats, needs_matrices: bool) -> None:
    K, d = np.shape(model.means_)
    if stats.firsts.shape != (K, d) or stats.classes.tolist() != list(range(K)):
        raise ValueError(
            f"The statistics must be of this model's {K} components and {d} columns, as from its statistics method."
        )
    if stats.columns and (names := tuple(feature_names(model))) and stats.columns != names:
        raise ValueError(f"The statistics are of the columns {stats.columns}, but the model's are {names}.")
    if needs_matrices and not stats.form.matrices:
        raise ValueError(f'Adapting {model.covariance_type!r} covariances needs statistics taken with scatter="full".')


def reordered(model: Model, order: Any) -> Model:
    """Return a copy of ``model`` whose component ``k`` is its component ``order[k]``."""
    K, array = len(attributes(model).mixture().means), np.asarray(decoded(order))
    if array.dtype.kind not in "iu" or array.ndim != 1 or sorted(array.tolist()) != list(range(K)):
        raise ValueError(f"order must hold each of the integers from 0 to {K - 1} once, got {order!r}.")
    new = deepcopy(model)
    if (array != np.arange(K)).any():
        attributes(new).permute(array)
    return new


def match_components(model: AnyMixture, other: AnyMixture) -> Array:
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
    return queries.match(first, second)

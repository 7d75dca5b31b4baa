"""Fit an estimator: check the arguments, call the fit, and store its result. A call that fails changes nothing."""

from __future__ import annotations

from contextlib import closing, nullcontext
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.runtime import warn
from ..core.stats import ClusterStats
from ..data.dataset import Dataset
from ..data.sampling import check_frequencies
from ..data.sources import open_data
from ..data.statistics import labelled_stats
from ..fitting.family import Result
from ..fitting.fit import fit, fit_batch, fit_statistics
from ..fitting.progress import Observer, ProgressBar
from ..fitting.settings import Settings
from ..models.covariance_models import rows_needed
from ..storage.archive import PathLike
from ..storage.checkpoint import Checkpoint
from .attributes import attributes, feature_names, view_of
from .combinations import ERRORS, NOISE, check_combinations, check_errors
from .conventions import Verbose, check_columns, random_stream, warn_unconverged
from .parameters import STARTING_VALUES, backend_of, constructor_parameters, reading_of, settings_of
from .remarks import describe_handfuls, handfuls
from .scoring import evaluate

if TYPE_CHECKING:
    from .base import Estimator, Model

FOR_ONE_FIT = (*STARTING_VALUES, "fixed", "warm_start", "verbose", "labels", "checkpoint")
"""The parameters and arguments that have no meaning for many fits of different sizes."""

FEWEST_COLUMNS = 32
"""With fewer columns than this, small components are common and do little harm, so no warning is given."""


def fit_model(
    model: Estimator, X: Any, checkpoint: PathLike | None = None, advise: bool = True, **columns: Any
) -> None:
    """Fit the model. ``columns`` are further values for each row.

    With ``advise``, warn if the rows are too few, or if a handful of them make up a component.
    """
    result, data, names = _fit(model, X, checkpoint, advise, columns)
    attributes(model).write(result, data.dtype, names)


def fit_and_predict(
    model: Estimator, X: Any, checkpoint: PathLike | None = None, advise: bool = True, **columns: Any
) -> Any:
    """Do as `fit_model`, and return each row's likeliest component."""
    result, data, names = _fit(model, X, checkpoint, advise, columns)
    fitted = attributes(copy(model))  # the model itself must not change if the prediction fails
    fitted.write(result, data.dtype, names)
    predicted = evaluate(fitted.estimator, data, fitted.components(), "label")
    attributes(model).assign(vars(fitted.estimator))
    return predicted


def _fit(
    model: Estimator, X: Any, checkpoint: PathLike | None, advise: bool, columns: dict[str, Any]
) -> tuple[Result, Dataset, list[str] | None]:
    """Return the result of a fit, its data, and the names of the features. The model is not changed."""
    model._validate_params()
    previous = warm_start_of(model)
    data, names = training_data(model, bool(previous), X, **columns)
    settings, store = settings_of(model, data.n_features, names, bool(previous), data), None
    if checkpoint is not None:
        kind, parameters = view_of(type(model)).stock.__name__, constructor_parameters(model)
        parameters |= {"max_iter": settings.max_iter, "accelerate": settings.accelerate}  # with "auto" resolved
        store = Checkpoint(checkpoint, kind, parameters, previous.mixture if previous else None)
    observers: list[Observer] = [Verbose(model)] if model.verbose else []
    if model.progress:
        observers.append(bar := ProgressBar(settings.max_iter, 1 if previous else settings.n_init, data.n_rows))
    with closing(bar) if model.progress else nullcontext(), random_stream(model.random_state) as rng:
        result = fit(data, settings, rng, previous, observers, store)
    if settings.max_iter and not result.converged:
        warn_unconverged()
    if advise and (remark := too_few_rows(model, settings, result, data.n_rows)):
        warn(remark)
    if advise and not previous and (members := handfuls(model, result, data)):
        warn(describe_handfuls(model, members))
    return result, data, names


def fit_one_batch(model: Estimator, X: Any, **columns: Any) -> None:
    """Take one step of online EM."""
    model._validate_params()
    check_combinations(model, "partial_fit")
    view, previous = attributes(model), to_continue(model) if hasattr(model, "means_") else None
    data, names = training_data(model, bool(previous), X, **columns)
    settings = settings_of(model, data.n_features, names, bool(previous), data)
    with random_stream(model.random_state) as rng:
        result = fit_batch(data, settings, rng, previous)
    view.write(result, np.result_type(data.dtype, view.dtype) if previous else data.dtype, names)


def to_continue(model: Estimator) -> Result:
    """Return the fitted model as the start of a further fit, or raise ValueError if the parameters contradict it."""
    try:
        previous = attributes(model).result()
        if (K := len(previous.mixture.means)) != model.n_components:
            raise ValueError(f"It has {K} components, but n_components is {model.n_components}.")
    except ValueError as error:
        raise ValueError(f"Cannot continue from the fitted model. {error} Fit with warm_start=False.") from None
    return previous


def warm_start_of(model: Estimator) -> Result | None:
    """Return the fitted model as the start of ``fit``, if ``warm_start`` asks for that."""
    return to_continue(model) if model.warm_start and hasattr(model, "converged_") else None


def training_data(model: Estimator, warm: bool, X: Any, **columns: Any) -> tuple[Dataset, list[str] | None]:
    """Open the data of a fit, and return them with the names that the model's features will have."""
    data = open_data(X, reading_of(model), **columns)
    check_errors(model, data)
    if not warm:
        return data, data.columns
    check_columns(model, data)
    return data, feature_names(model) or None


def template_for(caller: str, cls: type[Model], params: dict[str, Any]) -> Model:
    """Return an estimator with the ``params`` that were given to ``caller``, a function that compares many fits."""
    if refused := [name for name in FOR_ONE_FIT if name in params]:
        raise TypeError(f"{caller} does not take {refused[0]}: it starts and runs many fits in its own way.")
    template = cls(**params)
    template._validate_params()
    if template.max_iter == 0:
        raise ValueError(f"{caller} needs max_iter of at least 1.")
    return template


def data_to_compare_on(caller: str, template: Estimator, X: Any, **columns: Any) -> Dataset:
    """Open the rows that count for ``caller``. Its likelihoods need rows with no labels, whose weights are counts."""
    data = open_data(X, reading_of(template), **columns).counted()
    if data.has_labels:
        raise ValueError(f"{caller} does not take labels, but the source's blocks have them.")
    check_frequencies(data, caller)
    return data


def too_few_rows(model: Estimator, settings: Settings, result: Result, n_rows: int = 0) -> str | None:
    """Return a warning if the rows are too few for a shared matrix, or for most components' own covariances."""
    weights, (K, d), family = result.mixture.weights, result.mixture.means.shape, settings.family
    total = max(result.weight, n_rows)  # sample weights count only if they raise the number of rows
    if d >= FEWEST_COLUMNS and family.can_overfit_shared and total < (needed := rows_needed(d, True)):
        return (
            f"This fit has too few rows for the matrix that its components share, so it will score new rows badly: "
            f'{total:,.0f}, where {d} columns need {needed}. Use fewer columns, or covariance_type="diag".'
        )
    if d < FEWEST_COLUMNS or K == 1 or not family.can_overfit:
        return None
    needed = family.model.fewest_rows(d)
    small = weights * total < needed
    if weights[small].sum() > 0.5:
        advice = attributes(model).overfitting_advice()
        return (
            f"This fit has too few rows for its {family.n_parameters(K, d):,} parameters, so it will score "
            f"new rows badly: {small.sum()} of its {K} components have fewer than the {needed} rows that each needs. "
            f"{advice}"
        )
    return None


def new_model(cls: type[Model], n_components: int, params: dict[str, Any]) -> Model:
    """Return an estimator for the caller to write attributes to. By default ``fit`` will continue from those."""
    if params.get("n_components", n_components) != n_components:
        raise ValueError(f"n_components={params['n_components']} was given, but there are {n_components} components.")
    model = cls(**{"warm_start": True} | params | {"n_components": n_components})
    model._validate_params()
    return model


def from_stats(
    cls: type[Model], stats: ClusterStats, dtype: np.dtype, params: dict[str, Any], n_rows: int = 0
) -> Model:
    """Return the model that one M-step makes of ``stats``."""
    model = new_model(cls, len(stats.classes), params)
    check_combinations(model, "from_stats", *([NOISE] if stats.noise else []))
    settings = settings_of(model, stats.means.shape[1], list(stats.columns) if stats.columns else None)
    if settings.family.model.scatter.matrices and not stats.form.matrices:
        raise ValueError(f'covariance_type={model.covariance_type!r} needs statistics taken with scatter="full".')
    result = fit_statistics(stats, settings, dtype)
    counts_rows = result.weight > len(stats.classes)  # smaller sample weights cannot be numbers of rows
    if counts_rows and (remark := too_few_rows(model, settings, result, n_rows)):
        warn(remark)
    attributes(model).write(result, dtype, stats.columns)
    return model


def from_labels(cls: type[Model], X: Any, labels: Any, sample_weight: Any, params: dict[str, Any]) -> Model:
    """Return the model that has one Gaussian for each class."""
    check_combinations(None, "from_labels", *params.keys() & {ERRORS})
    # `fixed` may list components, so it cannot be checked until the classes have been counted.
    others = {name: value for name, value in params.items() if name != "fixed"}
    template = new_model(cls, params.get("n_components", 1), others)
    check_combinations(template, "from_labels")
    data = open_data(X, replace(reading_of(template, scalars=True), missing=False), sample_weight, labels)
    if not data.has_labels:
        raise ValueError("from_labels needs labels.")
    if getattr(template, "shrinkage", 0):
        check_frequencies(data, "shrinkage")
    stats = labelled_stats(data, backend_of(template, data), attributes(template).model.scatter)
    stats = replace(stats, columns=tuple(data.columns) if data.columns else None)
    return from_stats(cls, stats, data.dtype, params, data.n_rows if data.has_weights else 0)

"""Apply a fitted model to rows: open the data, and make one pass for answers row by row or for totals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_random_state

from ..core.backend import Output, Work
from ..core.device import is_tensor
from ..core.memory import check_size
from ..core.mixture import Components
from ..core.rows import DOUBLE, SINGLE, Rows, float_type
from ..core.scatter import SCATTERS
from ..core.stats import Array, ClusterStats, Summary
from ..data.conversion import as_numbers
from ..data.dataset import Dataset, InMemory
from ..data.frames import is_frame, is_named_series
from ..data.loaded import LoadedData
from ..data.sampling import check_frequencies
from ..data.sources import open_data
from ..data.statistics import grouped_stats
from ..data.stream import overlapped
from ..models.imputation import Imputer
from ..models.queries import Univariate
from ..models.simulation import TailProbability
from .attributes import attributes, column_positions, feature_names
from .combinations import ERRORS, check_combinations, checking_errors, fitted_features
from .conventions import check_columns, check_width, is_original, random_stream
from .parameters import backend_of, cpu_backend_of, reading_of
from .prepared import components_in_place, components_of, point_estimate_of

if TYPE_CHECKING:
    from .base import Estimator

Job = Callable[[Rows], Array]
"""A function that gives the answers for one block of rows."""

N_DRAWS = 100_000
"""The default number of draws from which a tail probability is estimated."""

OUTPUTS: dict[str, Output] = {"predict": "label", "predict_proba": "proba", "score_samples": "score"}
"""The methods whose answers come straight from the backend, with its names for them."""


def open_for(model: Estimator, X: Any, sample_weight: Any = None, missing: bool = False, **columns: Any) -> Dataset:
    """Open and check data for a fitted model. ``columns`` are further values for each row, such as ``groups``.

    With ``missing``, NaN is allowed whatever the model's setting. Labels are dropped unless they are in ``columns``.
    """
    n_features = np.asarray(model.means_).shape[-1]
    if n_features == 1 and hasattr(model, "feature_names_in_") and is_named_series(X):
        X = X.to_frame()
    data = open_data(X, reading_of(model, missing, scalars=n_features == 1), sample_weight, **columns)
    check_columns(model, data, n_features)
    data = checking_errors(model, data)
    return data.without_labels() if columns.get("labels") is None else data


def result_type(model: Estimator, data: Dataset) -> np.dtype:
    """Return the type of the answers: float32 only if the data and the model both are."""
    return float_type(np.asarray(model.means_).dtype) if data.dtype == SINGLE else DOUBLE


def job_for(model: Estimator, data: Dataset, components: Components, output: Output) -> Job:
    """Return the function that gives this ``output`` for a block of the data."""
    backend, dtype = backend_of(model, data), result_type(model, data)
    return lambda rows: backend.load(rows).evaluate(components, output, dtype)


def loaded(model: Estimator, data: Dataset, components: Components) -> LoadedData:
    """Load the data for one pass that takes no moments, and so costs about half as much as one of EM."""
    work = Work(len(components.means), components.covariance.scatter, n_passes=0.5)
    return LoadedData(data, backend_of(model, data), work)


def evaluate(model: Estimator, data: Dataset, components: Components, output: Output) -> Any:
    """Return one `Output` for each row."""
    shape = (components.n_columns,) if output in ("joint", "proba") else ()
    dtype = result_type(model, data)
    rows = loaded(model, data, components)
    return rows.map(
        lambda chunk: chunk.evaluate(components, output, dtype), shape, np.int64 if output == "label" else dtype
    )


def totals(
    model: Estimator,
    X: Any,
    sample_weight: Any,
    error_covariance: Any,
    hard: bool = False,
    criterion: str | None = None,
) -> Summary:
    """Return the total weight and log-likelihood of the rows.

    If ``hard``, each row counts only in its likeliest component.
    ``criterion`` names what the totals are for, if that needs the weights to be frequencies.
    """
    components = components_of(model)
    data = open_for(model, X, sample_weight, error_covariance=error_covariance)
    if criterion:
        check_frequencies(data, criterion)
    if not hard and not is_original(model.score_samples) and isinstance(data, InMemory):
        # scikit-learn's score, bic and aic go through score_samples, so a subclass that overrides it expects a call.
        scores = model.score_samples(X, **{ERRORS: error_covariance} if data.has_errors else {})
        weight = data.rows.weight
        return Summary(
            weight, weight * float(np.average(as_numbers(scores, "scores"), weights=data.rows.weights)), 0, None
        )
    return loaded(model, data.counted(), components).expectation(components, None, hard)


def open_unnamed(model: Estimator, X: Any) -> Dataset:
    """Open data and check only their width. scikit-learn's private methods ignore the names of columns."""
    data = open_data(X, reading_of(model))
    check_width(model, data)
    return data


def predict(model: Estimator, X: Any, output: Output, error_covariance: Any) -> Any:
    """Open ``X``, and return one `Output` for each row."""
    components = (components_in_place if type(X) is np.ndarray or is_frame(X) else components_of)(model)
    return evaluate(model, open_for(model, X, error_covariance=error_covariance), components, output)


def predict_classes(model: Estimator, X: Any, error_covariance: Any) -> Any:
    """Return the label of each row's likeliest component."""
    components = components_of(model)
    if not hasattr(model, "classes_"):
        raise ValueError("This model has no classes_: it was fitted without labels. Use predict.")
    unnamed = components.n_columns - len(model.classes_)
    classes = (
        np.array([*np.asarray(model.classes_).tolist(), *[None] * unnamed]) if unnamed else np.asarray(model.classes_)
    )
    data = open_for(model, X, error_covariance=error_covariance)
    rows, dtype = loaded(model, data, components), result_type(model, data)
    return rows.map(lambda chunk: classes[chunk.evaluate(components, "label", dtype)], (), classes.dtype)


def cluster_columns(model: Estimator, rows: Rows) -> dict[str, Array]:
    """Return the columns that ``annotate`` adds to a block of rows."""
    if rows.errors is not None:
        check_combinations(model, ERRORS)
    components, dtype = components_of(model), result_type(model, data := InMemory(rows))
    block = backend_of(model, data).load(rows)
    clusters, probabilities = split_top(block.evaluate(components, "top", dtype, 1))
    log_densities = block.evaluate(components, "score", dtype)
    return {"cluster": clusters[:, 0], "probability": probabilities[:, 0], "log_density": log_densities}


def imputation_job(
    model: Estimator, X: Any, draw: bool = False, random_state: Any = None, error_covariance: Any = None
) -> tuple[Dataset, Job]:
    """Return the data, and the job that fills their missing values."""
    components = point_estimate_of(model)
    data = checking_errors(model, open_for(model, X, missing=True, error_covariance=error_covariance), "impute")
    seed = int(check_random_state(random_state).randint(2**63, dtype=np.uint64)) if draw else None
    imputer = Imputer(components, cpu_backend_of(model), data.dtype, seed)
    return data, lambda rows: imputer(rows.on_host())


def tail_job(
    model: Estimator, X: Any, n_draws: int = N_DRAWS, random_state: Any = 0, error_covariance: Any = None
) -> tuple[Dataset, Job]:
    """Return the data, and the job that gives their tail probabilities."""
    check_combinations(model, "tail_probability", *fitted_features(model))
    if not isinstance(n_draws, Integral) or n_draws < 1:
        raise ValueError(f"n_draws must be a positive integer, got {n_draws!r}.")
    with random_stream(random_state) as rng:
        seed = rng.randint(2**31 - 1)
    components = point_estimate_of(model)
    data = checking_errors(model, open_for(model, X, error_covariance=error_covariance), "tail_probability")
    job, dtype = TailProbability(components, backend_of(model, data), int(n_draws), seed), result_type(model, data)
    return data, lambda rows: job(rows).astype(dtype)


def top_job(model: Estimator, X: Any, k: int | None = None, error_covariance: Any = None) -> tuple[Dataset, Job, int]:
    """Return the data, the job that ranks each row's ``k`` likeliest components, and ``k``."""
    components = components_of(model)
    k = min(5, components.n_columns) if k is None else k
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= components.n_columns:
        raise ValueError(f"k must be an integer from 1 to the {components.n_columns} components, got {k!r}.")
    data = open_for(model, X, error_covariance=error_covariance)
    backend, dtype = backend_of(model, data), result_type(model, data)
    return data, lambda rows: backend.load(rows).evaluate(components, "top", dtype, int(k)), int(k)


def split_top(ranked: Any) -> tuple[Any, Any]:
    """Split the answers of `top_job`, (n, 2, k), into the components and their probabilities."""
    if is_tensor(ranked):
        return ranked[:, 0].long(), ranked[:, 1].clone()
    return ranked[:, 0].astype(np.int64), ranked[:, 1].copy()


def predict_blocks(model: Estimator, X: Any, method: str, options: dict[str, Any]) -> Iterator[Any]:
    """Check the arguments at once, and return an iterator of the answers of ``method`` for each chunk."""
    if method not in (methods := (*OUTPUTS, "predict_top", "impute", "tail_probability")):
        raise ValueError(f"method must be one of {', '.join(methods)}; got {method!r}.")
    if method == "predict_top":
        data, job, _ = top_job(model, X, **options)
    elif method in OUTPUTS:
        components = components_of(model)
        data = open_for(model, X, error_covariance=options.pop("error_covariance", None))
        job = job_for(model, data, components, OUTPUTS[method], **options)
    else:
        data, job = imputation_job(model, X, **options) if method == "impute" else tail_job(model, X, **options)
    answers = map(data.for_caller, overlapped(job, data.chunks()))
    return map(split_top, answers) if method == "predict_top" else answers


def statistics(
    model: Estimator, X: Any, sample_weight: Any, groups: Any, scatter: str | None, error_covariance: Any
) -> ClusterStats | dict[Any, ClusterStats]:
    """Return the statistics of the rows under the model's responsibilities, or those of each of their ``groups``."""
    view = attributes(model)
    if scatter not in (None, "full", "diag"):
        raise ValueError(f'scatter must be "full", "diag" or None, got {scatter!r}.')
    components, form = components_of(model), SCATTERS[scatter] if scatter else view.default_scatter()
    check_size(len(components.means), components.means.shape[1], form, 1)
    data = open_for(model, X, sample_weight, groups=groups, error_covariance=error_covariance)
    backend, columns = backend_of(model, data), tuple(feature_names(model)) or None
    if "groups" in data.schema.row_columns:
        return grouped_stats(data, backend, components, form, columns)
    stats = LoadedData(data.counted(), backend).statistics(components, form)
    return replace(stats, columns=columns)


def column_distribution(model: Estimator, column: Any) -> tuple[int, Univariate]:
    """Return the position of one column, and its distribution under the model."""
    components = point_estimate_of(model)
    if len(positions := column_positions(model, column)) != 1:
        raise ValueError(f"column must be one column, got {column!r}.")
    return positions[0], Univariate.of(components, positions[0])


def read_column(values: Any, name: str) -> Array:
    """Return the argument of ``cdf`` or ``quantile`` in float64. A frame must have only one column."""
    array = as_numbers(values, name).astype(np.float64)
    if is_frame(values) and array.shape[1] > 1:
        raise ValueError(f"{name} must hold values for one column, but it is a frame of {array.shape[1]} columns.")
    return array

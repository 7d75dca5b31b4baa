"""Open data for a fitted model to judge, and make one pass over them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.backend import Output, get_backend
from ..core.mixture import Components
from ..core.rows import DOUBLE, SINGLE, Rows, float_type
from ..core.stats import Array, Summary
from ..data.arrays import check_total_weight
from ..data.dataset import Dataset, InMemory
from ..data.frames import is_named_series
from ..data.sources import open_data
from ..fitting.sample_size import check_frequencies
from .attributes import attributes
from .combinations import ERRORS
from .conventions import check_columns, is_original
from .errors import checking_errors
from .parameters import backend_of, reading_of

Job = Callable[[Rows], Array]


def open_for(model: Any, X: Any, sample_weight: Any = None, missing: bool = False, **columns: Any) -> Dataset:
    """Open data for a fitted model to judge, and any other ``columns`` that travel with the rows.

    With ``missing``, NaN is allowed whatever the model's setting. Labels that a source brings unasked are ignored.
    """
    n_features = np.asarray(model.means_).shape[-1]
    if n_features == 1 and hasattr(model, "feature_names_in_") and is_named_series(X):
        X = X.to_frame()
    data = open_data(X, reading_of(model, missing, scalars=n_features == 1), sample_weight, **columns)
    check_columns(model, data, n_features)
    data = checking_errors(model, data)
    if data.has_labels and columns.get("labels") is None:
        return data.changed(lambda rows: replace(rows, labels=None))
    return data


def result_type(model: Any, data: Dataset) -> np.dtype:
    """Return the type of the answers: float32 only if the data and the model both are."""
    return float_type(np.asarray(model.means_).dtype) if data.dtype == SINGLE else DOUBLE


def job_for(model: Any, data: Dataset, components: Components, output: Output) -> Job:
    """Return the function that gives this ``output`` for a block of the data."""
    backend, dtype = backend_of(model), result_type(model, data)
    return lambda rows: backend.evaluate(rows, components, output, dtype)


def merged(model: Any, data: Dataset, components: Components) -> Dataset:
    """Merge equal rows if that pays. Densities without their moments are about half of a pass of EM."""
    return data.merging(get_backend(model.backend), len(components.means), components.covariance.scatter, n_passes=0.5)


def evaluate(model: Any, data: Dataset, components: Components, output: Output) -> Any:
    """Return one `Output` for each row."""
    shape = (components.n_columns,) if output in ("joint", "proba") else ()
    dtype = np.int64 if output == "label" else result_type(model, data)
    return merged(model, data, components).map(job_for(model, data, components, output), shape, dtype)


def totals(
    model: Any, X: Any, sample_weight: Any, error_covariance: Any, hard: bool = False, criterion: str | None = None
) -> Summary:
    """Return the totals of a pass that takes no statistics. A ``criterion`` needs weights that are frequencies."""
    components = attributes(model).components()
    data = open_for(model, X, sample_weight, error_covariance=error_covariance)
    if criterion:
        check_frequencies(data, criterion)
    if not hard and not is_original(model.score_samples) and isinstance(data, InMemory):  # honour the override
        weight, scores = (
            data.rows.weight,
            model.score_samples(X, **{ERRORS: error_covariance} if data.has_errors else {}),
        )
        return Summary(weight, weight * float(np.average(scores, weights=data.rows.weights)), 0, None)
    backend = backend_of(model)
    summary = merged(model, data.counted(), components).total(
        lambda rows: backend.expectation(rows, components, None, hard)
    )
    check_total_weight(summary.weight)
    return summary

"""What a fitted estimator can say about data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..core.backend import Output
from ..core.mixture import Components
from ..core.rows import Rows
from ..core.stats import Array, Summary
from ..data.conversion import as_numbers
from ..data.dataset import Dataset, InMemory
from ..data.frames import is_frame, is_named_series, shaped_like
from ..data.sources import open_data
from ..fitting.e_step import EStep, Request
from ..fitting.sample_size import check_frequencies
from ..models import queries
from ..models.imputation import Imputer
from ..models.tails import TailProbability
from ..models.univariate import Univariate
from .attributes import attributes
from .conventions import check_columns, check_width, column_positions, is_original
from .parameters import backend_of, reading_of

Job = Callable[[Rows], Array]

N_DRAWS = 100_000
OUTPUTS: dict[str, Output] = {"predict": "label", "predict_proba": "proba", "score_samples": "score"}


def open_for(model: Any, X: Any, sample_weight: Any = None, missing: bool = False, **columns: Any) -> Dataset:
    """Open data for a fitted model to judge, and any other ``columns`` that travel with the rows.

    With ``missing``, NaN is allowed whatever the model's setting. Labels that a source brings unasked are ignored.
    """
    reading, one_column = reading_of(model), np.shape(model.means_)[-1] == 1
    if one_column and hasattr(model, "feature_names_in_") and is_named_series(X):
        X = X.to_frame()
    data = open_data(
        X, replace(reading, missing=missing or reading.missing, scalars=one_column), sample_weight, **columns
    )
    check_columns(model, data)
    if data.has_labels and columns.get("labels") is None:
        return data.changed(lambda rows: replace(rows, labels=None))
    return data


def _open_unnamed(model: Any, X: Any) -> Dataset:
    data = open_data(X, reading_of(model))
    check_width(model, data)
    return data


def _result_type(model: Any, data: Dataset) -> np.dtype:
    return np.result_type(data.dtype, attributes(model).dtype)


def _job(model: Any, data: Dataset, components: Components, output: Output) -> Job:
    backend, dtype = backend_of(model), _result_type(model, data)
    return lambda rows: backend.evaluate(rows, components, output, dtype)


def _merging(model: Any, data: Dataset, components: Components) -> Dataset:
    """Merge equal rows if that pays. Densities without their moments are about half of a pass of EM."""
    return data.merging(backend_of(model), len(components.means), components.covariance.scatter, n_passes=0.5)


def evaluate(model: Any, data: Dataset, components: Components, output: Output) -> Any:
    """Return one `Output` for each row."""
    shape = (len(components.means),) if output in ("joint", "proba") else ()
    dtype = np.int64 if output == "label" else _result_type(model, data)
    return _merging(model, data, components).map(_job(model, data, components, output), shape, dtype)


def _predict(model: Any, X: Any, output: Output) -> Any:
    components = attributes(model).components()
    return evaluate(model, open_for(model, X), components, output)


def totals(model: Any, X: Any, sample_weight: Any, hard: bool = False, criterion: str | None = None) -> Summary:
    """Return the totals of a pass that takes no statistics. A ``criterion`` needs weights that are frequencies."""
    components, data = attributes(model).components(), open_for(model, X, sample_weight)
    if criterion:
        check_frequencies(data, criterion)
    if not hard and not is_original(model.score_samples) and isinstance(data, InMemory):  # honour the override
        weight, scores = data.rows.weight, model.score_samples(X)
        return Summary(weight, weight * float(np.average(scores, weights=data.rows.weights)), 0, None)
    return EStep(_merging(model, data.counted(), components), backend_of(model), hard).run([Request(components)])[0]


def _imputer(model: Any, X: Any, draw: bool = False, random_state: Any = None) -> tuple[Dataset, Job]:
    components, data = attributes(model).point_estimate(), open_for(model, X, missing=True)
    seed = int(check_random_state(random_state).randint(2**63, dtype=np.uint64)) if draw else None
    return data, Imputer(components, backend_of(model), data.dtype, seed)


def _tails(model: Any, X: Any, n_draws: int = N_DRAWS, random_state: Any = 0) -> tuple[Dataset, Job]:
    if not isinstance(n_draws, Integral) or n_draws < 1:
        raise ValueError(f"n_draws must be a positive integer, got {n_draws!r}.")
    components, seed = attributes(model).point_estimate(), check_random_state(random_state).randint(2**31 - 1)
    job = TailProbability(components, backend_of(model), int(n_draws), seed)
    dtype = _result_type(model, data := open_for(model, X))
    return data, lambda rows: job(rows).astype(dtype)


def column_distribution(model: Any, column: Any) -> tuple[int, Univariate]:
    """Return the position of one column, and its distribution under the model."""
    components = attributes(model).point_estimate()
    if len(positions := column_positions(model, column)) != 1:
        raise ValueError(f"column must be one column, got {column!r}.")
    return positions[0], Univariate.of(components, positions[0])


def _of_one_column(values: Any, name: str) -> Array:
    array = as_numbers(values, name).astype(np.float64)
    if is_frame(values) and array.shape[1] > 1:
        raise ValueError(f"{name} must hold values for one column, but it is a frame of {array.shape[1]} columns.")
    return array


class Scoring:
    """Prediction, scoring and sampling. ``X`` is an array-like of shape (n, d), or (n,) if d is 1, or a source."""

    n_jobs: int | None
    random_state: Any
    weights_: Array
    means_: Array
    classes_: Array
    feature_names_in_: Array

    def predict(self, X: Any) -> Any:
        """Return the index of each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source

        Returns
        -------
        ndarray of shape (n,)
            For a Dask collection, a lazy Dask array, as from every method that answers row by row.
        """
        return _predict(self, X, "label")

    def predict_proba(self, X: Any) -> Any:
        """Return each component's responsibility for each row.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source

        Returns
        -------
        ndarray of shape (n, K)
        """
        return _predict(self, X, "proba")

    def score_samples(self, X: Any) -> Any:
        """Return the log-likelihood of each row.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source

        Returns
        -------
        ndarray of shape (n,)
        """
        return _predict(self, X, "score")

    def predict_classes(self, X: Any) -> Any:
        """Return the label of each row's likeliest component, for a model that was fitted with labels.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source

        Returns
        -------
        ndarray of shape (n,)
            Entries of ``classes_``, or None for a component beyond them.
        """
        components = attributes(self).components()
        if not hasattr(self, "classes_"):
            raise ValueError("This model has no classes_: it was fitted without labels. Use predict.")
        spare = len(components.means) - len(self.classes_)
        classes = (
            np.array([*np.asarray(self.classes_).tolist(), *[None] * spare]) if spare else np.asarray(self.classes_)
        )
        job = _job(self, data := open_for(self, X), components, "label")
        return _merging(self, data, components).map(lambda rows: classes[job(rows)], (), classes.dtype)

    def predict_blocks(self, X: Any, method: str = "predict", **options: Any) -> Iterator[Array]:
        """Answer for a source one stretch of rows at a time, so that the answers need not fit in memory either.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        method : {"predict", "predict_proba", "score_samples", "impute", "tail_probability"}
        **options
            Passed on to `impute` or `tail_probability`.

        Returns
        -------
        iterator of ndarray
            Consecutive pieces of what ``method`` would return. Their lengths need not match the source's blocks.
        """
        if method not in (methods := (*OUTPUTS, "impute", "tail_probability")):
            raise ValueError(f"method must be one of {', '.join(methods)}; got {method!r}.")
        if method in OUTPUTS:
            components = attributes(self).components()
            job = _job(self, data := open_for(self, X), components, OUTPUTS[method], **options)
        else:
            data, job = _imputer(self, X, **options) if method == "impute" else _tails(self, X, **options)
        return map(job, data.chunks())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Frequencies: a weight of 2 is a repeated row.

        Returns
        -------
        float
        """
        summary = totals(self, X, sample_weight)
        return float(summary.log_likelihood / summary.weight)

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> tuple[Array, Array]:
        """Draw rows from the model.

        Parameters
        ----------
        n_samples : int
        random_state : int or RandomState, optional
            The default is the model's own, so a seeded model draws the same rows each time.

        Returns
        -------
        X : ndarray of shape (n_samples, d)
            Grouped by component.
        y : ndarray of shape (n_samples,)
            The component of each row.

        Examples
        --------
        >>> X, y = model.sample(100, random_state=1)
        """
        mixture = attributes(self).to_draw_from()
        if n_samples < 1:
            raise ValueError(f"Invalid value for 'n_samples': {n_samples}. The sampling requires at least one sample.")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        return queries.draw(mixture, n_samples, rng)

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None) -> Any:
        """Fill each NaN with its expected value given the rest of its row, or with a random draw.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        draw : bool, default=False
            Draw each row's missing values from their joint distribution given the others, for multiple imputation.
        random_state : int or RandomState, optional
            Seeds the draws. Without it they differ at each call, whatever the model's own seed.

        Returns
        -------
        ndarray of shape (n, d), or a frame
            A copy, in which observed values are unchanged. A pandas, Polars or PyArrow frame in memory gives one of
            its kind, with its column names and index.

        Examples
        --------
        >>> copies = [model.impute(X, draw=True, random_state=seed) for seed in range(20)]
        """
        data, job = _imputer(self, X, draw, random_state)
        filled = data.map(job, (data.n_features,), data.dtype, offsets=draw)
        return shaped_like(X, filled, data.schema.titles) if isinstance(data, InMemory) else filled

    def cdf(self, x: Any, column: int | str = 0) -> Any:
        """Return the probability that a column is no greater than ``x``: its cumulative distribution function.

        Parameters
        ----------
        x : float or array-like
            NaN gives NaN.
        column : int or str, default=0
            A position or a name.

        Returns
        -------
        float, or ndarray shaped as ``x``

        Examples
        --------
        >>> above_six = 1 - model.cdf(6.0, column=2)
        """
        distribution, values = column_distribution(self, column)[1], _of_one_column(x, "x")
        return distribution.cdf(values.ravel()).reshape(values.shape)[()]

    def quantile(self, p: Any, column: int | str = 0) -> Any:
        """Return the value below which a column falls with probability ``p``: the inverse of `cdf`.

        Parameters
        ----------
        p : float or array-like
            From 0 to 1, which give minus and plus infinity. NaN gives NaN.
        column : int or str, default=0
            A position or a name.

        Returns
        -------
        float, or ndarray shaped as ``p``

        Examples
        --------
        >>> low, median, high = model.quantile([0.025, 0.5, 0.975], column=2)
        """
        distribution, values = column_distribution(self, column)[1], _of_one_column(p, "p")
        if (outside := values[(values < 0) | (values > 1)]).size:
            raise ValueError(f"p must hold probabilities from 0 to 1, but it has {outside[0]}.")
        return distribution.quantile(values.ravel()).reshape(values.shape)[()]

    def tail_probability(self, X: Any, *, n_draws: int = N_DRAWS, random_state: Any = 0) -> Any:
        """Return the chance that a draw from the model has a lower density than each row, on its observed columns.

        Small values mark anomalies, and are comparable between rows that lack different values. The estimate is
        ``(1 + lower draws) / (1 + n_draws)``: never below ``1 / (1 + n_draws)``, and with a standard error of
        ``sqrt(p (1 - p) / n_draws)``.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        n_draws : int, default=100_000
        random_state : int, RandomState or None
            Seeds the draws, which all rows share.

        Returns
        -------
        ndarray of shape (n,)
        """
        data, job = _tails(self, X, n_draws, random_state)
        return data.map(job, (), _result_type(self, data))

    # Scripts call these private methods of scikit-learn's, so they work here too, for every covariance model.

    def _estimate_log_weights(self, xp: Any = None) -> Array:
        return attributes(self).log_weights()

    def _estimate_log_prob(self, X: Any, xp: Any = None) -> Array:
        components = attributes(self).densities()
        return evaluate(self, _open_unnamed(self, X), components, "joint")

    def _estimate_weighted_log_prob(self, X: Any, xp: Any = None) -> Array:
        components = attributes(self).components()
        return evaluate(self, _open_unnamed(self, X), components, "joint")

    def _estimate_log_prob_resp(self, X: Any, xp: Any = None) -> tuple[Array, Array]:
        components, data = attributes(self).components(), _open_unnamed(self, X)
        scores = evaluate(self, data, components, "score")
        return scores, evaluate(self, data, components, "joint") - scores[:, None]

    def _e_step(self, X: Any, xp: Any = None) -> tuple[float, Array]:
        scores, log_resp = self._estimate_log_prob_resp(X)
        return scores.mean(), log_resp

"""The methods by which a fitted estimator predicts, scores and imputes rows."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..core.backend import Output
from ..core.stats import Array
from ..data.dataset import Dataset, InMemory
from ..data.frames import shaped_like
from ..data.sources import open_data
from ..models.imputation import Imputer
from ..models.tails import TailProbability
from .attributes import attributes
from .combinations import check_combinations, fitted_features
from .conventions import check_width
from .errors import checking_errors
from .evaluation import Job, evaluate, job_for, merged, open_for, result_type, totals
from .parameters import backend_of, reading_of

N_DRAWS = 100_000
OUTPUTS: dict[str, Output] = {"predict": "label", "predict_proba": "proba", "score_samples": "score"}


def _open_unnamed(model: Any, X: Any) -> Dataset:
    data = open_data(X, reading_of(model))
    check_width(model, data)
    return data


def _predict(model: Any, X: Any, output: Output, error_covariance: Any) -> Any:
    components = attributes(model).components()
    return evaluate(model, open_for(model, X, error_covariance=error_covariance), components, output)


def _imputer(
    model: Any, X: Any, draw: bool = False, random_state: Any = None, error_covariance: Any = None
) -> tuple[Dataset, Job]:
    components = attributes(model).point_estimate()
    data = checking_errors(model, open_for(model, X, missing=True, error_covariance=error_covariance), "impute")
    seed = int(check_random_state(random_state).randint(2**63, dtype=np.uint64)) if draw else None
    return data, Imputer(components, backend_of(model), data.dtype, seed)


def _tails(
    model: Any, X: Any, n_draws: int = N_DRAWS, random_state: Any = 0, error_covariance: Any = None
) -> tuple[Dataset, Job]:
    check_combinations(model, "tail_probability", *fitted_features(model))
    if not isinstance(n_draws, Integral) or n_draws < 1:
        raise ValueError(f"n_draws must be a positive integer, got {n_draws!r}.")
    components, seed = attributes(model).point_estimate(), check_random_state(random_state).randint(2**31 - 1)
    job = TailProbability(components, backend_of(model), int(n_draws), seed)
    data = checking_errors(model, open_for(model, X, error_covariance=error_covariance), "tail_probability")
    dtype = result_type(model, data)
    return data, lambda rows: job(rows).astype(dtype)


def _ranker(model: Any, X: Any, k: int | None = None, error_covariance: Any = None) -> tuple[Dataset, Job, int]:
    components, backend = attributes(model).components(), backend_of(model)
    k = min(5, components.n_columns) if k is None else k
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= components.n_columns:
        raise ValueError(f"k must be an integer from 1 to the {components.n_columns} components, got {k!r}.")
    data = open_for(model, X, error_covariance=error_covariance)
    dtype = result_type(model, data)
    return data, lambda rows: backend.evaluate(rows, components, "top", dtype, int(k)), int(k)


def _unzip(ranked: Any) -> tuple[Any, Any]:
    return ranked[:, 0].astype(np.int64), ranked[:, 1].copy()


class Scoring:
    """Prediction and scoring. ``X`` is an array-like of shape (n, d), or (n,) if d is 1, or a source."""

    n_jobs: int | None
    random_state: Any
    weights_: Array
    means_: Array
    noise_weight_: float
    noise_bounds_: Array
    classes_: Array
    feature_names_in_: Array

    def predict(self, X: Any, *, error_covariance: Any = None) -> Any:
        """Return the index of each row's likeliest component, or -1 for noise.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        ndarray of shape (n,)
            For a Dask collection, a lazy Dask array, as from every method that answers row by row.

        Examples
        --------
        >>> labels = model.predict(X)
        """
        return _predict(self, X, "label", error_covariance)

    def predict_proba(self, X: Any, *, error_covariance: Any = None) -> Any:
        """Return each component's responsibility for each row.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        ndarray of shape (n, K)
            With noise, (n, K + 1): the last column is the chance that the row is noise.

        Examples
        --------
        >>> uncertainty = 1 - model.predict_proba(X).max(axis=1)
        """
        return _predict(self, X, "proba", error_covariance)

    def predict_top(self, X: Any, k: int | None = None, *, error_covariance: Any = None) -> tuple[Any, Any]:
        """Return each row's ``k`` likeliest components and their responsibilities, with no array of shape (n, K).

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        k : int, optional
            From 1 to the number of components. The default is 5, or all of them if there are fewer.
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        components : ndarray of shape (n, k)
            The likeliest first.
        probabilities : ndarray of shape (n, k)
            Those entries of `predict_proba`, so they add up to 1 or less.

        Examples
        --------
        >>> components, probabilities = model.predict_top(X, 2)
        >>> components.shape
        (150, 2)
        """
        data, job, k = _ranker(self, X, k, error_covariance)
        return _unzip(data.map(job, (2, k), result_type(self, data)))

    def score_samples(self, X: Any, *, error_covariance: Any = None) -> Any:
        """Return the log-likelihood of each row.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> densities = np.exp(model.score_samples(X))
        """
        return _predict(self, X, "score", error_covariance)

    def predict_classes(self, X: Any, *, error_covariance: Any = None) -> Any:
        """Return the label of each row's likeliest component, for a model that was fitted with labels.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        ndarray of shape (n,)
            Entries of ``classes_``, or None for a component beyond them and for noise.

        Examples
        --------
        >>> GaussianMixture.from_labels(X, species).predict_classes(X[[0, 149]])
        array([0, 2])
        """
        components = attributes(self).components()
        if not hasattr(self, "classes_"):
            raise ValueError("This model has no classes_: it was fitted without labels. Use predict.")
        spare = components.n_columns - len(self.classes_)
        classes = (
            np.array([*np.asarray(self.classes_).tolist(), *[None] * spare]) if spare else np.asarray(self.classes_)
        )
        data = open_for(self, X, error_covariance=error_covariance)
        job = job_for(self, data, components, "label")
        return merged(self, data, components).map(lambda rows: classes[job(rows)], (), classes.dtype)

    def predict_blocks(self, X: Any, method: str = "predict", **options: Any) -> Iterator[Any]:
        """Answer for a source one stretch of rows at a time, so that the answers need not fit in memory either.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        method : {"predict", "predict_proba", "predict_top", "score_samples", "impute", "tail_probability"}
        **options
            Passed on to the method, such as ``error_covariance``.

        Returns
        -------
        iterator of ndarray
            Consecutive pieces of what ``method`` would return. Their lengths need not match the source's blocks.

        Examples
        --------
        >>> n_unusual = sum((scores < -5).sum() for scores in model.predict_blocks(X, "score_samples"))
        """
        if method not in (methods := (*OUTPUTS, "predict_top", "impute", "tail_probability")):
            raise ValueError(f"method must be one of {', '.join(methods)}; got {method!r}.")
        if method == "predict_top":
            data, job, _ = _ranker(self, X, **options)
            return map(_unzip, map(job, data.chunks()))
        if method in OUTPUTS:
            components = attributes(self).components()
            data = open_for(self, X, error_covariance=options.pop("error_covariance", None))
            job = job_for(self, data, components, OUTPUTS[method], **options)
        else:
            data, job = _imputer(self, X, **options) if method == "impute" else _tails(self, X, **options)
        return map(job, data.chunks())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, error_covariance: Any = None) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Frequencies: a weight of 2 is a repeated row.
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> held_out = GaussianMixture(2, random_state=0).fit(X[::2]).score(X[1::2])
        """
        summary = totals(self, X, sample_weight, error_covariance)
        return float(summary.log_likelihood / summary.weight)

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None, error_covariance: Any = None) -> Any:
        """Fill each NaN with its expected value given the rest of its row, or with a random draw.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        draw : bool, default=False
            Draw each row's missing values from their joint distribution given the others, for multiple imputation.
        random_state : int or RandomState, optional
            Seeds the draws. Without it they differ at each call, whatever the model's own seed.
        error_covariance : None
            Measurement errors are refused, since the observed values are taken to be exact.

        Returns
        -------
        ndarray of shape (n, d), or a frame
            A copy, in which observed values are unchanged. A pandas, Polars or PyArrow frame in memory gives one of
            its kind, with its column names and index.

        Examples
        --------
        >>> model.impute([[5.0, 3.4, np.nan, 0.2]]).round(1)
        array([[5. , 3.4, 1.4, 0.2]])
        """
        data, job = _imputer(self, X, draw, random_state, error_covariance)
        filled = data.map(job, (data.n_features,), data.dtype, offsets=draw)
        return shaped_like(X, filled, data.schema.titles) if isinstance(data, InMemory) else filled

    def tail_probability(
        self, X: Any, *, n_draws: int = N_DRAWS, random_state: Any = 0, error_covariance: Any = None
    ) -> Any:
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
        error_covariance : None
            Measurement errors are refused. `score_samples` takes them.

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> unusual = model.tail_probability(X) < 0.01
        """
        data, job = _tails(self, X, n_draws, random_state, error_covariance)
        return data.map(job, (), result_type(self, data))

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

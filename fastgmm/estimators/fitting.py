"""Fitting, as both estimators do it: check the arguments, call the fit, and store its result."""

from __future__ import annotations

from contextlib import closing, nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from ..core.rows import DOUBLE
from ..core.scatter import DIAG, FULL
from ..core.stats import ClusterStats
from ..data.dataset import Dataset, Reading
from ..data.sources import open_data
from ..fitting.fit import fit, fit_batch, fit_statistics
from ..fitting.labelled import centre_empty_clusters, labelled_stats
from ..fitting.progress import Observer, ProgressBar
from ..fitting.sample_size import check_frequencies
from ..fitting.settings import Result
from ..storage.archive import PathLike
from ..storage.checkpoint import Checkpoint
from .attributes import DIAGONALS, attributes, view_of
from .combinations import ERRORS, NOISE, check_combinations
from .conventions import (
    Verbose,
    check_columns,
    check_parameters,
    feature_names,
    is_original,
    random_stream,
    warn_unconverged,
)
from .errors import check_errors
from .evaluation import evaluate
from .overfitting import warn_of_too_few_rows
from .parameters import backend_of, constructor_parameters, reading_of, settings_of

Model = TypeVar("Model", bound="Fitting")


def to_continue(model: Fitting) -> Result:
    """Return the fitted model, if the parameters still describe it."""
    try:
        previous = attributes(model).result()
        if (K := len(previous.mixture.means)) != model.n_components:
            raise ValueError(f"It has {K} components, but n_components is {model.n_components}.")
    except ValueError as error:
        raise ValueError(f"Cannot continue from the fitted model. {error} Fit with warm_start=False.") from None
    return previous


def _training_data(model: Fitting, warm: bool, X: Any, **columns: Any) -> tuple[Dataset, list[str] | None]:
    """Open the data of a fit, and return them with the names that the model's features will have."""
    data = open_data(X, reading_of(model), **columns)
    check_errors(model, data)
    if not warm:
        return data, data.columns
    check_columns(model, data)
    return data, feature_names(model) or None


def _fit(model: Fitting, X: Any, checkpoint: PathLike | None, **columns: Any) -> tuple[Result, Dataset, Any]:
    """Return the result of a fit, its data, and the names of the features. The model is not changed."""
    model._validate_params()
    previous = to_continue(model) if model.warm_start and hasattr(model, "converged_") else None
    data, names = _training_data(model, bool(previous), X, **columns)
    settings, store = settings_of(model, data.n_features, names, warm=bool(previous)), None
    if checkpoint is not None:
        kind, parameters = view_of(type(model)).stock.__name__, constructor_parameters(model)
        parameters |= {"max_iter": settings.max_iter, "accelerate": settings.accelerate}  # what "auto" stands for
        store = Checkpoint(checkpoint, kind, parameters, previous.mixture if previous else None)
    observers: list[Observer] = [Verbose(model)] if model.verbose else []
    if model.progress:
        observers.append(bar := ProgressBar(settings.max_iter, 1 if previous else settings.n_init, data.n_rows))
    with closing(bar) if model.progress else nullcontext(), random_stream(model.random_state) as rng:
        result = fit(data, settings, rng, previous, observers, store)
    if settings.max_iter and not result.converged:
        warn_unconverged()
    warn_of_too_few_rows(model, settings, result, data.n_rows)
    return result, data, names


def blank(cls: type[Model], n_components: int, params: dict[str, Any]) -> Model:
    """Return an estimator that will be given its attributes, and that a following ``fit`` will continue from."""
    if params.get("n_components", n_components) != n_components:
        raise ValueError(f"n_components={params['n_components']} was given, but there are {n_components} components.")
    model = cls(**{"warm_start": True} | params | {"n_components": n_components})
    model._validate_params()
    return model


def _from_stats(cls: type[Model], stats: ClusterStats, dtype: np.dtype, params: dict[str, Any]) -> Model:
    model = blank(cls, len(stats.classes), params)
    check_combinations(model, "from_stats", *([NOISE] if stats.noise else []))
    settings = settings_of(model, stats.means.shape[1], list(stats.columns) if stats.columns else None)
    if settings.model.scatter.matrices and not stats.form.matrices:
        raise ValueError(f'covariance_type={model.covariance_type!r} needs statistics taken with scatter="full".')
    result = fit_statistics(stats, settings, dtype)
    if result.weight > len(stats.classes):  # or else the weights are not numbers of rows
        warn_of_too_few_rows(model, settings, result)
    attributes(model).write(result, dtype, stats.columns)
    return model


class Fitting:
    """The methods that estimate a model from data. A failed call changes nothing."""

    n_components: int
    covariance_type: str
    warm_start: bool
    verbose: int
    progress: bool
    n_jobs: int | None
    random_state: Any

    def _validate_params(self) -> None:
        check_parameters(self)
        check_combinations(self)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        error_covariance: Any = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit the model by EM, keeping the best of ``n_init`` initialisations.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
            A source is a memmap, an HDF5 or Zarr array, a PyArrow dataset, a Polars LazyFrame, a Dask collection, or a
            function that returns a fresh iterator of blocks. Each block is rows, or a dict such as
            ``{"X": ..., "sample_weight": ..., "labels": ...}``.
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Frequencies: a weight of 2 is a repeated row. May name a column of ``X``.
        labels : array-like of shape (n,), optional
            Integers or strings that hold rows in their components; None, NaN and -1 mean unknown. Component ``k``
            is the ``k``-th distinct label in sorted order. May name a column, as ``sample_weight`` may.
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as variances (squared error bars) or a covariance matrix. The model is then
            that of the true values: extreme deconvolution. May be a list that names a frame's columns of variances.
        checkpoint : str or path-like, optional
            A file in which to keep progress. If it exists, the fit resumes from it.

        Returns
        -------
        self

        Examples
        --------
        >>> GaussianMixture(3, random_state=0).fit(X).means_.shape
        (3, 4)
        """
        if is_original(self.fit_predict):
            result, data, names = _fit(
                self, X, checkpoint, sample_weight=sample_weight, labels=labels, error_covariance=error_covariance
            )
            attributes(self).write(result, data.dtype, names)
            return self
        extras = {
            "sample_weight": sample_weight,
            "labels": labels,
            "error_covariance": error_covariance,
            "checkpoint": checkpoint,
        }
        # scikit-learn's fit goes through fit_predict, and a subclass that overrides it counts on that.
        self.fit_predict(X, y, **{name: value for name, value in extras.items() if value is not None})
        return self

    def fit_predict(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        error_covariance: Any = None,
        checkpoint: PathLike | None = None,
    ) -> Any:
        """Do `fit`, with the same arguments, and then `predict` on the same rows.

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> GaussianMixture(3, random_state=0).fit_predict(X).shape
        (150,)
        """
        result, data, names = _fit(
            self, X, checkpoint, sample_weight=sample_weight, labels=labels, error_covariance=error_covariance
        )
        fitted = attributes(copy(self))
        fitted.write(result, data.dtype, names)
        predicted = evaluate(fitted.estimator, data, fitted.components(), "label")
        attributes(self).assign(vars(fitted.estimator), (*fitted.shared, *fitted.own, DIAGONALS))
        return predicted

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None, error_covariance: Any = None
    ) -> Self:
        """Take one step of online EM on a batch. The first batch of an unfitted model also initialises it.

        The model's statistics move towards the batch's, by a step that shrinks as more rows are seen; the manual's
        page on large data has the formula. Older batches fade, so batches must be random samples of the data.

        Parameters
        ----------
        X, y, sample_weight, labels, error_covariance
            As for `fit`. ``X`` is the batch, of shape (n, d).

        Returns
        -------
        self

        Examples
        --------
        >>> batches = np.split(np.random.default_rng(0).permutation(X), 2)
        >>> GaussianMixture(2, random_state=0).partial_fit(batches[0]).partial_fit(batches[1]).n_batches_
        2
        """
        self._validate_params()
        check_combinations(self, "partial_fit")
        view, previous = attributes(self), to_continue(self) if hasattr(self, "means_") else None
        data, names = _training_data(
            self, bool(previous), X, sample_weight=sample_weight, labels=labels, error_covariance=error_covariance
        )
        settings = settings_of(self, data.n_features, names, warm=bool(previous))
        with random_stream(self.random_state) as rng:
            result = fit_batch(data, settings, rng, previous)
        view.write(result, np.result_type(data.dtype, view.dtype) if previous else data.dtype, names)
        return self

    @classmethod
    def from_stats(cls, stats: ClusterStats, **params: Any) -> Self:
        """Return the model that one M-step makes of ``stats``; with ``reg_covar=0``, the maximum-likelihood one.

        Parameters
        ----------
        stats : ClusterStats
        **params
            Constructor parameters.

        Returns
        -------
        A fitted estimator with ``warm_start=True``, so that a following `fit` runs EM from it.

        Examples
        --------
        >>> GaussianMixture.from_stats(fastgmm.cluster_stats(X, species)).covariances_.shape
        (3, 4, 4)
        """
        if not isinstance(stats, ClusterStats):
            raise TypeError(f"stats must come from fastgmm.cluster_stats, got a {type(stats).__name__}.")
        return _from_stats(cls, stats, DOUBLE, params)

    @classmethod
    def from_labels(cls, X: Any, labels: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Estimate one Gaussian for each class, in one pass.

        Parameters
        ----------
        X, labels, sample_weight : array-like of shapes (n, d), (n,) and (n,)
            As for `fastgmm.cluster_stats`.
        **params
            Constructor parameters.

        Returns
        -------
        A fitted estimator, as from `from_stats`. Component ``k`` belongs to ``classes_[k]``.

        Examples
        --------
        >>> GaussianMixture.from_labels(X, species).classes_
        array([0, 1, 2])
        """
        check_combinations(None, "from_labels", *params.keys() & {ERRORS})
        unnumbered = {name: value for name, value in params.items() if name != "fixed"}  # the classes are not yet known
        template = blank(cls, params.get("n_components", 1), unnumbered)
        check_combinations(template, "from_labels")
        data = open_data(X, Reading(template.n_jobs, scalars=True), sample_weight, labels)
        if not data.has_labels:
            raise ValueError("from_labels needs labels.")
        if getattr(template, "shrinkage", 0):
            check_frequencies(data, "shrinkage")
        stats = labelled_stats(
            data, backend_of(template), FULL if attributes(template).model.scatter.matrices else DIAG
        )
        stats = replace(centre_empty_clusters(stats), columns=tuple(data.columns) if data.columns else None)
        return _from_stats(cls, stats, data.dtype, params)

"""Fitting, as both estimators do it. They differ only in their M-step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from ..core.backend import BACKENDS, check_size
from ..core.parameters import Mixture, SingularCovariance
from ..core.stats import Array, ClusterStats, Scatter, convert
from ..data.arrays import check_shape, check_total_weight
from ..data.dataset import Dataset, Reading
from ..data.labels import as_classes, encode, encode_as
from ..data.sources import open_data
from ..fitting.acceleration import Accelerator
from ..fitting.em import Observer, Run, Search, climb, restart
from ..fitting.passes import Passes, labelled_stats, settle_empty
from ..fitting.starts import Start, Starts
from ..functions import LABELS_FIRST
from ..models.ridge import choose_ridge
from ..models.update import Stepwise, Update
from ..storage.archive import PathLike
from ..storage.checkpoint import Checkpoint
from .conventions import check_columns, check_parameters, is_original, random_stream, warn_unconverged
from .reporting import ProgressBar, Verbose
from .scoring import Scoring

CONSTRAINTS = {
    "reg_covar": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
    "n_jobs": [Integral, None],
    "backend": [StrOptions(set(BACKENDS))],
    "init_size": [Interval(Integral, 1, None, closed="left"), None],
    "accelerate": ["boolean"],
    "progress": ["boolean"],
}


class Estimator(Scoring):
    """A fit works on a shallow copy and hands its attributes over at the end, so a failed call changes nothing."""

    _parameter_constraints: ClassVar[dict[str, Any]]
    n_components: int
    tol: float
    max_iter: int
    n_init: int
    init_params: str
    warm_start: bool
    verbose: int
    init_size: int | None
    accelerate: bool
    progress: bool

    # ------------------------------------------------------------ what the two estimators supply

    def _update(self, ridge: Array, partition: Callable[[], ClusterStats], continuing: bool = False) -> Update:
        """Return the M-step. A ``continuing`` one keeps what it took from earlier data."""
        raise NotImplementedError

    def _given(self, n_features: int) -> dict[str, Array]:
        """Return the fields of the starting mixture that the caller has set."""
        return {}

    @property
    def _hard(self) -> bool:
        return False

    # ------------------------------------------------------------ the flow

    def _validate_params(self) -> None:
        check_parameters(self)

    def _ridge(self, partition: Callable[[], ClusterStats], data: Dataset, warm: bool) -> Array:
        """Choose the ridge, unless the model being continued has fixed it."""
        if warm and not isinstance(self.reg_covar, str):
            return np.full(data.n_features, float(self.reg_covar))
        if warm and np.all(getattr(self, "reg_covar_", 0)):
            return self._attribute("reg_covar_", (data.n_features,))
        return choose_ridge(self.reg_covar, partition(), data.dtype)

    def _first_mixture(self, start: Start, update: Update, given: dict[str, Array]) -> Mixture:
        try:
            mixture = update.maximise(start.stats, None)
        except SingularCovariance:
            if "factors" in given:  # the partition's covariances are not wanted anyway
                weights = np.maximum(start.stats.counts / start.stats.counts.sum(), np.finfo(float).tiny)
                return Mixture(**{"weights": weights, "means": start.stats.means} | given)
            mixture = update.maximise(start.partition, None)  # single rows have no covariance without a ridge
        return replace(mixture, **given) if given else mixture

    def _with_codes(self, data: Dataset, warm: bool) -> Dataset:
        """Set ``classes_``, and return the data with each label replaced by its component."""
        if not warm:
            vars(self).pop("classes_", None)
        if not data.has_labels:
            return data
        if not hasattr(self, "classes_"):
            found = data.fold(lambda rows: encode(np.asarray(rows.labels), minus_one_unknown=True)[0].tolist())
            if not found:
                return data.changed(lambda rows: replace(rows, labels=None))
            if warm and getattr(self, "n_iter_", 0) > 0:
                raise ValueError(
                    "Cannot continue with labels: this model was fitted without them, so its components stand for no "
                    "classes. Give labels of every class from the first batch on, or fit with warm_start=False."
                )
            self.classes_ = as_classes(found)
        if len(classes := self.classes_) > self.n_components:
            raise ValueError(
                f"labels has {len(classes)} classes, but n_components is {self.n_components}. "
                f"They are {np.array2string(np.asarray(classes), threshold=20)}; None, NaN and -1 mean unknown."
            )
        return data.changed(lambda rows: replace(rows, labels=encode_as(np.asarray(rows.labels), classes)))

    def _resumable(self) -> Mixture:
        """Return the current model, if the parameters still describe it."""
        try:
            mixture = self._mixture()
            if len(mixture.means) != self.n_components:
                raise ValueError(f"It has {len(mixture.means)} components, but n_components is {self.n_components}.")
        except ValueError as error:
            raise ValueError(f"Cannot continue from the fitted model. {error} Fit with warm_start=False.") from None
        return mixture

    def _fit(
        self, X: Any, sample_weight: Any, labels: Any, checkpoint: PathLike | None = None, online: bool = False
    ) -> tuple[Self, Dataset]:
        """Return a fitted copy, and the data."""
        self._validate_params()
        work, K = copy(self), self.n_components
        warm = (
            self._resumable()
            if (hasattr(self, "means_") if online else self.warm_start and hasattr(self, "converged_"))
            else None
        )
        data = open_data(X, Reading(self.n_jobs, self._gaps), sample_weight, labels)
        check_size(K, data.n_features, self._model.scatter)
        check_columns(work, X, data, reset=not warm)
        if not (online and warm):
            check_shape((data.n_rows, data.n_features), min_rows=2)
            if min(data.n_rows, self.init_size or K) < K:
                what = "n_samples" if data.n_rows < K else "init_size"
                raise ValueError(
                    f"Expected {what} >= n_components but got n_components = {K}, "
                    f"{what} = {min(data.n_rows, self.init_size or K)}"
                )
        passes = Passes(work._with_codes(data, bool(warm)), self._backend(), self._model.scatter, self._hard)
        with random_stream(self.random_state) as rng:
            run, update = work._search(passes, rng, warm, checkpoint, online)

        if not (run.converged or online or self.max_iter == 0):
            warn_unconverged()
        continued = bool(online and warm)
        work._record(run, update.ridge, self._result_type(data) if continued else data.dtype, continued)
        return work, data

    def _search(
        self, passes: Passes, rng: np.random.RandomState, warm: Mixture | None, path: PathLike | None, online: bool
    ) -> tuple[Run, Update]:
        """Run EM from each start; return the best run and the M-step."""
        data, given = passes.data, self._given(passes.data.n_features)
        checkpoint = None if path is None else Checkpoint(path, self, data, warm)
        search = (checkpoint and checkpoint.resume()) or Search(rng)
        n_classes = len(getattr(self, "classes_", ()))
        starts = Starts(
            passes, self.n_components, self.init_params, search, self.init_size, given.get("means"), n_classes
        )

        def partition() -> ClusterStats:
            search.partition = search.partition or passes.partition(warm.means if warm else given["means"])
            return search.partition

        @cache
        def update() -> Update:
            inner = self._update(self._ridge(partition, data, bool(warm)), partition, online and bool(warm))
            if online and warm:
                return Stepwise(inner, getattr(self, "n_samples_seen_", 0.0), getattr(self, "n_batches_", 1))
            return inner

        def begin() -> Run:
            accelerator = Accelerator() if self.accelerate and not online else None
            if warm:
                return Run(warm, float(getattr(self, "lower_bound_", -np.inf)), accelerator=accelerator)
            start = starts.draw()
            search.partition = search.partition or start.partition
            mixture = self._first_mixture(start, update(), given)
            return Run(mixture, weight=start.partition.counts.sum(), accelerator=accelerator)

        n_init, (tol, max_iter) = 1 if warm else self.n_init, (0, 1) if online else (self.tol, self.max_iter)
        observers: list[Observer] = [checkpoint] if checkpoint else []
        with ExitStack() as stack:
            if self.verbose and not online:
                observers.append(Verbose(self))
            if self.progress and not online:
                observers.append(stack.enter_context(closing(ProgressBar(max_iter, n_init, data.n_rows))))
            run = restart(search, n_init, begin, lambda run: climb(run, passes, update(), tol, max_iter), observers)
        return run, update()

    def _record(self, run: Run, ridge: Array, dtype: np.dtype, continued: bool = False) -> None:
        self._store(run.mixture, dtype)
        self.reg_covar_ = ridge
        self.converged_, self.n_iter_ = run.converged, len(run.bounds)
        self.lower_bound_, self.lower_bounds_ = run.bound, run.bounds
        self.n_samples_seen_ = float(run.weight) + (getattr(self, "n_samples_seen_", 0.0) if continued else 0.0)
        self.n_batches_ = 1 + (getattr(self, "n_batches_", 1) if continued else 0)

    def _adopt(self, work: Self) -> Self:
        work._hand_over(self, self._own_attributes)
        return self

    # ------------------------------------------------------------ public methods

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit the model by EM, keeping the best of ``n_init`` starts.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
            A source is a memmap, an HDF5 or Zarr array, a PyArrow dataset, a Dask collection, or a function that
            returns a fresh iterator of blocks, each ``X``, ``(X, sample_weight)`` or ``(X, sample_weight, labels)``.
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Frequencies: a weight of 2 is a repeated row. For a PyArrow dataset or Dask frame, may name a column.
        labels : array-like of shape (n,), optional
            Integers or strings that hold rows in their components; None, NaN and -1 mean unknown. Component ``k``
            is the ``k``-th distinct label in sorted order. May name a column, as ``sample_weight`` may.
        checkpoint : str or path-like, optional
            A file in which to keep progress. If it exists, the fit resumes from it.

        Returns
        -------
        self
        """
        if is_original(self.fit_predict):
            return self._adopt(self._fit(X, sample_weight, labels, checkpoint)[0])
        extras = {"sample_weight": sample_weight, "labels": labels, "checkpoint": checkpoint}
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
        checkpoint: PathLike | None = None,
    ) -> Any:
        """Do `fit`, with the same arguments, and then `predict` on the same rows.

        Returns
        -------
        ndarray of shape (n,)
        """
        work, data = self._fit(X, sample_weight, labels, checkpoint)
        predicted = work._evaluate(data, work._components(), "label")
        self._adopt(work)
        return predicted

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None) -> Self:
        """Take one step of online EM on a batch. The first batch of an unfitted model also gives the start.

        The model's statistics move towards the batch's, by a step that shrinks as more rows are seen; the manual's
        page on large data has the formula. Older batches fade, so batches must be random samples of the data.

        Parameters
        ----------
        X, y, sample_weight, labels
            As for `fit`.

        Returns
        -------
        self
        """
        return self._adopt(self._fit(X, sample_weight, labels, online=True)[0])

    @classmethod
    def _blank(cls, n_components: int, params: dict[str, Any]) -> Self:
        """Return an estimator that a following ``fit`` will continue from."""
        if params.get("n_components", n_components) != n_components:
            raise ValueError(
                f"n_components={params['n_components']} was given, but there are {n_components} components."
            )
        model = cls(**{"warm_start": True} | params | {"n_components": n_components})
        model._validate_params()
        return model

    def _from_stats(self, stats: ClusterStats, dtype: np.dtype) -> Self:
        check_total_weight(weight := stats.counts.sum())
        if stats.squares.ndim == 2 and self._model.scatter != "diag":
            raise ValueError(f'covariance_type={self.covariance_type!r} needs statistics taken with scatter="full".')
        ridge = choose_ridge(self.reg_covar, stats, dtype)
        reduced = replace(stats, squares=convert(stats.squares, self._model.scatter))
        self._record(Run(self._update(ridge, lambda: reduced).maximise(reduced, None), weight=weight), ridge, dtype)
        self.classes_, self.n_features_in_ = stats.classes.copy(), stats.means.shape[1]
        if stats.columns:
            self.feature_names_in_ = np.array(stats.columns, dtype=object)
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
        """
        if not isinstance(stats, ClusterStats):
            raise TypeError(f"stats must come from fastgmm.cluster_stats, got a {type(stats).__name__}.")
        return cls._blank(len(stats.classes), params)._from_stats(stats, np.dtype(np.float64))

    @classmethod
    def from_labels(cls, X: Any, labels: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Estimate one Gaussian for each class, in one pass.

        Parameters
        ----------
        X, labels, sample_weight
            As for `fastgmm.cluster_stats`.
        **params
            Constructor parameters.

        Returns
        -------
        A fitted estimator, as from `from_stats`. Component ``k`` belongs to ``classes_[k]``.
        """
        settings = cls._blank(params.get("n_components", 1), params)
        data = open_data(X, Reading(settings.n_jobs, scalars=True, beside=LABELS_FIRST), sample_weight, labels)
        if not data.has_labels:
            raise ValueError("from_labels needs labels.")
        scatter: Scatter = "diag" if settings._model.scatter == "diag" else "full"
        stats = settle_empty(labelled_stats(data, settings._backend(), scatter))
        model = cls._blank(len(stats.classes), params)._from_stats(stats, data.dtype)
        check_columns(model, X, data, reset=True)
        return model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.array_api_support, tags.input_tags.allow_nan = False, self._gaps
        return tags

"""The public methods that both estimators have. Each leaves its work to a function in another module here.

The estimators define no private name but those that scikit-learn does, so that all others are free for subclasses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, TypeVar

from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from .. import __version__
from ..core.backend import BACKENDS
from ..core.rows import DOUBLE
from ..core.stats import Array, ClusterStats
from ..data.dataset import InMemory
from ..data.frames import shaped_like
from ..families.gaussian.attributes import AnyMixture
from ..models import queries
from ..storage import archive
from ..storage.archive import PathLike, PathOrFile
from ..storage.upgrades import upgrade_parameters
from . import annotation, conventions, derived, fitting, scoring
from .attributes import DenseOnRead, attributes, view_of
from .combinations import check_combinations, fitted_features
from .conventions import is_original
from .parameters import check_parameters, file_content, reading_of, without_torch
from .prepared import components_of
from .summary import ModelSummary, summarise

Model = TypeVar("Model", bound="Estimator")

CONSTRAINTS = {
    "reg_covar": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
    "n_jobs": [Integral, None],
    "backend": [StrOptions(set(BACKENDS))],
    "device": "no_validation",  # `core.backend.backend_name` checks it
    "init_size": [Interval(Integral, 1, None, closed="left"), None],
    "accelerate": ["boolean"],
    "progress": ["boolean"],
}
"""The valid values of the parameters that both estimators add to scikit-learn's, or widen."""


class Estimator:
    """What `GaussianMixture` and `BayesianGaussianMixture` share. Each also inherits from scikit-learn's class."""

    n_components: int
    covariance_type: str
    tol: float | str
    reg_covar: float | str
    max_iter: int | str
    n_init: int
    init_params: str
    random_state: Any
    warm_start: bool
    verbose: int
    n_jobs: int | None
    backend: str
    device: Any
    init_size: int | None
    accelerate: bool | str
    progress: bool

    weights_: Array
    means_: Array
    covariances_ = DenseOnRead()
    precisions_ = DenseOnRead()
    precisions_cholesky_ = DenseOnRead()
    converged_: bool
    n_iter_: int
    lower_bound_: float
    classes_: Array
    feature_names_in_: Array

    _parameter_constraints: ClassVar[dict[str, Any]]
    _n_parameters: Callable[[], int]  # only where the view has criteria

    # ------------------------------------------------------------ fitting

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
            May be a tensor or a CuPy array, on a GPU too.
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
        given = {
            "sample_weight": sample_weight,
            "labels": labels,
            "error_covariance": error_covariance,
            "checkpoint": checkpoint,
        }
        if is_original(self.fit_predict):
            fitting.fit_model(self, X, **given)
        else:  # scikit-learn's fit goes through fit_predict, so a subclass that overrides it expects a call
            self.fit_predict(X, y, **{name: value for name, value in given.items() if value is not None})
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
        return fitting.fit_and_predict(
            self, X, checkpoint, sample_weight=sample_weight, labels=labels, error_covariance=error_covariance
        )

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
        fitting.fit_one_batch(self, X, sample_weight=sample_weight, labels=labels, error_covariance=error_covariance)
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
        return fitting.from_stats(cls, stats, DOUBLE, params)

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
        return fitting.from_labels(cls, X, labels, sample_weight, params)

    # ------------------------------------------------------------ answers for rows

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
            As from every method that answers row by row: for a Dask collection, a lazy Dask array; and with the
            PyTorch backend, for a tensor, a tensor on its device.

        Examples
        --------
        >>> labels = model.predict(X)
        """
        return scoring.predict(self, X, "label", error_covariance)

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
        return scoring.predict(self, X, "proba", error_covariance)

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
        data, job, k = scoring.top_job(self, X, k, error_covariance)
        return scoring.split_top(data.map(job, (2, k), scoring.result_type(self, data)))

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
        return scoring.predict(self, X, "score", error_covariance)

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
        return scoring.predict_classes(self, X, error_covariance)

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
        return scoring.predict_blocks(self, X, method, options)

    def annotate(
        self,
        X: Any,
        *,
        keep: Sequence[str] | None = None,
        output: PathLike | None = None,
        prefix: str = "",
        error_covariance: Sequence[str] | None = None,
    ) -> Any:
        """Give each row its ``cluster``, that cluster's ``probability`` and its ``log_density``, beside its columns.

        The model's columns are taken by name, and the rows are read once.

        Parameters
        ----------
        X : a frame, an array or a source
            Also the path of a Parquet file or folder, or a list or iterator of blocks.
        keep : list of str, optional
            The columns to pass through. The default is all of them. An index always passes through.
        output : str or path-like, optional
            A Parquet file to write, a block at a time. It appears only when it is complete.
        prefix : str, default=""
            Goes before the names of the answers, which must differ from those of the columns that pass through.
        error_covariance : list of str, optional
            The columns of ``X`` that hold the variances of each row's measurement errors.

        Returns
        -------
        The same kind of frame as ``X``, or None with ``output``
            An array gives a record array of the answers. A source gives a source, which reads nothing until it is used.

        Examples
        --------
        >>> model.annotate(X).dtype.names
        ('cluster', 'probability', 'log_density')
        >>> model.annotate(X, output="scored.parquet")
        """
        answer, reading = scoring.cluster_columns, reading_of(self)
        return annotation.annotate(self, X, answer, reading, keep, output, prefix, error_covariance)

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
        summary = scoring.totals(self, X, sample_weight, error_covariance)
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
        data, job = scoring.imputation_job(self, X, draw, random_state, error_covariance)
        filled = data.map(job, (data.n_features,), data.dtype, offsets=draw)
        return shaped_like(X, filled, data.schema.titles) if isinstance(data, InMemory) else filled

    def tail_probability(
        self, X: Any, *, n_draws: int = scoring.N_DRAWS, random_state: Any = 0, error_covariance: Any = None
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
        data, job = scoring.tail_job(self, X, n_draws, random_state, error_covariance)
        return data.map(job, (), scoring.result_type(self, data))

    def statistics(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        scatter: Literal["full", "diag"] | None = None,
        error_covariance: Any = None,
    ) -> Any:
        """Return each component's count, sum and scatter of the rows, weighted by the model's responsibilities.

        These are the Baum-Welch statistics. They take one pass, and no array of shape (n, K).

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        sample_weight : array-like of shape (n,), optional
        groups : array-like of shape (n,), optional
            Integers, strings or dates in any order, such as each row's recording. Rows whose group is None or NaN
            are left out. May name a column of ``X``, or come with a function's blocks under the key "groups".
        scatter : {"full", "diag"}, optional
            Whole scatter matrices, or their diagonals. The default is what the model's covariances need, but
            "diag" for a low-rank model.
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`. The statistics are then those expected of the true values.

        Returns
        -------
        ClusterStats, or with groups a dict of them
            Class ``k`` is component ``k``. The dict has the groups as its keys, in sorted order.

        Examples
        --------
        >>> by_species = model.statistics(X, groups=species)
        >>> by_species[0].counts.round()
        array([50.,  0.,  0.])
        """
        return scoring.statistics(self, X, sample_weight, groups, scatter, error_covariance)

    # ------------------------------------------------------------ the model as a distribution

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
            The component of each row, or -1 for noise.

        Examples
        --------
        >>> rows, components = model.sample(100, random_state=1)
        """
        mixture = attributes(self).to_draw_from()
        if n_samples < 1:
            raise ValueError(f"Invalid value for 'n_samples': {n_samples}. The sampling requires at least one sample.")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        return queries.draw(mixture, n_samples, rng)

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
        distribution, values = scoring.column_distribution(self, column)[1], scoring.read_column(x, "x")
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
        distribution, values = scoring.column_distribution(self, column)[1], scoring.read_column(p, "p")
        if (outside := values[(values < 0) | (values > 1)]).size:
            raise ValueError(f"p must hold probabilities from 0 to 1, but it has {outside[0]}.")
        return distribution.quantile(values.ravel()).reshape(values.shape)[()]

    # ------------------------------------------------------------ describing, copying and saving

    def summary(self, X: Any = None, sample_weight: Any = None, *, error_covariance: Any = None) -> ModelSummary:
        """Describe the fit and each component, in tables that show in a terminal and in a notebook.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source, optional
            Rows on which to measure the likelihood and the criteria. The default is the fit's own record of them.
        sample_weight : array-like of shape (n,), optional
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        ModelSummary

        Examples
        --------
        >>> print(model.summary())
        """
        return summarise(self, X, sample_weight, error_covariance)

    def reorder(self, order: Any) -> Self:
        """Return a copy of the model with its components in another order. It gives every row the same score.

        ``classes_`` and starting values such as ``means_init`` move with their components. A Dirichlet process
        depends on the order, so its ``weight_concentration_`` is worked out anew, to keep the predictions.

        Parameters
        ----------
        order : array-like of shape (K,)
            Component ``order[k]`` becomes component ``k``. `fastgmm.match_components` gives another model's order.

        Examples
        --------
        >>> largest_first = model.reorder(np.argsort(-model.weights_))
        """
        return derived.reordered(self, order)

    def save(self, path: PathOrFile) -> None:
        """Write the model to one versioned, pickle-free file that `fastgmm.load` reads back to the bit.

        Parameters
        ----------
        path : str, path-like, or a file open for writing bytes
            A path is replaced atomically: after a crash it holds the old file or the new one.

        Examples
        --------
        >>> model.save("model.gmm")
        """
        archive.write(path, "model", file_content(self))

    @classmethod
    def from_sklearn(cls, model: AnyMixture) -> Self:
        """Copy a scikit-learn estimator, fitted or not.

        Parameters
        ----------
        model : the class of the same name in ``sklearn.mixture``

        Returns
        -------
        An independent fastgmm estimator with the same parameters and attributes.

        Examples
        --------
        >>> import sklearn.mixture
        >>> ours = GaussianMixture.from_sklearn(sklearn.mixture.GaussianMixture(3, random_state=0).fit(X))
        """
        return conventions.from_sklearn(model, cls)

    def to_sklearn(self) -> AnyMixture:
        """Copy this estimator, fitted or not, into scikit-learn's class.

        ``reg_covar="auto"`` becomes the smallest fitted ridge, or 1e-6. The ten covariance models that scikit-learn
        lacks become "full", so their BIC changes. Parameters that it lacks are dropped.

        Returns
        -------
        The class of the same name in ``sklearn.mixture``.

        Examples
        --------
        >>> model.to_sklearn().predict(X).shape
        (150,)
        """
        check_combinations(self, "to_sklearn", *fitted_features(self))
        return conventions.to_sklearn(self)

    def __dir__(self) -> list[str]:
        """Leave out dense matrices that are yet to be made, since a notebook's display reads all that is listed."""
        unmade = {name for name, value in vars(Estimator).items() if isinstance(value, DenseOnRead)} - set(vars(self))
        return [name for name in object.__dir__(self) if name not in unmade and hasattr(self, name)]

    def __getstate__(self) -> dict[str, Any]:
        ours = {name: value for name, value in vars(self).items() if name in self._parameter_constraints}
        return view_of(type(self)).to_pickle(self) | without_torch(ours) | {"fastgmm_version": __version__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_parameters(view_of(type(self)).stock.__name__, state))
        vars(self).pop("fastgmm_version", None)

    # ------------------------------------------------------------ scikit-learn's private interface

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.array_api_support, tags.input_tags.allow_nan = False, reading_of(self).missing
        return tags

    def _validate_params(self) -> None:
        check_parameters(self)
        check_combinations(self)

    # Scripts call the next five, though they are private, so they work here too, for every covariance model.

    def _estimate_log_weights(self, xp: Any = None) -> Array:
        return attributes(self).log_weights()

    def _estimate_log_prob(self, X: Any, xp: Any = None) -> Array:
        components = attributes(self).densities()
        return scoring.evaluate(self, scoring.open_unnamed(self, X), components, "joint")

    def _estimate_weighted_log_prob(self, X: Any, xp: Any = None) -> Array:
        components = components_of(self)
        return scoring.evaluate(self, scoring.open_unnamed(self, X), components, "joint")

    def _estimate_log_prob_resp(self, X: Any, xp: Any = None) -> tuple[Array, Array]:
        components, data = components_of(self), scoring.open_unnamed(self, X)
        scores = scoring.evaluate(self, data, components, "score")
        return scores, scoring.evaluate(self, data, components, "joint") - scores[:, None]

    def _e_step(self, X: Any, xp: Any = None) -> tuple[float, Array]:
        scores, log_resp = self._estimate_log_prob_resp(X)
        return scores.mean(), log_resp

"""The maximum-likelihood estimator."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.mixture
from sklearn.utils._param_validation import Interval, StrOptions

from ..core.covariance import Full
from ..core.low_rank import LowRank
from ..core.mixture import Mixture
from ..core.noise import Noise
from ..core.rows import float_type
from ..core.stats import Array
from ..data.arrays import as_parameter, check_same_order
from ..data.conversion import as_numbers
from ..data.frames import column_names
from ..fitting.settings import Result
from ..functions import read_means
from ..models import criteria, queries
from ..models.covariance_models import MODELS, SKLEARN_NAMES
from .adaptation import Adaptation
from .attributes import attributes
from .base import CONSTRAINTS, Estimator, blank
from .combinations import check_combinations
from .conventions import by_name, column_positions
from .evaluation import totals
from .fixed import FIXABLE, read_fixed
from .parameters import backend_of, read_noise, read_weights

STOCK = sklearn.mixture.GaussianMixture._parameter_constraints


def _of_columns(source: GaussianMixture, mixture: Mixture, columns: Array, random_state: Any) -> GaussianMixture:
    """Return a model of some columns of ``source``. Covariance models that do not survive this become "full"."""
    view = attributes(source)
    params = {name: getattr(source, name) for name in ("n_jobs", "backend", "missing", "reg_covar")}
    params["covariance_type"] = source.covariance_type if view.model.name in SKLEARN_NAMES.values() else "full"
    if mixture.noise:
        params["noise"] = read_noise(source) is True or float(np.exp(mixture.noise.log_density))
    if isinstance(covariance := mixture.covariance, LowRank):
        if (rank := covariance.loadings.shape[1]) < len(columns):
            params |= {"covariance_type": source.covariance_type, "rank": rank}
        else:
            mixture = replace(mixture, covariance=Full(covariance.values))
    model = blank(GaussianMixture, len(mixture.means), params | {"random_state": random_state})
    classes = np.array(source.classes_) if hasattr(source, "classes_") else None
    names = source.feature_names_in_[columns] if hasattr(source, "feature_names_in_") else None
    attributes(model).write(Result(mixture, np.zeros(len(columns)), classes=classes), view.dtype, names)
    return model


def _seed_for(random_state: Any, columns: Array, values: Array) -> Any:
    """Derive a seed from an integer one, so that models conditioned on different values draw different noise."""
    if not isinstance(random_state, Integral):
        return random_state
    entropy = [int(random_state), *columns.tolist(), *values.view(np.uint64).tolist()]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


class GaussianMixture(Estimator, Adaptation, sklearn.mixture.GaussianMixture):
    """A Gaussian mixture fitted by maximum likelihood: scikit-learn's estimator, faster and with more features.

    By default it searches for the best maximum. With ``tol=1e-3, init_params="kmeans", reg_covar=1e-6`` it gives
    scikit-learn's model from the same seed.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        "full", "tied", "diag", "spherical", "lowrank", or one of the 14 three-letter models such as "VEV".
    tol : "auto" or float, default="auto"
        "auto" stops at the maximum: when all that is left to gain is small against sampling error. A number stops, as
        scikit-learn does, when the mean log-likelihood changes by less than that.
    reg_covar : "auto" or float, default="auto"
        The ridge, which is added to each variance.
        "auto" is 1e-6, or a thousandth of a column's within-cluster variance if that is less.
        If a component collapses onto rounded values, it rises to the variance of the rounding.
    max_iter : "auto" or int, default="auto"
        The most passes over all the rows from each initialisation. "auto" is 1000, or 100 if ``tol`` is a number.
    n_init : int, default=1
        Initialisations to try; the best is kept.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
        "auto" searches a sample for the best maximum, and sorts the components by their means in the first column.
        The others are scikit-learn's.
    weights_init, means_init, precisions_init : array-like, optional
        Starting values. With ``means_init``, the rest come from giving each row to its nearest mean.
    random_state : int, RandomState or None
    warm_start : bool, default=False
        Let `fit` continue from the fitted model.
    verbose : int, default=0
    verbose_interval : int, default=10
    n_jobs : int, optional
        Threads. None uses every core that the process may, within ``OMP_NUM_THREADS``. Results do not depend on it.
    backend : {"numba", "numpy"}, default="numba"
        "numpy" is the slow reference.
    init_size : int, optional
        Search, or choose starting centres, on this many rows, drawn evenly. None sizes a search's sample to the
        model; the other methods then use all rows of an array in memory, and up to 100,000 of a source.
    accelerate : "auto" or bool, default="auto"
        Extrapolate EM, which saves passes. The likelihood still never falls. "auto" does so unless ``tol`` is a number.
    progress : bool, default=False
        Show a progress bar. Needs tqdm.
    assignment : {"soft", "hard"}, default="soft"
        "hard" is classification EM: each row counts only in its likeliest component.
    missing : {"error", "marginalize"}, default="error"
        "marginalize" treats NaN as missing at random.
    fixed : collection of {"weights", "means", "covariances"}, or dict, default=()
        Parameters that keep their starting values. A dict such as ``{"means": [0]}`` holds only the components listed.
    shrinkage : "auto" or float, default=0.0
        Pull each covariance towards the pooled one, as if each component had this many more rows with that
        covariance. "auto" chooses the number that predicts left-out rows best.
    noise : bool or float, default=False
        Add a component of constant density, which takes up clutter and outliers. True spreads it over the box around
        the rows, and a number is its density. `predict` calls it -1, and `predict_proba` gives it a last column.
    rank : int, optional
        For "lowrank", the directions in which each component has variance of its own. Other types ignore it. None is
        16, or a quarter of the columns if that is less.

    Attributes
    ----------
    weights_ : ndarray of shape (K,)
    means_ : ndarray of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        (d, d) if tied, (K, d) if diag, (K,) if spherical, and otherwise (K, d, d).
    noise_weight_ : float
        With noise, the weight that ``weights_`` leaves to it.
    noise_bounds_ : ndarray of shape (2, d)
        The lowest and the highest corner of its box. ``noise_density_`` is one over the box's volume.
    shared_covariance_, scales_, loadings_ : ndarray of shapes (d, d), (K,) and (K, d, rank)
        For "lowrank": component ``k`` has ``scales_[k] * shared_covariance_ + loadings_[k] @ loadings_[k].T``.
        The three dense attributes are then made when first read.
    converged_ : bool
    n_iter_ : int
        Passes over all the rows, from the best initialisation.
    lower_bound_ : float
        Mean log-likelihood before the last M-step.
    lower_bounds_ : list of float
        The same after each pass.
    reg_covar_ : ndarray of shape (d,)
        What is added to each column's variance.
    shrinkage_ : float
        The pseudo-rows in use, if ``shrinkage`` is not 0.
    classes_ : ndarray
        The label of each component, if there were labels.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        If the data had column names.
    n_samples_seen_ : float
        Total weight of the rows that the model rests on.
    n_batches_ : int
        Batches that it rests on; `fit` counts as one.

    Examples
    --------
    >>> model = GaussianMixture(3, random_state=0).fit(X)
    >>> model.weights_.round(2)
    array([0.33, 0.3 , 0.37])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **STOCK,
        **CONSTRAINTS,
        **{name: [*(STOCK | CONSTRAINTS)[name], StrOptions({"auto"})] for name in ("tol", "max_iter", "accelerate")},
        "init_params": [StrOptions({"auto", *STOCK["init_params"][0].options})],
        "covariance_type": [StrOptions(set(MODELS))],
        "assignment": [StrOptions({"soft", "hard"})],
        "missing": [StrOptions({"error", "marginalize"})],
        "fixed": [StrOptions(set(FIXABLE)), tuple, list, set, frozenset, dict, None],
        "rank": [Interval(Integral, 1, None, closed="left"), None],
        "shrinkage": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "noise": ["boolean", Interval(Real, 0, None, closed="neither")],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int = 1,
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
        backend: str = "numba",
        init_size: int | None = None,
        accelerate: bool | str = "auto",
        progress: bool = False,
        assignment: str = "soft",
        missing: str = "error",
        fixed: Any = (),
        shrinkage: float | str = 0.0,
        noise: bool | float = False,
        rank: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs
        self.backend = backend
        self.init_size = init_size
        self.accelerate = accelerate
        self.progress = progress
        self.assignment = assignment
        self.missing = missing
        self.fixed = fixed
        self.shrinkage = shrinkage
        self.noise = noise
        self.rank = rank

    @property
    def noise_density_(self) -> float:
        """The density of the noise component, for a model that has one: one over the volume of ``noise_bounds_``."""
        return float(np.exp(Noise(self.noise_weight_, np.asarray(self.noise_bounds_)).log_density))

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, covariances: Any, **params: Any) -> Self:
        """Return the model with exactly these parameters. No ridge is added.

        Parameters
        ----------
        weights : array-like of shape (K,)
        means : array-like of shape (K, d), or (K,) for scalar data
            The column names of a frame become ``feature_names_in_``.
        covariances : array-like
            Shaped as ``covariances_`` is for the ``covariance_type``, or (K,) for scalar data. A frame, or a list of
            pandas frames, is matched with ``means`` by column name.
        **params
            Constructor parameters.

        Returns
        -------
        GaussianMixture
            Fitted, with ``warm_start=True``. It is float32 if ``means`` and ``covariances`` both are.

        Examples
        --------
        >>> known = GaussianMixture.from_parameters([0.5, 0.5], [-1.0, 1.0], [0.25, 0.25])
        >>> known.predict([-0.8, 1.3])
        array([0, 1])
        """
        dtype = np.result_type(*(float_type(as_numbers(v, "parameters").dtype) for v in (means, covariances)))
        check_same_order(weights, "weights", means)
        check_same_order(covariances, "covariances", means)
        names, means = column_names(means), read_means(means)
        K, d = means.shape
        view = attributes(blank(cls, K, params))
        check_combinations(view.estimator, "from_parameters")
        mixture = Mixture(read_weights(weights, K), means, view.model.read(covariances, K, d, "covariances", names))
        view.write(Result(mixture, np.zeros(d)), dtype, names)
        return view.estimator

    def marginal(self, columns: Any) -> GaussianMixture:
        """Return the model of some columns alone.

        Parameters
        ----------
        columns : sequence of int or str
            Positions or names, in the order wanted.

        Returns
        -------
        GaussianMixture

        Examples
        --------
        >>> model.marginal([2, 3]).means_.shape
        (3, 2)
        """
        components, positions = attributes(self).point_estimate(), column_positions(self, columns)
        return _of_columns(self, queries.marginal(components, positions), positions, self.random_state)

    def condition(self, columns: Any, values: Any) -> GaussianMixture:
        """Return the model of the other columns, given the values of some.

        Its mean, ``weights_ @ means_``, is the mixture regression. `impute` gives that for many rows at once.

        Parameters
        ----------
        columns : sequence of int or str
            Positions or names.
        values : array-like of shape (len(columns),)
            A dict or Series is read by name, if the model has column names.

        Returns
        -------
        GaussianMixture

        Examples
        --------
        >>> petals = model.condition([0, 1], [5.8, 2.7])
        >>> (petals.weights_ @ petals.means_).shape
        (2,)
        """
        components, positions = attributes(self).point_estimate(), column_positions(self, columns)
        if not (others := np.delete(np.arange(components.means.shape[1]), positions)).size:
            raise ValueError("Conditioning on every column leaves none to model.")
        values = as_parameter(
            np.atleast_1d(as_numbers(by_name(self, values, positions), "values")), "values", positions.shape
        )
        mixture = queries.conditional(components, backend_of(self), positions, values)
        return _of_columns(self, mixture, others, _seed_for(self.random_state, positions, values))

    def _n_parameters(self) -> int:
        K, d = np.shape(self.means_)
        noise = hasattr(self, "noise_weight_") and (read_noise(self) or True)
        return criteria.count_parameters(attributes(self).model, K, d, *read_fixed(self.fixed, K), noise)

    def bic(self, X: Any, sample_weight: Any = None, *, error_covariance: Any = None) -> float:
        """Return the Bayesian information criterion, ``-2 log L + p log n``. Lower is better.

        Parameters
        ----------
        X, sample_weight, error_covariance
            As for `score`, with ``X`` of shape (n, d). ``n`` is the total weight.

        Examples
        --------
        >>> round(model.bic(X))
        581
        """
        summary = totals(self, X, sample_weight, error_covariance, criterion="BIC")
        return float(criteria.bic(summary.log_likelihood, self._n_parameters(), summary.weight))

    def aic(self, X: Any, sample_weight: Any = None, *, error_covariance: Any = None) -> float:
        """Return Akaike's information criterion, ``-2 log L + 2 p``. Lower is better.

        Parameters
        ----------
        X, sample_weight, error_covariance
            As for `score`, with ``X`` of shape (n, d).

        Examples
        --------
        >>> round(model.aic(X))
        448
        """
        summary = totals(self, X, sample_weight, error_covariance, criterion="AIC")
        return float(criteria.aic(summary.log_likelihood, self._n_parameters()))

    def icl(self, X: Any, sample_weight: Any = None, *, error_covariance: Any = None) -> float:
        """Return the integrated completed likelihood, ``BIC - 2 sum log(largest responsibility)``. Lower is better.

        Parameters
        ----------
        X, sample_weight, error_covariance
            As for `score`, with ``X`` of shape (n, d).

        Examples
        --------
        >>> round(model.icl(X))
        584
        """
        summary = totals(self, X, sample_weight, error_covariance, hard=True, criterion="ICL")
        return float(criteria.bic(summary.log_likelihood, self._n_parameters(), summary.weight))

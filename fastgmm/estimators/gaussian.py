"""The maximum-likelihood estimator."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.mixture
from sklearn.utils._param_validation import Interval, StrOptions

from ..core.mixture import Mixture, Noise
from ..core.rows import float_type
from ..data.arrays import check_same_order
from ..data.conversion import as_numbers
from ..data.frames import column_names
from ..families import COVARIANCE_TYPES
from ..families.gaussian.attributes import FIXABLE, read_weights
from ..fitting.family import Result
from ..functions import read_means
from ..models.covariance_models import aic, bic
from . import derived
from .attributes import attributes
from .base import CONSTRAINTS, Estimator
from .combinations import check_combinations
from .fitting import new_model
from .scoring import totals

STOCK_CONSTRAINTS = sklearn.mixture.GaussianMixture._parameter_constraints


class GaussianMixture(Estimator, sklearn.mixture.GaussianMixture):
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
        "auto" is about a millionth of the variance within the groups in that column.
        It also widens any component that collapses onto rounded values: see ``blur_``.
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
    backend : {"numba", "numpy", "torch"}, default="numba"
        What makes the passes on the CPU. "numpy" is the slow reference. On a GPU it is always "torch".
    device : str or torch.device, optional
        "cpu", "cuda" or one GPU, such as "cuda:1". None follows the rows. Where the GPU is absent, a fit is refused,
        and a fitted model answers on the CPU.
    init_size : int, optional
        Search, or choose starting centres, on this many rows, drawn evenly. None sizes a search's sample to the
        model; the other methods then use all rows of an array in memory, and up to 100,000 of a large source.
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
        Add a component of constant density, which takes up clutter and outliers. True estimates that density, and a
        number gives it. `predict` calls it -1, and `predict_proba` gives it a last column.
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
        What is added to each column's variance in every component.
    blur_ : ndarray of shape (K, d)
        The variances that widen each component, if some would otherwise be narrower than their rows can show.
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
        **STOCK_CONSTRAINTS,
        **CONSTRAINTS,
        **{
            name: [*(STOCK_CONSTRAINTS | CONSTRAINTS)[name], StrOptions({"auto"})]
            for name in ("tol", "max_iter", "accelerate")
        },
        "init_params": [StrOptions({"auto", *STOCK_CONSTRAINTS["init_params"][0].options})],
        "covariance_type": [StrOptions(set(COVARIANCE_TYPES))],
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
        device: Any = None,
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
        self.device = device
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
        view = attributes(new_model(cls, K, params))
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
        return derived.marginal(GaussianMixture, self, columns)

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
        return derived.conditional(GaussianMixture, self, columns, values)

    def adapt(
        self,
        X: Any,
        relevance: float = 16,
        update: Any = ("means",),
        *,
        sample_weight: Any = None,
        error_covariance: Any = None,
    ) -> Self:
        """Return a new model, moved towards some rows by MAP adaptation (Reynolds, Quatieri and Dunn, 2000).

        A component that is responsible for ``n`` of the rows moves ``n / (n + relevance)`` of the way to them.

        Parameters
        ----------
        X : array-like of shape (n, d), a source, or ClusterStats
            The rows, or their `statistics` under this model.
        relevance : float, default=16
            The number of rows that each component of this model is worth.
        update : collection of {"weights", "means", "covariances"}, default=("means",)
            The parameters to adapt. Covariances keep the constraints of the ``covariance_type``, and what ``fixed``
            holds does not move.
        sample_weight : array-like of shape (n,), optional
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        GaussianMixture

        Examples
        --------
        >>> adapted = model.adapt(X[50:70])
        >>> log_likelihood_ratio = adapted.score(X[70:100]) - model.score(X[70:100])
        """
        return derived.adapted(self, X, relevance, update, sample_weight, error_covariance)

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
        return float(bic(summary.log_likelihood, self._n_parameters(), summary.weight))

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
        return float(aic(summary.log_likelihood, self._n_parameters()))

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
        return float(bic(summary.log_likelihood, self._n_parameters(), summary.weight))

    def _n_parameters(self) -> int:
        return attributes(self).n_parameters()

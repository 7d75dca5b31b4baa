"""The maximum-likelihood estimator."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.mixture
from sklearn.utils._param_validation import StrOptions

from ..core.parameters import Mixture, factors_of_precisions, precisions_from
from ..core.rows import float_type
from ..core.stats import Array, ClusterStats
from ..data.arrays import as_numbers, as_parameter
from ..fitting import inference
from ..fitting.em import Run
from ..functions import read_means
from ..models import criteria
from ..models.covariance import MODELS, SKLEARN_NAMES
from ..models.update import MaximumLikelihood, Update
from .base import CONSTRAINTS, Estimator
from .conventions import by_name, column_positions

FIXABLE = ("weights", "means", "covariances")


def _read_weights(values: Any, n_components: int) -> Array:
    weights = as_parameter(values, "weights", (n_components,))
    if weights.min() < 0 or weights.max() > 1:
        raise ValueError(
            "The parameter 'weights' should be in the range [0, 1], "
            f"but got max value {weights.min():.5f}, min value {weights.max():.5f}"
        )
    if abs(weights.sum() - 1) > 1e-6:
        raise ValueError(f"The parameter 'weights' should be normalized, but got sum(weights) = {weights.sum():.5f}")
    return weights


class GaussianMixture(Estimator, sklearn.mixture.GaussianMixture):
    """A Gaussian mixture fitted by maximum likelihood: scikit-learn's estimator, on fused kernels, and more.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        "full", "tied", "diag", "spherical", or one of the 14 three-letter models such as "VEV".
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less than this.
    reg_covar : "auto" or float, default="auto"
        Added to each variance. "auto" is 1e-6, or a thousandth of a column's within-cluster variance if that is less.
    max_iter : int, default=100
        The most passes from each start.
    n_init : int, default=1
        Starts to try; the best is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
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
        Choose starting centres from this many rows, drawn evenly. None means all rows of an array in memory, and up
        to 100,000 of a source.
    accelerate : bool, default=False
        Extrapolate EM, which saves passes at a tight ``tol``. The likelihood still never falls.
    progress : bool, default=False
        Show a progress bar. Needs tqdm.
    assignment : {"soft", "hard"}, default="soft"
        "hard" is classification EM: each row counts only in its likeliest component.
    missing : {"error", "marginalize"}, default="error"
        "marginalize" treats NaN as missing at random.
    fixed : collection of {"weights", "means", "covariances"}, default=()
        Parameters that keep their starting values.

    Attributes
    ----------
    weights_ : ndarray of shape (K,)
    means_ : ndarray of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        (d, d) if tied, (K, d) if diag, (K,) if spherical, and otherwise (K, d, d).
    converged_ : bool
    n_iter_ : int
        Passes made from the best start.
    lower_bound_ : float
        Mean log-likelihood before the last M-step.
    lower_bounds_ : list of float
        The same after each pass.
    reg_covar_ : ndarray of shape (d,)
        The ridge in use.
    classes_ : ndarray
        The label of each component, if there were labels.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        If the data had column names.
    n_samples_seen_ : float
        Total weight of the rows that the model rests on.
    n_batches_ : int
        Batches that it rests on; `fit` counts as one.
    """

    _stock = sklearn.mixture.GaussianMixture
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_stock._parameter_constraints,
        **CONSTRAINTS,
        "covariance_type": [StrOptions(set(MODELS))],
        "assignment": [StrOptions({"soft", "hard"})],
        "missing": [StrOptions({"error", "marginalize"})],
        "fixed": [StrOptions(set(FIXABLE)), tuple, list, set, frozenset, None],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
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
        accelerate: bool = False,
        progress: bool = False,
        assignment: str = "soft",
        missing: str = "error",
        fixed: Any = (),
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

    @property
    def _gaps(self) -> bool:
        return self.missing == "marginalize"

    @property
    def _hard(self) -> bool:
        return self.assignment == "hard"

    def _fixed(self) -> tuple[str, ...]:
        fixed = (self.fixed,) if isinstance(self.fixed, str) else tuple(self.fixed or ())
        if not all(name in FIXABLE for name in fixed):
            raise ValueError(f"fixed may hold only {FIXABLE}, got {self.fixed!r}.")
        return fixed

    def _update(self, ridge: Array, partition: Callable[[], ClusterStats], continuing: bool = False) -> Update:
        return MaximumLikelihood(self._model, ridge, self._fixed())

    def _given(self, n_features: int) -> dict[str, Array]:
        K, given = self.n_components, {}
        if self.weights_init is not None:
            given["weights"] = _read_weights(self.weights_init, K)
        if self.means_init is not None:
            given["means"] = as_parameter(self.means_init, "means", (K, n_features))
        if self.precisions_init is not None:
            name = f"{self.covariance_type} precision"
            precisions, roots = self._model.read(self.precisions_init, K, n_features, name, name)
            given["covariances"], given["factors"] = precisions_from(roots), factors_of_precisions(precisions)
        return given

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, covariances: Any, **params: Any) -> Self:
        """Return the model with exactly these parameters. No ridge is added.

        Parameters
        ----------
        weights : array-like of shape (K,)
        means : array-like of shape (K, d), or (K,) for scalar data
        covariances : array-like
            Shaped as ``covariances_`` is for the ``covariance_type``, or (K,) for scalar data.
        **params
            Constructor parameters.

        Returns
        -------
        GaussianMixture
            Fitted, with ``warm_start=True``. It is float32 if ``means`` and ``covariances`` both are.
        """
        dtype = np.result_type(*(float_type(as_numbers(v, "parameters").dtype) for v in (means, covariances)))
        means = read_means(means)
        K, d = means.shape
        model = cls._blank(K, params)
        matrices = model._model.read(covariances, K, d, "covariances", "covariances")
        return model._from_mixture(Mixture(_read_weights(weights, K), means, *matrices), dtype)

    def _from_mixture(self, mixture: Mixture, dtype: np.dtype) -> Self:
        self.n_features_in_ = mixture.means.shape[1]
        self._record(Run(mixture), np.zeros(self.n_features_in_), dtype)
        return self

    def _derived(self, mixture: Mixture, columns: Array) -> "GaussianMixture":
        """Return a model of some of our columns. Those models that do not survive this become "full"."""
        kept = {name: getattr(self, name) for name in ("random_state", "n_jobs", "backend", "missing", "reg_covar")}
        same = self._model.name in SKLEARN_NAMES.values()
        model = GaussianMixture._blank(
            len(mixture.means), kept | {"covariance_type": self.covariance_type if same else "full"}
        )
        model._from_mixture(mixture, float_type(np.asarray(self.means_).dtype))
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_[columns]
        if hasattr(self, "classes_"):
            model.classes_ = self.classes_.copy()
        return model

    def marginal(self, columns: Any) -> "GaussianMixture":
        """Return the model of some columns alone.

        Parameters
        ----------
        columns : sequence of int or str
            Positions or names, in the order wanted.

        Returns
        -------
        GaussianMixture
        """
        components, positions = self._plain_components(), column_positions(self, columns)
        return self._derived(inference.marginal(components, positions), positions)

    def condition(self, columns: Any, values: Any) -> "GaussianMixture":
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
        """
        components, positions = self._plain_components(), column_positions(self, columns)
        if not (others := np.delete(np.arange(components.means.shape[1]), positions)).size:
            raise ValueError("Conditioning on every column leaves none to model.")
        values = as_parameter(
            np.atleast_1d(as_numbers(by_name(self, values, positions), "values")), "values", positions.shape
        )
        return self._derived(inference.conditional(components, self._backend(), positions, values), others)

    def _n_parameters(self) -> int:
        return criteria.count_parameters(self._model, len(self.means_), np.shape(self.means_)[1], fixed=self._fixed())

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion, ``-2 log L + p log n``. Lower is better.

        Parameters
        ----------
        X, sample_weight
            As for `score`. ``n`` is the total weight.
        """
        summary = self._summary(X, sample_weight)
        return float(criteria.bic(summary.log_likelihood, self._n_parameters(), summary.weight))

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion, ``-2 log L + 2 p``. Lower is better.

        Parameters
        ----------
        X, sample_weight
            As for `score`.
        """
        return float(criteria.aic(self._summary(X, sample_weight).log_likelihood, self._n_parameters()))

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """Return the integrated completed likelihood, ``BIC - 2 sum log(largest responsibility)``. Lower is better.

        Parameters
        ----------
        X, sample_weight
            As for `score`.
        """
        summary = self._summary(X, sample_weight, hard=True)
        return float(criteria.bic(summary.log_likelihood, self._n_parameters(), summary.weight))

"""The variational Bayesian estimator."""

from typing import Any, ClassVar

import sklearn.mixture

from .base import CONSTRAINTS, Estimator


class BayesianGaussianMixture(Estimator, sklearn.mixture.BayesianGaussianMixture):
    """A Gaussian mixture fitted by variational inference, which empties the components that it does not need.

    Parameters
    ----------
    n_components : int, default=1
        The most components that may be used.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float, default=1e-3
        Fitting stops when the lower bound, a sum over rows, changes by less than this.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}, default="dirichlet_process"
    weight_concentration_prior : float, optional
        Lower values favour fewer components. The default is ``1 / n_components``.
    mean_precision_prior : float, optional
        How many rows the prior mean is worth. The default is 1.
    mean_prior : array-like of shape (d,), optional
        The default is the mean of the data.
    degrees_of_freedom_prior : float, optional
        Of the Wishart prior. The default is d.
    covariance_prior : float or array-like, optional
        (d, d) if full or tied, (d,) if diag, a number if spherical. The default is the covariance of the data.

    Attributes
    ----------
    weight_concentration_ : ndarray of shape (K,), or a pair of them for a Dirichlet process
    mean_precision_ : ndarray of shape (K,)
    degrees_of_freedom_ : ndarray of shape (K,), or a number if tied
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, covariance_prior_
        The priors in use.
    prior_reach_ : float
        Components farther than this from ``mean_prior_`` are fill values, and are not drawn to it. Usually infinite.

    Notes
    -----
    Its other parameters, its attributes and its methods are those of `GaussianMixture`, with scikit-learn's defaults
    but for ``reg_covar="auto"``. It has no ``missing``, ``noise``, ``shrinkage``, ``fixed`` or ``assignment``, and no
    ``bic``, ``aic``, ``icl``, ``adapt``, ``marginal``, ``condition`` or ``from_parameters``.

    Examples
    --------
    >>> bayesian = fastgmm.BayesianGaussianMixture(n_components=5, random_state=0).fit(X)
    >>> in_use = bayesian.means_[bayesian.weights_ > 0.05]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **sklearn.mixture.BayesianGaussianMixture._parameter_constraints,
        **CONSTRAINTS,
    }

    def __init__(
        self,
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
        backend: str = "numba",
        device: Any = None,
        init_size: int | None = None,
        accelerate: bool = False,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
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

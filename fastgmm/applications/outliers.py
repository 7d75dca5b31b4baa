"""Outlier detection by the density of a mixture."""

from collections.abc import Iterable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils._param_validation import Interval

from ..core.stats import Array
from ..estimators.gaussian import GaussianMixture
from .base import MadeOfMixtures, pooled_spread


def _without_lightest(weights: Array, fraction: float) -> Array:
    """Return the weights with the lightest set to zero, as far as those add up to no more than ``fraction``."""
    order, kept = np.argsort(weights), weights.copy()
    kept[order[weights[order].cumsum() <= fraction * (1 + 1e-6)]] = 0
    return kept / kept.sum()


def _scores(mixture: GaussianMixture, X: Array) -> Array:
    # Densities on different columns cannot be compared, but tail probabilities can.
    return np.log(mixture.tail_probability(X)) if mixture.missing == "marginalize" else mixture.score_samples(X)


class MixtureOutlierDetector(OutlierMixin, MadeOfMixtures):
    """Flag the rows to which a Gaussian mixture gives the lowest density.

    Outliers in the training rows may attract components of their own, and so hide. The lightest components therefore
    get a weight of zero, as far as they hold no more than ``contamination`` of the rows between them.

    Parameters
    ----------
    n_components : "auto", int or sequence of int, default="auto"
        BIC chooses among several; "auto" is 1 to 9.
    contamination : float, default=0.01
        The fraction of the training rows to flag, above 0 and at most 0.5.
    covariance_type : str or sequence of str, default="full"
        As for `GaussianMixture`. BIC chooses among several, or among "all".
    reg_covar, shrinkage, rank, missing, random_state, n_jobs
        As for `GaussianMixture`. With ``missing="marginalize"``, a row's score is the logarithm of its
        `GaussianMixture.tail_probability`, which is comparable between rows that lack different values.

    Attributes
    ----------
    mixture_ : GaussianMixture
    offset_ : float
        Rows that score below this are outliers.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        If the data had column names.

    Examples
    --------
    >>> detector = fastgmm.MixtureOutlierDetector(2, contamination=0.02, random_state=0).fit(X)
    >>> outliers = X[detector.predict(X) == -1]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MadeOfMixtures._parameter_constraints,
        "contamination": [Interval(Real, 0, 0.5, closed="right")],
    }

    def __init__(
        self,
        n_components: int | str | Iterable[int] = "auto",
        *,
        contamination: float = 0.01,
        covariance_type: str | Iterable[str] = "full",
        reg_covar: float | str = "auto",
        shrinkage: float | str = 0.0,
        rank: int | None = None,
        missing: str = "error",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.contamination = contamination
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar
        self.shrinkage = shrinkage
        self.rank = rank
        self.missing = missing
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture, and set the threshold.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Frequencies: a weight of 2 is a repeated row.

        Returns
        -------
        self

        Examples
        --------
        >>> detector = fastgmm.MixtureOutlierDetector(2, contamination=0.02, random_state=0).fit(X)
        >>> threshold = detector.offset_
        """
        rows, names = self._read_to_fit(X, sample_weight)
        mixture = self._fit_mixture(rows, lambda: pooled_spread([rows]))
        mixture.weights_ = _without_lightest(mixture.weights_, self.contamination)
        if not mixture.weights_.all():
            mixture.lower_bound_ = -np.inf  # the fit's bound no longer describes the model
        scores = _scores(mixture, rows.X).astype(np.float64)
        cutoff = np.quantile(scores, self.contamination, weights=rows.weights, method="inverted_cdf")
        higher = scores[scores > cutoff]
        self.mixture_, self.offset_ = mixture, float((cutoff + higher.min()) / 2 if len(higher) else cutoff)
        self._keep_columns(rows.n_features, names)
        return self

    def score_samples(self, X: Any) -> Array:
        """Return the log-density of the rows ``X`` (n, d), as (n,). Lower is more unusual.

        Examples
        --------
        >>> detector = fastgmm.MixtureOutlierDetector(2, contamination=0.02, random_state=0).fit(X)
        >>> most_unusual = X[detector.score_samples(X).argmin()]
        """
        X = self._read_to_predict(X)
        return _scores(self.mixture_, X).astype(np.float64)

    def decision_function(self, X: Any) -> Array:
        """Return `score_samples` less ``offset_``, (n,). It is negative for outliers.

        Examples
        --------
        >>> detector = fastgmm.MixtureOutlierDetector(2, contamination=0.02, random_state=0).fit(X)
        >>> outliers = X[detector.decision_function(X) < 0]
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """Return -1 for the outliers among the rows ``X`` (n, d), and 1 for the others, as (n,).

        Examples
        --------
        >>> detector = fastgmm.MixtureOutlierDetector(2, contamination=0.02, random_state=0).fit(X)
        >>> detector.predict([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 6.0, 0.2]])
        array([ 1, -1])
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

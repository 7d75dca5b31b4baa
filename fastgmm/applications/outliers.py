"""Outlier detection by the distances of rows from the components of a mixture."""

from collections.abc import Iterable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils._param_validation import Interval

from ..core.rows import DOUBLE, Rows
from ..core.stats import Array
from ..data.dataset import Dataset, InMemory
from ..data.sources import open_data
from ..estimators.gaussian import GaussianMixture
from ..estimators.scoring import Job, result_type
from ..fitting.plans import carry_out
from ..storage.upgrades import upgrade_detector
from .base import MadeOfMixtures, read_shares, rows_to_fit
from .evidence import are_counts, as_observations
from .outlier_scores import OutlierScores, discounted_weights, threshold


class MixtureOutlierDetector(OutlierMixin, MadeOfMixtures):
    """Flag the rows that lie far out in a Gaussian mixture.

    A row's Mahalanobis distance from each component gives a chi-squared tail probability. Its score is the logarithm of
    their weighted mean. Components that are far or wide beside the data as a whole get less weight, so that outliers
    cannot hide in one of their own.

    Parameters
    ----------
    n_components : "auto", int or sequence of int, default="auto"
        BIC chooses among several; "auto" grows the mixture up to 13.
    contamination : float, default=0.01
        The fraction of the training rows to flag, above 0 and at most 0.5. Rows whose scores tie are flagged together.
    covariance_type : str or sequence of str, default="full"
        As for `GaussianMixture`. BIC chooses among several, or among "all".
    reg_covar, shrinkage, rank, missing, random_state, n_jobs
        As for `GaussianMixture`. Scores are comparable between rows that lack different values.

    Attributes
    ----------
    mixture_ : GaussianMixture
    weights_ : ndarray of shape (K,)
        The weight of each component in the score. It is None if version 0.2.0 made the fit, whose score is then kept.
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
    _saved_as, _fitted = "MixtureOutlierDetector", ("mixture_", "weights_", "offset_")

    weights_: Array | None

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
        X : array-like of shape (n, d), or a source
            A large source gives the mixture a sample. The threshold comes from all its rows.
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Whole numbers count repeats of a row. Of other weights, only the ratios matter. May name a column of ``X``.

        Returns
        -------
        self

        Examples
        --------
        >>> detector = fastgmm.MixtureOutlierDetector(2, contamination=0.02, random_state=0).fit(X)
        >>> threshold = detector.offset_
        """
        self._validate_params()
        data, seed = open_data(X, self._reading(), sample_weight).without_labels().counted(), self._seed()
        rows = rows_to_fit(data, seed)
        one_row, observed = 1.0, as_observations(rows, by_count := are_counts(rows))
        if rows.weights is not None and not by_count:
            one_row, rows = float(rows.weights.max()), observed
        mixture = carry_out(self._densities(rows, [observed], seed).plan(observed, data.dtype, self.n_jobs))
        weights = discounted_weights(mixture)
        offset = threshold(data, OutlierScores(mixture, weights), self.contamination, one_row)
        self.mixture_, self.weights_, self.offset_ = mixture, weights, offset
        self._keep_columns(data)
        return self

    def _scorer(self, data: Dataset) -> tuple[Job, np.dtype]:
        """Return the function that scores a block of the data, and the type of the scores."""
        mixture = self.mixture_
        if self.weights_ is None:  # the score of version 0.2.0
            if mixture.missing == "marginalize":
                return lambda rows: np.log(mixture.tail_probability(rows.X)).astype(DOUBLE), DOUBLE
            return lambda rows: mixture.score_samples(rows.X).astype(DOUBLE), DOUBLE
        scores, dtype = OutlierScores(mixture, self.weights_), result_type(mixture, data)
        return lambda rows: scores(rows, dtype), dtype

    def _mixtures(self) -> list[GaussianMixture]:
        if not isinstance(self.offset_, Real) or np.isnan(self.offset_):
            raise ValueError(f"offset_ must be a number, got {self.offset_!r}.")
        if self.weights_ is not None:
            read_shares(self.weights_, "weights_", (self.mixture_.n_components,))
        return [self.mixture_]

    def _answers(self, rows: Rows) -> dict[str, Array]:
        scores = self._scorer(InMemory(rows))[0](rows)
        return {"outlier": scores < self.offset_, "score": scores}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_detector(state))

    def score_samples(self, X: Any) -> Any:
        """Return the score of each of the rows ``X`` (n, d), as (n,). It is at most 0, and lower is more unusual.

        Examples
        --------
        >>> detector = fastgmm.MixtureOutlierDetector(2, contamination=0.02, random_state=0).fit(X)
        >>> most_unusual = X[detector.score_samples(X).argmin()]
        """
        score, dtype = self._scorer(data := self._open(X))
        return data.map(score, (), dtype)

    def decision_function(self, X: Any) -> Any:
        """Return `score_samples` less ``offset_``, (n,). It is negative for outliers.

        Examples
        --------
        >>> detector = fastgmm.MixtureOutlierDetector(2, contamination=0.02, random_state=0).fit(X)
        >>> outliers = X[detector.decision_function(X) < 0]
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Any:
        """Return -1 for the outliers among the rows ``X`` (n, d), and 1 for the others, as (n,).

        Examples
        --------
        >>> detector = fastgmm.MixtureOutlierDetector(2, contamination=0.02, random_state=0).fit(X)
        >>> detector.predict([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 6.0, 0.2]])
        array([ 1, -1])
        """
        return np.where(self.score_samples(X) < self.offset_, -1, 1)

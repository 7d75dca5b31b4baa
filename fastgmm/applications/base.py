"""What the classifier and the outlier detector share: reading data, and fitting a mixture that suits some rows."""

import warnings
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from ..core.rows import Rows
from ..core.scatter import Scatter
from ..core.stats import Array
from ..data.arrays import check_shape
from ..data.dataset import InMemory, Reading, concatenate
from ..data.sampling import check_frequencies
from ..data.sources import open_data
from ..estimators.conventions import check_columns
from ..estimators.fitting import fit_model
from ..estimators.gaussian import GaussianMixture
from ..estimators.remarks import OPENING
from ..families import COVARIANCE_TYPES, covariance_model
from ..models.covariance_models import NAMES
from ..selection import select

MOST_COMPONENTS = 9
"""The most that ``n_components="auto"`` tries."""

PASSED_ON = ("reg_covar", "shrinkage", "rank", "missing", "random_state", "n_jobs")
"""The parameters that each mixture takes unchanged."""

FEWEST_ROWS = 5
"""The fewest rows from which to estimate a variance. A covariance matrix needs ``2 (d + 1)``."""

Spread = tuple[Array, Array]
"""A mean and a variance for each column."""


def rows_needed(scatter: Scatter, n_features: int) -> int:
    """Return the fewest rows from which to estimate a covariance with this kind of ``scatter``."""
    return max(FEWEST_ROWS, 2 * (n_features + 1) * scatter.matrices)


def _column_means(X: Array, weights: Array | None) -> Array:
    """Return the weighted mean of each column's observed values, or NaN if it has none."""
    means = np.ma.average(np.ma.masked_invalid(X.astype(np.float64)), 0, weights)
    return np.ma.filled(means, np.nan)


def pooled_spread(parts: list[Rows]) -> Spread:
    """Return the mean of all the rows, and their variance within ``parts``. Where that is zero, use the total."""
    whole = concatenate(parts)
    mean, deviations = _column_means(whole.X, whole.weights), [p.X - _column_means(p.X, p.weights) for p in parts]
    within, overall = (_column_means(each**2, whole.weights) for each in (np.vstack(deviations), whole.X - mean))
    return mean, np.where(within > 1e-20 * overall, within, overall)


def _with_pseudo_rows(rows: Rows, spread: Spread, weight: float) -> tuple[Array, Array]:
    """Return the rows and their weights, with ``2 d`` made-up rows of this total ``weight`` appended.

    The new rows have the mean of the real ones, and the variances of ``spread``.
    """
    d, mean = rows.n_features, _column_means(rows.X, rows.weights)
    steps = np.diag(np.sqrt(d * spread[1]))
    X = np.vstack([rows.X, np.where(np.isnan(mean), spread[0], mean) + np.vstack([steps, -steps])])
    return X, np.r_[np.ones(len(rows)) if rows.weights is None else rows.weights, np.full(2 * d, weight / (2 * d))]


class MadeOfMixtures(BaseEstimator):
    """An estimator that fits mixtures to rows in memory."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), "array-like"],
        "covariance_type": [StrOptions({*COVARIANCE_TYPES, "all"}), "array-like"],
        **{name: GaussianMixture._parameter_constraints[name] for name in PASSED_ON},
    }
    n_components: int | str | Iterable[int]
    covariance_type: str | Iterable[str]
    missing: str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    def _passed_on(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PASSED_ON}

    def _read(self, X: Any, sample_weight: Any = None, labels: Any = None) -> InMemory:
        data = open_data(X, Reading(missing=self.missing == "marginalize"), sample_weight, labels)
        if not isinstance(data, InMemory):
            raise TypeError(f"{type(self).__name__} needs an array or a frame in memory, got a {type(X).__name__}.")
        return data

    def _read_to_fit(self, X: Any, sample_weight: Any, labels: Any = None) -> tuple[Rows, list[str] | None]:
        """Return the rows that have some weight, and the names of their columns."""
        self._validate_params()
        data = self._read(X, sample_weight, labels).counted()
        check_shape((data.n_rows, data.n_features), min_rows=2)
        check_frequencies(data, type(self).__name__)
        (rows := data.rows).check_finite()
        return rows if rows.weights is None else rows.take(np.flatnonzero(rows.weights)), data.columns

    def _keep_columns(self, n_features: int, names: list[str] | None) -> None:
        self.n_features_in_ = n_features
        if names:
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _read_to_predict(self, X: Any) -> Array:
        check_is_fitted(self)
        check_columns(self, data := self._read(X), self.n_features_in_)
        return data.rows.X

    def _fit_mixture(self, rows: Rows, spread: Callable[[], Spread]) -> GaussianMixture:
        """Fit the mixture that the parameters ask for, or choose one by BIC.

        If the ``rows`` are too few for one covariance, they are padded with rows that have the variances ``spread()``.
        """
        counts = self.n_components
        types = [self.covariance_type] if isinstance(self.covariance_type, str) else list(self.covariance_type)
        types = list(NAMES) if types == ["all"] else types
        if not types:
            raise ValueError("covariance_type is empty.")
        simplest = min(types, key=lambda name: covariance_model(name).n_parameters(1, rows.n_features))
        needed = rows_needed(covariance_model(simplest).scatter, rows.n_features)
        if rows.weight < needed:
            X, weights = _with_pseudo_rows(rows, spread(), needed - rows.weight)
            kind = "full" if simplest == "lowrank" else simplest  # for one component they are the same model
            return GaussianMixture(covariance_type=kind, **self._passed_on()).fit(X, sample_weight=weights)
        # A component of outliers does a density no harm, and these estimators take no `noise`: so none is reported.
        if isinstance(counts, Integral) and len(types) == 1:
            model = GaussianMixture(int(counts), covariance_type=simplest, **self._passed_on())
            fit_model(model, rows.X, name_outliers=False, sample_weight=rows.weights)
            return model
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", OPENING)
            if isinstance(counts, str):  # the user chose no range, so need not hear that its top end won
                warnings.filterwarnings("ignore", "The best number of components")
                counts = range(1, 1 + int(min(rows.weight // needed, len(rows), MOST_COMPONENTS)))
            return select(rows.X, counts, types, sample_weight=rows.weights, **self._passed_on()).best_estimator_

"""Classification by one mixture for each class."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..core.rows import Rows, raise_overflow
from ..core.scatter import DIAG, FULL
from ..core.stats import Array, ClusterStats
from ..data.arrays import as_parameter
from ..data.labels import encode
from ..estimators.attributes import attributes
from ..estimators.gaussian import GaussianMixture
from ..families.gaussian.shrinkage import choose_shrinkage
from ..models.covariance_models import covariance_model
from .base import MadeOfMixtures, pooled_spread, rows_needed


def _split_by_class(rows: Rows) -> tuple[Array, list[Rows]]:
    assert rows.labels is not None
    if rows.labels.dtype.kind == "f" and np.isinf(rows.labels).any():
        raise ValueError("Input y contains infinity.")
    classes, codes = encode(rows.labels)
    if (codes < 0).any():
        raise ValueError(
            "Input y contains NaN or None. To learn from rows of unknown class too, use "
            "fastgmm.GaussianMixture(n_classes).fit(X, labels=y)."
        )
    if classes.dtype.kind == "f":
        check_classification_targets(rows.labels)
    return classes, [rows.take(np.flatnonzero(codes == c)) for c in range(len(classes))]


def _pooled(stats: ClusterStats, variances: Array) -> Array:
    """Return the covariance within the components. If rows are too few even for that, ``variances`` stand in."""
    total = stats.counts.sum()
    lacking = max(0, rows_needed(stats.form, len(variances)) - (total - len(stats.counts)))
    return stats.form.add_to_diagonal(stats.scatter.sum(0, keepdims=True), lacking * variances) / (total + lacking)


def _shrink_together(
    mixtures: list[GaussianMixture], parts: list[Rows], shrinkage: float | str, variances: Array
) -> None:
    """Shrink all classes' covariances towards one, as in regularised discriminant analysis (Friedman, 1989).

    A mixture's own ``shrinkage`` pools only its own components, and most classes have just one. ``parts`` are the rows
    of each class, and ``variances`` are those within the classes.
    """
    models = [attributes(mixture).model for mixture in mixtures]
    form = FULL if any(model.scatter.matrices for model in models) else DIAG
    each = [
        mixture.statistics(part.X, part.weights, scatter="full" if form.matrices else "diag")
        for mixture, part in zip(mixtures, parts, strict=True)
    ]
    counts, means, scatter = (
        np.concatenate([getattr(stats, name) for stats in each]) for name in ("counts", "means", "scatter")
    )
    together = ClusterStats.centred(counts, means, scatter, form)
    ridge = np.max([mixture.reg_covar_ for mixture in mixtures], axis=0)  # unequal ones would favour some classes
    if isinstance(shrinkage, str):
        shrinkage = choose_shrinkage(covariance_model(form.name), together, ridge)
    pooled = _pooled(together, variances)
    for mixture, model, stats in zip(mixtures, models, each, strict=True):
        lacking = rows_needed(model.scatter, len(variances)) - stats.counts.sum()
        view, pseudo_rows = attributes(mixture), float(max(shrinkage, lacking))
        result = replace(view.result(), ridge=ridge, shrinkage=pseudo_rows, bound=-np.inf, blur=None)
        view.write(replace(result, mixture=view.shrunk(stats, pooled, pseudo_rows, ridge)), view.dtype)


class MixtureClassifier(ClassifierMixin, MadeOfMixtures):
    """Mixture discriminant analysis: one Gaussian mixture for each class, and Bayes' rule between them.

    A class with too few rows for its covariance, ``2 (d + 1)`` for a matrix and otherwise 5, gets one Gaussian. The
    variances within all the classes stand in for the rows that it lacks.

    Parameters
    ----------
    n_components : "auto", int or sequence of int, default="auto"
        The components of each class. BIC chooses among several, for each class by itself; "auto" is 1 to 9.
    covariance_type : str or sequence of str, default="full"
        As for `GaussianMixture`. BIC chooses among several, or among "all".
    shrinkage : float or "auto", default=0.0
        Give each component this many more rows, which have the covariance pooled over all the classes: regularised
        discriminant analysis. "auto" chooses the number from the data. Use it when there are many columns.
    reg_covar, rank, missing, random_state, n_jobs
        As for `GaussianMixture`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_prior_ : ndarray of shape (n_classes,)
        Each class's fraction of the training rows. Assign to it to predict for other proportions.
    mixtures_ : list of GaussianMixture
        One for each class.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        If the data had column names.

    Examples
    --------
    >>> classifier = fastgmm.MixtureClassifier([1, 2], random_state=0).fit(X[::2], species[::2])
    >>> accuracy = classifier.score(X[1::2], species[1::2])
    """

    def __init__(
        self,
        n_components: int | str | Iterable[int] = "auto",
        *,
        covariance_type: str | Iterable[str] = "full",
        reg_covar: float | str = "auto",
        shrinkage: float | str = 0.0,
        rank: int | None = None,
        missing: str = "error",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar
        self.shrinkage = shrinkage
        self.rank = rank
        self.missing = missing
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a mixture to the rows of each class.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,)
            Integers or strings.
        sample_weight : array-like of shape (n,), optional
            Frequencies: a weight of 2 is a repeated row.

        Returns
        -------
        self

        Examples
        --------
        >>> len(fastgmm.MixtureClassifier(1).fit(X, species).mixtures_)
        3
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        rows, names = self._read_to_fit(X, sample_weight, column_or_1d(y, warn=True) if np.asarray(y).ndim > 1 else y)
        classes, parts = _split_by_class(rows)
        mixtures, spread = [], cache(lambda: pooled_spread(parts))
        for label, part in zip(classes.tolist(), parts, strict=True):
            try:
                mixtures.append(self._fit_mixture(part, spread))
            except ValueError as error:
                raise ValueError(f"Cannot fit the {len(part)} rows of class {label!r}. {error}") from error
        if self.shrinkage:
            _shrink_together(mixtures, parts, self.shrinkage, spread()[1])
        self.classes_, self.mixtures_ = classes, mixtures
        self.class_prior_ = np.array([part.weight for part in parts]) / rows.weight
        self._keep_columns(rows.n_features, names)
        return self

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`, (n, n_classes).

        Examples
        --------
        >>> classifier = fastgmm.MixtureClassifier(1).fit(X, species)
        >>> classifier.predict_log_proba(X).shape
        (150, 3)
        """
        X = self._read_to_predict(X)
        prior = as_parameter(self.class_prior_, "class_prior_", self.classes_.shape)
        if prior.min() < 0 or not prior.any():
            raise ValueError("class_prior_ must not be negative, or all zero.")
        with np.errstate(divide="ignore"):
            joint = np.column_stack([mixture.score_samples(X) for mixture in self.mixtures_]) + np.log(prior)
        if not np.isfinite(joint.max(1)).all():
            raise_overflow()
        return log_softmax(joint, axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of ``classes_`` for the rows ``X`` (n, d), as (n, n_classes).

        Examples
        --------
        >>> classifier = fastgmm.MixtureClassifier(1).fit(X, species)
        >>> classifier.predict_proba(X).shape
        (150, 3)
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """Return the likeliest of ``classes_`` for the rows ``X`` (n, d), as (n,).

        Examples
        --------
        >>> classifier = fastgmm.MixtureClassifier(1).fit(X, species)
        >>> classifier.predict(X[[0, 149]])
        array([0, 2])
        """
        likeliest = self.predict_log_proba(X).argmax(1)
        return self.classes_[likeliest]

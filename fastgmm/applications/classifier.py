"""Classification by one mixture for each class."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..core.backend import Backend
from ..core.covariance import CannotBeFitted
from ..core.mixture import Components
from ..core.rows import Rows, raise_overflow
from ..core.scatter import DIAG, FULL, Scatter
from ..core.stats import Array, ClusterStats
from ..data.conversion import decoded
from ..data.dataset import Dataset, InMemory, cut
from ..data.labels import encode, join
from ..data.sampling import all_or_sample, drop_weightless
from ..data.sources import open_data
from ..estimators.attributes import attributes
from ..estimators.gaussian import GaussianMixture
from ..estimators.parameters import backend_of
from ..estimators.prepared import components_of
from ..estimators.scoring import Job, result_type
from ..families.gaussian.attributes import log_of_weights
from ..families.gaussian.shrinkage import FEWEST_PSEUDO_ROWS, choose_shrinkage
from ..models.covariance_models import MODELS, rows_needed
from .base import MadeOfMixtures, read_shares, rows_to_fit
from .densities import SAMPLE_ROWS, Densities
from .evidence import are_counts, as_observations

MOST_ROUNDS, LEAST_GAIN = 30, 0.005
"""A small class's own covariance fills its missing values badly. So EM goes on under the shrunk covariances, for at
most so many steps, until one narrows them by less than so many nats for each row."""

POSTERIORS = 2**22
"""About the most probabilities that are held at once, where only each row's highest is wanted."""


def _classes_in(rows: Rows) -> list[tuple[Array, Array]]:
    """Check a chunk, and return its classes, in the type of its labels, and the total weight of each."""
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
    if counted := drop_weightless(rows):
        counted.check_finite()
    return [(classes.astype(rows.labels.dtype), np.bincount(codes, rows.weights))]


def _class_totals(data: Dataset) -> tuple[Array, Array]:
    """Return the sorted classes, in the type of the labels, and the total weight of each."""
    each, weights = zip(*data.fold(_classes_in), strict=True)
    classes, codes = encode(labels := join(each))
    return classes.astype(labels.dtype), np.bincount(codes, np.concatenate(weights))


def _codes(rows: Rows, classes: Array) -> Array:
    """Return the position of each row's label among the ``classes``."""
    assert rows.labels is not None
    own, codes = encode(rows.labels)
    return classes.searchsorted(own.astype(classes.dtype))[codes]


def _log_posteriors(backend: Backend, each: list[Components], log_prior: Array, rows: Rows) -> Array:
    """Apply Bayes' rule to the densities of the classes. The answers have the type of ``log_prior``."""
    loaded, joint = backend.load(rows), np.empty((len(rows), len(each)), log_prior.dtype)
    for column, components in enumerate(each):
        joint[:, column] = loaded.evaluate(components, "score", joint.dtype)
    joint += log_prior
    if not np.isfinite(highest := joint.max(1, keepdims=True)).all():
        raise_overflow()
    joint -= highest
    joint -= np.log(np.exp(joint).sum(1, keepdims=True))
    return joint


def _brier_score(parts: list[Rows], prior: Array, seed: int, mixtures: list[GaussianMixture]) -> float:
    """Return the mean squared error of the probabilities that the ``mixtures`` give to a sample of each class."""
    each, total = [components_of(mixture) for mixture in mixtures], 0.0
    for code in np.flatnonzero([len(part) for part in parts]):
        rows = all_or_sample(InMemory(parts[code]), max(SAMPLE_ROWS // len(parts), 100), seed)
        errors = np.exp(_log_posteriors(backend_of(mixtures[0]), each, log_of_weights(prior), rows))
        errors[:, code] -= 1
        total += prior[code] * np.average(np.square(errors).sum(1), weights=rows.weights)
    return total


def _pooled(stats: ClusterStats, variances: Array) -> Array:
    """Return the covariance within the components. If rows are too few even for that, ``variances`` stand in."""
    total = stats.counts.sum()
    lacking = max(0, rows_needed(len(variances), stats.form.matrices) - (total - len(stats.counts)))
    return stats.form.add_to_diagonal(stats.scatter.sum(0, keepdims=True), lacking * variances) / (total + lacking)


def _statistics(mixture: GaussianMixture, rows: Rows, blur: Array | float, form: Scatter) -> ClusterStats:
    """Return the statistics of each component, with its ``blur``."""
    stats = mixture.statistics(rows.X, rows.weights, scatter="full" if form.matrices else "diag")
    scatter = form.add_to_diagonal(stats.scatter, stats.counts[:, None] * blur)
    return ClusterStats.centred(stats.counts, stats.means, scatter, form)


def _shrink_together(
    mixtures: list[GaussianMixture], parts: list[Rows], shrinkage: float | str, variances: Array
) -> None:
    """Shrink all classes' covariances towards one, as in regularised discriminant analysis (Friedman, 1989).

    A mixture's own ``shrinkage`` pools only its own components, and most classes have just one. ``parts`` are the rows
    of each class, and ``variances`` are those within the classes.
    """
    blurs = [getattr(mixture, "blur_", 0) for mixture in mixtures]
    form = FULL if any(attributes(mixture).model.scatter.matrices for mixture in mixtures) else DIAG
    before, is_complete = -np.inf, not any(part.unflagged().missing for part in parts)
    for _ in range(MOST_ROUNDS):
        each = [_statistics(*own, form) for own in zip(mixtures, parts, blurs, strict=True)]
        _shrink_once(mixtures, each, shrinkage, variances)
        if is_complete:
            return
        counts = np.concatenate([stats.counts for stats in each])
        shrunk = [attributes(mixture).mixture() for mixture in mixtures]
        logs = [np.broadcast_to(m.covariance.log_determinants(len(variances)), m.weights.shape) for m in shrunk]
        if (narrowness := np.average(np.concatenate(logs), weights=counts)) < before + LEAST_GAIN:
            return
        before = narrowness


def _shrink_once(
    mixtures: list[GaussianMixture], each: list[ClusterStats], shrinkage: float | str, variances: Array
) -> None:
    """Give the mixtures the shrunk covariances of their statistics."""
    models, form = [attributes(mixture).model for mixture in mixtures], each[0].form
    counts, means, scatter = (
        np.concatenate([getattr(stats, name) for stats in each]) for name in ("counts", "means", "scatter")
    )
    together = ClusterStats.centred(counts, means, scatter, form)
    ridge = np.max([attributes(mixture).result().ridge for mixture in mixtures], axis=0)
    if isinstance(shrinkage, str):
        chosen = choose_shrinkage(MODELS[form.name], together, ridge)
        # The least candidate stands for none, which a few rows rule out. Small classes get their own rows below.
        shrinkage = 0.0 if np.isclose(chosen, FEWEST_PSEUDO_ROWS) else chosen
    pooled = _pooled(together, variances)
    for mixture, model, stats in zip(mixtures, models, each, strict=True):
        lacking = rows_needed(len(variances), model.scatter.matrices) - stats.counts.sum()
        view, pseudo_rows = attributes(mixture), float(max(shrinkage, lacking))
        result = replace(view.result(), ridge=ridge, shrinkage=pseudo_rows, bound=-np.inf, blur=None)
        view.write(replace(result, mixture=view.shrunk(stats, pooled, pseudo_rows, ridge)), view.dtype)


class MixtureClassifier(ClassifierMixin, MadeOfMixtures):
    """Mixture discriminant analysis: one Gaussian mixture for each class, and Bayes' rule between them.

    Each covariance is shrunk towards the one pooled over all the classes, so small classes borrow from large ones.

    Parameters
    ----------
    n_components : "auto", int or sequence of int, default="auto"
        The components of each class. BIC chooses among several, for each class by itself; "auto" grows each
        mixture up to 13.
    covariance_type : str or sequence of str, default="full"
        As for `GaussianMixture`. BIC chooses among several, or among "all".
    shrinkage : float or "auto", default="auto"
        Give each component this many more rows, which have the covariance pooled over all the classes: regularised
        discriminant analysis. "auto" takes the number that best predicts left-out rows. With 0 and one component, this
        is quadratic discriminant analysis.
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

    _saved_as, _fitted = "MixtureClassifier", ("classes_", "class_prior_", "mixtures_")

    def __init__(
        self,
        n_components: int | str | Iterable[int] = "auto",
        *,
        covariance_type: str | Iterable[str] = "full",
        reg_covar: float | str = "auto",
        shrinkage: float | str = "auto",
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit a mixture to the rows of each class.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
            A large source gives the mixtures a sample that holds every class. The priors come from all its rows.
        y : array-like of shape (n,)
            Integers or strings. May name a column of ``X``, or come with a function's blocks under the key "labels".
        sample_weight : array-like of shape (n,), optional
            Whole numbers count repeats of a row. Other weights set the priors, and within a class only their ratios
            matter. May name a column of ``X``.

        Returns
        -------
        self

        Examples
        --------
        >>> len(fastgmm.MixtureClassifier(1).fit(X, species).mixtures_)
        3
        """
        self._validate_params()
        if y is None and not callable(X):
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if isinstance(y, list | tuple) and all(isinstance(label, str) for label in y):
            y = np.array(y)  # so that predictions are text too, and not objects
        if len(y.shape if hasattr(y, "shape") else np.asarray(y).shape) > 1:
            y = column_or_1d(y, warn=True)
        data, seed = open_data(X, self._reading(), sample_weight, y), self._seed()
        if not data.has_labels:
            raise ValueError('The source has no labels. Pass y, or yield blocks such as {"X": X, "labels": y}.')
        classes, totals = _class_totals(data)
        shares = 1 / np.where(totals > 0, totals, 1)  # each class gets the same part of a sample, however rare it is
        rows = rows_to_fit(data.counted(), seed, len(classes), lambda rows: shares[_codes(rows, classes)])
        codes, rows = _codes(rows, classes), replace(rows, labels=None)
        by_count = are_counts(rows)
        parts = [as_observations(rows.take(np.flatnonzero(codes == code)), by_count) for code in range(len(classes))]
        if not by_count:
            rows = replace(rows, weights=None)
        densities, prior = self._densities(rows, parts, seed), totals / totals.sum()
        mixtures = self._fit_each(densities, parts, classes, data.dtype)
        # A spike on a tied value, such as an exact zero, outbids any class that happens to have no spike there. That is
        # right only if the ties tell the classes apart, which the labels show and the likelihood does not.
        if wider := densities.without_spikes(mixtures):
            smooth = self._fit_each(wider, parts, classes, data.dtype)
            mixtures = min(mixtures, smooth, key=partial(_brier_score, parts, prior, seed))
        self.classes_, self.class_prior_, self.mixtures_ = classes, prior, mixtures
        self._keep_columns(data)
        return self

    def _fit_each(
        self, densities: Densities, parts: list[Rows], classes: Array, dtype: np.dtype
    ) -> list[GaussianMixture]:
        """Return the mixture of each class, whose rows are the ``parts``."""
        mixtures = []
        for label, part, outcome in zip(classes.tolist(), parts, densities.fit_each(parts, dtype), strict=True):
            if isinstance(outcome, CannotBeFitted):
                raise ValueError(f"Cannot fit the {len(part)} rows of class {label!r}. {outcome}") from outcome
            mixtures.append(outcome)
        if self.shrinkage:
            seen = [code for code, part in enumerate(parts) if len(part)]
            _shrink_together([mixtures[c] for c in seen], [parts[c] for c in seen], self.shrinkage, densities.spread[1])
        return mixtures

    def _prior(self) -> Array:
        return read_shares(self.class_prior_, "class_prior_", self.classes_.shape)

    def _mixtures(self) -> list[GaussianMixture]:
        if self._prior().shape != (len(self.mixtures_),):
            raise ValueError("mixtures_ must have one mixture for each of classes_.")
        return self.mixtures_

    def _posterior(self, data: Dataset) -> tuple[Job, np.dtype]:
        """Return the function that gives a block of the data its log-probabilities, and their type."""
        first, each = self.mixtures_[0], [components_of(mixture) for mixture in self.mixtures_]
        log_prior = log_of_weights(self._prior()).astype(dtype := result_type(first, data))
        return partial(_log_posteriors, backend_of(first), each, log_prior), dtype

    def _likeliest(self, posterior: Job, rows: Rows) -> tuple[Array, Array]:
        """Return each row's likeliest class and its log-probability. Those of all the classes are held for few rows."""
        each = (
            (logs.argmax(1), logs.max(1)) for logs in map(posterior, cut(rows, POSTERIORS // len(self.classes_) + 1))
        )
        codes, highest = map(np.concatenate, zip(*each, strict=True))
        return codes, highest

    def _answers(self, rows: Rows) -> dict[str, Array]:
        codes, logs = self._likeliest(self._posterior(InMemory(rows))[0], rows)
        return {"class": self.classes_[codes], "probability": np.exp(logs)}

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`, (n, n_classes).

        Examples
        --------
        >>> classifier = fastgmm.MixtureClassifier(1).fit(X, species)
        >>> classifier.predict_log_proba(X).shape
        (150, 3)
        """
        job, dtype = self._posterior(data := self._open(X))
        return data.map(job, self.classes_.shape, dtype)

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each of ``classes_`` for the rows ``X`` (n, d), as (n, n_classes).

        Examples
        --------
        >>> classifier = fastgmm.MixtureClassifier(1).fit(X, species)
        >>> classifier.predict_proba(X).shape
        (150, 3)
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Any:
        """Return the likeliest of ``classes_`` for the rows ``X`` (n, d), as (n,).

        Examples
        --------
        >>> classifier = fastgmm.MixtureClassifier(1).fit(X, species)
        >>> classifier.predict(X[[0, 149]])
        array([0, 2])
        """
        job, _ = self._posterior(data := self._open(X))
        classes = self.classes_
        return data.map(lambda rows: classes[self._likeliest(job, rows)[0]], (), classes.dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the fraction of the rows, by weight, whose class is predicted. The arguments are as for `fit`.

        Examples
        --------
        >>> accuracy = fastgmm.MixtureClassifier(1).fit(X, species).score(X, species)
        """
        if not isinstance(y, str | None):
            return float(super().score(X, decoded(y), decoded(sample_weight)))
        if not (data := self._open(X, sample_weight=sample_weight, labels=y)).has_labels:
            raise ValueError("score needs y: the class of each row, or the name of the column that holds it.")
        classes, (job, _) = self.classes_, self._posterior(data)

        def tally(rows: Rows) -> Array:
            return np.bincount(classes[self._likeliest(job, rows)[0]] == rows.labels, rows.weights, 2)

        wrong, right = data.fold(tally)
        return float(right / (wrong + right))

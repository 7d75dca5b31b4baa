"""`bootstrap`: standard errors and intervals of a mixture's parameters (Efron, 1979; O'Hagan and others, 2019)."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from ..core.covariance import CannotBeFitted
from ..core.rows import Rows
from ..core.runtime import warn
from ..core.scatter import Array
from ..core.table import MOST_ROWS, Report, Table, plural
from ..data.dataset import InMemory, Schema
from ..data.loaded import LoadedData
from ..data.sampling import WeightTotals, drop_weightless, everything
from ..data.sources import open_data
from ..estimators.attributes import attributes
from ..estimators.combinations import check_combinations, check_errors
from ..estimators.conventions import check_columns
from ..estimators.fitting import to_continue
from ..estimators.gaussian import GaussianMixture
from ..estimators.parameters import reading_of, settings_of
from ..fitting.classes import with_components
from ..fitting.plans import Plan
from ..fitting.progress import Progress
from .refits import Estimate, Refits
from .schedule import carry_out_all, describe_failures, draw_seeds, numbers_held, successes

MOST_PASSES = 1000

MOST_GAIN = 2.0
"""A model whose log-likelihood is this far from the maximum lies two standard errors from it, in some direction."""


@dataclass(frozen=True, eq=False)
class Parameters:
    """Values for a model's ``weights_``, ``means_`` and ``covariances_``, in their shapes after any leading axis."""

    weights: Array
    means: Array
    covariances: Array

    @classmethod
    def of(cls, model: GaussianMixture) -> "Parameters":
        """Return copies of a fitted model's own."""
        return cls(*(np.array(getattr(model, f"{field.name}_"), np.float64) for field in fields(cls)))

    def map(self, function: Callable[[Array], Array]) -> "Parameters":
        """Apply a ``function`` to each of the arrays."""
        return Parameters(*(function(values) for values in vars(self).values()))


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Report):
    """What `fastgmm.bootstrap` found. The first three attributes each have ``weights``, ``means`` and ``covariances``.

    Attributes
    ----------
    estimates : Parameters
        The model's own.
    standard_errors : Parameters
        Shaped as the model's attributes.
    resamples : Parameters
        The refits that succeeded, along a first axis, with their components in the model's order.
    failures : dict
        For each reason, how many resamples failed and were left out.
    n_resamples, n_failed : int
    columns : list of str, or None

    Examples
    --------
    >>> result = fastgmm.bootstrap(model, X, n_resamples=49, random_state=0)
    >>> print(result)  # a table of the estimates, standard errors and 95% intervals
    """

    estimates: Parameters
    standard_errors: Parameters
    resamples: Parameters
    failures: dict[str, int]
    columns: list[str] | None
    covariance_type: str  # of the shape of the covariances
    has_noise: bool = False  # whose weight is what the others leave

    @property
    def n_failed(self) -> int:
        """The resamples that were left out."""
        return sum(self.failures.values())

    @property
    def n_resamples(self) -> int:
        """The resamples that were drawn."""
        return len(self.resamples.weights) + self.n_failed

    def interval(self, level: float = 0.95) -> Parameters:
        """Return percentile intervals at this confidence ``level``. A first axis holds the lower and upper ends.

        An interval reaches at least to its estimate, which may lie at the edge of its range, as a variance of 0 does.

        Examples
        --------
        >>> result = fastgmm.bootstrap(model, X, n_resamples=49, random_state=0)
        >>> result.interval(0.9).means.shape
        (2, 3, 4)
        """
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
        intervals = self.resamples.map(lambda values: np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0))
        for name, ends in vars(intervals).items():
            estimates = getattr(self.estimates, name)
            ends[:] = np.minimum(ends[0], estimates), np.maximum(ends[1], estimates)
        return intervals

    def _owners(self, name: str, index: tuple[int, ...]) -> tuple[Any, str]:
        """Return the component and the columns that an entry of an array belongs to."""
        shared = name == "covariances" and self.covariance_type == "tied"
        component, columns = ("all", index) if shared else (index[0], index[1:])
        return component, ", ".join(self.columns[j] if self.columns else str(j) for j in columns)

    def tables(self) -> list[Table]:
        """Return the estimate, standard error and 95% interval of the first weights, means and covariances."""
        n_kept, interval = len(self.resamples.weights), self.interval()
        tables = [Table(title=f"Bootstrap of {plural(n_kept, 'resample')}", note=describe_failures(self.failures))]
        for name, values in vars(self.estimates).items():
            errors, (low, high) = getattr(self.standard_errors, name), getattr(interval, name)
            shown = np.ones(values.shape, bool)
            if name == "covariances" and self.covariance_type in ("full", "tied"):
                shown = np.triu((values != 0) | (errors != 0))
            rows = [
                [*self._owners(name, index), values[index], errors[index], low[index], high[index]]
                for index in map(tuple, np.argwhere(shown)[:MOST_ROWS])
            ]
            if name == "weights" and self.has_noise:
                left = 1 - self.resamples.weights.sum(1)
                rows.append(["noise", "", 1 - values.sum(), left.std(ddof=1), *np.quantile(left, [0.025, 0.975])])
            header = ["component", "columns" if values.ndim > 1 else "", "estimate", "standard error", "2.5%", "97.5%"]
            note = f"The first {MOST_ROWS} of {shown.sum()} are shown." if shown.sum() > MOST_ROWS else ""
            tables.append(Table(rows, header, name.capitalize(), note, n_labels=2))
        return tables


def _resampled_weights(rows: Rows, totals: WeightTotals, rng: np.random.Generator) -> Array:
    """Draw observations with replacement. Whole weights count observations, and any others stay with their rows."""
    if rows.weights is not None and totals.whole:
        return rng.multinomial(int(totals.total), rows.weights.astype(np.float64) / totals.total).astype(np.float64)
    counts = np.bincount(rng.integers(len(rows), size=len(rows)), minlength=len(rows)).astype(np.float64)
    return counts if rows.weights is None else counts * rows.weights


def bootstrap(
    model: GaussianMixture,
    X: Any,
    n_resamples: int = 999,
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    labels: Any = None,
    error_covariance: Any = None,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Bootstrap:
    """Estimate the sampling error of a fitted model's weights, means and covariances, by resampling its rows.

    Each resample is refitted from the model to its maximum, and its components are matched with the model's.

    Parameters
    ----------
    model : GaussianMixture
        Fitted to ``X``. Its parameters, such as ``missing`` and ``fixed``, apply to the refits.
    X : array-like of shape (n, d), or a source
        A source is read into memory.
    n_resamples : int
    random_state : int, RandomState or None
    sample_weight : array-like of shape (n,), optional
        Whole numbers count observations, which are resampled one by one. Other weights stay with their rows.
    labels : array-like of shape (n,), optional
        Needed if the model was fitted with them.
    error_covariance : array-like of shape (n, d) or (n, d, d), optional
        Give the measurement errors that the model was fitted with. They stay with their rows.
    n_jobs : int, optional
        Threads; by default, the model's. The result does not depend on it.
    progress : bool
        Show a progress bar. Needs tqdm.

    Returns
    -------
    Bootstrap

    Examples
    --------
    >>> result = fastgmm.bootstrap(model, X, n_resamples=49, random_state=0)
    >>> result.standard_errors.means.shape
    (3, 4)
    """
    if not isinstance(model, GaussianMixture):
        raise TypeError(
            f"bootstrap needs a fitted fastgmm.GaussianMixture, got {type(model).__name__}. Convert scikit-learn's "
            "with from_sklearn. A Bayesian model has a posterior instead."
        )
    seeds, estimates, previous = draw_seeds(n_resamples, random_state), attributes(model).mixture(), to_continue(model)
    n_jobs = model.n_jobs if n_jobs is None else n_jobs
    reading = replace(reading_of(model), n_jobs=n_jobs, scalars=estimates.means.shape[1] == 1)
    data = open_data(X, reading, sample_weight, labels, error_covariance=error_covariance)
    check_errors(model, data)
    check_columns(model, data)
    if previous.classes is not None and not data.has_labels:
        raise ValueError("The model was fitted with labels, so bootstrap needs them too: pass labels=.")
    labelled, classes = with_components(data, model.n_components, previous, online=False)
    rows = everything(labelled.counted())
    totals, rows = WeightTotals.of(InMemory(rows)), drop_weightless(rows)
    if totals.sample_size < 2:
        raise ValueError(f"bootstrap needs at least 2 observations, but X has {totals.sample_size:.3g}.")

    check_combinations(model, "bootstrap")
    # A refit that stopped early would stay near the model, and so understate the error.
    to_maximum = copy(model)
    to_maximum.tol, to_maximum.max_iter, to_maximum.accelerate = "auto", MOST_PASSES, True
    settings = settings_of(to_maximum, data.n_features, data.columns, data=InMemory(rows))
    loaded = LoadedData(InMemory(replace(rows, n_jobs=n_jobs)), settings.backend)
    settings = replace(settings, family=settings.family.for_data(loaded.data, estimates))
    n_classes = 0 if rows.labels is None or classes is None else len(classes)
    refits = Refits(loaded, settings, Progress(np.random.RandomState(0)), n_classes, replace(previous, bound=-np.inf))
    if (gain := refits.gain_on_all_rows()) > MOST_GAIN:
        warn(
            f"The model is not a maximum for these rows: EM changes its log-likelihood by {gain:.3g}, so the intervals "
            "are those of another model. Pass the X, sample_weight and error_covariance that it was fitted to, and "
            'fit it with tol="auto".'
        )

    schema = Schema.of(replace(rows, weights=np.ones(len(rows))))

    def plan_of(job: int, n_jobs: int | None) -> Plan[Estimate | CannotBeFitted]:
        weights = _resampled_weights(rows, totals, np.random.default_rng(seeds[job]))
        resample = InMemory(replace(rows, weights=weights, n_jobs=n_jobs), schema)
        return refits.estimate(LoadedData(resample, settings.backend))

    sizes = [len(rows) * data.n_features] * len(seeds)
    held = numbers_held(settings, data.n_features, searches=False)
    kept, failures = successes(carry_out_all(plan_of, sizes, held, n_jobs, "resample" if progress else None))
    resamples = Parameters(*map(np.array, zip(*kept, strict=True)))
    errors = resamples.map(lambda values: (values - values[0]).std(0, ddof=1))  # exactly zero for a fixed parameter
    form, has_noise = settings.family.model.public_form.name, estimates.noise is not None
    return Bootstrap(Parameters.of(model), errors, resamples, failures, data.columns, form, has_noise)

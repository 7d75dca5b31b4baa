"""`select`: check the request, sweep, score every fit on all the rows, and finish the leader."""

from collections.abc import Iterable
from contextlib import nullcontext
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ..core.memory import check_size
from ..core.rows import Rows
from ..core.runtime import collection_paused, require, warn
from ..core.stats import Array
from ..core.table import Report, Table
from ..data.arrays import check_shape
from ..data.loaded import LoadedData, uploaded
from ..data.sampling import WeightTotals, drop_weightless
from ..estimators.attributes import attributes
from ..estimators.combinations import ERRORS, check_combinations, check_errors
from ..estimators.fitting import data_to_compare_on, template_for
from ..estimators.gaussian import GaussianMixture
from ..estimators.parameters import settings_of
from ..estimators.remarks import describe_handfuls, handfuls
from ..families import covariance_model
from ..fitting.initialisation import by_first_column
from ..fitting.sample import Sample
from ..fitting.settings import Settings
from ..models.covariance_models import NAMES
from .sweep import Sweep, finish, ranking

CRITERIA = ("bic", "icl", "aic", "holdout")

SEARCH_ROWS = 20_000
"""The size of the sample that all the candidates are searched on."""

HELD_OUT = 0.25
"""The part of that sample on which the criterion "holdout" is taken."""


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Report):
    """What `fastgmm.select` found.

    Attributes
    ----------
    best_estimator_ : GaussianMixture
        Fitted to all the rows.
    best_index_ : int
        Its row in ``results_``.
    results_ : dict of ndarray
        One row for each candidate, ready for ``pandas.DataFrame``: ``n_components``, ``covariance_type``,
        ``n_parameters``, ``log_likelihood`` (a sum over rows), ``bic``, ``icl``, ``aic``, ``holdout`` (if that was
        the criterion), ``converged`` and ``status``. Unless the status is "ok", it is "collapsed" or
        "too few rows", and the scores are NaN. A row that is not ``converged`` might score better with more work.
    criterion : str
        The column of ``results_`` whose lowest value won.
    remarks : tuple of str
        If a handful of outlying rows have a component of the best model to themselves, a sentence that names them.

    Examples
    --------
    >>> result = fastgmm.select(X, range(1, 4), ["tied", "full"], random_state=0)
    >>> result.results_["bic"].shape
    (6,)
    """

    best_estimator_: GaussianMixture
    best_index_: int
    results_: dict[str, Array]
    criterion: str
    remarks: tuple[str, ...] = ()  # the default also serves pickles that lack the field

    def tables(self) -> list[Table]:
        results, values, name = self.results_, self.results_[self.criterion], self.criterion
        order = sorted(np.flatnonzero(~np.isnan(values)), key=lambda i: (i != self.best_index_, values[i]))[:5]
        digits = 4 if name == "holdout" else 2
        rows = [
            [
                *(results[column][i] for column in ("covariance_type", "n_components", "n_parameters")),
                f"{results['log_likelihood'][i]:.2f}",
                f"{values[i]:.{digits}f}",
                f"{values[i] - values[self.best_index_]:z.{digits}f}",
            ]
            for i in order
        ]
        header = ["model", "components", "parameters", "log-likelihood", name, "difference"]
        n_barred = np.count_nonzero(np.isnan(values))
        note = f"{n_barred} had a component that collapsed or had too few rows." if n_barred else ""
        title = f"Best of {len(values)} candidates by {name} (lower is better)"
        return [Table(rows, header, title, note), *(Table(note=each) for each in self.remarks)]


def read_counts(n_components: Any) -> list[int]:
    """Return the numbers of components to choose from, sorted."""
    counts = list(n_components) if isinstance(n_components, Iterable) else [n_components]
    if not counts or not all(isinstance(K, Integral) and not isinstance(K, bool) and int(K) > 0 for K in counts):
        raise ValueError(f"n_components must be one or more positive integers, got {n_components!r}.")
    return sorted({int(K) for K in counts})


def read_types(covariance_types: Any) -> list[str]:
    """Return one name for each of the covariance models to choose from."""
    several = isinstance(covariance_types, Iterable) and not isinstance(covariance_types, str)
    if not (names := list(covariance_types) if several else [covariance_types]):
        raise ValueError("covariance_types is empty.")
    return list(NAMES) if names == ["all"] else list({covariance_model(name): str(name) for name in names}.values())


def _hold_out(rows: Rows, rng: np.random.RandomState) -> tuple[Rows, Rows]:
    """Part the rows into those to fit and those to score. Whole weights are parted as repeated rows would be."""
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    if weights.max() > 1 and not (weights % 1).any():
        held = rng.binomial(weights.astype(np.int64), HELD_OUT).astype(np.float64)
    else:
        held = weights * (rng.permutation(len(rows)) < HELD_OUT * len(rows))
    kept, scored = (drop_weightless(replace(rows, weights=part)) for part in (weights - held, held))
    if not len(scored) or len(kept) < 2:
        raise ValueError(f'criterion="holdout" needs more than {len(rows)} rows.')
    return kept, scored


def _warn(best: GaussianMixture, counts: list[int], remarks: tuple[str, ...]) -> None:
    for remark in remarks:
        warn(remark)
    K = best.n_components
    if len(counts) > 1 and K > 1 and K in (counts[0], counts[-1]):
        warn(
            f"The best number of components, {K}, is at the edge of the range that was tried. "
            f"Extend n_components {'above' if counts[-1] == K else 'below'} it."
        )
    if not best.converged_:
        warn("The best model did not converge. Increase max_iter or tol.", ConvergenceWarning)


def select(
    X: Any,
    n_components: int | Iterable[int] = range(1, 10),
    covariance_types: str | Iterable[str] = "all",
    criterion: str = "bic",
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    error_covariance: Any = None,
    n_jobs: int | None = None,
    exhaustive: bool = False,
    progress: bool = False,
    **params: Any,
) -> Selection:
    """Fit every combination of a number of components and a covariance model, and choose the best.

    Each is found by the search of the default fit. It cannot win if a component has collapsed onto tied values, or
    has too few rows for its covariance and they are not gross outliers.

    Parameters
    ----------
    X : array-like of shape (n, d), or a source
    n_components : int or iterable of int
    covariance_types : "all", str or iterable of str
        "all" is the 14 three-letter models, or for one column the two that differ, EII and VII.
    criterion : {"bic", "icl", "aic", "holdout"}
        Lower is better. "holdout" searches on three quarters of the rows, and is the negative mean log-likelihood of
        the rest.
    random_state : int, RandomState or None
    sample_weight : array-like of shape (n,), optional
        Frequencies, as for `GaussianMixture.fit`.
    error_covariance : array-like of shape (n, d) or (n, d, d), optional
        Each row's measurement errors, as for `GaussianMixture.fit`.
    n_jobs : int, optional
        Threads. The result does not depend on it.
    exhaustive : bool
        Give every candidate its own default fit, so that all the table is at its maxima, and not only the winner. That
        takes about twenty times as long.
    progress : bool
        Show a progress bar. Needs tqdm.
    **params
        For `GaussianMixture`, such as ``missing="marginalize"`` or ``noise=True``. ``n_init`` multiplies the k-means
        starts. The sweep uses an even sample of ``init_size`` rows (20,000), after which the leader is finished
        on all the rows.

    Returns
    -------
    Selection

    Warns
    -----
    UserWarning
        If the best number of components is at the edge of the range, or one has only a handful of outlying rows.

    Examples
    --------
    >>> result = fastgmm.select(X, range(1, 4), ["tied", "full"], random_state=0)
    >>> result.best_estimator_.n_components
    2
    """
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}; got {criterion!r}.")
    counts, types, rng = read_counts(n_components), read_types(covariance_types), check_random_state(random_state)
    if "covariance_type" in params:
        raise TypeError("select takes covariance_types, in the plural, not covariance_type.")
    if "init_params" in params:
        raise TypeError("select does not take init_params: every candidate is found by a search.")
    template = template_for("select", GaussianMixture, params | {"n_jobs": n_jobs, "random_state": random_state})
    bar = require("tqdm.auto", "progress").tqdm if progress else None
    data = data_to_compare_on("select", template, X, sample_weight=sample_weight, error_covariance=error_covariance)
    check_errors(template, data)
    check_shape((data.n_rows, data.n_features), min_rows=2)
    if data.n_features == 1 and types == list(NAMES):
        types = ["EII", "VII"]

    refit_rng, seed, candidate, each_type = deepcopy(rng), int(rng.randint(2**31 - 1)), copy(template), list[Settings]()
    for name in types:
        candidate.covariance_type = name
        check_combinations(candidate, *([ERRORS] if data.has_errors else []))
        settings = settings_of(candidate, data.n_features, data=data)
        family = settings.family.like(each_type[0].family) if each_type else settings.family.for_data(data)
        each_type.append(replace(settings, family=family))
    backend, size, held = settings.backend, template.init_size or max(SEARCH_ROWS, 100 * counts[-1]), None
    loaded = LoadedData(data := uploaded(data, backend), backend)
    sample = Sample.draw(loaded, size, seed, WeightTotals.of(data).sample_size)
    sample.rows.check_finite()
    if sample.n_all > len(sample.rows):
        sample = sample.with_worst_rows(loaded, sample.bulk)[0]
    if criterion == "holdout":
        kept, held = _hold_out(sample.rows, rng)
        sample = replace(sample, rows=replace(kept, n_jobs=n_jobs))
    if (n_rows := len(sample.rows)) < max(2, counts[0]):
        raise ValueError(f"Only {n_rows} rows count in the search, too few for n_components={counts[0]}.")
    for settings in each_type:
        check_size(min(counts[-1], n_rows), data.n_features, settings.family.model.scatter, n_jobs, n_rows)
    sweep = Sweep(sample, [replace(settings, n_components=K) for K in counts for settings in each_type], seed)
    fits = sweep.entries
    with (
        bar(total=len(counts), desc="select", unit="K") if bar else nullcontext() as shown,
        collection_paused() if sample.is_small else nullcontext(),
    ):
        sweep.explore(criterion, after_size=lambda: shown is None or shown.update())
        scores = finish(sweep, loaded, criterion, held, refit_rng, exhaustive)
        index = ranking(scores[criterion])[0]
        result = fits[index].result
        converged = np.array([bool(fit.result and fit.result.converged and fit.is_verified) for fit in fits])
        statuses = np.array([fit.status for fit in fits])
        del sweep, fits  # or the garbage collector, once it resumes, would visit all that they hold

    assert result is not None
    best, result = copy(template), by_first_column(result, 0)
    best.n_components, best.covariance_type = counts[index // len(types)], types[index % len(types)]
    attributes(best).write(result, data.dtype, data.columns)
    remarks = (describe_handfuls(best, members),) if (members := handfuls(best, result, data)) else ()
    _warn(best, counts, remarks)
    table = {
        "n_components": np.repeat(counts, len(types)),
        "covariance_type": np.tile(types, len(counts)),
        **scores,
        "converged": converged,
        "status": statuses,
    }
    return Selection(best, index, table, criterion, remarks)

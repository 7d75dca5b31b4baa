"""`select`: check the request, sweep, score every fit on all the rows, and finish the best few."""

import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ..core.memory import check_size
from ..core.rows import Rows
from ..core.scatter import FULL
from ..core.stats import Array
from ..data.arrays import check_shape, check_total_weight
from ..data.dataset import Dataset, InMemory
from ..data.sampling import everything, sample
from ..data.sources import open_data
from ..estimators.attributes import attributes
from ..estimators.gaussian import GaussianMixture
from ..estimators.parameters import reading_of, settings_of
from ..extras import require
from ..fitting.em import Status
from ..fitting.sample_size import check_frequencies
from ..fitting.settings import Result
from ..models import criteria
from ..models.covariance_models import NAMES, covariance_model
from .sweep import Fit, Sweep

CRITERIA = ("bic", "icl", "aic", "holdout")
DEFAULTS: dict[str, Any] = {"tol": 1e-8, "max_iter": 1000, "accelerate": True}
REFUSED = ("init_params", "weights_init", "means_init", "precisions_init", "fixed", "warm_start", "verbose")

SEARCH_ROWS = 20_000
HELD_OUT = 0.25
FINALISTS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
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
        "too few rows", and the scores are NaN.
    criterion : str
        The column of ``results_`` whose lowest value won.
    """

    best_estimator_: GaussianMixture
    best_index_: int
    results_: dict[str, Array]
    criterion: str

    def __repr__(self) -> str:
        table, values = self.results_, self.results_[self.criterion]
        order = sorted(np.flatnonzero(~np.isnan(values)), key=lambda i: (i != self.best_index_, values[i]))
        lines = [f"  {table['covariance_type'][i]}, K={table['n_components'][i]}: {values[i]:.8g}" for i in order[:3]]
        return "\n".join([f"Best of {len(values)} candidates by {self.criterion} (lower is better):", *lines])


def _read_counts(n_components: Any) -> list[int]:
    counts = list(n_components) if isinstance(n_components, Iterable) else [n_components]
    if not counts or not all(isinstance(K, Integral) and not isinstance(K, bool) and int(K) > 0 for K in counts):
        raise ValueError(f"n_components must be one or more positive integers, got {n_components!r}.")
    return sorted({int(K) for K in counts})


def _read_types(covariance_types: Any) -> list[str]:
    several = isinstance(covariance_types, Iterable) and not isinstance(covariance_types, str)
    if not (names := list(covariance_types) if several else [covariance_types]):
        raise ValueError("covariance_types is empty.")
    return list(NAMES) if names == ["all"] else list({covariance_model(name): str(name) for name in names}.values())


def _read_params(params: dict[str, Any]) -> GaussianMixture:
    if "covariance_type" in params:
        raise TypeError("select takes covariance_types, in the plural, not covariance_type.")
    if refused := [name for name in (*REFUSED, "labels", "checkpoint") if name in params]:
        raise TypeError(f"select does not take {refused[0]}: it starts and runs many fits in its own way.")
    template = GaussianMixture(**DEFAULTS | params)
    template._validate_params()
    if not template.max_iter:
        raise ValueError("select needs max_iter of at least 1.")
    return template


def _sample(data: Dataset, size: int, rng: np.random.RandomState) -> Rows:
    """Return an even sample of ``size`` rows, or all the rows, leaving out those of no weight."""
    rows = everything(data) if data.n_rows <= size else sample(data, size, rng.randint(2**31 - 1))
    rows = replace(rows, n_jobs=data.n_jobs)
    check_total_weight(rows.weight)
    rows = rows if rows.weights is None else rows.take(np.flatnonzero(rows.weights))
    rows.check_finite()
    if rows.weights is not None and data.n_rows > size:  # a sampled row is one piece of evidence, whatever its weight
        return replace(rows, weights=rows.weights * (len(rows) / rows.weight))
    return rows


def _hold_out(rows: Rows, rng: np.random.RandomState) -> tuple[Rows, Rows]:
    """Part the rows into those to fit and those to score. Whole weights are parted as repeated rows would be."""
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    if weights.max() > 1 and not (weights % 1).any():
        held = rng.binomial(weights.astype(np.int64), HELD_OUT).astype(np.float64)
    else:
        held = weights * (rng.permutation(len(rows)) < HELD_OUT * len(rows))
    kept, scored = (replace(rows, weights=part).take(np.flatnonzero(part)) for part in (weights - held, held))
    if not len(scored) or len(kept) < 2:
        raise ValueError(f'criterion="holdout" needs more than {len(rows)} rows.')
    return kept, scored


def _scores(fits: list[Fit], data: Dataset) -> dict[str, Array]:
    """Score all the fits, in one reading of the data."""
    backend = fits[0].settings.backend
    mixtures = [fit.run.mixture.components() if fit.run else None for fit in fits]

    def job(rows: Rows) -> Array:
        totals = np.full((3, len(mixtures)), np.nan)
        for i, components in enumerate(mixtures):
            if components:
                soft, hard = (backend.expectation(rows, components, None, hard) for hard in (False, True))
                totals[:, i] = soft.weight, soft.log_likelihood, hard.log_likelihood
        return totals

    (weight, soft, hard), d = data.fold(job), data.n_features
    p = np.array([fit.n_parameters(d) for fit in fits])
    scores = {"bic": criteria.bic(soft, p, weight), "icl": criteria.bic(hard, p, weight), "aic": criteria.aic(soft, p)}
    return {"n_parameters": p, "log_likelihood": soft, **scores}


def _ranking(values: Array) -> list[int]:
    """Return the sound fits, best first. Models that coincide, as many do for one component, keep their order."""
    if np.isnan(values).all():
        raise ValueError(
            "No candidate is sound: each has a component that collapsed or has too few rows. Include fewer components "
            'or simpler covariance_types such as "diag". sample_weight counts rows, so do not normalise it.'
        )
    excess = np.round((values - np.nanmin(values)) / (1e-10 * np.nanmax(np.abs(values))))
    return [int(i) for i in np.argsort(excess, kind="stable") if not np.isnan(values[i])]


def _finish(sweep: Sweep, fits: list[Fit], data: Dataset, criterion: str, held: Rows | None) -> dict[str, Array]:
    """Converge the leading ``fits`` on all the data, in place, until one of those leads. Return all the scores."""
    table = _scores(fits, data)
    if held:
        table["holdout"] = -_scores(fits, InMemory(held))["log_likelihood"] / held.weight
        waiting = _ranking(table["holdout"])[:1]
    else:  # Fits to a sample overfit it, the larger ones most, so each of the two rankings can hide the best.
        on_sample = _scores(fits, sweep.data) if data.n_rows > sweep.data.n_rows else table
        waiting = _ranking(table[criterion])[:FINALISTS] + _ranking(on_sample[criterion])[:FINALISTS]
    finished: set[int] = set()
    while waiting := sorted(set(waiting) - finished):
        for i in waiting:
            settings, run = fits[i].settings, fits[i].run
            assert run is not None
            fits[i] = sweep.converge(settings, run.mixture, data, settings.tol)
        for name, values in _scores([fits[i] for i in waiting], data).items():
            table[name][waiting] = values
        table[criterion][np.isnan(table["bic"])] = np.nan
        finished, waiting = finished | set(waiting), _ranking(table[criterion])[:1]
    return table


def _warn(best: GaussianMixture, counts: list[int]) -> None:
    K = best.n_components
    if len(counts) > 1 and K > 1 and K in (counts[0], counts[-1]):
        warnings.warn(
            f"The best number of components, {K}, is at the edge of the range that was tried. "
            f"Extend n_components {'above' if counts[-1] == K else 'below'} it.",
            stacklevel=3,
        )
    if not best.converged_:
        warnings.warn("The best model did not converge. Increase max_iter or tol.", ConvergenceWarning, stacklevel=3)


def select(
    X: Any,
    n_components: int | Iterable[int] = range(1, 10),
    covariance_types: str | Iterable[str] = "all",
    criterion: str = "bic",
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    progress: bool = False,
    **params: Any,
) -> Selection:
    """Fit every combination of a number of components and a covariance model, and choose the best.

    Each is fitted from several kinds of start. A fit cannot win if a component has collapsed onto tied or flat
    rows, or has too few rows for its covariance.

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
    n_jobs : int, optional
        Threads. The result does not depend on it.
    progress : bool
        Show a progress bar. Needs tqdm.
    **params
        For `GaussianMixture`, such as ``missing="marginalize"``. Here the defaults are ``tol=1e-8``,
        ``max_iter=1000`` and ``accelerate=True``; ``n_init`` multiplies the k-means starts; and the search uses an
        even sample of ``init_size`` rows (20,000), after which the best few are finished on all the rows.

    Returns
    -------
    Selection

    Warns
    -----
    UserWarning
        If the best number of components is at the edge of the range.
    """
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}; got {criterion!r}.")
    counts, types, rng = _read_counts(n_components), _read_types(covariance_types), check_random_state(random_state)
    template = _read_params(params | {"n_jobs": n_jobs, "random_state": random_state})
    bar = require("tqdm.auto", "progress").tqdm if progress else None
    data = open_data(X, reading_of(template), sample_weight).counted()
    if data.has_labels:
        raise ValueError("select does not take labels, but the source's blocks have them.")
    check_shape((data.n_rows, data.n_features), min_rows=2)
    check_frequencies(data, "select")
    if data.n_features == 1 and types == list(NAMES):
        types = ["EII", "VII"]

    rows, held = _sample(data, template.init_size or max(SEARCH_ROWS, 100 * counts[-1]), rng), None
    if criterion == "holdout":
        rows, held = _hold_out(rows, rng)
    if len(rows) < max(2, counts[0]):
        raise ValueError(f"Only {len(rows)} rows count in the search, too few for n_components={counts[0]}.")
    check_size(most := min(counts[-1], len(rows)), data.n_features, FULL, n_jobs, len(rows))
    settings = settings_of(template, data.n_features)
    sweep = Sweep(rows, settings, most, rng)
    fits: list[Fit] = []
    with bar(counts, desc="select", unit="K") if bar else nullcontext(counts) as steps:
        for K in steps:
            fits += sweep.level([replace(settings, n_components=K, model=covariance_model(t)) for t in types], fits)
    scores = _finish(sweep, fits, data, criterion, held)

    index = _ranking(scores[criterion])[0]
    run, kind = fits[index].run, types[index % len(types)]
    assert run is not None
    best = copy(template).set_params(n_components=fits[index].settings.n_components, covariance_type=kind)
    result = Result(
        run.mixture, sweep.ridge, None, None, run.status is Status.CONVERGED, run.bound, run.bounds, run.weight
    )
    attributes(best).write(result, data.dtype, data.columns)
    _warn(best, counts)
    table = {
        "n_components": np.repeat(counts, len(types)),
        "covariance_type": np.tile(types, len(counts)),
        **scores,
        "converged": np.array([bool(fit.run and fit.run.status is Status.CONVERGED) for fit in fits]),
        "status": np.array([fit.status for fit in fits]),
    }
    return Selection(best, index, table, criterion)

"""`select`: check the request, sweep, score every fit on all the rows, and finish the best few."""

import warnings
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
from ..core.stats import Array
from ..core.table import Report, Table
from ..data.arrays import check_shape
from ..data.dataset import Dataset, InMemory
from ..data.sources import open_data
from ..estimators.attributes import attributes
from ..estimators.combinations import ERRORS, check_combinations
from ..estimators.errors import check_errors
from ..estimators.gaussian import GaussianMixture
from ..estimators.parameters import reading_of, settings_of
from ..extras import require
from ..fitting.noise import noise_bounds
from ..fitting.plans import carry_out, together
from ..fitting.sample_size import WeightTotals, check_frequencies
from ..fitting.search.sample import Sample
from ..models import criteria
from ..models.covariance_models import NAMES, covariance_model
from .sweep import Entry, Sweep

CRITERIA = ("bic", "icl", "aic", "holdout")
REFUSED = ("init_params", "weights_init", "means_init", "precisions_init", "fixed", "warm_start", "verbose")

SEARCH_ROWS = 20_000
HELD_OUT = 0.25
FINALISTS = 3

TIE = 0.5
"""A finalist is its default fit, which a refit finds again, unless the sweep has beaten that by this many nats."""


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
        "too few rows", and the scores are NaN.
    criterion : str
        The column of ``results_`` whose lowest value won.
    """

    best_estimator_: GaussianMixture
    best_index_: int
    results_: dict[str, Array]
    criterion: str

    def tables(self) -> list[Table]:
        results, values, name = self.results_, self.results_[self.criterion], self.criterion
        order = sorted(np.flatnonzero(~np.isnan(values)), key=lambda i: (i != self.best_index_, values[i]))[:5]
        digits = 4 if name == "holdout" else 2
        rows = [
            [
                *(results[column][i] for column in ("covariance_type", "n_components", "n_parameters")),
                f"{results['log_likelihood'][i]:.2f}",
                f"{values[i]:.{digits}f}",
                f"{values[i] - values[self.best_index_]:.{digits}f}",
            ]
            for i in order
        ]
        header = ["model", "components", "parameters", "log-likelihood", name, "difference"]
        n_barred = np.count_nonzero(np.isnan(values))
        note = f"{n_barred} had a component that collapsed or had too few rows." if n_barred else ""
        return [Table(rows, header, f"Best of {len(values)} candidates by {name} (lower is better)", note)]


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
    template = GaussianMixture(**params)
    template._validate_params()
    if template.max_iter == 0:
        raise ValueError("select needs max_iter of at least 1.")
    return template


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


def _scores(fits: list[Entry], data: Dataset) -> dict[str, Array]:
    """Score all the fits, in one reading of the data."""
    backend = fits[0].settings.backend
    mixtures = [fit.components() for fit in fits]

    def job(rows: Rows) -> Array:
        totals = np.full((3, len(mixtures)), np.nan)
        for i, components in enumerate(mixtures):
            if components:
                soft, hard = (backend.expectation(rows, components, None, hard) for hard in (False, True))
                totals[:, i] = soft.weight, soft.log_likelihood, hard.log_likelihood
        return totals

    (weight, soft, hard), d = data.fold(job), data.n_features
    p = np.array([fit.settings.n_parameters(d) for fit in fits])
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


def _finish(
    sweep: Sweep, data: Dataset, criterion: str, held: Rows | None, rng: np.random.RandomState
) -> dict[str, Array]:
    """Converge the sweep's leading entries on all the data, until one of those leads. Return all the scores."""
    entries, sampled = sweep.entries, sweep.sample.e_step.data
    table = _scores(entries, data)
    if held:
        table["holdout"] = -_scores(entries, InMemory(held))["log_likelihood"] / held.weight
        waiting = _ranking(table["holdout"])[:1]
    else:  # Fits to a sample overfit it, the larger ones most, so each of the two rankings can hide the best.
        on_sample = _scores(entries, sampled) if data.n_rows > sampled.n_rows else table
        waiting = _ranking(table[criterion])[:FINALISTS] + _ranking(on_sample[criterion])[:FINALISTS]
    finished: set[int] = set()
    while waiting := sorted(set(waiting) - finished):
        pairs = carry_out(together(sweep.finish(entries[i], data, deepcopy(rng)) for i in waiting))
        scores = _scores([entry for pair in pairs for entry in pair], data)
        default, own = np.nan_to_num(scores["log_likelihood"], nan=-np.inf).reshape(-1, 2).T
        for place, (i, is_own) in enumerate(zip(waiting, (own > default + TIE).tolist(), strict=True)):
            entries[i] = pairs[place][is_own]
            for name, values in scores.items():
                table[name][i] = values[2 * place + is_own]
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
    error_covariance: Any = None,
    n_jobs: int | None = None,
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
    progress : bool
        Show a progress bar. Needs tqdm.
    **params
        For `GaussianMixture`, such as ``missing="marginalize"`` or ``noise=True``. ``n_init`` multiplies the k-means
        starts. The sweep uses an even sample of ``init_size`` rows (20,000), after which the best few are finished
        on all the rows.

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
    data = open_data(X, reading_of(template), sample_weight, error_covariance=error_covariance).counted()
    for name in types:
        check_combinations(copy(template).set_params(covariance_type=name), *([ERRORS] if data.has_errors else []))
    check_errors(template, data)
    if data.has_labels:
        raise ValueError("select does not take labels, but the source's blocks have them.")
    check_shape((data.n_rows, data.n_features), min_rows=2)
    check_frequencies(data, "select")
    if data.n_features == 1 and types == list(NAMES):
        types = ["EII", "VII"]

    settings, refit_rng, seed = settings_of(template, data.n_features), deepcopy(rng), int(rng.randint(2**31 - 1))
    size, held = template.init_size or max(SEARCH_ROWS, 100 * counts[-1]), None
    sample = Sample.draw(data, settings.backend, size, seed, WeightTotals.of(data).sample_size)
    sample.rows.check_finite()
    sample.noise_bounds = noise_bounds(data, settings.noise)
    if criterion == "holdout":
        kept, held = _hold_out(sample.rows, rng)
        sample = replace(sample, rows=replace(kept, n_jobs=n_jobs))
    if (n_rows := len(sample.rows)) < max(2, counts[0]):
        raise ValueError(f"Only {n_rows} rows count in the search, too few for n_components={counts[0]}.")
    models, most = [covariance_model(name, template.rank) for name in types], min(counts[-1], n_rows)
    for model in models:
        check_size(most, data.n_features, model.scatter, n_jobs, n_rows)
    sweep = Sweep(sample, settings, most, seed)
    with bar(counts, desc="select", unit="K") if bar else nullcontext(counts) as steps:
        for K in steps:
            carry_out(sweep.level([replace(settings, n_components=K, model=model) for model in models]))
    scores, fits = _finish(sweep, data, criterion, held, refit_rng), sweep.entries

    index = _ranking(scores[criterion])[0]
    result, kind = fits[index].result, types[index % len(types)]
    assert result is not None
    best = copy(template).set_params(n_components=fits[index].settings.n_components, covariance_type=kind)
    attributes(best).write(result, data.dtype, data.columns)
    _warn(best, counts)
    table = {
        "n_components": np.repeat(counts, len(types)),
        "covariance_type": np.tile(types, len(counts)),
        **scores,
        "converged": np.array([bool(fit.result and fit.result.converged) for fit in fits]),
        "status": np.array([fit.status for fit in fits]),
    }
    return Selection(best, index, table, criterion)

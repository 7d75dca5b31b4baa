"""Score the fits of a sweep on all the rows, and converge the best few there."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import replace

import numpy as np

from ..core.batches import stack_mixtures
from ..core.rows import Rows
from ..core.stats import Array
from ..data.dataset import Dataset, InMemory
from ..fitting.e_step import EStep, SmallBatch
from ..fitting.plans import carry_out, together
from ..models import criteria
from .entries import Entry
from .sweep import Sweep

FINALISTS, CLOSE = 3, 6.0
"""The most fits that are converged at first, and how near the best criterion they must lie if they saw all the rows."""

TIE = 0.5
"""The winner is its default fit, which a refit finds again, unless the sweep has beaten that by this many nats."""


def _likelihoods(fits: list[Entry], data: Dataset) -> Array:
    """Return the weight, the log-likelihood and the classification one, (3, fits), from one reading of the data."""
    backend, totals = fits[0].settings.backend, np.full((3, len(fits)), np.nan)
    e_steps = [EStep(data, backend, hard) for hard in (False, True)]
    sound = {i: fit.result.mixture for i, fit in enumerate(fits) if fit.result}
    scorers, batches, others = {i: fits[i].scorer for i in sound}, defaultdict(list), {}
    for i, mixture in sound.items():
        if e_steps[0].suits_kernels(len(mixture.means)) and fits[i].is_plain:
            batches[type(mixture.covariance), scorers[i].blurred].append(i)
        else:
            others[i] = scorers[i].components(mixture)
    for alike in batches.values():
        sizes = np.array([len(sound[i].means) for i in alike])
        batch = stack_mixtures([sound[i] for i in alike], sizes)
        scorer = replace(scorers[alike[0]], ridge=np.array([scorers[i].ridge for i in alike]))
        soft, hard = (SmallBatch([e_step] * len(alike), sizes, scorer, batch).at(batch) for e_step in e_steps)
        totals[:, alike] = soft.weight, soft.log_likelihood, hard.log_likelihood

    def job(rows: Rows) -> Array:
        found = np.empty((3, len(others)))
        for place, components in enumerate(others.values()):
            soft, hard = (backend.expectation(rows, components, None, hard) for hard in (False, True))
            found[:, place] = soft.weight, soft.log_likelihood, hard.log_likelihood
        return found

    if others:
        totals[:, list(others)] = data.fold(job)
    return totals


def _scores(fits: list[Entry], data: Dataset) -> dict[str, Array]:
    (weight, soft, hard), d = _likelihoods(fits, data), data.n_features
    p = np.array([fit.settings.n_parameters(d) for fit in fits])
    scores = {"bic": criteria.bic(soft, p, weight), "icl": criteria.bic(hard, p, weight), "aic": criteria.aic(soft, p)}
    return {"n_parameters": p, "log_likelihood": soft, **scores}


def ranking(values: Array) -> list[int]:
    """Return the sound fits, best first. Models that coincide, as many do for one component, keep their order."""
    if np.isnan(values).all():
        raise ValueError(
            "No candidate is sound: each has a component that collapsed or has too few rows. Include fewer components "
            'or simpler covariance_types such as "diag". sample_weight counts rows, so do not normalise it.'
        )
    excess = np.round((values - np.nanmin(values)) / (1e-10 * np.nanmax(np.abs(values))))
    return [int(i) for i in np.argsort(excess, kind="stable") if not np.isnan(values[i])]


def finish(
    sweep: Sweep, data: Dataset, criterion: str, held: Rows | None, rng: np.random.RandomState
) -> dict[str, Array]:
    """Converge the sweep's leading entries on all the data, until one of those leads. Return all the scores."""
    entries, sampled = sweep.entries, sweep.sample.e_step.data
    table = _scores(entries, data)
    if held:
        table["holdout"] = -_scores(entries, InMemory(held))["log_likelihood"] / held.weight
    waiting = ranking(values := table[criterion])[: 1 if held else FINALISTS]
    if data.n_rows <= sampled.n_rows:
        waiting = [i for i in waiting if values[i] <= values[waiting[0]] + CLOSE]
    elif not held:  # Fits to a sample overfit it, the larger ones most, so each of the two rankings can hide the best.
        waiting += ranking(_scores(entries, sampled)[criterion])[:FINALISTS]

    def enter(i: int, entry: Entry, scores: dict[str, Array], place: int) -> None:
        entries[i] = entry
        for name, column in scores.items():
            table[name][i] = column[place]

    converged: set[int] = set()
    led: set[int] = set()
    while waiting := sorted(set(waiting) - led):
        # The leader's default fit is made at once. It is a whole search, so the others get theirs only if they lead.
        leader, fresh = min(waiting, key=lambda i: values[i]), [i for i in waiting if i not in converged]
        plans = [sweep.finished(entries[i], data) for i in fresh]
        if refits := not sweep.covers_default_fit(entries[leader]):
            plans.append(sweep.refitted(entries[leader], data, deepcopy(rng)))
        converged.update(fresh)
        led.add(leader)
        if not plans:
            break
        scores = _scores(done := carry_out(together(plans)), data)
        for place, i in enumerate(fresh):
            enter(i, done[place], scores, place)
        if refits and done[-1].result and not table["log_likelihood"][leader] > scores["log_likelihood"][-1] + TIE:
            enter(leader, done[-1], scores, -1)
        values[np.isnan(table["bic"])] = np.nan
        waiting = ranking(values)[:1]
    return table

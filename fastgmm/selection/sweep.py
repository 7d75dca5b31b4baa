"""Find a good maximum for each covariance model and number of components, and finish the leader on all the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace

import numpy as np

from ..core.backend import Backend
from ..core.covariance import CannotBeFitted, SingularCovariance
from ..core.rows import Rows
from ..core.scatter import FULL
from ..core.stats import Array
from ..data.dataset import Dataset, InMemory
from ..data.loaded import LoadedData
from ..fitting.blurs import rounding_in, shared_where_collinear, too_narrow
from ..fitting.em import log_likelihoods
from ..fitting.family import Result
from ..fitting.fit import plan_fit
from ..fitting.plans import Outcome, Plan, carry_out, together
from ..fitting.progress import Progress, SearchState
from ..fitting.run import Goal
from ..fitting.sample import Sample
from ..fitting.search import FREE_TIME, stream
from ..fitting.settings import Settings
from ..fitting.stages import Fit
from ..fitting.starts import Start
from ..models.covariance_models import FEW, CovarianceModel, aic, bic
from .exploration import COLLAPSED, OK, Entry, Exploration, status_of

NEGLIGIBLE_NATS = 0.5
"""If the search's blur costs a fit less likelihood than this, only the leader is refitted without it."""

FIRST_PASSES = 6
"""Passes from each k-means start."""

N_METRICS = 4
"""The most ways in which k-means measures distance. Each gives a start."""

TIE = 0.5
"""The winner is its default fit, which a refit finds again, unless the sweep has beaten that by this many nats."""


def _has_room(model: CovarianceModel, K: int, n_features: int, weight: float) -> bool:
    """Whether data of this total ``weight`` could support the model at all."""
    pooled = FEW * (K - 1) + (2 * (n_features + 1) if model.scatter.matrices else 2)
    return weight >= max(pooled, K * model.fewest_rows(n_features))


def _needed_blur(entry: Entry) -> Array | None:
    """Return the search's blur of those components that would collapse without it."""
    best, settings = entry.best, entry.settings
    if best.blur is None or not isinstance(settings.reg_covar, str) or settings.n_components == 1:
        return None
    blur = rounding_in(best.blur, best.sample, best.mixture)
    is_narrow = too_narrow(best.sample, best.mixture, 2 * blur)
    return shared_where_collinear(best.sample, best.mixture, blur * is_narrow) if is_narrow.any() else None


class Sweep:
    """A sweep over one ``sample``, for each of some ``settings`` in order of size. All fits begin with one ridge."""

    def __init__(self, sample: Sample, settings: list[Settings], seed: int) -> None:
        self.sample, self.seed = sample, seed
        self.entries = [Entry(s, s.family.search(sample, s.n_components, SearchState(seed), None)) for s in settings]
        self._sizes: dict[int, list[Entry]] = {}
        for entry in self.entries:
            self._sizes.setdefault(entry.settings.n_components, []).append(entry)
        forms = [each.family.model.scatter for each in settings]
        self._form = FULL if any(form.matrices for form in forms) else forms[0]

    def carry_out_each(self, plans: Iterable[Plan[Outcome]]) -> list[Outcome]:
        """Advance small fits together. Large ones go in turn, since they would share no pass and each holds memory."""
        return carry_out(together(plans)) if self.sample.is_small else [carry_out(plan) for plan in plans]

    def _k_means(self, K: int, n_affordable: int) -> Plan[list[Start]]:
        """Return partitions into ``K`` clusters for all the models. Few models get more, having few to learn from.

        Each metric is used at most ``n_affordable`` times. If that is 0, only the best one is.
        """
        richest = max(entries := self._sizes[K], key=lambda entry: entry.n_parameters)
        repeats = richest.settings.n_init * max(1, min(N_METRICS // len(entries), n_affordable))
        return richest.search.plan_starts(stream(self.seed, K), repeats, self._form, few=not n_affordable)

    def explore(self, criterion: str, after_size: Callable[[], object]) -> None:
        """Give each entry a status, and a result if that is `OK`. ``after_size`` hears of each size's first fits."""
        sample, reg_covar = self.sample, self.entries[0].settings.reg_covar
        # The first climbs of the whole sweep have the time that one search has.
        n_affordable = int(FREE_TIME / (N_METRICS * FIRST_PASSES * sum(e.search.pass_time for e in self.entries)))
        plans = {K: self._k_means(K, n_affordable) for K in self._sizes if len(sample.rows) >= K}
        starts = dict(zip(plans, carry_out(together(plans.values())), strict=True))
        ridge = sample.ridge(reg_covar, starts[max(starts)][0].stats)
        searched = [
            entry
            for entry in self.entries
            if (K := entry.settings.n_components) in starts
            and _has_room(entry.search.model, K, sample.n_features, sample.weight)
        ]
        for entry in searched:
            entry.search.set_ridge(ridge)

        def begin(K: int) -> Plan[None]:
            entries = [entry for entry in searched if entry.settings.n_components == K]
            # Among many models, each takes every other start. They share what they find later on.
            step = 2 if len(entries) >= 2 * N_METRICS and len(starts[K]) > 1 else 1
            shares = (starts[K][place % step :: step] for place in range(len(entries)))
            yield from together(e.search.explore(own, FIRST_PASSES) for e, own in zip(entries, shares, strict=True))
            after_size()

        self.carry_out_each(map(begin, self._sizes))
        carry_out(Exploration(searched, sample, criterion, self._form, self.seed).refine())
        for entry in searched:
            entry.status = entry.verdict() if entry.has_fit else COLLAPSED
            entry.is_verified = entry.settings.n_components == 1 and len(sample.rows) == sample.n_all
        carry_out(together(self._unblur(entry) for entry in searched if entry.status == OK))

    def _unblur(self, entry: Entry) -> Plan[None]:
        """Give the ``entry`` a result with only as much blur as its own fit would have."""
        best, settings, sample, blur, loss = entry.best, entry.settings, self.sample, _needed_blur(entry), 0.0
        if best.blur is not None:
            widening = 2 * best.mixture.covariance.blur_penalty(best.blur if blur is None else best.blur - blur)
            loss = sample.weight * (best.mixture.weights * widening**2).sum() / 4
        same_m_step = best.model is settings.family.model and not (settings.hard or settings.family.counts_rows)
        if same_m_step and loss < NEGLIGIBLE_NATS:
            entry.result = Result(best.mixture, best.ridge, converged=best.converged, blur=blur)
        else:
            usual = replace(settings, tol=None).goal(sample.n_features, sample.dtype, sample.weight)
            rough = replace(usual, tol=entry.search.tol, confirmations=1)
            yield from self.enter(entry, self.continued(entry, sample.loaded, rough))

    def continued(self, entry: Entry, data: LoadedData, goal: Goal | None = None) -> Plan[Result]:
        """Return the plan of a climb on ``data`` from the ``entry``'s best mixture."""
        previous = Result(entry.best.mixture, entry.best.ridge, blur=_needed_blur(entry))
        progress = Progress(stream(self.seed))
        return Fit(data, entry.settings, progress, previous=previous, sample=self.sample, goal=goal).plan()

    def enter(self, entry: Entry, fit: Plan[Result]) -> Plan[Entry]:
        """Give the ``entry`` the status of a ``fit``, and its result if that is `OK`. Return the entry."""
        try:
            result = yield from fit
        except SingularCovariance:
            entry.status, entry.result = COLLAPSED, None
            return entry
        mixture, sample = result.mixture, self.sample
        # The search's model counts, since shrinkage lends a component the rows of the others.
        model = entry.search.model
        entry.status = status_of(mixture, sample.rows_in(mixture), model, result.ridge, result.blur, sample.weight)
        is_given = not isinstance(entry.settings.reg_covar, str)
        if is_given and sample.rounding and too_narrow(sample, mixture, sample.rounding.at(mixture.means)).any():
            entry.status = COLLAPSED
        entry.result = result if entry.status == OK else None
        return entry


def _scores(fits: list[Entry], data: Dataset, backend: Backend) -> dict[str, Array]:
    """Return the likelihood and the criteria of each fit that has a result, from one reading of the data.

    Rows are blurred as they were in each fit, so that components as narrow as the rounding gain nothing.
    """
    places = [i for i, fit in enumerate(fits) if fit.result]
    models = [result.mixture.components(result.blur) for fit in fits if (result := fit.result)]

    def totals_of(rows: Rows) -> Array:
        loaded = LoadedData(InMemory(rows), backend)
        return np.vstack([log_likelihoods(loaded, models, False), log_likelihoods(loaded, models, True)[1]])

    totals = np.full((3, len(fits)), np.nan)
    if places:
        totals[:, places] = data.fold(totals_of)
    (weight, soft, hard), d = totals, data.n_features
    p = np.array([fit.settings.family.n_parameters(fit.settings.n_components, d) for fit in fits])
    scores = {"bic": bic(soft, p, weight), "icl": bic(hard, p, weight), "aic": aic(soft, p)}
    return {"n_parameters": p, "log_likelihood": soft, **scores}


def ranking(values: Array) -> list[int]:
    """Return the sound fits, best first. Models that coincide, as many do for one component, keep their order."""
    if np.isnan(values).all():
        raise CannotBeFitted(
            "No candidate is sound: each has a component that collapsed or has too few rows. Include fewer components "
            'or simpler covariance_types such as "diag". sample_weight counts rows, so do not normalise it.'
        )
    excess = np.round((values - np.nanmin(values)) / (1e-10 * np.nanmax(np.abs(values))))
    return [int(i) for i in np.argsort(excess, kind="stable") if not np.isnan(values[i])]


def finish(
    sweep: Sweep, data: LoadedData, criterion: str, held: Rows | None, rng: np.random.RandomState, exhaustive: bool
) -> dict[str, Array]:
    """Converge the leader on all the data and make its default fit, until one that has had both leads. Return scores.

    If ``exhaustive``, every entry that the sweep could fit has its default fit.
    """
    entries, sample = sweep.entries, sweep.sample
    table = _scores(entries, data.data, data.backend)
    if held:
        table["holdout"] = -_scores(entries, InMemory(held), data.backend)["log_likelihood"] / held.weight
    values = table[criterion]
    # A fit to a part of the rows falls short of the maximum on them all, by about this much in the criterion.
    shortfalls = table["n_parameters"] * (0.0 if held else sample.n_all / len(sample.rows) - 1)
    waiting, finished = ranking(values - shortfalls)[:1], set[int]()
    if exhaustive:  # A barred entry's default fit may be sound, but it has seen the held-out rows and cannot be ranked.
        waiting = ranking(values) if held else [i for i, entry in enumerate(entries) if entry.has_fit]
    while not finished.issuperset(waiting):
        fits = [sweep.continued(entries[i], data) for i in waiting]
        fits += [plan_fit(data.data, entries[i].settings, deepcopy(rng)) for i in waiting]
        plans = [sweep.enter(replace(entries[i]), fit) for i, fit in zip(2 * waiting, fits, strict=True)]
        scores = _scores(done := sweep.carry_out_each(plans), data.data, data.backend)
        for own, i in enumerate(waiting):
            default, likelihoods = own + len(waiting), scores["log_likelihood"]
            kept = default if done[default].result and not likelihoods[own] > likelihoods[default] + TIE else own
            entries[i], shortfalls[i] = replace(done[kept], is_verified=True), 0
            for name, column in scores.items():
                table[name][i] = column[kept]
        finished.update(waiting)
        values[np.isnan(table["bic"])] = np.nan
        waiting = ranking(values - shortfalls)[:1]
    return table

"""Find a good maximum for every covariance model and number of components, by the search of the default fit.

A sweep saves work, since its candidates share their partitions and learn from each other.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.covariance import SingularCovariance
from ..core.lazy import lazy
from ..core.mixture import Components
from ..core.scatter import FULL
from ..core.stats import Array, ClusterStats
from ..data.dataset import Dataset
from ..fitting.e_step import EStep
from ..fitting.fit import plan_fit
from ..fitting.plans import Plan, together
from ..fitting.progress import Progress, SearchState
from ..fitting.search import starts
from ..fitting.search.candidates import FEW, Candidate, fewest_rows
from ..fitting.search.clutter import Clutter
from ..fitting.search.low_rank import LowRankSearch
from ..fitting.search.ordering import by_first_column
from ..fitting.search.sample import Sample
from ..fitting.search.search import Search, search_ridge, stream
from ..fitting.search.splits import Cuts
from ..fitting.settings import Result, Settings
from ..fitting.stages import Fit
from ..fitting.stand_in import search_for, searched_model
from ..models import criteria
from ..models.covariance_models import CovarianceModel
from ..models.m_step import MaximumLikelihood, blur_penalty

OK, COLLAPSED, TOO_FEW = "ok", "collapsed", "too few rows"

SPLITS = 3
"""Starts made by splitting a component of the next smaller fit."""

LEADERS = 3
"""Covariance models whose fits are tried as starts for the others."""

NEGLIGIBLE_NATS = 0.02
"""If the search's blur costs a fit less likelihood than this, only a finalist is refitted without it."""


@dataclass(eq=False)
class Entry:
    """One candidate of the sweep. A sound one has a ``result``."""

    settings: Settings
    status: str = TOO_FEW
    search: Search | None = None
    result: Result | None = None

    def components(self) -> Components | None:
        """Return what is scored. Components as narrow as the rounding gain nothing by that, once rows are blurred."""
        if self.result is None:
            return None
        m_step = MaximumLikelihood(self.settings.model, self.result.ridge, blurred=self.result.blurred)
        return m_step.components(self.result.mixture)


def _judged_model(settings: Settings, sample: Sample) -> CovarianceModel:
    """Return the model whose need of rows a fit must meet. Shrinkage lends a component the rows of the others."""
    return searched_model(settings, sample) if settings.shrinkage else settings.model


def _has_room(model: CovarianceModel, K: int, n_features: int, weight: float) -> bool:
    """Whether data of this total ``weight`` could support the model at all."""
    pooled = FEW * (K - 1) + (2 * (n_features + 1) if model.scatter.matrices else 2)
    return weight >= max(pooled, K * fewest_rows(model, n_features))


def _status(candidate: Candidate) -> str:
    """A component of too few rows is allowed only if they are gross outliers, which then distort no other."""
    small = candidate.sizes < fewest_rows(candidate.model, candidate.sample.rows.n_features) - 0.5
    if (small & ~candidate.outlying).any():
        return TOO_FEW
    return COLLAPSED if (candidate.faulty & ~candidate.outlying).any() else OK


@dataclass(eq=False)
class Sweep:
    """A sweep over one ``sample``, with the settings of ``template``. All its fits begin with one ridge."""

    sample: Sample
    template: Settings
    most_components: int
    seed: int
    entries: list[Entry] = field(default_factory=list)

    @lazy
    def _views(self) -> list[starts.View]:
        return starts.views(self.sample, correlated=True, spherical=False, few=False, classes=None)

    @lazy
    def _clutter(self) -> Clutter | None:
        return None if self.sample.noise_bounds is None else Clutter.of(self.sample, stream(self.seed, 0, 1))

    @lazy
    def _finest(self) -> ClusterStats:
        form = self.sample.whole.form
        if self._clutter and (dense := self._clutter.origins(self.most_components, form, stream(self.seed))):
            return dense[0]
        labels = self._views[0].partition(self.most_components, stream(self.seed), None).labels
        return starts.statistics(self.sample, labels, self.most_components, form)

    @lazy
    def _ridge(self) -> Array:
        return self.sample.ridge(self.template.reg_covar, self._finest)

    @lazy
    def _blur(self) -> Array:
        return search_ridge(self.sample, self.sample.ridge("auto", self._finest), self.template.reg_covar)

    def _splits(self, settings: Settings, rng: np.random.RandomState) -> list[ClusterStats]:
        """Return starts that are grown from the model's next smaller fit."""
        model = searched_model(settings, self.sample)
        smaller = [e.search for e in self.entries if e.search and e.settings.model is settings.model]
        smaller = [search for search in smaller if search.model is model]
        if not smaller:
            return []
        parent, n_splits = smaller[-1].best, settings.n_components - smaller[-1].n_components
        cuts = Cuts.of(parent.mixture, parent.model, self.sample, parent.fewest, rng)
        firsts = range(len(cuts.ranking) - n_splits + 1)[:SPLITS]
        grown = [cuts.split(cuts.ranking[first : first + n_splits]) for first in firsts]
        if self._clutter and len(peaks := self._clutter.peaks(parent.mixture, n_splits)) == n_splits:
            grown.append(self._clutter.with_components_at(parent.mixture, peaks, settings.model.scatter))
        return grown

    def _begin(
        self, settings: Settings, search: Search, shared: list[ClusterStats], rng: np.random.RandomState
    ) -> Plan[None]:
        """Make a candidate's first climbs. The low-rank model has starts and splits of its own."""
        if isinstance(search, LowRankSearch):
            with suppress(SingularCovariance):
                yield from search.begin("auto")
                yield from search.improve()
        else:
            yield from search.take_best(shared + self._splits(settings, rng))

    def level(self, candidates: list[Settings]) -> Plan[None]:
        """Add the ``candidates``, which have one number of components, above all that were added before."""
        sample, K, d = self.sample, candidates[0].n_components, self.sample.rows.n_features
        entries, rng = [Entry(settings) for settings in candidates], stream(self.seed, K)
        searches = {
            entry: search_for(entry.settings, sample, SearchState(self.seed, self._blur))
            for entry in entries
            if len(sample.rows) >= K and _has_room(_judged_model(entry.settings, sample), K, d, sample.rows.weight)
        }
        form = FULL if any(settings.model.scatter.matrices for settings in candidates) else candidates[0].model.scatter
        if searches:
            views = self._views * self.template.n_init * max(1, 4 // len(candidates))  # few have few to learn from
            partitions = starts.distinct([view.partition(K, rng, None) for view in views])
            shared = [starts.statistics(sample, partition.labels, K, form) for partition in partitions]
            if self._clutter:
                shared = self._clutter.origins(K, form, rng) + shared[:1]
            yield from together(self._begin(e.settings, s, shared, rng) for e, s in searches.items())

        def bic(entry: Entry) -> float:
            return criteria.bic(searches[entry].best.merit, entry.settings.n_parameters(d), sample.rows.weight)

        # What one covariance model has found is often a better start for another than any partition.
        ranked = sorted((entry for entry, search in searches.items() if search.state.mixture), key=bic)
        if K > 1 and len(searches) > 1:
            labels = [starts.Partition(sample.assign(searches[e].best.mixture), False) for e in ranked[:LEADERS]]
            leading = [starts.statistics(sample, partition.labels, K, form) for partition in starts.distinct(labels)]
            yield from together(search.take_best(leading) for search in searches.values())
        for entry, search in searches.items():
            entry.status, entry.search = (_status(search.best), search) if search.state.mixture else (COLLAPSED, None)
        yield from together(self._unblur(entry) for entry in entries if entry.status == OK)
        self.entries += entries

    def _unblur(self, entry: Entry) -> Plan[None]:
        assert entry.search is not None
        best, weight = entry.search.best, self.sample.rows.weight
        widening = 2 * blur_penalty(best.mixture.covariance, self._blur - self._ridge)
        same_m_step = best.model is entry.settings.model and not (entry.settings.hard or entry.settings.shrinkage)
        if same_m_step and weight * (best.mixture.weights * widening**2).sum() / 4 < NEGLIGIBLE_NATS:
            entry.result = Result(best.mixture, self._ridge, converged=best.converged)
        else:
            settings = replace(entry.settings, tol=entry.search.tol)
            yield from self._converge(entry, settings, best, self.sample.e_step.data)

    def _converge(self, entry: Entry, settings: Settings, start: Candidate, data: Dataset) -> Plan[None]:
        """Give the ``entry`` the maximum on ``data`` that lies above a ``start``, unless that has a fault."""
        e_step, previous = EStep(data, settings.backend, settings.hard), Result(start.mixture, self._ridge)
        work = Fit(e_step, settings, Progress(stream(self.seed)), previous=previous, sample=self.sample)
        try:
            result = yield from work.plan(keep_unfinished=False)
        except SingularCovariance:
            entry.status, entry.result = COLLAPSED, None
            return
        self._judge(entry, result)

    def _judge(self, entry: Entry, result: Result) -> None:
        mixture, rounding = result.mixture, self.sample.rounding
        model = _judged_model(entry.settings, self.sample)
        entry.status = _status(Candidate(mixture, result.bound, model, result.ridge, self.sample))
        if rounding.is_undercut(mixture):  # which only a caller's own small ridge allows
            entry.status = COLLAPSED
        entry.result = result if entry.status == OK else None

    def finish(self, entry: Entry, data: Dataset, rng: np.random.RandomState) -> Plan[list[Entry]]:
        """Return two versions of a finalist on all the ``data``: the default fit from ``rng``, and the sweep's own."""
        default, own, settings = replace(entry), replace(entry), entry.settings

        def refit() -> Plan[None]:
            try:
                self._judge(default, (yield from plan_fit(data, settings, rng)))
            except SingularCovariance:
                default.status, default.result = COLLAPSED, None

        def carry_on() -> Plan[None]:
            assert entry.search is not None
            yield from self._converge(own, settings, entry.search.best, data)
            if own.result:
                own.result.mixture = own.result.mixture.take(by_first_column(own.result.mixture, 0))

        yield from together([refit(), carry_on()])
        return [default, own]

"""Find a good maximum for every covariance model and number of components, by the search of the default fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..core.covariance import SingularCovariance
from ..core.stats import Array
from ..data.dataset import Dataset
from ..fitting.e_step import EStep
from ..fitting.fit import plan_fit
from ..fitting.plans import Plan, carry_out, together
from ..fitting.progress import Progress, SearchState
from ..fitting.search.candidates import Candidate
from ..fitting.search.ordering import by_first_column
from ..fitting.search.sample import Sample, search_ridge
from ..fitting.search.streams import stream
from ..fitting.settings import Result
from ..fitting.stages import Fit
from ..fitting.stand_in import search_for
from ..models.m_step import blur_penalty
from .entries import COLLAPSED, OK, Entry, has_room, judged_model, status_of
from .exploration import LIGHT, Effort, Exploration
from .partitions import Starts, shared_form

NEGLIGIBLE_NATS = 0.5
"""If the search's blur costs a fit less likelihood than this, only a finalist is refitted without it."""

SURELY_NARROW = 1.5
"""The search adds the rounding once. A component still below this many times that would collapse without it."""

FEW_COMPONENTS, FEW_MEANS = 4, 12
"""With no more components, and components times columns, a small table has few maxima."""


@dataclass(eq=False)
class Sweep:
    """A sweep over one ``sample``. Its ``entries`` are in order of size, and all their fits begin with one ridge."""

    sample: Sample
    entries: list[Entry]
    seed: int

    def explore(self, criterion: str, after_size: Callable[[], object]) -> None:
        """Give each entry a status, and each sound one a result. ``after_size`` hears of each size's first fits."""
        sample, template, rows = self.sample, self.entries[0].settings, self.sample.rows
        sizes: dict[int, list[Entry]] = {}
        for entry in self.entries:
            sizes.setdefault(entry.settings.n_components, []).append(entry)
        n_models, counts = len(self.entries) // len(sizes), [K for K in sizes if len(rows) >= K]
        repeats = template.n_init * max(1, 4 // n_models)  # few models have few to learn from
        starts = Starts(sample, shared_form(self.entries), repeats, self.seed)
        shared = {K: starts.of_size(K) for K in counts}
        self._ridge = sample.ridge(template.reg_covar, finest := shared[counts[-1]][0])
        self._blur = search_ridge(sample.blur, sample.ridge("auto", finest), template.reg_covar)
        self._is_blurred = bool((self._blur > self._ridge).any())
        for entry in self.entries:
            K = entry.settings.n_components
            if K in shared and has_room(judged_model(entry.settings, sample), K, rows.n_features, rows.weight):
                entry.search = search_for(entry.settings, sample, SearchState(self.seed, self._blur))
        searched = [entry for entry in self.entries if entry.search]
        exploration = Exploration(searched, starts, criterion, Effort.for_sample(sample, template.n_init))

        def begin(K: int) -> Plan[None]:
            yield from exploration.begin([entry for entry in sizes[K] if entry.search], shared.get(K, []))
            after_size()

        for some in [list(sizes)] if sample.e_step.is_small else [[K] for K in sizes]:  # large fits share nothing
            carry_out(together(map(begin, some)))
        carry_out(exploration.refine())
        for entry in searched:
            entry.status = entry.verdict() if entry.has_fit else COLLAPSED
        carry_out(together(self._unblur(entry) for entry in searched if entry.status == OK))

    def _unblur(self, entry: Entry) -> Plan[None]:
        """Give the ``entry`` a result with the ridge that its own fit would have, in place of the search's blur."""
        assert entry.search is not None
        best, settings, ridge = entry.best, entry.settings, self._ridge
        loss, has_risen = 0.0, False
        if self._is_blurred or self.sample.rounding.wide_steps:
            if isinstance(settings.reg_covar, str) and settings.n_components > 1:
                ridge = self.sample.rounding.ridge_for(best.mixture, ridge, times=SURELY_NARROW)
                has_risen = bool((ridge > self._ridge).any())
            widening = 2 * blur_penalty(best.mixture.covariance, self._blur - ridge)
            loss = self.sample.rows.weight * (best.mixture.weights * widening**2).sum() / 4
        same_m_step = best.model is settings.model and not (settings.hard or settings.shrinkage)
        if same_m_step and loss < NEGLIGIBLE_NATS:
            entry.result = Result(best.mixture, ridge, converged=best.converged, blurred=has_risen)
        else:
            yield from self._converge(entry, self.sample.e_step.data, ridge, entry.search.tol)

    def _converge(self, entry: Entry, data: Dataset, ridge: Array, rough_tol: float | None = None) -> Plan[None]:
        """Give the ``entry`` the maximum on ``data`` that lies above its best start, unless that has a fault."""
        # A tolerance among the settings would also ask for exact M-steps, which can take thousands of rounds.
        settings = replace(entry.settings, tol=None) if rough_tol else entry.settings
        e_step, previous = EStep(data, settings.backend, settings.hard), Result(entry.best.mixture, ridge)
        work = Fit(e_step, settings, Progress(stream(self.seed)), previous=previous, sample=self.sample)
        if rough_tol:
            work.goal = replace(work.goal, tol=rough_tol, confirmations=1)
        try:
            result = yield from work.plan(keep_unfinished=False)
        except SingularCovariance:
            entry.status, entry.result = COLLAPSED, None
            return
        self._judge(entry, result)

    def _judge(self, entry: Entry, result: Result) -> None:
        mixture, rounding = result.mixture, self.sample.rounding
        model = judged_model(entry.settings, self.sample)
        entry.status = status_of(Candidate(mixture, result.bound, model, result.ridge, self.sample))
        if rounding.is_undercut(mixture):  # which only a caller's own small ridge allows
            entry.status = COLLAPSED
        entry.result = result if entry.status == OK else None

    def finished(self, entry: Entry, data: Dataset) -> Plan[Entry]:
        """Return a finalist's maximum on all the ``data``."""
        yield from self._converge(own := replace(entry), data, self._ridge)
        if own.result:
            own.result.mixture = by_first_column(own.result.mixture, 0)
        return own

    def covers_default_fit(self, entry: Entry) -> bool:
        """Whether the sweep has tried what a finalist's default fit would, so that this could only cost time.

        A line has few ways to cut and merge, and so has a small table with few components and columns. The fits with
        one component more and fewer have tried them.
        """
        sample, K = self.sample, entry.settings.n_components
        sizes = {other.settings.n_components for other in self.entries if other.has_fit}
        d, is_whole = sample.rows.n_features, sample.suits_kernels(K) and sample.n_all == len(sample.rows)
        is_light = Effort.for_sample(sample, entry.settings.n_init) is LIGHT
        is_simple = d == 1 or (K <= FEW_COMPONENTS and K * d <= FEW_MEANS and is_light)
        return is_whole and is_simple and {max(K - 1, 1), K + 1} <= sizes

    def refitted(self, entry: Entry, data: Dataset, rng: np.random.RandomState) -> Plan[Entry]:
        """Return a finalist's default fit from ``rng``."""
        default = replace(entry)
        try:
            self._judge(default, (yield from plan_fit(data, entry.settings, rng)))
        except SingularCovariance:
            default.status, default.result = COLLAPSED, None
        return default

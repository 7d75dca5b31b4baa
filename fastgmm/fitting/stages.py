"""The stages of one fit: a search or a start, and then a climb on all the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.covariance import SingularCovariance
from ..core.mixture import Mixture
from ..core.rows import Rows
from ..core.runtime import lazy
from ..core.stats import Array
from ..data.dataset import Dataset, InMemory
from ..data.sampling import all_or_sample
from ..models.covariance_models import LowRankModel
from ..models.errors import continued_ridge, ridge_under_errors
from ..models.low_rank import LowRankLikelihood
from ..models.m_step import MaximumLikelihood, MStep, as_statistics
from ..models.ridge import ridge_for_missing_values
from ..models.rounding import MOST_ROWS, Rounding
from .e_step import EStep, Request
from .initialisation import SAMPLE_NUMBERS, Initialiser, class_statistics, first_mixture, with_given
from .noise import noise_bounds
from .plans import Plan
from .progress import Observer, Progress, SearchState
from .run import Goal, Run, Status
from .sample_size import WeightTotals
from .search import ordering
from .search.batched import assigned_statistics
from .search.candidates import shows_spreads
from .search.low_rank_shrinkage import cross_validated_shrinkage
from .search.low_rank_starts import from_nearest_centres
from .search.sample import FEWEST_ROWS, Sample, rows_wanted
from .search.search import Search
from .settings import Result, Settings
from .stand_in import handed_over, search_for


def _some_rows(data: Dataset) -> Rows:
    return all_or_sample(data, MOST_ROWS, seed=1)


def _under_errors(m_step: MStep, data: Dataset, settings: Settings, earlier: Mixture | None = None) -> MStep:
    """Return the M-step with its automatic ridge, new or an ``earlier`` model's, lowered to suit measurement errors."""
    if not (data.has_errors and isinstance(settings.reg_covar, str) and isinstance(m_step, MaximumLikelihood)):
        return m_step
    rows = _some_rows(data)
    ridge = continued_ridge(m_step.ridge, earlier, rows) if earlier else ridge_under_errors(m_step.ridge, rows)
    return replace(m_step, ridge=ridge)


def continuation(e_step: EStep, settings: Settings, goal: Goal, progress: Progress, previous: Result) -> Run:
    """Return the run that goes on from a fitted model."""
    needs_ridge = isinstance(settings.reg_covar, str) and not previous.ridge.all()
    needs_shrinkage = isinstance(settings.shrinkage, str) and not previous.shrinkage
    if needs_ridge or needs_shrinkage or (settings.prior and not previous.prior):
        progress.partition = e_step.partition(previous.mixture.means, settings.model.scatter)
    m_step = settings.m_step(progress.partition, e_step.data.dtype, previous)
    m_step = _under_errors(m_step, e_step.data, settings, None if needs_ridge else previous.mixture)
    return Run(previous.mixture, m_step, e_step, goal, bound=previous.bound)


@dataclass(eq=False)
class Fit:
    """The stages of one fit: for each of ``n_init`` tries, a start or a search, and then a climb on all the rows."""

    e_step: EStep
    settings: Settings
    progress: Progress
    n_classes: int = 0
    previous: Result | None = None
    observers: Sequence[Observer] = ()
    sample: Sample | None = None  # of the data, once one has been drawn

    @lazy
    def _sample_size(self) -> float:
        data = self.e_step.data
        return WeightTotals.of(data).sample_size if data.has_weights else data.n_rows

    @lazy
    def goal(self) -> Goal:
        """When the climbs on all the rows stop."""
        data = self.e_step.data
        return self.settings.goal(data.n_features, data.dtype, lambda: self._sample_size)

    @lazy
    def _noise_bounds(self) -> Array | None:
        return noise_bounds(self.e_step.data, self.settings.noise)

    @lazy
    def _initialiser(self) -> Initialiser:
        return Initialiser(self.e_step, self.settings, self.progress, self.n_classes)

    def _draw_sample(self) -> Sample:
        data, settings, progress = self.e_step.data, self.settings, self.progress
        size = settings.init_size or rows_wanted(data, settings.n_components, settings.n_parameters(data.n_features))
        if settings.noise and not settings.init_size:  # the groups may hold only a small part of the rows
            size = max(size, min(4 * FEWEST_ROWS, SAMPLE_NUMBERS // data.n_features))
        progress.sample_seed = progress.sample_seed or int(progress.rng.randint(1, 2**31 - 1))
        self.sample = self.sample or Sample.draw(data, settings.backend, size, progress.sample_seed, self._sample_size)
        self.sample.noise_bounds = self._noise_bounds
        if (
            isinstance(data, InMemory)
            and self.sample.rows is self.e_step.rows
            and not (data.merged or self.e_step.hard)
        ):
            self.sample.e_step = self.e_step
        return self.sample

    @property
    def _sample(self) -> Sample:
        return self.sample or self._draw_sample()

    @property
    def _has_sample(self) -> bool:
        return bool(self.sample or (self.settings.searches and not self.previous))

    @lazy
    def _rows(self) -> Rows:
        """Some rows in memory, by which a collapse is judged."""
        return self._sample.rows if self._has_sample else _some_rows(self.e_step.data)

    @lazy
    def _rounding(self) -> Rounding:
        return self._sample.rounding if self._has_sample else Rounding.of(self._rows)

    @lazy
    def _m_step(self) -> MStep:
        """All runs begin with the ridge and priors of the first start, so that their bounds can be compared."""
        data, settings = self.e_step.data, self.settings
        return _under_errors(settings.m_step(self.progress.partition, data.dtype), data, settings)

    def _against_collapse(self, m_step: MStep, mixture: Mixture, times: float = 1) -> MStep:
        """Return the M-step with its automatic ridge raised, if ``mixture`` has collapsed."""
        settings = self.settings
        automatic = isinstance(m_step, MaximumLikelihood) and isinstance(settings.reg_covar, str)
        if not automatic or "covariances" in settings.fixed or settings.n_components == 1:
            return m_step
        assert isinstance(m_step, MaximumLikelihood)
        if settings.held.covariances:  # no ridge would widen those
            mixture = mixture.take(np.delete(np.arange(settings.n_components), settings.held.covariances))
        ridge = self._rounding.ridge_for(mixture, m_step.ridge, times)
        if self.e_step.data.missing and not m_step.blurred:
            ridge = np.maximum(ridge, ridge_for_missing_values(mixture, self._rows))
        has_risen = ridge is not m_step.ridge and (ridge > m_step.ridge).any()
        return replace(m_step, ridge=ridge, blurred=True) if has_risen else m_step

    def _with_shrinkage(self, m_step: MStep, start: Mixture) -> MStep:
        """Return the M-step, with its shrinkage if that is a low-rank model's and has yet to be chosen."""
        if isinstance(m_step, LowRankLikelihood) and self.settings.shrinkage and not m_step.shrinkage:
            return replace(m_step, shrinkage=cross_validated_shrinkage(self._sample, start))
        return m_step

    def _continued_run(self, previous: Result) -> Run:
        """Go on from a fitted model. If its form cannot, the new covariances begin from its partition."""
        run = continuation(self.e_step, self.settings, self.goal, self.progress, previous)
        if not self.settings.model.continues_from(run.mixture.covariance):
            covariance = handed_over(run.mixture, run.m_step, self._sample).covariance
            run.mixture, run.bound = replace(run.mixture, covariance=covariance), -np.inf
        if isinstance(run.m_step, MaximumLikelihood) and isinstance(self.settings.reg_covar, str):
            run.m_step = replace(run.m_step, blurred=self._rounding.explains(run.m_step.ridge))
        return run

    def _drawn_run(self) -> Run:
        start = self._initialiser.draw()
        self.progress.partition = self.progress.partition or start.partition
        m_step = self._m_step
        if isinstance(self.settings.model, LowRankModel):  # its loadings come from rows, not from statistics
            mixture = with_given(from_nearest_centres(self._draw_sample(), start.partition, m_step), self.settings)
        else:
            mixture = first_mixture(start, m_step, self.settings, self._noise_bounds)
        return Run(mixture, m_step, self.e_step, self.goal, weight=start.partition.counts.sum())

    def _choose_ridge(self, search: Search, mixture: Mixture) -> Plan[None]:
        """Fix the `_m_step` by the statistics of the sample, divided as by the ``mixture`` that was found first."""
        settings, sample, progress, best = self.settings, search.sample, self.progress, search.best
        is_own = search.model.name in ("VVV", "VVI") and not settings.shrinkage and sample.rows.errors is None
        needs_statistics = self.observers or settings.prior or settings.reg_covar != "auto"  # checkpoints keep them
        if is_own and best.own_ridge is not None and mixture is best.mixture and not needs_statistics:
            self._m_step = settings.likelihood(best.own_ridge)
        elif search.model != settings.model:
            labels = sample.assign(mixture)
            progress.partition = sample.statistics(labels, settings.n_components, settings.model.scatter)
        elif is_own and shows_spreads(mixture, best.ridge):
            progress.partition = as_statistics(mixture, sample.rows.weight, settings.model.scatter)
        else:
            progress.partition = yield from assigned_statistics(sample, mixture, search.m_step)

    def _searched_run(self, index: int) -> Plan[Run]:
        progress, settings, rows = self.progress, self.settings, self._draw_sample()

        def report() -> None:
            for observer in self.observers:
                observer.searched(progress, index)

        progress.search = progress.search or SearchState(int(progress.rng.randint(2**31 - 1)))
        classes = class_statistics(self.e_step, rows.whole, self.n_classes) if self.n_classes else None
        search = search_for(settings, rows, progress.search, classes)
        if progress.search.mixture is None:
            yield from search.begin(settings.reg_covar)
            report()
        yield from search.improve(report)
        mixture, progress.search = search.best.for_all_rows(), None

        if index == 0:
            yield from self._choose_ridge(search, mixture)
        m_step = self._against_collapse(self._m_step, mixture, times=2)  # the search has added the rounding once
        if search.model is not settings.model:
            mixture = handed_over(mixture, m_step, rows)
        if settings.gives_values:
            mixture = with_given(mixture.take(ordering.matching_given(mixture, settings, self.n_classes)), settings)
        return Run(mixture, m_step, self.e_step, self.goal, weight=self.e_step.data.n_rows)

    def _finish(self, index: int) -> Plan[None]:
        """Climb on all the rows. If a component collapses, climb again with a higher ridge."""
        progress = self.progress

        def report() -> None:
            for observer in self.observers:
                observer.stepped(progress, index)

        while True:
            run = progress.runs[index]
            run.after_pass = report if self.observers else None
            yield [run]
            if run.status is Status.SINGULAR:
                raise SingularCovariance
            if not run.bounds or (m_step := self._against_collapse(run.m_step, run.mixture)) is run.m_step:
                return
            origin = run.origin or run.mixture
            widened = m_step.maximise(run.m_step.statistics(origin, run.weight), origin)
            progress.runs[index] = Run(widened, m_step, self.e_step, self.goal, origin=widened)

    def plan(self, keep_unfinished: bool) -> Plan[Result]:
        """Make every try that `progress` has not, and return the best."""
        progress, settings, previous = self.progress, self.settings, self.previous
        for index in range(1 if previous else settings.n_init):
            if progress.is_over(index):
                if index in progress.runs:  # it may have been stored just before its collapse was seen
                    yield from self._finish(index)
                continue
            for observer in self.observers:
                observer.began(progress, index)
            if index == progress.n_started:
                if previous:
                    run = self._continued_run(previous)
                else:
                    run = (yield from self._searched_run(index)) if settings.searches else self._drawn_run()
                run.origin, run.m_step = run.mixture, self._with_shrinkage(run.m_step, run.mixture)
                progress.runs[index], progress.n_started = run, index + 1
            yield from self._finish(index)
            for observer in self.observers:
                observer.ended(progress, index)
            if len(progress.runs) > 1:
                progress.drop_losers(keep_unfinished)
        result = Result.of(best := progress.best)
        if result.blurred and result.bounds:  # what is reported is the likelihood of the rows as they are
            summary = self.e_step.one(Request(result.mixture.components()))
            result.bound = float(best.m_step.lower_bound(summary, result.mixture))
            result.bounds = [*result.bounds[:-1], result.bound]
        return result

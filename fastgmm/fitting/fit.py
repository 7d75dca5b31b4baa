"""A fit, as a function of the data and the settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.covariance import SingularCovariance
from ..core.lazy import lazy
from ..core.memory import check_size
from ..core.mixture import Mixture
from ..core.rows import Rows
from ..core.stats import Array, ClusterStats
from ..data.arrays import check_shape, check_total_weight
from ..data.dataset import Dataset, InMemory
from ..data.sampling import everything, sample
from ..models.covariance_models import LowRankModel
from ..models.errors import ridge_under_errors
from ..models.low_rank import LowRankLikelihood
from ..models.m_step import MaximumLikelihood, MStep
from ..models.rounding import MOST_ROWS, Rounding
from .classes import with_components
from .e_step import EStep, Request
from .em import climb
from .initialisation import SAMPLE_NUMBERS, SAMPLE_ROWS, Initialiser, class_statistics, first_mixture, with_given
from .noise import noise_bounds, with_noise
from .online import Stepwise
from .plans import Plan, carry_out
from .progress import Observer, Progress, SearchState, Store
from .run import Goal, Run, Status
from .sample_size import WeightTotals, check_frequencies
from .search import ordering
from .search.low_rank_shrinkage import cross_validated_shrinkage
from .search.low_rank_starts import from_nearest_centres
from .search.sample import FEWEST_ROWS, Sample, rows_wanted
from .settings import Result, Settings
from .stand_in import handed_over, search_for


def _check_size(data: Dataset, settings: Settings) -> None:
    n_rows = data.n_rows if isinstance(data, InMemory) else None  # counting a source's rows may take a pass
    check_size(settings.n_components, data.n_features, settings.model.scatter, data.n_jobs, n_rows)


def _check_request(data: Dataset, settings: Settings) -> None:
    check_shape((data.n_rows, data.n_features), min_rows=2)
    for name, size in (("n_samples", data.n_rows), ("init_size", settings.init_size)):
        if size is not None and size < settings.n_components:
            raise ValueError(
                f"Expected {name} >= n_components but got n_components = {settings.n_components}, {name} = {size}"
            )


def _check_held(settings: Settings) -> None:
    """Without starting values, nothing says which component a number stands for, or at what it is to be held."""
    for name, argument, start in (
        ("weights", "weights_init", settings.weights_init),
        ("means", "means_init", settings.means_init),
        ("covariances", "precisions_init", settings.covariance_init),
    ):
        if (components := getattr(settings.held, name)) and start is None:
            raise ValueError(
                f"fixed holds the {name} of the components {components}, but they have no starting values. "
                f"Give {argument}, or continue from a fitted model with warm_start=True."
            )


def _merging(data: Dataset, settings: Settings, previous: Result | None) -> Dataset:
    """Merge equal rows if that pays, going by the passes that such a fit and its start typically take."""
    typical = 2 if settings.n_components == 1 else 100 if settings.prior or settings.tol is None else 30
    n_passes = min(settings.max_iter, typical)
    if not previous:
        n_passes = settings.n_init * (n_passes + min(typical, 5 if settings.means_init is None else 1))
    return data.merging(settings.backend, settings.n_components, settings.model.scatter, n_passes)


def _some_rows(data: Dataset) -> Rows:
    return everything(data) if data.n_rows <= MOST_ROWS else sample(data, MOST_ROWS, seed=1)


def _under_errors(m_step: MStep, data: Dataset, settings: Settings) -> MStep:
    """Return the M-step with a newly chosen automatic ridge lowered to suit any measurement errors."""
    if not (data.has_errors and isinstance(settings.reg_covar, str) and isinstance(m_step, MaximumLikelihood)):
        return m_step
    return replace(m_step, ridge=ridge_under_errors(m_step.ridge, _some_rows(data)))


def _continuation(e_step: EStep, settings: Settings, goal: Goal, progress: Progress, previous: Result) -> Run:
    """Return the run that goes on from a fitted model."""
    needs_ridge = isinstance(settings.reg_covar, str) and not previous.ridge.all()
    needs_shrinkage = isinstance(settings.shrinkage, str) and not previous.shrinkage
    if needs_ridge or needs_shrinkage or (settings.prior and not previous.prior):
        progress.partition = e_step.partition(previous.mixture.means, settings.model.scatter)
    m_step = settings.m_step(progress.partition, e_step.data.dtype, previous)
    m_step = _under_errors(m_step, e_step.data, settings) if needs_ridge else m_step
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
        return WeightTotals.of(self.e_step.data).sample_size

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
        return self.sample

    @lazy
    def _rounding(self) -> Rounding:
        if self.sample or (self.settings.searches and not self.previous):
            return (self.sample or self._draw_sample()).rounding
        return Rounding.of(_some_rows(self.e_step.data))

    @lazy
    def _m_step(self) -> MStep:
        """All runs begin with the ridge and priors of the first start, so that their bounds can be compared."""
        data, settings = self.e_step.data, self.settings
        return _under_errors(settings.m_step(self.progress.partition, data.dtype), data, settings)

    def _above_rounding(self, m_step: MStep, mixture: Mixture, times: float = 1) -> MStep:
        """Return the M-step with its automatic ridge raised to the rounding, if ``mixture`` is narrower than that."""
        settings = self.settings
        automatic = isinstance(m_step, MaximumLikelihood) and isinstance(settings.reg_covar, str)
        if not automatic or "covariances" in settings.fixed or settings.n_components == 1:
            return m_step
        assert isinstance(m_step, MaximumLikelihood)
        if settings.held.covariances:  # no ridge would widen those
            mixture = mixture.take(np.delete(np.arange(settings.n_components), settings.held.covariances))
        ridge = np.maximum(m_step.ridge, self._rounding.ridge_for(mixture, times))
        return replace(m_step, ridge=ridge, blurred=True) if (ridge > m_step.ridge).any() else m_step

    def _with_shrinkage(self, m_step: MStep, start: Mixture) -> MStep:
        """Return the M-step, with its shrinkage if that is a low-rank model's and has yet to be chosen."""
        if isinstance(m_step, LowRankLikelihood) and self.settings.shrinkage and not m_step.shrinkage:
            return replace(m_step, shrinkage=cross_validated_shrinkage(self.sample or self._draw_sample(), start))
        return m_step

    def _continued_run(self, previous: Result) -> Run:
        """Go on from a fitted model. If its form cannot, the new covariances begin from its partition."""
        run = _continuation(self.e_step, self.settings, self.goal, self.progress, previous)
        if not self.settings.model.continues_from(run.mixture.covariance):
            covariance = handed_over(run.mixture, run.m_step, self.sample or self._draw_sample()).covariance
            run.mixture, run.bound = replace(run.mixture, covariance=covariance), -np.inf
        if isinstance(run.m_step, MaximumLikelihood) and isinstance(self.settings.reg_covar, str):
            run.m_step = replace(run.m_step, blurred=self._rounding.explains(previous.ridge))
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
        mixture, progress.search = search.best.mixture, None

        if progress.partition is None:
            progress.partition = rows.statistics(rows.assign(mixture), settings.n_components, settings.model.scatter)
        m_step = self._above_rounding(self._m_step, mixture, times=2)  # the search has added the rounding once
        if search.model != settings.model:
            mixture = handed_over(mixture, m_step, rows)
        if settings.gives_values:
            mixture = with_given(mixture.take(ordering.matching_given(mixture, settings, self.n_classes)), settings)
        return Run(mixture, m_step, self.e_step, self.goal, weight=self.e_step.data.n_rows)

    def _finish(self, index: int) -> Plan[None]:
        """Climb on all the rows. If a component collapses onto rounded values, climb again with a higher ridge."""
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
            if not run.bounds or (m_step := self._above_rounding(run.m_step, run.mixture)) is run.m_step:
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
            progress.drop_losers(keep_unfinished)
        result = Result.of(best := progress.best)
        if result.blurred and result.bounds:  # what is reported is the likelihood of the rows as they are
            summary = self.e_step.one(Request(result.mixture.components()))
            result.bound = float(best.m_step.lower_bound(summary, result.mixture))
            result.bounds = [*result.bounds[:-1], result.bound]
        return result


def _at_hand(data: Dataset) -> Dataset:
    """Bring a small source into memory, where its many passes are cheap and end in the very same model."""
    small = data.n_rows <= min(SAMPLE_ROWS, SAMPLE_NUMBERS // data.n_features)
    if isinstance(data, InMemory) or not small:
        return data
    return InMemory(replace(everything(data), n_jobs=data.n_jobs))


def plan_fit(
    data: Dataset,
    settings: Settings,
    rng: np.random.RandomState,
    previous: Result | None = None,
    observers: Sequence[Observer] = (),
    store: Store | None = None,
) -> Plan[Result]:
    """Return the plan of `fit`, which can advance together with others."""
    _check_size(data, settings)
    _check_request(data, settings)
    if not previous:
        _check_held(settings)
    previous = previous and replace(previous, prior=None)  # as in scikit-learn, new data give new default priors
    labelled, classes = with_components(data, settings.n_components, previous, online=False)
    searches, counted = settings.searches and not previous, labelled.counted()
    e_step = EStep(
        _merging(_at_hand(counted) if searches else counted, settings, previous), settings.backend, settings.hard
    )
    if previous:
        previous.mixture = with_noise(previous.mixture, noise_bounds(counted, settings.noise))
    if settings.prior:
        check_frequencies(e_step.data, "A Bayesian fit")
    if settings.shrinkage:
        check_frequencies(e_step.data, "shrinkage")

    work = Fit(e_step, settings, Progress(rng), 0 if classes is None else len(classes), previous, observers)
    if store:

        def make_run(mixture: Mixture, partition: ClusterStats | None, chosen: dict[str, Any]) -> Run:
            m_step: Any = settings.m_step(partition, data.dtype, previous)
            return Run(mixture, replace(m_step, **chosen), e_step, work.goal)

        work.progress, work.observers = store.resume(labelled, make_run) or work.progress, [store, *observers]
    result = replace((yield from work.plan(keep_unfinished=bool(store))), classes=classes)
    if searches and not settings.gives_values:
        result.mixture = result.mixture.take(ordering.by_first_column(result.mixture, work.n_classes))
    return result


def fit(
    data: Dataset,
    settings: Settings,
    rng: np.random.RandomState,
    previous: Result | None = None,
    observers: Sequence[Observer] = (),
    store: Store | None = None,
) -> Result:
    """Run EM from a search, from each start, or from the ``previous`` model, and return the best run."""
    return carry_out(plan_fit(data, settings, rng, previous, observers, store))


def fit_batch(data: Dataset, settings: Settings, rng: np.random.RandomState, previous: Result | None) -> Result:
    """Take one step of online EM from the ``previous`` model. Without one, make one pass from the best start."""
    if previous is None:
        return fit(data, replace(settings, tol=0, max_iter=1, accelerate=False), rng)
    _check_size(data, settings)
    labelled, classes = with_components(data, settings.n_components, previous, online=True)
    e_step = EStep(labelled.counted(), settings.backend, settings.hard)
    earlier = previous.mixture.noise.bounds if previous.mixture.noise else None
    previous = replace(
        previous, mixture=with_noise(previous.mixture, noise_bounds(e_step.data, settings.noise, earlier))
    )
    run = _continuation(e_step, settings, Goal(tol=0, max_iter=1), Progress(rng), previous)
    stepwise: Any = Stepwise(run.m_step, previous.weight, previous.n_batches, data.n_rows)
    climb([run := replace(run, m_step=stepwise)])
    return replace(Result.of(run, classes), weight=run.weight + previous.weight, n_batches=previous.n_batches + 1)


def fit_statistics(stats: ClusterStats, settings: Settings, dtype: np.dtype) -> Result:
    """Return the model that one M-step makes of the statistics of rows of this ``dtype``."""
    check_total_weight(weight := stats.counts.sum())
    m_step = settings.m_step(stats, dtype)
    mixture = m_step.maximise(stats.reduced(settings.model.scatter), None)
    prior, shrinkage = getattr(m_step, "prior", None), getattr(m_step, "shrinkage", 0.0)
    return Result(mixture, m_step.ridge, prior, stats.classes.copy(), weight=weight, shrinkage=shrinkage)

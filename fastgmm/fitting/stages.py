"""The stages of one fit: a search or a start, and then a climb on all the rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.covariance import CannotBeFitted, SingularCovariance
from ..core.mixture import Mixture
from ..core.runtime import lazy
from ..core.stats import Array, ClusterStats
from ..data.loaded import LoadedData
from ..data.sampling import WeightTotals, excerpt_of
from ..models.ridge import choose_ridge, continued_ridge, flattened
from ..models.rounding import rows_looked_at
from .blurs import shared_where_collinear, too_narrow
from .candidates import Candidate
from .family import Family, Result
from .initialisation import Initialiser, class_statistics, matching_given, with_given
from .naming import labels_are_few, weigh_against
from .plans import Plan, carry_out, wait_for_others
from .progress import Observer, Progress, SearchState
from .run import Goal, Run, Status
from .sample import Sample, distances, rows_wanted
from .search import Search, stream
from .settings import Settings


@dataclass(eq=False)
class Fit:
    """For each of ``n_init`` tries, a start or a search, and then a climb on all the ``rows``.

    The family of the ``settings`` is ready `Family.for_data`. A sweep gives the ``sample`` that it has drawn already,
    and may give a ``goal`` in place of that of the settings.
    """

    rows: LoadedData
    settings: Settings
    progress: Progress
    n_classes: int = 0
    previous: Result | None = None
    observers: Sequence[Observer] = ()
    sample: Sample | None = None
    goal: Goal | None = None

    @lazy
    def _sample_size(self) -> float:
        return WeightTotals.of(self.rows.data).sample_size

    def _run(self, mixture: Mixture, family: Family, **fields: Any) -> Run:
        data, settings = self.rows.data, self.settings
        size = self._sample_size if settings.tol is None else 0
        self.goal = self.goal or settings.goal(data.n_features, data.dtype, size)
        return Run(mixture, family, self.rows, self.goal, settings.hard, **fields)

    def _sample(self) -> Sample:
        if self.sample is None:
            data, K, family, progress = self.rows.data, self.settings.n_components, self.settings.family, self.progress
            size = self.settings.init_size or rows_wanted(
                data, K, family.n_parameters(K, data.n_features), family.least_sample
            )
            progress.sample_seed = progress.sample_seed or int(progress.rng.randint(1, 2**31 - 1))
            self.sample = Sample.draw(self.rows, size, progress.sample_seed, self._sample_size)
        return self.sample

    # ------------------------------------------------------------ the ridge

    @lazy
    def excerpt(self) -> Sample:
        """The rows that show the rounding and the errors: those of the search, or else a few thousand."""
        if self.sample or (self.settings.searches and not self.previous):
            return self._sample()
        data = self.rows.data
        return Sample(excerpt_of(data, rows_looked_at(data.n_features)), self.rows.backend, data.n_rows)

    def _partition(self) -> ClusterStats:
        """Return the statistics of the first start, or those of the rows nearest to the previous model's means."""
        if self.progress.partition is None:
            assert self.previous is not None
            scatter = self.settings.family.model.scatter
            self.progress.partition = self.rows.partition(self.previous.mixture.means, scatter)
        return self.progress.partition

    def _ridge(self) -> Plan[Array]:
        """Return the ridge that is given, or the previous model's, or one that suits the first start."""
        data, reg_covar, previous = self.rows.data, self.settings.reg_covar, self.previous
        if not isinstance(reg_covar, str):
            if previous:
                return np.full(data.n_features, float(reg_covar))
            return choose_ridge(reg_covar, self._partition(), data.dtype)
        if previous and previous.ridge.all():
            if not data.has_errors:
                return previous.ridge
            return continued_ridge(previous.ridge, self.excerpt.rounding.spreads, self.excerpt.rows)
        return (yield from self.excerpt.plan_ridge(reg_covar, self._partition()))

    @lazy
    def family(self) -> Family:
        """All runs begin with the ridge and priors of the first start, so that their bounds can be compared."""
        return self._completed(carry_out(self._ridge()))

    def _completed(self, ridge: Array) -> Family:
        family, previous = self.settings.family.completed(ridge, self._partition, self.previous), self.previous
        if previous and previous.blur is not None and isinstance(self.settings.reg_covar, str):
            return replace(family, blur=previous.blur)
        return family

    def _against_collapse(self, family: Family, mixture: Mixture, times: float = 1) -> Family:
        """Return the family with a blur wherever a component is narrower than ``times`` what its own rows can show."""
        if not isinstance(self.settings.reg_covar, str):
            return family
        is_free = family.may_collapse(len(mixture.means))
        if not (np.count_nonzero(is_free) and (self.excerpt.rounding or self.excerpt.rows.missing)):
            return family
        before = blur = np.zeros(mixture.means.shape) if family.blur is None else family.blur
        if rounding := self.excerpt.rounding:
            floors = rounding.at(mixture.means)
            is_narrow = too_narrow(self.excerpt, mixture, times * floors)
            if (previous := self.previous) and previous.blur is not None and is_narrow.any():
                # What an earlier fit has blurred, and then found wide enough, is no new collapse.
                is_narrow &= ~(too_narrow(self.excerpt, previous.mixture, floors) & previous.blur.any(1, keepdims=True))
            # A blur that has served well enough is kept, or each move of a mean might call for another climb.
            blur = np.where(is_narrow & (floors > 2 * blur), floors, blur)
            blur = shared_where_collinear(self.excerpt, mixture, blur)
        if (rows := self.excerpt.rows).missing:
            blur = np.where(blur > 0, blur, flattened(mixture, rows))
        blur = blur * is_free[:, None]
        return replace(family, blur=blur) if (blur > before).any() else family

    def _widened_run(self, mixture: Mixture, family: Family, blurred: Family, **fields: Any) -> Run:
        """Begin a run of the ``blurred`` family. A component that lacked its blur would lose its rows in one pass."""
        if blurred is not family:
            mixture = blurred.maximise(family.statistics(mixture, self._sample_size), mixture)
        return self._run(mixture, blurred, **fields)

    # ------------------------------------------------------------ the four ways to begin a run

    def resumed_run(self, progress: Progress, mixture: Mixture, chosen: dict[str, Any]) -> Run:
        """See `progress.RunMaker`."""
        self.progress = progress
        return self._run(mixture, replace(self.family, **chosen))

    def _continued_run(self, previous: Result) -> Run:
        """Go on from a fitted model. If its form cannot, the new covariances begin from its partition."""
        family, mixture, bound = self.family, self.family.adopted(previous.mixture), previous.bound
        mixture = family.calibrated(mixture, self.rows, is_fitted=bool(previous.mixture.noise))
        if not family.model.continues_from(mixture.covariance):
            mixture, bound = (
                replace(mixture, covariance=family.handed_over(mixture, self._sample()).covariance),
                -np.inf,
            )
        return self._run(mixture, family, bound=bound if family.blur is None else -np.inf)  # its bound had no blur

    @lazy
    def _initialiser(self) -> Initialiser:
        return Initialiser(self.rows, self.settings, self.progress, self.n_classes)

    def _drawn_run(self) -> Run:
        settings, (stats, partition) = self.settings, self._initialiser.draw()
        self.progress.partition = self.progress.partition or partition
        try:
            mixture = self.family.start(stats, partition, self._sample)
        except SingularCovariance:
            if settings.covariance_init:  # the partition's covariances are not wanted anyway
                weights = np.maximum(stats.counts / stats.counts.sum(), np.finfo(float).tiny)
                mixture = Mixture(weights, stats.means, settings.covariance_init)
            else:  # single rows have no covariance without a ridge
                mixture = self.family.start(partition, partition, self._sample)
        mixture = self.family.calibrated(with_given(self.family.adopted(mixture), settings), self.rows, is_fitted=False)
        return self._run(mixture, self.family, weight=partition.counts.sum())

    def _found_without_labels(self, seed: int) -> Plan[Candidate]:
        """Search among the unlabelled rows alone. Labelled ones may be so heavy that each would get a component."""
        data = self.rows.data.reweighted(lambda rows: 1.0 * (np.asarray(rows.labels) < 0)).without_labels()
        alone = Fit(LoadedData(data, self.rows.backend), self.settings, Progress(stream(seed)))
        return (yield from alone._search(0)).best

    def _search(self, index: int) -> Plan[Search]:
        """Search the sample, and then let the rows that fit worst, of all the data, try for a component."""
        if self.sample is None:
            yield from self._sample().survey()
        progress, settings, sample = self.progress, self.settings, self._sample()

        def report() -> None:
            for observer in self.observers:
                observer.searched(progress, index)

        state = progress.search = progress.search or SearchState(int(progress.rng.randint(2**31 - 1)))
        classes = class_statistics(self.rows, sample.whole, self.n_classes) if self.n_classes else None
        classes = classes if classes and classes.counts.any() else None  # rows of no weight count for nothing
        search = settings.family.search(sample, settings.n_components, state, classes)
        if state.ridge is None:
            is_fresh = state.mixture is None
            yield from search.begin((yield from search.draw_starts(settings.reg_covar)))
            if is_fresh and labels_are_few(search):
                with suppress(CannotBeFitted):  # as when only the labelled rows have values in some column
                    yield from weigh_against(search, (yield from self._found_without_labels(state.seed)), self.rows)
            report()
        if state.judged_rows_by:  # it has been resumed
            wider = sample.with_worst_rows(self.rows, distances(state.judged_rows_by))[0]
            search = settings.family.search(wider, settings.n_components, state, classes)
        else:
            yield from search.improve(report)
            if sample.n_all <= len(sample.rows) or (loss := search.cheapest_loss()) == np.inf:
                return search
            found, ruler = search.best.mixture, search.best.well_founded()
            wider, most_gain = sample.with_worst_rows(self.rows, distances(ruler))
            if most_gain <= max(loss, search.tol * sample.weight):
                return search
            search, state.judged_rows_by = settings.family.search(wider, settings.n_components, state, classes), ruler
            yield from search.go_on_from(found)
            report()
        yield from search.improve(report)
        return search

    def _searched_run(self, index: int) -> Plan[Run]:
        search = yield from self._search(index)
        yield from wait_for_others()  # searches differ in length
        progress, settings, sample, best = self.progress, self.settings, search.sample, search.best
        mixture, progress.search = best.mixture, None
        if progress.partition is None:
            progress.partition = yield from sample.plan_partition(best.components, settings.family.model.scatter)
            self.family = self._completed((yield from self._ridge()))
        if search.model is not self.family.model:
            mixture = self.family.handed_over(mixture, sample)
        if settings.gives_values:
            mixture = with_given(mixture.take(matching_given(mixture, settings, self.n_classes)), settings)
        family = self.family.tuned(mixture, self._sample)  # widening takes an M-step, which needs all its settings
        blurred = self._against_collapse(family, mixture, times=2)  # the search has added the rounding once
        if best.blur is not None:  # the search has calibrated it under that blur, and not under this one
            mixture = blurred.calibrated(mixture, sample.loaded, is_fitted=True)
        return self._widened_run(mixture, family, blurred, weight=self.rows.data.n_rows)

    # ------------------------------------------------------------ the climb

    def _finish(self, index: int) -> Plan[None]:
        """Climb on all the rows. If a component collapses, climb again with a blur for it."""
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
            if not run.bounds or (family := self._against_collapse(run.family, run.mixture)) is run.family:
                return
            again = progress.runs[index] = self._widened_run(run.origin or run.mixture, run.family, family)
            again.origin = again.mixture

    def plan(self, keep_unfinished: bool = False) -> Plan[Result]:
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
                run.origin, run.family = run.mixture, run.family.tuned(run.mixture, self._sample)
                progress.runs[index], progress.n_started = run, index + 1
            yield from self._finish(index)
            for observer in self.observers:
                observer.ended(progress, index)
            if len(progress.runs) > 1:
                progress.drop_losers(keep_unfinished)
        result = (best := progress.best).result()
        if result.blur is not None and result.bounds:  # what is reported is the likelihood of the rows as they are
            summary = self.rows.expectation(result.mixture.components(), None, settings.hard)
            result.bound = float(best.family.lower_bound(summary, result.mixture))
            result.bounds = [*result.bounds[:-1], result.bound]
        return result

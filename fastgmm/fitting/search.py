"""The search for the best maximum: several starts on a sample, and then rounds of the family's moves.

A move splits some components, climbs, merges as many, and climbs again. A round keeps only a clear gain.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..core.backend import BRIEF
from ..core.batches import stack_padded
from ..core.covariance import FORMS, SingularCovariance
from ..core.mixture import Mixture
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats
from .blurs import search_blurs
from .candidates import Candidate, Climbed, judged
from .family import Family
from .plans import Plan, batched, each_batched
from .progress import SearchState
from .run import Goal, Run, Status
from .sample import Sample
from .starts import MetricRequest, Start, metrics, partitions

# The numbers of the search. Times are nominal nanoseconds, so that no machine or backend changes a result.

LEAST_BUDGET, WHOLE_PASSES, FREE_TIME = 30, 20, 2.7e8
"""A search may cost the most of these: so many passes over the sample, so many over all the rows, or so much time.

The work between its passes is paid from that too."""

EXTENSION, LARGE_GAIN = 3, 0.25
"""The budget is so many times as large while each round gains so many nats for each parameter."""

AMPLE_BUDGET = 300
"""With fewer passes than this to spend, a search has only one start."""

PYTHON_TIME, MOST_TRIES = 1.5e5, 3
"""Up to so many moves, and as many draws of each start, are tried at once if their passes together take less time."""

SHORT_CLIMB, LONG_CLIMB = 12, 30
"""For each of those tries, the passes from a start, and the most at the end of a move: a tenth of the budget."""

SPLIT_PASSES = 8
"""Passes with the extra components of a move."""

MOVED_PART, SHRINKING = 1 / 3, 0.7
"""A move replaces this part of the components, and so much fewer after each round that has failed."""

PATIENCE = 3
"""The search ends once so many moves in a row have failed, or one fewer than it has components."""

SLIGHT_GAIN = 5e-4
"""A round that gains less than this for each row counts as a failure. With very many rows, some move always gains."""

NATS_PER_PARAMETER = 0.02
"""What a candidate may have left to gain when it is compared."""


_seed_sequence = lru_cache(maxsize=64)(np.random.SeedSequence)  # many fits of one seed need mix it only once


def stream(*seeds: int) -> np.random.RandomState:
    """Return the random stream of one stage, so that a resumed search draws what it would have."""
    return np.random.RandomState(np.random.PCG64(_seed_sequence(seeds)))


@lru_cache(maxsize=64)
def _goal(tol: float, n_passes: int) -> Goal:
    return Goal(tol, n_passes, accelerate=True, confirmations=1, may_skip=True, ends_exact=False)


def _blurs(requests: list[tuple[Sample, Array, bool]]) -> list[Array]:
    """Return the `search_blurs` of each of some means."""
    samples, means, (correlated, *_) = zip(*requests, strict=True)
    blurs = search_blurs(samples, stack_padded(list(means), max(map(len, means))), correlated)
    return [blur[: len(own)] for blur, own in zip(blurs, means, strict=True)]


def _best_first(candidates: Iterable[Candidate | None]) -> list[Candidate]:
    return sorted(filter(None, candidates), key=lambda each: -each.quality)


@dataclass(eq=False)
class Search(ABC):
    """A search for one model on a ``sample``. ``classes`` are the statistics of the labelled rows of all the data."""

    sample: Sample
    family: Family  # of every climb; its ridge is that of the ``state``
    n_components: int
    state: SearchState
    classes: ClusterStats | None = None

    def __post_init__(self) -> None:
        sample, K, self.model = self.sample, self.n_components, self.family.model
        self.n_classes = len(self.classes.counts) if self.classes else 0
        self.n_parameters = self.family.n_parameters(K, sample.n_features)
        self.pass_time = sample.resident.pass_time(K, self.model.scatter)
        self.budget = max(LEAST_BUDGET, WHOLE_PASSES * sample.n_all / len(sample.rows), FREE_TIME / self.pass_time)
        self.budget *= self.pass_time / (self.pass_time + self.family.step_time(K, sample.n_features))
        self.n_tries = int(min(max(PYTHON_TIME / self.pass_time, 1), MOST_TRIES))
        self.n_passes = int(min(max(self.budget / 10, SHORT_CLIMB), LONG_CLIMB * self.n_tries))
        self.tol = max(NATS_PER_PARAMETER * self.n_parameters / sample.weight, SLIGHT_GAIN / 50)
        # If the worst rows of all the data have been added, the others have had their search.
        self.patience = min(K - 1, PATIENCE if sample.far is None else 1)
        self._best: Candidate | None = None
        if self.state.ridge is not None:
            self.set_ridge(self.state.ridge)

    def set_ridge(self, ridge: Array) -> None:
        """Add this ridge from now on."""
        self.state.ridge, self.family = ridge, replace(self.family, ridge=ridge)

    # ------------------------------------------------------------ what a family supplies

    @abstractmethod
    def mixtures(self, starts: list[ClusterStats]) -> Plan[list[Mixture | None]]:
        """Return the mixture that begins a climb from each of some statistics, or None if that is singular."""

    @abstractmethod
    def moves(self, size: int) -> Plan[list[Candidate | None]]:
        """Make the moves of one round, each of which replaces about ``size`` components, if any could pay."""

    def resized(self, parent: Candidate, n_starts: int, rng: np.random.RandomState) -> Plan[list[ClusterStats]]:
        """Return starts made by splitting or merging the components of a ``parent`` that has more or fewer."""
        yield from ()
        return []

    def cheapest_loss(self) -> float:
        """Return about how much log-likelihood the best mixture would lose by freeing a component for other rows."""
        return np.inf

    def explore(self, starts: list[Start], n_passes: int) -> Plan[None]:
        """Find a first mixture for a sweep, as cheaply as will show whether the model can compete."""
        self.keep_best((yield from self.climb_from([start.stats for start in starts], n_passes)))

    def plan_starts(self, rng: np.random.RandomState, repeats: int, form: Scatter, few: bool) -> Plan[list[Start]]:
        """Return k-means partitions in the metrics that suit the model: with ``few`` or a small budget, in the best."""
        sample, classes, K = self.sample, self.classes, self.n_components
        needs = form.matrices, self.model.is_spherical, few or self.budget < AMPLE_BUDGET
        ways = yield from batched(metrics, (sample.kind, id(classes), needs), MetricRequest(sample, classes, *needs))
        return partitions(sample, ways * repeats if K > 1 else ways[:1], K, form, rng, classes)

    # ------------------------------------------------------------ climbs

    @property
    def best(self) -> Candidate:
        """The best mixture so far."""
        if self._best is None:  # the search has been resumed
            state = self.state
            assert state.mixture is not None
            end = Climbed(state.mixture, state.bound, state.blur, True, self.family.ridge, self.model, self.sample)
            (self._best,) = judged([end])
        return self._best

    def keep(self, candidate: Candidate) -> None:
        """Make this the best so far."""
        state = self.state
        self._best, state.mixture, state.bound, state.blur = (
            candidate,
            candidate.mixture,
            candidate.bound,
            candidate.blur,
        )

    def keep_best(self, found: list[Candidate | None]) -> None:
        """Keep the best of some new candidates and the best so far."""
        if ranked := _best_first(found if self.state.mixture is None else [self.best, *found]):
            self.keep(ranked[0])

    def blurred(self, means: list[Array]) -> Plan[list[Family]]:
        """Return the family of a climb from each of some ``means``, with the rounding around those as its blur."""
        sample, correlated = self.sample, self.model.scatter.matrices
        if not sample.rounding:
            return [self.family] * len(means)
        blurs = yield from each_batched(_blurs, (sample.kind, correlated), [(sample, own, correlated) for own in means])
        return [replace(self.family, blur=blur) for blur in blurs]

    def climb(self, mixtures: list[Mixture | None] | list[Mixture], n_passes: int) -> Plan[list[Candidate | None]]:
        """Run EM from each of some mixtures, and judge it. None stands for one that is singular, before or after."""
        goal, rows, begun = _goal(self.tol, n_passes), self.sample.loaded, list(filter(None, mixtures))
        families = yield from self.blurred([mixture.means for mixture in begun])
        runs = [Run(mixture, family, rows, goal) for mixture, family in zip(begun, families, strict=True)]
        yield runs
        self.state.n_passes += sum([len(run.bounds) * len(run.mixture.means) for run in runs]) / self.n_components
        ends = {
            id(start): self._end_of(run)
            for start, run in zip(begun, runs, strict=True)
            if run.status is not Status.SINGULAR
        }
        found = dict(zip(ends, (yield from self._judged(list(ends.values()))), strict=True))
        return [found.get(id(start)) for start in mixtures]

    def _end_of(self, run: Run) -> Climbed:
        converged = run.status is Status.CONVERGED
        return Climbed(run.mixture, run.bound, run.family.blur, converged, run.family.ridge, self.model, self.sample)

    def _judged(self, ends: list[Climbed]) -> Plan[list[Candidate]]:
        if self.pass_time > BRIEF or self.model.form.name not in FORMS:  # stacking would cost more than it saves
            return [judged([end])[0] for end in ends]
        key = self.model.name, self.sample.n_features, bool(self.sample.rounding), type(self.family)
        return (yield from each_batched(judged, key, ends))

    def climb_from(self, starts: list[ClusterStats], n_passes: int) -> Plan[list[Candidate | None]]:
        """Run EM from each of some statistics."""
        return (yield from self.climb((yield from self.mixtures(starts)), n_passes))

    def _winner(self, best: Candidate, found: Iterable[Candidate | None]) -> Plan[Candidate | None]:
        """Return the best of the candidates that clearly beat the ``best`` so far."""
        least = best.quality + self.tol * self.sample.weight
        for each in _best_first(found):
            if each.quality > least and each.bound >= self.state.least_bound and (yield from each.clearly_beats(best)):
                return each
        return None

    # ------------------------------------------------------------ the schedule

    def draw_starts(self, reg_covar: float | str) -> Plan[list[Start]]:
        """Return the starts of a default fit, and set the ridge by the first."""
        repeats = min(self.n_components, self.n_tries)
        starts = yield from self.plan_starts(stream(self.state.seed), repeats, self.model.scatter, few=False)
        self.set_ridge((yield from self.sample.plan_ridge(reg_covar, starts[0].stats)))
        return starts

    def begin(self, starts: list[Start]) -> Plan[None]:
        """Climb from each start, and keep the best. It must be no less likely than any mixture that the state holds."""
        mixtures = yield from self.mixtures([start.stats for start in starts])
        found = yield from self.climb([*mixtures, self.state.mixture], SHORT_CLIMB * self.n_tries)
        if held := found[-1]:
            self.state.least_bound = held.bound
            found = [each if each and each.bound >= held.bound else None for each in found]
        whitened = [each for each, start in zip(found, starts, strict=False) if each and start.whitened]
        if not (ranked := _best_first([each for each in found if each not in whitened]) or _best_first(whitened)):
            raise SingularCovariance
        self.keep((yield from self._winner(ranked[0], whitened)) or ranked[0])

    def go_on_from(self, mixture: Mixture) -> Plan[None]:
        """Begin with a ``mixture`` from another sample. One more round is made, and others for as long as they gain."""
        (found,) = yield from self.climb([mixture], SPLIT_PASSES)
        if found is None:
            raise SingularCovariance
        self.keep(found)
        self.state.n_passes, self.state.n_failures, self.state.gain, self.state.least_bound = 0, 0, 0, -np.inf

    def _can_move(self) -> bool:
        state, labels = self.state, self.sample.rows.labels
        # Classes keep their components only if the sample holds rows of each.
        if labels is not None and not len(np.unique(labels[labels >= 0])) == self.n_classes < self.n_components:
            return False
        budget = self.budget * (EXTENSION if state.gain > LARGE_GAIN * self.n_parameters else 1)
        return state.n_failures < self.patience and state.n_passes + SPLIT_PASSES + self.n_passes / 2 < budget

    def improve(self, after_round: Callable[[], None] = lambda: None) -> Plan[None]:
        """Split and merge until the budget is spent, several rounds in a row have failed, or no move could pay."""
        state, K, best = self.state, self.n_components, self.best
        while self._can_move():
            state.n_rounds += 1
            size = max(1, round(K * MOVED_PART * SHRINKING**state.n_failures))
            if not (found := (yield from self.moves(size))):
                return
            winner = yield from self._winner(best, found)
            state.gain = winner.quality - best.quality if winner else 0.0
            has_gained = state.gain > SLIGHT_GAIN * self.sample.rows.weight
            state.n_failures = 0 if has_gained else state.n_failures + self.n_tries
            self.keep(best := winner or best)
            after_round()

"""The search for the best maximum: several starts on a sample, and then rounds of the family's moves.

A move splits some components, climbs, merges as many, and climbs again. A round keeps only a clear gain.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..core.backend import BRIEF
from ..core.covariance import SingularCovariance
from ..core.mixture import Mixture
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats
from .candidates import Candidate
from .family import Family
from .plans import Plan, climb_before_others
from .progress import SearchState
from .run import Goal, Run, Status
from .sample import Sample
from .starts import Start, metrics, partitions

LEAST_BUDGET, MOST_BUDGET = 30, 900
"""Passes over the sample that a search may make. While its rounds gain much, it may make three times as many."""

WHOLE_PASSES, FREE_TIME = 20, MOST_BUDGET * BRIEF
"""Between those limits it may cost this many passes over all the rows, or this many nominal nanoseconds."""

CUT_TIME = 9e4
"""The nominal nanoseconds that it takes to find one component's cut and merges."""

SPLIT_PASSES = 8
"""Passes with the extra components of a move."""

SLIGHT_GAIN = 5e-4
"""A round that gains less than this for each row counts as a failure. With very many rows, some move always gains."""

NATS_PER_PARAMETER = 0.02
"""What a candidate may have left to gain when it is compared."""


def stream(*seeds: int) -> np.random.RandomState:
    """Return the random stream of one stage, so that a resumed search draws what it would have."""
    return np.random.RandomState(np.random.PCG64(seeds))


def _best_of(
    candidates: Iterable[Candidate | None], qualifies: Callable[[Candidate], bool] = lambda _: True
) -> Candidate | None:
    """Return the first with the most quality that ``qualifies``. One whose likelihood is too low need not be judged."""
    best = None
    for each in sorted(filter(None, candidates), key=lambda each: -each.bound):
        if best and each.bound * each.sample.rows.weight <= best.quality:
            break
        if (best is None or each.quality > best.quality) and qualifies(each):
            best = each
    return best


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
        self._pass_time = sample.resident.pass_time(K, self.model.scatter)
        affordable = max(WHOLE_PASSES * sample.n_all / len(sample.rows), FREE_TIME / self._pass_time)
        self.budget = min(max(LEAST_BUDGET, affordable), MOST_BUDGET)
        self.is_brief = sample.is_small and self._pass_time <= BRIEF  # then several runs cost little more than one
        self.tol = max(NATS_PER_PARAMETER * self.n_parameters / sample.weight, SLIGHT_GAIN / 50)
        self.n_passes = 100 if self.is_brief else int(min(max(self.budget / 10, 12), 30))
        self.patience = min(K - 1, 2 + K // 8, 4)  # the rounds running that may fail
        self._best: Candidate | None = None
        if self.state.ridge is not None:
            self.set_ridge(self.state.ridge)

    def set_ridge(self, ridge: Array) -> None:
        """Blur the rows by these variances from now on."""
        self.state.ridge, self.family = ridge, replace(self.family, ridge=ridge)

    # ------------------------------------------------------------ what a family supplies

    @abstractmethod
    def mixtures(self, starts: list[ClusterStats]) -> Plan[list[Mixture | None]]:
        """Return the mixture that begins a climb from each of some statistics, or None if that is singular."""

    @abstractmethod
    def moves(self, size: int) -> Plan[list[Candidate | None]]:
        """Make the moves of one round, each of which replaces about ``size`` components."""

    def resized(self, parent: Candidate, n_starts: int, rng: np.random.RandomState) -> Plan[list[ClusterStats]]:
        """Return starts made by splitting or merging the components of a ``parent`` that has more or fewer."""
        yield []
        return []

    def explore(self, starts: list[Start], n_passes: int) -> Plan[None]:
        """Find a first mixture for a sweep, as cheaply as will show whether the model can compete."""
        self.keep_best((yield from self.climb_from([start.stats for start in starts], n_passes)))

    def starts(self, rng: np.random.RandomState, repeats: int, form: Scatter, for_all: bool = False) -> list[Start]:
        """Return different k-means partitions, in metrics that suit the model and the budget, or ``for_all``."""
        sample, classes = self.sample, self.classes
        kind = (True, False, False) if for_all else (form.matrices, self.model.is_spherical, self.budget < 300)
        ways = sample.remembered((metrics, kind), lambda: metrics(sample, *kind, classes))
        return partitions(
            sample, ways * repeats if self.n_components > 1 else ways[:1], self.n_components, form, rng, classes
        )

    # ------------------------------------------------------------ climbs

    @property
    def best(self) -> Candidate:
        """The best mixture so far."""
        if self._best is None:  # the search has been resumed
            assert self.state.mixture is not None
            self._best = Candidate(self.state.mixture, self.state.bound, self.model, self.family.ridge, self.sample)
        return self._best

    def _keep(self, candidate: Candidate) -> None:
        self._best, self.state.mixture, self.state.bound = candidate, candidate.mixture, candidate.bound

    def keep_best(self, found: list[Candidate | None]) -> None:
        """Keep the best of some new candidates and the best so far."""
        if best := _best_of(found if self.state.mixture is None else [self.best, *found]):
            self._keep(best)

    def climb(self, mixtures: list[Mixture | None] | list[Mixture], n_passes: int) -> Plan[list[Candidate | None]]:
        """Run EM from each of some mixtures. None stands for one that is singular, before or after."""
        goal = Goal(self.tol, n_passes, accelerate=True, confirmations=1, may_skip=True, ends_exact=False)
        runs = [mixture and Run(mixture, self.family, self.sample.loaded, goal) for mixture in mixtures]
        begun = [run for run in runs if run]
        if n_passes < SPLIT_PASSES / 2:
            yield from climb_before_others(begun)
        else:
            yield begun
        self.state.n_passes += sum(len(run.bounds) * len(run.mixture.means) for run in begun) / self.n_components
        return [self._candidate(run) if run and run.status is not Status.SINGULAR else None for run in runs]

    def _candidate(self, run: Run) -> Candidate:
        converged = run.status is Status.CONVERGED
        return Candidate(run.mixture, run.bound, self.model, self.family.ridge, self.sample, converged)

    def climb_from(self, starts: list[ClusterStats], n_passes: int) -> Plan[list[Candidate | None]]:
        """Run EM from each of some statistics."""
        return (yield from self.climb((yield from self.mixtures(starts)), n_passes))

    def _winner(self, best: Candidate, found: Iterable[Candidate | None]) -> Candidate | None:
        """Return the best of the candidates that clearly beat the ``best`` so far."""
        least, rivals = best.quality + self.tol * self.sample.weight, list[Candidate]()
        for each in sorted(filter(None, found), key=lambda each: -each.bound):
            is_repeat = rivals and each.bound > rivals[-1].bound - self.tol / 10
            if not is_repeat and each.bound * self.sample.weight > least:
                rivals.append(each)
        return _best_of(rivals, lambda rival: rival.quality > least and rival.clearly_beats(best))

    # ------------------------------------------------------------ the schedule

    def draw_starts(self, reg_covar: float | str) -> list[Start]:
        """Return the starts of a default fit, and set the ridge by the first."""
        repeats = min(self.n_components, 3) if self.is_brief else 1
        starts = self.starts(stream(self.state.seed), repeats, self.model.scatter)
        self.set_ridge(self.sample.blur(reg_covar, starts[0].stats))
        return starts

    def begin(self, starts: list[Start]) -> Plan[None]:
        """Climb from each start, and keep the best."""
        n_passes = self.n_passes if self.is_brief else 12
        found = yield from self.climb_from([start.stats for start in starts], n_passes)
        whitened = [each for each, start in zip(found, starts, strict=True) if each and start.whitened]
        if not (best := _best_of([each for each in found if each and each not in whitened] or whitened)):
            raise SingularCovariance
        self._keep(self._winner(best, whitened) or best)

    def _can_move(self) -> bool:
        state, labels = self.state, self.sample.rows.labels
        # Classes keep their components only if the sample holds rows of each.
        if labels is not None and not len(np.unique(labels[labels >= 0])) == self.n_classes < self.n_components:
            return False
        budget = self.budget * (3 if state.gain > self.n_parameters / 4 else 1)
        return state.n_failures < self.patience and state.n_passes + SPLIT_PASSES + self.n_passes / 2 < budget

    def improve(self, after_round: Callable[[], None] = lambda: None) -> Plan[None]:
        """Split and merge until the budget is spent, or several rounds running have failed."""
        state, K, best = self.state, self.n_components, self.best
        while self._can_move():
            state.n_rounds += 1
            size = max(1, round(K / 3 * 0.7**state.n_failures))
            winner = self._winner(best, (yield from self.moves(size)))
            state.n_passes += 3 + min(CUT_TIME * K / self._pass_time, 15)  # beyond its climbs
            state.gain = winner.quality - best.quality if winner else 0.0
            state.n_failures = 0 if state.gain > SLIGHT_GAIN * self.sample.rows.weight else state.n_failures + 1
            self._keep(best := winner or best)
            after_round()

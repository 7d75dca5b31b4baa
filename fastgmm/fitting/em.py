"""The EM loop, and restarts around it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ..core.parameters import Mixture
from ..core.stats import ClusterStats
from ..models.update import Update
from .acceleration import Accelerator
from .passes import Passes


@dataclass
class Run:
    """One climb from one start. ``bound`` is the latest lower bound; ``bounds`` has one for each pass."""

    mixture: Mixture
    bound: float = -np.inf
    bounds: list[float] = field(default_factory=list)
    converged: bool = False
    weight: float = 0.0  # of the data
    accelerator: Accelerator | None = None


def climb(run: Run, passes: Passes, update: Update, tol: float, max_iter: int) -> Iterator[float]:
    """Advance ``run`` until it converges, yielding the change in the lower bound after each pass."""

    def step(mixture: Mixture) -> tuple[Mixture, float, float]:
        summary = passes.expectation(mixture.components(), update.ridge)
        assert summary.stats is not None
        following = update.maximise(summary.stats, mixture)
        return following, update.objective(summary, following), summary.weight

    while not run.converged and len(run.bounds) < max_iter:
        if run.accelerator:
            outcome, plain = run.accelerator.advance(step, update, (run.mixture, run.bound, run.weight), tol)
        else:
            outcome, plain = step(run.mixture), True
        change = outcome[1] - run.bound
        run.mixture, run.bound, run.weight = outcome
        run.bounds.append(run.bound)
        run.converged = bool(plain and abs(change) < tol)
        yield change


@dataclass
class Search:
    """Everything that a fit with restarts has done so far, and so everything that a checkpoint holds."""

    rng: np.random.RandomState
    partition: ClusterStats | None = None  # of the first start: it fixes the ridge and the priors
    sample_seed: int | None = None  # of the rows that all starts are drawn from
    n_finished: int = 0
    current: Run | None = None
    best: Run | None = None


class Observer(Protocol):
    """Told of a search's progress."""

    def began(self, search: Search) -> None:
        """A restart is about to begin or resume."""

    def stepped(self, search: Search, change: float) -> None:
        """The current run has made one more pass."""

    def ended(self, search: Search) -> None:
        """The current run is over."""


def restart(
    search: Search, n_init: int, begin: Callable[[], Run], advance: Callable[[Run], Any], observers: list[Observer]
) -> Run:
    """Carry ``search`` on until ``n_init`` runs are over; return the one with the highest bound."""
    while search.n_finished < n_init:
        for observer in observers:
            observer.began(search)
        run = search.current = search.current or begin()
        for change in advance(run):
            for observer in observers:
                observer.stepped(search, change)
        for observer in observers:
            observer.ended(search)
        if search.best is None or run.bound > search.best.bound or search.best.bound == -np.inf:
            search.best = run
        search.current, search.n_finished = None, search.n_finished + 1
    assert search.best is not None
    return search.best

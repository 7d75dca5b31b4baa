"""How far a fit has come, and who is told."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from ..core.mixture import Mixture
from ..core.runtime import require
from ..core.stats import Array, ClusterStats
from ..data.dataset import Dataset
from .family import Family
from .run import Run, Status

RunMaker = Callable[["Progress", Mixture, dict[str, Any]], Run]
"""Makes a run of a fit from its mixture, and from the `Family.STORED` fields that it had chosen."""


@dataclass
class SearchState:
    """Where a search stands between two rounds."""

    seed: int
    ridge: Array | None = None
    mixture: Mixture | None = None  # the best so far
    blur: Array | None = None  # the blur under which that was found
    judged_rows_by: Mixture | None = None  # the mixture whose worst fitted rows have joined the sample, once they have
    bound: float = -np.inf
    least_bound: float = -np.inf  # that of a mixture which the search was given, and must not end below
    n_rounds: int = 0
    n_failures: int = 0  # the moves of the latest rounds in a row that gained next to nothing
    n_passes: float = 0.0  # over the sample
    gain: float = 0.0  # of the last round, in nats


@dataclass
class Progress:
    """Everything that a fit has done so far, and so everything that a checkpoint holds."""

    rng: np.random.RandomState
    partition: ClusterStats | None = None  # of the first start: it fixes the ridge and the priors
    sample_seed: int | None = None  # of the rows that all starts are drawn from
    n_started: int = 0
    runs: dict[int, Run] = field(default_factory=dict)  # by the number of their start, if they may yet be the best
    search: SearchState | None = None  # for the next start

    @property
    def best(self) -> Run:
        """The first run with the highest bound; or the last, if none has made a pass.

        Runs often share a maximum, or a start in another order, and rounding must not then choose between them.
        """
        best, *_ = runs = list(self.runs.values())
        for run in runs:
            rounding = 1e-11 if run.goal.confirmations else 1e-14 * abs(run.bound)
            best = run if run.bound - rounding > best.bound else best
        return best if best.bound > -np.inf else runs[-1]

    def is_over(self, index: int) -> bool:
        """Whether there is nothing left to do for this start."""
        run = self.runs.get(index)
        return index < self.n_started and (run is None or run.is_over)

    def drop_losers(self, keep_unfinished: bool) -> None:
        """Forget the runs that are not the best. Given more passes, an unfinished one might yet be."""
        best = self.best
        self.runs = {
            index: run
            for index, run in self.runs.items()
            if run is best or (keep_unfinished and run.status is Status.RUNNING)
        }


class Observer:
    """Told of a fit's progress. ``index`` is the number of the start that is being worked on."""

    def began(self, progress: Progress, index: int) -> None:
        """A start is about to be drawn, or its run to be resumed."""

    def searched(self, progress: Progress, index: int) -> None:
        """The search for the start has made one more round."""

    def stepped(self, progress: Progress, index: int) -> None:
        """The run has made one more pass."""

    def ended(self, progress: Progress, index: int) -> None:
        """The run is over."""


class Store(Observer, ABC):
    """An observer that keeps the progress, so that a later fit can take it up."""

    @abstractmethod
    def resume(self, data: Dataset, family: Family, make_run: RunMaker) -> Progress | None:
        """Return the progress that was kept, if any."""


class ProgressBar(Observer):
    """A tqdm bar with the lower bound, its last change, and the rows per second of the last pass."""

    def __init__(self, max_iter: int, n_init: int, n_rows: int) -> None:
        self._bar = require("tqdm.auto", "progress").tqdm(total=max_iter, unit="pass")
        self._n_init, self._n_rows = n_init, n_rows

    def began(self, progress: Progress, index: int) -> None:
        self._bar.reset()
        self._bar.set_description(f"EM {index + 1}/{self._n_init}" if self._n_init > 1 else "EM")
        self._bar.set_postfix_str("", refresh=False)
        self._bar.n = len(progress.runs[index].bounds) if index in progress.runs else 0
        self._last = perf_counter()

    def searched(self, progress: Progress, index: int) -> None:
        assert progress.search is not None
        self._bar.set_postfix_str(f"searching: round {progress.search.n_rounds}, best={progress.search.bound:.6g}")
        self._last = perf_counter()

    def stepped(self, progress: Progress, index: int) -> None:
        run, before, self._last = progress.runs[index], self._last, perf_counter()
        rate = self._bar.format_sizeof(self._n_rows / (self._last - before))
        self._bar.set_postfix_str(f"log-likelihood={run.bound:.6g}, change={run.change:.2g}, {rate} rows/s", False)
        self._bar.update(len(run.bounds) - self._bar.n)

    def ended(self, progress: Progress, index: int) -> None:
        self._bar.refresh()

    def close(self) -> None:
        """Leave the last state on the screen."""
        self._bar.close()

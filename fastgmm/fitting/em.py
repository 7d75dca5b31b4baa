"""The EM loop. It drives a batch of runs in step, and one fit is a batch of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from ..core.covariance import SingularCovariance
from ..core.mixture import Mixture
from ..core.stats import Summary
from ..models.m_step import MStep
from .acceleration import Accelerator
from .e_step import EStep, Request


class Status(Enum):
    """Where a run stands. One that has used up its passes is still running, and can go on."""

    RUNNING = "running"
    CONVERGED = "converged"
    SINGULAR = "singular"


@dataclass(eq=False)
class Run:
    """One climb from one start."""

    mixture: Mixture
    m_step: MStep
    accelerator: Accelerator | None = None
    weight: float = 0.0  # of the data
    bound: float = -np.inf  # the latest lower bound
    bounds: list[float] = field(default_factory=list)  # the bound after each pass
    change: float = np.inf  # of the bound in the last pass
    status: Status = Status.RUNNING

    def next_mixture(self) -> Mixture:
        """Return where the next pass is made: at the accelerator's proposal, or else at the last M-step's result."""
        proposal = self.accelerator.propose(self.m_step, self.mixture, self.weight) if self.accelerator else None
        return proposal or self.mixture

    def step(self, evaluated: Mixture, summary: Summary, tol: float) -> None:
        """Take the M-step after a pass at ``evaluated``. A proposal that lowers the bound is dropped."""
        assert summary.stats is not None
        accelerator, plain = self.accelerator, evaluated is self.mixture
        try:
            following = self.m_step.maximise(summary.stats, evaluated)
            bound = self.m_step.lower_bound(summary, following)
        except SingularCovariance:
            if plain:
                self.status = Status.SINGULAR
                return
            bound = -np.inf
        if accelerator and not (plain or bound >= self.bound):
            accelerator.reject()
            self.change = 0.0
        else:
            self.mixture, self.weight, self.bound, self.change = following, summary.weight, bound, bound - self.bound
            if accelerator:
                accelerator.accept(self.m_step, evaluated, following, self.weight)
                accelerator.resting = bool(self.change < tol)  # only a plain step can show convergence
            if plain and abs(self.change) < tol:
                self.status = Status.CONVERGED
        self.bounds.append(self.bound)


def climb(runs: Sequence[Run], e_step: EStep, tol: float, max_iter: int) -> Iterator[None]:
    """Advance the ``runs`` until each has stopped or made ``max_iter`` passes, yielding after each pass."""
    while runs := [run for run in runs if run.status is Status.RUNNING and len(run.bounds) < max_iter]:
        mixtures = [run.next_mixture() for run in runs]
        requests = [
            Request(mixture.components(), run.m_step.model.scatter, run.m_step.ridge)
            for run, mixture in zip(runs, mixtures, strict=True)
        ]
        for run, mixture, summary in zip(runs, mixtures, e_step.run(requests), strict=True):
            run.step(mixture, summary, tol)
        yield

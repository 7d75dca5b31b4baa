"""One climb of EM: where it stands, and when it stops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from math import inf, isnan
from typing import Any

import numpy as np

from ..core.mixture import Mixture
from ..core.runtime import lazy
from ..models.m_step import MStep
from .acceleration import Accelerator
from .e_step import EStep
from .skipping import Skipping

STANDSTILL = 1e-6
"""A step that gains less than this part of the tolerance ends a run at once: no rate of convergence is that slow."""


def noise_floor(dtype: np.dtype) -> float:
    """Return how much the mean log-likelihood of rows of this ``dtype`` may jitter for ever."""
    return 1e-6 if dtype == np.float32 else 1e-11


class Status(Enum):
    """Where a run stands. One that has used up its passes is still running, and can go on."""

    RUNNING = "running"
    CONVERGED = "converged"
    SINGULAR = "singular"


@dataclass(frozen=True)
class Goal:
    """When a run stops, and whether it may extrapolate on the way.

    With ``confirmations`` of 0 it stops by scikit-learn's rule: a plain step changes the bound by less than ``tol``.
    Otherwise ``tol`` limits the estimate of all that is left to gain, in that many passes running.
    """

    tol: Any  # a float; for stacked runs, this and the next are arrays
    max_iter: Any
    accelerate: bool = False
    confirmations: int = 0
    careful: float = 0.0  # if positive, extrapolate only once an EM step gains less than this
    skip: bool = False  # whether passes may skip unlikely components
    exact_end: bool = True  # whether the last pass must not

    @lazy
    def needs_history(self) -> bool:
        """Whether the run must learn the curvature."""
        return self.accelerate or self.confirmations > 0

    @lazy
    def most_gain(self) -> float:
        """The run extrapolates only after an EM step that gains less than this."""
        return (self.careful or inf) if self.accelerate else 0.0

    @lazy
    def kind(self) -> tuple[float, int]:
        """What the runs of a batch must have in common."""
        return self.most_gain, self.confirmations

    @lazy
    def _standstill(self) -> Any:
        return STANDSTILL * self.tol

    def judge(self, n_confirmed: Any, change: Any, proposed: Any, gain: Any, remaining: Any) -> tuple[Any, Any]:
        """Return `Run.n_confirmed` after a pass, and whether the run has converged. All are scalars, or all arrays."""
        if not self.confirmations:
            return n_confirmed, np.logical_not(proposed) & (abs(change) < self.tol)
        is_near = (gain < self.tol) & (remaining < self.tol) & (change < self.tol)
        if self.confirmations == 1:
            return is_near, is_near | (gain < self._standstill)
        was_dropped = proposed & (change == 0)  # that shows nothing either way
        n_confirmed = (n_confirmed + is_near) * (is_near | was_dropped)
        return n_confirmed, (n_confirmed >= self.confirmations) | (gain < self._standstill)


@dataclass(eq=False, slots=True)
class Run:
    """A climb from one start."""

    mixture: Mixture
    m_step: MStep
    e_step: EStep
    goal: Goal
    weight: float = 0.0  # of the data
    bound: float = -inf  # the latest lower bound
    bounds: list[float] = field(default_factory=list)  # the bound after each pass
    change: float = inf  # of the bound in the last pass
    status: Status = Status.RUNNING
    n_confirmed: int = 0  # passes running in which little seemed left to gain
    accelerator: Accelerator | None = None
    origin: Mixture | None = None  # where it began, if it may have to begin again
    skipping: Skipping = field(default_factory=Skipping)
    after_pass: Callable[[], None] | None = None

    @property
    def is_over(self) -> bool:
        """Whether it makes no more passes."""
        return self.status is not Status.RUNNING or len(self.bounds) >= self.goal.max_iter

    @property
    def needs_plain_step(self) -> bool:
        """Whether it may have converged by scikit-learn's rule, which only a plain step can show."""
        return not self.goal.confirmations and self.change < self.goal.tol

    @property
    def needs_exact_pass(self) -> bool:
        """Whether its next pass may be its last, and so must skip nothing."""
        goal = self.goal
        return goal.exact_end and (self.n_confirmed >= goal.confirmations or len(self.bounds) + 1 >= goal.max_iter)

    def record(self, bound: float, weight: float, proposed: bool, gain: float, remaining: float, exact: bool) -> None:
        """Take in the outcome of a pass: its bound, the ``gain`` of its EM step, and the ``remaining`` gain."""
        if isnan(bound):
            self.status = Status.SINGULAR
            return
        bound, goal = float(bound), self.goal
        self.bound, self.change, self.weight = bound, bound - self.bound, float(weight)
        self.bounds.append(bound)
        if 0 < goal.confirmations <= self.n_confirmed:
            # This exact pass checks passes that skipped components. The switch spoils the estimate of curvature.
            remaining = min(remaining, 4 * max(gain, self.change))
        self.n_confirmed, converged = goal.judge(self.n_confirmed, self.change, bool(proposed), gain, remaining)
        if converged and (exact or not goal.exact_end):
            self.status = Status.CONVERGED

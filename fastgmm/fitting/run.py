"""One climb of EM: where it stands, and when it stops."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum
from math import inf
from typing import Any

import numpy as np

from ..core.algebra import History
from ..core.backend import ROUNDING
from ..core.covariance import SingularCovariance
from ..core.mixture import Mixture
from ..core.runtime import lazy
from ..core.stats import Array
from ..data.loaded import LoadedData
from .family import Family, Result

STANDSTILL = 1e-3
"""A step that gains less than this part of the tolerance ends a run: all the passes allowed would not gain the rest."""


class Status(Enum):
    """Where a run stands. One that has used up its passes is still running, and can go on."""

    RUNNING = "running"
    CONVERGED = "converged"
    SINGULAR = "singular"


@dataclass(frozen=True)
class Goal:
    """When a run stops, and whether it may extrapolate on the way.

    With ``confirmations`` of 0 it stops by scikit-learn's rule: a plain step changes the bound by less than ``tol``.
    Otherwise ``tol`` limits the estimate of all that is left to gain, in that many passes in a row.
    """

    tol: Any  # a float; for a batch, this and the next are arrays
    max_iter: Any
    accelerate: bool = False
    confirmations: int = 0
    careful: float = inf  # it extrapolates only after an EM step that gains less than this for each row
    may_skip: bool = False  # whether passes may skip unlikely components
    ends_exact: bool = True  # whether the last pass must be exact all the same

    @lazy
    def needs_history(self) -> bool:
        """Whether the run must learn the curvature."""
        return self.accelerate or self.confirmations > 0

    @property
    def most_gain(self) -> float:
        """The gain of an EM step from which the next pass is a plain one."""
        return self.careful if self.accelerate else 0.0

    @lazy
    def batch_key(self) -> Hashable:
        """What the goals of a batch must have in common."""
        return self.most_gain, self.confirmations, self.may_skip, self.ends_exact

    @lazy
    def _standstill(self) -> Array:
        return STANDSTILL * self.tol

    def may_end(self, n_confirmed: Array, n_passes: int) -> Array:
        """Return the runs of a batch whose next pass may be their last, and so must be exact."""
        return ((n_confirmed >= self.confirmations) | (n_passes + 1 >= self.max_iter)) & self.ends_exact

    def judge(
        self, n_confirmed: Array, change: Array, proposed: Array, gain: Any, remaining: Any
    ) -> tuple[Array, Array]:
        """Return `Run.n_confirmed` for each of a batch after a pass, and which have converged."""
        if not self.confirmations:
            return n_confirmed, ~proposed & (abs(change) < self.tol)
        is_near = np.maximum(np.maximum(gain, remaining), change) < self.tol
        if self.confirmations == 1:
            return is_near, is_near | (gain < self._standstill)
        was_dropped = proposed & (change == 0)  # that shows nothing either way
        n_confirmed = (n_confirmed + is_near) * (is_near | was_dropped)
        n_confirmed = np.where(gain < self._standstill, self.confirmations, n_confirmed)
        return n_confirmed, n_confirmed >= self.confirmations


@dataclass(eq=False, slots=True)
class Run:
    """The record of a climb from one start. `fitting.em.climb` advances it."""

    mixture: Mixture
    family: Family
    rows: LoadedData
    goal: Goal
    hard: bool = False  # whether each row belongs to its likeliest component alone
    weight: float = 0.0  # of the data
    bound: float = -inf  # the latest lower bound
    bounds: list[float] = field(default_factory=list)  # the bound after each pass
    change: float = inf  # of the bound in the last pass
    is_exact: bool = True  # whether the bound is from an exact pass
    status: Status = Status.RUNNING
    n_confirmed: int = 0  # the latest passes in a row in which little seemed left to gain
    history: History | None = None
    width: int = 0  # the components, with those of padding, for which the history is laid out
    pass_state: dict[str, Any] = field(default_factory=dict)  # the backend's own
    origin: Mixture | None = None  # where it began, if it may have to begin again
    after_pass: Callable[[], None] | None = None

    @property
    def is_over(self) -> bool:
        """Whether it makes no more passes."""
        return self.status is not Status.RUNNING or len(self.bounds) >= self.goal.max_iter

    @property
    def batch_key(self) -> Hashable:
        """What runs must have in common to be stacked."""
        (K, d), progress = self.mixture.means.shape, (len(self.bounds), self.history.n_learnt if self.history else -1)
        shape = d, self.width, type(self.mixture.covariance)
        return self.family.batch_key(K), shape, id(self.rows.backend), self.hard, self.goal.batch_key, progress

    def result(self) -> Result:
        """Return the model at which it stands, or raise `SingularCovariance`."""
        if self.status is Status.SINGULAR:
            raise SingularCovariance
        result, bounds = self.family.result(self.mixture), self.bounds
        if self.pass_state and self.goal.may_skip and bounds:
            # EM climbs, so a bound that exceeds a later one by no more than float32's rounding is too high by that.
            ceilings = np.minimum.accumulate(bounds[::-1])[::-1]
            bounds = np.where(bounds - ceilings < ROUNDING * (1 + np.abs(ceilings)), ceilings, bounds).tolist()
        result.converged, result.weight = self.status is Status.CONVERGED, self.weight
        result.bound, result.bounds = self.bound, bounds
        return result

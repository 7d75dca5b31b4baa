"""Many small runs as one record of arrays, so that a pass costs no Python for each of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arithmetic import lowest
from ..core.batches import copy_mixtures, mixture_at, mixtures_at, stack_mixtures, unstack_mixtures
from ..core.mixture import Mixture
from ..core.stats import Array
from ..models.m_step import MaximumLikelihood
from .e_step import EStep
from .run import Goal, Run, Status


@dataclass(eq=False)
class Ends:
    """Where each of some `Runs` has ended."""

    mixtures: Mixture
    bounds: Array  # NaN where a covariance was singular
    weights: Array  # of the data
    converged: Array
    n_passes: Array

    @property
    def n_bounds(self) -> Array:
        """The passes that gave a bound."""
        return np.maximum(self.n_passes - np.isnan(self.bounds), 0)


class Runs:
    """Plain runs of one kind on small data, from their first pass on. Each field of a `Run` has an axis in front.

    The ``sizes`` are their numbers of components, and become 0 as they end. The limits of the ``goal`` are arrays.
    """

    def __init__(
        self, mixture: Mixture, sizes: Array, m_step: MaximumLikelihood, e_steps: list[EStep], goal: Goal
    ) -> None:
        self.mixture, self.sizes, self.m_step, self.e_steps, self.goal = mixture, sizes, m_step, e_steps, goal
        self.n_live = n = len(sizes)
        self.places = np.arange(n)  # in `ends`
        self.bound, self.change, self.n_confirmed = np.full(n, -np.inf), np.full(n, np.inf), np.zeros(n, np.int64)
        starts, unknown = mixtures_at(mixture, self.places), np.full(n, np.nan)
        self.ends = Ends(starts, unknown, np.zeros(n), np.zeros(n, bool), np.zeros(n, np.int64))
        self._fewest_passes = lowest(goal.max_iter)
        self._history: list[tuple[Array, Array]] = []  # the places and the bounds in each pass

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Runs:
        """Stack some runs that have made no pass."""
        sizes, first = np.array([len(run.mixture.means) for run in runs]), runs[0]
        assert isinstance(first.m_step, MaximumLikelihood)
        stacked = cls(
            stack_mixtures([run.mixture for run in runs], sizes),
            sizes,
            replace(first.m_step, ridge=np.array([run.m_step.ridge for run in runs])),
            [run.e_step for run in runs],
            replace(
                first.goal,
                tol=np.array([run.goal.tol for run in runs]),
                max_iter=np.array([run.goal.max_iter for run in runs]),
            ),
        )
        stacked.bound[:] = [run.bound for run in runs]
        return stacked

    def hand_back(self, runs: Sequence[Run]) -> None:
        """Give their results to the ``runs`` from which these were stacked."""
        ends, table = self.ends, np.empty((len(runs), len(self._history)))
        for number, (places, bounds) in enumerate(self._history):
            table[places, number] = bounds
        singular, length = np.isnan(ends.bounds).tolist(), ends.mixtures.means.shape[1]
        n_bounds, weights, converged = ends.n_bounds.tolist(), ends.weights.tolist(), ends.converged.tolist()
        for i, (run, mixture) in enumerate(zip(runs, unstack_mixtures(ends.mixtures), strict=True)):
            size = len(run.mixture.means)
            run.mixture = mixture if size == length else mixture_at(ends.mixtures, i, size)
            run.bounds = table[i, : n_bounds[i]].tolist()
            if run.bounds:
                run.bound, run.weight = run.bounds[-1], weights[i]
            run.status = Status.SINGULAR if singular[i] else Status.CONVERGED if converged[i] else Status.RUNNING

    @property
    def is_over(self) -> bool:
        """Whether none makes any more passes."""
        return not self.n_live

    @property
    def needs_plain_step(self) -> Array:
        """As `Run.needs_plain_step`, under scikit-learn's rule."""
        return self.change < self.goal.tol

    def restored(self, following: Mixture, bounds: Array, dropped: Array) -> Mixture:
        """Undo the ``dropped`` proposals, in place, in the ``following`` mixtures and in their ``bounds``."""
        copy_mixtures(self.mixture, dropped, following, dropped)
        bounds[dropped] = self.bound[dropped]
        return Mixture(following.weights, following.means, following.covariance)  # kernels have a copy of the old one

    def record(self, bound: Array, weight: Array, proposed: Array, gain: Array, remaining: Array, exact: bool) -> None:
        """As `Run.record`. Every pass over small data is exact."""
        self.bound, self.change = bound, bound - self.bound
        if not self._history:
            self.ends.weights[self.places] = weight
        self._history.append((self.places, bound))
        self.n_confirmed, converged = self.goal.judge(self.n_confirmed, self.change, proposed, gain, remaining)
        is_over = converged | np.isnan(bound)
        if len(self._history) >= self._fewest_passes:
            is_over |= self.goal.max_iter == len(self._history)
        if len(over := np.logical_and(is_over, self.sizes).nonzero()[0]):
            ends, places = self.ends, self.places[over]
            copy_mixtures(self.mixture, over, ends.mixtures, places)
            ends.bounds[places], ends.converged[places] = bound[over], converged[over]
            ends.n_passes[places], self.sizes[over] = len(self._history), 0
            self.n_live -= len(over)

    def keep(self, which: Array) -> None:
        """Go on with only some of the runs that have not ended."""
        goal, self.n_live, self.e_steps = self.goal, len(which), [self.e_steps[i] for i in which.tolist()]
        self.mixture, self.sizes, self.places = mixtures_at(self.mixture, which), self.sizes[which], self.places[which]
        self.bound, self.change, self.n_confirmed = self.bound[which], self.change[which], self.n_confirmed[which]
        self.m_step = replace(self.m_step, ridge=self.m_step.ridge[which])
        self.goal = replace(goal, tol=goal.tol[which], max_iter=goal.max_iter[which])

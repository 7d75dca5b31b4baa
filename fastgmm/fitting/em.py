"""The EM loop. It drives a lone run, or a batch of runs in step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..core.arithmetic import lowest
from ..core.mixture import Mixture
from ..core.stats import Summary
from ..models.m_step import MaximumLikelihood, blur_penalty
from ..models.shrinkage import divergence_from_pooled
from .acceleration import CompiledExtrapolation, Extrapolation
from .e_step import Request, SmallBatch
from .run import Run, Status
from .runs import Runs
from .stacked import maximise_each

BATCH_NUMBERS = 2**16
"""The most numbers in the mixtures of a batch, so that its arrays stay in cache."""

REGROUPING = 3000
"""Taking finished runs out of a batch takes about as long as an M-step on this many numbers."""


def _is_plain(run: Run | Runs) -> bool:
    """Whether a run has nothing that only a lone run in NumPy can have."""
    m_step, mixture = run.m_step, run.mixture
    if not (type(m_step) is MaximumLikelihood and type(mixture) is Mixture):
        return False
    return m_step.is_plain and not mixture.noise and type(mixture.covariance) is m_step.model.form


class Batch:
    """The passes of a lone run, or of stacked ones, for which Python's cost is paid once. Those leave as they end.

    Whatever there is for each run, such as its bound, is a scalar for a lone run and otherwise an array.
    """

    def __init__(self, runs: Run | Runs) -> None:
        self.runs: Any = runs
        self.lone, goal = runs if isinstance(runs, Run) else None, runs.goal
        if isinstance(runs, Run):
            e_steps, self.sizes, accelerator = [runs.e_step], np.array([len(runs.mixture.means)]), runs.accelerator
        else:
            e_steps, self.sizes, accelerator = runs.e_steps, runs.sizes, None
        self.m_step: Any = runs.m_step
        self.extrapolation = Extrapolation(accelerator, goal.most_gain)
        self.small: SmallBatch | None = None
        self._wasted = 0.0  # numbers of finished runs that the M-step has worked on
        if (e_steps[0].is_small or goal.needs_history) and _is_plain(runs):
            # Plain EM gains too little from these kernels to be worth their compilation.
            e_step, matrices = e_steps[0], runs.m_step.model.scatter.matrices
            kernels = e_step.narrow_kernels if matrices or e_step.is_small else e_step.backend.small
            if kernels := kernels if goal.needs_history else None:
                self.extrapolation = CompiledExtrapolation(accelerator, goal.most_gain, kernels, self.sizes)
            if kernels is not (m_step := cast(MaximumLikelihood, runs.m_step)).kernels:
                self.m_step = replace(m_step, kernels=kernels)
            if e_steps[0].is_small:
                self.small = SmallBatch(e_steps, self.sizes, self.m_step, runs.mixture)

    def _propose(self) -> tuple[Mixture, Any]:
        """Return where the next pass is made, and for which runs that is beyond the last M-step's result."""
        if self.lone and self.lone.skipping.made_at and self.lone.needs_exact_pass:
            self.extrapolation.take_plain_steps(np.array(True))  # a dropped proposal would leave an inexact bound
        proposal = self.extrapolation.propose(self.m_step, self.runs.mixture)
        evaluated, flags = proposal or (self.runs.mixture, np.zeros(len(self.sizes), bool))
        return evaluated, flags[0] if self.lone else flags

    def _expect(self, evaluated: Mixture) -> tuple[Summary, bool]:
        """Make the pass, and say whether it was exact."""
        if self.small:
            return self.small.at(evaluated), True
        run = self.runs
        if not run.e_step.is_small:
            is_lent = type(self.extrapolation) is CompiledExtrapolation  # it overwrites proposals, which may be kept
            return run.skipping.one(run, deepcopy(evaluated) if is_lent else evaluated)
        return run.e_step.one(Request.of(self.m_step, evaluated)), True

    def _maximise(self, summary: Summary, evaluated: Mixture) -> tuple[Mixture, Any]:
        """Take the M-step. Return the new mixtures, and the lower bounds: NaN where a covariance is singular."""
        assert summary.stats is not None
        following, failed = maximise_each(self.m_step, summary.stats, evaluated)
        if following is None:
            return self.runs.mixture, np.full(np.shape(self.runs.bound), np.nan)
        if self.small:  # its next pass overwrites the statistics
            following.means = following.means.copy()
        bounds = self.m_step.lower_bound(summary, following)
        if failed:  # they would fail again in every pass
            bounds[failed], self._wasted = np.nan, np.inf
        return following, np.float64(bounds) if self.lone else bounds

    def _allowances(self, evaluated: Mixture) -> Any:
        """Return how far each bound may fall. Shrinkage or a large ridge leads EM itself to give up likelihood."""
        m_step, mixture = self.m_step, self.runs.mixture
        if not isinstance(m_step, MaximumLikelihood) or m_step.blurred:
            return 0.0
        if m_step.shrinkage:
            new, old = (divergence_from_pooled(each, mixture) for each in (evaluated, mixture))
            return m_step.shrinkage * max(float(old - new), 0) / self.runs.weight
        old = blur_penalty(mixture.covariance, m_step.ridge)
        if not np.count_nonzero(is_large := (mixture.weights * old).sum(-1) > 1e-3):
            return 0.0
        saved = (mixture.weights * (old - blur_penalty(evaluated.covariance, m_step.ridge))).sum(-1)
        return np.where(is_large, np.maximum(saved, 0), 0)

    def _estimate_gains(self, evaluated: Mixture, following: Mixture, accepted: Any) -> tuple[Any, Any]:
        """Learn from a pass. Return the gain of each EM step, and what may be left to gain, both for one row."""
        # Starting values may lie outside the model.
        if not self.runs.goal.needs_history or type(evaluated.covariance) is not type(following.covariance):
            return np.inf, np.inf
        gains = self.extrapolation.learn(evaluated, following, accepted)
        assert self.extrapolation.accelerator is not None
        remaining = self.extrapolation.accelerator.remaining
        return (gains.item(), remaining.item()) if self.lone else (gains, remaining)

    def step(self) -> None:
        """Make one pass and one M-step. A proposal that lowers the bound is dropped."""
        runs, lone = self.runs, self.lone
        evaluated, proposed = self._propose()
        summary, exact = self._expect(evaluated)
        following, bounds = self._maximise(summary, evaluated)

        accepted = ~proposed | (bounds >= runs.bound)
        if any_fell := not (accepted if lone else lowest(accepted)):
            accepted |= bounds >= runs.bound - self._allowances(evaluated)
        gains, remaining = self._estimate_gains(evaluated, following, accepted)
        if any_fell and not lone:
            following = runs.restored(following, bounds, (~accepted).nonzero()[0])
        elif lone and not accepted:
            following, bounds, exact = lone.mixture, lone.bound, not lone.skipping.made_at
        runs.mixture = following
        runs.record(bounds, summary.weight, proposed, gains, remaining, exact)

        if runs.goal.accelerate and not runs.goal.confirmations:
            self.extrapolation.take_plain_steps(np.asarray(runs.needs_plain_step))
        if lone:
            lone.accelerator = self.extrapolation.accelerator
            if lone.after_pass and lone.status is not Status.SINGULAR:
                lone.after_pass()

    def _drop_finished(self) -> None:
        """Take out the runs that are over, once that pays. Until then the kernels pass over them."""
        runs, n_over = self.runs, len(self.sizes) - self.runs.n_live
        if not (self.small and n_over and runs.n_live):
            return
        numbers = runs.mixture.covariance.values[0].size * (1 if self.m_step.model.is_unconstrained else 8)
        self._wasted += n_over * numbers
        if self._wasted > REGROUPING + 8 * runs.n_live * numbers or not self.small.passes:
            runs.keep(kept := self.sizes.nonzero()[0])
            self.sizes, self.m_step, self._wasted = runs.sizes, replace(self.m_step, ridge=runs.m_step.ridge), 0
            self.small = SmallBatch(runs.e_steps, self.sizes, self.m_step, runs.mixture)
            self.extrapolation.keep(kept, self.sizes)

    def finish(self) -> None:
        """Make passes until every run is over."""
        while not self.runs.is_over:
            self.step()
            if not self.lone:
                self._drop_finished()
        if self.lone:
            self.lone.skipping.release()


def _kind(run: Run) -> Any:
    """Return a key that is equal for runs that can be stacked."""
    m_step, mixture, e_step = run.m_step, run.mixture, run.e_step
    if not (e_step.is_small and _is_plain(run)) or run.bounds or run.after_pass:
        return run
    assert isinstance(m_step, MaximumLikelihood)
    K, d = mixture.means.shape
    shape = d if e_step.suits_kernels(K) else (K, d)  # only the kernels skip the padding
    return m_step.kind, shape, e_step.kind, run.goal.kind


def _lots(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """Yield the runs of each batch."""
    kinds: dict[Any, list[Run]] = {}
    for run in runs:
        if type(run.mixture.covariance) is not run.m_step.model.form and not run.is_over:
            Batch(run).step()  # brings starting values into the model
        if not run.is_over:
            kinds.setdefault(_kind(run), []).append(run)
    for alike in kinds.values():
        alike.sort(key=lambda run: -len(run.mixture.means))
        while alike:
            first = alike[0].mixture
            size = max(1, BATCH_NUMBERS // sum(array.size for array in (first.means, *first.covariance.arrays)))
            yield alike[:size]
            del alike[:size]


def climb(runs: Sequence[Run]) -> None:
    """Advance the ``runs`` until each has converged, failed, or used up its passes."""
    for lot in _lots(runs):
        if len(lot) == 1:
            Batch(lot[0]).finish()
        else:
            Batch(stacked := Runs.of(lot)).finish()
            stacked.hand_back(lot)

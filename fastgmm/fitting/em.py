"""The EM loop. It drives a batch of runs in step, and one fit is a batch of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..core.batches import choose, mixture_at, part, stack_mixtures
from ..core.mixture import Mixture
from ..core.stats import Array, Summary
from ..models.m_step import MaximumLikelihood, blur_penalty
from ..models.shrinkage import divergence_from_pooled
from .acceleration import CompiledExtrapolation, Extrapolation
from .e_step import Request, SmallBatch
from .run import Run, Status
from .stacked import maximise_each

BATCH_NUMBERS = 2**16
"""The most numbers in the mixtures of a batch, so that its arrays stay in cache."""

REGROUPING = 3000
"""Taking finished runs out of a batch takes about as long as an M-step on this many numbers."""


def _is_plain(run: Run) -> bool:
    """Whether a run has nothing that only a lone run in NumPy can have."""
    m_step, mixture = run.m_step, run.mixture
    if not (type(m_step) is MaximumLikelihood and type(mixture) is Mixture):
        return False
    return m_step.is_plain and not mixture.noise and type(mixture.covariance) is m_step.model.form


class Batch:
    """Runs of one kind, whose arrays are stacked so that Python's cost is paid once for all. They leave as they end.

    A lone run's arrays are used as they are.
    """

    def __init__(self, runs: list[Run]) -> None:
        self.runs, self.stacked, first = runs, len(runs) > 1, runs[0]
        self.live = list(enumerate(runs))  # those that go on, each with its position in the arrays
        self.goal, self.mixture = first.goal, first.mixture
        self.m_step: Any = first.m_step
        self.sizes = np.array([len(run.mixture.means) for run in runs])
        self.extrapolation = Extrapolation(first.accelerator, first.goal.most_gain)
        self.small: SmallBatch | None = None
        self._wasted = 0.0  # numbers of finished runs that the M-step has worked on
        if self.stacked:
            self.mixture = stack_mixtures([run.mixture for run in runs], self.sizes)
        if (first.e_step.is_small or first.goal.needs_history) and _is_plain(first):
            # Plain EM gains too little from these kernels to be worth their compilation.
            e_step, matrices = first.e_step, first.m_step.model.scatter.matrices
            kernels = e_step.narrow_kernels if matrices or e_step.is_small else e_step.backend.small
            if kernels := kernels if first.goal.needs_history else None:
                self.extrapolation = CompiledExtrapolation(first.accelerator, first.goal.most_gain, kernels, self.sizes)
            ridge = np.array([run.m_step.ridge for run in runs]) if self.stacked else first.m_step.ridge
            self.m_step = replace(cast(MaximumLikelihood, first.m_step), ridge=ridge, kernels=kernels)
            if first.e_step.is_small:
                self.small = SmallBatch([run.e_step for run in runs], self.sizes, self.m_step, self.mixture)

    def _mask(self, flags: list[bool]) -> Array:
        return np.array(flags if self.stacked else flags[0])

    def _take_plain_steps(self, which: list[bool]) -> None:
        if any(which):
            self.extrapolation.take_plain_steps(self._mask(which))

    def _expect(self, evaluated: Mixture) -> tuple[Summary, bool]:
        """Make the pass, and say whether it was exact."""
        if self.small:
            return self.small.at(evaluated), True
        run = self.runs[0]
        if not run.e_step.is_small:
            is_lent = type(self.extrapolation) is CompiledExtrapolation  # it overwrites proposals, which may be kept
            return run.skipping.one(run, deepcopy(evaluated) if is_lent else evaluated)
        return run.e_step.one(Request.of(self.m_step, evaluated)), True

    def _maximise(self, summary: Summary, evaluated: Mixture) -> tuple[Mixture, list[float]]:
        """Take the M-step. Return the new mixtures, and the lower bounds: NaN where a covariance is singular."""
        assert summary.stats is not None
        following, failed = maximise_each(self.m_step, summary.stats, evaluated)
        if following is None:
            return self.mixture, [np.nan] * len(self.runs)
        if self.small:  # its next pass overwrites the statistics
            following.means = following.means.copy()
        bounds = self.m_step.lower_bound(summary, following)
        bounds = bounds.tolist() if self.stacked else [float(bounds)]
        for index in failed:
            bounds[index], self._wasted = np.nan, np.inf  # it would fail again in every pass
        return following, bounds

    def _allowances(self, evaluated: Mixture) -> list[float]:
        """Return how far each bound may fall. Shrinkage or a large ridge leads EM itself to give up likelihood."""
        if not isinstance(self.m_step, MaximumLikelihood) or self.m_step.blurred:
            return [0.0] * len(self.runs)
        if self.m_step.shrinkage:
            new, old = (divergence_from_pooled(mixture, self.mixture) for mixture in (evaluated, self.mixture))
            return [self.m_step.shrinkage * max(float(old - new), 0) / self.runs[0].weight]
        new, old = (blur_penalty(mixture.covariance, self.m_step.ridge) for mixture in (evaluated, self.mixture))
        saved = (self.mixture.weights * (old - new)).sum(-1)
        return np.where((self.mixture.weights * old).sum(-1) > 1e-3, np.maximum(saved, 0), 0).ravel().tolist()

    def _estimate_gains(
        self, evaluated: Mixture, following: Mixture, accepted: list[bool]
    ) -> tuple[list[float], list[float]]:
        """Learn from a pass. Return the gain of each EM step, and what may be left to gain, both for one row."""
        if type(evaluated.covariance) is not type(following.covariance):  # starting values outside the model
            return [np.inf], [np.inf]
        gains = self.extrapolation.learn(evaluated, following, accepted)
        assert self.extrapolation.accelerator is not None
        return gains.ravel().tolist(), self.extrapolation.accelerator.remaining.ravel().tolist()

    def step(self) -> None:
        """Make one pass and one M-step. A proposal that lowers the bound is dropped."""
        runs, first = self.runs, self.runs[0]
        if first.skipping.made_at:  # a dropped proposal would leave the run with an inexact bound
            self._take_plain_steps([first.needs_exact_pass])
        proposal = self.extrapolation.propose(self.m_step, self.mixture)
        evaluated, proposed = proposal or (self.mixture, [False] * len(runs))
        summary, exact = self._expect(evaluated)
        following, bounds = self._maximise(summary, evaluated)

        accepted = [True] * len(runs)
        if fallen := [(i, run) for i, run in self.live if proposed[i] and not bounds[i] >= run.bound]:
            allowances = self._allowances(evaluated)
            for i, run in fallen:
                accepted[i] = bounds[i] >= run.bound - allowances[i]
        gains = remaining = [np.inf] * len(runs)
        if self.goal.needs_history:
            gains, remaining = self._estimate_gains(evaluated, following, accepted)
        self.mixture = following if all(accepted) else choose(self._mask(accepted), following, self.mixture)

        weights = summary.weight.tolist() if self.stacked else [float(summary.weight)]
        for i, run in self.live:
            bound, is_exact = (bounds[i], exact) if accepted[i] else (run.bound, not run.skipping.made_at)
            run.record(bound, weights[i], proposed[i], gains[i], remaining[i], is_exact)
        if not self.stacked:
            first.mixture, first.accelerator = self.mixture, self.extrapolation.accelerator
        if self.goal.accelerate and not self.goal.confirmations:
            self._take_plain_steps([run.needs_plain_step for run in runs])
        if first.after_pass and first.status is not Status.SINGULAR:
            first.after_pass()

    def release_finished(self) -> None:
        """Give the runs that are over their results. The kernels pass over them, until it pays to take them out."""
        if over := [(i, run) for i, run in self.live if run.is_over]:
            self.runs[0].skipping.release()  # only a lone run has shortlists, and it is over
            for i, run in over if self.stacked else ():
                run.mixture, self.sizes[i] = mixture_at(self.mixture, i, len(run.mixture.means)), 0
            self.live = [(i, run) for i, run in self.live if not run.is_over]
        if not (self.small and 0 < len(self.live) < len(self.runs)):
            return
        numbers = self.mixture.covariance.values[0].size * (1 if self.m_step.model.is_unconstrained else 8)
        self._wasted += (len(self.runs) - len(self.live)) * numbers
        if self._wasted > REGROUPING + 8 * len(self.live) * numbers or not self.small.passes:
            self._regroup()

    def _regroup(self) -> None:
        kept, self.runs = np.array([i for i, _ in self.live]), [run for _, run in self.live]
        self.live, self._wasted = list(enumerate(self.runs)), 0
        self.mixture, self.sizes = part(self.mixture, kept), self.sizes[kept]
        self.m_step = replace(self.m_step, ridge=self.m_step.ridge[kept])
        self.small = SmallBatch([run.e_step for run in self.runs], self.sizes, self.m_step, self.mixture)
        self.extrapolation.keep(kept, self.sizes)


def _kind(run: Run) -> Any:
    """Return a key that is equal for runs that can be stacked."""
    m_step, mixture, e_step = run.m_step, run.mixture, run.e_step
    if not (e_step.is_small and _is_plain(run)) or run.bounds or run.after_pass:
        return run
    assert isinstance(m_step, MaximumLikelihood)
    K, d = mixture.means.shape
    shape = d if e_step.suits_kernels(K) else (K, d)  # only the kernels skip the padding
    return m_step.kind, shape, e_step.kind, run.goal.kind


def _batches(runs: Sequence[Run]) -> Iterator[Batch]:
    kinds: dict[Any, list[Run]] = {}
    for run in runs:
        if type(run.mixture.covariance) is not run.m_step.model.form and not run.is_over:
            Batch([run]).step()  # brings starting values into the model
        if not run.is_over:
            kinds.setdefault(_kind(run), []).append(run)
    for alike in kinds.values():
        alike.sort(key=lambda run: -len(run.mixture.means))
        while alike:
            first = alike[0].mixture
            size = max(1, BATCH_NUMBERS // sum(array.size for array in (first.means, *first.covariance.arrays)))
            yield Batch(alike[:size])
            del alike[:size]


def climb(runs: Sequence[Run]) -> None:
    """Advance the ``runs`` until each has converged, failed, or used up its passes."""
    for batch in _batches(runs):
        while batch.live:
            batch.step()
            batch.release_finished()

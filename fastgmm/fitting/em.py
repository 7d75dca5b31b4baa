"""The EM loop. It drives a batch of runs in step, and one fit is a batch of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..core.batches import choose, part, stack
from ..core.covariance import SingularCovariance
from ..core.mixture import Mixture
from ..core.stats import Array, Summary
from ..models.m_step import MaximumLikelihood, blur_penalty
from ..models.shrinkage import divergence_from_pooled
from .acceleration import Accelerator, em_step
from .e_step import EStep, Request, SmallBatch
from .run import Run, Status

BATCH_NUMBERS = 2**15
"""The most numbers in the mixtures of a batch, so that its arrays stay in cache."""


class Batch:
    """Runs of one shape and one kind, whose arrays are stacked so that Python's cost is paid once for all.

    A lone run's arrays are used as they are.
    """

    def __init__(self, runs: list[Run], mixture: Mixture | None = None, accelerator: Accelerator | None = None) -> None:
        self.runs, self.stacked = runs, len(runs) > 1
        first = runs[0]
        self.m_step: Any = first.m_step
        self.e_step: EStep | SmallBatch = first.e_step
        self.mixture, self.accelerator = first.mixture, first.accelerator
        if self.stacked:
            self.m_step = replace(
                cast(MaximumLikelihood, first.m_step), ridge=np.array([run.m_step.ridge for run in runs])
            )
            self.e_step = SmallBatch([run.e_step for run in runs])
            self.mixture, self.accelerator = mixture or stack([run.mixture for run in runs]), accelerator

    def _mask(self, flags: list[bool]) -> Array:
        return np.array(flags if self.stacked else flags[0])

    def _propose(self) -> tuple[Mixture, list[bool]]:
        """Return where the next pass is made, and for which runs that is beyond the last M-step's result."""
        if self.accelerator and (beyond := np.asarray(self.accelerator.extra.any(-1))).any():
            try:
                proposal = self.accelerator.propose(self.m_step, self.mixture)
                return choose(beyond, proposal, self.mixture), beyond.ravel().tolist()
            except SingularCovariance:
                self.accelerator.extra[...] = 0
        return self.mixture, [False] * len(self.runs)

    def _expect(self, evaluated: Mixture) -> tuple[Summary, bool]:
        """Make the pass, and say whether it was exact."""
        run, m_step = self.runs[0], self.m_step
        if run.goal.skip and not run.e_step.is_small:
            return run.skipping.one(run.e_step, m_step, evaluated, len(run.bounds), run.needs_exact_pass)
        return self.e_step.one(Request(m_step.components(evaluated), m_step.model.scatter, m_step.ridge)), True

    def _maximise(self, summary: Summary, evaluated: Mixture) -> tuple[Mixture, list[float]]:
        """Take the M-step. Return the new mixtures, and the lower bounds: NaN where a covariance is singular."""
        assert summary.stats is not None
        if not (self.stacked and summary.stats.any_empty):
            try:
                following = self.m_step.maximise(summary.stats, evaluated)
                bounds = self.m_step.lower_bound(summary, following)
                return following, bounds.tolist() if self.stacked else [float(bounds)]
            except SingularCovariance:
                if not self.stacked:
                    return evaluated, [np.nan]
        each = [Batch([run])._maximise(part(summary, i), part(evaluated, i)) for i, run in enumerate(self.runs)]
        return stack([mixture for mixture, _ in each]), [bound for _, (bound,) in each]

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
        self, evaluated: Mixture, following: Mixture, accepted: Array
    ) -> tuple[list[float], list[float]]:
        """Learn from a pass. Return the gain of each EM step, and what may be left to gain, both for one row."""
        if type(evaluated.covariance) is not type(following.covariance):  # starting values outside the model
            return [np.inf], [np.inf]
        step = em_step(evaluated, following)
        if self.accelerator:
            self.accelerator.learn(step, accepted)
        else:
            self.accelerator = Accelerator.begin(step)
        step, goal = self.accelerator.step, self.runs[0].goal
        gains = np.square(step).sum(-1) / 2
        if not goal.accelerate:
            self.accelerator.extra[...] = 0
        elif goal.careful:
            self.accelerator.extra *= (gains < goal.careful)[..., None]
        return gains.ravel().tolist(), self.accelerator.remaining.ravel().tolist()

    def step(self) -> None:
        """Make one pass and one M-step. A proposal that lowers the bound is dropped."""
        if self.accelerator and self.runs[0].skipping.made_at and self.runs[0].needs_exact_pass:
            self.accelerator.extra[...] = 0  # a dropped proposal would leave the run with an inexact bound
        evaluated, proposed = self._propose()
        summary, exact = self._expect(evaluated)
        following, bounds = self._maximise(summary, evaluated)

        accepted = [not p or bound >= run.bound for run, p, bound in zip(self.runs, proposed, bounds, strict=True)]
        if not all(accepted):
            floors = [run.bound - fall for run, fall in zip(self.runs, self._allowances(evaluated), strict=True)]
            accepted = [ok or bound >= floor for ok, bound, floor in zip(accepted, bounds, floors, strict=True)]
        gains = remaining = [np.inf] * len(self.runs)
        if self.runs[0].goal.needs_history:
            gains, remaining = self._estimate_gains(evaluated, following, self._mask(accepted))
        self.mixture = following if all(accepted) else choose(self._mask(accepted), following, self.mixture)

        weights = summary.weight.tolist() if self.stacked else [summary.weight]
        for i, run in enumerate(self.runs):
            bound, is_exact = (bounds[i], exact) if accepted[i] else (run.bound, not run.skipping.made_at)
            run.record(bound, weights[i], proposed[i], gains[i], remaining[i], is_exact)
        if not self.stacked:
            self.runs[0].mixture, self.runs[0].accelerator = self.mixture, self.accelerator
        if self.accelerator and any(resting := [run.needs_plain_step for run in self.runs]):
            self.accelerator.extra *= ~self._mask(resting)[..., None]

    def without_finished(self) -> Batch | None:
        """Return the batch of the runs that go on, and give the others their results."""
        going = [i for i, run in enumerate(self.runs) if not run.is_over]
        if len(going) == len(self.runs):
            return self
        self.runs[0].skipping.short_pass = None  # only a lone run has shortlists, and it is over
        if self.stacked:
            for i, run in enumerate(self.runs):
                if run.is_over or len(going) == 1:
                    run.mixture = part(self.mixture, i)
                    run.accelerator = None if run.is_over else part(self.accelerator, i)
        if len(going) < 2:
            return Batch([self.runs[going[0]]]) if going else None
        kept = np.array(going)
        return Batch([self.runs[i] for i in going], part(self.mixture, kept), part(self.accelerator, kept))


def _kind(run: Run) -> Any:
    """Return a key that is equal for runs that can be stacked."""
    m_step, mixture = run.m_step, run.mixture
    plain = type(m_step) is MaximumLikelihood and type(mixture) is Mixture and not (m_step.fixed or m_step.held)
    plain = plain and not (getattr(m_step, "shrinkage", 0) or mixture.noise)
    if not (plain and run.e_step.is_small and not run.bounds and type(mixture.covariance) is run.m_step.model.form):
        return run
    assert isinstance(m_step, MaximumLikelihood)
    return m_step.model, m_step.blurred, m_step.partial, mixture.means.shape, run.e_step.kind, run.goal.kind


def _batches(runs: Sequence[Run]) -> Iterator[Batch]:
    kinds: dict[Any, list[Run]] = {}
    for run in runs:
        if not run.is_over:
            kinds.setdefault(_kind(run), []).append(run)
    for alike in kinds.values():
        first = alike[0].mixture
        size = max(1, BATCH_NUMBERS // sum(array.size for array in (first.means, *first.covariance.arrays)))
        yield from (Batch(alike[start : start + size]) for start in range(0, len(alike), size))


def climb(runs: Sequence[Run]) -> None:
    """Advance the ``runs`` until each has converged, failed, or used up its passes."""
    batch: Batch | None
    for batch in _batches(runs):
        while batch:
            batch.step()
            for run in batch.runs:
                if run.after_pass and run.status is not Status.SINGULAR:
                    run.after_pass()
            batch = batch.without_finished()

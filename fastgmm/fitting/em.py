"""The EM loop. It advances a batch of runs in step, and a lone fit is a batch of one.

A pass is made where L-BFGS proposes, which is a little beyond the last M-step's result: see `core.algebra`. If that
lowers the bound, the proposal is dropped, and the next pass is made at the M-step's result itself. Where EM itself
gives up likelihood, the gradients may overrule the bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.algebra import RADIUS, History, Learn
from ..core.arithmetic import highest, lowest
from ..core.backend import BRIEF, Passes, PassRules
from ..core.batches import at, choose, mixture_at, stack, stack_components, stack_mixtures, stack_padded
from ..core.covariance import FORMS, SingularCovariance
from ..core.mixture import Components, Mixture
from ..core.stats import Array, Summary
from ..data.arrays import check_total_weight
from ..data.loaded import LoadedData
from .family import Family
from .run import Run, Status

BATCH_NUMBERS = 2**16
"""The most numbers in the mixtures of a batch, so that its arrays stay in cache."""

RESTACKING_BATCH, RESTACKING_RUN = 10_000, 1000
"""Stacking a batch anew, and each run in it, costs as much as a step does on so many numbers."""


def _n_numbers(mixture: Mixture) -> int:
    return sum(array.size for array in (mixture.means, *mixture.covariance.arrays))


def where_possible(method: Callable[..., Mixture], family: Family, *batches: Any) -> tuple[Mixture | None, list[int]]:
    """Apply a ``method`` of a family to some batches, so that a run with a singular covariance stops no other.

    Return the mixtures, or None if all are singular, and the positions of the singular ones. Those hold another's.
    """
    try:
        return method(family, *batches), []
    except SingularCovariance:
        if len(family.ridge) == 1:
            return None, [0]
    found: list[Mixture | None] = []
    for run in range(len(family.ridge)):
        own = slice(run, run + 1)
        single = (
            batch if batch is None else batch[own] if type(batch) is np.ndarray else at(batch, own) for batch in batches
        )
        alone = where_possible(method, at(family, own), *single)[0]
        found.append(alone and at(alone, 0))
    other = next(filter(None, found), None)
    return other and stack([each or other for each in found]), [run for run, each in enumerate(found) if each is None]


def stack_families(families: Sequence[Family], length: int) -> Family:
    """Return the batch of some families of one `Family.batch_key`, for mixtures that are padded to a ``length``."""
    if families[0].blur is None:
        return stack(families)
    *others, blurs = zip(*[family.parts for family in families], strict=True)
    return families[0].rebuilt([*map(np.array, others), stack_padded(list(blurs), length)])


def _passes(rows: Sequence[LoadedData], sizes: Array, rules: PassRules, states: Sequence[dict[str, Any]]) -> Passes:
    resident = [each.resident for each in rows if each.resident is not None]
    if not resident:  # a stream's memory must stay flat, so the backend keeps nothing from one pass to the next
        return Passes(rows, sizes, rules)
    return rows[0].backend.passes(resident, sizes, rules, states)


class Batch:
    """Runs of one `Run.batch_key`, stacked so that Python's cost is paid once. Each array has an entry for each."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs, first = runs, runs[0]
        self.mixture = stack_mixtures([run.mixture for run in runs], first.width)
        self.family = stack_families([run.family for run in runs], self.mixture.means.shape[1])
        self.sizes = np.array([len(run.mixture.means) for run in runs])  # a run's becomes 0 when it ends
        numbers = np.array(
            [(run.goal.tol, run.goal.max_iter, run.bound, run.n_confirmed, run.is_exact) for run in runs]
        )
        tol, max_iter, self.bound, self.n_confirmed, is_exact = numbers.T
        self.goal, self.is_exact = replace(first.goal, tol=tol, max_iter=max_iter), is_exact > 0
        self.n_passes, self._fewest_passes = len(first.bounds), lowest(max_iter)
        self._bounds: list[list[float]] = []  # of each pass that this batch has made
        rules = PassRules(self.family.model.scatter, first.hard, self.family.ridge, first.goal.may_skip)
        self.passes = _passes([run.rows for run in runs], self.sizes, rules, [run.pass_state for run in runs])
        self.history: History | None = None
        self._learn: Learn | None = None
        if first.history:
            self._take_history(stack([run.history for run in runs if run.history]))
        self._none = np.zeros(len(runs), bool)
        self._n_numbers, self._waste = _n_numbers(first.mixture), 0
        self.n_live, self.should_restack = len(runs), False  # whether those that are left must go on as a new batch

    def _take_history(self, history: History) -> None:
        self.history, self._learn = history, self.family.algebra.lbfgs(history, self.sizes, self.goal.most_gain)

    def _propose(self, may_end: Array | None) -> tuple[Mixture, Array]:
        """Return where the next pass is made, and for which runs that is beyond the last M-step's result."""
        if not (self.history and self.history.n_learnt and self.goal.accelerate):
            return self.mixture, self._none
        extra = self.history.extra
        if may_end is not None:  # dropping the proposal would end such a run on an inexact bound
            extra[may_end & ~self.is_exact] = 0
        moved, singular = where_possible(type(self.family).moved, self.family, self.mixture, extra, self.sizes)
        if singular:
            extra[singular] = 0
            moved = moved and choose(extra.any(1), moved, self.mixture)
        return moved or self.mixture, np.asarray(extra.any(1))

    def _maximise(self, summary: Summary, evaluated: Mixture) -> tuple[Mixture, Array]:
        """Take the M-step. Return the new mixtures, and the lower bounds: NaN where a covariance is singular."""
        following, singular = where_possible(type(self.family).maximise, self.family, summary.stats, evaluated)
        if following is None:
            return self.mixture, np.full(len(self.runs), np.nan)
        bounds = self.family.lower_bound(summary, following)
        if singular:  # they would be so again in every pass
            bounds[singular], self.should_restack = np.nan, True
        return following, bounds

    def _steps(self, evaluated: Mixture, following: Mixture) -> Array | None:
        """Return the EM steps of a pass as flat vectors, if anything is to be learnt from them."""
        if type(evaluated.covariance) is not type(following.covariance):  # starting values lay outside the model
            self.should_restack = True
            return None
        return self.family.step(evaluated, following, self.sizes) if self.goal.needs_history else None

    def _went_uphill(self, steps: Array) -> Array:
        """Mark the runs whose last move gained in whatever EM climbs, by the trapezoid rule on the gradients.

        That rule is trusted only for a short move. Otherwise a run could circle, or drift until it is singular.
        """
        assert self.history is not None
        moves = self.history.step + self.history.extra
        return (np.vecdot(self.history.step + steps, moves) > 0) & (np.vecdot(moves, moves) < RADIUS**2)

    def _gains(self, steps: Array | None, accepted: Array) -> tuple[Any, Any]:
        """Learn from a pass. Return the gain of each EM step, and what may be left to gain, both for one row."""
        if steps is None:
            return np.inf, np.inf
        if not (self.history and self._learn):
            self._take_history(History.begin(steps))
            return np.einsum("bp,bp->b", steps, steps) / 2, np.inf
        return self._learn(steps, accepted), self.history.remaining

    def step(self) -> None:
        """Make one pass and one M-step for every run."""
        goal, skips = self.goal, self.passes.skips
        may_end = goal.may_end(self.n_confirmed, self.n_passes) if skips else None
        evaluated, proposed = self._propose(may_end)
        summary = self.passes(self.family.components(evaluated), may_end)
        if not self._bounds:
            check_total_weight(lowest(summary.weight))
        following, bounds = self._maximise(summary, evaluated)

        steps, accepted = self._steps(evaluated, following), (bounds >= self.bound) | ~proposed
        if (any_fell := not lowest(accepted)) and steps is not None:
            trades = self.family.trades_likelihood(self.mixture) & np.isfinite(bounds)
            if highest(trades):
                accepted |= trades & self._went_uphill(steps)
        gains, remaining = self._gains(steps, accepted)
        if any_fell:
            following, bounds = choose(accepted, following, self.mixture), np.where(accepted, bounds, self.bound)
        change, self.mixture, self.bound = bounds - self.bound, following, bounds
        self._bounds.append(bounds.tolist())
        self.n_passes += 1

        if may_end is not None:
            # An exact pass that checks inexact ones has a curvature of its own, which would spoil the estimate.
            is_check = self.n_confirmed >= goal.confirmations
            remaining = np.where(is_check, np.minimum(remaining, 4 * np.maximum(gains, change)), remaining)
            self.is_exact = np.where(accepted, self.passes.were_exact, self.is_exact)
        self.n_confirmed, converged = goal.judge(self.n_confirmed, change, proposed, gains, remaining)
        if skips and goal.ends_exact:
            converged &= self.is_exact
        if self.history and not goal.confirmations:  # only a plain step can show convergence by scikit-learn's rule
            self.history.extra[change < goal.tol] = 0

        is_over = converged | np.isnan(bounds)
        if self.n_passes >= self._fewest_passes:
            is_over |= goal.max_iter <= self.n_passes
        for index in np.logical_and(is_over, self.sizes).nonzero()[0].tolist():
            self._hand_back(index, summary, change, converged.item(index))
            self.sizes[index], self.n_live = 0, self.n_live - 1
        # Runs that are over stay in the arrays until steps have wasted as much on them as it costs to take them out.
        self._waste += (len(self.runs) - self.n_live) * self._n_numbers
        self.should_restack |= self._waste > RESTACKING_BATCH + RESTACKING_RUN * self.n_live
        if self.runs[0].after_pass or self.should_restack:
            for index in self.sizes.nonzero()[0].tolist():
                self._hand_back(index, summary, change, False)

    def _hand_back(self, index: int, summary: Summary, change: Array, converged: bool) -> None:
        """Bring a run up to date."""
        run, bound = self.runs[index], self.bound.item(index)
        if bound != bound:
            run.status = Status.SINGULAR
            return
        run.mixture = mixture_at(self.mixture, index, self.sizes.item(index))
        run.bounds += [bounds[index] for bounds in self._bounds[len(run.bounds) - self.n_passes :]]
        run.bound, run.change, run.weight = bound, change.item(index), summary.weight.item(index)
        run.status = Status.CONVERGED if converged else Status.RUNNING
        run.n_confirmed, run.is_exact = int(self.n_confirmed.item(index)), self.is_exact.item(index)
        run.history = None if converged or not self.history else at(self.history, index)
        run.width = self.mixture.means.shape[1] if run.history else 0
        run.pass_state = self.passes.state(index)
        if run.after_pass:
            run.after_pass()


def _batches(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """Yield lists of runs that can be stacked. A run whose passes are long gains nothing by company."""
    kinds: dict[Any, list[Run]] = {}
    for run in runs:
        if run.after_pass or run.rows.pass_time(len(run.mixture.means), run.family.model.scatter) > BRIEF:
            yield [run]
        else:
            kinds.setdefault(run.batch_key, []).append(run)
    for alike in kinds.values():
        alike.sort(key=lambda run: -len(run.mixture.means))
        while alike:
            size = max(1, BATCH_NUMBERS // _n_numbers(alike[0].mixture))
            yield alike[:size]
            del alike[:size]


def climb(runs: Sequence[Run]) -> None:
    """Advance the ``runs`` until each has converged, failed, or used up its passes."""
    while runs := [run for run in runs if not run.is_over]:
        for some in _batches(runs):
            batch = Batch(some)
            while batch.n_live and not batch.should_restack:
                batch.step()


def log_likelihoods(rows: LoadedData, models: Sequence[Components], hard: bool) -> Array:
    """Return the weight of the ``rows``, and their log-likelihood under each of some ``models``, (2, models)."""
    kinds: dict[Any, list[int]] = {}
    for place, each in enumerate(models):
        form = type(each.covariance)
        is_brief = form.name in FORMS and rows.pass_time(len(each.means), form.scatter) <= BRIEF
        kinds.setdefault((form, each.noise is None) if is_brief else place, []).append(place)
    found = np.empty((2, len(models)))
    for places in kinds.values():
        components = stack_components(alike := [models[i] for i in places])
        sizes = np.array([len(each.means) for each in alike])
        rules = PassRules(None, hard, np.zeros(components.means.shape[::2]))
        summary = _passes([rows] * len(places), sizes, rules, [{}] * len(places))(components)
        found[:, places] = summary.weight, summary.log_likelihood
    return found

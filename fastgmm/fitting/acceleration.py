"""Safeguarded quasi-Newton extrapolation of EM, and an estimate of the likelihood that is left to gain.

Measured in each component's own standard deviations, the step that EM takes is the gradient of the likelihood. So
L-BFGS (Nocedal, 1980) can learn the curvature from the last few steps, at no cost in passes. Anderson mixing uses the
same history but seeks any fixed point, saddles included, and SQUAREM keeps only two steps; both measured worse.

Arrays may have an axis in front, for a batch of runs. Plain runs use a backend's kernels instead, unless they have
wide matrices.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.batches import choose
from ..core.mixture import Mixture
from ..core.small import MOST_LANES, Accelerating, SmallKernels
from ..core.stats import Array
from ..models.m_step import MStep
from .stacked import Proposal, project_each

MEMORY = 8
"""Steps from which the curvature is learnt."""

STRETCH = 2.0
"""The length, in EM steps, of a move in directions about which nothing has been learnt."""

RADIUS = 0.3
"""How far a proposal may move a component beyond the plain step, in standard deviations."""

TINY, IDENTITY = 1e-300, np.eye(MEMORY)

Proposed = tuple[Mixture, Array]
"""Where a pass is to be made, and for which runs that is beyond the last M-step's result."""


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("...p,...p->...", a, b)  # not BLAS, whose threads would go on spinning beside the kernels'


def _dots(rows: Array, vector: Array) -> Array:
    return np.einsum("...mp,...p->...m", rows, vector)


def _combine(amounts: Array, rows: Array) -> Array:
    return np.einsum("...m,...mp->...p", amounts, rows)


def _roots(mixture: Mixture) -> tuple[Array, Array]:
    """What a whitened change counts for: the root of the weight behind each mean, and behind each covariance."""
    weights = np.maximum(mixture.weights, TINY)
    return np.sqrt(weights)[..., None], np.sqrt(mixture.covariance.change_weights(weights))[..., None]


def _weight_roots(mixture: Mixture, roots: Array) -> Array:
    """The same for each weight: the ``roots`` of the means, and one more for any noise."""
    return np.vstack([roots, max(mixture.noise.weight, TINY) ** 0.5]) if mixture.noise else roots


def _flat(parts: list[Array]) -> Array:
    return np.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)


def em_step(before: Mixture, after: Mixture) -> Array:
    """Return the step from one mixture to the next as a flat vector. Half its square is about the gain for each row."""
    roots, pooled_roots = _roots(after)
    shifts, changes = after.covariance.whiten(after.means - before.means, before.covariance)
    new, old = after.all_weights, before.all_weights
    growth = (new - old) / np.maximum(np.maximum(new, old), TINY)
    return _flat([_weight_roots(after, roots) * growth[..., None], roots * shifts, pooled_roots * changes])


def _limited(moves: Array, radius: float) -> Array:
    """Shorten each row to at most ``radius``."""
    return moves * (radius / np.maximum(np.sqrt(_dot(moves, moves)), radius))[..., None]


@dataclass(eq=False)
class Accelerator:
    """What a run has learnt from its recent passes. Every length is in the coordinates of `em_step`."""

    step: Array  # (P,): the last EM step
    extra: Array  # (P,): how far beyond that step the next pass is made
    moves: Array  # (MEMORY, P): between one pass and the next; zeros where nothing was learnt
    falls: Array  # (MEMORY, P): in the EM step, over each move
    curvatures: Array  # (MEMORY, MEMORY): each move times its own and all later falls
    reach: Array  # how many EM steps' length ``extra`` may have
    remaining: Array  # the estimated gain in the mean log-likelihood, from the last pass to the maximum
    n_passes: int = 0

    @classmethod
    def begin(cls, step: Array) -> Accelerator:
        """Return the state after a first EM ``step``."""
        batch, history = step.shape[:-1], (*step.shape[:-1], MEMORY, step.shape[-1])
        curvatures, reach, remaining = np.empty((*batch, MEMORY, MEMORY)), np.empty(batch), np.empty(batch)
        curvatures[...], reach[...], remaining[...] = IDENTITY, 2, np.inf
        return cls(step, np.zeros(step.shape), np.zeros(history), np.zeros(history), curvatures, reach, remaining)

    def changed(self, change: Callable[[Array], Array]) -> Accelerator:
        """Return the state with a ``change`` made to each of its arrays."""
        arrays: Any = {name: change(values) for name, values in vars(self).items() if name != "n_passes"}
        return Accelerator(**arrays, n_passes=self.n_passes)

    def _remember(self, move: Array, fall: Array, useful: Array) -> None:
        slot, self.n_passes = self.n_passes % MEMORY, self.n_passes + 1
        self.moves[..., slot, :] = move * useful[..., None]
        self.falls[..., slot, :] = fall = fall * useful[..., None]
        self.curvatures[..., slot, :] = 0
        self.curvatures[..., : self.n_passes, slot] = _dots(self.moves[..., : self.n_passes, :], fall)
        self.curvatures[..., slot, slot] += ~useful

    def _newton_step(self) -> Array:
        """The two loops of L-BFGS, each as one triangular solve (Byrd, Nocedal and Schnabel, 1994)."""
        used = slice(self.n_passes)  # most climbs of a search never fill the memory
        moves, falls, curvatures = self.moves[..., used, :], self.falls[..., used, :], self.curvatures[..., used, used]
        inverse = np.linalg.inv(curvatures)
        first = _dots(inverse, _dots(moves, self.step))
        rest = STRETCH * (self.step - _combine(first, falls))
        second = _combine(curvatures.diagonal(axis1=-2, axis2=-1) * first - _dots(falls, rest), inverse)
        return rest + _combine(second, moves)

    @np.errstate(all="ignore")
    def learn(self, step: Array, accepted: Array) -> None:
        """Take in the EM ``step`` after a pass, and plan the next. If it was not ``accepted``, that is a plain one."""
        move, step = self.step + self.extra, np.where(accepted[..., None], step, self.step)
        fall, moved = self.step - step, _dot(move, move)
        concave = _dot(move, fall) > 1e-8 * moved
        stride = np.sqrt(_dot(self.extra, self.extra) / (_dot(self.step, self.step) + TINY))
        self.reach = np.where(accepted, np.maximum(self.reach, 2 * stride), np.maximum(1.0, stride / 4))
        self.step = step
        self._remember(move, fall, concave)

        newton, longest = self._newton_step(), self.reach * np.sqrt(_dot(step, step))
        self.remaining = np.where(concave, _dot(step, newton) / 2, np.inf)
        # Leaving a saddle, carry on the same way as far as is allowed.
        onward = move * (np.sign(_dot(move, step)) * longest / np.sqrt(moved + TINY))[..., None]
        extra = np.where(concave[..., None], newton - step, onward)
        self.extra = extra * (accepted * np.minimum(1, longest / np.sqrt(_dot(extra, extra) + TINY)))[..., None]

    def propose(self, mixture: Mixture) -> Proposal:
        """Return the parameters that lie ``extra`` beyond ``mixture``, within the trusted radius."""
        (K, d), batch, (roots, pooled_roots) = mixture.means.shape[-2:], self.extra.shape[:-1], _roots(mixture)
        before, weight_roots = mixture.all_weights, _weight_roots(mixture, roots)
        n = before.shape[-1]
        growth = _limited(self.extra[..., :n, None] / weight_roots, RADIUS)
        shifts = _limited(self.extra[..., n : n + K * d].reshape(*batch, K, d) / roots, RADIUS * d**0.25)
        changes = self.extra[..., n + K * d :].reshape(*pooled_roots.shape[:-1], -1) / pooled_roots
        changes = _limited(changes, RADIUS * d**0.25)
        self.extra = _flat([weight_roots * growth, roots * shifts, pooled_roots * changes])
        weights = before * np.exp(growth[..., 0])
        weights *= before.sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
        shifts, covariance = mixture.covariance.displace(shifts, changes)
        return weights, mixture.means + shifts, covariance


@dataclass(eq=False)
class Extrapolation:
    """The acceleration of a batch. A run extrapolates only after an EM step that gains less than ``most_gain``."""

    accelerator: Accelerator | None
    most_gain: float

    def learn(self, before: Mixture, after: Mixture, accepted: list[bool]) -> Array:
        """Take in an EM step, and return its gain for each row."""
        step = em_step(before, after)
        if self.accelerator:
            self.accelerator.learn(step, np.reshape(accepted, step.shape[:-1]))
        else:
            self.accelerator = Accelerator.begin(step)
        gains = np.square(self.accelerator.step).sum(-1) / 2
        self.accelerator.extra = np.where((gains < self.most_gain)[..., None], self.accelerator.extra, 0)
        return gains

    def take_plain_steps(self, which: Array) -> None:
        """Have the runs that a mask picks make their next pass where they stand."""
        if self.accelerator:
            self.accelerator.extra[which] = 0

    def _within_model(self, m_step: MStep, mixture: Mixture, beyond: Array, proposal: Proposal) -> Proposed:
        projected, failed = project_each(m_step, mixture, proposal)
        if failed:
            beyond.flat[failed] = False
            self.take_plain_steps(~beyond)
        return choose(beyond, projected or mixture, mixture), beyond.ravel()

    def propose(self, m_step: MStep, mixture: Mixture) -> Proposed | None:
        """Return where the next pass is made, or None if that is at the ``mixture`` for every run."""
        if self.accelerator and (beyond := np.asarray(self.accelerator.extra.any(-1))).any():
            return self._within_model(m_step, mixture, beyond, self.accelerator.propose(mixture))
        return None

    def keep(self, which: Array, sizes: Array) -> None:
        """Go on with only some of the runs, which have these numbers of components."""
        self.accelerator = self.accelerator and self.accelerator.changed(lambda values: values.take(which, 0))


@dataclass(eq=False)
class CompiledExtrapolation(Extrapolation):
    """The same on ``kernels``, for plain mixtures that have these numbers of components."""

    kernels: SmallKernels
    sizes: Array
    _bound: Accelerating | None = None  # to the arrays of the accelerator

    def __post_init__(self) -> None:
        if past := self.accelerator:  # the kernels write in place
            self.accelerator = past.changed(lambda values: np.array(values, float))

    def _kernels_for(self, mixture: Mixture) -> Accelerating:
        if self._bound is None:
            rules = {"untaught_step": STRETCH, "radius": RADIUS, "most_gain": self.most_gain}
            self._bound = self.kernels.accelerating(self.accelerator, self.sizes, mixture, **rules)
        return self._bound

    def learn(self, before: Mixture, after: Mixture, accepted: list[bool]) -> Array:
        if self.accelerator is None:
            size = (after.weights.size + after.means.size + after.covariance.values.size) // len(self.sizes)
            if after.weights.ndim > 1:  # a lone run's may be stored, and taken up by another backend
                size += -size % MOST_LANES
            self.accelerator = Accelerator.begin(np.zeros((*after.weights.shape[:-1], size)))
            self.accelerator.n_passes = -1
        self.accelerator.n_passes += 1
        return self._kernels_for(after).learn(before, after, accepted, self.accelerator.n_passes - 1)

    def propose(self, m_step: MStep, mixture: Mixture) -> Proposed | None:
        if not (self.accelerator and self.accelerator.n_passes and self.most_gain):
            return None
        flags, moved = self._kernels_for(mixture).propose(mixture)
        if m_step.model.is_unconstrained:
            return moved, flags > 0
        if not np.count_nonzero(flags):
            return None
        beyond = (flags > 0).reshape(mixture.weights.shape[:-1])
        return self._within_model(m_step, mixture, beyond, (moved.weights, moved.means, moved.covariance))

    def keep(self, which: Array, sizes: Array) -> None:
        super().keep(which, sizes)
        self.sizes, self._bound = sizes, None

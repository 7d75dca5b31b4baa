"""The arithmetic between two passes, on batches of models: factorisations, whitened steps and L-BFGS.

It also has the few other small jobs that need no loaded rows, such as finding the steps of rounded values.
This is plain NumPy. A backend may subclass it for the sizes at which a call into NumPy costs more than its arithmetic.

A *step* is a change of a mixture as a flat vector: its weights, then its means, then its covariances. Each entry is
measured in the component's own standard deviations, and multiplied by the root of its weight. In these coordinates the
step that EM takes is the gradient of the mean log-likelihood, and half its square is about the gain.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arithmetic import GOLDEN
from .covariance import Covariance, Spherical
from .mixture import Mixture
from .scatter import Array, add_ridge

MEMORY = 8
"""Steps from which L-BFGS learns the curvature."""

STRETCH = 2.0
"""The length, in EM steps, of a move in directions about which nothing has been learnt."""

RADIUS = 0.3
"""How far a component may be moved beyond its EM step, in standard deviations."""

TINY = 1e-300


@dataclass(eq=False)
class History:
    """What L-BFGS (Nocedal, 1980) has learnt from a run's recent passes. Shapes are given for one run.

    Anderson mixing would use the same history, but it seeks any fixed point, saddles included.
    """

    step: Array  # (P,): the last EM step
    extra: Array  # (P,): how far beyond that step the next pass is made
    moves: Array  # (MEMORY, P): from one pass to the next; zeros where nothing was learnt
    falls: Array  # (MEMORY, P): in the EM step, over each move
    curvatures: Array  # (MEMORY,): each move times its fall
    reach: Array  # how many EM steps' length ``extra`` may have
    remaining: Array  # the estimated gain in the mean log-likelihood, from the last pass to the maximum
    n_learnt: int = 0  # the moves so far, which the runs of a batch have in common

    @classmethod
    def begin(cls, steps: Array) -> History:
        """Return the history of a batch of runs after their first EM ``steps``."""
        n, size = steps.shape
        moves, falls = np.zeros((n, MEMORY, size)), np.zeros((n, MEMORY, size))
        return cls(steps, np.zeros((n, size)), moves, falls, np.ones((n, MEMORY)), np.full(n, 2.0), np.full(n, np.inf))

    @property
    def parts(self) -> Sequence[Any]:
        return self.step, self.extra, self.moves, self.falls, self.curvatures, self.reach, self.remaining

    def rebuilt(self, parts: Sequence[Any]) -> History:
        step, extra, moves, falls, curvatures, reach, remaining = parts
        return History(step, extra, moves, falls, curvatures, reach, remaining, self.n_learnt)


Learn = Callable[[Array, Array], Array]
"""Takes the EM steps (B, P) after a pass, and which passes were accepted. Returns the gain of each run's last step."""


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("...p,...p->...", a, b)


def _roots(mixture: Mixture) -> tuple[Array, Array]:
    """Return the root of the weight behind each mean, and behind each row of changes to the covariances."""
    weights = np.maximum(mixture.weights, TINY)
    return np.sqrt(weights)[..., None], np.sqrt(mixture.covariance.change_weights(weights))[..., None]


def _flat(parts: list[Array]) -> Array:
    return np.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)


def _limited(moves: Array, radius: float) -> Array:
    """Shorten each row to at most ``radius``."""
    return moves * (radius / np.maximum(np.sqrt(_dot(moves, moves)), radius))[..., None]


def _newton_step(past: History) -> Array:
    """The two loops of L-BFGS."""
    newest_first = [(past.n_learnt - 1 - age) % MEMORY for age in range(min(past.n_learnt, MEMORY))]
    newton, amounts = past.step.copy(), {}
    for m in newest_first:
        amounts[m] = _dot(past.moves[:, m], newton) / past.curvatures[:, m]
        newton -= amounts[m][:, None] * past.falls[:, m]
    newton *= STRETCH
    for m in reversed(newest_first):
        newton += (amounts[m] - _dot(past.falls[:, m], newton) / past.curvatures[:, m])[:, None] * past.moves[:, m]
    return newton


def _neighbours(values: Array, counts: Array, needed: Array) -> tuple[Array, Array]:
    """Return the position of the nearest value by which the rows ``needed`` have been passed, and the gap to that."""
    running, last = counts.cumsum(), len(values) - 1
    above = np.minimum(running.searchsorted(running + needed), last)
    below = np.minimum(running.searchsorted(running - counts - needed, "right"), last)
    up, down = values[above] - values, values - values[below]
    up[-1] = down[0] = np.inf
    return np.where(up < down, above, below), np.minimum(up, down)


def _steps(values: Array, counts: Array) -> Array:
    """Return the step of each of a column's distinct ``values``: the unit to which it seems to be rounded.

    A value's neighbour is the nearest by which as many rows have been passed as the root of its own count, so a few
    strays off the grid do not matter. Beside a heap, such as black in a photo, that passes ordinary values too. So a
    nearer tied value is no stray if the root of the neighbour's count would reach it.

    The step is the gap to the nearer of those, up to twice the neighbour's own gap. So repeated rows, and exact zeros
    among continuous values, have only the tiny step of the values around them.
    """
    neighbours, gaps = _neighbours(values, counts, np.sqrt(counts))
    nearer, nearer_gaps = _neighbours(values, counts, np.sqrt(np.minimum(counts, counts[neighbours])))
    steps = np.where(counts[nearer] > 1, nearer_gaps, gaps)
    return np.minimum(steps, 2 * gaps[neighbours])


class Algebra:
    """``sizes`` are as for `core.backend.Passes`. They tell which parts of an answer will never be read."""

    def factorised(self, form: type[Covariance], values: Array) -> Covariance:
        """Return these covariances with their factors, or raise `SingularCovariance`."""
        return form.factorised(values)

    def estimated(self, form: type[Covariance], scatter: Array, counts: Array, ridge: Array) -> Covariance:
        """Return each ``scatter`` over its count, with the ``ridge`` added, `factorised`."""
        scatter = add_ridge(scatter, form.scatter, counts, ridge)
        if form is Spherical:
            scatter = scatter.sum(-1, keepdims=True) / scatter.shape[-1]
        return self.factorised(form, scatter / form.scatter.per_matrix(counts))

    def checksum(self, words: Array) -> int:
        """Return 64 bits that follow from the values and places of some int64 ``words``, to notice any change.

        Each word is mixed with a key for its place, and its two halves are multiplied.
        """
        unsigned = words.view(np.uint64)
        keyed = unsigned ^ np.arange(1, len(words) + 1, dtype=np.uint64) * GOLDEN
        return int((unsigned + (keyed >> 32) * (keyed & 0xFFFFFFFF)).view(np.int64).sum())

    def steps_of_ties(
        self, columns: Array, rises: Array, sizes: Array, weights: Array | None
    ) -> tuple[Array, Array, Array]:
        """Return how many values are tied in each of some sorted ``columns`` (m, n), and all those with their `_steps`.

        The first ``sizes`` values of each count, and are not all alike. ``rises`` (m, n - 1) says where the next value
        is another. ``weights`` (m, n) are whole numbers of repeats.
        """
        n_tied, tied, steps = np.zeros(len(columns), np.int64), [np.zeros(0)], [np.zeros(0)]
        for j, size in enumerate(sizes.tolist()):
            firsts = np.append(0, rises[j, : size - 1].nonzero()[0] + 1)
            values = columns[j, firsts].astype(np.float64)
            counts = np.add.reduceat(np.ones(size) if weights is None else weights[j, :size], firsts)
            n_tied[j] = np.count_nonzero(counts > 1)
            tied.append(values[counts > 1])
            steps.append(_steps(values, counts)[counts > 1])
        return n_tied, np.concatenate(tied), np.concatenate(steps)

    def eigh(self, values: Array) -> tuple[Array, Array]:
        """Return the eigenvalues, in rising order, and the eigenvectors of symmetric matrices."""
        return np.linalg.eigh(values)

    def step(self, before: Mixture, after: Mixture, sizes: Array) -> Array:
        """Return the step from each mixture to the next."""
        roots, pooled_roots = _roots(after)
        shifts, changes = after.covariance.whiten(after.means - before.means, before.covariance)
        growth = (after.weights - before.weights) / np.maximum(np.maximum(after.weights, before.weights), TINY)
        return _flat([roots * growth[..., None], roots * shifts, pooled_roots * changes])

    def displaced(self, mixture: Mixture, extra: Array, sizes: Array, with_values: bool = True) -> Mixture:
        """Shorten each part of the steps ``extra`` to the `RADIUS`, in place, and return the mixtures that they reach.

        The weights keep their total. ``with_values`` says whether the caller will read more than the factors.
        """
        (K, d), (roots, pooled_roots) = mixture.means.shape[-2:], _roots(mixture)
        growth = _limited(extra[..., :K, None] / roots, RADIUS)
        shifts = _limited(extra[..., K : K + K * d].reshape(mixture.means.shape) / roots, RADIUS * d**0.25)
        changes = extra[..., K + K * d :].reshape(*pooled_roots.shape[:-1], -1) / pooled_roots
        changes = _limited(changes, RADIUS * d**0.25)
        extra[...] = _flat([roots * growth, roots * shifts, pooled_roots * changes])
        weights = mixture.weights * np.exp(growth[..., 0])
        weights *= mixture.weights.sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
        shifts, covariance = mixture.covariance.displace(shifts, changes)
        return Mixture(weights, mixture.means + shifts, covariance.rebuilt(covariance.parts))  # factorised

    def lbfgs(self, past: History, sizes: Array, most_gain: float) -> Learn:
        """Return the function that updates ``past`` in place after each pass, and so plans the next.

        That is made with no ``extra`` if this one was not accepted, or if its EM step gains ``most_gain`` or more.
        """

        @np.errstate(all="ignore")
        def learn(steps: Array, accepted: Array) -> Array:
            move, steps = past.step + past.extra, np.where(accepted[:, None], steps, past.step)
            fall, moved = past.step - steps, _dot(move, move)
            is_concave = (curvature := _dot(move, fall)) > 1e-8 * moved
            stride = np.sqrt(_dot(past.extra, past.extra) / (_dot(past.step, past.step) + TINY))
            past.reach[:] = np.where(accepted, np.maximum(past.reach, 2 * stride), np.maximum(1.0, stride / 4))
            slot, past.n_learnt, past.step[:] = past.n_learnt % MEMORY, past.n_learnt + 1, steps
            past.moves[:, slot], past.falls[:, slot] = move * is_concave[:, None], fall * is_concave[:, None]
            past.curvatures[:, slot] = np.where(is_concave, curvature, 1)

            newton, gains = _newton_step(past), _dot(steps, steps) / 2
            past.remaining[:] = np.where(is_concave, _dot(steps, newton) / 2, np.inf)
            # Leaving a saddle, carry on the same way as far as is allowed.
            longest = past.reach * np.sqrt(2 * gains)
            onward = move * (np.sign(_dot(move, steps)) * longest / np.sqrt(moved + TINY))[:, None]
            extra = np.where(is_concave[:, None], newton - steps, onward)
            scales = np.minimum(1, longest / np.sqrt(_dot(extra, extra) + TINY))
            past.extra[:] = extra * np.where(accepted & (gains < most_gain), scales, 0)[:, None]
            return gains

        return learn

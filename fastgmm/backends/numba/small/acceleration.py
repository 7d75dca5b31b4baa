"""The accelerators of a batch of small runs."""

from functools import cache
from typing import Any

import numpy as np

from ....core.mixture import Mixture
from ....core.rows import DOUBLE
from ....core.small import MOST_LANES
from ....core.stats import Array
from ..kernels import acceleration
from ..kernels.variables import Sizes, round_up
from ..program import Program
from .routines import Routine

STATE = {"step": "em_steps", "extra": "extras", "moves": "past_moves", "falls": "past_falls"}
VECTORS = tuple(STATE)
STATE |= {"curvatures": "curvatures", "reach": "reaches", "remaining": "remainders"}
"""The kernels' name for each array of an accelerator."""

CURRENT = "all_weights", "all_means", "all_values", "all_factors"
PROPOSAL = "moved_weights", "moved_means", "moved_values", "moved_factors"


@cache
def _program(matrices: bool) -> Program:
    once = [acceleration.em_steps(matrices=matrices), acceleration.learn(), acceleration.propose(matrices=matrices)]
    return Program(Sizes(DOUBLE, d=1, K=1, tile=1), [], once)


class Accelerating:
    """See `core.small.Accelerating`."""

    def __init__(self, accelerator: Any, sizes: Array, like: Mixture, **rules: float) -> None:
        values, form, (K, d), n = like.covariance.values, like.covariance.scatter, like.means.shape[-2:], len(sizes)
        self._routine = routine = Routine(_program(form.matrices))
        n_covariances, memory = values.shape[form.axis], accelerator.moves.shape[-2]
        vector_size, self._shapes = K * (1 + d) + values.size // n, (like.means.shape, values.shape)
        width, pitch = accelerator.moves.shape[-1], round_up(vector_size, MOST_LANES)
        if accelerator.moves.size != n * memory * width or width not in (vector_size, pitch):
            raise ValueError("The state of the acceleration does not fit the mixture.")
        routine.set(n_problems=n, most_K=K, d=d, n_covariances=n_covariances, memory=memory, sizes=sizes, **rules)
        routine.set(covariance_size=values.size // (n * n_covariances), vector_size=pitch)
        state = {variable: getattr(accelerator, name) for name, variable in STATE.items()}
        for name in VECTORS if width < pitch else ():  # the accelerator keeps a view of each, without the padding
            given = getattr(accelerator, name)
            state[STATE[name]] = padded = np.zeros((*given.shape[:-1], pitch))
            setattr(accelerator, name, view := padded[..., :width])
            view[...] = given
        routine.set(**state)
        self._accepted, self._moved, self._gains = np.empty(n, np.int64), np.empty(n, np.int64), np.zeros(n)
        work = np.zeros((n + 1) * pitch + 2 * d * d + memory)
        routine.set(accepted=self._accepted, moved=self._moved, step_gains=self._gains, work=work)
        shapes = like.weights.shape, like.means.shape, values.shape, values.shape
        self._copies, self._proposal = list(map(np.empty, shapes)), list(map(np.empty, shapes))
        routine.set(**dict(zip(CURRENT + PROPOSAL, self._copies + self._proposal, strict=True)))
        self._current: Mixture | None = None
        kernels = acceleration.em_steps, acceleration.learn, acceleration.propose
        self._em_steps, self._learn, self._propose = map(routine.entry, kernels)

    def _values_of(self, mixture: Mixture) -> Array:
        if (mixture.means.shape, (values := mixture.covariance.values).shape) != self._shapes:
            raise ValueError("The state of the acceleration does not fit the mixture.")
        return values

    def _load(self, mixture: Mixture) -> None:
        """Copy in the current mixture, which on small arrays is quicker than lending them."""
        if mixture is not self._current:
            self._current, (weights, means, values, factors) = mixture, self._copies
            values[...], factors[...] = self._values_of(mixture), mixture.covariance.factors
            weights[...], means[...] = mixture.weights, mixture.means

    def learn(self, before: Mixture, after: Mixture, accepted: list[bool], n_learnt: int) -> Array:
        self._load(after)
        self._routine.set(other_weights=before.weights, other_means=before.means, other_values=self._values_of(before))
        self._accepted[:], self._routine.state.n_learnt = accepted, n_learnt
        self._em_steps()
        self._learn()
        return self._gains

    def propose(self, mixture: Mixture) -> tuple[Array, Mixture]:
        self._load(mixture)
        self._propose()
        weights, means, values, factors = self._proposal
        return self._moved, Mixture(weights, means, type(mixture.covariance)(values, factors))

"""The accelerators of a batch of small runs."""

from functools import cache
from typing import Any

import numpy as np

from ....core.mixture import Mixture
from ....core.rows import DOUBLE
from ....core.stats import Array
from ..kernels import acceleration
from ..kernels.variables import Sizes
from ..program import Program
from ..runner import Runner

STATE = {"step": "em_steps", "extra": "extras", "moves": "past_moves", "falls": "past_falls"}
STATE |= {"curvatures": "curvatures", "reach": "reaches", "remaining": "remainders"}
"""The kernels' name for each array of an accelerator."""


@cache
def _program(matrices: bool) -> Program:
    once = [acceleration.em_steps(matrices=matrices), acceleration.learn(), acceleration.propose(matrices=matrices)]
    return Program(Sizes(DOUBLE, d=1, K=1, tile=1), [], once)


class Accelerating:
    """See `core.small.Accelerating`."""

    def __init__(self, accelerator: Any, sizes: Array, like: Mixture, **rules: float) -> None:
        values, form, (K, d), n = like.covariance.values, like.covariance.scatter, like.means.shape[-2:], len(sizes)
        self._runner, self._shapes = Runner(_program(form.matrices)), (like.means.shape, values.shape)
        state, lend = self._runner.state, self._runner.lend
        state.n_problems, state.most_K, state.d, state.n_covariances = n, K, d, values.shape[form.axis]
        state.covariance_size, state.memory = values.size // (n * state.n_covariances), accelerator.moves.shape[-2]
        state.vector_size = K * (1 + d) + values.size // n
        if accelerator.moves.size != n * state.memory * state.vector_size:
            raise ValueError("The state of the acceleration does not fit the mixture.")
        for name, rule in rules.items():
            setattr(state, name, rule)
        for name, variable in STATE.items():
            lend(variable, getattr(accelerator, name))
        self._accepted, self._gains, self._moved = np.empty(n), np.empty(n), np.empty(n)
        for variable, array in (("accepted", self._accepted), ("step_gains", self._gains), ("moved", self._moved)):
            lend(variable, array)
        lend("sizes", sizes)
        lend("work", np.empty((n + 1) * state.vector_size + 2 * d * d + state.memory))

    def _lend(self, mixture: Mixture, other: Mixture) -> None:
        covariance, lend = mixture.covariance, self._runner.lend_input
        shapes = mixture.means.shape, covariance.factors.shape
        if not shapes == self._shapes == (other.means.shape, other.covariance.values.shape):
            raise ValueError("The state of the acceleration does not fit the mixture.")
        lend("all_weights", mixture.weights)
        lend("all_means", mixture.means)
        lend("all_values", covariance.values)
        lend("all_factors", covariance.factors)
        lend("other_weights", other.weights)
        lend("other_means", other.means)
        lend("other_values", other.covariance.values)

    def learn(self, before: Mixture, after: Mixture, accepted: list[bool], n_learnt: int) -> Array:
        self._lend(after, before)
        self._accepted[:], self._runner.state.n_learnt = accepted, n_learnt
        self._runner.once(acceleration.em_steps)
        self._runner.once(acceleration.learn)
        return self._gains

    def propose(self, mixture: Mixture) -> tuple[Array, Mixture]:
        covariance = type(mixture.covariance)(mixture.covariance.values.copy())
        self._lend(mixture, moved := Mixture(mixture.weights.copy(), mixture.means.copy(), covariance))
        self._runner.once(acceleration.propose)
        return self._moved > 0, moved

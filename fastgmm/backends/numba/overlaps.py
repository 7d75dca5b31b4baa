"""How much each pair of components overlaps."""

from functools import cache

import numpy as np

from ...core.rows import DOUBLE
from ...core.stats import Array
from .kernels import overlaps
from .kernels.variables import Sizes
from .program import Program
from .runner import Runner
from .simd.target import WIDE


@cache
def _program() -> Program:
    return Program(Sizes(DOUBLE, d=1, K=1, tile=1), [], [overlaps.pair_entropies()])


def pair_entropies(resp: Array, weights: Array, least: float) -> Array:
    """The entropy with which the rows are divided between each pair of components."""
    runner, (n, K) = Runner(_program()), resp.shape
    runner.state.n, runner.state.K, runner.state.least_resp = n, K, least
    runner.lend_input("all_resp", resp)
    runner.lend_input("resp_weights", weights.reshape(n))
    runner.lend("work", np.ones(4 * (K + WIDE)))
    runner.lend("found_entropies", lower := np.zeros((K, K)))
    runner.once(overlaps.pair_entropies, release_gil=True)
    return lower + lower.T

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


def pair_entropies(resp: Array, weights: Array, least: float, lower: Array) -> None:
    """Add the entropy with which the rows are divided between each pair of components."""
    runner, (n, K) = Runner(_program()), resp.shape
    if (lower.shape, lower.dtype, lower.flags.c_contiguous) != ((K, K), DOUBLE, True):
        raise ValueError(f"The entropies of {K} components need a contiguous square of float64.")
    runner.state.n, runner.state.K, runner.state.least_resp = n, K, least
    runner.lend_input("all_resp", resp)
    runner.lend_input("resp_weights", weights.reshape(n))
    runner.lend("work", np.ones(4 * (K + WIDE)))
    runner.lend("found_entropies", lower)
    runner.once(overlaps.pair_entropies, release_gil=True)

"""The E-steps of a batch of small problems: the kernels of an ordinary pass, run for each problem by one more."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ....core.batches import PADDING
from ....core.covariance import Covariance
from ....core.mixture import Components
from ....core.rows import DOUBLE, Rows
from ....core.stats import Array, ClusterStats, Summary
from .. import estep
from ..densities import DENSITIES
from ..kernels import density
from ..kernels.batches import each_problem
from ..kernels.totals import unpack
from ..kernels.variables import round_up
from ..program import Program
from ..runner import Runner
from .routines import locate


@lru_cache(maxsize=256)
def _runner(thread: int, form: type[Covariance], d: int, K: int, hard: bool) -> Runner:
    """Return a thread's runner for mixtures of up to ``K`` components. It takes the careful route."""
    program = estep.program_for(DOUBLE, DENSITIES[form].complete, d, K, form.scatter, False, hard, False, ())
    once = [density.prepare(), unpack(), each_problem()]
    program = Program(program.sizes, program.steps, once, padding_weight=PADDING, **program.numbers)
    runner, own = Runner(program), program.once[each_problem]
    runner.keep_block_memory()
    state = runner.state
    state.to_prepare, state.to_unpack = program.once[density.prepare] - own, program.once[unpack] - own
    state.to_driver, state.totals_size = program.driver - own, program.totals_size
    if form.scatter.matrices:
        state.factor_step, state.term_step, state.output_step = 0 if form.scatter.pooled else d * d, d, 1
    return runner


@dataclass
class Passes:
    """See `core.small.Passes`."""

    rows: Sequence[Rows]  # which keep the addresses in ``problems`` valid
    problems: Array
    weights: Array
    sizes: Array
    form: type[Covariance]
    hard: bool

    def __call__(self, components: Components, ridges: Array) -> tuple[Summary, list[int]]:
        means, factors, scatter = components.means, components.covariance.factors, self.form.scatter
        (K, d), batch, n = means.shape[-2:], means.shape[:-2], len(self.sizes)
        n_covariances, width = 1 if scatter.pooled else K, self.rows[0].X.shape[1]
        size = d * d if scatter.matrices else factors.shape[-1]
        if (means.size, factors.size, ridges.size, d) != (n * K * d, n * n_covariances * size, n * d, width):
            raise ValueError(f"X has {width} features, but the model has means of shape {means.shape}.")
        tallies, counts, found_means = np.empty((3, *batch)), np.empty((*batch, K)), np.empty(means.shape)
        squares = np.zeros((*batch, *scatter.shape(K, d)))
        capacity = 3 if K <= 3 else round_up(K, 12)  # so that few programs are planned; 1 would count as pooled
        runner = _runner(threading.get_ident(), self.form, d, capacity, self.hard)
        state, lend = runner.state, runner.lend
        state.n_problems, state.most_K, state.n_covariances, state.covariance_size = n, K, n_covariances, size
        lend("problems", self.problems)
        lend("sizes", self.sizes)
        runner.lend_input("all_log_weights", components.log_weights)
        runner.lend_input("all_means", means)
        runner.lend_input("all_factors", factors)
        runner.lend_input("all_ridges", ridges)
        lend("found_tallies", tallies)
        lend("found_counts", counts)
        lend("found_means", found_means)
        lend("found_scatter", squares)
        runner.once(each_problem, release_gil=True)
        stats = ClusterStats.centred(counts, found_means, squares, scatter)
        weight = self.weights if batch else self.weights[0]
        return Summary(weight, tallies[0], tallies[1], stats), tallies[2].ravel().nonzero()[0].tolist()

    def part(self, which: Array) -> Passes:
        return Passes(self.rows, self.problems[which], self.weights[which], self.sizes[which], self.form, self.hard)


def passes(rows: Sequence[Rows], sizes: Array, form: type[Covariance], hard: bool = False) -> Passes:
    """Prepare the E-steps of a batch."""
    return Passes(rows, locate(rows), np.array([each.weight for each in rows]), sizes, form, hard)

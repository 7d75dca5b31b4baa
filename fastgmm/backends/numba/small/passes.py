"""The E-steps of a batch of small problems: the kernels of an ordinary pass, run for each problem by one more."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ....core.batches import PADDING
from ....core.covariance import Covariance
from ....core.mixture import Mixture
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
from .routines import Routine, locate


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


class Passes:
    """See `core.small.Passes`."""

    def __init__(
        self,
        rows: Sequence[Rows],
        sizes: Array,
        like: Mixture,
        ridges: Array,
        hard: bool = False,
        blurred: bool = False,
    ) -> None:
        form, shape, factors = type(like.covariance), like.means.shape, like.covariance.factors
        (K, d), batch, n, self._form = shape[-2:], shape[:-2], len(rows), form.scatter
        n_covariances, width = 1 if self._form.pooled else K, rows[0].X.shape[1]
        size = d * d if self._form.matrices else factors.shape[-1]
        if (like.means.size, factors.size, ridges.size, d) != (n * K * d, n * n_covariances * size, n * d, width):
            raise ValueError(f"X has {width} features, but the model has means of shape {shape}.")
        self._rows, self._shapes = rows, (shape, factors.shape)  # the rows must stay alive
        self._sizes = sizes
        self._weight = np.array([each.weight for each in rows]) if batch else rows[0].weight
        self._tallies, self._counts, self._means = np.zeros((3, *batch)), np.empty(shape[:-1]), np.empty(shape)
        self._scatter = np.empty((*batch, *self._form.shape(K, d)))
        capacity = 3 if K <= 3 else round_up(K, 12)  # so that few programs are planned; 1 would count as pooled
        self._runner = _runner(threading.get_ident(), form, d, capacity, hard)  # its memory serves each problem in turn
        self._routine = routine = Routine(self._runner.program, self._runner.state)
        routine.set(n_problems=n, most_K=K, n_covariances=n_covariances, covariance_size=size, blurred=blurred)
        routine.set(problems=locate(rows), sizes=sizes, all_ridges=ridges, found_tallies=self._tallies)
        routine.set(found_counts=self._counts, found_means=self._means, found_scatter=self._scatter)
        self._run = routine.entry(each_problem, release_gil=True)

    def __call__(self, mixture: Mixture) -> tuple[Summary, list[int]]:
        means, factors = mixture.means, mixture.covariance.factors
        if (means.shape, factors.shape) != self._shapes:
            raise ValueError(f"A mixture has means of shape {means.shape}, not {self._shapes[0]}.")
        self._routine.set(all_weights=mixture.weights, all_means=means, all_factors=factors)
        self._run()
        tallies = self._tallies
        stats = ClusterStats.centred(self._counts, self._means.copy(), self._scatter, self._form)
        spoilt = np.flatnonzero(tallies[2] * self._sizes).tolist() if self._routine.state.n_spoilt else []
        return Summary(self._weight, tallies[0], tallies[1], stats), spoilt

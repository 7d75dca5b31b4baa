"""The E-steps of a batch of small problems: one kernel for a few columns, and else those of an ordinary pass."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ....core.arithmetic import lowest
from ....core.backend import FLOOR
from ....core.batches import PADDING
from ....core.covariance import Covariance
from ....core.mixture import Mixture
from ....core.rows import DOUBLE, Rows
from ....core.stats import Array, ClusterStats, Summary
from .. import estep
from ..densities import DENSITIES, NARROW
from ..kernels import density
from ..kernels.batches import each_problem, keep_scores, pad
from ..kernels.narrow_batches import narrow_passes, work_size
from ..kernels.totals import unpack
from ..kernels.variables import round_up
from ..program import Program, program_of
from ..runner import Runner, aligned
from .routines import Routine, locate


@lru_cache(maxsize=256)
def _runner(thread: int, form: type[Covariance], d: int, K: int, hard: bool, scored: bool) -> Runner:
    """Return a thread's runner for mixtures of up to ``K`` components. It takes the careful route."""
    extra = (keep_scores(),) if scored else ()
    program = estep.program_for(DOUBLE, DENSITIES[form].complete, d, K, form.scatter, False, hard, False, extra)
    once = [density.prepare(), unpack(), each_problem()]
    program = Program(program.sizes, program.steps, once, **program.numbers)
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
        scores: Array | None = None,
    ) -> None:
        form, shape, factors = type(like.covariance), like.means.shape, like.covariance.factors
        (K, d), batch, n = shape[-2:], shape[:-2], len(rows)
        n_covariances, width = 1 if form.scatter.pooled else K, rows[0].X.shape[1]
        size = d * d if form.scatter.matrices else factors.shape[-1]
        if (like.means.size, factors.size, ridges.size, d) != (n * K * d, n * n_covariances * size, n * d, width):
            raise ValueError(f"X has {width} features, but the model has means of shape {shape}.")
        self._rows, self._shapes = rows, (shape, factors.shape)  # the rows must stay alive
        self._sizes = sizes
        self._tallies = tallies = np.zeros((3, *batch))
        counts, means, scatter = np.empty(shape[:-1]), np.empty(shape), np.empty((*batch, *form.scatter.shape(K, d)))
        weight = np.array([each.weight for each in rows]) if batch else rows[0].weight
        stats = ClusterStats.centred(counts, means, scatter, form.scatter)
        self._summary = Summary(weight, tallies[0, ...], tallies[1, ...], stats)
        if d <= NARROW:
            kernel, routine = narrow_passes, Routine(program_of(narrow_passes, d=d))
            routine.set(hard=hard, scored=scores is not None, pooled=form.scatter.pooled, floor=FLOOR)
            routine.set(side=d if form.scatter.matrices else 1, work=aligned(work_size(d, K)))
        else:
            capacity = 3 if K <= 3 else round_up(K, 12)  # so that few programs are planned; 1 would count as pooled
            # The runner's memory serves each problem in turn.
            self._runner = _runner(threading.get_ident(), form, d, capacity, hard, scores is not None)
            kernel, routine = each_problem, Routine(self._runner.program, self._runner.state)
        self._routine = routine
        routine.set(n_problems=n, most_K=K, n_covariances=n_covariances, covariance_size=size, blurred=blurred)
        routine.set(problems=locate(rows), sizes=sizes, all_ridges=ridges, found_tallies=self._tallies)
        routine.set(found_counts=counts, found_means=means, found_scatter=scatter)
        if scores is not None:
            if scores.size != sum(map(len, rows)):
                raise ValueError("There must be room for the score of each row.")
            routine.set(found_scores=scores)
        self._steps = [routine.entry(kernel, release_gil=True)]
        if lowest(sizes) < K:
            self._padding = padding = Routine(program_of(pad))
            padding.set(n_problems=n, sizes=sizes, most_K=K, d=d, padding_weight=PADDING)
            padding.set(covariance_size=0 if form.scatter.pooled else scatter.size // (n * K))
            padding.set(found_counts=counts, found_means=means, found_scatter=scatter)
            self._steps.append(padding.entry(pad))

    def __call__(self, mixture: Mixture) -> tuple[Summary, list[int]]:
        means, factors = mixture.means, mixture.covariance.factors
        if (means.shape, factors.shape) != self._shapes:
            raise ValueError(f"A mixture has means of shape {means.shape}, not {self._shapes[0]}.")
        self._routine.set(all_weights=mixture.weights, all_means=means, all_factors=factors)
        for step in self._steps:
            step()
        spoilt = np.flatnonzero(self._tallies[2] * self._sizes).tolist() if self._routine.state.n_spoilt else []
        return self._summary, spoilt

"""Kernels that serve a whole batch of small problems in one call, where Python would cost more than the arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from struct import Struct
from threading import get_ident

import numpy as np

from ...core.arithmetic import all_finite
from ...core.backend import BRIEF, Metric
from ...core.batches import PADDING
from ...core.covariance import Covariance
from ...core.mixture import Components
from ...core.rows import DOUBLE, Rows, raise_overflow
from ...core.scatter import Scatter
from ...core.stats import Array, ClusterStats, Summary
from .. import costs
from ..host.kmeans import ROUGH_ROUNDS, ROUGH_TOLERANCE
from . import estep
from .assembly import model_program
from .densities import DENSITIES
from .evaluation import STEPS
from .kernels import density
from .kernels.batches import each_problem
from .kernels.moments import unpack
from .kernels.partitions import partition, work_size
from .kernels.variables import round_up
from .program import Program, Routine, Runner, address, aligned, routine_of
from .routes import UNDERFLOWS

MOST_COLUMNS = 16
"""Wider rows are partitioned by the kernels of k-means, however few they are."""

_ENTRY = Struct("=QqQ")


def _locate(batch: Sequence[Rows | None]) -> Array:
    """Return the table that `kernels.batches.problems` describes. It is valid as long as the rows live."""
    entries = dict.fromkeys(batch, _ENTRY.pack(0, 0, 0))
    for rows in entries:
        if rows is not None:
            X, weights = rows.doubles
            entries[rows] = _ENTRY.pack(address(X), len(X), 0 if weights is None else address(weights))
    return np.frombuffer(b"".join(map(entries.__getitem__, batch)), np.int64).reshape(-1, 3)


@lru_cache(maxsize=256)
def _most_rows(n_features: int, n_components: int, matrices: bool) -> float:
    return BRIEF / costs.em(n_features, n_components, matrices) - n_features


def is_small(rows: Rows, n_components: int, matrices: bool) -> bool:
    """Whether a pass is brief, clearing its totals included, and the rows have nothing but weights beside them."""
    n, d = rows.X.shape
    return rows.is_plain and n <= _most_rows(d, n_components, matrices)


# ---------------------------------------------------------------- passes


@lru_cache(maxsize=256)
def _runner(thread: int, form: type[Covariance], d: int, K: int, scatter: Scatter | None, hard: bool) -> Runner:
    """Return a thread's runner for mixtures of up to ``K`` components. It takes the careful route.

    With no ``scatter`` to gather, it finds the likeliest component and the score of each row.
    """
    densities = DENSITIES[form].complete
    if scatter:
        program, last = estep.program_for(DOUBLE, densities, d, K, scatter, False, hard, False, ()), [unpack()]
    else:
        program, last = model_program(DOUBLE, densities, d, K, STEPS["best"], None, floor=UNDERFLOWS[8]), []
    program = Program(program.sizes, program.steps, [density.prepare(), *last, each_problem()], **program.numbers)
    runner, own = Runner(program), program.once[each_problem]
    runner.keep_block_memory()
    state = runner.state
    state.to_prepare, state.to_unpack = program.once[density.prepare] - own, program.once.get(unpack, own) - own
    state.to_driver = program.driver - own
    state.padding_weight = PADDING
    if form.scatter.matrices:
        state.factor_step = 0 if form.scatter.pooled else d * d
    return runner


def _for_problems(
    rows: Sequence[Rows | None], like: Components, scatter: Scatter | None, hard: bool, ridges: Array, tallies: Array
) -> Routine:
    """Return `each_problem` for some ``rows``, which must stay alive, and for components ``like`` these."""
    (n, K, d), factors = like.means.shape, like.covariance.factors
    if any(each.X.shape[1] != d for each in set(rows) if each is not None) or (n, d) != ridges.shape or n != len(rows):
        raise ValueError(f"The rows do not fit models whose means have the shape {like.means.shape}.")
    capacity = 3 if K <= 3 else round_up(K, 12)  # so that few programs are assembled; 1 would count as pooled
    runner = _runner(get_ident(), type(like.covariance), d, capacity, scatter, hard)  # its memory serves each in turn
    routine = Routine(each_problem, runner, release_gil=True)
    routine.set(n_problems=n, most_K=K, n_covariances=factors.shape[1], covariance_size=factors[0, 0].size)
    routine.lend(problems=_locate(rows), all_ridges=ridges, found_tallies=tallies)
    return routine


def likeliest(rows: Sequence[Rows | None], components: Components, sizes: Array) -> list[Array | None]:
    """See `core.backend.Passes.likeliest`. It serves those of the ``rows`` that are given, unless their pass fails."""
    lengths, tallies = [0 if each is None else len(each.X) for each in rows], np.zeros((3, len(rows)))
    routine = _for_problems(rows, components, None, False, np.zeros(components.means.shape[::2]), tallies)
    answers, labels, scores = np.empty((sum(lengths), 2)), np.empty(max(lengths), np.int64), np.empty(max(lengths))
    routine.state.output = address(scores)
    routine.lend(found_best=answers, labels=labels)
    routine.run_on(
        sizes=sizes * np.sign(lengths),
        all_log_weights=components.log_weights,
        all_means=components.means,
        all_factors=components.covariance.factors,
    )
    each = zip(accumulate(lengths), lengths, tallies[2].tolist(), strict=True)
    return [answers[end - length : end] if length and not failed else None for end, length, failed in each]


class SmallPasses:
    """The E-steps of those of a batch of runs whose ``rows`` are given, by the kernels of an ordinary pass."""

    def __init__(
        self, rows: Sequence[Rows | None], like: Components, scatter: Scatter, hard: bool, ridges: Array
    ) -> None:
        (n, K, d), self._rows, self._form = like.means.shape, rows, scatter
        self._shapes, self._tallies = (like.means.shape, like.covariance.factors.shape), np.zeros((3, n))
        self._routine = _for_problems(rows, like, scatter, hard, ridges, self._tallies)
        self._weights = np.array([0.0 if each is None else each.weight for each in rows])
        self._found = np.zeros((n, K)), np.zeros((n, K, d)), np.zeros((n, *scatter.shape(K, d)))
        self._routine.lend(found_counts=self._found[0], found_means=self._found[1], found_scatter=self._found[2])

    def __call__(self, components: Components, sizes: Array) -> tuple[Summary, list[int]]:
        """Return the summaries, and the runs whose pass failed. One whose size is 0 gets its last summary again."""
        means, factors = components.means, components.covariance.factors
        if (means.shape, factors.shape) != self._shapes:
            raise ValueError(f"A batch has means of shape {means.shape}, not {self._shapes[0]}.")
        self._routine.lend(sizes=sizes, all_log_weights=components.log_weights, all_means=means, all_factors=factors)
        self._routine.run()
        (counts, found_means, scatter), tallies = self._found, self._tallies.copy()
        stats = ClusterStats.centred(
            counts.copy(), found_means.copy(), scatter.copy(), self._form, np.zeros(len(sizes))
        )
        failed = np.flatnonzero(tallies[2] * sizes).tolist() if self._routine.state.n_failed else []
        return Summary(self._weights, tallies[0], tallies[1], stats), failed

    def put(self, run: int, summary: Summary, into: Summary) -> None:
        """Write a run's ``summary``, which is a batch of one that was made another way, ``into`` the batch."""
        assert summary.stats is not None and into.stats is not None
        self._weights[run] = summary.weight[0]
        into.log_likelihood[run], into.entropy[run] = self._tallies[:2, run] = (
            summary.log_likelihood[0],
            summary.entropy[0],
        )
        for kept, returned, found in zip(self._found, into.stats.parts, summary.stats.parts, strict=False):
            kept[run] = returned[run] = found[0]


def partitions(rows: Rows, metrics: Sequence[Metric], K: int, draws: Array, scatter: Scatter) -> list[ClusterStats]:
    """See `core.backend.LoadedRows.partitions`. Every row must have a positive weight."""
    n, d, routine = len(metrics), rows.n_features, routine_of(get_ident(), partition, release_gil=True)
    counts, means, squares = np.zeros((n, K)), np.zeros((n, K, d)), np.zeros((n, K, d, d))
    origins, transforms = np.zeros((n, d)), np.zeros((n, d, d))
    diagonals = transforms.reshape(n, -1)[:, :: d + 1]
    for i, (origin, transform, _) in enumerate(metrics):
        if transform.ndim == 2:
            origins[i], transforms[i] = origin, transform
        else:  # Scaling needs no origin, and one that a fill value has drawn far away would round the rows together.
            diagonals[i] = transform
    routine.set(n_problems=n, K=K, d=d, n_trials=(draws.shape[1] - 1) // max(K - 1, 1), n_rounds=ROUGH_ROUNDS)
    routine.run_on(
        problems=_locate([rows] * n),
        origins=origins,
        transforms=transforms,
        tolerances=np.array([ROUGH_TOLERANCE * metric.variance for metric in metrics]),
        draws=draws,
        work=aligned(work_size(len(rows), d, K), np.zeros),
        found_counts=counts,
        found_means=means,
        found_scatter=squares,
    )
    if not all_finite(squares):
        rows.check_finite()
        raise_overflow()
    each = zip(counts, means, scatter.from_full(squares), strict=True)
    return [ClusterStats.centred(own_counts, own_means, own, scatter) for own_counts, own_means, own in each]

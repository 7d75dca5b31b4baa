"""Kernels that serve a whole batch of small problems in one call, where Python would cost more than the arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from struct import Struct
from threading import get_ident

import numpy as np

from ...core.algebra import MEMORY, RADIUS, STRETCH, Algebra, History, Learn
from ...core.arithmetic import all_finite
from ...core.backend import BRIEF, Metric
from ...core.batches import PADDING
from ...core.covariance import Covariance, SingularCovariance, Spherical
from ...core.mixture import Components, Mixture
from ...core.rows import DOUBLE, Rows, raise_overflow
from ...core.scatter import RELATIVE_FLOOR, Scatter
from ...core.stats import Array, ClusterStats, Summary
from .. import costs
from ..host.kmeans import ROUGH_ROUNDS, ROUGH_TOLERANCE
from . import estep
from .assembly import model_program
from .densities import DENSITIES
from .evaluation import STEPS
from .kernels import acceleration, density, equal_rows, matrices
from .kernels.batches import each_problem
from .kernels.declaration import Kernel
from .kernels.moments import unpack
from .kernels.partitions import partition, work_size
from .kernels.variables import round_up
from .program import Program, Routine, Runner, address, aligned, program_of
from .routes import UNDERFLOWS
from .simd import target

MOST_COLUMNS = 16
"""Wider matrices are better left to LAPACK and BLAS."""

_ENTRY = Struct("=QqQ")


@lru_cache(maxsize=256)
def _routine(thread: int, kernel: Kernel, **constants: int) -> Routine:
    return Routine(kernel, program_of(kernel, **constants))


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
    n, d, routine = len(metrics), rows.n_features, _routine(get_ident(), partition)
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


# ---------------------------------------------------------------- the arithmetic between passes


def _is_wide(mixture: Mixture) -> bool:
    return mixture.covariance.scatter.matrices and mixture.means.shape[-1] > MOST_COLUMNS


def _for_mixtures(kernel: Kernel, mixture: Mixture, sizes: Array) -> tuple[Routine, tuple[int, int]]:
    """Return a routine that has been given a batch of mixtures, and the shape of their steps."""
    (n, K, d), covariance = mixture.means.shape, mixture.covariance
    values, routine = covariance.values, _routine(get_ident(), kernel, matrices=covariance.scatter.matrices)
    state, size = routine.state, values[0, 0].size
    state.n_problems, state.most_K, state.d, state.n_covariances = n, K, d, values.shape[1]
    state.covariance_size, state.change_size = size, (size + d) // 2 if covariance.scatter.matrices else size
    state.vector_size = K * (1 + d) + values.shape[1] * state.change_size
    routine.lend(
        sizes=sizes,
        all_weights=mixture.weights,
        all_means=mixture.means,
        all_values=values,
        all_factors=covariance.factors,
        work=np.empty(2 * state.covariance_size + 2 * d),
    )
    return routine, (n, state.vector_size)


class CompiledAlgebra(Algebra):
    """See `core.algebra.Algebra`."""

    def factorised(self, form: type[Covariance], values: Array) -> Covariance:
        if not form.scatter.matrices or (d := values.shape[-1]) > MOST_COLUMNS:
            return super().factorised(form, values)
        routine, factors = _routine(get_ident(), matrices.precision_factors), np.empty(values.shape)
        routine.state.n, routine.state.d = values.size // d**2, d
        routine.run_on(given_matrices=values, found_matrices=factors)
        if routine.state.n_singular:
            raise SingularCovariance
        return form(values, factors)

    def estimated(self, form: type[Covariance], scatter: Array, counts: Array, ridge: Array) -> Covariance:
        d, has_matrices = ridge.shape[-1], form.scatter.matrices
        if has_matrices and d > MOST_COLUMNS:
            return super().estimated(form, scatter, counts, ridge)
        if scatter.shape != counts.shape + (d,) * (1 + has_matrices) or ridge.shape[:-1] != counts.shape[:-1]:
            raise ValueError("The scatters, the counts and the ridges do not fit together.")
        shape = (*counts.shape, 1) if form is Spherical else scatter.shape
        values, factors = np.empty(shape), np.empty(shape)
        state = (routine := _routine(get_ident(), matrices.covariances, matrices=has_matrices)).state
        state.n, state.n_covariances = counts.size, counts.shape[-1]
        state.covariance_size, state.d = values.size // counts.size, d
        state.least_ridge = RELATIVE_FLOOR * d if ridge.item(0) else 0
        routine.run_on(
            given_matrices=scatter, given_counts=counts, all_ridges=ridge, found_values=values, found_matrices=factors
        )
        if state.n_singular:
            raise SingularCovariance
        return form(values, factors)

    def checksum(self, words: Array) -> int:
        routine = _routine(get_ident(), equal_rows.checksum)
        routine.state.n = len(words)
        routine.run_on(words=words)
        return routine.state.words_checksum

    def eigh(self, values: Array) -> tuple[Array, Array]:
        if (d := values.shape[-1]) > MOST_COLUMNS:
            return super().eigh(values)
        spreads, axes = np.full(values.shape[:-1], np.nan), np.full(values.shape, np.nan)
        routine, work = _routine(get_ident(), matrices.jacobi), np.empty(2 * d * d * target.WIDE * target.STRIP)
        routine.state.n, routine.state.d = values.size // d**2, d
        routine.run_on(given_matrices=values, eigenvalues=spreads, found_matrices=axes, work=work)
        return spreads, axes

    def step(self, before: Mixture, after: Mixture, sizes: Array) -> Array:
        if _is_wide(after):
            return super().step(before, after, sizes)
        if before.covariance.factors.shape != after.covariance.factors.shape or before.means.shape != after.means.shape:
            raise ValueError("A step needs two mixtures of one shape.")
        routine, shape = _for_mixtures(acceleration.em_steps, after, sizes)
        steps, factors = np.zeros(shape), before.covariance.factors
        routine.run_on(other_weights=before.weights, other_means=before.means, other_factors=factors, new_steps=steps)
        return steps

    def displaced(self, mixture: Mixture, extra: Array, sizes: Array) -> Mixture:
        if _is_wide(mixture):
            return super().displaced(mixture, extra, sizes)
        routine, shape = _for_mixtures(acceleration.displace, mixture, sizes)
        if extra.shape != shape or not extra.flags.c_contiguous:
            raise ValueError("The state of the acceleration does not fit the mixture.")
        weights, means = np.empty(mixture.weights.shape), np.empty(mixture.means.shape)
        values, factors = np.empty((2, *mixture.covariance.factors.shape))
        routine.state.radius = RADIUS
        routine.run_on(
            extras=extra, moved_weights=weights, moved_means=means, moved_values=values, moved_factors=factors
        )
        return Mixture(weights, means, type(mixture.covariance)(values, factors))

    def lbfgs(self, past: History, sizes: Array, most_gain: float) -> Learn:
        (n, size), routine = past.step.shape, Routine(acceleration.learn, program_of(acceleration.learn))
        shapes = [(n, size)] * 2 + [(n, MEMORY, size)] * 2 + [(n, MEMORY), (n,), (n,)]
        if [(part.shape, part.dtype, part.flags.c_contiguous) for part in past.parts] != [
            (s, DOUBLE, True) for s in shapes
        ]:
            raise ValueError("The state of the acceleration is inconsistent.")
        gains, were_accepted = np.zeros(n), np.zeros(n, np.int64)
        routine.set(n_problems=n, vector_size=size, memory=MEMORY, untaught_step=STRETCH, most_gain=most_gain)
        routine.lend(em_steps=past.step, extras=past.extra, past_moves=past.moves, past_falls=past.falls)
        routine.lend(curvatures=past.curvatures, reaches=past.reach, remainders=past.remaining, sizes=sizes)
        routine.lend(accepted=were_accepted, step_gains=gains, work=np.empty(size + MEMORY))

        def learn(steps: Array, accepted: Array) -> Array:
            if steps.shape != (n, size):
                raise ValueError("The state of the acceleration does not fit the mixture.")
            were_accepted[:], routine.state.n_learnt = accepted, past.n_learnt
            routine.lend(new_steps=steps)
            routine.run()
            past.n_learnt += 1
            return gains

        return learn

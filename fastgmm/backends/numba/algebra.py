"""The arithmetic between two passes, by kernels: factorisations, whitened steps and L-BFGS."""

from __future__ import annotations

from threading import get_ident

import numpy as np

from ...core.algebra import MEMORY, RADIUS, STRETCH, Algebra, History, Learn
from ...core.covariance import Covariance, SingularCovariance, Spherical
from ...core.mixture import Mixture
from ...core.rows import DOUBLE
from ...core.scatter import RELATIVE_FLOOR
from ...core.stats import Array
from .kernels import acceleration, equal_rows, matrices, ties
from .kernels.declaration import Kernel
from .kernels.matrices import WIDEST
from .program import Routine, program_of, routine_of
from .simd import target

MOST_ROTATED = 16
"""Wider matrices have their eigenvectors found by LAPACK."""

QUICK = 16
"""A kernel on matrices of up to this many columns keeps the GIL, since to hand that over would take longer."""


def _on_matrices(kernel: Kernel, d: int, **constants: int) -> Routine:
    return routine_of(get_ident(), kernel, d > QUICK, **constants)


def _is_wide(mixture: Mixture) -> bool:
    return mixture.covariance.scatter.matrices and mixture.means.shape[-1] > WIDEST


def _for_mixtures(kernel: Kernel, mixture: Mixture, sizes: Array) -> tuple[Routine, tuple[int, int]]:
    """Return a routine that has been given a batch of mixtures, and the shape of their steps."""
    (n, K, d), covariance = mixture.means.shape, mixture.covariance
    values, routine = covariance.values, _on_matrices(kernel, d, matrices=covariance.scatter.matrices)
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
        work=np.empty(2 * d),
    )
    return routine, (n, state.vector_size)


class CompiledAlgebra(Algebra):
    """See `core.algebra.Algebra`."""

    def factorised(self, form: type[Covariance], values: Array) -> Covariance:
        if not form.scatter.matrices or (d := values.shape[-1]) > WIDEST:
            return super().factorised(form, values)
        routine, factors = _on_matrices(matrices.precision_factors, d), np.empty(values.shape)
        routine.state.n, routine.state.d = values.size // d**2, d
        routine.run_on(given_matrices=values, found_matrices=factors)
        if routine.state.n_singular:
            raise SingularCovariance
        return form(values, factors)

    def estimated(self, form: type[Covariance], scatter: Array, counts: Array, ridge: Array) -> Covariance:
        d, has_matrices = ridge.shape[-1], form.scatter.matrices
        if has_matrices and d > WIDEST:
            return super().estimated(form, scatter, counts, ridge)
        if scatter.shape != counts.shape + (d,) * (1 + has_matrices) or ridge.shape[:-1] != counts.shape[:-1]:
            raise ValueError("The scatters, the counts and the ridges do not fit together.")
        shape = (*counts.shape, 1) if form is Spherical else scatter.shape
        values, factors = np.empty(shape), np.empty(shape)
        state = (routine := _on_matrices(matrices.covariances, d, matrices=has_matrices)).state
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
        routine = routine_of(get_ident(), equal_rows.checksum)
        routine.state.n = len(words)
        routine.run_on(words=words)
        return routine.state.words_checksum

    def steps_of_ties(
        self, columns: Array, rises: Array, sizes: Array, weights: Array | None
    ) -> tuple[Array, Array, Array]:
        (m, n), routine = columns.shape, routine_of(get_ident(), ties.steps_of_ties)
        if rises.shape != (m, n - 1) or sizes.shape != (m,) or (weights is not None and weights.shape != (m, n)):
            raise ValueError("The columns, their rises and their weights do not fit together.")
        n_tied, (values, steps) = np.empty(m, np.int64), np.empty((2, m * n))
        routine.set(n_problems=m, n=n, weight_step=weights is not None)
        routine.lend(sorted_columns=columns, sorted_weights=np.ones(1) if weights is None else weights)
        routine.run_on(
            rises=rises, sizes=sizes, work=np.empty(2 * n + 1), n_tied=n_tied, tied_values=values, tied_steps=steps
        )
        return n_tied, values[: (total := n_tied.sum())], steps[:total]

    def eigh(self, values: Array) -> tuple[Array, Array]:
        if (d := values.shape[-1]) > MOST_ROTATED:
            return super().eigh(values)
        spreads, axes = np.full(values.shape[:-1], np.nan), np.full(values.shape, np.nan)
        routine, work = routine_of(get_ident(), matrices.jacobi), np.empty(2 * d * d * target.WIDE * target.STRIP)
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

    def displaced(self, mixture: Mixture, extra: Array, sizes: Array, with_values: bool = True) -> Mixture:
        if _is_wide(mixture):
            return super().displaced(mixture, extra, sizes)
        routine, shape = _for_mixtures(acceleration.displace, mixture, sizes)
        if extra.shape != shape or not extra.flags.c_contiguous:
            raise ValueError("The state of the acceleration does not fit the mixture.")
        weights, means = np.empty(mixture.weights.shape), np.empty(mixture.means.shape)
        values, factors = np.empty((2, *mixture.covariance.factors.shape))
        routine.state.radius, routine.state.with_values = RADIUS, with_values
        routine.run_on(
            extras=extra, moved_weights=weights, moved_means=means, moved_values=values, moved_factors=factors
        )
        has_values = with_values or not mixture.covariance.scatter.matrices
        return Mixture(weights, means, type(mixture.covariance)(values if has_values else None, factors))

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


ALGEBRA = CompiledAlgebra()

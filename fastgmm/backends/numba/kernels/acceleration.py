"""Kernels for whitened steps and L-BFGS, on a batch of runs. `core.algebra` explains them, and is their reference.

A step has ``vector_size`` numbers. Those of padding components are left as they are, which is zero.
"""

import math
from typing import Any

from ..simd.language import advance, larger, shared, short_loops, smaller
from . import batches  # noqa: F401 (it defines the variables of a batch)
from .declaration import Body, State, Variable, define, kernel
from .matrices import blend, clear, divide, dot, eliminate, invert, pad, padded, unpad

TINY, ROOT_HALF = 1e-300, math.sqrt(0.5)

ARRAY, NUMBER, COUNT = Variable("borrowed", "float64"), Variable("number", "float64"), Variable("number", "int64")

define(
    **dict.fromkeys(["all_weights", "all_values", "new_steps", "other_weights", "other_means", "other_factors"], ARRAY),
    **dict.fromkeys(["moved_weights", "moved_means", "moved_values", "moved_factors"], ARRAY),
    **dict.fromkeys(["em_steps", "extras", "past_moves", "past_falls", "curvatures", "reaches", "remainders"], ARRAY),
    accepted=Variable("borrowed", "int64"),  # 1 or 0 for each run
    step_gains=ARRAY,
    vector_size=COUNT,
    change_size=COUNT,  # the numbers in a step for one covariance: of a matrix, only those of its upper triangle
    memory=COUNT,
    n_learnt=COUNT,  # the moves so far
    untaught_step=NUMBER,
    most_gain=NUMBER,  # a run whose EM step gains this much makes a plain pass next
    radius=NUMBER,
    with_values=COUNT,  # 0 if only the factors of moved matrices are wanted
)

MIXTURES = (
    "n_problems sizes most_K n_covariances covariance_size change_size d vector_size "
    "all_weights all_means all_values all_factors"
)


@kernel(reads=f"{MIXTURES} other_weights other_means other_factors", writes="work matrix_work new_steps")
def em_steps(matrices: bool) -> Body:
    """Write the whitened step from each of the ``other`` mixtures to its successor."""

    def body(s: State) -> None:
        short_loops()
        d, size, pooled = s.d, s.covariance_size, s.n_covariances < s.most_K
        change, most = s.work, s.most_K
        for b in range(s.n_problems):
            K, step, total = s.sizes[b], advance(s.new_steps, b * s.vector_size), 0.0
            for k in range(K):
                at = b * s.most_K + k
                own = (b if pooled else at) * size
                new, old, U = s.all_weights[at], s.other_weights[at], advance(s.all_factors, own)
                root, total = math.sqrt(larger(new, TINY)), total + new
                step[k] = root * (new - old) / larger(larger(new, old), TINY)
                shift = advance(step, most + k * d)
                spread = advance(step, most + most * d + (0 if pooled else k * s.change_size))
                blend(change, 1.0, advance(s.all_means, at * d), -1.0, advance(s.other_means, at * d), d)
                if matrices:
                    whitened, triangle = s.matrix_work, advance(s.matrix_work, padded(d))
                    if k == 0 or not pooled:
                        pad(triangle, U, d)
                    clear(whitened, padded(d))
                    eliminate(whitened, -root, change, 1, triangle, d, 0, 0, d)
                    blend(shift, 1.0, whitened, 0.0, whitened, d)
                    if k == K - 1 or not pooled:
                        divide(triangle, advance(s.other_factors, own), d, d)
                        for i in range(d):
                            row = advance(triangle, i * (padded(d) + 1))
                            row[0] = math.log(row[0]) / ROOT_HALF
                            blend(spread, math.sqrt(total) if pooled else root, row, 0.0, row, d - i)
                            spread = advance(spread, d - i)
                else:
                    for j in range(d):
                        shift[j] = root * change[j] * U[smaller(j, size - 1)]
                    for j in range(size):
                        spread[j] = root * math.log(s.other_factors[own + j] / U[j]) * math.sqrt(2 * d / size)

    return body


@kernel(
    reads="n_problems sizes vector_size new_steps accepted memory n_learnt untaught_step most_gain",
    writes="work em_steps extras past_moves past_falls curvatures reaches remainders step_gains",
)
def learn() -> Body:
    """Take in the ``new_steps``, and plan the next pass by the two loops of L-BFGS."""

    def body(s: State) -> None:
        short_loops()
        memory, P, n_known = s.memory, s.vector_size, smaller(s.n_learnt + 1, s.memory)
        newton = s.work
        amounts, newest = advance(newton, P), s.n_learnt % memory
        for b in range(s.n_problems):
            if not s.sizes[b]:
                continue
            accepted = s.accepted[b] > 0
            step, extra, new = advance(s.em_steps, b * P), advance(s.extras, b * P), advance(s.new_steps, b * P)
            moves, falls = advance(s.past_moves, b * memory * P), advance(s.past_falls, b * memory * P)
            curvatures = advance(s.curvatures, b * memory)
            move, fall = advance(moves, newest * P), advance(falls, newest * P)
            stride = math.sqrt(dot(extra, extra, P) / (dot(step, step, P) + TINY))
            s.reaches[b] = larger(s.reaches[b], 2 * stride) if accepted else larger(1.0, stride / 4)
            blend(extra, 1.0, step, 1.0, extra, P)  # the move, until the next extra is known
            if accepted:
                blend(fall, 1.0, step, -1.0, new, P)
                blend(step, 1.0, new, 0.0, new, P)
            moved, curvature, squared = dot(extra, extra, P), dot(extra, fall, P), dot(step, step, P)
            concave = accepted and curvature > 1e-8 * moved
            blend(move, 1.0 if concave else 0.0, extra, 0.0, extra, P)
            curvatures[newest] = curvature if concave else 1.0
            s.step_gains[b], s.remainders[b], longest = squared / 2, math.inf, s.reaches[b] * math.sqrt(squared)
            if concave:
                blend(newton, 1.0, step, 0.0, step, P)
                for age in range(n_known):
                    m = (newest - age) % memory
                    amounts[m] = dot(advance(moves, m * P), newton, P) / curvatures[m]
                    blend(newton, 1.0, newton, -amounts[m], advance(falls, m * P), P)
                blend(newton, s.untaught_step, newton, 0.0, newton, P)
                for age in range(n_known - 1, -1, -1):
                    m = (newest - age) % memory
                    back = dot(advance(falls, m * P), newton, P) / curvatures[m]
                    blend(newton, 1.0, newton, amounts[m] - back, advance(moves, m * P), P)
                s.remainders[b] = dot(step, newton, P) / 2
                blend(extra, 1.0, newton, -1.0, step, P)
                scale = smaller(1.0, longest / math.sqrt(dot(extra, extra, P) + TINY))
            else:  # Leaving a saddle, carry on the same way as far as is allowed.
                blend(fall, 0.0, step, 0.0, step, P)
                along = dot(extra, step, P)
                scale = (1.0 if along > 0 else -1.0 if along < 0 else 0.0) * longest / math.sqrt(moved + TINY)
            blend(extra, scale if accepted and squared / 2 < s.most_gain else 0.0, extra, 0.0, extra, P)

    return body


@shared("void", "out int64 float64")
def _shorten(move: Any, n: int, longest: float) -> None:
    blend(move, longest / larger(math.sqrt(dot(move, move, n)), longest), move, 0.0, move, n)


@shared("void", "out in in float64 out int64")
def _stretched(out: Any, U: Any, spread: Any, root: float, work: Any, d: int) -> None:
    """Write ``U`` times the triangle whose rows follow each other in ``spread / root``, with logarithms as diagonal."""
    short_loops()
    pitch, entries = padded(d), spread
    stretch, product = work, advance(work, d * pitch)
    clear(work, 2 * d * pitch)
    for i in range(d):
        blend(advance(stretch, i * (pitch + 1)), 1 / root, entries, 0.0, entries, d - i)
        stretch[i * (pitch + 1)] = math.exp(entries[0] / root * ROOT_HALF)
        entries = advance(entries, d - i)
    for i in range(d):
        eliminate(
            advance(product, i * pitch), -1.0, advance(U, i * (d + 1)), 1, advance(stretch, i * pitch), d - i, i, i, d
        )
    unpad(out, product, d)


@shared("void", "out in out int64")
def _covariance(out: Any, U: Any, work: Any, d: int) -> None:
    """``out = inv(U U')``."""
    short_loops()
    pitch, row, inverse = padded(d), work, advance(work, padded(d))
    invert(inverse, U, d, d)
    for i in range(d):
        clear(row, pitch)
        eliminate(row, -1.0, advance(inverse, i), pitch, inverse, i + 1, 0, i, d)
        for j in range(i, d):
            out[i * d + j] = out[j * d + i] = row[j]


@kernel(
    reads=f"{MIXTURES} radius with_values",
    writes="work matrix_work extras moved_weights moved_means moved_values moved_factors",
)
def displace(matrices: bool) -> Body:
    """Shorten each part of ``extras`` to the trusted radius, and write the mixtures that lie so far beyond these.

    One that has no extra is copied.
    """

    def body(s: State) -> None:
        short_loops()
        d, size, pooled, radius, most = s.d, s.covariance_size, s.n_covariances < s.most_K, s.radius, s.most_K
        pulls, P = s.work, s.vector_size
        moved, wide = advance(pulls, d), radius * math.sqrt(math.sqrt(d))
        for b in range(s.n_problems):
            K, extra, before, after = s.sizes[b], advance(s.extras, b * s.vector_size), 0.0, 0.0
            n_moved = K if dot(extra, extra, P) > 0 else 0
            for k in range(n_moved):
                at = b * most + k
                own = (b if pooled else at) * size
                root, U = math.sqrt(larger(s.all_weights[at], TINY)), advance(s.all_factors, own)
                extra[k] = larger(-radius * root, smaller(radius * root, extra[k]))
                s.moved_weights[at] = s.all_weights[at] * math.exp(extra[k] / root)
                before, after = before + s.all_weights[at], after + s.moved_weights[at]
                shift = advance(extra, most + k * d)
                spread = advance(extra, most + most * d + (0 if pooled else k * s.change_size))
                _shorten(shift, d, wide * root)
                if matrices:
                    for i in range(d):
                        pulls[i] = dot(advance(U, i * (d + 1)), advance(shift, i), d - i) / root
                    for i in range(d):
                        moved[i] = dot(advance(s.all_values, own + i * d), pulls, d)
                else:
                    for j in range(d):
                        moved[j] = shift[j] / root / U[smaller(j, size - 1)]
                blend(advance(s.moved_means, at * d), 1.0, advance(s.all_means, at * d), 1.0, moved, d)
                if pooled and k < K - 1:
                    continue
                root, factor = math.sqrt(before) if pooled else root, advance(s.moved_factors, own)
                _shorten(spread, s.change_size, wide * root)
                if matrices:
                    _stretched(factor, U, spread, root, s.matrix_work, d)
                    if s.with_values:
                        _covariance(advance(s.moved_values, own), factor, s.matrix_work, d)
                else:
                    for j in range(size):
                        factor[j] = U[j] * math.exp(-spread[j] / root / math.sqrt(2 * d / size))
                        s.moved_values[own + j] = 1 / (factor[j] * factor[j])
            first = b * most
            for k in range(most):
                at = first + k
                s.moved_weights[at] = s.moved_weights[at] * (before / after) if k < n_moved else s.all_weights[at]
            for e in range((first + n_moved) * d, (first + most) * d):
                s.moved_means[e] = s.all_means[e]
            first = b * s.n_covariances
            for e in range((first + smaller(n_moved, s.n_covariances)) * size, (first + s.n_covariances) * size):
                s.moved_values[e], s.moved_factors[e] = s.all_values[e], s.all_factors[e]

    return body

"""The E-steps of many small problems with a few columns, in one kernel. Lanes are rows.

On such rows the kernels of an ordinary pass, which `batches.each_problem` calls, spend most of their time on beginning
and ending. This one has the same variables and results.
"""

import math
from functools import partial, reduce
from typing import Any

from numba.core import cgutils

from ..simd.elementary import exp, larger, log, short_loops, smaller, squared
from ..simd.pointers import advance, pointer_to
from ..simd.ragged import load_before, load_columns, store_before
from ..simd.target import WIDE
from ..simd.vector import (
    FLAGS,
    Block,
    add_lower_sums_to,
    load,
    maximum,
    primitive,
    splat,
    store,
    total,
    transpose,
    where,
    zeros,
)
from . import batches, matrices, posterior  # noqa: F401 (they define variables)
from .declaration import Body, State, Variable, define, inlined, kernel
from .density import LOG_2PI
from .totals import DRIFT

TILE = 320
"""Rows that are worked on at once. A product of a mass for each of them in one lane cannot overflow."""

PITCH, STEP = TILE + 8, 2 * WIDE

define(
    hard=Variable("number", "int64"),  # 1 if each row belongs to its likeliest component alone
    scored=Variable("number", "int64"),  # 1 if `found_scores` are wanted
    pooled=Variable("number", "int64"),  # 1 if the components share one covariance
)


@primitive
def _whitened_norm(deviation: Block, factor: Block) -> Any:
    """``|deviation' factor|^2`` for a column and an upper-triangular matrix."""
    d = factor.rows

    def emit(b: Any, *values: Any) -> Any:
        x, U = cgutils.unpack_tuple(b, values[0], d), cgutils.unpack_tuple(b, values[1], d * d)
        add, times = partial(b.fadd, flags=FLAGS), partial(b.fmul, flags=FLAGS)
        white = [reduce(add, map(times, x[: i + 1], U[i::d])) for i in range(d)]
        return cgutils.pack_array(b, [reduce(add, map(times, white, white))])

    return Block(factor.dtype, 1, 1), emit


def work_size(d: int, K: int) -> int:
    """Return the numbers that `narrow_passes` needs in ``work``."""
    return (1 + d + K) * PITCH + K * (d * d * WIDE + 2 + d + d * d)


@inlined
def load_model(s: Any, b: int, d: int, factors: Any, biases: Any) -> None:
    """Write problem ``b``'s ``biases``, and its ``factors`` as whole matrices with each entry in all the lanes."""
    K, most, size, side = s.sizes[b], s.most_K, s.covariance_size, s.side
    ridge, zero = advance(s.all_ridges, b * d), zeros(factors, 1, 1)
    for k in range(K):
        given = advance(s.all_factors, (b if s.pooled else b * most + k) * size)
        bias, product = -d * LOG_2PI / 2, s.all_weights[b * most + k]
        for e in range(d * d):
            i, on_diagonal = e // d, e % (d + 1) == 0
            entry = given[e] if side > 1 else given[smaller(i, size - 1)] if on_diagonal else 0.0
            store(factors, (k * d * d + e) * WIDE, zero + entry)
            bias -= entry * entry * ridge[i] / 2 if s.blurred else 0.0
            if not 1e-20 < product < 1e20:  # a logarithm for each term would be far slower
                bias, product = bias + math.log(product), 1.0
            product *= entry if on_diagonal else 1.0
        biases[k] = bias + math.log(product)


@inlined
def read_tile(problem: Any, start: int, length: int, padded: int, d: int, columns: Any, weights: Any) -> None:
    """Copy ``length`` rows of a ``problem`` to ``columns`` and ``weights``, and fill those up to ``padded``."""
    X, n, whole = advance(pointer_to(columns, problem[0]), start * d), problem[1], length // WIDE * WIDE
    for t in range(0, whole, WIDE):
        store(columns, t, load_columns(X, t * d, d), PITCH)
    for t in range(whole, padded, WIDE):  # copies of the last row, without weight
        store(columns, t, splat(X, (length - 1) * d, d, 1), PITCH)
    for e in range(whole * d, length * d):
        columns[e % d * PITCH + e // d] = X[e]
    for t in range(0, padded, WIDE):
        if problem[2]:
            store(weights, t, load_before(pointer_to(weights, problem[2]), start + t, 1, n))
        else:
            store(weights, t, zeros(weights, 1, 1) + 1.0)
    store_before(weights, length, zeros(weights, 1, 2), padded)


@inlined
def bayes_rule(s: Any, K: int, length: int, padded: int, joint: Any, weights: Any, by_row: bool, scores: Any) -> Any:
    """Turn ``joint`` into odds and ``weights`` into their scales. Return the terms of the likelihood and the entropy.

    Unless it must go ``by_row``, for weights or scores, one logarithm serves for the masses of all a lane's rows.
    """
    likelihood = entropy = zeros(joint, 1, 2)
    floor, masses = s.floor, zeros(joint, 1, 2) + 1.0
    for t in range(0, padded, STEP):
        top = first = load(joint, t, 2)
        for k in range(1, K):
            top = maximum(load(joint, k * PITCH + t, 2), top)
        # The likeliest has odds of 1, so the first component's odds are computed in its place.
        spare, moment, weight = first - top, zeros(joint, 1, 2), load(weights, t, 2)
        mass = first_odds = moment + 1.0
        for k in range(1, K):
            z = load(joint, k * PITCH + t, 2) - top
            is_top = where(spare == 0.0, 1.0, z) == 0.0
            z, spare = maximum(where(is_top, spare, z), floor), where(is_top, 0.0, spare)
            odds = zeros(joint, 1, 2) if s.hard else exp(z, floor)
            store(joint, k * PITCH + t, where(is_top, 1.0, odds))
            first_odds = where(is_top, odds, first_odds)
            mass += odds
            moment += odds * z
        scale = weight / mass
        store(joint, t, first_odds)
        store(weights, t, scale)
        likelihood += weight * top
        entropy = entropy - scale * moment
        masses = mass if by_row else masses * where(weight > 0.0, mass, 1.0)
        if by_row or t + STEP == padded:
            logs = log(masses)
            if s.scored:
                store_before(scores, t, top + logs, length)
            logs = weight * logs if by_row else logs
            likelihood += logs
            entropy += logs
    return likelihood, entropy


@inlined
def add_moments(
    K: int, d: int, padded: int, columns: Any, joint: Any, weights: Any, anchors: Any, all_sums: Any
) -> None:
    """Add to each component's sums the tile's count, and its first and second moments about the ``anchors``."""
    for k in range(K):
        mean, sums = splat(anchors, k * d, d, 1), advance(all_sums, k * (1 + d + d * d))
        count, firsts, squares = zeros(joint, 1, 1), zeros(joint, d, 1), zeros(joint, d, d)
        for t in range(0, padded, WIDE):
            resp = load(joint, k * PITCH + t, 1) * load(weights, t, 1)
            deviation = load(columns, t, 1, d, PITCH) - mean
            weighted = resp * deviation
            count += resp
            firsts += weighted
            squares += weighted * transpose(deviation)
        sums[0] += total(count)
        add_lower_sums_to(sums, 1, firsts, 1)
        add_lower_sums_to(sums, 1 + d, squares, d)


@inlined
def write_statistics(s: Any, b: int, d: int, anchors: Any, all_sums: Any) -> bool:
    """Move the moments to the new means. Return whether, as in `totals.unpack`, those are near enough to the old."""
    K, most, side, n_sums, ridge = s.sizes[b], s.most_K, s.side, 1 + d + d * d, advance(s.all_ridges, b * d)
    scatters, step, sound = advance(s.found_scatter, b * s.n_covariances * side * d), 0 if s.pooled else side * d, True
    for k in range(K):
        sums, scatter = advance(all_sums, k * n_sums), advance(scatters, k * step)
        s.found_counts[b * most + k], divisor = sums[0], sums[0] if sums[0] > 0 else 1.0
        for e in range(side * d):
            j = e % d
            i = e // d if side > 1 else j
            high, low = larger(i, j), smaller(i, j)
            about_mean = sums[1 + d + high * d + low] - sums[1 + high] * (sums[1 + low] / divisor)
            scatter[e] = scatter[e] + about_mean if k and not step else about_mean
        for j in range(d):
            s.found_means[(b * most + k) * d + j] = anchors[k * d + j] + sums[1 + j] / divisor
    for e in range(K * d):
        k, j = e // d, e % d
        count, shift = all_sums[k * n_sums], s.found_means[b * most * d + e] - anchors[e]
        variation = scatters[k * step + (j * (d + 1) if side > 1 else j)]
        near = count * squared(shift) + variation <= DRIFT * DRIFT * (variation + count * ridge[j])
        sound &= math.isfinite(variation) and (near or shift == 0)
    return sound


@kernel(
    reads="n_problems problems sizes most_K n_covariances covariance_size side all_weights all_means all_factors "
    "all_ridges blurred hard scored pooled floor",
    writes="work n_spoilt found_scores found_tallies found_counts found_means found_scatter",
)
def narrow_passes(d: int) -> Body:
    """Make each problem's pass, and write its counts, its means and the scatter about them."""

    def body(s: State) -> None:
        short_loops()
        most, weights, n_sums = s.most_K, s.work, 1 + d + d * d
        columns, joint = advance(weights, PITCH), advance(weights, (1 + d) * PITCH)
        factors = advance(joint, most * PITCH)
        biases = advance(factors, most * d * d * WIDE)
        all_sums, offset, n_spoilt = advance(biases, most), 0, 0
        for b in range(s.n_problems):
            K, problem, anchors = s.sizes[b], advance(s.problems, 3 * b), advance(s.all_means, b * most * d)
            if not K:
                continue
            load_model(s, b, d, factors, biases)
            for e in range(0, K * n_sums, WIDE):
                store_before(all_sums, e, zeros(joint, 1, 1), K * n_sums)
            n, by_row = problem[1], problem[2] != 0 or s.scored != 0
            likelihood = entropy = zeros(joint, 1, 2)
            for start in range(0, n, TILE):
                length = smaller(TILE, n - start)
                padded = (length + STEP - 1) // STEP * STEP
                read_tile(problem, start, length, padded, d, columns, weights)
                for k in range(K):
                    mean, bias = splat(anchors, k * d, d, 1), biases[k]
                    factor = load(factors, k * d * d * WIDE, d, d, d * WIDE)
                    for t in range(0, padded, WIDE):
                        distance = _whitened_norm(load(columns, t, 1, d, PITCH) - mean, factor)
                        store(joint, k * PITCH + t, bias - 0.5 * distance)
                terms = bayes_rule(
                    s, K, length, padded, joint, weights, by_row, advance(s.found_scores, offset + start)
                )
                likelihood, entropy = likelihood + terms[0], entropy + terms[1]
                add_moments(K, d, padded, columns, joint, weights, anchors, all_sums)
            sound = write_statistics(s, b, d, anchors, all_sums) & math.isfinite(total(likelihood))
            s.found_tallies[b], s.found_tallies[s.n_problems + b] = total(likelihood), total(entropy)
            s.found_tallies[2 * s.n_problems + b] = 0 if sound else 1
            offset, n_spoilt = offset + n, n_spoilt + (0 if sound else 1)
        s.n_spoilt = n_spoilt

    return body

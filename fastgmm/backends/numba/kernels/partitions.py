"""The kernel that finds a k-means partition of each of many small problems, and takes its statistics."""

import math
from typing import Any

from ..simd.language import (
    add_square,
    advance,
    load,
    minimum,
    pointer_to,
    shared,
    short_loops,
    smaller,
    squared,
    store,
    store_sums,
    total,
    where,
    zeros,
)
from ..simd.target import WIDE
from . import batches  # noqa: F401 (it defines the variables of a batch)
from .declaration import Body, State, Variable, define, kernel
from .matrices import blend, dot

define(
    origins=Variable("borrowed", "float64"),
    transforms=Variable("borrowed", "float64"),
    draws=Variable("borrowed", "float64"),
    tolerances=Variable("borrowed", "float64"),
    n_trials=Variable("number", "int64"),
    n_rounds=Variable("number", "int64"),
)

STEP = 2 * WIDE
"""Rows that are measured at once."""

LINES = 4
"""Sums over a cluster that are taken at once."""


@shared("float64", "out in int64 int64 int64")
def _approach(work: Any, centre: Any, k: int, pitch: int, d: int) -> float:
    """Return the weighted sum of each row's squared distance to its nearest centre, were ``centre`` added.

    Unless ``k`` is negative, it is added as that cluster's. ``work`` has lines of ``pitch`` numbers: the weights, those
    distances, the clusters, ones, and the ``d`` columns.
    """
    short_loops()
    potential = zeros(work, 1, 2)
    for t in range(0, pitch, STEP):
        distance, closest = zeros(work, 1, 2), load(work, pitch + t, 2)
        for j in range(d):
            distance = add_square(distance, load(work, (4 + j) * pitch + t, 2), centre[j])
        nearest = distance if k == 0 else minimum(distance, closest)
        potential += load(work, t, 2) * nearest
        if k >= 0:
            store(work, 2 * pitch + t, where(closest > distance, k, load(work, 2 * pitch + t, 2)))
            store(work, pitch + t, nearest)
            if k == 0:
                store(work, 2 * pitch + t, zeros(work, 1, 2))
    return total(potential)


@shared("int64", "in in float64 int64")
def _first_beyond(weights: Any, distances: Any, target: float, n: int) -> int:
    """Return the first of ``n`` rows at which the running sum of ``weights * distances`` reaches the ``target``."""
    short_loops()
    t, running = 0, 0.0
    while t + STEP < n:
        ahead = running + total(load(weights, t, 2) * load(distances, t, 2))
        if not ahead < target:
            break
        t, running = t + STEP, ahead
    running += weights[t] * distances[t]
    while running < target and t < n - 1:
        t += 1
        running += weights[t] * distances[t]
    return t


@shared("void", "out in in in int64 float64 int64")
def _cluster_sums(sums: Any, weights: Any, x: Any, lines: Any, n_lines: int, k: float, pitch: int) -> None:
    """Write the weighted sum of ``x`` times each of some ``lines``, over the rows in cluster ``k``.

    The ``weights`` begin `_approach`'s work. Lines go `LINES` at a time, so a few more may be read and written.
    """
    short_loops()
    for j in range(0, n_lines, LINES):
        even = odd = zeros(x, LINES, 1)
        for t in range(0, pitch, WIDE):
            weight = where(load(weights, 2 * pitch + t, 1) == k, load(weights, t, 1), 0.0) * load(x, t, 1)
            even, odd = odd, even + weight * load(lines, j * pitch + t, 1, LINES, pitch)
        store_sums(sums, j, even + odd)


def work_size(n_rows: int, d: int, K: int) -> int:
    """Return the numbers that `partition` needs in ``work``."""
    return (n_rows + STEP) * (2 * d + 4 + LINES) + K * d + d + LINES


@kernel(
    reads="n_problems problems K d origins transforms draws tolerances n_trials n_rounds",
    writes="work found_counts found_means found_scatter",
)
def partition() -> Body:
    """Greedy k-means++, then Lloyd's rounds, then each cluster's statistics. Lanes are rows."""

    def body(s: State) -> None:
        short_loops()
        d, K, n_trials, weights = s.d, s.K, s.n_trials, s.work
        for b in range(s.n_problems):
            problem, draws = advance(s.problems, 3 * b), advance(s.draws, b * (1 + (K - 1) * n_trials))
            X, n, given_weights = pointer_to(s.draws, problem[0]), problem[1], pointer_to(s.draws, problem[2])
            # The measured rows, `Z`, and the given ones each follow a line of ones, whose sums are the counts.
            pitch = (n + STEP - 1) // STEP * STEP
            closest, ones, Z = advance(weights, pitch), advance(weights, 3 * pitch), advance(weights, 4 * pitch)
            columns, centres = advance(Z, (d + 1) * pitch), advance(Z, (2 * d + LINES) * pitch)
            sums = advance(centres, K * d)
            if not (b and problem[0] == problem[-3] and n == problem[-2] and problem[2] == problem[-1]):  # other rows
                for t in range(pitch):
                    weights[t] = 0.0 if t >= n else given_weights[t] if problem[2] else 1.0
                    ones[t] = columns[t - pitch] = 1.0
                for j in range(d):
                    for t in range(pitch):
                        columns[j * pitch + t] = X[smaller(t, n - 1) * d + j]
            blend(closest, 1.0, ones, 0.0, ones, pitch)
            for i in range(d):
                for t in range(0, pitch, STEP):
                    z = zeros(Z, 1, 2)
                    for j in range(d):
                        offsets = load(columns, j * pitch + t, 2) - s.origins[b * d + j]
                        z += offsets * s.transforms[(b * d + j) * d + i]
                    store(Z, i * pitch + t, z)

            outcome = dot(weights, closest, pitch)
            for k in range(K):
                potential, least, best = outcome, math.inf, 0
                centre, n_left = advance(centres, k * d), n_trials if k else 1
                while n_left >= 0:  # the last round adds the best of the trials
                    t = _first_beyond(weights, closest, draws[0] * potential, n) if n_left else best
                    for j in range(d):
                        centre[j] = Z[j * pitch + t]
                    outcome = _approach(weights, centre, -1 if n_left else k, pitch, d)
                    if outcome < least:
                        least, best = outcome, t
                    draws, n_left = advance(draws, 1 if n_left else 0), n_left - 1

            for _ in range(s.n_rounds - 1):  # the last round would only move the centres
                shift = 0.0
                for k in range(K):
                    _cluster_sums(sums, weights, ones, ones, 1 + d, k, pitch)
                    for j in range(d if sums[0] > 0 else 0):
                        mean = sums[1 + j] / sums[0]
                        shift, centres[k * d + j] = shift + squared(mean - centres[k * d + j]), mean
                if shift <= s.tolerances[b]:
                    break
                for k in range(K):
                    _approach(weights, advance(centres, k * d), k, pitch, d)

            for k in range(K):  # the mean is corrected once, so that offsets cost no accuracy
                at, means = b * K + k, advance(s.found_means, (b * K + k) * d)
                for correcting in range(2):
                    _cluster_sums(
                        sums, weights, ones, ones if correcting else advance(columns, -pitch), 1 + d, k, pitch
                    )
                    for i in range(d if sums[0] > 0 else 0):
                        means[i] += sums[1 + i] / sums[0]
                        blend(advance(Z, i * pitch), 1.0, advance(columns, i * pitch), -means[i], ones, pitch)
                s.found_counts[at] = count = sums[0]
                for i in range(d if count > 0 else 0):
                    _cluster_sums(sums, weights, advance(Z, i * pitch), Z, i + 1, k, pitch)
                    for j in range(i + 1):
                        s.found_scatter[(at * d + i) * d + j] = s.found_scatter[(at * d + j) * d + i] = sums[j]

    return body

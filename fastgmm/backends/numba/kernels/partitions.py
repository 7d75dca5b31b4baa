"""Kernels that find a k-means partition of each of many small problems, and take its statistics."""

import math
from typing import Any

from numpy import int64

from ..simd.elementary import short_loops
from ..simd.pointers import advance, pointer_to
from ..simd.target import WIDE
from ..simd.vector import add_square, load, minimum, store, total, where, zeros
from . import batches  # noqa: F401 (it defines the variables of a batch)
from .declaration import Body, State, Variable, define, kernel, shared
from .matrices import blend, dot, product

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


@shared("float64", "out in int64 int64 int64")
def _approach(work: Any, centre: Any, k: int, pitch: int, d: int) -> float:
    """Return the weighted sum of each row's squared distance to its nearest centre, were ``centre`` added.

    Unless ``k`` is negative, it is added as that cluster's. ``work`` has lines of ``pitch`` numbers: the weights, those
    distances, the clusters, and the ``d`` columns.
    """
    short_loops()
    potential = zeros(work, 1, 2)
    for t in range(0, pitch, STEP):
        distance, closest = zeros(work, 1, 2), load(work, pitch + t, 2)
        for j in range(d):
            distance = add_square(distance, load(work, (3 + j) * pitch + t, 2), centre[j])
        potential += load(work, t, 2) * minimum(distance, closest)
        if k >= 0:
            store(work, 2 * pitch + t, where(closest > distance, k, load(work, 2 * pitch + t, 2)))
            store(work, pitch + t, distance if k == 0 else minimum(distance, closest))
            if k == 0:
                store(work, 2 * pitch + t, zeros(work, 1, 2))
    return total(potential)


@kernel(
    reads="n_problems problems K d origins transforms draws tolerances n_trials n_rounds",
    writes="work found_counts found_means found_scatter",
)
def partition() -> Body:
    """Greedy k-means++, then Lloyd's rounds, then each cluster's statistics. What is found must begin as zeros."""

    def body(s: State) -> None:
        short_loops()
        d, K, n_trials = s.d, s.K, s.n_trials
        centres, sums, row = s.work, advance(s.work, K * d), advance(s.work, K * (2 * d + 1))
        for b in range(s.n_problems):
            problem, draws = advance(s.problems, 3 * b), advance(s.draws, b * (1 + (K - 1) * n_trials))
            X, n, given_weights = pointer_to(s.draws, problem[0]), problem[1], pointer_to(s.draws, problem[2])
            pitch, Z = (n + STEP - 1) // STEP * STEP, advance(row, d)
            weights = advance(Z, pitch * d)
            closest, clusters = advance(weights, pitch), advance(weights, 2 * pitch)
            for t in range(pitch):
                weights[t], closest[t] = 0.0 if t >= n else given_weights[t] if problem[2] else 1.0, 1.0
                for j in range(d):
                    row[j] = X[t * d + j] - s.origins[b * d + j] if t < n else 0.0
                product(advance(Z, t * d), 1.0, row, False, advance(s.transforms, b * d * d), False, 1, d)
                for j in range(d):
                    weights[(3 + j) * pitch + t] = Z[t * d + j]

            for k in range(K):
                potential, least, best = dot(weights, closest, pitch), math.inf, 0
                for _ in range(n_trials if k else 1):
                    t, target, running = 0, draws[0] * potential, weights[0] * closest[0]
                    while running < target and t < n - 1:
                        t += 1
                        running += weights[t] * closest[t]
                    draws, outcome = advance(draws, 1), _approach(weights, advance(Z, t * d), -1, pitch, d)
                    if outcome < least:
                        least, best = outcome, t
                blend(advance(centres, k * d), 1.0, advance(Z, best * d), 0.0, row, d)
                _approach(weights, advance(centres, k * d), k, pitch, d)

            for rounds_left in range(s.n_rounds - 1, -1, -1):
                for e in range(K * (d + 1)):
                    sums[e] = 0
                for t in range(n):
                    own = advance(sums, int64(clusters[t]) * (d + 1))
                    own[d] += weights[t]
                    for j in range(d):
                        own[j] += weights[t] * Z[t * d + j]
                shift = 0.0
                for k in range(K):
                    own, centre = advance(sums, k * (d + 1)), advance(centres, k * d)
                    if own[d] > 0:
                        blend(row, 1 / own[d], own, -1.0, centre, d)
                        blend(centre, 1.0, centre, 1.0, row, d)
                        shift += dot(row, row, d)
                if shift <= s.tolerances[b] or not rounds_left:
                    break
                for k in range(K):
                    _approach(weights, advance(centres, k * d), k, pitch, d)

            for t in range(n):  # one row at a time about the running mean (West, 1979), so offsets cost no accuracy
                at = b * K + int64(clusters[t])
                mean, scatter, before = (
                    advance(s.found_means, at * d),
                    advance(s.found_scatter, at * d * d),
                    s.found_counts[at],
                )
                s.found_counts[at] = before + weights[t]
                fraction = weights[t] / (before + weights[t])
                for j in range(d):
                    row[j] = X[t * d + j] - mean[j]
                    mean[j] += fraction * row[j]
                for i in range(d if before else 0):
                    for j in range(d):
                        scatter[i * d + j] += before * fraction * (row[i] * row[j])

    return body

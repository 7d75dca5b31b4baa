"""Kernels for exact passes that measure only the pairs of a row and a component that may matter.

Every pair has a lower bound on its Mahalanobis distance, which is carried from one pass to the next. Between `screen`
and `keep`, a kernel of `shortlists` measures the pairs that the bounds cannot rule out.
"""

import math
from typing import Any

from numpy import int64

from ..simd.elementary import larger, log, short_loops, smaller, sqrt
from ..simd.integers import load_whole, store_whole
from ..simd.pointers import advance
from ..simd.vector import append_bits, bits, load, low_bits, maximum, minimum, store
from .declaration import Body, State, Variable, define, inlined, kernel
from .posterior import MINUS_INF
from .variables import OVERREAD, SAFETY

STEPS, MOST_STEPS = 128, 2**16 - 1
"""A bound is a whole number of steps, with this many to a standard deviation."""

define(
    distance_bounds=Variable("borrowed", "uint16"),  # (K, distance_step)
    distance_step=Variable("number", "int64"),
    leaders=Variable("borrowed", "float64"),  # (n, 2): each row's best component in the last pass, and its distance
    # Since the last pass: the least and the greatest factor by which a component's distances have been stretched, and
    # how far its mean has moved.
    changes=Variable("model", "real", lambda n: (n.K, 3)),
)


@inlined
def allow_for_outliers(top: Any, ceiling: float, size: int, d: int, lanes: int) -> None:
    """Lower each row's ``top`` score by the log of its outlyingness, as `posterior.softmax` defines that."""
    for t in range(0, size, lanes):
        score = load(top, t, 1)
        store(top, t, score - log(1.0 + maximum(ceiling - score, 0.0) * (1.0 / d)))


@kernel(reads="joint best score offset start size K pitch biases distance_step", writes="distance_bounds leaders")
def begin() -> Body:
    """Make the first bounds, after a kernel that has measured every pair and `posterior.rank`."""

    def body(s: State) -> None:
        short_loops()
        leaders = advance(s.leaders, 2 * (s.offset + s.start))
        for k in range(s.K):
            bounds = advance(s.distance_bounds, k * s.distance_step + s.offset + s.start)
            for t in range(0, s.size, s.lanes):
                squares = maximum((s.biases[k] - load(s.joint, k * s.pitch + t, 1)) * 2.0, 0.0)
                store_whole(bounds, t, minimum(sqrt(squares) * STEPS, MOST_STEPS))
        for t in range(s.size):
            leader = int64(s.best[t])
            leaders[2 * t], leaders[2 * t + 1] = leader, math.sqrt(larger(2.0 * (s.biases[leader] - s.score[t]), 0.0))

    return body


@kernel(
    reads="offset start size d K biases ceiling leaders changes log_cutoffs distance_step",
    writes="distance_bounds score live ends",
)
def screen() -> Body:
    """Widen the bounds by the ``changes``, and list the pairs that they cannot rule out, as `shortlists.read` would."""

    def body(s: State) -> None:
        size, top, biases, changes, live = s.size, s.score, s.biases, s.changes, s.live
        leaders, end = advance(s.leaders, 2 * (s.offset + s.start)), 0
        for t in range(size):
            leader = int64(leaders[2 * t])
            farthest = leaders[2 * t + 1] * changes[3 * leader + 1] + changes[3 * leader + 2]
            top[t] = biases[leader] - 0.501 * farthest * farthest - SAFETY
        allow_for_outliers(top, s.ceiling[0], size, s.d, s.lanes)
        for k in range(s.K):
            bounds = advance(s.distance_bounds, k * s.distance_step + s.offset + s.start)
            stretch, move, reach = changes[3 * k], changes[3 * k + 2] * STEPS, biases[k] - s.log_cutoffs[k]
            for first in range(0, size, 64):
                negligible = 0
                for t in range(first, smaller(first + 64, size), s.lanes):
                    steps = minimum(maximum(load_whole(top, bounds, t) * stretch - move, 0.0), MOST_STEPS)
                    store_whole(bounds, t, steps)
                    negligible |= bits(load(top, t, 1) > reach - steps * steps * (0.499 / STEPS**2)) << (t - first)
                word = low_bits(~negligible, size - first)
                if word:
                    end = append_bits(live, end, word, first)
            s.ends[k] = end
        for m in range(end, end + OVERREAD):
            live[m] = 0

    return body


@kernel(
    reads="offset start size d K biases ceiling log_cutoffs distance_step",
    writes="distance_bounds leaders score pair_joint live ends",
)
def keep() -> Body:
    """Renew the bounds of the pairs that were measured, and drop those that are negligible.

    What is left does not depend on how tight the bounds were, and so neither does the result.
    """

    def body(s: State) -> None:
        size, top, live, measured = s.size, s.score, s.live, s.pair_joint
        leaders, begin = advance(s.leaders, 2 * (s.offset + s.start)), 0
        for t in range(size):
            top[t], leaders[2 * t + 1] = MINUS_INF, math.inf
        for k in range(s.K):
            bounds = advance(s.distance_bounds, k * s.distance_step + s.offset + s.start)
            for m in range(begin, s.ends[k]):
                t, distance = live[m], math.sqrt(larger(2.0 * (s.biases[k] - measured[m]), 0.0))
                bounds[t] = int64(smaller(distance * STEPS, MOST_STEPS))
                if measured[m] > top[t]:
                    top[t], leaders[2 * t], leaders[2 * t + 1] = measured[m], k, distance
            begin = s.ends[k]
        allow_for_outliers(top, s.ceiling[0], size, s.d, s.lanes)
        begin = n_kept = 0
        for k in range(s.K):
            end, cutoff = s.ends[k], s.log_cutoffs[k]
            for m in range(begin, end):
                t, value = live[m], measured[m]
                live[n_kept], measured[n_kept] = t, value
                n_kept += not value < top[t] + cutoff
            begin, s.ends[k] = end, n_kept
        for m in range(n_kept, n_kept + OVERREAD):
            live[m] = 0

    return body

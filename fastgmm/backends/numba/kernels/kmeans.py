"""Kernels for k-means. They follow the spherical density kernel, run so that ``joint = -|x - centre|^2 / 2``."""

import math
from typing import Any

from numpy import int64

from ..simd.language import (
    add_to,
    advance,
    inlined,
    larger,
    load,
    load_wide,
    maximum,
    smaller,
    sqrt,
    squared,
    store,
    total,
    where,
    zeros,
)
from ..simd.target import STRIP, WIDE
from .declaration import Body, State, Variable, define, kernel

CANCELLATION = 1e-3
"""A running sum that falls below this fraction of its peak may be mostly rounding error, and is started afresh."""

define(
    # k-means++
    closest=Variable("borrowed", "real"),
    potentials=Variable("borrowed", "float64"),
    potential_step=Variable("number", "int64"),
    group=Variable("number", "int64"),
    # Lloyd's algorithm. Each cluster has a running count, and a running first moment about its centre.
    margins=Variable("borrowed", "real"),
    centres=Variable("model", "float64", lambda n: (n.K, n.d)),
    cluster_counts=Variable("model", "float64", lambda n: (n.K,)),
    cluster_firsts=Variable("model", "float64", lambda n: (n.K, n.d)),
    drifts=Variable("model", "float64", lambda n: (n.K + 1,)),
    peaks=Variable("model", "float64", lambda n: (n.K, 2)),  # the largest count and coordinate so far
    shift=Variable("number", "float64"),
    n_inexact=Variable("number", "int64"),
)


@kernel(reads="joint row_weights offset start size K pitch group potential_step", writes="closest score potentials")
def potentials() -> Body:
    """One round of k-means++, where centre 0 is the last one chosen and the others are candidates.

    ``closest`` holds each row's squared distance to its closest centre; centre 0 is folded into it. For each ``group``
    of rows, ``potentials[k * potential_step]`` gains the weighted sum of those distances if centre ``k`` were added
    too. A group is whole vectors, or one row.
    """

    def body(s: State) -> None:
        size, closest, nearest, weights = s.size, advance(s.closest, s.offset + s.start), s.score, s.row_weights
        store(nearest, size, zeros(nearest, 1, STRIP))
        first = s.joint
        for t in range(size):
            nearest[t] = larger(closest[t] * -0.5, first[t])
        for t in range(size):
            closest[t] = nearest[t] * -2
        first_group, into_group = (s.offset + s.start) // s.group, (s.offset + s.start) % s.group
        for k in range(s.K):
            joint, potential = advance(s.joint, k * s.pitch), zeros(nearest, 1, 1)
            out, group_end = advance(s.potentials, k * s.potential_step + first_group), s.group - into_group
            for t in range(0, size, s.lanes):
                weight, best = load(weights, t, 1), maximum(load(joint, t, 1), load(nearest, t, 1))
                terms = where(weight > 0.0, best * weight, 0.0)  # a row that weighs nothing may be infinitely far
                potential += terms
                if s.group == 1:
                    add_to(out, t, terms * -2.0)
                elif t + s.lanes >= smaller(group_end, size):
                    out[0] -= 2 * total(potential)
                    out, group_end, potential = advance(out, 1), group_end + s.group, zeros(nearest, 1, 1)

    return body


@kernel(reads="labels offset start size drifts", writes="margins picked active")
def pick_unsure() -> Body:
    """Hamerly's test: pick only the rows whose nearest centre may have changed.

    ``margins`` holds a lower bound on how much farther a row's second centre is than its first. Moving the centres
    lowers it by at most ``drifts[label]``.
    """

    def body(s: State) -> None:
        margins, labels = advance(s.margins, s.offset + s.start), advance(s.labels, s.start)
        drifts, picked, active = s.drifts, s.picked, 0
        for t in range(s.size):
            margin = margins[t] - drifts[labels[t]]
            margins[t] = margin
            picked[active] = t
            active += not margin > 0
        s.active = active

    return body


@inlined
def move_row(s: Any, row: Any, old: int, new: int, weight: float) -> None:
    """Move a row's count and first moment from one cluster to another. Lanes are columns. Label K means no cluster."""
    for leaving in range(1 + (old < s.K)):
        k, change = old if leaving else new, -weight if leaving else weight
        s.counts[k] += change
        for j in range(0, s.d, WIDE):
            deviation = load_wide(row, j, 1, WIDE) - load(s.centres, k * s.d + j, 1)
            add_to(s.firsts, k * s.width + j, deviation * change)


@kernel(reads="rows best picked weights weight_step start active d K centres width", writes="labels counts firsts")
def move_rows() -> Body:
    """Give each picked row its ``best`` label, and move it if that is new."""

    def body(s: State) -> None:
        best, picked, labels = s.best, s.picked, advance(s.labels, s.start)
        for m in range(s.active):
            t = picked[m]
            old, new = labels[t], int64(best[m])
            if old != new:
                labels[t] = new
                move_row(s, advance(s.rows, t * s.d), old, new, s.weights[(s.start + t) * s.weight_step])

    return body


@kernel(reads="score picked offset start active d", writes="second margins")
def write_margins() -> Body:
    """Renew the bound for the picked rows, less an allowance for rounding."""

    def body(s: State) -> None:
        margins, picked, second = advance(s.margins, s.offset + s.start), s.picked, s.second
        shrink = 1 - (s.d + 512) * s.eps
        for t in range(0, s.active, s.strip):
            near, far = sqrt(-2.0 * load(s.score, t, STRIP)), sqrt(-2.0 * load(second, t, STRIP))
            store(second, t, far * shrink - near)
        for t in range(s.active):
            margins[picked[t]] = second[t]

    return body


@kernel(
    reads="counts firsts width d K", writes="centres means cluster_counts cluster_firsts drifts peaks shift n_inexact"
)
def move_centres() -> Body:
    """After a pass, add the rows that moved to the running sums, and move each centre to the mean of its cluster.

    ``shift`` is the sum of the squared moves. A row's margin falls by at most ``drifts[label]``: its own centre recedes
    while another approaches. ``n_inexact`` counts the clusters whose sums have suffered `CANCELLATION`.
    """

    def body(s: State) -> None:
        d, counts, running, peaks, drifts = s.d, s.cluster_counts, s.cluster_firsts, s.peaks, s.drifts
        centres, rounded = s.centres, s.means
        shift = longest = next_longest = 0.0
        for k in range(s.K):
            size, firsts = counts[k] + s.counts[k], advance(s.firsts, k * s.width - k * d)
            move = extent = former = 0.0
            for i in range(k * d, k * d + d):
                first, before = running[i] + firsts[i], rounded[i]
                mean = centres[i] + first / size if size > 0 else centres[i]
                running[i] = first + size * (centres[i] - mean)
                extent, former = larger(extent, abs(mean)), larger(former, abs(centres[i]))
                shift += squared(mean - centres[i])
                centres[i] = rounded[i] = mean
                move += squared(rounded[i] - before)
            s.n_inexact += size < CANCELLATION * peaks[2 * k] or extent < CANCELLATION * peaks[2 * k + 1]
            peaks[2 * k] = larger(peaks[2 * k], size)
            peaks[2 * k + 1] = larger(peaks[2 * k + 1], larger(extent, former))
            counts[k], drifts[k] = size, math.sqrt(move)
            longest, next_longest = larger(longest, drifts[k]), larger(next_longest, smaller(longest, drifts[k]))
        for k in range(s.K):
            drifts[k] += next_longest if drifts[k] == longest else longest
        s.shift = shift

    return body

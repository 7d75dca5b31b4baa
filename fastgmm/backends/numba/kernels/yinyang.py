"""Kernels for k-means with many centres, which are divided into clumps of neighbours (Ding and others, 2015).

Each row has an upper bound on the distance to its own centre, and for each clump a lower bound on the distance to any
other centre in it. Only clumps whose bound is not above the row's own are measured.
"""

import math
from typing import Any

from numpy import int64

from ..simd.elementary import short_loops, smaller, sqrt
from ..simd.pointers import advance
from ..simd.target import STRIP
from ..simd.vector import (
    add_scaled_square,
    add_square,
    append_bits,
    bits,
    load,
    load_rows,
    low_bits,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    store_sums,
    where,
    zeros,
)
from .declaration import Body, State, Variable, define, inlined, kernel
from .kmeans import four_distances
from .tiles import pack_strip
from .variables import GROUP, OVERREAD, PER_ROW

INF = math.inf

AHEAD = 32
"""How far ahead in a list of rows `pick_rows` prefetches."""

define(
    n_clumps=Variable("number", "int64"),
    clump_size=Variable("number", "int64"),  # a multiple of GROUP, or of 2 for wide rows
    members=Variable("borrowed", "int64"),  # (n_clumps, clump_size): the centres in each, in rising order
    clumped_means=Variable("borrowed", "real"),  # those centres, in whole vectors; infinite in a clump's spare room
    clump_of=Variable("borrowed", "int64"),  # for each centre
    moves=Variable("borrowed", "real"),  # how far each centre last moved, then 0, then the farthest in each clump
    bounds=Variable("borrowed", "real"),  # (n_clumps + 1, bound_step): the lower bounds, and last the upper
    bound_step=Variable("number", "int64"),
    lowest_bound=PER_ROW,
    listed=Variable("scratch", "int32", lambda n: (n.pitch + OVERREAD,)),
    nearest_centre=Variable("scratch", "int64", lambda n: (n.pitch,)),
    found=Variable("scratch", "real", lambda n: (n.K + 4, 64)),  # distances, and then results, for one strip
)


@kernel(
    reads="rows labels offset start size d K means column_mask n_clumps clump_of moves bound_step",
    writes="bounds lowest_bound score picked active",
)
def pick_rows() -> Body:
    """Widen the bounds by the last moves, and pick the rows whose centre may have changed. Label K means none yet."""

    def body(s: State) -> None:
        short_loops()
        d, K, size, step, moves, picked = s.d, s.K, s.size, s.bound_step, s.moves, s.picked
        lower, labels, lowest = advance(s.bounds, s.offset + s.start), advance(s.labels, s.start), s.lowest_bound
        upper = advance(lower, s.n_clumps * step)
        for t in range(0, size, s.strip):
            least = zeros(lower, 1, STRIP) + INF
            for g in range(s.n_clumps):
                bound = load(lower, g * step + t, STRIP) - moves[K + 1 + g]
                store(lower, g * step + t, bound)
                least = minimum(least, bound)
            store(lowest, t, least)
        n_unsure = 0
        for t in range(size):
            upper[t] = farthest = upper[t] + moves[labels[t]]
            picked[n_unsure] = t
            n_unsure += not lowest[t] > farthest

        # Measure each unsure row against its own centre, four at a time with lanes as columns. That settles most.
        for m in range(n_unsure, n_unsure + AHEAD + 3):
            picked[m] = 0
        for m in range(0, n_unsure, 4):
            for i in range(m + AHEAD, m + AHEAD + 4):
                for j in range(3):
                    prefetch(s.rows, picked[i] * d + j * s.line)
            a, b, c, e = picked[m], picked[m + 1], picked[m + 2], picked[m + 3]
            rows, centres = (a * d, b * d, c * d, e * d), (labels[a] * d, labels[b] * d, labels[c] * d, labels[e] * d)
            store_sums(s.score, m, four_distances(s.rows, rows, s.means, centres, s.column_mask, d, s.lanes))
        for m in range(0, n_unsure, s.strip):
            store(s.score, m, sqrt(load(s.score, m, STRIP)))
        active = 0
        for m in range(n_unsure):
            t = picked[m]
            upper[t], picked[active] = s.score[m] if labels[t] < K else INF, t
            active += not lowest[t] > upper[t]
        for m in range(active):  # its own clump is measured too, so that all rivals are rounded alike
            lower[s.clump_of[labels[picked[m]]] * step + picked[m]] = 0
        s.active = active

    return body


@inlined
def measure_packed(s: Any, which: Any, means: Any, width: int, lanes: int) -> None:
    """Write the squared distances from a clump's ``means`` to a strip of rows in ``found``. Lanes are rows."""
    x = s.one_strip
    pack_strip(x, s.rows, which, s.d, lanes, lanes)
    for k in range(0, s.clump_size, GROUP):
        distances = zeros(x, GROUP, STRIP)
        for j in range(s.d):
            distances = add_square(distances, load(x, j * s.strip, STRIP), splat(means, k * width + j, GROUP, width))
        store(s.found, k * 64, distances, 64)


@inlined
def measure_in_place(s: Any, which: Any, count: int, means: Any, width: int) -> None:
    """The same for ``count`` wide rows, which would take longer to transpose. Lanes are columns."""
    d, last = s.d, width - s.lanes
    for m in range(0, count, 4):
        offsets = which[m] * d, which[m + 1] * d, which[m + 2] * d, which[m + 3] * d
        for k in range(0, s.clump_size, 2):
            mean = advance(means, k * width)
            one = other = zeros(means, 4, 1)
            for j in range(0, last, s.lanes):
                x = load_rows(s.rows, j, offsets)
                one, other = add_square(one, x, load(mean, j, 1)), add_square(other, x, load(mean, width + j, 1))
            x, mask = load_rows(s.rows, last, offsets), load(s.column_mask, last, 1)
            store_sums(s.found, k * 64 + m, add_scaled_square(one, x, load(mean, last, 1), mask))
            store_sums(s.found, k * 64 + 64 + m, add_scaled_square(other, x, load(mean, width + last, 1), mask))


@kernel(
    reads="rows picked active offset start size d column_mask n_clumps clump_size members clumped_means clump_of "
    "bound_step",
    writes="bounds listed one_strip found score second nearest_centre best",
)
def search_clumps(lanes: int, wide: bool) -> Body:
    """Find each picked row's ``best`` centre (the first of equals), and renew the bounds of the clumps searched."""
    vectors = 64 // lanes

    def body(s: State) -> None:
        d, size, step, listed, found = s.d, s.size, s.bound_step, s.listed, s.found
        width = (d + lanes - 1) // lanes * lanes
        lower, least, next_least, nearest = advance(s.bounds, s.offset + s.start), s.score, s.second, s.nearest_centre
        upper, shrink = advance(lower, s.n_clumps * step), 1 - (d + 512) * s.eps  # an allowance for rounding
        for m in range(s.active):
            least[s.picked[m]], next_least[s.picked[m]], nearest[s.picked[m]] = INF, 0, 0
        for g in range(s.n_clumps if s.active else 0):
            bound, count = advance(lower, g * step), 0
            members, means = advance(s.members, g * s.clump_size), advance(s.clumped_means, g * s.clump_size * width)
            for t in range(0, size, 64):
                word = ~bits(load(bound, t, vectors) > load(upper, t, vectors))
                count = append_bits(listed, count, low_bits(word, size - t), t)
            for m in range(count, count + s.strip):
                listed[m] = 0
            for m in range(0, count, s.strip):
                n_rows = smaller(count - m, s.strip)
                if wide:
                    measure_in_place(s, advance(listed, m), n_rows, means, width)
                else:
                    measure_packed(s, advance(listed, m), means, width, lanes)
                member, index = zeros(found, 1, STRIP), zeros(found, 1, 1)
                first = second = member + INF
                for k in range(s.clump_size):
                    distance = load(found, k * 64, STRIP)
                    member = where(first > distance, index, member)
                    first, second = minimum(distance, first), minimum(maximum(distance, first), second)
                    index += 1.0
                store(found, 0, first)
                store(found, 64, second)
                store(found, 128, member)
                store(found, 192, sqrt(first) * shrink)
                for i in range(n_rows):
                    t, distance_to, centre = listed[m + i], found[i], members[int64(found[128 + i])]
                    bound[t] = found[192 + i]
                    wins = (distance_to < least[t]) | ((distance_to == least[t]) & (centre < nearest[t]))
                    place = size + (t - size) * wins  # a branch here would often be mispredicted
                    least[place], next_least[place], nearest[place] = distance_to, found[64 + i], centre
        for m in range(s.active):
            t = s.picked[m]
            s.best[m], upper[t] = nearest[t], math.sqrt(least[t])
            lower[s.clump_of[nearest[t]] * step + t] = math.sqrt(next_least[t]) * shrink

    return body

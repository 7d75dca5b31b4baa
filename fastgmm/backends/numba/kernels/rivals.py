"""Kernels for rounds of k-means with many centres, on the `codes` of rows that are in the order of their clusters.

Neighbouring rows then have the same few rivals. For each `BUNDLE` of rows and each centre, ``clearances`` holds a lower
bound on how much farther that centre is from a row than the row's own. Only centres whose clearance may be gone are
measured, and only rows whose codes show a new centre, or leave a doubt, are read.
"""

import math
from typing import Any

from numpy import int64

from ..simd import target
from ..simd.elementary import short_loops, smaller, sqrt
from ..simd.pointers import advance, location
from ..simd.target import STRIP
from ..simd.vector import (
    append_bits,
    bits,
    greatest,
    load,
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
from .codes import CODE_STRIP, SQUARES_ROUNDING, measure_codes
from .declaration import Body, State, Variable, define, inlined, kernel
from .kmeans import four_distances, move_row
from .variables import BUNDLE, GROUP, OVERREAD

LANES = target.lanes(4)
WORD, BUNDLE_VECTORS = 64 // LANES, BUNDLE // LANES

_PER_BUNDLE = Variable("scratch", "float32", lambda n: (BUNDLE,))

define(
    clearances=Variable("borrowed", "float32"),  # (bundles, clearance_step), in steps
    clearance_step=Variable("number", "int64"),  # K, rounded up to a multiple of 64
    bundle_labels=Variable("borrowed", "float32"),  # of the rows in their order here; K if a row has none yet
    row_order=Variable("borrowed", "int64"),  # where those are in `all_labels`
    all_labels=Variable("borrowed", "int64"),
    # For each row of a bundle: the least `code_distances`; the most at which a centre may be the nearest; and its
    # nearest centre if the codes leave no doubt, or else -1.
    bundle_least=_PER_BUNDLE,
    bundle_limits=_PER_BUNDLE,
    bundle_nearest=_PER_BUNDLE,
    unsure=Variable("scratch", "int32", lambda n: (n.tile + OVERREAD,)),  # rows of the tile
    candidate_ends=Variable("scratch", "int64", lambda n: (n.tile,)),  # where the centres of each end, in `live`
    candidate_distances=Variable("scratch", "real", lambda n: (4,)),
)


@inlined
def list_rivals(s: Any, clearances: Any) -> int:
    """Narrow a bundle's ``clearances`` by the last moves. List the centres that have none left; return how many."""
    own_moves, count = zeros(clearances, 1, 1), 0
    for k in range(0, s.K, LANES):
        own_moves = maximum(where(load(clearances, k, 1) > 0.0, 0.0, load(s.centre_moves, k, 1)), own_moves)
    own_move = greatest(own_moves)
    for k in range(0, s.K, 64):
        narrowed = load(clearances, k, WORD) - load(s.centre_moves, k, WORD) - own_move
        store(clearances, k, narrowed)
        word = low_bits(~bits(narrowed > 0.0), s.K - k)
        if word:
            count = append_bits(s.listed_components, count, word, k)
    for place in range(count, count + GROUP):
        s.listed_components[place] = 0
    return count


@inlined
def rank_rivals(s: Any, row: int, count: int, clearances: Any) -> int:
    """Rank the rivals for each row, and renew their ``clearances``. Return a bit for each row that may move."""
    distances, error, settled = s.code_distances, s.code_error, 0
    farthest = zeros(clearances, 1, STRIP)
    for t in range(0, BUNDLE, CODE_STRIP):
        best = zeros(clearances, 1, STRIP)
        first = second = best + math.inf
        for place in range(count):
            distance = load(distances, place * 64 + t, STRIP)
            best = where(first > distance, splat(s.centre_numbers, int64(s.listed_components[place]), 1, 0), best)
            first, second = minimum(distance, first), minimum(maximum(distance, first), second)
        norms = load(s.code_norms, row + t, STRIP)
        own = where(best > -1.0, sqrt(first + norms + SQUARES_ROUNDING), math.inf)
        reach = own + 2 * error
        limit = where(own == math.inf, math.inf, reach * reach + SQUARES_ROUNDING - norms)
        nearest, farthest = where(second > limit, best, -1.0), maximum(own, farthest)
        store(s.bundle_least, t, first)
        store(s.bundle_limits, t, limit)
        store(s.bundle_nearest, t, nearest)
        settled |= bits(nearest == load(s.bundle_labels, row + t, STRIP)) << t
    own = greatest(farthest)
    least = load(s.bundle_least, 0, BUNDLE_VECTORS)
    # An excess in squares makes the least clearance for the row that is farthest from its own centre.
    for place in range(count):
        excess = -greatest(least - load(distances, place * 64, BUNDLE_VECTORS))
        clearances[s.listed_components[place]] = math.sqrt(own * own + excess - 2 * SQUARES_ROUNDING) - own - 2 * error
    return ~settled


@kernel(
    reads="source index row_step offset start size d K codes code_norms code_error centre_codes centre_norms "
    "centre_numbers centre_moves clearance_step bundle_labels",
    writes="clearances listed_components code_distances bundle_least bundle_limits bundle_nearest "
    "unsure active live candidate_ends",
)
def find_unsure() -> Body:
    """List the rows that may have a new centre, and for each the centres that may be its nearest."""

    def body(s: State) -> None:
        short_loops()
        n_unsure = end = 0
        for start in range(0, s.size, BUNDLE):
            row = s.offset + s.start + start
            clearances = advance(s.clearances, row // BUNDLE * s.clearance_step)
            count = list_rivals(s, clearances)
            if count == 1:  # that is the centre of every row here
                continue
            for t in range(0, BUNDLE, CODE_STRIP):
                measure_codes(s, row + t, s.listed_components, count, advance(s.code_distances, t), 64)
            word, before = low_bits(rank_rivals(s, row, count, clearances), smaller(s.size - start, BUNDLE)), n_unsure
            n_unsure = append_bits(s.unsure, n_unsure, word, start)
            for m in range(before, n_unsure):
                t = s.unsure[m]
                source = advance(s.source, (s.index[s.start + t] if location(s.index) else s.start + t) * s.row_step)
                for j in range(0, smaller(s.d, 4 * s.line) + s.line - 1, s.line):
                    prefetch(source, j)
                if s.bundle_nearest[t - start] >= 0:
                    s.live[end], end = int64(s.bundle_nearest[t - start]), end + 1
                else:
                    for place in range(count):
                        s.live[end] = s.listed_components[place]
                        end += not s.code_distances[place * 64 + t - start] > s.bundle_limits[t - start]
                s.candidate_ends[m] = end
        for m in range(end, end + 3):
            s.live[m] = 0
        s.active = n_unsure

    return body


@kernel(
    reads="source index row_step column_step weights weight_step offset start active d K width means centres "
    "column_mask unsure live candidate_ends row_order",
    writes="copy candidate_distances bundle_labels all_labels counts firsts",
)
def move_unsure() -> Body:
    """Give each unsure row the nearest of its candidates (the first of equals), and move it if that is new."""

    def body(s: State) -> None:
        d, x, live, begin = s.d, s.copy, s.live, 0
        store(x, d, zeros(x, 1, 1))
        for m in range(s.active):
            t, end = s.start + s.unsure[m], s.candidate_ends[m]
            source = advance(s.source, (s.index[t] if location(s.index) else t) * s.row_step)
            for j in range(d):
                x[j] = source[j * s.column_step]
            new, least = int64(live[begin]), math.inf
            for i in range(begin, end if end > begin + 1 else 0, 4):
                four = live[i] * d, live[i + 1] * d, live[i + 2] * d, live[i + 3] * d
                terms = four_distances(x, (0, 0, 0, 0), s.means, four, s.column_mask, d, s.lanes)
                store_sums(s.candidate_distances, 0, terms)
                for j in range(smaller(4, end - i)):
                    if s.candidate_distances[j] < least:
                        new, least = live[i + j], s.candidate_distances[j]
            begin, old = end, int64(s.bundle_labels[s.offset + t])
            if new != old:
                s.bundle_labels[s.offset + t] = s.all_labels[s.row_order[s.offset + t]] = new
                move_row(s, x, old, new, s.weights[t * s.weight_step])

    return body

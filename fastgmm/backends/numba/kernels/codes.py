"""Kernels for k-means with many centres, which rule out most pairs of a row and a centre in 16-bit integers.

The *code* of a row or a centre is its offset from an origin, rounded to whole steps. Within `RADIUS` of the origin, the
distance between two codes is within ``code_error`` of the true distance. A row that lies beyond has an infinite norm,
and must be measured exactly. A centre that lies beyond is pulled in to that radius, which can only bring it nearer to
the other rows, so it is never ruled out wrongly.

In Lloyd's rounds the rows are sorted by cluster, so a `BUNDLE` of neighbours has the same few *rivals*: centres that
may be nearest to one of them. For each bundle and each centre, ``clearances`` holds a lower bound on how much farther
that centre is from a row than the row's own. Only centres whose clearance may be gone are measured on the codes, and
the true values of a row are read only if its code shows a new centre, or leaves a doubt.
"""

import math
from typing import Any

from numpy import int64, rint

from ..simd import target
from ..simd.language import (
    add_pair_products,
    add_scaled_square,
    add_square,
    advance,
    append_bits,
    as_float32,
    bits,
    greatest,
    inlined,
    load,
    load_rows,
    location,
    low_bits,
    maximum,
    minimum,
    prefetch,
    rounded,
    short_loops,
    smaller,
    splat,
    splat_rows,
    sqrt,
    squared,
    store,
    store_pairs,
    store_sums,
    where,
    zeros,
)
from ..simd.target import STRIP
from .declaration import Body, State, Variable, define, kernel
from .kmeans import move_row
from .variables import BUNDLE, GROUP, OVERREAD

RADIUS = 32000
"""Codes no longer than this fit in int16, and their dot products in int32."""

SQUARES_ROUNDING = 2048.0
"""How far float32 may put a squared distance between codes from the truth."""

CODE_STRIP = STRIP * target.lanes(4)
"""Rows whose codes lie together: for each pair of columns, that pair from each row."""

define(
    code_origin=Variable("model", "real", lambda n: (n.d,)),
    steps_per_unit=Variable("number", "float64"),
    code_error=Variable("number", "float64"),  # in steps
    codes=Variable("borrowed", "int32"),  # pairs of int16
    code_norms=Variable("borrowed", "float32"),  # squared
    centre_codes=Variable("model", "int32", lambda n: (n.padded_K, (n.d + 1) // 2)),
    centre_norms=Variable("model", "float32", lambda n: (n.padded_K,)),
    centre_numbers=Variable("model", "float32", lambda n: (n.K,)),  # k, or -1 if the centre lies beyond the radius
    coded_means=Variable("model", "real", lambda n: (n.K, n.d)),  # the centres that were last encoded
    centre_moves=Variable("model", "float32", lambda n: (n.K,)),  # since the time before, in steps
    # Squared distances from the codes of some rows to those of the listed centres, less the norms of the rows.
    code_distances=Variable("scratch", "float32", lambda n: (n.padded_K, n.pitch)),
)


@kernel(reads="strips offset start size d code_origin steps_per_unit", writes="codes code_norms score")
def encode_rows() -> Body:
    """Write the code and the norm of each row, and of those that pad the last strip. Lanes are rows."""

    def body(s: State) -> None:
        short_loops()
        d, first, n_pairs = s.d, s.offset + s.start, (s.d + 1) // 2
        for t in range(0, s.size, s.lanes):
            x, place = advance(s.strips, (t - t % s.strip) * d + t % s.strip), (first + t) % CODE_STRIP
            norm = code = zeros(x, 1, 1)
            for j in range(2 * n_pairs):
                before, code = code, zeros(x, 1, 1)
                if j < d:
                    steps = (load(x, j * s.strip, 1) - s.code_origin[j]) * s.steps_per_unit
                    code = rounded(minimum(maximum(steps, -RADIUS - 1), RADIUS + 1))
                    norm += code * code
                if j % 2:
                    store_pairs(s.codes, (first + t - place) * n_pairs + j // 2 * CODE_STRIP + place, before, code)
            store(s.score, t, where(norm > RADIUS**2, math.inf, norm))
        for t in range(s.size):
            s.code_norms[first + t] = s.score[t]

    return body


@kernel(
    reads="means d K code_origin steps_per_unit",
    writes="centre_codes centre_norms centre_numbers coded_means centre_moves",
)
def encode_centres() -> Body:
    """Write the code and the norm of each centre, and how far it has moved."""

    def body(s: State) -> None:
        short_loops()
        d = s.d
        for k in range(s.K):
            mean, former, length, move = advance(s.means, k * d), advance(s.coded_means, k * d), 0.0, 0.0
            for j in range(d):
                length += squared(1.0 * mean[j] - s.code_origin[j])
                move += squared(1.0 * mean[j] - former[j])
                former[j] = mean[j]
            is_inside = math.sqrt(length) * s.steps_per_unit <= RADIUS
            scale = s.steps_per_unit if is_inside else RADIUS / math.sqrt(length)
            code, norm = advance(s.centre_codes, k * ((d + 1) // 2)), int64(0)
            for j in range(d):
                whole = int64(rint((1.0 * mean[j] - s.code_origin[j]) * scale))
                code[j >> 1] = code[j >> 1] | whole << 16 if j & 1 else whole & 0xFFFF
                norm += whole * whole
            s.centre_norms[k], s.centre_numbers[k] = norm, k if is_inside else -1
            s.centre_moves[k] = math.sqrt(move) * s.steps_per_unit * (1 + 1e-6) + 0.01  # covers the bounds' rounding

    return body


@inlined
def measure_codes(s: Any, row: int, which: Any, count: int, out: Any, pitch: int) -> None:
    """Write the `code_distances` of the strip that begins at ``row`` from ``count`` centres. Lanes are rows.

    ``which`` lists the centres, and is padded with any two more, since they are measured three at a time.
    """
    n_pairs = (s.d + 1) // 2
    codes = advance(s.codes, row * n_pairs)
    ahead, stride = advance(codes, n_pairs * CODE_STRIP), GROUP * CODE_STRIP // (2 * count + GROUP) + 1
    for place in range(0, count, GROUP):
        a, b, c = int64(which[place]), int64(which[place + 1]), int64(which[place + 2])
        dots, group = zeros(codes, GROUP, STRIP), (a * n_pairs, b * n_pairs, c * n_pairs)
        for j in range(n_pairs):
            prefetch(ahead, 0)
            prefetch(ahead, stride)
            ahead = advance(ahead, 2 * stride)
            dots = add_pair_products(dots, load(codes, j * CODE_STRIP, STRIP), splat_rows(s.centre_codes, j, group))
        store(out, place * pitch, as_float32(dots) * -2.0 + splat_rows(s.centre_norms, 0, (a, b, c)), pitch)


# ---------------------------------------------------------------- Lloyd's rounds

LANES = target.lanes(4)
WORD, BUNDLE_VECTORS = 64 // LANES, BUNDLE // LANES

_PER_BUNDLE = Variable("scratch", "float32", lambda n: (BUNDLE,))

define(
    clearances=Variable("borrowed", "float32"),  # (bundles, clearance_step), in steps
    clearance_step=Variable("number", "int64"),  # K, rounded up to a multiple of 64
    bundle_labels=Variable("borrowed", "float32"),  # of the rows in their order here; K if a row has none yet
    row_order=Variable("borrowed", "int64"),  # where those are in `all_labels`
    all_labels=Variable("borrowed", "int64"),
    column_mask=Variable("borrowed", "real"),  # d ones, then zeros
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
    """Lower a bundle's ``clearances`` by the centres' moves. List the centres that have none left; return how many."""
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
    # A given gap in squared distance is the smallest gap in distance for the row that is farthest from its own centre.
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


@inlined
def four_distances(X: Any, rows: Any, means: Any, centres: Any, mask: Any, d: int, lanes: int) -> Any:
    """Return the terms of the squared distances of four pairs, given by their offsets. Lanes are columns."""
    distances, last = zeros(X, 4, 1), (d - 1) // lanes * lanes
    for j in range(0, last, lanes):
        distances = add_square(distances, load_rows(X, j, rows), load_rows(means, j, centres))
    return add_scaled_square(distances, load_rows(X, last, rows), load_rows(means, last, centres), load(mask, last, 1))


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

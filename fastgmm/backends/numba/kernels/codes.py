"""Kernels that round rows and centres to 16-bit codes, from which k-means rules out most pairs of the two.

A code is an offset from an origin, in whole steps. Within `RADIUS` of the origin, the distance between two codes is
within `code_error` of the true distance. A row that lies beyond has an infinite norm, and must be measured exactly. A
centre that lies beyond is drawn in, which only brings it nearer to the other rows.
"""

import math
from typing import Any

from numpy import int64, rint

from ..simd import target
from ..simd.elementary import short_loops, squared
from ..simd.integers import add_pair_products, as_float32, rounded, store_pairs
from ..simd.pointers import advance
from ..simd.target import STRIP
from ..simd.vector import load, maximum, minimum, prefetch, splat_rows, store, where, zeros
from .declaration import Body, State, Variable, define, inlined, kernel
from .variables import GROUP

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
    centre_numbers=Variable("model", "float32", lambda n: (n.K,)),  # k, or -1 if the centre was drawn in
    coded_means=Variable("model", "real", lambda n: (n.K, n.d)),  # the centres that were last encoded
    centre_moves=Variable("model", "float32", lambda n: (n.K,)),  # since the time before, in steps
    # Squared distances between codes, less the norms of the rows.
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

    ``which`` lists the centres, and then any two more.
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

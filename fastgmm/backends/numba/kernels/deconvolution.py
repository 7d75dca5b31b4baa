"""Kernels for rows with measurement errors: extreme deconvolution (Bovy, Hogg and Roweis, 2011). Lanes are rows.

Under a component with covariance ``V``, a row with error covariance ``S`` has the covariance ``T = V + S``. So each
pair of a row and a component needs a factorisation of its own, and a strip of rows makes its factorisations together.

Each kernel comes in two variants that share that work. One writes ``joint``. The other, with ``moments``, adds the
expected moments of the rows' true values to the totals. A missing value has a zero in ``observed``, which cuts its
column out of ``T``. Tiles are float64.
"""

import math

from ..simd.language import advance, load, log, smaller, sqrt, store, total, where, zeros
from ..simd.target import STRIP, WIDE
from .declaration import Body, State, Variable, define, kernel
from .variables import Sizes

HEADROOM = 2.0
"""A factor in each product of ratios, so that rounding cannot take it below 1, where the vector `log` is undefined."""

LOG_HEADROOM = math.log(HEADROOM)


def _entries(n: Sizes) -> int:
    """The numbers in a row's errors: a lower triangle, row after row, or a diagonal."""
    return n.d * (n.d + 1) // 2 if n.totals.height > 1 else n.d


def _strips(count: int) -> tuple[int, int]:
    return count, STRIP * WIDE


define(
    covariances=Variable("borrowed", "real"),  # (K, d, d), or (K, d) for `independent`
    inverse_pivots=Variable("borrowed", "real"),  # (K, d): of the Cholesky factorisation of each covariance
    # Laid out as `strips` is.
    observed=Variable("scratch", "real", lambda n: (n.tile, n.d)),
    error_strips=Variable("scratch", "real", lambda n: (n.tile, _entries(n))),
    # For one strip.
    root=Variable("scratch", "real", lambda n: _strips(_entries(n))),  # L, with L L' = T and its diagonal inverted
    whitened=Variable("scratch", "real", lambda n: _strips(n.d)),  # inv(L) (x - mean)
    gains=Variable("scratch", "real", lambda n: _strips(n.totals.height * n.d)),  # (inv(L) V)'
    estimates=Variable("scratch", "real", lambda n: _strips(n.d)),  # the expected true values, less the anchor
    # One component's moments over the tile, lane by lane.
    lane_firsts=Variable("scratch", "real", lambda n: _strips(n.d)),
    lane_squares=Variable("scratch", "real", lambda n: _strips(_entries(n))),
)

INPUTS = "strips observed error_strips size d K pitch means biases covariances inverse_pivots missing_terms"
FOR_MOMENTS = "scale tile_anchors width square_step"


@kernel(reads="rows errors error_side start size d", writes="strips observed error_strips")
def pack(triangles: bool, missing: bool) -> Body:
    """Transpose the rows and their errors, as ``triangles`` or diagonals. The last row pads the last strip."""

    def body(s: State) -> None:
        d, side, strip = s.d, s.error_side, s.strip
        entries = d * (d + 1) // 2 if triangles else d
        for t in range((s.size + strip - 1) // strip * strip):
            row, lane = smaller(t, s.size - 1), t % strip
            x, given = advance(s.rows, row * d), advance(s.errors, (s.start + row) * side * d)
            at, out = (t - lane) * d + lane, advance(s.error_strips, (t - lane) * entries + lane)
            for i in range(d):
                seen = not missing or x[i] == x[i]
                s.strips[at + i * strip], s.observed[at + i * strip] = x[i] if seen else 0.0, 1.0 if seen else 0.0
                for j in range(i if triangles else 0):
                    out[0] = given[i * d + j] if side > 1 and seen and (not missing or x[j] == x[j]) else 0.0
                    out = advance(out, strip)
                out[0] = given[i * d + i if side > 1 else i] if seen else 0.0
                out = advance(out, strip)

    return body


@kernel(
    reads=f"{INPUTS} {FOR_MOMENTS}",
    writes="root whitened gains estimates lane_firsts lane_squares joint counts firsts squares",
)
def correlated(moments: bool) -> Body:
    """With ``L L' = T``, ``y = inv(L) (x - mean)`` and ``G = inv(L) V``, a true value is ``N(mean + G'y, V - G'G)``.

    The determinant of ``T`` enters as the ratios of its pivots to those of ``V``, which the bias already holds.
    """

    def body(s: State) -> None:
        d, strip, L, y, G, b = s.d, s.strip, s.root, s.whitened, s.gains, s.estimates
        entries, nothing = d * (d + 1) // 2, zeros(L, 1, STRIP)
        for k in range(s.K):
            mean, V, joint = advance(s.means, k * d), advance(s.covariances, k * d * d), advance(s.joint, k * s.pitch)
            count = nothing
            for i in range(entries if moments else 0):
                store(s.lane_squares, i * strip, nothing)
                store(s.lane_firsts, smaller(i, d - 1) * strip, nothing)
            for t in range(0, s.size, strip):
                x, seen, S = advance(s.strips, t * d), advance(s.observed, t * d), advance(s.error_strips, t * entries)
                deviance, ratios = nothing, nothing + HEADROOM
                for i in range(d):
                    row, own = i * (i + 1) // 2 * strip, load(seen, i * strip, STRIP)
                    pivot = load(S, row + i * strip, STRIP) + V[i * d + i]
                    deviation = (load(x, i * strip, STRIP) - mean[i]) * own
                    for j in range(i):
                        above, both = j * (j + 1) // 2 * strip, own * load(seen, j * strip, STRIP)
                        entry = load(S, row + j * strip, STRIP) + both * V[i * d + j]
                        for c in range(j):
                            entry = entry - load(L, row + c * strip, STRIP) * load(L, above + c * strip, STRIP)
                        entry = entry * load(L, above + j * strip, STRIP)
                        store(L, row + j * strip, entry)
                        pivot, deviation = pivot - entry * entry, deviation - entry * load(y, j * strip, STRIP)
                    inverse = 1.0 / sqrt(pivot)
                    deviation = deviation * inverse
                    store(L, row + i * strip, inverse)
                    store(y, i * strip, deviation)
                    if moments:
                        for a in range(d):
                            entry = own * V[i * d + a]
                            for c in range(i):
                                entry = entry - load(L, row + c * strip, STRIP) * load(G, (a * d + c) * strip, STRIP)
                            store(G, (a * d + i) * strip, entry * inverse)
                        continue
                    deviance += deviation * deviation
                    deviance += (own - 1.0) * (2 * s.missing_terms[k * d + i])
                    ratios = ratios * where(own > 0.0, pivot * s.inverse_pivots[k * d + i], 1.0)
                    if i % 5 == 4 or i == d - 1:  # before the product can overflow
                        deviance, ratios = deviance + (log(ratios) - LOG_HEADROOM) + ratios * 0.0, nothing + HEADROOM
                if not moments:
                    store(joint, t, s.biases[k] - 0.5 * deviance)
                    continue

                r = load(joint, t, STRIP) * load(s.scale, t, STRIP)
                count += r
                for i in range(d):
                    row, estimate = i * (i + 1) // 2 * strip, nothing + (mean[i] - s.tile_anchors[k * d + i])
                    for c in range(d):
                        estimate += load(G, (i * d + c) * strip, STRIP) * load(y, c * strip, STRIP)
                    store(b, i * strip, estimate)
                    store(s.lane_firsts, i * strip, load(s.lane_firsts, i * strip, STRIP) + r * estimate)
                    for j in range(i + 1):
                        entry = nothing + V[i * d + j]
                        for c in range(d):
                            entry = entry - load(G, (i * d + c) * strip, STRIP) * load(G, (j * d + c) * strip, STRIP)
                        entry = r * entry + r * estimate * load(b, j * strip, STRIP)
                        store(s.lane_squares, row + j * strip, load(s.lane_squares, row + j * strip, STRIP) + entry)
            if moments:
                s.counts[k] += total(count)
                for i in range(d):
                    s.firsts[k * s.width + i] += total(load(s.lane_firsts, i * strip, STRIP))
                    squares = advance(s.squares, k * s.square_step + i * s.width)
                    for j in range(i + 1):
                        squares[j] += total(load(s.lane_squares, (i * (i + 1) // 2 + j) * strip, STRIP))

    return body


@kernel(reads=f"{INPUTS} {FOR_MOMENTS}", writes="joint counts firsts squares")
def independent(moments: bool) -> Body:
    """Diagonal ``V`` and ``S``: with ``g = V / T``, a true value is ``N(mean + g (x - mean), g S)`` in each column."""

    def body(s: State) -> None:
        d, strip, nothing = s.d, s.strip, zeros(s.strips, 1, STRIP)
        for k in range(s.K):
            mean, V, joint = advance(s.means, k * d), advance(s.covariances, k * d), advance(s.joint, k * s.pitch)
            for t in range(0, 0 if moments else s.size, strip):
                deviance, ratios = nothing, nothing + HEADROOM
                for j in range(d):
                    at = t * d + j * strip
                    seen, T = load(s.observed, at, STRIP), load(s.error_strips, at, STRIP) + V[j]
                    deviation = (load(s.strips, at, STRIP) - mean[j]) * seen
                    deviance += deviation * deviation / T + (seen - 1.0) * (2 * s.missing_terms[k * d + j])
                    ratios = ratios * (T * s.inverse_pivots[k * d + j])
                    if j % 5 == 4 or j == d - 1:
                        deviance, ratios = deviance + (log(ratios) - LOG_HEADROOM) + ratios * 0.0, nothing + HEADROOM
                store(joint, t, s.biases[k] - 0.5 * deviance)
            for j in range(d if moments else 0):
                count = first = square = nothing
                for t in range(0, s.size, strip):
                    at, r = t * d + j * strip, load(joint, t, STRIP) * load(s.scale, t, STRIP)
                    seen, S = load(s.observed, at, STRIP), load(s.error_strips, at, STRIP)
                    gain = seen * V[j] / (S + V[j])
                    estimate = gain * (load(s.strips, at, STRIP) - mean[j]) + (mean[j] - s.tile_anchors[k * d + j])
                    count += r
                    first += r * estimate
                    square += r * estimate * estimate + r * (gain * S + (1.0 - seen) * V[j])
                s.counts[k] += total(count) if j == 0 else 0.0
                s.firsts[k * s.width + j] += total(first)
                s.squares[k * s.square_step + j] += total(square)

    return body

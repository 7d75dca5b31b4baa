"""Kernels for rows whose patterns of missing values are too rare to get a pass of their own. Tiles are float64.

With a precision ``P``, missing columns ``m``, observed ones ``o`` and deviations ``e = x - mean``,
``e_m | e_o ~ N(-inv(P_mm) P_mo e_o, inv(P_mm))``. The density of the observed columns is the full density at that
conditional mean, divided by the conditional density there.
"""

from typing import Any

from ..simd.language import (
    add_rows,
    add_to,
    advance,
    append_bits,
    bits,
    inlined,
    load,
    log,
    low_bits,
    smaller,
    sqrt,
    store,
    total,
    where,
    zeros,
)
from ..simd.target import STRIP, WIDE
from .declaration import Body, State, Variable, define, kernel
from .density import PANEL
from .variables import OVERREAD, round_up

WORD = 64 // WIDE
"""Vectors that give one bit each to a 64-bit word."""

NEGLIGIBLE = 1e-32
"""A responsibility so far below rounding that its component is left out of an imputed value."""

define(
    # Each row's missing columns, as consecutive lists that begin at missing_edges[t].
    missing_columns=Variable("scratch", "int32", lambda n: (n.tile * n.d + OVERREAD,)),
    missing_edges=Variable("scratch", "int64", lambda n: (n.tile + 1,)),
    variances=Variable("borrowed", "real"),  # (K, width)
    # For correlated columns, the last axis of these, and of `factors` and `missing_terms`, is a vector of components.
    # The rows of matrices are padded with zeros to whole panels, and `factor_step` counts such rows.
    lane_means=Variable("borrowed", "real"),
    lane_precisions=Variable("borrowed", "real"),
    lane_resp=Variable("scratch", "real", lambda n: (n.tile, WIDE)),
    lane_totals=Variable("scratch", "real", lambda n: (2 + n.d, round_up(n.d, PANEL), WIDE)),
    workspace=Variable("scratch", "real", lambda n: (2 * round_up(n.d, PANEL) + n.d * (n.d + 1) // 2, WIDE)),
)


@kernel(reads="strips active d K pitch means biases scales missing_terms", writes="joint")
def independent() -> Body:
    """The densities for diagonal factors, from which a missing value drops out. Lanes are rows."""

    def body(s: State) -> None:
        d, means, scales, missing_terms = s.d, s.means, s.scales, s.missing_terms
        for t in range(0, s.active, s.strip):
            x = advance(s.strips, t * d)
            for k in range(s.K):
                distance = zeros(x, 1, STRIP)
                for j in range(d):
                    column, i = load(x, j * s.strip, STRIP), k * d + j
                    y = (column - means[i]) * scales[i]
                    distance += where(column == column, y * y, -2 * missing_terms[i])
                store(s.joint, k * s.pitch + t, s.biases[k] - 0.5 * distance)

    return body


@kernel(
    reads="rows live ends resp resp_step d K means variances tile_anchors width square_step",
    writes="workspace firsts squares",
)
def independent_moments(matrices: bool) -> Body:
    """A missing value has its component's own mean and variance. Lanes are columns.

    Second moments are ``matrices``, or else diagonals.
    """

    def body(s: State) -> None:
        d, width, rows, live, begin = s.d, s.width, s.rows, s.live, 0
        for k in range(s.K):
            end, resp, squares = s.ends[k], advance(s.resp, k * s.resp_step), advance(s.squares, k * s.square_step)
            for j in range(0, d if end > begin and not matrices else 0, WIDE):
                mean, anchor = load(s.means, k * d + j, 1), load(s.tile_anchors, k * d + j, 1)
                first = square = unseen = zeros(rows, 1, 1)
                for m in range(begin, end):
                    x, r = load(rows, live[m] * d + j, 1), resp[live[m]]
                    deviation = where(x == x, x, mean) - anchor
                    first += deviation * r
                    square += deviation * r * deviation
                    unseen += where(x == x, 0.0, r)
                add_to(s.firsts, k * width + j, first)
                add_to(squares, j, square + unseen * load(s.variances, k * width + j, 1))
            for m in range(begin, end if matrices else begin):
                row, filled = advance(rows, live[m] * d), s.workspace
                for i in range(d):
                    filled[i] = (row[i] if row[i] == row[i] else s.means[k * d + i]) - s.tile_anchors[k * d + i]
                    squares[i * width + i] += 0.0 if row[i] == row[i] else resp[live[m]] * s.variances[k * width + i]
                for j in range(0, d, WIDE):
                    weighted = load(filled, j, 1) * resp[live[m]]
                    add_to(s.firsts, k * width + j, weighted)
                    for i in range(j, d):
                        add_to(squares, i * width + j, weighted * filled[i])
            begin = end

    return body


@kernel(reads="rows size d", writes="missing_columns missing_edges")
def find_missing() -> Body:
    """List each row's missing columns."""

    def body(s: State) -> None:
        d, end = s.d, 0
        for t in range(s.size):
            s.missing_edges[t] = end
            for j in range(0, d, 64):
                x = load(s.rows, t * d + j, WORD)
                end = append_bits(s.missing_columns, end, low_bits(~bits(x == x), d - j), j)
        s.missing_edges[s.size] = end

    return body


@inlined
def _fill_in(x: Any, missing: Any, m: int, means: Any, P: Any, d: int, padded: int, e: Any, z: Any, root: Any) -> None:
    """Write the deviations of the row ``x`` to ``e``, with its ``m`` ``missing`` values at their conditional means.

    ``root`` is left as the Cholesky factor of ``P_mm``, row after row, with its diagonal inverted.
    """
    nothing = zeros(e, 1, 1)
    for j in range(d):
        store(e, j * WIDE, x[j] - load(means, j * WIDE, 1))
    for a in range(m):
        store(e, missing[a] * WIDE, nothing)
    for a in range(m):  # root z = -P_mo e_o
        precision, row = advance(P, missing[a] * padded * WIDE), advance(root, a * (a + 1) // 2 * WIDE)
        terms = zeros(e, PANEL, 1)
        for j in range(0, padded * WIDE, PANEL * WIDE):
            terms += load(precision, j, 1, PANEL, WIDE) * load(e, j, 1, PANEL, WIDE)
        rhs, pivot = nothing - add_rows(nothing, terms), load(precision, missing[a] * WIDE, 1)
        for b in range(a):
            entry, above = load(precision, missing[b] * WIDE, 1), advance(root, b * (b + 1) // 2 * WIDE)
            for c in range(0, b * WIDE, WIDE):
                entry = entry - load(row, c, 1) * load(above, c, 1)
            entry = entry * load(above, b * WIDE, 1)
            store(row, b * WIDE, entry)
            pivot, rhs = pivot - entry * entry, rhs - entry * load(z, b * WIDE, 1)
        inverse = 1.0 / sqrt(pivot)
        store(row, a * WIDE, inverse)
        store(z, a * WIDE, rhs * inverse)
    for a in range(m - 1, -1, -1):  # root' e_m = z
        store(e, missing[a] * WIDE, _substitute(root, z, a))


@inlined
def _substitute(root: Any, z: Any, a: int) -> Any:
    """One step of solving ``root' y = z`` from the end: return ``y[a]``, and take its part out of the rest of ``z``."""
    row = advance(root, a * (a + 1) // 2 * WIDE)
    y = load(z, a * WIDE, 1) * load(row, a * WIDE, 1)
    for b in range(0, a * WIDE, WIDE):
        store(z, b, load(z, b, 1) - load(row, b, 1) * y)
    return y


CONDITIONING = "rows missing_columns missing_edges size d K factor_step lane_means lane_precisions"


@kernel(reads=f"{CONDITIONING} pitch biases factors missing_terms", writes="workspace joint")
def correlated() -> Body:
    """The densities for triangular factors. Lanes are components, since a row takes the same steps under each."""

    def body(s: State) -> None:
        d, size, padded = s.d, s.size, (s.d + PANEL - 1) // PANEL * PANEL
        e, z, root = s.workspace, advance(s.workspace, padded * WIDE), advance(s.workspace, 2 * padded * WIDE)
        store(e, (padded - PANEL) * WIDE, zeros(e, 1, PANEL))
        for k in range(0, s.K, WIDE):
            means, own = advance(s.lane_means, k * d), k * s.factor_step
            U, P = advance(s.factors, own * padded), advance(s.lane_precisions, own * padded)
            for t in range(size):
                missing, m = advance(s.missing_columns, s.missing_edges[t]), s.missing_edges[t + 1] - s.missing_edges[t]
                _fill_in(advance(s.rows, t * d), missing, m, means, P, d, padded, e, z, root)
                density, ratios = load(s.biases, k, 1), zeros(e, 1, 1) + 1.0
                for a in range(m):  # correlation shrinks the determinant of P_mm below the product of its diagonal
                    inverse = load(root, a * (a + 3) // 2 * WIDE, 1)
                    density += load(s.missing_terms, own + missing[a] * WIDE, 1)
                    ratios = ratios * (load(P, missing[a] * (padded + 1) * WIDE, 1) * inverse * inverse)
                    if a % 8 == 7 or 0 < a == m - 1:  # before the product can overflow
                        density, ratios = density + 0.5 * log(ratios), zeros(e, 1, 1) + 1.0
                distance = zeros(e, 1, 1)
                for i in range(0, d, PANEL):
                    panel = zeros(e, PANEL, 1)
                    for j in range(smaller(d, i + PANEL)):
                        panel += load(U, (j * padded + i) * WIDE, 1, PANEL, WIDE) * load(e, j * WIDE, 1)
                    distance = add_rows(distance, panel * panel)
                store(z, 0, density - 0.5 * distance)
                for lane in range(smaller(WIDE, s.K - k)):
                    s.joint[(k + lane) * s.pitch + t] = z[lane]
        for k in range(s.K):  # fill out the last strip, as `tiles.pack` does for the other density kernels
            for t in range(size, size + s.strip):
                s.joint[k * s.pitch + t] = s.joint[k * s.pitch + size - 1]

    return body


@kernel(reads=f"{CONDITIONING} start pitch joint scale", writes="workspace lane_resp output")
def write_imputed() -> Body:
    """Write the rows to ``output`` (n, d), with each missing value at its expected one. Lanes are components."""

    def body(s: State) -> None:
        d, size, padded, out = s.d, s.size, (s.d + PANEL - 1) // PANEL * PANEL, advance(s.output, s.start * s.d)
        e, z, root = s.workspace, advance(s.workspace, padded * WIDE), advance(s.workspace, 2 * padded * WIDE)
        store(e, (padded - PANEL) * WIDE, zeros(e, 1, PANEL))
        for i in range(size * d):
            out[i] = s.rows[i] if s.rows[i] == s.rows[i] else 0.0
        for k in range(0, s.K, WIDE):
            means, P = advance(s.lane_means, k * d), advance(s.lane_precisions, k * s.factor_step * padded)
            for lane in range(WIDE):
                for t in range(size):
                    s.lane_resp[t * WIDE + lane] = s.joint[(k + lane) * s.pitch + t] if k + lane < s.K else 0.0
            for t in range(size):
                r = load(s.lane_resp, t * WIDE, 1) * s.scale[t]
                if not bits(r > NEGLIGIBLE):
                    continue
                missing, m = advance(s.missing_columns, s.missing_edges[t]), s.missing_edges[t + 1] - s.missing_edges[t]
                _fill_in(advance(s.rows, t * d), missing, m, means, P, d, padded, e, z, root)
                for a in range(m):  # a lane with no responsibility may have overflowed
                    value = load(means, missing[a] * WIDE, 1) + load(e, missing[a] * WIDE, 1)
                    out[t * d + missing[a]] += total(where(r > NEGLIGIBLE, r * value, 0.0))

    return body


@kernel(
    reads=f"{CONDITIONING} live ends resp resp_step tile_anchors width square_step",
    writes="workspace lane_resp lane_totals firsts squares",
)
def correlated_moments() -> Body:
    """Add the moments of each listed row, once filled in, and its conditional covariance. Lanes are components."""

    def body(s: State) -> None:
        d, size, padded, begin = s.d, s.size, (s.d + PANEL - 1) // PANEL * PANEL, 0
        e, z, root = s.workspace, advance(s.workspace, padded * WIDE), advance(s.workspace, 2 * padded * WIDE)
        firsts, squares, anchors = s.lane_totals, advance(s.lane_totals, 2 * d * WIDE), advance(s.lane_totals, d * WIDE)
        store(e, (padded - PANEL) * WIDE, zeros(e, 1, PANEL))
        for k in range(0, s.K, WIDE):
            means, P = advance(s.lane_means, k * d), advance(s.lane_precisions, k * s.factor_step * padded)
            for i in range(size * WIDE):
                s.lane_resp[i] = 0
            for i in range((2 + d) * padded * WIDE):
                s.lane_totals[i] = 0
            for lane in range(smaller(WIDE, s.K - k)):
                for item in range(begin, s.ends[k + lane]):
                    s.lane_resp[s.live[item] * WIDE + lane] = s.resp[(k + lane) * s.resp_step + s.live[item]]
                for j in range(d):
                    anchors[j * WIDE + lane] = s.tile_anchors[(k + lane) * d + j]
                begin = s.ends[k + lane]

            for t in range(size):
                x, r = advance(s.rows, t * d), load(s.lane_resp, t * WIDE, 1)
                if not bits(r > 0.0):
                    continue
                missing, m = advance(s.missing_columns, s.missing_edges[t]), s.missing_edges[t + 1] - s.missing_edges[t]
                _fill_in(x, missing, m, means, P, d, padded, e, z, root)
                for j in range(d):  # a lane in which the row is not listed may have overflowed
                    value, anchor = zeros(e, 1, 1) + x[j], load(anchors, j * WIDE, 1)
                    filled = load(e, j * WIDE, 1) + (load(means, j * WIDE, 1) - anchor)
                    store(e, j * WIDE, where(r > 0.0, where(value == value, value - anchor, filled), 0.0))
                for i in range(d):
                    weighted = load(e, i * WIDE, 1) * r
                    add_to(firsts, i * WIDE, weighted)
                    for j in range(0, (i + 1) * WIDE, PANEL * WIDE):
                        add_to(squares, i * padded * WIDE + j, weighted * load(e, j, PANEL))
                for c in range(m):  # inv(P_mm) is the sum of z z' over the rows z of inv(root)
                    for a in range(c + 1):
                        store(z, a * WIDE, zeros(e, 1, 1) + (1.0 if a == c else 0.0))
                    for a in range(c, -1, -1):
                        store(z, a * WIDE, _substitute(root, z, a))
                    for a in range(c + 1):
                        for b in range(a + 1):
                            term = r * load(z, a * WIDE, 1) * load(z, b * WIDE, 1)
                            add_to(squares, (missing[a] * padded + missing[b]) * WIDE, term)

            for lane in range(smaller(WIDE, s.K - k)):
                for i in range(d):
                    s.firsts[(k + lane) * s.width + i] += firsts[i * WIDE + lane]
                    out = advance(s.squares, (k + lane) * s.square_step + i * s.width)
                    for j in range(i + 1):
                        out[j] += squares[(i * padded + j) * WIDE + lane]

    return body

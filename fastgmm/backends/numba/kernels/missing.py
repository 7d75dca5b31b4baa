"""Kernels for rows whose patterns of missing values are too rare to get a pass of their own. Tiles are float64.

With a precision ``P``, missing columns ``m``, observed ones ``o`` and deviations ``e = x - mean``,
``e_m | e_o ~ N(-inv(P_mm) P_mo e_o, inv(P_mm))``. The density of the observed columns is the full density at that
conditional mean, divided by the conditional density there.

So once the conditional means fill the gaps, the work that grows as the square of the width is that of complete rows.
The second moments also gain the conditional covariances.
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
    short_loops,
    smaller,
    sqrt,
    store,
    where,
    zeros,
)
from ..simd.target import STRIP, WIDE
from .declaration import Body, State, Variable, define, kernel
from .density import PANEL, whitened_norm, whitened_norms
from .variables import OVERREAD, round_up

WORD = 64 // WIDE
"""Vectors that give one bit each to a 64-bit word."""

NEGLIGIBLE = 1e-32
"""A responsibility so far below rounding that its component is left out of an imputed value."""

define(
    # Each row's missing columns, as consecutive lists that begin at missing_edges[t].
    missing_columns=Variable("scratch", "int32", lambda n: (n.tile * n.d + OVERREAD,)),
    missing_edges=Variable("scratch", "int64", lambda n: (n.tile + 1,)),
    missing_places=Variable("scratch", "int32", lambda n: (n.tile * n.d,)),  # of each in its strip
    pattern_starts=Variable("scratch", "int64", lambda n: (n.tile,)),  # where each row's run of one pattern begins
    variances=Variable("borrowed", "real"),  # (K, width)
    # For correlated columns, the last axis of these, and of `missing_terms`, is a vector of components.
    # The rows of matrices are padded with zeros to whole panels, and `precision_step` counts such rows.
    lane_means=Variable("borrowed", "real"),
    lane_precisions=Variable("borrowed", "real"),
    precision_step=Variable("number", "int64"),
    lane_resp=Variable("scratch", "real", lambda n: (n.tile, WIDE)),
    inverse_root=Variable("scratch", "real", lambda n: (n.d, n.d, WIDE)),
    lane_totals=Variable("scratch", "real", lambda n: (n.d * (n.d + 1) // 2, WIDE)),
    # The conditional mean of each missing deviation, as (K / lanes, the tile's missing values, lanes).
    fills=Variable("scratch", "real", lambda n: (round_up(n.K, WIDE), n.tile * n.d)),
    origin=Variable("model", "real", lambda n: (n.d,)),  # zeros
    filled_rows=Variable("scratch", "real", lambda n: (n.K * n.tile * n.d + OVERREAD,)),
    filled_resp=Variable("scratch", "real", lambda n: (n.K * n.tile,)),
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


@kernel(reads="rows size d", writes="missing_columns missing_edges missing_places pattern_starts")
def find_missing() -> Body:
    """List each row's missing columns, and note which rows have the same as the one before."""

    def body(s: State) -> None:
        short_loops()
        d, columns, before, end = s.d, s.missing_columns, 0, 0
        for t in range(s.size):
            s.missing_edges[t] = begin = end
            for j in range(0, d, 64):
                x = load(s.rows, t * d + j, WORD)
                end = append_bits(columns, end, low_bits(~bits(x == x), d - j), j)
            differs = t == 0 or end - begin != begin - before
            for a in range(end - begin):
                s.missing_places[begin + a] = columns[begin + a] * s.strip + t % s.strip
                differs |= columns[begin + a] != columns[before + a]
            s.pattern_starts[t], before = t if differs else s.pattern_starts[t - 1], begin
        s.missing_edges[s.size] = end

    return body


@inlined
def _row(triangle: Any, a: int) -> Any:
    """Return row ``a`` of a lower ``triangle`` of vectors, which is stored row after row."""
    return advance(triangle, (a * (a + 1) >> 1) * WIDE)


@inlined
def _factorise(missing: Any, m: int, P: Any, padded: int, root: Any) -> None:
    """Write the Cholesky factor of ``P_mm`` to the triangle ``root``, with its diagonal inverted.

    It goes column by column, since the entries of a column need not wait for each other.
    """
    for b in range(m):
        precision, above = advance(P, missing[b] * padded * WIDE), _row(root, b)
        pivot = load(precision, missing[b] * WIDE, 1)
        for c in range(0, b * WIDE, WIDE):
            pivot = pivot - load(above, c, 1) * load(above, c, 1)
        inverse = 1.0 / sqrt(pivot)
        store(above, b * WIDE, inverse)
        for a in range(b + 1, m):
            entry, row = load(precision, missing[a] * WIDE, 1), _row(root, a)
            for c in range(0, b * WIDE, WIDE):
                entry = entry - load(row, c, 1) * load(above, c, 1)
            store(row, b * WIDE, entry * inverse)


@inlined
def _invert(root: Any, m: int, columns: Any) -> None:
    """Write the ``columns`` (m, m) of the inverse of the factor that `_factorise` left in ``root``."""
    for a in range(m):
        row = _row(root, a)
        inverse = load(row, a * WIDE, 1)
        for b in range(a):
            entry, column = zeros(root, 1, 1), advance(columns, b * m * WIDE)
            for c in range(b * WIDE, a * WIDE, WIDE):
                entry = entry - load(row, c, 1) * load(column, c, 1)
            store(column, a * WIDE, entry * inverse)
        store(columns, a * (m + 1) * WIDE, inverse)


@inlined
def _fill_in(x: Any, missing: Any, m: int, means: Any, P: Any, d: int, padded: int, e: Any, root: Any, z: Any) -> None:
    """Write the conditional means of the ``m`` ``missing`` deviations of the row ``x`` to ``z``. ``e`` is scratch."""
    nothing = zeros(e, 1, 1)
    for j in range(d):
        store(e, j * WIDE, x[j] - load(means, j * WIDE, 1))
    for a in range(m):
        store(e, missing[a] * WIDE, nothing)
    for a in range(m):  # root z = -P_mo e_o
        precision, row = advance(P, missing[a] * padded * WIDE), _row(root, a)
        terms = zeros(e, PANEL, 1)
        for j in range(0, padded * WIDE, PANEL * WIDE):
            terms += load(precision, j, 1, PANEL, WIDE) * load(e, j, 1, PANEL, WIDE)
        rhs = nothing - add_rows(nothing, terms)
        for b in range(0, a * WIDE, WIDE):
            rhs = rhs - load(row, b, 1) * load(z, b, 1)
        store(z, a * WIDE, rhs * load(row, a * WIDE, 1))
    for a in range(m - 1, -1, -1):  # root' y = z, in place
        row = _row(root, a)
        y = load(z, a * WIDE, 1) * load(row, a * WIDE, 1)
        store(z, a * WIDE, y)
        for b in range(0, a * WIDE, WIDE):
            store(z, b, load(z, b, 1) - load(row, b, 1) * y)


@inlined
def _workspace(memory: Any, d: int) -> tuple[int, Any, Any, Any]:
    """Return the length of a padded row, and the parts ``e``, ``z`` and ``root`` of the ``workspace``."""
    padded = (d + PANEL - 1) // PANEL * PANEL
    store(memory, (padded - PANEL) * WIDE, zeros(memory, 1, PANEL))
    return padded, memory, advance(memory, padded * WIDE), advance(memory, 2 * padded * WIDE)


@inlined
def _first_fill(k: int, n_missing: int) -> int:
    """Return the place among the ``fills`` of component ``k``'s first. Its others follow, a vector apart."""
    return k // WIDE * WIDE * n_missing + k % WIDE


CONDITIONING = "rows missing_columns missing_edges pattern_starts size d K precision_step lane_means lane_precisions"


@kernel(reads=f"{CONDITIONING} pitch biases missing_terms", writes="workspace fills joint")
def condition() -> Body:
    """Write the ``fills``, and begin ``joint`` with the log-density that the observed columns have at their mean.

    Lanes are components, since a row takes the same steps under each.
    """

    def body(s: State) -> None:
        short_loops()
        d, n_missing = s.d, s.missing_edges[s.size]
        padded, e, z, root = _workspace(s.workspace, d)
        for k in range(0, s.K, WIDE):
            means, own = advance(s.lane_means, k * d), k * s.precision_step
            P, fills = advance(s.lane_precisions, own * padded), advance(s.fills, _first_fill(k, n_missing))
            for t in range(s.size):
                begin = s.missing_edges[t]
                missing, m = advance(s.missing_columns, begin), s.missing_edges[t + 1] - begin
                if s.pattern_starts[t] == t:
                    _factorise(missing, m, P, padded, root)
                    density, ratios = load(s.biases, k, 1), zeros(e, 1, 1) + 1.0
                    for a in range(m):  # correlation shrinks the determinant of P_mm below the product of its diagonal
                        inverse = load(_row(root, a), a * WIDE, 1)
                        density += load(s.missing_terms, own + missing[a] * WIDE, 1)
                        ratios = ratios * (load(P, missing[a] * (padded + 1) * WIDE, 1) * inverse * inverse)
                        if a % 8 == 7 or 0 < a == m - 1:  # before the product can overflow
                            density, ratios = density + 0.5 * log(ratios), zeros(e, 1, 1) + 1.0
                    store(z, 0, density)
                _fill_in(advance(s.rows, t * d), missing, m, means, P, d, padded, e, root, advance(fills, begin * WIDE))
                for lane in range(smaller(WIDE, s.K - k)):
                    s.joint[(k + lane) * s.pitch + t] = z[lane]

    return body


@kernel(
    reads="strips missing_edges missing_places fills size d K pitch means origin factors factor_step",
    writes="one_strip joint",
)
def correlated() -> Body:
    """Finish ``joint`` as `density.triangular` would, on deviations that hold their ``fills``. Lanes are rows."""

    def body(s: State) -> None:
        d, size, edges, e = s.d, s.size, s.missing_edges, s.one_strip
        for k in range(s.K):
            mean, factor = advance(s.means, k * d), advance(s.factors, k * s.factor_step)
            joint, fills = advance(s.joint, k * s.pitch), advance(s.fills, _first_fill(k, edges[size]))
            for t in range(0, size, s.strip):
                n_rows = smaller(s.strip, size - t)
                for j in range(d):
                    store(e, j * s.strip, load(s.strips, t * d + j * s.strip, STRIP) - mean[j])
                for entry in range(edges[t], edges[t + n_rows]):
                    e[s.missing_places[entry]] = fills[entry * WIDE]
                if d < s.strip or n_rows > s.lanes:
                    distances = whitened_norms(e, s.origin, factor, d, d % PANEL, s.strip)
                    store(joint, t, load(joint, t, STRIP) - 0.5 * distances)
                    continue
                for row in range(n_rows):
                    y = advance(e, (d + 1) * s.strip)
                    distance = whitened_norm(advance(e, row), s.origin, factor, d, y, s.strip)
                    store(y, 0, load(joint, t + row, 1) - 0.5 * distance)
                    joint[t + row] = y[0]
            for t in range(size, size + s.strip):  # fill out the last strip, as the other density kernels do
                joint[t] = joint[size - 1]

    return body


@kernel(reads="rows missing_columns missing_edges fills start size d K pitch means joint scale", writes="output")
def write_imputed() -> Body:
    """Write the rows to ``output`` (n, d), with each missing value at its expected one."""

    def body(s: State) -> None:
        short_loops()
        d, size, edges, out = s.d, s.size, s.missing_edges, advance(s.output, s.start * s.d)
        for i in range(size * d):
            out[i] = s.rows[i] if s.rows[i] == s.rows[i] else 0.0
        for k in range(s.K):
            mean, fills = advance(s.means, k * d), advance(s.fills, _first_fill(k, edges[size]))
            for t in range(size):
                r = s.joint[k * s.pitch + t] * s.scale[t]
                for entry in range(edges[t], edges[t + 1] if r > NEGLIGIBLE else 0):  # the others may have overflowed
                    j = s.missing_columns[entry]
                    out[t * d + j] += r * (mean[j] + fills[entry * WIDE])

    return body


@kernel(
    reads=f"{CONDITIONING} live ends resp resp_step width square_step",
    writes="workspace inverse_root lane_resp lane_totals squares",
)
def conditional_covariances() -> Body:
    """Add ``inv(P_mm)`` to the second moments, for each listed row. Lanes are components."""

    def body(s: State) -> None:
        short_loops()
        d, size, totals, begin = s.d, s.size, s.lane_totals, 0
        padded, e, _, root = _workspace(s.workspace, d)
        nothing = zeros(e, 1, 1)
        for k in range(0, s.K, WIDE):
            P = advance(s.lane_precisions, k * s.precision_step * padded)
            for t in range(size):
                store(s.lane_resp, t * WIDE, nothing)
            for i in range(d * (d + 1) // 2):
                store(totals, i * WIDE, nothing)
            for lane in range(smaller(WIDE, s.K - k)):
                for item in range(begin, s.ends[k + lane]):
                    s.lane_resp[s.live[item] * WIDE + lane] = s.resp[(k + lane) * s.resp_step + s.live[item]]
                begin = s.ends[k + lane]

            r = nothing
            for t in range(size - 1, -1, -1):  # rows of one pattern are added up until its first is reached
                r += load(s.lane_resp, t * WIDE, 1)
                if s.pattern_starts[t] != t or not bits(r > 0.0):
                    continue
                missing, m = advance(s.missing_columns, s.missing_edges[t]), s.missing_edges[t + 1] - s.missing_edges[t]
                _factorise(missing, m, P, padded, root)
                _invert(root, m, s.inverse_root)
                for a in range(m):
                    out, first = _row(totals, missing[a]), advance(s.inverse_root, a * m * WIDE)
                    for b in range(a + 1):
                        entry, second = nothing, advance(s.inverse_root, b * m * WIDE)
                        for c in range(a * WIDE, m * WIDE, WIDE):
                            entry += load(first, c, 1) * load(second, c, 1)
                        add_to(out, missing[b] * WIDE, r * entry)
                r = nothing

            for lane in range(smaller(WIDE, s.K - k)):
                for i in range(d):
                    out = advance(s.squares, (k + lane) * s.square_step + i * s.width)
                    for j in range(i + 1):
                        out[j] += _row(totals, i)[j * WIDE + lane]

    return body


@kernel(
    reads="missing_columns missing_edges fills size d K means ends",
    writes="rows live resp resp_step filled_rows filled_resp",
)
def fill_pairs() -> Body:
    """Give each listed pair a complete row of its own, whose moments an ordinary kernel then takes ``by_pair``."""

    def body(s: State) -> None:
        short_loops()
        d, edges, begin = s.d, s.missing_edges, 0
        for k in range(s.K):
            mean, fills = advance(s.means, k * d), advance(s.fills, _first_fill(k, edges[s.size]))
            for pair in range(begin, s.ends[k]):
                t, out = s.live[pair], advance(s.filled_rows, pair * d)
                for j in range(0, d, WIDE):
                    store(out, j, load(s.rows, t * d + j, 1))
                for entry in range(edges[t], edges[t + 1]):
                    out[s.missing_columns[entry]] = mean[s.missing_columns[entry]] + fills[entry * WIDE]
                s.live[pair], s.filled_resp[pair] = pair, s.resp[k * s.resp_step + t]
            begin = s.ends[k]
        for j in range(OVERREAD):
            s.filled_rows[begin * d + j] = 0
        s.rows, s.resp, s.resp_step = s.filled_rows, s.filled_resp, 0

    return body

"""The work of `deconvolution.correlated` for many columns, where the matrices of a whole strip would not stay in cache.

Lanes are rows, and those of one vector are factorised together, in square blocks that fill the registers. With
``u = x - mean``, eliminating the first ``d`` columns of the matrix on the left leaves the one on the right:

    T   u   V
    u'  0   0       -u' inv(T) u     -u' inv(T) V
    V   0   V       -V inv(T) u      V - V inv(T) V

That holds the row's squared distance, and the mean and covariance of its true value. A density needs only the first
``d + 1`` rows, which is a seventh of the work. So moments are taken only for the pairs that are not negligible.

The lower triangle is stored as *panels* of `STRIP` rows, one after another, each column by column.
"""

from ..simd.language import (
    advance,
    gather,
    inlined,
    lane_offsets,
    load,
    log,
    smaller,
    splat,
    sqrt,
    store,
    total,
    transpose,
    where,
    zeros,
)
from ..simd.target import STRIP, WIDE
from .declaration import Body, State, Variable, define, kernel
from .deconvolution import HEADROOM, LOG_HEADROOM


def _panels(side: int) -> tuple[int, int]:
    n_panels = -(-side // STRIP)
    return n_panels * (n_panels + 1) // 2 * STRIP**2, WIDE


define(
    model_panels=Variable("borrowed", "real"),  # each component's part of the matrix. A row adds S and x to that
    panels_step=Variable("number", "int64"),  # the distance between two components'
    # For one vector of rows.
    lane_rows=Variable("scratch", "int32", lambda n: (WIDE,)),  # their places in the tile
    lane_weights=Variable("scratch", "real", lambda n: (WIDE,)),  # their weighted responsibilities
    row_panels=Variable("scratch", "real", lambda n: _panels(n.d + 1)),
    eliminated=Variable("scratch", "real", lambda n: _panels((2 * n.d if n.totals.n_matrices else n.d) + 1)),
    pivots=Variable("scratch", "real", lambda n: (n.d, WIDE)),
    inverse_roots=Variable("scratch", "real", lambda n: (n.d, WIDE)),  # of the pivots, or 0 for a missing value
)

INPUTS = "rows errors error_side start d K model_panels panels_step"
WORK = "lane_rows observed row_panels eliminated pivots inverse_roots"


@inlined
def _place(i: int, j: int) -> int:
    """Return where the entry in row ``i`` and column ``j`` is, among the panels."""
    panel = i // STRIP
    return (panel * (panel + 1) // 2 * STRIP + j) * STRIP + i % STRIP


@inlined
def _clear_rows(s: State) -> None:
    for entry in range(_place((s.d // STRIP + 1) * STRIP, 0)):
        store(s.row_panels, entry * WIDE, zeros(s.row_panels, 1, 1))


@inlined
def _take_rows(s: State, missing: bool) -> None:
    """Write the values and errors of the ``lane_rows`` in the ``row_panels``, with zeros for any that are missing."""
    d, side = s.d, s.error_side
    errors = advance(s.errors, s.start * side * d)
    offsets, error_offsets = lane_offsets(errors, s.lane_rows, 0, d), lane_offsets(errors, s.lane_rows, 0, side * d)
    for i in range(d):
        x = gather(s.rows, i, offsets)
        seen = where(x == x, 1.0, 0.0 if missing else 1.0)
        store(s.observed, i * WIDE, seen)
        store(s.row_panels, _place(d, i) * WIDE, where(seen > 0.0, x, 0.0))
        for j in range(0 if side > 1 else i, i + 1):
            given = gather(errors, i * d + j if side > 1 else j, error_offsets)
            store(s.row_panels, _place(i, j) * WIDE, where(seen * load(s.observed, j * WIDE, 1) > 0.0, given, 0.0))


@inlined
def _eliminate(s: State, k: int, n_rows: int) -> None:
    """Eliminate the observed columns from the first rows of the matrix of component ``k``, a panel at a time."""
    d, strip = s.d, s.strip
    for top in range(0, n_rows, STRIP):
        model = advance(s.model_panels, k * s.panels_step + _place(top, 0))
        panel, given = advance(s.eliminated, _place(top, 0) * WIDE), advance(s.row_panels, _place(top, 0) * WIDE)
        for left in range(0, top + 1, STRIP):
            # Nearly all the arithmetic: what the columns to the left of this block take from it.
            earlier, products = advance(s.eliminated, _place(left, 0) * WIDE), zeros(panel, STRIP, STRIP)
            for c in range(smaller(left, d)):
                products += load(earlier, c * strip, 1, STRIP, WIDE) * load(panel, c * strip, STRIP)
            store(panel, left * strip, products, strip)
            for step in range(STRIP):
                j, row_j = left + step, advance(earlier, step * WIDE)
                column = transpose(splat(model, j * STRIP, STRIP, 1)) - load(panel, j * strip, STRIP)
                if top <= d:
                    column += load(given, j * strip, STRIP)
                for c in range(left, smaller(j, d)):
                    column = column - load(row_j, c * strip, 1) * load(panel, c * strip, STRIP)
                if j < d:
                    if left == top:
                        store(panel, j * strip, column)
                        pivot, seen = load(row_j, j * strip, 1), load(s.observed, j * WIDE, 1)
                        store(s.pivots, j * WIDE, pivot)
                        store(s.inverse_roots, j * WIDE, where(seen > 0.0, 1.0 / sqrt(pivot), 0.0))
                    column = column * load(s.inverse_roots, j * WIDE, 1)
                store(panel, j * strip, column)


@kernel(reads=f"{INPUTS} size pitch biases inverse_pivots missing_terms", writes=f"{WORK} joint")
def densities(missing: bool) -> Body:
    """Write ``joint``. The determinant enters as in `deconvolution.correlated`."""

    def body(s: State) -> None:
        d, nothing = s.d, zeros(s.pivots, 1, 1)
        _clear_rows(s)
        for t in range(0, (s.size + s.strip - 1) // s.strip * s.strip, WIDE):
            for lane in range(WIDE):  # the last row pads the last strip
                s.lane_rows[lane] = smaller(t + lane, s.size - 1)
            _take_rows(s, missing)
            for k in range(s.K):
                _eliminate(s, k, d + 1)
                deviance, ratios = nothing - load(s.eliminated, _place(d, d) * WIDE, 1), nothing + HEADROOM
                for j in range(d):
                    seen, ratio = (
                        load(s.observed, j * WIDE, 1),
                        load(s.pivots, j * WIDE, 1) * s.inverse_pivots[k * d + j],
                    )
                    deviance += (seen - 1.0) * (2 * s.missing_terms[k * d + j])
                    ratios = ratios * where(seen > 0.0, ratio, 1.0)
                    if j % 5 == 4 or j == d - 1:  # before the product can overflow
                        deviance, ratios = deviance + (log(ratios) - LOG_HEADROOM) + ratios * 0.0, nothing + HEADROOM
                store(s.joint, k * s.pitch + t, s.biases[k] - 0.5 * deviance)

    return body


@kernel(
    reads=f"{INPUTS} live ends resp resp_step means tile_anchors width square_step",
    writes=f"{WORK} lane_weights estimates lane_firsts lane_squares firsts squares",
)
def listed_moments(missing: bool) -> Body:
    """Add the expected moments of the true values of each component's listed rows to the totals."""

    def body(s: State) -> None:
        d, nothing, begin = s.d, zeros(s.pivots, 1, 1), 0
        _clear_rows(s)
        for k in range(s.K):
            end, resp = s.ends[k], advance(s.resp, k * s.resp_step)
            if end == begin:
                continue
            for entry in range(d * (d + 1) // 2):
                store(s.lane_squares, entry * WIDE, nothing)
                store(s.lane_firsts, smaller(entry, d - 1) * WIDE, nothing)
            for m in range(begin, end, WIDE):
                for lane in range(WIDE):
                    row = s.lane_rows[lane] = s.live[smaller(m + lane, end - 1)]
                    s.lane_weights[lane] = resp[row] if m + lane < end else 0.0
                _take_rows(s, missing)
                _eliminate(s, k, 2 * d + 1)
                r = load(s.lane_weights, 0, 1)
                for i in range(d):
                    found = advance(s.eliminated, _place(d + 1 + i, d) * WIDE)
                    estimate = (s.means[k * d + i] - s.tile_anchors[k * d + i]) - load(found, 0, 1)
                    store(s.estimates, i * WIDE, estimate)
                    store(s.lane_firsts, i * WIDE, load(s.lane_firsts, i * WIDE, 1) + r * estimate)
                    sums = advance(s.lane_squares, i * (i + 1) // 2 * WIDE)
                    for j in range(i + 1):
                        square = load(sums, j * WIDE, 1) + r * load(found, (1 + j) * s.strip, 1)
                        store(sums, j * WIDE, square + r * estimate * load(s.estimates, j * WIDE, 1))
            for i in range(d):
                s.firsts[k * s.width + i] += total(load(s.lane_firsts, i * WIDE, 1))
                squares = advance(s.squares, k * s.square_step + i * s.width)
                for j in range(i + 1):
                    squares[j] += total(load(s.lane_squares, (i * (i + 1) // 2 + j) * WIDE, 1))
            begin = end

    return body

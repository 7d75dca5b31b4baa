"""Kernels for rows whose patterns of missing values are too rare to group. They take one row at a time.

Each comes in two variants that share the work of filling the row in: one writes ``joint``, and the other, with
``moments``, adds the listed rows to the totals. Lanes are columns, tiles are float64, and the rows of the
parameters are padded to ``width``.
"""

import math

from ..simd.elementary import smaller, squared
from ..simd.pointers import advance
from ..simd.vector import add_to, load, total, zeros
from .declaration import Body, State, Variable, define, kernel

HALF_LOG_2PI = math.log(2 * math.pi) / 2

define(
    precisions=Variable("borrowed", "real"),
    log_factors=Variable("borrowed", "real"),
    workspace=Variable("scratch", "real", lambda n: (2 + n.totals.height, n.totals.width)),  # two vectors and a matrix
)

ROWS_AND_MODEL = "rows size d K pitch means biases factors"
LISTS = "live ends resp resp_step tile_anchors width square_step"


@kernel(reads="size K pitch", writes="joint")
def pad() -> Body:
    """Fill out the last strip of ``joint``, as `tiles.pack` does for the other density kernels."""

    def body(s: State) -> None:
        for k in range(s.K):
            joint = advance(s.joint, k * s.pitch)
            for t in range(s.size, s.size + s.strip):
                joint[t] = joint[s.size - 1]

    return body


@kernel(reads=f"{ROWS_AND_MODEL} log_factors {LISTS}", writes="workspace joint firsts squares")
def independent(moments: bool, matrices: bool) -> Body:
    """Diagonal factors: a missing value drops out of the density, and has the component's own mean and variance.

    Second moments are ``matrices``, or else diagonals.
    """

    def body(s: State) -> None:
        d, width, filled = s.d, s.width, s.workspace
        begin = 0
        for k in range(s.K):
            mean, scale = advance(s.means, k * d), advance(s.factors, k * width)
            logs = advance(s.log_factors, k * width)
            end, squares = s.ends[k] if moments else s.size, advance(s.squares, k * s.square_step)
            for item in range(begin, end):
                x = advance(s.rows, (s.live[item] if moments else item) * d)
                if not moments:
                    density = s.biases[k]
                    for j in range(d):
                        density += (
                            -0.5 * squared((x[j] - mean[j]) * scale[j]) if x[j] == x[j] else HALF_LOG_2PI - logs[j]
                        )
                    s.joint[k * s.pitch + item] = density
                    continue
                r = s.resp[k * s.resp_step + s.live[item]]
                for i in range(d):
                    filled[i] = (x[i] if x[i] == x[i] else mean[i]) - s.tile_anchors[k * d + i]
                    s.firsts[k * width + i] += r * filled[i]
                    row = advance(squares, i * width * matrices)
                    for j in range(0 if matrices else i, i + 1):
                        row[j] += r * filled[i] * filled[j]
                    if x[i] != x[i]:
                        row[i] += r / squared(scale[i])
            begin = end if moments else 0

    return body


@kernel(reads=f"{ROWS_AND_MODEL} factor_step precisions {LISTS}", writes="columns workspace joint firsts squares")
def correlated(moments: bool) -> Body:
    """Triangular factors, with precision ``P``. For the missing columns ``m`` and deviations ``e = x - mean``,

    ``e_m | e_o ~ N(-inv(P_mm) P_mo e_o, inv(P_mm))``, and the density of the observed columns is the full density at
    that conditional mean over the conditional's own peak.
    """

    def body(s: State) -> None:
        d, width, missing = s.d, s.width, s.columns
        e, z, root = s.workspace, advance(s.workspace, width), advance(s.workspace, 2 * width)
        for j in range(d, width):
            e[j] = 0
        begin = 0
        for k in range(s.K):
            mean, squares = advance(s.means, k * d), advance(s.squares, k * s.square_step)
            U, P = advance(s.factors, k * s.factor_step), advance(s.precisions, k * s.factor_step)
            end = s.ends[k] if moments else s.size
            for item in range(begin, end):
                x, m = advance(s.rows, (s.live[item] if moments else item) * d), 0
                for j in range(d):
                    e[j], missing[m] = x[j] - mean[j] if x[j] == x[j] else 0.0, j
                    m += x[j] != x[j]
                for a in range(m):  # root root' = P_mm, with the diagonal stored inverted; root z = -P_mo e_o
                    pull = zeros(e, 1, 1)
                    for j in range(0, d, s.lanes):
                        pull += load(P, missing[a] * width + j, 1) * load(e, j, 1)
                    z[a] = -total(pull)
                    for b in range(a + 1):
                        entry = P[missing[a] * width + missing[b]]
                        for c in range(b):
                            entry -= root[a * m + c] * root[b * m + c]
                        root[a * m + b] = entry * root[b * m + b] if b < a else 1 / math.sqrt(entry)
                        z[a] = z[a] - root[a * m + b] * z[b] if b < a else z[a] * root[a * m + a]
                for a in range(m - 1, -1, -1):  # root' e_m = z
                    e[missing[a]] = z[a] * root[a * m + a]
                    for b in range(a):
                        z[b] -= root[a * m + b] * e[missing[a]]

                if not moments:
                    distance, density = zeros(e, 1, 1), s.biases[k]
                    for i in range(0, d, s.lanes):
                        y = zeros(e, 1, 1)
                        for j in range(smaller(d, i + s.lanes)):
                            y += load(U, j * width + i, 1) * e[j]
                        distance += y * y
                    for a in range(m):
                        density += HALF_LOG_2PI + math.log(root[a * m + a])
                    s.joint[k * s.pitch + item] = density - 0.5 * total(distance)
                    continue

                r = s.resp[k * s.resp_step + s.live[item]]
                for j in range(d):
                    anchor = s.tile_anchors[k * d + j]
                    e[j] = x[j] - anchor if x[j] == x[j] else e[j] + (mean[j] - anchor)
                for j in range(0, d, s.lanes):
                    weighted = load(e, j, 1) * r
                    add_to(s.firsts, k * width + j, weighted)
                    for i in range(j, d):
                        add_to(squares, i * width + j, weighted * e[i])
                for c in range(m):  # inv(P_mm) is the sum of z z' over the rows z of inv(root)
                    for a in range(c + 1):
                        z[a] = a == c
                    for a in range(c, -1, -1):
                        z[a] *= root[a * m + a]
                        for b in range(a):
                            z[b] -= root[a * m + b] * z[a]
                    for a in range(c + 1):
                        for b in range(a + 1):
                            squares[missing[a] * width + missing[b]] += r * z[a] * z[b]
            begin = end if moments else 0

    return body

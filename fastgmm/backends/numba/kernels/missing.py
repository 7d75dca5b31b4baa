"""Kernels for rows whose patterns of gaps are too rare to group. They take one row at a time; lanes are columns.

Each comes in two variants that share the work of filling the row in: one writes ``joint``, and the other, with
``moments``, adds the listed rows to the totals. Tiles are float64, and parameter rows are padded to ``width``.
"""

import math

from .compiler import Kernel
from .elementary import smaller, squared
from .frame import Frame, advance
from .vector import add_to, load, total, zeros

HALF_LOG_2PI = math.log(2 * math.pi) / 2


def pad() -> Kernel:
    """Fill out the last strip of ``joint``, as `tiles.pack` does for the other density kernels."""

    def kernel(f: Frame) -> None:
        for k in range(f.K):
            joint = advance(f.joint, k * f.pitch)
            for t in range(f.size, f.size + f.strip):
                joint[t] = joint[f.size - 1]

    return kernel


def independent(moments: int) -> Kernel:
    """Diagonal factors: a gap drops out of the density, and has the component's own mean and variance.

    ``precisions`` holds the logs of the factors. ``moments`` is 1 for diagonal second moments and 2 for matrices.
    """

    def kernel(f: Frame) -> None:
        d, width, filled = f.d, f.width, f.workspace
        begin = 0
        for k in range(f.K):
            mean, scale, logs = advance(f.means, k * d), advance(f.factors, k * width), advance(f.precisions, k * width)
            end, squares = f.ends[k] if moments else f.size, advance(f.squares, k * f.square_step)
            for item in range(begin, end):
                x = advance(f.rows, (f.live[item] if moments else item) * d)
                if not moments:
                    density = f.biases[k]
                    for j in range(d):
                        density += (
                            -0.5 * squared((x[j] - mean[j]) * scale[j]) if x[j] == x[j] else HALF_LOG_2PI - logs[j]
                        )
                    f.joint[k * f.pitch + item] = density
                    continue
                r = f.shares[k * f.share_step + f.live[item]]
                for i in range(d):
                    filled[i] = (x[i] if x[i] == x[i] else mean[i]) - f.anchors[k * d + i]
                    f.firsts[k * width + i] += r * filled[i]
                    row = advance(squares, i * width * (moments - 1))
                    for j in range(i if moments == 1 else 0, i + 1):
                        row[j] += r * filled[i] * filled[j]
                    if x[i] != x[i]:
                        row[i] += r / squared(scale[i])
            begin = end if moments else 0

    return kernel


def correlated(moments: int) -> Kernel:
    """Triangular factors, with precision ``P``. For the missing columns ``m`` and deviations ``e = x - mean``,

    ``e_m | e_o ~ N(-inv(P_mm) P_mo e_o, inv(P_mm))``, and the density of the observed columns is the full density at
    that conditional mean over the conditional's own peak.
    """

    def kernel(f: Frame) -> None:
        d, width, gaps = f.d, f.width, f.columns
        e, z, root = f.workspace, advance(f.workspace, width), advance(f.workspace, 2 * width)
        for j in range(d, width):
            e[j] = 0
        begin = 0
        for k in range(f.K):
            mean, squares = advance(f.means, k * d), advance(f.squares, k * f.square_step)
            U, P = advance(f.factors, k * f.factor_step), advance(f.precisions, k * f.factor_step)
            end = f.ends[k] if moments else f.size
            for item in range(begin, end):
                x, m = advance(f.rows, (f.live[item] if moments else item) * d), 0
                for j in range(d):
                    e[j], gaps[m] = x[j] - mean[j] if x[j] == x[j] else 0.0, j
                    m += x[j] != x[j]
                for a in range(m):  # root root' = P_mm, with the diagonal stored inverted; root z = -P_mo e_o
                    pull = zeros(e, 1, 1)
                    for j in range(0, d, f.lanes):
                        pull += load(P, gaps[a] * width + j, 1) * load(e, j, 1)
                    z[a] = -total(pull)
                    for b in range(a + 1):
                        entry = P[gaps[a] * width + gaps[b]]
                        for c in range(b):
                            entry -= root[a * m + c] * root[b * m + c]
                        root[a * m + b] = entry * root[b * m + b] if b < a else 1 / math.sqrt(entry)
                        z[a] = z[a] - root[a * m + b] * z[b] if b < a else z[a] * root[a * m + a]
                for a in range(m - 1, -1, -1):  # root' e_m = z
                    e[gaps[a]] = z[a] * root[a * m + a]
                    for b in range(a):
                        z[b] -= root[a * m + b] * e[gaps[a]]

                if not moments:
                    distance, density = zeros(e, 1, 1), f.biases[k]
                    for i in range(0, d, f.lanes):
                        y = zeros(e, 1, 1)
                        for j in range(smaller(d, i + f.lanes)):
                            y += load(U, j * width + i, 1) * e[j]
                        distance += y * y
                    for a in range(m):
                        density += HALF_LOG_2PI + math.log(root[a * m + a])
                    f.joint[k * f.pitch + item] = density - 0.5 * total(distance)
                    continue

                r = f.shares[k * f.share_step + f.live[item]]
                for j in range(d):
                    anchor = f.anchors[k * d + j]
                    e[j] = x[j] - anchor if x[j] == x[j] else e[j] + (mean[j] - anchor)
                for j in range(0, d, f.lanes):
                    weighted = load(e, j, 1) * r
                    add_to(f.firsts, k * width + j, weighted)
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
                            squares[gaps[a] * width + gaps[b]] += r * z[a] * z[b]
            begin = end if moments else 0

    return kernel

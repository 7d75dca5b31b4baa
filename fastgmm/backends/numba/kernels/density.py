"""Kernels for ``joint[k, t] = biases[k] - |(x_t - means[k]) factors[k]|^2 / 2``. Lanes are rows.

The mean is subtracted before anything is multiplied, so large offsets cost no accuracy.
"""

import math
from typing import Any

from numpy import int64

from ..simd.language import (
    add_rows,
    add_scaled_square,
    add_shifted_square,
    add_square,
    advance,
    from_row,
    inlined,
    larger,
    load,
    prefetch,
    short_loops,
    splat,
    splat_rows,
    spread,
    store,
    store_rows,
    total,
    zeros,
)
from ..simd.target import STRIP
from .declaration import Body, State, Variable, define, kernel
from .variables import GROUP

PANEL = 4
"""Whitened coordinates that `triangular` builds at once."""

AHEAD = 16
"""How far ahead a factor is prefetched. The CPU would not do so by itself, since its rows lie far apart."""

LOG_2PI = math.log(2 * math.pi)  # to the bit as in `Components.unit`, whose bias must be exactly 0

define(
    log_weights=Variable("model", "float64", lambda n: (n.K,)),
    diagonals=Variable("model", "float64", lambda n: (n.K, n.d)),  # of the factors
    scales=Variable("model", "real", lambda n: (n.K, n.d)),  # the same, rounded
    shifts=Variable("borrowed", "real"),  # (rounded mean - mean) * scale, (padded_K, d)
    centre=Variable("borrowed", "real"),
)


@kernel(reads="d K width log_weights diagonals means", writes="biases ceiling scales anchors tile_anchors")
def prepare() -> Body:
    """``biases[k] = log_weights[k] - d log(2 pi) / 2 + sum_j log diagonals[k, j]``: the log-density at the mean.

    Also round ``diagonals`` into ``scales``, and if there are totals, anchor them at the ``means``.
    This runs once before a pass. In NumPy it would take longer than a whole pass over a few hundred rows.
    """

    def body(s: State) -> None:
        d, diagonals = s.d, s.diagonals
        for k in range(s.K):
            bias, product = s.log_weights[k] - d * LOG_2PI / 2, 1.0
            for i in range(k * d, k * d + d):
                if not 1e-20 < product < 1e20:  # a logarithm for each term would be far slower
                    bias, product = bias + math.log(product), 1.0
                product *= diagonals[i]
                s.scales[i] = diagonals[i]
                if s.width:
                    s.anchors[i] = s.tile_anchors[i] = s.means[i]
            s.biases[k] = bias + math.log(product)
            s.ceiling[0] = larger(s.ceiling[0], s.biases[k]) if k else s.biases[0]

    return body


@inlined
def whitened_norms(x: Any, mean: Any, factor: Any, d: int, singles: int, strip: int) -> Any:
    """Return ``|(x - mean) factor|^2`` for a strip. Coordinate ``i`` needs only columns ``j <= i``.

    The first ``singles`` coordinates are the shortest. They go one by one, and the others in whole panels.
    """
    distance = zeros(x, 1, STRIP)
    for i in range(singles):
        y = zeros(x, 1, STRIP)
        for j in range(i + 1):
            y += (load(x, j * strip, STRIP) - mean[j]) * factor[j * d + i]
        distance += y * y
    for i in range(singles, d, PANEL):
        panel = zeros(x, PANEL, STRIP)
        for j in range(i):
            prefetch(factor, j * d + i + AHEAD)
            panel += splat(factor, j * d + i, PANEL, 1) * (load(x, j * strip, STRIP) - mean[j])
        for row in range(PANEL):  # the corner of the triangle
            j = i + row
            u = splat(factor, j * d + i, PANEL, 1)
            panel = from_row(row, panel + u * (load(x, j * strip, STRIP) - mean[j]), panel)
        distance = add_rows(distance, panel * panel)
    return distance


@inlined
def whitened_norm(x: Any, mean: Any, factor: Any, d: int, y: Any, strip: int) -> Any:
    """As `whitened_norms` and to the same bits, for the strip's first row alone. Here lanes are columns.

    The row has at least ``strip`` of those. ``y`` receives its whitened coordinates.
    """
    for end in range(d, 0, -strip):
        first, part = larger(end - strip, 0), zeros(x, 1, STRIP)
        for j in range(first + strip):
            for line in range(0, strip, 8):
                prefetch(factor, (j + AHEAD) * d + first + line)
            part += load(factor, j * d + first, STRIP) * (splat(x, j * strip, 1, 1) - mean[j])
        store(y, first, part)
    distance = zeros(x, 1, 1)
    for i in range(d):  # only the first lane counts; a scalar product would not be fused with the sum
        coordinate = load(y, i, 1)
        distance += coordinate * coordinate
    return spread(distance, 1)


_READS = "strips active ahead d K pitch means biases listed_components first_listed n_listed"


@kernel(reads=f"{_READS} factors factor_step", writes="joint one_strip")
def triangular(fixed_d: int, listed: bool = False) -> Body:
    """Upper-triangular factors, of all components or of those ``listed``.

    A last strip that is mostly padding is taken row by row, if its rows are long enough to fill the registers.
    """

    def body(s: State) -> None:
        d, strips, pitch, active = fixed_d or s.d, s.strips, s.pitch, s.active
        ahead, stride = s.ahead, 0 if listed else s.strip * d // s.K + 1
        by_row = 0 if fixed_d or listed or d < s.strip or active % s.strip > s.lanes else active % s.strip
        for place in range(s.first_listed if listed else 0, s.n_listed if listed else s.K):
            k = s.listed_components[place] if listed else place
            mean, factor = advance(s.means, k * d), advance(s.factors, k * s.factor_step)
            joint, bias = advance(s.joint, k * pitch), s.biases[k]
            for t in range(0, active - by_row, s.strip):
                for j in range(0, stride, s.line):
                    prefetch(ahead, j)
                x, ahead = advance(strips, t * d), advance(ahead, stride)
                store(joint, t, bias - 0.5 * whitened_norms(x, mean, factor, d, d if fixed_d else d % PANEL, s.strip))
            for row in range(by_row):
                x = advance(strips, (active - by_row) * d + row)
                distance = whitened_norm(x, mean, factor, d, s.one_strip, s.strip) + zeros(x, 1, STRIP)
                store(joint, active - by_row + row, bias - 0.5 * distance)  # the last row fills the padding too

    return body


@kernel(reads=f"{_READS} scales shifts", writes="joint")
def diagonal(spherical: bool, shifted: bool, listed: bool = False) -> Body:
    """Diagonal factors (K, d), of which only the first column is read if ``spherical``.

    If ``shifted``, the ``shifts`` make up for the rounding of the means. A group is three components.
    """

    def body(s: State) -> None:
        short_loops()
        d, K, pitch, means, factors, biases, joint = s.d, s.K, s.pitch, s.means, s.scales, s.biases, s.joint
        ahead, stride, which = s.ahead, s.strip * GROUP // K + 1, s.listed_components
        for t in range(0, s.active, s.strip):
            x = advance(s.strips, t * d)
            for i in range(s.first_listed if listed else 0, s.n_listed if listed else K, GROUP):
                a, b, c = (int64(which[i]), int64(which[i + 1]), int64(which[i + 2])) if listed else (i, i + 1, i + 2)
                distance, group = zeros(x, GROUP, STRIP), (a * d, b * d, c * d)
                for j in range(d):
                    if not listed:
                        prefetch(ahead, 0)
                        ahead = advance(ahead, stride)
                    column, mean = load(x, j * s.strip, STRIP), splat_rows(means, j, group)
                    if spherical:
                        distance = add_square(distance, column, mean)
                    elif shifted:
                        u, shift = splat_rows(factors, j, group), splat_rows(s.shifts, j, group)
                        distance = add_shifted_square(distance, column, mean, u, shift)
                    else:
                        distance = add_scaled_square(distance, column, mean, splat_rows(factors, j, group))
                if spherical:
                    u = splat_rows(factors, 0, group)
                    distance = distance * (u * u)
                store_rows(
                    joint, t, splat_rows(biases, 0, (a, b, c)) - 0.5 * distance, (a * pitch, b * pitch, c * pitch)
                )

    return body


@kernel(reads="active d centre", writes="strips")
def whiten() -> Body:
    """Replace each row by ``(x - centre) U`` for the one factor that a tied model shares.

    ``U`` follows the centre in memory, transposed. Working from the last coordinate down allows this in place.
    """

    def body(s: State) -> None:
        d, centre = s.d, s.centre
        factor = advance(centre, d)
        for t in range(0, s.active, s.strip):
            x = advance(s.strips, t * d)
            for j in range(d):
                store(x, j * s.strip, load(x, j * s.strip, STRIP) - centre[j])
            for i in range(d - PANEL, -1, -PANEL):
                panel = zeros(x, PANEL, STRIP)
                for j in range(i + PANEL):
                    panel += splat(factor, i * d + j, PANEL, d) * load(x, j * s.strip, STRIP)
                store(x, i * s.strip, panel, s.strip)
            for i in range(d % PANEL - 1, -1, -1):
                y = zeros(x, 1, STRIP)
                for j in range(i + 1):
                    y += load(x, j * s.strip, STRIP) * factor[i * d + j]
                store(x, i * s.strip, y)

    return body


# ---------------------------------------------------------------- the noise component

define(
    noise_level=Variable("number", "float64"),  # log p(x, noise) for a complete row
    log_widths=Variable("model", "float64", lambda n: (n.d,)),  # of the noise's box
)


@kernel(reads="rows size d K pitch noise_level log_widths", writes="joint tally")
def noise(missing: bool) -> Body:
    """The uniform noise component: ``joint[K, t] = noise_level``, plus ``log_widths[j]`` for each ``missing`` column.

    The noise would explain even an infinite value, so such a value makes ``tally[0]`` NaN.
    """

    def body(s: State) -> None:
        d, rows, size, joint = s.d, s.rows, s.size, advance(s.joint, s.K * s.pitch)
        for t in range(0, size, s.strip):
            store(joint, t, zeros(joint, 1, STRIP) + s.noise_level)
        if missing:
            check = 0.0
            for t in range(size):
                for j in range(d):
                    x = rows[t * d + j]
                    joint[t] += 0.0 if x == x else s.log_widths[j]
                    check += x * 0.0 if x == x else 0.0
            s.tally[0] += check
        else:
            checks = zeros(joint, 1, STRIP)
            for i in range(0, size * d, s.strip):
                checks += load(rows, i, STRIP) * 0.0
            s.tally[0] += total(checks)

    return body

"""The kernel that finds the best cut of each of many groups of rows. `host.bisection` is its reference.

Lanes are rows. A group's columns, and all else that has a number for each row, are *lines* of ``length`` numbers, which
lie ``length + GAP`` apart. Rows beyond the group's own have no weight.
"""

import math
from typing import Any

from ..simd.language import (
    advance,
    inlined,
    larger,
    load,
    shared,
    short_loops,
    smaller,
    splat,
    store,
    store_sums,
    total,
    where,
    zeros,
)
from ..simd.target import STRIP, WIDE
from . import partitions  # noqa: F401 (it defines `draws`)
from .declaration import Body, State, Variable, define, kernel
from .matrices import blend, clear, dot
from .variables import round_up

define(
    first_group=Variable("number", "int64"),
    end_group=Variable("number", "int64"),
    members=Variable("borrowed", "int64"),  # the rows of the `source`, group after group
    member_starts=Variable("borrowed", "int64"),
    n_members=Variable("borrowed", "int64"),  # 0 for a group that is not to be cut
    source_weights=Variable("borrowed", "float64"),
    own_matrices=Variable("number", "int64"),
    # These are the fields of `host.bisection.Groups`, as are `all_means`, `all_factors` and `draws`.
    all_units=Variable("borrowed", "float64"),
    all_blurs=Variable("borrowed", "float64"),
    least_fractions=Variable("borrowed", "float64"),
    own_volumes=Variable("borrowed", "int64"),
    noise_lines=Variable("borrowed", "float64"),  # (d, noise_rows)
    found_sides=Variable("borrowed", "int64"),  # for each row of the `source`
    found_misfits=Variable("borrowed", "float64"),
    # These are the constants of `host.bisection`.
    **dict.fromkeys(("bins", "most_cuts", "noise_rows", "power_steps", "squarings"), Variable("number", "int64")),
    **dict.fromkeys(("bins_per_deviation", "jitter", "radial_gain"), Variable("number", "float64")),
    most_for_kurtosis=Variable("number", "int64"),
)

LINES = 4
"""Lines that are worked on at once, and so the directions of a cut. Up to 3 spare lines may be read and written."""

STEP, GAP = STRIP * WIDE, 8
"""What a line's length is a multiple of, and the cache line that keeps lines from sharing their place in the cache."""

TINY = 2.0**-1022


def work_size(n_rows: int, d: int, matrix_side: int, bins: int) -> int:
    """Return the numbers that `cut_groups` needs in ``work``, for groups of up to ``n_rows``."""
    long_lines, short_lines = d + 2 * LINES + 2, 2 * (matrix_side + LINES) + LINES + 1
    return long_lines * (round_up(n_rows, STEP) + GAP) + short_lines * (round_up(d, STEP) + GAP) + 2 * bins


# ---------------------------------------------------------------- arithmetic on lines


@inlined
def _strip(factors: Any, step: int, out_step: int, n_out: int, lines: Any, n_lines: int, pitch: int) -> Any:
    """Return a strip whose row ``r`` is the sum over ``j`` of ``factors[j * step + r * out_step] * lines[j]``."""
    sums = zeros(lines, n_out, STRIP)
    for j in range(n_lines):
        sums += splat(factors, j * step, n_out, out_step) * load(lines, j * pitch, STRIP)
    return sums


@shared("void", "out in int64 int64 in int64 int64 int64")
def _combine(out: Any, factors: Any, step: int, out_step: int, lines: Any, n_lines: int, n: int, pitch: int) -> None:
    """Write the first ``n`` numbers of `LINES` such sums of ``lines``. They may overwrite some of those."""
    short_loops()
    for t in range(0, n, STEP):
        store(out, t, _strip(factors, step, out_step, LINES, advance(lines, t), n_lines, pitch), pitch)


@shared("void", "out in in in int64 int64")
def _weighted_projection(out: Any, weights: Any, axis: Any, lines: Any, d: int, length: int) -> None:
    """``out = weights * (axis @ lines)``."""
    short_loops()
    for t in range(0, length, STEP):
        store(out, t, load(weights, t, STRIP) * _strip(axis, 1, 0, 1, advance(lines, t), d, length + GAP))


@shared("void", "out in in int64 int64")
def _dots(out: Any, x: Any, lines: Any, n_lines: int, length: int) -> None:
    """``out = lines @ x``."""
    short_loops()
    for j in range(0, n_lines, LINES):
        even = odd = zeros(x, LINES, 1)
        for t in range(0, length, WIDE):
            even, odd = odd, even + load(x, t, 1) * load(lines, j * (length + GAP) + t, 1, LINES, length + GAP)
        store_sums(out, j, even + odd)


@shared("void", "out in in int64")
def _multiply(out: Any, x: Any, y: Any, length: int) -> None:
    """``out = x * y``."""
    short_loops()
    for t in range(0, length, STEP):
        store(out, t, load(x, t, STRIP) * load(y, t, STRIP))


@shared("float64", "in in int64")
def _mean(x: Any, weights: Any, length: int) -> float:
    """Return ``x @ weights``. It is faster than `dot` on lines."""
    short_loops()
    sums = zeros(x, 1, STRIP)
    for t in range(0, length, STEP):
        sums += load(x, t, STRIP) * load(weights, t, STRIP)
    return total(sums)


# ---------------------------------------------------------------- directions


@shared("void", "out out in in in in int64 int64 int64")
def _longest_axis(
    out: Any, axis: Any, weights: Any, lines: Any, scales: Any, random: Any, d: int, length: int, n_steps: int
) -> None:
    """Write the weighted projections of the rows, times ``scales``, on nearly their longest axis."""
    short_loops()
    for j in range(d):
        axis[j] = random[j] * scales[j]
    for _ in range(n_steps):
        _weighted_projection(out, weights, axis, lines, d, length)
        _dots(axis, out, lines, d, length)
        largest = 0.0
        for j in range(d):
            largest = larger(abs(axis[j] * scales[j]), largest)
        inverse = 1 / (largest + TINY)
        for j in range(d):
            axis[j] = axis[j] * scales[j] * inverse * scales[j]
    _weighted_projection(out, weights, axis, lines, d, length)


@shared("void", "out out out in in in int64 int64 int64")
def _least_kurtosis(
    out: Any, matrices: Any, line: Any, weighted_radii: Any, Z: Any, random: Any, d: int, length: int, n_squarings: int
) -> None:
    """Write the direction of least kurtosis. ``matrices`` is room for two, and ``line`` for one line."""
    short_loops()
    width = (d + STEP - 1) // STEP * STEP
    pitch, trace = width + GAP, 0.0
    A, squared = matrices, advance(matrices, (d + LINES) * pitch)
    clear(A, (d + LINES) * pitch)
    for i in range(d):
        _multiply(line, weighted_radii, advance(Z, i * (length + GAP)), length)
        _dots(advance(squared, i * pitch), line, Z, i + 1, length)
        trace += squared[i * pitch + i]
    for i in range(d):
        for j in range(i + 1):
            A[i * pitch + j] = A[j * pitch + i] = (1.0 if i == j else 0.0) - squared[i * pitch + j] / trace
    for _ in range(n_squarings):
        trace = 0.0
        for i in range(0, d, LINES):
            _combine(advance(squared, i * pitch), advance(A, i * pitch), 1, pitch, A, d, width, pitch)
        for i in range(d):
            trace += squared[i * pitch + i]
        inverse = 1 / trace
        for i in range(d):
            for j in range(0, d, WIDE):
                store(A, i * pitch + j, load(squared, i * pitch + j, 1) * inverse)
    for i in range(d):
        out[i] = dot(advance(A, i * pitch), random, d)


@shared("float64", "out out in float64 int64")
def _whiten_column(x: Any, radii: Any, weights: Any, factor: float, length: int) -> float:
    """Multiply a line by a ``factor``, and add its squares to the ``radii``. Return its kurtosis."""
    short_loops()
    second = fourth = zeros(x, 1, STRIP)
    for t in range(0, length, STEP):
        z = load(x, t, STRIP) * factor
        store(x, t, z)
        store(radii, t, load(radii, t, STRIP) + z * z)
        weighted = load(weights, t, STRIP) * z * z
        second, fourth = second + weighted, fourth + weighted * z * z
    return total(fourth) / (total(second) * total(second) + TINY)


# ---------------------------------------------------------------- thresholds


@shared("float64", "float64")
def _split_entropy(fraction: float) -> float:
    rest = 1 - fraction
    return -(fraction * math.log(larger(fraction, 1e-300)) + rest * math.log(larger(rest, 1e-300)))


@shared("void", "out out in float64 float64 int64 int64 float64")
def _best_threshold(
    line: Any, histogram: Any, weights: Any, variance: float, least: float, n: int, bins: int, bins_per_deviation: float
) -> None:
    """Replace ``n`` projections by how many bins they lie beyond the best threshold.

    The ``histogram`` then begins with the weight of the rows beyond it, and the variance between the halves.
    """
    short_loops()
    for e in range(2 * bins):
        histogram[e] = 0
    scale = 1 / (math.sqrt(variance) + 1e-300)
    for t in range(n):
        score = line[t] * scale
        place = int(smaller(larger(score * bins_per_deviation + bins / 2, 0.0), bins - 1.0))  # NaN goes to the first
        line[t] = place
        histogram[2 * place] += weights[t]
        histogram[2 * place + 1] += weights[t] * score
    below, sum_below, best, fraction, most = 0.0, 0.0, 0, 0.0, 0.0
    for place in range(bins):
        below, sum_below = below + histogram[2 * place], sum_below + histogram[2 * place + 1]
        between = sum_below * sum_below / (below * (1 - below))
        if smaller(below, 1 - below) >= least and between > most:
            best, fraction, most = place, 1 - below, between
    for t in range(0, n, WIDE):
        store(line, t, load(line, t, 1) - best)
    histogram[0], histogram[1] = fraction, most


@shared("float64", "out in float64 float64 int64 int64")
def _core_and_tails(radii: Any, weights: Any, mean: float, least: float, d: int, length: int) -> float:
    """Take their ``mean`` off the ``radii``. Return the gain from parting the rows beyond it from the rest."""
    short_loops()
    counts = sums = zeros(radii, 1, 1)
    for t in range(0, length, WIDE):
        radius = load(radii, t, 1)
        weight = where(radius > mean, load(weights, t, 1), 0.0)
        counts, sums = counts + weight, sums + weight * radius
        store(radii, t, radius - mean)
    fraction, in_tails = total(counts), total(sums) / mean
    logs = fraction * math.log(in_tails / fraction) + (1 - fraction) * math.log((1.001 - in_tails) / (1 - fraction))
    is_allowed = smaller(fraction, 1 - fraction) >= least
    return -d / 2 * logs - _split_entropy(fraction) if is_allowed else -math.inf


# ---------------------------------------------------------------- the kernel


@inlined
def _gather(s: State, g: int, weights: Any, lines: Any, length: int) -> None:
    """Write a group's weights, which add up to 1, and its columns less their means, with the noise of any blur."""
    d, n, members, pitch = s.d, s.n_members[g], advance(s.members, s.member_starts[g]), length + GAP
    means, count = advance(s.all_means, g * d), 0.0
    for t in range(length):
        row = members[t if t < n else 0]
        weights[t] = s.source_weights[row] if t < n else 0.0
        count += weights[t]
        for j in range(d):
            lines[j * pitch + t] = s.source[row * d + j] - means[j]
    blend(weights, 1 / count, weights, 0.0, weights, length)
    for j in range(d):
        line, blur = advance(lines, j * pitch), s.all_blurs[g * d + j]
        for t in range(0, length if blur else 0, WIDE):
            store(line, t, load(line, t, 1) + load(s.noise_lines, j * s.noise_rows + t % s.noise_rows, 1) * blur)
        mean = _mean(line, weights, length)
        for t in range(0, length, STEP):
            store(line, t, load(line, t, STRIP) - mean)
    clear(advance(lines, d * pitch), (LINES - 1) * pitch)  # leftovers may be denormal, and so slow to multiply


@inlined
def _project(s: State, g: int, matrices: bool, length: int) -> int:
    """Write a group's weights, its rows' squared radii and their projections. Return the number of directions."""
    d, pitch, gap = s.d, length + GAP, (s.d + STEP - 1) // STEP * STEP + GAP
    weights, radii, projections = s.work, advance(s.work, pitch), advance(s.work, 2 * pitch)
    Z = advance(projections, LINES * pitch)
    directions = advance(Z, (d + LINES) * pitch)
    scales, random = advance(directions, LINES * gap), advance(s.draws, g * (d + s.most_cuts))
    factors = advance(s.all_factors, g * (d * d if matrices else d))
    _gather(s, g, weights, Z, length)

    for j in range(d):
        scales[j] = 1 / s.all_units[g * d + j] if s.own_matrices else 1.0
    if s.own_matrices:
        _longest_axis(projections, directions, weights, Z, scales, random, d, length, s.power_steps)
    for t in range(0, length if matrices else 0, STEP):  # from the last column back, since the factor is triangular
        for i in range((d - 1) // LINES * LINES, -1, -LINES):
            strip = advance(Z, t)
            _combine(advance(strip, i * pitch), advance(factors, i), d, 1, strip, smaller(i + LINES, d), STEP, pitch)
    clear(radii, length)
    flattest, least_kurtosis = 0, math.inf
    for j in range(d):
        kurtosis = _whiten_column(advance(Z, j * pitch), radii, weights, 1.0 if matrices else factors[j], length)
        if kurtosis < least_kurtosis:
            flattest, least_kurtosis = j, kurtosis
    if d == 1:
        blend(projections, 1.0, Z, 0.0, Z, length)
        return 1
    if not s.own_matrices:
        _longest_axis(projections, directions, weights, Z, scales, random, d, length, s.power_steps)

    _dots(directions, projections, Z, d, length)
    _multiply(projections, weights, radii, length)
    _dots(advance(directions, gap), projections, Z, d, length)
    for j in range(d):
        directions[2 * gap + j], directions[3 * gap + j] = random[j], 1.0 if j == flattest else 0.0
    if matrices and d <= s.most_for_kurtosis:
        last, room, line = advance(directions, 3 * gap), advance(scales, gap), advance(projections, pitch)
        _least_kurtosis(last, room, line, projections, Z, random, d, length, s.squarings)
    for c in range(LINES):
        direction = advance(directions, c * gap)
        blend(direction, 1 / (math.sqrt(dot(direction, direction, d)) + TINY), direction, 0.0, direction, d)
    _combine(projections, directions, 1, gap, Z, d, length, pitch)
    return 3 if matrices and d > s.most_for_kurtosis else 4


@kernel(
    reads="first_group end_group members member_starts n_members source source_weights d own_matrices all_means "
    "all_factors all_units all_blurs least_fractions own_volumes draws noise_lines bins most_cuts noise_rows "
    "power_steps squarings bins_per_deviation jitter radial_gain most_for_kurtosis",
    writes="work found_sides found_misfits",
)
def cut_groups(matrices: bool) -> Body:
    """Write which rows lie beyond their group's best cut, and its misfit for one row.

    With ``matrices``, up to 3 numbers past the last factor are read.
    """

    def body(s: State) -> None:
        short_loops()
        d, weights = s.d, s.work
        for g in range(s.first_group, s.end_group):
            n, least = s.n_members[g], s.least_fractions[g]
            if not n:
                continue
            length = (n + STEP - 1) // STEP * STEP
            n_directions, radii = _project(s, g, matrices, length), advance(weights, length + GAP)
            spare, mean_radius = advance(radii, (1 + LINES) * (length + GAP)), _mean(radii, weights, length)
            narrowed = 1 if s.own_matrices else d
            on_a_gaussian = narrowed / 2 * math.log(1 - 2 / math.pi / narrowed) + math.log(2)
            best, misfit = radii, -math.inf
            for c in range(n_directions + s.own_volumes[g]):
                if c < n_directions:
                    line = advance(radii, (1 + c) * (length + GAP))
                    _multiply(spare, line, line, length)
                    variance = _mean(spare, weights, length)
                    _best_threshold(line, spare, weights, variance, least, n, s.bins, s.bins_per_deviation)
                    fraction, between = spare[0], spare[1]
                    explained = between if s.own_matrices else between * variance / mean_radius
                    gain = on_a_gaussian - narrowed / 2 * math.log(1 - smaller(0.999, explained))
                    gain = gain - _split_entropy(fraction) if between > 0 else -math.inf
                else:
                    line, gain = radii, _core_and_tails(radii, weights, mean_radius, least, d, length) - s.radial_gain
                gain += s.jitter * s.draws[g * (d + s.most_cuts) + d + c]
                if misfit < gain < math.inf:
                    best, misfit = line, gain
            s.found_misfits[g] = misfit
            for t in range(n if misfit > -math.inf else 0):
                s.found_sides[s.members[s.member_starts[g] + t]] = best[t] > 0

    return body

"""Kernels that run between passes: they prepare the model, or read the merged totals. They work in float64.

In NumPy each would be ten to twenty calls, which take longer than a whole pass over a few hundred rows.
"""

import math

from .compiler import Kernel
from .elementary import larger, smaller, squared
from .frame import Frame, advance

LOG_2PI = math.log(2 * math.pi)  # to the bit as in `Components.unit`, whose bias must be exactly 0

DRIFT = 8
"""Standard deviations that a mean may lie from its anchor."""

SWAMPED = 1e-3
"""Below this share of its peak, what is left of a sum may be mostly the rounding of what has gone."""


def prepare() -> Kernel:
    """``biases[k] = log_weights[k] - d log(2 pi) / 2 + sum_j log diagonals[k, j]``: the log-density at the mean.

    Also round ``diagonals`` into ``scales``, and if there are totals, anchor them at the ``means``.
    """

    def kernel(f: Frame) -> None:
        d, diagonals = f.d, f.diagonals
        for k in range(f.K):
            bias, product = f.log_weights[k] - d * LOG_2PI / 2, 1.0
            for i in range(k * d, k * d + d):
                if not 1e-20 < product < 1e20:  # a logarithm for each term would be far slower
                    bias, product = bias + math.log(product), 1.0
                product *= diagonals[i]
                f.scales[i] = diagonals[i]
                if f.width:
                    f.origins[i] = f.anchors[i] = f.means[i]
            f.biases[k] = bias + math.log(product)

    return kernel


def statistics() -> Kernel:
    """Unpack the totals into ``sizes``, ``sums`` and symmetric ``products``; derive ``averages`` and ``variances``.

    ``doubts`` counts the variances that are not finite, or whose anchor in ``origins`` is more than `DRIFT` deviations
    from a mean that float64 can tell from it.
    """

    def kernel(f: Frame) -> None:
        d, copies, side, pitch, pooled = f.d, f.copies, f.side, f.square_pitch, f.square_step == 0
        sizes, sums, averages, origins = f.sizes, f.sums, f.averages, f.origins
        variance_step, diagonal_step = 0 if pooled else d, d + 1 if side > 1 else 1
        everyone, doubts = 0.0, 0
        for slot in range(f.K):
            k = slot // copies
            sizes[k] += f.counts[slot]
            everyone += f.counts[slot]
            firsts, squares = advance(f.firsts, slot * f.width), advance(f.squares, slot * f.square_step)
            for j in range(d):
                sums[k * d + j] += firsts[j]
            for i in range(0 if pooled and slot > 0 else side):
                products = advance(f.products, (k * side + i) * d)
                for j in range(d):
                    row = i if side > 1 else j
                    products[j] += squares[larger(row, j) * pitch + smaller(row, j)]
                    if row == j:
                        f.variances[k * d + j] = products[j]
        for k in range(f.K // copies):
            divisor, variances = sizes[k] if sizes[k] > 0 else 1.0, advance(f.variances, k * variance_step)
            for j in range(d):
                averages[k * d + j] = origins[k * d + j] + sums[k * d + j] / divisor
                root = sums[k * d + j] / math.sqrt(divisor)
                variances[j] -= root * root
        for k in range(f.K // copies):
            size, variances = everyone if pooled else sizes[k], advance(f.variances, k * variance_step)
            products = advance(f.products, k * variance_step * side)
            for j in range(d):
                near = products[j * diagonal_step] <= DRIFT * DRIFT * (variances[j] + size * f.ridge[j])
                if not (math.isfinite(variances[j]) and (near or averages[k * d + j] == origins[k * d + j])):
                    doubts += 1
        f.doubts = doubts

    return kernel


def recentre() -> Kernel:
    """Add the rows that moved to ``sizes`` and ``sums``, and move each centre to the mean of its cluster.

    ``shift`` is the sum of the squared moves. A row's margin falls by at most ``drifts[label]``: its own centre recedes
    while another approaches. ``doubts`` counts the clusters whose size or extent is `SWAMPED` by its ``peaks``.
    """

    def kernel(f: Frame) -> None:
        d, sizes, sums, peaks, drifts = f.d, f.sizes, f.sums, f.peaks, f.drifts
        centres, seen = f.origins, f.means
        shift = longest = next_longest = 0.0
        for k in range(f.K):
            size, firsts = sizes[k] + f.counts[k], advance(f.firsts, k * f.width - k * d)
            move = extent = former = 0.0
            for i in range(k * d, k * d + d):
                first, before = sums[i] + firsts[i], seen[i]
                mean = centres[i] + first / size if size > 0 else centres[i]
                sums[i] = first + size * (centres[i] - mean)
                extent, former = larger(extent, abs(mean)), larger(former, abs(centres[i]))
                shift += squared(mean - centres[i])
                centres[i] = seen[i] = mean
                move += squared(seen[i] - before)
            f.doubts += size < SWAMPED * peaks[2 * k] or extent < SWAMPED * peaks[2 * k + 1]
            peaks[2 * k] = larger(peaks[2 * k], size)
            peaks[2 * k + 1] = larger(peaks[2 * k + 1], larger(extent, former))
            sizes[k], drifts[k] = size, math.sqrt(move)
            longest, next_longest = larger(longest, drifts[k]), larger(next_longest, smaller(longest, drifts[k]))
        for k in range(f.K):
            drifts[k] += next_longest if drifts[k] == longest else longest
        f.shift = shift

    return kernel

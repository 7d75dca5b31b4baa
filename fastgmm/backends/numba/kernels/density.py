"""Kernels for ``joint[k, t] = biases[k] - |(x_t - means[k]) factors[k]|^2 / 2``. Lanes are rows.

The mean is subtracted before anything is multiplied, so large offsets cost no accuracy.
"""

from .compiler import Kernel
from .frame import Frame, advance
from .target import STRIP
from .vector import add_rows, add_scaled_square, add_square, from_row, load, prefetch, splat, store, zeros

PANEL = 4
"""Whitened coordinates that `triangular` builds at once."""

GROUP = 3
"""Components that `diagonal` measures at once. Parameters and ``joint`` are padded to a multiple."""


def triangular(fixed_d: int) -> Kernel:
    """Upper-triangular factors: coordinate ``i`` of the whitened row needs only columns ``j <= i``."""

    def kernel(f: Frame) -> None:
        d, strips, pitch, active = fixed_d or f.d, f.strips, f.pitch, f.active
        term_step, output_step = f.term_step, f.output_step
        singles = d if fixed_d else d % PANEL  # the shortest coordinates go one by one, so that panels are whole
        ahead, stride = f.ahead, f.strip * d // f.K + 1
        for k in range(f.K):
            mean, factor = advance(f.means, k * d), advance(f.factors, k * f.factor_step)
            joint, bias = advance(f.joint, k * pitch), f.biases[k]
            for t in range(0, active, f.strip):
                for j in range(0, stride, f.line):
                    prefetch(ahead, j)
                x, ahead = advance(strips, t * d), advance(ahead, stride)
                distance = zeros(x, 1, STRIP)
                for i in range(singles):
                    y = zeros(x, 1, STRIP)
                    for j in range(i + 1):
                        y += (load(x, j * f.strip, STRIP) - mean[j]) * factor[j * term_step + i * output_step]
                    distance += y * y
                for i in range(singles, d, PANEL):
                    panel = zeros(x, PANEL, STRIP)
                    for j in range(i):
                        u = splat(factor, j * term_step + i * output_step, PANEL, output_step)
                        panel += u * (load(x, j * f.strip, STRIP) - mean[j])
                    for row in range(PANEL):  # the corner of the triangle
                        j = i + row
                        u = splat(factor, j * term_step + i * output_step, PANEL, output_step)
                        panel = from_row(row, panel + u * (load(x, j * f.strip, STRIP) - mean[j]), panel)
                    distance = add_rows(distance, panel * panel)
                store(joint, t, bias - 0.5 * distance)

    return kernel


def diagonal(spherical: int) -> Kernel:
    """Diagonal factors (K, d), of which only the first column is read if ``spherical``."""

    def kernel(f: Frame) -> None:
        d, K, pitch, means, factors, biases, joint = f.d, f.K, f.pitch, f.means, f.scales, f.biases, f.joint
        ahead, stride = f.ahead, f.strip * GROUP // K + 1
        for t in range(0, f.active, f.strip):
            x = advance(f.strips, t * d)
            for k in range(0, K, GROUP):
                distance = zeros(x, GROUP, STRIP)
                for j in range(d):
                    prefetch(ahead, 0)
                    ahead = advance(ahead, stride)
                    column, mean = load(x, j * f.strip, STRIP), splat(means, k * d + j, GROUP, d)
                    if spherical:
                        distance = add_square(distance, column, mean)
                    else:
                        distance = add_scaled_square(distance, column, mean, splat(factors, k * d + j, GROUP, d))
                if spherical:
                    u = splat(factors, k * d, GROUP, d)
                    distance = distance * (u * u)
                store(joint, k * pitch + t, splat(biases, k, GROUP, 1) - 0.5 * distance, pitch)

    return kernel


def whiten() -> Kernel:
    """Replace each row by ``(x - centre) U`` for the one factor that a tied model shares.

    ``U`` follows the centre in memory, transposed. Working from the last coordinate down allows this in place.
    """

    def kernel(f: Frame) -> None:
        d, centre = f.d, f.centre
        factor = advance(centre, d)
        for t in range(0, f.active, f.strip):
            x = advance(f.strips, t * d)
            for j in range(d):
                store(x, j * f.strip, load(x, j * f.strip, STRIP) - centre[j])
            for i in range(d - PANEL, -1, -PANEL):
                panel = zeros(x, PANEL, STRIP)
                for j in range(i + PANEL):
                    panel += splat(factor, i * d + j, PANEL, d) * load(x, j * f.strip, STRIP)
                store(x, i * f.strip, panel, f.strip)
            for i in range(d % PANEL - 1, -1, -1):
                y = zeros(x, 1, STRIP)
                for j in range(i + 1):
                    y += load(x, j * f.strip, STRIP) * factor[i * d + j]
                store(x, i * f.strip, y)

    return kernel

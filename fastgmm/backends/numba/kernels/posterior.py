"""Kernels that turn log-densities into responsibilities and labels, and hand them to the caller."""

import math

from numpy import int64

from .compiler import Kernel
from .elementary import exp, larger, log, smaller
from .frame import Frame, advance
from .target import STRIP
from .vector import gather, lane_offsets, load, maximum, minimum, store, total, where, zeros

NEVER = -math.inf


def rank() -> Kernel:
    """Find each row's ``best`` component (the first of equals), its ``score`` and the ``second`` highest score."""

    def kernel(f: Frame) -> None:
        K, pitch, joint = f.K, f.pitch, f.joint
        check = zeros(joint, 1, STRIP)
        for t in range(0, f.active, f.strip):
            top = load(joint, t, STRIP)
            best = zeros(joint, 1, STRIP)
            second = best + NEVER
            index = zeros(joint, 1, 1)
            for k in range(1, K):
                value = load(joint, k * pitch + t, STRIP)
                index += 1.0
                best = maximum(where(value > top, index, 0.0), best)
                second = maximum(minimum(value, top), second)
                top = maximum(value, top)
            store(f.best, t, best)
            store(f.second, t, second)
            store(f.score, t, top)
            check += top * 0.0
        f.tally[0] += total(check)  # NaN if any row is beyond every component

    return kernel


def read_labels() -> Kernel:
    """Make each row's label its ``best`` component. Negative labels are unknown."""

    def kernel(f: Frame) -> None:
        best, labels = f.best, advance(f.labels, f.start)
        for t in range(f.size + f.strip):
            best[t] = labels[smaller(t, f.size - 1)]

    return kernel


def restrict() -> Kernel:
    """Rule out every component but ``best``, where that is not negative."""

    def kernel(f: Frame) -> None:
        K, pitch, joint = f.K, f.pitch, f.joint
        for t in range(0, f.active, f.strip):
            best = load(f.best, t, STRIP)
            others = where(best > -1.0, NEVER, 0.0)
            for k in range(K):
                value = load(joint, k * pitch + t, STRIP)
                store(joint, k * pitch + t, where(best == k, value, value + others))

    return kernel


def softmax() -> Kernel:
    """Bayes' rule: leave ``joint[k, t] * scale[t]`` equal to the responsibility times the row's weight.

    Also write each row's log-likelihood to ``score``, and add the weighted log-likelihood and entropy to ``tally``.
    ``reach`` is 1, or more for outlying rows, whose small responsibilities carry large squares.
    """

    def kernel(f: Frame) -> None:
        K, pitch, joint, floor = f.K, f.pitch, f.joint, f.floor
        ceiling = f.biases[0]
        for k in range(K):
            ceiling = larger(ceiling, f.biases[k])
        likelihood = entropy = zeros(joint, 1, STRIP)
        for t in range(0, f.active, f.strip):
            top = load(joint, t, STRIP)
            for k in range(1, K):
                top = maximum(load(joint, k * pitch + t, STRIP), top)
            mass = moment = zeros(joint, 1, STRIP)
            for k in range(K):
                z = maximum(load(joint, k * pitch + t, STRIP) - top, floor)
                e = exp(z, floor)
                store(joint, k * pitch + t, e)
                mass += e
                moment += e * z
            weight, log_mass = load(f.row_weights, t, STRIP), log(mass)
            scale = weight / mass
            store(f.scale, t, scale)
            store(f.reach, t, 1.0 + maximum(ceiling - top, 0.0) * (1.0 / f.d))
            store(f.score, t, top + log_mass)
            likelihood += weight * (top + log_mass)
            entropy += weight * log_mass - scale * moment
        f.tally[0] += total(likelihood)
        f.tally[1] += total(entropy)

    return kernel


def read_responsibilities() -> Kernel:
    """Fill ``joint`` from the caller's ``values`` (n, K), in place of densities and `softmax`."""

    def kernel(f: Frame) -> None:
        K, pitch, joint, size, given = f.K, f.pitch, f.joint, f.size, advance(f.values, f.start * f.K)
        for t in range(0, (size + f.strip - 1) // f.strip * f.strip, f.lanes):
            offsets = lane_offsets(given, f.picked, t, K)
            for k in range(K):
                store(joint, k * pitch + t, gather(given, k, offsets))
            store(f.scale, t, load(f.row_weights, t, 1))
            store(f.reach, t, zeros(joint, 1, 1) + 1.0)

    return kernel


def write_matrix(scaled: int) -> Kernel:
    """Write ``joint``, times ``scale`` if ``scaled``, to ``values`` (n, K)."""

    def kernel(f: Frame) -> None:
        K, pitch, joint, out = f.K, f.pitch, f.joint, advance(f.values, f.start * f.K)
        check = 0.0
        for t in range(f.size):
            scale = f.scale[t]
            for k in range(K):
                out[t * K + k] = joint[k * pitch + t] * scale if scaled else joint[k * pitch + t]
        if not scaled:
            for k in range(K):
                lanes = zeros(joint, 1, STRIP)
                for t in range(0, f.size, f.strip):
                    lanes += load(joint, k * pitch + t, STRIP) * 0.0
                check += total(lanes)
        f.tally[0] += check  # NaN if a density overflowed

    return kernel


def write_scores() -> Kernel:
    """Write ``score`` to ``values`` (n,)."""

    def kernel(f: Frame) -> None:
        score, out = f.score, advance(f.values, f.start)
        for t in range(f.size):
            out[t] = score[t]

    return kernel


def write_labels() -> Kernel:
    """Write ``best`` to ``labels``."""

    def kernel(f: Frame) -> None:
        best, out = f.best, advance(f.labels, f.start)
        for t in range(f.size):
            out[t] = int64(best[t])

    return kernel

"""Kernels for k-means. They follow the spherical density kernel, run so that ``joint = -|x - centre|^2 / 2``."""

from numpy import int64

from .compiler import Kernel
from .elementary import larger, sqrt
from .frame import Frame, advance
from .target import STRIP, WIDE
from .vector import add_to, load, load_wide, maximum, store, total, where, zeros


def potentials() -> Kernel:
    """One round of k-means++, where centre 0 is the last one chosen and the others are candidates.

    ``values`` holds each row's squared distance to its closest centre; centre 0 is folded into it. For each ``group``
    of rows, ``potentials[k * potential_step]`` gains the weighted sum of those distances if centre ``k`` were added
    too. A group is whole tiles, or one row.
    """

    def kernel(f: Frame) -> None:
        size, closest, nearest, weights = f.size, advance(f.values, f.first + f.start), f.score, f.row_weights
        store(nearest, size, zeros(nearest, 1, STRIP))
        first = f.joint
        for t in range(size):
            nearest[t] = larger(closest[t] * -0.5, first[t])
        for t in range(size):
            closest[t] = nearest[t] * -2
        for k in range(f.K):
            joint, potential = advance(f.joint, k * f.pitch), zeros(nearest, 1, STRIP)
            out = advance(f.potentials, k * f.potential_step + (f.first + f.start) // f.group)
            for t in range(0, size, f.strip):
                weight, best = load(weights, t, STRIP), maximum(load(joint, t, STRIP), load(nearest, t, STRIP))
                terms = where(weight > 0.0, best * weight, 0.0)  # a row that weighs nothing may be infinitely far
                potential += terms
                if f.group == 1:
                    add_to(out, t, terms * -2.0)
            if f.group > 1:
                out[0] -= 2 * total(potential)

    return kernel


def pick_unsure() -> Kernel:
    """Hamerly's test: pick only the rows whose nearest centre may have changed.

    ``values`` holds a lower bound on how much farther a row's second centre is than its first. Moving the centres
    lowers it by at most ``drifts[label]``.
    """

    def kernel(f: Frame) -> None:
        margins, labels = advance(f.values, f.first + f.start), advance(f.labels, f.start)
        drifts, picked, active = f.drifts, f.picked, 0
        for t in range(f.size):
            margin = margins[t] - drifts[labels[t]]
            margins[t] = margin
            picked[active] = t
            active += not margin > 0
        f.active = active

    return kernel


def move_rows() -> Kernel:
    """Give each picked row its ``best`` label, and move its count and first moment if that is new. Lanes are columns.

    Label K means that the row was in no cluster.
    """

    def kernel(f: Frame) -> None:
        d, K, width, counts, firsts, anchors = f.d, f.K, f.width, f.counts, f.firsts, f.origins
        best, picked, labels = f.best, f.picked, advance(f.labels, f.start)
        for m in range(f.active):
            t = picked[m]
            old, new = labels[t], int64(best[m])
            if old == new:
                continue
            labels[t], weight = new, f.weights[(f.start + t) * f.weight_step]
            for leaving in range(1 + (old < K)):
                k, change = old if leaving else new, -weight if leaving else weight
                counts[k] += change
                for j in range(0, d, WIDE):
                    deviation = load_wide(f.rows, t * d + j, 1, WIDE) - load(anchors, k * d + j, 1)
                    add_to(firsts, k * width + j, deviation * change)

    return kernel


def write_margins() -> Kernel:
    """Renew the bound for the picked rows, less an allowance for rounding."""

    def kernel(f: Frame) -> None:
        margins, picked, second = advance(f.values, f.first + f.start), f.picked, f.second
        shrink = 1 - (f.d + 512) * f.eps
        for t in range(0, f.active, f.strip):
            near, far = sqrt(-2.0 * load(f.score, t, STRIP)), sqrt(-2.0 * load(second, t, STRIP))
            store(second, t, far * shrink - near)
        for t in range(f.active):
            margins[picked[t]] = second[t]

    return kernel

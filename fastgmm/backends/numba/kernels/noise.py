"""Kernels for the noise component, which is row ``K`` of ``joint``. It has a count, and no moments."""

from ..simd.pointers import advance
from ..simd.target import STRIP
from ..simd.vector import load, store, total, zeros
from .declaration import Body, State, Variable, define, kernel

define(
    noise_level=Variable("number", "float64"),  # log p(x, noise) for a complete row
    log_widths=Variable("model", "float64", lambda n: (n.d,)),  # of the noise's box
)


@kernel(reads="rows size d K pitch noise_level log_widths", writes="joint tally")
def density(missing: bool) -> Body:
    """``joint[K, t] = noise_level``, plus ``log_widths[j]`` for each column ``j`` that is ``missing``.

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


@kernel(reads="joint scale size K pitch", writes="tally")
def count() -> Body:
    """Add the noise's weighted responsibilities to ``tally[2]``."""

    def body(s: State) -> None:
        joint = advance(s.joint, s.K * s.pitch)
        counts = zeros(joint, 1, STRIP)
        for t in range(0, s.size, s.strip):
            counts += load(joint, t, STRIP) * load(s.scale, t, STRIP)
        s.tally[2] += total(counts)

    return body

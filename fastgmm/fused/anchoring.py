"""Read moments from a pass's totals, and take them again until their anchors are near the means."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.rows import Rows, raise_overflow
from ..core.stats import Array, ClusterStats
from ..kernels import between
from .runner import Runner


class Moments(NamedTuple):
    """Statistics, and whether they are finite with every anchor near its mean, or as near as float64 allows."""

    stats: ClusterStats
    anchored: bool


def anchor(runner: Runner, anchors: Array) -> None:
    """Have the runner take moments about ``anchors``, as its tiles' type rounds them."""
    rounded = runner.part("anchors")
    rounded[...] = anchors
    runner.part("origins")[...] = rounded


def read_moments(runner: Runner, totals: Array, ridge: Array | float = 0) -> Moments:
    """Unpack merged ``totals``. Variances need not be resolved far below ``ridge``."""
    part = runner.part
    part("ridge")[...] = ridge
    anchored = runner.once(between.statistics, "float64", totals)
    stats, squares = object.__new__(ClusterStats), part("products")  # a frozen record's own constructor is slow
    fields = {"counts": part("sizes"), "anchors": part("origins"), "firsts": part("sums"), "squares": squares}
    vars(stats).update(fields, classes=np.arange(runner.program.K), means=part("averages"))
    if squares.ndim == 2:  # like the means, the kernel has worked this lazy attribute out to the same bits
        vars(stats)["scatter"] = part("variances")
    return Moments(stats, anchored)


def settle(rows: Rows, take: Callable[[Array], Moments], moments: Moments) -> ClusterStats:
    """Take moments again about the means until they are anchored. Each round gains about 16 digits."""
    for _ in range(32):
        if moments.anchored:
            return moments.stats
        if not np.isfinite(moments.stats.squares).all():
            rows.check_finite()
        if not np.isfinite(moments.stats.means).all():
            break
        moments = take(moments.stats.means)
    if not np.isfinite(moments.stats.scatter).all():
        raise_overflow()
    return moments.stats

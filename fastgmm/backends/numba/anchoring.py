"""Read moments from a pass's totals, and take them again until their anchors are near the means."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.rows import Rows, raise_overflow
from ...core.scatter import Scatter
from ...core.stats import Array, ClusterStats
from .kernels import between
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


def read_moments(runner: Runner, totals: Array, form: Scatter, ridge: Array | float = 0) -> Moments:
    """Unpack merged ``totals``. Variances need not be resolved far below ``ridge``.

    This uses the runner up: the statistics are views of its memory, which must have been zeros.
    """
    part = runner.part
    part("ridge")[...] = ridge
    anchored = runner.once(between.statistics, "float64", totals)
    squares = part("products")
    # The kernel derives the means, and a diagonal scatter, to the bits that NumPy would.
    stats = ClusterStats.unchecked(
        classes=np.arange(runner.program.K),
        counts=part("sizes"),
        anchors=part("origins"),
        firsts=part("sums"),
        squares=squares,
        form=form,
        means=part("averages"),
        **({"scatter": part("variances")} if not form.matrices else {}),
    )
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

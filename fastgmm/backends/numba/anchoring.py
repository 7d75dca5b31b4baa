"""Read moments from a pass's totals, and take them again until their anchors are near the means."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.rows import Rows, raise_overflow
from ...core.scatter import Scatter
from ...core.stats import Array, ClusterStats
from .kernels.totals import unpack
from .runner import Runner


class Moments(NamedTuple):
    """Statistics, and whether they are finite with every anchor near its mean, or as near as float64 allows."""

    stats: ClusterStats
    anchored: bool


def set_anchors(runner: Runner, anchors: Array) -> None:
    """Have the runner take moments about ``anchors``, rounded to the type of its tiles if its kernels work in that."""
    if "tile_anchors" in runner.program.arrays:
        rounded = runner.array("tile_anchors")
        rounded[...] = anchors
        anchors = rounded
    runner.array("anchors")[...] = anchors


def read_moments(runner: Runner, totals: Array, form: Scatter, ridge: Array | float = 0) -> Moments:
    """Unpack merged ``totals``. Variances need not be resolved far below ``ridge``.

    Call this only once for a runner: the statistics are views of its memory.
    """
    array = runner.array
    array("ridge")[...] = ridge
    runner.once(unpack, totals)
    stats = ClusterStats(
        classes=np.arange(runner.program.sizes.K),
        counts=array("out_counts"),
        anchors=array("anchors"),
        firsts=array("out_firsts"),
        squares=array("out_squares"),
        form=form,
        noise=float(totals[2]),
    )
    # The kernel derives the means, and a diagonal scatter, to the bits that NumPy would.
    vars(stats)["means"] = array("out_means")
    if not form.matrices:
        vars(stats)["scatter"] = array("out_scatter")
    return Moments(stats, runner.state.n_unanchored == 0)


def reanchor(rows: Rows, take: Callable[[Array], Moments], moments: Moments) -> ClusterStats:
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

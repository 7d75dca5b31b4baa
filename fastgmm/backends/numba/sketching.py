"""The E-step of a low-rank fit: densities, responsibilities and a `Sketch` of the moments, in one pass."""

from functools import lru_cache
from math import isfinite

import numpy as np

from ...core.low_rank import Sketch, Sketched
from ...core.mixture import Components
from ...core.rows import DOUBLE, GRAIN, SINGLE, Rows, float_type, raise_overflow
from ...core.stats import Array, ClusterStats, Summary
from . import accuracy, costs, plans
from .densities import Stretched, white_centre
from .kernels import density, low_rank, moments, posterior, tiles
from .kernels.variables import Sizes, round_up
from .program import Program
from .routes import fast_route
from .runner import Runner
from .simd import target

DENSITIES = Stretched(keep=True)

FAR = 100
"""float32 tiles resolve a scatter unless its mean has moved by more than this many squared radii."""


@lru_cache(maxsize=64)
def _program(dtype: np.dtype, d: int, K: int, n_axes: int, labelled: bool, hard: bool) -> Program:
    height, totals = plans.matrix_totals(dtype, d, n_matrices=1)
    steps = [
        *DENSITIES.steps(dtype, d),
        *plans.restrictions(labelled, hard),
        tiles.weigh(),
        posterior.softmax(),
        moments.list_live(lanes=target.lanes(dtype.itemsize), listing=True),
        low_rank.unpack_rows(),
        low_rank.own_moments(),
        low_rank.pooled_moments(height=height),
    ]
    floor, negligible = accuracy.FLOORS[dtype.itemsize], accuracy.NEGLIGIBLE[dtype.itemsize]
    sizes = Sizes(dtype, d, K, GRAIN, totals, n_axes=n_axes)
    return Program(sizes, steps, [density.prepare()], floor=floor, negligible=negligible)


def _pass(rows: Rows, components: Components, sketch: Sketch, hard: bool, dtype: np.dtype) -> tuple[Summary, bool]:
    """Return the summary from tiles of ``dtype``, and whether every mean has stayed near."""
    frame = sketch.covariance
    K, q, d = frame.axes.shape
    runner = Runner(program := _program(dtype, d, K, round_up(q, density.PANEL), rows.labels is not None, hard))
    DENSITIES.load(runner, components, len(rows), None)
    means = runner.array("white_means")[:, :d]
    means[...], runner.array("inverse_volumes")[...] = runner.array("means"), 1 / frame.volumes
    totals = rows.fold(runner.run, costs.low_rank(d, K, q), gather=False, result_size=program.totals_size)

    def read(name: str) -> Array:
        shape, number, offset = program.arrays[name]
        return np.ndarray(shape, number, totals, offset)

    counts, firsts = read("counts")[:K].copy(), read("firsts")[:K, :d]
    # The kernel multiplied each deviation by its row, and the sketch wants it multiplied by itself.
    lower = np.tril(read("squares")[0, :d, :d] - (firsts * runner.array("inverse_volumes")[:, None]).T @ means)
    squares = Sketched(lower + np.tril(lower, -1).T, read("products")[:, :q, :d], read("traces")).flat()
    anchors = white_centre(components, dtype) + means @ frame.colouring
    stats = ClusterStats(np.arange(K), counts, anchors, firsts @ frame.colouring, squares, sketch)
    moves = np.square(firsts / np.where(counts > 0, counts, 1)[:, None]).sum(1)
    return Summary(rows.weight, float(totals[0]), float(totals[1]), stats), bool(
        (moves < FAR * d * frame.volumes).all()
    )


def _is_finite(summary: Summary) -> bool:
    return summary.stats is not None and isfinite(summary.log_likelihood + summary.stats.squares.sum())


@np.errstate(all="ignore")
def sketched_pass(rows: Rows, components: Components, sketch: Sketch, hard: bool) -> Summary:
    """Use float32 tiles if they suit the rows and the model, and float64 ones if they do not or rounding mattered."""
    if fast_route(rows, components, float_type(rows.X.dtype)).dtype == SINGLE:
        summary, near = _pass(rows, components, sketch, hard, SINGLE)
        if near and _is_finite(summary):
            return summary
    summary, _ = _pass(rows, components, sketch, hard, DOUBLE)
    if not _is_finite(summary):
        rows.check_finite()
        raise_overflow()
    return summary

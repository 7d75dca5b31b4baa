"""The E-step of a low-rank fit, which gathers a sketch of the scatters."""

from functools import lru_cache
from math import isfinite

import numpy as np

from ...core.low_rank import Sketch, Sketched, Tempered
from ...core.mixture import Components
from ...core.rows import DOUBLE, GRAIN, SINGLE, Rows, float_type, raise_overflow
from ...core.stats import Array, ClusterStats, Summary
from .. import costs
from . import assembly, routes, team
from .densities import WhitenedWithAxes, white_centre
from .kernels import density, low_rank, moments, posterior, tiles
from .kernels.variables import Sizes, round_up
from .program import Program, Runner
from .simd import target

_WITH_COORDINATES = WhitenedWithAxes(keep=True)

FARTHEST_MOVE = 100
"""float32 resolves a sketch unless a mean's squared move exceeds this many times its rows' mean squared distance."""


@lru_cache(maxsize=64)
def _sketch_program(dtype: np.dtype, d: int, K: int, n_axes: int, labelled: bool, hard: bool) -> Program:
    lanes = target.lanes(dtype.itemsize)
    totals = assembly.matrix_totals(dtype, round_up(d, target.STRIP * lanes), n_matrices=1)[1]
    totals = totals._replace(height=d + density.PANEL)
    steps = [
        *_WITH_COORDINATES.steps(dtype, d),
        *assembly.restrictions(labelled, hard),
        tiles.weigh(),
        posterior.softmax(),
        moments.list_live(lanes=lanes, listing=True),
        low_rank.unpack_rows(),
        low_rank.own_moments(),
        low_rank.pooled_moments(),
    ]
    floor, negligible = routes.FLOORS[dtype.itemsize], routes.NEGLIGIBLE[dtype.itemsize]
    sizes = Sizes(dtype, d, K, GRAIN // 2, totals, n_axes=n_axes)  # a tile holds each row three times over
    return Program(sizes, steps, [density.prepare()], floor=floor, negligible=negligible)


def _sketch(rows: Rows, components: Components, sketch: Sketch, hard: bool, dtype: np.dtype) -> tuple[Summary, bool]:
    """Make a low-rank pass on tiles of ``dtype``. Return its summary, and whether every mean stayed near its anchor."""
    frame = sketch.covariance
    K, q, d = frame.axes.shape
    runner = Runner(program := _sketch_program(dtype, d, K, round_up(q, density.PANEL), rows.labels is not None, hard))
    _WITH_COORDINATES.load(runner, components, None)
    if isinstance(components, Tempered):
        runner.state.floor = components.floor
        for name, power in (("biases", 1), ("ceiling", 1), ("axis_gains", 1), ("scales", 0.5)):
            runner.array(name)[...] /= components.temperature**power
    means = runner.array("white_means")[:, :d]
    means[...], runner.array("inverse_volumes")[...] = runner.array("means"), 1 / frame.volumes
    totals = team.fold(runner, rows, costs.whitened(d, K, q))

    def read(name: str) -> Array:
        shape, number, offset = program.arrays[name]
        return np.ndarray(shape, number, totals, offset)

    counts, firsts = read("counts")[:K].copy(), read("firsts")[:K, :d]
    # The kernel multiplied each deviation by its row, and the sketch wants it multiplied by itself.
    lower = read("squares")[0, :d, :d] - (firsts * runner.array("inverse_volumes")[:, None]).T @ means
    pooled = np.where(np.tri(d, dtype=bool), lower, lower.T)
    squares = Sketched(pooled, read("products")[:, :q, :d], read("traces")).flat()
    anchors = white_centre(components, dtype) + means @ frame.colouring
    stats = ClusterStats(np.arange(K), counts, anchors, firsts @ frame.colouring, squares, sketch)
    moves = np.square(firsts / np.where(counts > 0, counts, 1)[:, None]).sum(1)
    stayed_near = bool((moves < FARTHEST_MOVE * d * frame.volumes).all())
    return Summary(rows.weight, float(totals[0]), float(totals[1]), stats), stayed_near


def _is_finite(summary: Summary) -> bool:
    return summary.stats is not None and isfinite(summary.log_likelihood + summary.stats.squares.sum())


@np.errstate(all="ignore")
def sketched_pass(rows: Rows, components: Components, sketch: Sketch, hard: bool, rounded: bool = False) -> Summary:
    """The E-step of a low-rank fit, which gathers a `Sketch` of the scatters and not a matrix for each component.

    It uses float32 tiles if they suit the rows and the model, and float64 ones if they do not or rounding mattered.
    If ``rounded``, float32 may serve for float64 rows too.
    """
    dtype, slack = (SINGLE, routes.SLACK) if rounded else (float_type(rows.X.dtype), 1)
    if routes.fast_route(rows, components, dtype, slack=slack).dtype == SINGLE:
        summary, near = _sketch(rows, components, sketch, hard, SINGLE)
        if near and _is_finite(summary):
            return summary
    summary, _ = _sketch(rows, components, sketch, hard, DOUBLE)
    if not _is_finite(summary):
        rows.check_finite()
        raise_overflow()
    return summary

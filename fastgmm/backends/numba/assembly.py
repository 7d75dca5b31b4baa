"""Assemble the program of a pass from the shape of the job, and read the moments that it leaves.

Moments are sums about an *anchor* for each component: a point near its mean, so that little cancels when the scatter
about the mean is derived. If a mean turns out to be far from its anchor, the pass is made again about that mean.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.rows import DOUBLE, GRAIN, Rows, raise_overflow
from ...core.scatter import Scatter
from ...core.stats import Array, ClusterStats
from .densities import NARROW, Densities, Incomplete, Whitened, WhitenedWithAxes, WithErrors, WithNoise
from .kernels import density, labelled, missing, moments, posterior
from .kernels.declaration import Step
from .kernels.moments import unpack
from .kernels.variables import OVERREAD, Sizes, Totals, round_up
from .program import Program, Runner
from .simd import target

DIRECT = 16
"""Up to this many columns, a labelled row is added straight to its totals."""

TILE_BYTES = 2**19
"""What the rows of a tile may take of the second-level cache."""


def tile_rows(dtype: np.dtype, d: int, K: int, matrices: bool) -> int:
    """Return the rows in a tile, which should stay in the second-level cache.

    Wide scatter ``matrices`` gain more from long tiles, since each matrix is read and written once for each tile.
    """
    rows = GRAIN // 2 if K > 256 else 2 * GRAIN if d >= 24 else GRAIN
    strip = target.STRIP * target.lanes(dtype.itemsize)
    while not matrices and rows * d * dtype.itemsize > TILE_BYTES and rows % (2 * strip) == 0:
        rows //= 2
    return rows


def _column_vectors(d: int, lanes: int, most: int) -> int:
    """Return the vectors in each part of a row, if it is cut into equal parts of at ``most`` so many vectors."""
    vectors = -(-d // lanes)
    runs = -(-vectors // most)
    return -(-vectors // runs)


def _panel_height(d: int, line: int) -> int:
    """Pick the register block that pads the triangle least, among those large enough to keep the FMA units busy."""
    heights = [h for h in range(2, 13) if 8 <= h * target.LINE <= max(8, (target.REGISTERS * 3) // 4)]
    return min(heights, key=lambda h: sum(round_up(d - j, h) * (1 + 1 / h) for j in range(0, d, line)))


def matrix_totals(dtype: np.dtype, d: int, n_matrices: int) -> tuple[int, Totals]:
    """Return the rows of a matrix of second moments that a kernel takes at once, and the shape of its totals."""
    line = target.lanes(dtype.itemsize) * target.LINE
    height, lines = _panel_height(d, line), -(-d // line)
    width = line * (lines if lines < 8 else lines | 1)  # an odd number of lines spreads a column over the cache
    return height, Totals(width, d + height - 1, n_matrices, whole=True)


def restrictions(has_labels: bool, hard: bool) -> list[Step]:
    """Return kernels that assign each labelled row to its component, and if ``hard`` any other to its likeliest."""
    steps: list[Step] = []
    if has_labels:
        steps += [posterior.read_labels(), posterior.restrict()]
    if hard:
        steps += [posterior.rank(), posterior.restrict()]
    return steps


def listed_moments(
    dtype: np.dtype, d: int, K: int, scatter: Scatter, with_firsts: bool = True, by_pair: bool = False
) -> tuple[Step, Totals]:
    """Return the kernel that takes moments of listed rows, and the shape of its totals."""
    lanes = target.lanes(dtype.itemsize)
    if not scatter.matrices:
        vectors = _column_vectors(d, lanes, most=min(5, OVERREAD // lanes))
        return moments.column_sums(vectors=vectors, by_pair=by_pair), Totals(round_up(d, vectors * lanes), 1, K)
    height, totals = matrix_totals(dtype, d, 1 if scatter.pooled else K)
    if with_firsts and sum(d - j + 3 for j in range(0, d, lanes)) <= target.REGISTERS:  # the triangle fits in them
        return moments.triangle(d=d, vectors=-(-d // lanes), by_pair=by_pair), totals
    return moments.outer_products(height=height, with_firsts=with_firsts, by_pair=by_pair), totals


def soft_moments(dtype: np.dtype, d: int, K: int, scatter: Scatter, white: bool = False) -> tuple[list[Step], Totals]:
    """Return the kernels that take moments under responsibilities, and the shape of their totals.

    The kernel for a few columns reads ``strips``, so it cannot serve if the densities have left those ``white``
    (whitened in place).
    """
    if d <= NARROW and not white:
        return [moments.narrow(d=d)], Totals(d, d, 1 if scatter.pooled else K, whole=scatter.matrices)
    step, totals = listed_moments(dtype, d, K, scatter)
    return [moments.list_live(lanes=target.lanes(dtype.itemsize), listing=True), step], totals


def pooled_moments(dtype: np.dtype, d: int, K: int, scatter: Scatter) -> tuple[list[Step], Totals]:
    """As `soft_moments`, about one anchor for all components. A pooled second moment then needs no responsibilities."""
    lanes = target.lanes(dtype.itemsize)
    vectors = _column_vectors(d, lanes, most=target.REGISTERS // 8)
    squares, totals = listed_moments(dtype, d, K, scatter, with_firsts=False)
    steps = [moments.list_live(lanes=lanes, listing=False), moments.all_firsts(vectors=vectors), moments.list_all()]
    return [*steps, squares], totals._replace(width=max(totals.width, round_up(d, vectors * lanes)))


def incomplete_moments(densities: Incomplete, d: int, K: int, scatter: Scatter | None) -> tuple[list[Step], Totals]:
    """As `soft_moments`, for the expected moments of rows with missing values or errors.

    Where columns are correlated, the gaps are filled, and the kernel for complete rows takes the moments.
    """
    if scatter is None:
        return densities.expected_moments(d, 0, whole=False)
    if isinstance(densities, WithErrors) or not densities.matrices:
        return densities.expected_moments(d, 1 if scatter.pooled else K, whole=scatter.matrices)
    assert scatter.matrices
    step, totals = listed_moments(DOUBLE, d, K, scatter, by_pair=True)
    listing = moments.list_live(lanes=target.WIDE, listing=True)
    return [listing, missing.conditional_covariances(), missing.fill_pairs(), step], totals


def direct_moments(d: int, K: int, scatter: Scatter) -> tuple[Step, Totals]:
    """Return the kernel that adds labelled rows straight to the totals, and the shape of those."""
    width, height = round_up(d, labelled.direct_lanes(d)), d if scatter.matrices else 1
    copies = 4 if d <= NARROW and K * width * (1 + height) <= 1024 else 1  # while they all stay in the nearest cache
    step = labelled.direct(
        fixed_d=d if d <= NARROW or scatter.matrices else 0, matrices=scatter.matrices, copies=copies
    )
    return step, Totals(width, height, 1 if scatter.pooled else K * copies, copies, scatter.matrices)


def model_program(
    dtype: np.dtype,
    densities: Densities,
    d: int,
    K: int,
    steps: Sequence[Step],
    scatter: Scatter | None,
    **numbers: float,
) -> Program:
    """Return the program that fills ``joint``, runs ``steps``, and takes the moments that ``scatter`` asks for."""
    steps, has_noise = [*densities.steps(dtype, d), *steps], isinstance(densities, WithNoise)
    if isinstance(densities, WithNoise):
        densities, steps = densities.gaussians, [*steps, moments.count_noise()] if scatter else steps
    if isinstance(densities, Incomplete):
        last, totals = incomplete_moments(densities, d, K, scatter)
        tile = GRAIN // 2
    else:
        if scatter is None:
            last, totals = [], Totals()
        elif scatter.pooled and isinstance(densities, Whitened):
            last, totals = pooled_moments(dtype, d, K, scatter)
        else:
            last, totals = soft_moments(dtype, d, K, scatter, white=isinstance(densities, Whitened | WhitenedWithAxes))
        long_tiles = totals.height > 1 or (densities.matrices and not isinstance(densities, WhitenedWithAxes))
        tile = tile_rows(dtype, d, K, long_tiles)
    once = [density.prepare(), unpack()] if scatter else [density.prepare()]
    return Program(Sizes(dtype, d, K, tile, totals, noise=has_noise), [*steps, *last], once, **numbers)


# ---------------------------------------------------------------- anchors and results


class Moments(NamedTuple):
    """Statistics, which are ``anchored`` if finite, with each anchor near its mean or as near as float64 allows."""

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

"""Choose the size of the tiles and the kernels for moments, from the shape of a job."""

from collections.abc import Sequence

import numpy as np

from ...core.rows import GRAIN
from ...core.scatter import Scatter
from .densities import NARROW, Densities, Incomplete, Stretched, Whitened
from .kernels import density, moments, noise, posterior
from .kernels.declaration import Step
from .kernels.totals import unpack
from .kernels.variables import OVERREAD, Sizes, Totals, round_up
from .noise import WithNoise
from .program import Program
from .simd import target

DIRECT = 16
"""Up to this many columns, a labelled row is added straight to its totals."""

TILE_BYTES = 2**19


def tile_rows(dtype: np.dtype, d: int, K: int, matrices: bool) -> int:
    """Wide scatter matrices want long lists of rows; otherwise the tile should stay in the second-level cache."""
    rows = GRAIN // 2 if K > 256 else 2 * GRAIN if d >= 24 else GRAIN
    strip = target.STRIP * target.lanes(dtype.itemsize)
    while not matrices and rows * d * dtype.itemsize > TILE_BYTES and rows % (2 * strip) == 0:
        rows //= 2
    return rows


def _column_vectors(d: int, lanes: int, most: int) -> int:
    """Split a row into equal runs of at ``most`` so many vectors, so that their sums stay in registers."""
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


def restrictions(labelled: bool, hard: bool) -> list[Step]:
    """Return the kernels that hold each row in the component of its label, or if ``hard`` in its likeliest."""
    steps: list[Step] = []
    if labelled:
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
    if with_firsts and sum(d - j + 3 for j in range(0, d, lanes)) <= target.REGISTERS:
        return moments.triangle(d=d, vectors=-(-d // lanes), by_pair=by_pair), totals
    return moments.outer_products(height=height, with_firsts=with_firsts, by_pair=by_pair), totals


def soft_moments(dtype: np.dtype, d: int, K: int, scatter: Scatter, white: bool = False) -> tuple[list[Step], Totals]:
    """Return the kernels that take moments under responsibilities, and the shape of their totals.

    The kernel for a few columns reads ``strips``, so it cannot follow densities that have made those ``white``.
    """
    if d <= NARROW and not white:
        return [moments.narrow(d=d)], Totals(d, d, 1 if scatter.pooled else K, whole=scatter.matrices)
    step, totals = listed_moments(dtype, d, K, scatter)
    return [moments.list_live(lanes=target.lanes(dtype.itemsize), listing=True), step], totals


def _pooled_moments(dtype: np.dtype, d: int, K: int, scatter: Scatter) -> tuple[list[Step], Totals]:
    """As `soft_moments`, about one anchor for all components. A pooled second moment then needs no responsibilities."""
    lanes = target.lanes(dtype.itemsize)
    vectors = _column_vectors(d, lanes, most=target.REGISTERS // 8)
    squares, totals = listed_moments(dtype, d, K, scatter, with_firsts=False)
    steps = [moments.list_live(lanes=lanes, listing=False), moments.all_firsts(vectors=vectors), moments.list_all()]
    return [*steps, squares], totals._replace(width=max(totals.width, round_up(d, vectors * lanes)))


def direct_moments(d: int, K: int, scatter: Scatter, weighted: bool) -> tuple[Step, Totals]:
    """Return the kernel that adds labelled rows straight to the totals, and the shape of those."""
    width, height = round_up(d, moments.direct_lanes(d)), d if scatter.matrices else 1
    copies = 4 if d <= NARROW and K * width * (1 + height) <= 1024 else 1  # while they all stay in the nearest cache
    step = moments.direct(
        fixed_d=d if d <= DIRECT else 0, matrices=scatter.matrices, weighted_rows=weighted, copies=copies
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
        densities, steps = densities.gaussians, [*steps, noise.count()] if scatter else steps
    if isinstance(densities, Incomplete):
        n_matrices = 0 if scatter is None else 1 if scatter.pooled else K
        last, totals = densities.expected_moments(d, n_matrices, whole=scatter is not None and scatter.matrices)
        tile = GRAIN // 2
    else:
        if scatter is None:
            last, totals = [], Totals()
        elif scatter.pooled and isinstance(densities, Whitened):
            last, totals = _pooled_moments(dtype, d, K, scatter)
        else:
            last, totals = soft_moments(dtype, d, K, scatter, white=isinstance(densities, Whitened | Stretched))
        long_tiles = totals.height > 1 or (densities.matrices and not isinstance(densities, Stretched))
        tile = tile_rows(dtype, d, K, long_tiles)
    once = [density.prepare(), unpack()] if scatter else [density.prepare()]
    return Program(Sizes(dtype, d, K, tile, totals, noise=has_noise), [*steps, *last], once, **numbers)

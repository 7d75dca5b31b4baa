"""Choose the kernels for each job from its shape."""

from functools import cache
from typing import Any

import numpy as np

from ..core.parameters import Components, precisions_from
from ..core.rows import DOUBLE, GRAIN, SINGLE, Rows
from ..core.stats import Array, Scatter
from ..kernels import density, moments, ragged, target, tiles
from . import accuracy
from .program import Program, Totals, padded, round_up

NARROW = 4
"""Up to this many columns, kernels are compiled for the exact width."""

DIRECT = 16
"""Up to this many columns, a labelled row is added straight to its totals."""

TILE_BYTES = 2**17

Step = tuple[Any, ...]  # a kernel's factory and its constants


def tile_rows(dtype: np.dtype, d: int, K: int, matrices: bool) -> int:
    """Wide scatter matrices want long lists of rows; otherwise the tile should stay in the second-level cache."""
    rows = GRAIN // 2 if K > 256 else 2 * GRAIN if d >= 24 else GRAIN
    strip = target.STRIP * target.lanes(dtype.itemsize)
    while not matrices and rows * d * dtype.itemsize > TILE_BYTES and rows % (2 * strip) == 0:
        rows //= 2
    return rows


def cost(d: int, K: int, matrices: bool) -> float:
    """Return the rough nanoseconds that one row takes."""
    return 2 + d / 3 + K * (1 + (d * d / 25 if matrices else d / 12))


def packing(dtype: np.dtype, d: int) -> Step:
    """Return the kernel that transposes a tile."""
    lanes = target.lanes(dtype.itemsize)
    return (tiles.pack, d, min(d, lanes)) if d <= NARROW else (tiles.pack, 0, lanes)


def add_densities(program: Program, components: Components, n_rows: int, centre: Array | None = None) -> None:
    """Append the kernels that fill ``joint``. With a ``centre``, the one shared factor whitens each row once."""
    dtype, d, means, factors = program.dtype, program.d, components.means, components.factors
    fixed_d = d if d <= NARROW else 0
    program.add(*packing(dtype, d))
    if centre is not None:
        program.add(density.whiten)
        program.set(centre=padded(np.vstack([centre, factors[0].T]), dtype, 0))
        means, factors = (means - centre) @ factors[0], np.ones((len(means), 1))
    spare = density.GROUP * d
    program.set(means=padded(means, dtype, spare), biases=padded(components.biases, dtype, density.GROUP))
    if factors.ndim == 2:
        program.add(density.diagonal, int(factors.shape[1] == 1))
        program.set(factors=padded(factors, dtype, spare))
        return
    if d > 32 and n_rows > 64:  # the kernel runs down columns; for a few rows the copy would cost more than it saves
        factors = np.ascontiguousarray(factors.swapaxes(1, 2), dtype).swapaxes(1, 2)
    factors = factors if factors.dtype == dtype and factors.flags.aligned else factors.astype(dtype)
    factor_step, term_step, output_step = (stride // dtype.itemsize for stride in factors.strides)
    program.add(density.triangular, fixed_d)
    program.set(
        factors=factors, factor_step=factor_step * (len(factors) > 1), term_step=term_step, output_step=output_step
    )


def _column_vectors(d: int, lanes: int) -> int:
    """Split a row into equal runs of vectors, few enough that their sums stay in registers."""
    vectors = -(-d // lanes)
    return -(-vectors // -(-vectors // (target.REGISTERS // 8)))


def _panel_height(d: int, line: int) -> int:
    """Pick the register block that pads the triangle least, among those large enough to keep the FMA units busy."""
    heights = [h for h in range(2, 13) if 8 <= h * target.LINE <= max(8, (target.REGISTERS * 3) // 4)]
    return min(heights, key=lambda h: sum(round_up(d - j, h) * (1 + 1 / h) for j in range(0, d, line)))


@cache
def listed_moments(dtype: np.dtype, d: int, K: int, scatter: Scatter) -> tuple[list[Step], Totals]:
    """Return the kernel that takes moments of listed rows, and the shape of its totals."""
    lanes = target.lanes(dtype.itemsize)
    if scatter == "diag":
        vectors = _column_vectors(d, lanes)
        return [(moments.column_sums, vectors)], Totals(round_up(d, vectors * lanes), 1, K)
    line = lanes * target.LINE
    height, lines = _panel_height(d, line), -(-d // line)
    width = line * (lines if lines < 8 else lines | 1)  # an odd number of lines spreads a column over the cache
    return [(moments.outer_products, height, 1)], Totals(width, d + height - 1, K if scatter == "full" else 1)


@cache
def soft_moments(dtype: np.dtype, d: int, K: int, scatter: Scatter, one_anchor: bool) -> tuple[list[Step], Totals]:
    """Return the kernels that take moments under responsibilities, and the shape of their totals.

    With ``one_anchor`` for all components, the pooled second moment needs no responsibilities at all.
    """
    if d <= NARROW:
        return [(moments.narrow, d)], Totals(d, d, 1 if scatter == "pooled" else K)
    lanes = target.lanes(dtype.itemsize)
    steps, totals = listed_moments(dtype, d, K, scatter)
    if one_anchor:
        vectors = _column_vectors(d, lanes)
        steps = [(moments.list_live, 0), (moments.all_sums, vectors), (moments.list_all,), (*steps[0][:2], 0)]
        return steps, totals._replace(width=max(totals.width, round_up(d, vectors * lanes)))
    if scatter != "diag" and sum(d - j + 3 for j in range(0, d, lanes)) <= target.REGISTERS:
        steps = [(moments.triangle, d, -(-d // lanes))]
    return [(moments.list_live, 64 // lanes), *steps], totals


def direct_moments(d: int, K: int, scatter: Scatter, weighted: bool) -> tuple[list[Step], Totals]:
    """Return the kernel that adds labelled rows straight to the totals, and the shape of those."""
    width, height = round_up(d, moments.direct_lanes(d)), 1 if scatter == "diag" else d
    copies = 4 if d <= NARROW and K * width * (1 + height) <= 1024 else 1  # while they all stay in the nearest cache
    totals = Totals(width, height, 1 if scatter == "pooled" else K * copies, copies)
    return [(moments.direct, d if d <= DIRECT else 0, int(scatter != "diag"), int(weighted), copies)], totals


def ragged_moments(components: Components, scatter: Scatter | None) -> tuple[list[Step], Totals]:
    """Return the kernels that take expected moments of rows with any gaps, and the shape of their totals."""
    (K, d), correlated = components.means.shape, components.factors.ndim == 3
    matrices = correlated or scatter in ("full", "pooled")
    totals = Totals(
        round_up(d, target.WIDE), d if matrices else 1, 0 if not scatter else 1 if scatter == "pooled" else K
    )
    kernel = (ragged.correlated, 1) if correlated else (ragged.independent, 1 + matrices)
    return [(moments.list_live, 64 // target.WIDE), kernel], totals


def add_ragged_densities(program: Program, components: Components) -> None:
    """Append the kernels that fill ``joint`` for rows with any gaps. The totals must be `ragged_moments`'s."""
    d, width, factors = program.d, program.totals.width, components.factors
    both = np.zeros((2, *factors.shape[:-1], width))
    both[0, ..., :d], both[1, ..., :d] = factors, precisions_from(factors) if factors.ndim == 3 else np.log(factors)
    program.set(means=padded(components.means, np.float64, 0), biases=components.biases)
    program.set(factors=both[0], precisions=both[1], factor_step=d * width * (len(factors) > 1))
    program.add(ragged.correlated if factors.ndim == 3 else ragged.independent, 0)
    program.add(ragged.pad)


def add_moments(program: Program, steps: list[Step], anchors: Array) -> Array:
    """Append ``steps`` that take moments about ``anchors``; return the anchors as the kernels will see them."""
    for step in steps:
        program.add(*step)
    if steps[-1][0] is moments.direct:
        program.set(wide_anchors=padded(anchors, np.float64, tiles.OVERREAD))
        return anchors
    program.set(anchors=padded(anchors, program.dtype, tiles.OVERREAD))
    return anchors.astype(program.dtype, copy=False).astype(np.float64, copy=False)


def fast_ways(rows: Rows, components: Components, dtype: np.dtype) -> tuple[np.dtype, Array | None]:
    """Return the cheapest tile type that suits the model, and the common centre of a tied one if that suits too."""
    if rows.gaps or not rows.modest_weights:
        return DOUBLE, None
    dtype = SINGLE if dtype == SINGLE and accuracy.suits_float32(components) else DOUBLE
    return dtype, accuracy.common_centre(components, dtype) if rows.n_features > NARROW else None


def begin(
    rows: Rows,
    components: Components,
    dtype: np.dtype,
    centre: Array | None,
    scatter: Scatter | None = None,
    one_anchor: bool = False,
) -> tuple[Program, list[Step]]:
    """Begin a program that fills ``joint``. Also return the kernels with which it can go on to take moments."""
    K, d = components.means.shape
    if rows.gaps:
        steps, totals = ragged_moments(components, scatter)
        program = Program(dtype, d, K, GRAIN // 2, totals)
        add_ragged_densities(program, components)
    else:
        steps, totals = soft_moments(dtype, d, K, scatter, one_anchor) if scatter else ([], Totals())
        matrices = components.factors.ndim == 3 or totals.height > 1
        program = Program(dtype, d, K, tile_rows(dtype, d, K, matrices), totals)
        add_densities(program, components, len(rows), centre)
    return program, steps


def pass_cost(rows: Rows, components: Components, centre: Array | None = None) -> float:
    """Return the `cost` of a row under this model."""
    K, d = components.means.shape
    if centre is not None:
        return cost(d, K, False) + d * d / 25
    return cost(d, K, components.factors.ndim == 3) * (20 if rows.gaps else 1)

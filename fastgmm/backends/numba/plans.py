"""Choose the kernels for each job from its shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.covariance import Covariance, Spherical, Tied
from ...core.mixture import Components
from ...core.rows import DOUBLE, GRAIN, SINGLE, Rows
from ...core.scatter import POOLED, Scatter
from ...core.stats import Array
from . import accuracy
from .kernels import between, density, missing, moments, target, tiles
from .program import Program, Step, Totals, round_up
from .runner import Runner, plain

NARROW = 4
"""Up to this many columns, kernels are compiled for the exact width."""

DIRECT = 16
"""Up to this many columns, a labelled row is added straight to its totals."""

TILE_BYTES = 2**17

CHECKING = 5e4
"""The rough nanoseconds that it takes to prepare and check a pass about a common centre."""


class Shape(NamedTuple):
    """All that the choice of density kernels depends on. If ``whitened``, one shared factor whitens each row once."""

    dtype: np.dtype
    K: int
    d: int
    form: type[Covariance]
    missing: bool = False
    whitened: bool = False

    @classmethod
    def of(cls, rows: Rows, components: Components, dtype: np.dtype, centre: Array | None) -> "Shape":
        """Return the shape of a pass over ``rows``."""
        K, d = components.means.shape
        return cls(dtype, K, d, type(components.covariance), rows.missing, centre is not None)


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


def labelled_cost(d: int, matrices: bool) -> float:
    """Return the `cost` of a row whose label is known."""
    return 1 + d / 3 + matrices * d * d / 25


def seeding_cost(d: int, K: int) -> float:
    """Return the `cost` of a row in k-means++."""
    return 2 + d / 3 + K * d / 20


def lloyd_cost(d: int, K: int) -> float:
    """Return the `cost` of a row in a typical round of k-means, which skips most."""
    return 2 + d / 6 + K * (4 + d) / 96


def packing(dtype: np.dtype, d: int) -> Step:
    """Return the kernel that transposes a tile."""
    lanes = target.lanes(dtype.itemsize)
    return (tiles.pack, d, min(d, lanes)) if d <= NARROW else (tiles.pack, 0, lanes)


def densities(shape: Shape) -> list[Step]:
    """Return the kernels that fill ``joint``."""
    correlated, first = shape.form.scatter.matrices, packing(shape.dtype, shape.d)
    if shape.missing:
        return [(missing.correlated if correlated else missing.independent, 0), (missing.pad,)]
    if shape.whitened:
        return [first, (density.whiten,), (density.diagonal, 1)]
    if correlated:
        return [first, (density.triangular, shape.d if shape.d <= NARROW else 0)]
    return [first, (density.diagonal, int(shape.form is Spherical or shape.d == 1))]


def _column_vectors(d: int, lanes: int) -> int:
    """Split a row into equal runs of vectors, few enough that their sums stay in registers."""
    vectors = -(-d // lanes)
    return -(-vectors // -(-vectors // (target.REGISTERS // 8)))


def _panel_height(d: int, line: int) -> int:
    """Pick the register block that pads the triangle least, among those large enough to keep the FMA units busy."""
    heights = [h for h in range(2, 13) if 8 <= h * target.LINE <= max(8, (target.REGISTERS * 3) // 4)]
    return min(heights, key=lambda h: sum(round_up(d - j, h) * (1 + 1 / h) for j in range(0, d, line)))


def listed_moments(dtype: np.dtype, d: int, K: int, scatter: Scatter) -> tuple[list[Step], Totals]:
    """Return the kernel that takes moments of listed rows, and the shape of its totals."""
    lanes = target.lanes(dtype.itemsize)
    if not scatter.matrices:
        vectors = _column_vectors(d, lanes)
        return [(moments.column_sums, vectors)], Totals(round_up(d, vectors * lanes), 1, K)
    line = lanes * target.LINE
    height, lines = _panel_height(d, line), -(-d // line)
    width = line * (lines if lines < 8 else lines | 1)  # an odd number of lines spreads a column over the cache
    return [(moments.outer_products, height, 1)], Totals(width, d + height - 1, 1 if scatter.pooled else K, 1, True)


def soft_moments(dtype: np.dtype, d: int, K: int, scatter: Scatter, one_anchor: bool) -> tuple[list[Step], Totals]:
    """Return the kernels that take moments under responsibilities, and the shape of their totals.

    With ``one_anchor`` for all components, the pooled second moment needs no responsibilities at all.
    """
    if d <= NARROW:
        return [(moments.narrow, d)], Totals(d, d, 1 if scatter.pooled else K, whole=scatter.matrices)
    lanes = target.lanes(dtype.itemsize)
    steps, totals = listed_moments(dtype, d, K, scatter)
    if one_anchor:
        vectors = _column_vectors(d, lanes)
        steps = [(moments.list_live, 0), (moments.all_sums, vectors), (moments.list_all,), (*steps[0][:2], 0)]
        return steps, totals._replace(width=max(totals.width, round_up(d, vectors * lanes)))
    if scatter.matrices and sum(d - j + 3 for j in range(0, d, lanes)) <= target.REGISTERS:
        steps = [(moments.triangle, d, -(-d // lanes))]
    return [(moments.list_live, 64 // lanes), *steps], totals


def direct_moments(d: int, K: int, scatter: Scatter, weighted: bool) -> tuple[list[Step], Totals]:
    """Return the kernel that adds labelled rows straight to the totals, and the shape of those."""
    width, height = round_up(d, moments.direct_lanes(d)), 1 if not scatter.matrices else d
    copies = 4 if d <= NARROW and K * width * (1 + height) <= 1024 else 1  # while they all stay in the nearest cache
    totals = Totals(width, height, 1 if scatter.pooled else K * copies, copies, scatter.matrices)
    return [(moments.direct, d if d <= DIRECT else 0, int(scatter.matrices), int(weighted), copies)], totals


def _ragged_moments(shape: Shape, scatter: Scatter | None) -> tuple[list[Step], Totals]:
    """Return the kernels that take expected moments of rows with any gaps, and the shape of their totals."""
    correlated, whole = shape.form.scatter.matrices, bool(scatter and scatter.matrices)
    matrices = 0 if not scatter else 1 if scatter.pooled else shape.K
    totals = Totals(round_up(shape.d, target.WIDE), shape.d if correlated or whole else 1, matrices, whole=whole)
    kernel = (missing.correlated, 1) if correlated else (missing.independent, 1 + whole)
    return [(moments.list_live, 64 // target.WIDE), kernel] if scatter else [], totals


def model_program(shape: Shape, steps: Sequence[Step], scatter: Scatter | None = None, **settings: float) -> Program:
    """Return the program that fills ``joint``, runs ``steps``, and takes the moments that ``scatter`` asks for."""
    dtype, K, d = shape.dtype, shape.K, shape.d
    if shape.missing:
        (last, totals), tile = _ragged_moments(shape, scatter), GRAIN // 2
    else:
        one_anchor = shape.whitened and scatter is POOLED
        last, totals = soft_moments(dtype, d, K, scatter, one_anchor) if scatter else ([], Totals())
        tile = tile_rows(dtype, d, K, shape.form.scatter.matrices or totals.height > 1)
    return Program(dtype, d, K, tile, [*densities(shape), *steps, *last], totals, **settings)


def with_model(program: Program, rows: Rows, components: Components, centre: Array | None) -> Runner:
    """Load ``components`` in the form that a `model_program` reads. Its moments are taken about their means."""
    runner, dtype, d, means = Runner(program), program.dtype, program.d, components.means
    covariance = components.covariance
    factors, correlated = covariance.factors, covariance.scatter.matrices
    frame, part = runner.frame, runner.part
    part("log_weights")[...], part("means")[...] = components.log_weights, means
    part("diagonals")[...] = covariance.scales
    runner.once(between.prepare, program.real)
    if centre is not None:
        runner.lend("centre", plain(np.vstack([centre, factors[0].T]), dtype))
        part("means")[...], part("scales")[...] = (means - centre) @ factors[0], 1
    elif rows.missing:
        width = program.totals.width
        both = np.zeros((2, *factors.shape[:-1], width))
        both[0, ..., :d], both[1, ..., :d] = factors, covariance.precisions() if correlated else np.log(factors)
        runner.lend("factors", both[0])
        runner.lend("precisions", both[1])
        frame.factor_step = d * width * (len(factors) > 1)
    elif correlated:
        if d > 32 and len(rows) > 64:  # the kernel runs down columns; for a few rows the copy costs more than it saves
            factors = np.ascontiguousarray(factors.swapaxes(1, 2), dtype).swapaxes(1, 2)
        factors = factors if factors.dtype == dtype and factors.flags.aligned else factors.astype(dtype)
        runner.lend("factors", factors)
        step, frame.term_step, frame.output_step = (stride // dtype.itemsize for stride in factors.strides)
        frame.factor_step = step * (len(factors) > 1)
    return runner


def fast_ways(
    rows: Rows, components: Components, dtype: np.dtype, checked: bool = False
) -> tuple[np.dtype, Array | None]:
    """Return the cheapest tile type that suits the model, and the common centre of a tied one if that suits too.

    If the result will be ``checked``, the common centre must also save more time than that takes.
    """
    if rows.missing or not rows.modest_weights:
        return DOUBLE, None
    dtype = SINGLE if dtype == SINGLE and accuracy.suits_float32(components) else DOUBLE
    K, d = components.means.shape
    if not isinstance(components.covariance, Tied) or K < 3 or d <= NARROW:
        return dtype, None
    repaid = not checked or len(rows) * (cost(d, K, True) - cost(d, K, False)) > CHECKING
    return dtype, accuracy.common_centre(components, dtype) if repaid else None


def pass_cost(rows: Rows, components: Components, centre: Array | None = None) -> float:
    """Return the `cost` of a row under this model."""
    K, d = components.means.shape
    if centre is not None:
        return cost(d, K, False) + d * d / 25
    return cost(d, K, components.covariance.scatter.matrices) * (20 if rows.missing else 1)

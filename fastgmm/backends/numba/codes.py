"""The 16-bit codes of some rows, which `kernels.codes` describes."""

from functools import lru_cache
from math import sqrt
from typing import NamedTuple

import numpy as np

from ...core.rows import GRAIN, Rows
from ...core.stats import Array
from . import costs, plans
from .densities import packing
from .kernels.codes import RADIUS, encode_rows
from .kernels.variables import Sizes, round_up
from .program import Program
from .runner import Runner, aligned

PROBE = 512
"""Rows from which the origin and the step are chosen."""

MOST_BLURRED = 0.03
"""The fraction of pairs of rows that may be too close for their codes, as in tight groups that lie far apart."""

CODE_BYTES, CODE_BYTES_PER_ROW = 2**28, 100
"""Codes, and the bounds that go with them, may each take this much memory in all, or this much for each row."""


def has_room(rows: Rows, bytes_per_row: float) -> bool:
    """Whether k-means may keep an array of this size."""
    return bytes_per_row <= max(CODE_BYTES_PER_ROW, CODE_BYTES / len(rows))


class Grid(NamedTuple):
    """The origin of the codes, their steps in a unit, and the steps by which a distance between two may err."""

    origin: Array
    steps_per_unit: float
    error: float


@np.errstate(all="ignore")
def grid_for(rows: Rows, dtype: np.dtype) -> Grid | None:
    """Return the grid for some rows, unless their codes would take too much memory, or tell too few of them apart."""
    if not has_room(rows, 2 * rows.n_features):
        return None
    some = rows.take(np.random.default_rng(0).integers(len(rows), size=PROBE)).X.astype(dtype)
    origin = np.sort(some[:15], 0)[7]
    lengths, gaps = np.sort(np.linalg.norm(some - origin, axis=1)), np.linalg.norm(some[1:] - some[:-1], axis=1)
    radius = float(min(1.5 * lengths[-1], 4 * lengths[PROBE * 49 // 50]))  # a few outliers do not set it
    if not 1e-30 < radius < 1e30:
        return None
    error = 1.01 * sqrt(rows.n_features)  # half a step in each column, for the row and for the centre
    is_blurred = (gaps > 0) & (gaps * (RADIUS / radius) < 50 * error)
    return Grid(origin, RADIUS / radius, error) if is_blurred.mean() <= MOST_BLURRED else None


@lru_cache(maxsize=256)
def _program(dtype: np.dtype, d: int) -> Program:
    tile = min(GRAIN, plans.tile_rows(dtype, d, 1, matrices=False))
    return Program(Sizes(dtype, d, 1, tile), [packing(dtype, d), encode_rows()])


class Codes:
    """Memory for the codes of ``rows``, lent to a ``runner`` that is also given their ``grid``."""

    def __init__(self, rows: Rows, grid: Grid, runner: Runner) -> None:
        dtype, d, n_padded = runner.program.sizes.dtype, rows.n_features, round_up(len(rows), GRAIN)
        self._encoder, codes = Runner(_program(dtype, d)), aligned(n_padded * ((d + 1) // 2), np.zeros, np.int32)
        self.norms = aligned(n_padded, np.zeros, np.float32)
        runner.state.code_error = grid.error
        for each in (self._encoder, runner):
            each.array("code_origin")[...], each.state.steps_per_unit = grid.origin, grid.steps_per_unit
            each.lend("codes", codes)
            each.lend("code_norms", self.norms)

    def write(self, rows: Rows) -> None:
        """Encode the rows, in the order of their ``index`` if they have one."""
        rows.fold(self._encoder.run, costs.encoding(rows.n_features), gather=False)

"""The 16-bit codes of some rows, which `kernels.codes` describes."""

from functools import lru_cache
from math import sqrt

import numpy as np

from ...core.rows import GRAIN, Rows
from ...core.stats import Array
from . import costs, plans
from .densities import packing
from .kernels.codes import RADIUS, encode_rows
from .kernels.variables import Sizes, round_up
from .program import Program
from .runner import Runner

PROBE = 512
"""Rows from which the origin and the step are chosen."""

FREE_BYTES, BYTES_PER_ROW = 2**28, 100
"""Codes may take this much memory in all, or this much for each row."""


def have_room(rows: Rows) -> bool:
    """Whether the codes of these rows would take little enough memory."""
    return 2 * rows.X.size <= max(FREE_BYTES, BYTES_PER_ROW * len(rows))


def conversion_cost(rows: Rows, dtype: np.dtype) -> float:
    """Return the nanoseconds that a row takes in every round, with codes or without, if it is not yet in ``dtype``."""
    return 0 if rows.X.dtype == dtype else costs.rounding(rows.n_features)


@lru_cache(maxsize=256)
def _program(dtype: np.dtype, d: int) -> Program:
    tile = min(GRAIN, plans.tile_rows(dtype, d, 1, matrices=False))
    return Program(Sizes(dtype, d, 1, tile), [packing(dtype, d), encode_rows()])


def _aligned_zeros(size: int) -> Array:
    """Return int32 zeros that begin on a cache line, so that no vector straddles two."""
    memory = np.zeros(size + 16, np.int32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size]


class Codes:
    """Memory for the codes of ``rows``, lent to a ``runner`` that is also given their origin and step."""

    @np.errstate(all="ignore")
    def __init__(self, rows: Rows, runner: Runner) -> None:
        dtype, d, n_padded = runner.program.sizes.dtype, rows.n_features, round_up(len(rows), GRAIN)
        some = rows.take(slice(None, None, len(rows) // PROBE | 1)).X
        origin = np.sort(few := some[:: len(some) // 16 | 1], 0)[len(few) // 2].astype(dtype)
        lengths = np.sort(np.sqrt(np.vecdot(offsets := some - origin, offsets), dtype=np.float64))
        radius = min(1.5 * lengths[-1], 4 * lengths[len(lengths) * 49 // 50])  # a few outliers do not set it
        self._encoder, codes = Runner(_program(dtype, d)), _aligned_zeros(n_padded * ((d + 1) // 2))
        self.norms = _aligned_zeros(n_padded).view(np.float32)
        runner.state.code_error = 1.01 * sqrt(d)  # half a step in each column, for the row and for the centre
        for each in (self._encoder, runner):
            each.array("code_origin")[...] = origin
            each.state.steps_per_unit = RADIUS / radius if 1e-30 < radius < 1e30 else 1.0
            each.lend("codes", codes)
            each.lend("code_norms", self.norms)

    def write(self, rows: Rows) -> None:
        """Encode the rows, in the order of their ``index`` if they have one."""
        rows.fold(self._encoder.run, costs.encoding(rows.n_features), gather=False)

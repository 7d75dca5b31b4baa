"""Assemble kernels into a program, and lay out its memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.rows import DOUBLE
from .kernels import density, moments, tiles
from .kernels.compiler import compiled
from .kernels.frame import FIELDS, Struct

Step = tuple[Any, ...]  # a kernel's factory and its constants

_ONE = np.ones(1)


def round_up(number: int, multiple: int) -> int:
    """Return the first multiple that is not below ``number``."""
    return -(-number // multiple) * multiple


class Totals(NamedTuple):
    """The shape of a program's totals. Second moments are ``matrices`` arrays of ``height x width`` numbers.

    Each component has ``copies`` consecutive sets of totals, which add up to its own. Only the diagonals of the second
    moments are reported, unless ``whole``.
    """

    width: int = 0
    height: int = 0
    matrices: int = 0
    copies: int = 1
    whole: bool = False


class Program:
    """Kernels to run on each tile of ``d`` columns for ``K`` components, and the layout of their memory.

    ``settings`` are further fields of the frame. A program never changes, so one serves every pass of its shape.
    """

    def __init__(
        self, dtype: np.dtype, d: int, K: int, tile: int, steps: Sequence[Step], totals: Totals, **settings: float
    ) -> None:
        self.dtype, self.real, self.d, self.K, self.totals = dtype, dtype.name, d, K, totals
        addresses = [compiled(factory, self.real, *constants)[0] for factory, *constants in steps]
        self._kernels = (ctypes.c_int64 * (len(steps) + 1))(*addresses)
        self.frame = Struct(
            program=ctypes.addressof(self._kernels),
            d=d,
            K=K * totals.copies,
            weights=_ONE.ctypes.data,
            tile=tile,
            pitch=tile + 64 + 64 // dtype.itemsize,  # room to overread, and an odd number of cache lines between rows
            width=totals.width,
            square_step=totals.height * totals.width * (totals.matrices > 1),
            square_pitch=totals.width * (totals.height > 1),
            copies=totals.copies,
            side=d if totals.whole else 1,
            **settings,
        )
        stacked, matrices = round_up(K, math.lcm(density.GROUP, moments.STACK)), min(K, totals.matrices)
        pitch, batch = self.frame.pitch, moments.BATCH * (totals.width + tiles.OVERREAD) * (totals.height > 1)
        self.scratch_size = self._lay_out(
            **dict.fromkeys(["picked", "row_weights", "scale", "reach", "score", "best", "second"], pitch),
            **{"copy": tile * d + tiles.OVERREAD, "strips": tile * d + 64 * 16, "joint": stacked * pitch},
            **{"ends": K + 1, "live": K * tile + 8, "deviations": batch, "weighted": batch},
            **{"columns": d + 16, "workspace": (2 + totals.height) * totals.width},
        )
        self.totals_size = self._lay_out(
            tally=2,
            counts=stacked * totals.copies,
            firsts=stacked * totals.copies * totals.width,
            squares=totals.matrices * totals.height * totals.width,
        )
        vectors = (K if totals.width else 0, d)
        real = {"means": (K, d), "scales": (K, d), "biases": (K,), "anchors": vectors}
        wide = {
            **{"origins": vectors, "sums": vectors, "averages": vectors, "sizes": (K,), "ridge": (d,)},
            **{"variances": (matrices, d), "products": (matrices, d, d) if totals.whole else (matrices, d)},
            **{"log_weights": (K,), "diagonals": (K, d), "drifts": (K + 1,), "peaks": (K, 2)},
        }
        spare = density.GROUP * d + tiles.OVERREAD
        self.model_size = self._lay_out(**{name: math.prod(shape) + spare for name, shape in (real | wide).items()})
        self.parts = {name: (shape, dtype, getattr(self.frame, name)) for name, shape in real.items()}
        self.parts |= {name: (shape, DOUBLE, getattr(self.frame, name)) for name, shape in wide.items()}

    def _lay_out(self, **sizes: int) -> int:
        """Place arrays of these sizes one after another; return the float64 numbers that they take."""
        used = 0
        for name, size in sizes.items():
            setattr(self.frame, name, used)
            number = FIELDS[name].number
            used += round_up(size * np.dtype(self.real if number == "real" else number).itemsize, 64)
        return used // 8

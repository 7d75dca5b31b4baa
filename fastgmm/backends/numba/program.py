"""Assemble kernels into a program, and lay out the variables that they declare."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .compiler import address_of
from .kernels import tiles
from .kernels.declaration import REGIONS, VARIABLES, Kernel, Step
from .kernels.state import HEADER
from .kernels.variables import BLOCK, GROUP, OVERREAD, TOTALS, Sizes, round_up

_ONE = np.ones(1)


class Program:
    """The ``steps`` to run on each tile, and the layout of their memory. It never changes, so passes can share it.

    The kernels in ``once`` are run by the caller, before or after a pass. ``numbers`` give variables their values,
    where a kernel declares them. Each tile is fetched first, unless the first step reads the ``source`` itself.
    """

    def __init__(self, sizes: Sizes, steps: Sequence[Step], once: Sequence[Step] = (), **numbers: float) -> None:
        self.sizes, self.steps, self.real, self.numbers = sizes, tuple(steps), sizes.dtype.name, numbers
        # The kernels that fetch a tile all declare the same variables. The runner picks one for each block.
        kernels = [tiles.driver, tiles.fetch_contiguous, *(step.kernel for step in (*steps, *once))]
        used = dict.fromkeys([*REGIONS, *BLOCK, *TOTALS, *(name for kernel in kernels for name in kernel.variables)])
        self.arrays: dict[str, tuple[tuple[int, ...], np.dtype, int]] = {}  # shape, type and byte offset
        self.model_size, self.scratch_size, self.totals_size = (
            self._lay_out([name for name in used if VARIABLES[name].storage == region]) for region in REGIONS
        )
        self._words = [name for name in used if name not in self.arrays]

        self._tables: list[int] = []
        self.driver = self._add_table(tiles.driver, address_of(tiles.driver(), self.real))
        fetches = not steps or "source" not in steps[0].kernel.variables
        self.fetch = self._add_table(tiles.fetch_contiguous, 0) if fetches else None
        for step in steps:
            self._add_table(step.kernel, address_of(step, self.real))
        self._tables.append(0)  # the driver stops here
        self.once = {step.kernel: self._add_table(step.kernel, address_of(step, self.real)) for step in once}

        assert numbers.keys() <= VARIABLES.keys()
        initial = {name: numbers.get(name, VARIABLES[name].initial(sizes)) for name in self._words}
        self.state = self._struct()(tables=tuple(self._tables), **initial)
        self.state.weights = _ONE.ctypes.data  # until a block brings its own

    def _lay_out(self, names: list[str]) -> int:
        """Place arrays one after another, each on a cache line; return the float64 numbers that they take."""
        offset = 0
        for name in names:
            storage, number, initial = VARIABLES[name]
            shape, dtype = initial(self.sizes), np.dtype(self.real if number == "real" else number)
            padding = GROUP * self.sizes.d + OVERREAD if storage == "model" else 0
            self.arrays[name] = shape, dtype, offset
            offset += round_up((math.prod(shape) + padding) * dtype.itemsize, 64)
        return offset // 8

    def _add_table(self, kernel: Kernel, address: int) -> int:
        """Append the table that `kernels.state` describes, and return its position. The words precede the tables."""
        position = len(self._tables)
        self._tables += [address, HEADER + len(kernel.variables)]
        for name in kernel.variables:
            if name in self.arrays:
                self._tables.append(self.arrays[name][2])
            else:
                self._tables.append(self._words.index(name) - len(self._words) - position)
        return position

    def _struct(self) -> Any:
        """Return the C struct of the words and the tables. It refuses a name that no kernel declared."""
        fields: list[tuple[str, Any]] = [
            (name, ctypes.c_double if VARIABLES[name][:2] == ("number", "float64") else ctypes.c_int64)
            for name in self._words
        ]
        fields.append(("tables", ctypes.c_int64 * len(self._tables)))
        return type("State", (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


@cache
def program_of(kernel: Kernel, **constants: int) -> Program:
    """Return the program of one ``kernel`` that has no memory of its own."""
    return Program(Sizes(np.dtype(np.float64), d=1, K=1, tile=1), [], [kernel(**constants)])

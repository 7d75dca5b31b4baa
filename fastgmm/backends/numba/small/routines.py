"""Call kernels that work on the caller's arrays."""

from collections.abc import Callable, Sequence
from ctypes import addressof
from functools import cache, partial
from typing import Any

import numpy as np

from ....core.rows import DOUBLE, Rows
from ....core.stats import Array
from ..kernels.declaration import VARIABLES, Kernel
from ..kernels.variables import Sizes
from ..program import Program
from ..runner import address, as_function


@cache
def _type_of(variable: str) -> np.dtype:
    return np.dtype(VARIABLES[variable].dtype)


class Routine:
    """The variables of a ``program``, which begin as a copy of a ``state`` and keep their values between calls."""

    def __init__(self, program: Program, state: Any = None) -> None:
        self._program, self._lent = program, dict[str, Array]()
        self.state = type(program.state).from_buffer_copy(state or program.state)

    def set(self, **values: Any) -> None:
        """Set numbers, and lend arrays. Those that kernels write must be contiguous, and of the declared type."""
        for name, value in values.items():
            if type(value) is not np.ndarray:
                setattr(self.state, name, value)
            elif value is not self._lent.get(name):
                self._lent[name] = array = np.ascontiguousarray(value, _type_of(name))
                setattr(self.state, name, address(array))

    def entry(self, kernel: Kernel, release_gil: bool = False) -> Callable[[], None]:
        """Return a function that runs one of the program's ``once`` kernels, for as long as this routine lives."""
        tables, position = self.state.tables, self._program.once[kernel]
        return partial(as_function(tables[position], release_gil), addressof(tables) + 8 * position)


@cache
def _program(kernel: Kernel) -> Program:
    return Program(Sizes(DOUBLE, d=1, K=1, tile=1), [], [kernel()])


def run(kernel: Kernel, **values: Any) -> Any:
    """Run a ``kernel`` once with these variables, and return its state."""
    routine = Routine(_program(kernel))
    routine.set(**values)
    routine.entry(kernel)()
    return routine.state


def locate(batch: Sequence[Rows]) -> Array:
    """Return the table that `kernels.batches.problems` describes. It is valid as long as the rows live."""
    places = {}
    for rows in dict.fromkeys(batch):
        X, weights = rows.doubles
        places[rows] = address(X), len(X), 0 if weights is None else address(weights)
    return np.array([places[rows] for rows in batch])

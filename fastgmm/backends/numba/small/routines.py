"""Call kernels that work on the caller's arrays."""

from collections.abc import Callable, Sequence
from ctypes import addressof
from functools import lru_cache, partial
from struct import Struct
from threading import get_ident
from typing import Any

import numpy as np

from ....core.rows import Rows
from ....core.stats import Array
from ..kernels import acceleration, narrow_batches, partitions  # noqa: F401 (they define variables)
from ..kernels.declaration import VARIABLES, Kernel
from ..program import Program, program_of
from ..runner import address, as_function

_TYPES = {name: np.dtype(variable.dtype) for name, variable in VARIABLES.items() if variable.dtype != "real"}

_ENTRY = Struct("=QqQ")


class Routine:
    """The variables of a ``program``, which begin as a copy of a ``state`` and keep their values between calls."""

    def __init__(self, program: Program, state: Any = None) -> None:
        self._program, self._lent = program, dict[str, Array]()
        self.state = type(program.state).from_buffer_copy(state or program.state)

    def set(self, **values: Any) -> None:
        """Set numbers, and lend arrays. Those that kernels write must be contiguous, and of the declared type."""
        state, lent = self.state, self._lent
        for name, value in values.items():
            if type(value) is not np.ndarray:
                setattr(state, name, value)
            elif value is not lent.get(name):
                lent[name] = array = np.ascontiguousarray(value, _TYPES[name])
                setattr(state, name, address(array))

    def entry(self, kernel: Kernel, release_gil: bool = False) -> Callable[[], None]:
        """Return a function that runs one of the program's ``once`` kernels, for as long as this routine lives."""
        tables, position = self.state.tables, self._program.once[kernel]
        return partial(as_function(tables[position], release_gil), addressof(tables) + 8 * position)


@lru_cache(maxsize=256)
def _routine(thread: int, kernel: Kernel) -> tuple[Routine, Callable[[], None]]:
    return (routine := Routine(program_of(kernel))), routine.entry(kernel)


def run(kernel: Kernel, **values: Any) -> Any:
    """Run a ``kernel`` with these variables, and return its state. Any others are as this thread last left them."""
    routine, entry = _routine(get_ident(), kernel)
    routine.set(**values)
    entry()
    return routine.state


def locate(batch: Sequence[Rows]) -> Array:
    """Return the table that `kernels.batches.problems` describes. It is valid as long as the rows live."""
    entries = dict.fromkeys(batch, b"")
    for rows in entries:
        X, weights = rows.doubles
        entries[rows] = _ENTRY.pack(address(X), len(X), 0 if weights is None else address(weights))
    return np.frombuffer(b"".join(map(entries.__getitem__, batch)), np.int64).reshape(-1, 3)

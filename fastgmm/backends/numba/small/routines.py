"""Call a kernel that works on the caller's arrays alone."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ....core.rows import DOUBLE, Rows
from ....core.stats import Array
from ..kernels.declaration import Kernel
from ..kernels.variables import Sizes
from ..program import Program
from ..runner import address, call


@cache
def _program(kernel: Kernel, **constants: int) -> Program:
    return Program(Sizes(DOUBLE, d=1, K=1, tile=1), [], [kernel(**constants)])


def run(kernel: Kernel, constants: dict[str, int], arrays: dict[str, Array], **numbers: float) -> Any:
    """Run a ``kernel`` with these variables, and return its state. The arrays that it writes must be contiguous."""
    program, lent = _program(kernel, **constants), []
    state = type(program.state).from_buffer_copy(program.state)
    for name, array in arrays.items():
        if not array.flags.c_contiguous:
            lent.append(array := array.copy())
        setattr(state, name, address(array))
    for name, number in numbers.items():
        setattr(state, name, number)
    call(state, program.once[kernel], release_gil=False)
    return state


def locate(batch: Sequence[Rows]) -> Array:
    """Return the table that `kernels.batches.problems` describes. It is valid as long as the rows live."""
    doubles = [rows.doubles for rows in batch]
    return np.array([(address(X), len(X), 0 if weights is None else address(weights)) for X, weights in doubles])

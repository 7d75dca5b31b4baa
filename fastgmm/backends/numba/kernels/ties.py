"""The kernel that finds the step to which each tied value was rounded. `core.algebra` explains it."""

import math
from typing import Any

from ..simd.language import advance, inlined, smaller
from . import batches  # noqa: F401 (it defines the variables of a batch)
from .declaration import Body, State, Variable, define, kernel

define(
    sorted_columns=Variable("borrowed", "float64"),  # (n_problems, n), of which the first ``sizes`` are observed
    sorted_weights=Variable("borrowed", "float64"),  # the same, or one number if ``weight_step`` is 0
    rises=Variable("borrowed", "uint8"),  # (n_problems, n - 1): whether the next value is another
    n_tied=Variable("borrowed", "int64"),  # in each column
    tied_values=Variable("borrowed", "float64"),  # those of all the columns, end to end
    tied_steps=Variable("borrowed", "float64"),
)


@inlined
def _neighbour(values: Any, passed: Any, last: int, own: int, needed: float) -> tuple[int, float]:
    """Return the nearest of some distinct values by which the rows ``needed`` have been passed, and the gap to it.

    ``passed[i]`` is the weight of the rows before value ``i``.
    """
    above, below = own + 1, own - 1
    while above < last and passed[above + 1] < passed[own + 1] + needed:
        above += 1
    while below > 0 and passed[below] > passed[own] - needed:
        below -= 1
    up = values[above] - values[own] if own < last else math.inf
    down = values[own] - values[below] if own > 0 else math.inf
    return (above, up) if own == 0 or up < down else (below, down)


@kernel(
    reads="n_problems sizes n sorted_columns sorted_weights weight_step rises",
    writes="work n_tied tied_values tied_steps",
)
def steps_of_ties() -> Body:
    """See `core.algebra.Algebra.steps_of_ties`. ``work`` holds ``2 n + 1`` numbers."""

    def body(s: State) -> None:
        values, passed, n_found = s.work, advance(s.work, s.n), 0
        for j in range(s.n_problems):
            column, rises = advance(s.sorted_columns, j * s.n), advance(s.rises, j * (s.n - 1))
            weights, size = advance(s.sorted_weights, j * s.n * s.weight_step), s.sizes[j]
            # Each row is written as if it ended a run of ties, so that the loop has no branch.
            values[0], passed[0], total, last = column[0], 0.0, 0.0, 0
            for t in range(size - 1):
                total += weights[t * s.weight_step]
                values[last + 1], passed[last + 1] = column[t + 1], total
                last += rises[t]
            passed[last + 1] = total + weights[(size - 1) * s.weight_step]

            first_found = n_found
            for own in range(last + 1):
                count = passed[own + 1] - passed[own]
                if count > 1:
                    other, step = _neighbour(values, passed, last, own, math.sqrt(count))
                    other_count = passed[other + 1] - passed[other]
                    if other_count < count:
                        nearer, gap = _neighbour(values, passed, last, own, math.sqrt(other_count))
                        step = gap if passed[nearer + 1] - passed[nearer] > 1 else step
                    most = 2 * _neighbour(values, passed, last, other, math.sqrt(other_count))[1]
                    s.tied_values[n_found], s.tied_steps[n_found] = values[own], smaller(step, most)
                    n_found += 1
            s.n_tied[j] = n_found - first_found

    return body

"""What the two kinds of screened pass share.

If a component's mean has moved by ``move`` deviations and its precision factor has stretched every vector by at least
``least``, then a row that was at the Mahalanobis distance ``r`` is now at least ``least * r - move`` away.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import isfinite
from typing import Any

import numpy as np

from ....core.covariance import invert_upper
from ....core.mixture import Components
from ....core.rows import DOUBLE, Rows
from ....core.stats import Array, Summary
from .. import accuracy
from ..estep import Pass

SHRINKING = 8
"""By how many times a component's count may fall short of its weight, before the screen has cost it accuracy."""

BOUND_BYTES = 2**25
"""The bounds may always take this much memory."""


def log_weights(components: Components) -> Array:
    """Return the logarithms of weights that add up to 1."""
    return components.log_weights - np.logaddexp.reduce(components.log_weights)


def log_cutoffs(components: Components, dtype: np.dtype) -> Array:
    """Return the log-odds below which a pair is negligible, as long as each component's count is near its weight."""
    return log_weights(components) + np.log(accuracy.NEGLIGIBLE[dtype.itemsize] / SHRINKING)


def changes(old: Components, new: Components) -> Array:
    """Return each component's least stretch, greatest stretch and move, (K, 3)."""
    before, after, shifts = old.covariance.factors, new.covariance.factors, new.means - old.means
    if new.covariance.scatter.matrices:
        change = invert_upper(before) @ after
        squares, whitened = np.linalg.eigvalsh(change.mT @ change), (shifts[:, None] @ after)[:, 0]
        stretches = np.sqrt(np.maximum(squares - 1e-9 * squares[:, -1:], 0))  # with an allowance for rounding
    else:
        stretches, whitened = after / before, shifts * after
    moves = np.sqrt(np.vecdot(whitened, whitened))
    return np.column_stack(np.broadcast_arrays(stretches.min(1), stretches.max(1), moves))


@dataclass(eq=False)
class ScreenedPass(Pass, ABC):
    """A pass that takes over the bounds of the ``last`` one of its kind, if there was one, and renews them."""

    last: Any

    @staticmethod
    @abstractmethod
    def row_cost(rows: Rows, components: Components, fraction: float) -> float:
        """Return the nanoseconds for a row if that ``fraction`` of the pairs matters; infinity if memory is short."""

    @staticmethod
    def arranged(rows: Rows, start: Components) -> Rows:
        """Return the rows in the order in which the passes of a run from this ``start`` visit them."""
        return rows

    def trusted_summary(self) -> Summary | None:
        """Make the pass. Return None if its result shows that what was skipped or rounded may have mattered."""
        rows, route = self.rows, self.route(careful=False)
        (totals, found), self.last = self.attempt(route), None
        assert found is not None
        least_counts = np.exp(log_weights(self.components)) * rows.weight / SHRINKING
        if not (isfinite(totals[0]) and (found.stats.counts >= least_counts).all()):
            return None
        if not (found.anchored if route.dtype is DOUBLE else self._is_resolved(found, route)):
            return None
        return Summary(rows.weight, float(totals[0]), float(totals[1]), found.stats)

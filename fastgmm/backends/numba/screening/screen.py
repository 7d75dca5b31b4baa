"""Decide whether a pass is screened, and how. A resumed fit must decide alike, so no decision reads a bound."""

from __future__ import annotations

import numpy as np

from ....core.covariance import Spherical
from ....core.mixture import Components
from ....core.rows import Rows, float_type
from ....core.scatter import Scatter
from ....core.stats import Array, Summary
from .. import costs
from ..densities import DENSITIES, NARROW
from ..estep import expectation
from ..evaluation import evaluate
from ..simd import target
from .by_pair import ByPair
from .by_tile import ByTile
from .passes import ScreenedPass, log_cutoffs, log_weights

KINDS: tuple[type[ScreenedPass], ...] = ByPair, ByTile

PROBE = 64
"""Rows from which the fraction of pairs that matter is estimated."""

PROBING = 1.5e6
"""The rough nanoseconds that it takes to make that estimate, and to prepare a screened pass."""


def _can_screen(rows: Rows, components: Components) -> bool:
    """The moments of narrow rows, and those of a tied model, are not taken from lists of rows."""
    screens = DENSITIES[type(components.covariance)].screens
    return screens and rows.n_features > NARROW and rows.is_plain and not components.noise


def _fraction_that_matters(rows: Rows, components: Components) -> float:
    dtype = float_type(rows.X.dtype)
    joint = evaluate(rows.take(slice(None, None, len(rows) // PROBE | 1)), components, "joint", dtype)
    return float(np.mean(joint > joint.max(1, keepdims=True) + log_cutoffs(components, dtype)))


def _pays(rows: Rows, components: Components, n_passes: int, kinds: tuple[type[ScreenedPass], ...]) -> bool:
    """Whether one of these ``kinds`` of screen would by now have repaid its beginning, about one plain pass."""
    (K, d), n, form = components.means.shape, len(rows), type(components.covariance)
    lanes, matrices = target.lanes(float_type(rows.X.dtype).itemsize), form.scatter.matrices
    plain = K * costs.pair(d, lanes, matrices, spherical=form is Spherical)
    overhead = (PROBING + costs.changes(d, K, matrices)) / n

    def repays(kind: type[ScreenedPass], fraction: float) -> bool:
        saving = plain - kind.row_cost(rows, components, fraction) - overhead
        return saving > plain / 5 and (n_passes + 1) * saving > plain

    if plain < overhead or not any(repays(kind, 1 / K) for kind in kinds):
        return False
    fraction = _fraction_that_matters(rows, components)
    return any(repays(kind, fraction) for kind in kinds)


class Screen:
    """See `core.backend.Screen`. The ``start`` of the run decides the kind of screen, and the order of the rows."""

    def __init__(self, start: Components) -> None:
        self._start = start
        self._kind: type[ScreenedPass] | None = None
        self._rows: Rows | None = None
        self._last: ScreenedPass | None = None

    def _kind_for(self, rows: Rows) -> type[ScreenedPass]:
        if self._kind is None:
            fraction = _fraction_that_matters(rows, self._start)
            self._kind = min(KINDS, key=lambda kind: kind.row_cost(rows, self._start, fraction))
        return self._kind

    @np.errstate(all="ignore")
    def pays(self, rows: Rows, components: Components, n_passes: int) -> bool:
        rows = rows.unflagged()
        if not _can_screen(rows, components):
            return False
        if self._kind is None and not _pays(rows, components, n_passes, KINDS):  # spares choosing one
            return False
        return _pays(rows, components, n_passes, (self._kind_for(rows),))

    @np.errstate(all="ignore")
    def expectation(self, rows: Rows, components: Components, scatter: Scatter, ridge: Array | float) -> Summary:
        rows = rows.unflagged()
        is_starved = log_weights(components).min() < np.log(1e-3 / len(rows))  # the pass would have to be made again
        if _can_screen(rows, components) and not is_starved:
            kind, last, self._last = self._kind_for(rows), self._last, None
            self._rows = self._rows or kind.arranged(rows, self._start)
            attempt = kind(self._rows, components, scatter, False, ridge, last)
            if summary := attempt.trusted_summary():
                self._last = attempt
                return summary
        return expectation(rows, components, scatter, ridge=ridge)

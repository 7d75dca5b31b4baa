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
    """Whether one of these ``kinds`` of screen would by now have repaid its first pass, which measures every pair."""
    (K, d), n, form = components.means.shape, len(rows), type(components.covariance)
    lanes, matrices = target.lanes(float_type(rows.X.dtype).itemsize), form.scatter.matrices
    plain = K * costs.pair(d, lanes, matrices, spherical=form is Spherical)
    overhead = (PROBING + costs.changes(d, K, matrices)) / n

    def repays(kind: type[ScreenedPass], fraction: float) -> bool:
        saving = plain - kind.row_cost(rows, components, fraction) - overhead
        return saving > plain / 5 and n_passes * saving > kind.row_cost(rows, components, 1) - plain / 2

    if plain < overhead or not any(repays(kind, 1 / K) for kind in kinds):
        return False
    if log_weights(components).min() < np.log(1e-3 / n):
        return False  # a nearly empty component would have every pass made again
    fraction = _fraction_that_matters(rows, components)
    return any(repays(kind, fraction) for kind in kinds)


class Screen:
    """E-steps on the same rows. The ``start`` of their run decides the kind of screen, and the order of the rows."""

    def __init__(self, start: Components) -> None:
        self._start, self._kinds = start, KINDS
        self._rows: Rows | None = None
        self._last: ScreenedPass | None = None

    def _serves(self, rows: Rows, components: Components, n_passes: int) -> bool:
        if not (_can_screen(rows, components) and _pays(rows, components, n_passes, self._kinds)):
            return False
        if len(self._kinds) == 1:
            return True
        fraction = _fraction_that_matters(rows, self._start)
        self._kinds = (min(KINDS, key=lambda kind: kind.row_cost(rows, components, fraction)),)
        return _pays(rows, components, n_passes, self._kinds)

    @np.errstate(all="ignore")
    def __call__(
        self, rows: Rows, components: Components, scatter: Scatter, ridge: Array | float, n_passes: int
    ) -> Summary:
        """The E-step of a run that has made ``n_passes``. Earlier calls change its time, but not its result."""
        if rows.missing and rows.common_patterns[0].index is None:  # no value is missing after all
            rows = rows.common_patterns[0]
        if self._serves(rows, components, n_passes):
            (kind,), last, self._last = self._kinds, self._last, None
            self._rows = self._rows or kind.arranged(rows, self._start)
            attempt = kind(self._rows, components, scatter, False, ridge, last)
            if summary := attempt.trusted_summary():
                self._last = attempt
                return summary
        return expectation(rows, components, scatter, ridge=ridge)

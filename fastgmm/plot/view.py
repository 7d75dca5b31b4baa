"""Choose the range of a column that a picture shows, so that a few far rows cannot squash the rest, and mark those."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.rows import Rows
from ..core.stats import Array
from ..estimators.scoring import column_distribution
from .scene import Scene

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TAIL = 0.02
"""The fraction of the rows, at each end of a column, that may be left out of view."""

MODEL_TAIL = 0.1
"""The same for the model's probability. It is larger, since a component that holds far rows often takes others too."""


def observed(rows: Rows | None, position: int) -> tuple[Array, Array]:
    """Return the values of a column and their weights, without those that are missing or have no weight."""
    if rows is None:
        return np.zeros(0), np.zeros(0)
    values = rows.X[:, position].astype(np.float64)
    weights = np.where(np.isnan(values), 0.0, 1.0 if rows.weights is None else rows.weights)
    return values[weights > 0], weights[weights > 0]


def column_range(scene: Scene, position: int, radius: float) -> tuple[Array, bool]:
    """Return the two ends of the range to show, and whether that leaves anything out.

    It covers the rows, and each component to ``radius`` standard deviations, except any that are far. Far means beyond
    the bulk of the rows and of the model by more than the width of that bulk.
    """
    model = column_distribution(scene.model, position)[1]
    values, weights = observed(scene.rows, position)
    if len(values):
        tail = np.clip(1.5 / len(values), TAIL, 0.5)  # at least one row, however few there are
        central = np.quantile(values, [tail, 1 - tail], weights=weights, method="inverted_cdf")
    else:
        values = central = model.quantile(np.array([TAIL, 1 - TAIL]))
    bulk = np.r_[central, model.quantile(np.array([MODEL_TAIL, 1 - MODEL_TAIL]))]
    reach = np.ptp(bulk) if np.ptp(central) else np.inf  # if nearly all are one value, the others are the picture

    components = (model.means[:, None] + radius * model.deviations[:, None] * [-1, 1])[scene.drawn]
    spans = np.vstack([np.c_[values, values], components])
    near = (spans[:, 0] >= bulk.min() - reach) & (spans[:, 1] <= bulk.max() + reach)
    ends = np.array([spans[near].min(), spans[near].max()])
    return ends + 1e-12 * np.abs(ends) * [-1, 1], not near.all()  # the ends must differ by more than rounding


def padded(ends: Array, margin: float = 0.05) -> tuple[float, float]:
    """Return a range with a margin on each side, as a fraction of its width."""
    return ends[0] - margin * np.ptp(ends), ends[-1] + margin * np.ptp(ends)


def mark_beyond(ax: Axes, points: Array, colours: Any) -> bool:
    """Draw a triangle on the frame for each of the ``points`` (n, 2) that is out of view. Return whether any is.

    The triangles point outward, and follow later changes of the axes' limits.
    """

    def beyond() -> tuple[Array, dict[str, Array]]:
        """Return the points as fractions of the frame, and which of them lie beyond each side."""
        x, y = (fractions := (ax.transScale + ax.transLimits).transform(points)).T
        drawn, across = ~np.isnan(fractions).any(1), (x >= 0) & (x <= 1)
        return fractions, {"<": drawn & (x < 0), ">": drawn & (x > 1), "v": across & (y < 0), "^": across & (y > 1)}

    if not np.any(list((sides := beyond()[1]).values())):
        return False
    style = dict[str, Any](s=55, edgecolors="0.1", linewidths=0.6, clip_on=False, zorder=4, in_layout=False)
    triangles = {side: ax.scatter([], [], marker=side, transform=ax.transAxes, **style) for side in sides}

    def place(_: Axes) -> None:
        fractions, sides = beyond()
        for side, chosen in sides.items():
            triangles[side].set(offsets=fractions[chosen].clip(0, 1), facecolor=colours[chosen])

    place(ax)
    ax.callbacks.connect("xlim_changed", place)
    ax.callbacks.connect("ylim_changed", place)
    return True

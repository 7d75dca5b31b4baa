"""Axes, text, colours and legends that the pictures share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.runtime import require
from ..core.stats import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEGEND_ENTRIES = 20

UNKNOWN = (0.75, 0.75, 0.75, 1.0)
"""The colour of a row that has no label, or is noise."""


def axes(ax: Axes | None) -> Axes:
    """Return ``ax``, or those of a new figure."""
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def literal(text: Any) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")


def column_name(model: Any, position: int) -> str:
    """Return the label of an axis."""
    return literal(model.feature_names_in_[position]) if hasattr(model, "feature_names_in_") else f"column {position}"


def palette(count: int) -> Array:
    """Return distinct colours, (count, 4). Neighbours differ most, since neighbouring components often touch."""
    maps = require("matplotlib", "plot").colormaps
    if count > 20:
        return maps["turbo"](0.05 + 0.9 * (np.arange(count) * (np.sqrt(5) - 1) / 2 % 1))
    return np.vstack([maps["tab10"](np.arange(10)), maps["tab20b"]([0, 10, 12, 6, 19, 4, 15, 3, 8, 16])])[:count]


def shades() -> Any:
    """Return a colour map from light grey, which still shows on white, through orange to dark red."""
    stops = ["#c4c9d0", "#f5b041", "#d6452c", "#4a0020"]
    return require("matplotlib.colors", "plot").LinearSegmentedColormap.from_list("uncertainty", stops)


def halo() -> list[Any]:
    """Return the effect that keeps a line or text readable over points."""
    return [require("matplotlib.patheffects", "plot").withStroke(linewidth=2.6, foreground="white")]


def component_names(model: Any, components: Array) -> tuple[list[Any], str | None]:
    """Return the class or else the number of some components, and a title for a legend of them."""
    classes = dict(enumerate(np.asarray(getattr(model, "classes_", ())).tolist()))
    if not classes:
        return components.tolist(), "component"
    return [f"component {k}" if classes.get(k) is None else classes[k] for k in components.tolist()], None


def legend(where: Any, colours: Mapping[Any, Any], title: str | None, **options: Any) -> None:
    """Give axes or a figure a key to the ``colours`` of some names, unless it would be trivial or too long."""
    if 1 < len(colours) <= LEGEND_ENTRIES:
        line = require("matplotlib.lines", "plot").Line2D
        handles = [line([], [], color=colour, marker="o", markersize=5, linestyle="") for colour in colours.values()]
        options = {"fontsize": "small", "ncols": 1 + (len(colours) > 7), "columnspacing": 0.6} | options
        where.legend(handles, [literal(name) for name in colours], title=title, handletextpad=0.1, **options)

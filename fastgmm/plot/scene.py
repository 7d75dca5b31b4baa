"""What the pictures share: reading the model and the rows, and choosing colours, labels and legends."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.backend import Output
from ..core.mixture import NOISE
from ..core.rows import Rows
from ..core.runtime import require
from ..core.stats import Array
from ..data.dataset import InMemory
from ..data.labels import encode
from ..data.sampling import all_or_sample
from ..estimators.attributes import attributes, view_of
from ..estimators.base import Estimator
from ..estimators.bayesian import BayesianGaussianMixture
from ..estimators.conventions import check_model
from ..estimators.gaussian import GaussianMixture
from ..estimators.scoring import evaluate, open_for
from ..families.gaussian.attributes import AnyMixture

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure
    from matplotlib.patheffects import AbstractPathEffect

LEGEND_ENTRIES = 20
"""A legend with more entries than this is left out."""

UNKNOWN = (0.75, 0.75, 0.75, 1.0)
"""The colour of a row that has no label, or is noise."""

FAINT = 1e-3
"""Components with less weight than this fraction of the largest are not drawn. A Bayesian fit leaves many."""


def read_model(model: AnyMixture) -> Estimator:
    """Return the model as one of our estimators. One of scikit-learn's is converted."""
    check_model(model)
    cls = next(cls for cls in (GaussianMixture, BayesianGaussianMixture) if isinstance(model, view_of(cls).stock))
    return model if isinstance(model, cls) else cls.from_sklearn(model)


def read_rows(model: Estimator, X: Any, size: int, sample_weight: Any = None, **columns: Any) -> Rows:
    """Return at most ``size`` rows, the same ones each time, with their values of ``columns``, such as labels."""
    if not isinstance(size, Integral) or size < 1:
        raise ValueError(f"max_rows must be a positive integer, got {size!r}.")
    data = open_for(model, X, sample_weight, missing=True, **columns)
    rows = all_or_sample(data, int(size), seed=0)
    rows.check_finite()
    return rows


def predicted(model: Estimator, rows: Rows, output: Output) -> Array:
    """Return the model's answer for each row."""
    return evaluate(model, InMemory(rows), attributes(model).components(), output)


@dataclass(frozen=True)
class Scene:
    """What to draw: the ``rows``, if any, and the components ``drawn``, with a colour for each and a key to those."""

    model: Estimator
    rows: Rows | None
    row_colours: Array  # (n, 4)
    drawn: Array  # the indices of the components to draw
    colours: Array  # (K, 4), and a last row for any noise
    key: dict[Any, Array]  # the legend's entries, and their colours
    title: str | None  # of the legend


def _blend(resp: Array, colours: Array) -> Array:
    totals = resp.sum(1, keepdims=True, dtype=np.float64)
    return np.where(totals > 0, resp @ colours / np.where(totals > 0, totals, 1), UNKNOWN).clip(0, 1)


def _by_label(model: Estimator, rows: Rows, drawn: Array, assigned: Array) -> Scene:
    """Colour each row by its label, and each component by the commonest label among its rows."""
    assert rows.labels is not None
    classes, codes = encode(rows.labels)
    colours = np.vstack([palette(len(classes)), UNKNOWN])  # an unknown label has the code -1
    commonest = np.full(len(model.means_), -1)
    for k in np.unique(assigned[(codes >= 0) & (assigned != NOISE)]):
        commonest[k] = np.bincount(codes[(assigned == k) & (codes >= 0)]).argmax()
    key = dict(zip(classes.tolist(), colours[:-1], strict=True))
    return Scene(model, rows, colours[codes], drawn, colours[commonest], key, None)


def read_scene(model: Estimator, X: Any, max_rows: int, labels: Any = None, resp: Any = None) -> Scene:
    """Read a picture's rows, and colour them by ``labels``, by ``resp``, or else by their likeliest component."""
    components = attributes(model).point_estimate()
    weights, has_noise = np.exp(components.log_weights), components.noise is not None
    drawn, colours = np.flatnonzero(weights >= FAINT * weights.max()), palette(len(weights))
    colours = np.vstack([colours, UNKNOWN]) if has_noise else colours
    rows, row_colours, resp = None, colours[:0], None if resp is False else resp
    if labels is not None and resp is not None:
        raise ValueError("Give either labels or resp, and not both.")
    if X is None and not (labels is None and resp is None):
        raise ValueError("labels and resp colour the rows, so they need X.")
    if X is not None:
        rows = read_rows(model, X, max_rows, labels=labels, resp=None if resp is True else resp)
        assigned = predicted(model, rows, "label")
        drawn = np.union1d(drawn, assigned[assigned != NOISE])
        if labels is not None:
            return _by_label(model, rows, drawn, assigned)
        if resp is None:
            row_colours = colours[assigned]
        else:
            resp = predicted(model, rows, "proba") if resp is True else np.asarray(rows.resp)
            if resp.shape[1] != len(colours):
                raise ValueError(f"resp has {resp.shape[1]} columns, but the model has {len(colours)} components.")
            row_colours = _blend(resp, colours)
    names, title = component_names(model, drawn)
    key = dict(zip(names, colours[drawn], strict=True)) | ({"noise": colours[NOISE]} if has_noise else {})
    return Scene(model, rows, row_colours, drawn, colours, key, title)


def axes(ax: Axes | None) -> Axes:
    """Return ``ax``, or those of a new figure."""
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def literal(text: Any) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")


def column_name(model: Estimator, position: int) -> str:
    """Return the label of an axis."""
    return literal(model.feature_names_in_[position]) if hasattr(model, "feature_names_in_") else f"column {position}"


def palette(count: int) -> Array:
    """Return distinct colours, (count, 4). Neighbours differ most, since neighbouring components often touch."""
    maps = require("matplotlib", "plot").colormaps
    if count > 20:
        return maps["turbo"](0.05 + 0.9 * (np.arange(count) * (np.sqrt(5) - 1) / 2 % 1))
    return np.vstack([maps["tab10"](np.arange(10)), maps["tab20b"]([0, 10, 12, 6, 19, 4, 15, 3, 8, 16])])[:count]


def shades() -> Colormap:
    """Return a colour map from light grey, which still shows on white, through orange to dark red."""
    stops = ["#c4c9d0", "#f5b041", "#d6452c", "#4a0020"]
    return require("matplotlib.colors", "plot").LinearSegmentedColormap.from_list("uncertainty", stops)


def halo() -> list[AbstractPathEffect]:
    """Return the effect that keeps a line or text readable over points."""
    return [require("matplotlib.patheffects", "plot").withStroke(linewidth=2.6, foreground="white")]


def component_names(model: Estimator, components: Array) -> tuple[list[Any], str | None]:
    """Return the class or else the number of some components, and a title for a legend of them."""
    classes = dict(enumerate(np.asarray(getattr(model, "classes_", ())).tolist()))
    if not classes:
        return components.tolist(), "component"
    return [f"component {k}" if classes.get(k) is None else classes[k] for k in components.tolist()], None


def legend(where: Axes | Figure, colours: Mapping[Any, Any], title: str | None, **options: Any) -> None:
    """Give axes or a figure a key to the ``colours`` of some names, unless it would be trivial or too long."""
    if 1 < len(colours) <= LEGEND_ENTRIES:
        line = require("matplotlib.lines", "plot").Line2D
        handles = [line([], [], color=colour, marker="o", markersize=5, linestyle="") for colour in colours.values()]
        options = dict[str, Any](fontsize="small", ncols=1 + (len(colours) > 7), columnspacing=0.6) | options
        where.legend(handles, [literal(name) for name in colours], title=title, handletextpad=0.1, **options)

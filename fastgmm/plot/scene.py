"""What the pictures share: reading the model and the rows, and choosing colours, labels and legends."""

from __future__ import annotations

from dataclasses import dataclass, replace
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
"""A legend does not list more colours than this."""

MANY = 8
"""From this many components on, their lines are thin, and a legend does not repeat the numbers that they carry."""

MOST_NUMBERED = 40
"""The numbers of more components than this would hide the picture."""

UNKNOWN = (0.65, 0.65, 0.65, 1.0)
"""The colour of a row that has no label."""

NEUTRAL = (0.15, 0.15, 0.15, 1.0)
"""The colour of noise, and of the components when colours stand for labels."""

MORE_COLOURS = ["navy", "maroon", "magenta", "teal", "gold", "lime", "lightskyblue", "salmon", "olive", "indigo"]
"""These follow matplotlib's usual ten."""

BEYOND = {"out of view": "^"}
"""The legend's entry for the triangles on the frame."""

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
    is_noise: Array  # (n,)
    drawn: Array  # the indices of the components to draw
    colours: Array  # (K, 4), and a last row for any noise
    key: list[tuple[Any, Any]]  # the legend's names, each with its colour
    title: str | None  # of the legend


def _by_label(scene: Scene, labels: Array) -> Scene:
    """Colour each row by its label. A component may hold rows of several, so it takes the colour of none."""
    classes, codes = encode(labels)
    colours = np.vstack([palette(len(classes)), UNKNOWN])  # an unknown label has the code -1
    key = list(zip([*classes.tolist(), "no label"], colours, strict=True))[: len(classes) + (codes < 0).any()]
    neutral = np.full_like(scene.colours, NEUTRAL)
    return replace(scene, row_colours=colours[codes], colours=neutral, key=key, title="label")


def _by_resp(scene: Scene, resp: Array) -> Scene:
    """Colour each row with a blend of the components' colours."""
    if resp.shape[1] != len(scene.colours):
        raise ValueError(f"resp has {resp.shape[1]} columns, but the model has {len(scene.colours)} components.")
    totals = resp.sum(1, keepdims=True, dtype=np.float64)
    blend = np.where(totals > 0, resp @ scene.colours / np.where(totals > 0, totals, 1), UNKNOWN)
    return replace(scene, row_colours=blend.clip(0, 1))


def _component_key(model: Estimator, drawn: Array, colours: Array) -> tuple[list[tuple[Any, Any]], str | None]:
    """Return the class or else the number of each component, with its colour, and a title for a legend of them."""
    if classes := dict(enumerate(np.asarray(getattr(model, "classes_", ())).tolist())):
        return [(f"component {k}" if classes.get(k) is None else classes[k], colours[k]) for k in drawn], None
    return [(k, colours[k]) for k in drawn] if len(drawn) < MANY else [], "component"


def by_component(model: Estimator, rows: Rows | None) -> Scene:
    """Colour each row by its likeliest component."""
    components = attributes(model).point_estimate()
    weights = np.exp(components.log_weights)
    colours = np.vstack([palette(len(weights)), *([NEUTRAL] if components.noise else [])])
    assigned = np.zeros(0, int) if rows is None else predicted(model, rows, "label")
    drawn = np.union1d(np.flatnonzero(weights >= FAINT * weights.max()), assigned[assigned != NOISE])
    key, title = _component_key(model, drawn, colours)
    return Scene(model, rows, colours[assigned], assigned == NOISE, drawn, colours, key, title)


def read_scene(model: Estimator, X: Any, max_rows: int, labels: Any = None, resp: Any = None) -> Scene:
    """Read a picture's rows, and colour them by ``labels``, by ``resp``, or else by their likeliest component."""
    resp = None if resp is False else resp
    if labels is not None and resp is not None:
        raise ValueError("Give either labels or resp, and not both.")
    if X is None:
        if not (labels is None and resp is None):
            raise ValueError("labels and resp colour the rows, so they need X.")
        return by_component(model, None)
    rows = read_rows(model, X, max_rows, labels=labels, resp=None if resp is True else resp)
    scene = by_component(model, rows)
    if labels is not None:
        return _by_label(scene, np.asarray(rows.labels))
    if resp is not None:
        return _by_resp(scene, predicted(model, rows, "proba") if resp is True else np.asarray(rows.resp))
    return scene


def axes(ax: Axes | None) -> Axes:
    """Return ``ax``, or those of a new figure."""
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def literal(text: Any) -> str:
    """Keep matplotlib from reading a user's text as mathematics, or leaving it out of a legend for a leading "_"."""
    text = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def column_name(model: Estimator, position: int) -> str:
    """Return the label of an axis."""
    return literal(model.feature_names_in_[position]) if hasattr(model, "feature_names_in_") else f"column {position}"


def palette(count: int) -> Array:
    """Return distinct colours, (count, 4). Neighbours differ most, since neighbouring components often touch."""
    matplotlib = require("matplotlib", "plot")
    if count > len(colours := [*matplotlib.colormaps["tab10"].colors, *MORE_COLOURS]):
        return matplotlib.colormaps["turbo"](0.05 + 0.9 * (np.arange(count) * (np.sqrt(5) - 1) / 2 % 1))
    return np.array([matplotlib.colors.to_rgba(colour) for colour in colours])[:count]


def shades() -> Colormap:
    """Return a colour map from light grey, which still shows on white, through orange to dark red."""
    stops = ["#c4c9d0", "#f5b041", "#d6452c", "#4a0020"]
    return require("matplotlib.colors", "plot").LinearSegmentedColormap.from_list("uncertainty", stops)


def halo() -> list[AbstractPathEffect]:
    """Return the effect that keeps a line or text readable over points."""
    return [require("matplotlib.patheffects", "plot").withStroke(linewidth=2.6, foreground="white")]


def number(ax: Axes, scene: Scene, k: int, point: Any, size: str) -> None:
    """Write the number of a component at a point."""
    if len(scene.drawn) <= MOST_NUMBERED:
        style = dict[str, Any](size=size, weight="bold", ha="center", va="center", path_effects=halo())
        ax.annotate(str(k), point, color=0.8 * scene.colours[k, :3], in_layout=False, **style)


def legend(where: Axes | Figure, scene: Scene, symbols: dict[str, str], **options: Any) -> None:
    """Give axes or a figure a key to the colours, unless that is trivial or too long, and to some ``symbols``.

    ``symbols`` maps each meaning to its format in matplotlib's shorthand, such as ``"x"`` or ``"--"``.
    """
    line = require("matplotlib.lines", "plot").Line2D
    key = scene.key if 1 < len(scene.key) <= LEGEND_ENTRIES else []
    handles = [line([], [], color=colour, marker="o", markersize=5, linestyle="") for _, colour in key]
    for symbol in symbols.values():
        style = {"linestyle": symbol} if symbol in line.lineStyles else {"marker": symbol, "linestyle": ""}
        handles.append(line([], [], color=NEUTRAL, markersize=5, fillstyle="none", linewidth=1, **style))
    if names := [*(literal(name) for name, _ in key), *symbols]:
        options = dict[str, Any](fontsize="small", ncols=1 + (len(key) >= MANY), columnspacing=0.6) | options
        where.legend(handles, names, title=scene.title if key else None, handletextpad=0.3, **options)

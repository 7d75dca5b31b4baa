"""Pictures of pairs of columns: rows as points, and components as ellipses."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial.distance import cdist

from ..core.runtime import require
from ..core.stats import Array
from ..estimators.attributes import attributes, column_positions
from ..estimators.base import Estimator
from ..families.gaussian.attributes import AnyMixture
from .histogram import draw_density, histogram
from .scene import (
    BEYOND,
    MANY,
    MOST_NUMBERED,
    NEUTRAL,
    Scene,
    axes,
    column_name,
    halo,
    legend,
    number,
    predicted,
    read_model,
    read_scene,
    shades,
)
from .view import column_range, mark_beyond, padded

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COLUMNS = 12
"""More than this many columns are drawn only if the caller lists them."""


def _radius(coverage: float) -> float:
    """Return the radius, in standard deviations, of the ellipse that holds this much of a Gaussian's probability."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be between 0 and 1, got {coverage!r}.")
    return np.sqrt(-2 * np.log1p(-coverage))


def _two_columns(model: Estimator, columns: Any) -> Array:
    if attributes(model).means().shape[1] == 1:
        raise ValueError("This picture needs two columns, but the model has one. Use fastgmm.plot.density.")
    if len(positions := column_positions(model, columns)) != 2:
        raise ValueError(f"columns must be two columns, got {columns!r}.")
    return positions


def _draw_rows(ax: Axes, scene: Scene, positions: Array, scale: float = 1) -> None:
    """Draw the rows as dots, and any noise as crosses, each larger if there are few. ``scale`` shrinks them all."""
    if scene.rows is None:
        return
    x, y = scene.rows.X[:, positions].T
    for chosen, marker, area, stroke in [(~scene.is_noise, "o", 1, 0), (scene.is_noise, "x", 1.5, 0.22)]:
        if count := int(chosen.sum()):
            size = scale * area * np.clip(6000 / count, 2, 16)
            style = dict[str, Any](marker=marker, linewidths=stroke * np.sqrt(size), alpha=0.7, rasterized=count > 3000)
            ax.scatter(x[chosen], y[chosen], size, scene.row_colours[chosen], **style)


def _draw_outlines(ax: Axes, scene: Scene, positions: Array, radius: float, **style: Any) -> Array:
    """Draw the ellipses, and return their points, (components drawn, 181, 2). ``style`` overrides that of the lines."""
    marginal = attributes(scene.model).point_estimate().split(positions)[0]
    covariances = marginal.covariance.as_matrices(marginal.covariance.values, *marginal.means.shape)
    # The image of a circle, rather than a rotated Ellipse, stays exact when the two columns differ greatly in scale.
    angles = np.linspace(0, 2 * np.pi, 181)
    circle = radius * np.array([np.cos(angles), np.sin(angles)])
    outlines = marginal.means[scene.drawn, :, None] + np.linalg.cholesky(covariances[scene.drawn]) @ circle
    style = ({"linewidth": 0.7} if len(scene.drawn) >= MANY else {"linewidth": 1.4, "path_effects": halo()}) | style
    for k, outline in zip(scene.drawn, outlines, strict=True):
        ax.plot(*outline, color=scene.colours[k], **style)
    return outlines.swapaxes(1, 2)


def _number_outlines(ax: Axes, scene: Scene, outlines: Array, size: str = "medium") -> None:
    """Number each ellipse where it is farthest from the others and from the frame. Means are often too close."""
    if len(outlines) > MOST_NUMBERED:
        return
    places = (outlines[:, ::3] - ax.viewLim.p0) / ax.viewLim.size  # as fractions of the frame
    taken = np.zeros((0, 2))
    for i, own in enumerate(places):
        to_others = cdist(own, np.delete(places, i, 0).reshape(-1, 2)).min(1, initial=np.inf)
        to_frame = np.minimum(own, 1 - own).min(1)
        to_numbers = cdist(own, taken).min(1, initial=np.inf) / 8  # two numbers side by side would read as one
        best = np.min([to_others, to_frame, to_numbers], axis=0).argmax()
        number(ax, scene, scene.drawn[i], outlines[i, 3 * best], size)
        taken = np.vstack([taken, own[best]])


def _means(scene: Scene, positions: Array) -> Array:
    return attributes(scene.model).means()[scene.drawn][:, positions]


def _mark_beyond(ax: Axes, scene: Scene, positions: Array) -> dict[str, str]:
    """Mark the means and rows that are out of view, and return the legend's entry for them, if there are any."""
    points = np.vstack([_means(scene, positions), *([scene.rows.X[:, positions]] if scene.rows else [])])
    return BEYOND if mark_beyond(ax, points, np.vstack([scene.colours[scene.drawn], scene.row_colours])) else {}


def _frame(ax: Axes, scene: Scene, positions: Array, radius: float) -> dict[str, str]:
    """Name the axes, and narrow their view if anything is far. Return the legend's entry for what is out of view."""
    ax.set(xlabel=column_name(scene.model, positions[0]), ylabel=column_name(scene.model, positions[1]))
    (x, far_in_x), (y, far_in_y) = (column_range(scene, position, radius) for position in positions)
    if not (far_in_x or far_in_y):  # matplotlib's own scaling stays on, to take in what the caller adds
        return {}
    ax.set(xlim=padded(x), ylim=padded(y))
    return _mark_beyond(ax, scene, positions)


def _noise_entry(scene: Scene) -> dict[str, str]:
    """Return the legend's entry for noise, if any row is."""
    return {"noise component": "x"} if scene.is_noise.any() else {}


def ellipses(
    model: AnyMixture,
    X: Any = None,
    columns: Any = (0, 1),
    *,
    labels: Any = None,
    resp: Any = None,
    coverage: float = 0.95,
    max_rows: int = 10_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw each component as a numbered ellipse on two columns, over the rows coloured by their likeliest component.

    Rows that belong to the noise component are crosses. A few far rows are left out of view, with any ellipse that
    reaches as far, and a triangle on the frame points to each such row. ``ax.autoscale()`` shows everything.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture
        Fitted. scikit-learn's are accepted too.
    X : array-like of shape (n, d), or a source, optional
        With all the model's columns. Rows with a missing value in either of ``columns`` are not drawn.
    columns : pair of int or str
        Positions or names.
    labels : array-like of shape (n,), optional
        Colour the rows by these, and draw the ellipses in black. May name a column of ``X``.
    resp : True or array-like of shape (n, K), optional
        Blend the components' colours by these responsibilities. True means the model's own.
    coverage : float
        The fraction of a component's probability inside its ellipse.
    max_rows : int
        Beyond this many rows, an even sample is drawn.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> fastgmm.plot.ellipses(model, X, columns=(0, 2), labels=species)
    """
    positions = _two_columns(model := read_model(model), columns)
    radius = _radius(coverage)
    scene, ax = read_scene(model, X, max_rows, labels, resp), axes(ax)
    _draw_rows(ax, scene, positions)
    outlines = _draw_outlines(ax, scene, positions, radius)
    x, y = _means(scene, positions).T
    ax.scatter(x, y, 60, 0.7 * scene.colours[scene.drawn, :3], marker="P", edgecolors="white", linewidths=0.8, zorder=3)
    beyond = _frame(ax, scene, positions, radius)
    _number_outlines(ax, scene, outlines)
    legend(ax, scene, _noise_entry(scene) | beyond)
    return ax


def uncertainty(
    model: AnyMixture,
    X: Any,
    columns: Any = (0, 1),
    *,
    coverage: float = 0.95,
    max_rows: int = 10_000,
    ax: Axes | None = None,
) -> Axes:
    """Show which rows are hard to assign: the more uncertain a row, the larger and darker its point.

    A row's uncertainty is one minus its largest responsibility, on all of the model's columns.

    Parameters
    ----------
    model, X, columns, coverage, max_rows, ax
        As for `ellipses`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fastgmm.plot.uncertainty(model, X, columns=(0, 2))
    """
    positions = _two_columns(model := read_model(model), columns)
    radius = _radius(coverage)
    if (rows := (scene := read_scene(model, X, max_rows)).rows) is None:
        raise ValueError("uncertainty needs the rows X.")
    values, ax = 1 - predicted(model, rows, "proba").max(1), axes(ax)
    order, top = np.argsort(values, kind="stable"), max(0.5, values.max())  # the most uncertain are drawn last
    sizes = np.clip(4000 / len(rows), 1.5, 12) * (1 + 5 * values[order] / top)
    x, y = rows.X[order][:, positions].T
    points = ax.scatter(x, y, sizes, values[order], cmap=shades(), vmin=0, vmax=top, linewidths=0)
    points.set_rasterized(len(rows) > 3000)
    scene = replace(scene, row_colours=shades()(values / top), colours=np.full_like(scene.colours, NEUTRAL), key=[])
    outlines = _draw_outlines(ax, scene, positions, radius, linewidth=0.7, path_effects=[], zorder=0.5)
    legend(ax, scene, _frame(ax, scene, positions, radius))
    _number_outlines(ax, scene, outlines)
    ax.figure.colorbar(points, ax=ax, label="uncertainty: 1 - largest responsibility")
    return ax


def pairs(
    model: AnyMixture,
    X: Any = None,
    columns: Any = None,
    *,
    labels: Any = None,
    resp: Any = None,
    coverage: float = 0.95,
    max_rows: int = 5000,
    axes: Any = None,
) -> Array:
    """Draw `ellipses` for every pair of columns, below a diagonal that shows the `density` of each.

    Parameters
    ----------
    model, X, labels, resp, coverage, max_rows
        As for `ellipses`.
    columns : sequence of int or str, optional
        Positions or names. The default is all, for a model of up to 12.
    axes : array of Axes of shape (m, m), optional
        For ``m`` columns.

    Returns
    -------
    ndarray of Axes, of shape (m, m)
        Those above the diagonal are hidden.

    Examples
    --------
    >>> fastgmm.plot.pairs(model, X)[0, 0].figure.savefig("pairs.png")
    """
    d = attributes(model := read_model(model)).means().shape[1]
    if columns is None and d > MOST_COLUMNS:
        raise ValueError(f"The model has {d} columns, too many to show all pairs. Choose some: columns=range(6).")
    m = len(positions := column_positions(model, range(d) if columns is None else columns))
    if axes is not None and np.shape(axes) != (m, m):
        raise ValueError(f"axes must have shape {(m, m)} for {m} columns, got {np.shape(axes)}.")
    radius = _radius(coverage)
    scene = read_scene(model, X, max_rows, labels, resp)
    if axes is None:
        side = np.clip(2.2 * m, 5, 16)
        axes = require("matplotlib.pyplot", "plot").figure(figsize=(side, side), layout="constrained").subplots(m, m)
    grid = np.reshape(axes, (m, m))

    ranges, symbols = [column_range(scene, position, radius)[0] for position in positions], _noise_entry(scene)
    for (i, j), ax in np.ndenumerate(grid):
        if j < i:
            _draw_rows(ax, scene, positions[[j, i]], scale=0.5)
            outlines = _draw_outlines(ax, scene, positions[[j, i]], radius, path_effects=[])
            ax.set(xlim=padded(ranges[j]), ylim=padded(ranges[i]))
            _number_outlines(ax, scene, outlines, "x-small")
            symbols |= _mark_beyond(ax, scene, positions[[j, i]])
        elif j == i:
            bars = histogram(scene, positions[i], ranges[i])
            draw_density(ax, scene, positions[i], bars, padded(ranges[i]), small=True)
            ax.set_yticks([])
        ax.set_visible(j <= i)
        ax.tick_params(labelbottom=i == m - 1, labelleft=j == 0, labelsize="small")
    for i, position in enumerate(positions):
        grid[-1, i].set_xlabel(column_name(model, position))
        grid[i, 0].set_ylabel(column_name(model, position) if i else "density")
    if m > 1:  # in the empty corner
        corner = {"loc": "upper right", "bbox_to_anchor": (1, 1), "bbox_transform": grid[0, -1].transAxes}
        legend(grid[0, 0].figure, scene, symbols, fontsize="medium", **corner)
    return grid

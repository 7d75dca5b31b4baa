"""Pictures of pairs of columns: rows as points, and components as ellipses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.runtime import require
from ..core.stats import Array
from ..estimators.attributes import attributes, column_positions
from ..estimators.base import Estimator
from ..families.gaussian.attributes import AnyMixture
from .histogram import draw_density, histogram
from .scene import Scene, axes, column_name, halo, legend, predicted, read_model, read_scene, shades

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COLUMNS = 12
"""More than this many columns are drawn only if the caller lists them."""

NUMBERED = range(8, 41)
"""With this many components, colours are hard to tell apart and numbers still fit, so each mean shows its number."""


def _check_coverage(coverage: float) -> None:
    """Refuse anything but a probability."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be between 0 and 1, got {coverage!r}.")


def _two_columns(model: Estimator, columns: Any) -> Array:
    if attributes(model).means().shape[1] == 1:
        raise ValueError("This picture needs two columns, but the model has one. Use fastgmm.plot.density.")
    if len(positions := column_positions(model, columns)) != 2:
        raise ValueError(f"columns must be two columns, got {columns!r}.")
    return positions


def _draw_rows(ax: Axes, scene: Scene, positions: Array, scale: float = 1) -> None:
    """Draw the rows, if there are any. ``scale`` shrinks them for a small panel."""
    if scene.rows is not None:
        (x, y), size = scene.rows.X[:, positions].T, np.clip(6000 / len(scene.rows), 2, 16)
        ax.scatter(x, y, s=size * scale, c=scene.row_colours, alpha=0.6, linewidths=0, rasterized=size == 2)


def _draw_outlines(ax: Axes, scene: Scene, positions: Array, coverage: float, **style: Any) -> None:
    """Draw the ellipses. ``style`` overrides that of their lines."""
    marginal = attributes(scene.model).point_estimate().split(positions)[0]
    covariances = marginal.covariance.as_matrices(marginal.covariance.values, *marginal.means.shape)
    # The image of a circle, rather than a rotated Ellipse, stays exact when the two columns differ greatly in scale.
    angles = np.linspace(0, 2 * np.pi, 181)
    circle = np.sqrt(-2 * np.log1p(-coverage)) * np.array([np.cos(angles), np.sin(angles)])
    thin = len(scene.drawn) >= NUMBERED.start  # or they would hide the rows
    style = ({"linewidth": 0.7} if thin else {"linewidth": 1.4, "path_effects": halo()}) | style
    for k in scene.drawn:
        outline = marginal.means[k, :, None] + np.linalg.cholesky(covariances[k]) @ circle
        ax.plot(*outline, **{"color": scene.colours[k]} | style)


def _mark_means(ax: Axes, scene: Scene, positions: Array) -> None:
    means, colours = attributes(scene.model).means()[scene.drawn][:, positions], scene.colours[scene.drawn]
    if len(means) not in NUMBERED:
        ax.scatter(means[:, 0], means[:, 1], s=50, c=colours, marker="P", edgecolors="white", linewidths=0.8, zorder=3)
        return
    for k, mean, colour in zip(scene.drawn, means, colours, strict=True):
        ax.annotate(str(k), mean, color=0.8 * colour[:3], weight="bold", ha="center", va="center", path_effects=halo())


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
    """Draw each component as an ellipse on two columns, over the rows coloured by their likeliest component.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture
        Fitted. scikit-learn's are accepted too.
    X : array-like of shape (n, d), or a source, optional
        With all the model's columns. Rows with a missing value in either of ``columns`` are not drawn.
    columns : pair of int or str
        Positions or names.
    labels : array-like of shape (n,), optional
        Colour the rows by these, and each component by the commonest among its rows. May name a column of ``X``.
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
    _check_coverage(coverage)
    scene, ax = read_scene(model, X, max_rows, labels, resp), axes(ax)
    _draw_rows(ax, scene, positions)
    _draw_outlines(ax, scene, positions, coverage)
    _mark_means(ax, scene, positions)
    ax.set(xlabel=column_name(model, positions[0]), ylabel=column_name(model, positions[1]))
    if not (len(scene.drawn) in NUMBERED and scene.title):  # the numbers are their own key
        legend(ax, scene.key, scene.title)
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
    _check_coverage(coverage)
    if (rows := (scene := read_scene(model, X, max_rows)).rows) is None:
        raise ValueError("uncertainty needs the rows X.")
    values, ax = 1 - predicted(model, rows, "proba").max(1), axes(ax)
    order, top = np.argsort(values, kind="stable"), max(0.5, values.max())  # the most uncertain are drawn last
    sizes = np.clip(4000 / len(rows), 1.5, 12) * (1 + 5 * values[order] / top)
    x, y = rows.X[order][:, positions].T
    points = ax.scatter(x, y, sizes, values[order], cmap=shades(), vmin=0, vmax=top, linewidths=0)
    points.set_rasterized(len(rows) > 3000)
    _draw_outlines(ax, scene, positions, coverage, color="0.35", linewidth=0.7, path_effects=[], zorder=0.5)
    ax.figure.colorbar(points, ax=ax, label="uncertainty: 1 - largest responsibility")
    ax.set(xlabel=column_name(model, positions[0]), ylabel=column_name(model, positions[1]))
    return ax


def _limits(grid: Array, i: int) -> tuple[float, float]:
    """Return one range for the ``i``-th column, which covers its rows and ellipses in every panel."""
    ends = [*(ax.get_xlim() for ax in grid[i + 1 :, i]), *(ax.get_ylim() for ax in grid[i, :i])]
    return (np.min(ends), np.max(ends)) if ends else grid[i, i].get_xlim()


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
    _check_coverage(coverage)
    scene = read_scene(model, X, max_rows, labels, resp)
    if axes is None:
        side = np.clip(2.2 * m, 5, 16)
        axes = require("matplotlib.pyplot", "plot").figure(figsize=(side, side), layout="constrained").subplots(m, m)
    grid = np.reshape(axes, (m, m))

    for (i, j), ax in np.ndenumerate(grid):
        if j < i:
            _draw_rows(ax, scene, positions[[j, i]], scale=0.5)
            _draw_outlines(ax, scene, positions[[j, i]], coverage, path_effects=[])
        elif j == i:
            draw_density(ax, scene, positions[i], histogram(scene.rows, positions[i]) if scene.rows else None, 0.9)
            ax.set_yticks([])
        ax.set_visible(j <= i)
    limits = [_limits(grid, i) for i in range(m)]
    for (i, j), ax in np.ndenumerate(grid):
        ax.set_xlim(limits[j])
        if j < i:
            ax.set_ylim(limits[i])
        ax.tick_params(labelbottom=i == m - 1, labelleft=j == 0, labelsize="small")
    for i, position in enumerate(positions):
        grid[-1, i].set_xlabel(column_name(model, position))
        grid[i, 0].set_ylabel(column_name(model, position) if i else "density")
    if m > 1:  # in the empty corner
        corner = {"loc": "upper right", "bbox_to_anchor": (1, 1), "bbox_transform": grid[0, -1].transAxes}
        legend(grid[0, 0].figure, scene.key, scene.title, fontsize="medium", **corner)
    return grid

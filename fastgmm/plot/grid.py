"""All pairs of columns in one figure."""

from typing import Any

import numpy as np

from ..core.runtime import require
from ..core.stats import Array
from ..estimators.attributes import attributes
from ..estimators.columns import column_positions
from .histogram import draw_density, histogram
from .inputs import read_model, read_scene
from .scatter import check_coverage, draw_outlines, draw_rows
from .style import column_name, legend

MOST_COLUMNS = 12
"""More than this many columns are drawn only if the caller lists them."""


def _limits(grid: Array, i: int) -> tuple[float, float]:
    """Return one range for the ``i``-th column, which covers its rows and ellipses in every panel."""
    ends = [*(ax.get_xlim() for ax in grid[i + 1 :, i]), *(ax.get_ylim() for ax in grid[i, :i])]
    return (np.min(ends), np.max(ends)) if ends else grid[i, i].get_xlim()


def pairs(
    model: Any,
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
    check_coverage(coverage)
    scene = read_scene(model, X, max_rows, labels, resp)
    if axes is None:
        side = np.clip(2.2 * m, 5, 16)
        axes = require("matplotlib.pyplot", "plot").figure(figsize=(side, side), layout="constrained").subplots(m, m)
    grid = np.reshape(axes, (m, m))

    for (i, j), ax in np.ndenumerate(grid):
        if j < i:
            draw_rows(ax, scene, positions[[j, i]], scale=0.5)
            draw_outlines(ax, scene, positions[[j, i]], coverage, path_effects=[])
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

"""The picture of one column: the model's density over a histogram."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.rows import Rows
from ..core.stats import Array
from ..estimators.scoring import column_distribution
from ..families.gaussian.attributes import AnyMixture
from ..models.queries import Univariate
from .scene import Scene, axes, column_name, legend, read_model, read_rows, read_scene

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _bin_edges(values: Array) -> Array:
    """Return equal bins over all but the extremes. For rounded data, all span equally many possible values."""
    low, high = np.quantile(values, [0.0005, 0.9995], method="nearest")
    distinct = np.unique(values[(values >= low) & (values <= high)])
    step = np.diff(distinct).min() if high > low else 1.0
    width = step * max(1, np.round((high - low) / np.clip(2 * np.sqrt(len(values)), 10, 100) / step))
    return low - step / 2 + width * np.arange(np.floor((high - low + step / 2) / width) + 2)


def histogram(rows: Rows, position: int, bins: Any = None) -> tuple[Array, Array] | None:
    """Return the heights and the edges of a column's histogram, or None if it has no observed value."""
    values = rows.X[:, position].astype(np.float64)
    mass = np.where(np.isnan(values), 0.0, 1.0 if rows.weights is None else rows.weights)
    if not mass.any():
        return None
    values, mass = values[mass > 0], mass[mass > 0]
    counts, edges = np.histogram(values, _bin_edges(values) if bins is None else bins, weights=mass)
    return counts / np.diff(edges) / mass.sum(), edges


def draw_density(ax: Axes, scene: Scene, position: int, bars: tuple[Array, Array] | None, width: float = 1.2) -> None:
    """Draw a column's density and each component's part of it, over the ``bars`` of its `histogram`."""
    whole = column_distribution(scene.model, position)[1]
    means, deviations = whole.means[scene.drawn, None], whole.deviations[scene.drawn, None]
    # Each curve is sampled at the multiples of a power of two, so overlapping components share most of their points.
    steps = 2.0 ** np.floor(np.log2(deviations / 12))
    grids = steps * (np.round(means / steps) + np.arange(-100, 101))
    grids = [
        grid[np.abs(grid - mean) <= 4.2 * deviation]
        for grid, mean, deviation in zip(grids, means, deviations, strict=True)
    ]
    ends = whole.noise.bounds[:, 0] if whole.noise else np.zeros(0)
    # The density jumps at the ends of the noise's range, so it is sampled on both sides of each.
    jumps = [*ends, *np.nextafter(ends, [-np.inf, np.inf][: len(ends)])]
    grid = np.unique(np.concatenate([*grids, bars[1] if bars else [], jumps]))
    ax.plot(grid, whole.pdf(grid), color="0.1", linewidth=1.6 * width)
    for k, own in zip(scene.drawn, grids, strict=True):
        part = Univariate(whole.weights[[k]], whole.means[[k]], whole.deviations[[k]])
        ax.plot(own, part.pdf(own), color=scene.colours[k], linewidth=width)
    if whole.noise:
        level = whole.noise.weight / whole.noise.widths.item()
        ax.plot(ends, [level, level], color="0.5", linewidth=width, linestyle="--")
    if bars:
        heights, edges = bars
        ax.stairs(heights, edges, fill=True, color="0.85")
        ax.set_xlim(edges[0] - 0.1 * np.ptp(edges), edges[-1] + 0.1 * np.ptp(edges))
    ax.set_ylim(0, None)


def density(
    model: AnyMixture,
    X: Any = None,
    column: int | str = 0,
    *,
    sample_weight: Any = None,
    bins: Any = None,
    max_rows: int = 200_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the model's density on one column, and each component's part of it, over a histogram.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture
        Fitted. scikit-learn's are accepted too.
    X : array-like of shape (n, d), or a source, optional
        With all the model's columns. Missing values are left out of the histogram.
    column : int or str
        A position or a name.
    sample_weight : array-like of shape (n,), optional
    bins : int or sequence of float, optional
        As for `numpy.histogram`. The default covers the central 99.9% of the values.
    max_rows : int
        Beyond this many rows, the histogram is of an even sample.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> fastgmm.plot.density(model, X, column=2)
    """
    position, bars = column_distribution(model := read_model(model), column)[0], None
    if X is not None and not (bars := histogram(read_rows(model, X, max_rows, sample_weight), position, bins)):
        raise ValueError(f"Column {column!r} has no observed value to draw.")
    scene, ax = read_scene(model, None, max_rows), axes(ax)
    draw_density(ax, scene, position, bars)
    legend(ax, scene.key, scene.title)
    ax.set(xlabel=column_name(model, position), ylabel="density")
    return ax

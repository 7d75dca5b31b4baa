"""The picture of one column: the model's density over a histogram."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.stats import Array
from ..estimators.scoring import column_distribution
from ..families.gaussian.attributes import AnyMixture
from ..models.queries import Univariate
from .scene import BEYOND, NEUTRAL, Scene, axes, by_component, column_name, legend, number, read_model, read_rows
from .view import column_range, mark_beyond, observed, padded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


RADIUS = 3.5
"""How many standard deviations of each component a picture with no rows shows."""


def _bin_edges(values: Array) -> Array:
    """Return equal bins over the values. For rounded data, all span equally many possible values."""
    distinct = np.unique(values)
    low, high = distinct[[0, -1]]
    step = np.diff(distinct).min() if high > low else max(1.0, 1e-9 * abs(low))
    width = step * max(1, np.round((high - low) / np.clip(2 * np.sqrt(len(values)), 10, 100) / step))
    return low - step / 2 + width * np.arange(np.floor((high - low + step / 2) / width) + 2)


def histogram(scene: Scene, position: int, ends: Array, bins: Any = None) -> tuple[Array, Array] | None:
    """Return the heights and the edges of a column's histogram between two ``ends``, or None if it has no value."""
    values, weights = observed(scene.rows, position)
    if not len(values):
        return None
    shown = values[(values >= ends[0]) & (values <= ends[1])]
    edges = _bin_edges(shown) if bins is None else np.histogram_bin_edges(shown, bins)
    return np.histogram(values, edges, weights=weights)[0] / np.diff(edges) / weights.sum(), edges


def draw_density(
    ax: Axes, scene: Scene, position: int, bars: tuple[Array, Array] | None, limits: tuple[float, float], small: bool
) -> bool:
    """Draw a column's density and each component's part of it, over the ``bars`` of its `histogram`.

    Return whether any row or mean lies beyond the ``limits``.
    """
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
    curve, width = whole.pdf(grid), 0.9 if small else 1.2
    ax.plot(grid, curve, color="0.1", linewidth=1.6 * width)
    for k, own in zip(scene.drawn, grids, strict=True):
        part = Univariate(whole.weights[[k]], whole.means[[k]], whole.deviations[[k]])
        ax.plot(own, part.pdf(own), color=scene.colours[k], linewidth=width)
        number(ax, scene, k, (part.means[0], part.pdf(part.means)[0]), "x-small" if small else "medium")
    if whole.noise:
        level = whole.noise.weight / whole.noise.widths.item()
        ax.plot(ends, [level, level], color=NEUTRAL, linewidth=width, linestyle="--")
    if bars:
        ax.stairs(*bars, fill=True, color="0.85")

    # A very narrow component's peak would flatten the rest, so the view ends at twice the tallest average over a bin.
    edges, tallest_bar = np.linspace(*limits, 101), bars[0].max() if bars else 0
    tallest = max(tallest_bar, np.max(np.diff(whole.cdf(edges)) / np.diff(edges)))
    peak = curve[(grid >= limits[0]) & (grid <= limits[1])].max(initial=0)
    ax.set(xlim=limits, ylim=(0, top := 1.08 * np.clip(peak, tallest, 2 * tallest)))
    values = np.r_[observed(scene.rows, position)[0], means[:, 0]]
    return mark_beyond(ax, np.array([[values.min(), top / 20], [values.max(), top / 20]]), np.full(2, "0.85"))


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
        As for `numpy.histogram`. Unless edges are given, the bins leave out far rows, as `ellipses` does.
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
    position, whole = column_distribution(model := read_model(model), column)
    scene = by_component(model, None if X is None else read_rows(model, X, max_rows, sample_weight))
    ends = column_range(scene, position, RADIUS)[0]
    if not (bars := histogram(scene, position, ends, bins)) and X is not None:
        raise ValueError(f"Column {column!r} has no observed value to draw.")
    beyond = draw_density(ax := axes(ax), scene, position, bars, padded(bars[1] if bars else ends, 0.1), small=False)
    legend(ax, scene, ({"noise": "--"} if whole.noise else {}) | (BEYOND if beyond else {}))
    ax.set(xlabel=column_name(model, position), ylabel="density")
    return ax

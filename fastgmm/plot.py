"""Pictures of fitted models. Each function takes and returns a matplotlib ``Axes``; without one it makes a figure."""

from __future__ import annotations

from itertools import cycle
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from .core.mixture import Components
from .core.rows import Rows
from .core.stats import Array
from .data.dataset import InMemory
from .data.sampling import everything, sample
from .estimators.attributes import attributes, view_of
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.conventions import column_positions
from .estimators.gaussian import GaussianMixture
from .estimators.scoring import evaluate, open_for
from .extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .selection import Selection

__all__ = ["convergence", "criterion", "density", "ellipses"]

FAINT = 1e-3
"""Components with less weight than this share of the largest are not drawn. A Bayesian fit leaves many."""

LEGEND_ENTRIES = 14


def _ours(model: Any) -> Any:
    for kind in (GaussianMixture, BayesianGaussianMixture):
        if isinstance(model, view_of(kind).stock):
            return model if isinstance(model, kind) else kind.from_sklearn(model)
    raise TypeError(f"model must be a fitted GaussianMixture or BayesianGaussianMixture, got {type(model).__name__}.")


def _axes(ax: Axes | None) -> Axes:
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def _literal(text: Any) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")


def _column_name(model: Any, position: int) -> str:
    return _literal(model.feature_names_in_[position]) if hasattr(model, "feature_names_in_") else f"column {position}"


def _colours(count: int) -> Array:
    maps = require("matplotlib", "plot").colormaps
    return maps["tab10"](np.arange(count)) if count <= 10 else maps["turbo"](np.linspace(0.05, 0.95, count))


def _gaussians(components: Components, positions: Array) -> tuple[Array, Array, Array, Array]:
    """Return the weights, means and covariances on some columns, and the components that are worth drawing."""
    weights, means = np.exp(components.log_weights), components.means
    marginal = components.split(positions)[0].covariance
    covariances = marginal.as_matrices(marginal.values, len(means), len(positions))
    return weights, means[:, positions], covariances, np.flatnonzero(weights >= FAINT * weights.max())


def _sample(model: Any, X: Any, sample_weight: Any, size: int) -> Rows:
    """Return at most ``size`` rows, the same ones each time."""
    if not isinstance(size, Integral) or size < 1:
        raise ValueError(f"max_rows must be a positive integer, got {size!r}.")
    data = open_for(model, X, sample_weight, missing=True)
    rows = everything(data) if data.n_rows <= size else sample(data, int(size), seed=0)
    rows.check_finite()
    return rows


def _legend(ax: Axes, model: Any, handles: dict[int, Any]) -> None:
    classes = getattr(model, "classes_", ())
    if 1 < len(handles) <= LEGEND_ENTRIES:
        names = [_literal(classes[k] if k < len(classes) else k) for k in handles]
        title = None if len(classes) else "component"
        ax.legend(handles.values(), names, title=title, fontsize="small", ncols=1 + (len(names) > 7))


def ellipses(
    model: Any,
    X: Any = None,
    columns: Any = (0, 1),
    *,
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
        With all the model's columns. Rows with a gap in either of ``columns`` are not drawn.
    columns : pair of int or str
        Positions or names.
    coverage : float
        The share of a component's probability inside its ellipse.
    max_rows : int
        Beyond this many rows, an even sample is drawn.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    model = _ours(model)
    components = attributes(model).point_estimate()
    if components.means.shape[1] == 1:
        raise ValueError("ellipses needs two columns, but the model has one. Use fastgmm.plot.density.")
    if len(positions := column_positions(model, columns)) != 2:
        raise ValueError(f"columns must be two columns, got {columns!r}.")
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be between 0 and 1, got {coverage!r}.")
    weights, means, covariances, drawn = _gaussians(components, positions)
    rows = None if X is None else _sample(model, X, None, max_rows)

    ax, colours = _axes(ax), _colours(len(weights))
    if rows is not None:
        labels = evaluate(model, InMemory(rows), attributes(model).components(), "label")
        (x, y), size = rows.X[:, positions].T, np.clip(6000 / len(rows), 2, 16)
        ax.scatter(x, y, s=size, c=colours[labels], alpha=0.6, linewidths=0, rasterized=size == 2)
        drawn = np.union1d(drawn, labels)
    # The image of a circle, rather than a rotated Ellipse, stays exact when the two columns differ greatly in scale.
    angles = np.linspace(0, 2 * np.pi, 181)
    circle = np.sqrt(-2 * np.log1p(-coverage)) * np.array([np.cos(angles), np.sin(angles)])
    halo, handles = [require("matplotlib.patheffects", "plot").withStroke(linewidth=3, foreground="white")], {}
    for k in drawn:
        outline = means[k, :, None] + np.linalg.cholesky(covariances[k]) @ circle
        (handles[k],) = ax.plot(*outline, color=colours[k], linewidth=1.6, path_effects=halo)
    x, y = means[drawn].T
    ax.scatter(x, y, s=50, c=colours[drawn], marker="P", edgecolors="white", linewidths=0.8, zorder=3)
    ax.set(xlabel=_column_name(model, positions[0]), ylabel=_column_name(model, positions[1]))
    _legend(ax, model, handles)
    return ax


def _bin_edges(values: Array) -> Array:
    """Return even bins over all but the farthest values. On rounded data, each bin spans equally many steps."""
    low, high = np.quantile(values, [0.0005, 0.9995], method="nearest")
    distinct = np.unique(values[(values >= low) & (values <= high)])
    step = np.diff(distinct).min() if high > low else 1.0
    width = step * max(1, np.round((high - low) / np.clip(2 * np.sqrt(len(values)), 10, 100) / step))
    return low - step / 2 + width * np.arange(np.floor((high - low + step / 2) / width) + 2)


def density(
    model: Any,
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
        With all the model's columns. Gaps are left out of the histogram.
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
    """
    model = _ours(model)
    components = attributes(model).point_estimate()
    if len(positions := column_positions(model, column)) != 1:
        raise ValueError(f"column must be one column, got {column!r}.")
    weights, means, covariances, drawn = _gaussians(components, positions)
    deviations = np.sqrt(covariances[:, 0])
    grid = (means + deviations * np.linspace(-4, 4, 161))[drawn].ravel()  # fine wherever a component is narrow
    if X is not None:
        rows = _sample(model, X, sample_weight, max_rows)
        values = rows.X[:, positions[0]].astype(np.float64)
        mass = np.where(np.isnan(values), 0.0, 1.0 if rows.weights is None else rows.weights)
        if not mass.any():
            raise ValueError(f"Column {column!r} has no observed value to draw.")
        values, mass = values[mass > 0], mass[mass > 0]
        counts, edges = np.histogram(values, _bin_edges(values) if bins is None else bins, weights=mass)
        grid = np.r_[grid, edges]

    ax, colours, grid = _axes(ax), _colours(len(weights)), np.unique(grid)
    if X is not None:
        ax.stairs(counts / np.diff(edges) / mass.sum(), edges, fill=True, color="0.85")
    parts = weights[:, None] * np.exp(-(((grid - means) / deviations) ** 2) / 2) / (deviations * np.sqrt(2 * np.pi))
    ax.plot(grid, parts.sum(0), color="0.1", linewidth=2)
    _legend(ax, model, {k: ax.plot(grid, parts[k], color=colours[k], linewidth=1.2)[0] for k in drawn})
    if X is not None:
        margin = 0.1 * np.ptp(edges)
        ax.set_xlim(edges[0] - margin, edges[-1] + margin)
    ax.set(xlabel=_column_name(model, positions[0]), ylabel="density", ylim=(0, None))
    return ax


def convergence(model: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the lower bound after each pass of the best start.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture
        Fitted by EM.
    label : str, optional
        A legend entry, for comparing several fits on one ``ax``.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    model = _ours(model)
    attributes(model).means()
    if not len(bounds := getattr(model, "lower_bounds_", ())):
        raise ValueError("This model has no lower_bounds_ to draw: it has made no pass of EM. Call fit first.")
    ax = _axes(ax)
    ax.plot(np.arange(1, len(bounds) + 1), bounds, marker=".", label=None if label is None else _literal(label))
    ax.set(xlabel="pass", ylabel="mean log-likelihood" if isinstance(model, GaussianMixture) else "lower bound")
    ax.locator_params(axis="x", integer=True)
    if label is not None:
        ax.legend()
    return ax


def criterion(result: Selection, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a criterion against the number of components, one line for each covariance model, and ring the best.

    Fits that could not win, because a component collapsed or had too few rows, leave gaps. With more than four
    models the view is of the better fits; ``ax.autoscale()`` shows them all.

    Parameters
    ----------
    result : Selection
        From `fastgmm.select`.
    name : {"bic", "icl", "aic", "holdout"}, optional
        The default is the criterion that made the choice.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not hasattr(result, "results_"):
        raise TypeError(f"result must come from fastgmm.select, got {type(result).__name__}.")
    table, name = result.results_, name or result.criterion
    titles = {"bic": "BIC", "icl": "ICL", "aic": "AIC", "holdout": "negative held-out log-likelihood per row"}
    if name not in (known := [key for key in titles if key in table]):
        raise ValueError(f"name must be one of {', '.join(known)}; got {name!r}.")
    counts, types, values = table["n_components"], table["covariance_type"], table[name]

    ax, names = _axes(ax), list(dict.fromkeys(types))
    for kind, colour, marker in zip(names, cycle(_colours(min(len(names), 10))), cycle("os^vDPX")):
        ours = types == kind
        ax.plot(counts[ours], values[ours], color=colour, marker=marker, markersize=4, linewidth=1, label=kind)
    best = np.nanargmin(values)
    ax.scatter(counts[best], values[best], s=180, facecolors="none", edgecolors="0.1", linewidths=1.5, zorder=3)
    if len(names) > 4 and (span := np.nanquantile(values, 2 / 3) - values[best]) > 0:
        ax.set_ylim(values[best] - 0.08 * span, values[best] + 1.5 * span)
    ax.set(xlabel="number of components", ylabel=f"{titles[name]} (lower is better)")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend(fontsize="small", ncols=1 + (len(names) > 7))
    return ax

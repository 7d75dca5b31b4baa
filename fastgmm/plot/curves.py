"""Curves that describe a fit or a choice between fits."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from ..estimators.attributes import attributes
from ..families.gaussian.attributes import AnyMixture
from .scene import axes, halo, literal, palette, read_model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..selection import Selection

ALWAYS_SHOWN = 10
"""So many of the best fits are in view, however poor they are."""


def convergence(model: AnyMixture, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the lower bound after each pass of the best start.

    If the model has a ``blur_``, the last pass is left out: only its bound is that of the rows without the blur.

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

    Examples
    --------
    >>> fastgmm.plot.convergence(model)
    """
    view = attributes(model := read_model(model))
    view.means()  # raises if the model is not fitted
    if not len(bounds := getattr(model, "lower_bounds_", ())):
        raise ValueError("This model has no lower_bounds_ to draw: it has made no pass of EM. Call fit first.")
    if hasattr(model, "blur_") and len(bounds) > 1:
        bounds = bounds[:-1]
    ax = axes(ax)
    ax.plot(np.arange(1, len(bounds) + 1), bounds, marker=".", label=None if label is None else literal(label))
    ax.set(xlabel="pass", ylabel=view.bound_name)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", useOffset=False)
    if label is not None:
        ax.legend()
    return ax


def criterion(result: Selection, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a criterion against the number of components, one line for each covariance model, and ring the best.

    Fits that could not win, because a component collapsed or had too few rows, leave gaps. Hollow markers
    are fits that may be short of their maximum. Very poor fits lie above the view; ``ax.autoscale()`` shows them.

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

    Examples
    --------
    >>> result = fastgmm.select(X, range(1, 4), ["tied", "full"], random_state=0)
    >>> fastgmm.plot.criterion(result)
    """
    if not hasattr(result, "results_"):
        raise TypeError(f"result must come from fastgmm.select, got {type(result).__name__}.")
    table, name = result.results_, name or result.criterion
    titles = {"bic": "BIC", "icl": "ICL", "aic": "AIC", "holdout": "negative held-out log-likelihood per row"}
    if name not in (known := [key for key in titles if key in table]):
        raise ValueError(f"name must be one of {', '.join(known)}; got {name!r}.")
    counts, types, values = table["n_components"], table["covariance_type"], table[name]

    ax, names = axes(ax), list(dict.fromkeys(types))
    for kind, colour, marker in zip(names, palette(len(names)), cycle("os^vDPX")):
        x, y, converged = (column[types == kind] for column in (counts, values, table["converged"]))
        ax.plot(x, y, color=colour, marker=marker, markersize=4, markerfacecolor="white", linewidth=1, label=kind)
        ax.scatter(x[converged], y[converged], s=16, color=colour, marker=marker, zorder=2.5)
    best = np.nanargmin(values)
    ax.scatter(counts[best], values[best], s=180, facecolors="none", edgecolors="0.1", linewidths=1.5, zorder=3)
    style = dict[str, Any](textcoords="offset points", ha="center", va="top", size="small", path_effects=halo())
    ax.annotate(f"{types[best]}, {counts[best]}", (counts[best], values[best]), (0, -10), **style)

    # The view is at most four times as tall as the best quarter of the fits needs.
    gaps = np.sort(values[~np.isnan(values)]) - values[best]
    if (span := np.clip(4 * np.quantile(gaps, 0.25), gaps[:ALWAYS_SHOWN][-1], gaps[-1])) > 0:
        ax.set_ylim(values[best] - 0.12 * span, values[best] + 1.05 * span)
    note = "" if table["converged"][~np.isnan(values)].all() else "\n(hollow: the fit may be short of its maximum)"
    ax.set(xlabel=f"number of components{note}", ylabel=f"{titles[name]} (lower is better)")
    _legend_beside(ax, counts.min(), counts.max())
    return ax


def _legend_beside(ax: Axes, first: int, last: int) -> None:
    """Put the legend to the right of lines that run from ``first`` to ``last`` components.

    It stays inside the frame, since outside it would be cut off in a figure that has no layout engine.
    """
    ax.set_xlim(left := first - 0.5, last + 0.5)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_xticks([tick for tick in ax.get_xticks() if first <= tick <= last])
    box = ax.legend(loc="upper right", fontsize="small", labelspacing=0.3).get_window_extent()
    room = max(0.3, (box.x0 - ax.bbox.x0) / ax.bbox.width)  # the part of the width that is left for the lines
    ax.set_xlim(left, left + (last + 0.5 - left) / room)

"""Curves that describe a fit or a choice between fits."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from ..estimators.attributes import attributes
from ..families.gaussian.attributes import AnyMixture
from .scene import axes, literal, palette, read_model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..selection import Selection


def convergence(model: AnyMixture, *, label: str | None = None, ax: Axes | None = None) -> Axes:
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

    Examples
    --------
    >>> fastgmm.plot.convergence(model)
    """
    view = attributes(model := read_model(model))
    view.means()  # raises if the model is not fitted
    if not len(bounds := getattr(model, "lower_bounds_", ())):
        raise ValueError("This model has no lower_bounds_ to draw: it has made no pass of EM. Call fit first.")
    ax = axes(ax)
    ax.plot(np.arange(1, len(bounds) + 1), bounds, marker=".", label=None if label is None else literal(label))
    ax.set(xlabel="pass", ylabel=view.bound_name)
    ax.locator_params(axis="x", integer=True)
    if label is not None:
        ax.legend()
    return ax


def criterion(result: Selection, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a criterion against the number of components, one line for each covariance model, and ring the best.

    Fits that could not win, because a component collapsed or had too few rows, leave gaps. Hollow markers
    are fits that may be short of their maximum. With more than four models the view is of the better fits;
    ``ax.autoscale()`` shows them all.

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
    for kind, colour, marker in zip(names, cycle(palette(min(len(names), 10))), cycle("os^vDPX")):
        x, y, converged = (column[types == kind] for column in (counts, values, table["converged"]))
        ax.plot(x, y, color=colour, marker=marker, markersize=4, markerfacecolor="white", linewidth=1, label=kind)
        ax.scatter(x[converged], y[converged], s=16, color=colour, marker=marker, zorder=2.5)
    best = np.nanargmin(values)
    ax.scatter(counts[best], values[best], s=180, facecolors="none", edgecolors="0.1", linewidths=1.5, zorder=3)
    if len(names) > 4 and (span := np.nanquantile(values, 2 / 3) - values[best]) > 0:
        ax.set_ylim(values[best] - 0.08 * span, values[best] + 1.5 * span)
    ax.set(xlabel="number of components", ylabel=f"{titles[name]} (lower is better)")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    note = None if table["converged"][~np.isnan(values)].all() else "hollow: may be short of its maximum"
    ax.legend(fontsize="small", ncols=1 + (len(names) > 7), title=note, title_fontsize="x-small")
    return ax

"""What a statistician would notice in a fit: a component of a few outliers, a column of row numbers, and a halo.

Each rule first reads the model alone, so rows are visited only to name them. None depends on the columns' units.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtri

from ..core.backend import Backend
from ..core.mixture import Components, Mixture
from ..core.rows import DOUBLE, Rows
from ..core.stats import Array
from ..core.table import heaviest, plural
from ..data.dataset import Dataset
from ..fitting.family import Result
from ..models.covariance_models import FEW
from .attributes import attributes, feature_names
from .parameters import STARTING_VALUES, backend_of

if TYPE_CHECKING:
    from .base import Estimator

HANDFUL, HANDFUL_SHARE = 10, 1 / 15
"""A handful is at most so many rows, and at most this share of the average component's. More may be a rare group."""

CHANCE = 1e-3
"""What would happen by chance in fewer than this fraction of tables is not put down to chance."""

HALO_WIDTH, HALO_OFFSET = 1.5, 0.5
"""A halo is at least so many times as wide as its core, whose mean is within so many of the halo's deviations."""

HALO_REACH = 2
"""Cores that share a halo each lie within so many of its deviations."""

FEWEST_ROWS = 30
"""In fewer rows than this, chance alone can give the look of row numbers, or of a core within a halo."""

MOST_NAMED = 10
"""The most rows, components or columns that one remark lists."""


def _joined(items: Sequence[Any]) -> str:
    """Return "3", "3 and 5", or "3, 5, ... and 12 more"."""
    words = [str(item) for item in items[:MOST_NAMED]]
    if len(items) > MOST_NAMED:
        words.append(f"{len(items) - MOST_NAMED} more")
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def _listed(noun: str, items: Sequence[Any]) -> str:
    return f"{noun}{'s' if len(items) > 1 else ''} {_joined(items)}"


# ---------------------------------------------------------------- a handful of rows


def _chose_its_components(model: Estimator) -> bool:
    """Whether the fit alone placed the components, and has no noise for outliers.

    The Bayesian estimator is meant to have spare components, and takes no ``noise``.
    """
    given = (getattr(model, name, None) for name in STARTING_VALUES)
    if not attributes(model).has_criteria or any(values is not None for values in given):
        return False
    fixed = getattr(model, "fixed", None)
    return bool(model.max_iter) and not getattr(model, "noise", False) and (fixed is None or not len(fixed))


def _held_by_outliers(mixture: Mixture, n_rows: float) -> list[int]:
    """Return the components that have a handful of the rows, and lie where no larger one would put a row.

    A small component inside another is left out: any fit with components to spare has those.
    """
    counts, (K, d) = mixture.weights * n_rows, mixture.means.shape
    most = min(HANDFUL, HANDFUL_SHARE * n_rows / K) + CHANCE  # counts are sums of chances, so they are not quite whole
    if not len(small := np.flatnonzero((counts > CHANCE) & (counts <= most))) or counts.max() <= most:
        return []
    # Draws stand in for the rows. The mean would not do: that of errors in opposite directions is ordinary.
    noise, covariance = np.random.default_rng(0).standard_normal((2 * HANDFUL, d)), mixture.covariance.implied
    draws = np.concatenate([mixture.means[k] + covariance.colour(k, noise) for k in small])
    nearest = np.full(len(draws), np.inf)  # squared Mahalanobis distances
    for k in np.flatnonzero(counts > most):
        nearest = np.minimum(nearest, np.square(covariance.standardise(k, draws - mixture.means[k])).sum(1))
    return small[np.median(nearest.reshape(len(small), -1), axis=1) > chdtri(d, CHANCE / n_rows)].tolist()


def _members(data: Dataset, backend: Backend, components: Components, which: list[int]) -> dict[int, list[int]]:
    """Return the positions in the caller's data of the rows of those components that have a handful, in one pass."""

    def job(rows: Rows) -> list[tuple[int, int]]:
        labels = backend.load(rows).evaluate(components, "label", DOUBLE)
        found = np.flatnonzero(np.isin(labels, which) & (True if rows.weights is None else rows.weights > 0))
        numbers = np.asarray(rows.numbers_of(found))
        return [(k, number) for k in which for number in numbers[labels[found] == k][: HANDFUL + 1].tolist()]

    members: dict[int, list[int]] = {}
    for k, number in data.counted().fold(job):
        members.setdefault(k, []).append(number)
    return {k: numbers for k, numbers in sorted(members.items()) if len(numbers) <= HANDFUL}


def handfuls(model: Estimator, result: Result, data: Dataset) -> dict[int, list[int]]:
    """Return the components of a fresh fit to ``data`` that a handful of outliers hold, each with their positions."""
    n_rows = max(result.weight, data.n_rows)  # sample weights count only if they raise the number of rows
    if result.mixture.weights.min() * n_rows > HANDFUL + CHANCE or data.has_labels or not _chose_its_components(model):
        return {}
    which = _held_by_outliers(result.mixture, n_rows)
    return _members(data, backend_of(model, data), result.mixture.components(), which) if which else {}


def _advised(model: Estimator, components: str, rows: str) -> str:
    remedy = "leave them out" if model.covariance_type == "lowrank" else "fit with noise=True, which sets them aside"
    return f"A handful of outlying rows make up {components}: {rows}. Check such rows for errors, or {remedy}."


def _positions(members: Sequence[dict[int, list[int]]]) -> str:
    numbers = sorted(number for each in members for rows in each.values() for number in rows)
    return f"{_listed('row', numbers)} (counting from 0)"


def describe_handfuls(model: Estimator, members: dict[int, list[int]]) -> str:
    """Return the remark on what `handfuls` found."""
    return _advised(model, _listed("component", list(members)), _positions([members]))


def describe_groups(model: Estimator, by_group: dict[Any, dict[int, list[int]]]) -> str:
    """Return one remark on what `handfuls` found in each of some groups."""
    groups = _listed("group", [repr(group) for group in by_group])
    return _advised(model, f"a component in {groups}", _positions(list(by_group.values())))


def _remark_on_handfuls(model: Estimator, mixture: Mixture, n_rows: float, data: Dataset | None) -> list[str]:
    """Name the rows if ``data`` has them. They need not be the rows that were fitted, so else only count them."""
    which = [k for k in _held_by_outliers(mixture, n_rows) if mixture.weights[k] * n_rows >= 0.5 or data is not None]
    if not which:
        return []
    members = {} if data is None else _members(data, backend_of(model, data), mixture.components(), which)
    if len(members) == len(which):
        return [describe_handfuls(model, members)]
    count = plural(max(1, round(mixture.weights[which].sum() * n_rows)), "row")
    return [_advised(model, _listed("component", which), f"{count}, which summary(X) names if X is what was fitted")]


# ---------------------------------------------------------------- row numbers


def _whole_and_distinct(values: Array) -> Array:
    """Mark the columns of ``values`` that hold only whole numbers, and none twice."""
    ordered = np.sort(values, axis=0)
    return (np.isfinite(ordered) & (ordered == np.round(ordered))).all(0) & (ordered[1:] > ordered[:-1]).all(0)


def _numbered_in_rows(data: Dataset) -> Array:
    """Mark the columns of distinct whole numbers, in any order, that fill at least half of their range.

    Measurements that were so dense would have ties. Those are looked for within each chunk, which bounds the memory.
    """

    def job(rows: Rows) -> list[Array]:
        ends = np.full((2, rows.n_features), np.nan)
        for j in np.flatnonzero(_whole_and_distinct(rows.X[:1000].astype(DOUBLE))):  # spares sorting the others
            if _whole_and_distinct(column := rows.X[:, j].astype(DOUBLE)):
                ends[:, j] = column.min(), column.max()
        return [ends]

    spans = np.ptp(np.concatenate(data.fold(job)), axis=0) + 1
    return (data.n_rows >= FEWEST_ROWS) & (data.n_rows <= spans) & (spans <= 2 * data.n_rows)


def _numbered_in_model(mixture: Mixture, n_rows: float) -> Array:
    """Mark the columns that have the mean and the variance of the numbers 0 to n - 1, or 1 to n.

    EM gives a mixture the very mean of its rows. Their variance it has only roughly, after a ridge or a constraint.
    """
    weights = mixture.weights / mixture.weights.sum()
    mean = weights @ mixture.means
    variance = weights @ (mixture.covariance.variances + np.square(mixture.means - mean))
    centred = np.abs(np.abs(mean - n_rows / 2) - 0.5) < 1e-4 * n_rows
    return (n_rows >= FEWEST_ROWS) & centred & (np.abs(12 * variance / n_rows**2 - 1) < 0.1)


def _remark_on_row_numbers(model: Estimator, mixture: Mixture, n_rows: float, data: Dataset | None) -> list[str]:
    if data is not None and data.has_weights and data.n_features == 1:  # the bins of a histogram
        return []
    numbered = _numbered_in_model(mixture, n_rows) if data is None else _numbered_in_rows(data.counted())
    names = feature_names(model)
    if not (columns := [repr(str(names[j])) if names else j for j in np.flatnonzero(numbered).tolist()]):
        return []
    return [
        f"The values in {_listed('column', columns)} look like row numbers, by which the components may divide the "
        "rows. Fit without any column that is not a measurement."
    ]


# ---------------------------------------------------------------- halos


def _halos(mixture: Mixture, n_rows: float) -> dict[int, list[int]]:
    """Return the cores of each halo among the components that a summary shows.

    A halo is wider than its core in every column, and has the core's mean, give or take its own standard error. The
    core has at least half as many rows, or it would be a spike on an ordinary component. Several groups may also share
    one halo, which is then lighter than each and has their joint mean.
    """
    (K, d), counts, covariance = mixture.means.shape, mixture.weights * n_rows, mixture.covariance
    variances = np.broadcast_to(covariance.variances, (K, d))
    widths = np.broadcast_to(np.exp(-covariance.log_determinants(d) / d), K)  # geometric means over the axes
    shown, halos = heaviest(counts), {}
    for k in shown[counts[shown] > FEW].tolist():
        narrower = (widths[k] >= HALO_WIDTH * widths[shown]) & (variances[k] > variances[shown]).all(1)
        if not len(cores := shown[narrower & (counts[shown] >= max(FEWEST_ROWS, counts[k] / 2))]):
            continue
        offsets = covariance.standardise(k, mixture.means[cores] - mixture.means[k])
        distances, tolerance = np.linalg.norm(offsets, axis=1), HALO_OFFSET + np.sqrt(d / counts[k])
        shared = (distances < HALO_REACH) & (counts[cores] > counts[k])
        if shared.any() and np.linalg.norm(np.average(offsets[shared], 0, counts[cores[shared]])) < tolerance:
            halos[k] = cores[shared].tolist()
        elif distances.min() < tolerance:
            halos[k] = [int(cores[distances.argmin()])]
    return halos


def _remark_on_halos(mixture: Mixture, n_rows: float) -> list[str]:
    if not (halos := [f"{k} (around {_joined(cores)})" for k, cores in _halos(mixture, n_rows).items()]):
        return []
    verb = "is only a halo" if len(halos) == 1 else "are only halos"
    return [
        f"{_listed('Component', halos)} {verb}: wider, with about the same centre. Heavy tails give that, so a halo "
        "need not be a group of its own."
    ]


def remarks_on(model: Estimator, components: Components, data: Dataset | None, weight: float) -> tuple[str, ...]:
    """Return the remarks of a summary. Sizes are those of the fit, or if it has none, shares of this ``weight``."""
    mixture = Mixture(np.exp(components.log_weights), components.means, components.covariance, noise=components.noise)
    seen, remarks = float(getattr(model, "n_samples_seen_", 0)), []
    n_rows = seen if seen > 1 + 1e-6 else weight
    if n_rows and not hasattr(model, "classes_"):
        if seen and not mixture.noise and _chose_its_components(model):
            remarks += _remark_on_handfuls(model, mixture, n_rows, data)
        remarks += _remark_on_halos(mixture, n_rows)
    if n_rows:
        remarks += _remark_on_row_numbers(model, mixture, n_rows, data)
    return tuple(remarks)

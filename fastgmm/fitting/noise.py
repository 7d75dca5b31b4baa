"""The box over which a fit spreads its noise, and the weight with which the noise starts."""

from dataclasses import replace

import numpy as np

from ..core.mixture import Mixture, Noise
from ..core.rows import Rows
from ..core.stats import Array
from ..data.dataset import Dataset
from ..data.sampling import all_or_sample

START_WEIGHT = 0.2
"""The weight of the noise in a start that says nothing about it."""

NARROWEST = 0.1
"""A given density is refused if noise that dense would span less than this part of each column's range."""

BULK, SAMPLE_ROWS = (0.01, 0.99), 4096
"""The quantiles that bound the bulk of a column, and the rows from which they are taken."""


def _fences(data: Dataset) -> Array:
    """Return the limits (2, d) beyond which a value is a gross outlier: as far again as the bulk of its column spans.

    One such value would stretch the box until the noise was too thin to explain any background.
    """
    rows = all_or_sample(data, SAMPLE_ROWS, seed=1)
    rows.check_finite()
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    fences = np.repeat([[-np.inf], [np.inf]], data.n_features, axis=1)
    for j, column in enumerate(rows.X.T.astype(np.float64)):
        if (used := ~np.isnan(column) & (weights > 0)).any():
            low, high = np.quantile(column[used], BULK, weights=weights[used], method="inverted_cdf").tolist()
            if high > low:
                fences[:, j] = 2 * low - high, 2 * high - low
    return fences


def _extremes(data: Dataset) -> Array:
    """Return the lowest and the highest value of each column, (2, d), but for gross outliers and rows of no weight."""
    low, high = _fences(data)

    def task(block: Rows, _: slice) -> list[Array]:
        block.check_finite()
        X = (block.X if block.weights is None else block.X[block.weights > 0]).astype(np.float64, order="F")
        X[(low > X) | (high < X)] = np.nan
        return [np.array([np.fmin.reduce(X, initial=np.inf), np.fmax.reduce(X, initial=-np.inf)])]

    found = np.array(data.fold(lambda rows: rows.fold(task, 4 * rows.n_features)))
    return np.array([found[:, 0].min(0), found[:, 1].max(0)])


@np.errstate(all="ignore")
def _checked(bounds: Array, data: Dataset) -> Array:
    widths = bounds[1] - bounds[0]
    if (flat := np.flatnonzero(~(widths > 0) | np.isinf(widths))).size:
        raise ValueError(
            f"The noise is spread over the range of each column, but column {data.schema.titles[flat[0]]!r} has no "
            "usable range: it is constant or unobserved, or the range overflows. Drop it or rescale it."
        )
    return bounds


def noise_bounds(data: Dataset, noise: bool | float, earlier: Array | None = None) -> Array | None:
    """Return the box around the rows and any ``earlier`` box, scaled about its centre if ``noise`` is a density."""
    if noise is False:
        return None
    if earlier is None:
        bounds = _checked(_extremes(data), data)
    elif noise is True:
        low, high = _extremes(data)
        bounds = _checked(np.array([np.minimum(low, earlier[0]), np.maximum(high, earlier[1])]), data)
    else:
        bounds = earlier
    if noise is True:
        return bounds
    box = Noise(1.0, bounds)
    stretch = np.exp((box.log_density - np.log(noise)) / data.n_features)
    scaled = box.at(0.5 + stretch * np.array([[-0.5], [0.5]]))
    if (
        stretch < NARROWEST
        or not (scaled[1] > scaled[0]).all()
        or abs(Noise(1.0, scaled).log_density - np.log(noise)) > 1e-3
    ):
        raise ValueError(
            f"noise={noise:g} is far too high a density for these data, whose range has {np.exp(box.log_density):.3g}. "
            "It is not the noise's weight, which the fit estimates. Try noise=True."
        )
    return scaled


def with_noise(mixture: Mixture, bounds: Array | None, weight: float = START_WEIGHT) -> Mixture:
    """Return the mixture with noise in this box, or with none. Noise that it already has keeps its weight."""
    if mixture.noise and bounds is not None:
        return replace(mixture, noise=Noise(mixture.noise.weight, bounds))
    if mixture.noise is None and bounds is None:
        return mixture
    noise = None if bounds is None else Noise(weight, bounds)
    return replace(mixture, weights=mixture.weights / mixture.weights.sum() * (1 - weight * bool(noise)), noise=noise)

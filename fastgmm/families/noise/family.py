"""The box over which a fit spreads its noise, and the M-step of its weight."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...core.algebra import RADIUS, TINY, Algebra
from ...core.batches import choose
from ...core.covariance import CannotBeFitted
from ...core.mixture import Mixture, Noise
from ...core.rows import Rows
from ...core.stats import Array, ClusterStats
from ...data.dataset import Dataset
from ...data.loaded import LoadedData
from ...data.sampling import all_or_sample, robust_range
from ...fitting.em import climb
from ...fitting.family import Family, Values
from ...fitting.run import Goal, Run
from ...fitting.sample import Sample, rows_wanted
from ...fitting.search import Search
from ...models.rounding import Rounding
from ..gaussian.family import Gaussian, proportions
from .level import levelled, with_density
from .moves import NoiseSearch

START_WEIGHT = 0.2
"""The weight of the noise in a start that says nothing about it."""

TRIAL_CLIMBS, TRIAL_GOAL = 3, Goal(tol=1e-3, max_iter=8, accelerate=True)
"""The short climbs that show which rows are noise, where a fit makes no search."""

NARROWEST = 0.1
"""A given density is refused if noise that dense would span less than this part of each column's range."""

TAIL, SAMPLE_ROWS = 0.01, 4096
"""The part of a column that lies on either side of its bulk, and the rows from which that is measured."""


def _fences(rows: Rows) -> Array:
    """Return the limits (2, d) beyond which a value is a gross outlier: as far again as the bulk of its column spans.

    One such value would stretch the box until the noise was too thin to explain any background.
    """
    low, _, high = robust_range(rows, TAIL)
    return np.where(high > low, [2 * low - high, 2 * high - low], [[-np.inf], [np.inf]])


def _extremes(data: Dataset, algebra: Algebra) -> Array:
    """Return the lowest and the highest value of each column, (2, d), but for gross outliers and rows of no weight.

    A rounded value stands for an interval. Without its outer half, a flag's box would be twice as dense as it should.
    """
    (excerpt := all_or_sample(data, SAMPLE_ROWS, seed=1)).check_finite()
    low, high = _fences(excerpt)

    def task(block: Rows, _: slice) -> list[Array]:
        block.check_finite()
        X = (block.X if block.weights is None else block.X[block.weights > 0]).astype(np.float64, order="F")
        X[(low > X) | (high < X)] = np.nan
        return [np.array([np.fmin.reduce(X, initial=np.inf), np.fmax.reduce(X, initial=-np.inf)])]

    found = np.array(data.fold(lambda rows: rows.fold(task, 4 * rows.n_features)))
    bounds = np.array([found[:, 0].min(0), found[:, 1].max(0)])
    return bounds + np.sqrt(12 * Rounding.of(excerpt, algebra).at(bounds)) * [[-0.5], [0.5]]


@np.errstate(all="ignore")
def _checked(bounds: Array, data: Dataset, flat_variance: float) -> Array:
    """Return a box whose sides all have a length.

    Along a constant column the noise is as dense as a Gaussian of the ``flat_variance``, so the column favours neither.
    """
    bounds = bounds + (bounds[0] == bounds[1]) * np.sqrt(2 * np.pi * flat_variance) * np.array([[-0.5], [0.5]])
    widths = bounds[1] - bounds[0]
    if (flat := np.flatnonzero(~(widths > 0) | np.isinf(widths))).size:
        raise CannotBeFitted(
            f"The noise is spread over the range of each column, but column {data.schema.titles[flat[0]]!r} has no "
            "usable range: it is constant or unobserved, or the range overflows. Drop it or rescale it."
        )
    return bounds


def noise_bounds(
    data: Dataset, noise: bool | float, earlier: Array | None, flat_variance: float, algebra: Algebra
) -> Array:
    """Return the box around the rows and any ``earlier`` box, scaled about its centre if ``noise`` is a density."""
    if earlier is None:
        bounds = _checked(_extremes(data, algebra), data, flat_variance)
    elif noise is True:
        low, high = _extremes(data, algebra)
        bounds = _checked(np.array([np.minimum(low, earlier[0]), np.maximum(high, earlier[1])]), data, flat_variance)
    else:
        bounds = earlier
    if noise is True:
        return bounds
    box, scaled = Noise(1.0, bounds), Noise(1.0, with_density(bounds, np.log(noise)))
    if not (scaled.widths >= NARROWEST * box.widths).all() or abs(scaled.log_density - np.log(noise)) > 1e-3:
        raise CannotBeFitted(
            f"noise={noise:g} is far too high a density for these data, whose range has {np.exp(box.log_density):.3g}. "
            "It is not the noise's weight, which the fit estimates. Try noise=True."
        )
    return scaled.bounds


def _gaussians(mixture: Mixture) -> Mixture:
    """Return the mixture of the Gaussians alone."""
    return Mixture(proportions(mixture.weights), mixture.means, mixture.covariance)


def _noise_deviation(mixture: Mixture) -> Array:
    """Return the deviation of the noise's weight for one row, which is the unit of its coordinate."""
    return np.sqrt(np.maximum(mixture.all_weights[..., -1] * mixture.weights.sum(-1), TINY))


@dataclass(frozen=True, eq=False, kw_only=True)
class NoisyGaussian(Gaussian):
    """Gaussians and noise. A ``density`` of True is a parameter, which is estimated between climbs: see `level`."""

    density: bool | float = True
    flat_variance: float = 0.0  # what the Gaussians will have in a constant column, if that is known
    bounds: Array | None = None  # of the box around the rows, once they are known; scaled to any given density

    least_sample = 4  # the groups may hold only a small part of the rows

    def n_weights(self, n_components: int) -> int:
        return n_components + 1

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return super().n_parameters(n_components, n_features) + 1 + (self.density is True)

    def for_data(self, data: Dataset, earlier: Mixture | None = None) -> Self:
        if self.bounds is not None:
            return self
        box = earlier.noise.bounds if earlier and earlier.noise else None
        return replace(self, bounds=noise_bounds(data, self.density, box, self.flat_variance, self.algebra))

    def like(self, other: Family) -> Self:
        assert isinstance(other, NoisyGaussian)
        return replace(self, bounds=other.bounds)

    def adopted(self, mixture: Mixture, weight: float = START_WEIGHT) -> Mixture:
        """Noise that the mixture already has keeps its weight, and its density unless one was given."""
        assert self.bounds is not None
        if mixture.noise:
            return mixture if self.density is True else replace(mixture, noise=Noise(mixture.noise.weight, self.bounds))
        return replace(mixture, weights=proportions(mixture.weights) * (1 - weight), noise=Noise(weight, self.bounds))

    def calibrated(self, start: Mixture, rows: LoadedData, is_fitted: bool) -> Mixture:
        """A fitted density changes only as far as the rows demand, so that a small batch cannot upset it.

        Any other start does not yet show which rows are noise. Its density comes from short climbs on some of the rows.
        """
        if self.density is not True:
            return start
        assert self.bounds is not None and start.noise is not None
        size = rows_wanted(rows.data, len(start.means), 0, self.least_sample)
        sample = Sample(all_or_sample(rows.data, size, seed=1), rows.backend, rows.data.n_rows)
        added = self.ridge if self.blur is None else self.ridge + self.blur.mean(0)
        if is_fitted:
            return levelled(start, sample, self.bounds, added, start.noise.log_density)[0]
        # At first the noise is as dense as all the rows together, so that no Gaussian grows to cover the background.
        all_noise = start.reweighted(np.eye(len(start.means) + 1)[-1])
        trial = levelled(all_noise, sample, self.bounds, added)[0].reweighted(start.all_weights)
        for _ in range(TRIAL_CLIMBS):
            climb([run := Run(trial, self, sample.loaded, TRIAL_GOAL)])
            trial = levelled(run.mixture, sample, self.bounds, added)[0]
        return replace(start, noise=trial.reweighted(start.all_weights).noise)

    def _with_weights(self, gaussians: Mixture, weights: Array, previous: Mixture) -> Mixture:
        """Return the ``gaussians`` and the noise, with these weights but for any that are held."""
        both = Mixture(gaussians.weights, gaussians.means, gaussians.covariance, noise=previous.noise)
        return both.reweighted(self.held.kept_weights(weights, previous.all_weights))

    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        if previous is None or previous.noise is None:
            return super().maximise(stats, previous)
        weights = proportions(np.concatenate([stats.counts, np.asarray(stats.noise)[..., None]], -1))
        if (has_rows := stats.counts.any(-1)).all():
            return self._with_weights(super().maximise(stats, previous), weights, previous)
        # Where the noise has taken every row, the Gaussians stay as they are.
        own = replace(previous.moments(1.0, stats.form), noise=stats.noise)
        gaussians = super().maximise(choose(has_rows, stats, own), previous)
        return self._with_weights(choose(has_rows, gaussians, _gaussians(previous)), weights, previous)

    def statistics(self, mixture: Mixture, weight: float) -> ClusterStats:
        return replace(super().statistics(mixture, weight), noise=mixture.all_weights[-1] * weight)

    # A step is that of the Gaussians, each weighed by its own weight, and one more coordinate for the noise's.

    def step(self, before: Mixture, after: Mixture, sizes: Array) -> Array:
        scale = np.sqrt(after.weights.sum(-1, keepdims=True))
        growth = after.all_weights[..., -1] - before.all_weights[..., -1]
        growth /= np.maximum(_noise_deviation(after), _noise_deviation(before))
        return np.column_stack([super().step(_gaussians(before), _gaussians(after), sizes) * scale, growth])

    def moved(self, mixture: Mixture, extra: Array, sizes: Array) -> Mixture:
        share, deviation = mixture.weights.sum(-1, keepdims=True), _noise_deviation(mixture)
        own = extra[:, :-1] / np.sqrt(share)
        gaussians = super().moved(_gaussians(mixture), own, sizes)
        extra[:, :-1], extra[:, -1] = own * np.sqrt(share), extra[:, -1].clip(-RADIUS * deviation, RADIUS * deviation)
        noise = mixture.all_weights[:, -1] * np.exp(extra[:, -1] / deviation)  # its odds grow by this factor
        weights = np.column_stack([gaussians.weights * share, noise])
        moved = self._with_weights(gaussians, weights / weights.sum(-1, keepdims=True), mixture)
        return choose(extra.any(-1), moved, mixture)

    def search_type(self) -> type[Search]:
        return NoiseSearch

    def stored(self, mixture: Mixture) -> Values:
        assert mixture.noise is not None
        return super().stored(mixture) | {"noise": {"weight": mixture.noise.weight, "bounds": mixture.noise.bounds}}

    def restored(self, values: Values) -> Mixture:
        return replace(super().restored(values), noise=Noise(**values["noise"]))

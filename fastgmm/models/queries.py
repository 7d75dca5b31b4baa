"""A fitted model as a distribution: draws from it, its marginals and conditionals, and those of one column."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from ..core.backend import Backend
from ..core.mixture import NOISE, Components, Mixture, Noise
from ..core.rows import DOUBLE, Rows
from ..core.stats import Array

BLOCK = 2**16
"""Pairs of a value and a component that are worked on at a time."""


def draw(mixture: Mixture, n_samples: int, rng: np.random.RandomState) -> tuple[Array, Array]:
    """Return rows drawn from a mixture, grouped by component, and their components. Any noise comes last."""
    counts, (K, d) = rng.multinomial(n_samples, mixture.all_weights / mixture.all_weights.sum()), mixture.means.shape
    parts = [mixture.means[k] + mixture.covariance.draw(k, (counts[k], d), rng) for k in range(K)]
    if mixture.noise:
        parts.append(mixture.noise.at(rng.random_sample((counts[K], d))))
    return np.vstack(parts), np.repeat(np.array([*range(K), NOISE][: len(counts)], np.int64), counts)


def marginal(components: Components, columns: Array) -> Mixture:
    """Return the mixture of ``columns`` alone."""
    kept = components.split(columns)[0]
    return Mixture(np.exp(kept.log_weights), kept.means, kept.covariance, noise=kept.noise)


def conditional(components: Components, backend: Backend, columns: Array, values: Array) -> Mixture:
    """Return the mixture of the other columns, given that ``columns`` have these ``values``."""
    given, slopes, residual = components.split(columns)
    weights = backend.load(Rows(values[None])).evaluate(given, "proba", DOUBLE)[0]
    means = np.delete(components.means, columns, axis=1) + (slopes @ (values - given.means)[:, :, None])[:, :, 0]
    noise = components.noise and components.noise.of_columns(np.delete(np.arange(components.means.shape[1]), columns))
    return Mixture(weights, means, residual, noise=noise).reweighted(weights)


@dataclass(frozen=True)
class Univariate:
    """A mixture of scalar Gaussians and any noise. Each array is (K,), and each method takes and returns (n,)."""

    weights: Array
    means: Array
    deviations: Array
    noise: Noise | None = None

    @classmethod
    def of(cls, components: Components, column: int) -> Self:
        """Return the marginal distribution of a column."""
        weights, variances = np.exp(components.log_weights), components.covariance.variances
        deviations = np.sqrt(np.broadcast_to(variances, components.means.shape)[:, column])
        total = weights.sum() + (components.noise.weight if components.noise else 0)
        noise = components.noise and Noise(components.noise.weight / total, components.noise.bounds[:, [column]])
        return cls(weights / total, components.means[:, column], deviations, noise)

    @np.errstate(over="ignore")
    def _average(self, function: Callable[[Array], Array], x: Array, weights: Array) -> Array:
        """Return the weighted sum of ``function(z)`` over the components, where ``z`` is ``x`` standardised."""
        out, size = np.empty(len(x)), max(1, BLOCK // len(weights))
        for start in range(0, len(x), size):
            z = (x[start : start + size, None] - self.means) / self.deviations
            out[start : start + size] = function(z) @ weights
        return out

    def pdf(self, x: Array) -> Array:
        """Return the density."""
        density = self._average(lambda z: np.exp(-z * z / 2), x, self.weights / (self.deviations * np.sqrt(2 * np.pi)))
        if noise := self.noise:
            density += noise.weight / noise.widths * ((x >= noise.bounds[0]) & (x <= noise.bounds[1]))
        return density

    def cdf(self, x: Array) -> Array:
        """Return the probability of a value no greater than ``x``."""
        below = self._average(ndtr, x, self.weights)
        if noise := self.noise:
            below += noise.weight * (x.clip(*noise.bounds) - noise.bounds[0]) / noise.widths
        return np.where(x == np.inf, 1, np.minimum(below, 1))

    def quantile(self, p: Array) -> Array:
        """Return the inverse of `cdf`. The upper half is found in the mirror image, where its tail keeps its digits."""
        out, upper = np.empty(len(p)), p > 0.5
        out[~upper] = self._bisect(p[~upper])
        mirrored = self.noise and Noise(self.noise.weight, -self.noise.bounds[::-1])
        out[upper] = -Univariate(self.weights, -self.means, self.deviations, mirrored)._bisect(1 - p[upper])
        return out

    def _bisect(self, p: Array) -> Array:
        z = ndtri(p)  # not positive. The answer lies among the components' own quantiles.
        low, high = self.means.min() + z * self.deviations.max(), self.means.max() + z * self.deviations.min()
        if self.noise:
            low, high = np.minimum(low, self.noise.at(p)), np.where(p > 0, np.maximum(high, self.noise.at(p)), high)
        unsettled, resolution = np.flatnonzero(p > 0), 1e-16 * self.deviations.min()
        while len(unsettled):
            lower, higher = low[unsettled], high[unsettled]
            middle = lower / 2 + higher / 2
            below = self.cdf(middle) < p[unsettled]
            low[unsettled], high[unsettled] = np.where(below, middle, lower), np.where(below, higher, middle)
            unsettled = unsettled[(lower < middle) & (middle < higher) & (higher - lower > resolution)]
        return high

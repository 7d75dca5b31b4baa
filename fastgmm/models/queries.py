"""A fitted model as a distribution: its draws, marginals, conditionals and quantiles, and its match with another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from ..core.backend import Backend
from ..core.mixture import LOG_2PI, NOISE, Components, Mixture, Noise
from ..core.rows import DOUBLE, Rows
from ..core.stats import Array

BLOCK = 2**14
"""Pairs of a value and a component that are worked on at a time."""

STRIDE = 32
"""One in so many of the quantiles is found first, and the search for the others starts between those."""

LAST_STEP = 1e-9
"""After a step of Newton's method this short, beside the distribution's finest scale, only about its square is left."""


def draw(mixture: Mixture, n_samples: int, rng: np.random.RandomState) -> tuple[Array, Array]:
    """Return rows drawn from a mixture, grouped by component, and their components. Any noise comes last."""
    counts, (K, d) = rng.multinomial(n_samples, mixture.all_weights / mixture.all_weights.sum()), mixture.means.shape
    rows = mixture.covariance.draw(counts[:K], d, rng) + mixture.means.repeat(counts[:K], 0)
    if mixture.noise:
        rows = np.vstack([rows, mixture.noise.at(rng.random_sample((counts[K], d)))])
    return rows, np.repeat(np.array([*range(K), NOISE][: len(counts)], np.int64), counts)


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


def _normal_density(z: Array) -> Array:
    return np.exp(-0.5 * (z * z + LOG_2PI))


def _cubic_through(knots: Array, values: Array, slopes: Array, x: Array) -> Array:
    """Return Hermite's interpolation at ``x`` between rising ``knots`` with these ``values`` and ``slopes``."""
    i = np.searchsorted(knots[1:-1], x)
    width, rise = knots[i + 1] - knots[i], values[i + 1] - values[i]
    t = (x - knots[i]) / width
    bend = (1 - t) * (width * slopes[i] - rise) - t * (width * slopes[i + 1] - rise)
    return values[i] + t * (rise + (1 - t) * bend)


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
        density = self._average(_normal_density, x, self.weights / self.deviations)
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
        out, order = np.empty(len(p)), np.argsort(p)  # NaN comes last
        lower, upper = np.split(order, [np.count_nonzero(p <= 0.5)])
        noise = self.noise and Noise(self.noise.weight, -self.noise.bounds[::-1])
        mirrored = Univariate(self.weights, -self.means, self.deviations, noise)
        out[lower], out[upper[::-1]] = self._lower_quantile(p[lower]), -mirrored._lower_quantile(1 - p[upper[::-1]])
        return out

    @np.errstate(all="ignore")
    def _lower_quantile(self, p: Array) -> Array:
        """Solve ``ndtri(cdf(x)) = ndtri(p)``, which is linear for one Gaussian, by Newton's method. ``p`` is sorted."""
        z = ndtri(p)  # not positive. The answer lies among the components' own quantiles.
        low, high = self.means.min() + z * self.deviations.max(), self.means.max() + z * self.deviations.min()
        if self.noise:
            low, high = np.minimum(low, self.noise.at(p)), np.where(p > 0, np.maximum(high, self.noise.at(p)), high)
            for edge, at_edge in zip(edges := self.noise.bounds[:, 0], self.cdf(edges), strict=True):  # cdf has a kink
                low, high = (
                    np.where(at_edge < p, low.clip(edge), low),
                    np.where(at_edge >= p, high.clip(None, edge), high),
                )
        out, left = high.copy(), np.flatnonzero(p > 0)
        p, z, low, high = p[left], z[left], low[left], high[left]
        x, last_move, narrowest = low / 2 + high / 2, high - low, self.deviations.min()
        if len(knots := np.unique(p[::STRIDE])) > 1:
            at, values = ndtri(knots), self._lower_quantile(knots)
            guess = _cubic_through(at, values, _normal_density(at) / self.pdf(values), z)
            x = np.where((low <= guess) & (guess <= high), guess, x)
        while len(left):
            found, density = ndtri(below := self.cdf(x)), self.pdf(x)
            low, high = np.where(below < p, x, low), np.where(below < p, high, x)
            step = (z - found) * _normal_density(found) / density
            is_last = np.abs(step) <= np.maximum(LAST_STEP * np.minimum(narrowest, p / density), np.spacing(np.abs(x)))
            converges = (low < x + step) & (x + step < high) & (np.abs(step) < last_move / 2)
            following = np.where(is_last | converges, x + step, low / 2 + high / 2).clip(low, high)
            out[left], last_move = following, np.abs(following - x)
            go_on = ~is_last & (low < following) & (following < high) & (high - low > 1e-16 * narrowest)
            left, p, z, x, low, high, last_move = (a[go_on] for a in (left, p, z, following, low, high, last_move))
        return out


def _values_and_precisions(mixture: Mixture, dense: bool) -> tuple[Array, Array]:
    """Return both as (K, d, d) if ``dense``, and otherwise their diagonals, (K, d)."""
    covariance, shape = mixture.covariance, mixture.means.shape
    values, precisions = covariance.values, covariance.precisions()
    if dense:
        return covariance.as_matrices(values, *shape[-2:]), covariance.as_matrices(precisions, *shape[-2:])
    return np.broadcast_to(values, shape), np.broadcast_to(precisions, shape)


def _expected_distances(centres: Array, precisions: Array, means: Array, covariances: Array) -> Array:
    """Return the mean squared Mahalanobis distance from each centre to the draws of each of the other Gaussians."""
    distances = precisions.reshape(*centres.shape[:-1], -1) @ covariances.reshape(*means.shape[:-1], -1).mT
    dense = precisions.ndim > centres.ndim
    for k in range(centres.shape[-2]):
        offsets = means - centres[..., k, None, :]
        scaled = offsets @ precisions[..., k, :, :] if dense else offsets * precisions[..., k, None, :]
        distances[..., k, :] += (offsets * scaled).sum(-1)
    return distances


@np.errstate(over="ignore", invalid="ignore")
def divergences(first: Mixture, second: Mixture) -> Array:
    """Return the symmetric Kullback-Leibler divergence between each Gaussian of ``first`` and each of ``second``."""
    dense = first.covariance.scatter.matrices or second.covariance.scatter.matrices
    first_values, first_precisions = _values_and_precisions(first, dense)
    second_values, second_precisions = _values_and_precisions(second, dense)
    there = _expected_distances(first.means, first_precisions, second.means, second_values)
    back = _expected_distances(second.means, second_precisions, first.means, first_values)
    largest = np.finfo(np.float64).max / 2
    return np.nan_to_num((there + back.mT) / 2 - first.means.shape[-1], nan=largest).clip(0, largest)


def match(reference: Mixture, other: Mixture) -> Array:
    """Return the order of the components of ``other`` that puts each in the place of its like in ``reference``.

    If ``other`` has more components, those without a partner come last. The units of the columns do not matter.
    ``other`` may be a batch of mixtures.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    a, b = np.maximum(reference.weights, 1e-12)[:, None], np.maximum(other.weights, 1e-12)[..., None, :]
    unequal_weights = np.log((a + b) / (2 * np.sqrt(a * b)))
    # The logarithm keeps one component that has no like from pushing all the others out of their places.
    costs = np.log1p(divergences(reference, other) + unequal_weights)
    orders = [linear_sum_assignment(each)[1].tolist() for each in costs.reshape(-1, *costs.shape[-2:])]
    everyone = set(range(costs.shape[-1]))
    return np.reshape([order + sorted(everyone.difference(order)) for order in orders], other.weights.shape)

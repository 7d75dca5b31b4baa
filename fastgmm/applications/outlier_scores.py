"""The outlier detector's score, and the threshold below which a given fraction of the rows falls."""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr, softmax

from ..core.backend import Backend
from ..core.covariance import Covariance, Full, Tied
from ..core.mixture import Components, Mixture, Reusable
from ..core.rows import DOUBLE, SINGLE, Rows
from ..core.scatter import FULL
from ..core.stats import Array
from ..data.dataset import Dataset
from ..estimators.attributes import attributes
from ..estimators.gaussian import GaussianMixture
from ..estimators.parameters import backend_of
from ..estimators.prepared import Kept, detached, fitted_state
from ..families.gaussian.attributes import log_of_weights
from ..fitting.sample import distances

GROSS, REWEIGHTINGS = 300, 20
"""A component at this squared distance counts half in the overall Gaussian. At most so many rounds settle that."""

WIDTH_COST = 2
"""What a component's log-weight loses if it is as wide as all the data. More would blunt the score in narrow ones."""

OVERFIT = 0.15
"""New rows may lie further out than the fitted ones by this part of the standard deviation of the squared distance."""

LOADINGS = np.append(0, np.geomspace(1e-6, 1e4, 400))
"""The multiples of a covariance's diagonal that may be added to it, to keep it from overfitting."""

PAIR_TIME = 100
"""The rough nanoseconds that a score takes for each pair of a row and a component."""

TIED = 1e-6
"""Scores that differ by less than this part of their size are tied: they may differ by rounding alone."""

HALF_BITS = 16
"""Half of the bits of a float32."""


def discounted_weights(model: GaussianMixture) -> Array:
    """Return the components' weights, each lowered as far as it is itself unusual in the data as a whole.

    Outliers attract components of their own: far ones if they are clumped, and wide ones if they are scattered. Both
    are measured by the Gaussian that has the mixture's mean and covariance. A weight is multiplied by that Gaussian's
    density at the component's mean, and falls exponentially with the mean ratio of the two's variances.

    Very far components count less in that Gaussian, as rows do in a fit of Student's t. Otherwise one gross error would
    stretch it, and hide every far group that lies in the same direction.
    """
    mixture = attributes(model).mixture()
    (K, d), shares = mixture.means.shape, mixture.weights
    for _ in range(REWEIGHTINGS):
        overall = mixture.covariance.overall(shares := shares / shares.sum(), mixture.means)
        squares = np.square(overall.standardise(0, mixture.means - shares @ mixture.means)).sum(1)
        before, shares = shares, mixture.weights / (1 + squares / GROSS)
        if np.allclose(shares / shares.sum(), before, rtol=1e-3, atol=0):
            break
    traces = [overall.traces_with(mixture.covariance.take(np.array([k])).values, d)[0] for k in range(K)]
    return softmax(log_of_weights(mixture.weights) - squares / 2 - WIDTH_COST * np.array(traces) / d)


def log_tail(squares: Array, freedom: Array) -> Array:
    """Return the logarithm of the chance that a chi-squared variable exceeds ``squares``.

    Its cube root is nearly normal (Wilson and Hilferty, 1931). Unlike the exact tail, that of the normal never
    underflows.
    """
    variance = 2 / (9 * freedom)
    return log_ndtr((1 - variance - np.cbrt(squares / freedom)) / np.sqrt(variance))


class Distances(NamedTuple):
    """Measures the Mahalanobis distances of rows from each component, and turns them into tail probabilities."""

    components: Components
    centred: Components  # the same, at the origin
    freedom: Array  # (K, d): each column's degrees of freedom
    factors: Array | float  # (K,): what the squared distances are multiplied by

    @classmethod
    def of(cls, means: Array, covariance: Covariance, added: Array, factors: Array | float = 1.0) -> Self:
        """Each column is a degree of freedom, but for the part of its variance that was ``added`` to its rows' own."""
        components = Reusable.of(distances(Mixture(np.ones(len(means)), means, covariance)))
        freedom = np.maximum(1 - covariance.precision_diagonals * added, 0)
        return cls(components, replace(components, means=np.zeros(means.shape)), freedom, factors)

    def log_tails(self, backend: Backend, rows: Rows) -> Array:
        """Return the logarithm of each row's tail probability in each component, on the columns that the row has."""
        halves = -backend.load(rows).evaluate(self.components, "joint", DOUBLE)
        if rows.unflagged().missing:
            # Each pattern of missing values has a normalising constant of its own, which is its density at the mean.
            is_missing = np.isnan(rows.X)
            at_mean = backend.load(Rows(np.where(is_missing, np.nan, 0.0), missing=True))
            halves += at_mean.evaluate(self.centred, "joint", DOUBLE)
            freedom = np.einsum("nd,kd->nk", ~is_missing, self.freedom)
        else:
            freedom = self.freedom.sum(1)
        return log_tail(np.maximum(2 * self.factors * halves, 0), np.maximum(freedom, 1))


def _least_loading(matrix: Array, n_rows: float) -> tuple[float, float]:
    """Return the first of the `LOADINGS` that keeps a covariance of ``n_rows`` within `OVERFIT`, and a factor.

    Loading leaves a part ``f`` of the squared distance along each axis. The distance then has the mean ``sum(f)`` and
    the variance ``2 sum(f^2)``, and is greater by ``sum(f)^2 / n_rows`` for a new row than for a fitted one. Times
    the factor, it is nearly chi-squared again (Satterthwaite, 1946).
    """
    deviations = np.sqrt(matrix.diagonal())
    spectrum = np.linalg.eigvalsh(matrix / np.outer(deviations, deviations)).clip(1e-300)
    parts = spectrum / (spectrum + LOADINGS[:, None])
    means, squares = parts.sum(1), np.square(parts).sum(1)
    first = np.count_nonzero((means**2 > OVERFIT * n_rows * np.sqrt(2 * squares))[:-1])
    return LOADINGS[first], means[first] / squares[first]


def _distances(model: GaussianMixture) -> list[Distances]:
    """Return the distances by which rows are scored. The one that makes a row the most unusual counts.

    A matrix that rests on few rows fits their accidents, so new rows lie further out than those that set the
    threshold. A larger diagonal mends that, but would hide rows that break a tight correlation. So the plain distance
    counts too, once it is discounted by the square of what a new row would gain.
    """
    view = attributes(model)
    means, covariance = view.gaussians()
    added, d = np.broadcast_to(np.maximum(model.reg_covar_, getattr(model, "blur_", 0)), means.shape), means.shape[1]
    counts = view.model.scatter.pool(model.n_samples_seen_ * view.weights(len(means)))
    if not covariance.scatter.matrices or d**2 <= OVERFIT * counts.min() * np.sqrt(2 * d):
        return [Distances.of(means, covariance, added)]
    loadings, factors = np.transpose([*map(_least_loading, covariance.values, np.broadcast_to(counts, len(means)))])
    extra, form = loadings[:, None] * covariance.variances, Tied if covariance.scatter.pooled else Full
    loaded = Distances.of(means, form(FULL.add_to_diagonal(covariance.values, extra)), added + extra, factors)
    discounts = np.square(1 - d / np.maximum(counts, d))
    return [
        loaded._replace(freedom=loaded.freedom * factors[:, None]),
        Distances.of(means, covariance, added, discounts),
    ]


_kept_distances = Kept(lambda model: detached(_distances(model)), fitted_state)


class OutlierScores:
    """Gives a row the logarithm of its tail probability in the components of a ``model``, averaged by ``weights``."""

    def __init__(self, model: GaussianMixture, weights: Array) -> None:
        self._backend, self._log_weights = backend_of(model), log_of_weights(weights)
        self._distances = _kept_distances(model)

    def _of_block(self, rows: Rows) -> Array:
        tails = reduce(np.minimum, [each.log_tails(self._backend, rows) for each in self._distances])
        return np.minimum(np.logaddexp.reduce(self._log_weights + tails, axis=1), 0)

    @np.errstate(over="ignore")
    def __call__(self, rows: Rows, dtype: np.dtype) -> Array:
        """Return the score of each row."""
        parts = rows.fold(lambda block, _: [self._of_block(block)], PAIR_TIME * len(self._log_weights))
        return np.concatenate(parts, dtype=dtype)


def _reaching(counts: Array, most: float) -> tuple[int, float]:
    """Return the highest bin that cannot be added to those above it within a total of ``most``, and what they leave."""
    totals = np.append(0, counts[::-1].cumsum())
    n_above = min(int(totals.searchsorted(most, "right")) - 1, len(counts) - 1 - int(counts.nonzero()[0][0]))
    return len(counts) - 1 - n_above, most - totals[n_above]


def threshold(data: Dataset, scores: OutlierScores, fraction: float, one_row: float) -> float:
    """Return the highest score below which no more than a ``fraction`` of the rows falls, by weight.

    That could be no row at all, if there are few, or if the very lowest scores tie as a stuck sensor's do. The lowest
    then fall below it if that comes no further from the ``fraction``, or if they weigh no more than ``one_row``.

    This takes two passes in flat memory. The bits of a positive float sort as it does, so one histogram finds the upper
    half of the answer's bits, and a second finds the lower half.
    """

    def as_bits(rows: Rows) -> Rows:
        return Rows(np.abs(scores(rows, SINGLE)).view(np.uint32)[:, None], rows.weights)

    def upper_halves(rows: Rows) -> Array:
        return np.bincount(rows.X[:, 0] >> HALF_BITS, rows.weights, 2**HALF_BITS)

    def lower_halves(rows: Rows) -> Array:
        inside = rows.take(np.flatnonzero(rows.X[:, 0] >> HALF_BITS == upper))
        return np.bincount(inside.X[:, 0] % 2**HALF_BITS, inside.weights, 2**HALF_BITS)

    bits = data.changed(as_bits)  # rows in memory are scored only once
    counts = bits.fold(upper_halves)
    upper, left = _reaching(counts, most := fraction * counts.sum() * (1 + 1e-12))
    lower, left = _reaching(counts := bits.fold(lower_halves), left)
    is_included = left == most and counts[lower] <= max(2 * most, one_row)
    return -float(np.uint32(upper << HALF_BITS | lower).view(SINGLE)) * (1 - TIED if is_included else 1 + TIED)

"""The density of the noise, estimated from the rows that it holds.

A background that does not fill the box around the rows is denser than the box, and a wide Gaussian would take it from
the noise. So the noise gets the mean log-density that the best elliptical distribution would give its rows, if that is
more than the box's. It then earns what a true model of the background would, and likelihoods stay comparable. The shape
is kept this simple because a more flexible one would also take credit for any cluster that is still in the noise. For
the same reason it has correlations only if the Gaussians may have them.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ...core.mixture import Mixture, Noise
from ...core.rows import DOUBLE
from ...core.stats import Array
from ...fitting.sample import Sample

POWERS = 2.0 ** np.arange(1, 6)
"""The shapes ``exp(-radius ** power)``: from the Gaussian to an evenly filled ellipsoid. Each doubles the last."""


def with_density(bounds: Array, log_density: float) -> Array:
    """Return a box, scaled about its centre to have this density."""
    box = Noise(1.0, bounds)
    stretch = np.exp((box.log_density - log_density) / bounds.shape[1])
    return bounds if stretch == 1 else box.at(0.5 + stretch * np.array([[-0.5], [0.5]]))


def _log_volumes(sample: Sample, widths: Array) -> Array:
    """Return the log-volume of a box in the columns that each row has. If none is missing, that is one number."""
    logs = np.log(widths)
    return np.where(np.isnan(sample.rows.X), 0, logs).sum(1) if sample.rows.missing else logs.sum()


def noise_chances(sample: Sample, mixture: Mixture) -> Array:
    """Return the chance that each row is noise, but for rounding. A labelled row never is."""
    assert mixture.noise is not None
    scores = sample.resident.evaluate(mixture.components(), "score", DOUBLE)
    logs = mixture.noise.log_weight - _log_volumes(sample, mixture.noise.widths) - scores
    return np.exp(logs if sample.rows.labels is None else np.where(sample.rows.labels < 0, logs, -np.inf))


class _InBox(NamedTuple):
    """Where the rows of a sample lie in a box."""

    is_outlier: Array  # (n,): whether a row lies beyond it
    inside: Array  # the positions of the other rows, but for those with a missing value
    varies: Array  # (d,): whether a column has more than one value. The shape has no say in one that has not
    points: Array  # (columns that vary, n): the rows, as fractions of each side

    @classmethod
    def of(cls, X: Array, box: Noise) -> _InBox:
        """Place the rows ``X``."""
        (low, high), varies = box.bounds, np.fmax.reduce(X) > np.fmin.reduce(X)
        inside = np.flatnonzero(((low <= X) & (high >= X)).all(1))
        with np.errstate(over="ignore"):
            points = np.ascontiguousarray(((X - low) / box.widths).T[varies])
        return cls(((low > X) | (high < X)).any(1), inside, varies, points)


def _log_densities(points: Array, weights: Array, narrowest: Array, ridge: Array, correlated: bool) -> Array:
    """Return the log-density of each of some ``points`` (d, n) under the shape in `POWERS` that fits them best.

    The points are blurred by the ``ridge``, and as far as is needed for no variance to be below the ``narrowest``.
    Unless ``correlated``, the shape lies along the axes.
    """
    d, shares = len(points), weights / weights.sum()
    offsets = points - (points @ shares)[:, None]
    covariance = (offsets * shares) @ offsets.T
    covariance = covariance if correlated else np.diag(covariance.diagonal())
    blur = np.maximum(narrowest - covariance.diagonal(), ridge + 1e-12)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(blur)))
    white = whitening @ offsets
    raised = np.empty((len(POWERS), len(shares)))  # each radius to each power
    raised[0] = np.einsum("jn,jn->n", white, white) + np.square(whitening).sum(0) @ blur
    for lower, higher in pairwise(raised):
        np.square(lower, out=higher)
    scales = POWERS / d * (raised @ shares)
    radial = gammaln(1 + d / POWERS) + d / POWERS * np.log(scales)
    best, unit_ball = (radial + d / POWERS).argmin(), d / 2 * np.log(np.pi) - gammaln(1 + d / 2)
    return np.log(whitening.diagonal()).sum() - unit_ball - radial[best] - raised[best] / scales[best]


def levelled(
    mixture: Mixture, sample: Sample, bounds: Array, ridge: Array, usual: float = -np.inf
) -> tuple[Mixture, float]:
    """Return a mixture whose noise is as dense as its rows show, and the mean log-likelihood that this truly gains.

    The log-density is the nearest to the ``usual`` one that the rows allow, and never below that of the ``bounds``. The
    gain is that of the shape itself. A flat density as high would earn more, by taking the tails of every Gaussian.
    """
    assert mixture.noise is not None
    X, box = sample.rows.X, Noise(1.0, bounds)
    is_outlier, inside, varies, points = sample.remembered((_InBox, bounds.tobytes()), lambda: _InBox.of(X, box))
    chances, weights = noise_chances(sample, mixture).clip(max=1), sample.weights
    masses, d = weights * chances, len(points)
    own = inside[masses[inside] > weights[inside] / len(X)]  # the others add up to less than a row
    shares = masses[own] / sample.weight
    n_rows = shares.sum() ** 2 / (shares @ weights[own] / sample.weight) if len(own) else 0.0  # as Kish counts them
    correlated = mixture.covariance.scatter.matrices

    def shaped(rows: Array, weights: Array) -> tuple[float, Array]:
        """Return the mean log-density of some ``rows`` under their best shape, and how far each is above that."""
        units = np.square(box.widths)
        # In a column that says nothing of the groups, chance alone makes the noise a little narrower than they are.
        narrowest, added = (mixture.covariance.variances.min(0) / 2 / units)[varies], (ridge / units)[varies]
        logs = _log_densities(points.take(rows, 1), weights[rows], narrowest, added, correlated)
        mean = float(np.average(logs, weights=weights[rows]))
        return box.log_density + mean, logs - mean

    excess = np.zeros(len(X))
    if n_rows <= d + 2 or not d:
        level = usual
    elif (found := shaped(own, masses))[0] <= box.log_density:
        level = found[0]
    else:
        estimate, excess[own] = found
        estimate = min(estimate, shaped(inside, weights)[0])  # a background is no tighter than the whole
        # The shape pays for its parameters as in the BIC, so a few rows keep the box, and a cluster keeps its Gaussian.
        margin = (d * (d + 3) / 4 if correlated else d) * np.log(n_rows) / (n_rows - d - 2)
        level = min(max(usual, estimate - margin), estimate + margin)
    noise = Noise(mixture.noise.weight, with_density(bounds, max(level, box.log_density)))
    to_box, to_noise = (_log_volumes(sample, mixture.noise.widths / each.widths) for each in (box, noise))
    log_ratios = np.where(is_outlier, to_box, to_noise) + excess * (level > box.log_density)
    # Gross outliers lie beyond any shape, so they must not reward a noise that is denser or heavier than they need.
    log_ratios[is_outlier] += np.log(np.average(is_outlier, weights=weights) or 1) - mixture.noise.log_weight
    with np.errstate(divide="ignore"):
        gains = weights @ np.logaddexp(np.log1p(-chances), np.log(chances) + log_ratios)
    return replace(mixture, noise=noise), float(gains / (sample.weight or 1))

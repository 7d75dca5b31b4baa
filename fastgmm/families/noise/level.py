"""The density of the noise, estimated from the rows that it holds.

A background that does not fill the box around the rows is denser than the box, and a wide Gaussian would take it from
the noise. So the noise gets the mean log-density that the best elliptical distribution would give its rows, if that is
more than the box's. It then earns what a true model of the background would, and likelihoods stay comparable. The shape
is kept this simple because a more flexible one would also take credit for any cluster that is still in the noise. For
the same reason it has correlations only if the Gaussians may have them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from ...core.mixture import Mixture, Noise
from ...core.rows import DOUBLE
from ...core.stats import Array
from ...fitting.sample import Sample

POWERS = 2.0 ** np.arange(1, 6)
"""The shapes ``exp(-radius ** power)``: from the Gaussian to an evenly filled ellipsoid."""


def with_density(bounds: Array, log_density: float) -> Array:
    """Return a box, scaled about its centre to have this density."""
    box = Noise(1.0, bounds)
    stretch = np.exp((box.log_density - log_density) / bounds.shape[1])
    return bounds if stretch == 1 else box.at(0.5 + stretch * np.array([[-0.5], [0.5]]))


def noise_chances(sample: Sample, mixture: Mixture) -> Array:
    """Return the chance that each row is noise, but for rounding. A labelled row never is."""
    assert mixture.noise is not None
    scores = sample.resident.evaluate(mixture.components(), "score", DOUBLE)
    logs = mixture.noise.log_weight - ~np.isnan(sample.rows.X) @ np.log(mixture.noise.widths) - scores
    return np.exp(logs if sample.rows.labels is None else np.where(sample.rows.labels < 0, logs, -np.inf))


def _log_densities(points: Array, weights: Array, narrowest: Array, ridge: Array, correlated: bool) -> Array:
    """Return the log-density of each of some ``points`` (n, d) under the shape in `POWERS` that fits them best.

    The points are blurred by the ``ridge``, and as far as is needed for no variance to be below the ``narrowest``.
    Unless ``correlated``, the shape lies along the axes.
    """
    d, shares = points.shape[1], weights / weights.sum()
    offsets = points - shares @ points
    covariance = (offsets.T * shares) @ offsets
    covariance = covariance if correlated else np.diag(covariance.diagonal())
    blur = np.maximum(narrowest - covariance.diagonal(), ridge + 1e-12)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(blur)))
    white = offsets @ whitening.T
    squares = np.vecdot(white, white) + np.square(whitening).sum(0) @ blur
    raised = np.exp(np.outer(POWERS / 2, np.log(squares)))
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
    d = np.count_nonzero(varies := sample.varying_columns)  # the shape has no say in a constant column
    chances, weights = noise_chances(sample, mixture).clip(max=1), sample.weights
    masses = weights * chances
    inside = np.flatnonzero(((bounds[0] <= X) & (bounds[1] >= X)).all(1))  # no gross outlier, and no missing value
    own = inside[masses[inside] > weights[inside] / len(X)]  # the others add up to less than a row
    shares = masses[own] / sample.weight
    n_rows = shares.sum() ** 2 / (shares @ weights[own] / sample.weight) if len(own) else 0.0  # as Kish counts them
    correlated = mixture.covariance.scatter.matrices

    def shaped(rows: Array, weights: Array) -> tuple[float, Array]:
        """Return the mean log-density of some ``rows`` under their best shape, and how far each is above that."""
        units = np.square(box.widths)
        narrowest = mixture.covariance.variances.min(0) / units
        points = ((X[rows] - bounds[0]) / box.widths)[:, varies]
        logs = _log_densities(points, weights[rows], narrowest[varies], (ridge / units)[varies], correlated)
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
    is_outlier = ((bounds[0] > X) | (bounds[1] < X)).any(1)
    widths = np.where(is_outlier[:, None], box.widths, noise.widths)
    log_ratios = np.vecdot(~np.isnan(X), np.log(mixture.noise.widths / widths)) + excess * (level > box.log_density)
    # Gross outliers lie beyond any shape, so they must not reward a noise that is denser or heavier than they need.
    log_ratios[is_outlier] += np.log(np.average(is_outlier, weights=weights) or 1) - mixture.noise.log_weight
    with np.errstate(divide="ignore"):
        gains = weights @ np.logaddexp(np.log1p(-chances), np.log(chances) + log_ratios)
    return replace(mixture, noise=noise), float(gains / (sample.weight or 1))

"""Find the best way to cut each of many groups of rows in two.

A group's rows are projected onto a few telling directions, and cut where the halves differ most. The misfit is the
classification likelihood that the best cut gains, beyond what it would gain on a true Gaussian.

The ``G`` groups are padded to ``m`` rows with rows of no weight, and rows run along the last axis: data are (G, d, m),
and ``weights``, which add up to 1 in each group, are (G, 1, m).
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...core.arithmetic import split_entropy
from ...core.device import host_values
from ...core.rows import DOUBLE, SINGLE
from ...core.stats import Array

BINS, BINS_PER_DEVIATION = 48, 6
"""The histogram of a projection, on which its threshold is found."""

RADIAL_GAIN = -0.36
"""The gain for each row when a true Gaussian is cut into its core and its tails. It hardly depends on the dimension."""

JITTER = 0.02
"""Noise on each gain, so that later rounds try other cuts."""

MOST_CUTS = 5
"""Those along four directions, and the one between core and tails."""

NOISE_ROWS = 1024
"""Rows in the table of normal numbers that spread tied values."""

POWER_STEPS = 3
"""Steps of the power method, from a random direction towards the longest axis."""

MOST_FOR_KURTOSIS = 64
"""With more columns than this, the direction of least kurtosis takes too long to find."""

SQUARINGS = 20
"""A matrix that is squared so many times keeps only its first eigenvector, unless the second is all but as good."""

LONG_ROW = 32
"""Rows of this many columns are not transposed in memory, and stay float32 if they are."""


class Groups(NamedTuple):
    """What is known of each group's component, along a first axis."""

    means: Array
    factors: Array  # of the precisions: (G, d, d), or (G, d) if they are diagonal
    units: Array  # (G, d): the deviations of a typical component of the mixture
    blurs: Array  # (G, d): deviations that the covariance has and the rows do not; zeros if those are negligible
    least: Array  # the part of the weight that each half must have
    own_volumes: Array  # whether the halves may differ in volume
    draws: Array  # (G, d + MOST_CUTS): standard normal numbers


Convert = Callable[[Array], Any]

Projector = Callable[[Array, Array, Array, Groups, bool], tuple[Array, Array]]
"""The part of a cut that reads every column, which a backend may do on its device.

It takes rows (n, d), the members of each group (G, m), their weights, the groups, and whether the halves may have
matrices of their own. It whitens the members, and returns their projections (G, c, m) and squared radii (G, 1, m).
"""


def _mean(values: Array, weights: Array) -> Array:
    """Return the mean of ``values`` (G, c, m) over each group's rows."""
    return np.einsum("gct,gt->gc", values, weights[:, 0])


@lru_cache(maxsize=8)
def noise_table(n_features: int) -> Array:
    """Return standard normal numbers, (d, `NOISE_ROWS`)."""
    return np.random.default_rng(0).standard_normal((NOISE_ROWS, n_features)).T.copy()


def _least_eigenvectors(moments: Array, random: Array) -> Array:
    """Return the part of each ``random`` row (G, 1, d) that lies along its matrix's last eigenvector, in any scale."""
    power = np.eye(moments.shape[1]) - moments / np.trace(moments, 0, 1, 2)[:, None, None]
    for _ in range(SQUARINGS):
        power = power @ power
        power /= np.trace(power, 0, 1, 2)[:, None, None]
    return random @ power


def _directions(Z: Any, pooled: Any, weights: Any, radii: Any, groups: Groups, xp: Any, convert: Convert) -> Any:
    """Return unit directions (G, c, d) in which the whitened rows ``Z``, of squared ``radii``, may hold two groups.

    ``pooled`` are the same rows in the units of a typical component.
    """
    d, tiny = Z.shape[1], xp.finfo(Z.dtype).tiny
    axis = random = convert(groups.draws[:, None, :d])
    for _ in range(POWER_STEPS):
        axis = (weights * (axis @ pooled)) @ pooled.mT
        axis /= xp.amax(abs(axis), 2, keepdims=True) + tiny
    radii = weights * radii
    longest, skew = (weights * (axis @ pooled)) @ Z.mT, radii @ Z.mT
    found = [longest, skew, random]
    if groups.factors.ndim == 2:
        squares = Z * Z
        variances = squares @ weights.mT
        kurtoses = (xp.square(squares, out=squares) @ weights.mT) / (variances**2 + tiny)
        found.append(xp.arange(d, device=Z.device) == kurtoses.argmin(1, keepdims=True))
    elif d <= MOST_FOR_KURTOSIS:  # two groups of like size give the least kurtosis (Peña, Prieto and Viladomat, 2010)
        moments = (Z * radii) @ Z.mT
        moments = (moments if xp is np else host_values(moments)).astype(DOUBLE)
        found.append(convert(_least_eigenvectors(moments, groups.draws[:, None, :d])))
    directions = xp.concatenate(found, 1)
    return directions / (xp.sqrt(xp.square(directions).sum(2, keepdims=True)) + tiny)


def project(
    residuals: Any, weights: Array, groups: Groups, own_matrices: bool, xp: Any, convert: Convert
) -> tuple[Any, Any]:
    """Return what a `Projector` does, from the rows less their components' means. It overwrites those ``residuals``.

    They are arrays of the module ``xp``, NumPy or PyTorch, and ``convert`` makes others of their kind and type.
    """
    (_, d, m), shares, factors = residuals.shape, convert(weights), convert(groups.factors)
    if groups.blurs.any():  # or else a flag or a constant would look like the best direction to cut
        noise = convert(noise_table(d))[:, np.arange(m) % NOISE_ROWS]  # drawing it all would take too long
        residuals += convert(groups.blurs)[..., None] * noise
    residuals -= residuals @ shares.mT  # the search for a threshold takes the mean to be zero, with the noise in it
    pooled = Z = factors.mT @ residuals if factors.ndim == 3 else factors[..., None] * residuals
    if own_matrices:
        pooled = xp.multiply(residuals, convert(1 / groups.units[..., None]), out=residuals)
    radii = xp.einsum("gjt,gjt->gt", Z, Z)[:, None]
    if d == 1:
        return Z, radii
    return _directions(Z, pooled, shares, radii, groups, xp, convert) @ Z, radii


@np.errstate(all="ignore")
def project_on_host(X: Array, weights: Array, groups: Groups, own_matrices: bool) -> tuple[Array, Array]:
    """Return what a `Projector` does, from the groups' rows."""
    is_long = X.shape[1] >= LONG_ROW
    real = SINGLE if X.dtype == SINGLE and is_long else DOUBLE
    residuals = np.subtract(X, groups.means[..., None], order="K" if is_long else "C", dtype=real)
    projections, radii = project(residuals, weights, groups, own_matrices, np, partial(np.asarray, dtype=real))
    return projections.astype(DOUBLE, copy=False), radii.astype(DOUBLE, copy=False)


def _best_thresholds(scores: Array, weights: Array, least: Array) -> tuple[Array, Array, Array]:
    """Cut standard ``scores`` (G, c, m) where the variance between the halves is greatest (Otsu, 1979).

    Both halves keep the ``least`` weight. Returns which rows lie beyond each cut, their weight, and that variance.
    """
    shape = (*scores.shape[:2], BINS)
    firsts = np.arange(0, size := math.prod(shape), BINS).reshape(*shape[:2], 1)
    bins = (scores * BINS_PER_DEVIATION + BINS / 2).clip(0, BINS - 1).astype(np.intp) + firsts
    below = np.bincount(bins.ravel(), weights.repeat(shape[1], 1).ravel(), size).reshape(shape).cumsum(2)
    sums = np.bincount(bins.ravel(), (scores * weights).ravel(), size).reshape(shape).cumsum(2)
    beyond = 1 - below
    between = np.where(np.minimum(below, beyond) >= least[:, None, None], sums**2 / (below * beyond), 0)
    best = firsts[..., 0] + between.argmax(2)
    return bins > best[..., None], beyond.take(best), between.take(best)


def _core_and_tails(radii: Array, weights: Array, total: Array, least: Array, d: int) -> tuple[Array, Array]:
    """Return which rows lie further out than is usual, and the misfit that parting them from the rest shows."""
    outer = radii > total[..., None]
    tail_weights = weights * outer
    fraction, in_tails = tail_weights.sum(2), _mean(radii, tail_weights) / total
    logs = fraction * np.log(in_tails / fraction) + (1 - fraction) * np.log((1.001 - in_tails) / (1 - fraction))
    allowed = np.minimum(fraction, 1 - fraction) >= least[:, None]
    return outer, np.where(allowed, -d / 2 * logs - split_entropy(fraction) - RADIAL_GAIN, -np.inf)


@np.errstate(all="ignore")
def bisect(projections: Array, radii: Array, weights: Array, groups: Groups, own_matrices: bool) -> tuple[Array, Array]:
    """Return which rows lie beyond each group's best cut (G, m), and its misfit for one row: -inf if there is none."""
    d = groups.means.shape[1]
    variances, total = _mean(projections * projections, weights), _mean(radii, weights)
    scores = projections * (1 / (np.sqrt(variances) + 1e-300))[..., None]
    sides, fractions, between = _best_thresholds(scores, weights, groups.least)

    narrowed, explained = (1, between) if own_matrices else (d, between * variances / total)  # directions that narrow
    gains = narrowed / 2 * (math.log1p(-2 / math.pi / narrowed) - np.log1p(-np.minimum(explained, 0.999)))
    gains = np.where(between > 0, gains + math.log(2) - split_entropy(fractions), -np.inf)
    if groups.own_volumes.any():
        outer, gain = _core_and_tails(radii, weights, total, np.where(groups.own_volumes, groups.least, 1), d)
        sides, gains = np.concatenate([sides, outer], 1), np.concatenate([gains, gain], 1)
    gains = np.where(np.isfinite(gains), gains + JITTER * groups.draws[:, d : d + gains.shape[1]], -np.inf)
    best = np.arange(len(gains)), gains.argmax(1)
    return sides[best], gains[best]

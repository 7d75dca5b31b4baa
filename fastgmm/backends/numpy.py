"""The reference backend: the textbook formulas in float64 NumPy, sharing no arithmetic with the kernels.

See `fastgmm.backends.host.routines.Routines` for what each function promises.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np

from ..core.algebra import Algebra
from ..core.backend import FLOOR, Output
from ..core.covariance import Full
from ..core.low_rank import LowRank, Sketch, Sketched, Tempered
from ..core.mixture import LOG_2PI, NOISE, Components, Noise
from ..core.rows import Rows, raise_overflow
from ..core.scatter import DIAG, FULL, Scatter
from ..core.stats import Array, ClusterStats, Summary
from .host.loaded import HostBackend


def _cost(rows: Rows, n_components: int) -> float:
    """Nanoseconds for a row. Temporary arrays take most of them, whatever the form of the covariances."""
    return 20.0 * n_components * rows.n_features


def _values(block: Rows) -> Array:
    block.check_finite()
    return block.X.astype(np.float64)


def _weights(block: Rows) -> Array:
    return np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)


def _moments(X: Array, r: Array, fallback: Array, scatter: Scatter) -> tuple[float, Array, Array, Array]:
    """One cluster's count, mean, rounding left in that mean, and scatter about it, by two sweeps."""
    count, X, r = r.sum(), X[r > 0], r[r > 0]
    mean = X[r.argmax()] + (r / count) @ (X - X[r.argmax()]) if count > 0 else fallback
    deviations = X - mean
    weighted = r[:, None] * deviations
    squares = weighted.T @ deviations if scatter.matrices else (weighted * deviations).sum(0)
    return count, mean, weighted.sum(0), (squares + squares.T) / 2


def _collect(clusters: list[tuple[float, Array, Array, Array]], form: Scatter) -> ClusterStats:
    counts, anchors, firsts, squares = map(np.array, zip(*clusters, strict=True))
    if not np.isfinite(squares).all():
        raise_overflow()
    return ClusterStats(np.arange(len(counts)), counts, anchors, firsts, squares, form)


@np.errstate(all="ignore")
def _stats(X: Array, resp: Array, fallbacks: Array, scatter: Scatter) -> ClusterStats:
    clusters = [_moments(X, r, mean, scatter) for r, mean in zip(resp.T, fallbacks, strict=True)]
    return _collect(clusters, FULL if scatter.matrices else DIAG).reduced(scatter)


def _patterns(X: Array) -> list[tuple[Array, Array]]:
    """Each distinct set of observed columns, as a mask, with the mask of the rows that have it."""
    observed = ~np.isnan(X)
    patterns, which = np.unique(observed, axis=0, return_inverse=True)
    return [(pattern, which.ravel() == i) for i, pattern in enumerate(patterns)]


def _covariances(components: Components) -> Array:
    covariance = components.covariance
    roots = np.linalg.inv(covariance.as_matrices(covariance.factors, *components.means.shape))
    return roots.swapaxes(1, 2) @ roots


def _low_rank_densities(X: Array, means: Array, covariance: LowRank) -> Array:
    """``log N(x; mean_k, covariance_k)``, from the latent factors that explain each white deviation best."""
    (K, q, d), U = covariance.loadings.shape, covariance.whitening
    densities = np.empty((len(X), K))
    for k, volume in enumerate(covariance.volumes):
        white, V = (X - means[k]) @ U, covariance.loadings[k] @ U
        M = volume * np.eye(q) + V @ V.T
        z = np.linalg.solve(M, V @ white.T).T
        distances = ((white - z @ V) ** 2).sum(1) / volume + (z**2).sum(1)
        log_determinant = (d - q) * np.log(volume) + np.linalg.slogdet(M)[1] - 2 * np.log(U.diagonal()).sum()
        densities[:, k] = -(d * LOG_2PI + log_determinant + distances) / 2
    return densities


@np.errstate(all="ignore")
def _sketched_stats(X: Array, resp: Array, fallbacks: Array, sketch: Sketch) -> ClusterStats:
    """The statistics of each cluster about its mean, with the parts of its white scatter that a sketch keeps."""
    counts, means, firsts, _ = map(
        np.array, zip(*map(_moments, repeat(X), resp.T, fallbacks, repeat(DIAG)), strict=True)
    )
    (K, _, d), frame = sketch.axes.shape, sketch.covariance
    pooled, products, traces = np.zeros((d, d)), np.empty(sketch.axes.shape), np.empty(K)
    for k, r in enumerate(resp.T):
        white = (X[r > 0] - means[k]) @ frame.whitening
        scatter = (r[r > 0, None] * white).T @ white
        pooled, products[k], traces[k] = pooled + scatter / frame.volumes[k], sketch.axes[k] @ scatter, scatter.trace()
    return ClusterStats(np.arange(K), counts, means, firsts, Sketched(pooled, products, traces).flat(), sketch)


@np.errstate(all="ignore")
def _log_joint(X: Array, components: Components) -> Array:
    """``log w_k + log N(x; mean_k, covariance_k)`` on each row's observed columns."""
    joint = np.empty((len(X), len(components.means)))
    if np.isnan(X).any():
        covariances = _covariances(components)
        for o, members in _patterns(X):
            factors = np.linalg.inv(np.linalg.cholesky(covariances[:, o][:, :, o]).swapaxes(1, 2))
            marginal = Components(components.log_weights, components.means[:, o], Full(factors=factors))
            joint[members] = _log_joint(X[members][:, o], marginal)
        return joint
    if isinstance(components.covariance, LowRank):
        return components.log_weights + _low_rank_densities(X, components.means, components.covariance)
    factors, correlated = components.covariance.factors, components.covariance.scatter.matrices
    for k, mean in enumerate(components.means):
        factor = factors[k % len(factors)]
        white = (X - mean) @ factor if correlated else (X - mean) * factor
        scales = np.diag(factor) if correlated else np.broadcast_to(factor, mean.shape)
        at_mean = components.log_weights[k] - len(mean) * LOG_2PI / 2 + np.log(scales).sum()
        joint[:, k] = at_mean - (white**2).sum(1) / 2
    return joint


@np.errstate(all="ignore")
def _deconvolved(X: Array, errors: Array, mean: Array, covariance: Array) -> tuple[Array, Array, Array]:
    """Under one Gaussian: the log-density of each row as measured, and the mean and covariance of its true values."""
    (n, d), errors = X.shape, errors.astype(np.float64)
    densities, means, covariances = np.empty(n), np.empty((n, d)), np.empty((n, d, d))
    for o, members in _patterns(X):
        own = errors[members][:, o]
        total = covariance[np.ix_(o, o)] + (own[:, :, o] if own.ndim == 3 else own[:, :, None] * np.eye(o.sum()))
        deviations = X[np.ix_(members, o)] - mean[o]
        pulls = np.linalg.solve(total, deviations[:, :, None])[:, :, 0]
        densities[members] = -(o.sum() * LOG_2PI + np.linalg.slogdet(total)[1] + (deviations * pulls).sum(1)) / 2
        means[members] = mean + pulls @ covariance[o]
        covariances[members] = covariance - covariance[:, o] @ np.linalg.solve(total, covariance[None, o])
    return densities, means, covariances


def _deconvolved_stats(X: Array, errors: Array, resp: Array, components: Components, scatter: Scatter) -> ClusterStats:
    """The expected statistics of the true values (Bovy, Hogg and Roweis, 2011)."""
    clusters = []
    for r, mean, covariance in zip(resp.T, components.means, _covariances(components), strict=True):
        _, means, covariances = _deconvolved(X, errors, mean, covariance)
        count, centre, rounding, squares = _moments(means, r, mean, FULL)
        uncertainty = np.tensordot(r, covariances, 1)
        clusters.append((count, centre, rounding, squares + (uncertainty + uncertainty.T) / 2))
    return _collect(clusters, FULL).reduced(scatter)


def _block_joint(X: Array, errors: Array | None, components: Components) -> Array:
    """``log p(x, k)`` of rows with any measurement errors, and with a last column for any noise."""
    if errors is None:
        return _with_noise(_log_joint(X, components), X, components.noise)
    gaussians = zip(components.means, _covariances(components), strict=True)
    densities = np.column_stack([_deconvolved(X, errors, *gaussian)[0] for gaussian in gaussians])
    return _with_noise(densities + components.log_weights, X, components.noise)


def _with_noise(joint: Array, X: Array, noise: Noise | None) -> Array:
    """Add a column for any noise: its weight, over the volume of its box in each row's observed columns."""
    if noise is None:
        return joint
    return np.column_stack([joint, noise.log_weight - ~np.isnan(X) @ np.log(noise.widths)])


@np.errstate(all="ignore")
def _posterior(joint: Array) -> tuple[Array, Array]:
    """Bayes' rule: the responsibilities, and ``log p(x)``."""
    top = joint.max(1, keepdims=True)
    odds = np.exp(joint - top)
    return odds / odds.sum(1, keepdims=True), np.where(np.isfinite(top[:, 0]), top[:, 0] + np.log(odds.sum(1)), -np.inf)


def _expected_stats(X: Array, resp: Array, components: Components, scatter: Scatter) -> ClusterStats:
    """Fill each gap with its conditional mean under each component, and add the conditional covariance."""
    clusters, patterns = [], _patterns(X)
    for r, mean, covariance in zip(resp.T, components.means, _covariances(components), strict=True):
        filled, uncertainty = X.copy(), np.zeros_like(covariance)
        for o, members in patterns:
            m = ~o
            slopes = np.linalg.solve(covariance[np.ix_(o, o)], covariance[np.ix_(o, m)])
            filled[np.ix_(members, m)] = mean[m] + (X[np.ix_(members, o)] - mean[o]) @ slopes
            residual = covariance[np.ix_(m, m)] - covariance[np.ix_(m, o)] @ slopes
            uncertainty[np.ix_(m, m)] += r[members].sum() * residual
        count, centre, rounding, squares = _moments(filled, r, mean, FULL)
        clusters.append((count, centre, rounding, squares + uncertainty))
    return _collect(clusters, FULL).reduced(scatter)


def labelled(rows: Rows, classes: range, scatter: Scatter, near: Array | None = None) -> ClusterStats:
    """Statistics from hard labels."""
    fallbacks = np.zeros((len(classes), rows.n_features))

    def task(block: Rows, _: slice) -> ClusterStats:
        assert block.labels is not None
        block = block.take(np.flatnonzero((block.labels >= classes.start) & (block.labels < classes.stop)))
        assert block.labels is not None
        resp = (block.labels[:, None] == np.array(classes)) * _weights(block)[:, None]
        return _stats(_values(block) if len(block) else block.X.astype(float), resp, fallbacks, scatter)

    return rows.fold(task, _cost(rows, len(classes)))


def weighted(rows: Rows, resp: Array, scatter: Scatter) -> ClusterStats:
    """Statistics from responsibilities."""
    fallbacks = np.zeros((resp.shape[1], rows.n_features))
    return rows.fold(
        lambda block, span: _stats(_values(block), resp[span] * _weights(block)[:, None], fallbacks, scatter),
        _cost(rows, resp.shape[1]),
    )


def expectation(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
) -> Summary:
    """The E-step and its statistics."""

    def task(block: Rows, _: slice) -> Summary:
        X, weights = _values(block), _weights(block)
        joint = _block_joint(X, block.errors, components)
        chosen = joint.argmax(1) if hard else np.full(len(X), -1)
        if block.labels is not None:
            chosen = np.where(block.labels >= 0, block.labels, chosen)
        joint[(chosen[:, None] >= 0) & (chosen[:, None] != np.arange(joint.shape[1]))] = -np.inf
        if isinstance(components, Tempered):
            joint /= components.temperature
            joint[joint - joint.max(1, keepdims=True) <= components.floor] = -np.inf
        resp, score = _posterior(joint)
        if not np.isfinite(score).all():
            raise_overflow()
        entropy = -(resp * np.log(np.where(resp > 0, resp, 1))).sum(1)
        resp *= weights[:, None] * (joint - joint.max(1, keepdims=True) > FLOOR)
        stats, (resp, noise) = None, np.hsplit(resp, [len(components.means)])
        if isinstance(scatter, Sketch):
            stats = _sketched_stats(X, resp, components.means, scatter)
        elif scatter and block.errors is not None:
            stats = _deconvolved_stats(X, block.errors, resp, components, scatter)
        elif scatter and np.isnan(X).any():
            stats = _expected_stats(X, resp, components, scatter)
        elif scatter:
            stats = _stats(X, resp, components.means, scatter)
        return Summary(weights.sum(), weights @ score, weights @ entropy, stats and replace(stats, noise=noise.sum()))

    return rows.fold(task, _cost(rows, len(components.means)))


def grouped(rows: Rows, sizes: Array, components: Components, scatter: Scatter) -> list[ClusterStats]:
    """Statistics of each group."""
    groups = (rows.take(slice(end - size, end)) for size, end in zip(sizes, sizes.cumsum(), strict=True))
    return [stats for group in groups if (stats := expectation(group, components, scatter).stats)]


def evaluate(rows: Rows, components: Components, output: Output, dtype: np.dtype, n_top: int = 0) -> Array:
    """Densities, responsibilities, scores or labels."""

    @np.errstate(over="ignore")
    def task(block: Rows, _: slice) -> list[Array]:
        joint = _block_joint(_values(block), block.errors, components)
        numbers = np.append(np.arange(len(components.means)), NOISE)
        resp, score = _posterior(joint)
        if output not in ("joint", "score") and not np.isfinite(score).all():
            raise_overflow()
        if output == "imputed":
            X, exact = _values(block), np.zeros(block.X.shape)
            gaussians = zip(resp.T, components.means, _covariances(components), strict=False)
            expected = sum(r[:, None] * _deconvolved(X, exact, mean, matrix)[1] for r, mean, matrix in gaussians)
            return [np.where(np.isnan(X), expected, X).astype(dtype)]
        if output == "label":
            return [numbers[joint.argmax(1)]]
        if output == "best":
            return [np.column_stack([numbers[joint.argmax(1)], score]).astype(dtype)]
        if output == "top":
            order = np.argsort(-joint, axis=1, kind="stable")[:, :n_top]
            return [np.stack([numbers[order], np.take_along_axis(resp, order, 1)], 1).astype(dtype)]
        return [{"joint": joint, "proba": resp, "score": score}[output].astype(dtype)]

    return np.concatenate(rows.fold(task, _cost(rows, len(components.means))))


def _squared_distances(block: Rows, centres: Array) -> Array:
    X = _values(block)
    return np.column_stack([((X - centre) ** 2).sum(1) for centre in centres])


def distinct(rows: Rows) -> tuple[Array, Array, Array]:
    """Equal rows, found by sorting."""
    _, first, inverse = np.unique(rows.bits(), axis=0, return_index=True, return_inverse=True)
    first, inverse = np.unique(first[inverse.ravel()], return_inverse=True)
    return first, inverse, np.bincount(inverse, _weights(rows))


def seeding(rows: Rows, n_centres: int, closest: Array, group: int) -> Callable[[Array], Array]:
    """Rounds of k-means++."""

    def one_round(centres: Array) -> Array:
        def task(block: Rows, span: slice) -> list[Array]:
            distances = _squared_distances(block, centres)
            closest[span] = np.minimum(closest[span], distances[:, 0])
            weights = _weights(block)[:, None]
            terms = np.where(weights > 0, np.minimum(distances, closest[span, None]), 0) * weights
            return [np.add.reduceat(terms, np.arange(0, len(block), group))]

        return np.concatenate(rows.fold(task, _cost(rows, n_centres))).T

    return one_round


def _nearest(rows: Rows, centres: Array) -> Array:
    parts = rows.fold(lambda block, _: [_squared_distances(block, centres).argmin(1)], _cost(rows, len(centres)))
    return np.concatenate(parts)


def lloyd(rows: Rows, centres: Array, dtype: np.dtype) -> Iterator[tuple[Array, Array, float]]:
    """Rounds of k-means, with no shortcut."""
    assert rows.labels is not None
    while True:
        rows.labels[:] = _nearest(rows, centres)
        stats = labelled(rows, range(len(centres)), DIAG)
        before, centres = centres, np.where(stats.counts[:, None] > 0, stats.means, centres)
        yield stats.counts, centres.copy(), ((centres - before) ** 2).sum()


BACKEND = HostBackend("numpy", sys.modules[__name__], Algebra())

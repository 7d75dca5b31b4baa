"""Uses of a fitted model: drawing from it, conditioning it, filling gaps, and tail probabilities."""

from collections.abc import Callable

import numpy as np

from ..core.backend import Backend
from ..core.parameters import Components, Mixture, as_matrices, precision_factors
from ..core.rows import DOUBLE, Rows
from ..core.stats import Array


def draw(
    weights: Array, means: Array, covariances: Array, n_samples: int, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """Return rows drawn from a mixture, grouped by component, and their components."""
    counts, parts = rng.multinomial(n_samples, weights / weights.sum()), []
    for k, (mean, count) in enumerate(zip(means, counts, strict=True)):
        covariance = covariances[k % len(covariances)]
        if covariance.ndim == 2:
            # NumPy's SVD loses columns that are far narrower than the others. Elsewhere, keep scikit-learn's draws.
            deviations = np.sqrt(covariance.diagonal())
            units = deviations if deviations.max() > 1e6 * deviations.min() else np.ones_like(deviations)
            scaled = covariance / np.outer(units, units)
            parts.append(mean + units * rng.multivariate_normal(0 * mean, scaled, count, check_valid="ignore"))
        else:
            parts.append(mean + rng.standard_normal((count, len(mean))) * np.sqrt(covariance))
    return np.vstack(parts), np.repeat(np.arange(len(means), dtype=np.int64), counts)


def marginal(components: Components, columns: Array) -> Mixture:
    """Return the mixture of ``columns`` alone."""
    kept = components.split(columns)[0]
    return Mixture(np.exp(kept.log_weights), kept.means, kept.covariances, kept.factors)


def conditional(components: Components, backend: Backend, columns: Array, values: Array) -> Mixture:
    """Return the mixture of the other columns, given that ``columns`` have these ``values``."""
    given, slopes, residual = components.split(columns)
    weights = backend.evaluate(Rows(values[None]), given, "proba", DOUBLE)[0]
    means = np.delete(components.means, columns, axis=1) + (slopes @ (values - given.means)[:, :, None])[:, :, 0]
    residual = residual[:, : components.factors.shape[1]]
    return Mixture(weights, means, residual, precision_factors(residual))


def impute(rows: Rows, components: Components, backend: Backend, dtype: np.dtype) -> Array:
    """Return a copy of the rows with each gap at its conditional mean."""
    rows.check_finite()
    out = rows.X.astype(dtype, order="C")
    for group in rows.patterns():
        if group.columns is not None:
            _fill(out, group, components, backend)
    return out


def _fill(out: Array, group: Rows, components: Components, backend: Backend) -> None:
    assert group.index is not None and group.columns is not None
    index, missing = group.index, np.delete(np.arange(out.shape[1]), group.columns)
    if not len(group.columns):
        out[index] = np.exp(components.log_weights) @ components.means
        return
    given, slopes, _ = components.split(group.columns)

    def task(block: Rows, span: slice) -> int:
        resp = backend.evaluate(block, given, "proba", DOUBLE)
        out[np.ix_(index[span], missing)] = sum(
            r[:, None] * (mean[missing] + (block.X - given.means[k]) @ slopes[k % len(slopes)].T)
            for k, (r, mean) in enumerate(zip(resp.T, components.means, strict=True))
        )
        return 0

    group.fold(task, 10 * components.means.size)


def tail_probability(components: Components, backend: Backend, n_draws: int, seed: int) -> Callable[[Rows], Array]:
    """Return a function that gives each row's chance that a draw has no higher density, on the row's columns."""
    K, d = components.means.shape

    def scores(rows: Rows, columns: Array | None) -> Array:
        kept = components if columns is None else components.split(columns)[0]
        return backend.evaluate(rows, kept, "score", DOUBLE)

    def job(rows: Rows) -> Array:
        rng, weights = np.random.default_rng(seed), np.exp(components.log_weights)
        roots = np.linalg.inv(as_matrices(components.factors, K, d))
        counts = rng.multinomial(n_draws, weights / weights.sum())
        draws = np.vstack([components.means[k] + rng.standard_normal((counts[k], d)) @ roots[k] for k in range(K)])
        out = np.ones(len(rows))
        for group in rows.patterns() if rows.missing else [rows]:
            if group.n_features:
                typical = np.sort(scores(Rows(draws, n_jobs=rows.n_jobs, columns=group.columns), group.columns))
                lower = np.searchsorted(typical, scores(group, group.columns), side="right")
                out[slice(None) if group.index is None else group.index] = (lower + 1) / (n_draws + 1)
        return out

    return job

"""Uses of a fitted model: drawing from it, conditioning it, filling in missing values, and tail probabilities."""

from collections.abc import Callable

import numpy as np

from ..core.backend import Backend
from ..core.mixture import Components, Mixture
from ..core.rows import DOUBLE, Rows
from ..core.stats import Array


def draw(mixture: Mixture, n_samples: int, rng: np.random.RandomState) -> tuple[Array, Array]:
    """Return rows drawn from a mixture, grouped by component, and their components."""
    counts, (K, d) = rng.multinomial(n_samples, mixture.weights / mixture.weights.sum()), mixture.means.shape
    parts = [mixture.means[k] + mixture.covariance.draw(k, (counts[k], d), rng) for k in range(K)]
    return np.vstack(parts), np.repeat(np.arange(K, dtype=np.int64), counts)


def marginal(components: Components, columns: Array) -> Mixture:
    """Return the mixture of ``columns`` alone."""
    kept = components.split(columns)[0]
    return Mixture(np.exp(kept.log_weights), kept.means, kept.covariance)


def conditional(components: Components, backend: Backend, columns: Array, values: Array) -> Mixture:
    """Return the mixture of the other columns, given that ``columns`` have these ``values``."""
    given, slopes, residual = components.split(columns)
    weights = backend.evaluate(Rows(values[None]), given, "proba", DOUBLE)[0]
    means = np.delete(components.means, columns, axis=1) + (slopes @ (values - given.means)[:, :, None])[:, :, 0]
    return Mixture(weights, means, residual)


def impute(rows: Rows, components: Components, backend: Backend, dtype: np.dtype) -> Array:
    """Return a copy of the rows with each missing value at its conditional mean."""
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
        counts = rng.multinomial(n_draws, weights / weights.sum())
        means, colour = components.means, components.covariance.colour
        draws = np.vstack([means[k] + colour(k, rng.standard_normal((counts[k], d))) for k in range(K)])
        out = np.ones(len(rows))
        for group in rows.patterns() if rows.missing else [rows]:
            if group.n_features:
                typical = np.sort(scores(Rows(draws, n_jobs=rows.n_jobs, columns=group.columns), group.columns))
                lower = np.searchsorted(typical, scores(group, group.columns), side="right")
                out[slice(None) if group.index is None else group.index] = (lower + 1) / (n_draws + 1)
        return out

    return job

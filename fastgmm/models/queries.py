"""Uses of a fitted model: drawing from it, conditioning it, and filling in missing values."""

import numpy as np

from ..core.backend import Backend
from ..core.mixture import NOISE, Components, Mixture
from ..core.rows import DOUBLE, Rows
from ..core.stats import Array
from .imputation import Imputer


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
    weights = backend.evaluate(Rows(values[None]), given, "proba", DOUBLE)[0]
    means = np.delete(components.means, columns, axis=1) + (slopes @ (values - given.means)[:, :, None])[:, :, 0]
    noise = components.noise and components.noise.of_columns(np.delete(np.arange(components.means.shape[1]), columns))
    return Mixture(weights, means, residual, noise=noise).reweighted(weights)


def impute(rows: Rows, components: Components, backend: Backend, dtype: np.dtype) -> Array:
    """Return a copy of the rows with each missing value at its conditional mean."""
    return Imputer(components, backend, dtype)(rows)

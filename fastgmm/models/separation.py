"""How well the components of a mixture can be told apart."""

import numpy as np

from ..core.backend import Backend
from ..core.mixture import Components
from ..core.rows import DOUBLE, Rows
from ..core.stats import Array
from .tails import draw_in_batches

WORK = 2e8
"""The rough nanoseconds to spend on a large model. A small one takes far less."""


def confusion(components: Components, backend: Backend, which: Array, n_jobs: int | None) -> Array:
    """Return the chance that a draw from each of the components ``which`` is assigned to each of all, by simulation.

    Any noise has a last column.
    """
    (K, d), correlated = components.means.shape, components.covariance.scatter.matrices
    cost = 20 * d + K * (1 + (d * d / 25 if correlated else d / 12))
    counts, table = np.zeros(K, np.int64), np.zeros((len(which), components.n_columns))
    counts[which] = n_draws = int(np.clip(WORK / cost / len(which), 500, 20_000))
    for draws, own in draw_in_batches(components, counts, np.random.default_rng(0)):
        assigned = backend.evaluate(Rows(draws, n_jobs=n_jobs), components, "label", DOUBLE)
        np.add.at(table, (np.searchsorted(which, own), assigned), 1)
    return table / n_draws

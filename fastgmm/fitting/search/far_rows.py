"""Rows far from all the others. A few are enough to ruin a component, and an even sample is likely to miss them."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from ...core.backend import Backend
from ...core.mixture import Components, Mixture
from ...core.rows import DOUBLE, Rows
from ...core.scatter import Array
from ...core.stats import ClusterStats
from ...data.dataset import Dataset, concatenate

MOST_ADDED = 1000


def gross_distance(n_features: int, n_rows: float) -> float:
    """Return a squared Mahalanobis distance far beyond what chance gives any of ``n_rows`` Gaussian rows."""
    return 2 * chdtri(n_features, 1e-4 / max(n_rows, 1))


@np.errstate(all="ignore")
def with_far_rows(rows: Rows, data: Dataset, backend: Backend) -> Rows:
    """Add to the sampled ``rows`` those of the ``data`` that lie well outside them, each with its due weight."""
    some = np.sort(rows.X[:: len(rows) // 512 + 1].astype(np.float64), 0)  # missing values come last
    n_seen, columns = np.maximum((~np.isnan(some)).sum(0), 1), np.arange(rows.n_features)
    low, middle, high = (np.nan_to_num(some[(n_seen - 1) * tenths // 10, columns]) for tenths in (1, 5, 9))
    widths = np.where(high > low, high - low, np.nan_to_num(some[n_seen - 1, columns] - some[0]))
    bulk = Components.unit(middle[None], np.where(widths > 0, widths, np.abs(middle) + 1))
    scores = backend.evaluate(replace(rows, errors=None), bulk, "score", DOUBLE)
    lowest = scores.min() - (scores.max() - scores.min()) - 5  # twice the largest squared distance in the sample

    def job(chunk: Rows) -> list[tuple[float, Rows]]:
        def find(block: Rows, span: slice) -> list[Array]:
            far = backend.evaluate(replace(block, errors=None, n_jobs=1), bulk, "score", DOUBLE) < lowest
            return [span.start + np.flatnonzero(far if block.weights is None else far & (block.weights > 0))]

        far = chunk.take(np.concatenate(chunk.fold(find, 2 * chunk.n_features))[:MOST_ADDED])
        return [(chunk.weight, _weighted(far, 1.0))]

    weights, parts = zip(*data.total(job), strict=True)
    if not len(far := concatenate(list(parts)).take(slice(MOST_ADDED))):
        return rows
    far = replace(_weighted(far, rows.weight / sum(weights)), X=far.X.astype(rows.X.dtype))
    return concatenate([_weighted(rows, 1.0), far])


def _weighted(rows: Rows, factor: float) -> Rows:
    return replace(rows, weights=factor * (np.ones(len(rows)) if rows.weights is None else rows.weights))


def with_newborn(stats: ClusterStats, newborn: ClusterStats, mixture: Mixture) -> ClusterStats:
    """Append the one cluster of ``newborn`` to the ``stats``, widened by the heaviest component of a ``mixture``."""
    form, scatter = stats.form, stats.scatter
    if not form.pooled:
        k = mixture.weights.argmax()
        scatter = np.concatenate([scatter, newborn.scatter + scatter[k] * newborn.counts[0] / stats.counts[k]])
    return ClusterStats.centred(
        np.append(stats.counts, newborn.counts), np.vstack([stats.means, newborn.means]), scatter, form
    )

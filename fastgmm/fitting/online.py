"""Online EM (Cappé and Moulines, 2009): move the model's statistics a step towards those of one batch."""

import numpy as np

from ..core.runtime import warn
from ..core.stats import Array, ClusterStats
from .family import Family, Result

LARGEST_STEP = 0.99
"""No batch replaces the model entirely, so a component that has no rows in it survives."""

FEWEST_JUDGED = 20
"""A batch with fewer rows is not compared with the model."""


def _overall(stats: ClusterStats, origin: Array) -> tuple[Array, Array, Array]:
    """Return the clusters' shares, and the mean and variances of all their rows, measured from ``origin``."""
    total, offsets = stats.counts.sum(), stats.means - origin
    mean = (shares := stats.counts / total) @ offsets
    between = np.sqrt(shares)[:, None] * (offsets - mean)
    return shares, mean, stats.sums_of_squares.sum(0) / total + np.square(between).sum(0)


def is_unlike(model: ClusterStats, batch: ClusterStats, n_rows: float) -> bool:
    """Whether a batch's mean or proportions differ from the model's by much, and by far more than chance would make.

    ``n_rows`` is the size of the smaller of the two samples.
    """
    origin = model.means[model.counts.argmax()]
    shares, means, variances = zip(_overall(model, origin), _overall(batch, origin), strict=True)
    shifted = (means[1] - means[0]) ** 2 > np.maximum(*variances) * max(0.25, 64 / n_rows)
    misplaced = np.abs(shares[1] - shares[0]).sum() / 2
    return bool(shifted.any() or misplaced**2 > max(0.15, 4 * len(batch.counts) / n_rows))


def blended(family: Family, previous: Result, batch: ClusterStats, n_rows: int) -> ClusterStats:
    """Return the statistics of the ``previous`` model, moved towards those of a ``batch`` of ``n_rows``.

    They forget exponentially. Their memory, in rows, grows with the model's size and the rows seen. So the path hardly
    depends on how the rows are batched, and no batch can wipe out a component.
    """
    weight = batch.counts.sum() + batch.noise
    seen = previous.weight or weight  # a model that was only given counts as one batch
    total, size = seen + weight, batch.firsts.size
    memory = max(0.65 * size**0.4 * seen**0.6, 8 * size)
    limit = previous.n_batches * weight / total  # the first batch after a long fit counts only for its weight
    step = min(-np.expm1(-weight / memory), limit, LARGEST_STEP)
    past = family.statistics(previous.mixture, (1 - step) * total)
    n_judged = n_rows * min(1, previous.weight / weight) * (1 - batch.noise / weight)
    if n_judged >= FEWEST_JUDGED and is_unlike(past, batch, n_judged):
        warn(
            "This batch is unlike the earlier ones, which partial_fit gradually forgets. That is right for "
            "following a drift. If the data are merely sorted, shuffle them, or give fit a function that yields "
            "the batches."
        )
    return past + batch.scaled(step * total / weight)

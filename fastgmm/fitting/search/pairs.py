"""More starts for two components. A small table has so few good maxima that these find them sooner than moves do."""

from itertools import islice

import numpy as np

from ...core.batches import stack, statistics_at
from ...core.scatter import FULL
from ...core.stats import ClusterStats
from ..plans import Plan, batched

N_PIECES, N_REGROUPED = 5, 3
"""The clusters of the partitions that are regrouped into two, and how many of the results become starts."""

_SECOND = np.arange(1, 2 ** (N_PIECES - 1))[:, None] >> np.arange(N_PIECES) & 1
GROUPINGS = np.stack([1.0 - _SECOND, _SECOND], 1)
"""Every way to put the pieces into two groups, (ways, 2, pieces)."""


def core_and_tails(whole: ClusterStats) -> ClusterStats:
    """Return two clusters with one mean, a narrow and a wide one. No partition by distance gives such a start."""
    fractions, spreads = np.array([0.7, 0.3]), np.array([0.4, 2.4])
    scatter = whole.scatter * FULL.per_matrix(fractions * spreads)
    return ClusterStats.centred(whole.counts * fractions, whole.means.repeat(2, 0), scatter, FULL)


def _groupings(pieces: ClusterStats) -> ClusterStats:
    """Return the statistics of all `GROUPINGS` of each of a batch of partitions, as one batch."""
    (n, _, d), members, sizes = pieces.means.shape, GROUPINGS.reshape(-1, N_PIECES), pieces.counts[..., None]
    centres = (sizes * pieces.means).sum(1, keepdims=True) / sizes.sum(1, keepdims=True)
    offsets, counts = pieces.means - centres, members @ sizes
    squares = pieces.scatter + FULL.outer(offsets, offsets) * sizes[..., None]
    shifts = members @ (sizes * offsets) / np.maximum(counts, 1e-300)
    scatter = (members @ squares.reshape(n, N_PIECES, -1)).reshape(n, -1, d, d)
    scatter -= FULL.outer(shifts, shifts) * counts[..., None]
    means = (centres + shifts).reshape(-1, 2, d)
    return ClusterStats.centred(counts.reshape(-1, 2), means, scatter.reshape(-1, 2, d, d), FULL)


@np.errstate(all="ignore")
def _regrouped(requests: list[list[ClusterStats]]) -> list[list[ClusterStats]]:
    pairs = _groupings(stack([pieces for each in requests for pieces in each]))
    # Each group is scored with one more row that has the pooled covariance, so that a tiny one is not the likeliest.
    counts, pooled = pairs.counts, pairs.scatter.sum(1) / FULL.per_matrix(pairs.counts.sum(1))
    log_volumes = np.linalg.slogdet((pairs.scatter + pooled[:, None]) / FULL.per_matrix(counts + 1))[1]
    losses = (counts * (log_volumes / 2 - np.log(counts))).sum(1).astype(np.float32)  # so that repeats are equal
    places = enumerate(losses.tolist())
    found = []
    for each in requests:
        distinct = {loss: i for i, loss in islice(places, len(each) * len(GROUPINGS)) if -np.inf < loss < np.inf}
        found.append([statistics_at(pairs, distinct[loss], 2) for loss in sorted(distinct)[:N_REGROUPED]])
    return found


def regrouped(partitions: list[ClusterStats]) -> Plan[list[ClusterStats]]:
    """Return the ways of joining the pieces of some ``partitions`` into two that are likeliest as classifications."""
    return batched(_regrouped, partitions[0].means.shape, partitions)

"""More starts for two components. A small table has so few good maxima that these find them sooner than moves do."""

import numpy as np

from ...core.batches import join_statistics, stack, statistics_at, take_statistics
from ...core.scatter import FULL
from ...core.small import SmallKernels
from ...core.stats import Array, ClusterStats
from . import starts
from .sample import Sample

N_PIECES, N_REGROUPED = 5, 4
"""The clusters of the partitions that are regrouped into two, and how many of the results become starts."""

LLOYD_ROUNDS = 3
"""Pieces need not be good clusters, and rough ones vary more."""

_SECOND = np.arange(1, 2 ** (N_PIECES - 1))[:, None] >> np.arange(N_PIECES) & 1
GROUPINGS = np.stack([1.0 - _SECOND, _SECOND], 1)
"""Every way to put the pieces into two groups, (ways, 2, pieces)."""


def _cores_and_tails(wholes: ClusterStats) -> ClusterStats:
    """Return two clusters with one mean, a narrow and a wide one. No partition by distance gives such a start."""
    fractions, spreads = np.array([0.7, 0.3]), np.array([0.4, 2.4])
    scatter = wholes.scatter * FULL.per_matrix(fractions * spreads)
    return ClusterStats.centred(wholes.counts * fractions, wholes.means.repeat(2, 1), scatter, FULL)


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
def regrouped(pieces: ClusterStats, owners: Array, kernels: SmallKernels | None = None) -> tuple[ClusterStats, Array]:
    """Return the ways of joining the ``pieces`` into two that are likeliest as classifications, and whose they are.

    The ``owners`` say, in rising order, which sample each of the batch of partitions is of.
    """
    pairs = _groupings(pieces)
    # Each group is scored with one more row that has the pooled covariance, so that a tiny one is not the likeliest.
    counts, scatter = pairs.counts, pairs.scatter
    widened = scatter + ((scatter[:, 0] + scatter[:, 1]) / FULL.per_matrix(counts[:, 0] + counts[:, 1]))[:, None]
    log_volumes = kernels.log_determinants(widened) if kernels else np.linalg.slogdet(widened)[1]
    each = counts * ((log_volumes - scatter.shape[-1] * np.log(counts + 1)) / 2 - np.log(counts))
    losses = (each[:, 0] + each[:, 1]).astype(np.float32)  # so that repeats are equal
    owners = owners.repeat(len(GROUPINGS))
    order = np.lexsort((losses, owners))
    is_new = np.isfinite(ranked := losses[order])
    is_new[1:] &= (ranked[1:] != ranked[:-1]) | (owners[1:] != owners[:-1])
    order, owners = order[is_new], owners[is_new]
    is_among_best = np.ones(len(owners), bool)
    is_among_best[N_REGROUPED:] = owners[N_REGROUPED:] != owners[:-N_REGROUPED]
    return take_statistics(pairs, order[is_among_best]), owners[is_among_best]


def from_pieces(
    pieces: ClusterStats, owners: Array, wholes: ClusterStats, kernels: SmallKernels | None = None
) -> tuple[ClusterStats, Array]:
    """Return the further starts on some samples, whose own statistics are the ``wholes``, and whose each start is."""
    joined, owners = regrouped(pieces, owners, kernels)
    return join_statistics(joined, _cores_and_tails(wholes)), np.concatenate([owners, np.arange(len(wholes.counts))])


def origins(sample: Sample, rng: np.random.RandomState) -> list[ClusterStats]:
    """Return the statistics of the further starts on one ``sample`` of any kind."""
    views = starts.views(sample, correlated=True, spherical=False, few=False, classes=None)
    partitions = [view.partition(N_PIECES, rng, None, LLOYD_ROUNDS) for view in views]
    pieces = stack([starts.statistics(sample, labels, N_PIECES, FULL) for labels, _ in partitions])
    found, owners = from_pieces(pieces, np.zeros(len(views), np.int64), stack([sample.whole]))
    return [statistics_at(found, i, 2) for i in range(len(owners))]

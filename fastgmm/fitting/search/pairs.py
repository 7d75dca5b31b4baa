"""More starts for two components. A small table has so few good maxima that these find them sooner than moves do."""

from itertools import accumulate, pairwise

import numpy as np

from ...core.batches import stack, statistics_at
from ...core.scatter import FULL
from ...core.stats import ClusterStats
from ..plans import Plan, batched
from . import starts
from .batched import Wanted, k_means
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
def regrouped(pieces: ClusterStats, n_partitions: list[int]) -> list[list[ClusterStats]]:
    """Return the ways of joining the ``pieces`` into two that are likeliest as classifications.

    The batch of partitions is in consecutive lots of these lengths, and each lot gets a list.
    """
    pairs = _groupings(pieces)
    # Each group is scored with one more row that has the pooled covariance, so that a tiny one is not the likeliest.
    counts, scatter = pairs.counts, pairs.scatter
    pooled = (scatter[:, 0] + scatter[:, 1]) / FULL.per_matrix(counts[:, 0] + counts[:, 1])
    log_volumes = np.linalg.slogdet(scatter + pooled[:, None])[1] - scatter.shape[-1] * np.log(counts + 1)
    each = counts * (log_volumes / 2 - np.log(counts))
    losses = (each[:, 0] + each[:, 1]).astype(np.float32)  # so that repeats are equal
    owners = np.repeat(np.arange(len(n_partitions)), np.multiply(n_partitions, len(GROUPINGS)))
    order = np.lexsort((losses, owners))
    is_new = np.isfinite(ranked := losses[order])
    is_new[1:] &= (ranked[1:] != ranked[:-1]) | (owners[1:] != owners[:-1])
    order, ends = order[is_new], np.bincount(owners[is_new], minlength=len(n_partitions)).tolist()
    lots = [order[start:stop][:N_REGROUPED].tolist() for start, stop in pairwise([0, *accumulate(ends)])]
    return [[statistics_at(pairs, i, 2) for i in lot] for lot in lots]


def _with_nested(lots: list[list[ClusterStats]], samples: list[Sample]) -> list[list[ClusterStats]]:
    nested = _cores_and_tails(stack([sample.whole for sample in samples]))
    return [[*lot, statistics_at(nested, i, 2)] for i, lot in enumerate(lots)]


def _origins(requests: list[Wanted]) -> list[list[ClusterStats]]:
    pieces, n_partitions, _ = k_means(requests, LLOYD_ROUNDS)
    return _with_nested(regrouped(pieces, n_partitions), [request.sample for request in requests])


def origins(sample: Sample, rng: np.random.RandomState) -> Plan[list[ClusterStats]]:
    """Return the statistics of the further starts on a ``sample``."""
    if sample.suits_kernels(N_PIECES):
        return (yield from batched(_origins, (wanted := Wanted(sample, N_PIECES, 1, True, rng)).kind, wanted))
    views = starts.views(sample, correlated=True, spherical=False, few=False, classes=None)
    partitions = [view.partition(N_PIECES, rng, None, LLOYD_ROUNDS) for view in views]
    pieces = stack([starts.statistics(sample, labels, N_PIECES, FULL) for labels, _ in partitions])
    return _with_nested(regrouped(pieces, [len(views)]), [sample])[0]

"""More starts for two components. A small table has so few good maxima that these find them sooner than moves do."""

import numpy as np

from ...core.batches import join_statistics, stack, statistics_at, take_statistics
from ...core.scatter import FULL
from ...core.stats import ClusterStats
from . import starts
from .sample import Sample
from .small_starts import Partitions, Views
from .streams import Draws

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
    return ClusterStats.centred(wholes.counts * fractions, wholes.means.repeat(2, -2), scatter, FULL)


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
def regrouped(pieces: ClusterStats) -> list[ClusterStats]:
    """Return the ways of joining the ``pieces`` of some partitions into two that are likeliest as classifications."""
    pairs = _groupings(pieces)
    # Each group is scored with one more row that has the pooled covariance, so that a tiny one is not the likeliest.
    counts, scatter = pairs.counts, pairs.scatter
    pooled = scatter.sum(1, keepdims=True) / FULL.per_matrix(counts.sum(1, keepdims=True))
    log_volumes = np.linalg.slogdet(scatter + pooled)[1] - scatter.shape[-1] * np.log(counts + 1)
    losses = (counts * (log_volumes / 2 - np.log(counts))).sum(1).astype(np.float32)  # so that repeats are equal
    distinct, order = np.unique(losses, return_index=True)
    return [statistics_at(pairs, i, 2) for i in order[np.isfinite(distinct)][:N_REGROUPED]]


def origins(sample: Sample, rng: np.random.RandomState) -> list[ClusterStats]:
    """Return the statistics of the further starts on a ``sample``."""
    views = starts.views(sample, correlated=True, spherical=False, few=False, classes=None)
    partitions = [view.partition(N_PIECES, rng, None, LLOYD_ROUNDS) for view in views]
    pieces = stack([starts.statistics(sample, labels, N_PIECES, FULL) for labels, _ in partitions])
    return [*regrouped(pieces), _cores_and_tails(sample.whole)]


def with_origins(found: Partitions, views: Views, draws: list[Draws]) -> Partitions:
    """Add the `origins` of some samples that suit the kernels to the partitions that were ``found``. They are bold."""
    pieces = views.k_means(N_PIECES, draws, LLOYD_ROUNDS)
    joined, joined_owners = views.kernels.regrouped(pieces.stats, pieces.owners, N_REGROUPED)
    owners = np.concatenate([found.owners, joined_owners, np.arange(len(draws))])
    bold = np.concatenate([found.bold, np.ones(len(owners) - len(found.owners), bool)])
    stats = join_statistics([found.stats, joined, _cores_and_tails(views.wholes)])
    order = owners.argsort(kind="stable")  # so that a sample's rows stay in cache for all its starts
    return Partitions(take_statistics(stats, order), owners[order], bold[order])

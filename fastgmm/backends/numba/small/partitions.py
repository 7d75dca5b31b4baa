"""The k-means starts of a batch of small searches."""

import numpy as np

from ....core.arithmetic import highest
from ....core.scatter import FULL
from ....core.small import KMeansRequests
from ....core.stats import Array, ClusterStats
from ..kernels.partitions import partition, regroup, work_size
from ..runner import aligned
from .routines import locate, run


def partitions(starts: KMeansRequests, draws: Array, n_clusters: int, n_rounds: int) -> ClusterStats:
    """The statistics of a k-means partition for each of the ``starts``. Every row must have a positive weight."""
    (n, d), K, problems = starts.origins.shape, n_clusters, locate(starts.rows)
    counts, means, scatter = np.zeros((n, K)), np.zeros((n, K, d)), np.zeros((n, K, d, d))
    arrays = {
        "origins": starts.origins,
        "transforms": starts.transforms,
        "draws": draws,
        "tolerances": starts.tolerances,
    }
    arrays |= {"problems": problems, "found_counts": counts, "found_means": means, "found_scatter": scatter}
    arrays["work"] = aligned(work_size(int(highest(problems[:, 1])), d, K), np.zeros)
    n_trials = (draws.shape[1] - 1) // max(K - 1, 1)
    run(partition, **arrays, n_problems=n, K=K, d=d, n_trials=n_trials, n_rounds=n_rounds)
    return ClusterStats.centred(counts, means, scatter, FULL)


def regrouped(pieces: ClusterStats, owners: Array, n_best: int) -> tuple[ClusterStats, Array]:
    """The likeliest ways of joining each owner's ``pieces`` into two, and whose they are."""
    (n, K, d), room = pieces.means.shape, (int(highest(owners)) + 1) * n_best
    counts, means, scatter = np.empty((room, 2)), np.empty((room, 2, d)), np.empty((room, 2, d, d))
    arrays = {"piece_counts": pieces.counts, "piece_means": pieces.means, "piece_scatter": pieces.scatter}
    arrays |= {"piece_owners": owners, "found_counts": counts, "found_means": means, "found_scatter": scatter}
    losses, work = np.full(room, np.inf), np.empty((2 + 2**K) * (1 + d + d * d))
    run(regroup, **arrays, losses=losses, work=work, n_problems=n, K=K, d=d, n_best=n_best)
    found = np.isfinite(losses).nonzero()[0]
    return ClusterStats.centred(
        counts.take(found, 0), means.take(found, 0), scatter.take(found, 0), FULL
    ), found // n_best

"""The k-means starts of a batch of small searches."""

import numpy as np

from ....core.reductions import highest
from ....core.scatter import FULL
from ....core.small import KMeansRequests
from ....core.stats import ClusterStats
from ..kernels.partitions import STEP, partition
from ..runner import address
from .routines import locate, run


def partitions(starts: KMeansRequests, n_clusters: int, n_rounds: int) -> ClusterStats:
    """The statistics of a k-means partition for each of the ``starts``. Every row must have a positive weight."""
    (n, d), K, problems = starts.origins.shape, n_clusters, locate(starts.rows)
    counts, means, scatter = np.zeros((n, K)), np.zeros((n, K, d)), np.zeros((n, K, d, d))
    arrays = {name: getattr(starts, name) for name in ("origins", "transforms", "draws", "tolerances")}
    arrays |= {"problems": problems, "found_counts": counts, "found_means": means, "found_scatter": scatter}
    work = np.empty(K * d + (int(highest(problems[:, 1])) + STEP) * (2 * d + 4) + 8)
    arrays["work"] = work[-(address(work) // 8 + K * d) % 8 :]  # so that the rows' arrays begin on a cache line
    n_trials = (starts.draws.shape[1] - 1) // max(K - 1, 1)
    run(partition, **arrays, n_problems=n, K=K, d=d, n_trials=n_trials, n_rounds=n_rounds)
    return ClusterStats.centred(counts, means, scatter, FULL)

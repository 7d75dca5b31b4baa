"""Merge the pairs of components that cost the least likelihood.

The cost of a merge is the classification likelihood lost (Runnalls, 2007), plus the entropy with which rows were
divided between the two. For a pair that overlaps nothing else, that is exactly the fall in the likelihood.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...core.arithmetic import product
from ...core.mixture import Mixture
from ...core.rows import DOUBLE, Rows
from ...core.scatter import FULL
from ...core.stats import Array, ClusterStats
from ...models.covariance_models import CovarianceModel
from ...models.m_step import as_statistics
from .bisection import split_entropy
from .sample import Sample

NEGLIGIBLE = 0.005
"""Smaller responsibilities are left out of the entropy."""

BLOCK_NUMBERS = 2**18
"""Responsibilities that are held at once."""

LEAST_ROWS, ROWS_PER_COMPONENT = 4000, 40
"""Rows that are enough to measure the entropies, in all and for each component."""

AMPLE_ROWS, AMPLE_WORK = 20_000, 2e8
"""Up to this many rows are taken, if a pass over them takes no more than these multiplications."""

NEIGHBOURS = 3
"""Partners that are priced for each component."""


def _pair_entropies(mixture: Mixture, sample: Sample) -> Array:
    """Return the entropy of the rows' division between each pair of components, (K, K)."""
    K, backend, components = len(mixture.means), sample.backend, mixture.components()
    rows, weights, step = sample.rows, sample.weights, max(1, BLOCK_NUMBERS // K)
    row_work = mixture.means.size * (rows.n_features / 2 if mixture.covariance.scatter is FULL else 1)
    enough = max(LEAST_ROWS, ROWS_PER_COMPONENT * K, min(AMPLE_ROWS, int(AMPLE_WORK / row_work)))
    if len(rows) > 1.5 * enough:
        chosen = np.sort(np.random.default_rng(0).choice(len(rows), enough, replace=False))
        rows, weights = replace(rows.take(chosen), n_jobs=rows.n_jobs), weights[chosen] * (len(rows) / enough)

    def task(block: Rows, span: slice) -> Array:
        lower = np.zeros((K, K))
        for start in range(0, len(block), step):
            some = slice(start, start + step)
            resp = backend.evaluate(block.take(some), components, "proba", sample.e_step.data.dtype)
            backend.pair_entropies(resp[:, :K], weights[span][some], NEGLIGIBLE, lower)  # without the noise
        return lower

    lower = rows.fold(task, mixture.means.size / 10 + 10 * K, result_size=K * K, grain=step)
    return lower + lower.T


def _removal_losses(mixture: Mixture, sample: Sample) -> Array:
    """Return the likelihood that is lost if a component is removed, and its weight goes to the noise, (K,)."""
    components, ratios = mixture.components(), mixture.weights / mixture.all_weights[-1]

    def task(block: Rows, span: slice) -> Array:
        resp = sample.backend.evaluate(block, components, "proba", DOUBLE)
        return -sample.weights[span] @ np.log(np.maximum(1 - resp[:, :-1] + resp[:, -1:] * ratios, 1e-300))

    return sample.rows.fold(task, mixture.means.size + 100 * len(ratios))


def _likely_pairs(mixture: Mixture, entropies: Array) -> tuple[Array, Array]:
    """Return pairs ``a < b``: each component with those that overlap it most, and with the nearest."""
    K = len(entropies)
    if K <= 2 * NEIGHBOURS + 2 or mixture.means.size <= 32:  # pricing them all is quicker than choosing
        a, b = (np.arange(K)[:, None] < np.arange(K)).nonzero()
        return a, b
    centred = mixture.means - mixture.weights @ mixture.means
    Z = mixture.covariance.standardise(int(mixture.weights.argmax()), centred)
    distances = np.square(Z).sum(1) - 2 * product(Z, Z.T) + np.diag(np.full(K, np.inf))
    overlaps = entropies / (mixture.weights + mixture.weights[:, None])
    partners = np.column_stack([np.argpartition(-overlaps, NEIGHBOURS)[:, :NEIGHBOURS], distances.argmin(1)])
    own = np.arange(K)[:, None]
    return np.divmod(np.unique((np.minimum(own, partners) * K + np.maximum(own, partners))[own != partners]), K)


def _joined(stats: ClusterStats, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return the count and mean of each pair, and the vector whose outer product its union adds to the scatter."""
    counts, gaps = stats.counts[a] + stats.counts[b], stats.means[b] - stats.means[a]
    fractions = stats.counts[b] / counts
    return counts, stats.means[a] + fractions[:, None] * gaps, gaps * np.sqrt(stats.counts[a] * fractions)[:, None]


@np.errstate(all="ignore")
def _classification_losses(mixture: Mixture, model: CovarianceModel, stats: ClusterStats, a: Array, b: Array) -> Array:
    form, (counts, _, between), total = stats.form, _joined(stats, a, b), stats.counts.sum()
    if form.pooled:
        losses = total / 2 * np.log1p(np.square(mixture.covariance.standardise(0, between)).sum(1) / total)
    else:
        merged = (stats.scatter[a] + stats.scatter[b] + form.outer(between, between)) / form.per_matrix(counts)
        if model.is_spherical:
            merged = np.broadcast_to(merged.mean(1, keepdims=True), merged.shape)
        log_volumes = np.linalg.slogdet(merged)[1] if form.matrices else np.log(merged).sum(1)
        own = stats.counts * mixture.covariance.log_determinants(mixture.means.shape[1])
        losses = counts * log_volumes / 2 + own[a] + own[b]
    return losses - counts * split_entropy(stats.counts[b] / counts)


@dataclass
class Merges:
    """Pairs of components ``a < b`` of the ``stats``, and what merging each would cost.

    A pair with ``a == b`` merges that component into the noise.
    """

    stats: ClusterStats
    a: Array
    b: Array
    costs: Array

    @classmethod
    def of(cls, mixture: Mixture, model: CovarianceModel, sample: Sample, penalties: Array, n_classes: int) -> Merges:
        """Price the likely pairs. Merging a faulty component saves its penalty. Two classes never merge."""
        stats, entropies = as_statistics(mixture, sample.rows.weight, model.scatter), _pair_entropies(mixture, sample)
        a, b = _likely_pairs(mixture, entropies)
        a, b = a[b >= n_classes], b[b >= n_classes]
        costs = _classification_losses(mixture, model, stats, a, b) + entropies[a, b] - penalties[a] - penalties[b]
        if mixture.noise:
            free = np.arange(n_classes, len(mixture.means))
            a, b, costs = (
                np.r_[a, free],
                np.r_[b, free],
                np.r_[costs, (_removal_losses(mixture, sample) - penalties)[free]],
            )
        return cls(stats, a, b, np.where(np.isnan(costs), np.inf, costs))

    def cheapest(self, n_merges: int, barred: int | None = None) -> list[int]:
        """Return up to ``n_merges`` pairs with no component in common, other than the pair ``barred``.

        Where a cheap pair has to wait for a member, its place is not given to a far dearer one.
        """
        order = [pair for pair in self.costs.argsort(kind="stable").tolist() if pair != barred]
        limit = 4 * max([1.0, *self.costs[order[:n_merges]]])
        chosen: list[int] = []
        used: set[int] = set()
        for pair in order:
            if len(chosen) == n_merges or self.costs[pair] > limit:
                break
            if not (members := {int(self.a[pair]), int(self.b[pair])}) & used:
                chosen.append(pair)
                used |= members
        return chosen

    def merge(self, pairs: list[int]) -> ClusterStats:
        """Return the statistics with these ``pairs`` merged, each in the place of its first member."""
        stats, form, a, b = self.stats, self.stats.form, self.a[pairs], self.b[pairs]
        counts, means, scatter = stats.counts.copy(), stats.means.copy(), stats.scatter.copy()
        counts[a], means[a], between = _joined(stats, a, b)
        if form.pooled:
            scatter *= 1 - stats.counts[a[a == b]].sum() / stats.counts.sum()
            scatter += form.outer(between, between)
        else:
            scatter[a] += scatter[b] + form.outer(between, between)
        kept = np.bincount(b, minlength=len(counts)) == 0
        return ClusterStats.centred(counts[kept], means[kept], scatter if form.pooled else scatter[kept], form)

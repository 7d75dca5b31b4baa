"""Split the components that fit their rows worst. Those of many searches are cut at once, by `bisection`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.mixture import Mixture
from ...core.rows import Rows
from ...core.scatter import DIAG, FULL
from ...core.stats import Array, ClusterStats
from ...models.covariance_models import CovarianceModel
from ...models.m_step import as_statistics
from ..plans import Plan, batched
from .bisection import JITTER, LONG_ROW, MOST_CUTS, Groups, best_cuts
from .sample import Sample

LOT_NUMBERS = 2**18
"""The most numbers in the groups that are cut at once, so that their arrays stay in cache."""

FREE_NUMBERS = 2**15
"""Padding a mixture's groups to this many numbers costs less than cutting the short ones apart from the long."""


class _Request(NamedTuple):
    mixture: Mixture
    model: CovarianceModel
    sample: Sample
    fewest: float
    rng: np.random.RandomState


class _Assigned(NamedTuple):
    """The rows of one or more requests, and the components that they are assigned to."""

    X: Array
    weights: Array
    is_labelled: Array
    owners: Array  # the component of each row; -1 for noise
    sizes: Array  # the rows of each component
    counts: Array  # their weight
    lengths: Array  # their number with the padding; 0 if they are too few to cut
    least_misfits: Array  # random, so that components that all fit well take turns


def _assign(request: _Request, first: int) -> tuple[_Assigned, Groups]:
    """Return the rows and the components of a ``request``, with the components numbered from ``first``."""
    mixture, model, sample, fewest, rng = request
    (K, d), covariance, rows = mixture.means.shape, mixture.covariance, sample.filled_by(mixture)
    weights, labels = sample.weights if rows.weights is None else rows.weights, sample.assign(mixture)
    sizes, counts = np.bincount(labels + 1, None, K + 1)[1:], np.bincount(labels + 1, weights, K + 1)[1:]
    # The padding depends on this request alone, so that its rounding does not depend on the rest of a batch.
    lengths = np.maximum(sizes, min(sizes.max(), FREE_NUMBERS // (K * (d + 4)))).clip(16)
    steps = np.minimum(1 << np.frexp(lengths - 1)[1], 512 if d < LONG_ROW else 64)
    lengths = -(-lengths // steps) * steps * ((counts >= 2 * fewest) & (sizes > 1))
    is_labelled = np.zeros(len(rows), bool) if rows.labels is None else rows.labels >= 0
    owners = np.where(labels < 0, -1, labels + first) if mixture.noise else labels + first
    factors = np.broadcast_to(covariance.factors, (K, d, d) if model.scatter.matrices else (K, d))
    units = np.sqrt(covariance.scatter.pool(mixture.weights) @ covariance.variances) * np.ones((K, d))
    least, draws = fewest / np.maximum(counts, fewest), rng.standard_normal((K, d + MOST_CUTS))
    return (
        _Assigned(rows.X, weights, is_labelled, owners, sizes, counts, lengths, JITTER * rng.random((K,))),
        Groups(mixture.means, factors, units, least, np.full(K, model.own_volumes), draws),
    )


def _joined(records: tuple[tuple[Array, ...], ...]) -> Iterator[Array]:
    """Return the arrays of some records end to end. A lone record's, which may be large, are not copied."""
    return iter(records[0]) if len(records) == 1 else map(np.concatenate, zip(*records, strict=True))


def _lots(lengths: Array, n_features: int) -> Iterator[tuple[Array, int]]:
    """Yield components of one padded length, and that length."""
    for length in sorted(set(lengths.tolist()) - {0}):
        alike, size = np.flatnonzero(lengths == length), max(1, LOT_NUMBERS // (length * max(n_features, 4)))
        for first in range(0, len(alike), size):
            yield alike[first : first + size], length


def _cut(rows: _Assigned, groups: Groups, own_matrices: bool) -> tuple[Array, Array]:
    """Return the half of each row, ``2 * owner + side``, and the misfit of each component: -inf if it has no cut."""
    K, sizes = len(rows.sizes), rows.sizes
    order = rows.owners.astype(np.min_scalar_type(-K)).argsort(kind="stable")  # a radix sort; the noise comes first
    firsts = len(order) - sizes[::-1].cumsum()[::-1]
    sides, misfits = np.zeros(len(order), bool), np.full(K, -np.inf)
    for lot, length in _lots(rows.lengths, rows.X.shape[1]):
        places = np.arange(length)
        real = places < sizes[lot, None]
        members = order.take(firsts[lot, None] + places * real)
        weights = rows.weights.take(members) * real / rows.counts[lot, None]
        some = Groups(*(values[lot] for values in groups))
        sides[members], misfits[lot] = best_cuts(rows.X[members].mT, weights[:, None], some, own_matrices)
    halves = 2 * rows.owners + sides
    if rows.is_labelled.any():  # Most of those stay in the first half, which keeps its number.
        labelled = np.bincount(halves[rows.is_labelled], None, 2 * K)
        halves ^= (labelled[1::2] > labelled[::2])[rows.owners]
    return halves, np.where(misfits > -np.inf, rows.counts * np.maximum(misfits, rows.least_misfits), -np.inf)


def _cuts(requests: list[_Request]) -> list[Cuts]:
    edges = np.cumsum([0] + [len(request.mixture.means) for request in requests]).tolist()
    each_rows, each_groups = zip(*map(_assign, requests, edges), strict=True)
    rows, groups, (_, model, sample, _, _) = _Assigned(*_joined(each_rows)), Groups(*_joined(each_groups)), requests[0]
    labels, misfits = _cut(rows, groups, model.own_matrices)
    form = FULL if any(request.model.scatter is FULL for request in requests) else DIAG
    labelled = Rows(rows.X, rows.weights, labels, n_jobs=sample.rows.n_jobs)
    halves = sample.backend.labelled(labelled, range(2 * edges[-1]), form, groups.means.repeat(2, 0))
    found = []
    for (mixture, model, sample, _, _), first, end in zip(requests, edges, edges[1:], strict=False):
        own, parents = slice(2 * first, 2 * end), as_statistics(mixture, sample.rows.weight, model.scatter)
        ranking = np.argsort(-misfits[first:end], kind="stable")[: np.count_nonzero(misfits[first:end] > -np.inf)]
        own_halves = ClusterStats.centred(halves.counts[own], halves.means[own], halves.scatter[own], form)
        found.append(Cuts(parents, own_halves, ranking))
    return found


@dataclass
class Cuts:
    """The best cut of each component, as the statistics of its two ``halves``; and the components, worst first."""

    parents: ClusterStats
    halves: ClusterStats  # those of the component k are 2 k and 2 k + 1
    ranking: Array

    @staticmethod
    def of(
        mixture: Mixture, model: CovarianceModel, sample: Sample, fewest: float, rng: np.random.RandomState
    ) -> Plan[Cuts]:
        """Find the cuts that leave each half at least ``fewest`` observations."""
        X = sample.rows.X
        data = (X.shape[1], X.dtype, sample.backend) if sample.e_step.is_small else sample
        kind = data, model.scatter.matrices, model.own_matrices
        return batched(_cuts, kind, _Request(mixture, model, sample, fewest, rng))

    def split(self, chosen: Array) -> ClusterStats:
        """Return statistics in which each ``chosen`` component is its first half, and the second halves come last."""
        parents, halves, K, form = self.parents, self.halves, len(self.parents.counts), self.parents.form
        order = np.concatenate([np.arange(K), chosen])
        places = np.concatenate([chosen, np.arange(K, len(order))])
        both = np.concatenate([2 * chosen, 2 * chosen + 1])
        counts, means, scatter = parents.counts[order], parents.means[order], parents.scatter
        fractions = (own_counts := halves.counts[both]) / (own_counts + halves.counts[both ^ 1])
        counts[places] *= fractions
        means[places] += (halves.means[both] - halves.means[both ^ 1]) * (1 - fractions)[:, None]
        if not form.pooled:  # A hard cut is too narrow, and may have few rows, so it is blended with its parent.
            own = halves.scatter[both] * form.per_matrix(0.75 * counts[places] / own_counts)
            scatter = scatter[order]
            scatter[places] = own + scatter[places] * form.per_matrix(0.25 * fractions)
        return ClusterStats.centred(counts, means, scatter, form)

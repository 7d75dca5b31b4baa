"""Gather the rows of each component of many mixtures, so that `bisection` can cut them all at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from ...core.backend import CutRequest, Cuts
from ...core.rows import Rows
from ...core.scatter import DIAG, FULL
from ...core.stats import Array, ClusterStats
from ...core.threads import ordered_sum
from .bisection import JITTER, LONG_ROW, MOST_CUTS, Groups, bisect
from .routines import Routines

if TYPE_CHECKING:
    from .loaded import HostRows

BATCH_NUMBERS = 2**18
"""The most numbers in the groups that are cut at once, so that their arrays stay in cache."""

FREE_NUMBERS = 2**15
"""Padding a mixture's groups to this many numbers costs less than cutting the short ones apart from the long."""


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


def _assign(request: CutRequest, first: int) -> tuple[_Assigned, Groups]:
    """Return the rows and the components of a ``request``, with the components numbered from ``first``."""
    components, rows, fewest = request.components, cast("HostRows", request.rows).rows, request.fewest
    (K, d), covariance = components.means.shape, components.covariance
    labels = cast("HostRows", request.rows).likeliest(components)[0].astype(np.int64)
    is_labelled = np.zeros(len(rows), bool) if rows.labels is None else rows.labels >= 0
    labels = labels if rows.labels is None else np.where(is_labelled, rows.labels, labels)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    sizes, counts = np.bincount(labels + 1, None, K + 1)[1:], np.bincount(labels + 1, weights, K + 1)[1:]
    # The padding depends on this request alone, so that its rounding does not depend on the rest of a batch.
    lengths = np.maximum(sizes, min(sizes.max(), FREE_NUMBERS // (K * (d + 4)))).clip(16)
    steps = np.minimum(1 << np.frexp(lengths - 1)[1], 512 if d < LONG_ROW else 64)
    lengths = -(-lengths // steps) * steps * ((counts >= 2 * fewest) & (sizes > 1))
    owners = np.where(labels < 0, -1, labels + first)
    factors = np.broadcast_to(covariance.factors, (K, d, d) if covariance.scatter.matrices else (K, d))
    least, draws = fewest / np.maximum(counts, fewest), request.rng.standard_normal((K, d + MOST_CUTS))
    units, own_volumes = request.units * np.ones((K, d)), np.full(K, request.own_volumes)
    blurs = np.sqrt(request.floors) * (covariance.precision_diagonals * request.floors > 0.1) * np.ones((K, d))
    return (
        _Assigned(rows.X, weights, is_labelled, owners, sizes, counts, lengths, JITTER * request.rng.random((K,))),
        Groups(components.means, factors, units, blurs, least, own_volumes, draws),
    )


def _joined(records: tuple[tuple[Array, ...], ...]) -> Iterator[Array]:
    """Return the arrays of some records end to end. A lone record's, which may be large, are not copied."""
    return iter(records[0]) if len(records) == 1 else map(np.concatenate, zip(*records, strict=True))


def _batches(lengths: Array, n_features: int) -> Iterator[tuple[Array, int]]:
    """Yield components of one padded length, and that length."""
    for length in sorted(set(lengths.tolist()) - {0}):
        alike, size = np.flatnonzero(lengths == length), max(1, BATCH_NUMBERS // (length * max(n_features, 4)))
        for first in range(0, len(alike), size):
            yield alike[first : first + size], length


def _cut(rows: _Assigned, groups: Groups, own_matrices: bool, n_jobs: int | None) -> tuple[Array, Array]:
    """Return the half of each row, ``2 * owner + side``, and the misfit of each component: -inf if it has no cut."""
    K, sizes = len(rows.sizes), rows.sizes
    order = rows.owners.astype(np.min_scalar_type(-K)).argsort(kind="stable")  # a radix sort; the noise comes first
    firsts = len(order) - sizes[::-1].cumsum()[::-1]
    sides, misfits = np.zeros(len(order), bool), np.full(K, -np.inf)

    def cut_batch(batch: tuple[Array, int]) -> int:
        chosen, length = batch
        places = np.arange(length)
        real = places < sizes[chosen, None]
        members = order.take(firsts[chosen, None] + places * real)
        weights = rows.weights.take(members) * real / rows.counts[chosen, None]
        known = Groups(*(values[chosen] for values in groups))
        sides[members], misfits[chosen] = bisect(rows.X[members].mT, weights[:, None], known, own_matrices)
        return 0

    if batches := list(_batches(rows.lengths, rows.X.shape[1])):  # threads repay their start only on a large job
        ordered_sum(cut_batch, batches[::-1], n_jobs if rows.X.size > BATCH_NUMBERS / 4 else 1)
    halves = 2 * rows.owners + sides
    if rows.is_labelled.any():  # Most of those stay in the first half, which keeps its number.
        labelled = np.bincount(halves[rows.is_labelled], None, 2 * K)
        halves ^= (labelled[1::2] > labelled[::2])[rows.owners]
    return halves, np.where(misfits > -np.inf, rows.counts * np.maximum(misfits, rows.least_misfits), -np.inf)


def best_cuts(requests: Sequence[CutRequest], routines: Routines) -> list[Cuts]:
    """See `core.backend.Backend.cuts`."""
    edges = np.cumsum([0] + [len(request.components.means) for request in requests]).tolist()
    each_rows, each_groups = zip(*map(_assign, requests, edges), strict=True)
    rows, groups = _Assigned(*_joined(each_rows)), Groups(*_joined(each_groups))
    n_jobs = cast("HostRows", requests[0].rows).rows.n_jobs
    labels, misfits = _cut(rows, groups, requests[0].own_matrices, n_jobs)
    form = FULL if any(request.scatter is FULL for request in requests) else DIAG
    labelled = Rows(rows.X, rows.weights, labels, n_jobs=n_jobs)
    halves = routines.labelled(labelled, range(2 * edges[-1]), form, groups.means.repeat(2, 0))
    found = []
    for first, end in pairwise(edges):
        own = slice(2 * first, 2 * end)
        stats = ClusterStats.centred(halves.counts[own], halves.means[own], halves.scatter[own], form)
        found.append(Cuts(stats, misfits[first:end]))
    return found

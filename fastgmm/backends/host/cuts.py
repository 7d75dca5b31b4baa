"""Gather the rows of each component of many mixtures, so that `bisection` can cut them all at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from ...core.backend import CutRequest, Cuts
from ...core.covariance import Diagonal, Full
from ...core.rows import Rows
from ...core.scatter import DIAG, FULL
from ...core.stats import Array, ClusterStats
from ...core.threads import ordered_sum
from .bisection import JITTER, LONG_ROW, MOST_CUTS, Groups, Projector, bisect
from .routines import Routines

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


def owners_and_weights(each: Sequence[Rows]) -> tuple[Array, Array]:
    """Return, for the rows of some tables end to end, the table that each is from, and its weight."""
    owners = np.arange(len(each)).repeat([len(rows.X) for rows in each])
    if all(rows.weights is None for rows in each):
        return owners, np.ones(len(owners))
    return owners, np.concatenate([np.ones(len(rows)) if rows.weights is None else rows.weights for rows in each])


def end_to_end(each: Sequence[Rows]) -> Array:
    """Return the values of some tables together. A lone one's, which may be large, are not copied."""
    return each[0].X if len(each) == 1 else np.concatenate([rows.X for rows in each])


def numbered_throughout(each: Sequence[Rows], likeliest: Array, sizes: list[int]) -> tuple[Array, Array, Array]:
    """Return, for the rows of some tables end to end, the component of each, its weight, and whether it has a label.

    A row goes to its label, or else to its ``likeliest`` component. The tables have mixtures of these ``sizes``, whose
    components are numbered one after another. Noise stays -1.
    """
    (tables, weights), is_labelled = owners_and_weights(each), np.zeros(len(likeliest), bool)
    if any(own.labels is not None for own in each):
        known = np.concatenate([np.full(len(own), -1) if own.labels is None else own.labels for own in each])
        likeliest = np.where(is_labelled := known >= 0, known, likeliest)
    firsts = np.array([0, *accumulate(sizes[:-1])])
    return np.where(likeliest < 0, -1, likeliest + firsts[tables]), weights, is_labelled


def in_parts(stats: ClusterStats, sizes: list[int]) -> list[ClusterStats]:
    """Divide the clusters of some ``stats`` into consecutive parts of these ``sizes``."""
    parts = starmap(slice, pairwise([0, *accumulate(sizes)]))
    return [ClusterStats.centred(stats.counts[own], stats.means[own], stats.scatter[own], stats.form) for own in parts]


def _by_component(arrays: Iterable[Array], sizes: list[int], shape: tuple[int, ...]) -> Array:
    """Join arrays that have an entry of this ``shape`` for each of so many components, or that broadcast to that."""
    joined, first = np.empty((sum(sizes), *shape)), 0
    for array, size in zip(arrays, sizes, strict=True):
        joined[first : (first := first + size)] = array
    return joined


def _assign(requests: Sequence[CutRequest], labels: Array, Ks: list[int]) -> tuple[_Assigned, Groups]:
    """Return the rows and the components of some ``requests``, with the components numbered throughout."""
    each = [request.rows.visited() for request in requests]
    owners, weights, is_labelled = numbered_throughout(each, labels, Ks)
    d, n_components, firsts = each[0].n_features, sum(Ks), [0, *accumulate(Ks[:-1])]
    sizes, counts = (np.bincount(owners + 1, by, n_components + 1)[1:] for by in (None, weights))
    fewest, own_volumes = np.array([(each.fewest, each.own_volumes) for each in requests]).repeat(Ks, 0).T
    # The padding depends on a component's own request alone, so that its rounding does not depend on the rest.
    shortest = np.minimum(np.maximum.reduceat(sizes, firsts), FREE_NUMBERS // (d + 4) // np.array(Ks))
    lengths = np.maximum(np.maximum(sizes, shortest.repeat(Ks)), 16)
    steps = np.minimum(1 << np.frexp(lengths - 1)[1], 512 if d < LONG_ROW else 64)
    lengths = -(-lengths // steps) * steps * ((counts >= 2 * fewest) & (sizes > 1))

    form = Full if requests[0].components.covariance.scatter.matrices else Diagonal
    shape = form.scatter.shape(1, d)[1:]
    factors = _by_component((request.components.covariance.factors for request in requests), Ks, shape)
    floors = _by_component((request.floors for request in requests), Ks, (d,))
    blurs = np.sqrt(floors) * (form(factors=factors).precision_diagonals * floors > 0.1)
    units = _by_component((request.units for request in requests), Ks, (d,))
    means = np.concatenate([request.components.means for request in requests])
    streams = [(request.rng, K) for request, K in zip(requests, Ks, strict=True)]
    draws = np.concatenate([rng.standard_normal((K, d + MOST_CUTS)) for rng, K in streams])
    least_misfits = JITTER * np.concatenate([rng.random_sample(K) for rng, K in streams])
    return (
        _Assigned(end_to_end(each), weights, is_labelled, owners, sizes, counts, lengths, least_misfits),
        Groups(means, factors, units, blurs, fewest / np.maximum(counts, fewest), own_volumes > 0, draws),
    )


def _batches(lengths: Array, n_features: int) -> Iterator[tuple[Array, int]]:
    """Yield components of one padded length, and that length."""
    for length in sorted(set(lengths.tolist()) - {0}):
        alike, size = np.flatnonzero(lengths == length), max(1, BATCH_NUMBERS // (length * max(n_features, 4)))
        for first in range(0, len(alike), size):
            yield alike[first : first + size], length


def _cut(
    rows: _Assigned, groups: Groups, own_matrices: bool, projector: Projector, n_jobs: int | None
) -> tuple[Array, Array]:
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
        weights = (rows.weights.take(members) * real / rows.counts[chosen, None])[:, None]
        known = Groups(*(values[chosen] for values in groups))
        projections, radii = projector(rows.X, members, weights, known, own_matrices)
        sides[members], misfits[chosen] = bisect(projections, radii, weights, known, own_matrices)
        return 0

    if batches := list(_batches(rows.lengths, rows.X.shape[1])):  # on short rows, Python's lock leaves threads no gain
        ordered_sum(cut_batch, batches[::-1], n_jobs if rows.X.shape[1] >= LONG_ROW else 1)
    halves = 2 * rows.owners + sides
    if rows.is_labelled.any():  # Most of those stay in the first half, which keeps its number.
        labelled = np.bincount(halves[rows.is_labelled], None, 2 * K)
        halves ^= (labelled[1::2] > labelled[::2])[rows.owners]
    return halves, np.where(misfits > -np.inf, rows.counts * np.maximum(misfits, rows.least_misfits), -np.inf)


def best_cuts(requests: Sequence[CutRequest], likeliest: Array, routines: Routines, projector: Projector) -> list[Cuts]:
    """See `core.backend.Backend.cuts`. ``likeliest`` is the component of each row of each request, end to end."""
    sizes = [len(request.components.means) for request in requests]
    (rows, groups), edges = _assign(requests, likeliest, sizes), [0, *accumulate(sizes)]
    n_jobs = requests[0].rows.visited().n_jobs
    labels, misfits = _cut(rows, groups, requests[0].own_matrices, projector, n_jobs)
    form = FULL if any(request.scatter is FULL for request in requests) else DIAG
    labelled = Rows(rows.X, rows.weights, labels, n_jobs=n_jobs)
    halves = routines.labelled(labelled, range(2 * edges[-1]), form, groups.means.repeat(2, 0))
    each = zip(in_parts(halves, [2 * size for size in sizes]), pairwise(edges), strict=True)
    return [Cuts(stats, misfits[first:end]) for stats, (first, end) in each]

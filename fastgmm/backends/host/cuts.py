"""Gather the rows of each component of many mixtures, so that `bisection` can cut them all at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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


class Members(NamedTuple):
    """The rows of one or more requests, and those that belong to each of their components."""

    X: Array
    weights: Array
    order: Array  # the rows, component after component
    starts: Array  # where each component's begin in that
    sizes: Array  # their number; 0 if they are too few to cut
    n_jobs: int | None


Bisector = Callable[[Members, Groups, bool], tuple[Array, Array]]
"""Takes rows, what is known of their components, and whether the halves may have matrices of their own.

It returns the side of each row, 0 or 1, and each component's misfit for one row: -inf if it has no cut.
"""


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


def _groups(requests: Sequence[CutRequest], Ks: list[int], least: Array) -> Groups:
    """Return what is known of the components of some ``requests``, numbered throughout."""
    d, own_volumes = requests[0].components.means.shape[1], np.repeat([each.own_volumes for each in requests], Ks)
    form = Full if requests[0].components.covariance.scatter.matrices else Diagonal
    shape = form.scatter.shape(1, d)[1:]
    factors = _by_component((request.components.covariance.factors for request in requests), Ks, shape)
    floors = _by_component((request.floors for request in requests), Ks, (d,))
    blurs = np.sqrt(floors) * (form(factors=factors).precision_diagonals * floors > 0.1)
    units = _by_component((request.units for request in requests), Ks, (d,))
    means = np.concatenate([request.components.means for request in requests])
    draws = np.concatenate([each.rng.standard_normal((K, d + MOST_CUTS)) for each, K in zip(requests, Ks, strict=True)])
    return Groups(means, factors, units, blurs, least, own_volumes, draws)


def in_batches(projector: Projector, rows: Members, groups: Groups, own_matrices: bool) -> tuple[Array, Array]:
    """Be a `Bisector` by array arithmetic, on components that are padded to a few lengths."""
    sizes, d = rows.sizes, rows.X.shape[1]
    steps = np.minimum(1 << np.frexp(sizes - 1)[1], 512 if d < LONG_ROW else 64)
    lengths, batches = -(-sizes // steps) * steps, []
    for length in sorted(set(lengths.tolist()) - {0}, reverse=True):
        alike, size = np.flatnonzero(lengths == length), max(1, BATCH_NUMBERS // (length * max(d, 4)))
        batches += [(alike[first : first + size], length) for first in range(0, len(alike), size)]
    sides, misfits = np.zeros(len(rows.X), np.int64), np.full(len(sizes), -np.inf)

    def cut_batch(batch: tuple[Array, int]) -> int:
        chosen, length = batch
        places = np.arange(length)
        real = places < sizes[chosen, None]
        members = rows.order.take(rows.starts[chosen, None] + places * real)
        weights = (rows.weights.take(members) * real)[:, None]
        weights /= weights.sum(2, keepdims=True)
        known = Groups(*(values[chosen] for values in groups))
        projections, radii = projector(rows.X, members, weights, known, own_matrices)
        beyond, misfits[chosen] = bisect(projections, radii, weights, known, own_matrices)
        sides[members[real]] = (beyond & (misfits[chosen, None] > -np.inf))[real]
        return 0

    if batches:
        ordered_sum(cut_batch, batches, rows.n_jobs)
    return sides, misfits


def best_cuts(requests: Sequence[CutRequest], likeliest: Array, routines: Routines, bisector: Bisector) -> list[Cuts]:
    """See `core.backend.Backend.cuts`. ``likeliest`` is the component of each row of each request, end to end."""
    each, Ks = [request.rows.visited() for request in requests], [len(request.components.means) for request in requests]
    owners, weights, is_labelled = numbered_throughout(each, likeliest, Ks)
    edges, K = [0, *accumulate(Ks)], sum(Ks)
    sizes, counts = (np.bincount(owners + 1, by, K + 1)[1:] for by in (None, weights))
    fewest = np.repeat([request.fewest for request in requests], Ks)
    order = owners.astype(np.min_scalar_type(-K)).argsort(kind="stable")  # a radix sort; the noise comes first
    starts, can_be_cut = len(order) - sizes[::-1].cumsum()[::-1], (counts >= 2 * fewest) & (sizes > 1)
    rows = Members(end_to_end(each), weights, order, starts, sizes * can_be_cut, each[0].n_jobs)
    groups = _groups(requests, Ks, fewest / np.maximum(counts, fewest))
    sides, misfits = bisector(rows, groups, requests[0].own_matrices)

    # Components that all fit well take turns.
    least = JITTER * np.concatenate([request.rng.random_sample(n) for request, n in zip(requests, Ks, strict=True)])
    misfits = np.where(misfits > -np.inf, counts * np.maximum(misfits, least), -np.inf)
    labels = 2 * owners + sides
    if is_labelled.any():  # Most of those stay in the first half, which keeps its number.
        known = np.bincount(labels[is_labelled], None, 2 * K)
        labels ^= (known[1::2] > known[::2])[owners]
    form = FULL if any(request.scatter is FULL for request in requests) else DIAG
    labelled = Rows(rows.X, weights, labels, n_jobs=rows.n_jobs)
    halves = routines.labelled(labelled, range(2 * K), form, groups.means.repeat(2, 0))
    parts = zip(in_parts(halves, [2 * n for n in Ks]), pairwise(edges), strict=True)
    return [Cuts(stats, misfits[first:end]) for stats, (first, end) in parts]

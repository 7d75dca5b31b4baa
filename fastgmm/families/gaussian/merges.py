"""Price the merges of a search's Gaussians, and make them. Each call serves many candidates."""

from __future__ import annotations

from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from ...core.arithmetic import split_entropy
from ...core.batches import stack_mixtures, stack_padded, statistics_at
from ...core.covariance import Full
from ...core.mixture import Mixture
from ...core.stats import Array, ClusterStats
from ...fitting.candidates import Candidate, optimism
from ...fitting.plans import Plan, batched, each_batched

Pair = tuple[int, int]
"""Two components ``a < b`` to merge. ``a == b`` drops that one."""

NEIGHBOURS = 4
"""Partners with which each component's merge is priced."""

TINY = np.finfo(float).tiny

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(10)
"""A rule for the expectation over a standard normal number."""


def stacked(parents: list[Candidate]) -> ClusterStats:
    """Return the batch of the statistics that the mixtures of some candidates stand for."""
    batch = stack_mixtures([parent.mixture for parent in parents])
    return batch.moments(np.array([[parent.sample.weight] for parent in parents]), parents[0].model.scatter)


def _members(each: list[list[Pair]]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Return the first and the second members of some lists of pairs, as indices into a batch. Short lists repeat."""
    length, own = max(map(len, each)), np.arange(len(each))[:, None]
    pairs = np.array([[*chain(*pairs), *pairs[0] * (length - len(pairs))] for pairs in each])
    return (own, pairs[:, 0::2]), (own, pairs[:, 1::2])


def _joined(counts: Array, means: Array, added: Array, added_means: Array) -> tuple[Array, Array, Array]:
    """Return the count and mean of each union, and the vector whose outer product it adds to the scatter."""
    totals, gaps = counts + added, added_means - means
    fractions = added / totals
    return totals, means + fractions[..., None] * gaps, gaps * np.sqrt(counts * fractions)[..., None]


# ---------------------------------------------------------------- prices


def _likely_pairs(mixture: Mixture) -> list[Pair]:
    """Return pairs ``a < b``: each component with its nearest, by their symmetric Kullback-Leibler divergence."""
    (K, d), covariance = mixture.means.shape, mixture.covariance
    if K <= 2 * NEIGHBOURS + 2:
        return list(combinations(range(K), 2))
    form, means = covariance.scatter, mixture.means - mixture.weights @ mixture.means
    shape = (K, d, d) if form.matrices else (K, d)
    precisions = np.broadcast_to(covariance.precisions(), shape)
    pulls = (precisions @ means[:, :, None])[:, :, 0] if form.matrices else precisions * means
    squares = covariance.values + (means[:, :, None] * means[:, None] if form.matrices else means**2)
    # The mean squared distance from the centre of each component to the draws of each other.
    distances = (precisions.reshape(K, -1) @ squares.reshape(K, -1).T) - 2 * (pulls @ means.T)
    distances += np.vecdot(pulls, means)[:, None]
    weights = mixture.weights
    costs = (distances + distances.T - 2 * d) / (1 / weights + 1 / weights[:, None]) + np.diag(np.full(K, np.inf))
    own, partners = np.arange(K)[:, None], np.argpartition(costs, NEIGHBOURS)[:, :NEIGHBOURS]
    codes = np.unique((np.minimum(own, partners) * K + np.maximum(own, partners))[own != partners])
    return [divmod(code, K) for code in codes.tolist()]


def _information(fractions: Array, separations: Array) -> Array:
    """Return the nats that a row holds about which of two components it came from.

    The second has these ``fractions`` of the rows. The two differ as much as normal distributions whose means are
    ``separations`` deviations apart.
    """
    log_odds, gaps = np.log(fractions / (1 - fractions))[..., None], separations[..., None]
    log_ratios = gaps * (NODES - gaps / 2)  # of the other component's density to the row's own
    first, second = (np.logaddexp(0, log_ratios + odds) @ NODE_WEIGHTS for odds in (log_odds, -log_odds))
    return split_entropy(fractions) - ((1 - fractions) * first + fractions * second) / NODE_WEIGHTS.sum()


@np.errstate(all="ignore")
def _losses(requests: list[tuple[Candidate, list[Pair]]]) -> list[list[float]]:
    """Return about how much each merge would lose in the eyes of the judge.

    If each row's component were known, the loss would be the growth in log-volume (Runnalls, 2007): a part because the
    means differ, and a part because the shapes do. A mixture has less to lose, by the `_information` in its rows.
    """
    parents, (a, b) = [parent for parent, _ in requests], _members([pairs for _, pairs in requests])
    mixture, model = stack_mixtures([parent.mixture for parent in parents]), parents[0].model
    form, (K, d) = model.scatter, mixture.means.shape[1:]
    own_counts = mixture.weights * np.array([[parent.sample.weight] for parent in parents])
    counts, means, between = _joined(own_counts[a], mixture.means[a], own_counts[b], mixture.means[b])
    fractions = (own_counts[b] / (counts + TINY)).clip(1e-12, 1 - 1e-12)
    if form.pooled:
        squares = np.square(between @ mixture.covariance.factors[:, 0]).sum(-1)
        total = own_counts.sum(-1, keepdims=True)
        losses, differences = total / 2 * np.log1p(squares / total), squares / counts
    else:
        # The union's covariance is the mean of the two, plus the outer product of the offset.
        values = mixture.covariance.as_scatter(np.ones(own_counts.shape), form, d)
        within = values[a] * form.per_matrix(1 - fractions) + values[b] * form.per_matrix(fractions)
        offsets = between / np.sqrt(counts)[..., None]
        added = np.square(offsets)
        if model.is_spherical:
            added = np.broadcast_to(added.mean(-1, keepdims=True), added.shape)
        if form.matrices:
            averaged = parents[0].sample.backend.algebra.factorised(Full, within)
            log_within = -2 * averaged.log_determinants(d)
            stretches = np.square(offsets[..., None, :] @ averaged.factors).sum(-1)  # along the offset alone
        else:
            log_within, stretches = np.log(within).sum(-1), added / within
        by_means, own = np.log1p(stretches).sum(-1), own_counts * mixture.covariance.log_determinants(d)
        log_merged, variances = log_within + by_means, form.diagonal(within) + added
        losses = counts * log_merged / 2 + own[a] + own[b]
        differences = np.minimum(stretches.sum(-1), 1e40) + 2 * losses / counts - by_means
        centres, spreads = np.array([parent.sample.spread for parent in parents]).swapaxes(0, 1)[:, :, None]
        widest = np.maximum(spreads + np.square(means - centres), variances)
        n_rows = stack_padded([parent.n_rows for parent in parents], K)
        losses += counts * optimism(model, n_rows[a] + n_rows[b], log_merged / 2, variances, widest)
    losses -= counts * _information(fractions, np.sqrt(np.maximum(differences, 0) / (fractions * (1 - fractions))))
    penalties = stack_padded([parent.penalties for parent in parents], K)
    losses -= penalties[a] + penalties[b]
    each = np.where(np.isnan(losses), np.inf, losses).tolist()
    return [own[: len(pairs)] for own, (_, pairs) in zip(each, requests, strict=True)]


class Merges(NamedTuple):
    """Pairs of components, and the cost of merging each."""

    pairs: list[Pair]
    costs: list[float]

    def cheapest(self, n_merges: int, barred: Pair | None = None) -> list[Pair]:
        """Return up to ``n_merges`` pairs with no component in common, other than the one that is ``barred``.

        Where a cheap pair has to wait for a member, its place is not given to a far dearer one.
        """
        ranked = sorted(each for each in zip(self.costs, self.pairs, strict=True) if each[1] != barred)
        limit = 4 * max([1.0, *(cost for cost, _ in ranked[:n_merges])])
        chosen: list[Pair] = []
        used: set[int] = set()
        for cost, pair in ranked:
            if len(chosen) == n_merges or cost > limit:
                break
            if used.isdisjoint(pair):
                chosen.append(pair)
                used.update(pair)
        return chosen


def priced(parent: Candidate, n_classes: int) -> Plan[Merges]:
    """Price the likely merges of a ``parent``'s components. Two of the first ``n_classes`` never merge."""
    pairs = [pair for pair in _likely_pairs(parent.mixture) if pair[1] >= n_classes]
    return Merges(
        pairs, (yield from batched(_losses, (parent.kind, parent.model.name), (parent, pairs))) if pairs else []
    )


# ---------------------------------------------------------------- merging


def _merged(requests: list[tuple[Candidate, list[Pair]]]) -> list[ClusterStats]:
    stats, each = stacked([parent for parent, _ in requests]), []
    left = np.ones(len(requests))  # the part of the weight that is not dropped
    for i, (parent, pairs) in enumerate(requests):
        partners, weights = dict(pairs), parent.mixture.weights
        each.append([(k, partners.get(k, k)) for k in range(len(weights)) if k not in partners.values()])
        if dropped := [a for a, b in pairs if a == b]:
            left[i] -= weights[dropped].sum() / weights.sum()
    form, (a, b), sizes = stats.form, _members(each), [len(kept) for kept in each]
    has_partner = (a[1] != b[1]) & (np.arange(max(sizes)) < np.array(sizes)[:, None])
    counts, means, between = _joined(stats.counts[a], stats.means[a], stats.counts[b] * has_partner, stats.means[b])
    if form.pooled:
        scatter = stats.scatter * left[:, None, None, None] + form.outer(between, between)
    else:
        scatter = stats.scatter[a] + (stats.scatter[b] * form.per_matrix(has_partner) + form.outer(between, between))
    batch = ClusterStats.centred(counts, means, scatter, form, np.zeros(len(sizes)))
    return [statistics_at(batch, i, size) for i, size in enumerate(sizes)]


def merged(parent: Candidate, choices: list[list[Pair]]) -> Plan[list[ClusterStats]]:
    """Return a ``parent``'s statistics after each of some ``choices`` of merges. A pair takes its first one's place."""
    return each_batched(_merged, parent.kind, [(parent, pairs) for pairs in choices])

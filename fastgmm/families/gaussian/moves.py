"""The moves of a search among Gaussians: split the components that fit worst, and merge the pairs that cost least."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.arithmetic import product, split_entropy
from ...core.backend import CutRequest, LoadedRows
from ...core.batches import mixture_at, stack_statistics
from ...core.mixture import Mixture
from ...core.stats import Array, ClusterStats
from ...fitting.candidates import Candidate, optimism
from ...fitting.em import stack_families, where_possible
from ...fitting.family import Family
from ...fitting.plans import Plan, batched, each_batched, together
from ...fitting.search import SPLIT_PASSES, Search, stream
from ...models.covariance_models import FEW
from ...models.ridge import add_ridge

NEIGHBOURS = 4
"""Partners with which each component's merge is priced."""

TINY = np.finfo(float).tiny

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(10)
"""A rule for the expectation over a standard normal number."""


# ---------------------------------------------------------------- from statistics to mixtures


def _first_mixtures(requests: list[tuple[Family, ClusterStats]]) -> list[Mixture | None]:
    """Take the M-step from the statistics of many searches at once. None stands for a singular one."""
    families, starts = zip(*requests, strict=True)
    sizes = [len(stats.counts) for stats in starts]
    family, stats = stack_families(families, max(sizes)), stack_statistics(starts, max(sizes))
    batch, singular = where_possible(type(family).maximise, family, stats.reduced(family.model.scatter), None)
    return [None if batch is None or i in singular else mixture_at(batch, i, size) for i, size in enumerate(sizes)]


# ---------------------------------------------------------------- splits


def split(parents: ClusterStats, halves: ClusterStats, chosen: Array) -> ClusterStats:
    """Return statistics in which each ``chosen`` component is its first half, and the second halves come last."""
    K, form = len(parents.counts), parents.form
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


def _with_cluster(stats: ClusterStats, new: ClusterStats) -> ClusterStats:
    """Append the one cluster of ``new``, widened by the covariance of the heaviest, since it may have a single row."""
    form, scatter, k = stats.form, stats.scatter, stats.counts.argmax()
    if not form.pooled:
        scatter = np.concatenate([scatter, new.scatter + scatter[k] * new.counts[0] / stats.counts[k]])
    return ClusterStats.centred(np.append(stats.counts, new.counts), np.vstack([stats.means, new.means]), scatter, form)


# ---------------------------------------------------------------- merges


def _likely_pairs(mixture: Mixture) -> tuple[Array, Array]:
    """Return pairs ``a < b``: each component with its nearest, by their symmetric Kullback-Leibler divergence."""
    (K, d), covariance = mixture.means.shape, mixture.covariance
    if K <= 2 * NEIGHBOURS + 2:
        return np.triu_indices(K, 1)
    form, means = covariance.scatter, mixture.means - mixture.weights @ mixture.means
    shape = (K, d, d) if form.matrices else (K, d)
    precisions = np.broadcast_to(covariance.precisions(), shape)
    pulls = (precisions @ means[:, :, None])[:, :, 0] if form.matrices else precisions * means
    squares = covariance.values + (means[:, :, None] * means[:, None] if form.matrices else means**2)
    # The mean squared distance from the centre of each component to the draws of each other.
    distances = product(precisions.reshape(K, -1), squares.reshape(K, -1).T) - 2 * product(pulls, means.T)
    distances += np.vecdot(pulls, means)[:, None]
    weights = mixture.weights
    costs = (distances + distances.T - 2 * d) / (1 / weights + 1 / weights[:, None]) + np.diag(np.full(K, np.inf))
    own, partners = np.arange(K)[:, None], np.argpartition(costs, NEIGHBOURS)[:, :NEIGHBOURS]
    return np.divmod(np.unique((np.minimum(own, partners) * K + np.maximum(own, partners))[own != partners]), K)


def _joined(stats: ClusterStats, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return the count and mean of each pair, and the vector whose outer product its union adds to the scatter."""
    counts, gaps = stats.counts[a] + stats.counts[b], stats.means[b] - stats.means[a]
    fractions = stats.counts[b] / counts
    return counts, stats.means[a] + fractions[:, None] * gaps, gaps * np.sqrt(stats.counts[a] * fractions)[:, None]


def _information(fractions: Array, separations: Array) -> Array:
    """Return the nats that a row holds about which of two components it came from.

    The second has these ``fractions`` of the rows. The two differ as much as normal distributions whose means are
    ``separations`` deviations apart.
    """
    log_odds, gaps = np.log(fractions / (1 - fractions))[:, None], separations[:, None]
    log_ratios = gaps * (NODES - gaps / 2)  # of the other component's density to the row's own
    first, second = (np.logaddexp(0, log_ratios + odds) @ NODE_WEIGHTS for odds in (log_odds, -log_odds))
    return split_entropy(fractions) - ((1 - fractions) * first + fractions * second) / NODE_WEIGHTS.sum()


@np.errstate(all="ignore")
def _merge_losses(parent: Candidate, a: Array, b: Array) -> Array:
    """Return about how much each merge would lose in the eyes of the judge.

    If each row's component were known, the loss would be the growth in log-volume (Runnalls, 2007): a part because the
    means differ, and a part because the shapes do. A mixture has less to lose, by the `_information` in its rows.
    """
    mixture, model, stats = parent.mixture, parent.model, parent.moments
    form, (counts, means, between), total = stats.form, _joined(stats, a, b), stats.counts.sum()
    if form.pooled:
        squares = np.square(mixture.covariance.standardise(0, between)).sum(1)
        losses, differences, penalties = total / 2 * np.log1p(squares / total), squares / counts, np.zeros(len(a))
    else:
        within = stats.scatter[a] + stats.scatter[b]
        merged = add_ridge(within + form.outer(between, between), form, counts, np.full(means.shape[1], TINY))
        both = np.array([within, merged]) / form.per_matrix(counts)
        if model.is_spherical:
            both = np.broadcast_to(both.mean(-1, keepdims=True), both.shape)
        log_within, log_merged = np.linalg.slogdet(both)[1] if form.matrices else np.log(both).sum(-1)
        own = stats.counts * mixture.covariance.log_determinants(mixture.means.shape[1])
        losses, variances = counts * log_merged / 2 + own[a] + own[b], form.diagonal(both[1])
        by_means = log_merged - log_within
        gaps = np.expm1(by_means) if form.matrices else (both[1] / both[0] - 1).sum(-1)
        differences = np.minimum(gaps, 1e40) + 2 * losses / counts - by_means
        widest = np.maximum(parent.sample.spread[1] + np.square(means - parent.sample.spread[0]), variances)
        penalties = counts * optimism(model, parent.n_rows[a] + parent.n_rows[b], log_merged / 2, variances, widest)
    fractions = np.clip(stats.counts[b] / counts, 1e-12, 1 - 1e-12)
    losses -= counts * _information(fractions, np.sqrt(np.maximum(differences, 0) / (fractions * (1 - fractions))))
    return losses + penalties - parent.penalties[a] - parent.penalties[b]


class Merges(NamedTuple):
    """Pairs of components ``a < b`` of the ``stats``, and the cost of merging each. ``a == b`` drops that one."""

    stats: ClusterStats
    a: Array
    b: Array
    costs: Array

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


# ---------------------------------------------------------------- the search


class Move(NamedTuple):
    """The ``start`` of a mixture with extra components, and the component that each of those came from."""

    start: ClusterStats
    parents: Array


@dataclass(eq=False)
class GaussianSearch(Search):
    """A search whose candidates are split and merged as statistics."""

    def mixtures(self, starts: list[ClusterStats]) -> Plan[list[Mixture | None]]:
        if not starts:
            return batched(list, None, [])  # it waits for the other searches, so as to climb with them
        if len({stats.form for stats in starts}) > 1:
            starts = [stats.reduced(self.model.scatter) for stats in starts]
        families = self.blurred([stats.means for stats in starts])
        key = self.family.batch_key(self.n_components), self.sample.n_features, starts[0].form, families[0].blur is None
        return each_batched(_first_mixtures, key, list(zip(families, starts, strict=True)))

    def _splits(
        self, parent: Candidate, values: LoadedRows, rng: np.random.RandomState
    ) -> Plan[tuple[ClusterStats, Array]]:
        """Return the halves of each of a ``parent``'s components, and those that can be cut, worst fitting first."""
        mixture, model, sample = parent.mixture, self.model, self.sample
        request = CutRequest(
            values,
            parent.components,
            units=np.sqrt(mixture.covariance.scatter.pool(mixture.weights) @ mixture.covariance.variances),
            floors=self.family.ridge[None] + (0 if parent.blur is None else parent.blur),
            fewest=FEW * sample.row_weight,
            own_volumes=model.own_volumes,
            own_matrices=model.own_matrices,
            scatter=model.scatter,
            rng=rng,
        )
        rows = (sample.n_features, sample.dtype) if sample.is_small else sample
        halves, misfits = yield from batched(
            sample.backend.cuts, (rows, model.scatter.matrices, model.own_matrices), request
        )
        return halves, np.argsort(-misfits, kind="stable")[: np.count_nonzero(misfits > -np.inf)]

    def merges(self, parent: Candidate) -> Merges:
        """Price the likely pairs. Two classes never merge."""
        stats, (a, b) = parent.moments, _likely_pairs(parent.mixture)
        a, b = a[b >= self.n_classes], b[b >= self.n_classes]
        costs = _merge_losses(parent, a, b) if len(a) else np.zeros(0)
        return Merges(stats, a, b, np.where(np.isnan(costs), np.inf, costs))

    def cheapest_loss(self) -> float:
        return float(self.merges(self.best).costs.min(initial=np.inf))

    def other_moves(self, parent: Candidate, size: int, n_moves: int) -> list[Move]:
        """Return moves that add ``size`` components where no cut would put one."""
        return []

    def _far_rows(self, parent: Candidate, values: LoadedRows) -> ClusterStats | None:
        """Return the statistics of the rows that lie far from every component, if there are any."""
        return self.sample.outliers_from(parent.mixture, values, self.model.scatter)

    def _there_and_back(self, move: Move) -> Plan[Candidate | None]:
        """Climb with the extra components, and merge back by another way."""
        K, has_moved = self.n_components, False
        (larger,) = yield from self.climb_from([move.start], SPLIT_PASSES)
        parents = np.concatenate([np.arange(K), move.parents])
        while larger and (excess := len(larger.mixture.means) - K):
            pairs = (merges := self.merges(larger)).cheapest(excess)
            a, b = merges.a[pairs], merges.b[pairs]
            is_new = np.where(a == b, (parents[a, None] != move.parents).all(1), parents[a] != parents[b])
            has_moved = has_moved or bool(is_new.any())
            if len(pairs) == excess and not has_moved:
                # These merges would only undo the splits, so the split that gains most has to stay.
                pairs, has_moved = merges.cheapest(excess, barred=pairs[-1]), True
            if not pairs:
                return None
            parents = np.delete(parents, merges.b[pairs])
            n_passes = self.n_passes if len(pairs) == excess else 1
            (larger,) = yield from self.climb_from([merges.merge(pairs)], n_passes)
        return larger

    def moves(self, size: int) -> Plan[list[Candidate | None]]:
        best, n_moves = self.best, self.n_tries
        values = self.sample.filled_by(best.components)
        halves, ranking = yield from self._splits(best, values, stream(self.state.seed, self.state.n_rounds))
        # Where passes are brief, several moves are tried at once: the worst components, and then the next worst.
        sets = [ranking[first : first + size] for first in range(0, len(ranking), size)[:n_moves]]
        moves = [Move(split(best.moments, halves, chosen), chosen) for chosen in sets]
        if not self.state.n_failures and (far := self._far_rows(best, values)):  # no cut can part so few
            start, parents = moves[0] if moves else Move(best.moments, ranking)
            moves[:1] = [Move(_with_cluster(start, far), np.append(parents, self.n_components))]
        moves += self.other_moves(best, size, min(n_moves, 2))
        return (yield from together(map(self._there_and_back, moves)))

    def resized(self, parent: Candidate, n_starts: int, rng: np.random.RandomState) -> Plan[list[ClusterStats]]:
        if (n_new := self.n_components - len(parent.mixture.means)) < 0:
            first = (merges := self.merges(parent)).cheapest(-n_new)
            choices = [first, merges.cheapest(-n_new, barred=first[-1])] if first else []
            return [merges.merge(pairs) for pairs in choices if len(pairs) == -n_new]
        halves, ranking = yield from self._splits(parent, self.sample.filled_by(parent.components), rng)
        firsts = range(len(ranking) - n_new + 1)[:n_starts]
        starts = [split(parent.moments, halves, ranking[first : first + n_new]) for first in firsts]
        return starts + [move.start for move in self.other_moves(parent, n_new, 1) if len(move.parents) == n_new]

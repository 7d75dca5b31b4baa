"""The moves of a search among Gaussians: split the components that fit worst, and merge the pairs that cost least."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.backend import CutRequest, LoadedRows
from ...core.batches import mixture_at, stack_statistics, statistics_at
from ...core.mixture import Mixture
from ...core.stats import ClusterStats
from ...fitting.candidates import Candidate
from ...fitting.em import stack_families, where_possible
from ...fitting.family import Family
from ...fitting.plans import Plan, batched, carry_out, each_batched, together
from ...fitting.search import SPLIT_PASSES, Search, stream
from ...models.covariance_models import FEW
from .merges import Merges, merged, priced, stacked

HIDDEN_GAIN = 16
"""A split may gain up to so many times what its cut shows, once EM has moved the halves and their neighbours."""

# ---------------------------------------------------------------- from statistics to mixtures


def _first_mixtures(requests: list[tuple[Family, ClusterStats]]) -> list[Mixture | None]:
    """Take the M-step from the statistics of many searches at once. None stands for a singular one."""
    families, starts = zip(*requests, strict=True)
    sizes = [len(stats.counts) for stats in starts]
    family, stats = stack_families(families, max(sizes)), stack_statistics(starts, max(sizes))
    batch, singular = where_possible(type(family).maximise, family, stats.reduced(family.model.scatter), None)
    return [None if batch is None or i in singular else mixture_at(batch, i, size) for i, size in enumerate(sizes)]


# ---------------------------------------------------------------- splits


@np.errstate(all="ignore")
def _pieces(requests: list[tuple[Candidate, ClusterStats]]) -> list[ClusterStats]:
    """Return, for each parent and the halves of its cuts, three clusters for each component: itself and its halves."""
    parents = stacked([parent for parent, _ in requests])
    form, (n, K, d) = parents.form, parents.means.shape
    halves = stack_statistics([halves for _, halves in requests], 2 * K)
    own_counts, own_means = halves.counts.reshape(n, K, 2), halves.means.reshape(n, K, 2, d)
    counts, means, scatter = parents.counts[:, :, None], parents.means[:, :, None], parents.scatter
    fractions = own_counts / own_counts.sum(2, keepdims=True)
    moved = means + (own_means - own_means[:, :, ::-1]) * (1 - fractions)[..., None]
    if not form.pooled:  # A hard cut is too narrow, and may have few rows, so it is blended with its parent.
        whole, shape = scatter[:, :, None], scatter.shape[2:]
        own = halves.scatter.reshape(n, K, 2, *shape) * form.per_matrix(0.75 * (counts * fractions) / own_counts)
        scatter = np.concatenate([whole, own + whole * form.per_matrix(0.25 * fractions)], 2).reshape(n, -1, *shape)
    counts, means = np.concatenate([counts, counts * fractions], 2), np.concatenate([means, moved], 2)
    batch = ClusterStats.centred(counts.reshape(n, -1), means.reshape(n, -1, d), scatter, form, np.zeros(n))
    return [statistics_at(batch, i, 3 * len(parent.n_rows)) for i, (parent, _) in enumerate(requests)]


def split(pieces: ClusterStats, chosen: list[int]) -> ClusterStats:
    """Return statistics in which each ``chosen`` component is its first half, and the second halves come last."""
    order = np.array([3 * k + (k in chosen) for k in range(len(pieces.counts) // 3)] + [3 * k + 2 for k in chosen])
    scatter = pieces.scatter if pieces.form.pooled else pieces.scatter.take(order, 0)
    return ClusterStats.centred(pieces.counts.take(order), pieces.means.take(order, 0), scatter, pieces.form)


def _with_cluster(stats: ClusterStats, new: ClusterStats) -> ClusterStats:
    """Append the one cluster of ``new``, widened by the covariance of the heaviest, since it may have a single row."""
    form, scatter, k = stats.form, stats.scatter, stats.counts.argmax()
    if not form.pooled:
        scatter = np.concatenate([scatter, new.scatter + scatter[k] * new.counts[0] / stats.counts[k]])
    counts, means = np.concatenate([stats.counts, new.counts]), np.concatenate([stats.means, new.means])
    return ClusterStats.centred(counts, means, scatter, form)


# ---------------------------------------------------------------- the search


class Move(NamedTuple):
    """The ``start`` of a mixture with extra components, and the component that each of those came from."""

    start: ClusterStats
    parents: list[int]


@dataclass(eq=False)
class GaussianSearch(Search):
    """A search whose candidates are split and merged as statistics."""

    def mixtures(self, starts: list[ClusterStats]) -> Plan[list[Mixture | None]]:
        if not starts:
            return []
        if len({stats.form for stats in starts}) > 1:
            starts = [stats.reduced(self.model.scatter) for stats in starts]
        families = yield from self.blurred([stats.means for stats in starts])
        key = self.family.batch_key(self.n_components), self.sample.n_features, starts[0].form, families[0].blur is None
        return (yield from each_batched(_first_mixtures, key, list(zip(families, starts, strict=True))))

    def _splits(
        self, parent: Candidate, values: LoadedRows, rng: np.random.RandomState
    ) -> Plan[tuple[ClusterStats, list[int], float]]:
        """Return the `_pieces` of a ``parent``'s components, and those that can be cut, worst fitting first.

        Also return the log-likelihood that the first one's cut gains.
        """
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
        kind = sample.kind, model.scatter.matrices, model.own_matrices
        halves, misfits = yield from batched(sample.backend.cuts, kind, request)
        pieces = yield from batched(_pieces, (parent.kind, halves.form), (parent, halves))
        ranked = sorted((-misfit, k) for k, misfit in enumerate(misfits.tolist()) if misfit > -np.inf)
        return pieces, [k for _, k in ranked], -ranked[0][0] if ranked else 0.0

    def merges(self, parent: Candidate) -> Plan[Merges]:
        """Price the ways in which a ``parent`` could do with one component fewer."""
        return priced(parent, self.n_classes)

    def cheapest_loss(self) -> float:
        return min(carry_out(self.merges(self.best)).costs, default=np.inf)

    def other_moves(self, parent: Candidate, size: int, n_moves: int) -> list[Move]:
        """Return moves that add ``size`` components where no cut would put one."""
        return []

    def _far_rows(self, parent: Candidate, values: LoadedRows) -> Plan[ClusterStats | None]:
        """Return the statistics of the rows that lie far from every component, if there are any."""
        return self.sample.outliers_from(parent.mixture, values, self.model.scatter)

    def _may_pay(self, parent: Candidate, gain: float) -> Plan[bool]:
        """Whether a split whose cut shows this ``gain`` could pay for the merge that must follow it.

        A cut looks along one direction, while the halves may differ in all their parameters. So each of those counts
        as a nat more.
        """
        most = HIDDEN_GAIN * (gain + self.n_parameters / self.n_components)
        return most >= min((yield from self.merges(parent)).costs, default=0)

    def _there_and_back(self, move: Move) -> Plan[Candidate | None]:
        """Climb with the extra components, and merge back by another way."""
        K, has_moved = self.n_components, False
        (larger,) = yield from self.climb_from([move.start], SPLIT_PASSES)
        parents = [*range(K), *move.parents]
        while larger and (excess := len(larger.mixture.means) - K):
            merges = yield from self.merges(larger)
            pairs = merges.cheapest(excess)
            has_moved |= any(parents[a] not in move.parents if a == b else parents[a] != parents[b] for a, b in pairs)
            if len(pairs) == excess and not has_moved:
                # These merges would only undo the splits, so the split that gains most has to stay.
                pairs, has_moved = merges.cheapest(excess, barred=pairs[-1]), True
            if not pairs:
                return None
            gone = {b for _, b in pairs}
            parents = [parent for k, parent in enumerate(parents) if k not in gone]
            starts = yield from merged(larger, [pairs])
            (larger,) = yield from self.climb_from(starts, self.n_passes if len(pairs) == excess else 1)
        return larger

    def moves(self, size: int) -> Plan[list[Candidate | None]]:
        best, n_moves = self.best, min(self.n_tries, self.n_components - 1)
        values = self.sample.filled_by(best.components)
        pieces, ranking, gain = yield from self._splits(best, values, stream(self.state.seed, self.state.n_rounds))
        far = None if self.state.n_failures else (yield from self._far_rows(best, values))
        others = self.other_moves(best, size, min(self.n_tries, 2))
        if not (far or others or (yield from self._may_pay(best, gain))):
            return []
        # Where passes are brief, several moves are tried at once: the worst components, and then the next worst.
        sets = [ranking[first : first + size] for first in range(0, len(ranking), size)[:n_moves]]
        moves = [Move(split(pieces, chosen), chosen) for chosen in sets]
        if far:  # no cut can part so few
            start, parents = moves[0] if moves else Move(split(pieces, []), [])
            moves[:1] = [Move(_with_cluster(start, far), [*parents, self.n_components])]
        return (yield from together(map(self._there_and_back, moves + others)))

    def resized(self, parent: Candidate, n_starts: int, rng: np.random.RandomState) -> Plan[list[ClusterStats]]:
        if (n_new := self.n_components - len(parent.mixture.means)) < 0:
            merges = yield from self.merges(parent)
            first = merges.cheapest(-n_new)
            choices = [first, merges.cheapest(-n_new, barred=first[-1])] if first else []
            return (yield from merged(parent, [pairs for pairs in choices if len(pairs) == -n_new]))
        values = self.sample.filled_by(parent.components)
        pieces, ranking, _ = yield from self._splits(parent, values, rng)
        firsts = range(len(ranking) - n_new + 1)[:n_starts]
        starts = [split(pieces, ranking[first : first + n_new]) for first in firsts]
        if len(ranking) >= n_new - 1 and (far := (yield from self._far_rows(parent, values))):
            starts.append(_with_cluster(split(pieces, ranking[: n_new - 1]), far))
        return starts + [move.start for move in self.other_moves(parent, n_new, 1) if len(move.parents) == n_new]

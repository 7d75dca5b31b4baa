"""k-means++ and Lloyd's algorithm. Given the same uniform numbers, they draw the rows that scikit-learn's do."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...core.backend import n_draws
from ...core.rows import DOUBLE, GRAIN, Rows, float_type
from ...core.scatter import DIAG, Scatter
from ...core.stats import Array, ClusterStats
from .. import costs
from .merging import Merged
from .routines import Routines

MAX_ROUNDS, TOLERANCE = 300, 1e-4
"""As in scikit-learn. The tolerance is for the centres' squared moves, as a part of the columns' mean variance."""

ROUGH_ROUNDS, ROUGH_TOLERANCE = 10, 1e-3
"""The same for the starts of a search. EM carries on from those, so k-means need not converge."""

SEEDING_TIME, ROWS_PER_SEED = 2e7, 32
"""The seeds of such a start come from as many rows as these nanoseconds allow, but from at least so many for each."""

FEW_ROWS = 4096
"""Up to this many rows, or more if they are wide, k-means++ keeps each one's potential. Beyond, those of groups."""

GROUPS = (32, 64, 128, GRAIN)
"""The rows in such a group. Each number divides the length of a block."""


class KMeans:
    """k-means on complete rows in memory.

    Given the same rows ``merged``, it measures distances on those. It still draws from the original rows, so that a
    seed gives the same centres.
    """

    def __init__(self, rows: Rows, routines: Routines, merged: Merged | None = None) -> None:
        self.rows, self._routines = rows if rows.labels is None else replace(rows, labels=None), routines
        self._merged = merged
        self._measured = rows = replace(merged.rows, labels=None, missing=False) if merged else self.rows
        heaviest = rows.X[0 if rows.weights is None else rows.weights.argmax()]
        stats = routines.labelled(replace(rows, labels=np.zeros(len(rows), np.int8)), range(1), DIAG, heaviest[None])
        self.mean, self.variances = stats.means[0], stats.scatter[0] / (stats.counts[0] or 1)
        self.variance = self.variances.sum() / len(self.variances)
        # A draw searches the groups' potentials, and then measures the rows of one group again.
        self.group = min(GROUPS, key=lambda group: 2 * len(rows) / group + group * rows.n_features)
        if merged or len(rows) <= max(FEW_ROWS, 16 * rows.n_features):
            self.group = 1
        # float32 serves where it can neither overflow nor underflow.
        self.dtype = float_type(rows.X.dtype) if 1e-16 < self.variance < 1e16 and rows.modest_weights else DOUBLE

    def thinned(self, n_clusters: int) -> "KMeans":
        """Return k-means on enough of the rows to seed rough clusters. Lloyd's rounds on them all do the rest."""
        row_time = n_clusters * costs.seeding(self.rows.n_features, n_draws(n_clusters) // n_clusters + 1)
        size = max(ROWS_PER_SEED * n_clusters, int(SEEDING_TIME / row_time))
        if len(self.rows) <= size:
            return self
        chosen = np.sort(np.random.default_rng(0).choice(len(self.rows), size, replace=False))
        return KMeans(replace(self.rows.take(chosen), n_jobs=self.rows.n_jobs), self._routines)

    def _draw_first(self, fraction: float) -> int:
        if self.rows.weights is None:
            return int(fraction * len(self.rows))
        cumulative = np.cumsum(self.rows.weights, dtype=np.float64)
        return int(np.searchsorted(cumulative / cumulative[-1], fraction, side="right"))

    def _draw(self, fractions: Array, potentials: Array, closest: Array, newest: Array) -> Array:
        """Find the rows at these ``fractions`` of the total potential.

        ``potentials`` count the ``newest`` centre already, but ``closest`` does not yet.
        """
        if self._merged:
            return self._draw_original(fractions, potentials, self._merged)
        if self.group == 1:
            cumulative = potentials.cumsum()
            return cumulative.searchsorted(fractions * cumulative[-1])

        @np.errstate(over="ignore")
        def distances(members: Array) -> Array:
            deviations = self.rows.X[members] - newest.astype(self.dtype)
            return np.minimum(closest[members], np.einsum("grj,grj->gr", deviations, deviations), dtype=np.float64)

        return self._draw_by_group(fractions, potentials, self.group, distances)

    def _draw_original(self, fractions: Array, potentials: Array, merged: Merged) -> Array:
        """Draw from the original rows, given the potential of each merged one."""
        weights = np.asarray(merged.rows.weights)
        distances = potentials / np.where(weights > 0, weights, 1)

        def group_potentials(block: Rows, span: slice) -> list[Array]:
            terms = distances.take(merged.inverse[span])
            terms = terms if block.weights is None else terms * block.weights
            return [np.add.reduceat(terms, np.arange(0, len(terms), GRAIN))]

        by_group = np.concatenate(self.rows.fold(group_potentials, cost=2))
        return self._draw_by_group(fractions, by_group, GRAIN, lambda members: distances[merged.inverse[members]])

    def _draw_by_group(
        self, fractions: Array, potentials: Array, size: int, distances: Callable[[Array], Array]
    ) -> Array:
        """Find the group at each of the ``fractions``, and then the row in it, from its rows' squared ``distances``."""
        cumulative = potentials.cumsum()
        groups = cumulative.searchsorted(targets := fractions * cumulative[-1])
        members = np.minimum(groups[:, None] * size + np.arange(size), len(self.rows) - 1)
        terms = distances(members)
        if self.rows.weights is not None:
            terms = np.where((weights := self.rows.weights[members]) > 0, terms, 0) * weights
        running = terms.cumsum(-1)
        targets = np.minimum(targets - (cumulative[groups] - potentials[groups]), running[:, -1])
        return members[np.arange(len(members)), (running < targets[:, None]).sum(1)]

    def seeds(self, n_clusters: int, draws: Array, given: Array | None = None) -> Array:
        """Greedy k-means++: each centre is the best of a few rows drawn by squared distance. ``given`` come first."""
        X, centres = self.rows.X, np.empty((n_clusters, self.rows.n_features))
        if given is None:
            given, draws = X[self._draw_first(draws[0]), None], draws[1:]
        centres[: (n_given := len(given))] = given
        if n_given == n_clusters:
            return centres
        draws = draws.reshape(n_clusters - n_given, -1)
        trial = np.empty((1 + draws.shape[1], X.shape[1]))
        closest = np.full(len(self._measured), np.inf, self.dtype)
        one_round = self._routines.seeding(self._measured, len(trial), closest, self.group)
        for k in range(n_given):
            trial[:] = centres[k]
            potentials = one_round(trial)[0]
        for k, fractions in enumerate(draws, n_given):
            trial[1:] = X[self._draw(fractions, potentials, closest, centres[k - 1])]
            outcomes = one_round(trial)
            best = 1 + outcomes[1:].sum(1).argmin()
            centres[k] = trial[0] = trial[best]
            potentials = outcomes[best]
        return centres

    def _refill(self, rows: Rows, centres: Array, counts: Array, means: Array) -> None:
        """Move each empty cluster, in place, to one of the rows farthest from their centres."""
        assert rows.labels is not None
        labels = rows.labels[self._merged.inverse] if self._merged else rows.labels
        rows = replace(self.rows, labels=labels)  # a cluster takes one original row, and not all that equal it
        empty = np.flatnonzero(counts == 0)

        def distances(block: Rows, _: slice) -> list[Array]:
            squares = ((block.X - centres[block.labels]) ** 2).sum(1)
            return [squares if block.weights is None else squares * (block.weights > 0)]

        far = np.concatenate(rows.fold(distances, 5 * rows.n_features))
        for k, row in zip(empty, np.argpartition(far, -len(empty))[::-1], strict=False):
            old, weight = labels[row], 1 if rows.weights is None else float(rows.weights[row])
            if far[row] > 0:
                means[k], counts[old] = rows.X[row], counts[old] - weight
                means[old] += (means[old] - means[k]) * (weight / counts[old] if counts[old] > 0 else 0)

    def converged(self, centres: Array, scatter: Scatter) -> tuple[Array, ClusterStats]:
        """Refine ``centres`` until they barely move. Return them, and the statistics of the rows nearest to each."""
        rows = replace(self._measured, labels=np.empty(len(self._measured), np.int64))
        rounds = self._routines.lloyd(rows, centres, self.dtype)
        for _ in range(MAX_ROUNDS):
            counts, means, shift = next(rounds)
            if 0 in counts.tolist():
                self._refill(rows, centres, counts, means)
                rounds, shift = self._routines.lloyd(rows, means, self.dtype), ((means - centres) ** 2).sum()
            centres = means
            if shift <= TOLERANCE * self.variance:  # labels that repeat give no shift at all
                break
        next(rounds)  # labels the rows by the final centres, and measures only those that may have changed
        return centres, self._routines.labelled(rows, range(len(centres)), scatter, centres)

    def rough_labels(self, centres: Array, n_rounds: int) -> Array:
        """Return each row's cluster after at most ``n_rounds`` from these ``centres``."""
        labels = np.zeros(len(self.rows), np.int64)
        rounds = self._routines.lloyd(replace(self.rows, labels=labels), centres, self.dtype)
        for _ in range(n_rounds):
            if next(rounds)[2] <= ROUGH_TOLERANCE * self.variance:
                break
        return labels

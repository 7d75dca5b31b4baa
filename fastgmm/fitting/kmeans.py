"""k-means++ and Lloyd's algorithm. They draw from the random stream exactly as scikit-learn's do."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.backend import Backend
from ..core.rows import DOUBLE, GRAIN, Rows, float_type
from ..core.stats import Array

MAX_ROUNDS, TOLERANCE = 300, 1e-4


class KMeans:
    """k-means on complete rows in memory."""

    def __init__(self, rows: Rows, backend: Backend) -> None:
        self.rows, self.backend = replace(rows, labels=None), backend
        everyone = replace(rows, labels=np.broadcast_to(0, len(rows)))
        stats = backend.labelled(everyone, range(1), "diag")
        self.mean, self.variances = stats.means[0], stats.scatter[0] / (stats.counts[0] or 1)
        self.variance = self.variances.mean()
        # float32 serves where it can neither overflow nor underflow.
        self.dtype = float_type(rows.X.dtype) if 1e-16 < self.variance < 1e16 and rows.modest_weights else DOUBLE

    def at(self, indices: Array) -> Array:
        """Return some rows in float64."""
        return self.rows.X[indices].astype(np.float64)

    def _draw_first(self, rng: np.random.RandomState) -> int:
        if self.rows.weights is None:
            return int(rng.random_sample() * len(self.rows))
        cumulative = np.cumsum(self.rows.weights, dtype=np.float64)
        return int(np.searchsorted(cumulative / cumulative[-1], rng.random_sample(), side="right"))

    def _draw(self, shares: Array, potentials: Array, closest: Array, newest: Array) -> Array:
        """Find the rows at these ``shares`` of the total potential: first the group of each, then the row in it.

        ``potentials`` count the ``newest`` centre already, but ``closest`` does not yet.
        """

        def running_potential(members: Any) -> Array:
            terms = np.minimum(closest[members], ((self.rows.X[members] - newest) ** 2).sum(-1))
            return (terms if self.rows.weights is None else terms * self.rows.weights[members]).cumsum(-1)

        if len(potentials) == 1:
            running = running_potential(slice(None))
            return running.searchsorted(shares * running[-1])
        cumulative = potentials.cumsum()
        groups = cumulative.searchsorted(targets := shares * cumulative[-1])
        members = np.minimum(groups[:, None] * GRAIN + np.arange(GRAIN), len(self.rows) - 1)
        running = running_potential(members)
        targets = np.minimum(targets - (cumulative[groups] - potentials[groups]), running[:, -1])
        return members[np.arange(len(members)), (running < targets[:, None]).sum(1)]

    def seeds(self, n_clusters: int, rng: np.random.RandomState, given: Array | None = None) -> Array:
        """Greedy k-means++: each centre is the best of a few rows drawn by squared distance. ``given`` come first."""
        centres = list(self.at(np.array([self._draw_first(rng)])) if given is None else given)
        if len(centres) == n_clusters:
            return np.array(centres)
        n_trials, closest = 2 + int(np.log(n_clusters)), np.full(len(self.rows), np.inf, self.dtype)
        one_round, trial = (
            self.backend.seeding(self.rows, 1 + n_trials, closest),
            np.empty((1 + n_trials, len(self.mean))),
        )
        for centre in centres:
            trial[:] = centre
            potentials = one_round(trial)[:, 0]
        while len(centres) < n_clusters:
            trial[0] = centres[-1]
            trial[1:] = self.rows.X[self._draw(rng.random_sample(n_trials), potentials, closest, centres[-1])]
            outcomes = one_round(trial)
            best = 1 + outcomes[:, 1:].sum(0).argmin()
            centres.append(trial[best].copy())
            potentials = outcomes[:, best]
        return np.array(centres)

    def _refill(self, rows: Rows, centres: Array, counts: Array, means: Array) -> None:
        """Move each empty cluster, in place, to one of the rows farthest from their centres."""
        assert rows.labels is not None
        empty = np.flatnonzero(counts == 0)

        def distances(block: Rows, _: slice) -> list[Array]:
            squares = ((block.X - centres[block.labels]) ** 2).sum(1)
            return [squares if block.weights is None else squares * (block.weights > 0)]

        far = np.concatenate(rows.fold(distances, 5 * rows.n_features))
        for k, row in zip(empty, np.argpartition(far, -len(empty))[::-1], strict=False):
            donor, weight = rows.labels[row], 1 if rows.weights is None else float(rows.weights[row])
            if far[row] > 0:
                means[k], counts[donor] = rows.X[row], counts[donor] - weight
                means[donor] += (means[donor] - means[k]) * (weight / counts[donor] if counts[donor] > 0 else 0)

    def lloyd(self, centres: Array) -> Array:
        """Refine ``centres`` until they barely move."""
        rows = replace(self.rows, labels=np.zeros(len(self.rows), np.int64))
        one_round = self.backend.lloyd(rows, len(centres), self.dtype)
        for _ in range(MAX_ROUNDS):
            counts, means = one_round(centres)
            if not counts.all():
                self._refill(rows, centres, counts, means)
            shift, centres = ((means - centres) ** 2).sum(), means
            if shift <= TOLERANCE * self.variance:  # labels that repeat give no shift at all
                break
        return centres

"""k-means++ and Lloyd's algorithm. They draw from the random stream exactly as scikit-learn's do."""

from dataclasses import replace

import numpy as np

from ..core.backend import Backend
from ..core.rows import GRAIN, Rows, float_type
from ..core.stats import Array

MAX_ROUNDS, TOLERANCE = 300, 1e-4


class KMeans:
    """k-means on complete rows in memory."""

    def __init__(self, rows: Rows, backend: Backend) -> None:
        self.rows, self.backend = replace(rows, labels=None), backend
        everyone = replace(rows, labels=np.broadcast_to(0, len(rows)))
        stats = backend.labelled(everyone, range(1), "diag")
        self.mean, self.variance = stats.means[0], stats.scatter.mean() / (stats.counts[0] or 1)
        # float32 serves where it can neither overflow nor underflow.
        self.dtype = float_type(rows.X.dtype) if 1e-16 < self.variance < 1e16 else np.dtype(np.float64)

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
        n_rows, cumulative = len(self.rows), np.cumsum(potentials)
        targets = shares * cumulative[-1]
        groups = np.searchsorted(cumulative, targets)
        targets -= cumulative[groups] - potentials[groups]
        members = np.minimum(groups[:, None] * GRAIN + np.arange(min(GRAIN, n_rows)), n_rows - 1)
        visited = members[:1] if n_rows <= GRAIN else members
        deviations = self.at(visited) - newest
        terms = np.minimum(closest[visited], np.einsum("gtj,gtj->gt", deviations, deviations))
        terms = terms if self.rows.weights is None else terms * self.rows.weights[visited]
        running = np.cumsum(terms, axis=1)
        return members[np.arange(len(members)), (running < np.minimum(targets, running[:, -1])[:, None]).sum(1)]

    def seeds(self, n_clusters: int, rng: np.random.RandomState, given: Array | None = None) -> Array:
        """Greedy k-means++: each centre is the best of a few rows drawn by squared distance. ``given`` come first."""
        centres = list(self.at(np.array([self._draw_first(rng)])) if given is None else given)
        closest = np.full(len(self.rows), np.inf, self.dtype)
        for centre in centres:
            potentials = self.backend.seeding(self.rows, centre[None], closest)[:, 0]
        n_trials = 2 + int(np.log(n_clusters))
        while len(centres) < n_clusters:
            candidates = self.at(self._draw(rng.uniform(size=n_trials), potentials, closest, centres[-1]))
            trials = self.backend.seeding(self.rows, np.concatenate([centres[-1][None], candidates]), closest)[:, 1:]
            best = trials.sum(0).argmin()
            centres.append(candidates[best])
            potentials = trials[:, best]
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
        margins, drifts = np.zeros(len(rows), self.dtype), np.zeros(len(centres))
        rounding = np.finfo(self.dtype).eps * 2 * np.linalg.norm(centres, axis=1)
        for _ in range(MAX_ROUNDS):
            counts, means = self.backend.lloyd(rows, centres, drifts, margins)
            if not counts.all():
                self._refill(rows, centres, counts, means)
            shifts, centres = ((means - centres) ** 2).sum(1), means
            if shifts.sum() <= TOLERANCE * self.variance:
                break
            moves = np.sqrt(shifts) + rounding
            runner_up, farthest = np.sort(np.append(moves, 0))[-2:]
            drifts = moves + np.where(moves == farthest, runner_up, farthest)
        return centres

"""The rounds of k-means++ and of Lloyd's algorithm."""

from collections.abc import Callable

import numpy as np

from ..core.parameters import Components
from ..core.rows import GRAIN, Rows
from ..core.stats import Array
from ..kernels import kmeans, posterior, target, tiles
from . import plans
from .program import Program, Totals, padded, round_up


def _to_centres(program: Program, n_rows: int) -> None:
    """Append the kernels for squared distances, to centres that each round will overwrite."""
    plans.add_densities(program, Components.unit(np.zeros((program.K, program.d))), n_rows)


def seeding(rows: Rows, n_centres: int, closest: Array) -> Callable[[Array], Array]:
    """Rounds of k-means++, in the precision of ``closest``."""
    K, d = n_centres, rows.n_features
    program = Program(closest.dtype, d, K, min(GRAIN, plans.tile_rows(closest.dtype, d, K, matrices=False)))
    _to_centres(program, len(rows))
    program.add(tiles.weigh)
    program.add(kmeans.potentials, GRAIN)

    def one_round(centres: Array) -> Array:
        def task(block: Rows, span: slice) -> int:
            program.run(block, values=closest[span], potentials=potentials[span.start // GRAIN :])
            return 0

        potentials = np.zeros((-(-len(rows) // GRAIN), K))
        program.overwrite(means=centres)
        rows.fold(task, 2 + d / 3 + K * d / 20)
        return potentials

    return one_round


class Lloyd:
    """Rounds of k-means in ``dtype``.

    Distances are taken only for rows whose nearest centre may have changed, and sums only for those whose has.
    """

    def __init__(self, rows: Rows, n_centres: int, dtype: np.dtype) -> None:
        K, d = n_centres, rows.n_features
        self._rows, self._margins, self._centres = rows, np.empty(len(rows), dtype), np.zeros((K, d))
        tile = plans.tile_rows(dtype, d, K, matrices=False)
        self._program = program = Program(dtype, d, K, tile, Totals(round_up(d, target.WIDE)))
        program.set(drifts=np.zeros(K + 1), wide_anchors=padded(self._centres, np.float64, tiles.OVERREAD))
        program.add(kmeans.pick_unsure)
        _to_centres(program, len(rows))
        for kernel in (posterior.rank, kmeans.move_rows, kmeans.write_margins):
            program.add(kernel)
        self._empty()

    def _empty(self) -> None:
        """Take every row out of its cluster."""
        assert self._rows.labels is not None
        K, d = self._centres.shape
        self._rows.labels[:], self._margins[:] = K, 0
        self._counts, self._firsts, self._peaks = np.zeros(K), np.zeros((K, d)), np.zeros((2, K))

    def __call__(self, centres: Array) -> tuple[Array, Array]:
        program, (K, d) = self._program, centres.shape
        seen = centres.astype(program.dtype)
        moves = np.sqrt(((seen - self._centres.astype(program.dtype)) ** 2).sum(1, dtype=np.float64))
        drifts = moves + moves[farthest := moves.argmax()]  # a row's own centre recedes while another approaches
        drifts[farthest] = moves[farthest] + np.partition(moves, K - 2)[K - 2]
        program.overwrite(means=seen, wide_anchors=centres, drifts=drifts)
        cost = 2 + d / 6 + K * (4 + d) / 96
        result = self._rows.fold(lambda block, span: program.run(block, values=self._margins[span]), cost)

        counts, firsts = program.counts_and_firsts(result)
        self._firsts += firsts + self._counts[:, None] * (self._centres - centres)
        self._counts, self._centres = self._counts + counts, centres.copy()
        means = centres + self._firsts / np.where(self._counts > 0, self._counts, np.inf)[:, None]
        sizes = np.array([self._counts, np.abs(means).max(1)])
        if (sizes < 1e-3 * self._peaks).any():  # what is left of a cluster may be mostly the rounding of what has gone
            self._empty()
            return self(centres)
        self._peaks = np.maximum(self._peaks, sizes)
        return self._counts.copy(), means

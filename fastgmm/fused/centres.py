"""The rounds of k-means++ and of Lloyd's algorithm."""

from collections.abc import Callable

import numpy as np

from ..core.parameters import Components
from ..core.rows import GRAIN, Rows
from ..core.stats import Array
from ..kernels import kmeans, posterior, tiles
from . import plans
from .program import Program


def _to_centres(program: Program, n_rows: int) -> None:
    """Append the kernels for squared distances, to centres that each round will overwrite."""
    plans.add_densities(program, Components.unit(np.zeros((program.K, program.d))), n_rows)


def seeding(rows: Rows, n_centres: int, closest: Array) -> Callable[[Array], Array]:
    """Rounds of k-means++, in the precision of ``closest``."""
    K, d = n_centres, rows.n_features
    program = Program(closest.dtype, d, K, GRAIN)
    _to_centres(program, len(rows))
    program.add(tiles.weigh)
    program.add(kmeans.potentials)

    def one_round(centres: Array) -> Array:
        def task(block: Rows, span: slice) -> int:
            program.run(block, values=closest[span], potentials=potentials[span.start // GRAIN :])
            return 0

        potentials = np.empty((-(-len(rows) // GRAIN), K))
        program.overwrite(means=centres)
        rows.fold(task, 2 + d / 3 + K * d / 20)
        return potentials

    return one_round


def lloyd(rows: Rows, n_centres: int, dtype: np.dtype) -> Callable[[Array], tuple[Array, Array]]:
    """Rounds of k-means in ``dtype``. Distances are taken only for rows whose nearest centre may have changed."""
    K, d = n_centres, rows.n_features
    margins, last = np.zeros(len(rows), dtype), np.zeros((K, d), dtype)
    steps, totals = plans.direct_moments(d, K, None, rows.weights is not None)
    program = Program(dtype, d, K, plans.tile_rows(d, K), totals)
    program.set(drifts=np.zeros(K))
    program.add(kmeans.pick_unsure)
    _to_centres(program, len(rows))
    plans.add_moments(program, [(posterior.rank,), (posterior.write_labels,), (kmeans.write_margins,), *steps], last)

    def one_round(centres: Array) -> tuple[Array, Array]:
        seen = centres.astype(dtype)
        moves = np.sqrt(((seen - last) ** 2).sum(1, dtype=np.float64))
        last[:], farthest = seen, moves.argmax()
        drifts = moves + moves[farthest]  # a row's own centre recedes while another approaches
        drifts[farthest] = moves[farthest] + np.partition(moves, K - 2)[K - 2]
        program.overwrite(means=seen, wide_anchors=centres, drifts=drifts)
        result = rows.fold(lambda block, span: program.run(block, values=margins[span]), 2 + d / 3 + K * (4 + d) / 48)
        counts, firsts = program.counts_and_firsts(result)
        return counts, centres + firsts / np.maximum(counts, 1e-300)[:, None]

    return one_round

"""The best cut of each component's rows, with the components shared among threads."""

from __future__ import annotations

from functools import cache
from itertools import pairwise

import numpy as np

from ...core.rows import block_spans, float_type
from ...core.stats import Array
from .. import costs
from ..host import bisection
from ..host.bisection import Groups, noise_table
from ..host.cuts import Members
from . import team
from .kernels.bisection import LINES, cut_groups, work_size
from .kernels.variables import Sizes
from .program import Program, Routine, address, aligned, contiguous

CONSTANTS = "bins bins_per_deviation jitter most_cuts most_for_kurtosis noise_rows power_steps radial_gain squarings"


@cache
def _program(dtype: np.dtype, matrices: bool) -> Program:
    numbers = {name: getattr(bisection, name.upper()) for name in CONSTANTS.split()}
    return Program(Sizes(dtype, d=1, K=1, tile=1), [], [cut_groups(matrices=matrices)], **numbers)


def bisected(rows: Members, groups: Groups, own_matrices: bool) -> tuple[Array, Array]:
    """See `host.cuts.Bisector`."""
    X, matrices = contiguous(rows.X, float_type(rows.X.dtype)), groups.factors.ndim == 3
    (n, d), K = X.shape, len(rows.sizes)
    sides, misfits = np.zeros(n, np.int64), np.full(K, -np.inf)
    shared = Routine(cut_groups, _program(X.dtype, matrices), release_gil=True)
    shared.set(source=address(X), d=d, own_matrices=own_matrices)
    shared.lend(members=rows.order, member_starts=rows.starts, n_members=rows.sizes, source_weights=rows.weights)
    shared.lend(all_means=groups.means, all_factors=np.append(groups.factors, np.zeros(LINES)), draws=groups.draws)
    shared.lend(all_units=groups.units, all_blurs=groups.blurs, noise_lines=noise_table(d))
    shared.lend(least_fractions=groups.least, own_volumes=groups.own_volumes, found_sides=sides, found_misfits=misfits)

    def for_groups(span: tuple[int, int]) -> Routine:
        routine = Routine(cut_groups, shared, release_gil=True)
        routine.set(first_group=span[0], end_group=span[1])
        longest = int(rows.sizes[slice(*span)].max())
        routine.lend(work=aligned(work_size(longest, d, min(d, bisection.MOST_FOR_KURTOSIS), bisection.BINS)))
        return routine

    ends = [span.stop for span in block_spans(n, d, costs.cut(d, matrices))[:-1]]
    edges = sorted({0, *rows.starts.searchsorted(ends).tolist(), K})
    team.run_all(for_groups, list(pairwise(edges)), rows.n_jobs)
    return sides, misfits

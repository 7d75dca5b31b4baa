"""Many brief passes of one program over the same rows, as in k-means. Their blocks are set up only once."""

import math
from collections.abc import Iterator
from ctypes import addressof
from itertools import pairwise, starmap

import numpy as np

from ...core.rows import GRAIN, LARGEST, Rows
from ...core.stats import Array
from ...core.threads import ordered_sum, thread_count
from .kernels.queue import take_blocks
from .kernels.variables import round_up
from .program import program_of
from .runner import Runner, address, call

SHARED, BRIEF = 1.5e5, 2e7
"""The nanoseconds in a pass from which it is worth several threads, and beyond which setting up blocks is no burden."""

MOST_BLOCKS = 32
"""Each block keeps its memory from one pass to the next."""


def _spans(n_rows: int, work: float, totals_size: int) -> list[slice]:
    """Return enough blocks to keep the threads equally busy, yet so few that their totals take little time."""
    count = 1 if work < SHARED else min(2 * math.ceil(math.sqrt(work / (4e3 + 4 * totals_size)) / 2), MOST_BLOCKS)
    step = round_up(-(-n_rows // count), GRAIN)
    return list(starmap(slice, pairwise([*range(0, n_rows, step), n_rows])))


def passes(runner: Runner, rows: Rows, cost: float) -> Iterator[Array]:
    """Yield the totals of one pass after another, in which a row takes about ``cost``. Each may overwrite the last.

    Between passes change the contents of the runner's arrays, but nothing in its ``state``.
    """
    program, work = runner.program, len(rows) * cost
    in_place = rows.X.dtype == program.sizes.dtype and rows.X.flags.aligned
    if work > BRIEF or not (in_place or rows.X.size <= LARGEST):  # a copy of all the rows would be kept
        while True:
            yield rows.fold(runner.run, cost, gather=False, result_size=program.totals_size)
    spans = _spans(len(rows), work, program.totals_size)
    if len(spans) == 1:
        state, totals, _alive = runner.set_up(rows, spans[0])
        while True:
            call(state, program.driver, release_gil=True)
            yield totals
            totals.fill(0)

    blocks = [runner.set_up(rows.block(span), span) for span in spans]
    totals, next_block = np.zeros((len(spans), program.totals_size)), np.zeros(1, np.int64)
    in_one_piece = in_place and rows.index is None and rows.X.flags.c_contiguous
    for (state, _, _), own, span in zip(blocks, totals, spans, strict=True):
        state.totals = address(own)
        state.n_after = len(rows) - span.stop if in_one_piece else 0
    queue = Runner(program_of(take_blocks))
    queue.state.n_blocks, queue.state.block_step = totals.shape
    queue.lend("block_drivers", np.array([addressof(state.tables) + 8 * program.driver for state, _, _ in blocks]))
    queue.lend("block_totals", totals)
    queue.lend("next_block", next_block)

    def take_part(_: int) -> int:
        queue.once(take_blocks, release_gil=True)
        return 0

    threads = range(min(len(spans), thread_count(rows.n_jobs)))
    while True:
        next_block[0] = 0
        ordered_sum(take_part, threads, rows.n_jobs)
        yield totals.sum(0)

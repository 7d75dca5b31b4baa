"""Threads that share the blocks of a pass without Python.

A Python thread sleeps whenever it wants the GIL or more work, and waking it takes as long as a short pass. So here only
the calling thread runs Python: it sets up each block, posts it, and adds up the totals in order. Its helpers stay in a
kernel, which takes blocks from a queue and then waits a moment for the next pass. The caller takes blocks too, so no
pass waits for a helper to arrive.
"""

from __future__ import annotations

import ctypes
import operator
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, reduce

import numpy as np

from ...core.rows import GRAIN, Rows, block_spans
from ...core.stats import Array
from ...core.threads import HELD_PER_THREAD, Item, ordered_sum, submit, thread_count
from .kernels import queue
from .kernels.variables import round_up
from .program import Call, Routine, Runner, address, aligned, program_of

SHORTEST = 1e5
"""The nominal nanoseconds of work in a block that is worth a helper."""

MOST_PAUSES = 30_000
"""How long a thread waits for work before it sleeps: most of a millisecond, which outlasts most M-steps."""

NAP = 5e-5
"""The seconds for which the calling thread sleeps, while a helper finishes a long block."""


@cache
def _yield_function() -> int:
    """Return the address of the system call that lets another thread run. Without it, waiting slows other processes."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.c_size_t.from_buffer(function).value


class Team:
    """A queue, and the ``n_threads`` that work on it. It serves one calling thread at a time, which is thread 0."""

    def __init__(self, n_threads: int) -> None:
        self._n_slots, self._counts = HELD_PER_THREAD * n_threads, np.zeros(2 * queue.N_TAKEN, np.int64)
        # Helpers hold the team, and it holds these, so their memory outlives even a caller that is interrupted twice.
        self._pending: deque[Call] = deque()
        self._scratch: Array | None = None
        self._scratches, self._is_working = np.zeros((2, n_threads), np.int64)
        shared = {"queue_counts": self._counts, "calls": np.zeros(2 * self._n_slots, np.int64)}
        self._post = Routine(queue.post, program_of(queue.post))
        self._workers = [Routine(queue.work, program_of(queue.work), release_gil=True) for _ in range(n_threads)]
        for routine in (self._post, *self._workers):
            routine.lend(**shared)
            routine.set(queue_length=self._n_slots)
        for thread, worker in enumerate(self._workers):
            worker.lend(scratches=self._scratches, is_working=self._is_working)
            worker.set(thread=thread, most_pauses=MOST_PAUSES, yield_function=_yield_function())

    def _help(self, thread: int) -> None:
        self._workers[thread].run()

    def _add(self, call: Call) -> None:
        """Post a call, and see that there is a thread for each that is pending."""
        self._pending.append(call)
        state = self._post.state
        state.new_table = call.table
        state.new_scratch_word = ctypes.addressof(call.state) + type(call.state).scratch.offset
        self._post.run()
        for thread, is_working in enumerate(self._is_working[1 : len(self._pending) + 1].tolist(), 1):
            if not is_working:
                self._is_working[thread] = 1
                submit(self._help, thread)

    def _await(self, number: int) -> None:
        """Work until the call with this ``number`` has returned. Ctrl-C is answered between calls."""
        worker = self._workers[0]
        worker.state.awaited = number
        while True:
            worker.run()
            if worker.state.outcome == queue.HAS_RETURNED:
                return
            if worker.state.outcome == queue.WAS_IDLE:
                time.sleep(NAP)

    def _oldest(self) -> Array:
        """Return the totals of the oldest pending call, once it has returned."""
        self._await(self._counts.item(queue.N_POSTED) - len(self._pending))
        return self._pending.popleft().totals

    def _drain(self) -> None:
        """Wait for every posted call, and only then let go of any: an interrupt may have left the last unposted."""
        n_posted = self._counts.item(queue.N_POSTED)
        for number in range(max(0, n_posted - len(self._pending)), n_posted):
            self._await(number)
        self._pending.clear()
        self._scratch = None

    def _results(self, calls: Iterable[Call]) -> Iterator[Array]:
        for call in calls:
            self._add(call)
            if len(self._pending) == self._n_slots:
                yield self._oldest()
        while self._pending:
            yield self._oldest()

    def total(self, calls: Iterable[Call], scratch_size: int) -> Array:
        """Make the ``calls``, with so many numbers of scratch memory, and add up their totals in order."""
        n_threads, size = len(self._workers), round_up(scratch_size, 8)
        self._scratch = aligned(n_threads * size)
        self._scratches[:] = address(self._scratch) + 8 * size * np.arange(n_threads)
        try:
            return reduce(operator.iadd, self._results(calls))
        finally:  # after an error or an interrupt, no kernel may go on writing to the caller's arrays
            self._drain()


@cache
def _idle_teams(process_id: int, n_threads: int) -> list[Team]:
    """A forked child has its own, since its parent's helpers do not exist in it."""
    return []


def shared(calls: Iterable[Call], n_threads: int, scratch_size: int) -> Array:
    """Return `Team.total`, from a team that no other thread is using."""
    idle = _idle_teams(os.getpid(), n_threads)
    try:
        team = idle.pop()
    except IndexError:
        team = Team(n_threads)
    total = team.total(calls, scratch_size)
    idle.append(team)
    return total


def fold(runner: Runner, rows: Rows, cost: float, grain: int = GRAIN) -> Array:
    """Return the totals of a ``runner`` over the blocks of the ``rows``. The other arguments are as in `Rows.fold`."""
    program = runner.program
    spans = block_spans(len(rows), rows.n_features, cost, program.totals_size, grain, SHORTEST)
    n_threads = thread_count(rows.n_jobs) if len(spans) > 1 else 1
    if n_threads == 1 or not runner.can_read(rows):  # if NumPy converts each block, each thread needs Python
        return ordered_sum(lambda span: runner.make(runner.set_up(rows, span, span.start)), spans, n_threads)
    return shared((runner.set_up(rows, span, span.start) for span in spans), n_threads, program.scratch_size)


def run_all(prepare: Callable[[Item], Routine], items: Sequence[Item], n_jobs: int | None) -> None:
    """Run the routine that each of some ``items`` is given. No two may write to the same memory."""

    def run(item: Item) -> int:
        routine = prepare(item)  # it must outlive the call
        routine.run()
        return 0

    if (n_threads := thread_count(n_jobs) if len(items) > 1 else 1) == 1:
        ordered_sum(run, items, n_threads)
    else:
        shared((Call(each.state, each.table, np.zeros(0), each) for each in map(prepare, items)), n_threads, 0)

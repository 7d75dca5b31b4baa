"""Carry out many independent fits: small ones in step, and larger ones on the threads."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from ..core.runtime import collection_paused, require
from ..core.threads import check_n_jobs, ordered_sum, thread_count
from ..fitting.e_step import SMALL
from ..fitting.plans import Outcome, Plan, carry_out, together

IN_STEP, NUMBERS_IN_STEP = 1024, 2**22
"""The most small fits that advance together, and numbers in their data. More would save little of Python's cost."""


def _caught(plan: Plan[Outcome]) -> Plan[Outcome | ValueError]:
    try:
        return (yield from plan)
    except ValueError as error:
        return error.with_traceback(None)


def _in_step(plan_of: Callable[[int, int | None], Plan[Outcome]], jobs: list[int], n_jobs: int | None) -> list[Any]:
    """Return the outcome of each job. An error in a shared pass does not say whose it is, so the halves are redone."""
    try:
        return carry_out(together(_caught(plan_of(job, n_jobs)) for job in jobs))
    except ValueError as error:
        if len(jobs) == 1:
            return [error.with_traceback(None)]
    half = len(jobs) // 2
    return _in_step(plan_of, jobs[:half], n_jobs) + _in_step(plan_of, jobs[half:], n_jobs)


def carry_out_all(
    plan_of: Callable[[int, int | None], Plan[Outcome]], sizes: Sequence[int], n_jobs: int | None, bar: str | None
) -> list[Outcome | ValueError]:
    """Return what ``plan_of(job, n_jobs)`` returns for each job, or the ValueError that stopped it.

    ``sizes`` are the numbers in each job's data. A job must do the same whenever it is planned. ``bar`` is the unit of
    a progress bar, if one is wanted.
    """
    check_n_jobs(n_jobs)
    outcomes: list[Any] = [None] * len(sizes)
    small = [job for job, size in enumerate(sizes) if size <= SMALL]
    large = sorted((job for job, size in enumerate(sizes) if size > SMALL), key=lambda job: -sizes[job])
    with require("tqdm.auto", "progress").tqdm(total=len(sizes), unit=bar) if bar else nullcontext() as shown:

        def run(jobs: list[int], n_jobs: int | None) -> int:
            for job, outcome in zip(jobs, _in_step(plan_of, jobs, n_jobs), strict=True):
                outcomes[job] = outcome
            if shown is not None:
                shown.update(len(jobs))
            return len(jobs)

        in_step = min(IN_STEP, NUMBERS_IN_STEP // max([1, *(sizes[job] for job in small)]))
        for first in range(0, len(small), in_step):  # Python's lock would make threads slow these down
            with collection_paused():
                run(small[first : first + in_step], 1)
        # A job that would keep the other threads waiting gets them all. The rest get one each, the largest first.
        left = sum(sizes[job] for job in large)
        while large and 2 * sizes[large[0]] * thread_count(n_jobs) > left:
            left -= sizes[large[0]]
            run([large.pop(0)], n_jobs)
        if large:
            ordered_sum(lambda job: run([job], 1), large, n_jobs)
    return outcomes

"""Carry out many independent fits, small ones in step and larger ones on the threads, and count those that fail."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..core.covariance import CannotBeFitted, SingularCovariance
from ..core.runtime import collection_paused, require, warn
from ..core.table import plural
from ..core.threads import check_n_jobs, ordered_sum, thread_count
from ..fitting.plans import Outcome, Plan, carry_out, together
from ..fitting.sample import SMALL
from ..fitting.settings import Settings

IN_STEP, NUMBERS_IN_STEP = 1024, 2**22
"""The most small fits that advance together, and numbers that they hold. More would save little of Python's cost."""

COPIES, SEARCH_RUNS = 20, 20
"""About how many arrays as large as its mixture a run holds, most for L-BFGS; and how many runs a search holds."""

MANY_FAILURES = 0.1
"""If more than this part of the resamples fail, those that remain are no longer a fair sample."""


def _caught(plan: Plan[Outcome]) -> Plan[Outcome | CannotBeFitted]:
    try:
        return (yield from plan)
    except CannotBeFitted as error:
        return error.with_traceback(None)


def _in_step(plan_of: Callable[[int, int | None], Plan[Outcome]], jobs: list[int], n_jobs: int | None) -> list[Any]:
    """Return the outcome of each job. An error in a shared pass does not say whose it is, so the halves are redone."""
    try:
        return carry_out(together(_caught(plan_of(job, n_jobs)) for job in jobs))
    except CannotBeFitted as error:
        if len(jobs) == 1:
            return [error.with_traceback(None)]
    half = len(jobs) // 2
    return _in_step(plan_of, jobs[:half], n_jobs) + _in_step(plan_of, jobs[half:], n_jobs)


def numbers_held(settings: Settings, n_features: int, searches: bool) -> int:
    """Return about how many numbers a fit holds beside its rows, while it waits for the others."""
    per_component = 1 + n_features + n_features ** (2 if settings.family.model.scatter.matrices else 1)
    return COPIES * (SEARCH_RUNS if searches else 1) * settings.n_components * per_component


def carry_out_all(
    plan_of: Callable[[int, int | None], Plan[Outcome]],
    sizes: Sequence[int],
    held: int,
    n_jobs: int | None,
    bar: str | None,
) -> list[Outcome | CannotBeFitted]:
    """Return what ``plan_of(job, n_jobs)`` returns for each job, or the CannotBeFitted that stopped it.

    ``sizes`` are the numbers in each job's data, and ``held`` its other `numbers_held`. A job must do the same whenever
    it is planned. ``bar`` is the unit of a progress bar, if one is wanted.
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

        in_step = min(IN_STEP, NUMBERS_IN_STEP // (held + max((sizes[job] for job in small), default=0)) or 1)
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


def draw_seeds(n_resamples: Any, random_state: Any) -> list[int]:
    """Return a seed for each resample, so that it does not matter which thread draws it, or when."""
    if not isinstance(n_resamples, Integral) or int(n_resamples) < 2:
        raise ValueError(f"n_resamples must be an integer of at least 2, got {n_resamples!r}.")
    return check_random_state(random_state).randint(2**31 - 1, size=int(n_resamples), dtype=np.int64).tolist()


def describe_failures(failures: dict[str, int]) -> str:
    """Return a sentence for each reason."""
    return " ".join(f"{plural(count, 'resample')} failed: {reason}" for reason, count in failures.items())


def successes(outcomes: list[Any]) -> tuple[list[Any], dict[str, int]]:
    """Return the outcomes that are not errors, and how often each error came. Warn if those are many."""
    kept = [outcome for outcome in outcomes if not isinstance(outcome, CannotBeFitted)]
    errors = (outcome for outcome in outcomes if isinstance(outcome, CannotBeFitted))
    reasons = Counter("a covariance was singular." if isinstance(e, SingularCovariance) else str(e) for e in errors)
    failures = dict(reasons.most_common())
    if len(kept) < 2:
        raise ValueError(f"Too few resamples could be fitted. {describe_failures(failures)}")
    if len(kept) < (1 - MANY_FAILURES) * len(outcomes):
        warn(f"The result rests on only {len(kept)} of {len(outcomes)} resamples. {describe_failures(failures)}")
    return kept, failures

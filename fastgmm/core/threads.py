"""Run tasks on threads and add up their results in a fixed order."""

import operator
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, reduce
from numbers import Integral
from typing import Any, TypeVar

from .runtime import load

Item = TypeVar("Item")

HELD_PER_THREAD = 3
"""Results that `ordered_sum` may hold for each thread, while it waits for an earlier one."""


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process: the threads of a parent's pool do not exist in a forked child."""
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="fastgmm")


@cache
def _usable_cores(process_id: int) -> int:
    return load("joblib").cpu_count()  # knows about affinity and container quotas


def check_n_jobs(n_jobs: Any) -> None:
    """Refuse anything but None or a non-zero integer."""
    if n_jobs is not None and (not isinstance(n_jobs, (int, Integral)) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")


def thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``: None is every usable core within ``OMP_NUM_THREADS``, -1 every core, -2 all but one."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _usable_cores(os.getpid())
    if n_jobs is not None:
        return max(1, cores + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit) or cores) if limit.isdigit() else cores


def submit(task: Callable[..., Any], *args: Any) -> Future[Any]:
    """Start ``task(*args)`` on another thread, or run it here once the main thread has ended and pools are closed."""
    try:
        return _pool(os.getpid()).submit(task, *args)
    except KeyboardInterrupt:  # it can leave one of the pool's locks held
        _pool.cache_clear()
        raise
    except RuntimeError as error:
        if "cannot schedule" not in str(error):
            raise
    done: Future[Any] = Future()
    done.set_result(task(*args))
    return done


def ordered_sum(task: Callable[[Item], Any], items: Sequence[Item], n_jobs: int | None) -> Any:
    """Return ``task(items[0]) + task(items[1]) + ...``, added in that order however many threads run the tasks.

    The calling thread works too, so it answers Ctrl-C after each task. Only a few results per thread are held.
    """
    n_threads = min(len(items), thread_count(n_jobs)) if len(items) > 1 else 1
    if n_threads == 1:
        return reduce(operator.add, map(task, items))

    lock = threading.Lock()  # entered directly, since Ctrl-C within `with turn` could leave it held
    turn = threading.Condition(lock)
    finished: dict[int, Any] = {}
    taken = merged = 0
    total = None

    def work() -> None:
        nonlocal taken, merged, total
        try:
            while True:
                with lock:
                    while taken < len(items) and taken - merged >= HELD_PER_THREAD * n_threads:
                        turn.wait()
                    if taken >= len(items):
                        return
                    index, taken = taken, taken + 1
                result = task(items[index])
                with lock:
                    finished[index] = result
                    while merged in finished:
                        total = finished.pop(merged) if merged == 0 else total + finished.pop(merged)
                        merged += 1
                    turn.notify_all()
        finally:  # after an error or an interrupt, leave the other threads nothing to take
            with lock:
                taken = len(items)
                turn.notify_all()

    helpers = [submit(work) for _ in range(n_threads - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        for helper in started:
            helper.exception()  # waits for it
    for helper in started:
        helper.result()
    return total

"""How much of a whole default fit threads can share, from a trace of that fit on one thread."""

import heapq
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest.mock import patch

from threadpoolctl import threadpool_limits

from . import jobs
from .cases import TOPICS, TYPICAL, WORKLOADS

CASES = {
    **{name: (WORKLOADS[name], {}) for name in ("textures", "spectra", "codebook")},
    "low rank": (TOPICS, {"covariance_type": "lowrank", "n_components": 12}),
    "many rows": (TYPICAL.but(n=4_000_000), {}),
}


def default_fit(name: str, n_jobs: int = 1) -> jobs.Call:
    """Return the default fit of one of the `CASES`."""
    case, params = CASES[name]
    return partial(jobs.estimator(**case.model | params, n_jobs=n_jobs).fit, case.data())


class Trace(NamedTuple):
    """The seconds of a call on one thread, and of each task in each list that it offered to the threads."""

    seconds: float
    tasks: list[list[float]]

    @property
    def serial_share(self) -> float:
        """The part of the time that lay outside those tasks."""
        return 1 - sum(map(sum, self.tasks)) / self.seconds

    def predicted_gain(self, n_cores: int) -> float:
        """Return the gain if each task went to the first idle core. It leaves out waiting for memory and the GIL."""
        seconds = self.serial_share * self.seconds
        for tasks in self.tasks:
            ends = [0.0] * n_cores
            for task in tasks:
                heapq.heapreplace(ends, ends[0] + task)
            seconds += max(ends)
        return self.seconds / seconds


@contextmanager
def _tasks_timed() -> Iterator[list[list[float]]]:
    """Time the tasks of each outermost call of `ordered_sum` that has several."""
    ordered_sum, lists, is_inside = import_module("fastgmm.core.threads").ordered_sum, [], False

    def timed(task: Callable[[Any], Any], item: Any) -> Any:
        began, result = time.thread_time(), task(item)
        lists[-1].append(time.thread_time() - began)
        return result

    def traced(task: Callable[[Any], Any], items: Sequence[Any], n_jobs: int | None) -> Any:
        nonlocal is_inside
        if is_inside or len(items) < 2:
            return ordered_sum(task, items, n_jobs)
        lists.append([])
        is_inside = True
        total = ordered_sum(partial(timed, task), items, n_jobs)
        is_inside = False
        return total

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("fastgmm.") and vars(module).get("ordered_sum") is ordered_sum:
                stack.enter_context(patch.object(module, "ordered_sum", traced))
        yield lists


def trace(call: jobs.Call) -> Trace:
    """Trace a ``call`` that has been made before. Work in BLAS counts as serial, though it has threads of its own."""
    with threadpool_limits(1), _tasks_timed() as tasks:
        began = time.thread_time()
        call()
        return Trace(time.thread_time() - began, tasks)


class SerialShare:
    params, param_names = (list(CASES),), ("case",)
    unit = "part of the time"

    def setup(self, name: str) -> None:
        jobs.require(find_spec("fastgmm.core.threads") is not None, "core.threads")
        self.call = default_fit(name)
        self.call()

    def track_share(self, *_: object) -> float:
        return trace(self.call).serial_share

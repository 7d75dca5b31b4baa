"""Measure every installed library on one array, each in a process of its own."""

import multiprocessing
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from math import nan
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

import fastgmm

from . import timing
from .libraries import LIBRARIES, Job, Parameters, invert
from .suites import cases

PEERS = ("oneDAL", "pomegranate", "torchgmm")
LIMIT = 8.0
"""Seconds after which a peer's default fit is stopped."""


@dataclass
class Result:
    """One library's figures; NaN where there is none, and then ``note`` says why."""

    iteration: float = nan  # seconds
    likelihood: float = nan  # for one row, after `timing.LONG` iterations from the common start
    memory: float = nan  # bytes that an iteration adds to the process
    fit: float = nan  # seconds for a default fit
    fit_likelihood: float = nan
    note: str = ""
    errors: list[str] = field(default_factory=list)


def installed() -> list[str]:
    """Name the libraries that can be run."""
    return [name for name, library in LIBRARIES.items() if find_spec(library.module)]


def _status(name: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])


def _added_memory(call: timing.Call) -> float:
    """Return how far ``call`` raises the resident memory. Only Linux can reset the high-water mark."""
    timing.glibc("malloc_trim", 0)  # memory that was freed but kept would be reused unseen
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return nan
    before = _status("VmRSS")
    call()
    return _status("VmHWM") - before


def _likelihood(parameters: Parameters, job: Job) -> float:
    """Score every library's result in one way, in float64."""
    weights, means, covariances = (np.asarray(array, float) for array in parameters)
    model = fastgmm.GaussianMixture.from_parameters(
        weights / weights.sum(), means, covariances, covariance_type=job.covariance_type
    )
    return model.score(job.X.astype(float))


def _from_start(name: str, job: Job) -> Iterator[dict[str, Any]]:
    fitted = {}

    def fit(max_iter: int, X: cases.Array = job.X) -> None:
        fitted[max_iter] = LIBRARIES[name].fit(replace(job, X=X, max_iter=max_iter))

    with suppress(Exception):  # loads the code; so few rows may be singular
        fit(1, job.X[:: max(1, len(job.X) // 2000)].copy())
    yield {"memory": _added_memory(lambda: fit(1))}
    timing.keep_freed_memory()
    (first,) = timing.fastest(lambda: fit(1), budget=0, rounds=1)  # takes the pages that the timed fits will reuse
    (seconds,) = timing.per_iteration(fit, budget=2, rounds=1 if first > 1 else 2)
    yield {"iteration": seconds, "likelihood": _likelihood(fitted[timing.LONG], job)}


def _by_default(name: str, job: Job) -> Iterator[dict[str, Any]]:
    fitted = []
    yield {"note": "stopped"}
    began = time.perf_counter()
    fitted.append(LIBRARIES[name].fit(replace(job, start=None)))
    yield {"fit": (first := time.perf_counter() - began), "note": ""}
    if first < 2 or name == "fastgmm":  # which may have had kernels to compile
        again = timing.fastest(lambda: LIBRARIES[name].fit(replace(job, start=None)), rounds=1)
        yield {"fit": min(first, *again)}
    yield {"fit_likelihood": _likelihood(fitted[0], job)}


def _work(name: str, job: Job, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    with threadpool_limits(job.threads):
        for stage in (_from_start, _by_default):
            try:
                for figures in stage(name, job):
                    pipe.send(figures)
            except Exception as error:
                pipe.send({"note": "failed", "error": f"{type(error).__name__}: {error}"})


def _run(name: str, job: Job, limit: float | None) -> Result:
    if job.covariance_type not in LIBRARIES[name].covariance_types:
        return Result(note="not offered")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *(LIBRARIES[other].module for other in installed())])
    receiver, sender = context.Pipe(duplex=False)
    worker, result = context.Process(target=_work, args=(name, job, sender)), Result()
    worker.start()
    sender.close()
    try:
        while receiver.poll(limit if result.note == "stopped" else None):
            figures = receiver.recv()
            result.errors += [figures.pop("error")] if "error" in figures else []
            result = replace(result, **figures)
    except EOFError:
        worker.join()
        if worker.exitcode:
            result = replace(result, note="failed", errors=[*result.errors, f"exit code {worker.exitcode}"])
    finally:
        worker.kill()
        worker.join()
    return result


def measure(
    X: cases.Array,
    n_components: int,
    covariance_type: str = "full",
    *,
    libraries: Iterable[str] | None = None,
    threads: int | None = None,
    limit: float = LIMIT,
) -> dict[str, Result]:
    """Give each library the same rows, start, iterations and threads. A script must call this under a main guard."""
    X = np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64)
    given = cases.given_start(X, n_components, covariance_type)
    start = Parameters(given["weights_init"], given["means_init"], invert(given["precisions_init"], covariance_type))
    job = Job(X, n_components, covariance_type, threads or cpu_count(), start)
    return {name: _run(name, job, limit if name in PEERS else None) for name in libraries or installed()}

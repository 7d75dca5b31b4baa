"""Tell whether the working tree is slower, hungrier or less accurate than a commit. Exits 1 if it is, 2 on an error.

Each side runs the asv suites in a process of its own, and the two take turns, so that both meet the same noise.
"""

import argparse
import io
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import traceback
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from .catalogue import Benchmark, benchmarks
from .suites import accuracy, cases, memory, speed

ROOT = Path(__file__).resolve().parent.parent

PAIRS = (5, 21, 21)
"""Pairs of samples in the screening and in each confirmation. Every stage has new processes."""

CONVINCING = 0.75
"""The share of pairs that a confirmation must lose. Chance alone does that about one time in 75."""

SAMPLE = 0.01  # seconds
MEMORY_FACTOR, MEMORY_SLACK, ERROR_FACTOR = 1.2, 2**17, 10


class Verdict(NamedTuple):
    """The value on each side, and how they compare."""

    base: float
    head: float
    ratio: float
    worse: bool


# ---------------------------------------------------------------- in a worker


def _use(tree: Path) -> None:
    sys.path.insert(0, str(tree))
    import fastgmm

    if [Path(folder).parent for folder in fastgmm.__path__] != [tree]:
        raise ImportError(f"Wanted fastgmm from {tree}, but got {fastgmm.__path__}.")


@lru_cache(maxsize=1)
def _prepared(benchmark: Benchmark) -> Callable[[], Any]:
    return benchmark.prepare()


def _sample(benchmark: Benchmark, number: int = 1) -> float:
    """Return a tracked value, or the seconds for a call. CPU time ignores other programs, but cannot judge threads."""
    call = _prepared(benchmark)
    if benchmark.method.startswith("track_"):
        return call()
    clock = time.perf_counter if getattr(benchmark.suite, "threaded", False) else time.process_time
    return timeit.timeit(call, timer=clock, number=number) / number


# ---------------------------------------------------------------- in the parent


def export(revision: str) -> Path:
    """Return a folder with the package at ``revision``. It is kept, and so are the kernels compiled in it."""

    def git(*args: str) -> bytes:
        return subprocess.check_output(["git", *args], cwd=ROOT)

    folder = ROOT / ".asv" / "trees" / git("rev-parse", f"{revision}:fastgmm").decode().strip()
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
        zipfile.ZipFile(io.BytesIO(git("archive", "--format=zip", revision, "fastgmm"))).extractall(unfinished)
        unfinished.rename(folder)
    return folder


def judge_times(pairs: list[list[float]], factor: float, share: float) -> Verdict:
    """Head is worse if its median ratio to base exceeds ``factor`` and it loses at least ``share`` of the pairs."""
    base, head = map(statistics.median, zip(*pairs, strict=True))
    ratios = [after / before for before, after in pairs]
    ratio = statistics.median(ratios)
    return Verdict(base, head, ratio, ratio > factor and statistics.mean(r > 1 for r in ratios) >= share)


def judge_values(base: float, head: float, unit: str) -> Verdict:
    """Bytes and errors repeat exactly, so one value from each side is enough. NaN is worse."""
    limit = base * MEMORY_FACTOR + MEMORY_SLACK if unit == "bytes" else base * ERROR_FACTOR
    return Verdict(base, head, head / base, not head <= limit)


def compare(benchmark: Benchmark, sides: list[ProcessPoolExecutor], stage: int, factor: float) -> Verdict | None:
    """Measure one benchmark on base and head; return None if base is too old for it."""
    base, head = (side.submit(_sample, benchmark) for side in sides)  # both set up and compile at once
    first = head.result()
    if isinstance(base.exception(), NotImplementedError):
        return None
    if benchmark.method.startswith("track_"):
        return judge_values(base.result(), first, benchmark.suite.unit)
    number = math.ceil(SAMPLE / max(min(base.result(), first), 1e-4))

    def pair(order: int) -> list[float]:
        return [side.submit(_sample, benchmark, number).result() for side in sides[::order]][::order]

    return judge_times([pair((-1) ** turn) for turn in range(PAIRS[stage])], factor, CONVINCING if stage else 0)


def regressions(trees: list[Path], suspects: list[Benchmark], factor: float) -> list[Benchmark]:
    """Return the benchmarks that are worse in the second tree at every stage."""
    spawn = multiprocessing.get_context("spawn")
    for stage in range(len(PAIRS)):
        print(f"\n{'Confirming' if stage else 'Screening'} {len(suspects)}".ljust(61), "     base      head  ratio")
        with ExitStack() as stack:
            sides = [stack.enter_context(ProcessPoolExecutor(1, spawn, _use, (tree,))) for tree in trees]
            for benchmark in list(suspects):
                verdict = compare(benchmark, sides, stage, factor)
                figures = "{:9.3g} {:9.3g} {:6.2f}".format(*verdict) if verdict else "not in base"
                worse = verdict is not None and verdict.worse
                print(f"{benchmark!s:60} {figures}{'  worse' * worse}", flush=True)
                if not worse:
                    suspects = [other for other in suspects if other != benchmark]
        if not suspects:
            break
    return suspects


def main() -> int:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", nargs="?", default="main", help="the commit to compare with (default: main)")
    parser.add_argument("--factor", type=float, default=1.08, help="the slowdown that counts (default: 1.08)")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the benchmarks whose names contain this")
    args = parser.parse_args()
    chosen = [benchmark for benchmark in benchmarks(speed, memory, accuracy) if args.only in str(benchmark)]
    if not (chosen := [benchmark for benchmark in chosen if not benchmark.method.startswith("peakmem_")]):
        parser.error(f"no benchmark's name contains {args.only!r}")
    os.environ.setdefault(cases.SCALE, "0.2")
    # The idle threads of a BLAS spin, which would count as CPU time.
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))
    began = time.perf_counter()
    try:
        worse = regressions([export(args.base), ROOT], chosen, args.factor)
    except Exception:
        traceback.print_exc()
        return 2
    print(f"\n{len(worse)} of {len(chosen)} are worse than {args.base} ({time.perf_counter() - began:.0f} s).")
    for benchmark in worse:
        print(f"  {benchmark}")
    return int(bool(worse))


if __name__ == "__main__":
    sys.exit(main())

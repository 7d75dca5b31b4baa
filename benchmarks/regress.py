"""Tell whether the working tree is worse than a commit in time, memory, accuracy or the answers of its default fit.

Each side runs the asv suites in a process of its own, and the two take turns, so that both meet the same noise.
Exits 1 if anything is worse, and 2 on an error.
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
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .suites import accuracy, cases, memory, robustness, scaling, search, serving, speed, startup
from .suites.jobs import Call

ROOT = Path(__file__).resolve().parent.parent

SUITES = speed, serving, search, robustness, scaling, memory, accuracy, startup

PAIRS = (5, 21, 21)
"""Pairs of samples in the screening and in each confirmation. Every stage has new processes."""

CONVINCING = 0.75
"""The share of pairs that a confirmation must lose. Chance alone does that about one time in 75."""

SAMPLE = 0.01  # seconds
MEMORY_FACTOR, MEMORY_SLACK, ERROR_FACTOR = 1.2, 2**17, 10

PERPLEXITY_FACTOR = 1.001
"""A loss of 0.001 in the log-likelihood per row."""

WRONG_SLACK = 0.01
"""How far the share of wrong tables may rise. Other seeds for the same fits move it by less than half as much."""


class Benchmark(NamedTuple):
    """One method of a suite, with one choice of its parameters."""

    suite: Any
    method: str
    params: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.suite.__name__}.{self.method}({', '.join(map(str, self.params))})"


def benchmarks(*modules: ModuleType) -> list[Benchmark]:
    """Return every benchmark that asv would find in ``modules``."""
    return [
        Benchmark(suite, method, params)
        for module in modules
        for name, suite in vars(module).items()
        if isinstance(suite, type) and not name.startswith("_")
        for params in product(*getattr(suite, "params", ()))
        for method in dir(suite)
        if method.startswith(("time_", "timeraw_", "track_", "peakmem_"))
    ]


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
def _set_up(suite: Any, params: tuple[Any, ...]) -> Any:
    instance = suite()
    instance.setup(*params)
    return instance


def prepare(benchmark: Benchmark, turn: int = 0) -> Call:
    """Return the call to measure."""
    instance = _set_up(benchmark.suite, benchmark.params)
    instance.turn = turn
    return partial(getattr(instance, benchmark.method), *benchmark.params)


def _in_new_process(script: str, setup: str = "") -> float:
    """Return the CPU seconds of a script in a new process, which imports the same package as this one."""
    timed = f"import time, timeit; print(timeit.timeit({script!r}, {setup!r}, time.process_time, 1))"
    return float(subprocess.check_output([sys.executable, "-c", timed], cwd=sys.path[0]))


def _sample(benchmark: Benchmark, turn: int = 0, number: int = 1) -> float:
    """Return a tracked value, or the seconds for a call. CPU time ignores other programs, but cannot judge threads."""
    call = prepare(benchmark, turn)
    if benchmark.method.startswith("track_"):
        return call()
    if benchmark.method.startswith("timeraw_"):
        return _in_new_process(*([script] if isinstance(script := call(), str) else script))
    clock = time.perf_counter if getattr(benchmark.suite, "threaded", False) else time.process_time
    return timeit.timeit(call, timer=clock, number=number) / number


# ---------------------------------------------------------------- in the parent


def export(revision: str) -> Path:
    """Return a folder with the package at ``revision``. It is kept for the next time."""

    def git(*args: str) -> bytes:
        return subprocess.check_output(["git", *args], cwd=ROOT)

    folder = ROOT / ".asv" / "trees" / git("rev-parse", f"{revision}:fastgmm").decode().strip()
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
        zipfile.ZipFile(io.BytesIO(git("archive", "--format=zip", revision, "fastgmm"))).extractall(unfinished)
        unfinished.rename(folder)
    return folder


def judge_pairs(pairs: list[list[float]], factor: float, share: float) -> Verdict:
    """Head is worse if its median ratio to base exceeds ``factor`` and it loses at least ``share`` of the pairs."""
    base, head = map(statistics.median, zip(*pairs, strict=True))
    ratios = [after / before for before, after in pairs]
    ratio = statistics.median(ratios)
    return Verdict(base, head, ratio, ratio > factor and statistics.mean(r > 1 for r in ratios) >= share)


def judge_values(base: float, head: float, unit: str) -> Verdict:
    """These values repeat exactly, so one from each side is enough. NaN is worse."""
    limits = {
        memory.Allocation.unit: base * MEMORY_FACTOR + MEMORY_SLACK,
        accuracy.Error.unit: base * ERROR_FACTOR,
        robustness.DirtyTables.unit: base + WRONG_SLACK,
    }
    return Verdict(base, head, head / base if base else math.nan, not head <= limits[unit])


def compare(benchmark: Benchmark, sides: list[ProcessPoolExecutor], stage: int, factor: float) -> Verdict | None:
    """Measure one benchmark on base and head; return None if base is too old for it."""
    base, head = (side.submit(_sample, benchmark) for side in sides)  # both set up and compile at once
    wait([base, head])
    if isinstance(base.exception(), NotImplementedError):
        if not isinstance(head.exception(), NotImplementedError):
            head.result()
        return None
    first = head.result()
    if benchmark.method == "track_perplexity":
        factor = PERPLEXITY_FACTOR
    elif benchmark.method.startswith("track_") and benchmark.suite is not scaling.SerialShare:  # that one is timed
        return judge_values(base.result(), first, benchmark.suite.unit)
    number = math.ceil(SAMPLE / max(min(base.result(), first), 1e-4))

    def pair(turn: int) -> list[float]:
        order = (-1) ** turn
        return [side.submit(_sample, benchmark, turn, number).result() for side in sides[::order]][::order]

    turns = range(sum(PAIRS[:stage]), sum(PAIRS[: stage + 1]))  # no stage repeats another's seeds
    return judge_pairs([pair(turn) for turn in turns], factor, CONVINCING if stage else 0)


def regressions(trees: list[Path], suspects: list[Benchmark], factor: float) -> list[Benchmark]:
    """Return the benchmarks that are worse in the second tree at every stage."""
    spawn = multiprocessing.get_context("spawn")
    for stage in range(len(PAIRS)):
        print(f"\n{'Confirming' if stage else 'Screening'} {len(suspects)}".ljust(61), "     base      head  ratio")
        with ExitStack() as stack:
            sides = [stack.enter_context(ProcessPoolExecutor(1, spawn, _use, (tree,))) for tree in trees]
            for benchmark in list(suspects):
                verdict = compare(benchmark, sides, stage, factor)
                figures = "{:9.3g} {:9.3g} {:6.3f}".format(*verdict) if verdict else "not in base"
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
    parser.add_argument("--only", action="append", metavar="TEXT", help="run the benchmarks whose names contain this")
    args = parser.parse_args()
    known, texts = [each for each in benchmarks(*SUITES) if not each.method.startswith("peakmem_")], args.only or [""]
    for text in texts:
        if not any(text in str(benchmark) for benchmark in known):
            parser.error(f"no benchmark's name contains {text!r}")
    chosen = [benchmark for benchmark in known if any(text in str(benchmark) for text in texts)]
    os.environ.setdefault(cases.SCALE, "0.25")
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

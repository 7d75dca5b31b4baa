"""Measure fastgmm against its speed goals, a section at a time. A figure that misses its goal is marked."""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import sklearn.mixture
from joblib import cpu_count

import fastgmm

from . import machine, report, timing
from .report import against, figure, ms, table
from .suites import startup
from .suites.cases import COVARIANCE_TYPES, REPEATED, SKLEARN_SETTINGS, SMALL, TYPICAL, WORKLOADS, Array, Case
from .suites.models import stepper
from .timing import fastest, fitter, per_iteration, turns

Lines = Iterator[list[object]]

BOTH = (sklearn.mixture, fastgmm)
SECTIONS: dict[str, Callable[[], str]] = {}

LARGE = 10_000_000
"""Numbers in the data on which threads are compared."""

SWEEP = [
    *(Case(n, d, 4) for n, d in [(100_000, 1), (100_000, 2), (50_000, 5), (20_000, 17), (10_000, 65), (5000, 200)]),
    *(Case(4000, 512, 2, kind, dtype) for kind, dtype in [("full", "float64"), ("full", "float32")]),
    *(Case(4000, 512, 8, kind) for kind in ("tied", "diag", "spherical")),
    *(Case(n, 8, K) for n, K in [(100_000, 1), (100_000, 2), (10_000, 128), (5000, 1024)]),
    Case(20_000, 128, 1),
    Case(5000, 32, 1024, "diag", "float32"),
    *(Case(n, 2, 2) for n in (100, 1000, 10_000_000)),
    *(Case(30_000, 12, 8, kind, dtype) for kind in COVARIANCE_TYPES for dtype in ("float64", "float32")),
    Case(30_000, 12, 8, order="F"),
    Case(20_000, 100, 8, "diag", order="F"),
    Case(100_000, 3, 8, dtype="uint8", source="pixels"),
    Case(10_000, 64, 8, "diag", "uint8", source="patches"),
]


def section(*header: str) -> Callable[[Callable[[], Lines]], None]:
    """Register a function that yields the lines of a table."""
    return lambda lines: SECTIONS.update({lines.__name__: lambda: table(header, lines())})


def versus(theirs: float, ours: float, goal: float) -> list[object]:
    """Return two times and their ratio."""
    return [ms(theirs), ms(ours), against(theirs / ours, goal)]


def speedup(models: Sequence[Any], method: str, X: Array, budget: float = 0.4) -> float:
    """Return how many times faster the second model's method is than the first's."""
    theirs, ours = fastest(*(partial(getattr(model, method), X) for model in models), budget=budget)
    return theirs / ours


@section(
    "Case", "4 iterations from a given start (goal 1x)", "k-means and 5 iterations (goal 1x)", "`predict` (goal 1x)"
)
def cliffs() -> Lines:
    for case in SWEEP:
        X, start = case.data(), case.start()
        given = [module.GaussianMixture(max_iter=4, **start) for module in BOTH]
        models = [m.GaussianMixture(max_iter=5, tol=0, reg_covar=1e-3, random_state=0, **case.model) for m in BOTH]
        ratios = [speedup(given, "fit", X), speedup(models, "fit", X), speedup(models, "predict", X)]
        yield [case, *(against(ratio, 1) for ratio in ratios)]


@section("Workload", "`predict`", "`predict_proba`", "`score_samples`", "One row, the worst of the three (goal 1x)")
def prediction() -> Lines:
    methods, ratios = ("predict", "predict_proba", "score_samples"), []
    for name, case in WORKLOADS.items():
        ours, X = stepper(case, cpu_count()), case.data()
        models = [ours.to_sklearn(), ours]
        ratios.append([speedup(models, method, X) for method in methods])
        one_row = min(speedup(models, method, X[:1], budget=0.5) for method in methods)
        yield [name, *(f"{figure(ratio)}x" for ratio in ratios[-1]), against(one_row, 1)]
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    yield ["Geometric mean (goal 15x)", *(against(mean, 15) for mean in means), ""]


@section("Default fits of 300 x 10", "scikit-learn", "fastgmm", "Times faster (goal 3x)", "The least, at one K")
def small() -> Lines:
    for kind in COVARIANCE_TYPES:
        cases = [SMALL.but(K=K, covariance_type=kind) for K in range(1, 21)]
        fits = ([fitter(m.GaussianMixture, case.data(), random_state=0, **case.model) for m in BOTH] for case in cases)
        rounds = [np.transpose(turns(*pair, budget=1.5)) for pair in fits]
        times = np.array([np.median(pair, axis=1) for pair in rounds])
        ratios = np.array([np.median(theirs / ours) for theirs, ours in rounds])
        least = f"{against(ratios.min(), 3)}, K={cases[ratios.argmin()].K}"
        yield [f"{kind}, K from 1 to 20", *versus(*times.sum(0), 3), least]


def side_by_side(fit: Callable[[], object]) -> None:
    """Run two unrelated fits at once."""
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: fit(), range(2)))


@section(
    "3 iterations from a given start",
    "One thread",
    "Two threads",
    "Times faster (goal 1.8x)",
    "Two unrelated fits at once gain",
)
def threads() -> Lines:
    for name in ("column", "cells", "speech", "speaker-model", "patches"):
        case = WORKLOADS[name].but(n=LARGE // WORKLOADS[name].d)
        fits = [fitter(fastgmm.GaussianMixture, case.data(), n_jobs=n, max_iter=3, **case.start()) for n in (1, 2)]
        one, two, both = np.transpose(turns(*fits, partial(side_by_side, fits[0]), budget=45, rounds=7))
        gain, ceiling = np.median(one / two), np.median(2 * one / both)
        yield [case, ms(np.median(one)), ms(np.median(two)), against(gain, 1.8), f"{figure(ceiling)}x"]


@section("A new process that fits 1,000 x 8", "Time", "More than scikit-learn's", "Goal")
def start() -> Lines:
    ours, theirs = (startup.FIT.format(module=module) for module in ("fastgmm", "sklearn.mixture"))
    cold, *warm = (
        partial(subprocess.run, [sys.executable, "-c", script], check=True)
        for script in (startup.EMPTY_CACHE + ours, ours, theirs)
    )
    first, later, baseline = np.median(turns(cold, *warm, rounds=7), axis=0)
    yield ["scikit-learn", f"{figure(baseline)} s", "", ""]
    yield ["fastgmm, compiling", against(first, 10, " s", at_most=True), f"{figure(first - baseline)} s", "10 s in all"]
    yield ["fastgmm, cached", f"{figure(later)} s", against(later - baseline, 0.7, " s", at_most=True), "0.7 s more"]


def numpy_loop(X: Array, labels: Array, K: int) -> list[tuple[int, Array, Array]]:
    """Take each cluster's count, mean and scatter in the usual way."""
    stats = []
    for k in range(K):
        rows = X[labels == k]
        centred = rows - (mean := rows.mean(0))
        stats.append((len(rows), mean, centred.T @ centred))
    return stats


@section("`cluster_stats`", "NumPy loop", "fastgmm", "Times faster (goal 10x)")
def stats() -> Lines:
    for case in (Case(10_000_000, 3, 16), Case(2_000_000, 16, 16)):
        X, labels = case.data(), case.labels()
        theirs, ours = fastest(
            partial(numpy_loop, X, labels, case.K), partial(fastgmm.cluster_stats, X, labels), budget=3
        )
        yield [case, *versus(theirs, ours, 10)]


@section("`cluster_stats`", "Reads rows and labels at", "Read bandwidth", "Share (goal 50%)")
def bandwidth() -> Lines:
    for d in (1, 2, 3, 4, 6, 8):
        case = Case(40_000_000 // (d + 1), d, 16)
        X, labels = case.data(), case.labels()
        n_bytes = X.nbytes + labels.nbytes
        rate = n_bytes / fastest(partial(fastgmm.cluster_stats, X, labels))[0]
        limit = machine.read_bandwidth(n_bytes, cpu_count())
        yield [case, f"{figure(rate / 1e9)} GB/s", f"{figure(limit / 1e9)} GB/s", against(100 * rate / limit, 50, "%")]


@section("`statistics` of 3,000 recordings", "All rows as one", "With `groups=`", "Cost (goal 2x)")
def recordings() -> Lines:
    for case in (
        speaker := WORKLOADS["speaker-model"],
        speaker.but(d=13),
        speaker.but(d=13, K=64),
        WORKLOADS["speech"],
    ):
        take, groups = partial(stepper(case).statistics, case.data()), np.arange(case.rows) * 3000 // case.rows
        whole, each = fastest(take, partial(take, groups=groups), budget=3)
        yield [case, ms(whole), ms(each), against(each / whole, 2, at_most=True)]


@section("Bayesian fit", "Iterations of each", "scikit-learn", "fastgmm", "Times faster (goal 15x)")
def bayesian() -> Lines:
    for case in (Case(10_000, 1, 10), Case(100_000, 1, 10)):
        params = {"weight_concentration_prior": 1e-3, "random_state": 0, **case.model}
        models = [module.BayesianGaussianMixture(**params) for module in BOTH]
        theirs, ours = fastest(*(partial(model.fit, case.data()) for model in models), budget=10)
        yield [case, " and ".join(str(model.n_iter_) for model in models), *versus(theirs, ours, 15)]


@section("Data with equal rows", "Call", "Measured", "Goal")
def repeats() -> Lines:
    case = REPEATED["rounded"]
    model = sklearn.mixture.BayesianGaussianMixture(weight_concentration_prior=1e-3, random_state=0, **case.model)
    (theirs,) = fastest(partial(model.fit, case.data()), rounds=1)
    fastgmm.patch()
    try:
        (ours,) = fastest(partial(model.fit, case.data()))
    finally:
        fastgmm.unpatch()
    yield [case, f"Bayesian `fit` under the patch, {ms(ours)}", against(theirs / ours, 500), "500x scikit-learn"]
    case = REPEATED["photo"]
    for name, settings in (("scikit-learn's settings", SKLEARN_SETTINGS), ("defaults", {})):
        model = fastgmm.GaussianMixture(random_state=0, **case.model, **settings)
        (seconds,) = fastest(partial(model.fit_predict, case.data()), budget=3, rounds=1)
        yield [case, f"`fit_predict`, {name}", against(seconds, 1, " s", at_most=True), "1 s"]


@section("A default fit of the speaker data", "K=256", "K=4,096", "Cost (goal 5x)")
def components() -> Lines:
    X, each = WORKLOADS["speaker-model"].data(), []
    for K in (256, 4096):
        settings = {"covariance_type": "diag", "means_init": X[np.arange(K) * len(X) // K]}
        first, whole = (fastgmm.GaussianMixture(K, max_iter=n, **settings) for n in (1, "auto"))
        short, long = fastest(partial(first.fit, X), partial(whole.fit, X), rounds=1)
        each.append((long - short) / (whole.n_iter_ - 1))
    yield ["Each pass after the first", *map(ms, each), against(each[1] / each[0], 5, at_most=True)]


@section("One iteration, 3% of rows with gaps in 4 patterns", "Complete rows alone", "All rows", "Cost (goal 2x)")
def gaps() -> Lines:
    for case in (TYPICAL.but(n=330_000, K=8), TYPICAL.but(n=330_000, d=4, K=4), TYPICAL.but(covariance_type="diag")):
        X, start = case.data().copy(), case.start()
        pattern = np.random.default_rng(0).choice(5, len(X), p=[0.97, 0.02, 0.005, 0.003, 0.002])
        for number, columns in enumerate([[0, 1, 2], [1], [1, 2], [3]], 1):
            X[np.ix_(pattern == number, columns)] = np.nan
        complete, whole = per_iteration(
            fitter(fastgmm.GaussianMixture, X[pattern == 0], **start),
            fitter(fastgmm.GaussianMixture, X, missing="marginalize", **start),
            budget=2,
        )
        yield [case, ms(complete), ms(whole), against(whole / complete, 2, at_most=True)]


@section("Passes to plain EM's likelihood at `tol=1e-7`", "Plain", "`accelerate=True`", "Times fewer")
def acceleration() -> Lines:
    ratios, tol = [], 1e-7
    for name in ("column", "pixels", "cells", "speech", "speech-tied"):
        case = WORKLOADS[name].but(n=20_000)
        for seed in range(3):
            fit = fitter(fastgmm.GaussianMixture, case.data(), tol=tol, max_iter=3000, random_state=seed, **case.model)
            plain, quick = fit(), fit(accelerate=True)
            reached = np.flatnonzero(np.array(quick.lower_bounds_) >= plain.lower_bound_ - tol) + 1
            ratios.append(plain.n_iter_ / reached[0] if len(reached) else 0)
            short = f"stops {plain.lower_bound_ - quick.lower_bound_:.0e} lower after {quick.n_iter_}"
            passes = reached[0] if len(reached) else short
            yield [f"{name}, {case.rows:,} rows, seed {seed}", plain.n_iter_, passes, f"{figure(ratios[-1])}x"]
    yield ["Median (goal 3x)", "", "", against(statistics.median(ratios), 3)]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command."""
    args = report.arguments(argparse.ArgumentParser(description=__doc__), SECTIONS, argv)
    timing.keep_freed_memory()
    for name in args.names:
        report.publish(args.page, name, SECTIONS[name]())
    return 0


if __name__ == "__main__":
    raise SystemExit(main())

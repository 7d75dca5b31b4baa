"""Whole fits by fastgmm, scikit-learn and whichever peers are installed: the time, and the likelihood reached."""

import math
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import fastgmm

from ..suites.cases import WORKLOADS, Case, scaled
from .libraries import BASELINE, LIBRARIES, OURS, SAME_MODEL, Parameters
from .report import Section, duration, figure, machine
from .timing import keep_freed_memory, timed

CHART = "images/peers.svg"

GOALS = {
    OURS: dict(zip(WORKLOADS, [50, 100, 25, 25, 30, 8, 10, 20, 20, 5], strict=True)),
    SAME_MODEL: dict(zip(WORKLOADS, [80, 150, 35, 30, 30, 18, 12, 14, 15, 7], strict=True)),
}
"""Times faster than scikit-learn."""

TRIAL = 8
"""A peer first fits one row in this many, which shows whether the whole fit would pass the limit."""


class Result(NamedTuple):
    """One library's figures. ``note`` says why any is NaN."""

    seconds: float = math.nan
    score: float = math.nan  # log-likelihood per row
    note: str = ""


def _score(parameters: Parameters, case: Case) -> float:
    """Score every library's model in one way, in float64."""
    weights, means, covariances = (np.asarray(array, float) for array in parameters)
    model = fastgmm.GaussianMixture.from_parameters(
        weights / weights.sum(), means, covariances, covariance_type=case.covariance_type
    )
    return model.score(case.unrounded())


def measure(name: str, case: Case, limit: float) -> Result:
    """Fit with one library. Only a peer may fail, or have its time extrapolated."""
    library, X = LIBRARIES[name], case.data()
    if case.covariance_type not in library.covariance_types:
        return Result(note="not offered")
    if not library.package:
        library.fit(X if library.module == "fastgmm" else X[: 2 * case.K], case, 0)  # loads the code
        seeds = range(scaled(3) if name == OURS else 1)
        runs = [timed(partial(library.fit, X, case, seed)) for seed in seeds]
        return Result(*np.median([(seconds, _score(fitted, case)) for seconds, fitted in runs], axis=0))
    with suppress(Exception):  # so few rows may be singular
        library.fit(X[:: len(X) // 200].copy(), case.but(K=2), 0)  # loads the code
        if (estimate := TRIAL * timed(partial(library.fit, X[::TRIAL].copy(), case, 0))[0]) > limit:
            return Result(estimate, note="extrapolated")
    try:
        seconds, fitted = timed(partial(library.fit, X, case, 0))
        return Result(seconds, _score(fitted, case))
    except Exception as error:
        print(f"    {name} failed on {case}: {str(error).strip()[:100]!r}", flush=True)
        return Result(note="failed")


def _measure_all(name: str, cases: dict[str, Case], limit: float) -> dict[str, Result]:
    warnings.simplefilter("ignore")
    keep_freed_memory()
    return {workload: measure(name, case, limit) for workload, case in cases.items()}


def _cell(result: Result, baseline: Result) -> str:
    if math.isnan(result.seconds):
        return result.note
    detail = result.note or f"{result.score - (0 if result is baseline else baseline.score):+z.3f}"
    return f"{duration(result.seconds)} ({detail})"


def chart(results: dict[str, dict[str, Result]], path: Path) -> None:
    """Draw each library's speed and likelihood, relative to scikit-learn's."""
    picture, baseline = Figure(figsize=(9.5, 5.6), layout="constrained"), results[BASELINE]
    speed, gain = picture.subplots(1, 2, sharey=True)
    speed.axvline(1, color="grey", label=BASELINE, zorder=1)
    gain.axvline(0, color="grey", zorder=1)
    styles = zip(list(results)[1:], "oosD^", ["#0072b2", "#56b4e9", "#e69f00", "#009e73", "#cc79a7"], strict=False)
    for i, (name, marker, colour) in enumerate(styles):
        ratios = np.array([baseline[w].seconds / result.seconds for w, result in results[name].items()])
        gains = [result.score - baseline[w].score for w, result in results[name].items()]
        hollow = np.array([result.note == "extrapolated" for result in results[name].values()])
        y, style = np.arange(len(ratios)) + 0.13 * (i - 2), {"marker": marker, "s": 55 if name == OURS else 24}
        label = {OURS: "fastgmm, default fit", SAME_MODEL: "fastgmm, scikit-learn's model"}.get(name, name)
        speed.scatter(ratios[~hollow], y[~hollow], color=colour, label=label, **style)
        speed.scatter(ratios[hollow], y[hollow], edgecolor=colour, facecolor="none", **style)
        gain.scatter(gains, y, color=colour, **style)
        for point in zip(ratios, y, strict=True) if name == OURS else ():
            speed.annotate(f"{figure(point[0])}x", point, (6, 1), textcoords="offset points", va="center", size=9)
    speed.scatter([], [], edgecolor="grey", facecolor="none", label="hollow: time extrapolated")
    speed.set(xscale="log", title="Speed of a whole fit", xlabel="Times scikit-learn's (right is faster)")
    speed.set(yticks=range(len(baseline)), yticklabels=list(baseline), ylim=(len(baseline) - 0.5, -0.6))
    gain.set_xscale("symlog", linthresh=0.01)
    gain.set(title="Log-likelihood reached", xlabel="Per row, above scikit-learn's (right is better)")
    for axes, ticks in ((speed, "{x:g}x"), (gain, "{x:g}")):
        axes.xaxis.set_major_formatter(ticks)
        axes.margins(x=0.08)
        for y in range(0, len(baseline), 2):
            axes.axhspan(y - 0.5, y + 0.5, color="0.95", zorder=0)
    picture.legend(loc="outside lower center", ncols=4, frameon=False, title=machine())
    path.parent.mkdir(exist_ok=True)
    picture.savefig(path, metadata={"Date": None})


def whole_fits(limit: float, docs: Path | None, out: Section) -> None:
    """Fit every workload with every library. Each peer has a process of its own, as their thread pools clash."""
    results = {}
    for name, library in LIBRARIES.items():
        if not find_spec(library.module):
            print(f"    {name} is not installed")
        elif library.package:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[name] = process.submit(_measure_all, name, WORKLOADS, limit).result()
            out.peers.append(f"{library.package} {version(library.package)}")
        else:
            results[name] = _measure_all(name, WORKLOADS, limit)
    out.row("Workload", *results)
    for workload, case in WORKLOADS.items():
        baseline = results[BASELINE][workload]
        out.row(f"{workload}: {case}", *(_cell(result[workload], baseline) for result in results.values()))
        for name, goals in GOALS.items():
            ratio = baseline.seconds / results[name][workload].seconds
            out.goal(f"{name} on {workload}, times scikit-learn", ratio, at_least=goals[workload])
    if docs:
        chart(results, docs / CHART)

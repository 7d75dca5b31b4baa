"""Whole fits by fastgmm, scikit-learn and whichever peers are installed: the time, and the likelihood reached."""

import math
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import fastgmm

from ..suites.cases import SMALL, WORKLOADS, Case, scaled
from . import floors
from .libraries import BASELINE, LIBRARIES, OURS, SAME_MODEL
from .report import Section, bold_if, duration, figure, machine
from .timing import keep_freed_memory, on_one_thread, timed

CHART = "images/peers.svg"

TARGETS = {
    OURS: dict(zip(WORKLOADS, [50, 100, 25, 25, 30, 8, 10, 20, 20, 5], strict=True)),
    SAME_MODEL: dict(zip(WORKLOADS, [80, 150, 35, 30, 30, 18, 12, 14, 15, 7], strict=True)),
}
"""Times faster than scikit-learn. They were set on other real data of similar shapes, with more rows."""


class Result(NamedTuple):
    """One library's figures. ``note`` says why any is NaN."""

    seconds: float = math.nan
    score: float = math.nan  # log-likelihood per row
    n_iter: float = math.nan
    note: str = ""


def _whole_fit(name: str, case: Case, seed: int = 0, one_thread: bool = False) -> Result:
    """Time a fit, and score it in the same way for every library, in float64."""
    fit = partial(LIBRARIES[name].fit, case.data(), case, seed)
    seconds, fitted = timed(on_one_thread(fit) if one_thread else fit)
    weights, means, covariances = (np.asarray(array, float) for array in fitted[:3])
    model = fastgmm.GaussianMixture.from_parameters(
        weights / weights.sum(), means, covariances, covariance_type=case.covariance_type
    )
    return Result(seconds, model.score(case.unrounded()), fitted.n_iter)


def _own_fits(name: str, case: Case) -> list[Result]:
    """Fit with fastgmm or scikit-learn. The default fit takes three seeds. Repeats leave out a fit that compiles."""
    if name == OURS:
        return [_whole_fit(name, case, seed) for seed in range(scaled(3))]
    if name == SAME_MODEL:
        return [min(_whole_fit(name, case) for _ in range(scaled(3)))]
    return [min(_whole_fit(name, case), _whole_fit(name, case, one_thread=True))]


def _median(results: list[Result]) -> Result:
    return Result(*np.median([result[:3] for result in results], axis=0))


def _peer_fit(name: str, case: Case, n_iter: float, limit: float) -> Result:
    """Fit with a peer, unless ``n_iter`` of its iterations would take longer than ``limit``."""
    warnings.simplefilter("ignore")
    keep_freed_memory()
    fit, X = LIBRARIES[name].fit, case.data()
    if case.covariance_type not in LIBRARIES[name].covariance_types:
        return Result(note="not offered")
    try:
        fit(SMALL.data(), SMALL.but(covariance_type=case.covariance_type), 0, max_iter=1)  # loads the code
        one, three = (timed(partial(fit, X, case, 0, max_iter=n))[0] for n in (1, 3))
        if (estimate := one + (three - one) / 2 * (n_iter - 1)) > limit:
            return Result(estimate, note="extrapolated")
        return _whole_fit(name, case)
    except Exception as error:
        print(f"    {name} failed on {case}: {str(error).strip()[:100]!r}", flush=True)
        return Result(note="failed")


def _cell(name: str, result: Result, baseline: Result) -> str:
    if math.isnan(result.seconds):
        return result.note
    gain = result.score - (0 if name == BASELINE else baseline.score)
    detail = result.note or bold_if(name in TARGETS and round(gain, 3) < 0, f"{gain:+z.3f}")
    return f"{duration(result.seconds)} ({detail})"


def chart(results: dict[str, dict[str, Result]], docs: Path) -> None:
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
    (path := docs / CHART).parent.mkdir(exist_ok=True)
    picture.savefig(path, metadata={"Date": None})


def _peers(out: Section, baseline: dict[str, Result], limit: float) -> dict[str, dict[str, Result]]:
    """Fit every workload with each installed peer, in a process of its own, as their thread pools clash."""
    results = {}
    for name, library in LIBRARIES.items():
        if not find_spec(library.module):
            print(f"    {name} is not installed")
        elif library.package:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[name] = {
                    workload: process.submit(_peer_fit, name, case, baseline[workload].n_iter, limit).result()
                    for workload, case in WORKLOADS.items()
                }
            out.peers.append(f"{library.package} {version(library.package)}")
    return results


def whole_fits(out: Section, limit: float) -> None:
    """Fit every workload with every library, and judge our fits against scikit-learn's."""
    results: dict[str, dict[str, Result]] = {name: {} for name in (BASELINE, *TARGETS)}
    for workload, case in WORKLOADS.items():
        (baseline,) = _own_fits(BASELINE, case)
        results[BASELINE][workload] = baseline
        for name, label in {OURS: "default fit", SAME_MODEL: "same model"}.items():
            fits = _own_fits(name, case)
            results[name][workload] = ours = _median(fits)
            speed = floors.speed(baseline.seconds / ours.seconds, TARGETS[name][workload])
            out.judged(f"{workload}, {label}: times faster than scikit-learn", speed)
            gains = [fit.score - baseline.score for fit in fits]
            likelihood = floors.likelihood(gains, case.d, target=0 if name == OURS else math.nan)
            out.judged(f"{workload}, {label}: log-likelihood above scikit-learn's", likelihood)
    if limit:
        results |= _peers(out, results[BASELINE], limit)
    out.row("Workload", *results)
    for workload, case in WORKLOADS.items():
        baseline = results[BASELINE][workload]
        out.row(f"{workload}: {case}", *(_cell(name, found[workload], baseline) for name, found in results.items()))
    out.draw = partial(chart, results)

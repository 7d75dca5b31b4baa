"""Compare fastgmm with scikit-learn and whichever peers are installed, on the eight workloads."""

import argparse
from collections.abc import Callable, Sequence
from math import isfinite, nan
from pathlib import Path

import numpy as np
from joblib import cpu_count
from matplotlib.figure import Figure

from . import contest, machine, report, timing
from .contest import Result
from .libraries import LIBRARIES
from .report import against, figure, ms, table
from .suites.cases import WORKLOADS, Case

Results = dict[str, dict[str, Result]]  # by workload, then by library

CHART = "images/peers.svg"
AGREEMENT = 1e-4  # relative
GOAL = 3


def gap(results: dict[str, Result], name: str) -> float:
    """Return the relative difference between a library's likelihood and scikit-learn's."""
    return abs(results[name].likelihood / results["scikit-learn"].likelihood - 1)


def lead(results: dict[str, Result], what: str) -> float:
    """Return the best of the other libraries' figures over fastgmm's."""
    others = [getattr(result, what) for name, result in results.items() if name != "fastgmm"]
    return min(filter(isfinite, others), default=nan) / getattr(results["fastgmm"], what)


def operations(case: Case) -> tuple[float, float]:
    """Return the textbook's floating-point operations for the densities, and for a whole iteration."""
    d, K, triangle = case.d, case.K, case.d * (case.d + 1)
    densities, moments = {
        "full": (K * (triangle + 3 * d), K * (triangle + 3 * d)),
        "tied": (triangle + K * 3 * d, triangle + K * 2 * d),
        "diag": (K * 4 * d, K * 5 * d),
        "spherical": (K * 3 * d, K * 5 * d),
    }[case.covariance_type]
    return case.rows * densities, case.rows * (densities + moments)


def tables(results: Results, threads: int, limit: float) -> list[str]:
    """Return the comparison as captions and tables."""

    def grid(cell: Callable[[dict[str, Result], str], str], last: str = "", **more: Callable[..., str]) -> str:
        names = list(next(iter(results.values())))
        rows = (
            [workload, *(cell(row, name) for name in names), *(extra(row) for extra in more.values())]
            for workload, row in results.items()
        )
        return table(["Workload", *names, *[last] * len(more)], rows)

    def absent(result: Result) -> str:
        return "failed" if result.errors else result.note or "not measured"

    def iteration(row: dict[str, Result], name: str) -> str:
        return ms(row[name].iteration) if isfinite(row[name].iteration) else absent(row[name])

    def agreement(row: dict[str, Result], name: str) -> str:
        if not isfinite(value := gap(row, name)):
            return absent(row[name])
        return f"{value:.0e}" if value <= AGREEMENT else f"**{value:.0e} (differs)**"

    def fit(row: dict[str, Result], name: str) -> str:
        if not isfinite((result := row[name]).fit):
            return f"over {limit:g} s" if result.note == "stopped" else absent(result)
        score = f"{result.fit_likelihood:.3f}" if isfinite(result.fit_likelihood) else "singular"
        return f"{figure(result.fit)} s ({score})"

    def memory(row: dict[str, Result], name: str) -> str:
        return f"{figure(row[name].memory / 1e6)} MB" if isfinite(row[name].memory) else absent(row[name])

    def share(workload: str) -> list[str]:
        case, seconds = WORKLOADS[workload], results[workload]["fastgmm"].iteration
        peak = machine.fma_peak(case.dtype, threads)
        shares = (f"{count / seconds / peak:.0%}" for count in operations(case))
        return [workload, str(case), f"{peak / 1e9:.0f} GFLOP/s", *shares]

    return [
        f"**One EM iteration**, on {threads} threads. The goal is a lead of {GOAL}x over the fastest other library.",
        grid(iteration, "Lead", lead=lambda row: against(lead(row, "iteration"), GOAL)),
        f"**Agreement**: the relative difference from scikit-learn's log-likelihood after {timing.LONG} iterations.",
        grid(agreement),
        "**A whole default fit**, and the log-likelihood per row that it reaches. The lead is over those that finish.",
        grid(fit, "Lead", lead=lambda row: against(lead(row, "fit"), 1)),
        "**Peak memory** that an iteration adds to the process.",
        grid(memory),
        "**fastgmm's share of the FMA peak.**",
        table(["Workload", "Shape", "Measured peak", "Densities alone", "With all moments"], map(share, results)),
    ]


def chart(results: Results, path: Path) -> None:
    """Draw each library's speed as a multiple of scikit-learn's."""
    picture = Figure(figsize=(9, 1.3 + 0.42 * len(results)), layout="constrained")
    places = range(len(results))
    panels = picture.subplots(1, 2, sharey=True, sharex=True)
    for axes, what, title in zip(panels, ["iteration", "fit"], ["One EM iteration", "Whole default fit"], strict=True):
        for name, marker in zip(next(iter(results.values())), "o|sD^", strict=False):
            ratios = [getattr(row["scikit-learn"], what) / getattr(row[name], what) for row in results.values()]
            if name == "scikit-learn":
                axes.axvline(1, color="grey", label=name, zorder=1)
                continue
            axes.scatter(ratios, places, marker=marker, label=name, s=60 if name == "fastgmm" else 24, zorder=2)
            for y in np.flatnonzero(np.isfinite(ratios)) if name == "fastgmm" else ():
                axes.annotate(f"{figure(ratios[y])}x", (ratios[y], y), (7, 0), textcoords="offset points", va="center")
        axes.set(xscale="log", title=title, xlabel="Speed relative to scikit-learn (right is faster)")
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.margins(x=0.17, y=0.08)
        axes.grid(axis="y", alpha=0.3)
    panels[0].set_yticks(places, list(results))
    panels[0].invert_yaxis()
    picture.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    path.parent.mkdir(exist_ok=True)
    picture.savefig(path, metadata={"Date": None})


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. It fails if fastgmm does, or if its likelihood is not scikit-learn's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=cpu_count())
    parser.add_argument("--limit", type=float, default=contest.LIMIT, help="seconds allowed for a peer's default fit")
    args = report.arguments(parser, WORKLOADS, argv)
    results: Results = {}
    for workload in args.names:
        case = WORKLOADS[workload]
        print(f"{workload}: {case}", flush=True)
        results[workload] = contest.measure(case.data(), **case.model, threads=args.threads, limit=args.limit)
        for name, result in results[workload].items():
            for error in result.errors:
                print(f"  {name}: {error.splitlines()[0]}")
    parts = tables(results, args.threads, args.limit)
    if args.page:
        chart(results, args.page.parent / CHART)
    packages = [LIBRARIES[name].package for name in contest.installed() if name in contest.PEERS]
    picture = f"![The speed of each library relative to scikit-learn]({CHART})"
    report.publish(args.page, "peers", picture, *parts, packages=packages)
    return int(any(row["fastgmm"].errors or not gap(row, "fastgmm") <= AGREEMENT for row in results.values()))


if __name__ == "__main__":
    raise SystemExit(main())

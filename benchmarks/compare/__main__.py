"""Compare fastgmm with other libraries. Exits 1 if a figure is worse than its recorded floor in two runs."""

import argparse
import os
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ..suites import cases
from . import answers, floors, goals, large, peers, report, tasks, timing, wide

DOCS = Path(__file__).resolve().parents[2] / "docs"

SECTIONS: dict[str, tuple[Callable[[report.Section], None], str | None]] = {
    "peers": (peers.whole_fits, "performance.md"),
    "edges": (tasks.edges, "performance.md"),
    "tasks": (tasks.tasks, "performance.md"),
    "threads": (tasks.threads, "performance.md"),
    "cores": (tasks.cores, "performance.md"),
    "defaults": (answers.defaults, "default-fit.md"),
    "large": (large.beyond_memory, "large-data.md"),
    "wide": (wide.held_out, "wide-data.md"),
    "goals": (goals.others, None),
}
"""What measures each section, and the page that holds its table."""


def measure(name: str, peer_limit: float = 0) -> report.Section:
    """Run one section. Only that of whole fits has peers, which a ``peer_limit`` of 0 leaves out."""
    print(f"\n{name}", flush=True)
    began, section, run = time.perf_counter(), report.Section(), SECTIONS[name][0]
    (partial(run, limit=peer_limit) if name == "peers" else run)(section)
    print(f"{name} took {time.perf_counter() - began:.0f} s", flush=True)
    return section


def record(name: str, section: report.Section) -> None:
    """Set a section's floors from this run, and put its table and any missed targets in the manual."""
    floors.write(figures := floors.read() | {name: section.figures})
    if page := SECTIONS[name][1]:
        section.publish(DOCS / page, name)
    report.missed_targets(figures).publish(DOCS / "regressions.md", "targets")


def judge(name: str, section: report.Section) -> list[str]:
    """Return the figures of a section that fail, and that fail again when it is measured once more."""
    recorded = floors.read().get(name, {})
    if not (first := floors.failures(section.figures, recorded)):
        return []
    print("Measuring again, because of:", *(f"    {what}: {why}" for what, why in first.items()), sep="\n")
    second = floors.failures(measure(name).figures, recorded)
    return [f"{name}: {what}: {why}" for what, why in second.items() if what in first]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--record", action="store_true", help="set the floors and the manual's tables from this run")
    parser.add_argument(
        "--scale",
        type=float,
        default=os.environ.get(cases.SCALE, 1),
        help="the share of the rows to use; below 1, nothing is judged",
    )
    parser.add_argument(
        "--limit",
        type=float,
        default=10,
        help="seconds beyond which a peer's whole fit is extrapolated; 0 leaves those fits out",
    )
    args = parser.parse_args(argv)
    if unknown := set(args.names) - set(SECTIONS):
        parser.error(f"unknown: {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    if not 0 < args.scale <= 1:
        parser.error("--scale must be above 0 and at most 1, since the real data has no more rows")
    if args.record and args.scale != 1:
        parser.error("--record needs all the rows: leave out --scale")
    os.environ[cases.SCALE] = str(args.scale)
    warnings.simplefilter("ignore")
    timing.keep_freed_memory()
    failed, n_judged = [], 0
    for name in args.names or SECTIONS:
        section = measure(name, args.limit)
        if args.record:
            record(name, section)
        elif args.scale == 1:
            failed += judge(name, section)
            n_judged += len(section.figures)
    if n_judged:
        print(f"\n{len(failed)} of {n_judged} figures fail.", *failed, sep="\n")
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())

"""Compare fastgmm with other libraries, judge its goals, and rewrite the manual's tables. Exits 1 on a missed goal."""

import argparse
import os
import time
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..suites import cases
from . import answers, goals, large, peers, report, tasks, timing, wide

DOCS = Path(__file__).resolve().parents[2] / "docs"

PAGES = {
    "peers": "performance.md",
    "edges": "performance.md",
    "tasks": "performance.md",
    "threads": "performance.md",
    "cores": "performance.md",
    "defaults": "default-fit.md",
    "large": "large-data.md",
    "wide": "wide-data.md",
    "goals": None,
}
"""The sections, and the page that holds the table of each."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SECTION", help=f"any of {', '.join(PAGES)} (default: all)")
    parser.add_argument("--scale", type=float, default=os.environ.get(cases.SCALE, 1), help="multiplies the rows")
    parser.add_argument("--docs", type=Path, help="the folder of pages to rewrite (default: docs, at scale 1 only)")
    parser.add_argument("--limit", type=float, default=10, help="seconds beyond which a peer's time is extrapolated")
    args = parser.parse_args(argv)
    if unknown := set(args.names) - set(PAGES):
        parser.error(f"unknown: {', '.join(sorted(unknown))}; choose from {', '.join(PAGES)}")
    if not args.scale > 0:
        parser.error("--scale must be positive")
    docs = args.docs or (DOCS if args.scale == 1 else None)
    sections = {
        "peers": partial(peers.whole_fits, args.limit, docs),
        "edges": tasks.edges,
        "tasks": tasks.tasks,
        "threads": tasks.threads,
        "cores": tasks.cores,
        "defaults": answers.defaults,
        "large": large.beyond_memory,
        "wide": wide.held_out,
        "goals": goals.others,
    }
    os.environ[cases.SCALE] = str(args.scale)
    warnings.simplefilter("ignore")
    timing.keep_freed_memory()
    missed = []
    for name in args.names or PAGES:
        print(f"\n{name}", flush=True)
        began, section = time.perf_counter(), report.Section()
        sections[name](section)
        if docs and (page := PAGES[name]):
            section.publish(docs / page, name)
        missed += section.missed
        print(f"{name} took {time.perf_counter() - began:.0f} s")
    print(f"\nGoals missed: {len(missed)}", *missed, sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    raise SystemExit(main())

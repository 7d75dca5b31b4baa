"""Print tables, and write them between their markers in the performance page."""

import argparse
import os
import platform
import warnings
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import fastgmm

from . import machine
from .suites import cases

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"


def arguments(parser: argparse.ArgumentParser, names: Iterable[str], argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the options that the commands share: which of ``names`` to run, at what scale, and where to write."""
    names = list(names)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--scale", type=float, default=cases.scale(), help="multiply the number of rows by this")
    parser.add_argument("--page", type=Path, help="the page to update (default: docs/performance.md, at scale 1 only)")
    args = parser.parse_args(argv)
    if unknown := set(args.names) - set(names):
        parser.error(f"unknown: {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    if not args.scale > 0:
        parser.error("--scale must be positive")
    args.names, args.page = args.names or names, args.page or (PAGE if args.scale == 1 else None)
    os.environ[cases.SCALE] = str(args.scale)
    warnings.simplefilter("ignore")
    return args


def figure(value: float) -> str:
    """Format to three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ms(seconds: float) -> str:
    """Format a time."""
    return f"{figure(seconds * 1e3)} ms"


def against(value: float, goal: float, unit: str = "x", at_most: bool = False) -> str:
    """Format a figure, marking it if it misses its goal."""
    met = value <= goal if at_most else value >= goal
    return f"{figure(value)}{unit}" if met else f"**{figure(value)}{unit} (missed)**"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table, printing each line as its row arrives."""

    def line(cells: Sequence[object]) -> str:
        print(text := f"| {' | '.join(map(str, cells))} |", flush=True)
        return text

    print()
    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])


def publish(page: Path | None, name: str, *parts: str, packages: Iterable[str] = ()) -> None:
    """Replace the text between ``<!-- name -->`` and ``<!-- /name -->``, adding the hardware and versions."""
    if page is None:
        return
    versions = [f"{package} {version(package)}" for package in ("numba", "numpy", "scikit-learn", *packages)]
    software = ", ".join([f"Python {platform.python_version()}", f"fastgmm {fastgmm.__version__}", *versions])
    before, opening, rest = page.read_text().partition(f"<!-- {name} -->")
    _, closing, after = rest.partition(f"<!-- /{name} -->")
    if not closing:
        raise ValueError(f"{page} has no pair of markers for {name!r}.")
    page.write_text("\n\n".join([before + opening, *parts, f"*{machine.describe()}; {software}.*", closing + after]))

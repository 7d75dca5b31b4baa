"""Print a section's table, and write it between its markers in the manual."""

import math
import platform
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from joblib import cpu_count

import fastgmm
from fastgmm.backends.numba.simd import target

from .floors import Figure, Record


def figure(value: float) -> str:
    """Format to two significant digits, or as a whole number."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def duration(seconds: float) -> str:
    """Format a time."""
    return f"{figure(seconds)} s" if seconds >= 0.1 else f"{figure(seconds * 1e3)} ms"


def bold_if(worse: bool, text: str) -> str:
    """Mark a figure in which fastgmm loses."""
    return f"**{text}**" if worse else text


def times(ratio: float) -> str:
    """Format how many times faster fastgmm is."""
    return bold_if(ratio < 1, f"{figure(ratio)}x")


def machine() -> str:
    """Name the processor."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = f"{cpu_count()} core" + "s" * (cpu_count() > 1)
    return f"{model[1] if model else platform.machine()} ({target.NAME.upper()}), {cores}"


@dataclass
class Section:
    """One table, the versions of the peers in it, the figures to judge, and what draws any picture of it."""

    prints: bool = True
    lines: list[str] = field(default_factory=list)
    peers: list[str] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    draw: Callable[[Path], None] | None = None  # takes the manual's folder

    def row(self, *cells: object) -> None:
        """Add a row to the table. The first is its header."""
        line = f"| {' | '.join(map(str, cells))} |"
        if self.prints:
            print(line, flush=True)
        self.lines += [line] if self.lines else [line, "| --- " * len(cells) + "|"]

    def judged(self, name: str, figure: Figure) -> None:
        """Add a figure that has a floor. Its name is its key in the record, so it must not vary between runs."""
        if name in self.figures:
            raise ValueError(f"Two figures are named {name!r}.")
        self.figures[name] = figure

    def publish(self, page: Path, name: str) -> None:
        """Replace the text between ``<!-- name -->`` and ``<!-- /name -->``, adding the processor and versions."""
        before, opening, rest = page.read_text(encoding="utf-8").partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise ValueError(f"{page} has no pair of markers for {name!r}.")
        software = ", ".join([f"fastgmm {fastgmm.__version__}", f"scikit-learn {version('scikit-learn')}", *self.peers])
        parts = [before + opening, "\n".join(self.lines), f"*{machine()}; {software}.*\n{closing}{after}"]
        page.write_text("\n\n".join(parts), encoding="utf-8")
        if self.draw:
            self.draw(page.parent)


def missed_targets(record: Record) -> Section:
    """Return the table of the recorded figures that fall short of their targets."""
    figures = [pair for section in record.values() for pair in section.items() if math.isfinite(pair[1].target)]
    missed = [(name, found) for name, found in figures if found.misses_target]
    table = Section(prints=False)
    table.row(f"Missed: {len(missed)} of {len(figures)}", "Measured", "Target")
    for name, found in missed:
        table.row(name, f"{found.measured:.3g}", f"{found.target:.3g}")
    return table

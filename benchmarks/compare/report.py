"""Print a section's table and goals, and write the table between its markers in the manual."""

import math
import platform
import re
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from joblib import cpu_count

import fastgmm
from fastgmm.backends.numba.simd import target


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
    return f"{model[1] if model else platform.machine()} ({target.NAME.upper()}), {cpu_count()} cores"


@dataclass
class Section:
    """One table, the versions of the peers in it, and the goals that were missed on the way."""

    lines: list[str] = field(default_factory=list)
    peers: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)

    def row(self, *cells: object) -> None:
        """Add a row to the table. The first is its header."""
        print(line := f"| {' | '.join(map(str, cells))} |", flush=True)
        self.lines += [line] if self.lines else [line, "| --- " * len(cells) + "|"]

    def goal(self, what: str, value: float, at_least: float = -math.inf, at_most: float = math.inf) -> None:
        """Judge a figure. Goals are printed, and never written to the manual."""
        met = at_least <= value <= at_most
        wanted = f"at least {at_least:g}" if math.isfinite(at_least) else f"at most {at_most:g}"
        print(line := f"    {'met   ' if met else 'MISSED'} {what}: {value:.3g} ({wanted})", flush=True)
        self.missed += [] if met else [line]

    def publish(self, page: Path, name: str) -> None:
        """Replace the text between ``<!-- name -->`` and ``<!-- /name -->``, adding the processor and versions."""
        before, opening, rest = page.read_text().partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise ValueError(f"{page} has no pair of markers for {name!r}.")
        software = ", ".join([f"fastgmm {fastgmm.__version__}", f"scikit-learn {version('scikit-learn')}", *self.peers])
        parts = [before + opening, "\n".join(self.lines), f"*{machine()}; {software}.*\n{closing}{after}"]
        page.write_text("\n\n".join(parts))

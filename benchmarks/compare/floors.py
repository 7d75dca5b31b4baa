"""The rules that turn a measured figure into a limit for later runs, and the file in which limits are kept."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

FILE = Path(__file__).with_name("floors.csv")

SPEED_SHARE = 0.6
"""The part of a speed-up that a later run must keep. On a shared machine a ratio moves by up to a third."""

NATS_PER_VALUE = 0.002
"""What a row's log-likelihood may always fall by, for each column. Another CPU can round its way to another maximum."""

MEMORY_FACTOR = 1.5
"""How many times the memory a later run may take. The peak depends on how the threads' blocks overlap."""


class Figure(NamedTuple):
    """A measurement, the range that it sets for later ones, and the target that we would like it to reach."""

    measured: float
    floor: float = -math.inf
    ceiling: float = math.inf
    target: float = math.nan

    def allows(self, value: float) -> bool:
        """Whether a later measurement is within the range. NaN is not."""
        return self.floor <= value <= self.ceiling

    @property
    def misses_target(self) -> bool:
        """Whether there is a target, and the measurement is on the wrong side of it."""
        return self.measured > self.target if math.isfinite(self.ceiling) else self.measured < self.target


Record = dict[str, dict[str, Figure]]
"""Figures by section and name."""


def speed(ratio: float, target: float = math.nan) -> Figure:
    """Return the figure for how many times faster one call is than another in the same run."""
    return Figure(ratio, floor=SPEED_SHARE * ratio, target=target)


def likelihood(gains: Sequence[float], n_columns: int, target: float = math.nan) -> Figure:
    """Return the figure for a gain in log-likelihood per row, from one value for each seed.

    A harmless change to the search acts like new seeds, so the floor leaves room for two standard errors.
    """
    error = np.std(gains, ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0
    gain = float(np.median(gains))
    return Figure(gain, floor=gain - max(2 * error, NATS_PER_VALUE * n_columns), target=target)


def memory(megabytes: float, target: float = math.nan) -> Figure:
    """Return the figure for the most memory that a call holds."""
    return Figure(megabytes, ceiling=MEMORY_FACTOR * megabytes, target=target)


def failures(figures: dict[str, Figure], recorded: dict[str, Figure]) -> dict[str, str]:
    """Return what is wrong with each figure that is outside its recorded range, or that has no record."""
    found = {}
    for name, figure in figures.items():
        if (old := recorded.get(name)) is None:
            found[name] = "it has no floor yet"
        elif not old.allows(figure.measured):
            limit = f"ceiling {old.ceiling:.3g}" if math.isfinite(old.ceiling) else f"floor {old.floor:.3g}"
            found[name] = f"{figure.measured:.3g}, was {old.measured:.3g} ({limit})"
    return found


def read() -> Record:
    """Return the recorded figures."""
    record: Record = {}
    with FILE.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            numbers = {field: float(row[field]) for field in Figure._fields if row[field]}
            record.setdefault(row["section"], {})[row["figure"]] = Figure(**numbers)
    return record


def write(record: Record) -> None:
    """Replace the recorded figures. A limit or target that a figure lacks is left empty."""
    with FILE.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["section", "figure", *Figure._fields])
        for section, figures in record.items():
            for name, figure in figures.items():
                writer.writerow([section, name, *(f"{value:z.4g}" if math.isfinite(value) else "" for value in figure)])

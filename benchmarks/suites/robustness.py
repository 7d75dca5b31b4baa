"""How often the default fit misses obvious groups, in the tests' tables with rounding, outliers and other faults."""

import runpy
from pathlib import Path
from typing import Any

from . import jobs
from .cases import is_trial

GENERATOR = Path(__file__).resolve().parents[2] / "tests" / "dirty.py"

N_TABLES = 1000
"""The same at any scale: about one table in fifty is wrong, so fewer would show nothing but luck."""


def _is_wrong(table: Any) -> bool:
    try:
        return table.fault(table.fit()) is not None
    except ValueError:  # the fit refused the table
        return True


class DirtyTables:
    unit = "share of the tables"

    def setup(self) -> None:
        jobs.deconvolution(jobs.RESAMPLED)  # skips a commit from before measurement errors, which some tables have
        draw = runpy.run_path(str(GENERATOR))["table"]
        self.tables = [draw(seed) for seed in range(3 if is_trial() else N_TABLES)]

    def track_wrong(self) -> float:
        return sum(map(_is_wrong, self.tables)) / len(self.tables)

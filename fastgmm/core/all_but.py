"""An index of nearly all rows, which takes memory only for those that it leaves out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .runtime import lazy
from .scatter import Array


@dataclass(frozen=True, eq=False)
class AllBut:
    """The integers in ``range(start, stop)`` without the ``skipped``, which are among them and ascend.

    NumPy takes it for that array, but kernels copy the runs of rows between the skipped ones.
    """

    start: int
    stop: int
    skipped: Array

    @property
    def edges(self) -> Array:
        """The ``start``, the ``skipped`` and the ``stop``."""
        return np.concatenate([[self.start], self.skipped, [self.stop]])

    @lazy
    def _kept_before(self) -> Array:
        return self.skipped - np.arange(self.start, self.start + len(self.skipped))

    def __len__(self) -> int:
        return self.stop - self.start - len(self.skipped)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        kept = np.ones(self.stop - self.start, bool)
        kept[self.skipped - self.start] = False
        positions = np.flatnonzero(kept)
        return np.asarray(positions + self.start if self.start else positions, dtype)

    def __getitem__(self, which: slice | Array) -> AllBut | Array:
        places = range(len(self))[which] if isinstance(which, slice) else which
        if isinstance(places, range) and places.step == 1 and places:
            first, end = self._kept_before.searchsorted([places[0], places[-1]], "right").tolist()
            return AllBut(self.start + places.start + first, self.start + places.stop + end, self.skipped[first:end])
        return np.asarray(self)[which]

"""Checks that every call makes. On a small array, NumPy's own ``all`` and ``min`` take several times as long."""

import numpy as np

from .scatter import Array


def lowest(array: Array) -> float:
    """Return ``array.min()``, which is NaN if any entry is."""
    return array.item(array.argmin())


def highest(array: Array) -> float:
    """Return ``array.max()``, which is NaN if any entry is."""
    return array.item(array.argmax())


def all_finite(array: Array) -> bool:
    """Return ``np.isfinite(array).all()``."""
    return not array.size or bool(lowest(np.isfinite(array)))

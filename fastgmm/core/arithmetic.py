"""Array arithmetic that NumPy lacks, or does too slowly on small arrays."""

import numpy as np

from .scatter import Array

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""The golden ratio's fractional part, in 64 bits. Its multiples are spread evenly over all the words."""


def lowest(array: Array) -> float:
    """Return ``array.min()``, which is NaN if any entry is. On a small array this is several times as quick."""
    return array.item(array.argmin())


def highest(array: Array) -> float:
    """Return ``array.max()``, which is NaN if any entry is."""
    return array.item(array.argmax())


def all_finite(array: Array) -> bool:
    """Return ``np.isfinite(array).all()``."""
    return not array.size or bool(lowest(np.isfinite(array)))


def scramble(words: Array) -> Array:
    """SplitMix64's finaliser: every bit of a word affects every bit of its result."""
    words = (words ^ words >> 30) * 0xBF58476D1CE4E5B9
    words = (words ^ words >> 27) * 0x94D049BB133111EB
    return words ^ words >> 31


def hash_rows(words: Array, salt: int = 0) -> Array:
    """Return a hash of each row of 64-bit ``words`` (n, w). It guards against accidents, not against an adversary."""
    multipliers = scramble(np.arange(words.shape[1], dtype=np.uint64) * 3 + salt + 1) | 1
    return (words ^ words >> 32) @ multipliers  # short floats leave the low bits empty


def split_entropy(fraction: Array) -> Array:
    """Return the entropy of a split into a ``fraction`` and the rest."""
    rest = 1 - fraction
    return -(fraction * np.log(np.maximum(fraction, 1e-300)) + rest * np.log(np.maximum(rest, 1e-300)))

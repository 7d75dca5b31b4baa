"""Hashes of 64-bit words. They guard against accidents, not against an adversary."""

import numpy as np

from ..core.stats import Array


def scramble(words: Array) -> Array:
    """SplitMix64's finaliser: every bit of a word affects every bit of its result."""
    words = (words ^ words >> 30) * 0xBF58476D1CE4E5B9
    words = (words ^ words >> 27) * 0x94D049BB133111EB
    return words ^ words >> 31


def hash_rows(words: Array, salt: int = 0) -> Array:
    """Return one word for each row of ``words``, (n, w)."""
    multipliers = scramble(np.arange(words.shape[1], dtype=np.uint64) * 3 + salt + 1) | 1
    return (words ^ words >> 32) @ multipliers  # short floats leave the low bits empty

"""The random numbers of a search."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...core.stats import Array

LOT = 256
"""Uniform numbers that are drawn at once."""


def stream(*seeds: int) -> np.random.RandomState:
    """Return the random stream of one stage, so that a resumed search draws what it would have."""
    return np.random.RandomState(np.random.PCG64(seeds))


@lru_cache(maxsize=256)
def _uniforms(seeds: tuple[int, ...], n_lots: int) -> Array:
    return stream(*seeds).random_sample(n_lots * LOT)


@dataclass(slots=True)
class Draws:
    """The uniform numbers of a `stream`. Seeding one takes longer than k-means on a small table, so fits share them."""

    seeds: tuple[int, ...]
    n_taken: int = 0

    def take(self, count: int) -> Array:
        """Return the next numbers, which must not be changed."""
        self.n_taken += count
        return _uniforms(self.seeds, self.n_taken // LOT + 1)[self.n_taken - count : self.n_taken]

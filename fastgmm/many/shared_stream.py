"""The random stream of many searches that have one seed."""

from functools import lru_cache

import numpy as np

Limits = tuple[int, ...]


@lru_cache(maxsize=256)
def _last_draw(seed: int, calls: tuple[Limits, ...]) -> int:
    rng = np.random.RandomState(seed)
    return int([rng.randint(*limits) for limits in calls][-1])


class SharedStream:
    """Stands for ``RandomState(seed)`` in a fit that searches, which draws only the seeds of its stages from it.

    All such fits draw the same few numbers, so those are looked up.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._calls: tuple[Limits, ...] = ()

    def randint(self, *limits: int) -> int:
        """Return the next integer within these limits."""
        self._calls += (limits,)
        return _last_draw(self._seed, self._calls)

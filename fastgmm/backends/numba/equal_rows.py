"""Find the rows that are equal, in one pass on one thread."""

from functools import lru_cache

import numpy as np

from ...core.rows import DOUBLE, Rows
from ...core.stats import Array
from .densities import NARROW
from .kernels.equal_rows import find_keys
from .kernels.variables import Sizes
from .program import Program, Runner, contiguous

BLOCK_WORDS = 2**15
"""The words that one call of the kernel reads."""


@lru_cache(maxsize=64)
def _program(n_words: int) -> Program:
    return Program(Sizes(DOUBLE, n_words, K=1, tile=1), [], [find_keys(fixed_d=n_words if n_words <= NARROW else 0)])


class _Table:
    """A hash table with room for ``capacity`` rows of ``n_words``, at which a quarter of its slots are taken.

    Given ``row_bits``, it has a slot for every row of that many bits. Similar rows then share a cache line.
    """

    def __init__(self, capacity: int, n_words: int, row_bits: int = 0) -> None:
        self._runner, slot_bits = Runner(_program(n_words)), row_bits or min(31, (4 * capacity - 1).bit_length())
        self._row_bits = self._runner.state.unhashed = row_bits
        self.keys, self.key_rows = np.empty((capacity, n_words), np.uint64), np.empty(capacity, np.int64)
        self.key_weights, self._runner.state.slot_bits = np.empty(capacity), slot_bits
        self._runner.lend("slots", np.zeros(2**slot_bits, np.int32))
        for name in ("keys", "key_rows", "key_weights"):
            self._runner.lend(name, getattr(self, name))

    @property
    def n_keys(self) -> int:
        return self._runner.state.n_keys

    def add(self, words: Array, weights: Array | None, offset: int, key_of_row: Array) -> None:
        """Look up the rows that begin at ``offset``, and write the index of each one's key."""
        runner, state = self._runner, self._runner.state
        state.n, state.offset, state.weight_step = len(words), offset, weights is not None
        runner.lend("words", contiguous(words, np.uint64))
        runner.lend("weights", np.ones(1) if weights is None else contiguous(weights, np.float64))
        runner.lend("key_of_row", key_of_row)
        runner.once(find_keys)

    def grown(self, capacity: int) -> "_Table":
        """Return a larger table with the same keys in the same order."""
        n_keys, larger = self.n_keys, _Table(capacity, self.keys.shape[1], self._row_bits)
        larger.add(self.keys[:n_keys], self.key_weights[:n_keys], 0, np.empty(n_keys, np.int32))
        larger.key_rows[:n_keys] = self.key_rows[:n_keys]
        return larger


def distinct(rows: Rows) -> tuple[Array, Array, Array]:
    """The first of each set of equal rows, each row's set, and each set's weight."""
    n_words = rows.take(slice(1)).bits().shape[1]
    step, inverse = max(1, BLOCK_WORDS // n_words), np.empty(len(rows), np.int32)
    row_bits = 8 * rows.X.itemsize * rows.n_features
    is_short = rows.row_columns().keys() <= {"weights"} and row_bits <= 24 and 2**row_bits <= 4 * len(rows)
    table = _Table(min(len(rows), 2 * step), n_words, row_bits if is_short else 0)
    for start in range(0, len(rows), step):
        block = rows.take(span := slice(start, start + step))
        if table.n_keys + len(block) > len(table.keys):
            table = table.grown(min(len(rows), 4 * len(table.keys)))
        table.add(block.bits(), block.weights, start, inverse[span])
    return table.key_rows[: table.n_keys], inverse, table.key_weights[: table.n_keys].copy()

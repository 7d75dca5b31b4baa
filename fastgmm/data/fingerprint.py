"""A checksum of a data set, which does not depend on how its rows are stored or cut into chunks."""

import numpy as np

from ..core.rows import ROW_COLUMNS, Rows
from ..core.stats import Array
from .dataset import Dataset


def _scramble(words: Array) -> Array:
    """SplitMix64's finaliser: every bit of a word affects every bit of its result."""
    words = (words ^ words >> 30) * 0xBF58476D1CE4E5B9
    words = (words ^ words >> 27) * 0x94D049BB133111EB
    return words ^ words >> 31


def fingerprint(data: Dataset) -> str:
    """Sum a 64-bit hash of each row's position, values and other numeric columns. It guards against accidents."""

    def job(rows: Rows) -> int:
        def task(block: Rows, span: slice) -> int:
            hashes = _scramble(np.arange(span.start, span.stop, dtype=np.uint64) + rows.offset)
            for part, values in enumerate(getattr(block, name) for name in ("X", *ROW_COLUMNS)):
                if values is not None:
                    words = values.reshape(len(block), -1).astype(np.float64).view(np.uint64)
                    words ^= words >> 32  # short floats leave the low bits empty
                    multipliers = _scramble(np.arange(words.shape[1], dtype=np.uint64) * 3 + part + 1) | 1
                    hashes = _scramble(hashes + words @ multipliers)
            return int(hashes.sum())

        return rows.fold(task, 5 * rows.n_features)

    return f"{data.fold(job) % 2**64:016x}"

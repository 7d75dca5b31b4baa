"""A checksum of a data set, which does not depend on how its rows are stored or cut into chunks."""

import numpy as np

from ..core.rows import ROW_COLUMNS, Rows
from .dataset import Dataset
from .hashing import hash_rows, scramble


def fingerprint(data: Dataset) -> str:
    """Sum a 64-bit hash of each row's position, values and other numeric columns. It guards against accidents."""

    def job(rows: Rows) -> int:
        def task(block: Rows, span: slice) -> int:
            hashes = scramble(np.arange(span.start, span.stop, dtype=np.uint64) + rows.offset)
            for part, values in enumerate(getattr(block, name) for name in ("X", *ROW_COLUMNS)):
                if values is not None:
                    words = values.reshape(len(block), -1).astype(np.float64).view(np.uint64)
                    hashes = scramble(hashes + hash_rows(words, part))
            return int(hashes.sum())

        return rows.fold(task, 5 * rows.n_features)

    return f"{data.fold(job) % 2**64:016x}"

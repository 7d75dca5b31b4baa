"""Bring a seeded sample of a data set into memory. It does not depend on how the rows are cut into chunks."""

from dataclasses import replace

import numpy as np

from ..core.rows import Rows
from .arrays import check_total_weight
from .dataset import Dataset, concatenate, cut

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2^64 over the golden ratio. Its multiples, modulo 2^64, spread evenly over any stretch of rows."""


def everything(data: Dataset) -> Rows:
    """Return all the rows."""
    return concatenate(data.fold(lambda rows: [rows]))


def sample(data: Dataset, size: int, seed: int) -> Rows:
    """Return about ``size`` rows that stand for them all, whatever their order and weights."""
    rng = np.random.default_rng(seed)
    if data.has_weights:
        totals, counts, lowest, highest = np.array(data.fold(_describe_weights)).T
        check_total_weight(totals.sum())
        if lowest.min() < highest.max():
            return _by_weight(data, max(size, 100), totals.sum(), counts.sum(), rng)
    edges = np.arange(size + 1) * data.n_rows // size
    return data.rows_at(rng.integers(edges[:-1], edges[1:]))  # one row from each of `size` equal stretches


def all_or_sample(data: Dataset, size: int, seed: int) -> Rows:
    """Return all the rows if there are at most ``size``, and otherwise a `sample`."""
    return everything(data) if data.n_rows <= size else sample(data, size, seed)


def _describe_weights(rows: Rows) -> list[tuple[float, ...]]:
    assert rows.weights is not None
    return [(rows.weight, int(np.count_nonzero(rows.weights)), rows.weights.min(), rows.weights.max())]


def _by_weight(data: Dataset, size: int, total: float, n_positive: float, rng: np.random.Generator) -> Rows:
    """Keep heavy rows in proportion to their weight and light ones evenly, and divide each weight by that chance."""
    phase = rng.integers(2**64, dtype=np.uint64)

    def pick(rows: Rows) -> Rows:
        weights = np.asarray(rows.weights, np.float64)
        chances = np.minimum(1, size * np.maximum(weights / total, (weights > 0) / n_positive))
        draws = (np.arange(rows.offset, rows.offset + len(rows), dtype=np.uint64) * GOLDEN + phase) / 2.0**64
        kept = np.flatnonzero(draws < chances)
        return replace(rows.take(kept), weights=weights[kept] / chances[kept])

    return concatenate(data.fold(lambda rows: [pick(piece) for piece in cut(rows, 2**16)]))

"""Weights and labels that are stored apart from a stream's rows."""

from collections.abc import Iterator
from numbers import Number
from typing import Any

from ..core.stats import Array
from .arrays import as_numbers, check_length
from .labels import as_labels, join


def length(values: Any) -> int:
    """As ``len``, which Zarr arrays lack, but 1 for a scalar, whose shape is then refused by whatever reads it."""
    if hasattr(values, "shape"):
        return values.shape[0] if values.shape else 1
    return len(values) if hasattr(values, "__len__") else 1


def is_constant(values: Any) -> bool:
    """Whether weights or labels are given in the same way for every block: as None, a number or a column's name."""
    return values is None or isinstance(values, str | Number) or getattr(values, "shape", None) == ()


class Cursor:
    """One pass over an array, or over a function's blocks, whose lengths need not match those of the rows."""

    def __init__(self, values: Any, name: str, n_rows: int | None) -> None:
        if isinstance(values, Iterator):
            raise TypeError(f"{name} is a one-shot iterator. Pass an array, or a function that returns fresh blocks.")
        if n_rows is not None and hasattr(values, "shape"):
            check_length(values, n_rows, name)
        self._name, self._position = name, 0
        self._blocks, self._block = (iter(values()), ()) if callable(values) else (iter(()), values)

    def _available(self) -> int:
        while length(self._block) == self._position and (block := next(self._blocks, None)) is not None:
            if is_constant(block):
                raise ValueError(f"The function given as {self._name} must yield arrays, but it yielded {block!r}.")
            self._block, self._position = block, 0
        return length(self._block) - self._position

    def take(self, count: int) -> Array:
        """Return a copy of the next ``count`` values."""
        pieces = []
        while count:
            if not (size := min(count, self._available())):
                raise ValueError(f"{self._name} has the wrong length: it is shorter than X.")
            piece = getattr(self._block, "iloc", self._block)[self._position : self._position + size]
            values = as_labels(piece, size) if self._name == "labels" else as_numbers(piece, self._name)
            assert values is not None
            pieces.append(values.copy())
            self._position, count = self._position + size, count - size
        return join(pieces)

    def check_spent(self) -> None:
        """Refuse values that are left over when the rows have ended."""
        if self._available():
            raise ValueError(f"{self._name} has the wrong length: it is longer than X.")

"""Data sets that are read from start to end on every pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ..core.rows import Rows, float_type
from ..core.stats import Array
from ..core.threads import submit
from .arrays import is_instance
from .dataset import Dataset, Reading, concatenate

CHUNK = 2**21
"""Numbers in a chunk. One is computed on while the next is read."""


def column_names(frame: Any) -> list[str] | None:
    """Return the names of a frame's columns, if it has any and they are all strings."""
    names = list(getattr(frame, "column_names", None) or getattr(frame, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def _length(values: Any) -> int:
    return values.shape[0] if hasattr(values, "shape") else len(values)  # Zarr arrays have no len()


class _Beside:
    """Weights or labels given apart from the rows: an array, or a function that yields blocks of any lengths."""

    def __init__(self, values: Any, name: str) -> None:
        self._name, self._position = name, 0
        self._blocks, self._block = (iter(values()), ()) if callable(values) else (iter(()), values)

    def _remaining(self) -> int:
        while _length(self._block) == self._position and (block := next(self._blocks, None)) is not None:
            self._block, self._position = block, 0
        return _length(self._block) - self._position

    def take(self, count: int) -> Any:
        pieces: list[Array] = []
        while count:
            if not (size := min(count, self._remaining())):
                raise ValueError(f"{self._name} has the wrong length: it is shorter than X.")
            piece = self._block[self._position : self._position + size]
            self._position, count = self._position + size, count - size
            if not count and not pieces:
                return piece
            pieces.append(np.array(piece))
        return np.concatenate(pieces)

    def check_spent(self) -> None:
        if self._remaining():
            raise ValueError(f"{self._name} has the wrong length: it is longer than X.")


def _copied(values: Array | None) -> Array | None:
    return None if values is None else values.copy()


class Stream(Dataset):
    """Blocks from ``blocks()``, each an array or frame, a tuple that starts with one, or a dict with the key "X".

    The calling thread does all the reading, since files and database cursors are often bound to it. Unless blocks
    are ``stable``, they are copied and regrouped into chunks, so their producer may reuse its buffer.
    """

    def __init__(
        self, blocks: Callable[[], Iterable[Any]], beside: dict[str, Any], reading: Reading, stable: bool = False
    ) -> None:
        self._blocks, self._reading, self._stable = blocks, reading, stable
        self.gaps, self.n_jobs = reading.gaps, reading.n_jobs
        self._beside = {name: values for name, values in beside.items() if values is not None}
        self._lengths: list[int] = []  # shared with changed copies, as is the pass that is already under way
        rest = self._validated()
        if (first := next(rest, None)) is None:
            raise ValueError("The source yielded no rows. It must return a fresh iterator each time it is called.")
        self._begun = [chain([first], rest)]
        self.dtype, self.has_labels = float_type(first.X.dtype), first.labels is not None

    def _named(self, block: Any) -> dict[str, Any]:
        names = ("X", *self._reading.beside)
        if isinstance(block, tuple) and len(block) <= len(names):
            return dict(zip(names, block, strict=False))
        if not isinstance(block, Mapping | tuple):
            return {"X": block}
        if isinstance(block, tuple) or "X" not in block or not set(block) <= {"X", "sample_weight", "labels"}:
            raise ValueError(f"A block must be an array of rows, or a tuple or dict of {names}.")
        return {name: block[name] for name in names if name in block}

    def _validated(self) -> Iterator[Rows]:
        scalar = np.isscalar(self._beside.get("sample_weight"))
        beside = {
            name: _Beside(v, name) for name, v in self._beside.items() if not (scalar and name == "sample_weight")
        }
        for block in map(self._named, self._blocks()):
            if not (length := len(block["X"])):
                continue
            if both := [name for name in self._beside if block.get(name) is not None]:
                raise ValueError(f"{both[0]} was given twice: as an argument, and in the source's blocks.")
            rows = self._reading.rows(**block | self._beside | {name: v.take(length) for name, v in beside.items()})
            form = {
                "number of columns": rows.n_features,
                "column names": column_names(block["X"]),
                "presence of weights": rows.weights is not None,
                "presence of labels": rows.labels is not None,
            }
            if not hasattr(self, "_form"):
                self._form, self.n_features, self.columns = form, rows.n_features, column_names(block["X"])
            for what, value in form.items():
                if value != self._form[what]:
                    raise ValueError(f"The source changed shape: its {what} went from {self._form[what]} to {value}.")
            yield rows
        for values in beside.values():
            values.check_spent()

    def _regrouped(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        size, held = max(1, CHUNK // self.n_features), 0
        pieces: list[Rows] = []
        for rows in blocks:
            if pieces and rows.labels is not None and rows.labels.dtype != getattr(pieces[0].labels, "dtype", None):
                yield concatenate(pieces)  # joining them could turn numbers into text
                pieces, held = [], 0
            for start in range(0, len(rows), size):
                piece = rows.take(slice(start, start + size))
                pieces.append(
                    replace(rows, X=piece.X.copy("K"), weights=_copied(piece.weights), labels=_copied(piece.labels))
                )
                if (held := held + len(piece)) >= size // 2:
                    yield concatenate(pieces)
                    pieces, held = [], 0
        if pieces:
            yield concatenate(pieces)

    def chunks(self) -> Iterator[Rows]:
        blocks, offset = self._begun.pop() if self._begun else self._validated(), 0
        for rows in blocks if self._stable else self._regrouped(blocks):
            yield replace(self._change(rows) if self._change else rows, offset=offset)
            offset += len(rows)
        self._lengths.append(offset)
        if offset != self._lengths[0]:
            raise ValueError(
                f"The source changed shape between passes: it gave {self._lengths[0]} rows, then {offset}. "
                "It must return a fresh iterator over the same rows each time it is called."
            )

    def fold(self, job: Callable[[Rows], Any]) -> Any:
        total = running = None
        for rows in chain(self.chunks(), [None]):
            if running:
                total = running.result() if total is None else total + running.result()
            running = submit(job, rows) if rows else None
        self.n_rows = self._lengths[0]
        return total


def array_stream(array: Any, beside: dict[str, Any], reading: Reading) -> Stream:
    """Stream a memmap, or an HDF5 or Zarr array in whole storage chunks."""
    n_rows, width = array.shape[0], max(1, int(np.prod(array.shape[1:])))
    step = max(1, CHUNK * (4 if isinstance(array, np.memmap) else 1) // width)  # a slice of a memmap costs nothing
    stored = (getattr(array, "chunks", None) or (1,))[0]
    step = max(1, step // stored) * stored
    stream = Stream(lambda: (array[i : i + step] for i in range(0, n_rows, step)), beside, reading, stable=True)
    stream.n_rows = n_rows
    return stream


def arrow_stream(dataset: Any, beside: dict[str, Any], reading: Reading) -> Stream:
    """Stream a PyArrow dataset. Weights and labels may be the names of columns; all other columns are X."""
    named = {name: column for name, column in beside.items() if isinstance(column, str)}
    if absent := [column for column in named.values() if column not in dataset.schema.names]:
        raise ValueError(f"The dataset has no column {absent[0]!r}; it has {dataset.schema.names}.")
    index = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
    features = [column for column in dataset.schema.names if column not in named.values() and column not in index]

    def blocks() -> Iterator[dict[str, Any]]:
        for batch in dataset.to_batches(batch_readahead=2, fragment_readahead=1):
            extras = {name: _arrow_values(batch[column]) for name, column in named.items()}
            yield {"X": batch.select(features), **extras}

    stream = Stream(blocks, {name: v for name, v in beside.items() if name not in named}, reading)
    stream.n_rows = dataset.count_rows()
    return stream


def _arrow_values(column: Any) -> Array:
    plain = column.dictionary_decode() if is_instance(column, "pyarrow", "DictionaryArray") else column
    return plain.to_numpy(zero_copy_only=False)

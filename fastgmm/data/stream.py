"""A data set that is read from start to end on every pass."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import Any, Self, TypeVar

from ..core.rows import ROW_COLUMNS, Rows
from ..core.runtime import lazy
from ..core.threads import submit
from .dataset import Dataset, Reading, Schema, apply_changes, check_some_remain, concatenate, cut
from .frames import pandas_index
from .row_columns import FIELDS, Collector, Cursor, is_constant, length

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK = 2**21
"""Numbers in a chunk. One is computed on while the next is read."""

FRESH = "It must return a fresh iterator over the same rows each time it is called."


def checked_blocks(blocks: Any) -> Iterable[Any]:
    """Return what a source's function has returned, if that is blocks."""
    is_one_block = hasattr(blocks, "shape") and len(blocks.shape) < 3
    if is_one_block or not isinstance(blocks, Iterable):
        raise TypeError(f"The source must return an iterator of blocks, but it returned {type(blocks).__name__}.")
    return blocks


def unpack(block: Any) -> tuple[Any, dict[str, Any]]:
    """Return a block's rows, and the columns that came with them."""
    is_listed_parts = isinstance(block, list) and block and len(getattr(block[0], "shape", ())) > 1  # [X, y]
    if isinstance(block, tuple) or is_listed_parts:
        raise ValueError(
            "A block must not be a tuple or list of parts, which could be weights or labels. Name its parts: yield "
            '{"X": X, "sample_weight": w} or {"X": X, "labels": y}, or a dict with all three.'
        )
    if not isinstance(block, Mapping):
        return block, {}
    if "X" not in block or not set(block) <= {"X", *FIELDS}:
        raise ValueError(
            f'A block must be rows, or a dict with the key "X" and any of {list(FIELDS)}; got {list(block)}.'
        )
    return block["X"], {name: block[key] for key, name in FIELDS.items() if block.get(key) is not None}


def _copy(rows: Rows) -> Rows:
    row_columns = {name: values.copy() for name, values in rows.row_columns().items()}
    return replace(rows, X=rows.X.copy("K"), row_numbers=None, **row_columns)


def _regrouped(blocks: Iterator[Rows], size: int, stable: bool) -> Iterator[Rows]:
    """Join short blocks into chunks of about ``size`` rows. Those that are not ``stable`` are first cut and copied."""
    pieces, held = Collector(concatenate), 0
    for piece in blocks if stable else (_copy(piece) for block in blocks for piece in cut(block, size)):
        pieces.append(piece)
        if (held := held + len(piece)) >= size // 2:
            chunk, pieces, held = pieces.joined(), Collector(concatenate), 0
            yield chunk
    if held:
        yield pieces.joined()


def overlapped(job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield ``job(item)`` in order. The jobs run in turn on another thread, while this one reads the next item."""
    running: list[Future[Result]] = []
    try:
        for item in items:
            finished = [future.result() for future in running]
            running = [submit(job, item)]
            yield from finished
        yield from (future.result() for future in running)
    finally:  # after an error or an interrupt, leave no job behind
        wait(running)


@dataclass
class _Progress:
    """What earlier reading found. Changed copies of a stream share it."""

    n_rows: int | None
    first_pass: Iterator[Rows] | None = None  # begun, to inspect its first block


class Stream(Dataset):
    """Blocks from ``blocks()``, each an array, a frame, or a dict with the key "X".

    The calling thread does all the reading, since files and database cursors are often bound to it. Unless blocks
    are ``stable``, they are copied, so their producer may reuse its buffer.
    """

    _drops_rows = False

    def __init__(
        self,
        blocks: Callable[[], Iterable[Any]],
        row_columns: dict[str, Any],
        reading: Reading,
        n_rows: int | None = None,
        stable: bool = False,
    ) -> None:
        self._blocks, self._row_columns, self._reading = blocks, row_columns, reading
        self._stable, self._progress = stable, _Progress(n_rows)
        rest = self._validated()
        if (first := next(rest, None)) is None:
            raise ValueError(f"The source yielded no rows. {FRESH}")
        self._progress.first_pass = chain(iter([first]), rest)  # an iterator lets go of the block once it is spent
        super().__init__(Schema.of(first), reading.missing, reading.n_jobs)

    @lazy
    def n_rows(self) -> int:
        """The number of rows. Unless a file states it, they are read to count them."""
        return self.fold(len) if self._drops_rows or not self._progress.n_rows else self._progress.n_rows

    def _filtered(self, keep: Callable[[Rows], Rows]) -> Self:
        other = self.changed(keep)
        other._drops_rows = True
        vars(other).pop("n_rows", None)
        return other

    def _validated(self) -> Iterator[Rows]:
        given, blocks = self._row_columns, self._blocks()
        cursors = {
            name: Cursor(name, values, self._progress.n_rows)
            for name, values in given.items()
            if not is_constant(values)
        }
        for block in checked_blocks(blocks):
            X, in_block = unpack(block)
            if not (size := length(X)):
                continue
            if twice := in_block.keys() & given:
                argument = ROW_COLUMNS[min(twice)].argument
                raise ValueError(f"{argument} was given twice: as an argument, and in the source's blocks.")
            taken = {name: cursor.take(size, pandas_index(X)) for name, cursor in cursors.items()}
            yield self._reading.rows(X, in_block | given | taken)
        for cursor in cursors.values():
            cursor.finish()

    def _chunks(self) -> Iterator[Rows]:
        progress, n_read, n_kept = self._progress, 0, 0
        blocks: Iterator[Rows] = map(self.schema.conform, progress.first_pass or self._validated())
        progress.first_pass = None
        for rows in _regrouped(blocks, max(1, CHUNK // self.n_features), self._stable):
            numbers = range(n_read, n_read := n_read + len(rows))
            if progress.n_rows and n_read > progress.n_rows:
                break
            if kept := apply_changes(self._changes, replace(rows, offset=n_kept, row_numbers=numbers)):
                n_kept += len(kept)
                yield kept
        progress.n_rows = progress.n_rows or n_read
        if n_read != progress.n_rows:
            then = n_read if n_read < progress.n_rows else "more"
            raise ValueError(
                f"The source changed shape between passes: it gave {progress.n_rows} rows, then {then}. {FRESH}"
            )
        check_some_remain(n_kept)

    def fold(self, job: Callable[[Rows], Any]) -> Any:
        return reduce(operator.add, overlapped(job, self._chunks()))

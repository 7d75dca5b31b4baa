"""A data set that is read from start to end on every pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

from ..core.lazy import lazy
from ..core.rows import Rows, float_type
from ..core.threads import submit
from .beside import Cursor, is_constant, length
from .dataset import Dataset, Reading, apply_changes, check_some_remain, concatenate, cut
from .frames import column_names, split_columns

CHUNK = 2**21
"""Numbers in a chunk. One is computed on while the next is read."""

FRESH = "It must return a fresh iterator over the same rows each time it is called."


def _unpack(block: Any, beside: tuple[str, ...]) -> tuple[Any, dict[str, Any]]:
    """Return a block's rows, and those of the values named in ``beside`` that came with them."""
    if isinstance(block, tuple) and 1 <= len(block) <= 1 + len(beside):
        block = dict(zip(("X", *beside), block, strict=False))
    elif not isinstance(block, Mapping | tuple):
        return block, {}
    if isinstance(block, tuple) or "X" not in block or not set(block) <= {"X", "sample_weight", "labels"}:
        raise ValueError(f"A block must be an array of rows, or a tuple or dict of {('X', *beside)}.")
    return block["X"], {name: block[name] for name in beside if block.get(name) is not None}


def _copy(rows: Rows) -> Rows:
    weights, labels = (None if values is None else values.copy() for values in (rows.weights, rows.labels))
    return replace(rows, X=rows.X.copy("K"), weights=weights, labels=labels)


def _regrouped(blocks: Iterator[Rows], size: int) -> Iterator[Rows]:
    """Copy blocks of any lengths into chunks of about ``size`` rows."""
    pieces, held = [], 0
    for piece in chain.from_iterable(cut(block, size) for block in blocks):
        pieces.append(_copy(piece))
        if (held := held + len(piece)) >= size // 2:
            yield concatenate(pieces)
            pieces, held = [], 0
    if pieces:
        yield concatenate(pieces)


@dataclass
class _Memory:
    """What earlier reading found. Changed copies of a stream share it."""

    n_rows: int | None
    form: dict[str, Any] | None = None
    begun: Iterator[Rows] | None = None  # the pass whose first block was inspected


class Stream(Dataset):
    """Blocks from ``blocks()``, each an array or frame, a tuple that starts with one, or a dict with the key "X".

    The calling thread does all the reading, since files and database cursors are often bound to it. Unless blocks
    are ``stable``, they are copied and regrouped into chunks, so their producer may reuse its buffer.
    """

    _drops_rows = False

    def __init__(
        self,
        blocks: Callable[[], Iterable[Any]],
        beside: dict[str, Any],
        reading: Reading,
        n_rows: int | None = None,
        stable: bool = False,
    ) -> None:
        self._blocks, self._reading, self._stable, self._memory = blocks, reading, stable, _Memory(n_rows)
        self._beside = {name: values for name, values in beside.items() if values is not None}
        rest = self._validated()
        if (first := next(rest, None)) is None:
            raise ValueError(f"The source yielded no rows. {FRESH}")
        self._memory.begun = chain(iter([first]), rest)
        self.n_features, self.dtype = first.n_features, float_type(first.X.dtype)
        self.has_weights, self.has_labels = first.weights is not None, first.labels is not None
        self.missing, self.n_jobs = reading.missing, reading.n_jobs

    @lazy
    def n_rows(self) -> int:
        """The number of rows. Unless a file states it, they are read to count them."""
        return self.fold(len) if self._drops_rows or not self._memory.n_rows else self._memory.n_rows

    def _filtered(self, keep: Callable[[Rows], Rows]) -> Self:
        other = self.changed(keep)
        other._drops_rows = True
        vars(other).pop("n_rows", None)
        return other

    def _check_form(self, rows: Rows, names: list[str] | None) -> None:
        form = {
            "number of columns": rows.n_features,
            "column names": names,
            "presence of weights": rows.weights is not None,
            "presence of labels": rows.labels is not None,
        }
        if self._memory.form is None:
            self._memory.form, self.columns = form, names
        for what, before in self._memory.form.items():
            if form[what] != before:
                raise ValueError(f"The source changed shape: its {what} went from {before} to {form[what]}.")

    def _validated(self) -> Iterator[Rows]:
        cursors = {name: Cursor(v, name, self._memory.n_rows) for name, v in self._beside.items() if not is_constant(v)}
        blocks = self._blocks()
        if not isinstance(blocks, Iterable) or len(getattr(blocks, "shape", "3-D")) < 3:
            raise TypeError(f"The source must return an iterator of blocks, but it returned {type(blocks).__name__}.")
        for block in blocks:
            X, inside = _unpack(block, self._reading.beside)
            if not (size := length(X)):
                continue
            if twice := inside.keys() & self._beside:
                raise ValueError(f"{min(twice)} was given twice: as an argument, and in the source's blocks.")
            X, beside = split_columns(X, inside | self._beside | {name: c.take(size) for name, c in cursors.items()})
            rows = self._reading.rows(X, **beside)
            self._check_form(rows, column_names(X))
            yield rows
        for cursor in cursors.values():
            cursor.check_spent()

    def _chunks(self) -> Iterator[Rows]:
        memory, offset, n_kept = self._memory, 0, 0
        blocks, memory.begun = memory.begun or self._validated(), None
        for rows in blocks if self._stable else _regrouped(blocks, max(1, CHUNK // self.n_features)):
            start, offset = offset, offset + len(rows)
            if offset > (memory.n_rows or offset):
                break
            if rows := apply_changes(self._changes, replace(rows, offset=n_kept, row_numbers=range(start, offset))):
                n_kept += len(rows)
                yield rows
        memory.n_rows = memory.n_rows or offset
        if offset != memory.n_rows:
            then = offset if offset < memory.n_rows else "more"
            raise ValueError(
                f"The source changed shape between passes: it gave {memory.n_rows} rows, then {then}. {FRESH}"
            )
        check_some_remain(n_kept)

    def fold(self, job: Callable[[Rows], Any]) -> Any:
        total = running = None
        for rows in chain(self._chunks(), [None]):
            finished = running.result() if running else None
            running = submit(job, rows) if rows else None
            if finished is not None:
                total = finished if total is None else total + finished
        return total

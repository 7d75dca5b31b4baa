"""Dask collections. Each block is a pure task, so only parameters and statistics travel, and lost work is redone."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import Any, Self
from uuid import uuid4

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from ..core.rows import Rows
from ..core.runtime import lazy
from ..core.stats import Array
from .arrays import check_shape
from .dask_columns import aligned, blocks_of, in_whole_rows, join_series
from .dataset import Dataset, Reading, Schema, apply_changes, check_some_remain
from .frames import split_columns
from .row_columns import is_constant

try:
    from dask.task_spec import DataNode, Task, TaskRef
except ImportError as error:
    raise ImportError(f"This needs Dask 2025.1 or later, not {dask.__version__}: run `pip install -U dask`.") from error

FAN_IN = 8
"""Results that one task merges. The tree is fixed, so the sum does not depend on which worker ran what."""


def _merge(*parts: list[Any]) -> list[Any]:
    results = [result for part in parts for result in part]
    return [reduce(operator.add, results)] if results else []


def _first_rows(frame: Any, constant: dict[str, Any]) -> Any:
    """Return a frame's empty metadata, or its first row if it may have a column of vectors, whose length is needed."""
    features = split_columns(frame._meta, constant)[0]
    dtypes = features.dtypes if features.ndim == 2 else [features.dtype]
    return frame.head(1, npartitions=-1) if any(dtype.kind == "O" for dtype in dtypes) else frame._meta


def _graph(name: str, tasks: list[Any], inputs: list[list[Delayed]]) -> HighLevelGraph:
    """Put ``tasks`` on top of the graph that the blocks of each input share."""
    return HighLevelGraph.from_collections(name, {task.key: task for task in tasks}, [blocks[0] for blocks in inputs])


class DaskDataset(Dataset):
    """A Dask array or DataFrame. Weights and labels are collections, arrays, or names of the frame's columns."""

    _kept_lengths: tuple[int, ...] | None = None  # of the blocks, if rows are left out

    def __init__(self, X: Any, row_columns: dict[str, Any], reading: Reading) -> None:
        if not hasattr(type(X), "to_delayed") or not hasattr(X, "ndim"):
            raise TypeError(f"X must be a Dask array or DataFrame, not a {type(X).__name__}.")
        self._reading = replace(reading, n_jobs=reading.n_jobs or 1)  # the scheduler runs the blocks in parallel
        X, row_columns = join_series(in_whole_rows(X), row_columns)
        self._constant = {name: values for name, values in row_columns.items() if is_constant(values)}
        self._separate = {name: values for name, values in row_columns.items() if name not in self._constant}
        if isinstance(X, da.Array):
            check_shape((*X.shape, 1) if reading.scalars and X.ndim == 1 else X.shape)
            first, self._lengths = np.empty((0, *X.shape[1:]), X.dtype), X.chunks[0]
        else:
            first, self._lengths = _first_rows(X, self._constant), (np.nan,) * X.npartitions
        self._collection, self._blocks = X, blocks_of(X)
        schema = replace(Schema.of(reading.rows(first, self._constant)), row_columns=frozenset(row_columns))
        super().__init__(schema, reading.missing, reading.n_jobs)

    @lazy
    def _known_lengths(self) -> tuple[int, ...]:
        lengths = self._lengths
        if np.isnan(lengths).any():
            lengths = dask.compute(*map(dask.delayed(len), self._blocks))
        check_shape((sum(lengths), self.n_features))
        return lengths

    @lazy
    def n_rows(self) -> int:
        """The number of rows. A frame's are read to count them."""
        return sum(self._kept_lengths or self._known_lengths)

    def _filtered(self, keep: Callable[[Rows], Rows]) -> Self:
        other = self.changed(keep)
        node, tasks = other._tasks(len)
        other._kept_lengths = tuple(map(sum, other._compute([node, *tasks], len(tasks))))
        check_some_remain(n_kept := sum(other._kept_lengths))
        other.n_rows = n_kept
        return self if n_kept == self.n_rows else other

    @lazy
    def _separate_blocks(self) -> list[list[Delayed]]:
        """The columns that are stored apart from the rows, cut as those are."""
        return [
            blocks_of(aligned(name, values, self._collection, self._known_lengths, self.n_features))
            for name, values in self._separate.items()
        ]

    def _tasks(self, job: Callable[[Rows], Any]) -> tuple[DataNode, list[Task]]:
        """Return the job as a node, which goes to each worker once, and tasks that list its result on each block."""
        reading, schema, changes = self._reading, self.schema, self._changes  # a task must not carry the data set
        constant, separate = self._constant, list(self._separate)

        def run(start: int, offset: int, X: Any, *values: Array) -> list[Any]:
            if not len(X):
                return []
            rows = schema.conform(reading.rows(X, constant | dict(zip(separate, values, strict=True))))
            rows = replace(rows, offset=offset, row_numbers=range(start, start + len(X)))
            return [job(rows)] if (rows := apply_changes(changes, rows)) else []

        name, starts = f"fastgmm-{uuid4().hex}", accumulate(self._known_lengths[:-1], initial=0)
        offsets = accumulate((self._kept_lengths or self._known_lengths)[:-1], initial=0)
        tasks = [
            Task((name, 0, i), operator.call, TaskRef(name), start, offset, *(TaskRef(block.key) for block in blocks))
            for i, (start, offset, *blocks) in enumerate(
                zip(starts, offsets, self._blocks, *self._separate_blocks, strict=True)
            )
        ]
        return DataNode(name, run), tasks

    def _chunks(self) -> Iterator[Rows]:
        node, tasks = self._tasks(lambda rows: rows)
        for task in tasks:
            yield from self._compute([node, task], 1)[0]

    def _compute(self, tasks: list[Any], n_wanted: int) -> list[Any]:
        """Return the results of the last ``n_wanted`` tasks."""
        graph = _graph(name := tasks[0].key, tasks, [self._blocks, *self._separate_blocks])
        return list(dask.compute(*(Delayed(task.key, graph, layer=name) for task in tasks[-n_wanted:])))

    def fold(self, job: Callable[[Rows], Any]) -> Any:
        node, level = self._tasks(job)
        tasks = [node, *level]
        while len(level) > FAN_IN:  # the client makes the last merge, which saves a trip through the scheduler
            level = [
                Task((f"merge-{node.key}", len(tasks), i), _merge, *(task.ref() for task in level[i : i + FAN_IN]))
                for i in range(0, len(level), FAN_IN)
            ]
            tasks += level
        return _merge(*self._compute(tasks, len(level)))[0]

    def map(self, job: Callable[[Rows], Array], shape: tuple[int, ...], dtype: Any, offsets: bool = False) -> Any:
        job = cloudpickle.loads(cloudpickle.dumps(job))  # the model may be changed before the answer is computed
        reading, constant, changes, empty = self._reading, self._constant, self._changes, np.empty((0, *shape), dtype)
        used = self.schema.row_columns & {"errors"}  # no other row column bears on a row's answer
        schema = replace(self.schema, row_columns=used)
        apart = [self._separate_blocks[i] for i, name in enumerate(self._separate) if name in used]

        def predict(offset: int, X: Any, *errors: Array) -> Array:
            if not len(X):
                return empty
            features, given = split_columns(X, constant)
            given |= {"errors": errors[0]} if errors else {}
            rows = schema.conform(reading.rows(features, {name: given[name] for name in used}))
            rows = replace(rows, offset=offset, row_numbers=range(offset, offset + len(rows)))
            return job(apply_changes(changes, rows))

        name = f"fastgmm-{uuid4().hex}"
        other_axes = (0,) * len(shape)
        starts = list(accumulate(self._known_lengths, initial=0)) if offsets or used else [0] * len(self._blocks)
        tasks = [
            Task((name, i, *other_axes), predict, starts[i], *(TaskRef(block.key) for block in blocks))
            for i, blocks in enumerate(zip(self._blocks, *apart, strict=True))
        ]
        chunks = (self._lengths, *((size,) for size in shape))
        return da.Array(_graph(name, tasks, [self._blocks, *apart]), name, chunks, meta=empty)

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
from dask.task_spec import DataNode, Task, TaskRef

from ..core.lazy import lazy
from ..core.rows import Rows, float_type
from ..core.stats import Array
from .arrays import as_matrix, as_weights, check_length, check_shape
from .beside import is_constant
from .dataset import Dataset, Reading, apply_changes, check_some_remain
from .frames import column_names, split_columns
from .labels import as_labels

FAN_IN = 8
"""Results that one task merges. The tree is fixed, so the sum does not depend on which worker ran what."""


def _merge(*parts: list[Any]) -> list[Any]:
    results = [result for part in parts for result in part]
    return [reduce(operator.add, results)] if results else []


def _with_known_chunks(collection: Any) -> Any:
    if not isinstance(collection, da.Array):
        collection = collection.map_partitions(np.asarray)
    return collection.copy().compute_chunk_sizes() if np.isnan(collection.shape).any() else collection


def _blocks_of(collection: Any) -> list[Delayed]:
    if isinstance(collection, da.Array):  # optimising would drop the references that keep persisted blocks alive
        return list(collection.to_delayed(optimize_graph=False).flat)
    return collection.to_delayed()


def _graph(name: str, tasks: list[Any], inputs: list[list[Delayed]]) -> HighLevelGraph:
    """Put ``tasks`` on top of the graph that the blocks of each input share."""
    return HighLevelGraph.from_collections(name, {task.key: task for task in tasks}, [blocks[0] for blocks in inputs])


class DaskDataset(Dataset):
    """A Dask array or DataFrame. Weights and labels are collections, arrays, or names of the frame's columns."""

    _kept_lengths: tuple[int, ...] | None = None  # of the blocks, if rows are left out

    def __init__(self, X: Any, beside: dict[str, Any], reading: Reading) -> None:
        if not hasattr(type(X), "to_delayed") or not hasattr(X, "ndim"):
            raise TypeError(f"X must be a Dask array or DataFrame, not a {type(X).__name__}.")
        self._reading = replace(reading, n_jobs=reading.n_jobs or 1)  # the scheduler runs the blocks in parallel
        self.missing, self.n_jobs = reading.missing, reading.n_jobs
        self.has_weights, self.has_labels = beside["sample_weight"] is not None, beside["labels"] is not None
        self._constant = {name: values for name, values in beside.items() if is_constant(values)}
        self._apart = {name: values for name, values in beside.items() if name not in self._constant}
        if isinstance(X, da.Array):
            X = X if X.ndim != 2 or not np.isnan(X.shape[1]) else _with_known_chunks(X)
            check_shape((*X.shape, 1) if reading.scalars and X.ndim == 1 else X.shape)
            X = X if X.ndim == 1 or X.numblocks[1] == 1 else X.rechunk({1: -1})
            empty, self._lengths = np.empty((0, *X.shape[1:]), X.dtype), X.chunks[0]
        else:
            empty, self._lengths = X._meta, (np.nan,) * X.npartitions
        empty = split_columns(empty, self._constant)[0]
        matrix = as_matrix(empty, reading.scalars, min_rows=0)
        self.n_features, self.dtype, self.columns = matrix.shape[1], float_type(matrix.dtype), column_names(empty)
        self._blocks = _blocks_of(X)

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
    def _beside(self) -> list[list[Delayed]]:
        """The weights and labels that are apart from the rows, cut as those are."""

        def aligned(name: str, values: Any) -> Any:
            if not dask.is_dask_collection(values):  # send them once, not on every pass
                values = (as_labels if name == "labels" else as_weights)(values, sum(self._known_lengths))
                return da.from_array(values, chunks=(self._known_lengths,), name=False).persist()
            check_length(values := _with_known_chunks(values), sum(self._known_lengths), name)
            return values.rechunk((self._known_lengths,))

        return [_blocks_of(aligned(name, values)) for name, values in self._apart.items()]

    def _tasks(self, job: Callable[[Rows], Any]) -> tuple[DataNode, list[Task]]:
        """Return the job as a node, which goes to each worker once, and tasks that list its result on each block."""
        reading, changes, constant, apart = self._reading, self._changes, self._constant, list(self._apart)

        def run(start: int, offset: int, X: Any, *beside: Array) -> list[Any]:
            if not len(X):
                return []
            X, values = split_columns(X, constant | dict(zip(apart, beside, strict=True)))
            rows = replace(reading.rows(X, **values), offset=offset, row_numbers=range(start, start + len(X)))
            return [job(rows)] if (rows := apply_changes(changes, rows)) else []

        name, starts = f"fastgmm-{uuid4().hex}", accumulate(self._known_lengths[:-1], initial=0)
        offsets = accumulate((self._kept_lengths or self._known_lengths)[:-1], initial=0)
        tasks = [
            Task((name, 0, i), operator.call, TaskRef(name), start, offset, *(TaskRef(block.key) for block in blocks))
            for i, (start, offset, *blocks) in enumerate(zip(starts, offsets, self._blocks, *self._beside, strict=True))
        ]
        return DataNode(name, run), tasks

    def _chunks(self) -> Iterator[Rows]:
        node, tasks = self._tasks(lambda rows: rows)
        for task in tasks:
            yield from self._compute([node, task], 1)[0]

    def _compute(self, tasks: list[Any], n_wanted: int) -> list[Any]:
        """Return the results of the last ``n_wanted`` tasks."""
        graph = _graph(name := tasks[0].key, tasks, [self._blocks, *self._beside])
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

    def map(self, job: Callable[[Rows], Array], shape: tuple[int, ...], dtype: Any) -> Any:
        job = cloudpickle.loads(cloudpickle.dumps(job))  # the model may be changed before the answer is computed
        reading, constant, empty = self._reading, self._constant, np.empty((0, *shape), dtype)

        def predict(X: Any) -> Array:
            return job(reading.rows(split_columns(X, constant)[0])) if len(X) else empty

        name = f"fastgmm-{uuid4().hex}"
        tasks = [Task((name, i, *[0] * len(shape)), predict, TaskRef(b.key)) for i, b in enumerate(self._blocks)]
        chunks = (self._lengths, *((size,) for size in shape))
        return da.Array(_graph(name, tasks, [self._blocks]), name, chunks, meta=empty)

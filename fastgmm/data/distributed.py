"""Dask collections. Each block is a pure task, so only parameters and statistics travel, and lost work is redone."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np

from ..core.lazy import lazy
from ..core.rows import Rows, float_type
from ..core.stats import Array
from .arrays import as_numbers, as_weights, check_shape
from .dataset import Dataset, Reading
from .labels import as_labels
from .stream import column_names

FAN_IN = 8


def _as_array(collection: Any) -> Any:
    return collection if isinstance(collection, da.Array) else collection.to_dask_array()


def _sized(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _merge(*parts: list[Any]) -> list[Any]:
    results = [result for part in parts for result in part]
    return [reduce(operator.add, results)] if results else []


class DaskDataset(Dataset):
    """A Dask array or DataFrame. Weights and labels are collections, arrays, or names of the frame's columns."""

    def __init__(self, X: Any, beside: dict[str, Any], reading: Reading) -> None:
        self._reading = replace(reading, n_jobs=reading.n_jobs or 1)  # the scheduler runs the blocks in parallel
        self.gaps, self.n_jobs = reading.gaps, reading.n_jobs
        named = {name: column for name, column in beside.items() if isinstance(column, str)}
        if absent := [column for column in named.values() if column not in getattr(X, "columns", ())]:
            raise ValueError(f"X has no column {absent[0]!r}.")
        self._beside = beside | {name: X[column] for name, column in named.items()}
        X = X.drop(columns=list(named.values())) if named else X
        self.columns, self.has_labels = column_names(X), beside["labels"] is not None
        X = _as_array(X)
        X = X[:, None] if reading.scalars and X.ndim == 1 else X
        check_shape(X.shape)
        self._X = X if X.numblocks[1] == 1 else X.rechunk({1: -1})
        self.n_features, self.dtype = int(X.shape[1]), float_type(as_numbers(np.empty(0, X.dtype), "X").dtype)

    def _aligned(self, name: str, X: Any) -> list[Any]:
        if (values := self._beside[name]) is None:
            return [None] * X.numblocks[0]
        if not dask.is_dask_collection(values):  # send them once, not on every pass
            values = (as_labels if name == "labels" else as_weights)(values, len(X))
            return list(da.from_array(values, chunks=X.chunks[:1]).persist().to_delayed())
        values = _sized(_as_array(values))
        if values.shape != X.shape[:1]:
            raise ValueError(
                f"{name} must have length {len(X)}, one value for each row of X, but has shape {values.shape}."
            )
        return list(values.rechunk(X.chunks[:1]).to_delayed())

    @lazy
    def _blocks(self) -> list[tuple[Any, ...]]:
        X = _sized(self._X)
        check_shape(X.shape)
        offsets = accumulate(X.chunks[0][:-1], initial=0)
        self.n_rows = len(X)
        beside = (self._aligned(name, X) for name in ("sample_weight", "labels"))
        return list(zip(offsets, X.to_delayed().ravel(), *beside, strict=True))

    def _tasks(self, job: Callable[[Rows], Any]) -> list[Any]:
        reading, change = self._reading, self._change

        def run(offset: int, X: Array, weights: Array | None, labels: Array | None) -> list[Any]:
            rows = replace(reading.rows(X, weights, labels), offset=offset)
            return [job(change(rows) if change else rows)] if len(rows) else []  # an empty block has no result

        task = dask.delayed(run, name=f"fastgmm-{uuid4().hex}")
        return [task(*block) for block in self._blocks]

    def chunks(self) -> Iterator[Rows]:
        for task in self._tasks(lambda rows: rows):
            yield from task.compute()

    def fold(self, job: Callable[[Rows], Any]) -> Any:
        level = self._tasks(job)
        while len(level) > 1:
            level = [dask.delayed(_merge)(*level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
        return level[0].compute()[0]

    def map(self, job: Callable[[Rows], Array], shape: tuple[int, ...], dtype: Any) -> Any:
        reading = self._reading

        def predict(X: Array) -> Array:
            return job(reading.rows(X)) if len(X) else np.empty((0, *shape), dtype)

        form = {"chunks": (self._X.chunks[0], shape)} if shape else {"drop_axis": 1}
        return self._X.map_blocks(predict, meta=np.empty((0, *shape), dtype), dtype=dtype, **form)

"""Pair the rows of a Dask collection with weights, labels and the like that are given apart from it.

A shuffle, as in a merge, orders the rows differently each time that it is computed. So values that come from one must
be computed together with their rows, and nothing else can be paired with those rows by position.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from ..core.rows import ROW_COLUMNS
from .arrays import check_length
from .conversion import check_unpacked, fill_values_of, mask_fill_values, unwritten_value_of
from .frames import IndexComparison, hash_index, is_instance, pandas_index
from .row_columns import is_constant, read_row_column

SHUFFLE_TASKS = ("zpartd", "shuffle-transfer", "hash-join-transfer")
"""In the names of the tasks that begin a shuffle of a frame, on disk or between workers."""


def blocks_of(collection: Any) -> list[Delayed]:
    """Return the blocks of an array or the partitions of a frame."""
    if isinstance(collection, da.Array):  # optimising would drop the references that keep persisted blocks alive
        return list(collection.to_delayed(optimize_graph=False).flat)
    return collection.to_delayed()


def with_known_chunks(collection: Any) -> Any:
    """Return the collection as an array whose chunks have known sizes."""
    if not isinstance(collection, da.Array):
        collection = collection.map_partitions(np.asarray)
    return collection.copy().compute_chunk_sizes() if np.isnan(collection.shape).any() else collection


def in_whole_rows(X: Any) -> Any:
    """Return a frame as it is, and an array in blocks of whole rows."""
    if not isinstance(X := with_fill_values(X), da.Array) or X.ndim != 2:
        return X
    X = with_known_chunks(X) if np.isnan(X.shape[1]) else X
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _is_frame(values: Any) -> bool:
    """Whether ``values`` is a Dask DataFrame or Series."""
    return dask.is_dask_collection(values) and hasattr(values, "divisions")


def _shuffles(values: Any) -> set[str]:
    """Return a name for each shuffle that computing ``values`` would make."""
    if not (_is_frame(values) or isinstance(values, da.Array)):
        return set()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in blocks_of(values)[0].dask}
    return {name for name in names if any(task in name for task in SHUFFLE_TASKS)}


def _refuse_shuffled(argument: str) -> NoReturn:
    raise ValueError(
        f"{argument} cannot be paired with the rows of X: one of them comes from a Dask shuffle or merge, "
        "which orders rows differently each time. Make it a column of the frame and pass the column's name, or "
        "persist() the frame and take both from the result."
    )


def for_local_rows(values: Any, argument: str) -> Any:
    """Return a collection in a form that can be read in slices, along with rows that are not a Dask collection."""
    if _shuffles(values):
        _refuse_shuffled(argument)
    return values.compute() if _is_frame(values) else with_known_chunks(with_fill_values(values))


def _stored_arrays(array: Any) -> Iterator[tuple[str, Any]]:
    """Yield each HDF5 or Zarr array that a Dask array reads, after the name of the Dask array that wraps it."""
    for name, layer in array.dask.layers.items():
        inlined = [argument for argument, _ in getattr(layer, "indices", ())]
        for held in [layer[name]] if name.startswith("original-") else inlined:
            if is_instance(held, "h5py", "Dataset") or is_instance(held, "zarr", "Array"):
                yield name.removeprefix("original-"), held


def with_fill_values(array: Any) -> Any:
    """Mask the fill values of the HDF5 or Zarr array that a Dask array wraps, since Dask reads its values raw.

    Once other steps have been applied, a value equal to one of them may or may not be data, and so is refused.
    """
    if not isinstance(array, da.Array):
        return array
    stored = dict(_stored_arrays(array))
    fill_values = [fill for each in stored.values() for fill in fill_values_of(each)]
    doubtful = [fill for each in stored.values() for fill in unwritten_value_of(each)]
    if array.name in stored:
        check_unpacked(stored[array.name])
    else:
        fill_values, doubtful = [], fill_values + doubtful
    if not (fill_values or doubtful):
        return array
    return array.map_blocks(partial(mask_fill_values, fill_values=fill_values, doubtful=doubtful), dtype=array.dtype)


def _with_column(partition: Any, values: Any, title: str, argument: str) -> Any:
    check_length(values.shape, [(len(partition),)], argument)
    comparison = IndexComparison(argument)
    comparison.add(partition.index, values.index)
    comparison.check()
    return partition.assign(**{title: values.array})


def join_series(X: Any, row_columns: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Make each Series from the same shuffles as ``X`` a column of it, and refuse any other shuffled pair."""
    joined = dict(row_columns)
    for name, values in row_columns.items():
        if is_constant(values) or (of_rows := _shuffles(X)) == (of_values := _shuffles(values)) == set():
            continue
        argument = ROW_COLUMNS[name].argument
        if _is_frame(X) and _is_frame(values) and values.ndim == 1 and values.npartitions == X.npartitions:
            X, joined[name] = X if X.ndim == 2 else X.to_frame(0), f"__{argument}__"
            meta = _with_column(X._meta, values._meta, joined[name], argument)
            X = X.map_partitions(_with_column, values, joined[name], argument, meta=meta, enforce_metadata=False)
            same_order = len(_shuffles(X)) == len(of_rows) == len(of_values)  # joining them has added no shuffle
        else:
            same_order = isinstance(X, da.Array) and isinstance(values, da.Array) and of_rows == of_values
        if not same_order:
            _refuse_shuffled(argument)
    return X, joined


def _index_hashes(values: Any, lengths: tuple[int, ...]) -> Any:
    if not _is_frame(values):
        return da.from_array(hash_index(values.index), chunks=(lengths,), name=False)
    hashes = values.index.map_partitions(hash_index, meta=np.empty(0, np.uint64))
    return with_known_chunks(hashes).rechunk((lengths,))


def aligned(name: str, values: Any, X: Any, lengths: tuple[int, ...], n_features: int) -> Any:
    """Return ``values`` as an array that is cut into the same ``lengths`` as the rows of ``X``."""
    column = ROW_COLUMNS[name]
    if dask.is_dask_collection(values):
        exact = with_fill_values(values)
        if _is_frame(values) and column.holds == "labels" and not isinstance(getattr(values, "dtype", None), np.dtype):
            exact = values.astype(object)  # a null would turn integers into floats
        array = with_known_chunks(exact)
        check_length(array.shape, [(sum(lengths), *array.shape[1:])], column.argument)
        array = array.rechunk((lengths, *array.shape[1:]))
    else:  # send them once, not on every pass
        array = read_row_column(name, values, sum(lengths), n_features)
        array = da.from_array(array, chunks=(lengths, *array.shape[1:]), name=False).persist()
    if _is_frame(X) and pandas_index(getattr(values, "_meta", values)) is not None:
        of_rows, of_values = _index_hashes(X, lengths), _index_hashes(values, lengths)
        differs, balance = dask.compute((of_rows != of_values).any(), (of_rows - of_values).sum())
        IndexComparison(column.argument, bool(differs), int(balance)).check()
    return array

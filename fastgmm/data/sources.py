"""Recognise what kind of data a caller has passed."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np

from ..core.threads import check_n_jobs
from .arrays import is_instance
from .dataset import Dataset, InMemory, Reading
from .files import array_stream, arrow_stream
from .stream import Stream

SMALL_ROWS, SMALL_BYTES = 2**21, 2**30
"""A memmap within both limits is an ordinary array, as when joblib hands one to a worker."""

UNOPENED = [
    ("pyarrow.parquet", "ParquetFile"),
    ("pyarrow.parquet", "ParquetDataset"),
    ("polars", "LazyFrame"),
    ("h5py", "Group"),
    ("zarr", "Group"),
    ("numpy.lib.npyio", "NpzFile"),
]
"""What is one step short of a source."""


def is_stored_array(X: Any) -> bool:
    """Whether ``X`` is an array in a file that is better read in slices."""
    if isinstance(X, np.ndarray):
        return isinstance(X, np.memmap) and X.ndim > 0 and (len(X) > SMALL_ROWS or X.nbytes > SMALL_BYTES)
    return is_instance(X, "h5py", "Dataset") or is_instance(X, "zarr", "Array")


def _as_source(X: Any, beside: dict[str, Any], reading: Reading) -> Dataset | None:
    """Return the data set that reads ``X``, unless that is rows in memory."""
    if is_stored_array(X):
        return array_stream(X, beside, reading)
    if hasattr(type(X), "__dask_graph__") and type(X).__module__.startswith("dask"):
        from .distributed import DaskDataset

        return DaskDataset(X, beside, reading)
    if is_instance(X, "pyarrow.dataset", "Dataset") or is_instance(X, "pyarrow.dataset", "Scanner"):
        return arrow_stream(X, beside, reading)
    if isinstance(X, Iterator) or is_instance(X, "pyarrow", "RecordBatchReader"):
        raise TypeError(
            "X is a one-shot iterator, but the data may be read more than once. "
            "Pass a function that returns a fresh iterator of blocks, or feed the blocks to partial_fit."
        )
    if isinstance(X, str | PathLike) or any(is_instance(X, *kind) for kind in UNOPENED):
        raise TypeError(
            f"X is a {type(X).__name__}, which is not rows or a source of them. Pass pyarrow.dataset.dataset(path) for "
            'Parquet, numpy.load(path, mmap_mode="r") for .npy, file[name] for HDF5, Zarr or .npz, or frame.collect().'
        )
    return Stream(X, beside, reading) if callable(X) else None


def open_data(X: Any, reading: Reading, sample_weight: Any = None, labels: Any = None) -> Dataset:
    """Return ``X``, with its weights and labels, as a data set."""
    check_n_jobs(reading.n_jobs)
    beside = {"sample_weight": sample_weight, "labels": labels}
    if type(X) is not np.ndarray and (source := _as_source(X, beside, reading)) is not None:
        return source
    if any(isinstance(values, str) or callable(values) for values in beside.values()):
        return Stream(lambda: [{"X": X}], beside, reading)  # only a stream reads a named column, or a function's blocks
    return InMemory(reading.rows(X, sample_weight, labels, min_rows=1))

"""Recognise what kind of data a caller has passed."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np

from ..core.threads import check_n_jobs
from .dataset import Dataset, InMemory, Reading
from .files import array_stream, arrow_stream
from .frames import is_instance, pandas_index
from .row_columns import FIELDS, Cursor, length
from .stream import Stream

SMALL_ROWS, SMALL_BYTES = 2**21, 2**30
"""A memmap within both limits is an ordinary array, as when joblib hands one to a worker."""

UNOPENED = [
    ("pyarrow.parquet", "ParquetFile"),
    ("pyarrow.parquet", "ParquetDataset"),
    ("h5py", "Group"),
    ("zarr", "Group"),
    ("netCDF4", "Dataset"),
    ("numpy.lib.npyio", "NpzFile"),
]
"""Containers that hold a source, but are not one."""


def is_stored_array(X: Any) -> bool:
    """Whether ``X`` is an array in a file that is better read in slices."""
    if isinstance(X, np.ndarray):
        return isinstance(X, np.memmap) and X.ndim > 0 and (len(X) > SMALL_ROWS or X.nbytes > SMALL_BYTES)
    return is_instance(X, "h5py", "Dataset") or is_instance(X, "zarr", "Array")


def _as_source(X: Any, row_columns: dict[str, Any], reading: Reading) -> Dataset | None:
    """Return the data set that reads ``X``, unless that is rows in memory."""
    if is_stored_array(X):
        return array_stream(X, row_columns, reading)
    if hasattr(type(X), "__dask_graph__") and type(X).__module__.startswith("dask"):
        from .distributed import DaskDataset

        return DaskDataset(X, row_columns, reading)
    if is_instance(X, "pyarrow.dataset", "Dataset") or is_instance(X, "pyarrow.dataset", "Scanner"):
        return arrow_stream(X, row_columns, reading)
    if is_instance(X, "polars", "LazyFrame"):
        return Stream(X.collect_batches, row_columns, reading)
    if isinstance(X, Iterator) or is_instance(X, "pyarrow", "RecordBatchReader"):
        raise TypeError(
            "X is a one-shot iterator, but the data may be read more than once. "
            "Pass a function that returns a fresh iterator of blocks, or feed the blocks to partial_fit."
        )
    if isinstance(X, str | PathLike) or any(is_instance(X, *kind) for kind in UNOPENED):
        raise TypeError(
            f"X is a {type(X).__name__}, which is not rows or a source of them. Pass pyarrow.dataset.dataset(path) for "
            'Parquet, numpy.load(path, mmap_mode="r") for .npy, or file[name] for HDF5, netCDF, Zarr or .npz.'
        )
    return Stream(X, row_columns, reading) if callable(X) else None


def open_data(X: Any, reading: Reading, sample_weight: Any = None, labels: Any = None, **others: Any) -> Dataset:
    """Return ``X`` as a data set. The other arguments are the columns that travel with its rows."""
    check_n_jobs(reading.n_jobs)
    arguments = {"sample_weight": sample_weight, "labels": labels, **others}
    row_columns = {FIELDS[argument]: values for argument, values in arguments.items() if values is not None}
    if type(X) is not np.ndarray and (source := _as_source(X, row_columns, reading)) is not None:
        return source
    for name, values in row_columns.items():
        if callable(values) and (n_rows := length(X)):
            cursor = Cursor(name, values, n_rows)
            row_columns[name] = cursor.take(n_rows, pandas_index(X))
            cursor.finish()
    return InMemory(reading.rows(X, row_columns, min_rows=1))

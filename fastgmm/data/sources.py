"""Recognise what kind of data a caller has passed."""

from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

import numpy as np

from ..core.backend import backend_name
from ..core.device import DeviceArray, device_of
from ..core.threads import check_n_jobs
from .dataset import Dataset, InMemory, Reading
from .files import array_stream, arrow_stream, polars_stream
from .frames import ColumnNames, column_titles, is_frame, is_instance, pandas_index, select_columns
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


def is_dask(values: Any) -> bool:
    """Whether ``values`` is a Dask collection."""
    return hasattr(type(values), "__dask_graph__") and type(values).__module__.startswith("dask")


def check_opened(X: Any) -> None:
    """Refuse what holds rows or a source, but is neither."""
    if isinstance(X, str | PathLike) or any(is_instance(X, *kind) for kind in UNOPENED):
        raise TypeError(
            f"X is a {type(X).__name__}, which is not rows or a source of them. Pass pyarrow.dataset.dataset(path) for "
            'Parquet, numpy.load(path, mmap_mode="r") for .npy, or file[name] for HDF5, netCDF, Zarr or .npz.'
        )
    if isinstance(X, Mapping) and not hasattr(X, "shape"):  # a sparse DOK array is a dict too
        raise TypeError("X is a dict. Make a frame of it; or if it is one block, pass a function: lambda: [block].")


def is_one_shot(X: Any) -> bool:
    """Whether ``X`` gives its blocks only once."""
    return isinstance(X, Iterator) or is_instance(X, "pyarrow", "RecordBatchReader")


def _as_source(X: Any, row_columns: dict[str, Any], reading: Reading) -> Dataset | None:
    """Return the data set that reads ``X``, unless that is rows in memory."""
    if is_stored_array(X):
        return array_stream(X, row_columns, reading)
    if is_dask(X):
        from .distributed import DaskDataset

        return DaskDataset(X, row_columns, reading)
    if is_instance(X, "pyarrow.dataset", "Dataset") or is_instance(X, "pyarrow.dataset", "Scanner"):
        return arrow_stream(X, row_columns, reading)
    if is_instance(X, "polars", "LazyFrame"):
        return polars_stream(X, row_columns, reading)
    if is_one_shot(X):
        raise TypeError(
            "X is a one-shot iterator, but the data may be read more than once. "
            "Pass a function that returns a fresh iterator of blocks, or feed the blocks to partial_fit."
        )
    check_opened(X)
    return Stream(X, row_columns, reading) if callable(X) else None


def _to_go_with(X: Any, values: Any, argument: str) -> Any:
    """Return lazy ``values`` in a form that can be read together with the rows of ``X``."""
    if is_instance(values, "polars", "LazyFrame"):
        raise TypeError(f"{argument} is a LazyFrame. Make it a column of X, and pass the column's name.")
    if is_dask(values) and not is_dask(X):
        from .dask_columns import for_local_rows

        return for_local_rows(values, argument)
    return values


def _by_column_name(X: Any, errors: Any) -> Any:
    """Read a list of strings as names of columns of ``X``. Put a frame with the columns of ``X`` in their order."""
    if isinstance(errors, list | tuple) and errors and all(isinstance(title, str) for title in errors):
        return ColumnNames(errors)
    if all(is_frame(getattr(each, "_meta", each)) for each in (X, errors)):  # in memory, or Dask's
        titles = column_titles(X)
        return select_columns(errors, titles) if set(titles) == set(column_titles(errors)) else errors
    return errors


def _refuse_several_names(X: Any, groups: Any) -> None:
    """Refuse a list of column names as groups, as pandas' ``groupby`` would take."""
    if isinstance(groups, list | tuple) and groups and is_frame(X) and len(groups) != length(X):
        titles = column_titles(X)
        if all(isinstance(group, str) and group in titles for group in groups):
            raise ValueError(f"groups takes the name of one column, not a list. Combine {groups} into one column.")


def _stays_in_place(X: Any, reading: Reading) -> bool:
    """Whether ``X`` is a tensor or a CuPy array for the PyTorch backend. Other backends read its values on the host."""
    if (device := device_of(X)) is None:
        return False
    follows = device.startswith("cuda") and reading.device is None and reading.backend != "numpy"
    return follows or backend_name(reading.backend, reading.device) == "torch"


def open_data(X: Any, reading: Reading, sample_weight: Any = None, labels: Any = None, **others: Any) -> Dataset:
    """Return ``X`` as a data set. The other arguments are the columns that travel with its rows.

    A source's blocks may bring weights and labels, and any of the ``others``, even if that is given as None.
    """
    check_n_jobs(reading.n_jobs)
    arguments = {"sample_weight": sample_weight, "labels": labels, **others}
    row_columns = {
        FIELDS[argument]: _to_go_with(X, values, argument)
        for argument, values in arguments.items()
        if values is not None
    }
    if "groups" in row_columns:
        _refuse_several_names(X, row_columns["groups"])
    if "errors" in row_columns:
        row_columns["errors"] = _by_column_name(X, row_columns["errors"])
    if not (type(X) is np.ndarray or is_frame(X)) and (source := _as_source(X, row_columns, reading)) is not None:
        for argument, name in FIELDS.items():
            if name in source.schema.row_columns and argument not in arguments:
                raise ValueError(f"The source's blocks have {argument!r}, for which this call has no use.")
        return source
    for name, values in row_columns.items():
        if callable(values) and (n_rows := length(X)):
            cursor = Cursor(name, values, n_rows)
            row_columns[name] = cursor.take(n_rows, pandas_index(X))
            cursor.finish()
    if type(X) is not np.ndarray and _stays_in_place(X, reading):
        X = DeviceArray.of(X[:, None] if reading.scalars and X.ndim == 1 else X)
    return InMemory(reading.rows(X, row_columns, min_rows=1))

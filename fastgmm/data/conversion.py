"""Turn what other libraries hold into NumPy arrays that mean the same values. Nothing here copies a plain array."""

import base64
import datetime
import sys
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np

from ..core.device import DeviceArray, device_of, host_values
from ..core.stats import Array
from .frames import column_titles, is_frame, is_instance

TIMES = (np.datetime64, np.timedelta64, datetime.date, datetime.time, datetime.timedelta)


def is_time(kind: type) -> bool:
    """Whether a class is one of dates, times or durations."""
    return issubclass(kind, (*TIMES, getattr(sys.modules.get("pandas"), "Period", ())))


def is_missing(value: Any) -> bool:
    """Whether a Python object is None, NaN, NaT or pandas' NA."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def check_unpacked(array: Any) -> None:
    """Refuse an HDF5 or Zarr array whose attributes say that its values must be scaled or shifted."""
    attributes = getattr(array, "attrs", {})
    for key, neutral in (("scale_factor", 1), ("add_offset", 0)):
        if key in attributes and np.any(attributes[key] != neutral):  # CF and HDF4 apply the two in opposite orders
            raise ValueError(
                f"The stored array is packed: it has {key}={attributes[key]}. Open it with netCDF4 or xarray, which "
                "unpack it, or pass a function that yields unpacked blocks."
            )


def fill_values_of(array: Any) -> list[Any]:
    """Return the values that mean "missing" by the attributes of an HDF5 or Zarr array. NaN needs no mention."""
    attributes, fill_values = getattr(array, "attrs", {}), []
    if "_ARRAY_DIMENSIONS" in attributes and getattr(array, "fill_value", None) is not None:
        fill_values.append(array.fill_value)  # where xarray and netCDF keep a _FillValue in Zarr's format 2
    for fill in (attributes[key] for key in ("_FillValue", "missing_value") if key in attributes):
        if isinstance(fill, str) and is_instance(array, "zarr", "Array") and array.dtype.kind == "f":
            fill = np.frombuffer(base64.b64decode(fill), "<f8")  # as xarray writes a float
        fill_values += np.ravel(fill).tolist()
    return [fill for fill in fill_values if not is_missing(fill)]


def unwritten_value_of(array: Any) -> list[Any]:
    """Return what an HDF5 or Zarr array holds where nothing was written, unless that is the usual zero or NaN."""
    fill = array.fill_value if is_instance(array, "zarr", "Array") else getattr(array, "fillvalue", None)
    return [fill] if isinstance(fill, Real) and fill != 0 and not is_missing(fill) else []


def mask_fill_values(values: Any, fill_values: list[Any], doubtful: list[Any]) -> Any:
    """Return numbers with the ``fill_values`` masked. Refuse any left that are ``doubtful``: either gaps or data."""
    if not (fill_values or doubtful) or (values := np.asanyarray(values)).dtype.kind not in "fiu":
        return values
    dtype = values.dtype if values.dtype.kind == "f" else None
    with np.errstate(over="ignore"):
        values = np.ma.masked_where(np.isin(values, np.asarray(fill_values, dtype)), values, copy=False)
        found = [fill for fill in doubtful if (values == np.asarray(fill, dtype)).filled(False).any()]
    if found:
        raise ValueError(
            f"The data hold {found[0]}, which is the fill value of the array that stores them. If it means missing, "
            f"mask it first, as with dask.array.ma.masked_equal(array, {found[0]}), or pass the stored array itself "
            "with that _FillValue attribute. If it is data, pass a function that yields slices of the array."
        )
    return values


def read_slice(array: Any, span: Any) -> Any:
    """Return ``array[span]``, with any fill values masked."""
    if hasattr(array, "iloc"):
        return array.iloc[span]
    check_unpacked(array)
    return mask_fill_values(array[span], fill_values_of(array), unwritten_value_of(array))


def decoded(values: Any) -> Any:
    """Undo a way of storing values that ``numpy.asarray`` would misread."""
    if type(values) in (np.ndarray, list, tuple):
        return values
    if device_of(values):
        return host_values(values)
    if is_instance(getattr(values, "dtype", None), "pandas", "ArrowDtype"):
        values = sys.modules["pyarrow"].array(values)
    arrow_type = getattr(values, "type", None) if not hasattr(values, "iloc") else None
    if is_instance(arrow_type, "pyarrow", "DictionaryType"):
        return values.cast(values.type.value_type)
    if is_instance(arrow_type, "pyarrow", "FixedShapeTensorType"):
        return values.cast(values.type.storage_type)
    if is_instance(values, "dask.array", "Array"):
        return values.compute()  # which keeps a mask
    if is_instance(values, "netCDF4", "Variable") or (hasattr(values, "attrs") and not hasattr(values, "iloc")):
        return read_slice(values, ...)
    return values


def _from_vectors(items: Any, lengths: Array, name: str) -> Array:
    """Return one vector in each row, from all their ``items`` end to end. A null vector has a length of NaN."""
    present, values = ~np.isnan(lengths), as_numbers(items, name)
    widths = np.unique(lengths[present]).astype(int).tolist() or [1]
    if len(widths) > 1:
        raise ValueError(f"{name} must hold vectors of one length, but theirs run from {widths[0]} to {widths[-1]}.")
    vectors = values.reshape(present.sum(), widths[0], *values.shape[1:])
    if present.all():
        return vectors
    padded = np.full((len(lengths), *vectors.shape[1:]), np.nan, np.result_type(values, np.nan))
    padded[present] = vectors
    return padded


def _from_arrow_lists(column: Any, name: str) -> Array:
    from pyarrow import compute

    items, lengths = compute.list_flatten(column), np.asarray(compute.list_value_length(column), np.float64)
    if hasattr(column.type, "list_size") and np.isnan(lengths).all():
        return np.full((len(column), column.type.list_size), np.nan, np.result_type(np.asarray(items), np.nan))
    return _from_vectors(items, lengths, name)


def _times_refused(name: str) -> ValueError:
    return ValueError(
        f"{name} holds times or durations, whose numeric value depends on the unit in which they happen to be stored. "
        'Convert them to numbers first: (times - start) / numpy.timedelta64(1, "s") gives seconds, for example.'
    )


def _from_objects(array: Array, name: str) -> Array:
    types = set(map(type, array.flat))
    if array.ndim == 1 and types & {np.ndarray, list, tuple}:
        vectors = [[value] if np.isscalar(value) and not is_missing(value) else value for value in array]
        lengths = np.array([len(vector) if hasattr(vector, "__len__") else np.nan for vector in vectors])
        return _from_vectors(
            np.concatenate([vector for vector in vectors if hasattr(vector, "__len__")]), lengths, name
        )
    if not all(issubclass(kind, int | float | str | NoneType) for kind in types):
        array = np.where(np.vectorize(is_missing, [bool])(array), np.nan, array)
        if any(map(is_time, set(map(type, array.flat)))):
            raise _times_refused(name)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold real numbers: {error}") from None


def _in_one_call(frame: Any) -> Array | None:
    """Convert a pandas frame of NumPy's numbers, or a Polars frame of one numeric type. Any other gives None."""
    if is_instance(frame, "pandas", "DataFrame"):
        dtypes = set(frame.dtypes.values)
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
            return frame.to_numpy(np.result_type(*dtypes))
    elif is_instance(frame, "polars", "DataFrame"):
        first, *others = set(frame.dtypes)
        if not others and (first.is_float() or first.is_integer()):
            return frame.to_numpy()
    return None


def from_frame(frame: Any, name: str) -> tuple[Array, list[Any]]:
    """Return a frame as a matrix, and a title for each of its columns. A column of vectors gives several."""
    titles = column_titles(frame)
    if (matrix := _in_one_call(frame) if titles else np.empty((len(frame), 0))) is not None:
        return matrix, titles
    if is_instance(frame, "pandas", "DataFrame"):
        columns = [column for _, column in frame.items()]
    else:
        columns = frame.get_columns() if is_instance(frame, "polars", "DataFrame") else frame.columns
    parts = [as_numbers(column, f"{name}[{title!r}]") for title, column in zip(titles, columns, strict=True)]
    if len(parts) == 1 and parts[0].ndim == 2:  # as a plain matrix, whose columns have no names
        return parts[0], list(range(parts[0].shape[1]))
    expanded = []
    for title, part in zip(titles, parts, strict=True):
        if part.ndim > 2:
            raise ValueError(f"{name}[{title!r}] holds arrays of shape {part.shape[1:]}. Flatten each into a vector.")
        expanded += [title] if part.ndim == 1 else [f"{title}[{j}]" for j in range(part.shape[1])]
    return np.vstack([part.T for part in parts]).T, expanded


def as_numbers(values: Any, name: str) -> Array:
    """Return a real array of any shape, in which masked and null entries are NaN."""
    if type(values) in (np.ndarray, DeviceArray) and values.dtype.kind in "fiub":
        return values
    if type(values).__module__.startswith("scipy.sparse"):
        raise TypeError(f"Sparse data was passed for {name}, but dense data is required. Use '.toarray()'.")
    if is_frame(values):
        return from_frame(values, name)[0]
    values = decoded(values)
    if type(values).__module__.startswith("pyarrow") and hasattr(getattr(values, "type", None), "value_field"):
        return _from_arrow_lists(values, name)
    if isinstance(values, list | tuple) and values and device_of(values[0]):
        values = [decoded(row) for row in values]
    if isinstance(values, list | tuple) and np.ma.MaskedArray in set(map(type, values)):
        values = np.ma.array(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.where(values.mask, np.nan, as_numbers(values.data, name))
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}.")
    if array.dtype.kind in "mM":
        raise _times_refused(name)
    if array.dtype.names:
        raise ValueError(f"{name} is a structured array. Use numpy.lib.recfunctions.structured_to_unstructured.")
    return array if array.dtype.kind in "fiub" else _from_objects(array, name)

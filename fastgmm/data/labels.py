"""Labels: integers or strings, of which some may be unknown."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from ..core.stats import Array
from .conversion import decoded, is_missing, is_time
from .frames import is_instance


def _as_python_times(times: Array, name: str) -> Array:
    """Return NumPy's times in a unit that ``tolist`` turns into those of ``datetime``, and not into integers."""
    coarse = np.dtype(f"{times.dtype.kind}8[us]")
    if np.can_cast(times.dtype, coarse):
        return times
    if np.datetime_data(times.dtype)[0] in ("Y", "M"):
        raise ValueError(f"{name} holds durations in months or years, whose length varies. Pass them as integers.")
    if not np.array_equal(rounded := times.astype(coarse), times, equal_nan=True):
        raise ValueError(f"{name} holds times with fractions of a microsecond. Round them, or pass them as integers.")
    return rounded


def _in_utc(label: Any) -> Any:
    """Within one zone, Python takes the two passes through an hour at the end of summer time to be equal."""
    return label.astimezone(UTC) if type(label) is datetime and label.tzinfo else label


def _has_zone(labels: Any) -> bool:
    """Whether these are times of Polars or Arrow that NumPy turns into UTC, with no zone."""
    kind = getattr(labels, "dtype", getattr(labels, "type", None))
    return bool(getattr(kind, "time_zone", None) or (hasattr(labels, "to_pylist") and getattr(kind, "tz", None)))


def as_labels(labels: Any, name: str, times: bool = False) -> Array:
    """Return an array of exactly the same labels, which may be ``times`` if so allowed. Masked entries become None."""
    labels = decoded(labels)
    if times and _has_zone(labels):
        instants = _as_python_times(np.asarray(labels), name).tolist()
        return np.array([instant and instant.replace(tzinfo=UTC) for instant in instants], object)
    if isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels):
        if labels.dtype.kind in "mM":
            labels = labels.filled(labels.dtype.type("NaT"))
        else:
            labels = np.where(labels.mask, np.array(None), labels.data.astype(object))
    array = np.asarray(labels)
    if array.dtype.kind == "f" and not isinstance(labels, np.ndarray) and (np.abs(array) >= 2**53).any():
        # Long integers have been rounded, because of a null among them or because no integer type holds them all.
        array = np.array(labels.to_pylist() if hasattr(labels, "to_pylist") else list(labels), dtype=object)
    if array.dtype.kind in "US" and isinstance(labels, list | tuple):  # NumPy would spell NaN and -1 as text
        array = np.array(labels, dtype=object)
    if times and array.dtype.kind in "mM":
        return _as_python_times(array, name)
    if times and array.dtype.kind == "O" and datetime in set(map(type, array.flat)):
        return np.vectorize(_in_utc, [object])(array)
    if array.dtype.kind not in "iubfUSOT":
        raise ValueError(f"{name} must be integers or strings, got dtype {array.dtype}.")
    return array


def join(parts: Sequence[Array]) -> Array:
    """Concatenate arrays without turning numbers into text, or integers into floats."""
    if len(parts) == 1:
        return parts[0]
    one_kind = len({part.dtype.kind for part in parts}) == 1
    return np.concatenate(parts if one_kind else [part.astype(object) for part in parts])


def _is_whole(number: Any) -> bool:
    return isinstance(number, int | np.integer) or (abs(number) < 2**53 and number % 1 == 0)


def as_classes(values: list[Any]) -> Array:
    """Return distinct labels as a sorted array of one plain type. Whole floats are integers."""
    if not any(all(isinstance(v, kind) for v in values) for kind in (str, bytes, Real | np.bool_)):
        kinds = ", ".join(sorted({type(v).__name__ for v in values}))
        raise ValueError(f"labels must be all integers or all strings, but they are: {kinds}.")
    if not any(isinstance(v, str | bytes) for v in values) and all(map(_is_whole, values)):
        if values and all(isinstance(v, bool | np.bool_) for v in values):
            return np.unique(values)
        integers = sorted(set(map(int, values)))
        for dtype in (np.int64, np.uint64):  # left to itself, NumPy would choose float64 for some mixtures
            if not integers or (np.iinfo(dtype).min <= integers[0] and integers[-1] <= np.iinfo(dtype).max):
                return np.array(integers, dtype)
        return np.array(integers, object)
    return np.unique(np.array(values))


def as_groups(values: list[Any]) -> Array:
    """As `as_classes`, but the labels may also be dates, times, durations or the intervals of ``pandas.cut``."""
    examples = {type(value): value for value in values}
    if not any(is_time(kind) or is_instance(value, "pandas", "Interval") for kind, value in examples.items()):
        return as_classes(values)
    try:
        return np.array(sorted(values), object)
    except TypeError as error:
        raise ValueError(f"groups must be of one kind, so that they can be sorted: {error}.") from None


def encode(
    labels: Array, minus_one_unknown: bool = False, sort: Callable[[list[Any]], Array] = as_classes
) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's position among them or -1 if its label is unknown."""
    if labels.dtype.kind in "OT":
        places: dict[Any, int] = defaultdict(count().__next__)  # a new label gets the next place
        inverse = np.fromiter(map(places.__getitem__, labels.tolist()), np.int64, len(labels))
        distinct = list(places)
    else:
        values, inverse = np.unique(labels, return_inverse=True)
        distinct = values.tolist()
    known = [i for i, v in enumerate(distinct) if not (is_missing(v) or (minus_one_unknown and v == -1))]
    classes = sort([distinct[i] for i in known])
    codes = np.full(len(distinct), -1)
    codes[known] = np.searchsorted(classes, np.array([distinct[i] for i in known], classes.dtype))
    return classes, codes[inverse]


def encode_as(labels: Array, classes: Array) -> Array:
    """Return each row's position in the model's ``classes``, or -1 if its label is None, NaN or -1."""
    own, codes = encode(labels, minus_one_unknown=True)
    positions = {label: k for k, label in enumerate(classes.tolist())}
    if unexpected := [label for label in own.tolist() if label not in positions]:
        raise ValueError(
            f"labels has classes that the model does not: {unexpected}. Its classes_ are {list(positions)}."
        )
    return np.array([positions[label] for label in own.tolist()] + [-1])[codes]


def group_rows(groups: Array) -> tuple[list[Any], Array, Array | None]:
    """Return the groups, their sizes, and an order that brings each one's rows together, unless they are already.

    That order leaves out the rows whose group is None or NaN, and sorts the groups. Otherwise they are as they come.
    """
    starts = np.arange(len(groups))
    with suppress(TypeError):  # pandas' NA cannot be compared
        starts = np.flatnonzero(np.r_[True, groups[1:] != groups[:-1]])
    # Sorting one label for each run of rows is far quicker than sorting them all.
    heads, lengths = groups[starts], np.diff(starts, append=len(groups))
    is_sortable = groups.dtype.kind in "iubUS"
    names, codes = np.unique(heads, return_inverse=True) if is_sortable else encode(heads, sort=as_groups)
    if len(names) == len(heads):
        return names[codes].tolist(), lengths, None
    codes = np.repeat(codes, lengths)
    return names.tolist(), np.bincount(codes + 1)[1:], np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]

"""Labels: integers or strings, of which some may be unknown."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..core.stats import Array
from .arrays import check_length, is_instance, is_missing


def as_labels(labels: Any, n_rows: int) -> Array | None:
    """Return one label per row, or None. Masked entries become None."""
    if labels is None:
        return None
    if isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels):
        labels = np.where(labels.mask, np.array(None), labels.data.astype(object))
    if is_instance(getattr(labels, "type", None), "pyarrow", "DictionaryType"):
        labels = labels.cast(labels.type.value_type)
    array = np.asarray(labels)
    if array.dtype.kind == "f" and not isinstance(labels, np.ndarray) and (np.abs(array) >= 2**53).any():
        exact = getattr(labels, "to_pylist", None) or getattr(labels, "to_list", lambda: labels)
        array = np.array(exact(), dtype=object)  # a null among long integers has rounded them
    if array.dtype.kind in "US" and isinstance(labels, list | tuple):  # NumPy would spell NaN and -1 as text
        array = np.array(labels, dtype=object)
    check_length(array, n_rows, "labels")
    if array.dtype.kind not in "iubfUSOT":
        raise ValueError(f"labels must be integers or strings, got dtype {array.dtype}.")
    return array


def join(parts: Sequence[Array]) -> Array:
    """Concatenate labels without turning numbers into text, or integers into floats."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts if len({part.dtype.kind for part in parts}) == 1 else [p.astype(object) for p in parts])


def as_classes(values: list[Any]) -> Array:
    """Return distinct labels as a sorted array of one plain type. Whole floats are integers."""
    if not any(all(isinstance(v, kind) for v in values) for kind in (str, bytes, Real | np.bool_)):
        kinds = ", ".join(sorted({type(v).__name__ for v in values}))
        raise ValueError(f"labels must be all integers or all strings, but they are: {kinds}.")
    classes = np.unique(np.array(values))
    whole = classes.dtype.kind == "f" and bool((np.abs(classes) < 2**53).all() and (classes % 1 == 0).all())
    return classes.astype(np.int64) if whole else classes


def encode(labels: Array, minus_one_unknown: bool = False) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's position among them or -1 if its label is unknown."""
    if labels.dtype.kind in "OT":
        seen: dict[Any, int] = {}
        inverse = np.fromiter((seen.setdefault(v, len(seen)) for v in labels.tolist()), np.int64, len(labels))
        distinct = list(seen)
    else:
        values, inverse = np.unique(labels, return_inverse=True)
        distinct = values.tolist()
    known = [i for i, v in enumerate(distinct) if not (is_missing(v) or (minus_one_unknown and v == -1))]
    classes = as_classes([distinct[i] for i in known])
    codes = np.full(len(distinct), -1)
    codes[known] = np.searchsorted(classes, [distinct[i] for i in known])
    return classes, codes[inverse]


def encode_as(labels: Array, classes: Array) -> Array:
    """Return each row's position in the model's ``classes``, or -1 if its label is None, NaN or -1."""
    own, codes = encode(labels, minus_one_unknown=True)
    positions = {label: k for k, label in enumerate(classes.tolist())}
    if strangers := [label for label in own.tolist() if label not in positions]:
        raise ValueError(
            f"labels has classes that the model does not: {strangers}. Its classes_ are {list(positions)}."
        )
    return np.array([positions[label] for label in own.tolist()] + [-1])[codes]

"""A batch of records, such as mixtures or statistics, is one record whose arrays have an extra axis in front."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from .covariance import Covariance
from .scatter import Array
from .stats import ClusterStats

Record = TypeVar("Record")


def _map(function: Callable[..., Any], *records: Any) -> Any:
    """Apply ``function`` to the corresponding arrays and floats of some records."""
    first = records[0]
    if isinstance(first, np.ndarray | float):
        return function(*records)
    if isinstance(first, Covariance):
        return type(first)(function(*(r.values for r in records)), function(*(r.factors for r in records)))
    if isinstance(first, ClusterStats):
        counts, means, scatter = (function(*(getattr(r, n) for r in records)) for n in ("counts", "means", "scatter"))
        return ClusterStats.centred(counts, means, scatter, first.form)
    if is_dataclass(first):
        mapped = {f.name: _map(function, *(getattr(r, f.name) for r in records)) for f in fields(first)}
        return type(first)(**mapped)  # type: ignore[misc]
    return first


def stack(records: Sequence[Record]) -> Record:
    """Return the batch of some records of one shape."""
    return _map(lambda *arrays: np.array(arrays), *records)


def part(batch: Record, which: int | Array) -> Record:
    """Return one record of a batch, or a smaller batch."""
    return _map(lambda array: array[which], batch)


def choose(mask: Array, yes: Record, no: Record) -> Record:
    """Take each record of a batch from ``yes`` or from ``no``. For a lone record, ``mask`` is one boolean."""
    n_yes = np.count_nonzero(mask)
    if n_yes in (0, mask.size):
        return yes if n_yes else no
    return _map(lambda a, b: np.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), yes, no)

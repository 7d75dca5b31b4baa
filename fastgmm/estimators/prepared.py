"""Keep what was prepared from a model's attributes for the next call, for as long as they hold the same bytes.

Checking a wide model and laying it out for the kernels takes far longer than scoring a few rows. Comparing its arrays
with a copy does not, and it sees every edit. Nothing is stored in the model, so its pickles and files do not grow.
"""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Callable, Iterator
from numbers import Number
from operator import attrgetter, is_
from typing import Any, Generic, TypeVar

import numpy as np

from ..core.mixture import Components, Reusable
from ..families.gaussian.attributes import AnyMixture
from .attributes import attributes

T = TypeVar("T")

UNREAD = {"covariances_", "precisions_", "lower_bounds_"}
"""Large attributes that scoring never reads."""


def _mutable_parts(value: Any) -> Iterator[Any]:
    """Yield what an edit could change without replacing ``value``. The views never edit their own dicts."""
    if isinstance(value, tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _mutable_parts(part)
    elif not isinstance(value, str | Number | np.generic | None):
        yield value.T if type(value) is np.ndarray and value.flags.f_contiguous else value


class Snapshot:
    """The attributes ``names`` of a model. With ``contents``, it also notices when one is edited in place."""

    def __init__(self, model: object, names: list[str], contents: bool = True) -> None:
        names = [name for name in names if name in vars(model) or isinstance(getattr(type(model), name, 0), property)]
        self._keys, self._read = list(vars(model)), attrgetter("__class__", *names)
        self._values = self._read(model)
        self._arrays: list[Any] = []
        self._others: list[Any] = []  # such as a list that the user has assigned
        for part in _mutable_parts(self._values[1:] if contents else ()):
            (self._arrays if type(part) is np.ndarray and part.flags.c_contiguous else self._others).append(part)
        self._copies, self._pickled = [array.tobytes() for array in self._arrays], pickle.dumps(self._others)

    def matches(self, model: object) -> bool:
        """Whether the model is still as it was."""
        return (
            list(vars(model)) == self._keys
            and all(map(is_, self._read(model), self._values))
            and all(map(bytes.startswith, self._copies, self._arrays))  # compares memory, and copies none
            and (not self._others or pickle.dumps(self._others) == self._pickled)
        )


class Kept(Generic[T]):
    """A function of a model, whose result is kept while the model lives and its ``snapshot`` matches."""

    def __init__(self, make: Callable[[Any], T], snapshot: Callable[[Any], Snapshot]) -> None:
        self._make, self._snapshot = make, snapshot
        self._entries: dict[int, tuple[Snapshot, T, weakref.ref[Any]]] = {}  # a subclass need not be hashable

    def __call__(self, model: Any) -> T:
        entries, key = self._entries, id(model)
        if (entry := entries.get(key)) is None or not entry[0].matches(model):
            snapshot = self._snapshot(model)
            entry = entries[key] = snapshot, self._make(model), weakref.ref(model, lambda _: entries.pop(key, None))
        return entry[1]


def fitted_state(model: AnyMixture) -> Snapshot:
    """Return a snapshot of all that scoring reads."""
    view, state = attributes(model), vars(model)
    options = [name for name in model._parameter_constraints if isinstance(state.get(name), str)]
    compact_forms = [name for name in state if name.startswith("__")]
    return Snapshot(model, [*options, *({*view.shared, *view.own} - UNREAD), *compact_forms])


components_of: Kept[Components] = Kept(lambda model: Reusable.of(attributes(model).components()), fitted_state)
"""Return what scoring and prediction use."""

point_estimate_of: Kept[Components] = Kept(lambda model: Reusable.of(attributes(model).point_estimate()), fitted_state)
"""Return the mixture that ``weights_``, ``means_`` and ``precisions_cholesky_`` describe."""

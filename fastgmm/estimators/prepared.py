"""Keep what was prepared from a model's attributes for the next call, for as long as they hold the same bytes.

Checking a wide model and laying it out for the kernels takes far longer than scoring a few rows. Comparing its arrays
with a copy or a checksum does not, and it sees every edit. Nothing is stored in the model, so its pickles and files do
not grow.
"""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Number
from operator import attrgetter, is_
from typing import Any, Generic, TypeVar

import numpy as np

from ..core.backend import Backend
from ..core.mixture import Components, Reusable
from ..families.gaussian.attributes import AnyMixture
from .attributes import DenseOnRead, attributes
from .parameters import cpu_backend_of

T = TypeVar("T")

UNREAD = ("covariances_", "precisions_", "lower_bounds_", "feature_names_in_", "classes_")
"""Attributes that would be slow to compare, and from which nothing is prepared."""

LARGE = 2**18
"""An array of more bytes is compared with its checksum, since to read a copy too would take over twice as long."""


def _mutable_parts(value: Any) -> Iterator[Any]:
    """Yield what an edit could change without replacing ``value``."""
    if isinstance(value, tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _mutable_parts(part)
    elif isinstance(value, np.ndarray):
        array = np.asarray(value)  # a plain view of a memory map, or of another subclass
        yield array if array.flags.c_contiguous else array.T
    elif not isinstance(value, str | Number | np.generic | None):
        yield value


def _has(model: object, name: str) -> bool:
    """As ``hasattr``, but a dense matrix that has yet to be made counts as absent."""
    return name in vars(model) or (not isinstance(getattr(type(model), name, 0), DenseOnRead) and hasattr(model, name))


class Snapshot:
    """The attributes ``names`` of a model. Given a ``backend``, it also notices when one is edited in place."""

    def __init__(self, model: object, names: list[str], backend: Backend | None = None) -> None:
        self._keys = list(vars(model))
        self._read = attrgetter("__class__", *(name for name in names if _has(model, name)))
        self._values = self._read(model)
        self._arrays: list[Any] = []
        self._others: list[Any] = []  # such as a list, or an array in a file, that the user has assigned
        self._checksums: list[tuple[Callable[[], int], int]] = []
        for part in _mutable_parts(self._values[1:] if backend else ()):
            if not (isinstance(part, np.ndarray) and part.flags.c_contiguous and not part.dtype.hasobject):
                self._others.append(part)
            elif backend and part.nbytes > LARGE and part.nbytes % 8 == 0:
                checksum = partial(backend.algebra.checksum, part.ravel().view(np.int64))
                self._checksums.append((checksum, checksum()))
            else:
                self._arrays.append(part)
        self._copies, self._pickled = [array.tobytes() for array in self._arrays], self._pickle_others()

    def _pickle_others(self) -> bytes:
        return pickle.dumps([np.asarray(part) for part in self._others])

    def matches(self, model: object) -> bool:
        """Whether the model is still as it was."""
        return (
            list(vars(model)) == self._keys
            and all(map(is_, self._read(model), self._values))
            and all(map(bytes.startswith, self._copies, self._arrays))  # compares memory, and copies none
            and (not self._checksums or all(checksum() == known for checksum, known in self._checksums))
            and (not self._others or self._pickle_others() == self._pickled)
        )


def detached(prepared: T) -> T:
    """Return a copy whose arrays are read-only, and which no edit of the model can reach."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(prepared, 5, buffer_callback=buffers.append)
    return pickle.loads(rest, buffers=[buffer.raw().tobytes() for buffer in buffers])


class Kept(Generic[T]):
    """A function of a model, whose result is kept while the model lives and its ``snapshot`` matches."""

    def __init__(self, make: Callable[[Any], T], snapshot: Callable[[Any], Snapshot]) -> None:
        self._make, self._snapshot = make, snapshot
        self._entries: dict[int, tuple[Snapshot, T, weakref.ref[Any]]] = {}  # a subclass need not be hashable

    def __call__(self, model: Any) -> T:
        entries, key = self._entries, id(model)
        if (entry := entries.get(key)) is None or not entry[0].matches(model):
            snapshot, prepared = self._snapshot(model), self._make(model)
            entry = entries[key] = snapshot, prepared, weakref.ref(model, lambda _: entries.pop(key, None))
        return entry[1]


def fitted_state(model: AnyMixture) -> Snapshot:
    """Return a snapshot of all that scoring reads."""
    view, state = attributes(model), vars(model)
    options = [name for name in model._parameter_constraints if isinstance(state.get(name), str)]
    compact_forms = [name for name in list(state) if name.startswith("__")]  # another thread may add one
    fitted = [name for name in (*view.shared, *view.own, *compact_forms) if not name.endswith(UNREAD)]
    return Snapshot(model, [*options, *fitted], cpu_backend_of(model))


def _components(model: AnyMixture) -> Components:
    return Reusable.of(attributes(model).components())


components_of = Kept(lambda model: detached(_components(model)), fitted_state)
"""Return what scoring and prediction use. Answers that are computed later, as for a source, see no later edit."""

components_in_place = Kept(_components, fitted_state)
"""The same for a call that answers at once. It reads the model's own arrays, so only one copy has to be in cache."""

point_estimate_of = Kept(lambda model: detached(Reusable.of(attributes(model).point_estimate())), fitted_state)
"""Return the mixture that ``weights_``, ``means_`` and ``precisions_cholesky_`` describe."""

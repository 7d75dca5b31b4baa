"""The dense matrices of a model that holds a compact form. They are made when first read.

Those of a low-rank model are kept with a checksum. While that holds, a matrix only shows the model. Once the user has
edited or assigned it, it has the effect that it has in any other model.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np

from ...core.covariance import Diagonal
from ...core.rows import float_type
from ...core.scatter import Array
from .casting import cast_matrices
from .low_rank import PARTS, has_parts, read_parts

MATRICES = ("covariances_", "precisions_", "precisions_cholesky_")

DIAGONALS = "__diagonals__"
"""Where an axis-aligned model keeps the diagonals of its `MATRICES`, each (K, d) or (K, 1)."""

KEPT = {name: f"__dense_{name}" for name in MATRICES}
"""The names under which a low-rank model keeps the dense matrices that have been read."""


class Dense(NamedTuple):
    """A dense attribute, its checksum when it was made, and that of the `PARTS` from which it was."""

    array: Array
    checksum: int
    source: int

    @property
    def is_edited(self) -> bool:
        """Whether the user has changed the array in place."""
        return _checksum(self.array) != self.checksum


def _checksum(*arrays: Any) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def is_edited(model: Any, name: str) -> bool:
    """Whether the user has assigned the dense attribute ``name``, or changed it in place."""
    kept = vars(model).get(KEPT[name])
    return name in vars(model) or (kept is not None and kept.is_edited)


def _from_parts(model: Any, name: str) -> Array:
    """Return the array that was read before, unless it is unedited and out of date. Then make a new one."""
    kept, source = vars(model).get(KEPT[name]), _checksum(*(vars(model)[part] for part in PARTS))
    if kept is None or (kept.source != source and not kept.is_edited):
        means = np.asarray(model.means_)
        array = cast_matrices(read_parts(model, *means.shape), float_type(means.dtype))[MATRICES.index(name)]
        kept = vars(model)[KEPT[name]] = Dense(array, _checksum(array), source)
    return kept.array


def without_dense(state: dict[str, Any]) -> dict[str, Any]:
    """Return the state of a model without the dense matrices that can be made again. Edited ones become attributes."""
    state = state.copy()
    for name, key in KEPT.items():
        if (dense := state.pop(key, None)) and dense.is_edited:
            state.setdefault(name, dense.array)
    return state


class DenseOnRead:
    """One of the `MATRICES`, made when first read. If made from diagonals, it is then an ordinary attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        if has_parts(model):
            return _from_parts(model, self.name)
        if DIAGONALS not in vars(model):
            raise AttributeError(f"{type(model).__name__!r} object has no attribute {self.name!r}")
        diagonals = vars(model)[DIAGONALS]
        dense = Diagonal.as_matrices(diagonals[self.name], *diagonals["shape"])
        return vars(model).setdefault(self.name, dense)

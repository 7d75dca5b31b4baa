"""The attributes of a low-rank model, and the dense matrices that are made from them on demand.

A dense matrix is kept with a checksum. While that holds, the matrix only shows the model. Once the user has edited or
assigned it, it has the effect that it has in any other model.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..core.covariance import SingularCovariance, Tied
from ..core.low_rank import LowRank
from ..core.mixture import Mixture
from ..core.stats import Array
from ..data.arrays import as_parameter
from ..models.covariance_models import positive_definite

PARTS = ("shared_covariance_", "scales_", "loadings_")

MATRICES = ("covariances_", "precisions_", "precisions_cholesky_")

KEPT = {name: f"__dense_{name}" for name in MATRICES}
"""The names under which a model keeps the dense matrices that have been read."""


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


def has_parts(model: Any) -> bool:
    """Whether a model has the attributes of the low-rank form."""
    return all(name in vars(model) for name in PARTS)


def is_edited(model: Any, name: str) -> bool:
    """Whether the user has assigned the dense attribute ``name``, or changed it in place."""
    kept = vars(model).get(KEPT[name])
    return name in vars(model) or (kept is not None and kept.is_edited)


def dense_attribute(model: Any, name: str, make: Callable[[], Array]) -> Array:
    """Return the array that was read before, unless it is unedited and out of date. Then ``make`` a new one."""
    kept, source = vars(model).get(KEPT[name]), _checksum(*(vars(model)[part] for part in PARTS))
    if kept is None or (kept.source != source and not kept.is_edited):
        kept = vars(model)[KEPT[name]] = Dense(array := make(), _checksum(array), source)
    return kept.array


def without_dense(state: dict[str, Any]) -> dict[str, Any]:
    """Return the state of a model without the dense matrices that can be made again. Edited ones become attributes."""
    state = state.copy()
    for name, key in KEPT.items():
        if (dense := state.pop(key, None)) and dense.is_edited:
            state.setdefault(name, dense.array)
    return state


def read_parts(model: Any, n_components: int, n_features: int) -> LowRank:
    """Return the covariances that the `PARTS` describe."""
    shared = as_parameter(model.shared_covariance_, "shared_covariance_", (n_features, n_features))
    volumes, loadings = (
        as_parameter(model.scales_, "scales_", (n_components,)),
        as_parameter(model.loadings_, "loadings_"),
    )
    if loadings.shape[:-1] != (n_components, n_features) or not loadings.size:
        raise ValueError(f"loadings_ must have shape ({n_components}, {n_features}, rank), got {loadings.shape}.")
    if not volumes.min() > 0:
        raise ValueError("scales_ must be positive.")
    return LowRank(
        positive_definite(Tied, shared[None], "shared_covariance_"), volumes, np.ascontiguousarray(loadings.mT)
    )


@np.errstate(over="ignore", invalid="ignore")
def parts_of(mixture: Mixture, dtype: np.dtype) -> dict[str, Array]:
    """Return the `PARTS` in ``dtype``. The shared matrix stays float64 if rounding would cost it a thin direction."""
    assert isinstance(mixture.covariance, LowRank)
    covariance = mixture.covariance.canonical(mixture.weights)
    shared = covariance.shared.values
    with suppress(SingularCovariance):
        rounded = Tied.factorised(shared.astype(dtype).astype(np.float64))
        if np.abs(rounded.scales / covariance.shared.scales - 1).max() < 1e-3:
            shared = shared.astype(dtype)
    loadings = covariance.loadings.mT.astype(dtype, order="C")
    return dict(zip(PARTS, (shared[0], covariance.volumes.astype(dtype), loadings), strict=True))

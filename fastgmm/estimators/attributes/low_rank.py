"""The attributes of a low-rank model."""

from contextlib import suppress
from typing import Any

import numpy as np

from ...core.covariance import SingularCovariance, Tied
from ...core.low_rank import LowRank
from ...core.mixture import Mixture
from ...core.stats import Array
from ...data.arrays import as_parameter
from ...models.covariance_models import positive_definite

PARTS = ("shared_covariance_", "scales_", "loadings_")


def has_parts(model: Any) -> bool:
    """Whether a model has the attributes of the low-rank form."""
    return all(name in vars(model) for name in PARTS)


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

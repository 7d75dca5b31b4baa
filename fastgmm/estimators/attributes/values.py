"""The values that the result of a fit gives to the attributes."""

from typing import Any

import numpy as np

from ...core.covariance import Covariance
from ...core.low_rank import LowRank
from ...core.mixture import Mixture
from ...fitting.settings import Result
from .casting import cast_matrices, cast_weights
from .dense import DIAGONALS, MATRICES
from .low_rank import parts_of


def _covariances(mixture: Mixture, public: type[Covariance], dtype: np.dtype) -> tuple[dict[str, Any], np.dtype]:
    """Return the attributes that hold the covariances, and their type, which may be wider than ``dtype``."""
    if isinstance(covariance := mixture.covariance, LowRank):
        return parts_of(mixture, dtype), dtype
    shape, arrays = mixture.means.shape, cast_matrices(covariance, dtype)
    matrices = dict(zip(MATRICES, arrays, strict=True))
    if public.scatter.matrices and not covariance.scatter.matrices:
        return {DIAGONALS: {"form": covariance.name, "shape": shape, **matrices}}, arrays[0].dtype
    if arrays[0].shape != (public_shape := public.public_shape(*shape)):
        matrices = {name: array.reshape(public_shape) for name, array in matrices.items()}
    return matrices, arrays[0].dtype


def values_of(result: Result, public: type[Covariance], dtype: np.dtype) -> dict[str, Any]:
    """Return the attributes of either estimator in ``dtype``, with covariances that show in the form ``public``."""
    mixture = result.mixture
    values, dtype = _covariances(mixture, public, dtype)
    if mixture.noise:
        values |= {"noise_weight_": float(mixture.noise.weight), "noise_bounds_": mixture.noise.bounds.copy()}
    if result.classes is not None:
        values["classes_"] = result.classes
    return values | {
        "weights_": cast_weights(mixture.weights, dtype),
        "means_": mixture.means.astype(dtype),
        "reg_covar_": result.ridge,
        "converged_": result.converged,
        "n_iter_": len(result.bounds),
        "lower_bound_": result.bound,
        "lower_bounds_": result.bounds,
        "n_features_in_": mixture.means.shape[1],
        "n_samples_seen_": float(result.weight),
        "n_batches_": result.n_batches,
    }

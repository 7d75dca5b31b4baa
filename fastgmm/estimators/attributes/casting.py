"""Round fitted parameters to the type of the data, and keep them valid."""

import numpy as np

from ...core.arithmetic import all_finite, lowest
from ...core.covariance import Covariance
from ...core.rows import DOUBLE, SINGLE
from ...core.scatter import Array

TINY = {dtype: np.finfo(dtype).tiny for dtype in (SINGLE, DOUBLE)}


def cast_weights(weights: Array, dtype: np.dtype) -> Array:
    """Keep positive weights positive, and fit for ``multinomial``, which refuses partial sums above 1."""
    cast = weights.astype(dtype)
    if dtype == SINGLE and cast[:-1].sum(dtype=np.float64) > 1:
        cast = np.where(cast > weights, np.nextafter(cast, 0), cast)
    return cast if lowest(cast) >= TINY[dtype] else np.where(weights > 0, np.maximum(cast, TINY[dtype]), 0)


def _keep_definite(covariances: Array) -> None:
    """Raise diagonals in place by a few roundings, if the cast to float32 has cost a matrix its ridge."""
    d = covariances.shape[-1]
    try:
        np.linalg.cholesky(covariances.astype(np.float64) * (1 - 1e-12 * np.eye(d)))
    except np.linalg.LinAlgError:
        covariances[..., np.arange(d), np.arange(d)] *= 1 + d * np.finfo(np.float32).eps


@np.errstate(over="ignore")
def cast_matrices(covariance: Covariance, dtype: np.dtype) -> list[Array]:
    """Return covariances, precisions and their factors in ``dtype``, or in float64 if float32 cannot hold them."""
    values, factors = covariance.values.astype(dtype, "C"), covariance.factors.astype(dtype, "C")
    precisions = covariance.precisions().astype(dtype, "C", copy=False)
    if not all_finite(values):
        advice = "Pass float64 data, or rescale" if dtype == SINGLE else "Rescale"
        raise ValueError(f"A variance is too large for {dtype}. {advice} the columns.")
    if not all_finite(precisions):
        if dtype == SINGLE:
            return cast_matrices(covariance, DOUBLE)
        raise ValueError("A variance is too small for float64. Rescale the columns.")
    if dtype == SINGLE and covariance.scatter.matrices:
        _keep_definite(values)
    return [values, precisions, factors]

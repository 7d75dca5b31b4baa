"""Round fitted parameters to the type of the data, and keep them valid."""

import numpy as np

from ..core.covariance import Covariance
from ..core.rows import DOUBLE, SINGLE
from ..core.scatter import Array


def cast_weights(weights: Array, dtype: np.dtype) -> Array:
    """Keep positive weights positive, and fit for ``multinomial``, which refuses partial sums above 1."""
    cast = weights.astype(dtype)
    if cast[:-1].sum(dtype=np.float64) > 1:
        cast = np.where(cast > weights, np.nextafter(cast, 0), cast)
    return np.where(weights > 0, np.maximum(cast, np.finfo(dtype).tiny), 0)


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
    exact = covariance.values, covariance.precisions(), covariance.factors
    values, precisions, factors = (np.array(array, dtype, order="C") for array in exact)
    if not np.isfinite(values).all():
        advice = "Pass float64 data, or rescale" if dtype == SINGLE else "Rescale"
        raise ValueError(f"A variance is too large for {dtype}. {advice} the columns.")
    if not np.isfinite(precisions).all():
        if dtype == SINGLE:
            return cast_matrices(covariance, DOUBLE)
        raise ValueError("A variance is too small for float64. Rescale the columns.")
    if dtype == SINGLE and covariance.scatter.matrices:
        _keep_definite(values)
    return [values, precisions, factors]

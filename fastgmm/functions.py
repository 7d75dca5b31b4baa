"""Statistics from known assignments, and densities from known parameters. Neither needs scikit-learn."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .core.backend import Work, get_backend
from .core.device import device_name
from .core.mixture import Components
from .core.scatter import SCATTERS
from .core.stats import Array, ClusterStats
from .data.arrays import as_parameter
from .data.dataset import Reading
from .data.frames import column_names
from .data.loaded import LoadedData
from .data.sources import open_data
from .data.statistics import labelled_stats, weighted_stats
from .models.covariance_models import MODELS


def read_means(means: Any) -> Array:
    """Validate a caller's means as (K, d). Shape (K,) stands for scalar data."""
    array = as_parameter(means, "means")
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"means must have shape (n_components, n_features), got {array.shape}.")
    return array.reshape(len(array), -1)


def cluster_stats(
    X: Any,
    labels: Any = None,
    sample_weight: Any = None,
    scatter: Literal["full", "diag"] = "full",
    *,
    resp: Any = None,
    n_jobs: int | None = None,
    backend: str = "numba",
    device: Any = None,
) -> ClusterStats:
    """Count, sum and scatter the rows of each cluster, in one pass.

    Parameters
    ----------
    X : array-like of shape (n, d) or (n,), or a source
        The rows. A function's blocks may be dicts, ``{"X": ..., "labels": ..., "sample_weight": ...}``.
    labels : array-like of shape (n,), optional
        Integers or strings. Rows labelled None or NaN are left out; -1 is an ordinary class.
    sample_weight : array-like of shape (n,), optional
        Frequencies: a weight of 2 is a repeated row.
    scatter : {"full", "diag"}
        Whether to take whole scatter matrices or only their diagonals.
    resp : array-like of shape (n, K), optional
        Non-negative responsibilities, in place of ``labels``. The classes are then 0 to K - 1. Like labels and
        weights, they may come with a function's blocks, or be the name of a column of vectors.
    n_jobs : int, optional
        Threads. The result does not depend on it.
    backend, device : str, optional
        Where the pass is made, as for `GaussianMixture`.

    Returns
    -------
    ClusterStats
        In float64, whatever the type of ``X``. Results for different rows merge with ``+``.

    Examples
    --------
    >>> fastgmm.cluster_stats(X, species).counts
    array([50., 50., 50.])
    """
    if scatter not in ("full", "diag"):
        raise ValueError(f'scatter must be "full" or "diag", got {scatter!r}.')
    reading = Reading(n_jobs, scalars=True, backend=backend, device=device_name(device))
    data = open_data(X, reading, sample_weight, labels, resp=resp)
    engine, form = get_backend(backend, reading.device or data.device), SCATTERS[scatter]
    if data.has_labels == ("resp" in data.schema.row_columns):
        raise ValueError("Give either labels or resp, and not both.")
    stats = labelled_stats(data, engine, form) if data.has_labels else weighted_stats(data, engine, form)
    return replace(stats, columns=tuple(data.columns)) if data.columns else stats


def log_density(
    X: Any,
    means: Any,
    covariances: Any,
    covariance_type: str = "full",
    *,
    n_jobs: int | None = None,
    backend: str = "numba",
    device: Any = None,
) -> Any:
    """Evaluate the log-density of each row under each Gaussian.

    Parameters
    ----------
    X : array-like of shape (n, d), or a source
        The rows. Shape (n,) is accepted when d is 1.
    means : array-like of shape (K, d)
    covariances : array-like
        Shaped as ``covariances_`` is for the ``covariance_type``: (K, d, d), (d, d), (K, d) or (K,).
    covariance_type : str
        "full", "tied", "diag", "spherical", or a three-letter name.
    n_jobs : int, optional
        Threads. The result does not depend on it.
    backend, device : str, optional
        Where the pass is made, as for `GaussianMixture`.

    Returns
    -------
    ndarray of shape (n, K)
        float32 if ``X`` is, else float64. For a Dask collection, a lazy Dask array.

    Examples
    --------
    >>> fastgmm.log_density(X, model.means_, model.covariances_).shape
    (150, 3)
    """
    names, means = column_names(means), read_means(means)
    K, d = means.shape
    if not isinstance(covariance_type, str) or covariance_type not in MODELS:
        raise ValueError(f"covariance_type must be one of {', '.join(MODELS)}; got {covariance_type!r}.")
    covariance = MODELS[covariance_type].read(covariances, K, d, "covariances", names)
    data = open_data(X, reading := Reading(n_jobs, scalars=d == 1, backend=backend, device=device_name(device)))
    engine = get_backend(backend, reading.device or data.device)
    if data.n_features != d:
        raise ValueError(f"X has {data.n_features} features, but the means have {d} features.")
    if names and data.columns and names != data.columns:  # the covariances might follow either order
        raise ValueError(f"means has the columns {names}, but those of X are {data.columns}. Put them in one order.")
    components, dtype = Components(np.zeros(K), means, covariance.implied), data.dtype
    rows = LoadedData(data, engine, Work(K, covariance.scatter, n_passes=0.5))  # no moments are taken
    return rows.map(lambda chunk: chunk.evaluate(components, "joint", dtype), (K,), dtype)

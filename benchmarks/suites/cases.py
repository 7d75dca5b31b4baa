"""The table of cases that every benchmark draws on: scikit-learn's bundled photos and seeded overlapping clusters."""

import math
import os
import warnings
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.datasets import load_sample_images
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

Array = NDArray[Any]

SCALE = "FASTGMM_BENCH_SCALE"
RIDGE = 1e-3
COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
DTYPES = ["float64", "float32"]


def scale() -> float:
    """Return the factor on every case's number of rows."""
    return float(os.environ.get(SCALE, 1))


def clusters(n: int, d: int, K: int) -> Array:
    """Draw from ``2 K`` unequal, correlated Gaussians that overlap, so that no fit of ``K`` is exact or quick."""
    rng = np.random.default_rng(0)
    parts = []
    for count in rng.multinomial(n, rng.dirichlet(np.full(2 * K, 5))):
        shape = np.diag(rng.uniform(0.6, 1.4, d)) + rng.normal(0, 0.3 / d**0.5, (d, d))
        parts.append(rng.normal(0, 4 / d**0.5, d) + rng.standard_normal((count, d)) @ shape)
    return 8 * np.concatenate(parts).take(rng.permutation(n), axis=0)


def windows(n: int, side: int, grey: bool) -> Array:
    """Return ``n`` evenly spaced squares of the photos, one to a row."""
    photos = np.stack(load_sample_images().images)
    squares = sliding_window_view(photos.mean(3) if grey else photos, (side, side), axis=(1, 2))
    grid = squares.shape[:3]
    return squares[np.unravel_index(np.linspace(0, np.prod(grid) - 1, n).astype(int), grid)].reshape(n, -1)


def photo(n: int) -> Array:
    """Return ``n`` pixels of a photo that is enlarged to that size, with a camera's noise so that colours vary."""
    image = load_sample_images().images[0]
    side = math.isqrt(n) + 1
    rows, columns = (np.arange(side) * size // side for size in image.shape[:2])
    pixels = image[rows][:, columns].reshape(-1, 3)[:n]
    return (pixels + 2 * np.random.default_rng(0).standard_normal((n, 3), np.float32)).round().clip(0, 255)


@dataclass(frozen=True)
class Case:
    """``n`` rows of ``d`` columns, and the model to fit to them."""

    n: int
    d: int
    K: int
    covariance_type: str = "full"
    dtype: str = "float64"
    order: Literal["C", "F"] = "C"
    source: Literal["clusters", "rounded", "pixels", "photo", "patches"] = "clusters"

    def __str__(self) -> str:
        layout = ", Fortran order" * (self.order == "F")
        return f"{self.rows:,} x {self.d}, K={self.K}, {self.covariance_type}, {self.dtype}{layout}"

    @property
    def rows(self) -> int:
        """``n`` at the present `scale`, though never too few to fit."""
        return max(round(self.n * scale()), min(self.n, 200 + 2 * (self.K + self.d)))

    @property
    def model(self) -> dict[str, Any]:
        """The estimator's parameters."""
        return {"n_components": self.K, "covariance_type": self.covariance_type}

    def but(self, **changes: Any) -> "Case":
        """Return a variation."""
        return replace(self, **changes)

    def data(self) -> Array:
        """Return the rows, which are shared between calls."""
        return _data(self, self.rows)

    def labels(self) -> Array:
        """Return a class for each row, in no order."""
        return np.random.default_rng(0).integers(self.K, size=self.rows)

    def start(self) -> dict[str, Any]:
        """Return `given_start` for this case."""
        return dict(_start(self, self.rows))


@lru_cache(maxsize=2)
def _data(case: Case, n: int) -> Array:
    if case.source == "clusters":
        X = clusters(n, case.d, case.K)
    elif case.source == "rounded":
        X = clusters(n, case.d, case.K).round()
    elif case.source == "photo":
        X = photo(n)
    else:
        X = windows(n, 1, grey=False) if case.source == "pixels" else windows(n, round(case.d**0.5), grey=True)
    return np.asarray(X, case.dtype, order=case.order)


@lru_cache(maxsize=64)
def _start(case: Case, n: int) -> dict[str, Any]:
    return given_start(case.data(), **case.model)


def given_start(X: Array, n_components: int, covariance_type: str) -> dict[str, Any]:
    """Return estimator parameters for EM that never stops early, from a start that owes nothing to fastgmm."""
    params = {"n_components": n_components, "covariance_type": covariance_type, "reg_covar": RIDGE, "tol": 0}
    wanted = n_components * max(40, 10 * X.shape[1] * (covariance_type == "full"))
    sample = X[:: max(1, len(X) // max(wanted, 2000))].astype(float)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        seed = GaussianMixture(max_iter=2, random_state=0, **params).fit(sample)
    dtype = np.float32 if X.dtype == np.float32 else np.float64  # a float64 start would widen a float32 baseline
    start = {f"{name}_init": getattr(seed, f"{name}_").astype(dtype) for name in ("weights", "means", "precisions")}
    return params | start | {"init_params": "random_from_data", "random_state": 0}


WORKLOADS = {
    "column": Case(327_000, 1, 10),
    "pixels": Case(546_560, 3, 16, source="pixels"),
    "cells": Case(83_000, 7, 20),
    "speech": Case(125_000, 13, 32),
    "speech-tied": Case(125_000, 13, 32, "tied"),
    "speech-spherical": Case(125_000, 13, 64, "spherical"),
    "speaker-model": Case(125_000, 39, 256, "diag", "float32"),
    "patches": Case(64_000, 64, 32, source="patches"),
}
"""Named for the jobs whose shapes they have. Only pixels and patches are real data."""

REPEATED = {
    "rounded": Case(327_000, 1, 10, source="rounded"),
    "photo": Case(12_000_000, 3, 16, dtype="uint8", source="photo"),
    "no-repeats": Case(327_000, 1, 10),
}
"""Data whose equal rows can be merged, and data on which looking for them must cost next to nothing."""

SKLEARN_SETTINGS = {"tol": 1e-3, "init_params": "kmeans", "reg_covar": 1e-6}
"""With these, fastgmm fits scikit-learn's model."""

TYPICAL = Case(100_000, 8, 16)
"""The case whose sizes and types the sweeps vary."""

SMALL = Case(300, 10, 5)

"""The table of cases that every benchmark draws on."""

import os
import warnings
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from .data import SOURCES, Array, Labelled

SCALE = "FASTGMM_BENCH_SCALE"
COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
DTYPES = ["float64", "float32"]

SKLEARN_SETTINGS = {"tol": 1e-3, "init_params": "kmeans", "reg_covar": 1e-6}
"""With these, fastgmm fits scikit-learn's model."""


def scaled(count: int, least: int = 1) -> int:
    """Return a number of rows or repeats at the present scale, but not fewer than ``least``."""
    return max(round(count * float(os.environ.get(SCALE, 1))), min(count, least))


def is_trial() -> bool:
    """Whether the scale is so small that a run only shows that the code works. Models then shrink too."""
    return scaled(100, least=0) == 0


@dataclass(frozen=True)
class Case:
    """``n`` rows of ``d`` columns from one of the `SOURCES`, and the model to fit to them."""

    n: int
    d: int
    K: int
    covariance_type: str = "full"
    dtype: str = "float64"
    order: Literal["C", "F"] = "C"
    source: str = "clusters"

    def __post_init__(self) -> None:
        if is_trial():
            object.__setattr__(self, "d", min(self.d, 16))
            object.__setattr__(self, "K", min(self.K, 4))

    def __str__(self) -> str:
        extras = f", {self.dtype}" * (self.dtype != "float64") + ", Fortran order" * (self.order == "F")
        return f"{self.rows:,} x {self.d}, K={self.K}, {self.covariance_type}{extras}"

    @property
    def rows(self) -> int:
        """``n`` at the present scale, though never too few to fit."""
        return scaled(self.n, least=200 + 2 * (self.K + self.d))

    @property
    def model(self) -> dict[str, Any]:
        """The estimator's parameters."""
        return {"n_components": self.K, "covariance_type": self.covariance_type}

    @property
    def is_rounded(self) -> bool:
        """Whether the values are whole numbers."""
        return self.source in ("photos", "large photo", "digits")

    @property
    def peer_ridge(self) -> float:
        """Another library's ``reg_covar``. On whole numbers it is the rounding's variance, which stops a collapse."""
        return 1 / 12 if self.is_rounded else SKLEARN_SETTINGS["reg_covar"]

    def but(self, **changes: Any) -> "Case":
        """Return a variation."""
        return replace(self, **changes)

    def data(self) -> Array:
        """Return the rows, which are shared between calls."""
        return _data(self, self.rows)[0]

    def groups(self) -> Array | None:
        """Return the known group of each row, if there are any."""
        return _data(self, self.rows)[1]

    def unrounded(self) -> Array:
        """Return the rows to score, with any rounding spread back, so that collapsing onto it gains nothing."""
        X = self.data().astype(float)
        return X + np.random.default_rng(0).uniform(-0.5, 0.5, X.shape) if self.is_rounded else X

    def start(self) -> dict[str, Any]:
        """Return estimator parameters for plain EM that never stops early, from a start that scikit-learn makes."""
        return dict(_start(self, self.rows))


@lru_cache(maxsize=2)
def _data(case: Case, n: int) -> Labelled:
    X, groups = SOURCES[case.source](n, case.d, case.K)
    return np.asarray(X, case.dtype, order=case.order), groups


@lru_cache(maxsize=64)
def _start(case: Case, n: int) -> dict[str, Any]:
    X, params = case.data(), case.model | {"reg_covar": 1e-3, "tol": 0, "random_state": 0}
    wanted = case.K * max(40, 10 * case.d * (case.covariance_type == "full"))
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        seed = GaussianMixture(max_iter=2, **params).fit(X[:: max(1, n // max(wanted, 2000))].astype(float))
    dtype = np.float32 if X.dtype == np.float32 else np.float64  # a float64 start would widen a float32 baseline
    start = {f"{name}_init": getattr(seed, f"{name}_").astype(dtype) for name in ("weights", "means", "precisions")}
    return params | start | {"init_params": "random_from_data"}


WORKLOADS = {
    "column": Case(327_000, 1, 10, source="photos"),
    "pixels": Case(150_000, 3, 16, source="photos"),
    "textures": Case(83_000, 8, 20, source="textures"),
    "spectra": Case(21_025, 13, 32, source="spectra"),
    "descriptors-tied": Case(60_000, 13, 32, "tied", source="descriptors"),
    "descriptors-spherical": Case(60_000, 13, 64, "spherical", source="descriptors"),
    "codebook": Case(40_000, 39, 256, "diag", "float32", source="descriptors"),
    "patches": Case(16_000, 64, 16, source="photos"),
    "large-codebook": Case(32_000, 39, 512, "diag", "float32", source="descriptors"),
    "embeddings": Case(12_000, 256, 100, "diag", "float32", source="embeddings"),
}
"""Whole fits of real data."""

TYPICAL = Case(100_000, 8, 16)
SMALL = Case(300, 10, 5)
PHOTO = Case(12_000_000, 3, 16, dtype="uint8", source="large photo")
WIDE = Case(12_000, 256, 16, source="photos")
TOPICS = Case(8000, 256, 32, dtype="float32", source="topics")
CATALOGUE = Case(20_000, 5, 16)
RESAMPLED = Case(200, 3, 3, source="apart")
BLOCK = Case(1_000_000, 8, 16, dtype="float32", source="unequal")

EDGES = {
    **{f"{kind}-{dtype}": Case(30_000, 12, 8, kind, dtype) for kind in COVARIANCE_TYPES for dtype in DTYPES},
    **{f"n={n}": Case(n, 2, 2) for n in (100, 1000, 1_000_000)},
    **{f"d={d}": Case(n, d, 4) for n, d in [(100_000, 1), (20_000, 17), (10_000, 65), (5000, 200)]},
    **{f"K={K}": Case(n, 8, K) for n, K in [(100_000, 1), (10_000, 128), (4000, 512)]},
    **{f"d=512-{kind}": Case(4000, 512, 2, kind, "float32") for kind in ("full", "spherical")},
    "fortran": Case(20_000, 100, 8, "diag", order="F"),
    "uint8": Case(10_000, 64, 8, "diag", "uint8", source="photos"),
}
"""The edges of size, type and layout, where a slow route could hide."""

TABLES = {
    "iris": Case(150, 4, 3, source="iris"),
    "wine": Case(178, 13, 3, source="wine"),
    "wine, diagonal": Case(178, 13, 3, "diag", source="wine"),
    "breast cancer": Case(569, 30, 2, source="cancer"),
    "breast cancer, tied": Case(569, 30, 2, "tied", source="cancer"),
    "digits": Case(1797, 48, 10, source="digits"),
    "digits, tied": Case(1797, 48, 10, "tied", source="digits"),
    "photo pixels": Case(15_000, 3, 16, source="photos"),
    "parallel cigars": Case(1500, 2, 3, source="cigars"),
    "small groups among large": Case(15_000, 5, 20, source="unequal"),
    "groups far apart": Case(300, 2, 3, source="apart"),
    "few rows": Case(90, 4, 3, source="overlapping"),
    "one group": Case(300, 4, 4, source="one group"),
    "heavy tails": Case(1500, 4, 2, source="heavy tails"),
}
"""Data on which the answer matters more than the time. The first eight are real."""

SELECTIONS = [
    Case(50, 2, 2, source="overlapping"),
    TABLES["iris"],
    TABLES["wine"].but(d=8),
    Case(300, 1, 2),
    TABLES["breast cancer"].but(n=250, d=4),
    Case(1000, 3, 2),
]
"""Small tables from which to choose a model."""

"""The calls to measure, made so that a commit that lacks a feature skips its benchmarks."""

import warnings
from collections.abc import Callable
from copy import copy
from functools import partial
from importlib import import_module
from inspect import signature
from typing import Any

import numpy as np

from .cases import (
    CATALOGUE,
    PHOTO,
    RESAMPLED,
    SKLEARN_SETTINGS,
    TABLES,
    TYPICAL,
    WIDE,
    WORKLOADS,
    Case,
    is_trial,
    scaled,
)
from .data import SOURCES, Array

Call = Callable[[], Any]


def require(present: bool, feature: str) -> None:
    """Make asv and the regression check skip a benchmark on a commit from before its feature."""
    if not present:
        raise NotImplementedError(f"This commit has no {feature}.")


def api(name: str) -> Any:
    """Return ``fastgmm.<name>``."""
    warnings.simplefilter("ignore", UserWarning)  # benchmarks cut their fits short
    package = import_module("fastgmm")
    require(name in getattr(package, "__all__", ()), name)
    return getattr(package, name)


def estimator(name: str = "GaussianMixture", **params: Any) -> Any:
    """Return a seeded estimator on one thread. Unless it is given a ``tol``, it must have the default search."""
    known = signature(api(name)).parameters
    require(params.keys() <= known.keys(), " or ".join(params.keys() - known.keys()))
    require("tol" in params or known["tol"].default == "auto", "search")
    return api(name)(**{"random_state": 0, "n_jobs": 1} | params)


def stepper(case: Case, **params: Any) -> Any:
    """Return a fitted model whose next ``fit`` is one iteration of plain EM."""
    return estimator(max_iter=1, warm_start=True, **case.start() | params).fit(case.data())


def iteration(case: Case, X: Array | None = None, **params: Any) -> Call:
    """One iteration, of a copy so that every call does the same work."""
    model, X = stepper(case, **params), case.data() if X is None else X
    return lambda: copy(model).fit(X)


def own_iteration(case: Case, **params: Any) -> Call:
    """One iteration of a model that scikit-learn cannot start."""
    plain = {"tol": 0, "init_params": "kmeans", "max_iter": 1, "warm_start": True}
    model = estimator(**case.model | plain | params).fit(X := case.data())
    return lambda: copy(model).fit(X)


def error_matrices(case: Case) -> Array:
    """Return a full covariance of measurement errors for each row."""
    roots = np.random.default_rng(0).normal(size=(case.rows, case.d, case.d))
    return roots @ roots.mT / case.d


def deconvolution(case: Case) -> Call:
    """One step of extreme deconvolution from the case's start, with the check of every error matrix."""
    model = estimator(**case.start() | {"max_iter": 1, "reg_covar": 0})
    require("error_covariance" in signature(model.fit).parameters, "error_covariance")
    return partial(model.fit, case.data(), error_covariance=error_matrices(case))


def stock_fit(case: Case, method: str = "fit", name: str = "GaussianMixture", **params: Any) -> Call:
    """A fit of scikit-learn's model."""
    return partial(getattr(estimator(name, **case.model | SKLEARN_SETTINGS | params), method), case.data())


def query(case: Case, method: str, X: Array | None = None, **options: Any) -> Call:
    """A method of a fitted model."""
    require(hasattr(api("GaussianMixture"), method), method)
    return partial(getattr(stepper(case), method), case.data() if X is None else X, **options)


def served(case: Case, **params: Any) -> Any:
    """Return a model to score requests with. How well it fits does not matter."""
    return estimator(**case.model | {"init_params": "kmeans", "tol": 0, "max_iter": 1} | params).fit(case.data())


def with_missing(case: Case, share: float, columns: int) -> Array:
    """Return the rows with a ``share`` of the values in the first ``columns`` missing."""
    X = case.data().copy()
    X[:, :columns][np.random.default_rng(0).random((len(X), columns)) < share] = np.nan
    return X


def cluster_stats(case: Case, soft: bool = False, n_jobs: int | None = 1) -> partial[Any]:
    """Statistics from known labels or responsibilities."""
    rng = np.random.default_rng(0)
    if soft:
        return partial(api("cluster_stats"), case.data(), resp=rng.dirichlet(np.ones(case.K), case.rows), n_jobs=n_jobs)
    return partial(api("cluster_stats"), case.data(), labels=rng.integers(case.K, size=case.rows), n_jobs=n_jobs)


def recordings(case: Case) -> Call:
    """Statistics for each of 3,000 recordings."""
    return query(case, "statistics", groups=np.arange(case.rows) * scaled(3000) // case.rows)


def later_passes(case: Case, **params: Any) -> Call:
    """Up to 20 passes of the default fit after its start, which may skip unlikely components."""
    X = case.data()
    model = estimator(means_init=X[: case.K], max_iter=1, warm_start=True, **case.model | params).fit(X)
    return lambda: copy(model).set_params(max_iter=20).fit(X)


def small_groups(count: int) -> tuple[Array, Array]:
    """Return the rows of ``count`` groups of 50 to 300 rows, and the group of each."""
    sizes = np.random.default_rng(0).integers(50, 301, scaled(count, least=2))
    X, _ = SOURCES["overlapping"](sizes.sum(), 2, 2)
    return X, np.repeat(np.arange(len(sizes)), sizes)


def fit_groups(count: int) -> Call:
    """Two components for each of the `small_groups`."""
    return partial(api("fit_groups"), estimator(n_components=2), *small_groups(count), n_jobs=1)


def bootstrap(count: int) -> Call:
    """Standard errors from ``count`` resamples."""
    model = estimator(**RESAMPLED.model).fit(X := RESAMPLED.data())
    return partial(api("bootstrap"), model, X, scaled(count, least=5), random_state=0, n_jobs=1)


def most_components() -> int:
    """Return the most that a selection tries: 9, as in mclust, except in a trial."""
    return 2 if is_trial() else 9


def select(case: Case) -> Call:
    """A choice among 14 covariance models and up to 9 components."""
    estimator()  # an older select has no search
    return partial(api("select"), case.data(), range(1, 1 + most_components()), random_state=0, n_jobs=1)


def likelihood_ratio(count: int) -> Call:
    """A test of one component against two."""
    test = api("likelihood_ratio_test")
    return partial(test, RESAMPLED.data(), 1, n_resamples=scaled(count, least=2), random_state=0, n_jobs=1)


def impute(case: Case) -> Call:
    """Filling scattered missing values."""
    require(hasattr(api("GaussianMixture"), "predict_top"), "impute that takes less than minutes")
    return query(case, "impute", with_missing(case, 0.1, case.d))


CODEBOOK = WORKLOADS["codebook"]

FEATURES: dict[str, Callable[[], Call]] = {
    "k-means, narrow": lambda: stock_fit(WORKLOADS["textures"], max_iter=0),
    "k-means, large K": lambda: stock_fit(CODEBOOK, max_iter=0),
    "k-means, wide": lambda: stock_fit(WORKLOADS["embeddings"], max_iter=0),
    "k-means++": lambda: stock_fit(WORKLOADS["pixels"], max_iter=0, init_params="k-means++"),
    "skipped components": lambda: later_passes(CODEBOOK),
    "repeated rows": lambda: stock_fit(PHOTO.but(n=3_000_000), "fit_predict", max_iter=10),
    "no repeated rows": lambda: stock_fit(WORKLOADS["column"].but(source="clusters"), "fit_predict", max_iter=10),
    "Bayesian column": lambda: stock_fit(WORKLOADS["column"], name="BayesianGaussianMixture", max_iter=10),
    "Bayesian textures": lambda: stock_fit(WORKLOADS["textures"], name="BayesianGaussianMixture", max_iter=10),
    "missing values": lambda: iteration(TYPICAL, with_missing(TYPICAL, 0.01, 3), missing="marginalize"),
    "impute": lambda: impute(TYPICAL.but(n=5000, d=100, K=8)),
    "shrinkage": lambda: iteration(WIDE.but(d=64), shrinkage="auto"),
    "low rank": lambda: own_iteration(WIDE, covariance_type="lowrank", rank=WIDE.d // 16),
    "noise": lambda: own_iteration(TYPICAL, noise=True),
    "measurement errors": lambda: deconvolution(CATALOGUE),
    "statistics by group": lambda: recordings(CODEBOOK),
    "adapt": lambda: query(CODEBOOK, "adapt"),
    "predict_top": lambda: query(CODEBOOK, "predict_top", k=4),
    "select": lambda: select(TABLES["iris"]),
    "fit_groups": lambda: fit_groups(80),
    "bootstrap": lambda: bootstrap(500),
    "likelihood_ratio_test": lambda: likelihood_ratio(20),
    "cluster_stats, soft": lambda: cluster_stats(TYPICAL, soft=True),
    "cluster_stats, narrow": lambda: cluster_stats(TYPICAL.but(n=2_000_000, d=3)),
    "cluster_stats, float32": lambda: cluster_stats(TYPICAL.but(n=400_000, d=16, dtype="float32")),
    "cluster_stats, wide": lambda: cluster_stats(TYPICAL.but(d=64)),
}
"""One line here gives a feature its history and its regression check."""

SERVED = {
    "narrow": (TYPICAL.but(n=5000), {}),
    "diag": (CODEBOOK.but(n=20_000), {}),
    "wide": (WIDE, {}),
    "low rank": (WIDE, {"covariance_type": "lowrank"}),
}
"""The models whose latency is measured."""

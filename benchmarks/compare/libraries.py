"""Each library's whole fit behind one interface, at its best settings and with scikit-learn's stopping rule."""

import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from sklearn.cluster import KMeans

from ..suites.cases import COVARIANCE_TYPES, SKLEARN_SETTINGS, Case
from ..suites.data import Array

TOL = SKLEARN_SETTINGS["tol"]


class Fitted(NamedTuple):
    """A mixture in scikit-learn's shapes, and the iterations that it took if the library says."""

    weights: Array
    means: Array
    covariances: Array
    n_iter: int = 0


def _default(X: Array, case: Case, seed: int, module: str = "fastgmm", **params: Any) -> Fitted:
    model = import_module(module).GaussianMixture(random_state=seed, **case.model, **params).fit(X)
    return Fitted(model.weights_, model.means_, model.covariances_, model.n_iter_)


def _stock(X: Array, case: Case, seed: int, module: str = "sklearn.mixture", max_iter: int = 100) -> Fitted:
    return _default(X, case, seed, module, max_iter=max_iter, **SKLEARN_SETTINGS | {"reg_covar": case.peer_ridge})


def _onedal(X: Array, case: Case, seed: int, max_iter: int = 100) -> Fitted:
    import daal4py

    daal4py.daalinit(cpu_count())
    X, full = X.astype(float, copy=False), case.covariance_type == "full"  # in float32 it fails on wide rows
    # Its own start for EM usually ends lower, so it gets one from its k-means.
    seeding = daal4py.kmeans_init(case.K, method="plusPlusDense", engine=daal4py.engines_mt19937(seed=seed))
    found = daal4py.kmeans(case.K, 20, assignFlag=True).compute(X, seeding.compute(X).centroids)
    labels = found.assignments[:, 0]
    variances = (X - found.centroids[labels]).var(0)
    weights, covariance = (
        np.bincount(labels, minlength=case.K) / len(X),
        np.diag(variances) if full else variances[None],
    )
    options = {"maxIterations": max_iter, "accuracyThreshold": TOL * len(X)}
    options["regularizationFactor"] = max(case.peer_ridge, 1e-3)
    em = daal4py.em_gmm(case.K, covarianceStorage="full" if full else "diagonal", **options)
    result = em.compute(X, weights[None], found.centroids, [covariance.copy() for _ in range(case.K)])
    return Fitted(result.weights[0], result.means, np.array([c if full else c[0] for c in result.covariances]))


def _pomegranate(X: Array, case: Case, seed: int, max_iter: int = 100) -> Fitted:
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    weights, *start = map(torch.from_numpy, _stock(X, case, seed, max_iter=0)[:3])  # its own start often fails
    normals = [Normal(*pair, case.covariance_type, check_data=False) for pair in zip(*start, strict=True)]
    model = GeneralMixtureModel(normals, weights, max_iter=max_iter, tol=TOL * len(X), check_data=False)
    with torch.no_grad():
        model.fit(torch.from_numpy(X))
    means, covariances = (np.array([getattr(d, name) for d in model.distributions]) for name in ("means", "covs"))
    return Fitted(model.priors.numpy(), means, covariances)


def _torchgmm(X: Array, case: Case, seed: int, max_iter: int = 100) -> Fitted:
    import torch
    from torchgmm.bayes.gmm import GaussianMixture

    logging.disable(logging.WARNING)
    X, kind = X.astype(np.float32, copy=False), case.covariance_type
    means = torch.from_numpy(KMeans(case.K, n_init=1, random_state=seed).fit(X).cluster_centers_)  # its own is slower
    trainer = {"accelerator": "cpu", "enable_progress_bar": False, "max_epochs": max_iter}
    options = {"covariance_type": kind, "covariance_regularization": case.peer_ridge, "trainer_params": trainer}
    model = GaussianMixture(case.K, init_means=means, **options).fit(torch.from_numpy(X)).model_
    factors = model.precisions_cholesky.numpy().astype(float)
    covariances = np.linalg.inv(factors @ factors.swapaxes(-1, -2)) if kind in ("full", "tied") else factors**-2
    return Fitted(model.component_probs.numpy(), model.means.numpy(), covariances)


class Library(NamedTuple):
    """How to run a library, what to import and install for it, and the covariance types that it offers."""

    fit: Callable[..., Fitted]
    module: str
    package: str = ""
    covariance_types: list[str] = COVARIANCE_TYPES


BASELINE, OURS, SAME_MODEL = "scikit-learn", "fastgmm", "fastgmm, same model"

LIBRARIES = {
    BASELINE: Library(_stock, "sklearn"),
    OURS: Library(_default, "fastgmm"),
    SAME_MODEL: Library(partial(_stock, module="fastgmm"), "fastgmm"),
    "oneDAL": Library(_onedal, "daal4py", "scikit-learn-intelex", ["full", "diag"]),
    "pomegranate": Library(_pomegranate, "pomegranate", "pomegranate", ["full", "diag"]),
    "torchgmm": Library(_torchgmm, "torchgmm", "torchgmm"),
}


def mclust(X: Array, code: str) -> list[str]:
    """Run R code with the rows as ``X``, on one thread. Return the words that it prints, or none without R."""
    if not shutil.which("Rscript"):
        return []
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/X.txt", X)
        script = f"suppressMessages(library(mclust)); set.seed(0); X <- as.matrix(read.table('X.txt')); {code}"
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.check_output(["Rscript", "-e", script], cwd=folder, env=environment, text=True).split()

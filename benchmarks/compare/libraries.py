"""Each library's whole fit: its own start, its fastest settings, and scikit-learn's stopping rule."""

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

from ..suites.cases import COVARIANCE_TYPES, SKLEARN_SETTINGS, Case
from ..suites.data import Array

TOL, MAX_ITER = SKLEARN_SETTINGS["tol"], 100

Parameters = tuple[Array, Array, Array]  # weights, means and covariances, in scikit-learn's shapes


def _ridge(case: Case) -> float:
    """On whole numbers a peer gets the variance of the rounding, which keeps its components from collapsing."""
    return 1 / 12 if case.is_rounded else SKLEARN_SETTINGS["reg_covar"]


def _default(X: Array, case: Case, seed: int, module: str = "fastgmm", **params: Any) -> Parameters:
    model = import_module(module).GaussianMixture(random_state=seed, **case.model, **params).fit(X)
    return model.weights_, model.means_, model.covariances_


def _stock(X: Array, case: Case, seed: int, module: str) -> Parameters:
    return _default(X, case, seed, module, **SKLEARN_SETTINGS | {"reg_covar": _ridge(case)})


def _onedal(X: Array, case: Case, seed: int) -> Parameters:
    import daal4py

    daal4py.daalinit(cpu_count())
    full = case.covariance_type == "full"
    options = {"fptype": "float" if X.itemsize == 4 else "double", "covarianceStorage": "full" if full else "diagonal"}
    engine = daal4py.engines_mt19937(seed=seed)
    start = daal4py.em_gmm_init(case.K, nTrials=1, engine=engine, **options).compute(X)  # one start, as the others make
    options |= {"maxIterations": MAX_ITER, "accuracyThreshold": TOL * len(X)}
    em = daal4py.em_gmm(case.K, regularizationFactor=max(_ridge(case), 1e-3), **options)
    result = em.compute(X, start.weights, start.means, start.covariances)
    return result.weights[0], result.means, np.array([c if full else c[0] for c in result.covariances])


def _pomegranate(X: Array, case: Case, seed: int) -> Parameters:
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    normals = [Normal(covariance_type=case.covariance_type, check_data=False) for _ in range(case.K)]
    model = GeneralMixtureModel(normals, max_iter=MAX_ITER, tol=TOL * len(X), check_data=False, random_state=seed)
    with torch.no_grad():
        model.fit(torch.from_numpy(X.astype(np.float32, copy=False)))  # its start works only in float32
    means, covariances = (np.array([getattr(d, name) for d in model.distributions]) for name in ("means", "covs"))
    return model.priors.numpy(), means, covariances


def _torchgmm(X: Array, case: Case, seed: int) -> Parameters:
    import torch
    from torchgmm.bayes.gmm import GaussianMixture

    logging.disable(logging.WARNING)
    torch.manual_seed(seed)
    trainer, kind = {"accelerator": "cpu", "enable_progress_bar": False}, case.covariance_type
    estimator = GaussianMixture(
        case.K, covariance_type=kind, covariance_regularization=_ridge(case), trainer_params=trainer
    )
    model = estimator.fit(torch.from_numpy(X.astype(np.float32, copy=False))).model_  # as for pomegranate
    factors = model.precisions_cholesky.numpy().astype(float)
    covariances = np.linalg.inv(factors @ factors.swapaxes(-1, -2)) if kind in ("full", "tied") else factors**-2
    return model.component_probs.numpy(), model.means.numpy(), covariances


class Library(NamedTuple):
    """How to run a library, what to import and install for it, and the covariance types that it offers."""

    fit: Callable[[Array, Case, int], Parameters]
    module: str
    package: str = ""
    covariance_types: list[str] = COVARIANCE_TYPES


BASELINE, OURS, SAME_MODEL = "scikit-learn", "fastgmm", "fastgmm, same model"

LIBRARIES = {
    BASELINE: Library(partial(_stock, module="sklearn.mixture"), "sklearn"),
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

"""Each library's EM behind one interface, at its fastest settings."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from .suites.cases import COVARIANCE_TYPES, RIDGE, Array

TOL, MAX_ITER = 1e-3, 100
"""scikit-learn's stopping rule, which every default fit is given. ``TOL`` is for one row."""


class Parameters(NamedTuple):
    """A mixture, in scikit-learn's shapes."""

    weights: Array
    means: Array
    covariances: Array


@dataclass(frozen=True)
class Job:
    """A fit of exactly ``max_iter`` iterations from ``start``; without one, the library's own start to convergence."""

    X: Array
    K: int
    covariance_type: str
    threads: int
    start: Parameters | None = None
    max_iter: int = MAX_ITER


def invert(matrices: Array, covariance_type: str) -> Array:
    """Turn covariances into precisions, or back."""
    if covariance_type in ("diag", "spherical"):
        return 1 / matrices
    inverse = np.linalg.inv(matrices)
    return (inverse + inverse.swapaxes(-1, -2)) / 2


def _estimator(module: str, job: Job) -> Parameters:
    model = import_module(module).GaussianMixture(
        job.K, covariance_type=job.covariance_type, max_iter=job.max_iter, random_state=0
    )
    if module == "fastgmm":
        model.set_params(n_jobs=job.threads)
    if job.start:
        model.set_params(tol=0, reg_covar=RIDGE, init_params="random_from_data")
        model.set_params(weights_init=job.start.weights, means_init=job.start.means)
        model.set_params(precisions_init=invert(job.start.covariances, job.covariance_type))
    model.fit(job.X)
    return Parameters(model.weights_, model.means_, model.covariances_)


def _onedal(job: Job) -> Parameters:
    import daal4py

    daal4py.daalinit(job.threads)
    full = job.covariance_type == "full"
    options = {"fptype": "float" if job.X.itemsize == 4 else "double"}
    options["covarianceStorage"] = "full" if full else "diagonal"
    if job.start:
        start = job.start.weights[None], job.start.means, [np.atleast_2d(c) for c in job.start.covariances]
    else:
        first = daal4py.em_gmm_init(job.K, nTrials=1, **options).compute(job.X)  # one start, as the others make
        start = first.weights, first.means, first.covariances
    tol = 0 if job.start else TOL * len(job.X)
    em = daal4py.em_gmm(job.K, maxIterations=job.max_iter, accuracyThreshold=tol, regularizationFactor=RIDGE, **options)
    result = em.compute(job.X, *start)
    return Parameters(result.weights[0], result.means, np.array([c if full else c[0] for c in result.covariances]))


def _tensor(job: Job) -> Any:
    """Set PyTorch up, and return the rows. Both libraries built on it have starts that work only in float32."""
    import torch

    X = torch.from_numpy(job.X if job.start else job.X.astype(np.float32, copy=False))
    torch.set_num_threads(job.threads)
    torch.set_default_dtype(X.dtype)
    return X


def _pomegranate(job: Job) -> Parameters:
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    X = _tensor(job)
    normal = partial(Normal, covariance_type=job.covariance_type, check_data=False)
    mixture = partial(GeneralMixtureModel, max_iter=job.max_iter, check_data=False, random_state=0)
    if job.start:
        weights, means, covariances = map(torch.tensor, job.start)
        model = mixture([normal(*pair) for pair in zip(means, covariances, strict=True)], weights, tol=-np.inf)
    else:
        model = mixture([normal() for _ in range(job.K)], tol=TOL * len(X))
    with torch.no_grad():
        model.fit(X)
    means, covariances = (np.array([getattr(d, name) for d in model.distributions]) for name in ("means", "covs"))
    return Parameters(model.priors.numpy(), means, covariances)


def _torchgmm(job: Job) -> Parameters:
    import torch
    from torchgmm.base.data import DataLoader, collate_tensor, dataset_from_tensors
    from torchgmm.bayes.core import cholesky_precision
    from torchgmm.bayes.gmm import GaussianMixture
    from torchgmm.bayes.gmm.lightning_module import GaussianMixtureLightningModule
    from torchgmm.bayes.gmm.model import GaussianMixtureModel, GaussianMixtureModelConfig

    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    X, kind = _tensor(job), job.covariance_type
    trainer = {"precision": 8 * X.element_size(), "accelerator": "cpu", "enable_progress_bar": False}
    estimator = GaussianMixture(job.K, covariance_type=kind, trainer_params=trainer)
    if job.start:  # the estimator takes only means, so run its EM module as it does
        weights, means, covariances = map(torch.tensor, job.start)
        model = GaussianMixtureModel(GaussianMixtureModelConfig(job.K, X.shape[1], kind))
        model.component_probs, model.means = weights, means
        model.precisions_cholesky = cholesky_precision(covariances, kind)
        loader = DataLoader(dataset_from_tensors(X), batch_size=len(X), collate_fn=collate_tensor)
        estimator.trainer(max_epochs=job.max_iter).fit(GaussianMixtureLightningModule(model, 0, RIDGE), loader)
    else:
        model = estimator.fit(X).model_
    factors = model.precisions_cholesky.numpy()
    precisions = factors @ factors.swapaxes(-1, -2) if kind in ("full", "tied") else factors**2
    return Parameters(model.component_probs.numpy(), model.means.numpy(), invert(precisions, kind))


class Library(NamedTuple):
    """How to run a library, what to import and install for it, and the covariance types that it offers."""

    fit: Callable[[Job], Parameters]
    module: str
    package: str
    covariance_types: list[str]


LIBRARIES = {
    "fastgmm": Library(partial(_estimator, "fastgmm"), "fastgmm", "fastgmm", COVARIANCE_TYPES),
    "scikit-learn": Library(partial(_estimator, "sklearn.mixture"), "sklearn", "scikit-learn", COVARIANCE_TYPES),
    "oneDAL": Library(_onedal, "daal4py", "scikit-learn-intelex", ["full", "diag"]),
    "pomegranate": Library(_pomegranate, "pomegranate", "pomegranate", ["full", "diag"]),
    "torchgmm": Library(_torchgmm, "torchgmm", "torchgmm", COVARIANCE_TYPES),
}

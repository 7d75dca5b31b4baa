"""The kinds of model. Each package holds all that is particular to one: see `fastgmm.fitting.family.Family`.

gaussian:     maximum likelihood under the 14 covariance models. The next two build on it.
low_rank:     one shared matrix, and a few directions of its own for each component.
noise:        Gaussians beside a constant density.
variational:  Bayesian inference under conjugate priors.
"""

from typing import Any

from ..models import covariance_models
from ..models.covariance_models import CovarianceModel
from .gaussian.family import Gaussian
from .low_rank.family import LowRankGaussian, LowRankModel

COVARIANCE_TYPES = (*covariance_models.MODELS, LowRankModel.name)


def covariance_model(name: str, rank: int | None = None) -> CovarianceModel:
    """Look up the model that a ``covariance_type`` names. Only the low-rank one has a ``rank``."""
    if not isinstance(name, str) or name not in COVARIANCE_TYPES:
        raise ValueError(f"covariance_type must be one of {', '.join(COVARIANCE_TYPES)}; got {name!r}.")
    if name == LowRankModel.name:
        return LowRankModel(rank=None if rank is None else int(rank))
    return covariance_models.MODELS[name]


def likelihood_family(model: CovarianceModel, **fields: Any) -> Gaussian:
    """Return the family that fits a covariance ``model`` by maximum likelihood, with no noise."""
    return (
        LowRankGaussian(model=model, **fields) if isinstance(model, LowRankModel) else Gaussian(model=model, **fields)
    )

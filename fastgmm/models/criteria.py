"""Information criteria. Lower is better."""

from collections.abc import Collection
from typing import Any

import numpy as np

from .covariance_models import CovarianceModel
from .held import Held

_NOTHING_HELD = Held()


def count_parameters(
    model: CovarianceModel,
    n_components: int,
    n_features: int,
    fixed: Collection[str] = (),
    held: Held | None = None,
    noise: bool | float = False,
) -> int:
    """Return the number of free parameters in a mixture. A ``noise`` of True has its density estimated too."""
    K, d, held = n_components, n_features, held or _NOTHING_HELD
    weights = 0 if "weights" in fixed else K + bool(noise) - len(held.weights) - 1
    means = 0 if "means" in fixed else (K - len(held.means)) * d
    covariances = 0 if "covariances" in fixed else model.n_parameters(K - len(held.covariances), d)
    return weights + means + covariances + (noise is True)


def bic(log_likelihood: Any, n_parameters: Any, weight: Any) -> Any:
    """Return ``-2 log L + p log n``. With the classification likelihood for ``L``, this is ICL."""
    return n_parameters * np.log(weight) - 2 * log_likelihood


def aic(log_likelihood: Any, n_parameters: Any) -> Any:
    """Return ``-2 log L + 2 p``."""
    return 2 * n_parameters - 2 * log_likelihood

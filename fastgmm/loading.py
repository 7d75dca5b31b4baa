"""Open a saved model."""

from os import PathLike

from .estimators.base import Estimator
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.gaussian import GaussianMixture
from .estimators.model_file import read_model


def load(path: str | PathLike[str]) -> Estimator:
    """Read a model written by its ``save`` method. No code in the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    GaussianMixture or BayesianGaussianMixture

    Raises
    ------
    ValueError
        If the file is truncated, damaged, inconsistent, not a fastgmm model, or from a newer version.
    """
    return read_model(path, [GaussianMixture, BayesianGaussianMixture])

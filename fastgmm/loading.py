"""Open a saved model."""

from .estimators.base import Estimator
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.gaussian import GaussianMixture
from .estimators.model_file import read_model
from .storage.archive import PathOrFile


def load(path: PathOrFile) -> Estimator:
    """Read a model written by its ``save`` method. No code in the file is run.

    Parameters
    ----------
    path : str, path-like, or a file open for reading bytes
        An open file is read from its position to its end, and left open.

    Returns
    -------
    GaussianMixture or BayesianGaussianMixture

    Raises
    ------
    ValueError
        If the file is truncated, damaged, inconsistent, not a fastgmm model, or from a newer version.

    Examples
    --------
    >>> model.save("model.gmm")
    >>> same = fastgmm.load("model.gmm")
    """
    return read_model(path, [GaussianMixture, BayesianGaussianMixture])

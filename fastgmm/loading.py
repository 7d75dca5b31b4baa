"""Open a saved model."""

from .estimators.attributes import attributes
from .estimators.base import Estimator
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.gaussian import GaussianMixture
from .storage import archive
from .storage.archive import PathOrFile
from .storage.upgrades import upgrade_parameters

CLASSES = {cls.__name__: cls for cls in (GaussianMixture, BayesianGaussianMixture)}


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
    content = archive.read(path, "model")
    with archive.blaming(path, "is inconsistent"):
        cls = CLASSES[content["estimator"]]
        view = attributes(cls(**upgrade_parameters(cls.__name__, content["parameters"])))
        if unknown := set(content["attributes"]) - {*view.shared, *view.own}:
            raise ValueError(f"unknown attributes {sorted(unknown)}")
        view.assign(content["attributes"])
        view.check()
    return view.estimator

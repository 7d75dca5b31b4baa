"""Open a saved model."""

from typing import Any

from .applications.base import MadeOfMixtures
from .applications.classifier import MixtureClassifier
from .applications.outliers import MixtureOutlierDetector
from .estimators.attributes import attributes
from .estimators.base import Estimator
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.gaussian import GaussianMixture
from .storage import archive
from .storage.archive import PathOrFile
from .storage.upgrades import upgrade_parameters

CLASSES = {cls.__name__: cls for cls in (GaussianMixture, BayesianGaussianMixture)}
APPLICATIONS = {cls.__name__: cls for cls in (MixtureClassifier, MixtureOutlierDetector)}


def _check_known(stored: dict[str, Any], *known: str) -> None:
    if unknown := set(stored) - set(known):
        raise ValueError(f"unknown attributes {sorted(unknown)}")


def _mixture(content: dict[str, Any]) -> Estimator:
    cls = CLASSES[content["estimator"]]
    view = attributes(cls(**upgrade_parameters(cls.__name__, content["parameters"])))
    _check_known(content["attributes"], *view.shared, *view.own)
    view.assign(content["attributes"])
    view.check()
    return view.estimator


def _attribute(stored: Any) -> Any:
    """Return an attribute of a classifier or a detector, which may be a mixture or a list of them."""
    if isinstance(stored, list):
        return [_mixture(item) for item in stored]
    return _mixture(stored) if isinstance(stored, dict) else stored


def _application(content: dict[str, Any]) -> MadeOfMixtures:
    model = APPLICATIONS[content["estimator"]](**content["parameters"])
    _check_known(content["attributes"], *model._fitted, "n_features_in_", "feature_names_in_")
    for name, stored in content["attributes"].items():
        setattr(model, name, _attribute(stored))
    model._check()
    return model


def load(path: PathOrFile) -> Any:
    """Read a model written by its ``save`` method. No code in the file is run.

    Parameters
    ----------
    path : str, path-like, or a file open for reading bytes
        An open file is read from its position to its end, and left open.

    Returns
    -------
    GaussianMixture, BayesianGaussianMixture, MixtureClassifier or MixtureOutlierDetector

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
        return _application(content) if content["estimator"] in APPLICATIONS else _mixture(content)

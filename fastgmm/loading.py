"""Open a saved model."""

from typing import Any

from .applications.base import MadeOfMixtures
from .applications.classifier import MixtureClassifier
from .applications.outliers import MixtureOutlierDetector
from .estimators.attributes import attributes
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.gaussian import GaussianMixture
from .storage import archive
from .storage.archive import PathOrFile
from .storage.upgrades import upgrade_parameters

CLASSES = {
    cls.__name__: cls for cls in (GaussianMixture, BayesianGaussianMixture, MixtureClassifier, MixtureOutlierDetector)
}


def _check_known(stored: dict[str, Any], *known: str) -> None:
    if unknown := set(stored) - set(known):
        raise ValueError(f"unknown attributes {sorted(unknown)}")


def _restored(stored: Any) -> Any:
    """Return a model, or an attribute of a classifier or a detector, which may be a mixture or a list of them."""
    if not isinstance(stored, dict):
        return list(map(_restored, stored)) if isinstance(stored, list) else stored
    cls, values = CLASSES[stored["estimator"]], stored["attributes"]
    if issubclass(cls, MadeOfMixtures):
        _check_known(values, *cls._fitted, "n_features_in_", "feature_names_in_")
        model = cls(**stored["parameters"])
        for name, value in values.items():
            setattr(model, name, _restored(value))
        model._check()
        return model
    view = attributes(cls(**upgrade_parameters(cls.__name__, stored["parameters"])))
    _check_known(values, *view.shared, *view.own)
    view.assign(values)
    view.check()
    return view.estimator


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
        return _restored(content)

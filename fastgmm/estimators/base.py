"""What both estimators are made of, and how they are copied, saved and converted.

The estimators define no private name but those that scikit-learn does, so that all others are free for subclasses.
"""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any, ClassVar, Self

from sklearn.utils._param_validation import Interval, StrOptions

from .. import __version__
from ..core.backend import BACKENDS
from ..storage.archive import PathOrFile
from ..storage.upgrades import upgrade_parameters
from . import conversion, model_file
from .adaptation import Statistics
from .attributes import view_of
from .attributes.dense import DenseOnRead, without_dense
from .combinations import check_combinations, fitted_features
from .distribution import Distribution
from .fitting import Fitting
from .parameters import reading_of
from .reordering import reordered
from .scoring import Scoring
from .summary import ModelSummary, summarise

CONSTRAINTS = {
    "reg_covar": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
    "n_jobs": [Integral, None],
    "backend": [StrOptions(set(BACKENDS))],
    "init_size": [Interval(Integral, 1, None, closed="left"), None],
    "accelerate": ["boolean"],
    "progress": ["boolean"],
}


class Estimator(Fitting, Scoring, Distribution, Statistics):
    """What the two estimators share."""

    _parameter_constraints: ClassVar[dict[str, Any]]

    covariances_ = DenseOnRead()
    precisions_ = DenseOnRead()
    precisions_cholesky_ = DenseOnRead()

    def summary(self, X: Any = None, sample_weight: Any = None, *, error_covariance: Any = None) -> ModelSummary:
        """Describe the fit and each component, in tables that show in a terminal and in a notebook.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source, optional
            Rows on which to measure the likelihood and the criteria. The default is the fit's own record of them.
        sample_weight : array-like of shape (n,), optional
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        ModelSummary

        Examples
        --------
        >>> print(model.summary())
        """
        return summarise(self, X, sample_weight, error_covariance)

    def reorder(self, order: Any) -> Self:
        """Return a copy of the model with its components in another order. It gives every row the same score.

        ``classes_`` and starting values such as ``means_init`` move with their components. A Dirichlet process
        depends on the order, so its ``weight_concentration_`` is worked out anew, to keep the predictions.

        Parameters
        ----------
        order : array-like of shape (K,)
            Component ``order[k]`` becomes component ``k``. `fastgmm.match_components` gives another model's order.

        Examples
        --------
        >>> largest_first = model.reorder(np.argsort(-model.weights_))
        """
        return reordered(self, order)

    def save(self, path: PathOrFile) -> None:
        """Write the model to one versioned, pickle-free file that `fastgmm.load` reads back to the bit.

        Parameters
        ----------
        path : str, path-like, or a file open for writing bytes
            A path is replaced atomically: after a crash it holds the old file or the new one.

        Examples
        --------
        >>> model.save("model.gmm")
        """
        model_file.write_model(self, path)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """Copy a scikit-learn estimator, fitted or not.

        Parameters
        ----------
        model : the class of the same name in ``sklearn.mixture``

        Returns
        -------
        An independent fastgmm estimator with the same parameters and attributes.

        Examples
        --------
        >>> import sklearn.mixture
        >>> ours = GaussianMixture.from_sklearn(sklearn.mixture.GaussianMixture(3, random_state=0).fit(X))
        """
        return conversion.from_sklearn(model, cls)

    def to_sklearn(self) -> Any:
        """Copy this estimator, fitted or not, into scikit-learn's class.

        ``reg_covar="auto"`` becomes the smallest fitted ridge, or 1e-6. The ten covariance models that scikit-learn
        lacks become "full", so their BIC changes. Parameters that it lacks are dropped.

        Returns
        -------
        The class of the same name in ``sklearn.mixture``.

        Examples
        --------
        >>> model.to_sklearn().predict(X).shape
        (150,)
        """
        check_combinations(self, "to_sklearn", *fitted_features(self))
        return conversion.to_sklearn(self)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        other.__setstate__(self.__getstate__())
        return other

    def __getstate__(self) -> dict[str, Any]:
        return without_dense(vars(self)) | {"fastgmm_version": __version__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_parameters(view_of(type(self)).stock.__name__, state))
        vars(self).pop("fastgmm_version", None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.array_api_support, tags.input_tags.allow_nan = False, reading_of(self).missing
        return tags

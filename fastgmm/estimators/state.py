"""The fitted attributes, which are the only state of a model: reading them, writing them, and moving them."""

from copy import deepcopy
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from ..core.parameters import Components, Mixture, covariances_from, precisions_from
from ..core.stats import Array, diagonal
from ..models.covariance import CovarianceModel, covariance_model
from ..models.ridge import LARGEST_RIDGE
from ..storage import model_file
from ..storage.archive import PathLike
from .conventions import overridden


@cache
def _below_diagonal(n_features: int) -> Array:
    return np.flatnonzero(np.tri(n_features, k=-1))


def _upper_triangular(factors: Array) -> Array:
    """Accept any square root of the precision: models built by hand often hold the lower Cholesky factor."""
    if factors.ndim == 2 or not factors.reshape(len(factors), -1).take(_below_diagonal(factors.shape[1]), 1).any():
        return factors
    flipped = np.linalg.qr(factors[:, ::-1].swapaxes(1, 2)).R
    upper = flipped.swapaxes(1, 2)[:, ::-1, ::-1]
    return upper * np.sign(diagonal(upper))[:, None, :]


def _symmetric(matrices: Array) -> bool:
    return bool(np.abs(matrices - matrices.swapaxes(1, 2)).max() <= 1e-5 * np.abs(matrices).max())


def _cast_weights(weights: Array, dtype: np.dtype) -> Array:
    """Keep positive weights positive, and fit for ``multinomial``, which refuses partial sums above 1."""
    cast = weights.astype(dtype)
    if cast[:-1].sum(dtype=np.float64) > 1:
        cast = np.where(cast > weights, np.nextafter(cast, 0), cast)
    return np.where(weights > 0, np.maximum(cast, np.finfo(dtype).tiny), 0)


def _keep_definite(covariances: Array) -> None:
    """Raise diagonals in place by a few roundings, if the cast to float32 has cost a matrix its ridge."""
    d = covariances.shape[-1]
    try:
        np.linalg.cholesky(covariances.astype(np.float64) * (1 - 1e-12 * np.eye(d)))
    except np.linalg.LinAlgError:
        covariances[..., np.arange(d), np.arange(d)] *= 1 + d * np.finfo(np.float32).eps


class State:
    """Conversions between an estimator's attributes and the records of the core."""

    _stock: ClassVar[Any]  # the scikit-learn class that this one stands in for
    _shared_attributes: ClassVar[tuple[str, ...]] = (  # with that class
        *("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"),
        *("converged_", "n_iter_", "lower_bound_", "lower_bounds_", "n_features_in_", "feature_names_in_"),
    )
    _own_attributes: ClassVar[tuple[str, ...]] = ("reg_covar_", "classes_", "n_samples_seen_", "n_batches_")

    covariance_type: str
    reg_covar: float | str
    weights_: Array
    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array

    @property
    def _model(self) -> CovarianceModel:
        return covariance_model(self.covariance_type)

    def _fitted_attributes(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._shared_attributes + self._own_attributes if name in vars(self)}

    def _attribute(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        """Return a fitted array in float64. Users may have assigned it, so nothing about it is taken on trust."""
        if not hasattr(self, name):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with appropriate arguments "
                f"before using this estimator. It has no {name}."
            )
        array = np.asarray(getattr(self, name), np.float64)
        if shape is not None and array.shape != shape:
            raise ValueError(
                f"{name} has shape {array.shape}, but covariance_type={self.covariance_type!r} calls for {shape}."
            )
        if not np.isfinite(array).all():
            raise ValueError(f"{name} contains NaN or infinity.")
        return array

    def _gaussians(self) -> tuple[Array, Array]:
        """Return the means and precision factors."""
        means, model = self._attribute("means_"), self._model
        if means.ndim != 2 or not means.size:
            raise ValueError(f"means_ must have shape (n_components, n_features), got {means.shape}.")
        factors = _upper_triangular(
            model.from_public(self._attribute("precisions_cholesky_", model.public_shape(*means.shape)))
        )
        if not diagonal(factors).min() > 0:
            raise ValueError("precisions_cholesky_ must have a positive diagonal.")
        return means, factors

    def _weights(self, n_components: int) -> Array:
        weights = self._attribute("weights_", (n_components,))
        if weights.min() < 0 or not weights.any():
            raise ValueError("weights_ must not be negative, or all zero.")
        return weights

    def _covariances(self) -> Array:
        return self._model.from_public(
            self._attribute("covariances_", self._model.public_shape(*np.shape(self.means_)))
        )

    def _precise_covariances(self) -> Array:
        """Return ``covariances_``, with the thin directions that float32 loses taken from factors that agree."""
        covariances = self._covariances()
        if np.asarray(self.covariances_).dtype != np.float32 or not hasattr(self, "precisions_cholesky_"):
            return covariances
        if covariances.ndim == 2 or np.shape(self.precisions_cholesky_) != np.shape(self.covariances_):
            return covariances
        implied, scales = covariances_from(self._gaussians()[1]), np.sqrt(np.abs(diagonal(covariances)))
        agree = (np.abs(implied - covariances) <= 1e-3 * scales[:, :, None] * scales[:, None, :]).all()
        return implied if agree else covariances

    def _plain_components(self) -> Components:
        """Return the mixture that ``weights_``, ``means_`` and ``precisions_cholesky_`` describe."""
        means, factors = self._gaussians()
        with np.errstate(divide="ignore"):
            return Components(np.log(self._weights(len(means))), means, factors)

    def _components(self) -> Components:
        """Return what scoring and prediction use."""
        return self._plain_components()

    def _mixture(self) -> Mixture:
        """Return the model as EM continues from it."""
        means, factors = self._gaussians()
        covariances = self._covariances() if hasattr(self, "covariances_") else covariances_from(factors)
        if covariances.ndim == 3 and not _symmetric(covariances):  # K x d diagonals may pass for a tied matrix
            raise ValueError(f"covariances_ must be symmetric for covariance_type={self.covariance_type!r}.")
        return Mixture(self._weights(len(means)), means, covariances, factors)

    def _store(self, mixture: Any, dtype: np.dtype) -> None:
        """Write ``mixture`` to the attributes, cast to ``dtype``."""
        model, d = self._model, mixture.means.shape[1]
        with np.errstate(over="ignore"):
            self.weights_ = _cast_weights(mixture.weights, dtype)
            self.means_ = mixture.means.astype(dtype)
            self.covariances_, self.precisions_, self.precisions_cholesky_ = (
                np.array(model.to_public(values, d), dtype, order="C")
                for values in (mixture.covariances, precisions_from(mixture.factors), mixture.factors)
            )
        if not (np.isfinite(self.covariances_).all() and np.isfinite(self.precisions_).all()):
            advice = "Pass float64 data, or rescale" if dtype.itemsize == 4 else "Rescale"
            raise ValueError(f"A variance is too large or too small for {dtype}. {advice} the columns.")
        if dtype == np.float32 and mixture.covariances.ndim == 3:
            _keep_definite(self.covariances_)

    def _check_state(self) -> None:
        """Raise unless the parameters and attributes make one coherent model."""
        K, d = self._mixture().means.shape
        self._validate_params()  # type: ignore[attr-defined]
        if (stated := self.n_components) != K:  # type: ignore[attr-defined]
            raise ValueError(f"n_components is {stated}, but means_ has {K} rows.")
        if abs(np.sum(self.weights_, dtype=np.float64) - 1) > 1e-4:
            raise ValueError("weights_ do not sum to 1.")
        if hasattr(self, "covariances_") and not (diagonal(self._covariances()) > 0).all():
            raise ValueError("covariances_ must have a positive diagonal.")
        for name, shape in [("precisions_", self._model.public_shape(K, d)), ("reg_covar_", (d,))]:
            if hasattr(self, name):
                self._attribute(name, shape)
        if getattr(self, "n_features_in_", d) != d or len(getattr(self, "feature_names_in_", range(d))) != d:
            raise ValueError(f"n_features_in_ or feature_names_in_ disagrees with the {d} columns of means_.")
        if len(getattr(self, "classes_", ())) > K:
            raise ValueError("There are more classes_ than components.")

    def save(self, path: PathLike) -> None:
        """Write the model to one versioned, pickle-free file that `fastgmm.load` reads back to the bit.

        Parameters
        ----------
        path : str or path-like
            Replaced atomically: after a crash it holds the old file or the new one.
        """
        model_file.write_model(self, path)

    @classmethod
    def _twin_of(cls, stock: Any) -> Self:
        """Return one of ours that shares a stock estimator's parameters and attributes."""
        twin = cls(**{name: getattr(stock, name) for name in cls._stock._parameter_constraints})
        vars(twin).update({name: getattr(stock, name) for name in cls._shared_attributes if hasattr(stock, name)})
        if isinstance(bound := vars(twin).get("lower_bound_"), np.ndarray):  # from a tied Bayesian model
            vars(twin)["lower_bound_"] = bound.item()
        return twin

    def _hand_over(self, other: Any, names: tuple[str, ...] = ()) -> None:
        """Make the shared attributes of ``other``, and ``names``, the same as ours."""
        for name in self._shared_attributes + names:
            if name in vars(self):
                setattr(other, name, vars(self)[name])
            else:
                vars(other).pop(name, None)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """Copy a scikit-learn estimator, fitted or not.

        Parameters
        ----------
        model : the class of the same name in ``sklearn.mixture``

        Returns
        -------
        An independent fastgmm estimator with the same parameters and attributes.
        """
        if not isinstance(model, cls._stock):
            raise TypeError(f"Expected a sklearn.mixture.{cls._stock.__name__}, got {type(model).__name__}.")
        if hook := overridden(model):
            raise TypeError(f"{type(model).__name__} overrides {hook}, which fastgmm's fused pass cannot honour.")
        return deepcopy(model if isinstance(model, cls) else cls._twin_of(model))

    def to_sklearn(self) -> Any:
        """Copy this estimator, fitted or not, into scikit-learn's class.

        ``reg_covar="auto"`` becomes the smallest fitted ridge, or 1e-6. The ten covariance models that scikit-learn
        lacks become "full", so their BIC changes. Parameters that it lacks are dropped.

        Returns
        -------
        The class of the same name in ``sklearn.mixture``.
        """
        parameters = {name: getattr(self, name) for name in self._stock._parameter_constraints}
        parameters["covariance_type"] = self._model.storage
        if isinstance(self.reg_covar, str):
            parameters["reg_covar"] = float(np.min(getattr(self, "reg_covar_", LARGEST_RIDGE)) or LARGEST_RIDGE)
        stock = self._stock(**parameters)
        self._hand_over(stock)
        return deepcopy(stock)

"""The covariance models: how each is computed and shown, its number of parameters, and the criteria that use that."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.covariance import FORMS, Covariance, Diagonal, Full, SingularCovariance, Spherical, Tied
from ..core.runtime import lazy
from ..core.scatter import FULL, Array, Scatter
from ..data.arrays import as_parameter

NAMES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
SKLEARN_NAMES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}

FEW = 5
"""The fewest rows from which a variance is believed."""


def rows_needed(n_features: int, correlated: bool) -> int:
    """Return the fewest rows from which to estimate variances, or if ``correlated`` a whole covariance matrix."""
    return max(FEW, 2 * (n_features + 1)) if correlated else FEW


@dataclass(frozen=True)
class CovarianceModel:
    """A volume, a shape and an orientation, each Equal across components, Variable, or the Identity.

    Fits hold the covariances in ``form``. The estimators' attributes show them in ``public_form``.
    """

    name: str
    form: type[Covariance]
    public_form: type[Covariance]

    @lazy
    def is_unconstrained(self) -> bool:
        """Whether it allows any covariances of its ``form``, as scikit-learn's four do."""
        return self.name in SKLEARN_NAMES.values()

    @property
    def varies(self) -> bool:
        """Whether components have covariances of their own."""
        return "V" in self.name

    @property
    def is_spherical(self) -> bool:
        """Whether its components are spheres."""
        return self.name[1] == "I"

    @property
    def own_volumes(self) -> bool:
        """Whether each component has its own volume."""
        return self.name[0] == "V"

    @property
    def own_matrices(self) -> bool:
        """Whether components have correlations, and differ by more than a volume."""
        return self.name[2] != "I" and "V" in self.name[1:]

    @lazy
    def scatter(self) -> Scatter:
        """The second moments that its M-step needs."""
        return self.form.scatter

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Return the number of free parameters in the covariances."""
        copies, (volume, shape, axes), d = {"I": 0, "E": 1, "V": n_components}, tuple(self.name), n_features
        return copies[volume] + copies[shape] * (d - 1) + copies[axes] * (d * (d - 1) // 2)

    def fewest_rows(self, n_features: int) -> int:
        """Return the rows that a component needs: the more of its covariance is its own, the more it can overfit."""
        if not self.varies:
            return 1
        return rows_needed(n_features, self.own_matrices)

    def n_own_parameters(self, n_features: int) -> int:
        """Return the parameters that one more component adds to the means and the covariances."""
        return n_features + self.n_parameters(4, n_features) - self.n_parameters(3, n_features)

    def continues_from(self, covariance: Covariance) -> bool:
        """Whether EM in this model can go on from such covariances."""
        return covariance.name in FORMS

    def compact(self, array: Array) -> tuple[type[Covariance], Array]:
        """Return the most compact form that an array of the public shape allows, and the array in that form."""
        values = self.public_form.from_public(array)
        if self.form is self.public_form:
            return self.form, values
        diagonals = FULL.diagonal(values)
        if np.count_nonzero(values) > np.count_nonzero(diagonals):
            return Full, values
        if self.form is Spherical and (diagonals == diagonals[:, :1]).all():
            return Spherical, diagonals[:, :1]
        return Diagonal, diagonals

    def read(
        self, values: Any, n_components: int, n_features: int, name: str, columns: list[str] | None = None
    ) -> Covariance:
        """Validate a caller's covariances, or precisions. Frames are matched by name with any ``columns``."""
        shape = self.public_form.public_shape(n_components, n_features)
        array = as_parameter(values, name, columns=columns)
        if n_features == 1 and array.ndim <= 1 and array.size == np.prod(shape):
            array = array.reshape(shape)
        return positive_definite(*self.compact(as_parameter(array, name, shape)), name)


def positive_definite(form: type[Covariance], values: Array, name: str) -> Covariance:
    """Return a caller's ``values``, made exactly symmetric and factorised, or say what they should be."""
    symmetric = form.symmetrised(values)
    if symmetric is not None:
        with suppress(SingularCovariance):
            return form.factorised(symmetric)
    raise ValueError(f"'{name}' should be {'symmetric, positive-definite' if form.scatter.matrices else 'positive'}")


def _model(name: str) -> CovarianceModel:
    axis_aligned = Spherical if name[1] == "I" else Diagonal
    form = Tied if name == "EEE" else axis_aligned if name[2] == "I" else Full
    return CovarianceModel(name, form, form if name in SKLEARN_NAMES.values() else Full)


MODELS = {name: _model(name) for name in NAMES}
MODELS |= {alias: MODELS[name] for alias, name in SKLEARN_NAMES.items()}


def bic(log_likelihood: Any, n_parameters: Any, weight: Any) -> Any:
    """Return ``-2 log L + p log n``. With the classification likelihood for ``L``, this is ICL."""
    return n_parameters * np.log(weight) - 2 * log_likelihood


def aic(log_likelihood: Any, n_parameters: Any) -> Any:
    """Return ``-2 log L + 2 p``."""
    return 2 * n_parameters - 2 * log_likelihood

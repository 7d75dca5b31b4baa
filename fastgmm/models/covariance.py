"""The covariance models: what each needs from a pass, how many parameters it has, and how it is stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.parameters import SingularCovariance, as_matrices, precision_factors
from ..core.stats import Array, Scatter, diagonal
from ..data.arrays import as_parameter

NAMES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
SKLEARN_NAMES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}


@dataclass(frozen=True)
class CovarianceModel:
    """One of the 14 models. ``storage`` is the scikit-learn type whose attribute shapes it has."""

    name: str
    storage: str

    @property
    def varies(self) -> bool:
        """Whether components have covariances of their own."""
        return "V" in self.name

    @property
    def own_shapes(self) -> bool:
        """Whether each component has its own shape, and so can flatten by itself."""
        return self.name[1] == "V"

    @property
    def own_matrices(self) -> bool:
        """Whether components have correlations, and differ by more than a volume."""
        return self.name[2] != "I" and "V" in self.name[1:]

    @property
    def turns_axes(self) -> bool:
        """Whether the M-step must search for axes that differently shaped components share."""
        return self.name[1:] == "VE"

    @property
    def scatter(self) -> Scatter:
        """The second moments that its M-step needs."""
        return "pooled" if self.name == "EEE" else "diag" if self.name[2] == "I" else "full"

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Return the number of free parameters in the covariances."""
        copies = {"I": 0, "E": 1, "V": n_components}
        sizes = (1, n_features - 1, n_features * (n_features - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.name, sizes, strict=True))

    def public_shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        """Return the shape of ``covariances_``."""
        K, d = n_components, n_features
        return {"full": (K, d, d), "tied": (d, d), "diag": (K, d), "spherical": (K,)}[self.storage]

    def to_public(self, values: Array, n_features: int) -> Array:
        """Reshape covariances, precisions or factors as the attributes store them."""
        if self.storage == "full":
            return as_matrices(values, len(values), n_features)
        return values.reshape(self.public_shape(len(values), n_features))

    def from_public(self, values: Array) -> Array:
        """Undo `to_public`, in the most compact form that the values allow."""
        if self.storage != "full":
            return values[None] if self.storage == "tied" else values.reshape(len(values), -1)
        if self.name[2] == "I" and np.count_nonzero(values) == np.count_nonzero(diagonals := diagonal(values)):
            return diagonals[:, :1] if self.name[1] == "I" and (diagonals == diagonals[:, :1]).all() else diagonals
        return values

    def read(self, values: Any, n_components: int, n_features: int, name: str, noun: str) -> tuple[Array, Array]:
        """Validate a caller's covariances or precisions; return them, and the factors of their inverses."""
        shape = self.public_shape(n_components, n_features)
        array = as_parameter(values, name)
        array = array.reshape(shape) if n_features == 1 and array.ndim <= 1 and array.size == np.prod(shape) else array
        return check_positive_definite(self.from_public(as_parameter(array, name, shape)), noun)


def check_positive_definite(values: Array, noun: str) -> tuple[Array, Array]:
    """Return a caller's matrices made exactly symmetric, and the factors of their inverses."""
    try:
        if values.ndim == 3:
            scales = np.sqrt(np.abs(diagonal(values)))
            if (np.abs(values - values.swapaxes(1, 2)) > 1e-5 * scales[:, :, None] * scales[:, None, :]).any():
                raise SingularCovariance
            values = (values + values.swapaxes(1, 2)) / 2
        return values, precision_factors(values)
    except SingularCovariance:
        raise ValueError(
            f"'{noun}' should be {'symmetric, positive-definite' if values.ndim == 3 else 'positive'}"
        ) from None


_STORAGE = {name: storage for storage, name in SKLEARN_NAMES.items()}
MODELS = {name: CovarianceModel(name, _STORAGE.get(name, "full")) for name in NAMES}
MODELS |= {alias: MODELS[name] for alias, name in SKLEARN_NAMES.items()}


def covariance_model(name: str) -> CovarianceModel:
    """Look up a model by its scikit-learn or three-letter name."""
    if not isinstance(name, str) or name not in MODELS:
        raise ValueError(f"covariance_type must be one of {', '.join(MODELS)}; got {name!r}.")
    return MODELS[name]

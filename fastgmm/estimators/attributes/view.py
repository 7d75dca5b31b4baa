"""A view through which the attributes of a model are read and written."""

from typing import Any, ClassVar

import numpy as np
import sklearn.mixture
from sklearn.exceptions import NotFittedError

from ...core.arithmetic import all_finite, lowest
from ...core.covariance import Covariance
from ...core.low_rank import LowRank
from ...core.mixture import Components, Mixture, Noise
from ...core.rows import DOUBLE, SINGLE, float_type
from ...core.scatter import FULL, Array
from ...fitting.settings import Result
from ...models.bayes import Prior
from ...models.covariance_models import covariance_model
from . import low_rank
from .dense import DIAGONALS, KEPT, MATRICES, is_edited
from .values import values_of


def _log(weights: Array) -> Array:
    if lowest(weights) > 0:
        return np.log(weights)
    with np.errstate(divide="ignore"):
        return np.log(weights)


class Attributes:
    """A view of a `GaussianMixture`'s attributes. Users may have assigned them, so nothing is taken on trust."""

    stock: ClassVar[Any] = sklearn.mixture.GaussianMixture
    shared: ClassVar[tuple[str, ...]] = (  # with that class
        *("weights_", "means_", *MATRICES),
        *("converged_", "n_iter_", "lower_bound_", "lower_bounds_", "n_features_in_", "feature_names_in_"),
    )
    own: ClassVar[tuple[str, ...]] = (
        *("reg_covar_", "classes_", "n_samples_seen_", "n_batches_", "shrinkage_"),
        *("noise_weight_", "noise_bounds_"),
        *low_rank.PARTS,
    )

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self.model = covariance_model(estimator.covariance_type, getattr(estimator, "rank", None))

    def by_component(self) -> tuple[str, ...]:
        """Return the names of the attributes and parameters that have one entry for each component."""
        matrices = () if self.model.public_form.scatter.pooled else (*MATRICES, "precisions_init")
        return "weights_", "means_", "scales_", "loadings_", "weights_init", "means_init", *matrices

    # ------------------------------------------------------------ reading

    def _is_compact(self, name: str) -> bool:
        return DIAGONALS in vars(self.estimator) and name in MATRICES and name not in vars(self.estimator)

    def is_low_rank(self, *names: str) -> bool:
        """Whether the model is of low rank, and the user has edited none of these `MATRICES`."""
        model = self.estimator
        return (
            self.model.form is LowRank
            and low_rank.has_parts(model)
            and not any(is_edited(model, name) for name in names)
        )

    def has(self, name: str) -> bool:
        """As ``hasattr``, which would make a dense matrix. Those of a low-rank model count once one is edited."""
        if name in MATRICES and self.is_low_rank(*MATRICES):
            return False
        return self._is_compact(name) or hasattr(self.estimator, name)

    def array(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        """Return an attribute in float64."""
        if (stored := getattr(self.estimator, name, None)) is None:
            raise NotFittedError(
                f"This {type(self.estimator).__name__} instance is not fitted yet. Call 'fit' with appropriate "
                f"arguments before using this estimator. It has no {name}."
            )
        array = np.asarray(stored, DOUBLE)
        if shape is not None and array.shape != shape:
            kind = self.estimator.covariance_type
            raise ValueError(f"{name} has shape {array.shape}, but covariance_type={kind!r} calls for {shape}.")
        if not all_finite(array):
            raise ValueError(f"{name} contains NaN or infinity.")
        return array

    def matrices(self, name: str, shape: tuple[int, ...]) -> tuple[type[Covariance], Array]:
        """Return one of the `MATRICES` in its most compact form. ``shape`` is that of the means."""
        if self.model.form is not self.model.public_form and self._is_compact(name):
            diagonals = vars(self.estimator)[DIAGONALS]
            if diagonals["shape"] == shape and diagonals["form"] == self.model.form.name:
                return self.model.form, diagonals[name].astype(np.float64)
        return self.model.compact(self.array(name, self.model.public_form.public_shape(*shape)))

    @property
    def dtype(self) -> np.dtype:
        """float32 or float64."""
        return float_type(np.asarray(self.estimator.means_).dtype)

    def means(self) -> Array:
        """Return ``means_``."""
        means = self.array("means_")
        if means.ndim != 2 or not means.size:
            raise ValueError(f"means_ must have shape (n_components, n_features), got {means.shape}.")
        return means

    def weights(self, n_components: int) -> Array:
        """Return ``weights_``."""
        weights = self.array("weights_", (n_components,))
        if lowest(weights) < 0 or not (np.count_nonzero(weights) or hasattr(self.estimator, "noise_weight_")):
            raise ValueError("weights_ must not be negative, or all zero.")
        return weights

    def noise(self) -> Noise | None:
        """Return the noise component, if there is one."""
        if not hasattr(self.estimator, "noise_weight_"):
            return None
        noise = Noise(float(self.array("noise_weight_", ())), self.array("noise_bounds_"))
        if noise.weight < 0:
            raise ValueError("noise_weight_ must not be negative.")
        if noise.bounds.shape != (2, self.means().shape[1]) or not noise.widths.min() > 0:
            raise ValueError("noise_bounds_ must have shape (2, n_features), with each lower end below its upper end.")
        return noise

    def gaussians(self) -> tuple[Array, Covariance]:
        """Return the means, and the covariances that ``precisions_cholesky_`` stands for."""
        means = self.means()
        if self.is_low_rank("precisions_cholesky_"):
            return means, low_rank.read_parts(self.estimator, *means.shape)
        form, roots = self.matrices("precisions_cholesky_", means.shape)
        covariance = form(factors=form.triangular(roots))  # models built by hand often hold the lower factor
        if not lowest(covariance.scales) > 0:
            raise ValueError("precisions_cholesky_ must have a positive diagonal.")
        return means, covariance

    def point_estimate(self) -> Components:
        """Return the mixture that ``weights_``, ``means_`` and ``precisions_cholesky_`` describe."""
        means, covariance = self.gaussians()
        return Components(_log(self.weights(len(means))), means, covariance, self.noise())

    def components(self) -> Components:
        """Return what scoring and prediction use."""
        return self.point_estimate()

    def densities(self) -> Components:
        """Return the `components` without their `log_weights`."""
        means, covariance = self.gaussians()
        noise = self.noise()
        return Components(np.zeros(len(means)), means, covariance, noise and Noise(1.0, noise.bounds))

    def log_weights(self) -> Array:
        """Return the part of `components` that comes from the weights."""
        weights, noise = self.estimator.weights_, self.noise()
        return _log(np.append(weights, noise.weight) if noise else np.asarray(weights))

    def to_draw_from(self) -> Mixture:
        """Return the model by ``covariances_``, with the thin directions that float32 loses from factors that agree."""
        means = self.means()
        if self.is_low_rank("covariances_"):
            return Mixture(self.weights(len(means)), means, low_rank.read_parts(self.estimator, *means.shape))
        form, values = self.matrices("covariances_", means.shape)
        stated = np.asarray(self.estimator.covariances_) if form.scatter.matrices else values
        if stated.dtype == SINGLE and np.shape(getattr(self.estimator, "precisions_cholesky_", ())) == stated.shape:
            implied, deviations = self.gaussians()[1], np.sqrt(np.abs(FULL.diagonal(values)))
            near = 1e-3 * FULL.outer(deviations, deviations)
            if type(implied) is form and (np.abs(implied.values - values) <= near).all():
                values = implied.values
        return Mixture(self.weights(len(means)), means, form(values), noise=self.noise())

    def mixture(self) -> Mixture:
        """Return the model as EM continues from it."""
        means, covariance = self.gaussians()
        if self.has("covariances_"):
            form, values = self.matrices("covariances_", means.shape)
            if form.symmetrised(values) is None:  # K x d diagonals may pass for a tied matrix
                kind = self.estimator.covariance_type
                raise ValueError(f"covariances_ must be symmetric for covariance_type={kind!r}.")
            if form is type(covariance):
                covariance = form(values, covariance.factors)
        return Mixture(self.weights(len(means)), means, covariance, noise=self.noise())

    def prior(self) -> Prior | None:
        """Return the prior in use, if there is one."""
        return None

    def result(self) -> Result:
        """Return all that a fit needs to go on from this model."""
        mixture, model = self.mixture(), self.estimator
        d = mixture.means.shape[1]
        return Result(
            mixture,
            self.array("reg_covar_", (d,)) if hasattr(model, "reg_covar_") else np.zeros(d),
            self.prior(),
            np.asarray(model.classes_) if hasattr(model, "classes_") else None,
            bound=float(getattr(model, "lower_bound_", -np.inf)),
            bounds=list(getattr(model, "lower_bounds_", ())),
            weight=getattr(model, "n_samples_seen_", 0.0),
            n_batches=getattr(model, "n_batches_", 1),
            shrinkage=getattr(model, "shrinkage_", 0.0),
        )

    # ------------------------------------------------------------ writing

    def _values(self, result: Result, dtype: np.dtype) -> dict[str, Any]:
        values = values_of(result, self.model.public_form, dtype)
        if getattr(self.estimator, "shrinkage", 0):
            values["shrinkage_"] = result.shrinkage
        return values

    def write(self, result: Result, dtype: np.dtype, columns: Any = None) -> None:
        """Replace all the attributes, or none if that fails. ``columns`` are the names of the features."""
        values = self._values(result, dtype)
        if columns is not None:
            values["feature_names_in_"] = np.array(columns, dtype=object)
        self.assign(values, (*self.shared, *self.own, DIAGONALS))

    def assign(self, values: dict[str, Any], names: tuple[str, ...]) -> None:
        """Set the attributes ``names`` to their ``values``, and remove those that have none."""
        estimator, state = self.estimator, vars(self.estimator)
        for name in (*names, *KEPT.values()):
            if name in values:
                setattr(estimator, name, values[name])
            elif name in state:
                del state[name]

    def public(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Return those of the attributes ``names`` that the estimator has, as a user would read them."""
        return {name: getattr(self.estimator, name) for name in names if hasattr(self.estimator, name)}

"""Read, write and check the fitted attributes and the constructor parameters of a Gaussian mixture.

The attributes (``weights_``, ``means_`` and so on) are an estimator's only state, and users may edit them. `Attributes`
turns them into the records that fits and passes take, and back. The other families extend it.
"""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
import sklearn.mixture
from sklearn.exceptions import NotFittedError

from ...core.algebra import Algebra
from ...core.arithmetic import all_finite, lowest
from ...core.blas import one_blas_thread
from ...core.covariance import Covariance, Diagonal
from ...core.mixture import Components, Mixture, Noise
from ...core.rows import DOUBLE, SINGLE, float_type
from ...core.scatter import DIAG, FULL, Array, Scatter
from ...core.stats import ClusterStats
from ...data.arrays import as_parameter
from ...fitting.family import Family, Result
from ...models.covariance_models import SKLEARN_NAMES
from .. import covariance_model, likelihood_family
from .family import FIXABLE, Gaussian, Held

AnyMixture: TypeAlias = sklearn.mixture.GaussianMixture | sklearn.mixture.BayesianGaussianMixture
"""An estimator of scikit-learn's or of ours, since ours are subclasses of theirs."""

MATRICES = ("covariances_", "precisions_", "precisions_cholesky_")

DIAGONALS = "__diagonals__"
"""The key under which a model such as "VEI", whose `MATRICES` are diagonal but are shown as (K, d, d), stores them.

Its value is a dict: each matrix's diagonals, (K, d) or (K, 1); the name of their "form"; and the means' "shape".
"""


class Attributes:
    """A view of an estimator's attributes. Users may have assigned them, so each is checked whenever it is read."""

    stock: ClassVar[type[AnyMixture]] = sklearn.mixture.GaussianMixture
    """The class of scikit-learn's that the estimator replaces."""

    shared: ClassVar[tuple[str, ...]] = (
        *("weights_", "means_", *MATRICES),
        *("converged_", "n_iter_", "lower_bound_", "lower_bounds_", "n_features_in_", "feature_names_in_"),
    )
    """The attributes that the `stock` class has too."""

    title: ClassVar[str] = "Gaussian mixture"
    bound_name: ClassVar[str] = "mean log-likelihood"  # what `lower_bound_` is
    has_criteria: ClassVar[bool] = True  # whether BIC, AIC and ICL apply

    def __init__(self, estimator: AnyMixture) -> None:
        self.estimator = estimator
        self.model = covariance_model(estimator.covariance_type, getattr(estimator, "rank", None))

    @property
    def own(self) -> tuple[str, ...]:
        """The attributes that the `stock` class lacks."""
        return "reg_covar_", "blur_", "classes_", "n_samples_seen_", "n_batches_", "shrinkage_"

    # ------------------------------------------------------------ constructor parameters

    def family(self, algebra: Algebra, n_features: int, columns: list[str] | None) -> Family:
        """Return the family that the constructor parameters ask for."""
        estimator = self.estimator
        held, partial = read_fixed(estimator.fixed, estimator.n_components), isinstance(estimator.tol, str)
        return self.likelihood(algebra=algebra, held=held, shrinkage=estimator.shrinkage, partial=partial)

    def likelihood(self, **fields: Any) -> Gaussian:
        """Return the maximum-likelihood family that the constructor parameters ask for, with these ``fields``."""
        return likelihood_family(self.model, **fields)

    def settings(self, n_features: int, columns: list[str] | None, warm: bool) -> dict[str, Any]:
        """Return the fields of `Settings` that are this family's own. A ``warm`` start needs fewer starting values."""
        estimator, K, d = self.estimator, self.estimator.n_components, n_features
        settings = {"hard": estimator.assignment == "hard"}
        if estimator.weights_init is not None and not warm:
            settings["weights_init"] = self.starting_weights()
        if estimator.means_init is not None:
            settings["means_init"] = as_parameter(estimator.means_init, "means", (K, d), columns)
        if estimator.precisions_init is not None and not warm:
            name = f"{estimator.covariance_type} precision"
            settings["covariance_init"] = self.model.read(estimator.precisions_init, K, d, name, columns).inverse()
        return settings

    def starting_weights(self) -> Array:
        """Return ``weights_init``, validated."""
        return read_weights(self.estimator.weights_init, self.estimator.n_components)

    def for_columns(self, mixture: Mixture) -> tuple[dict[str, Any], Mixture]:
        """Return the constructor parameters for a marginal or conditional ``mixture``, and the mixture to store.

        Only scikit-learn's four covariance types are sure to hold on a subset of the columns. Others become "full".
        """
        survives = self.model.name in SKLEARN_NAMES.values()
        return {"covariance_type": self.estimator.covariance_type if survives else "full"}, mixture

    # ------------------------------------------------------------ reading

    @classmethod
    def dense(cls, estimator: AnyMixture, name: str) -> Array:
        """Make one of the `MATRICES` from the `DIAGONALS`. From then on it is an ordinary attribute."""
        if (diagonals := vars(estimator).get(DIAGONALS)) is None:
            raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {name!r}")
        return vars(estimator).setdefault(name, Diagonal.as_matrices(diagonals[name], *diagonals["shape"]))

    def _only_as_diagonals(self, name: str) -> bool:
        return DIAGONALS in vars(self.estimator) and name in MATRICES and name not in vars(self.estimator)

    def has(self, name: str) -> bool:
        """Whether the estimator has an attribute. Unlike ``hasattr``, this makes no dense matrix."""
        return self._only_as_diagonals(name) or hasattr(self.estimator, name)

    def array(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        """Return an attribute in float64, if it is finite and has this ``shape``."""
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
        if self.model.form is not self.model.public_form and self._only_as_diagonals(name):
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
        if lowest(weights) < 0 or not (np.count_nonzero(weights) or self.noise()):
            raise ValueError("weights_ must not be negative, or all zero.")
        return weights

    def noise(self) -> Noise | None:
        """Return the noise component, if there is one."""
        return None

    def gaussians(self) -> tuple[Array, Covariance]:
        """Return the means, and the covariances that ``precisions_cholesky_`` stands for."""
        means = self.means()
        form, roots = self.matrices("precisions_cholesky_", means.shape)
        covariance = form(factors=form.triangular(roots))  # models built by hand often hold the lower factor
        if not lowest(covariance.scales) > 0:
            raise ValueError("precisions_cholesky_ must have a positive diagonal.")
        return means, covariance

    def point_estimate(self) -> Components:
        """Return the mixture that ``weights_``, ``means_`` and ``precisions_cholesky_`` describe."""
        means, covariance = self.gaussians()
        return Components(log_of_weights(self.weights(len(means))), means, covariance, self.noise())

    def components(self) -> Components:
        """Return what scoring and prediction use."""
        return self.point_estimate()

    def densities(self) -> Components:
        """Return the `components` without their `log_weights`, for scikit-learn's ``_estimate_log_prob``."""
        means, covariance = self.gaussians()
        return Components(np.zeros(len(means)), means, covariance)

    def log_weights(self) -> Array:
        """Return the part of `components` that comes from the weights."""
        return log_of_weights(np.asarray(self.estimator.weights_))

    def to_draw_from(self) -> Mixture:
        """Return the mixture that ``sample`` draws from. As in scikit-learn, it follows ``covariances_``.

        Rounding a matrix to float32 loses its directions of least variance, which ``precisions_cholesky_`` keeps. So
        where the two agree, the covariances are computed from the latter.
        """
        means = self.means()
        form, values = self.matrices("covariances_", means.shape)
        stated = np.asarray(self.estimator.covariances_) if form.scatter.matrices else values
        if stated.dtype == SINGLE and np.shape(getattr(self.estimator, "precisions_cholesky_", ())) == stated.shape:
            implied, deviations = self.gaussians()[1], np.sqrt(np.abs(FULL.diagonal(values)))
            near = 1e-3 * FULL.outer(deviations, deviations)
            if type(implied) is form and (np.abs(implied.values - values) <= near).all():
                values = implied.values
        return Mixture(self.weights(len(means)), means, form(values), noise=self.noise())

    def mixture(self) -> Mixture:
        """Return the mixture from which EM would continue."""
        means, covariance = self.gaussians()
        if self.has("covariances_"):
            form, values = self.matrices("covariances_", means.shape)
            if form.symmetrised(values) is None:  # catches a "diag" array with K = d that is read as "tied"
                kind = self.estimator.covariance_type
                raise ValueError(f"covariances_ must be symmetric for covariance_type={kind!r}.")
            if form is type(covariance):
                covariance = form(values, covariance.factors)
        return Mixture(self.weights(len(means)), means, covariance, noise=self.noise())

    def prior(self) -> Any:
        """Return the prior in use, if there is one."""
        return None

    def result(self) -> Result:
        """Return all that a fit needs to go on from this model."""
        mixture, model = self.mixture(), self.estimator
        K, d = mixture.means.shape
        ridge = self.array("reg_covar_", (d,)) if hasattr(model, "reg_covar_") else np.zeros(d)
        blur = self.array("blur_", (K, d)) if hasattr(model, "blur_") else None
        return Result(
            mixture,
            ridge if blur is None else np.maximum(ridge - blur.min(0), np.spacing(ridge)),
            self.prior(),
            np.asarray(model.classes_) if hasattr(model, "classes_") else None,
            bound=float(getattr(model, "lower_bound_", -np.inf)),
            bounds=list(getattr(model, "lower_bounds_", ())),
            weight=(weight := getattr(model, "n_samples_seen_", 0.0)),
            n_batches=getattr(model, "n_batches_", 1),
            shrinkage=getattr(model, "shrinkage_", None) if weight else None,  # without rows, none has been chosen
            blur=blur,
        )

    def public(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Return those of the attributes ``names`` that the estimator has, as a user would read them."""
        return {name: getattr(self.estimator, name) for name in names if hasattr(self.estimator, name)}

    # ------------------------------------------------------------ describing

    def n_parameters(self) -> int:
        """Return the number of free parameters."""
        K, d = np.shape(self.estimator.means_)
        return likelihood_family(self.model, held=read_fixed(self.estimator.fixed, K)).n_free_parameters(K, d)

    def bound_in_summary(self, bound: float, n_samples: float) -> dict[str, float]:
        """Return ``lower_bound_`` as a sum over the rows, under its name in `ModelSummary.fit`."""
        name = "classification_log_likelihood" if self.estimator.assignment == "hard" else "log_likelihood"
        return {name: bound * n_samples}

    def default_scatter(self) -> Scatter:
        """Return the kind of scatter that the estimator's ``statistics`` method takes unless told otherwise."""
        return FULL if self.model.scatter.matrices else DIAG

    def overfitting_advice(self) -> str:
        """Return what to try if the components have too few rows."""
        return 'Pass shrinkage="auto", or covariance_type="lowrank" with a small rank.'

    # ------------------------------------------------------------ writing

    def covariance_values(self, mixture: Mixture, dtype: np.dtype) -> tuple[dict[str, Any], np.dtype]:
        """Return the attributes that hold the covariances, and their type, which may be wider than ``dtype``."""
        covariance, shape, public = mixture.covariance, mixture.means.shape, self.model.public_form
        arrays = cast_matrices(covariance, dtype)
        matrices = dict(zip(MATRICES, arrays, strict=True))
        if public.scatter.matrices and not covariance.scatter.matrices:
            return {DIAGONALS: {"form": covariance.name, "shape": shape, **matrices}}, arrays[0].dtype
        return {name: array.reshape(public.public_shape(*shape)) for name, array in matrices.items()}, arrays[0].dtype

    def values(self, result: Result, dtype: np.dtype) -> dict[str, Any]:
        """Return the attributes that a fit's ``result`` gives, in ``dtype``."""
        mixture = result.mixture
        values, dtype = self.covariance_values(mixture, dtype)
        if result.classes is not None:
            values["classes_"] = result.classes
        if getattr(self.estimator, "shrinkage", 0):
            values["shrinkage_"] = result.shrinkage or 0.0
        values["reg_covar_"] = result.ridge
        if result.blur is not None and result.blur.any():
            values |= {"blur_": result.blur, "reg_covar_": result.ridge + result.blur.min(0)}
        return values | {
            "weights_": cast_weights(mixture.weights, dtype),
            "means_": mixture.means.astype(dtype),
            "converged_": result.converged,
            "n_iter_": len(result.bounds),
            "lower_bound_": result.bound,
            "lower_bounds_": result.bounds,
            "n_features_in_": mixture.means.shape[1],
            "n_samples_seen_": float(result.weight),
            "n_batches_": result.n_batches,
        }

    @one_blas_thread()
    def write(self, result: Result, dtype: np.dtype, columns: Sequence[str] | Array | None = None) -> None:
        """Replace all the attributes, or none if that fails. ``columns`` are the names of the features."""
        values = self.values(result, dtype)
        if columns is not None:
            values["feature_names_in_"] = np.array(columns, dtype=object)
        self.assign(values)

    def assign(self, values: dict[str, Any], names: tuple[str, ...] | None = None) -> None:
        """Set the attributes ``names``, by default all, to their ``values``, and remove those that have none."""
        estimator, state = self.estimator, vars(self.estimator)
        for name in names or (*self.shared, *self.own, DIAGONALS):
            if name in values:
                setattr(estimator, name, values[name])
            elif name in state:
                del state[name]

    def shrunk(self, stats: ClusterStats, pooled: Array, pseudo_rows: float, ridge: Array) -> Mixture:
        """Return the mixture as if each component had, beside its ``stats``, rows with the ``pooled`` covariance."""
        counts, scatter = stats.counts + pseudo_rows, stats.scatter + pseudo_rows * pooled
        more = ClusterStats.centred(counts, stats.means, scatter, stats.form).reduced(self.model.scatter)
        return Gaussian(model=self.model, ridge=ridge, held=Held(fixed=("weights",))).maximise(more, self.mixture())

    # ------------------------------------------------------------ reordering

    def by_component(self) -> tuple[str, ...]:
        """Return the names of the attributes and parameters that have one entry for each component."""
        matrices = () if self.model.public_form.scatter.pooled else (*MATRICES, "precisions_init")
        return "weights_", "means_", "blur_", "weights_init", "means_init", *matrices

    def permute(self, order: Array) -> None:
        """Make component ``order[k]`` component ``k``, in place."""
        estimator, state = self.estimator, vars(self.estimator)
        for name in self.by_component():
            if (value := state.get(name)) is not None:
                state[name] = value.iloc[order] if hasattr(value, "iloc") else np.asarray(value)[order]
        if DIAGONALS in state:
            state[DIAGONALS] |= {name: state[DIAGONALS][name][order] for name in MATRICES}
        if hasattr(estimator, "classes_"):
            estimator.classes_ = _permuted_classes(np.asarray(estimator.classes_), order)
        if isinstance(state.get("fixed"), Mapping):
            places, listed = np.argsort(order), fixed_components(estimator.fixed, len(order))
            estimator.fixed = {name: sorted(places[held].tolist()) for name, held in listed.items()}

    # ------------------------------------------------------------ files and pickles

    @classmethod
    def to_pickle(cls, estimator: AnyMixture) -> dict[str, Any]:
        """Return the state to pickle or copy."""
        return vars(estimator).copy()

    def to_save(self) -> dict[str, Any]:
        """Return the attributes that a model file holds."""
        return self.public(self.shared + self.own)

    def check(self) -> None:
        """Raise ValueError if the model could not be scored, or a fit could not continue from it."""
        model, mixture = self.estimator, self.mixture()
        K, d = mixture.means.shape
        model._validate_params()
        if model.n_components != K:
            raise ValueError(f"n_components is {model.n_components}, but means_ has {K} rows.")
        if abs(mixture.all_weights.sum() - 1) > 1e-4:
            raise ValueError(f"weights_{' and noise_weight_' if mixture.noise else ''} do not sum to 1.")
        if self.has("covariances_"):
            form, values = self.matrices("covariances_", (K, d))
            _check_factors(form(values), mixture.covariance)
        if self.has("precisions_"):
            self.matrices("precisions_", (K, d))
        if getattr(model, "n_features_in_", d) != d or len(getattr(model, "feature_names_in_", range(d))) != d:
            raise ValueError(f"n_features_in_ or feature_names_in_ disagrees with the {d} columns of means_.")
        self.check_at_least(lower_bound_=-np.inf, n_iter_=0, n_samples_seen_=0, n_batches_=1, shrinkage_=0)
        for name, shape in (("reg_covar_", (d,)), ("blur_", (K, d))):
            if self.has(name) and self.array(name, shape).min() < 0:
                raise ValueError(f"{name} must not be negative.")
        classes = getattr(model, "classes_", ())
        if np.ndim(classes) != 1 or len(set(classes) - {None}) < sum(label is not None for label in classes):
            raise ValueError("classes_ must be a list of distinct labels.")
        if len(classes) > K:
            raise ValueError("There are more classes_ than components.")

    def check_at_least(self, **minima: float) -> None:
        """Raise ValueError if one of these attributes is present, and is not a number or is below its minimum."""
        for name, least in minima.items():
            if not (isinstance(value := getattr(self.estimator, name, least), Real) and float(value) >= least):
                raise ValueError(f"{name} must be a number of at least {least}, got {value!r}.")


def _check_factors(stated: Covariance, implied: Covariance) -> None:
    """Refuse factors ``U`` unless ``U' covariance U`` is the identity, to well beyond float32's rounding."""
    if not (stated.variances > 0).all():
        raise ValueError("covariances_ must have a positive diagonal.")
    if stated.scatter.matrices and implied.scatter.matrices:
        U = implied.factors
        scales = (np.sqrt(stated.variances)[:, None, :] @ np.abs(U))[:, 0]
        errors = (U.swapaxes(1, 2) @ stated.values @ U - np.eye(U.shape[1])) / FULL.outer(scales, scales)
    else:
        errors = stated.variances * implied.scales**2 - 1
    if not np.abs(errors).max() < 1e-3:
        raise ValueError("covariances_ and precisions_cholesky_ describe different models. Set both, or neither.")


def _permuted_classes(classes: Array, order: Array) -> Array:
    """Reorder ``classes_``, which may omit the last components. If one of those moves forward, its class is None."""
    last = np.flatnonzero(order < len(classes)).max(initial=-1)
    if last < len(classes):
        return classes[order[: last + 1]]
    labels = [*classes.tolist(), *[None] * len(order)]
    return np.array([labels[k] for k in order[: last + 1]], object)


@np.errstate(divide="ignore")
def log_of_weights(weights: Array) -> Array:
    """Return the logarithms, with no warning for a weight of zero."""
    return np.log(weights)


# ---------------------------------------------------------------- rounding to the type of the data


def cast_weights(weights: Array, dtype: np.dtype) -> Array:
    """Round weights so that none underflows to zero, and no partial sum exceeds 1, which ``multinomial`` refuses."""
    cast = weights.astype(dtype)
    if dtype == SINGLE and cast[:-1].sum(dtype=np.float64) > 1:
        cast = np.where(cast > weights, np.nextafter(cast, 0), cast)
    return np.where(weights > 0, np.maximum(cast, np.finfo(dtype).tiny), 0)


def _keep_definite(covariances: Array) -> None:
    """If rounding to float32 has left a matrix singular, raise the diagonals in place by ``d`` rounding errors."""
    d = covariances.shape[-1]
    try:
        np.linalg.cholesky(covariances.astype(np.float64) * (1 - 1e-12 * np.eye(d)))
    except np.linalg.LinAlgError:
        covariances[..., np.arange(d), np.arange(d)] *= 1 + d * np.finfo(np.float32).eps


@np.errstate(over="ignore")
def cast_matrices(covariance: Covariance, dtype: np.dtype) -> list[Array]:
    """Return covariances, precisions and their factors in ``dtype``, or in float64 if float32 cannot hold them."""
    values, factors = covariance.values.astype(dtype, "C"), covariance.factors.astype(dtype, "C")
    precisions = covariance.precisions().astype(dtype, "C", copy=False)
    if not all_finite(values):
        advice = "Pass float64 data, or rescale" if dtype == SINGLE else "Rescale"
        raise ValueError(f"A variance is too large for {dtype}. {advice} the columns.")
    if not all_finite(precisions):
        if dtype == SINGLE:
            return cast_matrices(covariance, DOUBLE)
        raise ValueError("A variance is too small for float64. Rescale the columns.")
    if dtype == SINGLE and covariance.scatter.matrices:
        _keep_definite(values)
    return [values, precisions, factors]


# ---------------------------------------------------------------- the user's weights, and the parameter `fixed`


def read_weights(values: Any, n_components: int, normalised: bool = True) -> Array:
    """Validate a user's mixing weights, with scikit-learn's messages. If ``normalised``, they must add up to 1."""
    weights = as_parameter(values, "weights", (n_components,))
    if weights.min() < 0 or weights.max() > 1:
        raise ValueError(
            "The parameter 'weights' should be in the range [0, 1], "
            f"but got max value {weights.min():.5f}, min value {weights.max():.5f}"
        )
    if normalised and abs(weights.sum() - 1) > 1e-6:
        raise ValueError(f"The parameter 'weights' should be normalized, but got sum(weights) = {weights.sum():.5f}")
    return weights


def _read_components(name: str, components: Any, n_components: int) -> list[int]:
    indices = np.atleast_1d(sorted(components) if isinstance(components, set | frozenset) else components)
    if indices.size and not (
        indices.ndim == 1 and indices.dtype.kind in "iu" and 0 <= indices.min() <= indices.max() < n_components
    ):
        raise ValueError(f"fixed[{name!r}] must list components from 0 to {n_components - 1}, got {components!r}.")
    return sorted(set(indices.tolist()))


def fixed_components(fixed: Any, n_components: int) -> dict[str, list[int]]:
    """Validate ``fixed``, and return for each parameter that it names the components in which it is fixed."""
    names = (fixed,) if isinstance(fixed, str) else tuple(fixed or ())
    if not all(name in FIXABLE for name in names):
        raise ValueError(f"fixed may hold only {FIXABLE}, got {fixed!r}.")
    if isinstance(fixed, Mapping):
        return {name: _read_components(name, fixed[name], n_components) for name in sorted(names)}
    return {name: list(range(n_components)) for name in names}


def read_fixed(fixed: Any, n_components: int) -> Held:
    """Return the parameters that are fixed in every component, and those that are fixed only in some."""
    listed = fixed_components(fixed, n_components)
    whole = tuple(name for name, components in listed.items() if len(components) == n_components)
    return Held(whole, **{name: tuple(components) for name, components in listed.items() if name not in whole})

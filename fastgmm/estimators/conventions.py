"""What scikit-learn and its users expect of an estimator: overrides, seeds, messages, column checks and conversion."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ..core.rows import Rows
from ..core.runtime import warn
from ..data.dataset import Dataset, InMemory
from ..families.gaussian.attributes import AnyMixture
from ..fitting.progress import Observer, Progress
from ..fitting.run import Status
from ..models.ridge import FALLBACK
from .attributes import attributes, feature_names, view_of

if TYPE_CHECKING:
    from .base import Estimator, Model

SCORING_HOOKS = (
    "_estimate_log_prob",
    "_estimate_log_weights",
    "_estimate_weighted_log_prob",
    "_estimate_log_prob_resp",
)
"""The `HOOKS` that scikit-learn also calls to predict and score."""

HOOKS = (
    "_check_parameters",
    "_initialize_parameters",
    "_initialize",
    "_e_step",
    "_m_step",
    "_compute_lower_bound",
    "_get_parameters",
    "_set_parameters",
    *SCORING_HOOKS,
    "_estimate_weights",
    "_estimate_means",
    "_estimate_precisions",
    "_estimate_wishart_full",
    "_estimate_wishart_tied",
    "_estimate_wishart_diag",
    "_estimate_wishart_spherical",
    "_check_weights_parameters",
    "_check_means_parameters",
    "_check_precision_parameters",
    "_checkcovariance_prior_parameter",
)
"""The steps of scikit-learn's EM loop. Our kernels do their work without calling them, so ignore any override."""

PRINTERS = ("_print_verbose_msg_init_beg", "_print_verbose_msg_iter_end", "_print_verbose_msg_init_end")

LIBRARIES = ("sklearn.mixture._", "sklearn.base", "fastgmm.")
"""Code from a module whose name starts with one of these is not a user's override."""

VALIDATION = "sklearn.utils.validation"
"""The module by which programs filter the warnings about feature names."""

_spare_generators: list[np.random.RandomState] = []


def is_original(method: Any) -> bool:
    """Whether a bound method's code is scikit-learn's or ours."""
    try:
        return method.__func__.__globals__["__name__"].startswith(LIBRARIES)
    except (AttributeError, KeyError):
        return False


def overridden(model: AnyMixture, names: Iterable[str] = HOOKS) -> str | None:
    """Return the first of these methods that ``model`` replaces, if it replaces any."""
    for name in names:
        if (hook := getattr(model, name, None)) and not is_original(hook):
            return name
    return None


def check_model(model: object) -> AnyMixture:
    """Return ``model``, if it is one of our mixtures or scikit-learn's."""
    if not isinstance(model, AnyMixture):
        raise TypeError(f"Expected a fitted GaussianMixture or BayesianGaussianMixture, got {type(model).__name__}.")
    return model


@contextmanager
def random_stream(seed: Any) -> Iterator[np.random.RandomState]:
    """Provide ``check_random_state(seed)`` for the length of a ``with`` block.

    Constructing a RandomState takes a tenth as long as a small fit, so one that is not in use is reseeded instead.
    """
    if not isinstance(seed, int | np.integer):
        yield check_random_state(seed)
        return
    try:
        rng = _spare_generators.pop()
    except IndexError:
        rng = np.random.RandomState()
    rng.seed(int(seed))
    yield rng
    _spare_generators.append(rng)


class Verbose(Observer):
    """Prints a fit's progress through scikit-learn's own methods for ``verbose``."""

    def __init__(self, model: AnyMixture) -> None:
        self._model = model

    def began(self, progress: Progress, index: int) -> None:
        self._model._print_verbose_msg_init_beg(index)

    def stepped(self, progress: Progress, index: int) -> None:
        run = progress.runs[index]
        self._model._print_verbose_msg_iter_end(len(run.bounds), run.change)

    def ended(self, progress: Progress, index: int) -> None:
        if (run := progress.runs[index]).bounds:
            self._model._print_verbose_msg_init_end(run.bound, run.status is Status.CONVERGED)


def warn_unconverged() -> None:
    """Give scikit-learn's warning, as from its module, since programs filter it with ``module="sklearn"``."""
    warn(
        "Best performing initialization did not converge. Try different init parameters, or increase max_iter, "
        "tol, or check for degenerate data.",
        ConvergenceWarning,
        module="sklearn.mixture._base",
    )


def _listed(title: str, names: set[str]) -> str:
    lines = [f"- {name}\n" for name in sorted(names)]
    return "".join([f"{title}:\n", *lines[:5], "- ...\n" if len(lines) > 5 else ""]) if names else ""


def check_columns(model: BaseEstimator, data: Dataset, n_features: int | None = None) -> None:
    """Refuse data whose columns differ in name or number from the fitted model's, in scikit-learn's words."""
    fitted, kind = feature_names(model), type(model).__name__
    if fitted and data.columns and fitted != data.columns:
        differences = _listed("Feature names unseen at fit time", {*data.columns} - {*fitted})
        differences += _listed("Feature names seen at fit time, yet now missing", {*fitted} - {*data.columns})
        order = f"Feature names must be in the same order as they were in fit.\nThat was {fitted}."
        raise ValueError(f"The feature names should match those that were passed during fit.\n{differences or order}")
    if fitted and not data.columns and isinstance(data, InMemory):
        warn(f"X does not have valid feature names, but {kind} was fitted with feature names", module=VALIDATION)
    if data.columns and not fitted and isinstance(data, InMemory):
        warn(f"X has feature names, but {kind} was fitted without feature names", module=VALIDATION)
    check_width(model, data, n_features)


def check_width(model: BaseEstimator, data: Dataset | Rows, n_features: int | None = None) -> None:
    """Refuse data with another number of columns than ``n_features``, which by default is that of ``means_``."""
    if data.n_features != (expected := n_features or np.shape(model.means_)[-1]):
        raise ValueError(
            f"X has {data.n_features} features, but {type(model).__name__} is expecting {expected} features as input."
        )


def share_attributes(source: AnyMixture, target: AnyMixture) -> None:
    """Give ``target`` the attributes of ``source`` that both libraries have."""
    view = attributes(source)
    attributes(target).assign(view.public(view.shared), view.shared)


def twin_of(stock: AnyMixture, cls: type[Model]) -> Model:
    """Return one of our estimators that shares the parameters and attributes of scikit-learn's ``stock``."""
    twin = cls(**{name: getattr(stock, name) for name in view_of(cls).stock._parameter_constraints})
    share_attributes(stock, twin)
    if isinstance(bound := getattr(twin, "lower_bound_", None), np.ndarray):  # as in its tied Bayesian models
        twin.lower_bound_ = bound.item()
    return twin


def from_sklearn(model: AnyMixture, cls: type[Model]) -> Model:
    """Return an independent copy of scikit-learn's ``model``, in our class ``cls``."""
    if not isinstance(model, stock := view_of(cls).stock):
        raise TypeError(f"Expected a sklearn.mixture.{stock.__name__}, got {type(model).__name__}.")
    if hook := overridden(model):
        raise TypeError(f"{type(model).__name__} overrides {hook}, which fastgmm's fused pass cannot honour.")
    return deepcopy(model if isinstance(model, cls) else twin_of(model, cls))


def to_sklearn(model: Estimator) -> AnyMixture:
    """Return an independent copy of ``model``, in scikit-learn's class."""
    view = attributes(model)
    parameters = {name: getattr(model, name) for name in view.stock._parameter_constraints}
    parameters["covariance_type"] = view.model.public_form.name
    if isinstance(model.reg_covar, str):
        parameters["reg_covar"] = float(np.min(getattr(model, "reg_covar_", FALLBACK)) or FALLBACK)
    stock = view.stock()
    automatic = [name for name, value in parameters.items() if isinstance(value, str) and value == "auto"]
    stock.set_params(**{name: value for name, value in parameters.items() if name not in automatic})
    share_attributes(copy(model), stock)
    return deepcopy(stock)

"""What scikit-learn expects of an estimator, apart from the mathematics."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import validate_parameter_constraints

from ..core.runtime import warn
from ..data.dataset import Dataset, InMemory
from ..fitting.progress import Observer, Progress
from ..fitting.run import Status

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
"""The steps of scikit-learn's EM loop. The fused pass never calls them, so it cannot honour an override."""

PRINTERS = ("_print_verbose_msg_init_beg", "_print_verbose_msg_iter_end", "_print_verbose_msg_init_end")

LIBRARIES = ("sklearn.mixture._", "sklearn.base", "fastgmm.")

VALIDATION = "sklearn.utils.validation"
"""The module by which programs filter the warnings about feature names."""

_idle: list[np.random.RandomState] = []


def is_original(method: Any) -> bool:
    """Whether a bound method's code is scikit-learn's or ours."""
    try:
        return method.__func__.__globals__["__name__"].startswith(LIBRARIES)
    except (AttributeError, KeyError):
        return False


def overridden(model: Any, names: Iterable[str] = HOOKS) -> str | None:
    """Return the first of these methods that ``model`` replaces, if it replaces any."""
    for name in names:
        if (hook := getattr(model, name, None)) and not is_original(hook):
            return name
    return None


def check_model(model: Any) -> Any:
    """Return ``model``, if it is one of our mixtures or scikit-learn's."""
    if not isinstance(model, GaussianMixture | BayesianGaussianMixture):
        raise TypeError(f"Expected a fitted GaussianMixture or BayesianGaussianMixture, got {type(model).__name__}.")
    return model


def _check_value(caller: str, name: str, value: Any, *constraints: Any) -> None:
    validate_parameter_constraints({name: constraints}, {name: value}, caller)


_check_constant = lru_cache(maxsize=256, typed=True)(_check_value)


def check_parameters(model: Any) -> None:
    """Do as scikit-learn's ``_validate_params``, a third of a small fit, but trust defaults and what passed before."""
    cls = type(model)
    if not cls.__module__.startswith(LIBRARIES):
        validate_parameter_constraints(model._parameter_constraints, model.get_params(deep=False), cls.__name__)
        return
    defaults = cls.__init__.__kwdefaults__
    for name, constraints in model._parameter_constraints.items():
        value = getattr(model, name)
        if (name in defaults and value is defaults[name]) or constraints == "no_validation":
            continue
        if type(value) in (bool, int, float, str):
            _check_constant(cls.__name__, name, value, *constraints)
        elif not (type(value) is np.ndarray and "array-like" in constraints):
            _check_value(cls.__name__, name, value, *constraints)


@contextmanager
def random_stream(seed: Any) -> Iterator[np.random.RandomState]:
    """Lend ``check_random_state(seed)``. A new RandomState takes a tenth of a small fit, so an idle one is reseeded."""
    if not isinstance(seed, int | np.integer):
        yield check_random_state(seed)
        return
    try:
        rng = _idle.pop()
    except IndexError:
        rng = np.random.RandomState()
    rng.seed(int(seed))
    yield rng
    _idle.append(rng)


class Verbose(Observer):
    """scikit-learn's ``verbose`` text."""

    def __init__(self, model: Any) -> None:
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
    """Warn in scikit-learn's words and name: programs filter with ``module="sklearn"``."""
    warn(
        "Best performing initialization did not converge. Try different init parameters, or increase max_iter, "
        "tol, or check for degenerate data.",
        ConvergenceWarning,
        module="sklearn.mixture._base",
    )


def _listed(title: str, names: set[str]) -> str:
    lines = [f"- {name}\n" for name in sorted(names)]
    return "".join([f"{title}:\n", *lines[:5], "- ...\n" if len(lines) > 5 else ""]) if names else ""


def feature_names(model: Any) -> list[str]:
    """Return the names of a model's columns. There are none unless it was fitted to named ones."""
    return list(getattr(model, "feature_names_in_", ()))


def check_columns(model: Any, data: Dataset, n_features: int | None = None) -> None:
    """Refuse data with other columns than the fitted model's, in scikit-learn's words. A mixture knows its width."""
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


def check_width(model: Any, data: Dataset, n_features: int | None = None) -> None:
    """Refuse data with another number of columns than the model's."""
    if data.n_features != (expected := n_features or np.shape(model.means_)[-1]):
        raise ValueError(
            f"X has {data.n_features} features, but {type(model).__name__} is expecting {expected} features as input."
        )

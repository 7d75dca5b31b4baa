"""Make scikit-learn's own mixture classes run on fastgmm."""

import logging
from collections.abc import Callable
from functools import partial, wraps
from types import MethodType
from typing import Any

import numpy as np
from sklearn import get_config

from .core.covariance import SingularCovariance
from .data.sources import is_dask, is_stored_array
from .estimators.attributes import view_of
from .estimators.base import Estimator
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.conventions import HOOKS, PRINTERS, is_original, overridden, share_attributes, twin_of
from .estimators.fitting import fit_and_predict, fit_model
from .estimators.gaussian import GaussianMixture
from .estimators.parameters import check_parameters
from .estimators.prepared import Kept, Snapshot
from .families.gaussian.attributes import AnyMixture
from .models.covariance_models import SKLEARN_NAMES

logger = logging.getLogger("fastgmm")

# score, bic and aic go through score_samples.
METHODS = ("fit", "fit_predict", "predict", "predict_proba", "score_samples")

FITS: dict[str, Callable[..., Any]] = {"fit": fit_model, "fit_predict": fit_and_predict}

STEPS = (*HOOKS, *PRINTERS)
"""What scikit-learn's methods call and ours do not. A model that overrides any of them is left to scikit-learn."""


def _shared_state(model: AnyMixture) -> Snapshot:
    """A twin shares its arrays with the model, so it needs to be made again only if one is replaced."""
    return Snapshot(model, [*model._parameter_constraints, *view_of(type(model)).shared])


_KEPT_TWINS: dict[type[Estimator], Kept[Estimator]] = {
    ours: Kept(partial(twin_of, cls=ours), _shared_state) for ours in (GaussianMixture, BayesianGaussianMixture)
}

_replaced: dict[tuple[type, str], Any] = {}  # each class's original method, or None if it inherited it
_reported: set[tuple[str, ...]] = set()


def _obstacle(model: AnyMixture, method: str) -> str | None:
    """Say why fastgmm cannot serve this call, if it cannot."""
    if hook := overridden(model, (*STEPS, "fit_predict") if method == "fit" else STEPS):
        return f"it overrides {hook}"
    if get_config()["array_api_dispatch"]:
        return "array API dispatch is on"
    if not isinstance(model.covariance_type, str) or model.covariance_type not in SKLEARN_NAMES:
        return f"covariance_type is {model.covariance_type!r}"
    return None


def _report(*call: str) -> None:
    """Warn of each kind of fallback once, so that a scoring loop does not flood the terminal."""
    logger.log(logging.INFO if call in _reported else logging.WARNING, "%s.%s runs on scikit-learn because %s.", *call)
    _reported.add(call)


def _replacement(ours: type[Estimator], method: str) -> Callable[..., Any]:
    """Return a ``method`` for scikit-learn's class that runs on ``ours`` if it can, and else runs the original."""
    original, fits = getattr(view_of(ours).stock, method), method in FITS
    kept_twin = _KEPT_TWINS[ours]
    replaced_by_other = not is_original(MethodType(original, ours))

    @wraps(original)
    def replacement(self: AnyMixture, X: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs) > (1 if fits else 0) or set(kwargs) - {"y"}:
            return original(self, X, *args, **kwargs)  # the arguments are wrong, so this raises TypeError
        if reason := "another library has replaced the method" if replaced_by_other else _obstacle(self, method):
            _report(type(self).__name__, method, reason)
            return original(self, X, *args, **kwargs)
        if fits and is_original(self._validate_params):
            check_parameters(self)
        elif fits:
            self._validate_params()
        logger.debug("%s.%s runs on fastgmm.", type(self).__name__, method)
        if is_stored_array(X) or is_dask(X):
            X = np.asarray(X)  # as scikit-learn would, so that the start is the same and the answers are not lazy
        twin = twin_of(self, ours) if fits else kept_twin(self)
        try:
            # Our advice on overfitting names parameters that scikit-learn's estimators lack.
            result = FITS[method](twin, X, advise=False) if fits else getattr(twin, method)(X)
        except SingularCovariance:
            raise
        except (ValueError, TypeError) as error:
            refusal = str(error).rstrip(".")
        else:
            if fits:
                share_attributes(twin, self)
            return self if method == "fit" else result
        # scikit-learn takes some data and hand-built models that we refuse. If it refuses too, its error stands.
        result = original(self, X, *args, **kwargs)
        _report(type(self).__name__, method, f"fastgmm refuses the call: {refusal}")
        return result

    return replacement


def patch() -> None:
    """Run ``sklearn.mixture``'s estimators on fastgmm's kernels, in this process.

    The methods of the stock classes are replaced, so modules that imported them earlier speed up too, and models
    still pickle as scikit-learn's. A call that fastgmm cannot serve runs the original, and says why on the
    "fastgmm" logger.

    Examples
    --------
    >>> import sklearn.mixture
    >>> fastgmm.patch()
    >>> stock = sklearn.mixture.GaussianMixture(3, random_state=0).fit(X)
    >>> fastgmm.unpatch()
    """
    for ours in _KEPT_TWINS:
        stock = view_of(ours).stock
        for method in METHODS:
            if (stock, method) not in _replaced:
                _replaced[stock, method] = vars(stock).get(method)
                setattr(stock, method, _replacement(ours, method))


def unpatch() -> None:
    """Undo `patch`.

    Examples
    --------
    >>> fastgmm.patch()
    >>> fastgmm.unpatch()
    >>> fastgmm.is_patched()
    False
    """
    _reported.clear()
    while _replaced:
        (stock, method), original = _replaced.popitem()
        if original is None:
            delattr(stock, method)
        else:
            setattr(stock, method, original)


def is_patched() -> bool:
    """Return whether `patch` is in force.

    Examples
    --------
    >>> fastgmm.is_patched()
    False
    """
    return bool(_replaced)

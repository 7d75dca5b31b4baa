"""fastgmm's public names and ready models, for a commit that may not have them."""

import warnings
from importlib import import_module
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .cases import Case


def api(name: str) -> Any:
    """Return ``fastgmm.<name>``, or make asv skip the benchmark on a commit from before that name."""
    warnings.simplefilter("ignore", ConvergenceWarning)  # benchmarks cut their fits short
    package = import_module("fastgmm")
    if name not in getattr(package, "__all__", ()):
        raise NotImplementedError(f"This commit has no fastgmm.{name}.")
    return getattr(package, name)


def stepper(case: Case, n_jobs: int = 1) -> Any:
    """Return a fitted model whose next ``fit`` is one EM iteration."""
    return api("GaussianMixture")(max_iter=1, warm_start=True, n_jobs=n_jobs, **case.start()).fit(case.data())

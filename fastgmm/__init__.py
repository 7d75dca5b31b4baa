"""Fast Gaussian mixtures on fused SIMD kernels, with scikit-learn's interface.

Names are imported on first use, so that `cluster_stats` starts without scikit-learn.
"""

from typing import TYPE_CHECKING, Any

from .core import runtime

if TYPE_CHECKING:
    from . import plot, reference
    from .applications.classifier import MixtureClassifier
    from .applications.outliers import MixtureOutlierDetector
    from .core.stats import ClusterStats
    from .estimators.bayesian import BayesianGaussianMixture
    from .estimators.derived import match_components
    from .estimators.gaussian import GaussianMixture
    from .functions import cluster_stats, log_density
    from .loading import load
    from .many.bootstrap import bootstrap
    from .many.groups import fit_groups
    from .many.likelihood_ratio import likelihood_ratio_test
    from .patching import is_patched, patch, unpatch
    from .selection import select

__version__ = "0.3.0"

__all__ = [
    "BayesianGaussianMixture",
    "ClusterStats",
    "GaussianMixture",
    "MixtureClassifier",
    "MixtureOutlierDetector",
    "bootstrap",
    "cluster_stats",
    "fit_groups",
    "is_patched",
    "likelihood_ratio_test",
    "load",
    "log_density",
    "match_components",
    "patch",
    "plot",
    "reference",
    "select",
    "unpatch",
]

_HOMES = {
    "BayesianGaussianMixture": "estimators.bayesian",
    "ClusterStats": "core.stats",
    "GaussianMixture": "estimators.gaussian",
    "MixtureClassifier": "applications.classifier",
    "MixtureOutlierDetector": "applications.outliers",
    "bootstrap": "many.bootstrap",
    "cluster_stats": "functions",
    "fit_groups": "many.groups",
    "is_patched": "patching",
    "likelihood_ratio_test": "many.likelihood_ratio",
    "load": "loading",
    "log_density": "functions",
    "match_components": "estimators.derived",
    "patch": "patching",
    "select": "selection",
    "unpatch": "patching",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(runtime.load(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return runtime.load(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])

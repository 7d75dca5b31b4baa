"""Say when a fit has too few rows for its parameters."""

from typing import Any

from ..core.runtime import warn
from ..fitting.search.candidates import fewest_rows
from ..fitting.settings import Result, Settings
from ..models.covariance_models import LowRankModel

FEWEST_COLUMNS = 32
"""With fewer columns, a small component is an ordinary sight and costs little."""

SILENCED = "__patched__"
"""The attribute that marks an estimator as working for one of scikit-learn's, which has none of the remedies."""


def warn_of_too_few_rows(estimator: Any, settings: Settings, result: Result, n_rows: int = 0) -> None:
    """Warn if most rows lie in components too small for their own covariances. Weights may count for more rows."""
    weights, (K, d), model = result.mixture.weights, result.mixture.means.shape, settings.model
    guarded = settings.shrinkage or settings.prior or "covariances" in settings.fixed
    if d < FEWEST_COLUMNS or K == 1 or not model.own_matrices or guarded or SILENCED in vars(estimator):
        return
    needed = fewest_rows(model, d)
    small = weights * max(result.weight, n_rows) < needed
    if weights[small].sum() > 0.5:
        remedies = 'Pass shrinkage="auto", or covariance_type="lowrank" with a small rank.'
        if isinstance(model, LowRankModel):
            remedies = 'Lower the rank, or pass shrinkage="auto".'
        warn(
            f"This fit has too few rows for its {settings.n_parameters(d):,} parameters, so it will score new rows "
            f"badly: {small.sum()} of its {K} components have fewer than the {needed} rows that each needs. {remedies}"
        )

"""`likelihood_ratio_test`: K against K + 1 components, by the parametric bootstrap (McLachlan, 1987)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.rows import Rows
from ..core.scatter import Array
from ..core.table import Report, Table, plural
from ..data.dataset import InMemory
from ..data.sampling import WeightTotals, everything
from ..estimators.combinations import ERRORS, check_combinations
from ..estimators.fitting import data_to_compare_on, template_for
from ..estimators.gaussian import GaussianMixture
from ..estimators.parameters import settings_of
from ..fitting.family import Result
from ..fitting.fit import plan_fit
from ..fitting.plans import Plan, carry_out, together
from ..fitting.search import stream
from ..fitting.settings import Settings
from .recording import Recording
from .schedule import carry_out_all, describe_failures, draw_seeds, numbers_held, successes

MOST_NUMBERS = 2**27
"""The largest resample that counts may call for."""


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatioTest(Report):
    """What `fastgmm.likelihood_ratio_test` found.

    Attributes
    ----------
    n_components : int
        Under the null hypothesis. The alternative has one more.
    covariance_type : str
    statistic : float
        Twice the gain in the total log-likelihood from that one more component.
    pvalue : float
        The fraction of the resamples, with the data counted as one, whose statistic is at least as large.
    null_statistics : ndarray
        The statistic of each resample that succeeded.
    failures : dict
        For each reason, how many resamples failed and were left out.

    Examples
    --------
    >>> test = fastgmm.likelihood_ratio_test(X[:, 2:3], 1, n_resamples=19, random_state=0)  # 1 against 2
    >>> test.null_statistics.shape
    (19,)
    """

    n_components: int
    covariance_type: str
    statistic: float
    pvalue: float
    null_statistics: Array
    failures: dict[str, int]

    def tables(self) -> list[Table]:
        """Return the statistic, the value that would just be significant at 5%, and the p-value."""
        K, null = self.n_components, self.null_statistics
        row = [f"{K} against {K + 1}", self.statistic, np.quantile(null, 0.95), self.pvalue]
        header = ["components", "statistic", "95th percentile of the null", "p-value"]
        title = f"Likelihood-ratio test of {self.covariance_type} models, from {plural(len(null), 'resample')}"
        return [Table([row], header, title, describe_failures(self.failures))]


def _one_for_each_observation(rows: Rows) -> Rows:
    """Repeat each row as often as it is counted, if the weights are whole numbers."""
    totals = WeightTotals.of(InMemory(rows))
    if rows.weights is None or not totals.whole:
        return rows
    if totals.total * rows.n_features > MOST_NUMBERS:
        raise ValueError(
            f"sample_weight counts {totals.total:.3g} observations, and the test would have to simulate them "
            "all, many times. At that size any small misfit is significant: compare the models by BIC."
        )
    repeated = rows.take(np.arange(len(rows)).repeat(rows.weights.astype(np.intp)))
    return replace(repeated, weights=None, n_jobs=rows.n_jobs)


def _compare(rows: Rows, settings: Settings, seed: int) -> Plan[tuple[float, Result]]:
    """Fit both models. Return the statistic, and the smaller model."""
    data, sizes = InMemory(rows), (settings.n_components, settings.n_components + 1)
    null, larger = yield from together(
        plan_fit(data, replace(settings, n_components=K), stream(seed, K)) for K in sizes
    )
    return max(0.0, 2 * (larger.bound - null.bound) * null.weight), null  # the larger model contains the smaller


def likelihood_ratio_test(
    X: Any,
    n_components: int,
    covariance_type: str = "full",
    n_resamples: int = 199,
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    progress: bool = False,
    **params: Any,
) -> LikelihoodRatioTest:
    """Test ``n_components`` against one more. A small p-value is evidence for the larger model.

    The statistic has no chi-squared distribution for mixtures. So data sets are drawn from the smaller model, and
    both models are fitted to each, by the very search that the data get.

    Parameters
    ----------
    X : array-like of shape (n, d), or a source
        A source is read into memory.
    n_components : int
    covariance_type : str
    n_resamples : int
        The p-value is at least ``1 / (n_resamples + 1)``.
    random_state : int, RandomState or None
    sample_weight : array-like of shape (n,), optional
        Whole numbers count observations. Other weights stay with their rows in each resample.
    n_jobs : int, optional
        Threads. The result does not depend on it.
    progress : bool
        Show a progress bar. Needs tqdm.
    **params
        For `GaussianMixture`, such as ``missing="marginalize"``.

    Returns
    -------
    LikelihoodRatioTest

    Examples
    --------
    >>> test = fastgmm.likelihood_ratio_test(X[:, 2:3], 1, n_resamples=19, random_state=0)  # 1 against 2
    >>> test.pvalue
    0.05
    """
    check_combinations(None, "likelihood_ratio_test", *params.keys() & {ERRORS})
    params |= {"n_components": n_components, "covariance_type": covariance_type, "n_jobs": n_jobs}
    template = template_for("likelihood_ratio_test", GaussianMixture, params)
    seeds = draw_seeds(n_resamples, random_state)
    data = data_to_compare_on("likelihood_ratio_test", template, X, sample_weight=sample_weight)
    settings, rows = settings_of(template, data.n_features), replace(everything(data), n_jobs=n_jobs)
    rows.check_finite()
    recording, own_seed = Recording(_one_for_each_observation(rows)), seeds[0] + 2**31
    statistic, smaller = carry_out(_compare(recording.rows, settings, own_seed))
    null = recording.before_rounding(smaller, settings, stream(own_seed))

    def plan_of(job: int, n_jobs: int | None) -> Plan[float]:
        resample = replace(recording.draw(null, stream(seeds[job])), n_jobs=n_jobs)
        return (yield from _compare(resample, settings, seeds[job]))[0]

    sizes = [recording.rows.X.size] * len(seeds)
    held = 2 * numbers_held(settings, data.n_features, settings.searches)
    kept, failures = successes(carry_out_all(plan_of, sizes, held, n_jobs, "resample" if progress else None))
    pvalue = (1 + sum(each >= statistic for each in kept)) / (1 + len(kept))
    return LikelihoodRatioTest(n_components, covariance_type, float(statistic), float(pvalue), np.array(kept), failures)

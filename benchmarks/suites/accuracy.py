"""Error against the NumPy reference, so that lost accuracy shows as a regression."""

from typing import Any

import numpy as np

from .cases import COVARIANCE_TYPES, DTYPES, TYPICAL
from .data import Array
from .jobs import api


def relative_error(got: Array, want: Array, dtype: Any) -> float:
    """Return the largest error over the largest value, but at least 16 roundings: less moves with any reordering."""
    return float(np.maximum(np.abs(got - want).max() / np.abs(want).max(), 16 * np.finfo(dtype).eps))


class Error:
    params, param_names = (COVARIANCE_TYPES, DTYPES), ("covariance_type", "dtype")
    unit = "relative error"

    def setup(self, covariance_type: str, dtype: str) -> None:
        estimator, case = api("GaussianMixture"), TYPICAL.but(n=20_000, covariance_type=covariance_type, dtype=dtype)
        self.X = case.data()
        self.ours = estimator(max_iter=1, **case.start()).fit(self.X)
        self.exact = estimator(max_iter=1, backend="numpy", **case.start()).fit(self.X.astype(float))

    def track_covariances(self, *_: object) -> float:
        return relative_error(self.ours.covariances_, self.exact.covariances_, self.X.dtype)

    def track_scores(self, *_: object) -> float:
        want = self.exact.score_samples(self.X.astype(float))
        return relative_error(self.ours.score_samples(self.X), want, self.X.dtype)


class FarFromOrigin:
    params, param_names = ([3, 24],), ("d",)
    unit = "relative error"

    def setup(self, d: int) -> None:
        self.ours, self.exact = api("cluster_stats"), api("reference").cluster_stats
        self.case = TYPICAL.but(n=20_000, d=d)

    def track_scatter(self, *_: object) -> float:
        labels = np.random.default_rng(0).integers(self.case.K, size=self.case.rows)
        X = self.case.data() + 1e6 * labels[:, None]
        return relative_error(self.ours(X, labels).scatter, self.exact(X, labels).scatter, X.dtype)

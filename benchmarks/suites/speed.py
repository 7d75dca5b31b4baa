"""Times of warm calls, on one thread unless threads are the subject. Each `setup` loads the kernels."""

from copy import copy
from functools import partial

import numpy as np

from .cases import COVARIANCE_TYPES, DTYPES, REPEATED, SKLEARN_SETTINGS, SMALL, TYPICAL, WORKLOADS, Case
from .models import api, stepper


class _Iteration:
    def prepare(self, case: Case, n_jobs: int = 1) -> None:
        self.model, self.X = stepper(case, n_jobs), case.data()

    def step(self) -> None:
        copy(self.model).fit(self.X)  # a copy, so that every sample does the same work


class Iteration(_Iteration):
    params, param_names = (list(WORKLOADS),), ("workload",)

    def setup(self, name: str) -> None:
        self.prepare(WORKLOADS[name])

    def time_iteration(self, *_: object) -> None:
        self.step()


class Types(_Iteration):
    params, param_names = (COVARIANCE_TYPES, DTYPES), ("covariance_type", "dtype")

    def setup(self, covariance_type: str, dtype: str) -> None:
        self.prepare(TYPICAL.but(covariance_type=covariance_type, dtype=dtype))

    def time_iteration(self, *_: object) -> None:
        self.step()


class Rows(_Iteration):
    params, param_names = ([1000, 30_000, 1_000_000],), ("n",)

    def setup(self, n: int) -> None:
        self.prepare(TYPICAL.but(n=n))

    def time_iteration(self, *_: object) -> None:
        self.step()


class Columns(_Iteration):
    params, param_names = ([2, 24, 128],), ("d",)

    def setup(self, d: int) -> None:
        self.prepare(TYPICAL.but(n=20_000, d=d, K=8))

    def time_iteration(self, *_: object) -> None:
        self.step()


class Components(_Iteration):
    params, param_names = ([2, 64, 512],), ("K",)

    def setup(self, K: int) -> None:
        self.prepare(TYPICAL.but(n=20_000, K=K))

    def time_iteration(self, *_: object) -> None:
        self.step()


class Threads(_Iteration):
    params, param_names = ([1, 2, 4],), ("n_jobs",)
    threaded = True

    def setup(self, n_jobs: int) -> None:
        self.prepare(TYPICAL.but(n=1_000_000), n_jobs)

    def time_iteration(self, *_: object) -> None:
        self.step()


class ClusterStats:
    params, param_names = ([3, 16, 64], DTYPES), ("d", "dtype")

    def setup(self, d: int, dtype: str) -> None:
        self.stats, case = api("cluster_stats"), TYPICAL.but(n=6_000_000 // d, d=d, dtype=dtype)
        self.X, self.labels = case.data(), case.labels()
        self.time_labels()

    def time_labels(self, *_: object) -> None:
        self.stats(self.X, self.labels, n_jobs=1)


class SoftStats:
    params, param_names = (["full", "diag"],), ("scatter",)

    def setup(self, scatter: str) -> None:
        self.stats, self.X = api("cluster_stats"), TYPICAL.data()
        self.resp = np.random.default_rng(0).dirichlet(np.ones(TYPICAL.K), len(self.X))
        self.time_resp(scatter)

    def time_resp(self, scatter: str) -> None:
        self.stats(self.X, resp=self.resp, scatter=scatter, n_jobs=1)


class _Fit:
    def prepare(self, case: Case, estimator: str = "GaussianMixture", **params: object) -> None:
        self.model, self.X = api(estimator)(random_state=0, n_jobs=1, **case.model, **params), case.data()
        self.model.fit(self.X[:: max(1, len(self.X) // 2000)])


class Start(_Fit):
    params, param_names = (["pixels", "cells"], ["kmeans", "k-means++"]), ("workload", "init_params")

    def setup(self, name: str, init_params: str) -> None:
        self.prepare(WORKLOADS[name], init_params=init_params, max_iter=0)

    def time_start(self, *_: object) -> None:
        self.model.fit(self.X)


class Fit(_Fit):
    params, param_names = (["small", "column", "cells", "speech-tied"],), ("workload",)

    def setup(self, name: str) -> None:
        self.prepare({"small": SMALL, **WORKLOADS}[name])

    def time_fit(self, *_: object) -> None:
        self.model.fit(self.X)


class Bayesian(_Fit):
    params, param_names = (["column", "cells"],), ("workload",)

    def setup(self, name: str) -> None:
        self.prepare(WORKLOADS[name], "BayesianGaussianMixture", max_iter=10)

    def time_fit(self, *_: object) -> None:
        self.model.fit(self.X)


class RepeatedRows(_Fit):
    params, param_names = (list(REPEATED),), ("data",)

    def setup(self, name: str) -> None:
        self.prepare(REPEATED[name], max_iter=10, **SKLEARN_SETTINGS)
        self.model.fit_predict(self.X[:500_000])  # enough rows to load the kernels that merge them

    def time_fit_predict(self, *_: object) -> None:
        self.model.fit_predict(self.X)


class Prediction:
    params = (["pixels", "speech", "speaker-model"], ["predict", "predict_proba", "score_samples"])
    param_names = ("workload", "method")

    def setup(self, name: str, method: str) -> None:
        self.call, self.X = getattr(stepper(WORKLOADS[name]), method), WORKLOADS[name].data()
        self.call(self.X[:1000])

    def time_all_rows(self, *_: object) -> None:
        self.call(self.X)


class Queries:
    params, param_names = (["statistics", "predict_top", "impute"],), ("method",)

    def setup(self, method: str) -> None:
        case = TYPICAL.but(n=5000, d=100, K=8) if method == "impute" else WORKLOADS["speaker-model"]
        if not hasattr(model := stepper(case), "predict_top"):
            raise NotImplementedError("This commit has no predict_top, and takes minutes to impute.")
        X, options = case.data(), {"groups": np.arange(case.rows) // 42} if method == "statistics" else {}
        if method == "impute":
            X = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
        self.call = partial(getattr(model, method), X, **options)
        self.call()

    def time_all_rows(self, *_: object) -> None:
        self.call()


class OneRow:
    params, param_names = (["predict", "score_samples"],), ("method",)

    def setup(self, method: str) -> None:
        self.call, self.row = getattr(stepper(SMALL), method), SMALL.data()[:1]
        self.call(self.row)

    def time_100_calls(self, *_: object) -> None:
        for _call in range(100):
            self.call(self.row)

"""The latency of requests to a fitted model, on one thread."""

import pickle
from functools import partial

import numpy as np

from . import jobs
from .speed import _Timed

NARROW = jobs.SERVED["narrow"][0]


class Request(_Timed):
    params, param_names = (list(jobs.SERVED), [1, 50]), ("model", "rows")

    def job(self, name: str, n_rows: int) -> jobs.Call:
        case, params = jobs.SERVED[name]
        return partial(jobs.served(case, **params).score_samples, case.data()[:n_rows])


class FirstRequest(_Timed):
    """Unpickling a model and scoring one row, which lays the model out for the kernels."""

    params, param_names = (list(jobs.SERVED),), ("model",)

    def job(self, name: str) -> jobs.Call:
        case, params = jobs.SERVED[name]
        stored, row = pickle.dumps(jobs.served(case, **params)), case.data()[:1]
        return lambda: pickle.loads(stored).score_samples(row)


def _frame() -> jobs.Call:
    import pandas as pd

    frame = pd.DataFrame(NARROW.data()).add_prefix("x")
    return partial(jobs.served(NARROW).fit(frame).predict_proba, frame[:1])


def _with_a_gap() -> jobs.Call:
    row = NARROW.data()[:1].copy()
    row[0, 0] = np.nan
    return partial(jobs.served(NARROW, missing="marginalize").score_samples, row)


def _application(name: str, method: str) -> jobs.Call:
    X = NARROW.data()
    model = jobs.api(name)(4, random_state=0, n_jobs=1).fit(X, X[:, 0] > 0)
    return partial(getattr(model, method), X[:1])


ROUTES = {
    "frame": _frame,
    "missing value": _with_a_gap,
    "detector": partial(_application, "MixtureOutlierDetector", "predict"),
    "classifier": partial(_application, "MixtureClassifier", "predict_proba"),
}


class OtherRequest(_Timed):
    """One row in another form, or to another estimator."""

    params, param_names = (list(ROUTES),), ("route",)

    def job(self, name: str) -> jobs.Call:
        return ROUTES[name]()

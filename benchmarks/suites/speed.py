"""Times of warm calls, on one thread unless threads are the subject."""

from . import jobs
from .cases import EDGES, SMALL, TYPICAL, WORKLOADS

CASES = WORKLOADS | EDGES | {"small": SMALL}


class _Timed:
    def job(self, *params: object) -> jobs.Call:
        raise TypeError("A suite must say which call it times.")

    def setup(self, *params: object) -> None:
        self.call = self.job(*params)
        self.call()  # loads the kernels

    def time_call(self, *_: object) -> None:
        self.call()


class Iteration(_Timed):
    params, param_names = (list(CASES),), ("case",)

    def job(self, name: str) -> jobs.Call:
        return jobs.iteration(CASES[name])


class Threads(_Timed):
    params, param_names = ([20_000, 1_000_000], [2, 4]), ("n", "n_jobs")
    threaded = True

    def job(self, n: int, n_jobs: int) -> jobs.Call:
        return jobs.iteration(TYPICAL.but(n=n), n_jobs=n_jobs)


class ScikitLearnsModel(_Timed):
    params, param_names = (["small", "column", "textures", "descriptors-tied"],), ("case",)

    def job(self, name: str) -> jobs.Call:
        return jobs.stock_fit(CASES[name])


class Prediction(_Timed):
    params = (["n=100", "pixels", "spectra", "codebook"], ["predict", "predict_proba", "score_samples"])
    param_names = ("case", "method")

    def job(self, name: str, method: str) -> jobs.Call:
        return jobs.query(CASES[name], method)


class Feature(_Timed):
    params, param_names = (list(jobs.FEATURES),), ("feature",)

    def job(self, name: str) -> jobs.Call:
        return jobs.FEATURES[name]()

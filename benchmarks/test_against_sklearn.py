"""The comparison with scikit-learn under pytest-benchmark: one group for each job and workload."""

from typing import Any

import pytest
import sklearn.mixture

import fastgmm

from . import timing
from .suites.cases import WORKLOADS

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.parametrize("module", [sklearn.mixture, fastgmm], ids=["scikit-learn", "fastgmm"]),
    pytest.mark.parametrize("name", WORKLOADS),
]


def run(benchmark: Any, group: str, call: timing.Call, rounds: int) -> None:
    benchmark.group = group
    timing.keep_freed_memory()
    benchmark.pedantic(call, setup=timing.settle, rounds=rounds)


def test_three_iterations(benchmark: Any, name: str, module: Any) -> None:
    case = WORKLOADS[name]
    model, X = module.GaussianMixture(max_iter=3, **case.start()), case.data()
    run(benchmark, f"three iterations: {name}", lambda: model.fit(X), rounds=3)
    assert model.n_iter_ == 3


def test_default_fit(benchmark: Any, name: str, module: Any) -> None:
    case = WORKLOADS[name]
    model, X = module.GaussianMixture(random_state=0, **case.model), case.data()
    run(benchmark, f"default fit: {name}", lambda: model.fit(X), rounds=2)
    assert model.converged_


def test_predict(benchmark: Any, name: str, module: Any) -> None:
    case = WORKLOADS[name]
    model = module.GaussianMixture(max_iter=1, **case.start()).fit(X := case.data())
    run(benchmark, f"predict: {name}", lambda: model.predict(X), rounds=3)

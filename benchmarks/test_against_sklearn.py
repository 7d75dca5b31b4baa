"""Quick local timings against scikit-learn, under pytest-benchmark. Choose with ``-k``, such as ``-k spectra``."""

from functools import partial
from typing import Any

import pytest
import sklearn.mixture

import fastgmm

from .compare import timing
from .suites.cases import SKLEARN_SETTINGS, WORKLOADS


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("module", [sklearn.mixture, fastgmm], ids=["scikit-learn", "fastgmm"])
@pytest.mark.parametrize("job", ["iterations", "fit", "predict"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_same_model(benchmark: Any, name: str, job: str, module: Any) -> None:
    case = WORKLOADS[name]
    params = case.model | SKLEARN_SETTINGS | {"random_state": 0} if job == "fit" else case.start() | {"max_iter": 3}
    model, X = module.GaussianMixture(**params), case.data()
    call = partial(model.fit(X).predict if job == "predict" else model.fit, X)
    benchmark.group = f"{job}: {name}"
    timing.keep_freed_memory()
    benchmark.pedantic(call, setup=timing.settle, rounds=2)
    assert model.converged_ if job == "fit" else model.n_iter_ == 3

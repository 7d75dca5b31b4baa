"""Settings that keep the tests quick when several processes share the cores."""

import gc
import os

import pytest
import sklearn.cluster  # noqa: F401  (loads the OpenMP and BLAS libraries that are limited below)
from threadpoolctl import threadpool_limits

from fastgmm.backends.numba import build, loader

# For the processes that tests start. OMP_NUM_THREADS is left alone, since our own threads follow it.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}


@pytest.fixture(scope="session", autouse=True)
def no_wasted_time():
    """Idle BLAS and OpenMP threads spin, and the garbage collector would visit every test again and again."""
    gc.freeze()
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def only_variants_that_are_built():
    """A kernel that any test needs would otherwise keep users of the built package waiting."""
    yield
    assert not loader.ADDRESSES.keys() - build.variants().keys()


@pytest.fixture(autouse=True)
def sources_stay_sources(request, monkeypatch):
    """A fit reads a small source into memory, and then no test would see passes over a source."""
    if not request.node.get_closest_marker("loads_small_sources"):
        monkeypatch.setattr("fastgmm.fitting.fit.SAMPLE_NUMBERS", 0)

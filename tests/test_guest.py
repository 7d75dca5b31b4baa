"""fastgmm is a good guest in any process: forks, threads, signals, global state and memory."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import run, started

from fastgmm import BayesianGaussianMixture, GaussianMixture

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

FIT = """
import numpy as np
from fastgmm import GaussianMixture

X = np.random.default_rng(0).normal(size=(100_000, 3))  # enough for several blocks, and so for the threads

def fit():
    return GaussianMixture(3, n_jobs=2, tol=1, random_state=0).fit(X).means_.tobytes()
"""


@pytest.fixture(autouse=True)
def usual_threads(monkeypatch):
    """The processes of these tests have the BLAS threads that a user's would."""
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")


@posix
def test_forks_during_the_first_fit_and_after_it():
    """The first fit is held up while it imports the backend, and again while it loads a kernel."""
    script = """
        import multiprocessing, sys, threading, time

        held_up = {"import": threading.Event(), ".kernel": threading.Event()}

        def hold_up(event, arguments):
            importing = event == "import" and arguments[0] == "fastgmm.backends.numba.program"
            loading = event == "open" and str(arguments[0]).endswith(".kernel")
            if (importing or loading) and not (flag := held_up["import" if importing else ".kernel"]).is_set():
                flag.set()
                time.sleep(0.3)

        def fork():
            return multiprocessing.get_context("fork").Pool(1)

        sys.addaudithook(hold_up)
        (first := threading.Thread(target=fit)).start()
        pools = [fork() for flag in held_up.values() if flag.wait(60)]
        first.join()
        assert any(thread.name.startswith("fastgmm") for thread in threading.enumerate())
        print([pool.apply_async(fit).get(60) == fit() for pool in [*pools, fork()]])
    """
    assert run(FIT, script) == "[True, True, True]"


def test_threads_that_start_at_once_and_threads_that_outlive_the_main_one():
    script = """
        import atexit, threading
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(6) as pool:
            (expected,) = {future.result() for future in [pool.submit(fit) for _ in range(6)]}
        print(fit() == expected)
        atexit.register(lambda: print(fit() == expected))
        threading.Thread(target=lambda: (threading.main_thread().join(), print(fit() == expected))).start()
    """
    assert run(FIT, script).split() == ["True", "True", "True"]


@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
def test_concurrent_calls_give_the_serial_answers(cls):
    X = np.random.default_rng(0).normal(size=(60_000, 3))
    shared = cls(n_components=3, n_jobs=2, tol=1e3, random_state=0).fit(X)

    def work(seed):
        own = cls(n_components=2 + seed % 3, n_jobs=1 + seed % 2, tol=1e3, random_state=seed).fit(X[seed:])
        return np.r_[own.means_.ravel(), shared.score_samples(X[seed:]), shared.score(X[seed:])]

    with ThreadPoolExecutor(6) as pool:
        for seed, result in enumerate(pool.map(work, range(12))):
            assert_array_equal(result, work(seed))


@posix
def test_ctrl_c_is_answered_within_a_second_in_the_middle_of_a_pass():
    script = """
        import signal, numpy as np
        from fastgmm import GaussianMixture

        signal.signal(signal.SIGINT, signal.default_int_handler)
        means = np.random.default_rng(0).normal(size=(200, 3))
        for n in (1, 2):
            model = GaussianMixture.from_parameters(np.full(200, 1 / 200), means, [np.eye(3)] * 200, n_jobs=n, tol=9)
            before = model.fit(np.tile(means, (100, 1))).means_.copy()
            try:
                print("ready", flush=True)
                model.fit(np.broadcast_to(means[0], (10**10, 3)))  # one pass would take many minutes
            except KeyboardInterrupt:
                print("interrupted", flush=True)
            print((model.means_ == before).all(), np.isfinite(model.score(means)))
    """
    with started(dedent(script)) as process:
        for _ in range(2):
            assert process.stdout.readline() == "ready\n"
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            sent = time.monotonic()
            assert process.stdout.readline() == "interrupted\n"
            assert time.monotonic() - sent < 1
            assert process.stdout.readline() == "True True\n"


def test_no_global_state_changes():
    script = """
        import logging, os, signal, sys, warnings
        import numba, numpy as np, sklearn.mixture, threadpoolctl

        def state():
            return {
                "errors": np.geterr(),
                "printing": np.get_printoptions(),
                "random": repr(np.random.get_state()),
                "denormals": float(np.float64(1e-308) / 10) > 0,
                "numba": {name: repr(value) for name, value in vars(numba.config).items() if name.isupper()},
                "numba threads": sys.modules["numba.np.ufunc.parallel"]._is_initialized,
                "pools": sorted((pool["filepath"], pool["num_threads"]) for pool in threadpoolctl.threadpool_info()),
                "environment": dict(os.environ),
                "filters": list(warnings.filters),
                "logging": list(logging.root.handlers),
                "interrupt": signal.getsignal(signal.SIGINT),
                "sklearn": (sklearn.get_config(), sklearn.mixture.GaussianMixture.fit),
            }

        before = state()
    """
    use = """
        from fastgmm import BayesianGaussianMixture
        fit()
        BayesianGaussianMixture(n_components=2, tol=1e9, random_state=0).fit(X).predict_proba(X)
        print([name for name, value in state().items() if value != before[name]])
    """
    assert run(script, FIT, use) == "[]"


@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_hosts_strict_floating_point_mode_changes_nothing(cls, dtype):
    X = (np.random.default_rng(0).normal(size=(300, 2)) + 30 * (np.arange(300) % 2)[:, None]).astype(dtype)
    expected = cls(n_components=8, tol=1, random_state=0).fit(X).predict_proba(X)
    with np.errstate(all="raise"):
        actual = cls(n_components=8, tol=1, random_state=0).fit(X).predict_proba(X)
    assert_allclose(actual, expected, rtol=0)


@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
def test_a_model_too_large_for_memory_is_refused_before_the_data_are_read(cls):
    X = np.broadcast_to(np.nan, (2000, 100_000))  # reading it would raise another error
    for method in (cls(n_components=1000).fit, cls(n_components=1000).partial_fit):
        with pytest.raises(MemoryError, match=r"1000 components in 100000 dimensions take 80,000\.0 GB"):
            method(X)

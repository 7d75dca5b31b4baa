"""fastgmm is a good guest in any process: forks, threads, signals, global state, memory and the kernel cache."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture

PACKAGE = Path(fastgmm.__file__).parent
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

FIT = """
import numpy as np
from fastgmm import GaussianMixture

X = np.random.default_rng(0).normal(size=(100_000, 3))  # enough for several blocks, and so for the threads

def fit():
    return GaussianMixture(3, n_jobs=2, tol=1, random_state=0).fit(X).means_.tobytes()
"""

STATISTICS = """
import json, numba, numpy as np, fastgmm

compiled, cfunc = [], numba.cfunc
numba.cfunc = lambda *args, **kwargs: compiled.append(1) or cfunc(*args, **kwargs)
stats = fastgmm.cluster_stats(np.arange(6.0), [0, 0, 0, 1, 1, 1])
print(json.dumps([fastgmm.__file__, stats.means.ravel().tolist(), stats.scatter.ravel().tolist(), len(compiled)]))
"""


@contextmanager
def started(script, root=PACKAGE.parent, **variables):
    """A Python process that imports the package under ``root``. A variable set to None is removed."""
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def output(process):
    text = process.communicate(timeout=240)[0]
    assert process.returncode == 0
    return text.strip()


def run(*parts):
    with started("\n".join(map(dedent, parts))) as process:
        return output(process)


# ------------------------------------------------------------ processes and threads


@posix
def test_fit_then_fork_then_fit():
    script = """
        import multiprocessing, threading
        expected = fit()
        assert threading.active_count() > 1
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.starmap_async(fit, [(), ()]).get(100)
        print(results == [expected, expected], fit() == expected)
    """
    assert run(FIT, script) == "True True"


@posix
def test_a_fork_while_another_thread_loads_a_kernel():
    script = """
        import multiprocessing, threading, time
        from fastgmm.backends.numba.kernels import compiler

        def slowly(*args, load=compiler._cached):
            compiler._cached = load
            loading.set()
            time.sleep(0.5)
            return load(*args)

        loading, compiler._cached = threading.Event(), slowly
        threading.Thread(target=fit).start()
        loading.wait()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(fit).get(60) == fit())
    """
    assert run(FIT, script) == "True"


def test_fitting_after_the_main_thread_has_ended():
    script = """
        import atexit, threading
        expected = fit()
        atexit.register(lambda: print(fit() == expected))
        threading.Thread(target=lambda: (threading.main_thread().join(), print(fit() == expected))).start()
    """
    assert run(FIT, script).split() == ["True", "True"]


def test_threads_that_all_make_their_first_call_at_once():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(6) as pool:
            print({future.result() for future in [pool.submit(fit) for _ in range(6)]} == {fit()})
    """
    assert run(FIT, script) == "True"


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
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_is_answered_within_a_second_in_the_middle_of_a_pass(n_jobs):
    script = f"""
        import signal, numpy as np
        from fastgmm import GaussianMixture

        signal.signal(signal.SIGINT, signal.default_int_handler)
        means = np.random.default_rng(0).normal(size=(200, 3))
        model = GaussianMixture.from_parameters(np.full(200, 1 / 200), means, [np.eye(3)] * 200, n_jobs={n_jobs}, tol=9)
        before = model.fit(np.tile(means, (100, 1))).means_.copy()
        try:
            print("ready", flush=True)
            model.fit(np.broadcast_to(means[0], (10**10, 3)))  # one pass would take many minutes
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        print((model.means_ == before).all(), np.isfinite(model.score(means)))
    """
    with started(dedent(script)) as process:
        assert process.stdout.readline() == "ready\n"
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        sent = time.monotonic()
        assert process.stdout.readline() == "interrupted\n"
        assert time.monotonic() - sent < 1
        assert process.stdout.read() == "True True\n"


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


# ------------------------------------------------------------ the kernel cache


def compilations(process, root):
    """Check a process's statistics, and return how many kernels it compiled."""
    file, means, scatter, count = json.loads(output(process))
    assert Path(file).resolve().is_relative_to(root.resolve())
    assert (means, scatter) == ([1, 4], [2, 2])
    return count


def compiles(root, prelude="", **variables):
    with started(prelude + STATISTICS, root, NUMBA_CACHE_DIR=None, **variables) as process:
        return compilations(process, root)


def install(root):
    shutil.copytree(PACKAGE, root / "fastgmm", ignore=shutil.ignore_patterns("__pycache__"))
    return root


@pytest.fixture(scope="module")
def warmed(tmp_path_factory):
    """A copy of the package with a full cache, and the number of kernels in that."""
    root = install(tmp_path_factory.mktemp("warmed"))
    count = compiles(root)
    assert count == len(list(root.rglob("*.nbc"))) > 1
    return root, count


@pytest.fixture
def warm(warmed, tmp_path):
    """A copy of that for one test to spoil."""
    return Path(shutil.copytree(warmed[0], tmp_path / "warm")), warmed[1]


def test_a_second_process_compiles_nothing(warm):
    assert compiles(warm[0]) == 0


def test_an_install_with_nowhere_to_write(tmp_path):
    blocked = install(tmp_path) / "fastgmm" / "backends" / "numba" / "kernels" / "__pycache__"
    blocked.touch()  # a file where the folder should be stops even the superuser
    assert compiles(tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked), LOCALAPPDATA=str(blocked)) > 1
    assert not list(tmp_path.rglob("*.nb?"))


def test_eight_processes_compile_at_once(tmp_path):
    root = install(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(compiles, [root] * 8)) > 1
    compiles(root)  # one of them may have cleared an index that another had just written
    assert compiles(root) == 0


def test_truncated_cache_files_are_replaced(warm):
    root, count = warm
    for i, index in enumerate(sorted(root.rglob("*.nbi"))):  # an index, a data file, an empty index, and so on
        file = index.with_suffix(".1.nbc") if i % 2 else index
        os.truncate(file, file.stat().st_size // 2 if i < 2 else 0)
    assert compiles(root) == count
    assert compiles(root) == 0


def test_an_edit_to_a_helper_recompiles_even_at_the_same_size_and_time(warm):
    root, count = warm
    helper = (
        root / "fastgmm" / "backends" / "numba" / "kernels" / "vector.py"
    )  # Numba itself watches only the files that define kernels
    before, source = helper.stat(), helper.read_bytes()
    helper.write_bytes(source[:4].swapcase() + source[4:])  # the first letter of its docstring
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiles(root) == count


def test_an_upgraded_compiler_recompiles(warm):
    root, count = warm
    assert compiles(root, "import numba, llvmlite; llvmlite.__version__ += '.post1'") == count

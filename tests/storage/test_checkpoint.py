"""Checkpoints and progress bars."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import before_each_pass
from large_cases import assert_close, assert_identical, blobs, both_estimators, estimator, ragged

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture
from fastgmm.data import stream
from fastgmm.storage import checkpoint

HERE = Path(__file__).parent
X, WEIGHTS, CLUSTERS = blobs(600)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A checkpoint that is written after every pass."""
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", -1)
    return tmp_path / "fit.checkpoint"


@pytest.fixture
def passes(monkeypatch):
    """Count the passes of fits, and interrupt the one that would exceed the ``limit``."""

    class Counter:
        made, limit = 0, np.inf

    def count():
        if Counter.made >= Counter.limit:
            raise KeyboardInterrupt
        Counter.made += 1

    before_each_pass(monkeypatch, count)
    return Counter


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"init_size": 100, "covariance_type": "tied"},
        {"init_params": "random_from_data", "covariance_type": "diag"},
        {"accelerate": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@both_estimators
def test_a_fit_that_is_interrupted_again_and_again_ends_the_same(cls, dtype, params, path, passes):
    rows, model = (X - 1e4).astype(dtype), estimator(cls, n_components=4, n_init=3, **params)
    expected = estimator(cls, **model.get_params()).fit(rows, sample_weight=WEIGHTS)
    needed = passes.made
    for _ in range(needed):
        passes.limit = passes.made + 2  # enough for a start and one step
        try:
            model.fit(rows, sample_weight=WEIGHTS, checkpoint=path)
            break
        except KeyboardInterrupt:
            assert not hasattr(model, "means_")
    assert_identical(model, expected)
    assert passes.made - needed <= needed + 3  # at most each start is repeated


KILLED = """
import os, signal, sys
import fastgmm
from large_cases import blobs, estimator, ragged

name, path, moment = sys.argv[1:]
model = estimator(getattr(fastgmm, name), n_components=4, n_init=3, init_size=100, verbose=1)
restarts, fsync = [], os.fsync

def die(*args):
    if len(restarts) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

type(model)._print_verbose_msg_init_beg = lambda self, i: restarts.append(i)
type(model)._print_verbose_msg_init_end = lambda *args: None
type(model)._print_verbose_msg_iter_end = lambda self, n_iter, change: moment == "fitting" and n_iter == 2 and die()
os.fsync = lambda file: die() if moment == "writing" else fsync(file)
model.fit(ragged(*blobs(600)[:2]), checkpoint=path)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(("cls", "moment"), [(GaussianMixture, "fitting"), (BayesianGaussianMixture, "writing")])
def test_kill_9_in_the_second_restart(cls, moment, path, passes):
    search_path = os.pathsep.join([str(HERE.parent), str(Path(fastgmm.__file__).parents[1])])
    command = [sys.executable, "-c", KILLED, cls.__name__, path, moment]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": search_path}).returncode == -signal.SIGKILL
    expected, model = (estimator(cls, n_components=4, n_init=3, init_size=100) for _ in range(2))
    expected.fit(ragged(X, WEIGHTS))
    needed = passes.made
    assert_identical(model.fit(ragged(X, WEIGHTS), checkpoint=path), expected)
    assert 0 < passes.made - needed < needed


@both_estimators
def test_a_finished_checkpoint_gives_the_model_without_fitting(cls, path, passes, monkeypatch):
    labels = np.where(np.arange(len(X)) % 9, None, CLUSTERS)
    first = estimator(cls, n_init=2, random_state=None).fit(X, sample_weight=WEIGHTS, labels=labels, checkpoint=path)
    passes.limit = passes.made
    monkeypatch.setattr(stream, "CHUNK", 300)
    again = estimator(cls, n_init=2, random_state=None, n_jobs=1, verbose=1)
    assert_identical(again.fit(ragged(np.asfortranarray(X), WEIGHTS, labels), checkpoint=str(path)), first)


@both_estimators
def test_a_warm_start_resumes(cls, path, passes):
    def warm(rows=X[::5]):
        return estimator(cls, warm_start=True).fit(rows).set_params(tol=1e-5)

    expected, model, other = warm().fit(X), warm(), warm(X[::7])
    passes.limit = passes.made + 2
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, checkpoint=path)
    passes.limit = np.inf
    with pytest.raises(ValueError, match="starting model"):
        other.fit(X, checkpoint=path)
    assert_identical(model.fit(X, checkpoint=path), expected)


def nudged(values, index):
    values = values.copy()
    values[index] = np.nextafter(values[index], np.inf)
    return values


@pytest.mark.parametrize(
    "change",
    [
        {"X": nudged(X, (317, 1))},
        {"X": X[::-1]},
        {"X": X[:, ::-1]},
        {"X": -X},
        {"X": X[:, :2]},
        {"X": X.astype(np.float32)},
        {"X": X[:-1], "sample_weight": WEIGHTS[:-1]},
        {"sample_weight": nudged(WEIGHTS, -1)},
        {"sample_weight": None},
        {"labels": CLUSTERS},
    ],
)
def test_other_data_are_refused(change, path):
    estimator(GaussianMixture).fit(X, sample_weight=WEIGHTS, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="from a fit with different data"):
        estimator(GaussianMixture).fit(**{"X": X, "sample_weight": WEIGHTS} | change, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [{"n_components": 2}, {"random_state": 1}, {"n_init": 2}, {"tol": 0.1}, {"covariance_type": "diag"}],
    ids=str,
)
@both_estimators
def test_other_settings_are_refused_by_name(cls, change, path):
    estimator(cls).fit(X, checkpoint=path)
    with pytest.raises(ValueError, match=rf"different settings \({next(iter(change))}\)"):
        estimator(cls, **change).fit(X, checkpoint=path)


def test_other_starting_values_and_estimators_are_refused(path):
    estimator(GaussianMixture, means_init=X[::200]).fit(X, checkpoint=path)
    with pytest.raises(ValueError, match=r"different settings \(means_init\)"):
        estimator(GaussianMixture, means_init=X[1::200]).fit(X, checkpoint=path)
    with pytest.raises(ValueError, match=r"different settings.*estimator"):
        estimator(BayesianGaussianMixture).fit(X, checkpoint=path)


def test_a_file_that_is_no_checkpoint_is_refused_and_kept(path, passes):
    estimator(GaussianMixture).fit(X, checkpoint=path)
    sound, passes.limit = path.read_bytes(), passes.made
    model = (HERE / "fixtures" / "GaussianMixture-v1.gmm").read_bytes()
    for content in (b"", b"notes", sound[:-100], model, sound.replace(b"NUMPY", b"numpy")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"fit\.checkpoint is (not a fastgmm checkpoint|damaged)"):
            estimator(GaussianMixture).fit(X, checkpoint=path)
        assert path.read_bytes() == content
    with pytest.raises(FileNotFoundError, match="does not exist"):
        estimator(GaussianMixture).fit(X, checkpoint=path.parent / "absent" / "fit")


def test_a_version_1_checkpoint_still_resumes(path, passes):
    """The fixture is this fit, interrupted in its second restart. Never rewrite it."""
    i = np.arange(300)
    rows = np.c_[i * 37 % 101 + i % 3 * 80, i * 53 % 103 + i % 3 // 2 * 90] / 8
    params = {"n_components": 3, "n_init": 3, "init_size": 100, "tol": 1e-4, "init_params": "kmeans", "random_state": 0}
    expected = GaussianMixture(**params, reg_covar=1e-6).fit(rows)  # the ridge that "auto" then chose
    needed = passes.made
    shutil.copy(HERE / "fixtures" / "checkpoint-v1.gmm", path)
    assert_close(GaussianMixture(**params).fit(rows, checkpoint=path), expected)
    assert 0 < passes.made - needed < needed * 2 / 3


@both_estimators
def test_the_progress_bar_shows_the_likelihood_and_the_rate(cls, capsys):
    model = estimator(cls, progress=True).fit(ragged(X))
    out, err = capsys.readouterr()
    last = err.split("\r")[-1]
    assert out == ""
    assert f"{model.n_iter_}/100" in last and f"={model.lower_bound_:.6g}," in last
    assert re.search(r"[\d.]+[kMG]? rows/s", last)
    assert_identical(model, estimator(cls).fit(ragged(X)))
    assert capsys.readouterr() == ("", "")


def test_the_progress_bar_counts_restarts_and_resumes(path, passes, capsys):
    model = estimator(GaussianMixture, progress=True, n_init=2, max_iter=7, tol=0)
    passes.limit = 10  # seven steps from the first start, and three from the second
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, checkpoint=path)
    assert re.search(r"EM 2/2.* 3/7 .*\n$", capsys.readouterr().err)
    passes.limit = 14
    with pytest.warns(UserWarning, match="did not converge"):
        model.fit(X, checkpoint=path)
    err = capsys.readouterr().err
    assert "EM 1/2" not in err and re.search(r"EM 2/2.* 7/7 .*\n$", err)


def test_progress_without_tqdm_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match="pip install tqdm"):
        estimator(GaussianMixture, progress=True).fit(X)


@both_estimators
def test_verbose_on_a_source_is_the_text_of_scikit_learn(cls, capsys):
    model = estimator(cls, verbose=1, verbose_interval=1, n_init=2)
    model.to_sklearn().fit(X - 1e4)
    expected = capsys.readouterr().out
    model.fit(ragged(X - 1e4))
    assert capsys.readouterr().out == expected != ""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@both_estimators
def test_a_higher_max_iter_goes_on_and_a_lower_one_is_refused(cls, path, passes):
    settings = {"n_components": 5, "n_init": 3, "tol": 1e-9, "init_params": "kmeans", "random_state": 0}
    cls(max_iter=3, **settings).fit(X, checkpoint=path)
    before = passes.made
    resumed = cls(max_iter=8, **settings).fit(X, checkpoint=path)
    assert passes.made - before == 3 * 5
    assert_identical(resumed, cls(max_iter=8, **settings).fit(X))
    with pytest.raises(ValueError, match="give max_iter=8"):
        cls(max_iter=5, **settings).fit(X, checkpoint=path)

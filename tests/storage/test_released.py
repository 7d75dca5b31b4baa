"""Whatever a released version stored opens, whole, and goes on as it would have."""

import pickle
import shutil

import numpy as np
import pytest
from cases import before_each_pass
from numpy.testing import assert_allclose, assert_array_equal
from released import CHECKPOINTS, FOLDER, MODELS, PICKLED, X, unpickled
from sklearn.base import clone

import fastgmm
from fastgmm.storage import archive, upgrades

ANSWERS = np.load(FOLDER / "answers.npz")
DEFAULTS_OF_0_1_0 = {"tol": 1e-3, "init_params": "kmeans", "max_iter": 100, "accelerate": False}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(("name", "stored"), [*((n, "gmm") for n in MODELS), *((n, "pickle") for n in PICKLED)])
def test_models_score_and_refit_as_they_did(name, stored):
    cls, params, arguments = MODELS[name]
    model = fastgmm.load(FOLDER / f"{name}.gmm") if stored == "gmm" else unpickled(name)
    assert type(model) is cls
    assert model.get_params() == cls(n_components=3, random_state=0, **DEFAULTS_OF_0_1_0 | params).get_params()
    assert_array_equal(model.means_, ANSWERS[f"{name} means"])
    assert_allclose(model.score_samples(X[:20]), ANSWERS[f"{name} scores"], rtol=1e-12)
    again = clone(model).set_params(reg_covar=1e-6).fit(**arguments)  # the ridge that "auto" then chose
    assert_allclose(again.means_, model.means_, rtol=1e-5 if name == "float32" else 1e-9)


@pytest.mark.parametrize("scatter", ["full", "diag"])
def test_pickled_statistics_merge_with_new_ones(scatter):
    stats = unpickled(f"stats-{scatter}")
    assert_array_equal(stats.scatter, ANSWERS[f"{scatter} scatter"])
    merged = stats + fastgmm.cluster_stats(X[:2], ["a", "d"], scatter=scatter)
    assert merged.classes.tolist() == ["a", "b", "c", "d"]
    assert_allclose(merged.scatter[1:3], stats.scatter[1:])


def test_a_pickled_selection_opens():
    selection = unpickled("selection")
    assert selection.best_estimator_.bic(X) == pytest.approx(selection.results_["bic"][selection.best_index_])
    assert "EEI" in repr(selection)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoints_go_on_from_where_they_stopped(name, tmp_path, monkeypatch):
    cls, params, arguments, n_done = CHECKPOINTS[name]
    path, passes = shutil.copy(FOLDER / f"{name}.checkpoint", tmp_path), []
    before_each_pass(monkeypatch, lambda: passes.append(1))
    model = cls(n_components=4, random_state=0, **DEFAULTS_OF_0_1_0 | params).fit(**arguments, checkpoint=path)
    assert len(passes) == model.n_iter_ - n_done
    if name == "accelerated":  # It goes on by today's acceleration, and so by another path.
        assert_allclose(model.lower_bounds_[:n_done], ANSWERS[f"{name} checkpoint bounds"][:n_done], rtol=1e-9)
        assert model.lower_bound_ > ANSWERS[f"{name} checkpoint bounds"][-1] - 10 * model.tol
        return
    assert_allclose(model.lower_bounds_, ANSWERS[f"{name} checkpoint bounds"], rtol=1e-9)
    assert_allclose(model.means_, ANSWERS[f"{name} checkpoint means"], rtol=1e-6)


@pytest.mark.parametrize("name", ["full", "process"])
def test_every_parameter_added_since_has_an_upgrade(name):
    cls, stored = MODELS[name][0], archive.read(FOLDER / f"{name}.gmm", "model")["parameters"]
    assert set(cls().get_params()) - set(stored) == set(upgrades.ADDED_PARAMETERS[cls.__name__])


def test_what_is_stored_names_the_version_that_wrote_it(tmp_path):
    model = fastgmm.GaussianMixture().fit(X, checkpoint=tmp_path / "checkpoint")
    model.save(tmp_path / "model")
    for kind in ("model", "checkpoint"):
        assert archive.read(tmp_path / kind, kind)["fastgmm_version"] == fastgmm.__version__
    for thing in (model, fastgmm.cluster_stats(X, np.zeros(len(X)))):
        assert fastgmm.__version__.encode() in pickle.dumps(thing)

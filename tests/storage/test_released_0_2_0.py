"""Whatever 0.2.0 stored opens, whole, and goes on. These tests use the public interface and the file format alone."""

import io
import json
import pickle
import re
import shutil
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from released import X, unpickled
from released_0_2_0 import FITS, FOLDER, FRAME, MODELS, NAMES, OTHERS, public, record
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import BaseEstimator, clone

import fastgmm

ANSWERS = json.loads((FOLDER / "answers.json").read_text(encoding="utf-8"))
THINGS = MODELS | OTHERS
MODEL_FILES = [f"{name}.{suffix}" for name in MODELS for suffix in ("gmm", "pickle")]
FILES = [*MODEL_FILES, *(f"{name}.pickle" for name in OTHERS)]
INTERRUPTED = [
    *(f"{name}-search" for name in FITS if name != "bayesian"),
    *(f"{name}-climb" for name in FITS),
]

# These fits climb something else than the likelihood of the rows, which may then fall by this much.
SLACK = {"shrinkage": 0.04, "rounded": 1e-3}

pytestmark = pytest.mark.filterwarnings("ignore:The best number of components")


def opened(file):
    name, suffix = file.split(".")
    return name, fastgmm.load(FOLDER / file) if suffix == "gmm" else unpickled(name, FOLDER)


def assert_holds(found, expected, tolerance, where):
    """Assert that one record has all that another has. It may have more attributes."""
    if isinstance(expected, dict):
        assert set(expected) - set(found) == set(), where
        for key, value in expected.items():
            assert_holds(found[key], value, tolerance, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, value in enumerate(expected):
            assert_holds(found[index], value, tolerance, f"{where}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance / 1000, nan_ok=True), where
    else:
        assert found == expected, where


def assert_as_it_was(thing, name):
    tolerance = 1e-3 if "float32" in name else 1e-9
    assert_holds(record(thing, THINGS[name][0]), ANSWERS[name]["record"], tolerance, name)


@pytest.mark.parametrize("file", FILES)
def test_attributes_and_answers_are_as_they_were(file):
    name, thing = opened(file)
    assert_as_it_was(thing, name)


@pytest.mark.parametrize("file", FILES)
def test_it_can_be_stored_again(file):
    name, thing = opened(file)
    assert_as_it_was(pickle.loads(pickle.dumps(thing)), name)
    if name in MODELS or name.startswith(("classifier", "detector")):
        thing.save(buffer := io.BytesIO())
        assert_as_it_was(fastgmm.load(io.BytesIO(buffer.getvalue())), name)


@pytest.mark.parametrize("name", THINGS)
def test_it_lacks_nothing_that_a_new_one_has(name):
    rows, make = THINGS[name]
    new = make(rows)
    for _, old in (opened(file) for file in FILES if file.startswith(f"{name}.")):
        assert type(old) is type(new)
        assert public(new) - public(old) <= {"blur_"}  # which a new one has only if it needs it


@pytest.mark.parametrize("file", [file for file in FILES if file != "stats-groups.pickle"])  # a plain dict
def test_it_prints(file):
    name, thing = opened(file)
    printed, html = ANSWERS[name]["printed"], thing._repr_html_()
    if isinstance(thing, BaseEstimator):
        assert set(re.findall(r"\w+[=(]", printed)) <= set(re.findall(r"\w+[=(]", repr(thing)))
        assert type(thing).__name__ in html
    else:
        numbers = re.findall(r"\d+\.\d+", printed)
        assert numbers and [number for number in numbers if number not in str(thing) or number not in html] == []


@pytest.mark.parametrize("file", [file for file in MODEL_FILES if not file.startswith("bayesian")])
def test_a_warm_start_begins_at_the_stored_model(file):
    name, model = opened(file)
    rows = MODELS[name][0][::2]  # a cold start on these would begin elsewhere
    before = model.score(rows)
    model.set_params(warm_start=True, shrinkage=0.0).fit(rows)
    if name not in ("rounded", "lowrank-edited"):  # one reports bounds of blurred rows, one must find loadings anew
        assert model.lower_bounds_[0] == pytest.approx(before, abs=1e-4)
    assert model.converged_ and model.score(rows) > before


@pytest.mark.parametrize("file", [file for file in MODEL_FILES if file.startswith("bayesian")])
def test_a_bayesian_warm_start_begins_at_the_stored_bound(file):
    name, model = opened(file)
    bound = model.lower_bound_
    model.set_params(warm_start=True, random_state=1).fit(MODELS[name][0])
    assert model.lower_bounds_[0] == pytest.approx(bound, abs=model.tol)
    assert model.converged_ and model.lower_bound_ >= bound


@pytest.mark.parametrize("suffix", ["gmm", "pickle"])
def test_online_fitting_goes_on(suffix):
    _, model = opened(f"online.{suffix}")
    model.partial_fit(X[:50])
    assert (model.n_batches_, model.n_samples_seen_) == (3, 350)


@pytest.mark.parametrize("name", [name for name in OTHERS if name.startswith(("classifier", "detector"))])
def test_classifiers_and_detectors_can_be_fitted_again(name):
    rows, stored = OTHERS[name][0], unpickled(name, FOLDER)
    predicted = stored.predict(rows)
    new = clone(stored).fit(rows, predicted)
    assert_array_equal(stored.fit(rows, predicted).predict(rows), new.predict(rows))
    if name.startswith("classifier"):
        assert (new.predict(rows) == predicted).mean() > 0.9
    else:  # a new fit has today's score
        assert_array_equal(stored.score_samples(rows), new.score_samples(rows))
        assert (new.predict(rows) == -1).mean() == pytest.approx(new.contamination, abs=0.01)


@pytest.mark.parametrize("scatter", ["full", "diag"])
def test_statistics_merge_with_new_ones(scatter):
    merged = unpickled(f"stats-{scatter}", FOLDER) + fastgmm.cluster_stats(FRAME + 1, NAMES, scatter=scatter)
    whole = fastgmm.cluster_stats(np.r_[X, X + 1], np.tile(NAMES, 2), scatter=scatter)
    model = fastgmm.GaussianMixture.from_stats(merged, covariance_type=scatter, reg_covar=0)
    assert_allclose(model.covariances_, whole.covariances)
    assert model.feature_names_in_.tolist() == FRAME.columns.tolist()


def test_statistics_of_groups_adapt_a_model():
    stats, model = unpickled("stats-groups", FOLDER), unpickled("default", FOLDER)
    assert_allclose(model.adapt(stats[0]).means_, model.adapt(X[:150]).means_)


def test_a_bootstrap_gives_intervals():
    result = unpickled("bootstrap", FOLDER)
    assert_allclose(result.interval(0.5).means, np.quantile(result.resamples.means, [0.25, 0.75], axis=0))


def test_models_of_groups_are_a_mapping():
    models = unpickled("groups", FOLDER)
    assert list(models) == ["a", "b"] and models["b"] is models.models["b"]
    with pytest.raises(KeyError, match="skipped"):
        models["alone"]


def stored_progress(name):
    """Return the progress in a checkpoint, read as ``docs/file-format.md`` says."""
    with zipfile.ZipFile(FOLDER / f"{name}.checkpoint") as archive:

        def decode(value):
            if set(value) == {"array"}:
                return np.load(io.BytesIO(archive.read(value["array"])))
            return float(value["float"]) if set(value) == {"float"} else value.get("fields", value)

        return json.loads(archive.read("header.json"), object_hook=decode)["progress"]


def latest_mixture(progress):
    return (progress["search"] or progress["runs"][-1])["mixture"]


def resumed(name, folder, shift=0.0):
    """Resume from a copy of a checkpoint, in which the means of the stored mixtures have moved by ``shift``."""
    make, arguments = FITS[name.split("-")[0]]
    source, path = FOLDER / f"{name}.checkpoint", folder / "checkpoint"
    shutil.copy(source, path)
    if shift:
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
            for member in old.namelist():
                with new.open(member, "w") as file:
                    if member.endswith("/mixture/means.npy"):
                        np.save(file, np.load(io.BytesIO(old.read(member))) + shift)
                    else:
                        file.write(old.read(member))
    return make().fit(**arguments, checkpoint=path)


def dense_covariances(mixture):
    if "loadings" not in mixture:
        return mixture["covariances"]
    loadings = mixture["loadings"]
    return mixture["volumes"][:, None, None] * mixture["covariances"] + loadings.swapaxes(1, 2) @ loadings


def likelihood(weights, means, covariances, noise, X, sample_weight=None, labels=None):
    """Return the mean log-likelihood. A row with a label belongs to the component of that number."""
    seen, joint = ~np.isnan(X), np.empty((len(X), len(weights)))
    for columns in np.unique(seen, axis=0):
        rows = (seen == columns).all(1)
        for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            normal = multivariate_normal(mean[columns], covariance[columns][:, columns])
            joint[rows, k] = np.log(weights[k]) + normal.logpdf(X[rows][:, columns])
    if noise:
        joint = np.c_[joint, np.full(len(X), np.log(noise["weight"] / np.ptp(noise["bounds"], axis=0).prod()))]
    if labels is not None:
        joint[(labels[:, None] >= 0) & (labels[:, None] != np.arange(joint.shape[1]))] = -np.inf
    return np.average(logsumexp(joint, 1), weights=sample_weight)


@pytest.mark.parametrize("name", INTERRUPTED)
def test_a_checkpoint_resumes_from_its_mixture_and_ends_no_worse(name, tmp_path):
    fit = name.split("-")[0]
    progress, arguments = stored_progress(name), FITS[fit][1]
    model, mixture = resumed(name, tmp_path), latest_mixture(progress)
    assert model.converged_

    # A fit that began again would not notice that the stored means had moved.
    moved = resumed(name, tmp_path, shift=1.0)
    assert not np.array_equal(moved.means_, model.means_)

    noise = mixture.get("noise") and {"weight": model.noise_weight_, "bounds": model.noise_bounds_}
    before = likelihood(
        mixture["weights"], mixture["means"], dense_covariances(mixture), mixture.get("noise"), **arguments
    )
    after = likelihood(model.weights_, model.means_, model.covariances_, noise, **arguments)
    assert after > before - SLACK.get(fit, 1e-6)


@pytest.mark.parametrize("name", [name for name in INTERRUPTED if name.endswith("climb") and name != "restarts-climb"])
def test_a_climb_keeps_its_passes_ridge_and_shrinkage(name, tmp_path):
    (run,), model = stored_progress(name)["runs"], resumed(name, tmp_path)
    n_done = len(run["bounds"])
    assert model.n_iter_ >= n_done > 0
    assert_allclose(model.lower_bounds_[:n_done], run["bounds"], atol=1e-4)
    assert model.lower_bound_ > run["bound"] - SLACK.get(name.split("-")[0], 1e-6)
    assert_allclose(model.reg_covar_, run["m_step"]["ridge"])
    assert getattr(model, "shrinkage_", 0) == run["m_step"].get("shrinkage", 0)


def test_a_finished_checkpoint_gives_its_model_without_fitting(tmp_path):
    model = resumed("plain-finished", tmp_path)
    assert_holds(record(model, X), ANSWERS["finished"]["record"], 1e-9, "finished")
    assert_allclose(resumed("plain-finished", tmp_path, shift=1.0).means_, model.means_ + 1)


def test_a_checkpoint_still_refuses_another_fit(tmp_path):
    make, path = FITS["plain"][0], shutil.copy(FOLDER / "plain-climb.checkpoint", tmp_path)
    with pytest.raises(ValueError, match="different data"):
        make().fit(X + 1, checkpoint=path)
    with pytest.raises(ValueError, match="different settings"):
        make(noise=True).fit(X, checkpoint=path)

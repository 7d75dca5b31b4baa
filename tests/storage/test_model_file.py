"""Saved models come back to the bit, and files that are not sound are refused."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from large_cases import CENTRES, NAMES, assert_identical, blobs, both_estimators, estimator
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.stats import multivariate_normal

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture

FIXTURES = Path(__file__).parent / "fixtures"
X, WEIGHTS, CLUSTERS = blobs(400)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gmm"


def round_trip(model, path):
    model.save(path)
    loaded = fastgmm.load(path)
    assert type(loaded) is type(model)
    assert_identical(loaded, model)
    return loaded


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@both_estimators
def test_a_loaded_model_scores_and_continues_as_the_original(cls, covariance_type, dtype, path):
    frame = pd.DataFrame(X - 1e4, columns=["größe", "b/c", ""], dtype=dtype)
    model = estimator(cls, covariance_type=covariance_type, warm_start=True).fit(frame[::2]).partial_fit(frame[1::4])
    loaded = round_trip(model, path)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.score_samples(frame), model.score_samples(frame), strict=True)
    assert_identical(loaded.partial_fit(frame[3::4]), model.partial_fit(frame[3::4]))
    assert_identical(loaded.fit(frame), model.fit(frame))


@pytest.mark.parametrize("classes", [["ant", "Ωmega", "日本"], [-1, 0, 2**62], [0.5, 1.5, 2.5], [b"a", b"b", b"\xff"]])
@both_estimators
def test_classes(cls, classes, path):
    labels = np.array(classes)[CLUSTERS]
    model = cls.from_labels(X, labels)
    assert_array_equal(round_trip(model, path).predict_classes(X), model.predict_classes(X), strict=True)


MODELS = {
    "VEV": lambda: estimator(GaussianMixture, covariance_type="VEV").fit(X),
    "EVI": lambda: estimator(GaussianMixture, covariance_type="EVI", assignment="hard").fit(X),
    "given": lambda: GaussianMixture.from_parameters([0.25, 0.75], [0, 1], [1, 2]),
    "marginal": lambda: estimator(GaussianMixture).fit(pd.DataFrame(X, columns=NAMES)).marginal(["c"]),
    "collinear float32": lambda: estimator(GaussianMixture).fit(np.float32(X[:, [0, 0, 1]] * 100)),
    "starting values": lambda: estimator(
        GaussianMixture, means_init=CENTRES, weights_init=[0.5, 0.25, 0.25], fixed=("means",)
    ).fit(X),
    "priors": lambda: estimator(
        BayesianGaussianMixture, weight_concentration_prior_type="dirichlet_distribution", covariance_prior=np.eye(3)
    ).fit(X),
    "from scikit-learn": lambda: BayesianGaussianMixture.from_sklearn(
        sklearn.mixture.BayesianGaussianMixture(n_components=2, init_params="random", tol=1e3).fit(X)
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_other_models(kind, path):
    model = MODELS[kind]()
    assert_equal(round_trip(model, path).get_params(), model.get_params())


def test_parameters_of_other_types(path):
    model = estimator(GaussianMixture, means_init=pd.DataFrame(CENTRES, dtype=object), fixed={"weights", "means"})
    loaded = round_trip(model.set_params(n_components=np.int64(3)).fit(X), path)
    assert_array_equal(loaded.means_init, CENTRES)
    assert loaded.fixed == ("means", "weights")


@pytest.mark.parametrize("generator", [np.random.MT19937, np.random.PCG64, np.random.Philox])
def test_a_random_state_carries_on(generator, path):
    model = estimator(GaussianMixture, random_state=np.random.RandomState(generator(1))).fit(X)
    assert_array_equal(round_trip(model, path).sample(5)[0], model.sample(5)[0])


def test_the_documented_layout_needs_only_zip_json_and_raw_numbers(path):
    model = estimator(GaussianMixture).fit(X)
    model.save(str(path))
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read("header.json"), parse_constant=pytest.fail)

        def read(name):
            raw = archive.read(header["attributes"]["fields"][name]["array"])
            assert raw.startswith(b"\x93NUMPY\x01\x00") and b"'descr': '<f8', 'fortran_order': False" in raw
            return np.frombuffer(raw, "<f8", offset=10 + int.from_bytes(raw[8:10], "little"))

        parts = zip(read("weights_"), read("means_").reshape(3, 3), read("covariances_").reshape(3, 3, 3), strict=True)
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
    assert (header["format"], header["version"], header["estimator"]) == ("fastgmm-model", 1, "GaussianMixture")
    assert_allclose(np.log(sum(w * multivariate_normal(m, c).pdf(X) for w, m, c in parts)), model.score_samples(X))


@both_estimators
def test_version_1_files_still_load(cls):
    """The fixtures were written once, by ``cls.from_labels(frame, labels, reg_covar=0)``. Never rewrite them."""
    frame = pd.DataFrame({"x": [0.0, 2, 0, 2, 10, 14, 10, 14], "y": [0.0, 0, 2, 2, 0, 0, 4, 4]})
    labels = ["low"] * 4 + ["high"] * 4
    model, fresh = fastgmm.load(FIXTURES / f"{cls.__name__}-v1.gmm"), cls.from_labels(frame, labels, reg_covar=0)
    assert type(model) is cls
    assert model.feature_names_in_.tolist() == ["x", "y"]
    assert model.predict_classes(frame).tolist() == labels
    if cls is GaussianMixture:
        assert_array_equal(model.means_, [[12, 2], [1, 1]])
        assert_array_equal(model.covariances_, [4 * np.eye(2), np.eye(2)])
    assert_allclose(model.score_samples(frame), fresh.score_samples(frame), 1e-12)
    assert_allclose(model.partial_fit(frame + 1).means_, fresh.partial_fit(frame + 1).means_, 1e-12)


# ---------------------------------------------------------------- writing


@pytest.mark.parametrize("failing", ["numpy.lib.format.write_array", "os.fsync"])
def test_a_failed_write_leaves_the_old_file_and_no_litter(failing, path, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("No space left on device")

    estimator(GaussianMixture).fit(X).save(path)
    before = path.read_bytes()
    monkeypatch.setattr(failing, fail)
    with pytest.raises(OSError, match="No space"):
        GaussianMixture().fit(X).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and modes")
def test_replacing_a_file_keeps_its_links_and_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    round_trip(estimator(GaussianMixture).fit(X), link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600


def test_equal_models_give_equal_files(path):
    round_trip(estimator(GaussianMixture).fit(X), path).save(again := path.with_name("again"))
    assert again.read_bytes() == path.read_bytes()


def test_what_cannot_be_saved_is_refused(path):
    model = estimator(GaussianMixture)
    with pytest.raises(ValueError, match="not fitted"):
        model.save(path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        model.fit(X).save(path / "model")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        model.save(path.parent)
    model.covariances_ *= 2
    with pytest.raises(ValueError, match="describe different models"):
        model.save(path)
    assert not list(path.parent.iterdir())


# ---------------------------------------------------------------- damage


def test_truncation_anywhere_is_refused(path):
    sound = (FIXTURES / "GaussianMixture-v1.gmm").read_bytes()
    for length in [*range(0, len(sound), 13), len(sound) - 1]:
        path.write_bytes(sound[:length])
        with pytest.raises(ValueError, match=r"model\.gmm is not a fastgmm model file, or is truncated"):
            fastgmm.load(path)


def test_a_flipped_bit_is_refused_or_harmless(path):
    sound, refused = (FIXTURES / "GaussianMixture-v1.gmm").read_bytes(), 0
    original, positions = fastgmm.load(FIXTURES / "GaussianMixture-v1.gmm"), range(0, len(sound), 5)
    for position in positions:
        damaged = bytearray(sound)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            model = fastgmm.load(path)
        except ValueError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            assert_identical(model, original)
    assert refused > 0.8 * len(positions)


def test_foreign_files_are_refused(path):
    np.savez(buffer := io.BytesIO(), means=X)
    checkpoint = (FIXTURES / "checkpoint-v1.gmm").read_bytes()
    for content in (b"a,b\n1,2\n", pickle.dumps(GaussianMixture()), buffer.getvalue(), checkpoint):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is not a fastgmm model file"):
            fastgmm.load(path)
    with pytest.raises(FileNotFoundError):
        fastgmm.load(path.with_name("absent"))


def edited(path, cls, where, name, value):
    """Write a fixture with one entry of its header or one array replaced, or removed if the value is ``...``."""
    with zipfile.ZipFile(FIXTURES / f"{cls.__name__}-v1.gmm") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    header = json.loads(members["header.json"])
    entries = header[where]["fields"] if where else header
    entries[name] = value
    if value is ...:
        del entries[name]
    elif isinstance(value, np.ndarray):
        np.save(buffer := io.BytesIO(), value)
        entries[name], members["new.npy"] = {"array": "new.npy"}, buffer.getvalue()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in (members | {"header.json": json.dumps(header)}).items():
            archive.writestr(member, content)
    return path


EDITS = [
    (None, "version", 2, "version 2, newer than"),
    (None, "version", 0, "format version is 0"),
    (None, "version", "1", "format version is '1'"),
    (None, "format", "other", "its format is 'other'"),
    (None, "estimator", "KMeans", "inconsistent.*KMeans"),
    (None, "attributes", ..., "inconsistent.*attributes"),
    ("parameters", "n_components", 3, "n_components is 3"),
    ("parameters", "covariance_type", "diag", "calls for"),
    ("parameters", "tol", "small", "tol"),
    ("parameters", "colour", 1, "colour"),
    ("attributes", "predict", 1, "unknown attributes"),
    ("attributes", "means_", ..., "means_"),
    ("attributes", "means_", {"array": "absent.npy"}, "damaged.*absent.npy"),
    ("attributes", "means_", {"matrix": []}, "damaged"),
    ("attributes", "means_", np.array([[None, 1], [1, 1]]), "damaged.*allow_pickle"),
    ("attributes", "means_", np.zeros((2, 3)), "calls for"),
    ("attributes", "means_", np.full((2, 2), np.nan), "NaN"),
    ("attributes", "weights_", np.array([0.9, 0.9]), "sum to 1"),
    ("attributes", "weights_", np.array([-1.0, 2.0]), "negative"),
    ("attributes", "covariances_", np.array([np.eye(2)] * 2), "describe different models"),
    ("attributes", "precisions_cholesky_", np.zeros((2, 2, 2)), "positive diagonal"),
    ("attributes", "feature_names_in_", {"objects": ["x"]}, "feature_names_in_"),
    ("attributes", "classes_", {"strings": ["a", "b", "c"]}, "more classes_"),
    ("attributes", "classes_", {"strings": ["a", "a"]}, "distinct"),
    ("attributes", "reg_covar_", -np.ones(2), "reg_covar_"),
    ("attributes", "n_samples_seen_", -1, "n_samples_seen_"),
    ("attributes", "n_batches_", "many", "n_batches_"),
    ("attributes", "lower_bound_", {"float": "nan"}, "lower_bound_"),
]
BAYESIAN_EDITS = [
    ("attributes", "mean_precision_", -np.ones(2), "mean_precision_ must be positive"),
    ("attributes", "weight_concentration_", np.ones(2), "weight_concentration_"),
    ("attributes", "degrees_of_freedom_", ..., "degrees_of_freedom_"),
    ("attributes", "degrees_of_freedom_prior_", 0, "degrees_of_freedom_prior_"),
    ("attributes", "covariance_prior_", np.ones(2), "covariance_prior_"),
]


@pytest.mark.parametrize(
    ("cls", "where", "name", "value", "message"),
    [(GaussianMixture, *edit) for edit in EDITS] + [(BayesianGaussianMixture, *e) for e in EDITS + BAYESIAN_EDITS],
)
def test_an_inconsistent_file_is_refused(cls, where, name, value, message, path):
    with pytest.raises(ValueError, match=rf"(?s)model\.gmm .*{message}"):
        fastgmm.load(edited(path, cls, where, name, value))


@both_estimators
def test_a_sound_edit_by_another_program_loads(cls, path):
    assert_array_equal(fastgmm.load(edited(path, cls, "attributes", "means_", np.eye(2))).means_, np.eye(2))

"""Scoring keeps what it has prepared, and yet answers as a model that has never scored would."""

import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import h5py
import numpy as np
import pytest
import sklearn.mixture
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture
from fastgmm.core.backend import get_backend
from fastgmm.estimators import prepared

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 6)) + 2 * rng.normal(size=(3, 6))[np.arange(600) % 3]
ROWS = X[:5]

MODELS = {
    **{name: GaussianMixture(3, covariance_type=name) for name in ("full", "tied", "diag", "spherical", "VEI")},
    "lowrank": GaussianMixture(3, covariance_type="lowrank", rank=2),
    "noise": GaussianMixture(3, noise=1e-5),
    "missing": GaussianMixture(3, missing="marginalize"),
    "bayesian": BayesianGaussianMixture(n_components=3),
}

READ = {
    "lowrank": ["weights_", "shared_covariance_", "scales_", "loadings_"],
    "noise": ["weights_", "noise_bounds_"],
    "bayesian": ["mean_precision_", "degrees_of_freedom_", "weight_concentration_"],
}


def fitted(name, dtype=np.float64):
    return deepcopy(MODELS[name]).set_params(random_state=0).fit(X.astype(dtype))


def answers(model):
    rows = ROWS.astype(np.asarray(model.means_).dtype)
    gaps = np.where(np.eye(*rows.shape), np.nan, rows)
    methods = model.score_samples, model.predict_proba, model.predict, model.score, model.predict_top
    return np.concatenate([np.ravel(method(rows)) for method in methods] + [model.impute(gaps).ravel()])


def check_takes_effect(model, edit):
    before = answers(model)
    edit()
    assert_array_equal(after := answers(model), answers(deepcopy(model)))
    assert not np.array_equal(before, after)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", MODELS)
def test_an_edit_in_place_takes_effect_at_once(name, dtype):
    model = fitted(name, dtype)
    for attribute in ["means_", *READ.get(name, ["weights_"]), *["precisions_cholesky_"] * 2]:

        def edit(attribute=attribute):
            value = getattr(model, attribute)
            (value[0] if isinstance(value, tuple) else value).flat[-1] *= 1.25

        check_takes_effect(model, edit)


def test_assigning_and_deleting_take_effect_at_once():
    model = fitted("noise")
    check_takes_effect(model, lambda: setattr(model, "noise_weight_", 0.25))
    check_takes_effect(model, lambda: setattr(model, "means_", (model.means_ + 1).tolist()))
    check_takes_effect(model, lambda: model.means_[0].reverse())
    check_takes_effect(model, lambda: setattr(model, "means_", np.repeat(model.means_, 2, axis=1)[:, ::2] * 0.5))
    check_takes_effect(model, lambda: setattr(model, "means_", np.repeat(model.means_ * 2, 2, axis=1)[:, ::2]))
    check_takes_effect(model, lambda: model.means_.base.fill(0.5))
    check_takes_effect(model, lambda: model.fit(X + 1))
    before = model.predict_proba(ROWS)
    del model.noise_weight_
    assert (before.shape, model.predict_proba(ROWS).shape) == ((5, 4), (5, 3))


def test_an_edit_that_spoils_the_model_is_refused_at_once():
    model = fitted("full")
    expected = answers(model)
    kept, model.means_[0, 0] = model.means_[0, 0], np.nan
    with pytest.raises(ValueError, match="means_ contains NaN"):
        model.predict(ROWS)
    model.means_[0, 0] = kept
    assert_array_equal(answers(model), expected)
    with pytest.raises(ValueError, match="precisions_cholesky_ has shape"):
        model.set_params(covariance_type="diag").predict(ROWS)


def test_a_subclass_may_compute_an_attribute_and_be_unhashable():
    class Shifted(GaussianMixture):
        shift, __hash__ = 0, None
        means_ = property(
            lambda self: self.centres + type(self).shift, lambda self, value: vars(self).update(centres=value)
        )

    model = Shifted(3, random_state=0).fit(X)
    before = model.score_samples(ROWS)
    Shifted.shift = 1
    assert_allclose(model.score_samples(ROWS + 1), before)


def test_a_subclass_may_hold_an_attribute_in_a_slot():
    class Slotted(GaussianMixture):
        __slots__ = ("means_",)

    model = Slotted(3, random_state=0).fit(X)
    before = model.score_samples(ROWS)
    model.means_ += 1
    assert_allclose(model.score_samples(ROWS + 1), before)


def test_an_attribute_may_be_an_array_in_a_file(tmp_path):
    with h5py.File(tmp_path / "means.h5", "w") as file:
        in_hdf5 = file.create_dataset("means", (3, 6), float)
        in_zarr = zarr.open_array(tmp_path / "means.zarr", mode="w", shape=(3, 6), dtype=float)
        for stored in (in_hdf5, in_zarr, np.memmap(tmp_path / "means", float, "w+", shape=(3, 6))):
            model = fitted("full")
            stored[:], model.means_ = model.means_, stored
            before = model.score_samples(ROWS)
            stored[:] = stored[:] + 1
            assert_allclose(model.score_samples(ROWS + 1), before)


@pytest.mark.parametrize("name", MODELS)
def test_an_edit_does_not_reach_a_call_that_has_begun(name):
    model = fitted(name)
    expected, means = deepcopy(model).score_samples(ROWS), model.means_.copy()
    blocks = model.predict_blocks(ROWS, "score_samples")
    model.means_ += 1
    assert_array_equal(next(blocks), expected)
    model.means_[:] = means
    assert_array_equal(model.score_samples(ROWS), expected)


def test_scoring_keeps_no_copy_of_a_dense_matrix_that_was_only_read():
    wide = rng.normal(size=(1000, 100))
    model = GaussianMixture(20, covariance_type="lowrank", rank=1, init_params="kmeans", tol=1e9, random_state=0)
    deepcopy(model.fit(wide)).predict(wide[:1])  # loads the kernels
    size = model.covariances_.nbytes
    tracemalloc.start()
    model.predict(wide[:1])
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < size


def test_edits_take_effect_under_the_patch():
    stock = sklearn.mixture.GaussianMixture(3, random_state=0).fit(X)
    for edit in (lambda: stock.means_.fill(0), lambda: setattr(stock, "weights_", np.array([0.1, 0.1, 0.8]))):
        fastgmm.patch()
        try:
            stock.score_samples(ROWS)
            edit()
            patched = stock.score_samples(ROWS)
        finally:
            fastgmm.unpatch()
        assert_allclose(patched, stock.score_samples(ROWS))


def test_edits_take_effect_in_the_detector_and_the_classifier():
    detector = fastgmm.MixtureOutlierDetector(3, random_state=0).fit(X)
    classifier = fastgmm.MixtureClassifier(1, random_state=0).fit(X, np.arange(600) % 3)
    for model, method, arrays in [
        (detector, "score_samples", [detector.mixture_.means_, detector.weights_]),
        (classifier, "predict_log_proba", [classifier.mixtures_[1].means_, classifier.class_prior_]),
    ]:
        for array in arrays:
            before = getattr(model, method)(ROWS)
            array[0] *= 0.5
            assert_array_equal(after := getattr(model, method)(ROWS), getattr(deepcopy(model), method)(ROWS))
            assert not np.array_equal(before, after)


@pytest.mark.parametrize("name", MODELS)
def test_scoring_leaves_nothing_in_the_model_and_nothing_after_it(name):
    model = fitted(name)
    pickled, means = pickle.dumps(model), weakref.ref(model.means_)
    answers(model)
    assert pickle.dumps(model) == pickled
    del model
    gc.collect()
    assert means() is None


@pytest.mark.parametrize("name", ["full", "lowrank"])
def test_a_later_call_does_not_prepare_the_model_again(name):
    wide = rng.normal(size=(3000, 400)).astype(np.float32)
    model = GaussianMixture(4, covariance_type=name, init_params="kmeans", tol=1e9, random_state=0).fit(wide)
    peaks = []
    for _ in range(2):
        tracemalloc.start()
        model.predict(wide[:1])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] / 2


def test_threads_share_a_model_from_its_first_call():
    models = [fitted(name) for name in MODELS]
    expected = [answers(deepcopy(model)) for model in models]
    with ThreadPoolExecutor(8) as pool:
        for index, found in enumerate(pool.map(answers, [model for model in models for _ in range(24)])):
            assert_array_equal(found, expected[index // 24])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [5, 32, 65, 131])
def test_a_row_gets_the_same_bits_alone_as_among_others(d, dtype):
    rows = rng.normal(size=(3 * d + 200, d)).astype(dtype)
    model = GaussianMixture(2, init_params="kmeans", tol=1e9, random_state=0).fit(rows)
    together = model.score_samples(rows[:192])
    assert_allclose(
        together, deepcopy(model).set_params(backend="numpy").score_samples(rows[:192]), 100 * np.finfo(dtype).eps
    )
    for n in (1, 2, 7, 17, 65, 70):
        assert_array_equal(model.score_samples(rows[:n]), together[:n])


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_any_edit_of_a_large_array_takes_effect(backend):
    rows = rng.normal(size=(900, 150))
    model = GaussianMixture(2, init_params="kmeans", tol=1e9, random_state=0, backend=backend).fit(rows)
    factors = model.precisions_cholesky_
    assert factors.nbytes > prepared.LARGE
    for where, change in [
        (np.s_[1, -1, -1], lambda value: 1.001 * value),
        (np.s_[:, 0, 1:3], np.negative),
        (np.s_[:, 3, 10:12], lambda values: values[:, ::-1]),
        (np.s_[:, 100, 5], lambda values: values + 0.1),
        (np.s_[:], lambda values: values[::-1]),
    ]:
        before = model.score_samples(rows[:20])
        factors[where] = change(factors[where])
        assert_array_equal(after := model.score_samples(rows[:20]), deepcopy(model).score_samples(rows[:20]))
        assert not np.array_equal(before, after)


@pytest.mark.parametrize("n", [1, 7, 64, 1001])
def test_the_checksum_kernel_agrees_with_the_reference_and_sees_each_bit(n):
    kernel, reference = (get_backend(name).algebra.checksum for name in ("numba", "numpy"))
    words = rng.normal(size=n).view(np.int64)
    edits = [words, *(words ^ (np.arange(n) == bit % n) * np.int64(1) << bit for bit in range(64))]
    assert list(map(kernel, edits)) == list(map(reference, edits))
    assert len(set(map(kernel, edits))) == len(edits)

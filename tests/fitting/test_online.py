"""Online EM."""

from copy import deepcopy

import numpy as np
import pytest
from large_cases import assert_close, assert_identical, blobs, both_estimators, estimator, ragged
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_sample_image

from fastgmm import GaussianMixture

X, WEIGHTS, CLUSTERS = (values[np.random.default_rng(0).permutation(3000)] for values in blobs())


@pytest.mark.parametrize("batch_size", [1000, 8000])
@both_estimators
def test_three_epochs_on_a_photo_come_close_to_batch_em(cls, batch_size):
    pixels = np.random.default_rng(0).permutation(load_sample_image("china.jpg").reshape(-1, 3))
    batches = np.array_split(pixels, len(pixels) // batch_size)
    online = cls(n_components=8, init_params="kmeans", random_state=0).partial_fit(batches[0])
    start = online.score(pixels)
    tol = 1e-3 if cls is GaussianMixture else 1e-3 * len(pixels)  # the Bayesian bound is a sum over rows
    goal = deepcopy(online).set_params(warm_start=True, tol=tol).fit(pixels).score(pixels)
    for batch in (batches * 3)[1:]:
        online.partial_fit(batch)
    assert start < goal - 0.1
    assert online.score(pixels) > goal - 0.05
    assert (online.n_samples_seen_, online.n_batches_) == (3 * len(pixels), 3 * len(batches))


def test_the_step_is_the_documented_one():
    model, seen = GaussianMixture().partial_fit(X[:500]), 500
    for t, size in enumerate([10, 3, 200, 1, 40, 2000], start=1):
        batch, before = X[seen : seen + size], model.means_[0] - 1e4
        memory = max(0.65 * 3**0.4 * seen**0.6, 8 * 3)
        step = min(1 - np.exp(-size / memory), t * size / (seen + size), 0.99)
        assert_allclose(model.partial_fit(batch).means_[0] - 1e4, before + step * (batch.mean(0) - 1e4 - before), 1e-8)
        seen += size


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@both_estimators
def test_a_converged_model_stays_where_it_is(cls, covariance_type):
    model = estimator(cls, covariance_type=covariance_type, tol=1e-9, max_iter=500).fit(X)
    again = deepcopy(model).partial_fit(X)
    assert_allclose(again.means_, model.means_, 0, 1e-2)
    assert_allclose(again.covariances_, model.covariances_, 0, 0.05)


def test_the_first_batch_after_a_fit_gets_its_share():
    model = GaussianMixture(reg_covar=1e-6).fit(X[:2990]).partial_fit(X[2990:])
    assert_allclose(model.covariances_, GaussianMixture(reg_covar=1e-6).fit(X).covariances_, 1e-9)


@both_estimators
def test_weights_are_repeats_and_a_batch_may_be_a_source(cls):
    counts, start = np.arange(1000) % 4, estimator(cls).partial_fit(X[1000:1500])
    expected = deepcopy(start).partial_fit(X[:1000].repeat(counts, axis=0))
    assert_close(deepcopy(start).partial_fit(X[:1000], sample_weight=counts), expected)
    assert_close(start.partial_fit(ragged(X[:1000], counts)), expected)


@both_estimators
def test_batches_of_one_row_do_not_collapse_the_model(cls):
    model = estimator(cls).partial_fit(X[:100])
    for row in X[100:600]:
        model.partial_fit(row[None])
    assert model.score(X) > estimator(cls).fit(X).score(X) - 0.5


@both_estimators
def test_labels_and_refused_batches(cls):
    words = np.array(["ant", "bee", "cicada"])[CLUSTERS]
    model = (
        estimator(cls)
        .partial_fit(X[:500], labels=words[:500])
        .partial_fit(X[500:])
        .partial_fit(X[:1], labels=words[:1])
    )
    assert (model.predict_classes(X) == words).mean() > 0.95
    before = deepcopy(model)
    for batch, beside, message in [
        (X[:0], {}, "0 sample"),
        (X[:, :2], {}, "has 2 features"),
        (X * np.nan, {}, "NaN"),
        (X, {"sample_weight": 0}, "zero for every row"),
        (X[:1], {"labels": ["wasp"]}, "wasp"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(batch, **beside)
    assert_identical(model, before)


def test_an_empty_float32_component_keeps_its_factor():
    """Its covariance loses the ridge when it is rounded to float32, so the factor cannot be taken again."""
    rng = np.random.default_rng(0)
    line, cloud = rng.integers(1000, size=(200, 1)).repeat(2, axis=1) + np.array([0, 1e5]), rng.normal(size=(200, 2))
    model = GaussianMixture.from_labels(np.float32(np.r_[line, cloud]), np.arange(400) // 200)
    before = model.precisions_cholesky_[0].copy()
    assert np.linalg.eigvalsh(model.covariances_[0].astype(float))[0] > 1000 * model.reg_covar_.max()
    assert_array_equal(model.fit(np.float32(cloud)).precisions_cholesky_[0], before)


def _online(n_components, rows, size, seed):
    model = GaussianMixture(n_components, random_state=seed)
    for batch in np.split(rows, len(rows) // size):
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("seed", range(6))
def test_no_component_collapses_onto_counts_in_a_later_batch(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(np.array([[0.3, 4, 3], [3, 0.5, 8], [9, 3, 0.2]])[rng.integers(3, size=90_000)])
    assert np.linalg.eigvalsh(_online(5, counts, 1000, seed).covariances_).min() > 0.02


@pytest.mark.parametrize("size", [10, 200])
def test_chance_ties_in_batches_blur_nothing(size):
    rng = np.random.default_rng(0)
    rows = (3 * rng.normal(size=(10_000, 2)) + 200 * rng.integers(3, size=(10_000, 1))).round()
    model = GaussianMixture(3, random_state=0).partial_fit(rows[:200])
    for batch in np.split(rows, len(rows) // size):
        model.partial_fit(batch)
    assert not hasattr(model, "blur_")


@pytest.mark.parametrize("seed", range(3))
def test_components_with_few_rows_in_the_first_batch_live_on(seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_t(8, size=(20_000, 10)) + 2 * rng.normal(size=(12, 10))[rng.integers(12, size=20_000)]
    assert _online(12, rows, 200, seed).weights_.min() > 1e-3


def test_small_weights_do_not_make_a_narrow_component_seem_short_of_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 2)) * np.where(rng.random((20_000, 1)) < 0.1, 0.1, 1)
    model = GaussianMixture(2, random_state=0).fit(rows[:5000], sample_weight=np.full(5000, 0.002))
    for batch in np.split(rows[5000:], 30):
        model.partial_fit(batch, sample_weight=np.full(500, 0.002))
    assert np.sqrt(model.covariances_[:, 0, 0].min()) == pytest.approx(0.1, rel=0.1)

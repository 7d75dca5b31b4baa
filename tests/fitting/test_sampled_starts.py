"""Starts from a sample stand for all the rows, whatever their order and weights."""

import numpy as np
import pytest
from large_cases import assert_close, assert_identical, blobs, both_estimators, estimator, ragged
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import GaussianMixture
from fastgmm.data import sources, stream
from fastgmm.data.dataset import Reading
from fastgmm.data.sampling import sample


@both_estimators
def test_a_sorted_file_fits_as_well_as_a_shuffled_one(cls, tmp_path):
    """The file is long enough to be streamed and sampled by default, and its last cluster is 0.5% of it."""
    rng, n = np.random.default_rng(0), sources.SMALL_ROWS + 1
    centres, shares = np.array([[0, 0], [30, 0], [0, 30], [60, 60]]), np.array([0.5, 0.3, 0.195, 0.005])
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (n, 2))
    X[:] = centres[np.searchsorted(shares.cumsum(), np.arange(n) / n)] + rng.standard_normal((n, 2), np.float32)
    in_order = estimator(cls, n_components=4).fit(X)
    assert_close(in_order, estimator(cls, n_components=4, init_size=100_000).fit(np.array(X)), rtol=1e-3)
    X[:] = X[rng.permutation(n)]
    for model in (in_order, estimator(cls, n_components=4).fit(X)):
        order = np.argsort(-model.weights_)
        assert_allclose(model.weights_[order], shares, atol=1e-4)
        assert_allclose(model.means_[order], centres, atol=0.05)


@pytest.mark.parametrize("weighted", [False, True])
@both_estimators
def test_the_sample_depends_on_the_seed_and_not_on_the_storage(cls, weighted, monkeypatch):
    monkeypatch.setattr(stream, "CHUNK", 900)
    X, weights, _ = blobs()
    weights = weights if weighted else None

    def start(data, seed):
        return estimator(cls, init_size=200, max_iter=0, random_state=seed).fit(data, sample_weight=weights)

    assert_close(start(ragged(X), 0), start(X, 0))
    assert_identical(start(ragged(X), 0), start(ragged(X), 0))
    assert not np.allclose(np.sort(start(X, 0).weights_), np.sort(start(X, 1).weights_))


def test_the_sample_has_one_row_from_each_stretch():
    positions = np.arange(10_000.0)[:, None]
    drawn = sample(sources.open_data(ragged(positions), Reading()), 100, seed=0).X[:, 0]
    assert_array_equal(drawn // 100, np.arange(100))
    assert len(set(drawn % 100)) > 30  # so periodic data are covered too


def test_equal_weights_give_the_start_of_no_weights():
    X = blobs()[0]
    model, plain = (estimator(GaussianMixture, init_size=50, max_iter=0) for _ in range(2))
    assert_close(model.fit(X, sample_weight=np.ones(len(X))), plain.fit(X))


@pytest.mark.parametrize("light", [0, 1e-6])
@both_estimators
def test_the_few_rows_that_hold_the_weight_are_found(cls, light):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(50_000, 2)), np.full(50_000, light, float)
    heavy = rng.choice(len(X), 60, replace=False)
    centres = np.array([[100, 0], [200, 0], [300, 100]])
    X[heavy], weights[heavy] = X[heavy] + centres.repeat(20, axis=0), 1000
    model = estimator(cls, init_size=100).fit(ragged(X, weights))
    assert_allclose(model.means_[model.means_[:, 0].argsort()], centres, atol=1)


def test_a_weighted_sample_keeps_the_total_weight_of_each_part():
    weights = np.random.default_rng(0).pareto(1.0, 100_000)
    rows = sample(sources.open_data(np.arange(100_000)[:, None] // 25_000, Reading(), weights), 4000, seed=0)
    assert 4000 <= len(rows) <= 8000
    assert_allclose(np.bincount(rows.X[:, 0], rows.weights), weights.reshape(4, -1).sum(1), 0.05)


def test_a_class_that_the_sample_misses_keeps_its_component():
    X = blobs()[0]
    X[-2:] += 50
    labels = np.array([None] * (len(X) - 2) + ["rare"] * 2)
    model = estimator(GaussianMixture, n_components=4, init_size=30).fit(ragged(X), labels=labels)
    assert_allclose(model.means_[0], X[-2:].mean(0))


def test_a_sample_that_cannot_give_a_start_is_explained():
    X = blobs()[0]
    with pytest.raises(ValueError, match="init_size >= n_components"):
        estimator(GaussianMixture, init_size=2).fit(X)
    X[1:, 0] = np.nan
    with pytest.raises(ValueError, match="raise init_size"):
        estimator(GaussianMixture, init_size=10, missing="marginalize").fit(X)


@pytest.mark.loads_small_sources
@pytest.mark.parametrize("init_params", ["auto", "kmeans"])
def test_a_small_source_is_read_into_memory_and_gives_the_model_of_its_array(init_params):
    rows, readings = np.random.default_rng(0).normal(size=(110_000, 2)) + np.arange(110_000)[:, None] % 3 * 3, []
    model = GaussianMixture(3, init_params=init_params, random_state=0)
    means = model.fit(lambda: readings.append(1) or iter(np.array_split(rows, 4))).means_
    assert len(readings) <= 2 < model.n_iter_ + 2 and np.array_equal(means, model.fit(rows).means_)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("noise, first_value", [(1000, 0), (1, -999)])
def test_a_wide_column_or_an_outlier_does_not_decide_the_start_from_given_means(seed, noise, first_value):
    rng, group = np.random.default_rng(seed), np.arange(900) % 3
    rows = rng.normal(size=(900, 3)) * [1, 1, noise] + np.array([[0, 0, 0], [6, 0, 0], [0, 6, 0]])[group]
    means = [rows[group == k].mean(0) for k in range(3)]
    rows[0, 0] = first_value
    assert (GaussianMixture(3, max_iter=1, tol=1e9, means_init=means).fit_predict(rows) == group).mean() > 0.98

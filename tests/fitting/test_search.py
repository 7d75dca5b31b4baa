"""The default fit finds the groups that are there, whatever the seed, and nothing that is not."""

from contextlib import suppress

import numpy as np
import pytest
from cases import groups, with_gaps
from large_cases import assert_identical, ragged
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from fastgmm import GaussianMixture
from fastgmm.storage import checkpoint

each = pytest.mark.parametrize
SEEDS = range(3)


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape)


def assert_found(X, y, least=0.97, seen=None, labels=None, **params):
    for seed in SEEDS:
        model = GaussianMixture(y.max() + 1, random_state=seed, **params).fit(X, labels=labels)
        assert adjusted_rand_score(y, model.predict(X if seen is None else seen)) > least, seed


@each("kind", ["full", "tied", "EEV"])
def test_parallel_cigars(kind):
    y = np.arange(800) % 4
    X = (noise(800, 3) * [25, 0.3, 4] + np.outer(y, [0, 2.5, 0])) @ np.linalg.qr(noise(3, 3))[0]
    assert_found(X, y, covariance_type=kind)


@each("kind", ["full", "spherical"])
def test_small_groups_among_many(kind):
    y = np.repeat(np.arange(16), 2400 // np.arange(1, 17))
    assert_found(noise(len(y), 2) + 9 * np.c_[y // 4, y % 4], y, least=0.995, covariance_type=kind)


@each("kind", ["full", "diag"])
def test_groups_beside_wide_columns_of_noise(kind):
    y = np.arange(600) % 3
    assert_found((noise(600, 3) + np.outer(y, [9, 0, 0])) * [1e-3, 50, 1e4], y, covariance_type=kind)


def test_a_narrow_group_inside_a_wide_one():
    y = np.arange(1000) % 2
    assert_found(noise(1000, 6) * np.where(y, 8, 1)[:, None], y, covariance_type="spherical")


def test_a_group_whose_rows_all_lack_a_column():
    y = np.arange(450) % 3
    X = noise(450, 3) + np.outer(y, [11, 0, 0])
    X[y == 1, 1] = np.nan
    assert_found(X, y, missing="marginalize")


def test_groups_when_few_rows_are_complete():
    y = np.arange(450) % 3
    full = noise(450, 4) + 9.0 * np.array([[0, 1, 2, 0], [1, 2, 0, 2], [2, 0, 1, 1]])[y]
    X = np.where(np.random.default_rng(2).random(full.shape) < 0.4, np.nan, full)
    assert_found(X, y, seen=full, missing="marginalize")


def test_a_few_labels_start_from_the_pooled_covariance():
    y = np.arange(1500) % 2
    X = noise(1500, 2) @ [[1, 1], [0, 0.08]] + np.outer(y, [0, 0.6])
    assert_found(X, y, labels=np.where(np.arange(1500) < 16, y, -1))


def test_spare_components_find_unlabelled_groups_and_classes_keep_theirs():
    y = np.arange(1000) % 5
    X, labels = (noise(1000, 2) + np.outer(y, [10, 0])) * [1, 1e3], np.where((np.arange(1000) < 50) & (y > 2), y, -1)
    for seed in SEEDS:
        assert_array_equal(GaussianMixture(5, random_state=seed).fit(X, labels=labels).predict(X), (y + 2) % 5)


def test_fixed_weights_and_covariances_go_to_the_groups_that_they_suit():
    y = np.repeat([0, 1, 2], [100, 600, 300])
    X = noise(1000, 1) * np.array([1, 2, 0.3])[y, None] + np.array([15, 30, 0])[y, None]
    weights = {"weights_init": [0.1, 0.6, 0.3], "fixed": "weights"}
    covariances = {"precisions_init": np.array([1, 2, 0.3]).reshape(3, 1, 1) ** -2, "fixed": "covariances"}
    for given in (weights, covariances):
        assert_array_equal(GaussianMixture(3, random_state=0, **given).fit(X).predict(X), y)


def test_given_means_and_warm_starts_are_not_searched_away_from():
    X = noise(300, 1) + 20 * (np.arange(300) % 3)[:, None]
    model = GaussianMixture(3, means_init=[[30], [1], [-1]], warm_start=True).fit(X)
    assert_allclose(model.means_[0], 30, atol=0.5)
    assert_allclose(model.fit(X).means_[0], 30, atol=0.5)


def test_iris_keeps_its_known_maximum_in_the_order_of_the_first_column():
    X, species = load_iris(return_X_y=True)
    for seed in SEEDS:
        model = GaussianMixture(3, random_state=seed).fit(X)
        assert model.score(X) * 150 == pytest.approx(-180.1855, abs=0.01)
        assert np.count_nonzero(model.predict(X) != species) == 5


def test_spare_components_do_not_settle_on_a_few_rows():
    for seed in SEEDS:
        X = np.random.default_rng(seed).normal(size=(120, 3))
        assert GaussianMixture(3, random_state=0).fit(X).weights_.min() * 120 > 7


@each("n_far", [1, 12])
def test_far_rows_that_the_sample_misses_get_a_component(n_far):
    y = np.minimum(np.arange(40_000) % 2 + 2 * (np.arange(40_000) < n_far), 2)
    X = noise(40_000, 2) + np.array([[0, 0], [9, 0], [-200, 300]])[y]
    for seed in SEEDS:
        model = GaussianMixture(3, init_size=500, random_state=seed).fit(X)
        assert_array_equal(model.predict(X) == 0, y == 2)
        assert adjusted_rand_score(y, model.predict(X)) > 0.999


@each("size", [18, 30])
def test_a_clean_group_with_few_rows_for_its_covariance_is_not_padded(size):
    y = np.repeat([0, 1, 2], [300, 300, size])
    assert_found(noise(len(y), 20) + 10 * np.eye(3, 20)[y], y, least=0.995)


@each("unit", [1, 5, 0.3])
def test_a_flag_does_not_decide_the_groups_however_it_is_coded(unit):
    y = np.arange(600) % 3
    assert_found(np.c_[noise(600, 3) + 6 * np.eye(3)[y], np.arange(600) % 2 * unit], y)


def test_columns_that_are_nearly_always_zero_do_not_take_the_components():
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    rare = rng.integers(1, 16, (900, 6)) * (rng.random((900, 6)) < 0.01)
    assert_found(np.c_[(3 * noise(900, 2) + np.outer(y, [20, 0])).round(), rare], y, covariance_type="tied")


def test_no_component_flattens_onto_its_few_complete_rows():
    y = np.arange(400) % 2
    X = with_gaps(noise(400, 6) + 7 * np.eye(2, 6)[y], 0.6)
    model = GaussianMixture(2, missing="marginalize", random_state=0).fit(X)
    assert np.linalg.eigvalsh(model.covariances_).min() > 0.03


def test_neither_threads_nor_the_source_nor_the_scale_of_the_weights_changes_the_model():
    X = groups(12_000, 3, 5)[0]
    expected = GaussianMixture(6, random_state=0, n_jobs=1).fit(X)
    assert_identical(GaussianMixture(6, random_state=0, n_jobs=3).fit(ragged(X)), expected)
    weighted = GaussianMixture(6, random_state=0).fit(X, sample_weight=np.full(len(X), 1e-5))
    assert_allclose(weighted.means_, expected.means_, atol=1e-5)


def test_a_large_source_is_read_only_a_few_times():
    X, y = groups(120_000, 2, 4, separation=8)
    readings = []
    model = GaussianMixture(4, random_state=0).fit(lambda: readings.append(1) or iter(np.array_split(X, 4)))
    assert adjusted_rand_score(y, model.predict(X)) > 0.99
    assert len(readings) <= model.n_iter_ + 3 < 13


@each("rounded", [False, True])
def test_a_search_that_is_interrupted_after_every_round_and_pass_ends_the_same(rounded, tmp_path, monkeypatch):
    X = groups(600, 2, 3, separation=1.5)[0]
    X = X.round() if rounded else X
    expected, write = GaussianMixture(5, n_init=2, random_state=0).fit(X), checkpoint.Checkpoint.ended
    model, stages = GaussianMixture(**expected.get_params()), []

    def interrupt(self, progress, index):
        write(self, progress, index)
        stages.append(bool(progress.search))
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "stepped", interrupt)
    while not hasattr(model, "means_") and len(stages) < 500:
        with suppress(KeyboardInterrupt):
            model.fit(X, checkpoint=tmp_path / "fit")
    assert_identical(model, expected)
    assert sum(stages) >= 6 and not all(stages)

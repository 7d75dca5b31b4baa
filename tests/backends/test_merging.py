"""Merging equal rows changes no result, and is chosen only where it pays."""

import numpy as np
import pytest
import sklearn.mixture
from large_cases import assert_close, assert_identical, both_estimators, estimator
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import GaussianMixture
from fastgmm.backends import numba, numpy
from fastgmm.backends.host import loaded
from fastgmm.backends.host.kmeans import KMeans
from fastgmm.backends.host.merging import Merged
from fastgmm.backends.numba import equal_rows
from fastgmm.core.backend import Work, n_draws
from fastgmm.core.rows import Rows
from fastgmm.core.scatter import FULL
from fastgmm.data.dataset import InMemory
from fastgmm.data.loaded import LoadedData
from fastgmm.data.sampling import WeightTotals

each = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FAST, SLOW = numba, numpy
RNG = np.random.default_rng(0)
CLUSTERS = RNG.integers(3, size=6000)
X = np.round(np.array([[0, 0], [7, 2], [1, 9]])[CLUSTERS] + 2 * RNG.normal(size=(6000, 2))) * [1.01, 0.97]
WEIGHTS = RNG.uniform(0.5, 2, 6000) * (RNG.random(6000) < 0.9)


@pytest.fixture
def both_routes(monkeypatch):
    """Return a function that makes a call with and without merging, and checks that passes saw the merged rows."""

    def run(call):
        results, lengths = [], []
        for name in ("expectation", "evaluate", "labelled"):

            def watched(rows, *args, original=getattr(FAST, name)):  # noqa: B008
                lengths.append(len(rows))
                return original(rows, *args)

            monkeypatch.setattr(FAST, name, watched)
        for merge in (True, False):
            lengths.clear()
            monkeypatch.setattr(loaded, "merging_pays", lambda *_, merge=merge: merge)
            results.append(call())
            assert (lengths[-1] < len(X) / 3) == merge
        return results

    return run


@each("dtype, d", [("u1", 1), ("u1", 3), ("i2", 7), ("f4", 3), ("f8", 1), ("f8", 3), (">f8", 9), ("?", 11)])
def test_the_kernel_finds_the_rows_that_sorting_does(dtype, d, monkeypatch):
    monkeypatch.setattr(equal_rows, "BLOCK_WORDS", 100)  # many blocks, and a table that has to grow
    rng = np.random.default_rng(d)
    values = rng.integers(2 if d > 3 else 250, size=(700, d)).astype(dtype)[rng.integers(700, size=3000)]
    for rows in (Rows(values), Rows(np.asfortranarray(values), WEIGHTS[::2], CLUSTERS[::2]), Rows(values[:1])):
        found = first, inverse, _ = FAST.distinct(rows)
        assert_array_equal(rows.X[first][inverse], rows.X)
        for result, expected in zip(found, SLOW.distinct(rows), strict=True):
            assert_allclose(result, expected, rtol=1e-13)


def test_rows_that_differ_in_one_bit_stay_apart():
    words = np.r_[np.uint64(0), 2 ** np.arange(64, dtype=np.uint64)]
    pairs = np.stack(np.meshgrid(words, words), -1).reshape(-1, 2)
    assert_array_equal(FAST.distinct(Rows(np.tile(pairs, (2, 1))))[1], np.tile(np.arange(len(pairs)), 2))


@both_estimators
@each("start", ["kmeans", "k-means++", "random", "random_from_data"])
@each("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_fit_is_the_same(cls, start, weights, both_routes):
    params = {"init_params": start, "n_init": 2, "max_iter": 8, "reg_covar": 0.1}
    assert_close(*both_routes(lambda: estimator(cls, **params).fit(X, sample_weight=weights)))


@each("params", [{"covariance_type": "tied"}, {"covariance_type": "diag"}, {"assignment": "hard"}, {"init_size": 500}])
def test_other_kinds_of_fit_are_the_same(params, both_routes):
    assert_close(*both_routes(lambda: estimator(GaussianMixture, **params).fit(X)))


def test_labels_and_missing_values_keep_rows_apart(both_routes):
    labels, holed = np.where(np.arange(len(X)) % 9 == 0, CLUSTERS, -1), X.copy()
    holed[::7, 0] = np.nan
    assert_close(*both_routes(lambda: estimator(GaussianMixture).fit(X, labels=labels)))
    assert_close(*both_routes(lambda: estimator(GaussianMixture, missing="marginalize").fit(holed)))


@each("dtype", ["f4", "i1"])
def test_narrow_types_give_the_same_fit(dtype, both_routes):
    merged, plain = both_routes(lambda: estimator(GaussianMixture).fit(X.astype(dtype)))
    assert_close(merged, plain, 1e-5 if dtype == "f4" else 1e-9)


def test_answers_come_back_in_the_order_of_the_rows(both_routes):
    model = GaussianMixture.from_labels(X, CLUSTERS)
    for method in ("predict", "predict_classes", "predict_proba", "score_samples", "score", "bic", "icl"):
        assert_allclose(*both_routes(lambda: getattr(model, method)(X)), rtol=1e-12, strict=True)  # noqa: B023
    assert_allclose(*both_routes(lambda: fastgmm.log_density(X, model.means_, model.covariances_)), rtol=1e-12)
    assert_array_equal(*both_routes(lambda: estimator(GaussianMixture).fit_predict(X)), strict=True)


def test_an_error_names_the_original_row(monkeypatch):
    monkeypatch.setattr(loaded, "merging_pays", lambda *_: True)
    spoilt = X.copy()
    spoilt[[4321, 5000]] = [1, np.nan]
    for call in (estimator(GaussianMixture).fit, GaussianMixture.from_labels(X, CLUSTERS).predict):
        with pytest.raises(ValueError, match=r"in row 4321 .* column 1"):
            call(spoilt)


def test_an_empty_cluster_takes_one_original_row():
    rows, centres = Rows(np.r_[X, [[40.0, 40]] * 3]), np.array([[0.0, 0], [5, 5], [-900, 0], [-901, 0]])
    merged, plain = KMeans(rows, FAST, Merged.of(rows, *FAST.distinct(rows))), KMeans(rows, FAST)
    assert_allclose(merged.converged(centres, FULL)[0], plain.converged(centres, FULL)[0], atol=1e-10)


def test_fewer_distinct_rows_than_clusters():
    rows = Rows(np.tile([[0.0], [1], [5]], (2000, 1)))
    merged, plain = KMeans(rows, FAST, Merged.of(rows, *FAST.distinct(rows))), KMeans(rows, FAST)
    assert_array_equal(
        *(kmeans.seeds(5, np.random.RandomState(0).random_sample(n_draws(5))) for kmeans in (merged, plain))
    )


def test_a_rounded_column_gives_the_model_of_scikit_learn_on_any_number_of_threads():
    column = np.round(np.random.default_rng(1).gamma(3, 30, (40_000, 1)), 1) * np.pi
    assert len(FAST.BACKEND.load(Rows(column), Work(6, FULL, n_passes=35))) < len(column)
    params = {"n_components": 6, "random_state": 3, "tol": 1e-3, "init_params": "kmeans", "reg_covar": 1e-6}
    model, expected = GaussianMixture(**params).fit(column), sklearn.mixture.GaussianMixture(**params).fit(column)
    assert model.n_iter_ == expected.n_iter_
    assert_allclose(model.means_, expected.means_, rtol=1e-9)
    assert_identical(GaussianMixture(**params, n_jobs=1).fit(column), GaussianMixture(**params, n_jobs=3).fit(column))


def test_the_sample_size_is_that_of_the_original_rows(both_routes):
    """It sets the default tolerance, and so the number of passes. These weights are no counts of rows."""
    merged = LoadedData(InMemory(Rows(X, WEIGHTS)), FAST.BACKEND, Work(100, FULL, n_passes=100))
    assert merged.fold(len) < merged.data.n_rows == len(X)
    assert WeightTotals.of(merged.data) == WeightTotals.of(InMemory(Rows(X, WEIGHTS)))
    assert_close(*both_routes(lambda: estimator(GaussianMixture, tol="auto").fit(X, sample_weight=WEIGHTS)))


def test_merging_is_chosen_only_where_it_pays():
    rng = np.random.default_rng(0)
    continuous = rng.normal(size=(100_000, 2))
    some_zeros = continuous * (rng.random((100_000, 1)) < 0.85)
    repeated = [continuous.round(1), np.repeat(continuous[:25_000], 4, axis=0), np.tile(continuous[:25_000], (4, 1))]

    def merges(values, n_passes=30):
        return len(FAST.BACKEND.load(Rows(values), Work(16, FULL, n_passes))) < len(values)

    assert all(map(merges, repeated))
    assert not any([merges(continuous), merges(some_zeros), merges(repeated[0][:500]), merges(repeated[0], 0.5)])

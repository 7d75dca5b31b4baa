"""The rules in docs/model.md that shape the kernels. `test_faults` covers those that a user would meet first."""

import tracemalloc

import numpy as np
import pytest
from cases import TYPES, assert_close, assert_same_model, groups, matrices
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import GaussianMixture, cluster_stats
from fastgmm.backends.numba import routes
from fastgmm.core.rows import GRAIN, block_spans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_type = pytest.mark.parametrize("kind", TYPES)
each_width = pytest.mark.parametrize("d", [2, 9])  # these run different kernels


@pytest.fixture(autouse=True)
def small_tied_models_take_the_way_of_large_ones(monkeypatch):
    monkeypatch.setattr(routes, "CHECKING", 0)


def unit_model(means, kind, weights=None, variance=1.0, **params):
    K, d = np.shape(means)
    eye = np.eye(d)
    unit = {"full": np.tile(eye, (K, 1, 1)), "tied": eye, "diag": np.ones((K, d)), "spherical": np.ones(K)}[kind]
    weights = np.full(K, 1 / K) if weights is None else weights
    return GaussianMixture.from_parameters(weights, means, unit * variance, covariance_type=kind, **params)


@each_type
@each_width
@pytest.mark.parametrize("separation", [30, 1e3, 1e8])
@pytest.mark.parametrize("miss", [0, 0.2])
def test_no_large_moment_is_subtracted(kind, d, separation, miss):
    noise, labels = groups(900, d, 3, separation=0)
    X = noise + separation * labels[:, None]
    means = np.repeat(separation * (np.arange(3.0)[:, None] + miss), d, axis=1)
    model = unit_model(means, kind, variance=0.01, max_iter=1, reg_covar=0).fit(X)
    exact = GaussianMixture.from_labels(X - separation * labels[:, None], labels, covariance_type=kind, reg_covar=0)
    assert_close(model.covariances_, exact.covariances_, 1e-12)


@each_type
@each_width
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e5, 1), (0, 1e-15), (0, 1e15)])
def test_float32_is_only_a_storage_format(kind, d, offset, scale):
    X, labels = groups(3000, d, 3)
    X = (X * scale + offset).astype(np.float32)
    single, double = (
        GaussianMixture.from_labels(X.astype(float), labels, covariance_type=kind, tol=0, max_iter=3).fit(X.astype(t))
        for t in (np.float32, np.float64)
    )
    assert single.covariances_.dtype == single.score_samples(X).dtype == np.float32
    assert_same_model(single, double, 1e-5)


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("n", [8, 2000])
def test_float32_resolves_collinear_columns_from_a_round_start(kind, n):
    X = np.random.default_rng(0).integers(-50, 50, (n, 8)).astype(np.float32)
    X = np.c_[X, X.sum(1)]
    single, double = (unit_model(X[:3].astype(float), kind, variance=1e4, max_iter=1).fit(X.astype(t)) for t in "fd")
    assert_close(single.precisions_cholesky_, double.precisions_cholesky_, 1e-3)


@each_type
@each_width
def test_an_empty_component_keeps_its_parameters(kind, d):
    X, _ = groups(500, d, 2)
    means = np.r_[X[:2], np.full((1, d), 1e3)]
    model = unit_model(means, kind, max_iter=3).fit(X)
    assert_array_equal(model.means_[2], means[2])
    assert_allclose(model.weights_[2], 10 * np.finfo(float).eps / 500)
    if kind != "tied":
        assert_array_equal(matrices(model)[2], np.eye(d))


@each_type
@each_width
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("weight", [1e-20, 1e-35, 1e-200])
def test_a_starved_component_keeps_what_it_has(kind, d, dtype, weight):
    X = groups(3000, d, 2)[0].astype(dtype)
    fast, slow = (
        unit_model(X[:3].astype(float), kind, [0.5, 0.5, weight], max_iter=1, backend=backend).fit(X)
        for backend in ("numba", "numpy")
    )
    assert_same_model(fast, slow, 1e-12 if dtype == "float64" else 1e-5)
    assert_allclose(fast.weights_, slow.weights_, rtol=1e-5)
    assert np.abs(fast.means_[2] - X[2]).max() > 0.01


def test_a_tiny_share_of_a_distant_row_still_counts():
    """The last row gives component 0 a responsibility of 4e-18, but its square is 1e14."""
    X = np.zeros((2001, 9))
    X[:2000], X[2000, 0] = np.random.default_rng(0).normal(size=(2000, 9)), 1e7
    means = np.zeros((2, 9))
    means[1, 0] = 4e-6
    fast, slow = (unit_model(means, "diag", max_iter=1, backend=b).fit(X) for b in ("numba", "numpy"))
    assert_allclose(fast.covariances_[0], slow.covariances_[0], rtol=5e-8)  # without it, 4e-7 is lost


@each_type
@pytest.mark.parametrize(("d", "dtype"), [(2, "float64"), (9, "float32")])
def test_results_do_not_depend_on_n_jobs(kind, d, dtype):
    X, labels = groups(120_000, d, 6)
    X, weights = X.astype(dtype), np.random.default_rng(0).random(len(X))
    one, *others = (
        GaussianMixture(6, covariance_type=kind, max_iter=3, random_state=0, n_jobs=n).fit(X, sample_weight=weights)
        for n in (1, 2, 7)
    )
    for other in others:
        assert_same_model(other, one, 0)
        assert other.lower_bounds_ == one.lower_bounds_
        assert_array_equal(other.score_samples(X), one.score_samples(X))
    assert_array_equal(cluster_stats(X, labels, n_jobs=1).scatter, cluster_stats(X, labels, n_jobs=5).scatter)


@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_no_array_of_rows_by_components_and_no_converted_copy(start):
    X = np.random.default_rng(0).integers(0, 255, (600_000, 24), np.uint8)
    model = GaussianMixture(24, covariance_type="diag", init_params=start, max_iter=1, random_state=0, n_jobs=2)
    X[:, 0] = np.arange(len(X)) % 24 * 10
    X[:, 1:] //= 128  # clear groups, so that k-means is quick
    model.fit(X[:1000]).predict(X[:1000])  # compile first
    tracemalloc.start()
    model.fit(X).score(X), model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size * 8 / 2


@each_type
@pytest.mark.parametrize("start", ["kmeans", "k-means++"])
def test_a_weight_is_a_repeated_row(kind, start):
    X, _ = groups(1000, 3, 4)
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    repeated = np.repeat(X, counts, axis=0)
    settings = {"covariance_type": kind, "init_params": start, "random_state": 0}
    weighted = GaussianMixture(4, **settings).fit(X, sample_weight=counts)
    plain = GaussianMixture(4, **settings).fit(repeated)
    assert_same_model(weighted, plain, 1e-10)
    for method in ("score", "bic", "aic", "icl"):
        assert_allclose(getattr(weighted, method)(X, sample_weight=counts), getattr(plain, method)(repeated))


@each_type
@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_backends_agree_from_every_start(kind, start):
    X, _ = groups(1500, 6, 4)
    fast, slow = (
        GaussianMixture(4, covariance_type=kind, init_params=start, n_init=2, random_state=1, backend=backend).fit(X)
        for backend in ("numba", "numpy")
    )
    assert_same_model(fast, slow, 1e-9)
    assert fast.n_iter_ == slow.n_iter_


@pytest.mark.parametrize("cost", [1, 30, 1e3, 1e6])
@pytest.mark.parametrize("n", [1, GRAIN, GRAIN + 1, 5000, 123_457, 10**7])
def test_blocks_hold_every_row_once(n, cost):
    spans = block_spans(n, 8, cost)
    assert [span.start for span in spans] == [0] + [span.stop for span in spans[:-1]]
    assert spans[-1].stop == n
    assert all(span.start % GRAIN == 0 and span.start < span.stop for span in spans)

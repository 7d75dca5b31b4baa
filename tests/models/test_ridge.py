"""The automatic ridge tells dead columns from live ones in small units, and lets fits be compared."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from fastgmm import BayesianGaussianMixture, GaussianMixture, likelihood_ratio_test

each = pytest.mark.parametrize

RNG, GROUP = np.random.default_rng(0), np.arange(600) % 3


@each("cls", [GaussianMixture, BayesianGaussianMixture])
@each("dtype", ["f4", "f8"])
@each(("n_live", "dust"), [(30, 2e-33), (30, 1e-9), (2, 2e-33), (2, 1e-16)])
def test_dead_columns_do_not_decide_the_labels(cls, dtype, n_live, dust):
    live = RNG.normal(size=(600, n_live)) + 8 * GROUP[:, None]
    X, other_dust = (np.c_[live, RNG.normal(0, scale, (600, 2))].astype(dtype) for scale in (dust, 1e-7))
    model = cls(n_components=3, covariance_type="diag", random_state=0).fit(X)
    assert model.means_.dtype == dtype
    assert_array_equal(model.predict(other_dust), model.predict(X))


@each("n_others", [1, 30])
def test_a_live_column_in_a_tiny_unit_keeps_its_variance(n_others):
    X = np.c_[1e-27 * (RNG.normal(size=600) + 10 * GROUP), RNG.normal(size=(600, n_others))]
    assert_allclose(GaussianMixture.from_labels(X, GROUP).covariances_[:, 0, 0], 1e-54, rtol=0.3)


@each("kind", ["full", "diag"])
@each("n_constant", [3, 1], ids=["a constant column", "one group of exact zeros"])
def test_missing_values_do_not_change_the_ridge_of_equal_values(n_constant, kind):
    rng, y = np.random.default_rng(0), np.arange(1500) % 3
    X = np.c_[rng.normal(size=(1500, 3)) + 6 * y[:, None], np.where(y < n_constant, 0, rng.normal(5, 1, 1500))]
    model = GaussianMixture(3, covariance_type=kind, missing="marginalize", random_state=0)
    expected = model.fit(X).reg_covar_
    assert_allclose(model.fit(np.where(rng.random(X.shape) < 0.2, np.nan, X)).reg_covar_, expected, rtol=0.2)


def three_groups(n, seed, distance=7):
    rng = np.random.default_rng(seed)
    groups = rng.integers(3, size=n)
    return rng.normal(size=(n, 2)) + distance * np.array([[0, 0], [1, 0], [0, 1]])[groups], groups


def with_total(X):
    return np.column_stack([X, X.sum(1)])


WITHOUT_WIDTH = {
    "a total": lambda X, groups: with_total(X),
    "a total of counts": lambda X, groups: with_total(np.round(20 * X)),
    "exact zeros": lambda X, groups: np.column_stack([(X[:, 0] + 5) * (groups > 0), X[:, 1]]),
}


@each("n", [500, 20_000])
@each("kind", WITHOUT_WIDTH)
def test_bic_compares_fits_in_which_the_ridge_is_a_width(kind, n):
    X = WITHOUT_WIDTH[kind](*three_groups(n, 0))
    assert min(range(1, 7), key=lambda K: GaussianMixture(K, random_state=K).fit(X).bic(X)) == 3


def test_a_total_does_not_make_a_second_group_significant():
    X = with_total(np.random.default_rng(0).normal(size=(200, 2)))
    assert likelihood_ratio_test(X, 1, n_resamples=19, random_state=0).statistic < 25


@each("seed", range(12))
def test_a_total_of_sparse_counts_does_not_move_the_groups(seed):
    X = np.round(20 * three_groups(200, seed, distance=4)[0])
    plain, totalled = (GaussianMixture(3, random_state=0).fit_predict(each) for each in (X, with_total(X)))
    assert adjusted_rand_score(plain, totalled) > 0.97


@each("seed", range(4))
def test_a_group_of_one_category_keeps_its_rows_among_a_full_set_of_dummies(seed):
    X, groups = three_groups(900, seed, distance=5)
    categories = np.random.default_rng(seed + 100).integers(3, size=900) * (groups > 0)
    X = np.column_stack([X, np.eye(3)[categories]])
    assert adjusted_rand_score(groups, GaussianMixture(3, random_state=0).fit_predict(X)) > 0.95


@each("seed", range(3))
def test_a_copy_or_a_total_of_coarse_columns_does_not_move_the_groups(seed):
    rng, groups = np.random.default_rng(seed), np.arange(2000) % 3
    logs = np.log1p(rng.poisson(np.array([[0.5, 3, 300], [10, 1, 300], [2, 20, 20]])[groups]))
    X, places = three_groups(2000, seed)
    counts = rng.poisson(0.3, 2000)
    for table, truth in [
        (np.column_stack([logs, logs[:, 0]]), groups),
        (with_total(logs), groups),
        (np.column_stack([X, counts, counts + X[:, 0]]), places),
    ]:
        assert adjusted_rand_score(truth, GaussianMixture(3, random_state=0).fit_predict(table)) > 0.95


def test_float32_precisions_of_collinear_columns_can_start_a_fit():
    X = with_total(three_groups(2000, 0)[0]).astype(np.float32)
    model = GaussianMixture(3, random_state=0).fit(X)
    again = GaussianMixture(3, means_init=model.means_, precisions_init=model.precisions_).fit(X)
    assert_allclose(again.score(X), model.score(X), atol=0.01)


def test_float32_attributes_hold_a_fit_to_collinear_columns_far_from_zero():
    X = with_total(np.round(3 * three_groups(2000, 0)[0]) + 1e4).astype(np.float32)
    model = GaussianMixture(3, random_state=0).fit(X)
    assert abs(model.score(X) - model.lower_bound_) < 0.01


@each("seed", range(4))
@each("most_weight", [1, 4, 7])
def test_a_flag_too_rare_for_an_excerpt_to_show_takes_no_component(seed, most_weight):
    (X, groups), rng = three_groups(50_000, seed), np.random.default_rng(seed)
    X = np.c_[X, np.isin(np.arange(len(X)), rng.choice(len(X), 10))]
    weights = rng.integers(1, most_weight + 1, len(X)) if most_weight > 1 else None
    assert (
        adjusted_rand_score(groups, GaussianMixture(3, random_state=0).fit(X, sample_weight=weights).predict(X)) > 0.95
    )


def test_the_ridge_of_a_search_does_not_merge_two_very_narrow_groups():
    rng = np.random.default_rng(0)
    groups = rng.choice(3, 4000, p=[0.9, 0.05, 0.05])
    X = rng.normal(np.array([0, 5, 5.0008])[groups], np.array([1, 1e-4, 1e-4])[groups])[:, None]
    assert adjusted_rand_score(groups, GaussianMixture(3, random_state=0).fit_predict(X)) > 0.999

"""Settings that only choose how a result is computed change nothing but its rounding."""

import numpy as np
import pytest
from cases import assert_same_model, groups
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, load_wine

from fastgmm import GaussianMixture, fit_groups, select

pytestmark = pytest.mark.filterwarnings("ignore:The best number of components")

TABLES = {
    "one column": groups(150, 1, 3, separation=3.0)[0],
    "overlapping": groups(300, 2, 4, separation=1.5)[0],
    "iris": load_iris().data,
    "wine": load_wine().data[:, :6],
}

each_table = pytest.mark.parametrize("X", TABLES.values(), ids=TABLES)
each_way = pytest.mark.parametrize("way", [{"backend": "numpy"}, {"missing": "marginalize"}], ids=["numpy", "no NaN"])


@each_way
@each_table
@pytest.mark.parametrize(("kind", "K"), [("full", 2), ("full", 4), ("tied", 3), ("diag", 3), ("VEV", 3)])
def test_the_default_fit_is_the_same(kind, K, X, way):
    got, want = (GaussianMixture(K, covariance_type=kind, random_state=0, **params).fit(X) for params in (way, {}))
    assert got.n_iter_ == want.n_iter_
    assert got.lower_bound_ == pytest.approx(want.lower_bound_, rel=1e-9)
    assert_same_model(got, want, 1e-7)


@each_way
@each_table
def test_select_gives_the_same_table_and_model(X, way):
    got, want = (select(X, range(1, 6), random_state=0, **params) for params in (way, {}))
    assert_array_equal(got.results_["status"], want.results_["status"])
    assert_allclose(got.results_["bic"], want.results_["bic"], rtol=1e-7)
    assert got.best_estimator_.covariance_type == want.best_estimator_.covariance_type
    assert_same_model(got.best_estimator_, want.best_estimator_, 1e-7)


@each_way
def test_each_group_gets_the_same_model(way):
    X, which = TABLES["overlapping"], np.arange(300) % 3
    got, want = (fit_groups(GaussianMixture(2, random_state=0, **params), X, which) for params in (way, {}))
    for group in range(3):
        assert_same_model(got[group], want[group], 1e-7)

"""The automatic ridge tells dead columns from live ones in small units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import BayesianGaussianMixture, GaussianMixture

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

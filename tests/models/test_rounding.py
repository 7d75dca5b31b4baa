"""The rounding of the data is found, and no component is narrower than it."""

import numpy as np
import pytest
from cases import SKLEARN_FIT, TYPES, groups, matrices
from numpy.testing import assert_allclose

from fastgmm import GaussianMixture
from fastgmm.core.rows import Rows
from fastgmm.models.rounding import Rounding

NORMAL = np.random.default_rng(0).normal(size=2000)


@pytest.mark.parametrize(
    ("column", "step"),
    [
        pytest.param(NORMAL, 0, id="continuous"),
        pytest.param(NORMAL.round(1), 0.1, id="decimals"),
        pytest.param(np.float32((NORMAL * 3).round() * 0.37 + 100), 0.37, id="rescaled"),
        pytest.param(np.where(NORMAL > 0, NORMAL + 3, 0), 0, id="zeros among continuous values"),
        pytest.param(np.where(NORMAL > 0.5, NORMAL.round(2) + 3, 0), 0.01, id="zeros among rounded values"),
        pytest.param(np.where(NORMAL > 0, 10, 0), 1, id="two integers and nothing else"),
        pytest.param(np.where(NORMAL > 1, np.nan, (NORMAL * 4).round()), 1, id="missing values"),
        pytest.param(np.append(NORMAL, NORMAL[:2]), 0, id="two repeated rows"),
        pytest.param(np.append(np.arange(1500) * 0.25, [0, *NORMAL[:200]]), 0.25, id="mostly even, with one tie"),
        pytest.param(np.full(2000, 2.5), 0, id="constant"),
    ],
)
def test_the_step_of_a_column(column, step):
    assert Rounding.of(Rows(column[:, None])).variances[0] == pytest.approx(step**2 / 12, rel=1e-3)


@pytest.mark.parametrize("whole", [True, False])
def test_the_step_of_a_histogram(whole):
    counts, edges = np.histogram(NORMAL, np.arange(-3, 3.1, 0.5))
    rounding = Rounding.of(Rows(edges[1:, None], counts / (1 if whole else 2000)))
    assert rounding.variances[0] == pytest.approx(0.25 / 12)


@pytest.mark.parametrize("params", [{}, SKLEARN_FIT], ids=["search", "k-means"])
@pytest.mark.parametrize("kind", TYPES)
def test_no_component_is_narrower_than_the_rounding(kind, params):
    X = (groups(1000, 2, 2, separation=1)[0] * 0.4).round() * 5
    model = GaussianMixture(6, covariance_type=kind, random_state=0, **params).fit(X)
    assert np.linalg.eigvalsh(matrices(model)).min() > 0.99 * 25 / 12
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=0.01)
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-9


def test_a_warm_start_stays_at_a_maximum_whose_ridge_has_risen():
    X = np.r_[NORMAL.round() * 2 + 10, np.zeros(500)][:, None]
    model = GaussianMixture(2, random_state=0, warm_start=True).fit(X)
    means = model.means_
    assert model.reg_covar_ == pytest.approx(4 / 12)
    assert_allclose(model.fit(X).means_, means, atol=1e-4)


def test_a_sound_fit_keeps_its_small_ridge_even_if_the_data_as_a_whole_are_flat():
    X = (groups(600, 2, 2, separation=6)[0] * 3).round()
    assert GaussianMixture(2, random_state=0).fit(np.c_[X, X.sum(1)]).reg_covar_.max() == 1e-6


def test_the_search_does_not_chase_the_tied_values_of_logged_counts():
    rng, y = np.random.default_rng(0), np.arange(3000) % 2
    X = np.c_[np.log1p(rng.poisson(rng.lognormal(2, 1, 3000))), rng.normal(size=3000) + 6 * y]
    assert np.sqrt(GaussianMixture(4, random_state=0).fit(X).covariances_[:, 0, 0].min()) > 0.1

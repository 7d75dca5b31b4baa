"""The rounding of the data is found, and no component is narrower than it."""

import numpy as np
import pytest
from cases import SKLEARN_FIT, TYPES, groups, matrices
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import GaussianMixture
from fastgmm.core.backend import get_backend
from fastgmm.core.rows import Rows
from fastgmm.models.rounding import Rounding

NORMAL = np.random.default_rng(0).normal(size=2000)


def step_at(value, column, weights=None):
    rounding = Rounding.of(Rows(column[:, None], weights), get_backend("numba").algebra)
    return np.sqrt(12 * rounding.at(np.array([value], float))).item() if rounding else 0


@pytest.mark.parametrize(
    ("column", "value", "step"),
    [
        pytest.param(NORMAL, NORMAL[0], 0, id="continuous"),
        pytest.param(NORMAL.round(1), 0.33, 0.1, id="decimals"),
        pytest.param(np.float32((NORMAL * 3).round() * 0.37 + 100), 100, 0.37, id="rescaled"),
        pytest.param(np.where(NORMAL > 0.5, NORMAL.round(2) + 3, 0), 3.7, 0.01, id="rounded values beside zeros"),
        pytest.param(np.where(NORMAL > 0, 10, 0), 0, 10, id="a flag"),
        pytest.param(np.where(NORMAL > 1, np.nan, (NORMAL * 4).round()), 0, 1, id="missing values"),
        pytest.param(np.append(NORMAL.round(), 0.01), 0, 1, id="one value off the grid"),
        pytest.param(np.append(np.arange(2000) % 200, [0] * 500), 0, 1, id="a heap at the end of a grid"),
        pytest.param(np.append(np.arange(2000) % 200, [70] * 500), 70, 1, id="a heap within a grid"),
        pytest.param(np.r_[np.arange(2000) % 200, [0] * 500, 0.3], 0, 1, id="a heap and one value off the grid"),
        pytest.param(np.log1p(np.exp(NORMAL + 1).round()), 0, np.log(2), id="the least of logged counts"),
        pytest.param(np.log1p(np.exp(NORMAL + 1).round()), np.log(6), np.log(7 / 6), id="a larger one"),
        pytest.param(np.diff((NORMAL / 5).cumsum().round(1)), 0.1, 0.1, id="differences of rounded readings"),
        pytest.param(np.append(NORMAL.round(1), [1e20] * 500), 0, 0.1, id="decimals beside a fill value"),
        pytest.param(np.append(NORMAL.round(), [1e20] * 500), 0, 1, id="ratings beside a fill value"),
        pytest.param(np.r_[NORMAL.round(), NORMAL + 20], 20, 0, id="a continuous group beside a rounded one"),
        pytest.param(np.full(2000, 2.5), 2.5, 0, id="constant"),
    ],
)
def test_the_step_at_a_value(column, value, step):
    assert step_at(value, column) == pytest.approx(step, rel=1e-3)


@pytest.mark.parametrize("others", [NORMAL, np.abs(NORMAL) + 3], ids=["among", "beside"])
@pytest.mark.parametrize("n_repeats", [2, 500])
def test_a_repeated_value_among_continuous_ones_is_no_coarser_than_they_are(others, n_repeats):
    assert step_at(0, np.r_[others, np.zeros(n_repeats)]) < 0.1


def untidy_table(rng):
    """Return rows with grids, heaps, strays, gaps and constants, and perhaps with weights."""
    n = rng.choice([2, 3, 10, 200])
    X = (rng.normal(size=(n, 4)) * 10 ** rng.uniform(-1, 3, 4)).round()
    for value in (0, rng.normal(size=X.shape), np.nan):
        X = np.where(rng.random(X.shape) < rng.choice([0, 0.02, 0.6], 4), value, X)
    weights = [None, rng.integers(1, 5, n) ** 4.0, rng.random(n)][rng.integers(3)]
    return Rows(X, weights, missing=True)


def test_the_kernel_finds_in_many_tables_at_once_what_the_reference_finds_in_each():
    rng, kernels, reference = np.random.default_rng(0), get_backend("numba").algebra, get_backend("numpy").algebra
    n_steps = 0
    for size in [1, 2, 5] * 40:
        tables = [untidy_table(rng) for _ in range(size)]
        for found, rows in zip(Rounding.of_each(tables, kernels), tables, strict=True):
            expected = Rounding.of(rows, reference)
            assert_array_equal(found.places, expected.places)
            assert_array_equal(found.steps, expected.steps)
            n_steps += len(found.steps)
    assert n_steps > 10_000


@pytest.mark.parametrize("whole", [True, False])
def test_the_step_of_a_histogram(whole):
    counts, edges = np.histogram(NORMAL, np.arange(-3, 3.1, 0.5))
    assert step_at(0, edges[1:], counts / (1 if whole else 2000)) == pytest.approx(0.5)


@pytest.mark.parametrize("params", [{}, SKLEARN_FIT], ids=["search", "k-means"])
@pytest.mark.parametrize("kind", TYPES)
def test_no_component_is_narrower_than_the_rounding(kind, params):
    X = (groups(1000, 2, 2, separation=1)[0] * 0.4).round() * 5
    model = GaussianMixture(6, covariance_type=kind, random_state=0, **params).fit(X)
    assert np.linalg.eigvalsh(matrices(model)).min() > 0.99 * 25 / 12
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=0.01)
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-9


def test_a_warm_start_stays_at_a_maximum_that_is_blurred():
    X = np.r_[NORMAL.round() * 2 + 10, np.zeros(500)][:, None]
    model = GaussianMixture(2, random_state=0, warm_start=True).fit(X)
    means = model.means_
    assert model.blur_[0] >= 4 / 12
    assert_allclose(model.fit(X).means_, means, atol=1e-4)


def test_a_sound_fit_has_no_blur_even_if_the_data_as_a_whole_are_flat():
    X = (groups(600, 2, 2, separation=6)[0] * 3).round()
    model = GaussianMixture(2, random_state=0).fit(np.c_[X, X.sum(1)])
    assert not hasattr(model, "blur_")
    assert (model.reg_covar_ < 2e-6 * np.c_[X, X.sum(1)].var(0)).all()


def test_the_search_does_not_chase_the_tied_values_of_logged_counts():
    rng, y = np.random.default_rng(0), np.arange(3000) % 2
    X = np.c_[np.log1p(rng.poisson(rng.lognormal(2, 1, 3000))), rng.normal(size=3000) + 6 * y]
    assert np.sqrt(GaussianMixture(4, random_state=0).fit(X).covariances_[:, 0, 0].min()) > 0.1

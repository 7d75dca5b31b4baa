"""The default fit finds obvious groups however they were recorded, and however they are handed to it."""

from dataclasses import replace

import numpy as np
import pytest
from dirty import HAZARDS, table, variances
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import GaussianMixture, fit_groups, select

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # strays hold a component, and the fit says so

each = pytest.mark.parametrize
each_hazard = each("hazard", HAZARDS)


def in_order(model, case):
    """Return the weights, means and deviations of the components of each group in turn."""
    found = model.predict(case.X, error_covariance=case.errors)
    order = [np.bincount(found[case.labels == k]).argmax() for k in range(case.n_groups)]
    return model.weights_[order], model.means_[order], np.sqrt(variances(model))[order]


def assert_same(got, want, case, tolerance):
    """Compare two results of `in_order` in the columns that tell the groups apart, in units of each group's spread."""
    assert_allclose(got[0], want[0], rtol=tolerance)
    d = case.n_telling
    units = np.where(case.deviations > 0, case.deviations, case.deviations.max(0))[:, :d]
    for own, other in zip(got[1:], want[1:], strict=True):
        assert_allclose((own - other)[:, :d] / units, 0, atol=tolerance)


@each_hazard
def test_the_groups_are_found_under_each_hazard(hazard):
    for seed in range(3):
        case = table(seed, hazard)
        assert case.fault(case.fit()) is None, seed


def test_the_groups_are_nearly_always_found_under_several_hazards_at_once():
    """One table in fifty is wrong: see docs/default-fit.md. `python tests/dirty.py 0 1000` surveys more."""
    faults = {seed: fault for seed in range(60) if (fault := (case := table(seed)).fault(case.fit()))}
    assert len(faults) <= 2, faults


@each("column", ["copied_column", "total_column"])
@each("reading", ["coarse_scale", "instrument_for_each_group"])
def test_a_column_that_follows_from_rounded_ones_does_not_decide_the_groups(reading, column):
    for seed in range(6):
        case = table(seed, reading, column)
        assert case.fault(case.fit()) is None, seed


# ---------------------------------------------------------------- the same table in other words


@each_hazard
def test_units_and_origins_change_nothing(hazard):
    case = table(3, hazard)
    rng, d = np.random.default_rng(0), case.values.shape[1]
    units, origins = 10 ** rng.uniform(-5, 5, d), rng.normal(size=d) * 1000 * case.deviations.min(0)
    errors = None if case.errors is None else case.errors * units**2
    other = replace(
        case, values=(case.values + origins) * units, mistakes=case.mistakes * units, errors=errors, dtype=float
    )
    weights, means, deviations = in_order(other.fit(), other)
    assert_same((weights, means / units - origins, deviations / units), in_order(case.fit(), case), case, 1e-3)


@each_hazard
def test_the_order_of_the_rows_changes_nothing(hazard):
    case = table(4, hazard)
    other = case.rows(np.argsort(-case.values[:, 0]))
    assert_same(in_order(other.fit(), case), in_order(case.fit(), case), case, 1e-3)


@each_hazard
def test_a_weight_is_a_repeated_row(hazard):
    case = table(5, hazard)
    counts = np.random.default_rng(0).integers(0, 4, len(case.labels)) + (case.labels < 0)
    repeated = replace(case.rows(np.repeat(np.arange(len(counts)), counts)), counts=None)
    assert_same(in_order(repeated.fit(), case), in_order(replace(case, counts=counts).fit(), case), case, 1e-3)


# ---------------------------------------------------------------- the same table by another route


def in_blocks(case):
    columns = {"X": case.X, "sample_weight": case.counts, "error_covariance": case.errors}
    parts = np.split(np.arange(len(case.labels)), [1, 50, 51, 200])
    return lambda: ({name: each[part] for name, each in columns.items() if each is not None} for part in parts)


@each_hazard
def test_the_route_changes_nothing(hazard):
    case = table(6, hazard)
    model, n = case.fit(n_jobs=1), len(case.labels)
    threaded = case.fit(n_jobs=3)
    for name in ("weights_", "means_", "covariances_"):
        assert_array_equal(getattr(threaded, name), getattr(model, name))
    both = case.rows(np.append(np.arange(n), np.arange(0, n, 2)))
    groups = np.arange(len(both.labels)) // n
    others = {
        "blocks": case.estimator().fit(in_blocks(case)),
        "numpy": case.fit(backend="numpy"),
        "groups": fit_groups(case.estimator(), both.X, groups, both.counts, error_covariance=both.errors)[0],
    }
    for other in others.values():
        assert_same(in_order(other, case), in_order(model, case), case, 1e-4)


@each_hazard
def test_the_winner_of_select_is_the_default_fit(hazard):
    case = table(7, hazard)
    model, K = case.fit(), case.n_components
    given = {"sample_weight": case.counts, "error_covariance": case.errors, "missing": model.missing}
    winner = select(case.X, range(1, K + 1), case.covariance_type, random_state=0, **given).best_estimator_
    assert winner.n_components == K
    assert_same(in_order(winner, case), in_order(model, case), case, 1e-3)


# ---------------------------------------------------------------- hazards beside the fit's other features


def two_groups(n=150, d=3, seed=0):
    y = np.arange(n) % 2
    return np.random.default_rng(seed).normal(size=(n, d)) + 8 * y[:, None], y


@each("seed", range(4))
def test_a_fill_value_with_an_error_bar_gets_its_own_component(seed):
    X, y = two_groups(seed=seed)
    X[:4, 0], y[:4] = 1e20, 2
    assert_array_equal(GaussianMixture(3, random_state=0).fit_predict(X, error_covariance=0.1), y)


def test_labels_go_with_error_bars():
    X, y = two_groups()
    model = GaussianMixture(2, random_state=0).fit(X, labels=np.where(np.arange(150) < 10, y, -1), error_covariance=0.1)
    assert_array_equal(model.predict(X), y)


@each(("params", "n_weightless"), [({}, 1), ({"init_size": 20}, 0)])
def test_a_sample_may_have_few_rows_for_its_columns(params, n_weightless):
    X, y = two_groups(40, 12)
    model = GaussianMixture(2, covariance_type="diag", random_state=0, **params)
    assert_array_equal(model.fit(X, sample_weight=np.arange(40) >= n_weightless).predict(X), y)


def test_low_rank_and_shrinkage_go_with_a_flag():
    X, y = two_groups(300, 8)
    X = np.c_[X.round(), y]
    model = GaussianMixture(2, covariance_type="lowrank", rank=2, shrinkage="auto", random_state=0)
    assert_array_equal(model.fit_predict(X), y)


@each("d", [1, 2])
def test_sentinels_that_go_to_the_noise_leave_a_lone_group_alone(d):
    for seed in range(4):
        X = np.random.default_rng(seed).normal(size=(1000, d))
        X[:8, 0] = 99999
        model = GaussianMixture(1, noise=True, random_state=0).fit(X)
        assert model.noise_weight_ < 0.15
        assert_allclose(model.covariances_[0], np.eye(d), atol=0.3)


@each("kind", ["diag", "spherical"])
def test_noise_leaves_correlated_groups_to_a_model_without_correlations(kind):
    y = np.arange(900) % 3
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 900) + 8 * y[:, None]
    assert np.mean(GaussianMixture(3, covariance_type=kind, noise=True, random_state=0).fit_predict(X) == y) > 0.95


def test_scattered_outliers_share_the_spare_component_in_one_column():
    y = np.arange(3000) % 5
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = np.r_[rng.normal(size=3000) + 10 * y, 1e4 * rng.normal(size=8)][:, None]
        assert_allclose(np.sort(GaussianMixture(6, random_state=0).fit(X).weights_)[1:], 0.2, atol=0.01)

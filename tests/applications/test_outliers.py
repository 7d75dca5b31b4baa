"""The outlier detector's score and threshold."""

import numpy as np
import pytest
from cases import groups
from numpy.testing import assert_allclose
from scipy.stats import chi2
from sklearn.metrics import roc_auc_score

from fastgmm import MixtureOutlierDetector


def fitted(X, *args, **params):
    return MixtureOutlierDetector(*args, random_state=0, **params).fit(X)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("n_missing", [0, 1, 3])
def test_one_gaussian_gives_the_tail_probability_on_the_observed_columns(n_missing):
    X = normal(500, 6) @ normal(6, 6) * np.logspace(-3, 3, 6)
    rows, seen = X[:100].copy(), X[:, n_missing:]
    rows[:, :n_missing], offsets = np.nan, seen[:100] - seen.mean(0)
    squares = np.vecdot(offsets @ np.linalg.inv(np.cov(seen.T, ddof=0)), offsets)
    scores = fitted(X, 1, missing="marginalize").score_samples(rows)
    assert_allclose(scores, chi2.logsf(squares, 6 - n_missing), atol=0.03, rtol=0.01)


def test_a_matrix_of_few_rows_scores_as_the_file_format_says():
    X = normal(260, 20) @ np.random.default_rng(1).normal(size=(20, 20))
    X[160:] += 0.3 * normal(100, 20)[::-1]  # which only the fitted covariance shows
    detector, offsets, C = fitted(X[:60], 1, reg_covar=0), X - X[:60].mean(0), np.cov(X[:60].T, ddof=0)
    spectrum = np.linalg.eigvalsh(np.corrcoef(X[:60].T))
    for loading in (0, *np.geomspace(1e-6, 1e4, 400)):
        f = spectrum / (spectrum + loading)
        if f.sum() ** 2 / 60 <= 0.15 * np.sqrt(2 * f @ f):
            break
    loaded, plain = (np.vecdot(offsets @ np.linalg.inv(C + a * np.diag(C.diagonal())), offsets) for a in (loading, 0))
    tails = chi2.logsf(loaded * f.sum() / (f @ f), f.sum() ** 2 / (f @ f)), chi2.logsf(plain * (1 - 20 / 60) ** 2, 20)
    usual = np.minimum(*tails) > -20  # further out, the approximation of the tail is rough
    assert 0.1 < np.less(*tails)[usual].mean() < 0.9
    assert_allclose(detector.score_samples(X)[usual], np.minimum(*tails)[usual], atol=0.03, rtol=0.03)


@pytest.mark.parametrize("other", [0, np.nan])
def test_the_score_never_saturates(other):
    scores = fitted(normal(500, 2), missing="marginalize").score_samples([[10.0**i, other] for i in range(30)])
    assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()


@pytest.mark.parametrize("n_features", [1, 3, 12])
@pytest.mark.parametrize("size", [10, 19, 25, 100])
@pytest.mark.parametrize("spread", [0, 0.1, 1])
def test_a_far_clump_ranks_below_ordinary_rows_whatever_its_size(size, spread, n_features):
    X = normal(2000, n_features)
    X[:size] = 50 + spread * X[:size]
    assert roc_auc_score(np.arange(2000) >= size, fitted(X).score_samples(X)) > 0.999


def test_a_gross_error_does_not_hide_a_clump_in_its_direction():
    X = normal(2000, 2)
    X[:50] += 50
    X[-1] = 999_999
    assert set(np.flatnonzero(fitted(X).predict(X) == -1)) - set(range(50)) == {1999}


def test_scattered_outliers_do_not_hide_in_a_wide_component():
    X, _ = groups(2000, 8, 3, separation=3)
    X[:100] = X.mean(0) + normal(100, 8) * X.std(0) * 1.5
    assert roc_auc_score(np.arange(2000) >= 100, fitted(X).score_samples(X)) > 0.99


@pytest.mark.parametrize("n_meters", [3, 20])
def test_exact_zeros_do_not_hide_an_outlier_in_another_column(n_meters):
    X = normal(2000, 1 + n_meters)
    X[:, 1:] = (np.arange(2000) < 800)[:, None] * (50 + 8 * X[:, 1:])
    assert fitted(X).predict([[deviations] + [0] * n_meters for deviations in (0, 2, 5)]).tolist() == [1, 1, -1]


def test_a_narrow_group_and_a_wide_one_each_have_their_outliers():
    X = np.vstack([0.01 * normal(1000, 2), 100 + 10 * normal(1000, 2)])
    assert fitted(X).predict([[0.02, 0], [0.05, 0], [120, 100], [150, 100]]).tolist() == [1, -1, 1, -1]


@pytest.mark.parametrize("contamination", [0.001, 0.01, 0.29, 0.5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_contamination_is_flagged(contamination, dtype):
    X = np.random.default_rng(0).standard_t(2, (2000, 3)).astype(dtype)
    assert (fitted(X, contamination=contamination).predict(X) == -1).sum() == round(2000 * contamination)


@pytest.mark.parametrize("scale", [1, 1 / 600])
def test_the_contamination_is_flagged_by_weight(scale):
    X, weights = normal(600, 2), np.arange(600) % 3
    flagged = MixtureOutlierDetector(1, contamination=0.1).fit(X, sample_weight=scale * weights).predict(X) == -1
    assert weights[flagged].sum() in (59, 60)


@pytest.mark.parametrize("n_rows", [15, 40, 99])
@pytest.mark.parametrize("weights", [None, [0.01, 0.02], [1.5, 2.5]])
def test_the_most_unusual_row_of_a_small_table_is_flagged(n_rows, weights):
    X = normal(n_rows, 2)
    X[7, 1] = 1000
    flags = MixtureOutlierDetector(random_state=0).fit_predict(X, sample_weight=weights and np.resize(weights, n_rows))
    assert np.flatnonzero(flags == -1).tolist() == [7]


def test_tied_scores_flag_fewer_rows():
    stars = np.random.default_rng(0).integers(1, 6, (1000, 1))
    assert fitted(stars).predict([[1], [2], [3], [4], [5], [12]]).tolist() == [1, 1, 1, 1, 1, -1]
    counts = np.random.default_rng(0).poisson(3, (1000, 1))
    assert 0 < (fitted(counts, contamination=0.1).predict(counts) == -1).sum() <= 100


def test_a_stuck_sensor_is_flagged_where_nothing_else_would_be():
    X = normal(2000, 2)
    X[:30] = 50
    assert np.flatnonzero(fitted(X).predict(X) == -1).tolist() == list(range(30))


@pytest.mark.parametrize("covariance_type", ["full", "tied", "lowrank"])
@pytest.mark.parametrize(("n_rows", "n_features"), [(1500, 150), (300, 200)])
def test_new_rows_of_a_wide_table_are_flagged_about_as_often_as_the_fitted_ones(n_rows, n_features, covariance_type):
    X = normal(n_rows + 2000, n_features) @ np.random.default_rng(1).normal(size=(n_features, n_features))
    flagged = fitted(X[:n_rows], 1, contamination=0.05, covariance_type=covariance_type).predict(X) == -1
    assert flagged[:n_rows].mean() == 0.05 and flagged[n_rows:].mean() < 0.1  # 0.25 and 1 by the plain distance


@pytest.mark.parametrize("n_missing", [0, 10])
def test_a_wide_table_still_shows_rows_that_break_a_tight_correlation(n_missing):
    X = normal(700, 100)
    X[:, 0] = X[:, 1] + 0.01 * X[:, 0]
    detector, new = fitted(X[:500], missing="marginalize"), X[500:].copy()
    new[:100, 0] += 0.3
    new[:, 50 : 50 + n_missing] = np.nan
    flagged = detector.predict(new) == -1
    assert flagged[:100].all() and flagged[100:].mean() < 0.1

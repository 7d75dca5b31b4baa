"""`likelihood_ratio_test` finds a component that is there, and none that is not."""

import numpy as np
import pytest
from cases import groups, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import GaussianMixture, likelihood_ratio_test
from fastgmm.core.covariance import Spherical
from fastgmm.core.mixture import Mixture
from fastgmm.core.rows import Rows
from fastgmm.estimators.attributes import attributes
from fastgmm.estimators.parameters import settings_of
from fastgmm.many.recording import Recording

X = groups(120, 2, 2, separation=5)[0]


def test_two_groups_need_two_components_and_no_more():
    one, two = (likelihood_ratio_test(X, K, "diag" if K == 1 else "full", 19, random_state=0) for K in (1, 2))
    scores = [GaussianMixture(K, covariance_type="diag", random_state=0).fit(X).score(X) for K in (1, 2)]
    assert one.statistic == pytest.approx(2 * len(X) * (scores[1] - scores[0]), rel=1e-6)
    assert one.pvalue == 0.05 and two.pvalue > 0.1
    assert two.pvalue == (1 + np.count_nonzero(two.null_statistics >= two.statistic)) / 20
    assert repr(one).splitlines()[3].split()[:3] == ["1", "against", "2"]


def test_p_values_are_spread_evenly_under_the_null():
    rng = np.random.default_rng(0)
    pvalues = [likelihood_ratio_test(rng.normal(size=(40, 1)), 1, "VII", 9, seed).pvalue for seed in range(30)]
    assert np.mean(pvalues) == pytest.approx(0.55, abs=0.15)  # three standard errors


def two_digits(x):
    unit = 10 ** (np.floor(np.log10(x)) - 1)
    return (x / unit).round() * unit


def with_strays(x):
    return np.where(np.arange(len(x))[:, None] < 4, x, x.round())


ROUNDED = {
    "coarse": lambda z: (0.2 + 0.3 * z).round(),
    "strays": lambda z: with_strays(0.3 + 0.7 * z),
    "significant digits": lambda z: two_digits(100 + 15 * z),
    "logarithms of counts": lambda z: np.log(np.exp(2 + 0.4 * z).round()),
}


@pytest.mark.parametrize("record", ROUNDED.values(), ids=ROUNDED)
def test_rounding_is_no_evidence_of_another_component(record):
    samples = [record(z) for z in np.random.default_rng(0).normal(size=(8, 800, 1))]
    pvalues = [likelihood_ratio_test(x, 1, n_resamples=19, random_state=seed).pvalue for seed, x in enumerate(samples)]
    assert sum(p <= 0.05 for p in pvalues) <= 2  # a valid test has more once in 170 times


@pytest.mark.parametrize("part_exact", [0.1, 0.4])
def test_exact_values_among_rounded_ones_are_no_evidence_of_another_component(part_exact):
    rng = np.random.default_rng(0)
    samples = [np.where(rng.random(x.shape) < part_exact, x, x.round()) for x in rng.normal(size=(16, 400, 1))]
    pvalues = [likelihood_ratio_test(x, 1, n_resamples=19, random_state=seed).pvalue for seed, x in enumerate(samples)]
    assert sum(p <= 0.05 for p in pvalues) <= 3  # a valid test has more once in 140 times


@pytest.mark.parametrize(("deviation", "period"), [(4, 5), (12, 12)])
def test_heaps_on_round_numbers_are_no_evidence_of_another_component(deviation, period):
    rng = np.random.default_rng(0)
    ages, steps = rng.normal(60, deviation, (16, 600, 1)), rng.choice([1, period], (16, 600, 1))
    samples = ((ages / steps).round() * steps + 0.5) / 10  # the origin and the unit do not matter
    pvalues = [likelihood_ratio_test(x, 1, n_resamples=19, random_state=seed).pvalue for seed, x in enumerate(samples)]
    assert sum(p <= 0.05 for p in pvalues) <= 3  # a valid test has more once in 140 times


@pytest.mark.parametrize("deviation", [0.5, 1.5])
def test_narrow_groups_on_round_numbers_are_not_taken_for_heaps(deviation):
    samples = np.random.default_rng(0).normal(10 * (np.arange(300)[:, None] % 3), deviation, (4, 300, 1)).round()
    assert {likelihood_ratio_test(x, 1, n_resamples=19, random_state=0).pvalue for x in samples} == {0.05}


def test_a_few_chance_ties_do_not_hide_another_component():
    samples = np.random.default_rng(0).normal(size=(10, 300, 1)) + 3.5 * (np.arange(300) < 120)[:, None]
    assert {likelihood_ratio_test(x.round(3), 1, n_resamples=19, random_state=0).pvalue for x in samples} == {0.05}


def test_rounding_does_not_hide_another_component():
    ratings = (0.6 * groups(400, 1, 2, separation=4)[0]).round()
    assert likelihood_ratio_test(ratings, 1, n_resamples=19, random_state=0).pvalue == 0.05


def test_resamples_of_rounded_columns_have_the_spread_of_the_data():
    exact = np.random.default_rng(0).multivariate_normal([0.2, 0], [[0.2, 0.25], [0.25, 0.5]], 4000)
    data, model = with_gaps(exact.round(), 0.1), GaussianMixture(missing="marginalize")
    recording, rng = Recording(Rows(data, missing=True)), np.random.RandomState(0)
    fitted = attributes(model.fit(data)).result()
    mixture = recording.before_rounding(fitted, settings_of(model, 2), rng)
    assert_allclose(mixture.covariance.values[0], np.cov(exact.T), atol=0.025)  # rounding adds 0.08
    assert_allclose(np.nanvar(recording.draw(mixture, rng).X, 0), np.nanvar(data, 0), rtol=0.08)


def test_counts_are_repeated_rows_and_a_seed_fixes_the_result():
    counts, data, options = np.arange(120) % 3, with_gaps(X, 0.05), {"missing": "marginalize", "random_state": 0}
    weighted = likelihood_ratio_test(data, 1, n_resamples=3, sample_weight=counts, n_jobs=1, **options)
    repeated = likelihood_ratio_test(data.repeat(counts, 0), 1, n_resamples=3, n_jobs=2, **options)
    assert weighted.statistic == repeated.statistic
    assert_array_equal(weighted.null_statistics, repeated.null_statistics)


def test_resamples_are_recorded_as_the_data_were():
    data = with_gaps(np.c_[X[:, 0].round(), X[:, 1]], 0.1)
    mixture = Mixture(np.array([0.5, 0.5]), np.array([[1.0, 0], [4, 50]]), Spherical(np.ones((2, 1))))
    drawn = Recording(Rows(data, missing=True)).draw(mixture, np.random.RandomState(0)).X
    assert_array_equal(np.isnan(drawn), np.isnan(data))
    assert_array_equal(drawn[:, 0], drawn[:, 0].round())
    assert len(np.unique(drawn[:, 1])) > 100 and 15 < np.count_nonzero(drawn[:60, 1] > 25) < 45


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_components": 0}, ValueError, "n_components"),
        ({"n_components": 120}, ValueError, "n_components = 121"),
        ({"n_resamples": 0.5}, ValueError, "n_resamples"),
        ({"means_init": [[0, 0]]}, TypeError, "does not take means_init"),
        ({"sample_weight": np.full(120, 1 / 120)}, ValueError, "numbers of observations"),
        ({"sample_weight": np.full(120, 10**9)}, ValueError, "simulate"),
        ({"X": with_gaps(X, 0.1)}, ValueError, "marginalize"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        likelihood_ratio_test(**{"X": X, "n_components": 1} | options)


def test_tied_values_that_are_neighbouring_floats():
    """The midpoint of the highest two rounds up to the highest."""
    rows = np.float32(5e6 + 3 * np.random.default_rng(9).normal(size=(200, 2)))
    assert 0 < likelihood_ratio_test(rows, 1, n_resamples=3, random_state=0).pvalue <= 1

"""Passes over shortlists, against the reference restricted to the same pairs."""

from dataclasses import replace

import numpy as np
import pytest
from cases import assert_close
from numpy.testing import assert_allclose, assert_array_equal
from problems import FAST, SCATTER, SLOW, TOLERANCE, assert_same_stats, each_dtype, each_form, problem, taking
from scipy.special import logsumexp

from fastgmm.backends.numba import skipping
from fastgmm.backends.numba.densities import DENSITIES
from fastgmm.core.rows import DOUBLE, SINGLE, Rows
from fastgmm.core.scatter import DIAG, FULL

pytestmark = pytest.mark.usefixtures("poisoned_scratch")


def short_pass(rows, components, form, margin, monkeypatch):
    monkeypatch.setattr(skipping, "_margin", lambda *_: margin)
    summary, short = skipping.shortlist(rows, components, SCATTER[form], 1.0)
    exact = FAST.expectation(rows, components, SCATTER[form], ridge=1.0)
    assert_allclose(summary.log_likelihood, exact.log_likelihood, rtol=TOLERANCE[rows.X.dtype.name])
    return lambda moved: short.run(moved, False)


def odds(joint, components):
    """Each pair's odds against the row's best, raised for the components that are lighter than average."""
    weights = np.exp(components.log_weights)
    return np.exp(joint - joint.max(1, keepdims=True)) / np.minimum(weights / weights.mean(), 1)


@each_dtype
@each_form
@pytest.mark.parametrize(
    ("n", "d", "K"),
    [
        (769, 17, 40),
        *(pytest.param(*shape, marks=pytest.mark.native) for shape in [(13, 9, 2), (7001, 9, 7), (800, 70, 5)]),
    ],
)
def test_a_short_pass_is_exact_on_its_pairs(n, d, K, form, dtype, monkeypatch):
    monkeypatch.setattr(skipping, "NEGLIGIBLE", 0)
    rows, before = problem(n, d, K, form, dtype, spread=2)
    listed = odds(SLOW.evaluate(rows, before, "joint", DOUBLE), before)
    gaps = np.sort(np.r_[-np.log(listed[(listed < np.exp(-2)) & (listed > np.exp(-4))]), 2, 4])
    margin = gaps[np.diff(gaps).argmax()] + np.diff(gaps).max() / 2  # where rounding cannot decide a pair
    short, after = short_pass(rows, before, form, margin, monkeypatch), replace(before, means=before.means * 0.9)
    with taking(rows, after, DENSITIES[type(after.covariance)].shortlisted):
        got = short(after)

    joint = np.where(listed > np.exp(-margin), SLOW.evaluate(rows, after, "joint", DOUBLE), -np.inf)
    assert np.isinf(joint).any()
    scores = logsumexp(joint, 1)
    assert_allclose(got.log_likelihood, np.average(scores, weights=rows.weights) * rows.weight, rtol=TOLERANCE[dtype])
    assert_same_stats(got.stats, SLOW.weighted(rows, np.exp(joint - scores[:, None]), SCATTER[form]), TOLERANCE[dtype])


@pytest.mark.native
@pytest.mark.parametrize("form", ["full", "diag"])
def test_negligible_pairs_leave_the_moments_but_a_starved_component_keeps_its_rows(form, monkeypatch):
    rows, components = problem(3001, 9, 12, form, "float64", spread=4)
    components.log_weights[3] = -100
    got = short_pass(rows, components, form, 12, monkeypatch)(components).stats
    want = SLOW.expectation(rows, components, SCATTER[form]).stats
    assert got.counts.sum() < rows.weight * (1 - 1e-6)
    assert_allclose(got.counts, want.counts, rtol=1e-3)
    assert_close(got.means, want.means, 1e-3)


@pytest.mark.native
def test_labels_an_index_and_threads(monkeypatch):
    rows, components = problem(40_001, 9, 12, "diag", "float64", spread=4)
    rows = replace(rows, labels=np.random.default_rng(0).integers(-30, 12, len(rows)), index=np.arange(1, 40_000, 2))
    monkeypatch.setattr(skipping, "NEGLIGIBLE", 0)
    one, three = (short_pass(replace(rows, n_jobs=n), components, "diag", 40, monkeypatch)(components) for n in (1, 3))
    assert_array_equal(one.stats.squares, three.stats.squares)
    assert_same_stats(one.stats, SLOW.expectation(rows, components, DIAG).stats, 1e-12)


@pytest.mark.native
@each_dtype
@each_form
def test_each_common_pattern_of_missing_values_has_shortlists(form, dtype, monkeypatch):
    monkeypatch.setattr(skipping, "NEGLIGIBLE", 0)
    rows, before = problem(5001, 9, 12, form, dtype, spread=4)
    rows.X[:1500, 2] = rows.X[1500:3000, 4:6] = rows.X[-7:, 0] = np.nan
    rows, after = replace(rows, missing=True), replace(before, means=before.means * 0.99)
    short, widths, summary = short_pass(rows, before, form, 40, monkeypatch), [], skipping._Shortlisted.summary
    monkeypatch.setattr(skipping._Shortlisted, "summary", lambda it: widths.append(it.rows.n_features) or summary(it))
    got, want = short(after), SLOW.expectation(rows, after, SCATTER[form])
    assert sorted(widths) == [7, 8, 9]
    assert_allclose(got.log_likelihood, want.log_likelihood, rtol=TOLERANCE[dtype])
    assert_same_stats(got.stats, want.stats, TOLERANCE[dtype])


@pytest.mark.native
def test_shortlists_are_made_only_where_they_pay():
    def made(n, K, spread):
        return skipping.shortlist(*problem(n, 17, K, "diag", "float32", spread=spread), DIAG, 0)[1] is not None

    assert made(5000, 100, spread=10)
    assert not made(5000, 100, spread=0.5)  # heavy overlap
    assert not made(5000, 2, spread=10)
    assert not made(100, 100, spread=10)


@pytest.mark.native
def test_lists_that_the_probe_underestimated_are_dropped():
    rows, components = problem(5000, 17, 200, "diag", "float32", spread=0.5)
    components.means[0] += 50
    rows.X[:: len(rows) // skipping.PROBE | 1] = components.means[0]
    assert skipping._margin(rows, components)
    summary, short = skipping.shortlist(rows, components, DIAG, 0)
    assert short is None
    assert_same_stats(summary.stats, FAST.expectation(rows, components, DIAG).stats, 1e-12)


@pytest.mark.native
@each_form
@pytest.mark.parametrize("margin", [None, 40])
def test_a_rounded_pass_takes_float64_rows_in_float32(margin, form, monkeypatch):
    monkeypatch.setattr(skipping, "_margin", lambda *_: margin)
    monkeypatch.setattr(skipping, "LEAST_SAVING", 0)
    monkeypatch.setattr(skipping, "NEGLIGIBLE", 0)
    rows, components = problem(2001, 9, 12, form, "float64", spread=3)
    want, densities = SLOW.expectation(rows, components, SCATTER[form]), DENSITIES[type(components.covariance)]
    short = skipping.shortlist(rows, components, SCATTER[form], 0)[1]
    for dtype in (SINGLE, DOUBLE):
        with taking(Rows(rows.X.astype(dtype)), components, *([densities.shortlisted] if margin else [])):
            got = short.run(components, dtype is SINGLE)
        assert_allclose(got.log_likelihood, want.log_likelihood, rtol=TOLERANCE[dtype.name])
        assert_same_stats(got.stats, want.stats, TOLERANCE[dtype.name])


@pytest.mark.native
def test_rows_are_not_rounded_where_float32_cannot_resolve_them():
    rows, components = problem(20_000, 9, 12, "full", "float64")
    assert skipping.shortlist(rows, components, FULL, 0)[1]
    far = replace(rows, X=rows.X + 1e5), replace(components, means=components.means + 1e5)
    assert not skipping.shortlist(*far, FULL, 0)[1]
    rows.X[:, 1] = rows.X[:, 0] + 1e-4 * rows.X[:, 1]  # the model does not show this yet, but the statistics do
    assert not skipping.shortlist(rows, components, FULL, 0)[1]


@pytest.mark.native
def test_lists_may_be_long_among_very_many_components_while_memory_allows(monkeypatch):
    rows, components = problem(1000, 17, 1000, "diag", "float32", spread=5.2)
    listed = odds(SLOW.evaluate(rows, components, "joint", DOUBLE), components) > np.exp(-skipping.MARGINS[0])
    assert listed.sum(1).mean() > skipping.PAIRS_PER_ROW
    assert skipping.shortlist(rows, components, DIAG, 1)[1]
    monkeypatch.setattr(skipping, "PAIRS_IN_ALL", 10_000)
    assert not skipping.shortlist(rows, components, DIAG, 1)[1]


@each_dtype
def test_where_the_rows_lie_in_memory_changes_no_bit(dtype, monkeypatch):
    rows, components = problem(2000, 64, 7, "diag", dtype, spread=12)
    found = []
    for start in range(16, 33):
        X = np.full(start + rows.X.size, np.nan, dtype)[start:].reshape(rows.X.shape)
        X[...] = rows.X
        found.append(short_pass(replace(rows, X=X), components, "diag", 40, monkeypatch)(components))
        assert found[-1].log_likelihood == found[0].log_likelihood
        assert_array_equal(found[-1].stats.squares, found[0].stats.squares)
    assert_allclose(found[0].log_likelihood, SLOW.expectation(rows, components, DIAG).log_likelihood, TOLERANCE[dtype])

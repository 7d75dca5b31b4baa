"""Passes that skip by bounds from the last pass, against the reference, which skips nothing."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import SCATTER, SLOW, TOLERANCE, assert_same_stats, each_dtype, problem, taking

from fastgmm.backends.numba import screening
from fastgmm.backends.numba.densities import DENSITIES
from fastgmm.backends.numba.kernels.variables import BUNDLE
from fastgmm.backends.numba.screening import Screen, ScreenedPass, arranged, pays
from fastgmm.core.scatter import DIAG

pytestmark = pytest.mark.usefixtures("poisoned_scratch")

native = pytest.mark.native
SHAPES = [(1001, 17, 10), pytest.param(7000, 70, 5, marks=native), pytest.param(9001, 6, 131, marks=native)]
CHANGES = 0, 0.01, 0.1, 0.001, 0.02


@pytest.fixture
def no_fallback(monkeypatch):
    """Fail if a screen resorts to an unscreened pass, which would mend the result of a wrong kernel."""
    monkeypatch.setattr(screening, "expectation", lambda *_, **__: pytest.fail("The screen fell back."))


def changed(components, rng, size):
    """Move the means, and stretch each whitened coordinate, by about ``size``."""
    covariance = components.covariance
    stretches = np.exp(size * rng.normal(size=covariance.scales.shape))
    factors = covariance.factors * (stretches[:, None] if covariance.scatter.matrices else stretches)
    means = components.means + size * rng.normal(size=components.means.shape)
    return replace(components, means=means, covariance=type(covariance)(factors=factors))


def distances(rows, components):
    standardise = components.covariance.standardise
    return np.array([np.linalg.norm(standardise(k, rows.X - mean), axis=1) for k, mean in enumerate(components.means)])


def slack_of_bounds(last):
    """Return how far each bound of the ``last`` pass is below the truth."""
    rows, components = last.rows.take(slice(None)), last.components
    exact = distances(rows, components)
    least = np.minimum.reduceat(exact**2 / 2 + last.tops[: len(rows)], np.arange(0, len(rows), BUNDLE), axis=1)
    return least - last.bounds[:, : len(exact)].T


@each_dtype
@pytest.mark.parametrize("form", ["full", "diag", "spherical"])
@pytest.mark.parametrize(("n", "d", "K"), SHAPES)
def test_each_pass_is_exact_and_independent_of_those_before(n, d, K, form, dtype, no_fallback):
    rows, start = problem(n, d, K, form, dtype, spread=20)
    screen, components, rng, tolerance = Screen(start), start, np.random.default_rng(0), TOLERANCE[dtype]
    choices = DENSITIES[type(components.covariance)]
    for size in CHANGES:
        components, fresh_screen = changed(components, rng, size), Screen(start)
        with taking(rows, components, choices.complete):
            got = screen.expectation(rows, components, SCATTER[form], 1.0)
            fresh = fresh_screen.expectation(replace(rows, n_jobs=1), components, SCATTER[form], 1.0)
        want = SLOW.expectation(rows, components, SCATTER[form])
        assert_allclose(got.log_likelihood, want.log_likelihood, rtol=tolerance)
        assert got.entropy == pytest.approx(want.entropy, abs=tolerance * abs(want.log_likelihood))
        assert_same_stats(got.stats, want.stats, tolerance)
        assert (got.log_likelihood, got.entropy) == (fresh.log_likelihood, fresh.entropy)
        assert_array_equal(got.stats.squares, fresh.stats.squares)


@each_dtype
@pytest.mark.parametrize("form", ["full", "diag", "spherical"])
@pytest.mark.parametrize(("n", "d", "K"), SHAPES)
def test_bounds_stay_below_the_truth_and_spare_many_pairs(n, d, K, form, dtype):
    rows, components = problem(n, d, K, form, dtype, spread=20)
    rows, rng, last = arranged(rows, components), np.random.default_rng(0), None
    for size in CHANGES:
        components = changed(components, rng, size)
        last = ScreenedPass(rows, components, SCATTER[form], False, 1.0, last)
        assert last.trusted_summary()
        slack = slack_of_bounds(last)
        assert slack.min() > -1e-3
    assert np.mean(slack > 1 / 64) > 0.3  # a pair that was measured has no slack


@native
@pytest.mark.parametrize("form", ["full", "diag"])
def test_components_that_jump_widen_or_lose_their_rows(form):
    rows, first = problem(3001, 9, 6, form, "float64", spread=40)
    form_class, factors = type(first.covariance), first.covariance.factors
    swapped = replace(first, means=np.roll(first.means, 1, axis=0))
    widened = replace(first, covariance=form_class(factors=np.concatenate([factors[:1] / 20, factors[1:]])))
    emptied = replace(first, means=np.r_[first.means[:1] + 6, first.means[1:]])
    emptied.means[1] = first.means[0]
    screen = Screen(first)
    for components in (first, swapped, first, widened, first, emptied, first):
        got, want = (
            screen.expectation(rows, components, SCATTER[form], 0),
            SLOW.expectation(rows, components, SCATTER[form]),
        )
        assert_allclose(got.log_likelihood, want.log_likelihood, rtol=1e-12)
        assert_allclose(got.stats.counts, want.stats.counts, rtol=1e-10)
        assert_allclose(got.stats.means, want.stats.means, atol=1e-9)


@native
def test_a_component_that_moves_off_leaves_its_rows_to_one_that_was_ruled_out():
    rows, first = problem(3000, 9, 6, "diag", "float64", spread=60)
    rows, moved = arranged(rows, first), replace(first, means=first.means.copy())
    before = ScreenedPass(rows, first, DIAG, False, 1.0, None)
    assert before.trusted_summary()
    moved.means[0] += 200
    attempt = ScreenedPass(rows, moved, DIAG, False, 1.0, before)  # a screen would reject its empty component
    totals, _ = attempt.attempt(attempt.route(careful=False))
    assert_allclose(totals[0], SLOW.expectation(rows, moved, DIAG).log_likelihood, rtol=1e-12)


@native
def test_the_screen_serves_only_where_it_pays():
    def chosen(n, d, K, spread, n_passes=50):
        rows, components = problem(n, d, K, "diag", "float64", spread=spread)
        return pays(rows, components, n_passes)

    assert chosen(10_000, 200, 50, spread=15)
    assert chosen(40_000, 20, 500, spread=25)
    assert not chosen(10_000, 200, 50, spread=15, n_passes=0)
    assert not chosen(10_000, 100, 100, spread=3)  # heavy overlap
    assert not chosen(10_000, 100, 2, spread=15)
    assert not chosen(300, 100, 100, spread=15)


@native
def test_a_bad_row_is_reported():
    rows, components = problem(1000, 9, 4, "diag", "float64", spread=12)
    screen = Screen(components)
    screen.expectation(rows, components, DIAG, 0)
    rows.X[500, 0] = np.nan
    for each in (screen, Screen(components)):
        with pytest.raises(ValueError, match="in row 500"):
            each.expectation(rows, components, DIAG, 0)


def test_narrow_rows_are_never_screened():
    rows, components = problem(500, 3, 4, "diag", np.float64, spread=12)
    screen = Screen(components)
    assert not pays(rows, components, 1)
    assert_same_stats(
        screen.expectation(rows, components, DIAG, 1.0).stats, SLOW.expectation(rows, components, DIAG).stats, 1e-10
    )

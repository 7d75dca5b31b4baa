"""Passes that skip by bounds from the last pass, against the reference, which skips nothing."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import FAST, SCATTER, SLOW, TOLERANCE, assert_same_stats, each_dtype, each_form, problem, taking

from fastgmm.backends.numba import screening
from fastgmm.backends.numba.densities import DENSITIES
from fastgmm.backends.numba.kernels.screening import STEPS
from fastgmm.core.scatter import DIAG

pytestmark = pytest.mark.usefixtures("poisoned_scratch")


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(screening, "_pays", lambda *_: True)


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


@each_dtype
@each_form
@pytest.mark.parametrize(("n", "d", "K"), [(1001, 17, 10), pytest.param(7000, 70, 5, marks=pytest.mark.native)])
def test_each_pass_is_exact_and_independent_of_those_before(n, d, K, form, dtype, always):
    rows, components = problem(n, d, K, form, dtype, spread=12)
    screen, rng, tolerance = FAST.screen(), np.random.default_rng(0), TOLERANCE[dtype]
    route = screening.Screened(DENSITIES[type(components.covariance)].shortlisted)
    for size in (0, 0.01, 0.1, 0.001, 0.02):
        components = changed(components, rng, size)
        with taking(rows, components, route):
            got, fresh = (each(rows, components, SCATTER[form], 1.0, 1) for each in (screen, FAST.screen()))
        want = SLOW.expectation(rows, components, SCATTER[form])
        assert_allclose(got.log_likelihood, want.log_likelihood, rtol=tolerance)
        assert got.entropy == pytest.approx(want.entropy, abs=tolerance * abs(want.log_likelihood))
        assert_same_stats(got.stats, want.stats, tolerance)
        assert (got.log_likelihood, got.entropy) == (fresh.log_likelihood, fresh.entropy)
        assert_array_equal(got.stats.squares, fresh.stats.squares)
        slack = distances(rows, components) - screen._last.bounds[:, :n] / STEPS
        assert slack.min() > -1e-3
    assert np.mean(slack > 2 / STEPS) > 0.3  # those pairs were not measured


@pytest.mark.native
@pytest.mark.parametrize("form", ["full", "diag"])
def test_components_that_jump_widen_or_starve(form, always):
    rows, first = problem(3001, 9, 6, form, "float64", spread=40)
    kind, factors = type(first.covariance), first.covariance.factors
    swapped = replace(first, means=np.roll(first.means, 1, axis=0))
    widened = replace(first, covariance=kind(factors=np.concatenate([factors[:1] / 20, factors[1:]])))
    starved = replace(first, means=np.r_[first.means[:1] + 6, first.means[1:]])
    starved.means[1] = first.means[0]
    screen = FAST.screen()
    for components in (first, swapped, first, widened, first, starved, first):
        got, want = screen(rows, components, SCATTER[form], 0, 1), SLOW.expectation(rows, components, SCATTER[form])
        assert_allclose(got.log_likelihood, want.log_likelihood, rtol=1e-12)
        assert_allclose(got.stats.counts, want.stats.counts, rtol=1e-10)
        assert_allclose(got.stats.means, want.stats.means, atol=1e-9)


@pytest.mark.native
def test_the_screen_serves_only_where_it_pays():
    def pays(n, d, K, spread, n_passes=50):
        return screening._pays(*problem(n, d, K, "diag", "float64", spread=spread), n_passes)

    assert pays(10_000, 100, 100, spread=15)
    assert not pays(10_000, 100, 100, spread=15, n_passes=1)
    assert not pays(10_000, 100, 100, spread=3)  # heavy overlap
    assert not pays(10_000, 100, 2, spread=15)
    assert not pays(300, 100, 100, spread=15)


@pytest.mark.native
def test_a_bad_row_is_reported(always):
    rows, components = problem(1000, 9, 4, "diag", "float64", spread=12)
    rows.X[500, 0] = np.nan
    with pytest.raises(ValueError, match="in row 500"):
        FAST.screen()(rows, components, DIAG, 0, 1)


def test_narrow_rows_are_never_screened(always):
    rows, components = problem(500, 3, 4, "diag", np.float64, spread=12)
    got, want = FAST.screen()(rows, components, DIAG, 1.0, 1), SLOW.expectation(rows, components, DIAG)
    assert_same_stats(got.stats, want.stats, 1e-10)

"""The kernels for noise and for measurement errors against the reference, at the edges of strips and tiles."""

from dataclasses import replace

import numpy as np
import pytest
from cases import with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from problems import FAST, SCATTER, SLOW, TOLERANCE, assert_same_stats, each_dtype, each_form, problem, taking

from fastgmm.backends.numba.densities import DENSITIES, WithNoise
from fastgmm.core.mixture import Noise
from fastgmm.core.rows import DOUBLE

pytestmark = pytest.mark.usefixtures("poisoned_scratch")

SHAPES = [(1, 2, 1), (12, 2, 2), (13, 2, 3), (33, 6, 6), (193, 2, 5), (385, 6, 2)]


def with_noise(components):
    d = components.means.shape[1]
    return replace(components, noise=Noise(0.3, np.array([np.full(d, -2.0), np.linspace(2, 3, d)])))


def check(rows, components, form):
    tolerance = TOLERANCE[rows.X.dtype.name]
    got, want = (backend.expectation(rows, components, SCATTER[form], False, 1.0) for backend in (FAST, SLOW))
    assert_allclose([got.log_likelihood, got.stats.noise], [want.log_likelihood, want.stats.noise], rtol=tolerance)
    assert_same_stats(got.stats, want.stats, tolerance)
    got, want = (backend.evaluate(rows, components, "proba", rows.X.dtype) for backend in (FAST, SLOW))
    assert_allclose(got, want, rtol=0, atol=tolerance, equal_nan=False)
    assert_array_equal(FAST.evaluate(rows, components, "label", rows.X.dtype) % got.shape[1], got.argmax(1))


@each_dtype
@each_form
def test_noise(form, dtype):
    for shape in SHAPES:
        rows, components = problem(*shape, form, dtype)
        with taking(rows, components, WithNoise(DENSITIES[type(components.covariance)].complete, False)):
            check(rows, with_noise(components), form)


@each_form
@pytest.mark.parametrize("matrices", [False, True])
@pytest.mark.parametrize("missing", [False, True])
def test_errors(form, matrices, missing):
    """There is one route for these, so no fallback can stand in for a kernel."""
    for n, d, K in [*SHAPES, (25, 1, 2), (40, 11, 2), (1, 17, 1), (9, 18, 2), (37, 19, 3), (200, 20, 4)]:
        rows, components = problem(n, d, K, form, DOUBLE)
        roots = np.random.default_rng(n).normal(size=(n, d, d)) / np.sqrt(d)
        rows = replace(rows, errors=roots @ roots.mT if matrices else roots[:, 0] ** 2)
        rows = replace(rows, X=with_gaps(rows.X, 0.2), missing=True) if missing else rows
        check(rows, with_noise(components) if K % 2 else components, form)


def test_wide_moments_leave_out_only_what_is_negligible():
    """The components lie so far apart that each lists only its own rows, and the last lists none."""
    rows, components = problem(400, 21, 4, "full", DOUBLE)
    centres = 1e3 * np.arange(4)[:, None]
    errors = np.random.default_rng(0).random(rows.X.shape)
    X = with_gaps(rows.X + centres[np.arange(400) % 3], 0.1)
    rows = replace(rows, X=X, errors=np.where(np.isnan(X), np.nan, errors), missing=True)
    check(rows, replace(components, means=components.means + centres), "full")

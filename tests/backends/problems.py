"""Seeded problems for the kernels, and checks of both the answer and the route that gave it."""

from contextlib import contextmanager

import numpy as np
import pytest
from cases import assert_close
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm.backends import numba, numpy
from fastgmm.backends.numba import routes
from fastgmm.backends.numba.densities import DENSITIES
from fastgmm.core.covariance import FORMS
from fastgmm.core.mixture import Components
from fastgmm.core.rows import Rows
from fastgmm.core.scatter import FULL

FAST, SLOW = numba, numpy
TOLERANCE = {"float64": 1e-12, "float32": 2e-5}
SCATTER = {name: form.scatter for name, form in FORMS.items()}

each_dtype = pytest.mark.parametrize("dtype", TOLERANCE)
each_form = pytest.mark.parametrize("form", SCATTER)


@contextmanager
def taking(rows, components, *densities):
    """Fail unless every pass takes the fastest route. The careful one would mend the result of a wrong kernel."""
    (K, d), choices, taken = components.means.shape, DENSITIES[type(components.covariance)], []
    fastest = choices.whitened if choices.whitened and K >= 3 and d > 4 else choices.complete
    with pytest.MonkeyPatch.context() as patch:
        runner = routes.Route.runner
        patch.setattr(routes.Route, "runner", lambda route, *args: taken.append(route) or runner(route, *args))
        yield
    if rows.missing:  # common patterns take the routes of complete rows
        assert choices.incomplete in [route.densities for route in taken] or len(rows) > 1024
    else:
        assert {(route.dtype, route.densities) for route in taken} == {
            (rows.X.dtype, each) for each in densities or [fastest]
        }


def problem(n, d, K, form, dtype, seed=0, spread=1.0):
    rng = np.random.default_rng([n, d, K, seed])
    means = rng.normal(size=(K, d)) * spread / np.sqrt(d)
    X = (means[rng.integers(K, size=n)] + rng.normal(size=(n, d))).astype(dtype)
    roots = np.eye(d) + rng.normal(size=(K, d, d)) * 0.2 / np.sqrt(d)
    full = roots @ roots.swapaxes(1, 2)
    covariances = {"full": full, "tied": full[:1], "diag": FULL.diagonal(full), "spherical": full[:, 0, :1]}[form]
    components = Components(np.log(rng.dirichlet(np.full(K, 5))), means, FORMS[form].factorised(covariances).implied)
    return Rows(X, rng.random(n) * 2 if n % 2 else None, n_jobs=2), components


def assert_same_stats(got, want, tolerance):
    assert_close(got.counts, want.counts, tolerance)
    origin = np.zeros_like(want.means)
    assert_close(got.about(origin).squares, want.about(origin).squares, tolerance)
    scale = np.sqrt(want.form.diagonal(want.about(origin).squares).max() * want.counts.max())
    assert_allclose(got.sums, want.sums, rtol=0, atol=tolerance * scale, equal_nan=False)
    if want.counts.sum() > 10 * len(want.counts):
        assert_close(got.scatter, want.scatter, tolerance)


def check_pass(rows, components, form, hard=False):
    tolerance = TOLERANCE[rows.X.dtype.name]
    ridge = 1.0  # or a few rows could not resolve a covariance, and the careful route would be right
    with taking(rows, components):
        got, want = (backend.expectation(rows, components, SCATTER[form], hard, ridge) for backend in (FAST, SLOW))
    assert_allclose([got.weight, got.log_likelihood], [want.weight, want.log_likelihood], rtol=tolerance)
    assert got.entropy == pytest.approx(want.entropy, abs=tolerance * abs(want.log_likelihood))
    assert_same_stats(got.stats, want.stats, tolerance)


def check_outputs(rows, components):
    dtype = rows.X.dtype
    joint = SLOW.evaluate(rows, components, "joint", np.dtype(float))
    slack = TOLERANCE[dtype.name] * np.abs(joint).max()
    for output in ("joint", "proba", "score"):
        with taking(rows, components):
            got, want = (backend.evaluate(rows, components, output, dtype) for backend in (FAST, SLOW))
        assert got.dtype == dtype
        assert_allclose(got, want, rtol=0, atol=slack, equal_nan=False)
    if rows.missing and rows.errors is None and components.covariance.scatter.matrices and np.isnan(rows.X).any():
        got, want = (backend.evaluate(rows, components, "imputed", dtype) for backend in (FAST, SLOW))
        assert_allclose(got, want, rtol=0, atol=slack, equal_nan=False)
    with taking(rows, components):
        labels = FAST.evaluate(rows, components, "label", dtype)
    assert_allclose(joint[np.arange(len(joint)), labels], joint.max(1), rtol=0, atol=slack)
    with taking(rows, components):
        best, scores = (FAST.evaluate(rows, components, output, dtype) for output in ("best", "score"))
    assert_array_equal(best, np.column_stack([labels, scores]))
    assert_allclose(best[:, 1], SLOW.evaluate(rows, components, "best", dtype)[:, 1], rtol=0, atol=slack)

"""The kernel that cuts groups of rows in two, against the same arithmetic in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm.backends.host.bisection import MOST_CUTS, Groups, _least_eigenvectors, project_on_host
from fastgmm.backends.host.cuts import Members, in_batches
from fastgmm.backends.numba.cuts import bisected

pytestmark = pytest.mark.usefixtures("poisoned_scratch")

SIZES = np.array([1100, 0, 97, 31, 32, 33, 250, 12])
"""Around the length of a strip, and beyond that of the table of noise."""


def problem(d, matrices, dtype=np.float64, sizes=SIZES, n_jobs=1):
    """Return groups that are skewed, heavy-tailed or in two parts, among rows that belong to none."""
    rng, K, n = np.random.default_rng(d), len(sizes), sizes.sum() + 5
    order, starts = rng.permutation(n), 5 + sizes.cumsum() - sizes
    X, means = rng.standard_t(5, (n, d)), rng.normal(size=(K, d)) * 50
    for k, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        X[order[start : start + size]] += means[k] + (rng.random((size, 1)) < 0.4) * rng.normal(size=d) * (k % 3)
    factors = rng.uniform(0.5, 1, (K, d))
    if matrices:
        factors = factors[:, None] * np.eye(d) + np.triu(rng.normal(size=(K, d, d)), 1) / d
    blurs = rng.random((K, d)) * (rng.random((K, d)) < 0.3)
    least, draws = 4 / np.maximum(sizes, 4), rng.normal(size=(K, d + MOST_CUTS))
    groups = Groups(means, factors, rng.uniform(1, 3, (K, d)), blurs, least, np.arange(K) % 3 != 2, draws)
    return Members(X.astype(dtype), rng.uniform(0.5, 2, n), order, starts, sizes, n_jobs), groups


def reference(rows, groups, own_matrices):
    def projector(X, members, weights, known, own):
        return project_on_host(X[members].astype(float).mT, weights, known, own)

    return in_batches(projector, rows, groups, own_matrices)


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 9, 33, 64, 67])
@pytest.mark.parametrize(("matrices", "own_matrices"), [(True, True), (True, False), (False, False), (False, True)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kernel_makes_the_cuts_of_the_reference(d, matrices, own_matrices, dtype):
    # With no more rows than columns, the direction of least kurtosis is one in which they differ by rounding alone.
    rows, groups = problem(d, matrices, dtype, SIZES * (2 * d < SIZES) if matrices else SIZES)
    (sides, misfits), expected = bisected(rows, groups, own_matrices), reference(rows, groups, own_matrices)
    assert_allclose(misfits, expected[1], atol=1e-7)
    assert_array_equal(sides, expected[0])
    assert np.isfinite(misfits[0])
    assert 0 < sides.sum() < len(sides)


def test_threads_share_the_groups_and_change_nothing():
    sizes = np.array([9000, 0, 20, 15_000, 3000, 3000, 0, 8000])
    alone, together = (bisected(*problem(6, True, sizes=sizes, n_jobs=n_jobs), True) for n_jobs in (1, 3))
    assert_array_equal(alone[0], reference(*problem(6, True, sizes=sizes), True)[0])
    assert_array_equal(together[0], alone[0])
    assert_array_equal(together[1], alone[1])


@pytest.mark.parametrize("matrices", [False, True])
@pytest.mark.parametrize("value", [0, 1e200])
def test_a_group_of_equal_or_overflowing_rows_has_no_cut_and_spoils_no_other(matrices, value):
    rows, groups = problem(5, matrices)
    expected = bisected(rows, groups, matrices)[1]
    rows.X[rows.order[5 : 5 + SIZES[0]]], groups.means[0], groups.blurs[0] = value * np.eye(SIZES[0], 5), 0, 0
    assert_array_equal(bisected(rows, groups, matrices)[1], [-np.inf, *expected[1:]])


@pytest.mark.parametrize("d", [2, 7, 64])
def test_squaring_finds_the_last_eigenvector(d):
    rng = np.random.default_rng(d)
    axes = np.linalg.qr(rng.normal(size=(d, d)))[0]
    moments = axes * np.r_[d + 1, np.linspace(d + 2, 20 * d, d - 1)] @ axes.T
    found = _least_eigenvectors(moments[None], rng.normal(size=(1, 1, d))).ravel()
    assert abs(found @ axes[:, 0]) / np.linalg.norm(found) > 1 - 1e-9

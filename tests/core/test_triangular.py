"""Triangular arithmetic agrees with NumPy's dense arithmetic, in any layout and on any number of threads."""

import numpy as np
import pytest
from cases import assert_close

from fastgmm.core import triangular
from fastgmm.core.blas import matrices_shared


def answers(covariances, upper):
    factors = triangular.precision_factors(covariances)
    products = (function(factors[:1], upper) for function in (triangular.multiply_upper, triangular.divide_upper))
    return factors, triangular.invert_upper(upper), *products


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("d", [1, 6, 7, 40, 64, 65, 130])
def test_against_numpy(d, order):
    rows = np.random.default_rng(d).normal(size=(2, 3, d, 3 * d))
    covariances = np.array(rows @ rows.mT / d, order=order)
    upper = np.array(np.linalg.cholesky(covariances[::-1]).mT, order=order)
    factors = np.linalg.inv(np.linalg.cholesky(covariances)).mT
    expected = factors, np.linalg.inv(upper), factors[:1] @ upper, np.linalg.solve(factors[:1], upper)
    with matrices_shared(3):
        shared = answers(covariances, upper)
    for found, alone, wanted in zip(shared, answers(covariances, upper), expected, strict=True):
        assert_close(found, wanted, 1e-12)
        assert np.array_equal(found, alone) and not np.tril(found, -1).any()


@pytest.mark.parametrize("place", [0, 129])
def test_a_zero_on_the_diagonal_is_refused(place):
    with pytest.raises(np.linalg.LinAlgError):
        triangular.invert_upper(np.diag(np.arange(130.0) - place))


@pytest.mark.parametrize("d", [3, 130])
def test_one_indefinite_matrix_is_refused(d):
    with matrices_shared(2), pytest.raises(np.linalg.LinAlgError):
        triangular.precision_factors(np.array([np.eye(d), np.eye(d) - 2 / d, np.eye(d)]))

"""A fit holds BLAS to one thread, and leaves it as it was."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fastgmm import GaussianMixture


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_the_setting_changes_no_bit_and_is_restored():
    X = np.random.default_rng(0).normal(size=(1500, 160))
    models = []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads, "blas"):
            before = blas_threads()
            models.append(GaussianMixture(3, covariance_type="lowrank", rank=4, random_state=0).fit(X))
            with pytest.raises(ValueError, match="ill-defined"):
                GaussianMixture(2, reg_covar=0).fit(X[:, :3] * [1, 1, 0])
            assert blas_threads() == before
    assert np.array_equal(models[0].loadings_, models[1].loadings_)

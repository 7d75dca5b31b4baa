"""Under the default tolerance, a converged fit is at the maximum; and acceleration leads to plain EM's."""

from copy import deepcopy

import numpy as np
import pytest
from cases import groups, with_gaps
from numpy.testing import assert_allclose

from fastgmm import GaussianMixture

OVERLAPPING = groups(800, 2, 3, separation=1.2)[0]


@pytest.mark.parametrize("kind", ["full", "tied", "spherical", "VVE"])
@pytest.mark.parametrize("accelerate", [True, False])
def test_going_on_gains_next_to_nothing(kind, accelerate):
    model = GaussianMixture(3, covariance_type=kind, accelerate=accelerate, random_state=0).fit(OVERLAPPING)
    further = deepcopy(model).set_params(warm_start=True, tol=1e-11, max_iter=3000, accelerate=True).fit(OVERLAPPING)
    assert model.converged_
    assert (further.score(OVERLAPPING) - model.score(OVERLAPPING)) * len(OVERLAPPING) < 0.02
    assert_allclose(model.weights_, further.weights_, atol=0.01)


def test_a_column_that_is_nearly_always_missing_gets_its_own_variance():
    X = np.random.default_rng(0).normal(size=(5000, 2)) * [1, 3]
    X[:, 1:] = with_gaps(X[:, 1:], 0.98)
    model = GaussianMixture(covariance_type="diag", missing="marginalize").fit(X)
    assert model.covariances_[0, 1] == pytest.approx(np.nanvar(X[:, 1]), rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_acceleration_ends_where_plain_em_does_and_sooner(seed):
    X = groups(1500, 3, 5, separation=1.0, seed=seed)[0]
    params = {"tol": 1e-8, "max_iter": 5000, "init_params": "kmeans", "random_state": seed}
    plain, quick = (GaussianMixture(5, accelerate=flag, **params).fit(X) for flag in (False, True))
    assert quick.lower_bound_ > plain.lower_bound_ - 1e-6
    assert quick.n_iter_ < plain.n_iter_ / 1.5
    assert np.diff(quick.lower_bounds_).min() > -1e-9


def test_a_numeric_tolerance_means_plain_em_and_at_most_100_passes():
    params = {"tol": 0, "init_params": "kmeans", "random_state": 0}
    with pytest.warns(UserWarning, match="did not converge"):
        automatic = GaussianMixture(3, **params).fit(OVERLAPPING)
        stated = GaussianMixture(3, max_iter=100, accelerate=False, **params).fit(OVERLAPPING)
    assert automatic.lower_bounds_ == stated.lower_bounds_

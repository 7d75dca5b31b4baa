"""In the Bayesian model too, a weight of 2 is a repeated row."""

from copy import deepcopy

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

from fastgmm import BayesianGaussianMixture

each = pytest.mark.parametrize
each_type = each("kind", ["full", "tied", "diag", "spherical"])
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = load_iris().data
WEIGHTS = np.random.default_rng(0).integers(0, 5, len(X))
REPEATED = np.repeat(X, WEIGHTS, axis=0)


def assert_same_model(model, expected):
    for name in ("weights_", "means_", "covariances_", "weight_concentration_", "mean_precision_", "n_iter_"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-8, atol=1e-10, err_msg=name)
    for name in ("degrees_of_freedom_", "mean_prior_", "covariance_prior_", "lower_bound_"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-10, err_msg=name)


@each_type
@each("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_weights_equal_scikit_learn_on_repeated_rows(kind, prior):
    params = {"n_components": 3, "covariance_type": kind, "weight_concentration_prior_type": prior}
    theirs = sklearn.mixture.BayesianGaussianMixture(**params, warm_start=True, max_iter=1, random_state=0).fit(X)
    ours = BayesianGaussianMixture.from_sklearn(theirs.set_params(max_iter=40))
    assert_same_model(ours.fit(X, sample_weight=WEIGHTS), theirs.fit(REPEATED))
    assert ours.score(X, sample_weight=WEIGHTS) == pytest.approx(theirs.score(REPEATED), rel=1e-9)


@each_type
@each("start", ["kmeans", "k-means++"])
def test_a_seeded_start_treats_weights_as_repeats(kind, start):
    model = BayesianGaussianMixture(n_components=3, covariance_type=kind, init_params=start, random_state=0)
    assert_same_model(deepcopy(model).fit(X, sample_weight=WEIGHTS), model.fit(REPEATED))


@each_type
@each("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_rows_without_weight_have_no_say(kind, start):
    model = BayesianGaussianMixture(n_components=3, covariance_type=kind, init_params=start, random_state=0)
    moved = np.where(WEIGHTS[:, None] > 0, X, 1e6)
    assert_same_model(deepcopy(model).fit(moved, sample_weight=WEIGHTS), model.fit(X, sample_weight=WEIGHTS))


def test_one_component_is_the_conjugate_posterior_of_fractional_weights():
    weights, mean, scale = WEIGHTS / 7, np.ones(4), np.eye(4) + 1
    priors = {"mean_prior": mean, "mean_precision_prior": 2, "covariance_prior": scale, "degrees_of_freedom_prior": 6}
    model = BayesianGaussianMixture(reg_covar=0, **priors).fit(X, sample_weight=weights)
    n, centre = weights.sum(), np.average(X, 0, weights)
    scatter = n * np.cov(X.T, aweights=weights, ddof=0) + 2 * n / (2 + n) * np.outer(centre - mean, centre - mean)
    assert_allclose(model.means_[0], (2 * mean + n * centre) / (2 + n), rtol=1e-12)
    assert_allclose(model.covariances_[0], (scale + scatter) / (6 + n), rtol=1e-12)

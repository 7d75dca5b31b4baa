"""Fitted attributes are the only state, and the estimators claim no private name of their own."""

import pickle
import tracemalloc
from itertools import permutations

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import BayesianGaussianMixture, GaussianMixture

each = pytest.mark.parametrize

GROUP = np.arange(300) % 3
X = np.random.default_rng(0).normal(size=(300, 3)) * [1, 2, 3] + 10 * GROUP[:, None]


@each("cls", [GaussianMixture, BayesianGaussianMixture])
def test_private_names_are_scikit_learns_alone(cls):
    stock = getattr(sklearn.mixture, cls.__name__)
    ours = {name for name in dir(cls().fit(X)) if name.startswith("_") and not name.endswith("__")}
    assert ours <= set(dir(stock().fit(X)))


@each("name", ["EII", "EEI", "VEI", "EVI"])
def test_axis_aligned_models_make_dense_matrices_only_when_read(name):
    wide = np.random.default_rng(0).normal(size=(200, 400))
    model = GaussianMixture(16, covariance_type=name, random_state=0).fit(wide)
    tracemalloc.start()
    model.fit(wide).predict(wide), model.sample(3), model.marginal([0, 1]), pickle.dumps(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.covariances_.nbytes
    assert model.covariances_.shape == (16, 400, 400) and model.covariances_ is model.covariances_
    assert_allclose(model.covariances_[0] @ model.precisions_[0], np.eye(400), atol=1e-12)


@each("name", ["VEI", "lowrank"])
def test_a_notebook_shows_a_model_without_making_dense_matrices(name):
    wide = np.random.default_rng(0).normal(size=(200, 400))
    model = GaussianMixture(4, covariance_type=name, random_state=0).fit(wide, labels=np.arange(200) % 4)
    GaussianMixture().fit(X)._repr_mimebundle_()
    tracemalloc.start()
    shown = model._repr_mimebundle_()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.covariances_.nbytes and "GaussianMixture" in shown["text/html"]
    assert "covariances_" in dir(GaussianMixture().fit(X))


def test_an_edit_of_a_dense_matrix_takes_effect_until_the_next_fit():
    model = GaussianMixture(3, covariance_type="VEI", random_state=0).fit(X)
    before = model.score_samples(X)
    model.precisions_cholesky_[:, 0, 1] = 0.5
    assert_allclose(model.score_samples(X), model.to_sklearn().score_samples(X))
    assert not np.allclose(model.score_samples(X), before)
    assert_array_equal(model.fit(X).score_samples(X), before)


def test_an_unfitted_model_has_no_matrices():
    assert not hasattr(GaussianMixture(covariance_type="EII"), "covariances_")


def test_conditioning_on_other_values_draws_other_noise():
    model = GaussianMixture.from_parameters([1.0], [[0, 0]], [np.eye(2)], random_state=0)
    first, again, other = (model.condition([0], [x]).sample()[0] for x in (1.0, 1.0, 2.0))
    assert first == again != other


FAMILIES = [
    {"covariance_type": "VEI", "noise": False},
    {"covariance_type": "full", "noise": True},
    {"covariance_type": "lowrank", "noise": False},
]


@each(("before", "after"), list(permutations(FAMILIES, 2)))
def test_parameters_of_another_family_change_nothing_until_the_next_fit(before, after):
    model = GaussianMixture(3, random_state=0, **before).fit(X)
    scores = model.score_samples(X)
    assert_allclose(model.set_params(**after).score_samples(X), scores, rtol=1e-10)
    fresh = GaussianMixture(3, random_state=0, **after).fit(X)
    assert vars(model.fit(X)).keys() == vars(fresh).keys()
    assert_array_equal(model.score_samples(X), fresh.score_samples(X))

"""A component that would collapse onto tied values has a ``blur_``, which stays with it and widens no other."""

import io
import pickle

import numpy as np
import pytest
from cases import TYPES, assert_same_model, matrices
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import GaussianMixture

RNG = np.random.default_rng(0)

# Whole numbers, a spike on one more of them, and a narrow group that was measured finely.
X = RNG.permutation(np.r_[RNG.normal(0, 2, 900).round(), np.full(600, 20.0), RNG.normal(40, 0.01, 600)])[:, None]
FINE = X[X > 30].var()

each_type = pytest.mark.parametrize("kind", [kind for kind in TYPES if kind != "tied"])


def fitted(kind="full", **params):
    return GaussianMixture(3, covariance_type=kind, random_state=0, **params).fit(X)


def variances(model):
    return matrices(model)[:, 0, 0]


@each_type
def test_only_the_component_that_would_collapse_is_widened(kind):
    model = fitted(kind)
    assert model.blur_[1] >= 1 / 12 and not model.blur_[[0, 2]].any()
    assert_allclose(variances(model), [X[X < 15].var(), model.blur_[1, 0], FINE], rtol=1e-4)
    assert model.reg_covar_ < 1e-4 * FINE


def test_a_fit_that_needs_none_has_none():
    model = fitted().set_params(n_components=2).fit(X[X != 20, None])
    assert not hasattr(model, "blur_")


def test_it_is_saved_and_pickled():
    (model := fitted()).save(buffer := io.BytesIO())
    for again in (fastgmm.load(io.BytesIO(buffer.getvalue())), pickle.loads(pickle.dumps(model))):
        assert_array_equal(again.blur_, model.blur_)
        assert_same_model(again.partial_fit(X), fitted().partial_fit(X), 1e-12)


def test_it_moves_with_its_component():
    model = fitted()
    moved = fitted().reorder([1, 2, 0])
    assert_array_equal(moved.blur_, model.blur_[[1, 2, 0]])
    assert_allclose(variances(moved.partial_fit(X)), variances(model)[[1, 2, 0]], rtol=1e-6)


@each_type
def test_a_warm_start_keeps_it(kind):
    model, again = fitted(kind), fitted(kind, warm_start=True).fit(X).fit(X)
    assert_array_equal(again.blur_, model.blur_)
    assert_allclose(variances(again), variances(model), rtol=1e-6)


@each_type
def test_batches_neither_add_it_up_nor_wear_it_away(kind):
    model = fitted(kind)
    blur, before = model.blur_, variances(model)
    for _ in range(30):
        model.partial_fit(X)
    assert_array_equal(model.blur_, blur)
    assert_allclose(variances(model), before, rtol=1e-6)


@pytest.mark.parametrize("warm_start", [False, True])
def test_a_numeric_reg_covar_takes_its_place(warm_start):
    model = fitted().set_params(reg_covar=1e-5, warm_start=warm_start).fit(X)
    assert not hasattr(model, "blur_")
    assert_allclose([model.reg_covar_[0], variances(model)[1]], 1e-5)

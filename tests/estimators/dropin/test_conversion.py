"""Our estimators as scikit-learn's: conversions, subclasses, and attributes that users assign."""

import pickle

import numpy as np
import pytest
import sklearn.mixture
from cases import SKLEARN_FIT
from kernel_watch import on_kernels
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.datasets import load_iris

from fastgmm import BayesianGaussianMixture, GaussianMixture

each = pytest.mark.parametrize
each_class = each("cls", [GaussianMixture, BayesianGaussianMixture])
each_type = each("kind", ["full", "tied", "diag", "spherical"])
X = load_iris().data
PARAMS = {"n_components": 3, "random_state": 0, **SKLEARN_FIT}


def stock(cls):
    return getattr(sklearn.mixture, cls.__name__)


@each_class
@each_type
def test_to_sklearn_scores_and_refits_alike(cls, kind):
    ours = cls(covariance_type=kind, **PARAMS).fit(X)
    theirs = ours.to_sklearn()
    assert isinstance(ours, stock(cls)) and type(theirs) is stock(cls)
    assert theirs.reg_covar == ours.reg_covar_.min()
    assert not np.shares_memory(theirs.means_, ours.means_)
    assert_allclose(theirs.score_samples(X), ours.score_samples(X), atol=1e-10)
    assert_allclose(theirs.sample(9)[0], ours.sample(9)[0], atol=1e-10)
    assert_allclose(clone(theirs).fit(X).means_, ours.set_params(reg_covar=theirs.reg_covar).fit(X).means_, atol=1e-8)


@each_class
@each_type
def test_from_sklearn_loses_nothing(cls, kind):
    theirs = stock(cls)(covariance_type=kind, reg_covar=1e-4, **PARAMS).fit(X)
    ours = cls.from_sklearn(theirs)
    assert type(ours) is cls
    assert not np.shares_memory(theirs.means_, ours.means_)
    assert_allclose(on_kernels(ours.predict_proba, X), theirs.predict_proba(X), atol=1e-10)
    assert_equal(vars(ours.to_sklearn()), vars(theirs))


@each_class
def test_unfitted_models_convert(cls):
    assert cls(**PARAMS).to_sklearn().get_params() == stock(cls)(**PARAMS).get_params()
    assert cls().to_sklearn().get_params() == stock(cls)().get_params()
    assert (
        cls.from_sklearn(stock(cls)(**PARAMS)).get_params() == cls(reg_covar=1e-6, max_iter=100, **PARAMS).get_params()
    )


@each(("name", "kind"), [("VEV", "full"), ("EII", "full"), ("EEE", "tied"), ("VVI", "diag")])
def test_other_covariance_models_convert(name, kind):
    ours = GaussianMixture(covariance_type=name, **PARAMS).fit(X)
    assert ours.to_sklearn().covariance_type == kind
    assert_allclose(ours.to_sklearn()._estimate_log_prob(X), ours._estimate_log_prob(X), atol=1e-9)


def test_a_lowered_ridge_converts():
    ours = GaussianMixture(**PARAMS).fit(X * 1e-4)
    assert ours.to_sklearn().reg_covar == ours.reg_covar_.min() < 1e-12


def test_the_other_class_is_refused():
    with pytest.raises(TypeError, match=r"Expected a sklearn\.mixture\.GaussianMixture"):
        GaussianMixture.from_sklearn(sklearn.mixture.BayesianGaussianMixture())


@each_class
@each("hook", ["_m_step", "_e_step", "_initialize_parameters", "_estimate_log_prob"])
def test_an_overridden_hook_is_an_error(cls, hook):
    body = {hook: lambda *args, **kwargs: None}
    with pytest.raises(TypeError, match=f"overrides {hook}"):
        type("Custom", (cls,), body)(**PARAMS).fit(X)
    with pytest.raises(TypeError, match=f"overrides {hook}"):
        cls.from_sklearn(type("Custom", (stock(cls),), body)())


@each_class
@each("hook", ["_estimate_log_prob", "_estimate_log_weights", "_estimate_log_prob_resp"])
def test_a_hook_replaced_after_the_fit_stops_scoring(cls, hook, monkeypatch):
    model = cls(**PARAMS).fit(X)
    model.predict(X)
    monkeypatch.setattr(cls, hook, lambda *args, **kwargs: None)
    for method in (model.predict, model.score):
        with pytest.raises(TypeError, match=f"overrides {hook}"):
            method(X)


@each_class
@each(("name", "valid", "invalid"), [("n_init", 2, 2.0), ("warm_start", True, 1), ("max_iter", 500, -500)])
def test_a_value_that_passed_does_not_vouch_for_another(cls, name, valid, invalid):
    model = cls(**PARAMS).set_params(**{name: valid}).fit(X)
    with pytest.raises(ValueError, match=f"The '{name}' parameter"):
        model.set_params(**{name: invalid}).fit(X)


@each_class
def test_overridden_public_methods_are_used_as_scikit_learn_uses_them(cls):
    class Custom(cls):
        def fit_predict(self, X, y=None):
            return super().fit_predict(X + 100, y)

        def score_samples(self, X):
            return np.full(len(X), 7.0)

    model = Custom(**PARAMS).fit(X)
    assert model.means_.min() > 100
    assert model.score(X) == 7


@each_class
def test_pickles_and_clones(cls):
    model = cls(**PARAMS).fit(X)
    for other in (pickle.loads(pickle.dumps(model)), clone(model).fit(X)):
        assert_array_equal(other.score_samples(X), model.score_samples(X))


def test_attributes_reordered_in_place_take_effect():
    model, order = GaussianMixture(**PARAMS).fit(X), [2, 0, 1]
    expected = model.predict_proba(X)[:, order]
    for values in (model.weights_, model.means_, model.covariances_, model.precisions_cholesky_):
        values[:] = values[order]
    assert_allclose(model.predict_proba(X), expected, atol=1e-12)


def test_a_model_built_by_hand_from_lower_factors():
    fitted, model = GaussianMixture(**PARAMS).fit(X), GaussianMixture(3)
    model.weights_, model.means_ = fitted.weights_.tolist(), fitted.means_
    model.precisions_cholesky_ = np.linalg.cholesky(fitted.precisions_)
    assert_allclose(model.score_samples(X), fitted.score_samples(X), atol=1e-10)

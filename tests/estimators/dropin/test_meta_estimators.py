"""Pipelines, searches, metadata routing, and data frames."""

import os

import joblib
import numpy as np
import pytest
import sklearn
import sklearn.mixture
from cases import SKLEARN_MODEL
from kernel_watch import Witness, on_kernels
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture

each = pytest.mark.parametrize
each_class = each("cls", [GaussianMixture, BayesianGaussianMixture])
X = load_iris().data
WEIGHTS = np.random.default_rng(0).integers(1, 5, len(X))
FOLDS = KFold(3, shuffle=True, random_state=0)
NAMES = ["a", "b", "c", "d"]


@each_class
def test_a_pipeline_agrees_with_scikit_learn(cls):
    ours, theirs = (
        make_pipeline(StandardScaler(), c(n_components=3, random_state=0, **SKLEARN_MODEL))
        for c in (cls, getattr(sklearn.mixture, cls.__name__))
    )
    assert_array_equal(on_kernels(ours.fit_predict, X), theirs.fit_predict(X))
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-8)


@each("backend", ["loky", "threading"])
def test_a_search_runs_the_kernels_in_its_workers(backend):
    caller = os.getpid()

    def scores(pipeline, X, y=None):
        process, main_thread = pipeline[-1].worker_
        return {"score": pipeline.score(X), "other_process": process != caller, "other_thread": not main_thread}

    def search(model, **params):
        pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
        return GridSearchCV(pipeline, {"model__n_components": [1, 2, 3]}, cv=FOLDS, error_score="raise", **params)

    with joblib.parallel_config(backend):
        ours = (
            search(Witness(random_state=0, **SKLEARN_MODEL), scoring=scores, refit="score", n_jobs=2).fit(X).cv_results_
        )
    theirs = search(sklearn.mixture.GaussianMixture(random_state=0)).fit(X).cv_results_
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], rtol=1e-9)
    assert_array_equal(ours["mean_test_other_process" if backend == "loky" else "mean_test_other_thread"], 1)


@each_class
@each("backend", ["loky", "threading"])
@pytest.mark.skipif(sklearn.__version__.startswith(("1.6.", "1.7.")), reason="cannot route to Pipeline.score")
def test_weights_are_routed_to_fit_and_score(cls, backend):
    with sklearn.config_context(enable_metadata_routing=True), joblib.parallel_config(backend):
        model = cls(random_state=0).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler(with_std=False).set_fit_request(sample_weight=False), model)
        grid = {f"{cls.__name__.lower()}__n_components": [2]}
        search = GridSearchCV(pipeline, grid, cv=FOLDS, n_jobs=2, error_score="raise").fit(X, sample_weight=WEIGHTS)
    for fold, (train, test) in enumerate(FOLDS.split(X)):
        model = cls(n_components=2, random_state=0).fit(X[train], sample_weight=WEIGHTS[train])
        expected = model.score(X[test], sample_weight=WEIGHTS[test])
        assert search.cv_results_[f"split{fold}_test_score"] == pytest.approx(expected, rel=1e-9)


@each_class
def test_weights_and_labels_are_routed_to_fit_predict(cls):
    labels = load_iris().target
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(cls(n_components=3).set_fit_request(sample_weight=True, labels=True))
        pipeline.fit_predict(X, sample_weight=WEIGHTS, labels=labels)
    assert_allclose(pipeline[-1].means_, cls.from_labels(X, labels, WEIGHTS).means_, rtol=1e-10)


@pytest.fixture(params=["ours", "patched"])
def module(request):
    if request.param == "patched":
        fastgmm.patch()
    yield fastgmm if request.param == "ours" else sklearn.mixture
    fastgmm.unpatch()


@each("name", ["GaussianMixture", "BayesianGaussianMixture"])
@each("library", ["pandas", "polars"])
def test_column_names_are_kept_and_checked(module, name, library):
    frame = pytest.importorskip(library).DataFrame(dict(zip(NAMES, X.T, strict=True)))
    if not hasattr(StandardScaler().fit(frame), "feature_names_in_"):
        pytest.skip("scikit-learn before 1.9 cannot read the names of Polars 2")
    model = on_kernels(getattr(module, name)(n_components=3, random_state=0).fit, frame)
    assert_array_equal(model.feature_names_in_, NAMES)
    for method in (model.predict, model.predict_proba, model.score_samples, model.score):
        with pytest.raises(ValueError, match="same order"):
            method(frame[NAMES[::-1]])
        with pytest.raises(ValueError, match="now missing:\n- d"):
            method(frame[NAMES[:3]])
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            assert_allclose(method(X), method(frame), rtol=1e-12)
    assert not hasattr(model.fit(X), "feature_names_in_")
    with pytest.warns(UserWarning, match="was fitted without feature names"):
        model.predict(frame)

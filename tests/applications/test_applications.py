"""The classifier and the outlier detector."""

import numpy as np
import pandas as pd
import pytest
from cases import groups, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from fastgmm import MixtureClassifier, MixtureOutlierDetector

X, GROUPS = groups(400, 2, 4, separation=6)
Y = np.array(["a", "b", "a", "c"])[GROUPS]  # class b lies between the two groups of class a


@pytest.mark.parametrize("estimator", [MixtureClassifier(1), MixtureOutlierDetector(1)], ids=repr)
def test_scikit_learns_checks(estimator):
    results = estimator_checks.check_estimator(estimator, on_skip=None, on_fail=None)
    assert len(results) > 40 and not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
    estimator_checks.check_param_validation(type(estimator).__name__, estimator)


def test_one_component_is_quadratic_discriminant_analysis():
    joint = [
        multivariate_normal(X[c == Y].mean(0), np.cov(X[c == Y].T, ddof=0)).logpdf(X) + np.log(np.mean(c == Y))
        for c in "abc"
    ]
    model = MixtureClassifier(1, reg_covar=0).fit(X, Y)
    assert_allclose(model.predict_proba(X), softmax(joint, axis=0).T, atol=1e-9)
    model.class_prior_ = np.array([0, 0, 1])
    assert set(model.predict(X)) == {"c"}
    for wrong in ([1, 2], [1, 1, -1]):
        model.class_prior_ = wrong
        with pytest.raises(ValueError, match="class_prior_"):
            model.predict(X)


@pytest.mark.parametrize(("kind", "mask"), [("full", 1), ("tied", 1), ("lowrank", 1), ("EEI", np.eye(2))])
def test_shrinkage_pools_the_covariances_of_all_classes(kind, mask):
    scatters = [np.cov(X[c == Y].T, ddof=0) * np.sum(c == Y) for c in "abc"]
    model = MixtureClassifier(1, covariance_type=kind, shrinkage=50, rank=1, reg_covar=0).fit(X, Y)
    for c, scatter, mixture in zip("abc", scatters, model.mixtures_, strict=True):
        want = mask * (scatter + 50 * sum(scatters) / len(X)) / (np.sum(c == Y) + 50)
        assert_allclose(mixture.covariances_.reshape(2, 2), want, atol=1e-3 if kind == "lowrank" else 1e-10)


def test_automatic_shrinkage_learns_correlations_that_no_class_has_the_rows_for():
    rng, labels = np.random.default_rng(0), np.arange(1200) % 8
    rows = rng.normal(size=(1200, 30)) @ rng.normal(size=(30, 30)) + 0.5 * rng.normal(size=(8, 30))[labels]
    plain, shrunk = (MixtureClassifier(shrinkage=m).fit(rows[:160], labels[:160]) for m in (0, "auto"))
    linear = LinearDiscriminantAnalysis().fit(rows[:160], labels[:160])  # the model that made the rows
    plain, shrunk, linear = (model.score(rows[160:], labels[160:]) for model in (plain, shrunk, linear))
    assert shrunk > linear - 0.02 > plain + 0.2


def test_rank_and_shrinkage_reach_the_mixtures():
    rows, labels = groups(200, 5, 2, separation=6)
    params = {"covariance_type": "lowrank", "rank": 2, "shrinkage": 3, "random_state": 0}
    classifier, detector = MixtureClassifier(1, **params).fit(rows, labels), MixtureOutlierDetector(2, **params)
    for mixture in (*classifier.mixtures_, detector.fit(rows).mixture_):
        assert (mixture.loadings_.shape[2], mixture.shrinkage_) == (2, 3)


@pytest.mark.filterwarnings("error")
def test_bic_sizes_each_class_in_a_pipeline():
    frame = pd.DataFrame(X, columns=["x", "y"])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), MixtureClassifier(random_state=0))
    assert pipeline.fit(frame[:300], Y[:300]).score(frame[300:], Y[300:]) > 0.98
    assert [mixture.n_components for mixture in pipeline[-1].mixtures_] == [2, 1, 1]


@pytest.mark.parametrize("size", [1, 2])
def test_a_class_of_very_few_rows_is_as_wide_as_the_others(size):
    kept = (GROUPS > 0) | (np.cumsum(GROUPS == 0) <= size)
    units = np.array([1e-4, 1e4])
    model = MixtureClassifier([1, 2], random_state=0).fit(X[kept] * units, GROUPS[kept])
    assert model.score(X[~kept] * units, GROUPS[~kept]) > 0.9


def test_missing_values():
    data = with_gaps(X, 0.15)
    model = MixtureClassifier(2, missing="marginalize", random_state=0).fit(data, Y)
    assert model.score(X, Y) > 0.98
    assert_allclose(model.predict_proba([[np.nan, np.nan]])[0], model.class_prior_)
    detector = MixtureOutlierDetector(4, missing="marginalize", random_state=0).fit(data)
    assert detector.predict([[np.nan, 40], [np.nan, np.nan], [X[0, 0], np.nan]]).tolist() == [-1, 1, 1]


def test_a_failed_fit_names_its_cause_and_changes_nothing():
    model = MixtureClassifier(1).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="rows of class 'a'"):
        model.set_params(n_components=300).fit(X[:, :1], Y)
    with pytest.raises(ValueError, match="y contains NaN or None"):
        model.fit(X, [None, *Y[1:]])
    with pytest.raises(ValueError, match="numbers of observations"):
        model.fit(X, Y, np.full(400, 1 / 400))
    with pytest.raises(TypeError, match="in memory"):
        model.fit(lambda: [X], Y)
    assert_array_equal(model.predict(X), before)


def test_the_contamination_is_flagged_by_weight():
    weights = np.arange(400) % 3
    detector = MixtureOutlierDetector(4, contamination=0.1, random_state=0)
    assert (detector.fit_predict(X) == -1).sum() == 40
    assert 40 <= weights[detector.fit(X, sample_weight=weights).predict(X) == -1].sum() <= 41


def test_a_clump_of_outliers_cannot_hide_in_a_component():
    clump = np.random.default_rng(0).normal([60, -40], 0.05, (8, 2))
    detector = MixtureOutlierDetector(5, contamination=0.03, random_state=0)
    assert (detector.fit_predict(np.vstack([X, clump]))[400:] == -1).all()
    assert np.abs(detector.mixture_.means_ - [60, -40]).max(1).min() < 1
    assert "log_likelihood" not in detector.mixture_.summary().fit

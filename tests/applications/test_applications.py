"""The classifier, and what it shares with the outlier detector."""

import numpy as np
import pandas as pd
import pytest
from cases import groups, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import AdaBoostClassifier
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


def test_one_component_without_shrinkage_is_quadratic_discriminant_analysis():
    joint = [
        multivariate_normal(X[c == Y].mean(0), np.cov(X[c == Y].T, ddof=0)).logpdf(X) + np.log(np.mean(c == Y))
        for c in "abc"
    ]
    model = MixtureClassifier(1, reg_covar=0, shrinkage=0).fit(X, Y)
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


@pytest.mark.parametrize("size", [30, 43, 60])
def test_a_class_with_barely_the_rows_for_its_covariance_is_found(size):
    rng, labels = np.random.default_rng(0), np.arange(1000 + size) >= 1000
    model = MixtureClassifier(random_state=0).fit(rng.normal(size=(len(labels), 20)) + labels[:, None], labels)
    assert model.predict(rng.normal(size=(1000, 20)) + 1).mean() > 0.85  # 0.5 to 0.7 without shrinkage


@pytest.mark.parametrize("size", [1, 4])
def test_a_tiny_class_does_not_pull_narrow_classes_towards_a_wide_one(size):
    labels = np.r_[np.arange(900) % 3, np.full(size, 3)]
    rows = np.random.default_rng(0).normal(np.c_[[0, 0.05, 0, 500]], np.c_[[0.01, 0.01, 100, 1]], (len(labels), 4, 2))
    rows = rows[np.arange(len(labels)), labels]
    probabilities = MixtureClassifier(random_state=0).fit(rows, labels).predict_proba(rows)
    assert probabilities[labels == 0, 0].mean() > 0.99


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
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(X, Y, np.zeros(400))
    with pytest.raises(ValueError, match="no labels"):
        model.fit(lambda: [X])
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("params", [{}, {"n_components": 1}, {"shrinkage": 2}], ids=str)
@pytest.mark.parametrize(("n_rows", "n_flagged", "largest"), [(280, 6, 1), (700, 20, 3), (14_000, 1, 1)])
def test_a_count_that_one_class_never_shows_does_not_decide_the_class(n_rows, n_flagged, largest, params):
    rng, labels = np.random.default_rng(0), np.arange(n_rows) % 7 == 0
    rows, counts = rng.normal(size=(n_rows, 2)) + 1.5 * labels[:, None], np.zeros(n_rows)
    counts[np.flatnonzero(~labels)[:n_flagged]] = 1 + np.arange(n_flagged) % largest
    without, with_counts = (
        MixtureClassifier(random_state=0, **params).fit(each, labels).score(each, labels)
        for each in (rows, np.c_[rows, counts])
    )
    assert with_counts > without - 0.02


@pytest.mark.parametrize("kind", ["mostly zero", "clipped"])
@pytest.mark.parametrize("seed", range(5))
def test_tied_values_that_both_classes_share_do_not_decide_the_class(kind, seed):
    rng, labels = np.random.default_rng(seed), np.arange(4000) % 2
    rows, others = rng.normal(size=(4000, 2)) + 2 * labels[:, None], rng.normal(size=(4000, 5))
    rows = np.c_[rows, others.clip(-0.5, 1) if kind == "clipped" else np.exp(others) * (rng.random((4000, 5)) < 0.3)]
    model = MixtureClassifier(random_state=0).fit(rows[:2000], labels[:2000])
    assert model.score(rows[2000:], labels[2000:]) > 0.89  # 0.92 is the best possible


@pytest.mark.parametrize("seed", range(8))
def test_exact_zeros_that_tell_the_classes_apart_are_kept(seed):
    rng, labels = np.random.default_rng(seed), np.arange(4000) % 2
    rows = np.c_[rng.normal(size=4000), rng.lognormal(size=4000) * (rng.random(4000) < 0.1 + 0.8 * labels)]
    model = MixtureClassifier(random_state=0).fit(rows[:2000], labels[:2000])
    assert model.score(rows[2000:], labels[2000:]) > 0.88  # 0.9 is the best possible


@pytest.mark.parametrize(("weights", "shrinkage"), [((0.51, 25), "auto"), ((0.51, 25), 0), ((1, 49), 0)], ids=str)
def test_class_weights_change_only_the_priors(weights, shrinkage):
    """Whole weights count rows, so they also set how far a class is shrunk."""
    labels = (np.arange(1000) < 20).astype(int)
    rows = np.random.default_rng(2).normal(size=(1000, 2)) + 3 * labels[:, None]
    plain, weighted = (
        MixtureClassifier(shrinkage=shrinkage, random_state=0).fit(rows, labels, w)
        for w in (None, np.take(weights, labels))
    )
    assert_allclose(weighted.class_prior_, 0.5, atol=1e-3)
    plain.class_prior_ = weighted.class_prior_
    assert_allclose(weighted.predict_proba(rows), plain.predict_proba(rows), atol=5e-3)  # repeats look a little rounded


def test_adaboost_whose_weights_add_up_to_one():
    rows, labels = load_iris(return_X_y=True)
    quadratic = MixtureClassifier(1, shrinkage=0)
    boosted = AdaBoostClassifier(quadratic, n_estimators=5, random_state=0).fit(rows, labels)
    assert_allclose(boosted[0].predict_proba(rows), quadratic.fit(rows, labels).predict_proba(rows))
    assert boosted.score(rows, labels) > boosted[0].score(rows, labels)


@pytest.mark.parametrize("shrinkage", [0, 5])
def test_a_class_of_zero_weight_keeps_its_column(shrinkage):
    rows, kept = np.where((Y == "b")[:, None], np.nan, X), Y != "b"
    found = MixtureClassifier(1, shrinkage=shrinkage).fit(rows, Y, 1.0 * kept).predict_proba(X)
    expected = MixtureClassifier(1, shrinkage=shrinkage).fit(X[kept], Y[kept]).predict_proba(X)
    assert_allclose(found, np.insert(expected, 1, 0, axis=1), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, bool, str, object])
def test_predictions_have_the_type_of_y(dtype):
    labels = Y.astype(object) if dtype is object else GROUPS.astype(dtype)
    predicted = MixtureClassifier(random_state=0).fit(X, labels).predict(X)
    assert predicted.dtype == labels.dtype and (predicted == labels).mean() > 0.98


@pytest.mark.parametrize(
    "params", [{}, {"shrinkage": 2}, {"covariance_type": "lowrank"}, {"covariance_type": "EEI"}], ids=str
)
def test_float32_rows_give_float32_results(params):
    single, labels = X.astype(np.float32), np.where(np.arange(len(X)) < 2, "_", Y)  # the first class has two rows
    classifier = MixtureClassifier(random_state=0, **params).fit(single, labels)
    detector = MixtureOutlierDetector(4, random_state=0, **params).fit(lambda: [single])
    for answer in (classifier.predict_proba, detector.score_samples, detector.decision_function):
        assert (answer(single).dtype, answer(X).dtype) == (np.float32, np.float64)
        assert_allclose(answer(single), answer(X), atol=1e-3)
    results = [classifier.annotate(single)["probability"], detector.annotate(single)["score"]]
    for mixture in (*classifier.mixtures_, detector.mixture_):
        results += [mixture.weights_, mixture.means_, mixture.covariances_, mixture.precisions_cholesky_]
    assert {each.dtype.name for each in results} == {"float32"}


@pytest.mark.parametrize("kind", ["lowrank", "all"])
def test_every_covariance_type_takes_a_class_of_two_rows(kind):
    rows, labels = groups(200, 6, 2, separation=6)
    kept = (labels == 0) | (np.cumsum(labels) <= 2)
    model = MixtureClassifier(1, covariance_type=kind, rank=2, random_state=0).fit(rows[kept], labels[kept])
    assert model.score(rows, labels) > 0.98


def test_score_takes_the_name_of_a_column_and_a_source():
    rng = np.random.default_rng(0)
    y = np.array(["a", "b", "c"])[np.arange(300) % 3]
    frame = pd.DataFrame(rng.normal(size=(300, 2)) + np.arange(300)[:, None] % 3, columns=["u", "v"])
    model, weights = MixtureClassifier(1).fit(frame, y), rng.uniform(size=300)
    whole, expected = frame.assign(y=y, w=weights), np.average(model.predict(frame) == y, weights=weights)
    assert 0.5 < expected < 0.9
    for X in (whole, lambda: [whole[:100], whole[100:]]):
        assert model.score(X, "y", "w") == pytest.approx(expected) == model.score(frame, y, weights)


def test_labels_of_numpys_string_type_can_be_annotated():
    X = np.random.default_rng(0).normal(size=(60, 2)) + 20 * (np.arange(60)[:, None] % 2)
    y = np.array(["a", "bb"] * 30, np.dtypes.StringDType())
    assert MixtureClassifier(1).fit(X, y).annotate(X)["class"].tolist() == y.tolist()


def test_small_classes_borrow_the_correlations_that_fill_their_missing_values():
    """Six lengths of a fish all follow its size, and the species differ only a little in their proportions."""
    rng, accuracies = np.random.default_rng(0), []
    for _ in range(5):
        species = np.arange(2100) % 7
        rows = rng.normal(size=(2100, 1)) + 0.02 * (rng.normal(size=(2100, 6)) + 2 * rng.normal(size=(7, 6))[species])
        gaps = np.where(rng.random((70, 6)) < 0.2, np.nan, rows[:70])
        classifier = MixtureClassifier(missing="marginalize", random_state=0).fit(gaps, species[:70])
        accuracies.append(classifier.score(rows[70:], species[70:]))
    assert np.mean(accuracies) > 0.9


def test_a_wrong_total_is_an_outlier_although_the_search_ignores_that_column():
    counts = np.round(4 * groups(3000, 3, 3, separation=6)[0])
    rows = np.column_stack([counts, counts.sum(1)])
    detector = MixtureOutlierDetector(random_state=0).fit(rows[:2000])
    assert np.mean(detector.predict(rows[2000:] + np.array([0, 0, 0, 4])) == -1) > 0.9


@pytest.mark.parametrize("as_weights", [False, True])
@pytest.mark.parametrize("fewest, most", [(10, 10), (1, 20)])
def test_copies_of_rows_are_not_learnt_by_heart(fewest, most, as_weights):
    points, group = groups(5300, 6, 3, separation=4)
    seen, new = points[:300], points[300:]

    def errors(*data):
        false_alarms = MixtureOutlierDetector(random_state=0).fit(*data).predict(new) < 0
        return false_alarms.mean(), 1 - MixtureClassifier(random_state=0).fit(*data).score(new, group[300:] % 2)

    excess = []
    for rng in map(np.random.default_rng, range(6)):
        labels, copies = (group[:300] + (rng.random(300) < 0.15)) % 2, rng.integers(fewest, most + 1, 300)
        repeated = (seen, labels, copies) if as_weights else (seen.repeat(copies, 0), labels.repeat(copies))
        excess.append(np.subtract(errors(*repeated), errors(seen, labels)))
    assert (np.mean(excess, 0) < 0.03).all()


def test_categories_that_repeat_by_chance_are_all_observations():
    levels = np.random.default_rng(0).integers(4, size=(4000, 3))
    dummies, labels = np.eye(4)[levels].reshape(4000, -1), levels.sum(1) % 3 == 0
    model = MixtureClassifier(random_state=0).fit(dummies, labels)
    assert [mixture.n_samples_seen_ for mixture in model.mixtures_] == np.bincount(labels).tolist()
    assert model.score(dummies, labels) > 0.95


@pytest.mark.parametrize("n_features", [1, 4])
def test_a_factor_that_all_counts_share_changes_nothing(n_features):
    rng = np.random.default_rng(0)
    rows, counts = rng.normal(size=(200, n_features)), rng.integers(1, 4, 200)
    few, many = (MixtureOutlierDetector(random_state=0).fit(rows, sample_weight=counts * k).mixture_ for k in (1, 1000))
    assert (many.n_components, many.n_samples_seen_) == (1, few.n_samples_seen_)


def test_classes_are_predicted_a_block_of_rows_at_a_time(monkeypatch):
    model = MixtureClassifier(1).fit(X, Y)
    probabilities = model.predict_proba(X)
    monkeypatch.setattr("fastgmm.applications.classifier.POSTERIORS", 100)
    assert_array_equal(model.predict(X), model.classes_[probabilities.argmax(1)])
    assert_allclose(model.annotate(X)["probability"], probabilities.max(1))

"""Labels and weights that could be read in two ways are read rightly, or refused."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from fastgmm import BayesianGaussianMixture, GaussianMixture

each = pytest.mark.parametrize

GROUP = np.arange(600) % 3
X = np.random.default_rng(0).normal(size=(600, 2)) + 10 * GROUP[:, None]
FEW = np.where(np.arange(600) < 60, GROUP, -1)


@each("labels", [GROUP - 1, np.where(GROUP == 2, -1, GROUP), (GROUP - 1).astype(float), (GROUP - 1).astype(object)])
def test_minus_one_that_may_be_a_class_is_refused(labels):
    with pytest.raises(ValueError, match="-1 is ambiguous"):
        GaussianMixture(3).fit(X, labels=labels)
    assert_array_equal(GaussianMixture(3).fit(X, labels=labels.astype(str)).predict_classes(X), labels.astype(str))


def test_minus_one_cannot_be_both_a_class_and_unknown():
    model = GaussianMixture.from_labels(X, FEW)
    with pytest.raises(ValueError, match="-1 is ambiguous"):
        model.fit(X, labels=FEW)


@each("labels", [FEW, np.where(FEW == 2, -1, FEW)], ids=["all classes", "a spare component"])
def test_minus_one_for_most_rows_means_unknown(labels):
    assert_array_equal(GaussianMixture(3, random_state=0).fit(X, labels=labels).predict(X), GROUP)


@each("method", ["fit", "partial_fit"])
def test_spare_components_need_unlabelled_rows(method):
    with pytest.raises(ValueError, match="n_components=4"):
        getattr(GaussianMixture(4), method)(X, labels=GROUP)


@each("weights", [np.full(600, 1 / 600), np.linspace(0, 1e-2, 600)], ids=["sum to 1", "tiny"])
def test_weights_that_cannot_be_frequencies_are_refused_where_their_scale_matters(weights):
    model = GaussianMixture(3, random_state=0).fit(X, sample_weight=weights)
    for call in (model.bic, model.aic, model.icl, BayesianGaussianMixture(n_components=3).fit):
        with pytest.raises(ValueError, match="numbers of observations"):
            call(X, sample_weight=weights)
    assert_allclose(model.score(X, sample_weight=weights), model.score(X, sample_weight=1e4 * weights))


def test_fractional_frequencies_are_accepted():
    model = GaussianMixture(3, random_state=0).fit(X)
    assert_allclose(model.bic(np.r_[X, X], sample_weight=0.5), model.bic(X))


def test_only_sorted_batches_are_warned_of():
    model = GaussianMixture(3, random_state=0)
    with warnings.catch_warnings(action="error"):
        for batch in np.split(X, 10):
            model.partial_fit(batch)
    with pytest.warns(UserWarning, match="batch is unlike"):
        model.partial_fit(X[GROUP == 0])


def _groups_on_a_shared_factor(n_rows, n_groups, n_labelled, seed):
    """Return rows whose main axis says nothing of their group, each one's group, and two labels for some groups."""
    rng = np.random.default_rng(seed)
    group, labels = np.arange(n_rows) % n_groups, np.full(n_rows, -1)
    rows = rng.normal(size=(n_rows, 8)) + 4 * rng.normal(size=(n_groups, 8))[group] + 30 * rng.normal(size=(n_rows, 1))
    labels[:n_labelled] = labels[n_groups : n_groups + n_labelled] = range(n_labelled)
    return rows, group, labels


@each("seed", range(3))
@each(
    "model",
    [
        GaussianMixture(5),
        GaussianMixture(5, covariance_type="tied"),
        GaussianMixture(5, covariance_type="lowrank"),
        GaussianMixture(5, noise=True),
        GaussianMixture(5, missing="marginalize"),
    ],
    ids=repr,
)
def test_a_few_labels_name_the_groups_that_the_other_rows_show(model, seed):
    rows, group, labels = _groups_on_a_shared_factor(1500, 5, 5, seed)
    if model.missing == "marginalize":
        rows[::7, 3] = np.nan
    assert (model.set_params(random_state=seed).fit(rows, labels=labels).predict(rows) == group).mean() > 0.97


@each("as_source", [False, True])
def test_labels_that_the_sample_misses_still_name_their_groups(as_source):
    rows, _, labels = _groups_on_a_shared_factor(120_000, 6, 3, seed=0)
    model = GaussianMixture(6, random_state=0)
    if as_source:
        model.fit(lambda: ({"X": rows[i::4], "labels": labels[i::4]} for i in range(4)))
    else:
        model.fit(rows, labels=labels)
    found = model.predict(rows[:600]).reshape(100, 6)
    assert (found == found[0]).mean() > 0.99 and found[0, :3].tolist() == [0, 1, 2] and len(set(found[0])) == 6


def test_labels_are_not_traded_for_a_grouping_that_is_a_little_likelier():
    rng = np.random.default_rng(0)
    sides = rng.integers(2, size=(3000, 2))
    rows, labels = rng.normal(size=(3000, 2)) + sides * [7, 8], np.where(np.arange(3000) < 8, sides[:, 0], -1)
    assert (
        GaussianMixture(2, covariance_type="tied", random_state=0).fit(rows).predict(rows) == sides[:, 0]
    ).mean() == (pytest.approx(0.5, abs=0.05))
    model = GaussianMixture(2, covariance_type="tied", random_state=0).fit(rows, labels=labels)
    assert (model.predict(rows) == sides[:, 0]).mean() > 0.99


@each("seed", range(5))
@each("weight", [0, 30])
def test_the_weight_of_a_few_labelled_rows_does_not_cost_the_groups(weight, seed):
    rows, labels = (
        np.random.default_rng(seed).normal(size=(600, 4)) + 4 * GROUP[:, None],
        np.where(np.arange(600) < 9, GROUP, -1),
    )
    model = GaussianMixture(3, random_state=seed).fit(
        rows, sample_weight=np.where(labels < 0, 1, weight), labels=labels
    )
    assert model.weights_.min() > 0.25


@each("names", [np.arange(3), np.array(["a", "b", "c"])])
def test_a_tied_model_from_blocks_that_each_hold_other_classes(names):
    blocks = [{"X": X[k == GROUP], "labels": names[GROUP[k == GROUP]]} for k in (2, 0, 1)]
    model = GaussianMixture.from_labels(lambda: blocks, covariance_type="tied", reg_covar=0)
    assert_allclose(model.covariances_, np.mean([np.cov(X[k == GROUP].T, ddof=0) for k in range(3)], 0))
    assert_allclose(model.means_, [X[k == GROUP].mean(0) for k in range(3)])


@each("seed", range(4))
def test_the_heavy_rows_of_a_survey_get_no_components_of_their_own(seed):
    rng, group = np.random.default_rng(seed), GROUP[:300]
    rows, weights = (
        rng.normal(size=(300, 10)) + 5 * np.eye(10)[group],
        rng.lognormal(6.3, 0.9, 300).clip(100, 5000).round(),
    )
    found = GaussianMixture(3, random_state=seed).fit(rows, sample_weight=weights).predict(rows)
    assert adjusted_rand_score(group, found) > 0.9

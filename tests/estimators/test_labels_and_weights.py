"""Labels and weights that could be read in two ways are read rightly, or refused."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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

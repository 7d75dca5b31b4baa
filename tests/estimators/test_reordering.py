"""`reorder` moves everything that belongs to a component, and `match_components` finds the order."""

import numpy as np
import pytest
import sklearn.mixture
from cases import TYPES, groups
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture, match_components
from fastgmm.estimators.attributes import attributes
from fastgmm.models.queries import divergences

X, LABELS = groups(400, 3, 5)
ORDER = np.array([3, 0, 4, 2, 1])


def assert_reordered(model, order, tolerance=1e-10):
    other = model.reorder(order)
    assert_allclose(other.predict_proba(X), model.predict_proba(X)[:, order], atol=tolerance)
    assert_allclose(other.score_samples(X), model.score_samples(X), atol=tolerance)
    view = attributes(model)
    for name, value in view.public(view.shared + view.own).items():
        if name != "lower_bounds_" and not isinstance(value, tuple):
            by_component = np.shape(value)[:1] == (len(order),)
            assert_array_equal(getattr(other, name), value[order] if by_component else value, err_msg=name)
            assert not isinstance(value, np.ndarray) or not np.shares_memory(value, getattr(other, name))
    return other


@pytest.mark.parametrize("kind", [*TYPES, "EII", "VEI", "VEV"])
def test_every_attribute_moves(kind):
    model = GaussianMixture.from_labels(X, LABELS, covariance_type=kind)
    other = assert_reordered(model, ORDER)
    assert_reordered(model, ORDER)  # now that dense matrices have been read
    assert_array_equal(other.predict_classes(X), model.predict_classes(X))
    assert_array_equal(match_components(other, model), ORDER)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_a_bayesian_model_keeps_its_predictions(kind, prior):
    model = BayesianGaussianMixture.from_labels(X, LABELS, covariance_type=kind, weight_concentration_prior_type=prior)
    other = assert_reordered(model, ORDER)
    assert_allclose(other.to_sklearn().score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("concentration", [1e-6, 0.1, 100])
@pytest.mark.parametrize("n_copies", [1, 1e9])
def test_empty_sticks_can_move_to_the_front(concentration, n_copies, tmp_path):
    stats = fastgmm.cluster_stats(X, resp=np.eye(5)[LABELS % 2] * n_copies)
    model = BayesianGaussianMixture.from_stats(stats, weight_concentration_prior=concentration)
    other = assert_reordered(model, ORDER)
    assert_allclose(other._estimate_log_weights(), model._estimate_log_weights()[ORDER], rtol=1e-9)
    other.save(tmp_path / "model")


def test_a_spare_component_can_stand_among_the_classes(tmp_path):
    labels = np.array(["a", "b", None, None, None])[LABELS]
    model = GaussianMixture(5, random_state=0, warm_start=True).fit(X, labels=labels)
    model.reorder([4, 1, 3, 0, 2]).save(tmp_path / "model")
    other = fastgmm.load(tmp_path / "model")
    assert other.classes_.tolist() == [None, "b", None, "a"]
    assert_array_equal(other.predict_classes(X), model.predict_classes(X))
    assert_allclose(other.fit(X, labels=labels).means_[[3, 1]], model.fit(X, labels=labels).means_[:2], rtol=1e-6)


def test_starting_values_move_so_that_a_refit_keeps_the_order():
    start = GaussianMixture.from_labels(X, LABELS)
    given = {"weights_init": start.weights_, "means_init": start.means_.tolist(), "precisions_init": start.precisions_}
    model = GaussianMixture(5, tol=1e-3, **given).fit(X)
    assert_allclose(model.reorder(ORDER).fit(X).means_, model.means_[ORDER], rtol=1e-9)


def test_divergences_are_the_textbook_ones():
    first, second = (GaussianMixture.from_labels(X, LABELS, covariance_type=kind) for kind in ("full", "tied"))
    offset, A, B = first.means_[1] - second.means_[3], first.covariances_[1], second.covariances_
    traces = np.trace(np.linalg.solve(A, B) + np.linalg.solve(B, A))
    expected = (traces + offset @ (np.linalg.inv(A) + np.linalg.inv(B)) @ offset) / 2 - 3
    assert divergences(attributes(first).mixture(), attributes(second).mixture())[1, 3] == pytest.approx(expected)


def test_matching_ignores_units_and_covariance_types():
    noisy = np.column_stack([X * 1e-3, 1e6 * np.random.default_rng(0).normal(size=len(X))])
    first = GaussianMixture.from_labels(noisy[:200], LABELS[:200], covariance_type="diag")
    second = GaussianMixture.from_labels(noisy[200:], ORDER[LABELS[200:]])
    assert_array_equal(match_components(first, second.to_sklearn()), ORDER)


def scalars(means, variances=None, weights=None):
    K = len(means)
    return GaussianMixture.from_parameters(weights or [1 / K] * K, means, variances or [1] * K)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (scalars([0, 0.1], [1, 25]), scalars([0, 0.1], [25, 1]), [1, 0]),  # by shape
        (scalars([0, 0], weights=[0.9, 0.1]), scalars([0, 0], weights=[0.2, 0.8]), [1, 0]),
        (
            scalars([0, 10, 20]),
            scalars([10, 20, 30]),
            [2, 0, 1],
        ),  # a component with no counterpart must not break the other pairs
        (scalars([5, 0]), scalars([-9, 0, 9, 5]), [3, 1, 0, 2]),
        (scalars([0, 1e200], weights=[1, 0]), scalars([1e200, 0]), [1, 0]),
    ],
)
def test_hard_matches(first, second, expected):
    assert match_components(first, second).tolist() == expected


@pytest.mark.parametrize("order", [[0, 1], [0, 0, 1], [1, 2, 3], [0.0, 1.0, 2.0], [[0, 1, 2]], "weights", None])
def test_bad_orders(order):
    with pytest.raises(ValueError, match="each of the integers from 0 to 2 once"):
        scalars([0, 1, 2]).reorder(order)


def test_models_that_cannot_be_matched():
    model, renamed = GaussianMixture.from_labels(X, LABELS), GaussianMixture.from_labels(X, LABELS)
    model.feature_names_in_, renamed.feature_names_in_ = np.array([*"abc"]), np.array([*"acb"])
    for other in (renamed, model.marginal([0, 1])):
        with pytest.raises(ValueError, match="same columns"):
            match_components(model, other)
    with pytest.raises(ValueError, match="Swap the two"):
        match_components(scalars([0, 1]), scalars([0]))
    with pytest.raises(TypeError, match="got ndarray"):
        match_components(model, model.means_)
    with pytest.raises(NotFittedError):
        match_components(model, sklearn.mixture.GaussianMixture())

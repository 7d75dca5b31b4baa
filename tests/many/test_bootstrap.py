"""`bootstrap` agrees with the textbook's standard errors, where there are any."""

import numpy as np
import pytest
from cases import groups, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from fastgmm import BayesianGaussianMixture, GaussianMixture, bootstrap
from fastgmm.core.batches import stack, take_components
from fastgmm.core.covariance import Spherical
from fastgmm.core.mixture import Mixture
from fastgmm.many.refits import _order

X, LABELS = groups(240, 2, 2, separation=12)


def fitted(data=X, sample_weight=None, **params):
    return GaussianMixture(2, random_state=0, **params).fit(data, sample_weight=sample_weight)


@pytest.mark.parametrize(
    ("weights", "n"), [(None, 240), (np.full(240, 4), 960), (np.full(240, 0.01), 240)], ids=["none", "counts", "scaled"]
)
def test_separate_groups_have_the_textbook_errors(weights, n):
    model = fitted(sample_weight=weights)
    result = bootstrap(model, X, 400, random_state=0, sample_weight=weights)
    errors, variances = result.standard_errors, model.covariances_.diagonal(axis1=1, axis2=2)
    assert (result.n_resamples, result.n_failed) == (400, 0)
    assert_allclose(errors.weights, np.sqrt(0.25 / n), rtol=0.12)
    assert_allclose(errors.means, np.sqrt(variances / (n / 2)), rtol=0.12)
    fourth = np.array([((X[k == LABELS] - model.means_[k]) ** 4).mean(0) for k in range(2)])
    assert_allclose(
        errors.covariances.diagonal(axis1=1, axis2=2), np.sqrt((fourth - variances**2) / (n / 2)), rtol=0.15
    )
    low, high = result.interval(0.9).means
    assert_allclose([model.means_ - low, high - model.means_], [1.645 * errors.means] * 2, rtol=0.25)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical", "EEI", "VEV"])
def test_results_have_the_shapes_of_the_model(kind):
    model = fitted(covariance_type=kind)
    result = bootstrap(model, X, 5, random_state=0)
    for name in ("weights", "means", "covariances"):
        shape = getattr(model, f"{name}_").shape
        assert getattr(result.standard_errors, name).shape == shape
        assert getattr(result.interval(), name).shape == (2, *shape)
    assert f"{model.means_[1, 1]:#.4g}" in repr(result)


def test_a_loose_tolerance_does_not_shrink_the_errors():
    data = groups(200, 1, 2, separation=2.5)[0]
    model = fitted(data)
    tight = bootstrap(model, data, 30, random_state=0)
    loose = bootstrap(model.set_params(tol=0.1, max_iter=1), data, 30, random_state=0)
    assert_array_equal(loose.resamples.means, tight.resamples.means)


@pytest.mark.parametrize(("n_classes", "order"), [(0, [0, 1, 2]), (1, [1, 0, 2])])
def test_swapped_components_are_put_back_unless_they_are_classes(n_classes, order):
    reference = Mixture(np.full(3, 1 / 3), np.array([[0.0], [5], [9]]), Spherical(np.ones((3, 1))))
    batch = stack([reference.take([1, 2, 0]), reference])
    lined_up = take_components(batch, _order(batch, reference, n_classes))
    assert_array_equal(lined_up.means, [reference.means[order], reference.means])


def test_missing_values_labels_and_fixed_parameters():
    data, labels = with_gaps(X, 0.1), np.where(np.arange(240) < 20, 1 - LABELS, -1)
    model = GaussianMixture(2, missing="marginalize", weights_init=[0.5, 0.5], fixed="weights").fit(data, labels=labels)
    result = bootstrap(model, data, 20, random_state=0, labels=labels)
    assert not result.standard_errors.weights.any()
    assert_allclose(result.resamples.means.mean(0), model.means_, atol=0.1)
    with pytest.raises(ValueError, match="fitted with labels"):
        bootstrap(model, data)


def test_failed_resamples_are_reported():
    data = np.r_[X[LABELS == 0], X[LABELS == 1][:4]]
    with pytest.warns(UserWarning, match="rests on only"):
        result = bootstrap(fitted(data), data, 40, random_state=0)
    assert result.failures["a component collapsed onto a few rows."] > 10
    assert len(result.resamples.means) == 40 - result.n_failed and "resamples failed" in repr(result)


def test_a_seed_fixes_the_result_for_any_threads(capsys):
    pytest.importorskip("tqdm")
    data = groups(9000, 2, 2, separation=5)[0]
    one, two = (bootstrap(fitted(data), data, 6, 0, n_jobs=n_jobs, progress=True) for n_jobs in (1, 2))
    assert_array_equal(one.resamples.covariances, two.resamples.covariances)
    assert "6/6" in capsys.readouterr().err


def test_bad_input():
    for model, options, error, message in [
        (GaussianMixture(2), {}, NotFittedError, "not fitted"),
        (BayesianGaussianMixture(), {}, TypeError, "posterior"),
        (fitted(), {"n_resamples": 1}, ValueError, "n_resamples"),
        (fitted(), {"X": X[:, :1]}, ValueError, "expecting 2 features"),
        (fitted(), {"X": with_gaps(X, 0.1)}, ValueError, "marginalize"),
    ]:
        with pytest.raises(error, match=message):
            bootstrap(model, **{"X": X} | options)
    with pytest.raises(ValueError, match="between 0 and 1"):
        bootstrap(fitted(), X, 3).interval(95)


@pytest.mark.filterwarnings("error")
def test_errors_that_were_left_out_bring_a_warning():
    model = GaussianMixture(2, random_state=0).fit(X, error_covariance=0.3)
    bootstrap(model, X, 3, random_state=0, error_covariance=0.3)
    with pytest.warns(UserWarning, match="not a maximum for these rows"):
        bootstrap(model, X, 3, random_state=0)


@pytest.mark.parametrize(("kind", "K", "d"), [("full", 1, 1), ("full", 2, 2), ("spherical", 3, 2), ("tied", 2, 1)])
def test_a_mean_whose_scatter_is_unresolved_has_the_error_of_a_weighted_mean(kind, K, d):
    rng, labels = np.random.default_rng(1), np.arange(150 * K) % K
    bars = rng.uniform(0.5, 1.5, (len(labels), d))
    data = rng.normal(9.0 * labels[:, None], 0.7 * bars)  # the error bars are generous, so no scatter is left
    model = GaussianMixture(K, covariance_type=kind, random_state=0).fit(data, error_covariance=bars**2)
    result = bootstrap(model, data, 100, random_state=0, error_covariance=bars**2)
    expected = [0.7 / np.sqrt((bars[labels == k] ** -2).sum(0)) for k in range(K)]
    assert_allclose(result.standard_errors.means, expected, rtol=0.3)
    low, high = result.interval().covariances
    assert not result.failures and (low <= model.covariances_).all() and (model.covariances_ <= high).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_resamples_of_counts_are_blurred_as_a_fit_is(seed):
    rng = np.random.default_rng(seed)
    data = np.log1p(rng.poisson(np.where(rng.random((600, 1)) < 0.5, 1, 12)))
    result = bootstrap(GaussianMixture(3, random_state=seed).fit(data), data, 39, random_state=seed)
    assert not result.failures and result.resamples.covariances[:, 0].min() > np.log(2) ** 2 / 12


def test_a_model_of_one_column_takes_a_vector():
    model = fitted(X[:, :1])
    assert_array_equal(*(bootstrap(model, rows, 3, random_state=0).resamples.means for rows in (X[:, 0], X[:, :1])))

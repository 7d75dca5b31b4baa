"""The same seed gives scikit-learn's model."""

import re
import warnings

import numpy as np
import pytest
import sklearn.mixture
from cases import SKLEARN_MODEL
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning

import fastgmm
from fastgmm.backends.host.kmeans import FEW_ROWS

each = pytest.mark.parametrize
each_type = each("kind", ["full", "tied", "diag", "spherical"])
each_model = each("prior", [None, "dirichlet_process", "dirichlet_distribution"])
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DATA = {
    "iris": datasets.load_iris().data,
    "wine": datasets.load_wine().data,
    "cancer": datasets.load_breast_cancer().data[:, :4],
    "one_column": datasets.load_breast_cancer().data[:, 3:4],
}
IRIS = DATA["iris"]


def pair(prior, **params):
    """Our estimator and scikit-learn's, unfitted."""
    name = "BayesianGaussianMixture" if prior else "GaussianMixture"
    params = {"n_components": 3, "random_state": 1} | SKLEARN_MODEL | params
    params |= {"weight_concentration_prior_type": prior} if prior else {}
    return getattr(fastgmm, name)(**params), getattr(sklearn.mixture, name)(**params)


def assert_close(actual, expected, name=""):
    expected = np.asarray(expected, float)
    assert_allclose(actual, expected, rtol=0, atol=1e-8 * np.abs(expected).max(), err_msg=name)


def assert_same_model(ours, theirs):
    for name, expected in vars(theirs).items():
        if name.startswith("lower_bound"):  # scikit-learn's tied Bayesian bound is an array of one number
            # From single rows, its first bound comes from weights that sum to K / n.
            first = int(name == "lower_bounds_" and ours.init_params in ("k-means++", "random_from_data"))
            assert_close(np.ravel(getattr(ours, name))[first:], np.ravel(expected)[first:], name)
        elif name.endswith("_"):
            assert np.shape(getattr(ours, name)) == np.shape(expected), name
            assert_close(getattr(ours, name), expected, name)


@each_model
@each("data", DATA)
@each(
    ("kind", "start"),
    [
        (kind, start)
        for kind in ("full", "tied", "diag", "spherical")
        for start in ("kmeans", "random", "k-means++", "random_from_data")
        if kind != "tied" or start in ("kmeans", "random")  # the other two have a test of their own
    ],
)
def test_attributes_and_answers(prior, data, kind, start):
    X = DATA[data]
    ours, theirs = pair(prior, covariance_type=kind, init_params=start, max_iter=30)
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))
    assert_same_model(ours, theirs)
    for name in ("predict", "predict_proba", "score_samples", "score", *(() if prior else ("bic", "aic"))):
        assert_close(getattr(ours, name)(X), getattr(theirs, name)(X), name)


@each_model
@each("start", ["k-means++", "random_from_data"])
def test_tied_starts_from_single_rows_choose_the_same_rows_but_end_higher(prior, start):
    """scikit-learn's first tied covariance is the uncentred moment of all the rows, which hides every group."""
    ours, theirs = (m.fit(IRIS) for m in pair(prior, covariance_type="tied", init_params=start, max_iter=0))
    assert_close(ours.means_, theirs.means_)
    ours, theirs = (m.fit(IRIS) for m in pair(prior, covariance_type="tied", init_params=start, max_iter=30))
    assert ours.score(IRIS) > theirs.score(IRIS)


@each_model
@each("start", ["kmeans", "random", "k-means++", "random_from_data"])
def test_restarts_use_the_random_stream_alike(prior, start):
    X, (ours, theirs) = DATA["cancer"], pair(prior, init_params=start, n_init=3, max_iter=5, n_components=4)
    for model in (ours, theirs):
        model.set_params(random_state=np.random.RandomState(5)).fit(X)
    assert_same_model(ours, theirs)
    assert_equal(ours.random_state.get_state(), theirs.random_state.get_state())


@each_model
@each_type
def test_warm_starts(prior, kind):
    ours, theirs = pair(prior, covariance_type=kind, warm_start=True, max_iter=3)
    for X in (IRIS, IRIS[::2], IRIS):
        assert_same_model(ours.fit(X), theirs.fit(X))


@each("spike", [0, 0.1, 1234.567])
def test_rare_values_beside_a_spike_are_not_taken_for_fill_values(spike):
    X = np.r_[np.full((5000, 1), spike), DATA["one_column"][:100] + 5000]
    assert_same_model(*(model.fit(X) for model in pair("dirichlet_process", max_iter=10)))


@each_type
def test_given_parameters(kind):
    precisions = pair(None, covariance_type=kind)[1].fit(IRIS[::3]).precisions_
    given = {"weights_init": [0.2, 0.3, 0.5], "means_init": IRIS[::50], "precisions_init": precisions}
    assert_same_model(*(m.fit(IRIS) for m in pair(None, covariance_type=kind, reg_covar=1e-3, **given)))


@each("prior", ["dirichlet_process", "dirichlet_distribution"])
@each_type
def test_given_priors(prior, kind):
    covariance = {"diag": np.arange(1.0, 5), "spherical": 2.0}.get(kind, np.eye(4) + 0.5)
    given = {"weight_concentration_prior": 0.01, "mean_precision_prior": 0.3, "mean_prior": [5, 3, 3, 1]}
    given |= {"degrees_of_freedom_prior": 7.5, "covariance_prior": covariance}
    assert_same_model(*(m.fit(IRIS) for m in pair(prior, covariance_type=kind, **given)))


@each_model
@each_type
def test_samples_and_private_densities(prior, kind):
    ours, theirs = (model.fit(IRIS) for model in pair(prior, covariance_type=kind))
    for name, argument in [("sample", 50), ("_estimate_log_prob_resp", IRIS), ("_e_step", IRIS)]:
        for actual, expected in zip(getattr(ours, name)(argument), getattr(theirs, name)(argument), strict=True):
            assert_close(actual, expected, name)
    assert_close(ours._estimate_log_prob(IRIS), theirs._estimate_log_prob(IRIS))
    assert_close(ours._estimate_weighted_log_prob(IRIS), theirs._estimate_weighted_log_prob(IRIS))
    assert_close(ours._estimate_log_weights(), theirs._estimate_log_weights())


@each_model
@each("verbose", [0, 1, 2])
@each("max_iter", [0, 4, 100])
def test_verbose_text(prior, verbose, max_iter, capsys):
    texts = []
    for model in pair(prior, verbose=verbose, verbose_interval=2, n_init=2, max_iter=max_iter):
        model.fit(IRIS)
        texts.append(re.sub(r"time lapse [\d.]+s", "time lapse", capsys.readouterr().out))
    assert texts[0] == texts[1]
    assert bool(texts[0]) == bool(verbose)


@each_model
def test_convergence_warning_and_the_filters_that_catch_it(prior):
    texts = []
    for model in pair(prior, max_iter=1):
        with pytest.warns(ConvergenceWarning) as caught:
            model.fit(IRIS)
        texts.append([str(warning.message) for warning in caught])
        with warnings.catch_warnings(action="error"):
            warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn")
            model.fit(IRIS)
    assert texts[0] == texts[1]


@each_model
def test_parameters_and_their_defaults(prior):
    ours, theirs = (type(model)().get_params() for model in pair(prior))
    assert {name for name, value in theirs.items() if ours[name] != value} == (
        {"reg_covar"} if prior else {"reg_covar", "tol", "max_iter", "init_params"}
    )


@each_model
@each_type
def test_float32_is_as_good(prior, kind):
    ours, theirs = pair(prior, covariance_type=kind)
    ours.fit(X := IRIS.astype(np.float32))
    assert {a.dtype for a in (ours.weights_, ours.means_, ours.covariances_, ours.score_samples(X))} == {X.dtype}
    assert ours.score(X) == pytest.approx(theirs.fit(IRIS).score(IRIS), abs=1e-3)


@each("n", [FEW_ROWS, FEW_ROWS + 1, 30_001])
def test_seeds_among_few_rows_and_many(n):
    X = np.random.default_rng(n).normal(size=(n, 3))
    ours, theirs = pair(None, n_components=12, init_params="k-means++", max_iter=0, n_init=2)
    assert_close(ours.fit(X).means_, theirs.fit(X).means_)


def test_a_seeded_fit_inside_another_leaves_its_stream_alone():
    def blocks():
        fastgmm.GaussianMixture(2, random_state=5).fit(IRIS)
        yield IRIS

    ours, theirs = pair(None, n_components=6, init_params="random_from_data", n_init=3)
    assert_close(ours.fit(blocks).means_, theirs.fit(IRIS).means_)

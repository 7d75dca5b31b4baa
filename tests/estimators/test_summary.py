"""What `summary` says is compared with the model's own methods."""

import numpy as np
import pandas as pd
import pytest
from cases import TYPES, groups, matrices
from numpy.testing import assert_allclose
from scipy.stats import norm

from fastgmm import BayesianGaussianMixture, GaussianMixture
from fastgmm.core.table import format_estimate

X, Y = groups(300, 3, 3)


@pytest.mark.parametrize("kind", [*TYPES, "VEI"])
def test_the_figures_are_the_models(kind):
    weights = 1 + np.arange(300) % 2
    model = GaussianMixture(3, covariance_type=kind, tol=1e-9, max_iter=999, random_state=0).fit(X, None, weights)
    measured, remembered = model.summary(X, weights), model.summary()
    for name in ("bic", "aic", "icl"):
        assert measured.fit[name] == pytest.approx(getattr(model, name)(X, weights), rel=1e-12)
        assert f"{measured.fit[name]:.2f}" in repr(measured)
    assert remembered.fit == pytest.approx({name: value for name, value in measured.fit.items() if name != "icl"})
    assert_allclose(measured.deviations**2, matrices(model).diagonal(axis1=1, axis2=2))
    assert f"yes, after {model.n_iter_} pass" in repr(remembered)


def test_separation_has_a_closed_form_for_two_equal_components():
    summary = GaussianMixture.from_parameters([0.5, 0.5], [0, 2], [1, 1]).summary()
    assert_allclose(summary.confusion, norm.cdf([[1, -1], [-1, 1]]), atol=4 * np.sqrt(0.14 / 20_000))
    assert summary.fit == {"n_parameters": 5} and "not fitted by EM" in repr(summary)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_bound_that_is_no_likelihood_gives_no_criteria():
    online = GaussianMixture(3, random_state=0).partial_fit(X[:150]).partial_fit(X[150:])
    hard = GaussianMixture(3, assignment="hard", random_state=0).fit(X)
    bayesian = BayesianGaussianMixture(n_components=3, max_iter=2, random_state=0).fit(X)
    for model in (online, hard, bayesian):
        assert not {"log_likelihood", "bic"} & model.summary().fit.keys()
        assert model.summary(X).fit["log_likelihood"] == pytest.approx(300 * model.score(X))
    assert "no, after 2 passes" in repr(bayesian.summary())


def test_names_stay_text():
    frame = pd.DataFrame(X, columns=["<b>", "two\nlines", "$x$"])
    summary = GaussianMixture.from_labels(frame, np.array(["<script>", "b", "c"])[Y]).summary()
    assert "<script>" in repr(summary) and r"two\nlines" in repr(summary)
    assert "&lt;script&gt;" in summary._repr_html_() and "<b>" not in summary._repr_html_()


def test_a_large_model_shows_its_heaviest_components_in_short_lines():
    weights, means = np.arange(1, 61) / 1830, np.random.default_rng(0).normal(size=(60, 50))
    summary = GaussianMixture.from_parameters(weights, means, np.ones(60), covariance_type="spherical").summary()
    assert summary.components.tolist() == list(range(20, 60)) and "first 24 of 50 columns" in repr(summary)
    assert max(map(len, repr(summary).splitlines())) <= 110


def test_a_mean_has_the_digits_that_its_spread_calls_for():
    assert format_estimate(48.8566142, 0.00123) == "48.85661 (0.00123)"
    assert format_estimate(-0.2, 1234.5) == "0 (1234)"
    assert format_estimate(1.23456e-12, 2e-13) == "1.235e-12 (2.00e-13)"

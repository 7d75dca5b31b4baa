"""Shrinkage towards the pooled covariance, and the warning that recommends it."""

import pickle
import warnings

import numpy as np
import pytest
import sklearn.mixture
from cases import SKLEARN_FIT, assert_close, assert_same_model, groups, matrices
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture


def wishart_classes(n, d, k, spread, seed=0):
    """Return rows whose classes' covariances scatter about one as if each were measured on ``spread`` rows."""
    rng = np.random.default_rng(seed)
    labels, roots = np.arange(n) % k, rng.normal(size=(k, spread, d)) / np.sqrt(spread)
    mixing = np.eye(d) + rng.normal(size=(d, d)) / np.sqrt(4 * d)
    return (3 * labels[:, None] + np.einsum("ni,nij->nj", rng.normal(size=(n, spread)), roots[labels])) @ mixing, labels


def test_a_number_is_pseudo_rows_with_the_pooled_covariance():
    X, y = groups(100, 4, 3)
    stats = fastgmm.cluster_stats(X, y)
    want = (stats.scatter + 7 * stats.scatter.sum(0) / 100) / (stats.counts + 7)[:, None, None]
    got = {
        kind: GaussianMixture.from_labels(X, y, covariance_type=kind, shrinkage=7, reg_covar=0)
        for kind in ("full", "diag", "spherical")
    }
    assert_close(got["full"].covariances_, want, 1e-13)
    assert_close(got["diag"].covariances_, want.diagonal(axis1=1, axis2=2), 1e-13)
    assert_close(got["spherical"].covariances_, want.diagonal(axis1=1, axis2=2).mean(1), 1e-13)
    assert got["full"].shrinkage_ == 7


@pytest.mark.parametrize("kind", ["full", "tied", "VEV", "EVE"])
def test_endless_shrinkage_gives_the_tied_model(kind):
    X, y = groups(100, 3, 3)
    shrunk = GaussianMixture.from_labels(X, y, covariance_type=kind, shrinkage=1e12, reg_covar=1e-6)
    tied = GaussianMixture.from_labels(X, y, covariance_type="tied", reg_covar=1e-6)
    assert_close(matrices(shrunk), matrices(tied), 1e-8)


def test_the_default_fit_ends_at_a_fixed_point():
    X, _ = groups(300, 3, 3, separation=1.2)
    model = GaussianMixture(3, shrinkage=20, random_state=0).fit(X)
    again = GaussianMixture.from_stats(fastgmm.cluster_stats(X, resp=model.predict_proba(X)), shrinkage=20)
    assert model.converged_
    assert_same_model(again, model, 3e-3)


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("spread", [30, 300])
def test_auto_is_about_as_good_as_the_best_number(kind, spread):
    X, y = wishart_classes(3000, 20, 6, spread)

    def held_out(shrinkage):
        return GaussianMixture.from_labels(X[:150], y[:150], covariance_type=kind, shrinkage=shrinkage).score(X[150:])

    scores = [held_out(rows) for rows in np.geomspace(0.3, 3000, 17)]
    assert held_out("auto") > max(scores) - 0.1 * (max(scores) - min(scores))


def test_auto_leaves_clusters_of_very_different_sizes_alone():
    X, y = groups(600, 2, 2)
    X[y == 0] *= 1e-2
    assert GaussianMixture.from_labels(X, y, shrinkage="auto").shrinkage_ == 0


def test_a_warm_start_keeps_a_choice_of_none_but_chooses_if_there_was_no_choice():
    y = np.arange(600) % 2
    X = np.random.default_rng(0).normal(size=(600, 4)) * np.where(y, 1, 1e-2)[:, None]  # the means tell nothing apart
    chosen = GaussianMixture.from_labels(X, y, shrinkage="auto")
    score = chosen.score(X)
    assert chosen.fit(X).shrinkage_ == 0 and chosen.score(X) == pytest.approx(score, abs=0.01)
    assert GaussianMixture.from_labels(X, y).set_params(shrinkage="auto").fit(X).shrinkage_ > 0
    given = GaussianMixture.from_parameters(chosen.weights_, chosen.means_, chosen.covariances_, shrinkage="auto")
    assert given.shrinkage_ == 0 and given.fit(X).shrinkage_ > 0


@pytest.mark.parametrize("params", [{"shrinkage": 10}, {"reg_covar": 0.1}], ids=["shrinkage", "a large ridge"])
def test_acceleration_serves_where_em_gives_up_likelihood(params):
    tables = np.random.default_rng(0).gamma(4, 0.5, (30, 150, 3))
    models = [GaussianMixture(3, random_state=0, **params).fit(X) for X in tables]
    assert np.mean([model.n_iter_ for model in models]) < 25
    for model, X in zip(models, tables, strict=True):
        reached = model.score(X)
        with pytest.warns(ConvergenceWarning):
            model.set_params(warm_start=True, tol=0, max_iter=50).fit(X)
        assert model.score(X) == pytest.approx(reached, abs=1e-3)


def test_acceleration_does_not_run_away_while_components_collapse():
    """Many of the digits' pixels are nearly always 0. Long moves that are judged by gradients end singular here."""
    X = load_digits().data
    for seed in (0, 2, 4):
        model = GaussianMixture(3, covariance_type="lowrank", rank=2, shrinkage="auto", random_state=seed).fit(X)
        assert model.converged_ and model.scales_.max() < 100


def test_auto_ignores_units_and_constant_columns():
    X, y = wishart_classes(150, 10, 3, 40)
    changed = np.column_stack([X * np.geomspace(1, 1e6, 10), np.ones(150)])
    first, second = (GaussianMixture.from_labels(rows, y, shrinkage="auto").shrinkage_ for rows in (X, changed))
    assert first == second > 1


def test_on_wide_data_it_beats_one_gaussian_where_the_plain_fit_warns(tmp_path):
    X, _ = wishart_classes(1200, 32, 4, 100)
    train, test = X[:200], X[200:]
    with pytest.warns(UserWarning, match='too few rows for its 2,243 parameters.*shrinkage="auto".*"lowrank"'):
        plain = GaussianMixture(4, random_state=0, **SKLEARN_FIT).fit(train)
    with warnings.catch_warnings(action="error"):
        model, one = GaussianMixture(4, shrinkage="auto", random_state=0).fit(train), GaussianMixture(1).fit(train)
    assert model.score(test) > one.score(test) > plain.score(test)
    model.save(tmp_path / "model.gmm")
    for copy in (fastgmm.load(tmp_path / "model.gmm"), pickle.loads(pickle.dumps(model))):
        assert copy.set_params(warm_start=True).fit(test).shrinkage_ == model.shrinkage_


@pytest.mark.parametrize("covariance_type", ["tied", "lowrank"])
def test_too_few_rows_for_a_shared_matrix_warn_even_with_shrinkage(covariance_type):
    X, _ = wishart_classes(66, 32, 2, 100)
    model = GaussianMixture(2, covariance_type=covariance_type, shrinkage=5, random_state=0)
    with pytest.warns(UserWarning, match="matrix that its components share.*30, where 32 columns need 66"):
        model.fit(X[:30])
    with warnings.catch_warnings(action="error"):
        model.fit(X)


def test_other_fits_do_not_warn():
    X, _ = wishart_classes(200, 32, 4, 100)
    with warnings.catch_warnings(action="error"):
        GaussianMixture(4, random_state=0, **SKLEARN_FIT).fit(X[:20, :10])
        GaussianMixture(4, covariance_type="diag", random_state=0, **SKLEARN_FIT).fit(X)
        GaussianMixture(4, random_state=0, **SKLEARN_FIT).fit(X, sample_weight=np.full(200, 10))
        BayesianGaussianMixture(n_components=4, random_state=0).fit(X)
        fastgmm.patch()
        try:
            sklearn.mixture.GaussianMixture(4, random_state=0).fit(X)
        finally:
            fastgmm.unpatch()


def test_bad_requests_are_refused():
    X, _ = groups(100, 2, 2)
    with pytest.raises(ValueError, match="'shrinkage' parameter"):
        GaussianMixture(2, shrinkage=-1).fit(X)
    with pytest.raises(ValueError, match="shrinkage reads sample_weight as numbers of observations"):
        GaussianMixture(2, shrinkage=1).fit(X, sample_weight=np.full(100, 0.01))
    with pytest.raises(ValueError, match="shrinkage cannot be combined with partial_fit"):
        GaussianMixture(2, shrinkage=1).partial_fit(X)

"""The noise component: its likelihood, the search among clutter, and every use of a model that has it."""

import pickle
from functools import cache

import dask.array as da
import numpy as np
import pytest
from cases import SKLEARN_FIT, assert_close, assert_same_model, with_gaps
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, multivariate_normal, uniform
from sklearn.exceptions import ConvergenceWarning

import fastgmm
from fastgmm import GaussianMixture, plot
from fastgmm.models.covariance_models import NAMES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CENTRES = np.array([[2.0, 7, 3, 5, 5, 2], [5, 3, 6, 2, 7, 7], [8, 6, 4, 7, 3, 4]])


def clutter(n=900, d=2, share=0.6, seed=0, deviation=0.3):
    """Return three groups in a box of side 10, and labels that are -1 for the ``share`` of rows that are noise."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(n) < share, -1, rng.integers(3, size=n))
    return np.where(y[:, None] < 0, rng.uniform(0, 10, (n, d)), CENTRES[y, :d] + rng.normal(0, deviation, (n, d))), y


X, Y = clutter()


@cache
def fitted():
    return GaussianMixture(3, noise=True, random_state=0, missing="marginalize").fit(X)


def joint(model, rows):
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    noise = np.full(len(rows), model.noise_weight_ * model.noise_density_)
    return np.column_stack([*(w * multivariate_normal(m, c).pdf(rows) for w, m, c in parts), noise])


def test_answers_follow_the_formula():
    model, rows = fitted(), np.vstack([X, [[1e6, -1e6]]])
    want = joint(model, rows)
    assert model.noise_density_ == pytest.approx(1 / np.ptp(X, axis=0).prod())
    assert model.weights_.sum() + model.noise_weight_ == pytest.approx(1)
    assert_allclose(model.score_samples(rows), np.log(want.sum(1)))
    assert_allclose(resp := model.predict_proba(rows), want / want.sum(1, keepdims=True), atol=1e-12)
    assert_array_equal(model.predict(rows), np.array([0, 1, 2, -1])[want.argmax(1)])
    assert resp[:-1, -1].mean() == pytest.approx(model.noise_weight_, abs=1e-3)
    components, chances = model.predict_top(rows, 4)
    assert_array_equal(components[:, 0], model.predict(rows))
    assert_allclose(chances, np.take_along_axis(resp, components, 1), atol=1e-12)
    assert_allclose(model._estimate_log_prob(X) + model._estimate_log_weights(), model._estimate_weighted_log_prob(X))
    assert model.bic(X) == pytest.approx((17 + 2) * np.log(len(X)) - 2 * np.log(want[:-1].sum(1)).sum())


@pytest.mark.parametrize("seed", range(4))
def test_the_default_fit_finds_groups_among_nine_times_as_much_noise(seed):
    rows = clutter(1500, 2 + seed % 2, 0.9, seed, deviation=0.15)[0]
    model = GaussianMixture(3, noise=True, random_state=seed).fit(rows * 10.0 ** np.arange(rows.shape[1]))
    assert_allclose(model.means_[:, :2] / [1, 10], CENTRES[:, :2], atol=0.15)
    assert model.noise_weight_ == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("case", range(len(NAMES)))
def test_kernels_equal_the_reference_with_other_features_and_sources(case):
    rng, (rows, y) = np.random.default_rng(case), clutter(1300 if case % 3 else 301, (1, 3, 6)[case % 3], seed=case)
    rows = rows.astype("float32" if case % 4 == 3 else "float64")
    params = {"covariance_type": NAMES[case], "noise": True, "tol": 0, "max_iter": 4, "accelerate": case % 5 == 0}
    params |= {"means_init": CENTRES[:, : rows.shape[1]], "assignment": "hard" if case % 4 == 1 else "soft"}
    if case % 2 == 0:
        rows, params["missing"] = with_gaps(rows, 0.03), "marginalize"
        rows[:1250, 0] = np.nan if case % 6 == 2 else rows[:1250, 0]
    columns = {"sample_weight": rng.random(len(y)), "labels": np.where(rng.random(len(y)) < 0.1, y, -1)}
    source = [rows, lambda: iter(np.array_split(rows, 3)), da.from_array(rows, chunks=(500, -1))][case // 5]
    model = GaussianMixture(3, **params).fit(source, **columns)
    reference = GaussianMixture(3, backend="numpy", **params).fit(rows, **columns)
    tolerance = 1e-8 if rows.dtype == "float64" else 2e-4
    assert_same_model(model, reference, tolerance)
    assert_close(model.noise_weight_, reference.noise_weight_, tolerance)
    assert_close(np.asarray(model.predict_proba(source)), reference.predict_proba(rows), 10 * tolerance)
    assert np.diff(model.lower_bounds_).min() > -1e-5


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("missing", ["error", "marginalize"])
def test_infinity_is_not_taken_for_noise(backend, missing):
    model = pickle.loads(pickle.dumps(fitted())).set_params(backend=backend, missing=missing)
    rows = np.array(
        [[1, np.nan if missing == "marginalize" else 1], [np.inf, np.nan if missing == "marginalize" else 1]]
    )
    for method in (model.predict, model.score, model.score_samples, model.fit):
        with pytest.raises(ValueError, match="infinity"):
            method(np.vstack([X, rows]))


def test_a_given_density_is_used_and_not_counted():
    model = GaussianMixture(3, noise=0.008, means_init=CENTRES[:, :2]).fit(X)
    assert model.noise_density_ == pytest.approx(0.008)
    assert model._n_parameters() == 17 + 1
    assert model.partial_fit(X[:300] * 1.01).noise_density_ == pytest.approx(0.008)


@pytest.mark.parametrize("noise", [True, 0.01])
def test_a_gross_outlier_does_not_stretch_the_box(noise):
    model = GaussianMixture(3, noise=noise, random_state=0).fit(np.vstack([X, [1e4, -1e4]]))
    assert_allclose(model.noise_bounds_, [[0, 0], [10, 10]], atol=0.1)
    assert_allclose(model.means_, CENTRES[:, :2], atol=0.1)


def test_clean_data_leave_the_noise_almost_nothing():
    rows = X[Y >= 0]
    plain, model = (GaussianMixture(3, noise=noise, random_state=0).fit(rows) for noise in (False, True))
    assert model.noise_weight_ < 0.01
    assert_allclose(model.means_, plain.means_, atol=0.01)


def test_the_search_takes_labels_missing_values_and_weights():
    labels = np.where((np.arange(len(Y)) < 60) & (Y == 2), "third", None)
    model = GaussianMixture(3, noise=True, missing="marginalize", random_state=0)
    model.fit(with_gaps(X, 0.1), sample_weight=1 + np.arange(len(Y)) % 3, labels=labels)
    assert_allclose(model.means_, CENTRES[[2, 0, 1], :2], atol=0.15)
    assert model.predict_classes([[8, 6], [0, 0], [2, 7]]).tolist() == ["third", None, None]


def test_starting_and_fixed_weights_leave_the_rest_to_the_noise():
    params = {"noise": True, "means_init": CENTRES[:, :2], "weights_init": [0.1, 0.2, 0.2]}
    assert GaussianMixture(3, fixed="weights", **params).fit(X).noise_weight_ == 0.5
    held = GaussianMixture(3, fixed={"weights": [0]}, **params).fit(X)
    assert held.weights_[0] == 0.1
    assert held.noise_weight_ == pytest.approx(0.62, abs=0.04)
    with pytest.raises(ValueError, match="must leave it a share"):
        GaussianMixture(3, **params | {"weights_init": [0.2, 0.3, 0.5]}).fit(X)


def test_warm_starts_and_batches_follow_the_parameter():
    model = GaussianMixture.from_labels(X[Y >= 0], Y[Y >= 0]).set_params(noise=True)
    for batch in np.array_split(clutter(40_000, seed=1)[0], 20):
        model.partial_fit(batch)
    assert model.noise_weight_ == pytest.approx(0.6, abs=0.04)
    assert_allclose(model.noise_bounds_, [[0, 0], [10, 10]], atol=0.02)
    assert_same_model(model.fit(X), fitted(), 0.01)
    assert not hasattr(model.set_params(noise=False).fit(X), "noise_density_")
    assert model.weights_.sum() == pytest.approx(1)


def test_files_pickles_checkpoints_and_reordering_keep_it(tmp_path):
    fitted().save(tmp_path / "model")
    for copy in (fastgmm.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted()))):
        assert_array_equal(copy.predict_proba(X), fitted().predict_proba(X))
    assert_allclose(
        fitted().reorder([2, 0, 1]).predict_proba(X), fitted().predict_proba(X)[:, [2, 0, 1, 3]], atol=1e-12
    )
    params = {"noise": True, "random_state": 0, "tol": 1e-9}
    with pytest.warns(ConvergenceWarning):
        GaussianMixture(3, max_iter=2, **params).fit(X, checkpoint=tmp_path / "fit")
    resumed = GaussianMixture(3, **params).fit(X, checkpoint=tmp_path / "fit")
    assert resumed.noise_weight_ == GaussianMixture(3, **params).fit(X).noise_weight_


def test_draws_and_the_distribution_of_a_column_agree():
    model = fitted()
    rows, labels = model.sample(20_000, random_state=0)
    low, high = model.noise_bounds_[:, 1]
    assert np.mean(labels == -1) == pytest.approx(model.noise_weight_, abs=0.01)
    assert kstest(rows[labels == -1, 1], uniform(low, high - low).cdf).pvalue > 0.01
    assert kstest(rows[:, 1], lambda x: model.cdf(x, column=1)).pvalue > 0.01
    p = np.array([0, 1e-9, 0.01, 0.5, 0.97, 1])
    assert_allclose(model.cdf(model.quantile(p, column=1), column=1), p, rtol=1e-6)


def test_marginals_conditionals_and_imputation_agree():
    model, gaps = fitted(), np.column_stack([X[:5, 0], np.full(5, np.nan)])
    first, given = model.marginal([0]), model.condition([0], [2.3])
    assert_allclose(first.score_samples(X[:5, 0]), model.score_samples(gaps))
    assert_allclose(first.score_samples([2.3]) + given.score_samples([7.5]), model.score_samples([[2.3, 7.5]]))
    mean = given.weights_ @ given.means_[:, 0] + given.noise_weight_ * given.noise_bounds_.mean()
    assert model.impute([[2.3, np.nan]])[0, 1] == pytest.approx(mean)
    draws = model.impute(np.tile([2.3, np.nan], (4000, 1)), draw=True, random_state=0)[:, 1]
    assert kstest(draws, given.cdf).pvalue > 0.01


def test_statistics_and_adaptation_count_it():
    model, resp = fitted(), fitted().predict_proba(X)
    stats, by_group = model.statistics(X), model.statistics(X, groups=Y)
    assert_allclose([*stats.counts, stats.noise], resp.sum(0))
    assert by_group[-1].noise == pytest.approx(resp[Y == -1, -1].sum())
    assert "noise" in str(stats)
    with pytest.raises(ValueError, match="noise cannot be combined with from_stats"):
        GaussianMixture.from_stats(stats)
    assert model.adapt(X[Y == 0]).noise_weight_ == model.noise_weight_
    adapted = model.adapt(X[Y >= 0], relevance=1, update=("weights", "means", "covariances"))
    assert adapted.noise_weight_ < 0.2
    assert adapted.weights_.sum() + adapted.noise_weight_ == pytest.approx(1)


def test_select_and_many_fits_know_of_it():
    result = fastgmm.select(X, range(1, 5), ["EII", "VVV"], noise=True, random_state=0)
    best = result.best_estimator_
    assert (best.n_components, best.covariance_type) == (3, "EII")
    assert result.results_["bic"][result.best_index_] == pytest.approx(best.bic(X))
    resampled = fastgmm.bootstrap(fitted(), X, 20, random_state=0)
    assert "noise" in str(resampled)
    assert_allclose(resampled.standard_errors.means, 0.3 / np.sqrt(100), rtol=0.7)
    template, halves = GaussianMixture(3, noise=True, random_state=0, **SKLEARN_FIT), np.arange(len(X)) % 2
    assert fastgmm.fit_groups(template, X, halves)[1].noise_weight_ == template.fit(X[1::2]).noise_weight_


def test_the_summary_and_the_pictures_show_it():
    model, ax = fitted(), Figure().subplots()
    summary = model.summary(X)
    assert "3 components and noise" in str(summary) and f"{model.noise_weight_:.4f}" in str(summary)
    assert_allclose(summary.confusion[:, :3].diagonal() + summary.confusion[:, 3], 1)
    plot.ellipses(model, X, ax=ax)
    assert ax.get_legend().get_texts()[-1].get_text() == "noise component"
    x, density = plot.density(model, X, ax=Figure().subplots()).lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(1, abs=1e-3)
    for options in ({"resp": model.predict_proba(X)}, {"labels": Y}):
        plot.pairs(model, X, axes=Figure().subplots(2, 2), **options)


@pytest.mark.parametrize(
    ("noise", "rows", "message"),
    [(0.01, X * [1, 0], "column 1 has no usable range"), (-1.0, X, "'noise' parameter"), (1e300, X, "far too high")],
)
def test_bad_requests(noise, rows, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(2, noise=noise).fit(rows)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "VEI", "EVV"])
@pytest.mark.parametrize("options", [{}, {"reg_covar": 1e-3}, {"init_params": "kmeans"}])
@pytest.mark.parametrize("tilt", [0, 2])
def test_constant_columns_favour_neither_the_noise_nor_the_groups(covariance_type, options, tilt):
    rows = clutter(share=0.3)[0] @ [[1, tilt], [0, 1]]
    wider = np.column_stack([np.zeros(len(rows)), rows, np.full(len(rows), 1234.5)])
    plain, model = (
        GaussianMixture(3, covariance_type=covariance_type, noise=True, random_state=0, **options).fit(each)
        for each in (rows, wider)
    )
    assert abs(model.noise_weight_ - plain.noise_weight_) < 0.01
    assert ((model.predict(wider) < 0) == (plain.predict(rows) < 0)).mean() > 0.99


def test_spheres_with_noise_refuse_a_constant_column():
    with pytest.raises(ValueError, match="column 1 has no usable range"):
        GaussianMixture(2, covariance_type="spherical", noise=True).fit(X * [1, 0])


def test_a_share_of_the_rows_is_not_taken_for_a_density():
    X = np.random.default_rng(0).uniform(0, 100, (200, 2))
    with pytest.raises(ValueError, match="not the noise's weight"):
        GaussianMixture(2, noise=0.05).fit(X)


DISCRETE = {
    "a flag": lambda X, rng: np.column_stack([X, rng.random(len(X)) < 0.1]),
    "a rare flag": lambda X, rng: np.column_stack([X, rng.random(len(X)) < 0.02]),
    "dummies": lambda X, rng: np.column_stack([X, np.eye(3)[rng.integers(3, size=len(X))]]),
    "counts and their total": lambda X, rng: np.round(5 * X) @ [[1, 0, 1], [0, 1, 1]],
}


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("columns", DISCRETE)
def test_discrete_columns_do_not_decide_which_rows_are_noise(columns, kind, share):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(900, 2)) + np.array([[0, 0], [7, 0], [0, 8]])[np.arange(900) % 3]
    is_noise = rng.random(900) < share
    rows[is_noise] = rng.uniform(-12, 20, (is_noise.sum(), 2))
    rows = DISCRETE[columns](rows, rng)
    model = GaussianMixture(3, covariance_type=kind, noise=True, random_state=0).fit(rows)
    assert np.mean((model.predict(rows) == -1) == is_noise) > 0.93

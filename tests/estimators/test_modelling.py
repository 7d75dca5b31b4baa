"""Labels, hard assignment, fixed parameters, missing values, acceleration, and uses of a model."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from cases import TYPES, assert_close, assert_same_model, groups, matrices, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import chi2, multivariate_normal
from sklearn.cluster import KMeans

from fastgmm import BayesianGaussianMixture, GaussianMixture

X, Y = groups(900, 4, 3)
TIGHT = {"tol": 1e-12, "max_iter": 3000, "reg_covar": 0}
each_type = pytest.mark.parametrize("kind", [*TYPES, "VEV", "EVI"])


def test_hard_equal_spheres_are_kmeans():
    settings = {"covariance_type": "EII", "assignment": "hard", "fixed": ("weights",), "weights_init": [0.2] * 5}
    model = GaussianMixture(5, means_init=X[:5], **settings, **TIGHT).fit(X)
    kmeans = KMeans(5, init=X[:5], n_init=1, tol=0).fit(X)
    assert_array_equal(model.predict(X), kmeans.labels_)
    assert_close(model.means_, kmeans.cluster_centers_, 1e-12)
    assert_allclose(model.covariances_[0, 0, 0], kmeans.inertia_ / X.size)


@each_type
def test_hard_em_ends_at_the_estimate_of_its_own_labels(kind):
    model = GaussianMixture(3, covariance_type=kind, assignment="hard", random_state=0, **TIGHT).fit(X)
    assert_same_model(model, GaussianMixture.from_labels(X, model.predict(X), covariance_type=kind, reg_covar=0), 1e-8)


@each_type
def test_all_rows_labelled_is_from_labels(kind):
    model = GaussianMixture(3, covariance_type=kind).fit(X, labels=Y)
    assert_same_model(model, GaussianMixture.from_labels(X, Y, covariance_type=kind), 1e-8)


@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("unknown", [None, np.nan, -1])
def test_a_few_labels_name_the_components(estimator, unknown):
    names = np.array(["red", "blue", "green"])[Y]
    model = estimator(n_components=3).fit(X, labels=[*names[:12], *[unknown] * (len(X) - 12)])
    assert list(model.classes_) == ["blue", "green", "red"]
    assert (model.predict_classes(X) == names).mean() > 0.9
    assert not hasattr(model.fit(X), "classes_")


def test_spare_components_find_unlabelled_groups():
    data, labels = groups(900, 4, 3, separation=10)
    model = GaussianMixture(3, random_state=0).fit(
        data, labels=np.where((labels > 0) & (np.arange(900) < 30), labels, -1)
    )
    assert model.predict_classes(data).tolist() == [label or None for label in labels]


def test_labels_that_do_not_fit_the_model():
    with pytest.raises(ValueError, match="3 classes, but n_components is 2"):
        GaussianMixture(2).fit(X, labels=Y)
    with pytest.raises(ValueError, match=r"classes that the model does not: \[3\]"):
        GaussianMixture.from_labels(X, Y).fit(X, labels=Y + 1)
    with pytest.raises(ValueError, match="fitted without labels"):
        GaussianMixture().fit(X).predict_classes(X)


@each_type
@pytest.mark.parametrize("fixed", [("weights",), ("means",), ("covariances",), ("means", "covariances")])
def test_fixed_parameters_stay_and_the_rest_maximise(kind, fixed):
    start = GaussianMixture.from_labels(X[:100], Y[:100], covariance_type=kind, reg_covar=0)
    model = GaussianMixture.from_labels(X[:100], Y[:100], covariance_type=kind, fixed=fixed, **TIGHT).fit(X)
    for name in ("weights", "means", "covariances"):
        assert np.array_equal(getattr(model, f"{name}_"), getattr(start, f"{name}_")) == (name in fixed)
    assert model._n_parameters() < start._n_parameters()
    best = model.score(X)
    for factor in (0.999, 1.001):
        means, covariances = model.means_, model.covariances_
        means, covariances = (means * factor, covariances) if "means" not in fixed else (means, covariances * factor)
        nearby = GaussianMixture.from_parameters(model.weights_, means, covariances, covariance_type=kind)
        assert len(fixed) == 2 or nearby.score(X) < best


def test_fixed_must_name_parameters():
    with pytest.raises(ValueError, match="fixed may hold only"):
        GaussianMixture(fixed=("mean",)).fit(X)


def test_one_gaussian_with_gaps_in_one_column_has_a_closed_form():
    """Anderson (1957): regress the incomplete column on the complete ones, and use all rows for those."""
    data, seen = X.copy(), X[:, 0] < 3  # missing at random, but not completely
    data[~seen, 3] = np.nan
    model = GaussianMixture(missing="marginalize", **TIGHT).fit(data)
    design = np.c_[np.ones(len(X)), X[:, :3]]
    beta, (squares,), *_ = np.linalg.lstsq(design[seen], X[seen, 3])
    filled = np.c_[X[:, :3], design @ beta]
    assert_allclose(model.means_[0], filled.mean(0), rtol=1e-5)
    assert_allclose(
        model.covariances_[0], np.cov(filled.T, ddof=0) + np.diag([0, 0, 0, squares / seen.sum()]), rtol=1e-5
    )
    assert_allclose(model.impute(data), np.where(np.isnan(data), filled, data), rtol=1e-4)


@each_type
def test_scores_and_imputations_with_gaps(kind):
    model = GaussianMixture.from_labels(X, Y, covariance_type=kind, missing="marginalize")
    data = with_gaps(X[:40], 0.4)
    data[0] = np.nan
    scores, filled = model.score_samples(data), model.impute(data)
    assert scores[0] == pytest.approx(0, abs=1e-12)
    assert_allclose(filled[0], model.weights_ @ model.means_)
    for row, score, complete in zip(data, scores, filled, strict=True):
        o = ~np.isnan(row)
        if 0 < o.sum() < 4:
            parts = list(zip(model.means_, matrices(model), strict=True))
            joint = np.log(model.weights_) + [multivariate_normal(m[o], c[o][:, o]).logpdf(row[o]) for m, c in parts]
            expected = [m + c[:, o] @ np.linalg.solve(c[o][:, o], row[o] - m[o]) for m, c in parts]
            assert_allclose(score, logsumexp(joint))
            assert_allclose(complete, np.exp(joint - score) @ expected)
            assert_array_equal(complete[o], row[o])


@pytest.mark.parametrize("share", [0.05, 0.4])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_gaps_in_any_units_and_beside_a_total_column(share, scale):
    data, labels = groups(600, 4, 3, separation=20)
    data = with_gaps(np.c_[data, data.sum(1)] * scale, share)
    model = GaussianMixture(3, missing="marginalize", random_state=0).fit(data)
    informed = ~np.isnan(data).all(1)
    assert len(set(zip(model.predict(data[informed]), labels[informed], strict=True))) == 3


def test_gaps_in_other_forms():
    data = with_gaps(X, 0.1)
    expected = GaussianMixture(3, missing="marginalize", random_state=0).fit(data)
    for form in (np.ma.masked_equal(np.nan_to_num(data, nan=-99), -99), pd.DataFrame(data).astype("Float64")):
        assert_same_model(GaussianMixture(3, missing="marginalize", random_state=0).fit(form), expected, 1e-12)


def test_gaps_that_are_refused():
    data = with_gaps(X, 0.1)
    with pytest.raises(ValueError, match='missing="marginalize"'):
        GaussianMixture().fit(data)
    with pytest.raises(ValueError, match="Column 4 has no observed value"):
        GaussianMixture(missing="marginalize").fit(np.c_[data, np.full(len(X), np.nan)])
    with pytest.raises(ValueError, match="Column 'void' has no observed value"):
        GaussianMixture(missing="marginalize").fit(pd.DataFrame(data, columns=list("abcd")).assign(void=np.nan))
    with pytest.raises(ValueError, match="infinity"):
        GaussianMixture(missing="marginalize").fit(np.r_[data, [[np.nan, np.inf, 0, 0]]])
    with pytest.raises(ValueError, match="from_labels and cluster_stats cannot take missing"):
        GaussianMixture.from_labels(data, Y, missing="marginalize")


@each_type
def test_marginal_times_conditional_is_the_joint(kind):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = GaussianMixture.from_labels(frame, Y, covariance_type=kind)
    marginal = model.marginal(["d", "a"])
    conditional = model.condition([3, 0], X[7, [3, 0]])
    assert list(conditional.feature_names_in_) == ["b", "c"]
    row = frame.iloc[7:8]
    assert_allclose(marginal.score(row[["d", "a"]]) + conditional.score(row[["b", "c"]]), model.score(row))
    assert_allclose(
        conditional.weights_ @ conditional.means_, model.impute(row.assign(b=np.nan, c=np.nan)).iloc[0, 1:3]
    )


@pytest.mark.parametrize(
    ("columns", "message"), [([4], "no column 4"), (["a"], "no column 'a'"), ([0, 0], "none twice")]
)
def test_bad_columns(columns, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture().fit(X).marginal(columns)


def test_tail_probability_of_one_gaussian_is_chi_square():
    model = GaussianMixture(missing="marginalize").fit(X)
    data = np.r_[X[:50], np.c_[X[:50, :1], np.full((50, 3), np.nan)]]
    deviations, covariance = X[:50] - model.means_, model.covariances_[0]
    whole = chi2(4).sf((deviations @ np.linalg.inv(covariance) * deviations).sum(1))
    partial = chi2(1).sf(deviations[:, 0] ** 2 / covariance[0, 0])
    assert_allclose(model.tail_probability(data), np.r_[whole, partial], atol=4 * 0.5 / np.sqrt(100_000))
    assert model.tail_probability([[1e3] * 4, [np.nan] * 4], n_draws=99).tolist() == [0.01, 1]


@pytest.mark.parametrize("offset", [1e3, 1e7, 1e12])
def test_tail_probability_does_not_depend_on_the_origin(offset):
    near, far = (
        GaussianMixture.from_parameters([0.5, 0.5], np.eye(2) + shift, np.ones((2, 2)), covariance_type="diag")
        for shift in (0, offset)
    )
    rows = near.sample(200)[0]
    assert_allclose(far.tail_probability(rows + offset), near.tail_probability(rows), atol=3e-4)


@each_type
def test_tail_probability_is_uniform_on_the_models_own_draws(kind):
    model = GaussianMixture.from_labels(X, Y, covariance_type=kind, missing="marginalize", random_state=1)
    draws = model.sample(20_000)[0]
    draws[::2, 1:3] = np.nan
    tails = model.tail_probability(draws)
    assert_array_equal(tails[:9], model.tail_probability(draws[:9]))
    for half in (tails[::2], tails[1::2]):
        assert (half < 0.05).mean() == pytest.approx(0.05, abs=4 * np.sqrt(0.05 * 0.95 / 10_000))


@pytest.mark.parametrize("kind", [*TYPES, "VEV", "EVE"])
def test_acceleration_reaches_the_same_maximum_in_fewer_passes(kind):
    data, labels = groups(4000, 3, 3, separation=1.2)
    plain, fast = (
        GaussianMixture.from_labels(data, labels, covariance_type=kind, accelerate=flag, **TIGHT).fit(data)
        for flag in (False, True)
    )
    assert fast.converged_ and fast.n_iter_ < plain.n_iter_ / 2
    assert np.diff(fast.lower_bounds_).min() > -1e-13
    assert_same_model(fast, plain, 1e-3)


def test_acceleration_of_the_bayesian_model():
    data, _ = groups(4000, 3, 3, separation=1.2)
    plain, fast = (
        BayesianGaussianMixture(n_components=3, tol=1e-7, max_iter=3000, accelerate=flag, random_state=0).fit(data)
        for flag in (False, True)
    )
    assert fast.n_iter_ < plain.n_iter_ / 2
    assert_same_model(fast, plain, 1e-3)


def test_condition_reads_named_values_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = GaussianMixture(3, random_state=0).fit(frame)
    want = model.condition(["c", "a"], X[0, [2, 0]])
    for values in (frame.iloc[0][["a", "c"]], frame.iloc[0], frame.iloc[0].to_dict(), frame[:1]):
        assert_array_equal(model.condition(["c", "a"], values).means_, want.means_)
    with pytest.raises(ValueError, match=r"no entry for the columns \['c'\]"):
        model.condition(["c", "a"], {"a": 1, "b": 2})


def test_a_few_labels_classify_in_any_units():
    few = np.where(np.arange(len(X)) < 15, Y, -1)
    exact = {"tol": 1e-13, "max_iter": 1000, "random_state": 0}
    plain, scaled = (GaussianMixture(3, **exact).fit(data, labels=few) for data in (X, X * [1, 1e4, 1, 1]))
    assert_allclose(scaled.means_, plain.means_ * [1, 1e4, 1, 1], rtol=1e-5)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_labels_cannot_join_a_model_that_had_none(method):
    model = GaussianMixture(3, warm_start=True, random_state=0).fit(X)
    with pytest.raises(ValueError, match="fitted without them"):
        getattr(model, method)(X, labels=Y)
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize(("method", "options"), [("impute", {}), ("tail_probability", {"n_draws": 500})])
def test_gaps_are_answered_block_by_block(method, options):
    data = with_gaps(X, 0.1)
    model = GaussianMixture(3, missing="marginalize", random_state=0).fit(data)
    pieces = model.predict_blocks(lambda: np.split(data, 3), method, **options)
    assert_allclose(np.concatenate(list(pieces)), getattr(model, method)(data, **options))


def test_gaps_need_no_copy_of_the_data():
    data = with_gaps(np.random.default_rng(0).standard_normal((120_000, 64), np.float32), 0.03)
    model = GaussianMixture(2, covariance_type="diag", missing="marginalize", init_size=2000, tol=1e9, n_jobs=1)
    model.fit(data[:3000])
    tracemalloc.start()
    model.fit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * data.nbytes

"""Measurement errors: the likelihood, the deconvolution, and the ways in which errors can be given."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from cases import SKLEARN_FIT, TYPES, assert_close, assert_same_model, groups, matrices, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

import fastgmm
from fastgmm import GaussianMixture
from fastgmm.models.covariance_models import NAMES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

STEPS = {"tol": 0, "max_iter": 3, "init_params": "kmeans", "random_state": 0}


def catalogue(n=300, d=2, full=True, seed=0, size=1.0):
    """Return measured rows, their errors, their true values and their labels."""
    rng, (truth, labels) = np.random.default_rng(seed), groups(n, d, 3, separation=4, seed=seed)
    roots = size * rng.normal(size=(n, d, d)) * (d**-0.5 if full else np.eye(d))
    errors = roots @ roots.mT
    measured = truth + (roots @ rng.normal(size=(n, d, 1)))[:, :, 0]
    return measured, errors if full else errors.diagonal(0, 1, 2).copy(), truth, labels


X, ERRORS, _, Y = catalogue()
VARIANCES = ERRORS.diagonal(0, 1, 2).copy()


def test_scores_follow_the_formula():
    model = GaussianMixture(3, **STEPS).fit(X, error_covariance=ERRORS)
    parts, given = (
        list(zip(model.weights_, model.means_, model.covariances_, strict=True)),
        {"error_covariance": ERRORS[:30]},
    )
    joint = np.array([[w * multivariate_normal(m, c + ERRORS[i]).pdf(X[i]) for w, m, c in parts] for i in range(30)])
    total = np.log(joint.sum(1)).sum()
    assert_allclose(model.score_samples(X[:30], **given), np.log(joint.sum(1)))
    assert_allclose(model.predict_proba(X[:30], **given), joint / joint.sum(1, keepdims=True), atol=1e-12)
    assert_allclose(model.predict_top(X[:30], 1, **given)[1][:, 0], joint.max(1) / joint.sum(1))
    assert_array_equal(next(model.predict_blocks(X[:30], **given)), joint.argmax(1))
    assert model.score(X[:30], **given) == pytest.approx(total / 30)
    assert model.aic(X[:30], **given) == pytest.approx(2 * 17 - 2 * total)
    assert model.icl(X[:30], **given) == pytest.approx(17 * np.log(30) - 2 * np.log(joint.max(1)).sum())
    assert model.summary(X[:30], **given).fit["bic"] == pytest.approx(model.bic(X[:30], **given))
    labels = GaussianMixture(3, **STEPS).fit_predict(X, error_covariance=ERRORS)
    assert_array_equal(labels, model.predict(X, error_covariance=ERRORS))


def test_equal_errors_come_straight_off_the_covariance():
    error = np.array([[0.5, 0.2], [0.2, 0.3]])
    model = GaussianMixture(reg_covar=0, tol=1e-14, max_iter=999).fit(
        X, error_covariance=np.tile(error, (len(X), 1, 1))
    )
    assert_allclose(model.covariances_[0], np.cov(X.T, ddof=0) - error, atol=1e-5)


def test_the_default_fit_recovers_the_true_spread():
    measured, errors, truth, labels = catalogue(4000, 2, size=1.2)
    model, best = GaussianMixture(3, random_state=0), GaussianMixture.from_labels(truth, labels)
    assert_allclose(model.fit(measured, error_covariance=errors).covariances_, best.covariances_, atol=0.2)
    assert model.converged_
    assert np.abs(model.fit(measured).covariances_ - best.covariances_).max() > 1


def test_a_few_very_large_errors_do_not_mislead_the_search():
    rng, (truth, labels) = np.random.default_rng(0), groups(1500, 2, 4, separation=5)
    deviations = np.exp(2 * rng.normal(size=(len(truth), 1))) * np.ones(2)
    model = GaussianMixture(4, random_state=0).fit(rng.normal(truth, deviations), error_covariance=deviations**2)
    assert_allclose(model.means_, GaussianMixture.from_labels(truth, labels).means_, atol=0.3)


def test_the_automatic_ridge_does_not_pile_up_where_errors_explain_all_the_spread():
    rows = np.random.default_rng(0).normal(0, 0.95e-4, (2000, 1))
    assert GaussianMixture().fit(rows, error_covariance=1e-8).covariances_.item() < 0.005e-8


@pytest.mark.parametrize("unit", [1e-4, 1.0])
def test_a_warm_start_lowers_the_ridge_of_a_fit_without_errors_once(unit):
    rows = np.random.default_rng(0).normal(0, 0.95 * unit, (2000, 1))
    model = GaussianMixture(warm_start=True).fit(rows)
    assert model.fit(rows, error_covariance=unit**2).covariances_.item() < 0.005 * unit**2
    lowered = 2e-7**3 * unit**2  # the usual ridge of these rows, times the square of its share of the errors
    for _ in range(3):
        assert 0.5 < (model.partial_fit(rows, error_covariance=unit**2).reg_covar_ / lowered).item() < 2


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("shape", [(), (len(X), 2, 2)])
def test_zero_errors_give_the_ordinary_fit(kind, shape):
    model, ordinary = (GaussianMixture(3, covariance_type=kind, random_state=0) for _ in range(2))
    assert_same_model(model.fit(X, error_covariance=np.zeros(shape)), ordinary.fit(X), 1e-8)


def test_zero_errors_keep_thin_directions_and_large_offsets():
    rows = np.column_stack([X, X.sum(1) + 1e-4 * np.sin(np.arange(len(X)))]) + 1e6
    ordinary = GaussianMixture(3, reg_covar=0, **STEPS).fit(rows)
    model = GaussianMixture(3, reg_covar=0, **STEPS).fit(rows, error_covariance=0)
    assert_close(model.precisions_, ordinary.precisions_, 1e-5)


@pytest.mark.parametrize("case", range(len(NAMES)))
def test_kernels_equal_the_reference_with_other_features(case):
    rng, d = np.random.default_rng(case), (2, 7, 1, 7)[case % 4]
    rows, errors, _, labels = catalogue((205, 97, 389)[case % 3], d, full=case % 3 == 2, seed=case)
    params = STEPS | {"covariance_type": NAMES[case], "noise": case % 5 == 1, "accelerate": case % 5 == 0}
    params |= {"assignment": "hard" if case % 5 == 2 else "soft", "fixed": "means" if case % 7 == 4 else ()}
    if case % 4 in (1, 2):
        rows, params["missing"] = with_gaps(rows, 0.15), "marginalize"
        errors[np.isnan(rows)] = np.nan
    rows = rows.astype("float32" if case == 7 else "float64")
    columns = {"sample_weight": rng.random(len(rows)), "labels": np.where(rng.random(len(rows)) < 0.1, labels, -1)}
    model, reference = (
        GaussianMixture(3, backend=backend, **params).fit(rows, error_covariance=errors, **columns)
        for backend in ("numba", "numpy")
    )
    tolerance = 1e-5 if case == 7 else 1e-8
    assert_same_model(model, reference, tolerance)
    assert_close(*(m.score_samples(rows, error_covariance=errors) for m in (model, reference)), tolerance)
    assert np.diff(model.lower_bounds_).min() > -1e-5


def test_a_huge_error_is_a_missing_value():
    gaps, params = with_gaps(X, 0.1), STEPS | {"warm_start": True, "missing": "marginalize", "reg_covar": 1e-6}
    gaps, labels = gaps[kept := ~np.isnan(gaps).all(1)], Y[kept]
    missing, vague = (GaussianMixture.from_labels(X[kept], labels, **params) for _ in range(2))
    vague.fit(np.nan_to_num(gaps), error_covariance=np.isnan(gaps) * 1e14)
    assert_same_model(vague, missing.fit(gaps), 1e-9)


def test_the_search_takes_noise_missing_values_and_labels():
    rng, (rows, errors, _, labels) = np.random.default_rng(0), catalogue(600, 2, full=False, size=0.5)
    rows, errors = with_gaps(np.vstack([rows, rng.uniform(-15, 25, (600, 2))]), 0.05), np.vstack([errors, errors])
    errors[np.isnan(rows)] = np.nan
    model = GaussianMixture(3, noise=True, missing="marginalize", random_state=0)
    model.fit(rows, labels=[0 if i < 30 and labels[i] == 0 else None for i in range(1200)], error_covariance=errors)
    assert_allclose(model.means_, [[0, 0], [4, 4], [8, 8]], atol=1.5)
    assert model.noise_weight_ == pytest.approx(0.5, abs=0.05)


FRAME = pd.DataFrame(np.hstack([X, VARIANCES]), columns=["x", "y", "vx", "vy"])
SOURCES = {
    "matrices": (X, VARIANCES[:, :, None] * np.eye(2)),
    "strided": (np.asfortranarray(X), np.asfortranarray(VARIANCES)),
    "lists": (X.tolist(), VARIANCES.tolist()),
    "frame in another order": (FRAME[["x", "y"]], pd.DataFrame(VARIANCES[:, ::-1], columns=["y", "x"])),
    "pandas": (FRAME, ["vx", "vy"]),
    "polars": (pl.from_pandas(FRAME).lazy(), ["vx", "vy"]),
    "arrow": (pyarrow.dataset.dataset(pa.table(FRAME)), ["vx", "vy"]),
    "function": (lambda: iter(np.array_split(X, 4)), VARIANCES),
    "blocks": (
        lambda: ({"X": X[i : i + 70], "error_covariance": VARIANCES[i : i + 70]} for i in range(0, 300, 70)),
        None,
    ),
    "dask array": (da.from_array(X, chunks=(110, 2)), da.from_array(VARIANCES, chunks=(70, 1))),
    "dask frame": (dd.from_pandas(FRAME, npartitions=2), ["vx", "vy"]),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_the_same_model_and_answers(name):
    (source, errors), want = SOURCES[name], GaussianMixture(3, **STEPS).fit(X, error_covariance=VARIANCES)
    model = GaussianMixture(3, **STEPS).fit(source, error_covariance=errors)
    assert_same_model(model, want, 1e-10)
    scores = np.asarray(model.score_samples(source, error_covariance=errors))
    assert_close(scores, want.score_samples(X, error_covariance=VARIANCES), 1e-10)


def test_one_column_takes_a_vector_and_rows_without_weight_need_no_errors():
    weights, errors = np.r_[0, np.ones(len(X) - 1)], np.r_[np.nan, VARIANCES[1:, 0]]
    model = GaussianMixture(3, **STEPS).fit(X[:, :1], sample_weight=weights, error_covariance=errors)
    assert_same_model(model, GaussianMixture(3, **STEPS).fit(X[1:, :1], error_covariance=VARIANCES[1:, :1]), 1e-10)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 2], [2, 1]], "not positive semidefinite"),
        ([[0, 1e-9], [1e-9, 1]], "not positive semidefinite"),
        ([[-1e-12, 0], [0, 1]], "negative variance"),
        ([[1, 0.5], [0, 1]], "not symmetric"),
        ([[1, 0], [0, np.nan]], "NaN or infinity"),
    ],
)
@pytest.mark.parametrize("source", [X, lambda: iter(np.array_split(X, 4)), da.from_array(X, chunks=(100, 2))])
def test_a_bad_matrix_is_named_by_its_row(matrix, message, source):
    errors, model = ERRORS.copy(), GaussianMixture.from_labels(X, Y)
    errors[257] = matrix
    for method in (model.fit, model.partial_fit, model.score, model.predict):
        with pytest.raises(ValueError, match=f"row 257 .*{message}"):
            np.asarray(method(source, error_covariance=errors))


def test_singular_errors_are_allowed_but_nan_in_x_and_other_shapes_are_not():
    singular = (X[:, :, None] * X[:, None, :] / 100).astype(np.float32)
    model = GaussianMixture(3, **STEPS).fit(X, error_covariance=singular)
    for bad, message in ((np.nan, "contains NaN"), (np.inf, "contains infinity")):
        with pytest.raises(ValueError, match=message):
            model.predict(np.vstack([X[1:], [bad, 0]]), error_covariance=singular)
    with pytest.raises(ValueError, match=r"should be \(300, 2\) or \(300, 2, 2\)"):
        model.fit(X, error_covariance=np.eye(2))


def test_a_checkpoint_resumes_and_knows_its_errors(tmp_path):
    def fit(max_iter, errors=ERRORS, **options):
        return GaussianMixture(3, max_iter=max_iter, random_state=0).fit(X, error_covariance=errors, **options)

    fit(1, checkpoint=tmp_path / "fit")
    assert_same_model(fit(99, checkpoint=tmp_path / "fit"), fit(99), 0)
    with pytest.raises(ValueError, match="different data"):
        fit(99, 2 * ERRORS, checkpoint=tmp_path / "fit")


def test_batches_and_adaptation_deconvolve():
    measured, errors, truth, labels = catalogue(30_000, 2, full=False)
    best = GaussianMixture.from_labels(truth, labels)
    online = GaussianMixture.from_labels(measured, labels)
    for batch in np.array_split(np.arange(len(measured)), 30):
        online.partial_fit(measured[batch], error_covariance=errors[batch])
    adapted = best.adapt(measured, update="covariances", error_covariance=errors)
    for model in (online, adapted):
        assert_allclose(model.covariances_, best.covariances_, atol=0.25)


def test_statistics_of_a_diagonal_model_may_be_full_and_grouped():
    model, reference = (
        GaussianMixture.from_labels(X, Y, covariance_type="diag", backend=b) for b in ("numba", "numpy")
    )
    by_group = model.statistics(X, groups=Y, scatter="full", error_covariance=VARIANCES)
    assert_close(
        sum(by_group.values()).scatter,
        reference.statistics(X, scatter="full", error_covariance=VARIANCES).scatter,
        1e-10,
    )


def test_select_and_many_fits_use_them():
    result = fastgmm.select(X, range(2, 5), ["EII"], random_state=0, error_covariance=ERRORS)
    best = result.best_estimator_
    assert best.n_components == 3
    assert result.results_["bic"][result.best_index_] == pytest.approx(best.bic(X, error_covariance=ERRORS))
    resamples = fastgmm.bootstrap(best, X, 20, random_state=0, error_covariance=ERRORS).resamples
    assert_allclose(resamples.covariances.mean(0), matrices(best), atol=0.1)
    template = GaussianMixture(3, random_state=0, **SKLEARN_FIT)
    second = fastgmm.fit_groups(template, X, np.arange(len(X)) % 2, error_covariance=ERRORS)[1]
    assert_same_model(second, template.fit(X[1::2], error_covariance=ERRORS[1::2]), 1e-12)

"""Known assignments and known parameters: `cluster_stats`, `log_density` and the ``from_*`` constructors."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from cases import TYPES, assert_close, assert_same_model, groups, matrices
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal, norm

import fastgmm
from fastgmm import GaussianMixture, cluster_stats, log_density

X, Y = groups(600, 3, 4)
both = pytest.mark.parametrize("module", [fastgmm, fastgmm.reference], ids=["kernels", "reference"])


def assert_describes(stats, data, labels, weights=None):
    weights = np.ones(len(data)) if weights is None else weights
    assert_array_equal(stats.classes, np.unique(labels))
    for k, label in enumerate(stats.classes):
        rows, w = data[labels == label], weights[labels == label]
        assert_allclose(stats.counts[k], w.sum())
        assert_allclose(stats.sums[k], w @ rows, atol=1e-10)
        assert_allclose(stats.means[k], np.average(rows, 0, w), atol=1e-12)
        scatter = np.atleast_2d(np.cov(rows.T, aweights=w, ddof=0)) * w.sum()
        assert_allclose(stats.scatter[k], scatter if stats.scatter.ndim == 3 else scatter.diagonal(), atol=1e-10)


@both
@pytest.mark.parametrize("scatter", ["full", "diag"])
def test_counts_sums_and_scatter(module, scatter):
    weights = np.random.default_rng(0).random(len(X))
    assert_describes(module.cluster_stats(X, Y, scatter=scatter), X, Y)
    assert_describes(module.cluster_stats(X, Y, weights, scatter), X, Y, weights)
    assert_describes(module.cluster_stats(X, resp=np.eye(4)[Y], sample_weight=weights, scatter=scatter), X, Y, weights)
    assert_describes(module.cluster_stats(X[:, 0], Y, scatter=scatter), X[:, :1], Y)


@both
@pytest.mark.parametrize(
    "names",
    [
        np.array([-1, 0, 3, 9]),
        np.array([-100, 0, 5, 127], np.int8),
        np.array([0, 7, 10**15, 2**63 + 5], np.uint64),
        np.array([3.0, 1, 2, 0]),
        np.array([True, False, True, True]),
        np.array(["b", "007", "nan", "é"]),
        np.array(["b", "7", "None", ""], object),
    ],
    ids=lambda names: str(names.dtype),
)
def test_kinds_of_label(module, names):
    assert_describes(module.cluster_stats(X, names[Y]), X, names[Y])


def test_a_class_with_one_row_among_many_is_found():
    data, labels = groups(50_000, 2, 3)
    for row, label in [(1, -7), (2, 40)]:
        labels[row], data[row] = label, 1e9
    assert_describes(cluster_stats(data, labels), data, labels)


@both
@pytest.mark.parametrize(
    "make",
    [
        lambda y: [None if v == 2 else v for v in y.tolist()],
        lambda y: np.where(y == 2, np.nan, y),
        lambda y: [np.nan if v == 2 else str(v) for v in y],
        lambda y: np.ma.masked_equal(y, 2),
        lambda y: pd.Series(y, dtype="Int64").mask(y == 2),
        lambda y: pd.Series(y.astype(str), dtype="string").mask(y == 2),
        lambda y: pd.Categorical(y).remove_categories([2]),
        lambda y: pl.Series([None if v == 2 else str(v) for v in y]),
    ],
)
def test_unlabelled_rows_are_left_out(module, make):
    stats = module.cluster_stats(X, make(Y))
    assert [str(label) for label in stats.classes] == ["0", "1", "3"]
    assert_close(stats.scatter, cluster_stats(X[Y != 2], Y[Y != 2]).scatter, 1e-13)


@pytest.mark.parametrize("scatter", ["full", "diag"])
def test_merging_aligns_on_classes(scatter):
    order = np.argsort(Y, kind="stable")
    data, labels = X[order], np.array(list("dbca"))[Y[order]]
    parts = [cluster_stats(data[s], labels[s], scatter=scatter) for s in np.split(np.arange(600), [1, 200, 460])]
    assert_describes(sum(parts), data, labels)
    assert_describes(pickle.loads(pickle.dumps(parts[3] + parts[0] + (parts[2] + parts[1]))), data, labels)


@both
def test_merging_loses_nothing_to_an_offset(module):
    shifted = X + 1e12 * (1 + Y[:, None])
    merged = sum(module.cluster_stats(shifted[s : s + 50], Y[s : s + 50]) for s in range(0, 600, 50))
    assert_close(merged.scatter, cluster_stats(shifted - 1e12 * (1 + Y[:, None]), Y).scatter, 1e-12)


def test_statistics_that_cannot_merge():
    stats = cluster_stats(X, Y)
    for other in (cluster_stats(X[:, :2], Y), cluster_stats(X, Y, scatter="diag"), cluster_stats(X, Y.astype(str))):
        with pytest.raises(ValueError, match="Cannot merge"):
            stats + other


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("kind", TYPES)
def test_from_labels_is_the_maximum_likelihood_estimate(kind, backend):
    data, labels = X[:500], np.array(list("wxyz"))[Y[:500]]
    model = GaussianMixture.from_labels(data, labels, covariance_type=kind, reg_covar=0, backend=backend)
    weights = np.bincount(Y[:500]) / 500
    full = np.array([np.cov(data[labels == label].T, ddof=0) for label in "wxyz"])
    diagonals = np.einsum("kii->ki", full)
    expected = {"full": full, "tied": np.tensordot(weights, full, 1), "diag": diagonals, "spherical": diagonals.mean(1)}
    assert_array_equal(model.weights_, weights)
    assert_close(model.covariances_, expected[kind], 1e-14)
    assert_array_equal(model.predict_classes(data), np.array(list("wxyz"))[model.predict(data)])
    assert_same_model(
        GaussianMixture.from_stats(cluster_stats(data, labels), covariance_type=kind, reg_covar=0), model, 1e-14
    )
    assert (model.warm_start, model.lower_bound_, model.n_iter_, model.converged_) == (True, -np.inf, 0, False)
    before = model.score(data)
    assert model.fit(data).converged_ and model.score(data) > before and list(model.classes_) == list("wxyz")


def test_scalar_data():
    model = GaussianMixture.from_labels([1, 2, 6, 10, 14], list("aaabb"), reg_covar=0)
    assert_allclose(np.c_[model.weights_, model.means_, model.covariances_[:, 0]], [[0.6, 3, 14 / 3], [0.4, 12, 4]])
    assert_same_model(GaussianMixture.from_parameters([0.6, 0.4], [3, 12], [14 / 3, 4]), model, 1e-15)
    assert_allclose(log_density([0, 5], [3, 12], [9, 4]), norm([3, 12], [3, 2]).logpdf([[0], [5]]))


def test_a_class_with_no_weight_takes_the_pooled_covariance():
    model = GaussianMixture.from_labels(X, Y, Y != 1, reg_covar=0)
    pooled = GaussianMixture.from_labels(X[Y != 1], Y[Y != 1], covariance_type="tied", reg_covar=0)
    assert_close(model.covariances_[1], pooled.covariances_, 1e-13)
    assert_allclose(model.weights_[1], 10 * np.finfo(float).eps / 450)


@both
@pytest.mark.parametrize("kind", [*TYPES, "VEV", "EVI"])
def test_log_density_and_from_parameters(module, kind):
    fitted = GaussianMixture.from_labels(X, Y, covariance_type=kind)
    expected = [multivariate_normal(m, c).logpdf(X) for m, c in zip(fitted.means_, matrices(fitted), strict=True)]
    assert_allclose(module.log_density(X, fitted.means_, fitted.covariances_, kind), np.transpose(expected), rtol=1e-12)
    assert module.log_density(X.astype("f4"), fitted.means_, fitted.covariances_, kind).dtype == np.float32
    built = GaussianMixture.from_parameters(fitted.weights_, fitted.means_, fitted.covariances_, covariance_type=kind)
    assert_same_model(built, fitted, 0)
    assert_allclose(built.score_samples(X), fitted.score_samples(X), rtol=1e-13)
    shares = built.fit(X).reg_covar_ / X.var(0)  # it was given no ridge, so its first fit chooses one
    assert shares.min() > 1e-8 and shares.max() < 1e-6


def spoiled(value):
    data = X.copy()
    data[-1, -1] = value
    return data


@both
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": spoiled(np.nan)}, "NaN"),
        ({"X": spoiled(np.inf)}, "infinity"),
        ({"X": spoiled(np.nan), "labels": None, "resp": np.zeros((600, 2))}, "NaN"),
        ({"X": X * 1e160}, "too large"),
        ({"X": X[:, :, None]}, "2D"),
        ({"X": X * 1j}, "Complex"),
        ({"X": scipy.sparse.csr_array(X)}, "Sparse"),
        ({"X": X[:0], "labels": Y[:0]}, "0 sample"),
        ({"labels": Y[1:]}, "labels must have length 600"),
        ({"labels": [None] * 600}, "No row has a label"),
        ({"labels": [1, "a"] * 300}, "all integers or all strings"),
        ({"labels": None}, "either labels or resp"),
        ({"resp": np.ones((600, 2))}, "either labels or resp"),
        ({"labels": None, "resp": np.ones((599, 2))}, "resp must have length 600"),
        ({"labels": None, "resp": -np.ones((600, 2))}, "Negative values in resp"),
        ({"sample_weight": np.ones(601)}, "sample_weight must have length 600"),
        ({"sample_weight": -np.ones(600)}, "Negative values in sample_weight"),
        ({"scatter": "tied"}, "scatter must be"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input_to_cluster_stats(module, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        module.cluster_stats(**{"X": X, "labels": Y} | arguments)


@both
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": spoiled(np.nan)}, "NaN"),
        ({"X": X[:, :2]}, "2 features"),
        ({"means": np.full((1, 3), np.nan)}, "means.*NaN"),
        ({"covariances": np.eye(3)}, "shape"),
        ({"covariances": -np.eye(3)[None]}, "positive-definite"),
        ({"covariances": np.tri(3)[None]}, "symmetric"),
        ({"covariance_type": "round"}, "covariance_type"),
    ],
)
def test_bad_input_to_log_density(module, arguments, message):
    with pytest.raises(ValueError, match=message):
        module.log_density(**{"X": X, "means": np.zeros((1, 3)), "covariances": np.eye(3)[None]} | arguments)


def test_bad_input_to_the_constructors():
    with pytest.raises(ValueError, match='scatter="full"'):
        GaussianMixture.from_stats(cluster_stats(X, Y, scatter="diag"))
    with pytest.raises(ValueError, match="n_components=2"):
        GaussianMixture.from_labels(X, Y, n_components=2)
    with pytest.raises(ValueError, match="normalized"):
        GaussianMixture.from_parameters([0.5, 0.6], [0, 1], [1, 1])


@pytest.mark.parametrize(("module", "unwanted"), [("fastgmm", "sklearn"), ("fastgmm.reference", "numba")])
def test_cluster_stats_imports_only_what_it_needs(module, unwanted):
    script = f"import sys, fastgmm; {module}.cluster_stats([1.0, 2], [0, 0]); assert {unwanted!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_column_names_travel_with_statistics():
    frame, labels = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"]), np.arange(40) % 2
    stats = fastgmm.cluster_stats(frame.to_numpy(), labels) + fastgmm.cluster_stats(frame, labels + 1)
    assert list(GaussianMixture.from_stats(stats).feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="Cannot merge statistics of the columns"):
        stats + fastgmm.cluster_stats(frame[["b", "a"]], labels)

"""`statistics`, `adapt` and `predict_top`, against `predict_proba`, the reference and the published formulas."""

import tracemalloc
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from cases import TYPES, assert_close, groups, matrices, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture

X, Y = groups(900, 5, 4, separation=1)
G = np.repeat(np.arange(7), [1, 2, 381, 3, 400, 63, 50])  # some end on the edge of a tile, and some cross it
MODEL = GaussianMixture.from_labels(X, Y)


def assert_same_stats(got, want, tolerance=1e-11):
    assert list(got) == list(want)
    for group, stats in want.items():
        for name in ("counts", "sums"):
            assert_close(getattr(got[group], name), getattr(stats, name), tolerance)
        assert_close(got[group].about(stats.anchors * 0).squares, stats.about(stats.anchors * 0).squares, tolerance)


@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("scatter", ["full", "diag"])
def test_statistics_are_those_of_the_responsibilities(estimator, kind, scatter):
    model, weights = estimator.from_labels(X, Y, covariance_type=kind), 1 + np.arange(900) % 3
    expected = fastgmm.reference.cluster_stats(X, None, weights, scatter, resp=model.predict_proba(X))
    assert_close(model.statistics(X, weights, scatter=scatter).scatter, expected.scatter, 1e-11)
    assert_close(sum(model.statistics(X, weights, groups=G, scatter=scatter).values()).scatter, expected.scatter, 1e-11)


@pytest.mark.parametrize(
    ("d", "kind", "dtype"),
    [(1, "diag", "f8"), (8, "diag", "f4"), (49, "diag", "f8"), (3, "full", "f4"), (9, "full", "f8")],
)
def test_statistics_by_group_match_the_reference(d, kind, dtype):
    data, labels = groups(900, d, 3, separation=0.5)
    model = GaussianMixture.from_labels(data := data.astype(dtype), labels, covariance_type=kind)
    weights = 10.0 ** (-9 * (G % 3))  # a group of tiny weights must be as accurate as the others
    got = model.statistics(data, weights, groups=G)
    assert_same_stats(
        got, model.set_params(backend="numpy").statistics(data, weights, groups=G), 2e-5 if dtype == "f4" else 1e-11
    )


def test_long_groups_missing_values_and_threads():
    data, labels = np.tile(X, (150, 1)), np.r_[np.arange(45_000) // 9, np.full(90_000, 77)]
    data[:100] = with_gaps(data[:100], 0.1)
    model = GaussianMixture.from_labels(X, Y, missing="marginalize", n_jobs=1)
    one, three = (model.set_params(n_jobs=n).statistics(data, groups=labels) for n in (1, 3))
    assert_array_equal([stats.squares for stats in one.values()], [stats.squares for stats in three.values()])
    some = (0, 5, 76, 77, 78, 4999)
    assert_same_stats({g: one[g] for g in some}, {g: model.statistics(data[labels == g]) for g in some})


def test_groups_in_any_order_from_any_source():
    order = np.random.default_rng(0).permutation(900)
    data, names = X[order], np.array([*"gfedcb", None])[G[order]]
    expected = {name: MODEL.statistics(data[names == name]) for name in "bcdefg"}
    frame = pd.DataFrame(data, columns=[*"vwxyz"]).assign(take=pd.array(names, "string"))
    named = GaussianMixture.from_labels(pd.DataFrame(X, columns=[*"vwxyz"]), Y)
    table = pyarrow.dataset.dataset(pa.Table.from_pandas(frame).to_batches(200))
    for found in (
        MODEL.statistics(data, groups=names),
        MODEL.statistics(da.from_array(data, (250, 5)), groups=names),
        MODEL.statistics(lambda: ({"X": data[i : i + 99], "groups": names[i : i + 99]} for i in range(0, 900, 99))),
        named.statistics(frame, groups="take"),
        from_file := named.statistics(table, groups="take"),
    ):
        assert_same_stats(found, expected)
    assert from_file["b"].columns == tuple("vwxyz")


@pytest.mark.parametrize(
    "kind",
    [pa.date32(), pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("us", "Asia/Tokyo"), pa.duration("ns")],
    ids=str,
)
def test_groups_may_be_times(kind):
    numbers = pa.array(G * 1000, pa.int32() if kind == pa.date32() else pa.int64(), mask=G == 6)
    table = pa.table({**dict(zip("vwxyz", X.T, strict=True)), "day": numbers.cast(kind)})
    days = np.array(table["day"].to_pylist())
    expected = {day: MODEL.statistics(X[days == day]) for day in sorted(set(days) - {None})}
    named = GaussianMixture.from_labels(pd.DataFrame(X, columns=[*"vwxyz"]), Y)
    for source in (table, table.to_pandas(), pl.from_arrow(table), pyarrow.dataset.dataset(table.to_batches(200))):
        assert_same_stats(named.statistics(source, groups="day"), expected)
    assert_same_stats(MODEL.statistics(da.from_array(X, (250, 5)), groups=table["day"].to_pandas()), expected)


def test_a_component_without_rows_keeps_its_mean():
    model = GaussianMixture.from_parameters([0.5, 0.5], [3, 1e4], [1, 1])
    for stats in (model.statistics([1.0, 2.0]), model.statistics([1.0, 2.0], groups=[0, 0])[0]):
        assert stats.counts.tolist() == [2, 0] and stats.means[:, 0].tolist() == [1.5, 1e4]
        assert model.adapt(stats, 2, ("means", "covariances")).covariances_.ravel().tolist() == pytest.approx(
            [1.1875, 1]
        )


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("update", ["means", ["covariances"], ("weights", "means", "covariances")])
def test_adapt_follows_reynolds(kind, update):
    model, rows = GaussianMixture.from_labels(X, Y, covariance_type=kind), 1.2 * X[:60] + 0.3
    resp, before = model.predict_proba(rows), model.means_.copy()
    alpha = (n := resp.sum(0)) / (n + 10)
    weights = alpha * n / 60 + (1 - alpha) * model.weights_ if "weights" in update else model.weights_
    means = before + ("means" in update) * alpha[:, None] * (resp.T @ rows / n[:, None] - before)
    covariances = np.array(matrices(model))
    for k in range(4 * ("covariances" in update)):
        new = (resp[:, k] * (rows - means[k]).T) @ (rows - means[k]) / n[k] + np.diag(model.reg_covar_)
        old = covariances[k] + np.outer(before[k] - means[k], before[k] - means[k])
        covariances[k] = (alpha[k] * new + (1 - alpha[k]) * old) * (np.eye(5) if kind == "diag" else 1)
    for given in (rows, model.statistics(rows)):
        adapted = model.adapt(given, relevance=10, update=update)
        assert_allclose(adapted.weights_, weights / weights.sum())
        assert_allclose(adapted.means_, means)
        assert_close(matrices(adapted), covariances, 1e-12)
        assert adapted.score(rows) > model.score(rows)
    assert_array_equal(model.means_, before)


@pytest.mark.parametrize("kind", ["diag", "full", "spherical", "VVI"])
@pytest.mark.parametrize("reg_covar", ["auto", 1e-4])
def test_rows_that_do_not_vary_leave_a_variance_at_the_ridge(kind, reg_covar):
    silence = np.full((200, 5), -40.0)
    model = GaussianMixture.from_labels(
        np.r_[X, silence], np.r_[Y, [4] * 200], covariance_type=kind, reg_covar=reg_covar
    )
    adapted = model.adapt(np.r_[X[:100], silence], update=["means", "covariances"])
    assert_close(adapted.covariances_[4], model.covariances_[4], 1e-9)
    part = model.marginal(range(5))
    assert_close(part.adapt(silence, update="covariances").covariances_[4], part.covariances_[4], 1e-9)


def test_adapted_variances_keep_the_blur_of_rounded_rows():
    ratings = np.random.default_rng(0).choice([1.0, 2, 3, 4, 5], (1000, 1), p=[0.5, 0, 0.15, 0.2, 0.15])
    model = GaussianMixture(2, random_state=0).fit(ratings)
    assert model.adapt(np.ones((500, 1)), update="covariances").covariances_[0] >= model.blur_[0] > 0.08


@pytest.mark.parametrize("name", ["weights", "means", "covariances"])
@pytest.mark.parametrize("held", [[1], [0, 1, 2, 3]], ids=["one", "all"])
def test_adapt_leaves_what_is_fixed(name, held):
    model, update = GaussianMixture.from_labels(X, Y), ("weights", "means", "covariances")
    adapted = model.set_params(fixed={name: held}).adapt(1.2 * X[:200] + 0.3, update=update)
    for each in update:
        same = [np.array_equal(getattr(adapted, f"{each}_")[k], getattr(model, f"{each}_")[k]) for k in range(4)]
        assert same == [each == name and k in held for k in range(4)]
    assert adapted.weights_.sum() == pytest.approx(1)
    if name == "means":  # the scatter is taken about the fixed mean
        assert_allclose(
            adapted.covariances_[1],
            model.set_params(fixed=()).adapt(1.2 * X[:200] + 0.3, update="covariances").covariances_[1],
        )


@pytest.mark.parametrize("kind", ["tied", "spherical", "EEI", "EEV"])
def test_adapted_covariances_keep_their_constraints(kind, tmp_path):
    model = GaussianMixture.from_labels(X.astype("f4"), Y, covariance_type=kind, reg_covar=0)
    stats, update = model.statistics(1.5 * X), ("weights", "means", "covariances")
    one_step = GaussianMixture.from_stats(stats, covariance_type=kind, reg_covar=0)
    assert_close(model.adapt(stats, 1e-9, update).covariances_, one_step.covariances_, 1e-6)
    assert_close((same := model.adapt(stats, 1e15, update)).covariances_, model.covariances_, 1e-5)
    assert same.means_.dtype == np.float32
    same.save(tmp_path / "model")


@pytest.mark.parametrize(("dtype", "kind", "k"), [("f8", "full", 1), ("f8", "tied", 4), ("f4", "diag", 3)])
def test_predict_top_matches_predict_proba_and_the_reference(dtype, kind, k):
    model = GaussianMixture.from_labels(data := X.astype(dtype), Y, covariance_type=kind)
    proba = model.predict_proba(data)
    components, probabilities = model.predict_top(data, k)
    assert (components.dtype, probabilities.dtype) == (np.int64, proba.dtype)
    assert_array_equal(probabilities, np.take_along_axis(proba, components, 1))
    assert_array_equal(components, model.set_params(backend="numpy").predict_top(data, k)[0])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_predict_top_orders_ties_and_components_of_no_probability(dtype):
    model = GaussianMixture.from_parameters(
        [0, 0.25, 0.25, 0, 0.25, 0.25], np.array([0, 90, 1, 0, 60, -1], dtype), np.ones(6, dtype)
    )
    components, probabilities = model.predict_top(np.zeros(1, dtype), 6)
    assert components.tolist() == [[2, 5, 4, 1, 0, 3]] and probabilities.tolist() == [[0.5, 0.5, 0, 0, 0, 0]]


def test_predict_top_gives_five_components_or_all():
    assert MODEL.predict_top(X)[0].shape == next(MODEL.predict_blocks(X, "predict_top"))[0].shape == (len(X), 4)
    assert GaussianMixture.from_labels(X, G).predict_top(X)[0].shape == (len(X), 5)


def test_predict_top_from_sources_with_missing_values():
    model, data = GaussianMixture.from_labels(X, Y, missing="marginalize"), with_gaps(X, 0.2)
    expected = -np.sort(-model.predict_proba(data))[:, :2]
    assert_allclose(model.predict_top(da.from_array(data, (200, 5)), 2)[1].compute(), expected)
    pieces = model.predict_blocks(lambda: np.split(data, 3), "predict_top", k=2)
    assert_allclose(np.vstack([probabilities for _, probabilities in pieces]), expected)


def test_no_array_has_a_number_for_each_row_and_component():
    rng = np.random.default_rng(0)
    model = GaussianMixture.from_parameters(
        np.ones(400) / 400, rng.normal(size=400), np.ones(400), covariance_type="diag", n_jobs=1
    )
    data, labels = rng.normal(size=20_000), np.arange(20_000) // 1000
    for call in (lambda: model.predict_top(data, 2), lambda: model.statistics(data, groups=labels)):
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20_000 * 400


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: MODEL.statistics(X, groups=G[1:]), ValueError, "groups must have length 900"),
        (lambda: MODEL.statistics(X, groups=[None] * 900), ValueError, "No row has a group"),
        (lambda: MODEL.statistics(np.r_[X[:899], [[np.nan] * 5]], groups=G[::-1] % 2), ValueError, "NaN.* row 899"),
        (lambda: MODEL.statistics(X * 1e200, groups=G), ValueError, "too large"),
        (lambda: MODEL.statistics(X, scatter="tied"), ValueError, "scatter must be"),
        (lambda: MODEL.adapt(X, relevance=0), ValueError, "relevance must be a positive"),
        (lambda: MODEL.adapt(X, update=("mean",)), ValueError, "update must hold"),
        (lambda: MODEL.adapt(fastgmm.cluster_stats(X, Y + 1)), ValueError, "this model's 4 components"),
        (lambda: MODEL.adapt(MODEL.statistics(X, scatter="diag"), update="covariances"), ValueError, 'scatter="full"'),
        (lambda: MODEL.adapt(MODEL.statistics(X, groups=G)), TypeError, "each group's statistics"),
        (lambda: MODEL.predict_top(X, 5), ValueError, "from 1 to the 4 components"),
        (lambda: MODEL.predict_top(X * np.nan, 2), ValueError, "contains NaN"),
        (lambda: MODEL.predict_top(X * 1e200, 2), ValueError, "too large"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_statistics_about_other_points_keep_their_noise_and_columns():
    stats = fastgmm.cluster_stats(np.eye(2), [0, 1])
    moved = replace(stats, noise=2.0, columns=("x", "y")).about(np.ones((2, 2)))
    assert (moved.weights.tolist(), moved.columns) == ([0.25, 0.25], ("x", "y"))

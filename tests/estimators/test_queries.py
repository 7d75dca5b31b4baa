"""Draws, imputation, tail probabilities and quantiles, and the forms of data that they take and give."""

import gzip
import io
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import TYPES, groups, matrices, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, norm

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture
from fastgmm.core.mixture import Noise
from fastgmm.models import simulation
from fastgmm.models.queries import Univariate

X, Y = groups(600, 4, 3, separation=1.5)
each_type = pytest.mark.parametrize("kind", [*TYPES, "VEI"])


def fitted(kind="full", data=X, **params):
    return GaussianMixture.from_labels(data, Y, covariance_type=kind, **params)


def test_a_seed_given_to_sample_replaces_the_models():
    model = fitted(random_state=0)
    assert_array_equal(model.sample(9, random_state=1)[0], fitted(random_state=1).sample(9)[0])
    assert_array_equal(model.sample(9, random_state=0)[0], model.sample(9)[0])


@each_type
def test_drawn_imputations_follow_the_conditional_distribution(kind):
    model, n = fitted(kind), 20_000
    drawn = model.impute(np.tile([np.nan, 0.8, np.nan, 0.7], (n, 1)), draw=True, random_state=0)
    given = model.condition([1, 3], [0.8, 0.7])
    assert (drawn[:, [1, 3]] == [0.8, 0.7]).all() and given.weights_.max() < 0.95
    for direction in np.array([[1, 0], [0, 1], [1, -1]]):
        variances = direction @ matrices(given) @ direction
        projected = GaussianMixture.from_parameters(given.weights_, given.means_ @ direction, variances)
        assert kstest(drawn[:, [0, 2]] @ direction, projected.cdf).pvalue > 1e-3


@each_type
@pytest.mark.parametrize("draw", [False, True])
def test_common_and_rare_patterns_are_filled_alike(kind, draw):
    model, few = fitted(kind), with_gaps(X[:40], 0.5)
    few[0] = np.nan
    alone = model.impute(few, draw=draw, random_state=3)
    among_many = model.impute(
        np.tile(few, (6000, 1))[: 40 * (6000 if kind != "full" else 500)], draw=draw, random_state=3
    )
    assert_allclose(among_many[:40], alone, rtol=1e-10)


def test_draws_depend_on_the_seed_and_not_on_the_source():
    model, data = fitted(random_state=0), with_gaps(X, 0.3)
    expected = model.impute(data, draw=True, random_state=1)
    frame = dd.from_pandas(pd.DataFrame(data), npartitions=4)
    for source in (lambda: np.array_split(data, 7), da.from_array(data, (77, 4)), frame):
        assert_allclose(np.asarray(model.impute(source, draw=True, random_state=1)), expected, rtol=1e-12)
    assert_array_equal(np.vstack(list(model.predict_blocks(data, "impute", draw=True, random_state=1))), expected)
    assert_array_equal(model.impute(data, draw=True, random_state=2) != expected, np.isnan(data))
    assert_array_equal(model.impute(data, draw=True) != model.impute(data, draw=True), np.isnan(data))


def test_imputation_with_unequal_units_and_collinear_columns():
    units = np.array([1e-6, 1, 1e6, 1, 1])
    whole = np.column_stack([X, X[:, 0] + X[:, 1]])
    data = with_gaps(whole, 0.3)
    filled = fitted(data=whole * units, reg_covar="auto").impute(data * units) / units
    determined = np.isnan(data[:, 4]) & ~np.isnan(data[:, :2]).any(1)
    assert_allclose(filled[determined, 4], whole[determined, 4], atol=0.02)


def test_impute_gives_back_the_kind_of_frame_it_was_given():
    frame = pd.DataFrame(with_gaps(X, 0.2), index=pd.Index(np.arange(600)[::-1] // 2, name="id"), columns=[*"abcd"])
    model, before = fitted(data=pd.DataFrame(X, columns=[*"abcd"])), frame.copy()
    expected = pd.DataFrame(fitted().impute(frame.to_numpy()), frame.index, frame.columns)
    pd.testing.assert_frame_equal(model.impute(frame), expected)
    pd.testing.assert_frame_equal(model.impute(frame.astype("Float64")), expected)
    pd.testing.assert_frame_equal(frame, before)
    assert model.impute(pl.from_pandas(frame)).equals(pl.from_pandas(expected))
    table, wanted = (pa.Table.from_pandas(each, preserve_index=False) for each in (frame, expected))
    assert model.impute(table).equals(wanted)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
def test_a_model_of_one_column_takes_a_vector(estimator):
    x, model = X[:, 0], estimator.from_labels(X[:, 0], Y)
    for method in (model.predict, model.predict_proba, model.score_samples, model.score, model.tail_probability):
        for vector in (x, x.tolist(), pd.Series(x, name="a"), lambda: np.split(x, 3)):
            assert_allclose(method(vector), method(x[:, None]), rtol=1e-12)
    assert model.impute([1, np.nan]).tolist() == [1, pytest.approx(model.weights_ @ model.means_[:, 0])]

    named, series = estimator.from_labels(pd.DataFrame({"a": x}), Y), pd.Series([1, np.nan], ["p", "q"], name="a")
    pd.testing.assert_series_equal(named.impute(series), series.fillna(named.weights_ @ named.means_[:, 0]))
    with pytest.raises(ValueError, match="feature names should match"):
        named.predict(series.rename("b"))


@each_type
def test_cdf_and_quantile(kind):
    model, x = fitted(kind), np.linspace(-9, 6, 12).reshape(3, 4)
    parts = norm(model.means_[:, 2], np.sqrt(matrices(model)[:, 2, 2]))
    assert_allclose(model.cdf(x, 2), parts.cdf(x[..., None]) @ model.weights_, rtol=1e-12)
    assert_allclose(model.quantile(model.cdf(x, 2), 2), x, rtol=1e-9)
    assert parts.sf(model.quantile(1 - 2.0**-50, 2)) @ model.weights_ == pytest.approx(2.0**-50, rel=1e-10, abs=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("spread", "scales", "noise"), [(2, 0.4, False), (1e3, 1, False), (3, 5, False), (3, 1, True)])
def test_many_quantiles_are_each_exact(spread, scales, noise):
    rng = np.random.default_rng(0)
    deviations, weights = np.exp(scales * rng.normal(size=12)), rng.dirichlet(np.ones(12)) * (1 - 0.2 * noise)
    box = Noise(0.2, np.array([[-9.0], [7.0]])) if noise else None
    column = Univariate(weights, spread * rng.normal(size=12), deviations, box)
    p = rng.permutation(np.r_[rng.random(3000), 10 ** -rng.uniform(1, 200, 300), [0.3] * 100])
    x, ends = np.split(column.quantile(np.r_[p, np.nan, 0, 1]), [-3])
    near = 1e-13 * (np.abs(x) + deviations.min())
    assert (column.cdf(x - near) <= p * (1 + 1e-14)).all() and (column.cdf(x + near) >= p * (1 - 1e-14)).all()
    assert_array_equal(ends, [np.nan, -np.inf, np.inf])


@pytest.mark.filterwarnings("error")
def test_the_ends_of_cdf_and_quantile():
    model = GaussianMixture.from_parameters([0.25, 0.75, 0], [0, 1e6, 1e30], [1e-12, 1, 1])
    assert_array_equal(model.cdf([-np.inf, np.nan, 0, 1e3, np.inf]), [0, np.nan, 0.125, 0.25, 1])
    assert_allclose(model.quantile([0, np.nan, 0.125, 0.625, 1]), [-np.inf, np.nan, 0, 1e6, np.inf], 1e-15, 1e-20)
    assert isinstance(model.cdf(1), float) and isinstance(model.quantile(0.1), float) and model.cdf([]).shape == (0,)
    with pytest.raises(ValueError, match="from 0 to 1, but it has 95"):
        model.quantile([0.5, 95])
    with pytest.raises(ValueError, match="no column 1"):
        model.cdf(0, column=1)
    with pytest.raises(ValueError, match="frame of 4 columns"):
        fitted().cdf(pd.DataFrame(X))


def test_tail_probability_follows_the_model_and_not_earlier_calls(monkeypatch):
    model, data = fitted(missing="marginalize"), with_gaps(X, 0.3)
    first = model.tail_probability(data, n_draws=3000)
    assert_array_equal(model.tail_probability(data[:50], n_draws=3000), first[:50])
    model.precisions_cholesky_[0] *= 2
    changed = model.tail_probability(data, n_draws=3000)
    assert (changed != first).any()

    # The same draws, made afresh in small batches, with too little room to cache them all.
    for name, value in {"_kept": {}, "KEPT": 10_000, "BATCH": 1000}.items():
        monkeypatch.setattr(simulation, name, value)
    assert_array_equal(model.tail_probability(data, n_draws=3000), changed)
    assert 0 < sum(map(len, simulation._kept.values())) <= 10_000


def test_tail_probability_does_not_hold_its_draws():
    model = GaussianMixture.from_parameters([1], np.zeros((1, 64)), [1], covariance_type="spherical", n_jobs=1)
    model.tail_probability(model.means_, n_draws=10)
    tracemalloc.start()
    model.tail_probability(model.means_)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 64 * 8 / 4


def test_open_files(tmp_path):
    model, buffer = fitted(), io.BytesIO()
    model.save(tmp_path / "model")
    model.save(buffer)
    assert buffer.getvalue() == (tmp_path / "model").read_bytes()
    with pytest.raises(ValueError, match=r"seek\(0\)"):
        fastgmm.load(buffer)
    with gzip.open(tmp_path / "model.gz", "wb") as file:
        file.write(b"title\n")
        model.save(file)
    with gzip.open(tmp_path / "model.gz") as file:
        file.readline()
        assert_array_equal(fastgmm.load(file).covariances_, model.covariances_)
        assert not file.closed
    with pytest.raises(ValueError, match="other data come before"):
        fastgmm.load(io.BytesIO(2 * buffer.getvalue()))
    with pytest.raises(TypeError, match="BytesIO"):
        fastgmm.load(buffer.getvalue())
    for call in (model.save, fastgmm.load):
        with pytest.raises(TypeError, match="text mode"):
            call(io.StringIO())


@pytest.mark.parametrize("scatter", ["full", "diag"])
def test_cluster_stats_show_their_estimates(scatter):
    stats = fastgmm.cluster_stats(pd.DataFrame(X[:500], columns=["<a>", *"bcd"]), Y[:500], scatter=scatter)
    rows = X[:500][Y[:500] == 1]
    expected = np.cov(rows.T, ddof=0)
    assert_allclose(stats.covariances[1], expected if scatter == "full" else expected.diagonal())
    assert_allclose(stats.weights, np.bincount(Y[:500]) / 500)
    assert f"{len(rows)}  {len(rows) / 500:.4f}" in repr(stats)
    assert f"({rows[:, 0].std():#.3g})" in repr(stats) and "&lt;a&gt;" in stats._repr_html_()


def test_a_name_that_two_columns_share_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["a", "a", "b"])
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        GaussianMixture(1).fit(frame).cdf(0, column="a")

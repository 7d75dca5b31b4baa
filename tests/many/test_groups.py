"""`fit_groups` gives each group the model that a fit of it alone gives."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from cases import SKLEARN_FIT, assert_same_model, groups, with_gaps
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastgmm import BayesianGaussianMixture, GaussianMixture, fit_groups

X = groups(500, 2, 2)[0]
GROUPS = np.random.default_rng(0).choice(4, len(X), p=[0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    "estimator",
    [
        GaussianMixture(2, random_state=0),
        GaussianMixture(3, covariance_type="VEV", random_state=1),
        GaussianMixture(2, covariance_type="diag", n_init=2, random_state=np.random.RandomState(0), **SKLEARN_FIT),
        GaussianMixture(2, missing="marginalize", random_state=0),
        BayesianGaussianMixture(n_components=2, random_state=0),
    ],
    ids=["default", "VEV", "k-means", "missing", "Bayesian"],
)
@pytest.mark.parametrize("weights", [None, np.arange(len(X)) % 3], ids=["plain", "weighted"])
def test_each_model_is_the_fit_of_its_group_alone(estimator, weights):
    data = with_gaps(X, 0.05) if getattr(estimator, "missing", "") == "marginalize" else X
    models = fit_groups(estimator, data, GROUPS, weights)
    assert list(models) == [0, 1, 2, 3] and not models.skipped and not hasattr(estimator, "means_")
    for group, model in models.items():
        mine = group == GROUPS
        alone = clone(estimator).fit(data[mine], sample_weight=None if weights is None else weights[mine])
        assert_same_model(model, alone, 1e-9)
        assert model.n_iter_ == alone.n_iter_


@pytest.mark.filterwarnings("ignore:A handful of outlying rows")
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_group_is_not_affected_by_the_quirks_of_those_beside_it(kind, dtype):
    tables = [groups(70 + 7 * seed, 3, 3, 4.0, seed)[0] for seed in range(8)]
    tables[1], tables[2][:, 0] = tables[1].round(), tables[2][:, 0].round(1)
    tables[3][:, 1], tables[4][0], tables[5][:, 2] = 7, 1e3, np.random.default_rng(0).normal(0, 1e-16, len(tables[5]))
    tables[6] *= [1e-6, 1, 1e6]
    tables, estimator = (
        [table.astype(dtype) for table in tables],
        GaussianMixture(3, covariance_type=kind, random_state=0),
    )
    models = fit_groups(estimator, np.concatenate(tables), np.arange(8).repeat([len(table) for table in tables]))
    for model, table in zip(models.values(), tables, strict=True):
        alone = clone(estimator).fit(table)
        assert_same_model(model, alone, 1e-8)
        np.testing.assert_allclose(model.reg_covar_, alone.reg_covar_, rtol=1e-8)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_sorted_groups_give_the_same_models(dtype):
    order, estimator = GROUPS.argsort(kind="stable"), GaussianMixture(2, n_init=2, random_state=3)
    got, want = (fit_groups(estimator, X[rows], (GROUPS * 5).astype(dtype)[rows]) for rows in (order, slice(None)))
    assert list(got) == list(want) == [0, 5, 10, 15] and got.n_ungrouped == 0
    for group, model in got.items():
        assert_same_model(model, want[group], 0)
        assert_same_model(model, clone(estimator).fit(X[group == GROUPS * 5]), 1e-9)


def test_groups_may_be_dates():
    days = pd.Series(pd.to_datetime(["2024-03-02", "2024-03-01", None, "2023-12-31"]).as_unit("ns")[GROUPS])
    estimator = GaussianMixture(2, random_state=0, **SKLEARN_FIT)
    for dates in (days, days.dt.date, days.dt.to_period("D")):
        models = fit_groups(estimator, X, dates)
        assert list(models) == sorted(set(dates.dropna())) and models.n_ungrouped == (GROUPS == 2).sum()
        assert_same_model(models[dates[GROUPS == 1].iloc[0]], clone(estimator).fit(X[GROUPS == 1]), 1e-9)
    with pytest.raises(ValueError, match="fractions of a microsecond"):
        fit_groups(estimator, X, GROUPS.astype("M8[ns]"))
    with pytest.raises(ValueError, match="groups must be of one kind"):
        fit_groups(estimator, X, days.dt.date.where(GROUPS != 2, "never"))


def test_the_repeated_hour_at_the_end_of_summer_time_is_two_groups():
    pl = pytest.importorskip("polars")
    hours = pd.Series(pd.date_range("2020-10-25", periods=4, freq="h", tz="UTC")[GROUPS]).dt.tz_convert("Europe/Paris")
    column = pl.from_pandas(hours).dt.cast_time_unit("us")
    for times in (hours, column, column.to_arrow(), column.to_list()):
        models = fit_groups(GaussianMixture(), X, times)
        assert [model.n_samples_seen_ for model in models.values()] == np.bincount(GROUPS).tolist()
    with pytest.raises(ValueError, match="fractions of a microsecond"):
        fit_groups(GaussianMixture(), X, pl.Series(GROUPS.astype("M8[ns]")).dt.replace_time_zone("UTC"))


@pytest.mark.parametrize("unit", ["D", "ns"])
def test_numpy_dates_find_their_groups(unit):
    days = GROUPS.astype("M8[D]").astype(f"M8[{unit}]")
    models = fit_groups(GaussianMixture(), X, np.ma.array(days, mask=GROUPS == 2))
    assert models[days[GROUPS == 1][0]].n_samples_seen_ == (GROUPS == 1).sum()
    assert models.n_ungrouped == (GROUPS == 2).sum()
    with pytest.raises(ValueError, match="months or years"):
        fit_groups(GaussianMixture(), X, GROUPS.astype("m8[M]"))


def test_groups_of_very_unequal_size_do_not_depend_on_the_threads():
    sizes = [30, 40, 9000, 9100, 9200, 9300, 9400, 60_000]
    data, which = groups(sum(sizes), 2, 2)[0], np.repeat(np.arange(len(sizes)), sizes)
    estimator = GaussianMixture(2, random_state=0, **SKLEARN_FIT)
    one, two = (fit_groups(estimator, data, which, n_jobs=n_jobs) for n_jobs in (1, 2))
    for group in range(len(sizes)):
        assert_same_model(two[group], one[group], 0)
        assert_same_model(two[group], clone(estimator).fit(data[which == group]), 1e-9)


@pytest.mark.parametrize("params", [{}, {"means_init": [[0, 0], [2, 2]]}])
def test_a_group_that_cannot_be_fitted_is_reported_and_stops_no_other(params):
    data, which = X.copy(), GROUPS.astype(float)
    which[0], which[1:3] = 9, np.nan
    data[row := np.flatnonzero(which == 2)[5], 1] = np.inf
    models = fit_groups(GaussianMixture(2, **params), data, which)
    assert list(models) == [0, 1, 3] and list(models.skipped) == [2, 9] and 9 not in models
    assert f"row {row}" in models.skipped[2] and "minimum of 2" in models.skipped[9]
    assert "Skipped 2 groups" in repr(models) and "2 rows had no group" in repr(models)
    with pytest.raises(KeyError, match="was skipped"):
        models[9]


def test_columns_by_name_and_text_groups(capsys):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("tqdm")
    frame = pandas.DataFrame({"a": X[:, 0], "site": np.array(["<b>", "x", "y", "z"])[GROUPS], "b": X[:, 1], "n": 2})
    models = pickle.loads(pickle.dumps(fit_groups(GaussianMixture(2), frame, "site", "n", progress=True)))
    assert list(models["x"].feature_names_in_) == ["a", "b"] and models["x"].n_samples_seen_ == 2 * sum(GROUPS == 1)
    assert "&lt;b&gt;" in models._repr_html_() and "4/4" in capsys.readouterr().err


def test_groups_can_start_from_one_model():
    shared = GaussianMixture(2, random_state=0, warm_start=True).fit(X).reorder([1, 0])
    model = fit_groups(shared, X, GROUPS)[3]
    assert_same_model(model, shared.fit(X[GROUPS == 3]), 1e-9)


@pytest.mark.filterwarnings("ignore:.*too few rows")
def test_many_wide_groups_take_little_more_memory_than_a_few():
    data, estimator, peaks = groups(24 * 40, 50, 2)[0], GaussianMixture(2, random_state=0, n_jobs=1), []
    for n_groups in (2, 2, 24):  # the first call loads the kernels
        tracemalloc.start()
        models = fit_groups(estimator, data[: n_groups * 40], np.arange(n_groups * 40) // 40)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2 * sum(3 * model.covariances_.nbytes for model in models.values())


def test_groups_may_be_the_intervals_of_pandas_cut():
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame["band"] = pd.cut(frame["a"], [-1, 0, 2, 10])
    sizes = frame["band"].value_counts(sort=False)
    for data, bands in ((frame, "band"), (X, frame["band"]), (X, frame["band"].array)):
        models = fit_groups(GaussianMixture(), data, bands)
        assert {band: model.n_samples_seen_ for band, model in models.items()} == sizes.to_dict()
        assert list(models) == list(sizes.index) and models.n_ungrouped == frame["band"].isna().sum() > 0
        assert str(list(models)[1]) in repr(models)
        assert list(models[pd.Interval(0, 2)].statistics(data, groups=bands)) == list(models)


def test_one_warning_for_all_that_have_too_few_rows():
    data, which = groups(400, 32, 2)[0], np.repeat(["large", "small", "tiny"], [340, 35, 25])
    with pytest.warns(UserWarning, match="2 groups may be overfitted, such as 'small'.* too few rows") as caught:
        fit_groups(GaussianMixture(2, random_state=0), data, which)
    assert len(caught) == 1


def test_one_warning_for_all_that_did_not_converge():
    with pytest.warns(ConvergenceWarning, match="4 groups") as caught:
        fit_groups(GaussianMixture(2, max_iter=1, **SKLEARN_FIT), X, GROUPS)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("estimator", "which", "error", "message"),
    [
        (sklearn.mixture.GaussianMixture(), GROUPS, TypeError, "from_sklearn"),
        (GaussianMixture(0), GROUPS, ValueError, "n_components"),
        (GaussianMixture(400), GROUPS, ValueError, "No group could be fitted"),
        (GaussianMixture(), GROUPS[1:], ValueError, "groups must have length 500"),
        (GaussianMixture(), "site", ValueError, "should name a column"),
        (GaussianMixture(), None, ValueError, "needs groups"),
        (GaussianMixture(), np.full(500, np.nan), ValueError, "No row has a group"),
    ],
)
def test_bad_input(estimator, which, error, message):
    with pytest.raises(error, match=message):
        fit_groups(estimator, X, which)


def test_a_list_of_column_names_is_refused_by_name():
    frame = pd.DataFrame({"x": np.arange(8.0), "site": list("aabbaabb"), "year": [1, 2] * 4})
    with pytest.raises(ValueError, match="groups takes the name of one column"):
        fit_groups(GaussianMixture(1), frame, ["site", "year"])

"""What a fit, a summary and a selection say of a few outliers, row numbers and halos; and when they say nothing."""

import pickle
import re
import warnings

import numpy as np
import pytest
import sklearn.mixture

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMED = r"row 217 \(counting from 0\).*noise=True"


def groups(n=300, seed=0):
    return np.random.default_rng(seed).normal(size=(n, 3)) + 20 + 6 * np.eye(3)[np.arange(n) % 3]


def mistyped(n=300):
    X = groups(n)
    X[217, 0] *= 100
    return X


def quietly(K, X, **params):
    with warnings.catch_warnings(action="ignore"):
        return GaussianMixture(K, random_state=0, **params).fit(X)


def said(model, *X):
    return " ".join(model.summary(*X).remarks)


# ---------------------------------------------------------------- a handful of rows


@pytest.mark.parametrize("method", ["fit", "fit_predict"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical", "VEV"])
def test_a_typing_error_is_named_at_the_callers_line(method, kind):
    with pytest.warns(UserWarning, match=NAMED) as caught:
        getattr(GaussianMixture(3, covariance_type=kind, random_state=0), method)(mistyped())
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("units", [1e-6, 1e6, [1e-4, 1, 1e4]])
def test_units_change_nothing(units):
    with pytest.warns(UserWarning, match=NAMED):
        GaussianMixture(3, random_state=0).fit(mistyped() * units)


def test_low_rank_models_are_not_offered_noise():
    with pytest.warns(UserWarning, match="row 217.*leave them out"):
        GaussianMixture(4, covariance_type="lowrank", rank=1, init_params="kmeans", random_state=0).fit(mistyped())


def test_errors_in_opposite_directions_are_named():
    X = np.random.default_rng(0).normal(size=(300, 1))
    X[[5, 6, 7, 8], 0] = 999, -999, 998, -998
    model = GaussianMixture(2, means_init=[[0], [0]], precisions_init=[[[1]], [[1e-6]]]).fit(X)
    assert "rows 5, 6, 7 and 8" in said(model.set_params(means_init=None, precisions_init=None), X)


@pytest.mark.parametrize("route", ["array", "blocks", "dask"])
@pytest.mark.parametrize("scale", [1, 1e-3])
def test_positions_are_the_callers_when_rows_are_dropped(route, scale):
    X, weights = mistyped(), np.full(300, float(scale))
    X[[3, 100]], X[50], X[60], weights[[50, 60]] = np.nan, np.inf, X[217], 0
    source = (lambda: iter(np.array_split(X, 7))) if route == "blocks" else X
    if route == "dask":
        source = pytest.importorskip("dask.array").from_array(X, chunks=(70, 3))
    with pytest.warns(UserWarning, match=NAMED):
        GaussianMixture(3, missing="marginalize", random_state=0).fit(source, sample_weight=weights)


def test_the_message_stays_short():
    X = np.r_[groups(6000), 1e4 * np.random.default_rng(0).normal(size=(25, 3))]
    with pytest.warns(UserWarning, match=r"components .* and \d+ more: rows 6000, .* and \d+ more") as caught:
        GaussianMixture(28, covariance_type="tied", init_params="kmeans", tol=1e-2, random_state=0).fit(X)
    assert len(caught) == 1 and len(str(caught[0].message)) < 300


@pytest.mark.parametrize(
    "params",
    [
        {"noise": True},
        {"means_init": [[20, 20, 26], [23, 23, 20], [2000, 20, 20]]},
        {"weights_init": [0.4, 0.3, 0.3]},
        {"fixed": "means", "means_init": [[20, 20, 26], [23, 23, 20], [2000, 20, 20]]},
    ],
    ids=str,
)
def test_what_was_asked_for_is_not_remarked_on(params):
    assert "handful" not in said(GaussianMixture(3, random_state=0, **params).fit(mistyped()), mistyped())


def test_labels_and_warm_starts_give_no_warning():
    X, labels = mistyped(), (np.arange(300) == 217).astype(int)
    assert not said(GaussianMixture(2).fit(X, labels=labels), X)
    quietly(3, X, warm_start=True).fit(X)


@pytest.mark.parametrize(("n", "K"), [(12, 2), (20, 18), (40, 10)])
def test_tiny_tables_give_no_warning(n, K):
    X = mistyped()[217 : 217 + n]
    assert "handful" not in said(GaussianMixture(K, random_state=0).fit(X), X)


def test_empty_and_spare_components_give_no_warning():
    GaussianMixture(5, random_state=0).fit(np.repeat([[0.0], [5.0]], 200, axis=0))
    assert not said(BayesianGaussianMixture(n_components=8, random_state=0, max_iter=1000).fit(groups()), groups())
    for seed in range(5):
        assert not said(GaussianMixture(7, random_state=0).fit(groups(600, seed)))


def test_a_rare_group_is_no_handful():
    GaussianMixture(4, random_state=0).fit(np.r_[groups(), groups(7) + 100])


def test_many_rows_of_little_weight_are_no_handful():
    X = np.r_[groups(), groups(60) + 100]
    GaussianMixture(4, random_state=0).fit(X, sample_weight=np.r_[np.ones(300), np.full(60, 0.05)])


def test_other_estimators_and_resamples_give_no_warning():
    X = mistyped()
    for K in (3, "auto"):
        fastgmm.MixtureOutlierDetector(K, random_state=0).fit(X)
        fastgmm.MixtureClassifier(K, random_state=0).fit(X, np.arange(300) % 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fastgmm.bootstrap(quietly(3, X), X, 5, random_state=0)
        fastgmm.likelihood_ratio_test(X, 1, n_resamples=5, random_state=0)
    assert not [each for each in caught if "handful" in str(each.message)]
    fastgmm.patch()
    try:
        sklearn.mixture.GaussianMixture(3, random_state=0).fit(X)
    finally:
        fastgmm.unpatch()


def test_groups_give_one_warning_with_positions_in_the_whole_table():
    X = mistyped(900)
    X[500, 1] *= 100
    with pytest.warns(UserWarning, match="groups 'a' and 'b': rows 217 and 500 .*noise=True") as caught:
        fastgmm.fit_groups(GaussianMixture(3, random_state=0), X, np.repeat(["a", "b", "c"], 300))
    assert len(caught) == 1


def test_a_summary_names_the_rows_if_it_has_them():
    model = quietly(3, mistyped())
    assert re.search(NAMED, repr(model.summary(mistyped())))
    for summary in (model.summary(), model.summary(groups(50, seed=1))):
        assert re.search("component .: 1 row, .*noise=True", summary._repr_html_())


def test_a_selection_names_the_rows():
    with pytest.warns(UserWarning, match=NAMED):
        selection = fastgmm.select(mistyped(), range(1, 7), "tied", random_state=0)
    assert re.search(NAMED, repr(selection))
    assert not fastgmm.select(groups(), range(1, 7), "tied", random_state=0).remarks


def test_pickles_without_remarks_print():
    for report in (quietly(3, groups()).summary(), fastgmm.select(groups(), 3, "tied", random_state=0)):
        text = repr(report)
        del vars(report)["remarks"]
        assert repr(pickle.loads(pickle.dumps(report))) == text


# ---------------------------------------------------------------- row numbers


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_row_numbers_are_noted_with_and_without_the_rows(first, shuffled, dtype):
    numbers = first + (np.random.default_rng(0).permutation(300) if shuffled else np.arange(300))
    X = np.c_[groups(), numbers].astype(dtype)
    model = quietly(3, X)
    for rows in ([], [X], [lambda: iter(np.array_split(X, 7))]):
        assert "column 3 look like row numbers" in said(model, *rows)


def test_row_numbers_with_gaps_are_noted_and_their_name_stays_text():
    frame = pytest.importorskip("pandas").DataFrame(groups(), columns=list("abc"))
    frame["<b>\n"] = np.arange(1000, 1300)
    frame = frame.sample(frac=0.75, random_state=0)
    summary = quietly(3, frame).summary(frame)
    assert r"column '<b>\n'" in repr(summary) and "<b>" not in summary._repr_html_()


def test_measurements_are_not_row_numbers():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 300, 300), rng.uniform(0, 300, 300), rng.choice(10**6, 300, replace=False)]
    model = quietly(2, X)
    assert not said(model) and not said(model, X)
    bins, counts = np.arange(50.0)[:, None], rng.integers(1, 100, 50)
    assert not GaussianMixture().fit(bins, sample_weight=counts).summary(bins, counts).remarks


# ---------------------------------------------------------------- halos


@pytest.mark.parametrize("d", [1, 3, 10])
def test_heavy_tails_give_a_halo(d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, d)) / np.sqrt(rng.chisquare(4, (2000, 1)) / 4) * np.geomspace(1e-3, 1e3, d)
    model = quietly(2, X)
    halo = model.covariances_[:, 0, 0].argmax()
    for rows in ([], [X]):
        assert f"Component {halo} (around {1 - halo}) is only a halo" in said(model, *rows)


def test_groups_can_share_a_halo():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3)) / np.sqrt(rng.chisquare(2, (2000, 1)) / 2) + 20 * (np.arange(2000) % 2)[:, None]
    assert re.search(r"Component . \(around . and .\) is only a halo", said(quietly(3, X)))


@pytest.mark.parametrize(
    ("mean", "deviations", "n_rows"),
    [([0, 0], [[5, 1], [1, 20]], 500), ([8, 0], [[1, 1], [4, 4]], 500), ([0, 0], [[0.1, 0.1], [4, 4]], 5000)],
    ids=["crossing", "beside", "spike"],
)
def test_other_overlaps_are_not_halos(mean, deviations, n_rows):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, deviations[0], (500, 2)), rng.normal(mean, deviations[1], (n_rows, 2))]
    assert not said(quietly(2, X), X)

"""`fastgmm.select` finds the right model, reports it truthfully, and is not fooled by degenerate fits."""

import numpy as np
import pytest
from cases import with_a_rare_group
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning

from fastgmm import GaussianMixture, select
from fastgmm.core.scatter import FULL
from fastgmm.core.stats import ClusterStats
from fastgmm.fitting.search import Search
from fastgmm.fitting.starts import Start

any_edge = pytest.mark.filterwarnings("ignore:The best number of components")

FEW_TYPES = ["EII", "VVI", "EEE", "VVV"]


def blobs(n_rows=300, seed=0):
    """Three unit spheres, in sorted order."""
    return np.random.default_rng(seed).normal(size=(n_rows, 2)) + 7 * np.eye(3, 2)[np.arange(n_rows) * 3 // n_rows]


def quick(X, counts=range(1, 6), types=FEW_TYPES, **options):
    return select(X, counts, types, random_state=0, **options)


def choice(result):
    return result.best_estimator_.covariance_type, result.best_estimator_.n_components


def assert_same_table(a, b):
    assert list(a.results_) == list(b.results_)
    for name in a.results_:
        np.testing.assert_array_equal(a.results_[name], b.results_[name])


@pytest.mark.filterwarnings("error")
def test_iris_gives_the_published_model():
    X = load_iris().data
    result = select(X, random_state=0)
    table, best = result.results_, result.best_estimator_
    assert choice(result) == ("VEV", 2)
    assert best.bic(X) == pytest.approx(561.7285, abs=1e-3)  # from the reference page of R's mclust
    assert {values.shape for values in table.values()} == {(9 * 14,)}
    np.testing.assert_array_equal(np.isnan(table["bic"]), table["status"] != "ok")
    assert repr(result).splitlines()[3].split() == ["VEV", "2", "26", "-215.73", "561.73", "0.00"]


def test_the_starts_do_as_well_as_the_true_classes():
    X, cultivars = load_wine(return_X_y=True)
    informed = GaussianMixture.from_labels(X, cultivars, covariance_type="VVE", tol=1e-8, max_iter=1000).fit(X)
    assert quick(X, [3], "VVE").best_estimator_.bic(X) <= informed.bic(X) + 1e-3


@any_edge
@pytest.mark.parametrize("criterion", ["bic", "icl", "aic"])
def test_the_table_agrees_with_the_best_estimator(criterion):
    X, weights = blobs(), np.random.default_rng(1).uniform(0.5, 1.5, 300)
    result = quick(X, criterion=criterion, sample_weight=weights)
    best, row = result.best_estimator_, {name: values[result.best_index_] for name, values in result.results_.items()}
    assert (row["covariance_type"], row["n_components"]) == choice(result)
    assert row[criterion] == np.nanmin(result.results_[criterion])
    assert row["converged"] and row["n_parameters"] == best._n_parameters()
    assert row["log_likelihood"] == pytest.approx(best.score(X, sample_weight=weights) * weights.sum(), rel=1e-12)
    for name in ("bic", "icl", "aic"):
        assert row[name] == pytest.approx(getattr(best, name)(X, weights), rel=1e-12)


@pytest.mark.parametrize("weights", [None, np.full(300, 2)])
def test_holdout_scores_unseen_rows_and_finishes_on_all(weights):
    result = quick(blobs(), [1, 2, 3, 20], ["EII"], criterion="holdout", sample_weight=weights, tol=1e-6)
    assert result.results_["holdout"][2] == pytest.approx(np.log(3 * 2 * np.pi * np.e), abs=0.3)  # the entropy
    assert choice(result) == ("EII", 3)
    assert result.best_estimator_.n_samples_seen_ == (300 if weights is None else 600)


def test_weights_are_repeated_rows():
    X, weights = blobs(), np.arange(300) % 3
    weighted, repeated = quick(X, [3], sample_weight=weights), quick(np.repeat(X, weights, axis=0), [3])
    np.testing.assert_allclose(weighted.results_["bic"], repeated.results_["bic"], rtol=1e-7)


def test_n_jobs_changes_nothing():
    X = blobs(12_000)
    one, three = (quick(X, [2, 3, 4], n_jobs=n_jobs) for n_jobs in (1, 3))
    assert_same_table(one, three)
    np.testing.assert_array_equal(one.best_estimator_.means_, three.best_estimator_.means_)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_source_is_searched_on_a_sample_and_finished_on_all_rows(weighted):
    X = blobs(9000)
    weights = np.random.default_rng(2).uniform(0.5, 1.5, len(X)) if weighted else None
    result = quick(lambda: iter(np.array_split(X, 5)), init_size=300, sample_weight=weights)
    direct = GaussianMixture(3, covariance_type="EII", tol=1e-10, random_state=0).fit(X, sample_weight=weights)
    assert choice(result) == ("EII", 3)
    assert result.results_["bic"][result.best_index_] == pytest.approx(direct.bic(X, weights), rel=1e-8)


def test_a_float32_frame_with_gaps():
    pandas = pytest.importorskip("pandas")
    X = blobs().astype(np.float32)
    X[np.random.default_rng(3).random(X.shape) < 0.1] = np.nan
    frame = pandas.DataFrame(X, columns=["a", "b"])
    result = quick(frame, missing="marginalize")
    best = result.best_estimator_
    assert choice(result) == ("EII", 3)
    assert list(best.feature_names_in_) == ["a", "b"] and best.means_.dtype == np.float32
    assert pandas.DataFrame(result.results_)["bic"].min() == pytest.approx(best.bic(frame), rel=1e-6)


@pytest.mark.parametrize("reg_covar", ["auto", 0])
@pytest.mark.parametrize("sd", [0.7, 2.0])
def test_one_rounded_gaussian_has_one_component(sd, reg_covar):
    X = np.random.default_rng(0).normal(20, sd, (600, 1)).round() / 4
    assert choice(select(X, range(1, 7), random_state=0, reg_covar=reg_covar))[1] == 1


def test_exact_zeros_among_continuous_values_are_a_group():
    X = np.r_[np.random.default_rng(0).normal(5, 1, (300, 1)), np.zeros((100, 1))]
    best = select(X, range(1, 5), random_state=0).best_estimator_
    np.testing.assert_allclose(best.means_[:, 0], [0, 5], atol=0.1)


def shortfalls(X, table):
    """Return how much higher each row's BIC is than that of its own default fit."""
    rows = zip(table["n_components"].tolist(), table["covariance_type"].tolist(), strict=True)
    return table["bic"] - [GaussianMixture(K, covariance_type=kind, random_state=0).fit(X).bic(X) for K, kind in rows]


@any_edge
def test_a_row_is_at_its_maximum_or_says_that_it_may_not_be():
    X = load_wine().data[:, :5]
    result = quick(X)
    table, converged = result.results_, result.results_["converged"]
    assert converged[result.best_index_] and converged[table["n_components"] == 1].all()
    is_short = shortfalls(X, table) > 1
    assert is_short.any() and not converged[is_short].any()


@any_edge
def test_an_exhaustive_table_is_at_its_maxima():
    X = load_wine().data[:, :5]
    table = quick(X, exhaustive=True).results_
    is_ok = table["status"] == "ok"
    assert is_ok.sum() > 15 and table["converged"][is_ok].all()
    assert shortfalls(X, table)[is_ok].max() < 1


def test_the_chosen_model_survives_a_refit():
    X = load_wine().data[:, :4]
    best = quick(X).best_estimator_
    np.testing.assert_allclose(clone(best).fit(X).means_, best.means_, rtol=1e-6)


@pytest.mark.parametrize(("n_rows", "n_features"), [(5, 2), (30, 2), (60, 3), (20, 50)])
def test_a_small_sample_of_one_gaussian_has_one_component(n_rows, n_features):
    X = np.random.default_rng(0).normal(size=(n_rows, n_features))
    assert choice(quick(X, types=[*FEW_TYPES, "EVV"]))[1] == 1


def test_a_gross_outlier_gets_a_component_and_bars_no_model():
    X = blobs() * np.repeat([[1, 0.1], [0.1, 1], [1, 1]], 100, axis=0) + np.repeat(
        [[0, 0], [0, 9], [9, 9]], 100, axis=0
    )
    assert choice(quick(X)) == ("VVI", 3)
    result = quick(np.r_[X, [[1e3, 1e3]]])
    assert choice(result) == ("VVI", 4)
    assert set(result.results_["status"][result.results_["n_components"] == 4]) == {"ok"}


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda X: np.c_[X, np.ones(len(X))], id="constant column"),
        pytest.param(lambda X: np.c_[X, X.sum(1)], id="collinear column"),
        pytest.param(lambda X: X * 1e-7 + 40, id="small scale"),
        pytest.param(lambda X: X + 1e5 * np.repeat(np.eye(3, 2), 100, axis=0), id="far apart"),
        pytest.param(lambda X: np.uint8(X * 4 + 50), id="rounded"),
    ],
)
def test_narrow_data_are_not_mistaken_for_collapse(change):
    assert choice(quick(change(blobs())))[1] == 3


@pytest.mark.parametrize(("counts", "side"), [([1, 2], "above"), ([3, 4], "below")])
def test_the_edge_of_the_range_is_reported(counts, side):
    with pytest.warns(UserWarning, match=f"Extend n_components {side}"):
        quick(blobs(), counts)


def test_an_unconverged_winner_is_reported():
    with pytest.warns(ConvergenceWarning):
        quick(blobs(), 5, "full", max_iter=1)


def test_progress(capsys):
    pytest.importorskip("tqdm")
    quick(blobs(), [2, 3, 4], "EII", progress=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"criterion": "dic"}, ValueError, "criterion must be one of"),
        ({"n_components": []}, ValueError, "positive integers"),
        ({"n_components": [0, 1]}, ValueError, "positive integers"),
        ({"n_components": 2.5}, ValueError, "positive integers"),
        ({"n_components": 301}, ValueError, "too few for n_components=301"),
        ({"n_components": 100}, ValueError, "No candidate is sound"),
        ({"covariance_types": ["full", "VVX"]}, ValueError, "got 'VVX'"),
        ({"covariance_types": []}, ValueError, "empty"),
        ({"covariance_type": "full"}, TypeError, "plural"),
        ({"means_init": [[0, 0]]}, TypeError, "does not take means_init"),
        ({"labels": np.zeros(300)}, TypeError, "does not take labels"),
        ({"tolerance": 1}, TypeError, "tolerance"),
        ({"tol": -1}, ValueError, "'tol'"),
        ({"max_iter": 0}, ValueError, "max_iter"),
        ({"sample_weight": np.full(300, 1 / 300)}, ValueError, "numbers of observations"),
        ({"sample_weight": np.zeros(300)}, ValueError, "zero for every row"),
        ({"X": [[0, 1], [np.nan, 2]]}, ValueError, "marginalize"),
        ({"X": [[0, 1]]}, ValueError, "minimum of 2"),
        ({"X": lambda: iter([{"X": blobs(), "labels": np.zeros(300)}])}, ValueError, "does not take labels"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        select(**{"X": blobs()} | options)


@pytest.mark.parametrize("counts", [range(1, 6), [3]])
@pytest.mark.parametrize(
    ("X", "types"), [(blobs() @ [[1], [-1]], "all"), (blobs(90), FEW_TYPES)], ids=["column", "small"]
)
def test_a_default_fit_of_the_chosen_model_finds_it_again(X, types, counts):
    best = quick(X, counts, types).best_estimator_
    assert best.n_components == 3
    np.testing.assert_allclose(clone(best).fit(X).means_, best.means_, atol=1e-3)


def test_a_model_that_contains_the_leader_recovers_from_a_poor_start(monkeypatch):
    X = np.random.default_rng(0).normal(np.repeat([0, 30], 100), np.repeat([1, 3], 100), (2, 200)).T
    explore, spoilt_starts = Search.explore, []

    def spoilt(self, starts, n_passes):
        if self.model.name == "VII":  # equal components, which EM cannot part
            whole = self.sample.whole
            stats = ClusterStats.centred(*(a.repeat(2, 0) for a in (whole.counts, whole.means, whole.scatter)), FULL)
            spoilt_starts.extend(starts := [Start(stats)])
        return explore(self, starts, n_passes)

    monkeypatch.setattr(Search, "explore", spoilt)
    assert choice(quick(X, 2, ["EII", "VII"])) == ("VII", 2)
    assert spoilt_starts


@any_edge
@pytest.mark.parametrize("sign", [1, -1])
def test_a_narrow_group_in_the_tail_of_one_column_is_found(sign):
    rng = np.random.default_rng(18)
    X = sign * np.r_[rng.normal(0, 1, 90), rng.normal(-2.2, 0.1, 10)][:, None]
    informed = GaussianMixture.from_labels(X, np.arange(100) >= 90, covariance_type="VII").fit(X)
    assert select(X, random_state=0).best_estimator_.bic(X) <= informed.bic(X) + 0.05


@pytest.mark.parametrize("criterion, seed", [("bic", 0), ("bic", 2), ("icl", 1), ("icl", 3)])
def test_every_model_gets_to_see_a_rare_group(criterion, seed):
    best = select(with_a_rare_group(40, seed)[0], criterion=criterion, random_state=seed).best_estimator_
    assert (best.n_components, best.covariance_type) == (4, "EII")

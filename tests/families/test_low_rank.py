"""The low-rank model: its fit, its attributes, and what can be asked of it."""

import pickle
import tracemalloc
from copy import deepcopy

import dask.array as da
import numpy as np
import pytest
from cases import assert_close, assert_same_model, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import fastgmm
from fastgmm import GaussianMixture
from fastgmm.core.backend import get_backend
from fastgmm.core.covariance import Tied
from fastgmm.core.low_rank import LowRank
from fastgmm.core.rows import Rows
from fastgmm.core.scatter import POOLED
from fastgmm.estimators.attributes import attributes
from fastgmm.families import covariance_model
from fastgmm.families.gaussian.attributes import MATRICES
from fastgmm.families.low_rank import moves
from fastgmm.families.low_rank.family import LowRankGaussian
from fastgmm.storage import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

STEPS = {"tol": 0, "max_iter": 6, "init_params": "kmeans"}


def subspaces(n, d, k, rank, separation=5.0, seed=0):
    """Return rows from a low-rank mixture, and their labels."""
    rng = np.random.default_rng(seed)
    labels, loadings = np.arange(n) % k, rng.normal(size=(k, rank, d)) * 5 / np.sqrt(d)
    means, deviations = rng.normal(size=(k, d)) * separation / np.sqrt(d), rng.uniform(0.6, 1.5, (k, 1))
    factors = np.einsum("nq,nqd->nd", rng.normal(size=(n, rank)), loadings[labels])
    white = means[labels] + factors + deviations[labels] * rng.normal(size=(n, d))
    return white @ (np.eye(d) + rng.normal(size=(d, d)) / np.sqrt(4 * d)), labels


X, Y = subspaces(900, 9, 3, 2)


def low_rank(n_components=3, **params):
    return GaussianMixture(n_components, **{"covariance_type": "lowrank", "rank": 2, "random_state": 0} | params)


@pytest.fixture(scope="module")
def fitted():
    return low_rank().fit(X)


@pytest.fixture
def model(fitted):
    return deepcopy(fitted)


def dense(model):
    covariances = model.scales_[:, None, None] * model.shared_covariance_ + model.loadings_ @ model.loadings_.mT
    return GaussianMixture.from_parameters(model.weights_, model.means_, covariances)


# ---------------------------------------------------------------- fitting


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
@pytest.mark.parametrize("accelerate", [False, True])
def test_the_likelihood_never_falls(init_params, accelerate):
    params = {"init_params": init_params, "accelerate": accelerate, "rank": 4}  # more than the data have
    bounds = low_rank(tol=0, max_iter=40, reg_covar=0, **params).fit(X).lower_bounds_
    assert np.diff(bounds).min() > -1e-10
    assert bounds[-1] > bounds[0] + 0.1


def test_it_ends_where_no_parameter_has_a_gradient():
    model = low_rank(tol=1e-12, max_iter=500, accelerate=True, reg_covar=0).fit(X)
    stats, precisions = dense(model).statistics(X), np.linalg.inv(dense(model).covariances_)
    gradients = precisions @ stats.scatter @ precisions - stats.counts[:, None, None] * precisions  # by each matrix
    assert np.abs(gradients).max() > 1  # so it is not the full model
    assert_allclose(gradients @ model.loadings_, 0, atol=1e-2)
    assert_allclose((gradients * model.shared_covariance_).sum((1, 2)), 0, atol=1e-2)
    assert_allclose(np.tensordot(model.scales_, gradients, 1), 0, atol=1e-2)
    assert_close(model.means_, stats.means, 1e-5)


@pytest.mark.parametrize(("k", "separation"), [(4, 0), (12, 4)])
def test_the_default_search_finds_subspaces_that_cross(k, separation):
    rows, labels = subspaces(200 * k, 24, k, 2, separation)
    truth = (
        low_rank(k, warm_start=True, **STEPS).fit(rows, labels=labels).set_params(tol="auto", max_iter="auto").fit(rows)
    )
    assert adjusted_rand_score(low_rank(k).fit(rows).predict(rows), truth.predict(rows)) > 0.97


def test_annealing_frees_rows_from_the_components_that_were_fitted_to_them(monkeypatch):
    train, test = np.split(subspaces(4000, 96, 24, 2, separation=8)[0], 2)  # more groups than components

    def held_out():
        return np.mean([low_rank(6, rank=8, random_state=seed).fit(train).score(test) for seed in range(4)])

    annealed = held_out()
    monkeypatch.setattr(moves, "N_TEMPERED", 0)
    assert annealed > held_out() + 0.1


def test_a_fit_with_rounded_passes_ends_exact_and_the_same_on_any_threads():
    rows, _ = subspaces(3000, 64, 6, 3)
    one, two = (low_rank(6, rank=3, n_jobs=n_jobs).fit(rows) for n_jobs in (1, 2))
    assert_array_equal(one.loadings_, two.loadings_)
    assert np.diff(one.lower_bounds_).min() >= 0
    assert 0 <= one.score(rows) - one.lower_bound_ < 1e-3


@pytest.mark.parametrize("unit", [1e-3, 30])
def test_the_likelihood_never_falls_while_a_column_changes_its_unit(model, unit):
    rows = X * np.where(np.arange(9) == 4, unit, 1)
    model.set_params(warm_start=True, tol=0, max_iter=30, reg_covar=0, accelerate=False).fit(rows)
    assert np.diff(model.lower_bounds_).min() > -1e-10
    assert model.score(rows) > GaussianMixture(1).fit(rows).score(rows)


@pytest.mark.parametrize(("K", "d", "q"), [(1, 5, 2), (2, 6, 1), (2, 6, 2), (2, 5, 3), (3, 7, 2), (3, 5, 2), (4, 4, 3)])
def test_the_parameter_count_is_the_dimension_of_the_model(K, d, q):
    rng = np.random.default_rng(0)
    point = rng.normal(size=d * d + K + K * q * d)

    def covariances(p):
        root, loadings = p[: d * d].reshape(d, d), p[d * d + K :].reshape(K, q, d)
        return LowRank(Tied((root @ root.T)[None]), np.exp(p[d * d : d * d + K]), loadings).values.ravel()

    jacobian = [(covariances(point + step) - covariances(point - step)) / 2e-5 for step in 1e-5 * np.eye(len(point))]
    assert covariance_model("lowrank", q).n_parameters(K, d) == np.linalg.matrix_rank(jacobian, tol=1e-6)


def test_backends_threads_sources_and_weights_agree():
    params, counts = STEPS | {"means_init": X[:3]}, np.arange(len(X)) % 3
    want = low_rank(**params, n_jobs=1).fit(X)
    assert_array_equal(low_rank(**params, n_jobs=2).fit(X).loadings_, want.loadings_)
    assert_same_model(low_rank(**params, backend="numpy").fit(X), want, 1e-10)
    assert_same_model(low_rank(**params).fit(lambda: iter(np.split(X, [1, 300]))), want, 1e-10)
    assert_same_model(low_rank(**params).fit(da.from_array(X, chunks=(400, 9))), want, 1e-10)
    assert_same_model(
        low_rank(**params).fit(X, sample_weight=counts), low_rank(**params).fit(X.repeat(counts, 0)), 1e-9
    )


def test_statistics_survive_a_journey_to_another_process(fitted):
    components = attributes(fitted).components()
    stats = get_backend("numba").load(Rows(X)).expectation(components, components.covariance.gathering(POOLED)).stats
    assert_close((pickle.loads(pickle.dumps(stats)) + stats).scatter, 2 * stats.scatter, 1e-14)


def test_offsets_float32_and_dependent_columns():
    want = low_rank(**STEPS).fit(X)
    assert_close(low_rank(**STEPS).fit(X + 1e7).covariances_, want.covariances_, 1e-7)
    single = low_rank(**STEPS).fit(X.astype(np.float32))
    assert {getattr(single, name).dtype.name for name in ("shared_covariance_", "loadings_", *MATRICES)} == {"float32"}
    assert_same_model(single, want, 1e-4)
    dependent = np.column_stack([X, X.sum(1), np.ones(len(X))]).astype(np.float32)
    model = low_rank().fit(dependent)
    assert model.score(dependent) == pytest.approx(model.lower_bound_, abs=0.02)
    with pytest.raises(ValueError, match="ill-defined empirical covariance"):
        low_rank(reg_covar=0).fit(dependent)


def test_a_collapse_onto_rounded_values_blurs_that_component():
    rows = X.round()
    rows[Y == 0] = 30 + (np.abs(X[Y == 0]) > 5)  # nearly one point
    model = low_rank(**STEPS | {"max_iter": 15}).fit(rows)
    k = model.predict(rows[Y == 0])[0]
    assert model.blur_[k].max() == pytest.approx(1 / 12) and not np.delete(model.blur_, k, 0).any()
    assert model.covariances_[k].diagonal().min() > 1 / 12
    assert np.diff(model.lower_bounds_).min() > -1e-10


def test_the_m_step_gives_back_the_mixture_of_its_statistics(fitted):
    view = attributes(fitted)
    mixture, family = view.mixture(), LowRankGaussian(model=view.model, ridge=np.full(9, 0.01))
    assert_close(
        family.maximise(family.statistics(mixture, 100), mixture).covariance.values, fitted.covariances_, 1e-12
    )


def test_a_warm_start_follows_data_that_have_moved_far(model):
    one = low_rank(1, warm_start=True).fit(X)
    assert_close(one.covariances_[0], np.cov(X.T, ddof=0), 1e-3)
    assert_close(one.fit(X + 1e9).covariances_[0], np.cov(X.T, ddof=0), 1e-3)
    model.means_[0] = 1e4
    before = model.scales_[0] * model.shared_covariance_ + model.loadings_[0] @ model.loadings_[0].T
    model.set_params(warm_start=True, tol=0, max_iter=3).fit(X)
    assert model.weights_[0] < 1e-15
    assert_close(model.covariances_[0], before, 0.5)  # an empty component changes only with the shared matrix


def test_a_warm_start_can_change_the_rank_or_the_type(model):
    score = model.score(X)
    assert model.set_params(warm_start=True, rank=3).fit(X).loadings_.shape == (3, 9, 3)
    assert model.set_params(covariance_type="full").fit(X).score(X) > score
    assert not hasattr(model, "loadings_")
    assert model.set_params(covariance_type="lowrank", rank=2).fit(X).score(X) == pytest.approx(score, abs=1e-3)


def test_labels_hard_assignment_and_fixed_parameters(model):
    labelled = low_rank().fit(X, labels=np.where(np.arange(len(X)) < 60, Y, -1))
    assert (labelled.predict_classes(X) == Y).mean() > 0.9
    assert adjusted_rand_score(low_rank(assignment="hard").fit(X).predict(X), model.predict(X)) > 0.9
    held = deepcopy(model).set_params(warm_start=True, fixed={"means": [1]}).fit(X[:300])
    assert_array_equal(held.means_ == model.means_, np.tile([[False], [True], [False]], 9))
    held = deepcopy(model).set_params(warm_start=True, fixed="covariances").fit(X[:300])
    assert_close(held.covariances_, model.covariances_, 1e-13)


def test_shrinkage_helps_small_components():
    rows, _ = subspaces(3000, 40, 6, 1)
    with pytest.warns(UserWarning, match="too few rows.*Lower the rank"):
        plain = low_rank(6, rank=15, **STEPS).fit(rows[:150])
    few, many, auto = (low_rank(6, rank=15, shrinkage=each, **STEPS).fit(rows[:150]) for each in (3, 50, "auto"))
    assert many.score(rows[150:]) > few.score(rows[150:]) > plain.score(rows[150:])
    assert auto.score(rows[150:]) > many.score(rows[150:]) - 1
    assert low_rank(shrinkage="auto").fit(X).shrinkage_ < 10  # its components have rows enough


def test_select_prefers_it_where_it_is_true():
    result = fastgmm.select(X, [2, 3, 4], ["diag", "lowrank", "full"], rank=2, random_state=0)
    best = result.best_estimator_
    assert (best.covariance_type, best.n_components) == ("lowrank", 3)
    assert best.bic(X) == pytest.approx(result.results_["bic"][result.best_index_])


def test_nothing_makes_a_dense_matrix_for_each_component(tmp_path):
    rows = subspaces(1500, 192, 100, 1, separation=20)[0]
    low_rank(**STEPS).fit(rows[:300, :9]).score(X)  # load the kernels
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LowRank, "values", property(lambda _: pytest.fail("K dense matrices were made.")))
        model = low_rank(100, rank=1, n_jobs=1, **STEPS).fit(rows, checkpoint=tmp_path / "fit")
        model.save(tmp_path / "model")
        model = fastgmm.load(tmp_path / "model").reorder(np.arange(100)[::-1]).adapt(rows)
        model.sample(5), model.bic(rows), model.predict_top(rows, 2), model.marginal(range(50)), model.cdf(0.0)
        tracemalloc.start()
        model.set_params(warm_start=True, max_iter=1).fit(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 100 * 192 * 192 * 8 / 2


# ---------------------------------------------------------------- attributes and files


def test_attributes_are_in_a_standard_form(model):
    assert model.weights_ @ model.scales_ == pytest.approx(1)
    gram = model.loadings_.mT @ np.linalg.solve(model.shared_covariance_, model.loadings_)
    assert_allclose(gram[:, 0, 1], 0, atol=1e-10)
    assert (gram[:, 0, 0] > gram[:, 1, 1]).all()
    assert len(pickle.dumps(model)) == len(pickle.dumps((model.covariances_, model)[1]))
    for name in MATRICES:
        assert_close(getattr(model, name), getattr(dense(model), name), 1e-12)
        assert getattr(model, name) is getattr(model, name)


def test_edits_of_the_parts_show_in_scores_and_in_dense_attributes(model):
    before = model.covariances_
    model.loadings_[0] = 0
    model.scales_ = model.scales_ * 2
    assert not np.allclose(model.covariances_, before)
    assert_close(model.covariances_, dense(model).covariances_, 1e-13)
    assert_close(model.score_samples(X), dense(model).score_samples(X), 1e-12)
    model.scales_[1] = -1
    with pytest.raises(ValueError, match="scales_ must be positive"):
        model.score(X)


@pytest.mark.parametrize("in_place", [False, True])
def test_edits_of_dense_attributes_take_effect(model, in_place, tmp_path):
    want = dense(model)
    for each in (model, want):
        if in_place:
            each.precisions_cholesky_[0] /= 2
        else:
            each.precisions_cholesky_ = each.precisions_cholesky_ / np.array([2, 1, 1])[:, None, None]
    assert_close(model.score_samples(X), want.score_samples(X), 1e-12)
    with pytest.raises(ValueError, match="describe different models"):
        model.save(tmp_path / "model")
    for each in (model, want):
        each.covariances_[0] *= 4
    assert_close(model.sample(50, random_state=0)[0], want.sample(50, random_state=0)[0], 1e-9)
    model.save(tmp_path / "model")
    for copy in (fastgmm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model.reorder([2, 0, 1])):
        assert_close(copy.score_samples(X), want.score_samples(X), 1e-12)
    assert model.set_params(warm_start=True).fit(X).score(X) == pytest.approx(dense(model).score(X))


def test_it_is_saved_to_the_bit(model, tmp_path):
    model.save(tmp_path / "model")
    for copy in (fastgmm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.score_samples(X), model.score_samples(X))
    assert_close(model.to_sklearn().score_samples(X), model.score_samples(X), 1e-12)


@pytest.mark.parametrize("shrinkage", [0, "auto"])
def test_an_interrupted_default_fit_ends_the_same(shrinkage, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", -1)
    write = checkpoint.Checkpoint.ended

    def write_and_stop(store, progress, index):
        write(store, progress, index)
        if not progress.is_over(index):
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "ended", write_and_stop)
    model, n_stops = low_rank(shrinkage=shrinkage), 0
    while not hasattr(model, "means_"):
        try:
            model.fit(X, checkpoint=tmp_path / "fit")
        except KeyboardInterrupt:
            n_stops += 1
    assert n_stops > 3
    assert_same_model(model, low_rank(shrinkage=shrinkage).fit(X), 1e-9)


# ---------------------------------------------------------------- queries


def test_queries_agree_with_the_same_model_held_dense(model):
    twin, gaps = (
        dense(model),
        np.vstack([with_gaps(X[:50], 0.2), np.where(np.arange(9) < 3, np.nan, np.tile(X, (3, 1)))]),
    )
    assert_close(model.impute(gaps), twin.impute(gaps), 1e-10)
    assert_close(model.predict_top(X, 2)[1], twin.predict_top(X, 2)[1], 1e-10)
    assert_close(model.quantile([0.1, 0.7], 3), twin.quantile([0.1, 0.7], 3), 1e-12)
    assert_close(model.summary().deviations, twin.summary().deviations, 1e-12)
    assert_close(model.tail_probability(X[:20], n_draws=20_000), twin.tail_probability(X[:20], n_draws=20_000), 0.02)
    assert_close(model.statistics(X, scatter="full").scatter, twin.statistics(X).scatter, 1e-10)
    assert_close(model.statistics(X, groups=Y)[1].scatter, twin.statistics(X[Y == 1], scatter="diag").scatter, 1e-10)
    assert_same_model(model.adapt(X[:50]), twin.adapt(X[:50]), 1e-10)
    assert_same_model(model.reorder([2, 0, 1]), twin.reorder([2, 0, 1]), 1e-12)
    assert fastgmm.match_components(twin, model.reorder([1, 2, 0])).tolist() == [2, 0, 1]
    for columns, kind in (([4, 1], "full"), ([8, 0, 3, 5], "lowrank")):
        assert_same_model(model.marginal(columns), twin.marginal(columns), 1e-12)
        assert_same_model(model.condition(columns, X[0, columns]), twin.condition(columns, X[0, columns]), 1e-10)
        assert model.marginal(columns).covariance_type == kind


def test_samples_have_the_covariances(model):
    rows, labels = model.sample(60_000)
    assert_close(fastgmm.cluster_stats(rows, labels).covariances, model.covariances_, 0.03)


def test_plots(model):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    for each in (model, dense(model)):
        fastgmm.plot.ellipses(each, X, columns=(0, 2), ax=pyplot.figure().gca())
    ours, theirs = (pyplot.figure(number).gca() for number in pyplot.get_fignums()[-2:])
    assert_close(ours.dataLim.get_points(), theirs.dataLim.get_points(), 1e-10)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: low_rank(rank=9).fit(X), "needs more columns than its rank"),
        (lambda _: low_rank(rank=0).fit(X), "'rank' parameter"),
        (lambda _: low_rank(missing="marginalize").fit(X), "combined with missing"),
        (lambda _: low_rank(noise=True).fit(X), "combined with noise"),
        (lambda _: low_rank(precisions_init=np.tile(np.eye(9), (3, 1, 1))).fit(X), "combined with precisions_init"),
        (lambda _: fastgmm.select(X, 2, "lowrank", missing="marginalize"), "combined with missing"),
        (lambda _: GaussianMixture.from_labels(X, Y, covariance_type="lowrank"), "combined with from_labels"),
        (lambda model: model.partial_fit(X), "combined with partial_fit"),
        (lambda model: model.adapt(X, update="covariances"), "combined with adapt"),
        (lambda model: fastgmm.bootstrap(model, X), "combined with bootstrap"),
        (lambda model: model.fit(np.where(X > 5, np.nan, X)), "contains NaN"),
    ],
)
def test_refusals(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


@pytest.mark.filterwarnings("ignore:A handful")
@pytest.mark.parametrize("max_iter", [1, 5, 30])
@pytest.mark.parametrize("shrinkage", [20, 30_000])
def test_shrinking_the_component_of_an_outlier_leaves_the_others_as_wide_as_their_rows(shrinkage, max_iter):
    rows = np.random.default_rng(0).normal(20, 1, (300, 8))
    rows[0, 0] *= 10
    model = GaussianMixture(2, covariance_type="lowrank", random_state=0).fit(rows)
    model.set_params(shrinkage=shrinkage, warm_start=True, max_iter=max_iter).fit(rows)
    assert_allclose(model.covariances_[model.weights_.argmax()].diagonal(), rows[1:].var(0), rtol=0.1)

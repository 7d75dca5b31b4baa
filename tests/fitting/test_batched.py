"""The steps that small searches take together give what each would alone."""

import numpy as np
import pytest
from cases import assert_close, groups
from numpy.testing import assert_array_equal

from fastgmm import GaussianMixture
from fastgmm.core.backend import get_backend
from fastgmm.core.batches import stack, statistics_at
from fastgmm.core.rows import Rows
from fastgmm.core.scatter import FULL
from fastgmm.fitting.plans import batched as call
from fastgmm.fitting.plans import carry_out, together
from fastgmm.fitting.progress import SearchState
from fastgmm.fitting.search import batched, opening, pairs, starts
from fastgmm.fitting.search.candidates import Candidate, standard_errors
from fastgmm.fitting.search.sample import Sample
from fastgmm.fitting.search.search import Search
from fastgmm.fitting.search.small_starts import Views
from fastgmm.fitting.search.streams import Draws, stream
from fastgmm.fitting.settings import Settings
from fastgmm.models.covariance_models import MODELS
from fastgmm.models.m_step import MaximumLikelihood
from fastgmm.models.rounding import Rounding


def assert_same_statistics(got, want, tolerance):
    for name in ("counts", "means", "scatter"):
        assert_close(getattr(got, name), getattr(want, name), tolerance)


@pytest.mark.parametrize(("d", "K"), [(1, 2), (2, 1), (3, 4), (9, 3)])
def test_partitions_are_those_of_the_reference(d, K):
    def sample(n, backend):
        X = groups(n, d, 3, separation=1.0, seed=n)[0] * 3.0 ** np.arange(d) + 1e3
        return Sample(Rows(X, np.linspace(0.5, 2, n) if n % 2 else None), get_backend(backend), n)

    sizes = [16, 33, 200]
    measured = Views.of([sample(n, "numba") for n in sizes], correlated=True, repeats=2)
    found = measured.k_means(K, [Draws((n,)) for n in sizes]).distinct()
    for owner, n in enumerate(sizes):
        plain, rng = sample(n, "numpy"), stream(n)
        views = starts.views(plain, correlated=True, spherical=False, few=False, classes=None)
        partitions = starts.distinct([view.partition(K, rng, None) for view in views * 2])
        own = np.flatnonzero(found.owners == owner)
        assert found.bold[own].tolist() == [partition.bold for partition in partitions]
        for i, partition in zip(own, partitions, strict=True):
            assert_same_statistics(statistics_at(found.stats, i, K), plain.statistics(partition.labels, K, FULL), 1e-10)


def test_draws_follow_their_stream():
    draws = Draws((3, 1))
    assert_array_equal(np.concatenate([draws.take(n) for n in (5, 251, 0, 700)]), stream(3, 1).random_sample(956))


def test_only_samples_with_ties_or_weights_are_searched_for_rounding():
    X = np.random.default_rng(0).normal(size=(60, 2))
    tables = [Rows(X), Rows(np.c_[X[:, 0], X[:, 1].round()]), Rows(X + 1), Rows(np.c_[range(60), X[:, 0]], np.ones(60))]
    samples = [Sample(rows, get_backend("numba"), 60) for rows in tables]
    Views.of(samples, correlated=True, repeats=1)
    assert ["rounding" in vars(sample) for sample in samples] == [True, False, True, False]
    for sample in samples:
        assert_array_equal(sample.rounding.variances, Rounding.of(sample.rows).variances)


def tables(d):
    """Groups that overlap, one of them with outliers, and the logarithms of counts."""
    found = [groups(n, d, 3, separation=1.5, seed=n)[0] for n in (40, 75, 130, 600)]
    found[1][:2] += 12
    return [*found, np.log(np.random.default_rng(d).poisson(4, (150, d)) + 1)]


@pytest.mark.parametrize(
    ("name", "d", "K"), [("full", 1, 2), ("full", 3, 2), ("full", 2, 4), ("tied", 2, 2), ("diag", 4, 3), ("VEV", 2, 3)]
)
def test_searches_that_open_together_end_as_the_reference_does_alone(name, d, K, monkeypatch):
    def searches(backend):
        samples = [Sample(Rows(X), get_backend(backend), len(X)) for X in tables(d)[:4]]
        return [Search(sample, MODELS[name], K, SearchState(7 + i)) for i, sample in enumerate(samples)]

    for search in (alone := searches("numpy")):
        carry_out(search.begin("auto"))
    monkeypatch.delattr(Search, "open_alone")
    stacked = searches("numba")
    carry_out(together(search.begin("auto") for search in stacked))
    for got, want in zip(stacked, alone, strict=True):
        assert_close(got.state.ridge, want.state.ridge, 1e-9)
        assert_close(got.best.merit, want.best.merit, 1e-7)
        assert (got.state.n_passes, got.state.n_failures) == (want.state.n_passes, want.state.n_failures)


@pytest.mark.parametrize("K", [2, 3])
def test_an_opening_is_the_same_in_any_lot_and_keeps_every_start_that_could_win(K, monkeypatch):
    def begun(plans_of):
        samples = [Sample(Rows(X), get_backend("numba"), len(X)) for X in [*tables(2), np.eye(3, 2).repeat(9, 0)]]
        searches = [Search(sample, MODELS["full"], K, SearchState(1)) for sample in samples]
        for plan in plans_of([search.begin("auto") for search in searches]):
            carry_out(plan)
        return [search.best.mixture.means for search in searches]

    want = begun(lambda plans: [together(plans)])
    assert_array_equal(begun(list), want)
    monkeypatch.setattr(opening, "BATCH_NUMBERS", 2 * opening.USUAL_STARTS * K * 6)
    assert_array_equal(begun(lambda plans: [together(plans)]), want)
    monkeypatch.setattr(opening, "has_too_few_rows", lambda mixture, *_: np.ones(mixture.weights.shape, bool))
    assert_array_equal(begun(lambda plans: [together(plans)]), want)  # now every start was judged


@pytest.mark.parametrize("weighted", [False, True])
def test_only_bold_starts_that_would_lose_are_dropped_for_gaining_by_chance(weighted, monkeypatch):
    def begun():
        rng = np.random.default_rng(0)
        tables = [rng.normal(size=(n, 2)) * rng.choice([1, 2], (n, 1)) for n in range(40, 120)]
        rows = [Rows(X, np.linspace(0.5, 1.5, len(X)) if weighted and len(X) % 2 else None) for X in tables]
        searches = [Search(Sample(r, get_backend("numba"), len(r)), MODELS["full"], 2, SearchState(1)) for r in rows]
        carry_out(together(search.begin("auto") for search in searches))
        return [search.best.bound for search in searches]

    marks, mark = [], opening._gain_by_chance
    monkeypatch.setattr(opening, "_gain_by_chance", lambda *args: marks.append(mark(*args)) or marks[-1])
    got = begun()
    assert 0 < np.concatenate(marks).mean() < 1
    monkeypatch.setattr(opening, "_gain_by_chance", lambda _, rivals, *__: np.zeros(len(rivals), bool))
    assert got == begun()


@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, 30)])
def test_standard_errors_of_runs_of_rows(weights):
    differences, want = np.random.default_rng(0).normal(size=30) * 4, []
    for own in (slice(7), slice(7, 30)):
        capped, w = np.minimum(differences[own], 5), np.ones(30)[own] if weights is None else weights[own]
        want.append(np.sqrt(w.sum() * np.cov(capped, aweights=w, ddof=0)))
    assert_close(standard_errors(differences, weights, np.array([7, 23])), want, 1e-13)


@pytest.mark.parametrize("name", ["full", "diag"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_ridge_from_an_opening_is_the_one_that_its_statistics_give(name, dtype, monkeypatch):
    X, model = (groups(150, 3, 2)[0] * [1e-3, 1e-2, 1]).astype(dtype), GaussianMixture(2, covariance_type=name)
    with monkeypatch.context() as patch:
        patch.setattr(Search, "_can_move", lambda _: False)
        patch.delattr(Settings, "m_step")
        got = model.set_params(random_state=0).fit(X).reg_covar_
    monkeypatch.setattr(Search, "_can_move", lambda _: False)
    monkeypatch.setattr(opening, "_own_ridges", lambda _, weights, *__: [None] * len(weights))
    assert_array_equal(got, model.fit(X).reg_covar_)
    assert got[0] < got[1] < got[2]


def test_plans_share_the_calls_of_one_kind():
    calls = []

    def double(numbers):
        calls.append(numbers)
        return [2 * number for number in numbers]

    assert carry_out(together(call(double, number % 2, number) for number in range(5))) == [0, 2, 4, 6, 8]
    assert calls == [[0, 2, 4], [1, 3]]


def test_pieces_are_joined_into_the_likeliest_two_groups():
    labels = np.arange(300) % 5
    X = np.random.default_rng(0).normal(size=(300, 2)) + np.array([[0, 0], [3, 0], [0, 20], [6, 0], [3, 20]])[labels]
    sample = Sample(Rows(X + 1e6), get_backend("numpy"), 300)
    best = pairs.regrouped(stack([sample.statistics(labels, 5, FULL)]))[0]
    assert_same_statistics(best, sample.statistics(np.isin(labels, [0, 1, 3]).astype(int), 2, FULL), 1e-9)


@pytest.mark.parametrize(("d", "unit"), [(1, 1), (2, 1e6), (16, 1e-30), (16, 1e30)])
def test_the_kernel_joins_pieces_as_the_reference_does(d, unit):
    def pieces(n, n_pieces):
        rng = np.random.default_rng(n)
        sample = Sample(Rows((rng.normal(size=(n, d)) ** 3 + 50) * unit), get_backend("numpy"), n)
        each = [sample.statistics(rng.integers(n_pieces, size=n), 5, FULL) for _ in range(2)]
        return [*each, each[0]]  # its ways are all repeats

    lots = [pieces(90, 5), pieces(70, 2), pieces(150, 4)]  # some pieces are empty
    batch = stack([each for lot in lots for each in lot])
    found, owners = get_backend("numba").small.regrouped(batch, np.arange(3).repeat(3), pairs.N_REGROUPED)
    for owner, lot in enumerate(lots):
        got = [statistics_at(found, i, 2) for i in np.flatnonzero(owners == owner)]
        ordered = (sorted(each, key=lambda stats: stats.means[0, 0]) for each in (got, pairs.regrouped(stack(lot))))
        for each, want in zip(*ordered, strict=True):
            assert_same_statistics(each, want, 1e-10)


@pytest.mark.parametrize("name", ["full", "tied", "spherical"])
def test_scores_taken_together_are_those_of_the_reference(name):
    def candidates(backend, n, K):
        X, labels = groups(n, 2, K, separation=2.0, seed=n)
        sample, m_step = Sample(Rows(X), get_backend(backend), n), MaximumLikelihood(MODELS[name], np.full(2, 0.1))
        stats = [sample.statistics(each, K, m_step.model.scatter) for each in (labels, np.arange(n) % K)]
        return [Candidate(m_step.maximise(each, None), 0.0, m_step.model, m_step.ridge, sample) for each in stats]

    shapes = [(30, 2), (900, 3)]
    lots = [candidates("numba", *shape) for shape in shapes]
    carry_out(together(map(batched.score, lots)))
    for lot, shape in zip(lots, shapes, strict=True):
        for got, want in zip(lot, candidates("numpy", *shape), strict=True):
            assert_close(vars(got)["scores"], want.scores, 1e-12)

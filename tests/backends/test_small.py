"""The kernels for batches of small problems, each against the plain code for one problem."""

import sys

import numpy as np
import pytest
from cases import assert_close, groups

from fastgmm.backends.numba import small
from fastgmm.core.backend import get_backend
from fastgmm.core.batches import PADDING, mixture_at, stack_mixtures
from fastgmm.core.covariance import Full, SingularCovariance
from fastgmm.core.rows import Rows
from fastgmm.core.scatter import FULL
from fastgmm.core.small import KMeansRequests
from fastgmm.data.dataset import InMemory
from fastgmm.fitting.acceleration import CompiledExtrapolation
from fastgmm.fitting.e_step import EStep, SmallBatch
from fastgmm.fitting.em import Batch, climb
from fastgmm.fitting.run import Goal, Run
from fastgmm.fitting.runs import Runs
from fastgmm.models.covariance_models import MODELS, NAMES
from fastgmm.models.m_step import MaximumLikelihood

REFERENCE, KERNELS = get_backend("numpy"), get_backend("numba")


def problem(n, d, K, name, seed=0, separation=2.0):
    """Return rows, an M-step, and a mixture that is some way from the maximum."""
    X, labels = groups(n, d, K, separation, seed)
    weights = np.random.default_rng(seed).uniform(0, 2, n) if seed % 2 else None
    m_step = MaximumLikelihood(MODELS[name], np.full(d, 1e-3 * (1 + seed)), partial=True)
    stats = REFERENCE.labelled(Rows(X + np.sin(7 * X), labels=labels), range(K), m_step.model.scatter)
    return Rows(np.asfortranarray(X) if seed % 3 else X, weights), m_step, m_step.maximise(stats, None)


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("d", [2, 3, *(pytest.param(d, marks=pytest.mark.native) for d in (1, 4, 8))])
@pytest.mark.parametrize("name", ["VVV", "EEE", "VVI", "VII"])
def test_a_batch_of_passes(name, d, hard):
    shapes = [(1, 1), (47, 4), (13, 2), (384, 1), (385, 3), (800, 4), (320, 2), (321, 2), (16, 3)]
    rows, m_steps, mixtures = zip(*(problem(n, d, K, name, seed) for seed, (n, K) in enumerate(shapes)), strict=True)
    sizes, model = np.array([K for _, K in shapes]), MODELS[name]
    stacked, ridges = stack_mixtures(mixtures, sizes), np.array([m.ridge for m in m_steps]) + 1
    got, spoilt = small.passes(rows, sizes, stacked, ridges, hard, blurred := d == 2 or hard)(stacked)
    assert not spoilt
    for i, K in enumerate(sizes):
        components = MaximumLikelihood(model, ridges[i], blurred=blurred).components(mixtures[i])
        want = REFERENCE.expectation(rows[i], components, model.scatter, hard)
        totals = [[s.weight, s.log_likelihood, s.entropy] for s in (got, want)]
        assert_close(np.array(totals[0])[:, i], totals[1], 1e-12)
        for values in ("counts", "means", "scatter") if i else ("counts", "means"):  # one row has no scatter
            assert_close(getattr(got.stats, values)[i, :K], getattr(want.stats, values), 1e-12)
        assert (got.stats.counts[i, K:] == PADDING * got.stats.counts[i, 0]).all()


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("copies", [[0, 0, 1], [0, 1, 1], [1, 0, 1, 1], [0, 0, 0]])
def test_narrow_passes_over_equal_components(copies, hard):
    rows, m_step, mixture = problem(90, 2, 2, "VVV")
    mixture = mixture.take(np.array(copies))
    got, _ = small.passes([rows], np.array([len(copies)]), mixture, m_step.ridge, hard)(mixture)
    want = REFERENCE.expectation(rows, mixture.components(), FULL, hard)
    assert_close([got.log_likelihood, got.entropy], [want.log_likelihood, want.entropy], 1e-12)
    assert_close(got.stats.counts, want.stats.counts, 1e-12)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_narrow_passes_touch_only_their_own_rows_and_scores(d, monkeypatch):
    monkeypatch.setattr(sys.modules[small.passes.__module__], "aligned", lambda size: np.full(size, np.nan))
    for n in [*range(1, 35), 319, 337]:
        _, m_step, mixture = problem(100, d, 2, "VVV")
        X, weights, scores = np.full((n + 16, d), np.nan), np.linspace(1, 2, n), np.full(n + 16, 7.0)
        X[:n] = np.random.default_rng(n).normal(size=(n, d))
        rows = Rows(X[:n], weights if n % 3 else None)
        got, _ = small.passes([rows], np.array([2]), mixture, m_step.ridge, scores=scores[:n])(mixture)
        want = REFERENCE.expectation(rows, mixture.components(), FULL)
        assert_close(got.log_likelihood, want.log_likelihood, 1e-12)
        assert_close(got.stats.means, want.stats.means, 1e-12)
        assert_close(scores[:n], REFERENCE.evaluate(rows, mixture.components(), "score", X.dtype), 1e-12)
        assert (scores[n:] == 7).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_narrow_pass_reports_rows_that_overflow(value):
    rows, m_step, mixture = problem(50, 2, 2, "VVV")
    rows.X[-1, 1] = value
    assert small.passes([rows], np.array([2]), mixture, m_step.ridge)(mixture)[1] == [0]


def test_a_pass_whose_means_move_far_is_made_again():
    rows, m_steps, mixtures = zip(*(problem(60, 2, K, "VVV") for K in (1, 2)), strict=True)
    mixtures[0].means += 1e7
    stacked = stack_mixtures(mixtures, sizes := np.array([1, 2]))
    m_step = MaximumLikelihood(MODELS["VVV"], np.array([m.ridge for m in m_steps]))
    batch = SmallBatch([EStep(InMemory(each), KERNELS) for each in rows], sizes, m_step, stacked)
    assert batch.passes(stacked)[1] == [0]
    assert_close(batch.at(stacked).stats.covariances[0, 0], np.cov(rows[0].X.T, ddof=0), 1e-13)


@pytest.mark.parametrize("d", [1, 2, 5, 16])
def test_factors_and_eigenvectors(d):
    roots = np.random.default_rng(d).normal(size=(2, 13, d, d + 2)) * np.logspace(-100, 100, 13)[:, None, None]
    values = roots @ roots.mT
    values[0, 0] = np.eye(d)
    factors, (spreads, axes) = small.factors(values), small.eigh(values)
    for index in np.ndindex(2, 13):
        assert_close(factors[index], Full(values[index][None]).factors[0], 1e-12)
        assert_close(spreads[index], np.linalg.eigvalsh(values[index]), 1e-13)
        assert_close(axes[index] * spreads[index] @ axes[index].T, values[index], 1e-13)
        assert_close(axes[index].T @ axes[index], np.eye(d), 1e-13)
    for bad in (0, -1, np.nan):
        values[1, 5, -1, -1] = bad
        with pytest.raises(SingularCovariance):
            small.factors(values)


@pytest.mark.parametrize("name", NAMES)
def test_accelerated_runs_of_several_sizes_follow_the_reference(name):
    def runs(backend):
        problems = [problem(90 + K, 2, K, name, seed=K, separation=1.0) for K in (4, 3, 2)]
        return [
            Run(start, m_step, EStep(InMemory(rows), backend), Goal(1e-12, 20 - 2 * len(start.means), True, 1))
            for rows, m_step, start in problems
        ]

    batch, plain = Batch(Runs.of(compiled := runs(KERNELS))), runs(REFERENCE)
    assert isinstance(batch.extrapolation, CompiledExtrapolation) and batch.small.passes
    assert_close(mixture_at(batch.runs.mixture, 2, 2).means, compiled[2].mixture.means, 0)
    climb(compiled)
    climb(plain)
    for got, want in zip(compiled, plain, strict=True):
        assert_close(got.bounds, want.bounds, 1e-9)
        assert_close(got.mixture.covariance.values, want.mixture.covariance.values, 1e-6)


@pytest.mark.parametrize("name", ["VVI", "VII", "EEI"])
def test_wide_diagonal_runs_are_accelerated_on_the_kernels_too(name):
    rows, m_step, start = problem(600, 41, 3, name, separation=0.2)
    got, want = (Run(start, m_step, EStep(InMemory(rows), b), Goal(1e-12, 12, True, 1)) for b in (KERNELS, REFERENCE))
    assert isinstance(Batch(got).extrapolation, CompiledExtrapolation)
    climb([got])
    climb([want])
    assert len(got.bounds) > 5
    assert_close(got.bounds, want.bounds, 1e-9)
    assert_close(got.mixture.covariance.values, want.mixture.covariance.values, 1e-6)


def test_partitions_find_clear_groups_and_take_their_statistics():
    rng, data = np.random.default_rng(0), [groups(n, 3, 4, separation=50, seed=n) for n in (41, 200)]
    rows = [Rows(data[0][0]), Rows(data[1][0], rng.random(200) + 0.1)]
    starts = KMeansRequests(rows, np.ones((2, 3)), np.tile(np.diag([1.0, 2, 3]), (2, 1, 1)), np.zeros(2))
    got = small.partitions(starts, rng.random((2, 10)), n_clusters=4, n_rounds=10)
    for i, (X, labels) in enumerate(data):
        want, order = REFERENCE.labelled(Rows(X, rows[i].weights, labels), range(4), FULL), got.means[i, :, 0].argsort()
        for name in ("counts", "means", "scatter"):
            assert_close(getattr(got, name)[i, order], getattr(want, name), 1e-11)

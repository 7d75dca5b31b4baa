"""The steps that small searches take together give what each would alone."""

import numpy as np
import pytest
from cases import assert_close, groups

from fastgmm.core.backend import get_backend
from fastgmm.core.batches import stack
from fastgmm.core.rows import Rows
from fastgmm.core.scatter import FULL
from fastgmm.fitting.plans import batched as call
from fastgmm.fitting.plans import carry_out, together
from fastgmm.fitting.search import batched, pairs, starts
from fastgmm.fitting.search.candidates import Candidate
from fastgmm.fitting.search.sample import Sample
from fastgmm.fitting.search.search import stream
from fastgmm.models.covariance_models import MODELS
from fastgmm.models.m_step import MaximumLikelihood


@pytest.mark.parametrize(("d", "K"), [(1, 2), (2, 1), (3, 4), (9, 3)])
def test_partitions_are_those_of_the_reference(d, K):
    def sample(n, backend):
        X = groups(n, d, 3, separation=1.0, seed=n)[0] * 3.0 ** np.arange(d) + 1e3
        return Sample(Rows(X, np.linspace(0.5, 2, n) if n % 2 else None), get_backend(backend), n)

    sizes = [16, 33, 200]
    wanted = [batched.Wanted(sample(n, "numba"), K, 2, True, stream(n)) for n in sizes]
    for n, found in zip(sizes, carry_out(together(map(batched.partitions, wanted))), strict=True):
        plain, rng = sample(n, "numpy"), stream(n)
        views = starts.views(plain, correlated=True, spherical=False, few=False, classes=None)
        partitions = starts.distinct([view.partition(K, rng, None) for view in views * 2])
        assert found.bold == [partition.bold for partition in partitions]
        for got, partition in zip(found.origins, partitions, strict=True):
            want = plain.statistics(partition.labels, K, FULL)
            for name in ("counts", "means", "scatter"):
                assert_close(getattr(got, name), getattr(want, name), 1e-10)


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
    best = pairs.regrouped(stack([sample.statistics(labels, 5, FULL)]), [1])[0][0]
    want = sample.statistics(np.isin(labels, [0, 1, 3]).astype(int), 2, FULL)
    for name in ("counts", "means", "scatter"):
        assert_close(getattr(best, name), getattr(want, name), 1e-9)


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

"""The cuts and the merges that the search is made of."""

import numpy as np
import pytest
from cases import assert_close, groups
from numpy.testing import assert_array_equal
from scipy.special import entr

from fastgmm.core.backend import get_backend
from fastgmm.core.covariance import Spherical
from fastgmm.core.mixture import Mixture
from fastgmm.core.rows import Rows
from fastgmm.fitting.plans import carry_out, together
from fastgmm.fitting.search import merges
from fastgmm.fitting.search.sample import Sample
from fastgmm.fitting.search.splits import Cuts
from fastgmm.fitting.search.streams import stream
from fastgmm.models.covariance_models import MODELS
from fastgmm.models.m_step import MaximumLikelihood

KERNELS = get_backend("numba")


def cuts_of(X, labels, name, seed=0, weights=None, given=None, ridge=1e-6):
    """Plan the cuts of the mixture that has a component for each label."""
    sample, model = Sample(Rows(X, weights, given), KERNELS, len(X)), MODELS[name]
    stats = sample.statistics(labels, labels.max() + 1, model.scatter)
    mixture = MaximumLikelihood(model, np.full(X.shape[1], ridge)).maximise(stats, None)
    return Cuts.of(mixture, model, sample, 5, stream(seed))


def in_a_line(sizes, d):
    """Return groups of which the last two lie much closer together than the rest."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(d).normal(size=(len(labels), d))
    X[:, 0] += 100 * np.minimum(labels, len(sizes) - 2) + 14 * (labels == len(sizes) - 1)
    return X, labels


@pytest.mark.parametrize(("name", "d"), [("VVV", 1), ("VVV", 3), ("EEE", 3), ("VVI", 3), ("EII", 2)])
def test_the_component_with_two_groups_is_cut_between_them(name, d):
    X, labels = in_a_line([6, 1100, 40, 450, 300], d)  # these are cut in lots of several lengths
    cuts = carry_out(cuts_of(X, np.minimum(labels, 3), name))
    assert cuts.ranking[0] == 3
    assert 0 not in cuts.ranking  # it has too few rows
    split = cuts.split(cuts.ranking[:1])
    halves = 3 + split.means[3:, 0].argsort()
    assert_close(split.counts[halves], [450, 300], 1e-9)
    assert_close(split.means[halves], [X[labels == k].mean(0) for k in (3, 4)], 1e-9)


@pytest.mark.parametrize("known", [1, 2])
def test_a_class_keeps_the_half_with_its_labelled_rows(known):
    X, labels = in_a_line([50, 60, 70], 2)
    given = np.where((labels == known) & (np.arange(180) % 9 == 0), 1, -1)
    cuts = carry_out(cuts_of(X, np.minimum(labels, 1), "VVV", given=given))
    assert_close(cuts.split(np.array([1])).means[1], X[labels == known].mean(0), 1e-9)


def test_cuts_in_a_batch_are_those_made_alone():
    def plans():
        for seed, name in enumerate(["VVV", "EEV", "EEE", "VEE", "VII", "EVI", "VVV"]):
            X, labels = groups(40 + 70 * seed, 3, 2 + seed % 3, 2.0, seed)
            yield cuts_of(X.round(), labels, name, seed, weights=1.0 + np.arange(len(X)) % 3 if seed % 2 else None)

    for batched, alone in zip(carry_out(together(plans())), map(carry_out, plans()), strict=True):
        assert_array_equal(batched.ranking, alone.ranking)
        for name in ("counts", "means", "scatter"):
            assert_close(*(getattr(cuts.split(alone.ranking), name) for cuts in (batched, alone)), 1e-12)


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("K", [1, 2, 8, 9, 35])
def test_pair_entropies_are_those_of_the_definition(backend, K):
    rng = np.random.default_rng(K)
    resp, weights = rng.dirichlet(np.full(K + 1, 0.3), 60)[:, :K], rng.uniform(0, 2, 60)
    resp[0], resp[1] = 1 / K, 0  # all the pairs, and none
    p, q = resp[:, :, None], resp[:, None, :]
    terms = (entr(p) + entr(q) - entr(p + q)) * (np.minimum(p, q) > 0.005) * (1 - np.eye(K))
    lower = np.zeros((K, K))
    for some in (slice(3), slice(3, None)):
        get_backend(backend).pair_entropies(resp[some], weights[some], 0.005, lower)
    found = lower + lower.T
    np.testing.assert_allclose(found, np.tensordot(weights, terms, 1), 1e-11)


def test_overlaps_from_some_rows_are_near_those_from_all(monkeypatch):
    owners = np.arange(48_000) % 4  # an even stride would miss some components
    means = np.array([[0.0], [2], [10], [11]])
    sample = Sample(
        Rows(means[owners] + np.random.default_rng(0).normal(size=(48_000, 1))), get_backend("numba"), 48_000
    )
    mixture = Mixture(np.full(4, 0.25), means, Spherical(np.ones((4, 1))))
    some = merges._pair_entropies(mixture, sample)
    monkeypatch.setattr(merges, "LEAST_ROWS", 48_000)
    whole = merges._pair_entropies(mixture, sample)
    assert 0 < np.abs(some - whole).max() < 0.03 * whole.max()


@pytest.mark.parametrize("name", ["VVI", "VVV", "EII"])
@pytest.mark.parametrize("scale", [1, 1e-15, 1e15])
def test_long_rows_are_cut_alike_in_float32(name, scale):
    X, labels = in_a_line([300, 5000, 450, 300], 40)
    X = ((X + 1000) * scale).astype(np.float32)
    labels, ridge = np.minimum(labels, 2), 1e-6 * scale**2
    single, double = (carry_out(cuts_of(rows, labels, name, ridge=ridge)) for rows in (X, X.astype(float)))
    assert_array_equal(single.ranking, double.ranking)
    assert_close(single.halves.counts, double.halves.counts, 1e-2)
    assert sorted(single.halves.counts[4:]) == [300, 450]

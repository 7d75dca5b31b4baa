"""The best cut of each component in two, which a search asks of the backend."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from cases import assert_close, groups
from numpy.testing import assert_array_equal

from fastgmm.core.backend import Comparison, CutRequest, Threshold, get_backend
from fastgmm.core.covariance import Diagonal
from fastgmm.core.mixture import Components
from fastgmm.core.rows import Rows
from fastgmm.core.scatter import DIAG, FULL, POOLED
from fastgmm.families.gaussian.family import Gaussian
from fastgmm.models.covariance_models import MODELS

KERNELS = get_backend("numba")


def request(X, labels, name, seed=0, weights=None, given=None, ridge=1e-6):
    """Ask for the cuts of the mixture that has a component for each label."""
    rows, model = KERNELS.load(Rows(X, weights, given)), MODELS[name]
    stats = KERNELS.load(Rows(X, weights, labels)).labelled(range(labels.max() + 1), model.scatter)
    mixture = Gaussian(model=model, ridge=np.full(X.shape[1], ridge)).maximise(stats, None)
    units = np.sqrt(mixture.covariance.scatter.pool(mixture.weights) @ mixture.covariance.variances)
    floors, kind = np.full((1, X.shape[1]), ridge), (model.own_volumes, model.own_matrices, model.scatter)
    return CutRequest(rows, mixture.components(), units, floors, 5, *kind, np.random.RandomState(seed))


def cuts_of(*arguments, **options):
    return KERNELS.cuts([request(*arguments, **options)])[0]


def ranking(cuts):
    return np.argsort(-cuts.misfits, kind="stable")[: np.count_nonzero(cuts.misfits > -np.inf)]


def in_a_line(sizes, d):
    """Return groups of which the last two lie much closer together than the rest."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(d).normal(size=(len(labels), d))
    X[:, 0] += 100 * np.minimum(labels, len(sizes) - 2) + 14 * (labels == len(sizes) - 1)
    return X, labels


@pytest.mark.parametrize(("name", "d"), [("VVV", 1), ("VVV", 3), ("EEE", 3), ("VVI", 3), ("EII", 2)])
def test_the_component_with_two_groups_is_cut_between_them(name, d):
    X, labels = in_a_line([6, 1100, 40, 450, 300], d)  # these are cut in lots of several lengths
    cuts = cuts_of(X, np.minimum(labels, 3), name)
    assert ranking(cuts)[0] == 3
    assert 0 not in ranking(cuts)  # it has too few rows
    halves = 6 + cuts.halves.means[6:, 0].argsort()
    assert_close(cuts.halves.counts[halves], [450, 300], 1e-9)
    assert_close(cuts.halves.means[halves], [X[labels == k].mean(0) for k in (3, 4)], 1e-9)


@pytest.mark.parametrize("known", [1, 2])
def test_a_class_keeps_the_half_with_its_labelled_rows(known):
    X, labels = in_a_line([50, 60, 70], 2)
    given = np.where((labels == known) & (np.arange(180) % 9 == 0), 1, -1)
    cuts = cuts_of(X, np.minimum(labels, 1), "VVV", given=given)
    assert_close(cuts.halves.means[2], X[labels == known].mean(0), 1e-9)


@pytest.mark.parametrize("names", [["VVV", "EEV", "VVV"], ["EEE", "VEE", "EEE"], ["VII", "EVI", "VVI"]], ids="+".join)
def test_cuts_in_a_batch_are_those_made_alone(names):
    def requests():
        for seed, name in enumerate(names * 2):
            X, labels = groups(40 + 70 * seed, 3, 2 + seed % 3, 2.0, seed)
            yield request(X.round(), labels, name, seed, weights=1.0 + np.arange(len(X)) % 3 if seed % 2 else None)

    for batched, each in zip(KERNELS.cuts(list(requests())), requests(), strict=True):
        (alone,) = KERNELS.cuts([each])
        assert_array_equal(ranking(batched), ranking(alone))
        # The halves of a tied model have only the variances, unless another request wants matrices.
        for name in ("counts", "means", "scatter"):
            assert_close(getattr(batched.halves.reduced(alone.halves.form), name), getattr(alone.halves, name), 1e-12)


@pytest.mark.parametrize("name", ["VVI", "VVV", "EII"])
@pytest.mark.parametrize("scale", [1, 1e-15, 1e15])
def test_long_rows_are_cut_alike_in_float32(name, scale):
    X, labels = in_a_line([300, 5000, 450, 300], 40)
    X = ((X + 1000) * scale).astype(np.float32)
    labels, ridge = np.minimum(labels, 2), 1e-6 * scale**2
    single, double = (cuts_of(rows, labels, name, ridge=ridge) for rows in (X, X.astype(float)))
    assert_array_equal(ranking(single), ranking(double))
    assert_close(single.halves.counts, double.halves.counts, 1e-2)
    assert sorted(single.halves.counts[4:]) == [300, 450]


@pytest.mark.parametrize("level", [-1e3, -8, -3])
def test_an_earlier_pass_does_not_change_which_rows_score_low(level):
    rng = np.random.default_rng(0)
    rows, means = Rows(rng.standard_t(3, size=(3000, 3)) * 2), rng.normal(size=(6, 3)) * 2
    fitted = Components(np.log(rng.dirichlet(np.ones(6) / 3)), means, Diagonal(rng.uniform(0.1, 9, (6, 3))))
    ruler, loaded = replace(fitted, log_weights=rng.normal(3, 2, 6)), get_backend("numba").load(rows)
    expected = rows.X[loaded.evaluate(ruler, "score", rows.X.dtype) < level]
    loaded.likeliest(fitted)
    assert_array_equal(loaded.scoring_below(ruler, level, 3000).X, expected)


def tables():
    """Yield rows with and without weights, two models of each, and their scores. One is too long for a shared pass."""
    for seed, n in enumerate([40, 100_000, 300, 7]):
        rng = np.random.default_rng(seed)
        rows = Rows(rng.normal(size=(n, 2)), rng.uniform(0.1, 2, n) if seed % 2 else None)
        models = [Components(rng.normal(size=K), rng.normal(size=(K, 2)), Diagonal(np.ones((K, 2)))) for K in (2, 3)]
        yield rows, models, [get_backend("numpy").load(rows).evaluate(each, "score", rows.X.dtype) for each in models]


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("below", [False, True])
def test_the_rows_on_one_side_of_each_threshold_make_a_cluster(backend, below):
    backend, thresholds = get_backend(backend), []
    for rows, models, scores in tables():
        thresholds.append(Threshold(backend.load(rows), models[0], scores[0].mean()))
    nothing = thresholds[0]._replace(level=-np.inf if below else np.inf)
    stats = backend.statistics_by_score([*thresholds, nothing], below, FULL)
    assert stats.counts[-1] == 0 == backend.statistics_by_score([nothing], below, FULL).counts.item()
    for i, (rows, _, scores) in enumerate(tables()):
        weights = ((scores[0] < scores[0].mean()) == below) * (1 if rows.weights is None else rows.weights)
        assert_close(stats.means[i], np.average(rows.X, 0, weights), 1e-10)
        assert_close(stats.covariances[i], np.cov(rows.X.T, aweights=weights, ddof=0), 1e-10)


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_the_standard_error_of_each_gain(backend):
    backend, requests, expected = get_backend(backend), [], []
    for rows, models, (new, old) in tables():
        requests.append(Comparison(backend.load(rows), *models, cap=0.5))
        gains, weights = np.minimum(new - old, 0.5), rows.weights
        expected.append(np.sqrt(rows.weight * np.cov(gains, aweights=weights, ddof=0)))
    assert_close(backend.gain_errors(requests), expected, 1e-10)


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("form", [FULL, POOLED, DIAG])
@pytest.mark.parametrize("n_tables", [1, 4])
def test_each_table_is_divided_among_the_components_of_its_own_model(backend, form, n_tables):
    backend, each, models = get_backend(backend), [], []
    for i, (rows, both, _) in enumerate(islice(tables(), n_tables)):
        each.append(replace(rows, labels=np.arange(len(rows)) % 3 - 1) if i == 2 else rows)
        models.append(both[i % 2])
    found = backend.statistics_by_component([backend.load(rows) for rows in each], models, form)
    for rows, model, stats in zip(each, models, found, strict=True):
        expected = get_backend("numpy").load(rows).expectation(model, form, hard=True).stats
        assert_close(stats.counts, expected.counts, 1e-10)
        assert_close(stats.sums, expected.sums, 1e-10)
        assert_close(stats.scatter, expected.scatter, 1e-10)

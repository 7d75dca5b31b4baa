"""Each pass of the PyTorch backend against the reference, and the numerical rules of docs/model.md."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import assert_close, groups
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm.backends.torch import memory
from fastgmm.core.backend import CutRequest, get_backend, n_draws
from fastgmm.core.covariance import FORMS, CannotBeFitted, Full, SingularCovariance
from fastgmm.core.mixture import Components, Noise
from fastgmm.core.rows import DOUBLE, Rows
from fastgmm.core.scatter import DIAG, FULL, POOLED

REFERENCE = get_backend("numpy")

each_form = pytest.mark.parametrize("form", FORMS)
each_scatter = pytest.mark.parametrize("scatter", [FULL, POOLED, DIAG], ids=lambda scatter: scatter.name)


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_NUMBERS", {"cpu": 4000, "cuda": 5000})


@pytest.fixture
def both(device):
    """Loads rows into the PyTorch backend, and into the reference."""
    return lambda rows: (get_backend("torch", device).load(rows), REFERENCE.load(rows))


def problem(n, d, K, form, dtype=np.float64, separation=1.0):
    rng = np.random.default_rng([n, d, K])
    means = rng.normal(size=(K, d)) * separation
    X = (means[rng.integers(K, size=n)] + rng.normal(size=(n, d))).astype(dtype)
    roots = np.eye(d) + rng.normal(size=(K, d, d)) * 0.2 / np.sqrt(d)
    full = roots @ roots.mT
    covariances = {"full": full, "tied": full[:1], "diag": FULL.diagonal(full), "spherical": full[:, 0, :1]}[form]
    components = Components(np.log(rng.dirichlet(np.full(K, 5))), means, FORMS[form].factorised(covariances).implied)
    return Rows(X, rng.random(n) * 2 if n % 2 else None), components


def assert_same_stats(got, want, tolerance=1e-11):
    assert got.form is want.form
    assert_allclose(got.counts, want.counts, rtol=tolerance)
    assert_close(got.means[want.counts > 0], want.means[want.counts > 0], tolerance)
    assert_close(got.scatter, want.scatter, tolerance)
    assert got.noise == pytest.approx(want.noise, rel=tolerance)


def assert_same_pass(loaded, components, scatter, hard=False):
    got, want = (rows.expectation(components, scatter, hard) for rows in loaded)
    assert_allclose([got.weight, got.log_likelihood], [want.weight, want.log_likelihood], rtol=1e-12)
    assert got.entropy == pytest.approx(want.entropy, abs=1e-12 * abs(want.log_likelihood))
    assert_same_stats(got.stats, want.stats)


@each_form
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize(("n", "d", "K"), [(1, 3, 2), (50, 1, 1), (901, 2, 5), (700, 17, 3), (301, 70, 40)])
def test_a_pass(both, form, dtype, n, d, K):
    rows, components = problem(n, d, K, form, dtype, separation=d**-0.5)
    assert_same_pass(both(rows), components, FORMS[form].scatter)


@each_form
@each_scatter
@pytest.mark.parametrize("hard", [False, True])
def test_a_pass_with_labels_and_noise(both, form, scatter, hard):
    rows, components = problem(801, 4, 3, form)
    rows = replace(rows, labels=np.where(np.arange(801) % 5, -1, np.arange(801) % 3))
    components.noise = Noise(0.2, np.array([[-3.0] * 4, [3.0] * 4]))
    assert_same_pass(both(rows), components, scatter, hard)


@each_form
@pytest.mark.parametrize("separation", [30, 1e3, 1e8])
@pytest.mark.parametrize("miss", [0, 0.01])
def test_no_large_moment_is_subtracted(both, form, separation, miss):
    rows, components = problem(900, 5, 4, form, separation=separation)
    components.means = components.means * (1 + miss)
    assert_same_pass(both(rows), components, FORMS[form].scatter)


@each_form
def test_a_constant_column_has_no_scatter_at_all(both, form):
    rows, components = problem(600, 3, 3, form)
    rows.X[:, 1] = 0.1
    stats = both(rows)[0].expectation(components, FORMS[form].scatter).stats
    assert not stats.sums_of_squares[:, 1].any() and (stats.means[:, 1] == 0.1).all()


@each_form
def test_starved_and_empty_components(both, form):
    rows, components = problem(600, 3, 4, form)
    components.log_weights[1], components.means[2] = -400, 1e4
    assert_same_pass(both(rows), components, FORMS[form].scatter)
    stats = both(rows)[0].expectation(components, FORMS[form].scatter).stats
    assert stats.counts[1] > 0 and stats.counts[2] == 0
    assert_array_equal(stats.means[2], components.means[2])


@each_form
@pytest.mark.parametrize("noise", [None, Noise(0.3, np.array([[-2.0] * 5, [2.0] * 5]))], ids=["plain", "noise"])
@pytest.mark.parametrize("separation", [1, 1e6])
def test_each_output(both, form, noise, separation):
    rows, components = problem(700, 5, 6, form, separation=separation)
    components.noise = noise
    for output in ("joint", "proba", "score", "label", "best", "top"):
        got, want = (loaded.evaluate(components, output, DOUBLE, 3) for loaded in both(rows))
        assert got.dtype == want.dtype and type(got) is np.ndarray
        assert_allclose(got, want, rtol=1e-10, atol=1e-300)


@each_form
def test_a_row_whose_distances_overflow(both, form):
    rows, components = problem(20, 3, 3, form)
    rows.X[4] = 1e200
    loaded = both(rows)[0]
    scores = loaded.evaluate(components, "score", DOUBLE)
    assert scores[4] == -np.inf and np.isfinite(np.delete(scores, 4)).all()
    for call in (lambda: loaded.evaluate(components, "label", DOUBLE), lambda: loaded.expectation(components, DIAG)):
        with pytest.raises(CannotBeFitted, match="too large for float64"):
            call()


@each_form
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_named(both, form, value, word):
    rows, components = problem(500, 3, 3, form)
    rows.X[471, 2], components.noise = value, Noise(0.1, np.array([[-2.0] * 3, [2.0] * 3]))
    loaded = both(replace(rows, labels=np.zeros(500, int)))[0]
    calls = [
        lambda output=output: loaded.evaluate(components, output, DOUBLE) for output in ("joint", "score", "label")
    ]
    for call in (*calls, lambda: loaded.expectation(components, None), lambda: loaded.labelled(range(1), DIAG)):
        with pytest.raises(CannotBeFitted, match=rf"{word}.* row 471 .* column 2"):
            call()


@each_scatter
@pytest.mark.parametrize("offset", [0, 1e9])
def test_statistics_from_labels_responsibilities_and_groups(both, scatter, offset):
    rows, components = problem(901, 4, 3, "full")
    rng, components.means = np.random.default_rng(0), components.means + offset
    rows = replace(rows, X=rows.X + offset)
    labelled = replace(rows, X=rows.X.copy(), labels=rng.choice([1, 5, 6, 8, 20], 901))
    labelled.X[labelled.labels == 20] = np.nan  # in no class that is asked for
    assert_same_stats(*(loaded.labelled(range(5, 9), scatter) for loaded in both(labelled)))
    assert_same_stats(*(loaded.weighted(scatter) for loaded in both(replace(rows, resp=rng.random((901, 5))))))
    shuffled, sizes = replace(rows, index=rng.permutation(901)), np.array([300, 20, 581])
    for got, want in zip(*(loaded.grouped(sizes, components, scatter) for loaded in both(shuffled)), strict=True):
        assert_same_stats(got, want)


@pytest.mark.parametrize(("n", "gap"), [(501, 0), (5000, 0), (501, 1e9)])
def test_k_means(both, n, gap):
    """With a ``gap``, the clusters are far closer to each other than to the middle of the data."""
    X, labels = groups(n, 3, 6)
    rows = Rows(X + gap * (labels[:, None] > 2), np.random.default_rng(0).random(n) if n % 2 else None)
    draws, loaded = np.random.default_rng(1).random(n_draws(6)), both(rows)
    seeds, wanted = (each.seeds(6, draws) for each in loaded)
    assert_array_equal(seeds, wanted)
    (centres, stats), (wanted, wanted_stats) = (each.kmeans(seeds, FULL) for each in loaded)
    assert_close(centres, wanted, 1e-13)
    assert_same_stats(stats, wanted_stats)


@each_form
@pytest.mark.parametrize(("d", "floor"), [(1, 0.0), (4, 0.0), (4, 0.5), (70, 0.0)])
def test_cuts(device, form, d, floor):
    rows, components = problem(801, d, 3, form, separation=3)

    def cut(backend):
        floors, scatter, rng = np.full((1, d), floor), DIAG, np.random.RandomState(0)
        request = CutRequest(backend.load(rows), components, np.ones(d), floors, 5, True, form == "full", scatter, rng)
        return backend.cuts([request])[0]

    got, want = cut(get_backend("torch", device)), cut(REFERENCE)
    assert_allclose(got.misfits, want.misfits, rtol=1e-8)
    assert_same_stats(got.halves, want.halves)


def test_wide_matrices_are_factorised_on_the_device(card):
    roots = np.random.default_rng(0).normal(size=(2, 3, 130, 200))
    values, algebra = roots @ roots.mT, get_backend("torch", "cuda").algebra
    assert_close(algebra.factorised(Full, values).factors, Full.factorised(values).factors, 1e-12)
    eigenvalues, eigenvectors = algebra.eigh(values)
    assert_close(eigenvectors * eigenvalues[..., None, :] @ eigenvectors.mT, values, 1e-12)
    assert card.uploaded >= 2 * values.nbytes
    values[1, 2, 7, 7] = 0
    with pytest.raises(SingularCovariance):
        algebra.factorised(Full, values)


@each_form
def test_the_callers_settings_for_pytorch_change_nothing(both, form):
    rows, components = problem(500, 20, 4, form, np.float32)
    plain = both(rows)[0].expectation(components, FULL)
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode(), torch.device("meta"):
        changed = both(rows)[0].expectation(components, FULL)
    assert changed.log_likelihood == plain.log_likelihood
    assert_array_equal(changed.stats.scatter, plain.stats.scatter)

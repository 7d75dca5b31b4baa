"""Every kernel against the reference, around every vector, strip, tile and block edge."""

import ctypes
import mmap
import os
import tracemalloc
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from cases import assert_close, with_gaps
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import (
    FAST,
    SCATTER,
    SLOW,
    TOLERANCE,
    assert_same_stats,
    check_outputs,
    check_pass,
    each_dtype,
    each_form,
    problem,
    taking,
)
from scipy.spatial.distance import cdist

from fastgmm.backends.host.kmeans import KMeans
from fastgmm.backends.numba import assignments, kmeans
from fastgmm.backends.numba.densities import DENSITIES
from fastgmm.backends.numba.kernels.codes import RADIUS
from fastgmm.backends.numba.kernels.moments import OFTEN
from fastgmm.core.backend import n_draws
from fastgmm.core.covariance import FORMS, Diagonal
from fastgmm.core.mixture import Components
from fastgmm.core.rows import GRAIN, Rows
from fastgmm.core.scatter import DIAG, FULL

pytestmark = pytest.mark.usefixtures("poisoned_scratch")
native = pytest.mark.native

# Narrow rows get kernels compiled for their exact width. Other CPUs' shapes run those at 3 and 9 columns only.
WIDTHS = {"narrow": [1, 2, 4, 5, 7, 8, 12, 13, 15, 16], "wide": [17, 24, 31, 32, 33, 48, 63, 64, 65, 130]}
LENGTHS = sorted({1, 2, 3} | {n + step for n in (6, 8, 12, 16, 24, 32, 64, 128, 192, 384, 768) for step in (-1, 0, 1)})


@each_dtype
@each_form
@pytest.mark.parametrize("widths", [pytest.param("narrow", marks=native), "wide"])
def test_every_width(widths, form, dtype):
    for d in WIDTHS[widths]:
        rows, components = problem(201, d, 4, form, dtype)
        check_pass(rows, components, form)
        check_outputs(rows, components)


@each_dtype
@each_form
@pytest.mark.parametrize("d", [3, 9])
def test_every_length(d, form, dtype):
    for n in LENGTHS:
        rows, components = problem(n, d, 3, form, dtype)
        check_pass(rows, components, form)
        check_outputs(rows, components)


@each_dtype
@each_form
def test_every_number_of_components(form, dtype):
    for K in [1, 2, 3, 4, 5, 6, 7, 64, 257]:
        rows, components = problem(400 if K < 64 else 200, 9, K, form, dtype)
        check_pass(rows, components, form)
        check_outputs(rows, components)


@each_form
@native
@pytest.mark.parametrize("d", [2, 9])
def test_many_blocks_of_well_separated_clusters(d, form):
    rows, components = problem(40_001, d, 7, form, "float64", spread=20)
    check_pass(rows, components, form)
    check_outputs(rows, components)


@pytest.mark.parametrize("form", ["diag", "spherical"])
def test_float32_tiles_make_up_for_means_that_they_cannot_hold(form):
    rows, components = problem(9001, 39, 7, form, "float64")
    rows = replace(rows, X=(rows.X + 1e5).astype(np.float32))
    components = replace(components, means=components.means + 1e5)
    with taking(rows, components, DENSITIES[FORMS[form]].shifted):
        got, want = (backend.expectation(rows, components, DIAG) for backend in (FAST, SLOW))
        assert_close(*(backend.evaluate(rows, components, "joint", rows.X.dtype) for backend in (FAST, SLOW)), 1e-6)
    assert_close(got.stats.scatter, want.stats.scatter, 2e-5)
    assert_allclose(got.stats.means, want.stats.means, rtol=0, atol=2e-5)


@each_form
@pytest.mark.parametrize("hard", [False, True])
def test_labels_and_hard_assignment(form, hard):
    for n in (11, 385):
        rows, components = problem(n, 7, 4, form, "float64")
        check_pass(replace(rows, labels=np.random.default_rng(0).integers(-4, 4, n)), components, form, hard)


@each_form
@pytest.mark.parametrize(
    ("n", "d", "share"),
    [
        pytest.param(50, 1, 0.3, marks=native),
        pytest.param(9001, 3, 0.25, marks=native),
        (193, 3, 0.7),
        (300, 9, 0.2),
        (20, 70, 0.3),
        (97, 33, 0.04),  # a last row that is whitened alone
    ],
)
def test_gaps_in_common_and_rare_patterns(n, d, share, form):
    rows, components = problem(n, d, 11 if d == 9 else 3, form, "float64")
    rows = replace(rows, X=with_gaps(rows.X, share), missing=True)
    check_pass(rows, components, form)
    check_pass(rows, components, form, hard=True)
    check_pass(rows, components, "full")  # as the start of a full model does, under spheres
    check_outputs(rows, components)


@pytest.mark.parametrize("form", ["full", "tied"])
@pytest.mark.parametrize("d", [5, 40])
def test_rare_patterns_that_run_on_across_tiles_under_distant_components(d, form):
    rows, components = problem(900, d, 10, form, "float64", spread=20)
    patterns = np.random.default_rng(0).random((4, d)) < 0.4
    rows = replace(rows, X=np.where(patterns[np.arange(900) // 250], np.nan, rows.X), missing=True)
    check_pass(rows, components, form)
    check_outputs(rows, components)


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@pytest.mark.parametrize(("d", "dtype"), [(3, "float64"), pytest.param(4, "float64", marks=native), (9, "float32")])
@pytest.mark.parametrize("n", [400, 60_000])
def test_a_few_incomplete_rows_among_complete_ones(n, d, dtype):
    rows, components = problem(n, d, 3, "full", dtype)
    X, rng = at_end_of_memory(rows.X), np.random.default_rng(d)
    X[rng.random(n) < 0.03, 1] = np.nan
    X[[0, 1, 3, 191, 192, 385, 386, 387, n - 3, n - d % 2 - 1], 0] = np.nan  # at the edges of tiles
    rows = replace(rows, X=X, missing=True)
    check_pass(rows, components, "full")
    check_outputs(rows, components)


@pytest.mark.parametrize("scatter", [FULL, DIAG], ids=["full", "diag"])
@pytest.mark.parametrize(
    ("d", "dtype"),
    [(3, "float64"), (9, "float32"), (17, "float64")]
    + [pytest.param(d, "float64", marks=native) for d in (1, 4, 8, 16, 33)],
)
def test_known_assignments(d, dtype, scatter):
    for n in (1, 63, 767, 768, 769, 3001):
        rows, _ = problem(n, d, 5, "diag", dtype)
        rng = np.random.default_rng(n)
        labelled = replace(rows, weights=rows.weights if d in (3, 17) else None, labels=rng.integers(-2, 5, n))
        assert_same_stats(*(backend.labelled(labelled, range(-1, 4), scatter) for backend in (FAST, SLOW)), 1e-12)
        resp = rng.random((n, 3)) * (rng.random((n, 3)) < 0.9)
        assert_same_stats(*(backend.weighted(rows, resp, scatter) for backend in (FAST, SLOW)), 1e-12)


@native
@pytest.mark.parametrize("scatter", [FULL, DIAG], ids=["full", "diag"])
def test_many_classes_are_taken_by_ranges(scatter, monkeypatch):
    monkeypatch.setattr(assignments, "RANGE_NUMBERS", 0)
    rows, _ = problem(3001, 3, 5, "diag", "float64")
    labels = np.random.default_rng(0).integers(-80, 400, 3001)
    rows = replace(rows, labels=np.where((labels > 50) & (labels < 200), 7, labels))  # one range is empty
    for part in (rows, replace(rows, index=np.arange(0, 3001, 2))):
        assert_same_stats(*(backend.labelled(part, range(-5, 300), scatter) for backend in (FAST, SLOW)), 1e-12)


@native
def test_many_classes_take_memory_in_proportion_to_their_statistics():
    rows = Rows(np.random.default_rng(0).normal(size=(200_000, 9)), labels=np.arange(200_000) % 50_000, n_jobs=8)
    FAST.labelled(rows.take(slice(10)), range(10), FULL)  # compile first
    tracemalloc.start()
    stats = FAST.labelled(rows, range(50_000), FULL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * stats.squares.nbytes
    assert_close(stats.means, rows.X.reshape(4, -1, 9).mean(0), 1e-12)


def always_code(monkeypatch, coded=True):
    """Take the route by codes, or never. Return a list that gains an entry whenever rows are encoded."""
    written, write = [], kmeans.Codes.write
    monkeypatch.setattr(kmeans.Codes, "write", lambda *args: written.append(write(*args)))
    monkeypatch.setattr(kmeans, "MOST_UNRESOLVED", 1)
    monkeypatch.setattr(kmeans, "_codes_pay", lambda *_: coded)
    return written


def check_seeding(rows, centres, K, group, dtype):
    closest = [np.full(len(rows), np.inf, dtype) for _ in range(2)]
    rounds = [backend.seeding(rows, K, state, group) for backend, state in zip((FAST, SLOW), closest, strict=True)]
    for k in range(len(centres) - K + 1):
        assert_allclose(*(one_round(centres[k : k + K]) for one_round in rounds), TOLERANCE[dtype])
        assert_allclose(*closest, TOLERANCE[dtype])


@each_dtype
@pytest.mark.parametrize("group", [1, 32, 128, GRAIN])
@pytest.mark.parametrize(("d", "K"), [(3, 3), (17, 3), (130, 7)])
def test_seeding_rounds(d, K, group, dtype):
    for n in (7, 385, 3001, 40_001 if K < 4 else 1):
        rows, components = problem(n, d, K + 4, "spherical", dtype, spread=2)
        check_seeding(rows, components.means, K, group, dtype)


each_trouble = pytest.mark.parametrize("trouble", ["outliers", "offset", "tight groups", "repeats", "one wide column"])


def troubled(trouble, dtype):
    """Return rows that codes resolve badly."""
    X, numbers = np.random.default_rng(0).normal(size=(5000, 9)), np.arange(5000)[:, None]
    return {
        "outliers": np.where(numbers % 499 == 3, X * 1e6, X),
        "offset": X + 1e4,
        "tight groups": X / 1000 + numbers % 3,
        "repeats": X * (numbers % 5 == 3),
        "one wide column": X * [300, *[1] * 8],
    }[trouble].astype(dtype)


@native
def test_rows_that_codes_cannot_tell_apart_get_none():
    def has_grid(X):
        return kmeans.grid_for(Rows(X), X.dtype) is not None

    assert has_grid(troubled("outliers", "float64"))
    assert has_grid(troubled("offset", "float32"))
    assert not has_grid(troubled("tight groups", "float64"))
    assert not has_grid(np.zeros((100, 3)))


@each_dtype
@pytest.mark.parametrize(
    ("d", "K", "coded"), [(3, 5, False), (17, 5, False), (3, 70, True), (17, 9, True), (196, 7, True)]
)
def test_lloyd_rounds(d, K, coded, dtype, monkeypatch):
    written = always_code(monkeypatch, coded)
    for n in (7, 385, 3001):
        rows, components = problem(n, d, K, "diag", dtype, spread=2)
        both = [replace(rows, labels=np.zeros(n, np.int64)) for _ in range(2)]
        fast, slow = (b.lloyd(r, components.means, rows.X.dtype) for b, r in zip((FAST, SLOW), both, strict=True))
        for _ in range(12):  # late rounds skip most rows
            got, want = next(fast), next(slow)
            assert_array_equal(both[0].labels, both[1].labels)
            assert_close(got[0], want[0], 1e-12)
            assert_close(got[1], want[1], 1e-12)
            assert got[2] == pytest.approx(want[2], rel=1e-10, abs=1e-24)
    assert bool(written) == coded


@native
@pytest.mark.parametrize("form", ["full", "diag"])
def test_means_that_move_far_are_followed_in_float32(form):
    rows, components = problem(2000, 9, 3, form, "float32", spread=30)
    rows.X[:] = rows.X / 100 + 3 * components.means[np.arange(2000) % 3]
    with taking(rows, components):
        got = FAST.expectation(rows, components, SCATTER[form])
    assert_close(got.stats.scatter, SLOW.expectation(rows, components, SCATTER[form]).stats.scatter, 2e-5)


@native
@pytest.mark.parametrize("form", ["C", "F", "uint8"])
def test_codes_change_no_label(form):
    """Whole numbers give exact ties, some centres are equal, some rows are far, and a centre comes back from afar."""
    X = np.random.default_rng(0).integers(0, 12, (60_001, 4)).astype(float)
    X[::1000] += 200
    centres = np.r_[X[1:98], X[1:3], X[:1] * 1.5]
    given = X.astype(form) if form == "uint8" else np.asarray(X, order=form)
    coded, measured = (Rows(each, labels=np.zeros(len(X), np.int64), n_jobs=2) for each in (given, X))
    assert kmeans._codes_pay(coded, len(centres), X.dtype)
    rounds = FAST.lloyd(coded, centres, X.dtype)
    for _ in range(15):
        following = next(rounds)[1]
        measured.labels[:] = FAST.evaluate(measured, Components.unit(centres), "label", X.dtype)
        assert_array_equal(coded.labels, measured.labels)
        centres = following


@native
@each_dtype
@each_trouble
def test_codes_never_rule_out_the_nearest_centre(trouble, dtype, monkeypatch):
    X, written = troubled(trouble, dtype), always_code(monkeypatch)
    rows, centres = Rows(X, labels=np.zeros(len(X), np.int64), n_jobs=2), X[:40].astype(np.float64)
    rounds = FAST.lloyd(rows, centres, X.dtype)
    for _ in range(25):
        distances, centres = cdist(X, centres.astype(dtype)), next(rounds)[1]
        assert_allclose(distances[np.arange(len(X)), rows.labels], distances.min(1), TOLERANCE[dtype])
    assert written


def labels_on_grid(X, centres, grid, monkeypatch):
    """Return the labels from one round of k-means on codes with this grid."""
    written, rows = always_code(monkeypatch), Rows(X, labels=np.zeros(len(X), np.int64))
    monkeypatch.setattr(kmeans, "grid_for", lambda *_: grid)
    next(FAST.lloyd(rows, centres, X.dtype))
    assert written
    return rows.labels


@native
def test_a_centre_beyond_the_range_of_the_codes_does_not_take_the_rows_at_their_edge(monkeypatch):
    X = np.random.default_rng(0).normal(size=(3000, 2))
    grid = kmeans.Grid(np.zeros(2), steps_per_unit=RADIUS / 3, error=2.0)  # so (50, 0) has the code of (3, 0)
    assert not labels_on_grid(X, np.array([[0.0, 0], [50, 0]]), grid, monkeypatch).any()


@native
def test_float32_rounding_of_codes_decides_no_label(monkeypatch):
    """Far from the origin, the squared distances of close codes are small differences of large numbers."""
    X = 0.99 + np.random.default_rng(0).random((3000, 1)) / 2000
    labels = labels_on_grid(X, X[:4], kmeans.Grid(np.zeros(1), RADIUS, error=1.01), monkeypatch)
    assert_array_equal(labels, cdist(X, X[:4]).argmin(1))


@native
def test_late_rounds_on_codes_read_few_rows(monkeypatch):
    """Once every row is overwritten with one centre, only those that a round reads can join its cluster."""
    X, written = np.random.default_rng(0).normal(size=(20_000, 3)), always_code(monkeypatch)
    rows = Rows(X, labels=np.zeros(len(X), np.int64))
    rounds = FAST.lloyd(rows, X[:100].copy(), X.dtype)
    *_, (_, centres, _) = islice(rounds, 20)
    before, X[:] = rows.labels.copy(), centres[0]
    next(rounds)
    assert written
    assert 0 < np.mean(rows.labels != before) < 0.05


@each_dtype
def test_rows_that_many_components_list_give_the_same_moments(dtype):
    rows, components = problem(1001, 13, 3 * OFTEN, "diag", dtype)
    check_pass(rows, components, "diag")


@native
def test_one_cluster_of_wide_rows_has_them_all():
    X = np.random.default_rng(0).normal(size=(4000, 800))
    counts, means, _ = next(FAST.lloyd(Rows(X, labels=np.zeros(len(X), np.int64)), X[:1], X.dtype))
    assert counts == len(X)
    assert_close(means[0], X.mean(0), 1e-10)


@native
@pytest.mark.parametrize(
    ("others", "weight", "centres"),
    [([1e17, 1.5e17], 1.0, [0, 2.5e17]), ([-30, 30, -31, 31], 1e17, [0, -61, 61])],
    ids=["by value", "by weight"],
)
def test_rows_that_swamped_their_cluster_leave_no_trace(others, weight, centres):
    X = np.array([0.1, 0.2, 0.4, *others])[:, None]
    rows = Rows(X, np.array([1, 1, 1] + [weight] * len(others)), np.zeros(len(X), np.int64))
    rounds = FAST.lloyd(rows, np.array(centres, float)[:, None], X.dtype)
    next(rounds)
    assert rows.labels[3] == 0
    assert next(rounds)[0][0] == 3
    counts, means, _ = next(rounds)
    assert_allclose([counts[0], means[0, 0]], [3, 0.7 / 3], rtol=1e-14)
    assert_allclose(counts[1:], 2 * weight, rtol=1e-14)
    assert_allclose(np.abs(means[1:]), np.abs(others).mean(), rtol=1e-14)


@pytest.mark.parametrize("scale", [1e-150, 1e-19, 0.5, 1e19, 1e150])
def test_determinants_beyond_the_range_of_float64(scale):
    scales = np.array([[scale] * 60, [scale, 1 / scale] * 30, [1 / scale] * 30 + [scale] * 30])
    rows, components = Rows(np.zeros((1, 60))), Components(np.zeros(3), np.zeros((3, 60)), Diagonal(factors=scales))
    assert_close(*(backend.evaluate(rows, components, "joint", rows.X.dtype) for backend in (FAST, SLOW)), 1e-13)


@pytest.mark.parametrize(("dtype", "lowest"), [("float64", -700), ("float32", -85)])
def test_exp_and_log_over_their_whole_range(dtype, lowest):
    """Two unit Gaussians at 0 and 1 have log-odds ``x - 1/2``. Whole multiples of 1/8 keep the squares exact."""
    x = np.arange(lowest * 8, 4) / 8
    rows, components = Rows(x[:, None].astype(dtype)), Components.unit(np.array([[0.0], [1.0]]))
    eps, odds = np.finfo(dtype).eps, np.exp(x - 0.5)
    got = FAST.evaluate(rows, components, "proba", np.dtype(dtype))[:, 1]
    assert (np.abs(got / (odds / (1 + odds)) - 1) < eps * (6 + np.abs(x))).all()
    for K in (1, 2, 3, 11, 1000):
        score = FAST.evaluate(
            Rows(np.zeros((1, 1), dtype)), Components.unit(np.zeros((K, 1))), "score", np.dtype(dtype)
        )
        assert_allclose(score, np.log(K), rtol=2 * eps)


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


@native
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(1, 900),
    d=st.integers(1, 40),
    K=st.integers(1, 12),
    form=st.sampled_from(list(SCATTER)),
    dtype=st.sampled_from(list(TOLERANCE)),
    layout=st.sampled_from(list(LAYOUTS)),
    spread=st.sampled_from([0.1, 1, 4]),
    seed=st.integers(0, 1000),
)
def test_any_shape_and_layout(n, d, K, form, dtype, layout, spread, seed):
    rows, components = problem(n, d, K, form, dtype, seed, spread)
    rows = replace(rows, X=LAYOUTS[layout](rows.X))
    check_pass(rows, components, form)
    check_outputs(rows, components)


def at_end_of_memory(array):
    """Return a copy whose next byte cannot be read."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@each_form
@pytest.mark.parametrize("d", [pytest.param(1, marks=native), 3, 9, 17])
def test_nothing_is_read_past_the_callers_arrays(d, form):
    for n in (1, 385, 769):
        rows, components = problem(n, d, 4, form, "float64")
        rows = Rows(*map(at_end_of_memory, (rows.X, rows.weights, np.arange(n) % 4)))
        covariance = FORMS[form](factors=at_end_of_memory(components.covariance.factors))
        components = Components(*map(at_end_of_memory, (components.log_weights, components.means)), covariance)
        check_pass(rows, components, form)
        for X in (rows.X, at_end_of_memory(rows.X.T).T):
            check_pass(replace(rows, X=X), components, form)
            index = np.arange(n - 1, -1, -2)
            got = FAST.expectation(replace(rows, X=X, index=index), components, SCATTER[form], ridge=1e-3)
            assert_same_stats(got.stats, SLOW.expectation(rows.take(index), components, SCATTER[form]).stats, 1e-12)
        check_outputs(rows, components)
        resp = at_end_of_memory(np.ones((n, 2)))
        assert_same_stats(*(backend.weighted(rows, resp, FULL) for backend in (FAST, SLOW)), 1e-12)
        if d in (3, 17):
            assert_same_stats(*(backend.labelled(rows, range(4), FULL) for backend in (FAST, SLOW)), 1e-12)


@native
def test_a_thin_direction_does_not_cost_a_tied_model_its_common_centre():
    rows, components = problem(3001, 130, 4, "tied", "float64", spread=6)
    flatten = np.eye(130) - (1 - 1e-2) / 130  # as layer normalisation nearly does to embeddings
    rows = replace(rows, X=rows.X @ flatten)
    covariance = type(components.covariance).factorised(flatten @ components.covariance.values @ flatten)
    components = replace(components, means=components.means @ flatten, covariance=covariance.implied)
    assert (np.abs(components.means - components.means.mean(0)) @ np.abs(covariance.factors[0])).max() > 100
    check_pass(rows, components, "tied")


@native
@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@pytest.mark.parametrize("coded", [False, True])
def test_k_means_in_several_blocks_reads_nothing_past_the_rows(coded, monkeypatch):
    X, _ = at_end_of_memory(np.random.default_rng(0).normal(size=(40_001, 9))), always_code(monkeypatch, coded)
    draws = np.random.RandomState(0).random_sample(n_draws(8))
    fast, slow = (KMeans(Rows(X, n_jobs=2), backend).seeds(8, draws) for backend in (FAST, SLOW))
    assert_array_equal(fast, slow)
    got, want = (next(b.lloyd(Rows(X, labels=np.zeros(len(X), np.int64)), fast, X.dtype))[1] for b in (FAST, SLOW))
    assert_close(got, want, 1e-12)

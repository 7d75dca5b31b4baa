"""The low-rank kernels against the reference, and the reference against dense matrices."""

from dataclasses import replace

import numpy as np
import pytest
from cases import assert_close
from numpy.testing import assert_allclose
from problems import FAST, SLOW, TOLERANCE, assert_same_stats, check_outputs, each_dtype, problem

from fastgmm.backends.numba import sketching
from fastgmm.core.covariance import Full
from fastgmm.core.low_rank import LowRank, Sketch, Tempered
from fastgmm.core.rows import DOUBLE
from fastgmm.core.scatter import DIAG, FULL

pytestmark = pytest.mark.usefixtures("poisoned_scratch")


def low_rank_problem(n, d, K, rank, dtype, spread=1.0):
    rows, components = problem(n, d, K, "tied", dtype, spread=spread)
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(K, rank, d)) / np.sqrt(d)
    return rows, replace(components, covariance=LowRank(components.covariance, rng.uniform(0.8, 1.25, K), loadings))


def check_sketch(rows, components, hard=False, tolerance=None, tiles=None):
    """Compare a pass with the reference, and check the types of tile that it tried."""
    tolerance, sketch, tried = tolerance or TOLERANCE[rows.X.dtype.name], Sketch(components.covariance), []
    with pytest.MonkeyPatch.context() as patch:
        one_pass = sketching._sketch
        patch.setattr(sketching, "_sketch", lambda *args: tried.append(args[-1]) or one_pass(*args))
        got, want = (backend.expectation(rows, components, sketch, hard) for backend in (FAST, SLOW))
    assert tried == (tiles or [rows.X.dtype])
    assert_allclose([got.weight, got.log_likelihood], [want.weight, want.log_likelihood], rtol=tolerance)
    assert_close(got.stats.counts, want.stats.counts, tolerance)
    got, want = (summary.stats.about(components.means) for summary in (got, want))
    assert_allclose(got.firsts, want.firsts, rtol=0, atol=tolerance * max(1, np.abs(want.firsts).max(), len(rows)))
    for ours, theirs in zip(sketch.parts(got.squares), sketch.parts(want.squares), strict=True):
        assert_close(ours, theirs, tolerance)


@each_dtype
@pytest.mark.parametrize(
    "shapes",
    [
        [(201, d, 4, min(3, d - 1)) for d in (2, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65, 130)],
        [(n, 9, 3, 2) for n in (1, 2, 11, 12, 13, 23, 24, 25, 63, 64, 65, 383, 384, 385, 769)],
        [(400, 6, K, 1) for K in (1, 2, 3, 4, 7, 65)],
        [(101, 20, 2, rank) for rank in (1, 3, 4, 5, 8, 19)],
    ],
    ids=["columns", "rows", "components", "rank"],
)
def test_every_edge(shapes, dtype):
    for shape in shapes:
        rows, components = low_rank_problem(*shape, dtype)
        check_sketch(rows, components)
        check_outputs(rows, components)


@pytest.mark.parametrize("hard", [False, True])
def test_labels_and_hard_assignment(hard):
    rows, components = low_rank_problem(385, 7, 4, 2, "float64")
    check_sketch(replace(rows, labels=np.random.default_rng(0).integers(-4, 4, 385)), components, hard)


@each_dtype
def test_a_tempered_pass_shares_each_row_among_its_likeliest_components(dtype):
    rows, components = low_rank_problem(385, 17, 5, 2, dtype)
    tempered = Tempered(components.log_weights, components.means, components.covariance, temperature=7.0)
    check_sketch(rows, tempered)
    cold, hot = (FAST.expectation(rows, each, Sketch(each.covariance)).entropy for each in (components, tempered))
    assert cold < hot < rows.weight * np.log(5)


def test_a_rounded_pass_agrees_with_the_reference_to_float32():
    rows, components = low_rank_problem(769, 33, 4, 3, "float64")
    sketch = Sketch(components.covariance)
    got, want = (
        sketching.sketched_pass(rows, components, sketch, False, True),
        SLOW.expectation(rows, components, sketch),
    )
    assert 1e-12 < abs(got.log_likelihood / want.log_likelihood - 1) < TOLERANCE["float32"]
    assert_close(got.stats.scatter, want.stats.scatter, TOLERANCE["float32"])


def test_clusters_far_apart_lose_digits_only_as_their_rows_do():
    check_sketch(*low_rank_problem(20_001, 9, 5, 2, "float64", spread=1e6), tolerance=1e-9)


def test_float32_gives_way_where_it_cannot_resolve_the_model_or_the_move():
    rows, components = low_rank_problem(301, 9, 3, 2, "float32")
    check_sketch(replace(rows, X=rows.X + 1000), components, tolerance=1e-8, tiles=["float32", "float64"])
    covariance = components.covariance
    spiked = replace(components, covariance=LowRank(covariance.shared, covariance.volumes, 100 * covariance.loadings))
    check_sketch(rows, spiked, tolerance=1e-9, tiles=["float64"])


def test_the_reference_agrees_with_dense_matrices():
    rows, components = low_rank_problem(301, 9, 3, 2, "float64")
    frame, sketch = components.covariance, Sketch(components.covariance)
    dense = replace(components, covariance=Full.factorised(frame.values))
    assert_close(*(SLOW.evaluate(rows, each, "joint", DOUBLE) for each in (components, dense)), 1e-13)
    for scatter in (DIAG, FULL):  # the kernels take ordinary moments under a low-rank model too
        stats = SLOW.expectation(rows, dense, scatter).stats
        assert_same_stats(FAST.expectation(rows, components, scatter).stats, stats, 1e-12)
    white = frame.whitening.T @ stats.scatter @ frame.whitening
    want = (white / frame.volumes[:, None, None]).sum(0), frame.axes @ white, white.trace(axis1=1, axis2=2)
    for got, part in zip(sketch.parts(SLOW.expectation(rows, components, sketch).stats.scatter), want, strict=True):
        assert_close(got, part, 1e-12)


@each_dtype
@pytest.mark.parametrize("d", [2, 4])
def test_dense_moments_of_a_few_columns_are_not_those_of_the_whitened_rows(d, dtype):
    rows, components = low_rank_problem(201, d, 3, 1, dtype)
    got, want = (backend.expectation(rows, components, FULL).stats for backend in (FAST, SLOW))
    assert_close(got.means, want.means, TOLERANCE[rows.X.dtype.name])
    assert_close(got.scatter, want.scatter, TOLERANCE[rows.X.dtype.name])

"""The kernels for batches of small problems, each against the NumPy reference."""

from copy import deepcopy

import numpy as np
import pytest
from cases import assert_close, groups
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm.backends import numpy as plain
from fastgmm.backends.host.loaded import HostRows
from fastgmm.backends.numba import batches, passes
from fastgmm.backends.numba.algebra import MOST_ROTATED
from fastgmm.backends.numba.batches import MOST_COLUMNS, SmallPasses
from fastgmm.backends.numba.kernels.matrices import WIDEST
from fastgmm.core.algebra import MEMORY, Algebra, History
from fastgmm.core.backend import Metric, PassRules, get_backend, n_draws
from fastgmm.core.batches import PADDING, components_at, mixture_at, stack, stack_components, stack_mixtures
from fastgmm.core.covariance import Full, SingularCovariance
from fastgmm.core.rows import Rows
from fastgmm.core.scatter import DIAG, FULL, POOLED
from fastgmm.data.dataset import InMemory
from fastgmm.data.loaded import LoadedData
from fastgmm.families.gaussian.family import Gaussian
from fastgmm.fitting.em import climb, stack_families
from fastgmm.fitting.run import Goal, Run
from fastgmm.models.covariance_models import MODELS, NAMES

pytestmark = pytest.mark.usefixtures("poisoned_scratch")

REFERENCE, KERNELS = get_backend("numpy"), get_backend("numba")

WIDTHS = [1, 3, 16, 17, 45, WIDEST]
"""Rows of a matrix that are part of a vector, whole vectors, and whole strips with and without a rest."""

each_form = pytest.mark.parametrize("name", ["VVV", "EEE", "VVI", "VII"])


@pytest.fixture
def kernels_only(monkeypatch):
    """Return a function that takes away every fallback, which would hide a kernel that is wrong or is never chosen."""

    def fail(*_, **__):
        pytest.fail("A fallback answered in place of the kernel.")

    def from_now_on():
        for name in ("eigh", "estimated", "step", "displaced", "lbfgs"):
            monkeypatch.setattr(Algebra, name, fail)
        monkeypatch.setattr(Full, "factorised", fail)
        monkeypatch.setattr(HostRows, "partitions", fail)
        monkeypatch.setattr(HostRows, "expectation", fail)
        monkeypatch.setattr(passes, "expectation", fail)

    return from_now_on


def problem(n, d, K, name, seed=0, separation=2.0, backend=REFERENCE):
    """Return rows, a family, and a mixture that is some way from the maximum."""
    X, labels = groups(n, d, K, separation, seed)
    weights = np.random.default_rng(seed).uniform(0, 2, n) if seed % 2 else None
    family = Gaussian(model=MODELS[name], algebra=backend.algebra, ridge=np.full(d, 1e-3 * (1 + seed)), partial=True)
    stats = plain.labelled(Rows(X + np.sin(7 * X), labels=labels), range(K), family.model.scatter)
    return Rows(np.asfortranarray(X) if seed % 3 else X, weights), family, family.maximise(stats, None)


def small_pass(rows, mixtures, ridge, hard=False):
    """Return the summaries of one call of the kernel, and the problems on which it failed."""
    components, sizes = stack_mixtures(mixtures).components(), np.array([len(each.means) for each in mixtures])
    return SmallPasses(rows, components, FULL, hard, np.tile(ridge, (len(rows), 1)))(components, sizes)


# ---------------------------------------------------------------- passes


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("d", [2, 3, *(pytest.param(d, marks=pytest.mark.native) for d in (1, 4, 8))])
@each_form
def test_a_batch_of_passes(name, d, hard):
    shapes = [(1, 1), (47, 4), (13, 2), (384, 1), (385, 3), (800, 4), (320, 2), (321, 2), (16, 3)]
    rows, families, mixtures = zip(*(problem(n, d, K, name, seed) for seed, (n, K) in enumerate(shapes)), strict=True)
    sizes, model = np.array([K for _, K in shapes]), MODELS[name]
    ridges, blurred = np.array([each.ridge for each in families]) + 1, d == 2 or hard
    blurs = [np.random.default_rng(K).random((K, d)) if blurred else None for K in sizes]
    families = [Gaussian(model=model, ridge=ridge, blur=blur) for ridge, blur in zip(ridges, blurs, strict=True)]
    components = stack_families(families, sizes.max()).components(stack_mixtures(mixtures))
    got, failed = SmallPasses(rows, components, model.scatter, hard, ridges)(components, sizes)
    assert not failed
    for i, K in enumerate(sizes):
        want = plain.expectation(rows[i], families[i].components(mixtures[i]), model.scatter, hard)
        totals = [[s.weight, s.log_likelihood, s.entropy] for s in (got, want)]
        assert_close(np.array(totals[0])[:, i], totals[1], 1e-12)
        for values in ("counts", "means", "scatter") if i else ("counts", "means"):  # one row has no scatter
            assert_close(getattr(got.stats, values)[i, :K], getattr(want.stats, values), 1e-12)
        assert (got.stats.counts[i, K:] == PADDING * got.stats.counts[i, 0]).all()


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("copies", [[0, 0, 1], [0, 1, 1], [1, 0, 1, 1], [0, 0, 0]])
def test_passes_over_equal_components(copies, hard):
    rows, family, mixture = problem(90, 2, 2, "VVV")
    mixture = mixture.take(np.array(copies))
    got, _ = small_pass([rows], [mixture], family.ridge, hard)
    want = plain.expectation(rows, mixture.components(), FULL, hard)
    assert_close([got.log_likelihood[0], got.entropy[0]], [want.log_likelihood, want.entropy], 1e-12)
    assert_close(got.stats.counts[0], want.stats.counts, 1e-12)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_passes_read_only_their_own_rows(d):
    _, family, mixture = problem(100, d, 2, "VVV")
    for n in [*range(1, 35), 319, 337]:
        X, weights = np.full((n + 16, d), np.nan), np.linspace(1, 2, n)
        X[:n] = np.random.default_rng(n).normal(size=(n, d))
        rows = Rows(X[:n], weights if n % 3 else None)
        got, _ = small_pass([rows], [mixture], family.ridge)
        want = plain.expectation(rows, mixture.components(), FULL)
        assert_close(got.log_likelihood[0], want.log_likelihood, 1e-12)
        assert_close(got.stats.means[0], want.stats.means, 1e-12)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_pass_reports_rows_that_overflow(value):
    (good, family, mixture), bad = problem(50, 2, 2, "VVV"), problem(50, 2, 2, "VVV")[0]
    bad.X[-1, 1] = value
    assert small_pass([good, bad, good], [mixture] * 3, family.ridge)[1] == [1]


def test_a_pass_whose_means_move_far_is_made_again():
    rows, families, mixtures = zip(*(problem(60, 2, K, "VVV") for K in (1, 2)), strict=True)
    mixtures[0].means += 1e7
    assert small_pass(rows, mixtures, families[0].ridge)[1] == [0]
    rules = PassRules(FULL, False, stack(families).ridge)
    batch = KERNELS.passes([KERNELS.load(each) for each in rows], np.array([1, 2]), rules, [{}, {}])
    stats = batch(stack_mixtures(mixtures).components()).stats
    assert_close(stats.scatter[0, 0] / stats.counts[0, 0], np.cov(rows[0].X.T, ddof=0), 1e-13)


def test_a_batch_may_mix_small_problems_with_others_and_repeats_those_that_are_over():
    rows, families, mixtures = zip(*(problem(70, 2, K, "VVV", seed=K) for K in (3, 2, 4, 2)), strict=True)
    rows[1].X[::5, 0] = np.nan
    rows = [rows[0], Rows(rows[1].X, missing=True), Rows(rows[2].X, labels=np.arange(70) % 5 - 1), rows[3]]
    first, rules = stack_mixtures(mixtures).components(), PassRules(FULL, False, stack(families).ridge)
    second = deepcopy(first)
    second.means[...] += 0.1
    found = []
    for backend in (KERNELS, REFERENCE):
        batch = backend.passes([backend.load(each) for each in rows], sizes := np.array([3, 2, 4, 2]), rules, [{}] * 4)
        batch(first)
        sizes[:2] = 0
        found.append(batch(second))
    assert_close(*([each.weight, each.log_likelihood, each.entropy] for each in found), 1e-12)
    for got, want in zip(found[0].stats.parts, found[1].stats.parts, strict=True):
        assert_close(got, want, 1e-12)
    assert_close(found[0].entropy[0], plain.expectation(rows[0], components_at(first, 0, 3), FULL).entropy, 1e-12)


@pytest.mark.parametrize("name", ["VVV", "EEE", "VVI", "VII"])
@pytest.mark.parametrize("d", [1, 3, 9])
def test_labels_and_scores_are_those_of_the_reference(name, d):
    problems = [problem(n, d, K, name, seed=K) for n, K in ((70, 2), (33, 1), (700, 5), (90, 3), (50, 4))]
    rows, models = [each[0] for each in problems], [each[2].components() for each in problems]
    given = [rows[0], rows[1], rows[2], None, Rows(rows[4].X * 1e200)]
    *found, left_out, failed = batches.likeliest(given, stack_components(models), np.array([2, 1, 5, 3, 4]))
    assert left_out is None and failed is None
    for got, own, model in zip(found, rows, models, strict=False):
        assert_close(got, plain.evaluate(own, model, "best", own.X.dtype), 1e-12)


# ---------------------------------------------------------------- the arithmetic between passes


@pytest.mark.parametrize("d", WIDTHS)
def test_factors_are_those_of_the_reference(d, kernels_only):
    roots = np.random.default_rng(d).normal(size=(3, d, 2 * d + 2)) * np.logspace(-100, 100, 3)[:, None, None]
    want = REFERENCE.algebra.factorised(Full, values := roots @ roots.mT).factors
    kernels_only()
    for got, expected in zip(KERNELS.algebra.factorised(Full, values).factors, want, strict=True):
        assert_close(got, expected, 1e-13)
        assert not np.tril(got, -1).any()
    values[1, -1, -1] = 0
    with pytest.raises(SingularCovariance):
        KERNELS.algebra.factorised(Full, values)


@pytest.mark.parametrize("d", [1, 2, 5, MOST_ROTATED])
def test_factors_and_eigenvectors(d, kernels_only):
    roots = np.random.default_rng(d).normal(size=(2, 13, d, d + 2)) * np.logspace(-100, 100, 13)[:, None, None]
    values = roots @ roots.mT
    values[0, 0] = np.eye(d)
    want = REFERENCE.algebra.factorised(Full, values).factors
    kernels_only()
    factors, (spreads, axes) = KERNELS.algebra.factorised(Full, values).factors, KERNELS.algebra.eigh(values)
    for index in np.ndindex(2, 13):
        assert_close(factors[index], want[index], 1e-12)
        assert_close(spreads[index], np.linalg.eigvalsh(values[index]), 1e-13)
        assert_close(axes[index] * spreads[index] @ axes[index].T, values[index], 1e-13)
        assert_close(axes[index].T @ axes[index], np.eye(d), 1e-13)
    for bad in (0, -1, np.nan):
        values[1, 5, -1, -1] = bad
        with pytest.raises(SingularCovariance):
            KERNELS.algebra.factorised(Full, values)


@pytest.mark.parametrize("name", ["VVV", "EEE", "VVI", "VII"])
@pytest.mark.parametrize("d", WIDTHS)
@pytest.mark.parametrize("ridge", [0, 1e-30, 0.1])
def test_covariances_are_those_of_the_reference(name, d, ridge, kernels_only):
    rng, form = np.random.default_rng(d), MODELS[name].form
    roots, counts = rng.normal(size=(2, 3, d, d + 2)), form.scatter.pool(rng.uniform(1, 9, (2, 3)))
    request = form, form.scatter.from_full(roots @ roots.mT).copy(), counts, ridge * rng.uniform(1, 2, (2, d))
    want = REFERENCE.algebra.estimated(*request)
    kernels_only()
    got = KERNELS.algebra.estimated(*request)
    assert_allclose(got.values, want.values, rtol=1e-15 * d)
    assert_close(got.factors, want.factors, 1e-11)
    for bad in (-9, np.nan):
        request[1][1, -1] = bad
        with pytest.raises(SingularCovariance):
            KERNELS.algebra.estimated(*request)


def before_and_after(name, d):
    """Return a padded batch of mixtures, the same after a step of EM, and their sizes."""
    before, after, sizes = [], [], np.array([4, 1, 3])
    for K in sizes.tolist():
        rows, family, mixture = problem(max(300, 18 * d), d, K, name, seed=K, separation=0.5)
        before.append(mixture)
        after.append(family.maximise(plain.expectation(rows, mixture.components(), family.model.scatter).stats, None))
    return stack_mixtures(before), stack_mixtures(after), sizes


@pytest.mark.parametrize("d", WIDTHS)
@each_form
def test_steps(name, d, kernels_only):
    before, after, sizes = before_and_after(name, d)
    want = REFERENCE.algebra.step(before, after, sizes)
    kernels_only()
    assert_close(KERNELS.algebra.step(before, after, sizes), want, 1e-12)


@pytest.mark.parametrize("length", [0, 0.1, 100], ids=["none", "short", "beyond the radius"])
@pytest.mark.parametrize("d", WIDTHS)
@each_form
def test_displaced_mixtures(name, d, length, kernels_only):
    before, after, sizes = before_and_after(name, d)
    asked = length * REFERENCE.algebra.step(before, after, sizes)
    want = REFERENCE.algebra.displaced(after, shortened := asked.copy(), sizes)
    assert np.allclose(asked, shortened) == (length < 1)
    assert np.isfinite(want.covariance.values).all()  # so that they are among its parts
    kernels_only()
    got = KERNELS.algebra.displaced(after, asked, sizes)
    assert_close(asked, shortened, 1e-12)
    for run, K in enumerate(sizes):
        for own, expected in zip(mixture_at(got, run, K).parts, mixture_at(want, run, K).parts, strict=True):
            assert_close(own, expected, 1e-12)
    bare = KERNELS.algebra.displaced(after, shortened, sizes, with_values=False).covariance
    assert_close(bare.values[0], want.covariance.values[0], 1e-12)


@pytest.mark.parametrize("most_gain", [np.inf, 0.05, 0])
@pytest.mark.parametrize("size", [3, 16, 37])
def test_lbfgs_learns_what_the_reference_does(size, most_gain, kernels_only):
    """Each run climbs a quadratic. The last has a saddle, and some passes are not accepted."""
    rng, sizes = np.random.default_rng(size), np.ones(4, np.int64)
    rates, offsets = rng.uniform(0.01, 0.5, (4, size)), rng.normal(size=(4, size))
    rates[-1, ::2] *= -0.3
    past, lessons = History.begin(rates * offsets), []
    for _ in range(MEMORY + 4):
        accepted, earlier = rng.random(4) < 0.8, deepcopy(past)
        moved = offsets - past.step - past.extra
        offsets, steps = (
            np.where(accepted[:, None], moved, offsets),
            rates * moved + 1e-3 * rng.normal(size=moved.shape),
        )
        gains = REFERENCE.algebra.lbfgs(past, sizes, most_gain)(steps, accepted)
        lessons.append((earlier, steps, accepted, gains, deepcopy(past)))
    kernels_only()
    for got, steps, accepted, gains, want in lessons:
        assert_close(KERNELS.algebra.lbfgs(got, sizes, most_gain)(steps, accepted), gains, 1e-12)
        assert got.n_learnt == want.n_learnt
        assert_array_equal(np.isinf(got.remaining), np.isinf(want.remaining))
        for own, expected in zip(got.parts, want.parts, strict=True):
            assert_close(*(np.where(each == np.inf, 0, each) for each in (own, expected)), 1e-11)


def run_on(backend, goal, *shape, **options):
    rows, family, start = problem(*shape, backend=backend, **options)
    return Run(start, family, LoadedData(InMemory(rows), backend), goal)


@pytest.mark.parametrize("name", NAMES)
def test_accelerated_runs_of_several_sizes_follow_the_reference(name, kernels_only):
    compiled, wanted = (
        [
            run_on(backend, Goal(1e-12, 20 - 2 * K, True, 1), 90 + K, 2, K, name, seed=K, separation=1.0)
            for K in (4, 3, 2)
        ]
        for backend in (KERNELS, REFERENCE)
    )
    climb(wanted)
    kernels_only()
    climb(compiled)
    for got, want in zip(compiled, wanted, strict=True):
        assert_close(got.bounds, want.bounds, 1e-9)
        assert_close(got.mixture.covariance.values, want.mixture.covariance.values, 1e-6)


@pytest.mark.parametrize("name", ["VVI", "VII", "EEI"])
def test_wide_diagonal_runs_are_accelerated_on_the_kernels_too(name, kernels_only):
    got, want = (run_on(b, Goal(1e-12, 12, True, 1), 600, 41, 3, name, separation=0.2) for b in (KERNELS, REFERENCE))
    climb([want])
    kernels_only()
    climb([got])
    assert len(got.bounds) > 5
    assert_close(got.bounds, want.bounds, 1e-9)
    assert_close(got.mixture.covariance.values, want.mixture.covariance.values, 1e-6)


# ---------------------------------------------------------------- partitions


@pytest.mark.parametrize("n", [41, 200])
def test_partitions_find_clear_groups_and_take_their_statistics(n):
    rng, (X, labels) = np.random.default_rng(0), groups(n, 3, 4, separation=50, seed=n)
    rows, metric = Rows(X, None if n % 2 else rng.random(n) + 0.1), Metric(np.ones(3), np.diag([1.0, 2, 3]), 0)
    (got,) = batches.partitions(rows, [metric], 4, rng.random((1, n_draws(4))), FULL)
    want, order = plain.labelled(Rows(X, rows.weights, labels), range(4), FULL), got.means[:, 0].argsort()
    for name in ("counts", "means", "scatter"):
        assert_close(getattr(got, name)[order], getattr(want, name), 1e-11)


@pytest.mark.parametrize("scatter", [FULL, POOLED, DIAG], ids=["full", "pooled", "diagonal"])
@pytest.mark.parametrize("n", [16, 33, 200])
@pytest.mark.parametrize(("d", "K"), [(1, 2), (2, 1), (3, 4), (9, 3), (MOST_COLUMNS, 2)])
def test_partitions_are_those_of_the_reference(d, K, n, scatter, kernels_only):
    rng, units = np.random.default_rng(n), 3.0 ** (np.arange(d) % 9)
    X = groups(n, d, 3, separation=1.0, seed=n)[0] * units + 1e3
    rows, origin = Rows(X, np.linspace(0.5, 2, n) if n % 2 else None), X.mean(0)
    transforms = [np.ones(d), 1 / units, rng.normal(size=(d, d)) / units[:, None]]
    images = [X @ (each if each.ndim == 2 else np.diag(each)) for each in transforms]
    variances = [np.cov(each.T, aweights=rows.weights, ddof=0).reshape(d, d).trace() / d for each in images]
    metrics = [Metric(origin, *each) for each in zip(transforms, variances, strict=True)] * 2
    request = metrics, K, rng.random((len(metrics), n_draws(K))), scatter
    wanted = REFERENCE.load(rows).partitions(*request)
    kernels_only()
    for got, want in zip(KERNELS.load(rows).partitions(*request), wanted, strict=True):
        for name in ("counts", "means", "scatter"):
            assert_close(getattr(got, name), getattr(want, name), 1e-10)

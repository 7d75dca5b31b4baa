"""The default fit finds the groups that are there, whatever the seed, and nothing that is not."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from cases import with_a_rare_group
from large_cases import assert_identical, ragged
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from fastgmm import GaussianMixture
from fastgmm.families.gaussian import moves
from fastgmm.fitting import search
from fastgmm.fitting.run import Run
from fastgmm.storage import checkpoint

each = pytest.mark.parametrize
SEEDS = range(3)


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape)


def in_a_line(n, d, K, separation):
    """Return rows from round groups along the diagonal, and their labels."""
    y = np.arange(n) % K
    return noise(n, d) + separation * y[:, None], y


def assert_found(X, y, least=0.97, seen=None, labels=None, **params):
    for seed in SEEDS:
        model = GaussianMixture(y.max() + 1, random_state=seed, **params).fit(X, labels=labels)
        assert adjusted_rand_score(y, model.predict(X if seen is None else seen)) > least, seed


@each("kind", ["full", "tied", "EEV"])
def test_parallel_cigars(kind):
    y = np.arange(800) % 4
    X = (noise(800, 3) * [25, 0.3, 4] + np.outer(y, [0, 2.5, 0])) @ np.linalg.qr(noise(3, 3))[0]
    assert_found(X, y, covariance_type=kind)


@each("kind", ["full", "spherical"])
def test_small_groups_among_many(kind):
    y = np.repeat(np.arange(16), 2400 // np.arange(1, 17))
    assert_found(noise(len(y), 2) + 9 * np.c_[y // 4, y % 4], y, least=0.995, covariance_type=kind)


@each("kind", ["full", "diag"])
def test_groups_beside_wide_columns_of_noise(kind):
    y = np.arange(600) % 3
    assert_found((noise(600, 3) + np.outer(y, [9, 0, 0])) * [1e-3, 50, 1e4], y, covariance_type=kind)


def test_a_narrow_group_inside_a_wide_one():
    y = np.arange(1000) % 2
    assert_found(noise(1000, 6) * np.where(y, 8, 1)[:, None], y, covariance_type="spherical")


def test_a_group_whose_rows_all_lack_a_column():
    y = np.arange(450) % 3
    X = noise(450, 3) + np.outer(y, [11, 0, 0])
    X[y == 1, 1] = np.nan
    assert_found(X, y, missing="marginalize")


def test_groups_when_few_rows_are_complete():
    y = np.arange(450) % 3
    full = noise(450, 4) + 9.0 * np.array([[0, 1, 2, 0], [1, 2, 0, 2], [2, 0, 1, 1]])[y]
    X = np.where(np.random.default_rng(2).random(full.shape) < 0.4, np.nan, full)
    assert_found(X, y, seen=full, missing="marginalize")


def test_a_few_labels_start_from_the_pooled_covariance():
    y = np.arange(1500) % 2
    X = noise(1500, 2) @ [[1, 1], [0, 0.08]] + np.outer(y, [0, 0.6])
    assert_found(X, y, labels=np.where(np.arange(1500) < 16, y, -1))


def test_spare_components_find_unlabelled_groups_and_classes_keep_theirs():
    y = np.arange(1000) % 5
    X, labels = (noise(1000, 2) + np.outer(y, [10, 0])) * [1, 1e3], np.where((np.arange(1000) < 50) & (y > 2), y, -1)
    for seed in SEEDS:
        assert_array_equal(GaussianMixture(5, random_state=seed).fit(X, labels=labels).predict(X), (y + 2) % 5)


def test_fixed_weights_and_covariances_go_to_the_groups_that_they_suit():
    y = np.repeat([0, 1, 2], [100, 600, 300])
    X = noise(1000, 1) * np.array([1, 2, 0.3])[y, None] + np.array([15, 30, 0])[y, None]
    weights = {"weights_init": [0.1, 0.6, 0.3], "fixed": "weights"}
    covariances = {"precisions_init": np.array([1, 2, 0.3]).reshape(3, 1, 1) ** -2, "fixed": "covariances"}
    for given in (weights, covariances):
        assert_array_equal(GaussianMixture(3, random_state=0, **given).fit(X).predict(X), y)


def test_given_means_and_warm_starts_are_not_searched_away_from():
    X = noise(300, 1) + 20 * (np.arange(300) % 3)[:, None]
    model = GaussianMixture(3, means_init=[[30], [1], [-1]], warm_start=True).fit(X)
    assert_allclose(model.means_[0], 30, atol=0.5)
    assert_allclose(model.fit(X).means_[0], 30, atol=0.5)


def test_iris_keeps_its_known_maximum_in_the_order_of_the_first_column():
    X, species = load_iris(return_X_y=True)
    for seed in SEEDS:
        model = GaussianMixture(3, random_state=seed).fit(X)
        assert model.score(X) * 150 == pytest.approx(-180.1855, abs=0.01)
        assert np.count_nonzero(model.predict(X) != species) == 5


def test_groups_with_few_rows_for_their_correlations_are_not_traded_for_one_large_component():
    X, y = load_wine(return_X_y=True)
    subsets = [np.random.default_rng(seed).permutation(len(X))[:120] for seed in range(8)]
    fits = [GaussianMixture(3, random_state=0).fit(X[some]) for some in subsets]
    assert np.median([adjusted_rand_score(y, model.predict(X)) for model in fits]) > 0.8


def test_spare_components_do_not_settle_on_a_few_rows():
    for seed in SEEDS:
        X = np.random.default_rng(seed).normal(size=(120, 3))
        assert GaussianMixture(3, random_state=0).fit(X).weights_.min() * 120 > 7


@each("n_far", [1, 12])
@pytest.mark.filterwarnings("ignore:A handful of outlying rows")
def test_far_rows_that_the_sample_misses_get_a_component(n_far):
    """It fails without MOST_FAR_ROWS."""
    y = np.minimum(np.arange(40_000) % 2 + 2 * (np.arange(40_000) < n_far), 2)
    X = noise(40_000, 2) + np.array([[0, 0], [9, 0], [-200, 300]])[y]
    for seed in SEEDS:
        model = GaussianMixture(3, init_size=500, random_state=seed).fit(X)
        assert_array_equal(model.predict(X) == 0, y == 2)
        assert adjusted_rand_score(y, model.predict(X)) > 0.999


@each("size", [18, 30])
def test_a_clean_group_with_few_rows_for_its_covariance_is_not_padded(size):
    y = np.repeat([0, 1, 2], [300, 300, size])
    assert_found(noise(len(y), 20) + 10 * np.eye(3, 20)[y], y, least=0.995)


@each("unit", [1, 5, 0.3])
def test_a_flag_does_not_decide_the_groups_however_it_is_coded(unit):
    y = np.arange(600) % 3
    assert_found(np.c_[noise(600, 3) + 6 * np.eye(3)[y], np.arange(600) % 2 * unit], y)


def test_columns_that_are_nearly_always_zero_do_not_take_the_components():
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    rare = rng.integers(1, 16, (900, 6)) * (rng.random((900, 6)) < 0.01)
    assert_found(np.c_[(3 * noise(900, 2) + np.outer(y, [20, 0])).round(), rare], y, covariance_type="tied")


def test_no_component_flattens_onto_its_few_complete_rows():
    y = np.arange(400) % 2
    X = np.where(np.random.default_rng(0).random((400, 6)) < 0.6, np.nan, noise(400, 6) + 7 * np.eye(2, 6)[y])
    model = GaussianMixture(2, missing="marginalize", random_state=0).fit(X)
    assert np.linalg.eigvalsh(model.covariances_).min() > 0.03


def test_neither_threads_nor_the_source_nor_the_scale_of_the_weights_changes_the_model():
    X = in_a_line(12_000, 3, 5, separation=2)[0]
    expected = GaussianMixture(6, random_state=0, n_jobs=1).fit(X)
    assert_identical(GaussianMixture(6, random_state=0, n_jobs=3).fit(ragged(X)), expected)
    weighted = GaussianMixture(6, random_state=0).fit(X, sample_weight=np.full(len(X), 1e-5))
    assert_allclose(weighted.means_, expected.means_, atol=1e-5)


def test_a_large_source_is_read_only_a_few_times():
    X, y = in_a_line(120_000, 2, 4, separation=8)
    readings = []
    model = GaussianMixture(4, random_state=0).fit(lambda: readings.append(1) or iter(np.array_split(X, 4)))
    assert adjusted_rand_score(y, model.predict(X)) > 0.99
    assert len(readings) <= model.n_iter_ + 3 < 13


@each("rounded", [False, True])
def test_a_search_that_is_interrupted_after_every_round_and_pass_ends_the_same(rounded, tmp_path, monkeypatch):
    X = in_a_line(600, 2, 3, separation=1.5)[0]
    X = X.round() if rounded else X
    expected, write = GaussianMixture(5, n_init=2, random_state=0).fit(X), checkpoint.Checkpoint.ended
    model, stages = GaussianMixture(**expected.get_params()), []

    def interrupt(self, progress, index):
        write(self, progress, index)
        stages.append(bool(progress.search))
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "stepped", interrupt)
    while not hasattr(model, "means_") and len(stages) < 500:
        with suppress(KeyboardInterrupt):
            model.fit(X, checkpoint=tmp_path / "fit")
    assert_identical(model, expected)
    assert sum(stages) >= 4 and not all(stages)


# ---------------------------------------------------------------- what the numbers of the search buy
# Each docstring names those without which its test fails. Where the maximum is hard to find, a test counts the tables
# on which it is found, or takes a mean over tables.


def scattered(seed, n, d, K, separation):
    """Return rows from groups of many sizes and shapes at random places, and their labels."""
    rng, weights = np.random.default_rng(seed), 1 / np.arange(1, K + 1)
    y = rng.choice(K, n, p=weights / weights.sum())
    roots = (np.eye(d) + rng.normal(size=(K, d, d)) * 0.6 / np.sqrt(d)) * rng.uniform(0.4, 1.6, (K, 1, 1))
    X, draws = rng.normal(size=(K, d))[y] * separation, rng.normal(size=(n, d))
    for k in range(K):
        X[y == k] += draws[y == k] @ roots[k]
    return X, y


def spiral(seed, n, length):
    """Return rows along a thin curve, which a mixture fits best by pieces of graded lengths."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, length, n)
    return angles[:, None] * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(size=(n, 2)) / 100


def shortfall(X, y):
    """Return how many nats the default fit is below the maximum that lies nearest to the true groups."""
    K = y.max() + 1
    model = GaussianMixture(K, warm_start=True, random_state=0).fit(X, labels=y)
    return (model.fit(X).score(X) - GaussianMixture(K, random_state=0).fit(X).score(X)) * len(X)


def test_a_small_table_gets_many_starts_and_moves():
    """FREE_TIME, PYTHON_TIME and MOST_TRIES. Five needles cross at their centres."""
    y, n_missed = np.arange(150) % 5, 0
    for rng in map(np.random.default_rng, range(60)):
        axes = rng.normal(size=(5, 3))
        axes *= 40 / np.linalg.norm(axes, axis=1, keepdims=True)
        n_missed += shortfall(rng.normal(size=(150, 1)) * axes[y] + rng.normal(size=(150, 3)), y) > 20
    assert n_missed <= 9


def test_moves_share_many_components_out_along_a_curve():
    """SPLIT_PASSES, NEIGHBOURS, NATS_PER_PARAMETER, SLIGHT_GAIN, MOVED_PART, SHRINKING and PATIENCE."""
    scores = [GaussianMixture(60, random_state=0).fit(spiral(seed, 3000, 60)).lower_bound_ for seed in range(12)]
    assert np.mean(scores) > -7.937  # it is -7.917, and at most -7.956 without one of them


def test_a_search_makes_moves_however_much_its_passes_cost():
    """LEAST_BUDGET and EXTENSION. Small groups overfit here, so the likelihood says little about which were found."""
    tables = (scattered(seed, 10_000, 48, 24, separation=0.7) for seed in range(8))
    agreements = [adjusted_rand_score(y, GaussianMixture(24, random_state=0).fit_predict(X)) for X, y in tables]
    assert np.mean(agreements) > 0.9  # it is 0.97; 0.57 without the first, and 0.84 without the second


def test_a_repeated_row_does_not_take_the_component_of_a_group():
    """REPEATS."""
    for seed in range(20):
        X = np.random.default_rng(seed).normal(size=(150, 3)) + np.outer(np.arange(150) % 3, [5, 0, 0])
        model = GaussianMixture(3, random_state=0).fit(np.r_[X, X[[0] * 6]])
        assert np.linalg.eigvalsh(model.covariances_).min() > 1e-3, seed


@pytest.mark.filterwarnings("ignore:A handful of outlying rows")
def test_one_far_row_among_many_wins_a_spare_component():
    """MOST_GAIN. Without it, a gain that comes from one row is no more than its own standard error."""
    for seed in range(12):
        X = np.random.default_rng(seed).normal(size=(9000, 4)) + np.outer(np.arange(9000) % 2, [9, 0, 0, 0])
        found = GaussianMixture(3, covariance_type="tied", random_state=0).fit_predict(np.r_[X, [[4, 14, 0, 0]]])
        assert np.count_nonzero(found == found[-1]) == 1, seed


def pairs_that_differ_in_shape(seed, n, d, K):
    """Return rows from groups that share their centres in pairs, so that no cut along one direction parts them."""
    rng, y = np.random.default_rng(seed), np.arange(n) % K
    X, centres = rng.normal(size=(n, d)), rng.normal(size=(K, d)) * 3
    for k in range(K):
        X[y == k] = X[y == k] @ (np.eye(d) + rng.normal(size=(d, d)) * 0.8 / np.sqrt(d)) + centres[k // 2]
    return X


def test_the_moves_that_are_not_made_would_have_gained_nothing(monkeypatch):
    """HIDDEN_GAIN, and the gain that is allowed for each parameter."""
    tables = [(scattered(seed, 600, 8, 4, separation)[0], 4, "diag") for seed in range(12) for separation in (1.5, 6)]
    tables += [(pairs_that_differ_in_shape(seed, 3000, 50, 10), 10, "full") for seed in range(8)]

    def bounds():
        return [GaussianMixture(K, covariance_type=kind, random_state=0).fit(X).lower_bound_ for X, K, kind in tables]

    found = bounds()
    monkeypatch.setattr(moves, "HIDDEN_GAIN", np.inf)
    assert_allclose(found, bounds(), atol=1e-4)


# ---------------------------------------------------------------- what a search may cost


@pytest.fixture
def climbs(monkeypatch):
    """A function that makes a default fit, and returns the climbs of its search."""

    def fit(X, K, **params):
        runs = []
        monkeypatch.setattr(search, "Run", lambda *fields: runs.append(Run(*fields)) or runs[-1])
        GaussianMixture(K, random_state=0, max_iter=1, **params).fit(X)
        return runs

    return fit


def n_passes(runs):
    return sum(len(run.bounds) for run in runs)


unfinished = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:A handful")


@unfinished
def test_costly_passes_are_few_unless_all_the_rows_cost_far_more(climbs):
    """LEAST_BUDGET, FREE_TIME, WHOLE_PASSES, LARGE_GAIN and AMPLE_BUDGET. The samples are of one size."""
    tables = [scattered(seed, 100_000, 24, 24, separation=0.7)[0] for seed in range(6)]
    few, many = (sum(n_passes(climbs(X[:n], 24, init_size=10_000)) for X in tables) for n in (10_000, None))
    assert few < 6 * 37 and many > 1.3 * few


@unfinished
def test_runs_climb_side_by_side_only_while_that_is_cheap(climbs):
    """PYTHON_TIME and MOST_TRIES."""
    assert len(climbs(scattered(0, 3000, 8, 12, separation=1)[0], 12)) < 25
    assert len(climbs(noise(60, 2), 12)) < 28


@unfinished
def test_climbs_stop_when_little_is_left_to_gain(climbs):
    """NATS_PER_PARAMETER."""
    assert sum(n_passes(climbs(scattered(seed, 200, 2, 5, separation=3)[0], 5)) for seed in range(4)) < 4 * 220


@unfinished
@each("kind", ["full", "tied", "diag"])
def test_no_component_is_split_once_each_has_a_distant_group(climbs, kind):
    apart, overlapping = (in_a_line(2000, 5, 4, separation)[0] for separation in (20, 1))
    assert max(len(run.mixture.means) for run in climbs(apart, 4, covariance_type=kind)) == 4
    assert max(len(run.mixture.means) for run in climbs(overlapping, 4, covariance_type=kind)) > 4


@unfinished
def test_very_many_rows_do_not_prolong_a_search_for_slight_gains(climbs):
    """SLIGHT_GAIN."""
    tables = np.random.default_rng(0).normal(size=(3, 300_000, 1))
    assert sum(n_passes(climbs(X, 3, init_size=len(X))) for X in tables) < 3 * 56


@unfinished
def test_heavy_tails_add_a_bounded_number_of_rows_to_the_sample(climbs):
    """MOST_FAR_ROWS."""
    runs = climbs(np.random.default_rng(0).standard_t(2, (400_000, 4)), 4, init_size=300, covariance_type="tied")
    assert 300 < max(run.rows.data.n_rows for run in runs) <= 4300


@unfinished
def test_the_memory_for_merges_does_not_grow_with_the_square_of_the_components(climbs):
    """NEIGHBOURS. Each array with a matrix for every pair would take 20 MB."""
    X = scattered(0, 3000, 12, 190, separation=5)[0]
    climbs(X[:500], 2)  # loads the kernels
    tracemalloc.start()
    try:
        climbs(X, 190)
        assert tracemalloc.get_traced_memory()[1] < 80e6
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:This fit has too few rows")
@unfinished
def test_the_budget_pays_for_the_factorisations_between_passes(climbs):
    """With fewer rows than columns they are nearly all the work. Diagonal covariances need none."""
    X = noise(120, 600)
    assert len(climbs(X, 3)) == 1 < len(climbs(X, 3, covariance_type="diag"))


@each("seed", [2, 11])
def test_the_few_sampled_rows_of_a_rare_group_are_joined_by_the_others(seed):
    X, y = with_a_rare_group(40, seed)
    X, y = X[order := np.argsort(y, kind="stable")], y[order]
    assert np.bincount(GaussianMixture(4, random_state=seed).fit_predict(X)).min() == (y == 3).sum()


def test_a_small_group_of_rounded_rows_is_not_judged_by_the_repeats_of_large_ones():
    y = np.repeat([0, 1, 2], [500_000, 500_000, 1500])
    X = (np.random.default_rng(1).normal(size=(len(y), 3)) + np.array([[0, 0, 0], [8, 0, 0], [0, 5, 0]])[y]).round()
    assert 1300 < np.bincount(GaussianMixture(3, random_state=1).fit_predict(X)).min() < 1700

"""``noise=True`` in backgrounds that do not fill their box. Run as a script, it prints the manual's table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest

import fastgmm
from fastgmm import GaussianMixture

BACKGROUNDS = ("box", "tilted", "round", "gaussian", "tilted gaussian")


def field(seed):
    """Return rows, their labels (-1 for noise), the rows as they are recorded, and weights or None."""
    rng = np.random.default_rng(seed)
    background = BACKGROUNDS[seed % len(BACKGROUNDS)]
    d, K = rng.choice([1, 2, 2, 3, 5, 10]), rng.integers(1, 5)
    share = rng.choice([0.02, 0.1, 0.3, 0.5, 0.7, 0.9])
    n = int(K * rng.choice([60, 200, 1000]) / (1 - share))

    def draw(size):
        """Return rows of the background, with unit variances."""
        normal = rng.normal(size=(size, d))
        if background == "round":
            radii = np.sqrt(d + 2) * rng.random((size, 1)) ** (1 / d)
            return normal * radii / np.linalg.norm(normal, axis=1, keepdims=True)
        return normal if "gaussian" in background else rng.uniform(-(3**0.5), 3**0.5, (size, d))

    # A cluster's peak stands at least five times as high as an even background.
    width = min(0.25, 1.38 * ((1 - share) / (5 * K * share)) ** (1 / d), 0.12 / K if d == 1 else 0.06 * d)
    deviations = width * rng.uniform(0.5, 1, K)
    while True:
        centres = 0.8 * draw(K)
        if (np.linalg.norm(centres[:, None] - centres, axis=2) + 99 * np.eye(K)).min() > 6 * width:
            break
    y = np.where(rng.random(n) < share, -1, rng.integers(K, size=n))
    X = np.where(y[:, None] < 0, draw(n), centres[y] + deviations[y, None] * rng.normal(size=(n, d)))
    if "tilted" in background:
        X = (X * 5 ** rng.random(d)) @ np.linalg.qr(rng.normal(size=(d, d)))[0]
    X = (X + rng.normal(0, 10, d)) * 10 ** rng.uniform(-3, 3, d)
    gaps = rng.random(X.shape) < (0.1 if d > 1 and rng.random() < 0.25 else 0)
    return X, y, np.where(gaps, np.nan, X), rng.uniform(0.2, 2, n) if rng.random() < 0.25 else None


def finds_clusters(model, X, y):
    """Whether each cluster has a Gaussian with about its mean and its spread."""
    for k in range(y.max() + 1):
        precision = np.linalg.inv(np.atleast_2d(np.cov(X[y == k].T)))
        offsets = model.means_ - X[y == k].mean(0)
        spreads = np.einsum("kij,ij->k", model.covariances_, precision) / X.shape[1]
        if not ((np.vecdot(offsets @ precision, offsets) < 1) & (spreads < 4) & (spreads > 1 / 4)).any():
            return False
    return True


def fit(K, X, sample_weight=None, **params):
    return GaussianMixture(K, noise=True, random_state=0, **params).fit(X, sample_weight=sample_weight)


def is_right(seed):
    X, y, recorded, weights = field(seed)
    model = fit(y.max() + 1, recorded, weights, missing="marginalize" if np.isnan(recorded).any() else "error")
    return finds_clusters(model, X, y) and abs(model.noise_weight_ - np.mean(y < 0)) < 0.05


def square(n=2000, seed=0):
    """Return three clusters in a square of side 10 that holds 70% of the rows, and their labels."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(n) < 0.7, -1, rng.integers(3, size=n))
    clusters = np.array([[2, 7], [5, 3], [8, 6]])[y] + rng.normal(0, 0.3, (n, 2))
    return np.where(y[:, None] < 0, rng.uniform(0, 10, (n, 2)), clusters), y


TILT, AREA = np.array([[3, 3], [-1, 1]]), 600
SQUARE, Y = square()
TILTED = SQUARE @ TILT


def assert_is_the_field(model):
    assert finds_clusters(model, TILTED, Y)
    assert model.noise_weight_ == pytest.approx(0.7, abs=0.05)
    assert model.noise_density_ == pytest.approx(1 / AREA, rel=0.25)  # the bounding box has 1 / 1600


def test_clusters_are_found_in_most_backgrounds():
    assert sum(map(is_right, range(1000, 1040))) >= 35


@pytest.mark.parametrize("seed", [72, 146])
def test_a_gaussian_on_the_background_gives_it_back(seed):
    assert is_right(seed)


def test_a_box_keeps_its_bounds():
    assert_array_equal(fit(3, SQUARE).noise_bounds_, [SQUARE.min(0), SQUARE.max(0)])


@pytest.mark.parametrize("d", [1, 2, 5])
def test_one_gaussian_is_not_its_own_background(d):
    assert fit(1, np.random.default_rng(d).normal(size=(1000, d))).noise_weight_ < 0.1


def test_units_jobs_and_chunks_change_nothing():
    X = square(50_000)[0] @ TILT
    model, scaled = fit(3, X), fit(3, X * [1e-5, 1e3] + [1, -1e5])
    assert_is_the_field(model)
    assert scaled.noise_density_ == pytest.approx(100 * model.noise_density_, rel=1e-3)
    assert_array_equal(fit(3, X, n_jobs=2).noise_bounds_, model.noise_bounds_)
    assert_allclose(fit(3, lambda: iter(np.array_split(X, 7))).noise_bounds_, model.noise_bounds_)


@pytest.mark.parametrize("column", [lambda X: X.sum(1), lambda X: np.arange(len(X)) % 50 == 0])
def test_a_column_with_almost_no_spread_gives_the_noise_no_edge(column):
    model = fit(3, np.column_stack([TILTED, column(TILTED)]))
    assert model.noise_weight_ < 0.8


def test_draws_and_queries_agree():
    model = fit(3, TILTED)
    rows, labels = model.sample(20_000, random_state=0)
    assert np.ptp(rows[labels < 0], axis=0).prod() == pytest.approx(1 / model.noise_density_, rel=0.01)
    assert kstest(rows[:, 1], lambda x: model.cdf(x, column=1)).pvalue > 0.01


def test_given_means_warm_starts_and_small_batches_keep_to_the_field():
    assert_is_the_field(fit(3, TILTED, means_init=[TILTED[k == Y].mean(0) for k in range(3)]))
    model = fit(3, TILTED, warm_start=True)
    assert_is_the_field(model.fit(TILTED))
    for size in (1, 10, 300):
        for batch in np.array_split(square(30 * size, seed=size)[0] @ TILT, 30):
            model.partial_fit(batch)
        assert_is_the_field(model)


def test_select_and_the_bootstrap_keep_to_the_field():
    result = fastgmm.select(TILTED, range(1, 6), ["VVV"], noise=True, random_state=0)
    best = result.best_estimator_
    assert_is_the_field(best)
    assert best.n_components == 3
    assert result.results_["bic"][result.best_index_] == pytest.approx(best.bic(TILTED))
    assert_allclose(fastgmm.bootstrap(best, TILTED, 20, random_state=0).standard_errors.means, 0.07, rtol=0.7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_resumed_fit_gives_the_same_bits(tmp_path):
    params = {"noise": True, "random_state": 0, "tol": 1e-9}
    GaussianMixture(3, max_iter=2, **params).fit(TILTED, checkpoint=tmp_path / "fit")
    resumed = GaussianMixture(3, **params).fit(TILTED, checkpoint=tmp_path / "fit")
    assert_array_equal(resumed.score_samples(TILTED), GaussianMixture(3, **params).fit(TILTED).score_samples(TILTED))


if __name__ == "__main__":
    print(dict(zip(BACKGROUNDS, np.reshape(list(map(is_right, range(400))), (-1, 5)).sum(0).tolist(), strict=True)))

"""Data, and ways of storing it, for the large-data tests."""

from itertools import pairwise

import numpy as np
import pytest

from fastgmm import BayesianGaussianMixture, GaussianMixture

both_estimators = pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture], ids=["ml", "bayes"])

NAMES = ["a", "b", "c"]
CENTRES = np.array([[0.0, 0, 0], [4, 1, 0], [0, 4, 3]]) + 1e4


def blobs(n=3000, seed=0):
    """Return rows sorted by cluster and far from the origin, weights with a stretch of zeros, and the clusters."""
    rng = np.random.default_rng(seed)
    labels = np.sort(rng.integers(3, size=n))
    weights = rng.uniform(0.5, 3, n)
    weights[n // 10 : n // 2 - n // 4] = 0
    return CENTRES[labels] + rng.normal(size=(n, 3)), weights, labels


def ragged(X, sample_weight=None, labels=None, seed=0):
    """Return a function that yields uneven blocks, of which the first, the last and some others are empty."""
    n, given = len(X), {"X": X, "sample_weight": sample_weight, "labels": labels}
    edges = [0, 0, 1, *np.repeat(np.sort(np.random.default_rng(seed).integers(1, n, 8)), [1, 2] * 4), n, n]

    def blocks():
        for start, stop in pairwise(edges):
            parts = {name: values[start:stop] for name, values in given.items() if values is not None}
            yield parts if len(parts) > 1 else parts["X"]

    return blocks


def reusing(array, size):
    """Return a function that yields each block in the same buffer."""

    def blocks():
        buffer = np.empty_like(array[:size])
        for start in range(0, len(array), size):
            block = array[start : start + size]
            buffer[: len(block)] = block
            yield buffer[: len(block)]
        buffer[:] = 0

    return blocks


def estimator(cls, **params):
    """Return an estimator with a seeded k-means start, and a tolerance that a few passes reach."""
    tol = 1e-3 if cls is GaussianMixture else 1.0
    return cls(**{"n_components": 3, "random_state": 0, "tol": tol, "init_params": "kmeans"} | params)


def assert_close(model, expected, rtol=1e-9):
    """Two fits agree to rounding."""
    assert model.n_iter_ == expected.n_iter_
    for name in ("weights_", "means_", "covariances_", "lower_bound_", "n_samples_seen_", "reg_covar_"):
        scale = np.abs(getattr(expected, name)).max() if name == "covariances_" else 0
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), rtol, rtol * scale, err_msg=name)
    assert model.means_.dtype == expected.means_.dtype
    np.testing.assert_array_equal(getattr(model, "classes_", []), getattr(expected, "classes_", []), strict=True)


def assert_identical(model, expected):
    """Two models have the same fitted attributes, to the bit."""
    found, wanted = (
        {
            name: getattr(m, name)
            for name in object.__dir__(m)
            if name.endswith("_") and name[0] != "_" and hasattr(m, name)
        }
        for m in (model, expected)
    )
    assert found.keys() == wanted.keys()
    for name, value in wanted.items():
        np.testing.assert_array_equal(found[name], value, err_msg=name, strict=isinstance(value, np.ndarray | tuple))


def assert_same_stats(stats, expected):
    """Two sets of statistics agree to rounding."""
    np.testing.assert_array_equal(stats.classes, expected.classes)
    for name in ("counts", "means", "scatter"):
        wanted = getattr(expected, name)
        np.testing.assert_allclose(getattr(stats, name), wanted, 0, 1e-10 * np.abs(wanted).max(), err_msg=name)

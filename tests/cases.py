"""Seeded data, and small helpers that several test modules share."""

import numpy as np

from fastgmm.estimators.attributes import attributes
from fastgmm.fitting.em import Batch

TYPES = ["full", "tied", "diag", "spherical"]

SKLEARN_FIT = {"tol": 1e-3, "init_params": "kmeans"}
"""scikit-learn's start and stopping rule, in place of the search and the climb to the maximum."""

SKLEARN_MODEL = SKLEARN_FIT | {"reg_covar": 1e-6}
"""Those and its ridge, which together give scikit-learn's model from the same seed."""


def groups(n, d, k, separation=2.0, seed=0):
    """Return rows from ``k`` correlated Gaussians of different sizes, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(n) % k
    roots = (np.eye(d) + rng.normal(size=(k, d, d)) * 0.4 / np.sqrt(d)) * rng.uniform(0.6, 1.4, (k, 1, d))
    centres = separation * (np.arange(k)[:, None] + rng.uniform(-0.3, 0.3, (k, d)))
    return centres[labels] + np.einsum("ni,nij->nj", rng.normal(size=(n, d)), roots[labels]), labels


def with_gaps(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X).astype(X.dtype)


def matrices(model):
    """Return ``covariances_`` as (K, d, d)."""
    form, values = attributes(model).matrices("covariances_", model.means_.shape)
    return form.as_matrices(values, *model.means_.shape)


def assert_close(got, want, tolerance):
    """Compare relative to the largest entry, so that entries near zero are judged by their neighbours' rounding."""
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.max(np.abs(want), initial=0), equal_nan=False)


def assert_same_model(got, want, tolerance):
    for name in ("weights_", "means_", "covariances_"):
        assert_close(getattr(got, name), getattr(want, name), tolerance)


def before_each_pass(monkeypatch, action):
    """Have a fit call ``action()`` before each pass of EM."""
    step = Batch.step
    monkeypatch.setattr(Batch, "step", lambda batch: action() or step(batch))


def with_a_rare_group(n_rare, seed):
    """Return 200,000 rows of three large groups and a last one of about ``n_rare`` rows, and each row's group."""
    rng, share = np.random.default_rng(seed), n_rare / 200_000
    group = rng.choice(4, 200_000, p=[0.6, 0.3, 0.1 - share, share])
    return rng.normal(size=(200_000, 3)) + np.array([[0, 0, 0], [9, 4.5, 0], [18, 0, 0], [27, 4.5, 0]])[group], group

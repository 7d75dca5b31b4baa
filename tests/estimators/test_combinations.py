"""Seeded random combinations of features, and what must hold for all of them."""

from types import SimpleNamespace

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
from cases import TYPES, assert_close, assert_same_model, groups, with_gaps
from numpy.testing import assert_array_equal

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture
from fastgmm.models.covariance_models import NAMES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=range(70))
def case(request, tmp_path):
    rng = np.random.default_rng(request.param)

    def pick(*options):
        return options[rng.integers(len(options))]

    n, d = pick(300, 2500), pick(1, 3, 5, 9)
    X, y = groups(n, d, 3, separation=2.5, seed=request.param)
    estimator = pick(GaussianMixture, GaussianMixture, GaussianMixture, BayesianGaussianMixture)
    params = {"n_components": 3, "tol": 0, "max_iter": 5, "random_state": 0, "covariance_type": pick(*TYPES)}
    params["init_params"] = pick("kmeans", "kmeans", "random")
    if estimator is GaussianMixture:
        params["covariance_type"] = pick(*NAMES)
        params["fixed"] = pick((), (), (), ("weights",), ("means",), ("covariances",))
        if pick(False, True):
            X, params["missing"] = with_gaps(X, 0.1), "marginalize"
            X[: n // 2, 0] = (
                np.nan if d > 1 and pick(False, True) else X[: n // 2, 0]
            )  # so that many rows share one pattern
        if params["init_params"] == "kmeans":
            params["assignment"] = pick("soft", "soft", "hard")
    params["accelerate"] = pick(False, False, True) and params["init_params"] == "kmeans"
    beside = {
        "sample_weight": pick(None, rng.random(n) + 0.1),
        "labels": pick(None, np.where(rng.random(n) < 0.1, y, -1)),
    }
    kind = pick("memory", "function", "hdf5", "dask")

    def source(X):
        if kind == "function":
            return lambda: iter(np.split(X, [1, 1, 77, 200]))
        if kind == "hdf5":
            return file.create_dataset(str(len(file)), data=X)
        return da.from_array(X, chunks=(n // 3, d)) if kind == "dask" else X

    def fit(X, **more):
        return estimator(**params | more).fit(X, **beside)

    with h5py.File(tmp_path / "data.h5", "w") as file, dask.config.set(scheduler="synchronous"):
        yield SimpleNamespace(X=X, dtype=pick("float64", "float32"), source=source, fit=fit, params=params)


def test_equals_the_reference_and_survives_saving(case, tmp_path):
    X = case.X.astype(case.dtype)
    model, reference = case.fit(case.source(X)), case.fit(X, backend="numpy")
    tolerance = 1e-8 if case.dtype == "float64" else 2e-4
    assert_same_model(model, reference, tolerance)
    assert_close(np.asarray(model.score_samples(case.source(X))), reference.score_samples(X), tolerance)

    model.save(tmp_path / "model")
    loaded = fastgmm.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_same_model(loaded.partial_fit(X[:100]), model.partial_fit(X[:100]), 0)


def test_objective_never_falls_and_a_shift_moves_only_the_means(case):
    X, shift = (
        np.round(case.X * 2**20) / 2**20,
        2.0**17 * np.arange(1, case.X.shape[1] + 1),
    )  # so that X + shift is exact
    model, moved = (case.fit(case.source(data), reg_covar=0) for data in (X, X + shift))
    assert np.diff(model.lower_bounds_).min() > -1e-11 * abs(model.lower_bound_)
    moved.means_ -= shift
    assert_same_model(moved, model, 1e-6)

"""``fixed`` as a dict, which holds single components."""

import pickle

import numpy as np
import pytest
from cases import assert_same_model, groups
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import fastgmm
from fastgmm import GaussianMixture

X, Y = groups(600, 2, 3, separation=3)
CENTRES = np.array([[0.5, -0.5], [3, 3], [6, 6]])
CASES = [(kind, {"means": [0], "weights": [2]}) for kind in ("tied", "VEV", "EVI")]
CASES += [(kind, {"means": [0, 2], "covariances": [2], "weights": [1]}) for kind in ("full", "diag", "spherical")]


def start(kind, **params):
    return GaussianMixture.from_labels(X[:40], Y[:40], covariance_type=kind, reg_covar=0, **params)


@pytest.mark.parametrize(("kind", "fixed"), CASES)
def test_held_values_stay_and_the_rest_maximise(kind, fixed):
    before, model = start(kind), start(kind, fixed=fixed, tol=1e-13, max_iter=500, accelerate=True).fit(X)
    for name in ("weights", "means", "covariances")[: 2 if kind == "tied" else 3]:
        same = [np.array_equal(*pair) for pair in zip(*(getattr(m, f"{name}_") for m in (model, before)), strict=True)]
        assert np.flatnonzero(same).tolist() == fixed.get(name, [])
    assert np.diff(model.lower_bounds_).min() > -1e-12
    assert model.weights_.sum() == pytest.approx(1)

    stats, free = model.statistics(X), np.delete(np.arange(3), fixed["weights"])
    assert np.ptp(model.weights_[free] / stats.weights[free]) < 1e-5
    assert_allclose(model.means_[1], stats.means[1], atol=1e-5)
    for k, factor in [(0, 0.99), (0, 1.01)] if "covariances" in fixed else []:  # about the held mean
        covariances = model.covariances_.copy()
        covariances[k] *= factor
        nearby = GaussianMixture.from_parameters(model.weights_, model.means_, covariances, covariance_type=kind)
        assert nearby.score(X) < model.score(X)


def test_held_values_are_not_counted_and_listing_all_is_naming_the_parameter():
    free, held = start("full"), start("full", fixed={"means": 0, "covariances": {1, 2}, "weights": np.array([0])})
    assert free._n_parameters() - held._n_parameters() == 2 + 2 * 3 + 1
    listed, named = (start("tied", fixed=fixed).fit(X) for fixed in ({"covariances": range(3)}, "covariances"))
    assert_same_model(listed, named, 0)
    assert listed.bic(X) == named.bic(X)


def test_survives_saving_reordering_batches_and_a_checkpoint(tmp_path):
    params = {"n_components": 3, "means_init": CENTRES, "fixed": {"means": (0,)}, "tol": 1e-9}
    with pytest.warns(ConvergenceWarning):
        GaussianMixture(**params, max_iter=2).fit(X, checkpoint=tmp_path / "fit")
    model = GaussianMixture(**params).fit(X, checkpoint=tmp_path / "fit")
    assert_same_model(model, GaussianMixture(**params).fit(X), 0)
    with pytest.raises(ValueError, match=r"different settings \(fixed\)"):
        GaussianMixture(**params | {"fixed": {"means": [1]}}).fit(X, checkpoint=tmp_path / "fit")
    model.save(tmp_path / "model")
    for copy in (fastgmm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.reorder([1, 2, 0]).partial_fit(X[:200]).means_[2], CENTRES[0])


def test_a_held_covariance_needs_no_rows_of_its_own():
    rows, precisions = np.vstack([X, [[50, 50]]]), [np.eye(2)] * 2
    model = GaussianMixture.from_parameters([0.5, 0.5], [[3, 3], [50, 50]], precisions, reg_covar=0)
    assert_array_equal(model.set_params(fixed={"covariances": [1]}).fit(rows).covariances_[1], np.eye(2))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"fixed": {"means": [3]}}, "components from 0 to 2"),
        ({"fixed": {"means": [True, False, False]}}, "components from 0 to 2"),
        ({"fixed": {"mean": [0]}}, "fixed may hold only"),
        ({"fixed": {"weights": [0]}}, "Give weights_init"),
        ({"fixed": {"covariances": [0]}, "covariance_type": "VEV"}, "components share a part"),
    ],
)
def test_refusals(params, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(3, means_init=CENTRES, **params).fit(X)

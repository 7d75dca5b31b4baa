"""Libraries built on scikit-learn's mixtures give the same results on our kernels. Needs the ``downstream`` extra."""

import numpy as np
import pytest
import sklearn.mixture
from cases import SKLEARN_MODEL
from kernel_watch import kernel_runs, on_kernels
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_iris

import fastgmm

X = load_iris().data


def patched(function):
    """Return what ``function`` gives under the patch, and without it."""
    with kernel_runs() as runs:
        expected = function()
    assert not runs
    fastgmm.patch()
    try:
        return on_kernels(function), expected
    finally:
        fastgmm.unpatch()


def test_rdt_cluster_based_normalizer():
    transformers = pytest.importorskip("rdt.transformers")
    table = load_breast_cancer(as_frame=True).data[["mean area"]]

    def round_trip():
        normalizer = transformers.ClusterBasedNormalizer()
        encoded = normalizer.fit_transform(table, "mean area")
        return np.c_[encoded, normalizer.reverse_transform(encoded)]

    actual, expected = patched(round_trip)
    assert_allclose(actual, expected, atol=1e-7)
    assert len(set(actual[:, 1])) > 1


def test_pyod_detector():
    GMM = pytest.importorskip("pyod.models.gmm").GMM

    def detect():
        detector = GMM(n_components=3, random_state=0).fit(X)
        return np.c_[detector.decision_scores_, detector.predict(X + 0.1)]

    assert_allclose(*patched(detect), atol=1e-8)


def test_scikit_image_fisher_vector():
    feature = pytest.importorskip("skimage.feature")
    params = {"covariance_type": "diag", "random_state": 0}
    actual, expected = patched(lambda: feature.fisher_vector(X[::7], feature.learn_gmm(X, n_modes=3, gm_args=params)))
    assert_allclose(actual, expected, atol=1e-8)
    ours = fastgmm.GaussianMixture(3, **params, **SKLEARN_MODEL).fit(X)
    assert_allclose(on_kernels(feature.fisher_vector, X[::7], ours), expected, atol=1e-8)


@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_export(name, kind, dtype):
    skl2onnx, onnxruntime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    params, single = {"n_components": 3, "covariance_type": kind, "random_state": 0}, X.astype(np.float32)
    stock = patched(lambda: getattr(sklearn.mixture, name)(**params).fit(X.astype(dtype)))[0]
    ours = getattr(fastgmm, name)(**params, **SKLEARN_MODEL).fit(X.astype(dtype))
    for model in (stock, ours.to_sklearn()):
        session = onnxruntime.InferenceSession(skl2onnx.to_onnx(model, single).SerializeToString())
        labels, probabilities = session.run(None, {"X": single})
        assert_array_equal(labels.ravel(), ours.predict(X))
        assert_allclose(probabilities, ours.predict_proba(X), atol=1e-3)  # the graph subtracts moments in float32

"""The 14 covariance models, against R's mclust 6.1.3 (Scrucca, Fraley, Murphy and Raftery) and their definitions."""

import numpy as np
import pytest
from cases import groups, matrices
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris

from fastgmm import GaussianMixture
from fastgmm.estimators.attributes import attributes
from fastgmm.models.covariance_models import NAMES, SKLEARN_NAMES

X, SPECIES = load_iris(return_X_y=True)
EXACT = {"reg_covar": 0, "tol": 1e-11, "max_iter": 2000}

# From the species: parameters; log-likelihood after one M-step and at convergence; BIC and ICL, with mclust's sign.
MCLUST = {
    "EII": (15, -414.6979513, -401.8021758, -878.763881, -884.139),
    "VII": (17, -392.4984145, -384.3140951, -853.808990, -860.901),
    "EEI": (18, -364.5173643, -361.4255221, -813.042479, -820.726),
    "VEI": (20, -340.8360525, -339.4687273, -779.150160, -785.807),
    "EVI": (24, -342.9736985, -340.0855808, -800.426409, -806.270),
    "VVI": (26, -309.3627579, -306.8604606, -743.997439, -754.924),
    "EEE": (24, -256.6461843, -256.3540431, -632.963333, -637.794),
    "VEE": (26, -238.3946721, -237.5601628, -605.396843, -612.375),
    "EVE": (30, -235.5521388, -234.1402351, -618.599529, -622.689),
    "VVE": (32, -215.3431133, -215.2408702, -590.822070, -597.970),
    "EEV": (36, -215.1432631, -214.8503789, -610.083628, -615.044),
    "VEV": (38, -187.7097444, -186.0732834, -562.550708, -566.440),
    "EVV": (42, -209.4547977, -205.5358808, -621.518444, -626.061),
    "VVV": (44, -182.9208486, -180.1854771, -580.838907, -584.045),
}
# With every fifth row labelled.
MCLUST_SEMI_SUPERVISED = {"EEE": -258.0134415, "VVV": -182.2062603, "VVI": -307.3761256, "VII": -384.8379652}


@pytest.mark.parametrize("name", NAMES)
def test_iris_matches_mclust(name):
    n_parameters, first, final, bic, icl = MCLUST[name]
    model = GaussianMixture.from_labels(X, SPECIES, covariance_type=name, **EXACT)
    ours = [model.score(X) * len(X), model.fit(X).score(X) * len(X)]
    assert model._n_parameters() == n_parameters
    if name == "VVE":  # mclust stops short of the best shared axes
        assert ours[0] > first and ours[1] > final
    else:
        assert_allclose([*ours, -model.bic(X)], [first, final, bic], rtol=1e-7)
        assert_allclose(-model.icl(X), icl, rtol=1e-4)


@pytest.mark.parametrize("name", MCLUST_SEMI_SUPERVISED)
def test_semi_supervised_iris_matches_mclust(name):
    labels = np.where(np.arange(len(X)) % 5 == 0, SPECIES, -1)
    model = GaussianMixture(3, covariance_type=name, **EXACT).fit(X, labels=labels)
    assert_allclose(model.lower_bound_ * len(X), MCLUST_SEMI_SUPERVISED[name], rtol=1e-7)


@pytest.mark.parametrize("name", NAMES)
def test_constraints_hold_with_the_default_ridge(name):
    data, _ = groups(900, 5, 3, seed=1)
    model = GaussianMixture(3, covariance_type=name, random_state=0).fit(data)
    covariances = matrices(model)
    volumes = np.linalg.det(covariances) ** (1 / 5)
    unit = covariances / volumes[:, None, None]
    shapes = np.linalg.eigvalsh(unit)

    def equal(a, b):
        return np.allclose(a, b, rtol=1e-8, atol=1e-8)

    assert equal(volumes, volumes[0]) == (name[0] == "E")
    assert equal(shapes, shapes[0]) == (name[1] != "V")
    assert equal(shapes, 1) == (name[1] == "I")
    assert equal(unit @ unit[0], unit[0] @ unit) == (name[2] != "V")
    assert equal(unit, unit * np.eye(5)) == (name[2] == "I")
    if name not in SKLEARN_NAMES.values():
        assert model.covariances_.shape == model.precisions_cholesky_.shape == (3, 5, 5)
    densities = [multivariate_normal(m, c).logpdf(data) for m, c in zip(model.means_, covariances, strict=True)]
    assert_allclose(model._estimate_log_prob(data), np.transpose(densities), rtol=1e-10)
    assert_allclose(model.to_sklearn().score_samples(data), model.score_samples(data), rtol=1e-10)


@pytest.mark.parametrize(("name", "shape"), [("EII", (3, 1)), ("EEI", (3, 4)), ("VEI", (3, 4)), ("EVI", (3, 4))])
def test_axis_aligned_models_score_on_the_diagonal_kernel(name, shape):
    model = GaussianMixture.from_labels(X, SPECIES, covariance_type=name)
    assert attributes(model).components().covariance.factors.shape == shape


@pytest.mark.parametrize("name", NAMES)
def test_one_column_leaves_only_the_volume(name):
    plain = "tied" if name[0] == "E" else "full"
    ours, expected = (GaussianMixture.from_labels(X[:, 2], SPECIES, covariance_type=t) for t in (name, plain))
    assert_allclose(ours.bic(X[:, 2:3]), expected.bic(X[:, 2:3]))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_degenerate_data_fit_with_the_default_ridge(name, scale):
    data, labels = groups(200, 2, 2, separation=30)
    data = np.c_[data, data.sum(1), np.ones(200)] * scale
    model = GaussianMixture(2, covariance_type=name, random_state=0).fit(data)
    assert len(set(zip(model.predict(data), labels, strict=True))) == 2
    spare = GaussianMixture(4, covariance_type=name, random_state=0).fit(repeats := np.repeat(data[:2], 9, axis=0))
    assert np.isfinite(spare.score(repeats))


@pytest.mark.parametrize("name", NAMES)
def test_singular_fit_without_a_ridge_is_an_error(name):
    with pytest.raises(ValueError, match="ill-defined empirical covariance"):
        GaussianMixture.from_labels(
            np.repeat(np.eye(3), 4, axis=0), np.arange(12) // 4, covariance_type=name, reg_covar=0
        )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["EEV", "VEV"])
def test_rounding_does_not_choose_the_axes_of_small_clusters(name):
    data = np.random.default_rng(0).normal(size=(385, 23))
    fast, slow = (
        GaussianMixture(40, covariance_type=name, means_init=data[:40], max_iter=2, backend=backend).fit(data)
        for backend in ("numba", "numpy")
    )
    assert fast.score(data) == pytest.approx(slow.score(data), rel=1e-6)


@pytest.mark.parametrize("name", ["EEV", "VEV", "EVE", "VVE"])
def test_a_timestamp_does_not_widen_the_other_columns(name):
    rows = np.random.default_rng(0).normal([0.3, 1.7e9, 40], [0.05, 1e7, 10], (500, 3))
    assert_allclose(GaussianMixture(covariance_type=name).fit(rows).covariances_[0].diagonal(), rows.var(0), rtol=1e-6)

"""The ways in which mixture software goes wrong, for both estimators and every method.

Expected values come from NumPy and SciPy on the same values, or from equivariance, and never from scikit-learn.
"""

import itertools
import warnings
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastgmm import BayesianGaussianMixture, GaussianMixture

each = pytest.mark.parametrize
each_class = each("cls", [GaussianMixture, BayesianGaussianMixture], ids=["ml", "bayes"])
each_type = each("kind", ["full", "tied", "diag", "spherical"])
STARTS = ["kmeans", "k-means++", "random", "random_from_data"]
CENTRES = np.array([[0.0, 0, 0], [20, 5, -10], [-5, 25, 15]])

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


def groups(seed=0):
    """Three distinct groups of unequal size, and their labels."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat([0, 1, 2], [400, 300, 200]))
    return CENTRES[y] + rng.normal(size=(len(y), 3)), y


def make(cls, kind="full", n_components=3, **params):
    return cls(n_components=n_components, covariance_type=kind, **{"random_state": 0} | params)


def readers(model):
    """Every method that answers a question about rows."""
    names = ["predict", "predict_proba", "score_samples", "score", "bic", "aic", "icl"]
    methods = {name: getattr(model, name) for name in names if hasattr(model, name)}
    return methods | {
        "_estimate_log_prob": model._estimate_log_prob,
        "tail_probability": lambda X: model.tail_probability(X, n_draws=200),
        "predict_blocks": lambda X: np.concatenate(list(model.predict_blocks(X, "score_samples"))),
    }


def fitters(model):
    return {name: getattr(model, name) for name in ("fit", "fit_predict", "partial_fit")}


def matrices(model):
    K, d = model.means_.shape
    values = model.covariances_.astype(float)
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(values, (K, d, d))
    return values.reshape(K, 1, -1) * np.eye(d)


def components_of(model, X, y):
    """Assert that the model separates the groups, and return the component of each."""
    pairs = np.unique(np.c_[y, model.predict(X)], axis=0)
    assert len(pairs) == len(set(y)) == len(set(pairs[:, 1])), pairs
    return pairs[:, 1]


def assert_refused(model, methods, error, match, *args, **kwargs):
    """Each method raises, and leaves the model as it was."""
    before = deepcopy(vars(model))
    for name, method in methods.items():
        with pytest.raises(error, match=match):
            method(*args, **kwargs)
        assert_equal(vars(model), before, err_msg=name)


# ------------------------------------------------------------ storage types


@each_class
@each_type
@each("dtype", ["int8", "uint8", "uint16", "int32", "uint64", "float16", ">i2", "bool"])
def test_every_method_reads_values_not_storage(cls, kind, dtype):
    values = np.round(3 * groups()[0] + 45)
    stored = values > 55 if dtype == "bool" else values.astype(dtype)
    values = stored.astype(float)
    for name in fitters(cls()):
        model, expected = make(cls, kind), make(cls, kind)
        getattr(model, name)(stored), getattr(expected, name)(values)
        assert_allclose(model.means_, expected.means_, rtol=1e-12, atol=1e-12)
        assert_allclose(model.covariances_, expected.covariances_, rtol=1e-10, atol=1e-15)
    for name, method in (readers(model) | {"impute": model.impute}).items():
        assert_allclose(method(stored), method(values), rtol=1e-12, err_msg=name)


@each_type
def test_pixel_scores_match_scipy(kind):
    pixels = np.round(5 * groups()[0] + 100).astype(np.uint8)
    model = make(GaussianMixture, kind).fit(pixels)
    gaussians = zip(model.means_, matrices(model), strict=True)
    joint = np.array([multivariate_normal(*g).logpdf(pixels.astype(float)) for g in gaussians]).T
    assert_allclose(model.score_samples(pixels), logsumexp(joint, 1, model.weights_), rtol=1e-12)


# ------------------------------------------------------------ offsets and units


@each_class
@each_type
@each("start", STARTS)
@each(("dtype", "offset"), [("f8", [-3e10, 4e6, 0]), ("i8", [2**42, 0, -(2**40)]), ("f4", [16000, -9000, 0])])
def test_a_shift_moves_the_means_and_nothing_else(cls, kind, start, dtype, offset):
    scale = 100 if dtype == "i8" else 1
    far = (scale * groups()[0] + offset).astype(dtype)
    near = far.astype(float) - offset
    moved, model = (make(cls, kind, init_params=start, max_iter=4, tol=0).fit(X) for X in (far, near))
    grain = np.spacing(np.abs(moved.means_).max())  # how finely a mean can be stored at all
    tolerance = max(2 * grain / scale, 1e-4)
    assert_allclose(moved.means_ - np.array(offset, float), model.means_, atol=tolerance * scale)
    assert_allclose(moved.weights_, model.weights_, atol=tolerance)
    assert_allclose(moved.covariances_, model.covariances_, atol=tolerance * model.covariances_.max())
    assert_allclose(moved.predict_proba(far), model.predict_proba(near), atol=4 * tolerance)
    assert_allclose(moved.score(far), model.score(near), atol=tolerance)


@each("order", list(itertools.permutations(range(3))))
def test_samples_keep_columns_of_very_different_scales(order):
    units, correlation = np.array([1e-6, 1, 1e9])[list(order)], 0.4 + 0.6 * np.eye(3)
    model = GaussianMixture.from_parameters([1], [units], [correlation * np.outer(units, units)], random_state=0)
    assert_allclose(np.cov((model.sample(20_000)[0] / units).T), correlation, atol=0.04)


@each_class
@each_type
def test_online_fitting_survives_an_offset(cls, kind):
    far = groups()[0] + 1.6e9
    moved, model = make(cls, kind), make(cls, kind)
    for batch in np.split(far, 3):
        moved.partial_fit(batch), model.partial_fit(batch - 1.6e9)
    assert_allclose(moved.covariances_, model.covariances_, atol=1e-5)


@each_class
@each_type
@each(("dtype", "unit"), [("f8", 2e-4), ("f8", 1e-30), ("f8", 1e-120), ("f4", 1e-7), ("f8", 1e100), ("f4", 1e15)])
def test_units_do_not_matter(cls, kind, dtype, unit):
    X, y = groups()
    scaled = (X * unit).astype(dtype)
    expected = make(cls, kind, reg_covar=0).fit(X)
    for name in ("fit", "fit_predict"):
        getattr(model := make(cls, kind), name)(scaled)
        order, expected_order = components_of(model, scaled, y), components_of(expected, X, y)
        assert_allclose(matrices(model)[order] / unit**2, matrices(expected)[expected_order], atol=2e-3)
    components_of(make(cls, kind).partial_fit(scaled), scaled, y)
    components_of(cls.from_labels(scaled, y, covariance_type=kind), scaled, y)


@each_class
@each("kind", ["full", "tied", "diag"])
def test_each_column_has_its_own_ridge(cls, kind):
    X, y = groups()
    units = np.array([1e3, 1e-8, 1])
    model, expected = (cls.from_labels(X * u, y, covariance_type=kind) for u in (units, 1))
    assert_allclose(matrices(model) / np.outer(units, units), matrices(expected), atol=2e-3)


@each_class
def test_a_ridge_that_swamps_the_data_warns(cls):
    with pytest.warns(UserWarning, match="reg_covar=1e-06 exceeds"):
        model = make(cls, reg_covar=1e-6).fit(groups()[0] * 1e-5)
    assert_array_equal(model.reg_covar_, 1e-6)


# ------------------------------------------------------------ singular data

SINGULAR = {
    "total": lambda X: np.c_[X, X.sum(1)],
    "duplicate": lambda X: np.c_[X, X[:, 0]],
    "shares": lambda X: (X + 50) / (X + 50).sum(1, keepdims=True),
    "constant": lambda X: np.c_[np.full(len(X), -123456.789), X],
    "wide": lambda X: X[:24] @ np.random.default_rng(1).normal(size=(3, 40)),
}


@each_class
@each_type
@each("shape", SINGULAR)
@each(("dtype", "scale"), [("f8", 1), ("f8", 1e9), ("f4", 3e3)])
def test_singular_data_fit(cls, kind, shape, dtype, scale):
    X, y = groups()
    X = (SINGULAR[shape](X) * scale).astype(dtype)
    model = make(cls, kind).fit(X)
    components_of(model, X, y[: len(X)])
    for name, method in readers(model).items():
        assert np.isfinite(method(X)).all(), name
    assert np.isfinite(model.sample(20)[0]).all()
    for more in (model.partial_fit, model.set_params(warm_start=True).fit):
        components_of(more(X), X, y[: len(X)])


@each_class
@each_type
@each("start", STARTS)
@each("dtype", ["f8", "f4"])
def test_identical_rows_fit(cls, kind, start, dtype):
    X = np.full((50, 2), [7.25, -1e6], dtype)
    model = make(cls, kind, init_params=start).fit(X)
    assert_allclose(model.means_, X[:3], rtol=1e-12)
    assert np.isfinite(model.score(X))


# ------------------------------------------------------------ empty components


@each_class
@each_type
@each("start", STARTS)
def test_spare_components_stay_with_the_data(cls, kind, start):
    X = np.repeat([[500.0, -300], [504, -303], [498, -296]], [30, 20, 10], axis=0)
    model = make(cls, kind, 7, init_params=start).fit(X)
    assert ((model.means_ > X.min(0) - 1e-6) & (model.means_ < X.max(0) + 1e-6)).all()
    assert (model.weights_ > 0).all()
    assert (np.diff(model.score_samples(np.outer([0, 0.5, 1], X[0]))) > 0).all()


@each_type
def test_a_component_that_loses_its_rows_keeps_its_place(kind):
    X, y = groups()
    X = X + 1000 + 10 * CENTRES[y]
    model = GaussianMixture.from_labels(X, y, covariance_type=kind)
    mean = model.means_[2].copy()
    model.fit(X[y < 2])
    assert 0 < model.weights_[2] < 1e-15
    assert_array_equal(model.means_[2], mean)
    assert model.score_samples([[0, 0, 0]]) < model.score_samples([[500, 500, 500]])


# ------------------------------------------------------------ fill values


@each_class
@each_type
@each("start", ["kmeans", "k-means++"])
@each(("dtype", "fill"), [("f8", -1e30), ("f8", 2**31 - 1), ("f4", 1e20), ("f4", 9.96921e36)])
@each("where", [np.s_[:1], np.s_[:7, 1:]], ids=["row", "cells"])
def test_a_fill_value_gets_its_own_component(cls, kind, start, dtype, fill, where):
    X, y = groups()
    X = X.astype(dtype)
    X[where], y[where if isinstance(where, slice) else where[0]] = fill, 3
    model = make(cls, kind, 4, init_params=start).fit(X)
    order = components_of(model, X, y)
    assert_allclose(model.means_[order[:3]], CENTRES, atol=0.3)
    for name, method in readers(model).items():
        # The log-density under the fill value's own component may be below the range of float32.
        assert np.isfinite(method(X[y < 3])[:, order[:3]] if name == "_estimate_log_prob" else method(X[y < 3])).all()


@each_class
@each_type
@each("fill", [1e20, -(2.0**63)])
@each("n_filled", [150, 2000])
def test_a_common_fill_value_does_not_merge_the_groups(cls, kind, fill, n_filled):
    X, y = groups()
    X, y = np.r_[X, np.full((n_filled, 3), fill)], np.r_[y, [3] * n_filled]
    model = make(cls, kind, 4).fit(X)
    assert_allclose(model.means_[components_of(model, X, y)[:3]], CENTRES, atol=0.3)


@each_class
@each_type
@each(("dtype", "fill"), [("f8", 1e100), ("f4", 1e30)])
def test_a_fill_value_does_not_spoil_other_answers(cls, kind, dtype, fill):
    X = groups()[0].astype(dtype)
    model = make(cls, kind).fit(X)
    spoilt = np.r_[X, np.full((1, 3), fill, dtype)]
    assert_allclose(model.predict_proba(spoilt).sum(1), 1, rtol=1e-6)
    assert_array_equal(model.predict(spoilt)[:-1], model.predict(X))
    assert_allclose(model.score_samples(spoilt)[:-1], model.score_samples(X), rtol=1e-5)
    assert model.score_samples(spoilt)[-1] < -1e30


# ------------------------------------------------------------ starts


@each_type
@each("start", STARTS)
def test_given_means_set_the_partition(kind, start):
    X, y = groups()
    for order in map(list, itertools.permutations(range(3))):
        model = make(GaussianMixture, kind, means_init=CENTRES[order], init_params=start, max_iter=0).fit(X)
        assert_array_equal(model.means_, CENTRES[order])
        assert_allclose(model.weights_, np.bincount(y)[order] / len(y))
        assert_allclose(np.einsum("kii->ki", matrices(model)), 1, atol=0.3)


@each_class
@each(("start", "n_init"), [("k-means++", 1), ("random_from_data", 15)])
@each("offset", [0, -4000])
def test_tied_models_find_obvious_groups_from_single_rows(cls, start, n_init, offset):
    X, y = groups()
    for seed in range(4):
        model = make(cls, "tied", init_params=start, n_init=n_init, random_state=seed).fit(X + offset)
        components_of(model, X + offset, y)


@each_class
@each_type
@each("start", STARTS)
def test_no_iterations_gives_the_starting_model(cls, kind, start):
    X, _ = groups()
    model = make(cls, kind, init_params=start, max_iter=0, warm_start=True)
    assert_array_equal(model.fit_predict(X), model.predict(X))
    assert (model.n_iter_, model.converged_, model.lower_bound_) == (0, False, -np.inf)
    assert model.weights_.sum() == pytest.approx(1, abs=1e-14)
    assert len(model.sample(5)[0]) == 5
    model.set_params(max_iter=2).fit(X)
    assert_allclose(model.means_, make(cls, kind, init_params=start, max_iter=2).fit(X).means_, atol=1e-9)


# ------------------------------------------------------------ warm starts and failed calls


@each_class
@each("change", [{"n_components": 2}, {"n_components": 5}, {"covariance_type": "spherical"}], ids=str)
def test_a_warm_start_refuses_another_shape(cls, change):
    X, _ = groups()
    model = make(cls, warm_start=True).fit(X).set_params(**change)
    assert_refused(model, fitters(model), ValueError, "warm_start=False", X)
    assert_array_equal(model.set_params(warm_start=False).fit(X).means_, make(cls).set_params(**change).fit(X).means_)


@each_class
@each(("before", "after"), [("tied", "diag"), ("diag", "tied")])
def test_a_warm_start_refuses_another_type_of_the_same_shape(cls, before, after):
    X, _ = groups()
    model = make(cls, before, warm_start=True).fit(X).set_params(covariance_type=after)
    assert_refused(model, fitters(model), ValueError, "warm_start=False", X)


def test_a_warm_start_refuses_another_prior_type():
    X, _ = groups()
    model = make(BayesianGaussianMixture, n_components=2, warm_start=True).fit(X)
    model.set_params(weight_concentration_prior_type="dirichlet_distribution")
    assert_refused(model, fitters(model), ValueError, "warm_start=False", X)


@each_class
def test_a_warm_start_refuses_other_columns(cls):
    X, _ = groups()
    model = make(cls, warm_start=True).fit(X)
    assert_refused(model, fitters(model), ValueError, "2 features", X[:, :2])


@each_class
@each("fitted", [False, True])
def test_a_fit_that_fails_late_changes_nothing(cls, fitted):
    X, _ = groups()
    model = make(cls, reg_covar=0, warm_start=True)
    expected = deepcopy(model.fit(X) if fitted else model)
    assert_refused(model, fitters(model), ValueError, "too large", X * 1e200)
    if not fitted:
        assert_refused(model, fitters(model), ValueError, "ill-defined", X * [1, 1, 0])
    with warnings.catch_warnings(action="error"):
        assert_refused(model.set_params(tol=0), {"fit": model.fit}, ConvergenceWarning, "did not converge", X)
    assert_array_equal(model.set_params(tol=expected.tol).fit(X).means_, expected.fit(X).means_)


@each_class
def test_an_unfitted_model_says_so(cls):
    model = make(cls)
    methods = readers(model) | {"impute": model.impute, "sample": lambda _: model.sample()}
    assert_refused(model, methods, NotFittedError, "not fitted", groups()[0])


# ------------------------------------------------------------ entries that are not numbers


def with_gap(values, gap):
    values = values.copy()
    values[-1, -1] = gap
    return values


GAPS = {
    "nan": lambda X: with_gap(X, np.nan),
    "float16": lambda X: with_gap(X.astype("f2"), np.nan),
    "none": lambda X: with_gap(X.astype(object), None),
    "masked": lambda X: np.ma.masked_equal(with_gap(X, -999), -999),
    "masked_integers": lambda X: np.ma.masked_equal(with_gap(X, -999).astype(int), -999),
    "masked_rows": lambda X: list(np.ma.masked_equal(with_gap(X, -999), -999)),
    "nat_object": lambda X: with_gap(X.astype(object), np.timedelta64("NaT")),
    "pandas_na": lambda X: pd.DataFrame(with_gap(X, np.nan)).astype("Int64"),
}


@each_class
@each("form", GAPS)
def test_gaps_are_refused(cls, form):
    X = np.round(groups()[0])
    model, fresh = make(cls).fit(X), make(cls)
    assert_refused(model, readers(model) | fitters(model), ValueError, "NaN", GAPS[form](X))
    assert_refused(fresh, fitters(fresh), ValueError, "NaN", GAPS[form](X))


@each("form", GAPS)
def test_gaps_are_missing_values_when_asked(form):
    X = np.round(groups()[0])
    model, expected = (make(GaussianMixture, missing="marginalize").fit(GAPS[f](X)) for f in (form, "nan"))
    assert_allclose(model.means_, expected.means_, rtol=1e-12)
    assert_allclose(model.impute(GAPS[form](X)), expected.impute(GAPS["nan"](X)), rtol=1e-12)


# ------------------------------------------------------------ overflow


@each_class
@each_type
@each("start", STARTS)
@each(("dtype", "scale"), [("f8", 1e155), ("f8", [1, 1e300, 1]), ("f4", 1e25)])
def test_a_variance_beyond_the_type_is_an_error(cls, kind, start, dtype, scale):
    model = make(cls, kind, init_params=start)
    assert_refused(model, fitters(model), ValueError, "too large", (groups()[0] * scale).astype(dtype))


@each_class
@each_type
def test_a_variance_below_the_type_is_an_error(cls, kind):
    model = make(cls, kind)
    for X in (groups()[0] * 1e-158, groups()[0] * 1e-200):
        assert_refused(model, fitters(model), ValueError, "too small", X)


@each_class
@each_type
def test_a_variance_below_float32_is_kept_in_float64(cls, kind):
    X = (groups()[0] * 1e-25).astype("f4")
    found, expected = make(cls, kind).fit(X), make(cls, kind).fit(X.astype("f8"))
    assert found.covariances_.dtype == found.means_.dtype == np.float64
    np.testing.assert_allclose(found.score(X), expected.score(X), rtol=1e-6)


@each_class
@each_type
def test_a_row_beyond_every_component_never_gives_nan(cls, kind):
    model, far = make(cls, kind).fit(groups()[0]), [[1e200, -1e200, 0]]
    assert model.score_samples(far) == -np.inf
    assert_refused(model, {"predict": model.predict, "proba": model.predict_proba}, ValueError, "too large", far)


# ------------------------------------------------------------ bad input

BAD = {
    "inf": (lambda X: with_gap(X, np.inf), ValueError, "infinity"),
    "minus_inf_float32": (lambda X: with_gap(X.astype("f4"), -np.inf), ValueError, "infinity"),
    "vector": (lambda X: X[:, 0], ValueError, "Expected 2D array"),
    "scalar": (lambda X: 3.0, ValueError, "Expected 2D array"),
    "cube": (lambda X: X[:, :, None], ValueError, "Expected 2D array"),
    "no_rows": (lambda X: X[:0], ValueError, "0 sample"),
    "no_columns": (lambda X: X[:, :0], ValueError, "0 feature"),
    "complex": (lambda X: X + 0j, ValueError, "Complex"),
    "times": (lambda X: X.astype(int).astype("M8[s]"), ValueError, "holds times"),
    "text": (lambda X: np.full(X.shape, "a"), ValueError, "real numbers"),
    "ragged": (lambda X: [[1.0, 2, 3], [1.0]], ValueError, "inhomogeneous"),
    "sparse": (scipy.sparse.csr_array, TypeError, "dense data is required"),
    "iterator": (iter, TypeError, "one-shot"),
}


@each_class
@each("form", BAD)
def test_bad_data_are_refused_by_name(cls, form):
    X, (spoil, error, match) = groups()[0], BAD[form]
    model = make(cls).fit(X)
    assert_refused(model, readers(model) | fitters(model) | {"impute": model.impute}, error, match, spoil(X))
    for start in STARTS:
        fresh = make(cls, init_params=start)
        assert_refused(fresh, fitters(fresh), error, match, spoil(X))


@each_class
@each("width", [1, 2, 4, 64])
def test_another_width_is_refused(cls, width):
    model = make(cls).fit(groups()[0])
    methods = readers(model) | {"impute": model.impute, "partial_fit": model.partial_fit}
    assert_refused(model, methods, ValueError, f"X has {width} features", np.ones((10, width)))


@each_class
@each(("n_rows", "match"), [(1, "1 sample"), (2, "n_samples >= n_components")])
def test_too_few_rows_are_refused(cls, n_rows, match):
    model = make(cls)
    assert_refused(model, fitters(model), ValueError, match, groups()[0][:n_rows])


@each_class
@each(
    ("weights", "match"),
    [
        (np.ones(899), "length 900"),
        (np.ones((900, 1)), "length 900"),
        (np.r_[np.ones(899), -1], "Negative"),
        (np.r_[np.nan, np.ones(899)], "NaN"),
        (np.r_[np.inf, np.ones(899)], "infinity"),
        (np.zeros(900), "zero"),
    ],
)
def test_bad_weights_are_refused(cls, weights, match):
    X, y = groups()
    model = make(cls).fit(X)
    methods = {name: method for name, method in readers(model).items() if name in ("score", "bic", "aic", "icl")}
    methods |= fitters(model) | {"from_labels": lambda X, **kwargs: cls.from_labels(X, y, **kwargs)}
    assert_refused(model, methods, ValueError, match, X, sample_weight=weights)


@each_class
@each("labels", [np.zeros(899, int), np.zeros(901, int), np.zeros((900, 1), int)])
def test_labels_of_another_length_are_refused(cls, labels):
    model = make(cls)
    methods = fitters(model) | {"from_labels": cls.from_labels}
    assert_refused(model, methods, ValueError, "labels must have length 900", groups()[0], labels=labels)


@each_class
@each("name", ["means_", "precisions_cholesky_"])
@each("spoil", [lambda a: a[:2], lambda a: a[..., :2], lambda a: a * np.nan], ids=["rows", "columns", "nan"])
def test_attributes_that_disagree_never_reach_a_kernel(cls, name, spoil):
    X, _ = groups()
    model = make(cls).fit(X)
    setattr(model, name, spoil(getattr(model, name)))
    assert_refused(model, readers(model), ValueError, "shape|NaN", X)


@each_class
@each("kind", ["full", "tied"])
def test_a_float32_model_of_a_total_column_can_be_sampled_and_rebuilt(cls, kind):
    parts = np.random.default_rng(0).integers(1000, size=(5000, 2))
    model = make(cls, kind, 2).fit(np.c_[parts, parts.sum(1)].astype("f4"))
    assert (model.tail_probability(model.sample(5000)[0]) < 0.05).mean() == pytest.approx(0.05, abs=0.015)
    assert np.linalg.eigvalsh(model.covariances_.astype(float)).min() > 0


@each("start", STARTS)
@each("weight", [1e-50, 1e40])
def test_weights_beyond_float32_weigh_float32_rows(start, weight):
    X = groups()[0].astype("f4")
    weights = np.full(len(X), weight)
    model = make(GaussianMixture, init_params=start).fit(X, sample_weight=weights)
    assert model.score(X, sample_weight=weights) == pytest.approx(model.score(X), rel=1e-6)
    exact = make(GaussianMixture, init_params=start).fit(X.astype(float), sample_weight=weights)
    assert_allclose(model.means_, exact.means_, atol=1e-4)


@each("backend", ["numba", "numpy"])
@each("far", [39.5, 41.5])
def test_a_component_below_the_floor_is_empty_on_both_backends(backend, far):
    model = GaussianMixture.from_parameters([0.5, 0.5], [0, far], [1, 1], backend=backend, max_iter=1)
    assert model.fit(np.random.default_rng(0).normal(size=(1000, 1))).means_[1, 0] == far


def test_a_path_is_refused_with_advice(tmp_path):
    np.savez(path := tmp_path / "rows.npz", X=groups()[0])
    with np.load(path) as archive:
        for X in (path, str(path), archive):
            with pytest.raises(TypeError, match="not rows or a source"):
                GaussianMixture().fit(X)


def five_groups(n):
    return np.random.default_rng(0).normal(size=(n, 2)) + 20 * (np.arange(n) % 5)[:, None]


@pytest.mark.parametrize("start", ["kmeans", "k-means++"])
@pytest.mark.parametrize("row", [0, 7])
@pytest.mark.parametrize("n", [300, 5000])
@pytest.mark.parametrize(("dtype", "fill"), [("float32", 1e20), ("float64", 1e150)])
def test_a_fill_value_that_weighs_nothing_does_not_spoil_the_start(dtype, fill, n, row, start):
    X, weights = five_groups(n).astype(dtype), np.ones(n)
    X[row], weights[row] = fill, 0
    model = GaussianMixture(5, init_params=start, random_state=0).fit(X, sample_weight=weights)
    assert_allclose(np.sort(model.means_[:, 0]), 20 * np.arange(5), atol=0.5)


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_the_start_finds_clusters_in_tiny_units(backend):
    model = GaussianMixture(5, backend=backend, random_state=0).fit(five_groups(300) * 1e-10)
    assert_allclose(np.sort(model.means_[:, 0]) * 1e10, 20 * np.arange(5), atol=0.5)


@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.uint64])
def test_counts_may_be_any_of_numpys_integers(kind):
    X = np.random.default_rng(0).normal(size=(300, 2))
    got, want = (GaussianMixture(K, init_size=size, random_state=0).fit(X) for K, size in (kind([12, 120]), (12, 120)))
    assert_array_equal(got.means_, want.means_)

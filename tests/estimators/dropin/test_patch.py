"""scikit-learn's own classes under `fastgmm.patch`."""

import inspect
import logging
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from kernel_watch import kernel_runs, on_kernels
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

import fastgmm

each = pytest.mark.parametrize
each_class = each("cls", [GaussianMixture, BayesianGaussianMixture])
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = load_iris().data
PARAMS = {"n_components": 3, "random_state": 0}


@pytest.fixture(autouse=True)
def unpatched_afterwards():
    yield
    fastgmm.unpatch()


@each_class
def test_patch_and_unpatch_may_be_repeated(cls):
    before, signature = dict(vars(cls)), inspect.signature(cls.fit)
    assert not fastgmm.is_patched()
    fastgmm.patch(), fastgmm.patch()
    assert fastgmm.is_patched()
    assert getattr(sklearn.mixture, cls.__name__) is cls
    assert inspect.signature(cls.fit) == signature
    fastgmm.unpatch(), fastgmm.unpatch()
    assert not fastgmm.is_patched()
    assert dict(vars(cls)) == before
    with kernel_runs() as runs:
        cls(**PARAMS).fit(X).predict(X)
    assert not runs


@each_class
@each("kind", ["full", "tied", "diag", "spherical"])
def test_objects_made_earlier_run_on_the_kernels_and_agree(cls, kind):
    model, stock = cls(covariance_type=kind, **PARAMS), cls(covariance_type=kind, **PARAMS).fit(X)
    names = [n for n in ("predict", "predict_proba", "score_samples", "score", "bic", "aic") if hasattr(cls, n)]
    answers = {name: getattr(stock, name)(X) for name in names}
    fastgmm.patch()
    assert on_kernels(model.fit, X=X, y=None) is model
    assert vars(model).keys() - {"lower_bounds_"} == vars(stock).keys() - {"lower_bounds_"}
    assert model.n_iter_ == stock.n_iter_
    assert_array_equal(on_kernels(model.fit_predict, X), answers["predict"])
    for name, expected in answers.items():
        for fitted in (model, stock):
            assert_allclose(on_kernels(getattr(fitted, name), X), expected, atol=1e-8)


@each_class
def test_errors_are_scikit_learns(cls):
    fastgmm.patch()
    with pytest.raises(NotFittedError):
        cls().predict(X)
    with pytest.raises(TypeError, match="sample_weight"):
        cls().fit(X, sample_weight=np.ones(len(X)))
    for name, value in [("reg_covar", "auto"), ("covariance_type", "VEV")]:
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            cls(**{name: value}).fit(X)


@each_class
def test_the_ridge_means_what_it_says(cls):
    expected = cls(**PARAMS).fit(X * 1e-4)
    fastgmm.patch()
    with pytest.warns(UserWarning, match="reg_covar=1e-06 exceeds"):
        assert_allclose(cls(**PARAMS).fit(X * 1e-4).covariances_, expected.covariances_, rtol=1e-6)


def test_float32_weights_suit_scikit_learns_sampler():
    fastgmm.patch()
    for seed in range(10):  # the last weight is far below float32's rounding of the others
        model = BayesianGaussianMixture(n_components=12, weight_concentration_prior=1e-3, tol=1, random_state=seed)
        assert model.fit(X[:, 2:3].astype(np.float32)).sample(5)[0].shape == (5, 1)


def test_dask_input_is_answered_at_once():
    frames, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    frame, expected = frames.from_pandas(pd.DataFrame(X), 2), GaussianMixture(**PARAMS).fit_predict(X)
    fastgmm.patch()
    for data in (frame, frame.to_dask_array()):
        assert_array_equal(labels := GaussianMixture(**PARAMS).fit(data).predict(data), expected)
        assert type(labels) is np.ndarray


def test_pickles_load_where_fastgmm_is_absent():
    fastgmm.patch()
    models = [on_kernels(cls(**PARAMS).fit, X) for cls in (GaussianMixture, BayesianGaussianMixture)]
    models += [cls(**PARAMS).fit(X).to_sklearn() for cls in (fastgmm.GaussianMixture, fastgmm.BayesianGaussianMixture)]
    script = (
        "import pickle, sys; sys.modules['fastgmm'] = None; models, X = pickle.load(sys.stdin.buffer);"
        "pickle.dump([model.score_samples(X) for model in models], sys.stdout.buffer)"
    )
    scores = pickle.loads(subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((models, X))))
    assert_allclose(scores, [model.score_samples(X) for model in models], atol=1e-10)


@each_class
@each("hook", ["_m_step", "_e_step", "_initialize", "_estimate_log_prob", "_print_verbose_msg_iter_end"])
@each("where", ["subclass", "instance", "class"])
def test_an_overridden_hook_runs_and_the_log_says_why(cls, hook, where, caplog, monkeypatch):
    calls, original = [], getattr(cls, hook)

    def override(self, *args, **kwargs):
        calls.append(hook)
        return original(self, *args, **kwargs)

    fastgmm.patch()
    model = (type("Custom", (cls,), {hook: override}) if where == "subclass" else cls)(**PARAMS)
    if where == "instance":
        setattr(model, hook, override.__get__(model))
    elif where == "class":
        monkeypatch.setattr(cls, hook, override)
    with kernel_runs() as runs:
        model.fit(X)
    assert calls and not runs
    assert f"fit runs on scikit-learn because it overrides {hook}" in caplog.text


@each_class
def test_overridden_public_methods_run_and_keep_the_kernels(cls):
    class Custom(cls):
        def fit_predict(self, X, y=None):
            return super().fit_predict(X + 100, y)

        def score_samples(self, X):
            return 0 * super().score_samples(X) + 7

    fastgmm.patch()
    model = on_kernels(Custom(**PARAMS).fit, X)
    assert model.means_.min() > 100
    assert on_kernels(model.score, X) == 7


def test_another_librarys_patch_is_honoured_and_restored(monkeypatch, caplog):
    def predict(self, X):
        return "theirs"

    monkeypatch.setattr(GaussianMixture, "predict", predict)
    fastgmm.patch()
    assert GaussianMixture().fit(X).predict(X) == "theirs"
    assert "another library" in caplog.text
    fastgmm.unpatch()
    assert GaussianMixture.predict is predict


def test_array_api_dispatch_falls_back_and_warns_once(caplog, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    if sklearn.__version__.startswith("1.6."):
        pytest.importorskip("array_api_compat")
    model = GaussianMixture(**PARAMS).fit(X)
    fastgmm.patch()
    with sklearn.config_context(array_api_dispatch=True), kernel_runs() as runs, caplog.at_level("INFO", "fastgmm"):
        model.predict(X), model.predict(X)
    assert not runs
    assert [record.levelno for record in caplog.records] == [logging.WARNING, logging.INFO]
    assert "array API" in caplog.text


def test_a_hand_built_model_that_we_refuse_is_scored_by_the_original(caplog):
    model = GaussianMixture(**PARAMS).fit(X)
    model.weights_ = model.weights_[None]
    expected = model.score_samples(X)
    fastgmm.patch()
    assert_array_equal(model.score_samples(X), expected)
    assert "weights_ has shape (1, 3)" in caplog.text


@each("offset", [0, 1e-9])
def test_coinciding_starting_means_separate_by_scale_as_in_scikit_learn(offset):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 4)) * rng.choice([0.1, 3], (2000, 1))
    model = GaussianMixture(2, means_init=[[0, 0, 0, 0], [offset, 0, 0, 0]], random_state=0)
    expected = np.sort(model.fit(rows).covariances_[:, 0, 0])
    fastgmm.patch()
    with kernel_runs() as runs:
        assert_allclose(np.sort(model.fit(rows).covariances_[:, 0, 0]), expected, rtol=0.01)
    assert runs

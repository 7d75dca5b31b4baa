"""Whole fits and answers on the PyTorch backend, against those of the CPU backend."""

import io
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cases import SKLEARN_FIT, TYPES, assert_close, assert_same_model, before_each_pass, groups
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture
from fastgmm.backends.torch import memory
from fastgmm.models.covariance_models import NAMES

pytestmark = [
    pytest.mark.filterwarnings("ignore:The best number of components"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

X, Y = groups(400, 3, 3, separation=2.5)
LARGE, LARGE_Y = groups(120_000, 8, 3, separation=3)
SEED = {"random_state": 0}
ROW_BY_ROW = ("predict", "predict_proba", "score_samples", "impute")


def on(device):
    return {"backend": "torch", "device": device, **SEED}


def tensor(values, device):
    return torch.from_numpy(values).to(device)


def read(values):
    return values.numpy(force=True)


# ---------------------------------------------------------------- the same model


@pytest.mark.parametrize("kind", NAMES)
def test_each_covariance_model(kind, device):
    got = GaussianMixture(3, covariance_type=kind, **on(device)).fit(tensor(X, device))
    want = GaussianMixture(3, covariance_type=kind, backend="numpy", **SEED).fit(X)
    assert type(got.means_) is type(got.covariances_) is np.ndarray
    assert_same_model(got, want, 1e-7)


@pytest.mark.parametrize(
    ("params", "given"),
    [
        ({"shrinkage": "auto"}, {}),
        ({"noise": True}, {}),
        ({"assignment": "hard"}, {}),
        ({"means_init": X[:3], "fixed": "means"}, {}),
        ({}, {"sample_weight": Y * 1.5}),
        ({}, {"labels": np.where(np.arange(400) < 40, Y, -1)}),
        ({"init_params": "kmeans"}, {"labels": np.where((np.arange(400) < 40) & (Y < 2), Y, -1)}),
        *(({"init_params": start}, {}) for start in ("kmeans", "k-means++", "random", "random_from_data")),
    ],
    ids=lambda values: " ".join(values),
)
def test_each_feature(params, given, device):
    on_device = {name: tensor(values, device) for name, values in given.items()}
    got = GaussianMixture(3, **params, **on(device)).fit(tensor(X, device), **on_device)
    assert_same_model(got, GaussianMixture(3, **params, backend="numpy", **SEED).fit(X, **given), 1e-7)


@pytest.mark.parametrize("kind", TYPES)
def test_the_bayesian_estimator(kind, device):
    got = BayesianGaussianMixture(n_components=4, covariance_type=kind, **on(device)).fit(tensor(X, device))
    assert_same_model(got, BayesianGaussianMixture(n_components=4, covariance_type=kind, **SEED).fit(X), 1e-8)


def test_select(device):
    got = fastgmm.select(tensor(X, device), range(1, 5), ["full", "EII"], **on(device))
    want = fastgmm.select(X, range(1, 5), ["full", "EII"], **SEED)
    assert_allclose(got.results_["bic"], want.results_["bic"], rtol=1e-7)
    assert_same_model(got.best_estimator_, want.best_estimator_, 1e-7)


def test_calls_that_fit_in_other_ways(device):
    rows, labels = tensor(X, device), tensor(Y, device)
    start = GaussianMixture.from_labels(rows, labels, **on(device))
    wanted = GaussianMixture.from_labels(X, Y, **SEED)
    assert_same_model(start, wanted, 1e-12)
    assert_same_model(start.adapt(rows[:50]), wanted.adapt(X[:50]), 1e-12)
    assert_same_model(start.partial_fit(rows[:90]), wanted.partial_fit(X[:90]), 1e-12)
    got = fastgmm.fit_groups(GaussianMixture(2, **on(device)), rows, labels)
    assert_same_model(got[1], fastgmm.fit_groups(GaussianMixture(2, **SEED), X, Y)[1], 1e-6)


@pytest.mark.parametrize("kind", TYPES)
def test_float32_is_only_a_storage_format(kind, device):
    rows = (X + 1e4).astype(np.float32)
    single = GaussianMixture(3, covariance_type=kind, **SKLEARN_FIT, **on(device)).fit(tensor(rows, device))
    assert single.means_.dtype == np.float32 and single.score_samples(tensor(rows, device)).dtype == torch.float32
    double = GaussianMixture(3, covariance_type=kind, **SKLEARN_FIT, **SEED).fit(rows.astype(float))
    assert_same_model(single, double, 1e-6)


def test_a_seed_fixes_the_bits(device):
    first, second = (GaussianMixture(4, n_jobs=n, **on(device)).fit(tensor(X, device)) for n in (1, 2))
    assert_same_model(first, second, 0)


# ---------------------------------------------------------------- answers


def test_answers_for_a_tensor_are_tensors_on_its_device(device):
    want, rows = GaussianMixture.from_labels(X, Y), tensor(X, device)
    model = GaussianMixture.from_labels(X, Y, **on(device))
    answers = [(getattr(model, name)(rows), getattr(want, name)(X)) for name in (*ROW_BY_ROW, "predict_classes")]
    answers += zip(model.predict_top(rows, 2), want.predict_top(X, 2), strict=True)
    answers += zip(model.predict_blocks(rows, "score_samples"), want.predict_blocks(X, "score_samples"), strict=True)
    answers += [(clone(model).fit_predict(rows), clone(want).set_params(**SEED).fit_predict(X))]
    gaussians = want.means_, want.covariances_
    answers += [(fastgmm.log_density(rows, *gaussians, backend="torch"), fastgmm.log_density(X, *gaussians))]
    for got, wanted in answers:
        assert isinstance(got, torch.Tensor) and got.device == rows.device and read(got).dtype == wanted.dtype
        assert_allclose(read(got), wanted, rtol=1e-10)
    tails = model.tail_probability(rows)  # the CPU scores its draws in float32, which may move one past a row
    assert tails.device == rows.device and np.abs(read(tails) - want.tail_probability(X)).max() < 2.5 / 100_000
    assert all(type(getattr(model, name)(X)) is np.ndarray for name in ROW_BY_ROW)
    assert_array_equal(rows.numpy(force=True), X)


def test_totals_and_statistics(device):
    want, model = (GaussianMixture.from_labels(X, Y.astype(str), **where) for where in ({}, on(device)))
    rows, weights = tensor(X, device), 1.0 + Y
    for name in ("score", "bic", "aic", "icl"):
        got = getattr(model, name)(rows, sample_weight=tensor(weights, device))
        assert got == pytest.approx(getattr(want, name)(X, sample_weight=weights), rel=1e-12)
    assert_close(model.statistics(rows).scatter, want.statistics(X).scatter, 1e-12)
    assert_close(model.statistics(rows, groups=Y)[2].scatter, want.statistics(X, groups=Y)[2].scatter, 1e-12)
    assert_close(fastgmm.cluster_stats(rows, Y, backend="torch").scatter, fastgmm.cluster_stats(X, Y).scatter, 1e-12)
    assert_array_equal(model.predict_classes(rows), want.predict_classes(X))
    assert_array_equal(model.annotate(rows)["cluster"], want.predict(X))
    assert str(model.summary(rows)) == str(want.summary(X))


# ---------------------------------------------------------------- tensors of any kind


@pytest.mark.parametrize("backend", ["numba", "numpy", "torch"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.int32, torch.uint16])
def test_tensors_are_read_by_their_values(backend, dtype, device):
    rows = (torch.from_numpy(X).T.contiguous().T * 8 + 50).to(dtype)
    values = read(rows.float() if dtype == torch.bfloat16 else rows)
    rows = rows.to(device).requires_grad_(dtype.is_floating_point)
    weights, means = torch.ones(400, dtype=torch.bfloat16, requires_grad=True), rows[:3].double()
    got = GaussianMixture(3, means_init=means, backend=backend, tol=0, max_iter=3).fit(rows, sample_weight=weights)
    want = GaussianMixture(3, means_init=values[:3], backend="numpy", tol=0, max_iter=3).fit(values)
    assert got.means_.dtype == want.means_.dtype
    assert_same_model(got, want, 2e-5 if want.means_.dtype == np.float32 else 1e-11)
    uses_torch = backend == "torch" or (backend, device) == ("numba", "cuda")
    assert isinstance(got.predict(rows), torch.Tensor) == uses_torch
    assert got.statistics(rows, groups=Y)[1].counts.sum() == pytest.approx(np.sum(Y == 1))
    got.save(io.BytesIO())
    assert b"_rebuild_tensor" not in pickle.dumps(got)


def test_the_tools_read_a_tensor_by_its_values(device):
    rows = tensor(X, device).requires_grad_()
    got, want = (fastgmm.MixtureClassifier(**SEED).fit(each, Y).predict(each) for each in (rows, X))
    assert_array_equal(got, want)
    labels = tensor(Y, device)
    assert fastgmm.MixtureClassifier(**SEED).fit(rows, labels).score(rows, labels) == np.mean(want == Y)
    model = GaussianMixture(3, **SEED).fit(list(rows))
    assert_same_model(model, GaussianMixture(3, **SEED).fit(X), 0)
    assert_same_model(model.reorder(tensor(np.array([2, 0, 1]), device)), model.reorder([2, 0, 1]), 0)
    assert_same_model(model.marginal(tensor(np.array([2, 0]), device)), model.marginal([2, 0]), 0)
    blocks = [{"X": rows[:150], "labels": tensor(Y[:150], device)}, {"X": rows[150:], "labels": Y[150:]}]
    assert_close(fastgmm.cluster_stats(lambda: blocks).scatter, fastgmm.cluster_stats(X, Y).scatter, 1e-12)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (torch.ones(5), "Expected 2D array"),
        (torch.ones(()), "Expected 2D array"),
        (torch.ones(0, 3), "0 sample"),
        (torch.ones(5, 2, dtype=torch.complex64), "Complex data"),
        (torch.eye(5).to_sparse(), "dense"),
        (torch.eye(5).to_sparse_csr(), "dense"),
        (torch.eye(5).log(), r"infinity .* row 0 .* column 1"),
    ],
)
def test_bad_tensors_are_named(rows, message, backend):
    with pytest.raises((TypeError, ValueError), match=message):
        GaussianMixture(2, backend=backend).fit(rows)


def test_a_cupy_array_stays_on_its_device_and_gets_answers_of_its_kind(card, monkeypatch):
    class ndarray:
        """As much of CuPy's array as is read. DLPack itself cannot carry the stand-in's tensors."""

        def __init__(self, tensor):
            self.tensor, self.device, self.strides, self.ndim = tensor, SimpleNamespace(id=0), tensor.stride(), 2

        def get(self):
            return read(self.tensor)

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=ndarray, from_dlpack=ndarray))
    monkeypatch.setattr(torch, "from_dlpack", lambda array: array.tensor)
    rows, want = ndarray(tensor(X, "cuda")), GaussianMixture(3, **SEED).fit(X)
    labels = GaussianMixture(3, **SEED).fit_predict(rows)
    assert isinstance(labels, ndarray) and labels.tensor.is_cuda
    assert_array_equal(labels.get(), want.predict(X))
    assert_array_equal(want.set_params(device="cpu").predict(rows), labels.get())


# ---------------------------------------------------------------- what travels


QUICK = {"covariance_type": "diag", "init_size": 2000, "tol": 0, "max_iter": 8, **SEED}


@pytest.mark.parametrize("params", [{}, {"init_params": "kmeans"}, {"init_params": "kmeans", "init_size": None}])
def test_rows_on_the_card_stay_there(card, params):
    rows, want = tensor(LARGE, "cuda"), GaussianMixture(3, **QUICK | params).fit(LARGE)
    card.uploaded = 0
    model = GaussianMixture(3, **QUICK | params).fit(rows)
    assert_same_model(model, want, 1e-8)
    assert 0 < card.uploaded < LARGE.nbytes / 2
    assert card.downloaded < LARGE.nbytes * (1 if "init_size" in params else 0.25)  # k-means sends a few numbers a row
    card.downloaded = 0
    assert model.predict_proba(rows).is_cuda and model.score(rows) < 0 and card.downloaded < 1000


def test_rows_stay_there_when_one_is_left_out(card):
    values, weights = LARGE.copy(), np.ones(len(LARGE))
    values[5], weights[5] = np.nan, 0
    rows, model = tensor(values, "cuda"), GaussianMixture.from_labels(LARGE, LARGE_Y)
    assert model.score(rows, sample_weight=weights) == pytest.approx(model.score(values, sample_weight=weights))
    assert card.downloaded < 1000


def test_the_start_of_a_source_does_not_depend_on_the_free_memory(card):
    model = GaussianMixture(4, covariance_type="diag", init_params="k-means++", max_iter=1, device="cuda", **SEED)
    uploaded, card.free = clone(model).fit(lambda: [LARGE]), 1000
    assert_same_model(model.fit(lambda: [LARGE]), uploaded, 1e-12)


def test_a_wide_diagonal_model_takes_no_matrices(card, monkeypatch):
    monkeypatch.setitem(memory.BLOCK_NUMBERS, "cuda", 2**14)
    rows, labels = groups(600, 500, 4, separation=100)
    model = GaussianMixture.from_labels(rows, labels, covariance_type="diag", device="cuda")
    model.set_params(max_iter=1).fit(rows).statistics(rows)
    assert card.largest == rows.nbytes


@pytest.mark.parametrize("source", ["array", "stream"])
def test_rows_are_uploaded_once_if_they_fit_and_otherwise_stream_through(card, source, monkeypatch):
    monkeypatch.setitem(memory.BLOCK_NUMBERS, "cuda", 2**16)
    rows = LARGE if source == "array" else lambda: np.array_split(LARGE, 7)
    labels = np.where(np.arange(len(LARGE)) % 50, -1, LARGE_Y)
    want = GaussianMixture(3, **QUICK).fit(LARGE, labels=labels)
    assert_same_model(GaussianMixture(3, device="cuda", **QUICK).fit(rows, labels=labels), want, 1e-8)
    assert LARGE.nbytes < card.uploaded < 2 * LARGE.nbytes

    card.uploaded, card.free, card.limit = 0, LARGE.nbytes // 4, LARGE.nbytes // 4
    assert_same_model(GaussianMixture(3, device="cuda", **QUICK).fit(rows, labels=labels), want, 1e-8)
    assert card.uploaded > 8 * LARGE.nbytes


@pytest.mark.parametrize("kind", TYPES)
def test_no_array_of_rows_by_components(card, kind, monkeypatch):
    monkeypatch.setitem(memory.BLOCK_NUMBERS, "cuda", 2**16)
    rows = tensor(LARGE[:30_000, :2].copy(), "cuda")
    model = GaussianMixture(16, covariance_type=kind, init_params="k-means++", max_iter=1, **SEED).fit(rows)
    model.predict(rows), model.statistics(rows)
    assert 0 < card.largest < 30_000 * 16 * 8 / 4


# ---------------------------------------------------------------- failures, and other machines


def test_too_little_memory_leaves_the_model_as_it_was(card, monkeypatch):
    model = GaussianMixture(3, device="cuda", warm_start=True, **SEED).fit(X)
    before = pickle.dumps(model)
    before_each_pass(monkeypatch, lambda: setattr(card, "limit", 1000))
    with pytest.raises(MemoryError, match="GPU has too little free memory"):
        model.fit(X + 1)
    assert pickle.dumps(model) == before


def test_a_gpu_that_is_absent_is_refused_in_a_fit_and_not_needed_after_it(card, monkeypatch, tmp_path):
    model = GaussianMixture(3, device=torch.device("cuda:0"), **SEED).fit(X, checkpoint=tmp_path / "progress")
    scores, before = model.score_samples(X), pickle.dumps(model)
    assert b"torch" not in before
    model.save(tmp_path / "model.gmm")
    with pytest.raises(RuntimeError, match='device="cuda:1" is not available'):
        clone(model).set_params(device="cuda:1").fit(X)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(RuntimeError, match='device="cuda:0" is not available'):
        model.fit(X + 1)
    assert pickle.dumps(model) == before
    card.uploaded = 0
    for copy in (pickle.loads(before), fastgmm.load(tmp_path / "model.gmm")):
        assert_allclose(copy.score_samples(X), scores, rtol=1e-12)
    assert_same_model(GaussianMixture(3, **SEED).fit(X, checkpoint=tmp_path / "progress"), model, 1e-12)
    assert not card.uploaded


@pytest.mark.parametrize(
    ("params", "given", "name"),
    [
        ({"covariance_type": "lowrank"}, {}, "lowrank"),
        ({"missing": "marginalize"}, {}, "marginalize"),
        ({}, {"error_covariance": 0.1}, "error_covariance"),
    ],
)
def test_what_a_gpu_cannot_do_is_refused_by_name(card, params, given, name):
    rows, model = tensor(X, "cuda"), GaussianMixture(2, **params, **SEED)
    for call in (model.fit, clone(model).fit(X, **given).predict):
        with pytest.raises(ValueError, match=f'backend="torch" cannot be combined with .*{name}'):
            call(rows, **given)
    assert_same_model(clone(model).set_params(device="cpu").fit(rows, **given), model.fit(X, **given), 0)

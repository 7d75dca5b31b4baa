"""A run in a batch ends as it does alone, in every family and on every kind of rows."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from cases import assert_close, groups, with_gaps
from numpy.testing import assert_allclose

from fastgmm.core.backend import get_backend
from fastgmm.core.covariance import Spherical
from fastgmm.core.mixture import Mixture
from fastgmm.core.rows import Rows
from fastgmm.data.dataset import InMemory
from fastgmm.data.loaded import LoadedData
from fastgmm.families import covariance_model
from fastgmm.families.gaussian.family import Gaussian, Held
from fastgmm.families.low_rank.family import LowRankGaussian
from fastgmm.families.noise.family import NoisyGaussian
from fastgmm.families.variational.family import Variational
from fastgmm.fitting.em import Batch, climb
from fastgmm.fitting.run import Goal, Run, Status
from fastgmm.fitting.sample import Sample
from fastgmm.models.covariance_models import MODELS, NAMES

each_backend = pytest.mark.parametrize("backend", [get_backend("numba"), get_backend("numpy")], ids=repr)

D, LOW_RANK = 3, covariance_model("lowrank", 1)

PADDED = {
    **{name: partial(Gaussian, model=MODELS[name]) for name in NAMES},
    "blurred": partial(Gaussian, model=MODELS["VEV"], partial=True),
    "shrinkage": partial(Gaussian, model=MODELS["VVV"], shrinkage=5.0),
    "automatic shrinkage": partial(Gaussian, model=MODELS["VVI"], shrinkage="auto"),
    "noise": partial(NoisyGaussian, model=MODELS["VVV"]),
    "noise, constrained": partial(NoisyGaussian, model=MODELS["VEI"]),
}
"""Families whose runs share a batch whatever their numbers of components."""

UNPADDED = {
    "held weights": partial(Gaussian, model=MODELS["EEE"], held=Held(fixed=("weights",))),
    "held covariances": partial(Gaussian, model=MODELS["VVI"], held=Held(fixed=("covariances",))),
    "held components": partial(Gaussian, model=MODELS["VVV"], held=Held(weights=(0,), means=(1,), covariances=(0,))),
    "noise, held": partial(NoisyGaussian, model=MODELS["VVV"], held=Held(weights=(0,))),
    "low rank": partial(LowRankGaussian, model=LOW_RANK),
    "low rank, shrinkage": partial(LowRankGaussian, model=LOW_RANK, shrinkage=5.0),
    "variational": partial(Variational, model=MODELS["full"], stick_breaking=True),
    "variational, tied": partial(Variational, model=MODELS["tied"], stick_breaking=False),
    "variational, spherical": partial(Variational, model=MODELS["spherical"], stick_breaking=True),
}
FAMILIES = PADDED | UNPADDED


def new_run(name, backend, seed, K, kind="plain", accelerate=True, ridge=1e-3):
    """Return a run with rows, a ridge and a number of passes of its own, from a poor partition."""
    n, rng = 100 + 23 * seed, np.random.default_rng(seed)
    X, labels = groups(n, D, K, separation=1.5, seed=seed)
    rows = complete = Rows(X, rng.uniform(0.5, 2, n) if seed % 2 else None)
    if kind == "missing":
        rows = replace(rows, X=np.c_[X[:, 0], with_gaps(X[:, 1:], 0.15, seed)], missing=True)
    if kind == "labels":
        rows = replace(rows, labels=np.where(np.arange(n) % 7, -1, labels))
    if kind == "errors":
        rows = replace(rows, errors=rng.uniform(0.01, 0.2, X.shape))
    family = FAMILIES[name](algebra=backend.algebra).for_data(InMemory(rows))
    poor = replace(complete, labels=np.where(rng.random(n) < 0.2, rng.integers(K, size=n), labels))
    stats = backend.load(poor).labelled(range(K), family.model.scatter)
    family = family.completed(np.full(D, ridge * (1 + seed)), lambda: stats, None)
    start = family.adopted(family.start(stats, stats, lambda: Sample(complete, backend, n)))
    if name == "blurred":
        family = replace(family, blur=rng.uniform(0, 0.1, (K, D)))
    goal = Goal(1e-6, 12 - seed, accelerate and kind != "hard", confirmations=2 * accelerate)
    return Run(start, family, LoadedData(InMemory(rows), backend), goal, hard=kind == "hard")


@pytest.fixture
def batches(monkeypatch):
    """A list that gains the numbers of components of each batch that is made."""
    made, init = [], Batch.__init__
    monkeypatch.setattr(
        Batch, "__init__", lambda self, runs: made.append([len(run.mixture.means) for run in runs]) or init(self, runs)
    )
    return made


def assert_each_ends_as_alone(together, alone):
    for got, want in zip(together, alone, strict=True):
        climb([want])
        assert got.status is want.status
        assert_allclose(got.bounds, want.bounds, rtol=1e-10)
        for own, expected in zip(got.mixture.parts, want.mixture.parts, strict=True):
            assert_close(own, expected, 1e-8)


def check_batch(name, backend, batches, kinds=("plain",) * 3, accelerate=True):
    sizes = [4, 3, 2] if name in PADDED else [3, 3, 3]
    together, alone = (
        [new_run(name, backend, seed, K, kinds[seed], accelerate) for seed, K in enumerate(sizes)] for _ in range(2)
    )
    climb(together)
    assert batches[0] == sizes
    assert all(run.status is not Status.SINGULAR and run.bounds[-1] != run.bounds[0] for run in together)
    assert_each_ends_as_alone(together, alone)


@each_backend
@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_run_in_a_batch_ends_as_it_does_alone(name, accelerate, backend, batches):
    check_batch(name, backend, batches, accelerate=accelerate)


def takes(name, kind):
    """Whether the estimators allow this family on such rows."""
    return (name, kind) not in {("low rank", "missing"), ("low rank", "errors"), ("variational", "errors")}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (name, kind)
        for name in ("VVV", "EEE", "VII", "VEV", "shrinkage", "held components", "noise", "low rank", "variational")
        for kind in ("missing", "labels", "errors", "hard")
        if takes(name, kind)
    ],
)
def test_so_it_does_on_other_kinds_of_rows(name, kind, batches):
    check_batch(name, get_backend("numba"), batches, (kind,) * 3)


@pytest.mark.parametrize("kinds", [("missing", "plain", "labels"), ("plain", "errors", "plain")], ids="+".join)
def test_rows_of_different_kinds_may_share_a_batch(kinds, batches):
    check_batch("VVV", get_backend("numba"), batches, kinds)


def test_runs_of_different_families_may_climb_in_one_call():
    together, alone = (
        [new_run(name, get_backend("numba"), K, K) for name in FAMILIES for K in (2, 3)] for _ in range(2)
    )
    climb(together)
    assert_each_ends_as_alone(together, alone)


@each_backend
@pytest.mark.parametrize(
    "name", ["VVV", "EEE", "VVI", "VEV", "EVE", "shrinkage", "held weights", "noise", "low rank", "variational"]
)
def test_a_singular_run_stops_no_other(name, backend, batches):
    def runs():
        found = [new_run(name, backend, seed, 3, ridge=0) for seed in range(3)]
        found[1].rows = LoadedData(InMemory(Rows(np.zeros((50, D)))), backend)
        if prior := getattr(found[1].family, "prior", None):  # or the prior would give it a covariance
            found[1].family = replace(found[1].family, prior=replace(prior, covariance=-prior.covariance))
        return found

    climb(together := runs())
    assert batches[0] == [3, 3, 3]
    assert [run.status is Status.SINGULAR for run in together] == [False, True, False]
    assert_each_ends_as_alone(together[::2], runs()[::2])


@each_backend
@pytest.mark.parametrize("accelerate", [False, True])
def test_a_run_that_collapses_on_an_outlier_stops_no_other(accelerate, backend):
    X = np.r_[np.random.default_rng(0).normal(size=(200, 2)), [[50.0, 50.0]]]

    def run(means, ridge):
        start = Mixture(np.full(2, 0.5), np.array(means, float), Spherical(np.ones((2, 1))))
        family = Gaussian(model=MODELS["spherical"], algebra=backend.algebra, ridge=np.full(2, ridge))
        return Run(start, family, LoadedData(InMemory(Rows(X)), backend), Goal(1e-9, 100, accelerate))

    together, alone = (
        [run([[-1, 0], [1, 0]], 1e-3), run([[0, 0], [50, 50]], 0), run([[0, -1], [0, 1]], 1e-2)] for _ in range(2)
    )
    climb(together)
    assert [run.status for run in together] == [Status.CONVERGED, Status.SINGULAR, Status.CONVERGED]
    for got, want in zip(together, alone, strict=True):
        climb([want])
        assert_allclose(got.bounds, want.bounds, rtol=1e-12)
        assert_allclose(got.mixture.means, want.mixture.means, rtol=1e-10)

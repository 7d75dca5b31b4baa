"""Fits that skip unlikely components end where exact ones do, also on data built to defeat them."""

from itertools import product

import numpy as np
import pytest
from cases import assert_same_model
from sklearn.base import clone

from fastgmm import GaussianMixture
from fastgmm.backends.numba import estep, screening, skipping
from fastgmm.backends.numba.estep import Pass
from fastgmm.backends.numba.kmeans import SPHERES
from fastgmm.backends.numba.passes import CompiledPasses
from fastgmm.backends.numba.routes import Route
from fastgmm.core.backend import get_backend
from fastgmm.core.mixture import Components
from fastgmm.core.rows import SINGLE, Rows
from fastgmm.core.scatter import DIAG
from fastgmm.fitting import settings
from fastgmm.fitting.run import Run
from fastgmm.storage import archive, checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

K, D = 60, 12


def clusters(spread, sizes=200):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(K, D)) * spread
    X = np.repeat(centres, sizes, axis=0)
    return rng.permutation(X + rng.normal(size=X.shape)), centres


def starting_at(means, kind="diag", **params):
    unit = {"diag": np.ones((K, D)), "full": np.tile(np.eye(D), (K, 1, 1))}[kind]
    start = {"weights_init": np.full(K, 1 / K), "means_init": means, "precisions_init": unit}
    return GaussianMixture(K, covariance_type=kind, **start, **params)


def gaps_allowed(X):
    """Complete rows are fitted under the default setting."""
    return {"missing": "marginalize"} if np.isnan(X).any() else {}


@pytest.fixture
def short_passes(monkeypatch):
    """A list that grows with each pass over shortlists."""
    made, summary = [], skipping._Shortlisted.summary
    monkeypatch.setattr(skipping._Shortlisted, "summary", lambda self: made.append(1) or summary(self))
    return made


def stored_pass_state(path):
    stored = archive.read(path, "checkpoint")
    assert stored["version"] == 3
    return stored["progress"]["runs"][0]["pass_state"]


def ordinary():
    X, centres = clusters(1.7)
    return X, centres + np.random.default_rng(1).normal(size=centres.shape)


def many_rows():
    """Some of so many pairs lie so near the margin that float32 and float64 disagree on listing them."""
    X, centres = clusters(1.4, 2000)
    return X, centres + np.random.default_rng(1).normal(size=centres.shape)


def with_gaps():
    """There are two common patterns of missing values, and a few rows with others."""
    X, centres = clusters(2, 400)
    X[::2, 3] = np.nan
    X[np.random.default_rng(1).random(X.shape) < 1e-3] = np.nan
    return X, centres + 0.5


def rare_groups():
    X, centres = clusters(3, np.where(np.arange(K) < 10, 25, 300))
    return X, centres + 0.5


def moving_far():
    """A component starts at one end of a long cluster, whose other end is on no shortlist of its."""
    X, centres = clusters(4)
    line = np.random.default_rng(1).normal(size=(3000, D))
    line[:, 0] = np.linspace(40, 140, len(line))
    centres[:3] = 0
    centres[:3, 0] = 40, 41, 42
    return np.r_[X, line], centres


@pytest.mark.parametrize(
    ("case", "kind"),
    [*product([ordinary, with_gaps], ["diag", "full"]), (rare_groups, "diag"), (moving_far, "diag")],
)
def test_the_end_is_a_maximum_of_the_exact_likelihood(case, kind, short_passes, monkeypatch):
    monkeypatch.setattr(settings, "nats_left", lambda *_: 1e-3)  # far less than skipping leaves out
    X, means = case()
    model = starting_at(means, kind, reg_covar=0, **gaps_allowed(X)).fit(X)  # under a ridge, a step can lose a little
    assert model.converged_
    assert len(short_passes) >= model.n_iter_ / 3
    assert 0 <= (model.score(X) - model.lower_bound_) * len(X) < 1e-3  # one M-step follows the last bound

    monkeypatch.setattr(skipping, "LEAST_SAVING", np.inf)
    exact = starting_at(means, kind, **gaps_allowed(X)).fit(X)
    score = model.score(X)
    assert (model.set_params(warm_start=True).fit(X).score(X) - score) * len(X) < 0.01  # exact passes find no more
    assert (exact.score(X) - score) * len(X) < 1  # another path may end at a neighbouring maximum


def test_the_last_bound_is_exact_when_the_passes_run_out(short_passes, monkeypatch):
    (X, means), evaluated, one = ordinary(), [], CompiledPasses.one
    monkeypatch.setattr(CompiledPasses, "one", lambda *args: evaluated.append(args[2]) or one(*args))
    model = starting_at(means, max_iter=8).fit(X)
    assert short_passes and not model.converged_
    exact = get_backend("numpy").load(Rows(X)).expectation(evaluated[-1], None)
    assert model.lower_bound_ == pytest.approx(exact.log_likelihood / len(X), rel=1e-12)


def test_nothing_is_skipped_under_heavy_overlap_or_for_scikit_learns_model(short_passes):
    X, centres = clusters(0.3)
    starting_at(centres, max_iter=5).fit(X)
    X, means = ordinary()
    starting_at(means, tol=1e-3).fit(X)
    assert not short_passes


def test_rounded_passes_end_at_the_maximum_of_exact_ones(monkeypatch):
    """The tolerance is far below what float32 resolves, and the offset is nearly the most that it is used for."""
    monkeypatch.setattr(settings, "nats_left", lambda *_: 1e-6)
    rng, rounded, summary = np.random.default_rng(0), [], estep.Pass.summary
    centres = 3000 + 2 * rng.normal(size=(8, 6))  # any closer, and even exact passes stop 1e-10 short
    X = centres[rng.integers(8, size=40_000)] + rng.normal(size=(40_000, 6))
    monkeypatch.setattr(estep.Pass, "summary", lambda self: rounded.append(self.rounded) or summary(self))
    model = GaussianMixture(8, means_init=centres + 0.5).fit(X)
    assert model.converged_
    assert sum(rounded) > 3
    assert not any(rounded[-4:])

    monkeypatch.setattr(skipping, "LEAST_SAVING", np.inf)
    exact = GaussianMixture(8, means_init=centres + 0.5).fit(X)
    assert model.lower_bound_ == pytest.approx(exact.lower_bound_, abs=1e-10)


def test_rounded_passes_leave_no_fall_in_the_bounds(monkeypatch):
    """The bounds that are reported never fall, and differ from those of the passes only by float32's rounding."""
    rng, rounded, raw, summary, result = np.random.default_rng(0), [], [], estep.Pass.summary, Run.result
    monkeypatch.setattr(estep.Pass, "summary", lambda self: rounded.append(self.rounded) or summary(self))
    monkeypatch.setattr(Run, "result", lambda run: raw.append([*run.bounds]) or result(run))
    X = 1e3 * (6 * rng.normal(size=(8, 12))[rng.integers(8, size=30_000)] + rng.normal(size=(30_000, 12)))
    for units in (1, 3, 7):  # each rounds in another way
        model = GaussianMixture(8, random_state=0).fit(X * units)
        assert np.diff(model.lower_bounds_).min() >= 0
        assert model.lower_bounds_[-1] == model.lower_bound_ == raw[-1][-1]
        assert model.lower_bounds_ == pytest.approx(raw[-1], rel=2e-6)
    assert any(rounded)


def test_the_search_skips_too(short_passes):
    model = GaussianMixture(K, covariance_type="diag", random_state=0).fit(clusters(1.7)[0])
    assert len(short_passes) > model.n_iter_ + 10


@pytest.mark.parametrize(
    ("case", "kind", "stop"),
    [*product([ordinary], ["diag"], [1, 5, 11, 12, 14]), (many_rows, "full", 2), (with_gaps, "diag", 4)],
)
def test_a_checkpoint_resumes_exactly(case, kind, stop, short_passes, tmp_path, monkeypatch):
    X, means = case()
    whole, summary = starting_at(means, kind, **gaps_allowed(X)).fit(X), skipping._Shortlisted.summary
    n_whole = len(short_passes)
    short_passes.clear()

    def interrupted(self):
        if len(short_passes) == stop:
            raise KeyboardInterrupt
        return summary(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "WORK_PER_WRITE", 0)
        patch.setattr(skipping._Shortlisted, "summary", interrupted)
        starting_at(means, kind, **gaps_allowed(X)).fit(X, checkpoint=tmp_path / "fit")
    assert stored_pass_state(tmp_path / "fit")["made_at"]
    resumed = starting_at(means, kind, **gaps_allowed(X)).fit(X, checkpoint=tmp_path / "fit")
    n_patterns = 2 if case is with_gaps else 1
    assert len(short_passes) == n_whole < n_patterns * whole.n_iter_
    assert resumed.lower_bounds_ == whole.lower_bounds_
    assert_same_model(resumed, whole, 0)


def test_a_screened_fit_is_the_plain_one_and_resumes_exactly(tmp_path, monkeypatch):
    rng, passes, summary = np.random.default_rng(0), [], screening.ScreenedPass.trusted_summary
    X = rng.normal(size=(40, 40))[rng.integers(40, size=3000)] * 3 + rng.normal(size=(3000, 40))
    model = GaussianMixture(50, covariance_type="diag", init_params="kmeans", tol=0, max_iter=10, random_state=0)
    plain = clone(model).fit(X)

    def counted(self):
        passes.append(found := summary(self))
        if len(passes) == 12:
            raise KeyboardInterrupt
        return found

    monkeypatch.setattr("fastgmm.backends.numba.passes.pays", lambda *_: True)
    monkeypatch.setattr(screening.ScreenedPass, "trusted_summary", counted)
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    whole = clone(model).fit(X)
    assert len(passes) == 9
    assert all(passes)
    assert_same_model(whole, plain, 1e-10)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, checkpoint=tmp_path / "fit")
    assert stored_pass_state(tmp_path / "fit")["made_at"]
    assert_same_model(model.fit(X, checkpoint=tmp_path / "fit"), whole, 0)
    assert model.lower_bounds_ == whole.lower_bounds_
    assert len(passes) < 21


def test_a_screened_fit_resumes_from_a_source_that_cannot_be_screened(tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(3000, 9))
    model = GaussianMixture(8, covariance_type="diag", init_params="kmeans", tol=0, max_iter=5, random_state=0)
    plain = clone(model).set_params(max_iter=8).fit(X)
    monkeypatch.setattr("fastgmm.backends.numba.passes.pays", lambda *_: True)
    model.fit(X, checkpoint=tmp_path / "fit")
    model.set_params(max_iter=8).fit(lambda: iter(np.split(X, 3)), checkpoint=tmp_path / "fit")
    assert_same_model(model, plain, 1e-10)


@pytest.mark.parametrize(("n", "d"), [(1, 1), (383, 3), (385, 7), (5000, 13)])
def test_rows_that_a_kernel_rounds_give_the_bits_of_float32_rows(n, d):
    rng = np.random.default_rng(n)
    X, components = rng.normal(size=(n, d)), Components.unit(rng.normal(size=(3, d)))
    ours, expected = (
        Pass(Rows(each), components, DIAG, False, 0, rounded=True).attempt(Route(SINGLE, SPHERES))[0]
        for each in (X, X.astype(SINGLE))
    )
    assert ours[:5].any() and ours[:5].tolist() == expected[:5].tolist()

"""The goals that have no table in the manual, because they compare fastgmm with itself."""

from statistics import median

from ..suites import jobs
from ..suites.cases import PHOTO, TYPICAL, WIDE, WORKLOADS, scaled
from .report import Section
from .timing import fastest, timed


def _best_maximum(out: Section) -> None:
    for name in ("column", "pixels", "cells", "speech-tied"):
        case = WORKLOADS[name].but(n=15_000)
        X, unrounded, params = case.data(), case.unrounded(), case.model | {"n_jobs": None}
        best = jobs.estimator(init_params="kmeans", n_init=scaled(10), **params).fit(X).score(unrounded)
        ours = median(jobs.estimator(random_state=i, **params).fit(X).score(unrounded) for i in range(scaled(3)))
        out.goal(f"{name}, {case}, log-likelihood above ten converged restarts", ours - best, at_least=-5e-4)


def _many_components(out: Section) -> None:
    costs = []
    for K in (scaled(256, least=4), 16 * scaled(256, least=4)):
        call = jobs.later_passes(jobs.SPEAKER.but(n=60_000, K=K), n_jobs=None)
        seconds, model = timed(call)
        costs.append(seconds / model.n_iter_)
    out.goal("a pass with 16 times the components, cost", costs[1] / costs[0], at_most=5)


def _low_rank(out: Section) -> None:
    case = WORKLOADS["embeddings"].but(n=8000, covariance_type="full")
    low = {"covariance_type": "lowrank", "rank": min(WIDE.d // 16, case.d // 2)}  # a trial has few columns
    full, low_rank = fastest(*(jobs.own_iteration(case, **model) for model in ({}, low)), rounds=1)
    out.goal(f"a pass of low rank on {case}, times a full one", full / low_rank, at_least=5)


def others(out: Section) -> None:
    """Judge the goals that no other section does."""
    _best_maximum(out)
    _many_components(out)
    _low_rank(out)
    model, X = jobs.estimator(n_jobs=None, **PHOTO.model), PHOTO.data()
    out.goal(f"fitting and labelling {PHOTO}, seconds", *fastest(lambda: model.fit_predict(X), rounds=2), at_most=1)
    case = jobs.SPEAKER.but(n=125_000)
    each, whole = fastest(jobs.recordings(case), jobs.query(case, "statistics"))
    out.goal("statistics of 3,000 recordings, cost against one pass", each / whole, at_most=2)
    case = TYPICAL.but(n=330_000, d=4, K=4)
    missing = jobs.iteration(case, jobs.with_missing(case, 0.01, 3), missing="marginalize")
    incomplete, complete = fastest(missing, jobs.iteration(case))
    out.goal("an iteration with 3% of rows incomplete, cost", incomplete / complete, at_most=2)

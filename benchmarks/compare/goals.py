"""The figures that have no table of their own in the manual. Most compare fastgmm with itself."""

import numpy as np

from ..suites import jobs
from ..suites.cases import PHOTO, TYPICAL, WIDE, WORKLOADS, Case, scaled
from . import floors
from .report import Section
from .timing import fastest, timed


def _best_maximum(out: Section) -> None:
    for name in ("column", "pixels", "textures", "descriptors-tied"):
        case = WORKLOADS[name].but(n=15_000)
        X, unrounded, params = case.data(), case.unrounded(), case.model | {"n_jobs": None}
        best = jobs.estimator(init_params="kmeans", n_init=scaled(10), **params).fit(X).score(unrounded)
        gains = [jobs.estimator(random_state=i, **params).fit(X).score(unrounded) - best for i in range(scaled(3))]
        what = f"{name}, {case.rows:,} rows: log-likelihood above the best of ten converged starts"
        out.judged(what, floors.likelihood(gains, case.d, target=-5e-4))


def _many_components(out: Section) -> None:
    seconds_per_pass = []
    for K in (scaled(256, least=4), 16 * scaled(256, least=4)):
        call = jobs.later_passes(jobs.CODEBOOK.but(n=60_000, K=K), n_jobs=None)
        n_passes = call().n_iter_  # also compiles
        seconds_per_pass.append(timed(call)[0] / n_passes)
    share = floors.speed(np.divide(*seconds_per_pass), target=0.2)
    out.judged("A pass with 4,096 components: share of the speed with 256", share)


def _low_rank(out: Section) -> None:
    case = Case(8000, 384, 100, dtype="float32")
    low = {"covariance_type": "lowrank", "rank": min(WIDE.d // 16, case.d // 2)}  # a trial has few columns
    full, low_rank = fastest(*(jobs.own_iteration(case, **model) for model in ({}, low)), rounds=2)
    out.judged(f"A pass of low rank on {case}: times faster than a full one", floors.speed(full / low_rank, target=5))


def _photo(out: Section) -> None:
    """The target is one second. So that the floor is a ratio, scikit-learn labels the same pixels, in parts."""
    model, X = jobs.estimator(n_jobs=None, **PHOTO.model), PHOTO.data()
    (ours,) = fastest(lambda: model.fit_predict(X), rounds=2)
    stock = model.to_sklearn()
    theirs, _ = timed(lambda: [stock.predict(part) for part in np.array_split(X, 100)])
    what = f"Fitting and labelling a photo, {PHOTO}: times faster than scikit-learn labels it"
    out.judged(what, floors.speed(theirs / ours, target=theirs))


def _extras(out: Section) -> None:
    case = jobs.CODEBOOK.but(n=125_000, source="clusters")
    whole, each = fastest(jobs.query(case, "statistics"), jobs.recordings(case))
    out.judged("Statistics of 3,000 groups: share of the speed of one pass", floors.speed(whole / each, target=0.5))
    case = TYPICAL.but(n=330_000, d=4, K=4)
    missing = jobs.iteration(case, jobs.with_missing(case, 0.01, 3), missing="marginalize")
    share = floors.speed(np.divide(*fastest(jobs.iteration(case), missing)), target=0.5)
    out.judged("An iteration with 3% of the rows incomplete: share of the speed with none", share)


def others(out: Section) -> None:
    """Measure the figures that no other section does."""
    for measure in (_best_maximum, _many_components, _low_rank, _photo, _extras):
        measure(out)
    out.row("Figure", "Measured")
    for name, figure in out.figures.items():
        out.row(name, f"{figure.measured:.3g}")

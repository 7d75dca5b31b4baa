"""The same work by fastgmm and by what a user would otherwise run, and by one thread against all."""

import subprocess
import sys
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
import sklearn.mixture
from joblib import cpu_count
from threadpoolctl import threadpool_limits

import fastgmm

from ..suites import jobs, scaling, startup
from ..suites.accuracy import relative_error
from ..suites.cases import (
    CATALOGUE,
    EDGES,
    RESAMPLED,
    SELECTIONS,
    SKLEARN_SETTINGS,
    TYPICAL,
    WORKLOADS,
    is_trial,
    scaled,
)
from ..suites.data import Array
from ..suites.memory import allocated
from . import floors
from .libraries import mclust
from .report import Section, duration, figure, times
from .timing import fastest, on_one_thread, timed

BOTH = (sklearn.mixture, fastgmm)


def _gain(theirs: jobs.Call, ours: jobs.Call) -> float:
    """Return how many times faster our call is than theirs, on one thread or on all, whichever suits that better."""
    on_all, on_one, own = fastest(theirs, on_one_thread(theirs), ours, rounds=2)
    return min(on_all, on_one) / own


def edges(out: Section) -> None:
    """Time scikit-learn's model at the edges of size, type and layout. Show the least gains and the greatest."""
    measured = []
    for case in EDGES.values():
        X, params = case.data(), case.model | SKLEARN_SETTINGS | {"tol": 0, "reg_covar": 1e-3, "max_iter": 5}
        models = [module.GaussianMixture(random_state=0, **params) for module in BOTH]
        fit = _gain(*(partial(model.fit, X) for model in models))
        predict = _gain(*(partial(model.predict, X) for model in models))
        memory = [allocated(partial(model.set_params(max_iter=1).fit, X)) / 1e6 for model in models]
        out.judged(f"{case}, fit: times faster than scikit-learn", floors.speed(fit, target=1))
        out.judged(f"{case}, predict: times faster than scikit-learn", floors.speed(predict, target=1))
        measured.append((fit, case, times(fit), times(predict), f"{figure(memory[0])} / {figure(memory[1])} MB"))
    measured.sort(key=lambda row: row[0])
    out.row("Gain", "Case", "k-means and 5 iterations", "`predict`", "Memory, theirs / ours")
    for rank, place in {"Least": 0, "Second least": 1, "Median": len(measured) // 2, "Greatest": -1}.items():
        out.row(rank, *measured[place][1:])


def _versus(out: Section, task: str, other: str, theirs: float, ours: float, target: float, note: str = "") -> None:
    out.row(task + note, other, duration(theirs), duration(ours), times(theirs / ours))
    out.judged(f"{task}: times faster than {other}", floors.speed(theirs / ours, target))


def _against_mclust(out: Section) -> None:
    if not (found := mclust(RESAMPLED.data(), "cat(format(packageVersion('mclust')))")):
        return print("    mclust is left out: Rscript is not on the path")
    out.peers.append(f"mclust {found[0]}")
    ratios = []
    for case in SELECTIONS:
        code = f"for (G in c(2, {jobs.most_components()})) t <- system.time(m <- Mclust(X, 1:G, verbose = FALSE))"
        theirs, bic = map(float, mclust(case.data(), f"{code}; cat(t[3], format(-m$bic, digits = 12))"))
        excess = jobs.select(case)().best_estimator_.bic(case.data()) - bic
        (ours,), task = fastest(jobs.select(case)), f"`select`, {case.rows:,} x {case.d}"
        _versus(out, task, "`Mclust`", theirs, ours, 1, note=f" (BIC {excess:+z.1f})")
        gain, target = (-difference / (2 * case.rows) for difference in (excess, 0.05))
        out.judged(f"{task}: penalised log-likelihood above `Mclust`'s", floors.likelihood([gain], case.d, target))
        ratios.append(theirs / ours)
    out.judged("`select`, geometric mean: times faster than `Mclust`", floors.speed(geometric_mean(ratios), target=3))
    count = scaled(999, least=5)
    code = f"m <- Mclust(X, 3, 'VVV', verbose = FALSE); cat(system.time(MclustBootstrap(m, {count}, verbose = F))[3])"
    theirs, (ours,) = float(mclust(RESAMPLED.data(), code)[0]), fastest(jobs.bootstrap(999), rounds=2)
    _versus(out, f"`bootstrap`, {count} resamples of {RESAMPLED}", "`MclustBootstrap`", theirs, ours, 3)


def _groups(out: Section) -> None:
    X, groups = jobs.small_groups(2000)
    parts = np.split(X, np.flatnonzero(np.diff(groups)) + 1)
    stock, default = sklearn.mixture.GaussianMixture(2, random_state=0), jobs.estimator(n_components=2)
    jobs.fit_groups(20)()
    theirs, ours = fastest(lambda: [stock.fit(part) for part in parts], jobs.fit_groups(2000), rounds=1)
    _versus(out, f"`fit_groups`, {len(parts):,} groups of 50 to 300 x 2, K=2", "scikit-learn loop", theirs, ours, 10)
    some = parts[: scaled(200)]
    theirs, ours = fastest(
        *(lambda model=model: [model.fit(part) for part in some] for model in (stock, default)), rounds=1
    )
    _versus(out, f"A plain loop of default fits over {len(some)} such groups", "scikit-learn loop", theirs, ours, 1)


def _against_astroml(out: Section) -> None:
    if not find_spec("astroML"):
        return print("    astroML is not installed")
    from astroML.density_estimation import XDGMM

    out.peers.append(f"astroML {version('astroML')}")
    peer, start, step = XDGMM(CATALOGUE.K), CATALOGUE.start(), jobs.deconvolution(CATALOGUE)
    peer.alpha, peer.mu, peer.V = start["weights_init"], start["means_init"], np.linalg.inv(start["precisions_init"])
    theirs, _ = timed(partial(peer._EMstep, CATALOGUE.data(), jobs.error_matrices(CATALOGUE)))
    _versus(out, f"One step with measurement errors, {CATALOGUE}", "astroML", theirs, *fastest(step), 100)
    error = relative_error(step().covariances_, peer.V, float)
    out.judged("That step's covariances: relative difference from astroML's", floors.Figure(error, ceiling=1e-9))


def _bayesian(out: Section) -> None:
    case = WORKLOADS["column"]
    model = sklearn.mixture.BayesianGaussianMixture(weight_concentration_prior=1e-3, random_state=0, **case.model)
    (theirs,) = fastest(partial(model.fit, case.data()), rounds=1)
    fastgmm.patch()
    try:
        (ours,) = fastest(partial(model.fit, case.data()))
    finally:
        fastgmm.unpatch()
    _versus(out, f"Bayesian fit under `patch()`, {case}, rounded", "scikit-learn", theirs, ours, 500)


def _numpy_loop(X: Array, labels: Array) -> list[tuple[int, Array, Array]]:
    """Take each cluster's count, mean and scatter in the usual way."""
    stats = []
    for k in range(labels.max() + 1):
        rows = X[labels == k]
        centred = rows - (mean := rows.mean(0))
        stats.append((len(rows), mean, centred.T @ centred))
    return stats


def _known_labels(out: Section) -> None:
    ours = jobs.cluster_stats(case := TYPICAL.but(n=2_000_000))
    theirs = partial(_numpy_loop, case.data(), ours.keywords["labels"])
    _versus(out, f"`cluster_stats`, {case}", "NumPy loop", *fastest(theirs, ours), 10)


def _one_row(out: Section) -> None:
    for (case, params), goal in zip(jobs.SERVED.values(), (6, 3, 1, 2), strict=True):
        ours, row = jobs.served(case, **params), case.data()[:1]
        calls = (partial(model.score_samples, row) for model in (ours.to_sklearn(), ours))
        task = f"`score_samples` of one row, {case.d} columns, K={case.K}, {ours.covariance_type}"
        _versus(out, task, "scikit-learn", *fastest(*calls, rounds=scaled(200)), goal)


def _new_process(out: Section) -> None:
    def run(module: str, first: str = "") -> jobs.Call:
        return partial(subprocess.run, [sys.executable, "-c", first + startup.FIT.format(module=module)], check=True)

    theirs, cached = fastest(run("sklearn.mixture"), run("fastgmm"), rounds=2)
    _versus(out, "A new process that fits 1,000 x 8", "scikit-learn", theirs, cached, 1 / 1.2)
    if not is_trial():
        (cold,) = fastest(run("fastgmm", startup.EMPTY_CACHE), rounds=1)
        task, ten_seconds = "The first such process of an editable install, which compiles", theirs / 10
        _versus(out, task, "scikit-learn", theirs, cold, target=ten_seconds)


def tasks(out: Section) -> None:
    """Time other tasks, on one thread."""
    out.row("Task", "Against", "Theirs", "Ours", "Times faster")
    with threadpool_limits(1):
        for task in (_against_mclust, _groups, _against_astroml, _bayesian, _known_labels, _one_row, _new_process):
            task(out)


def threads(out: Section) -> None:
    """Show what all cores gain over one, from small data to large."""
    sizes, cores = (10**5, 10**6, 10**7), cpu_count()
    out.row(f"{cores} threads against one", *(f"{scaled(size):,} values" for size in sizes))
    for name in ("pixels", "spectra", "codebook"):
        gains = []
        for size in sizes:
            case = WORKLOADS[name].but(n=size // WORKLOADS[name].d, source="clusters")
            gains.append(np.divide(*fastest(*(jobs.iteration(case, n_jobs=n) for n in (1, cores)), rounds=5)))
        out.row(f"{case.d} columns, K={case.K}, {case.covariance_type}", *map(times, gains))
        out.judged(f"One iteration, {case}: gain from all cores", floors.speed(gains[-1], target=0.9 * cores))


def cores(out: Section) -> None:
    """Show what all cores gain in whole default fits, and what 32 might."""
    n_cores = cpu_count()
    out.row("Default fit", "One thread", f"Gain on {n_cores}", "Serial share", "Predicted gain on 32")
    for name, (case, params) in scaling.CASES.items():
        with threadpool_limits(1):
            (alone,) = fastest(call := scaling.default_fit(name))
        (shared,), trace = fastest(scaling.default_fit(name, n_cores)), scaling.trace(call)
        shares = f"{trace.serial_share:.0%}", times(trace.predicted_gain(32))
        title = f"{case.rows:,} x {case.d}, K={params['n_components']}, low rank" if params else case
        out.row(title, duration(alone), times(alone / shared), *shares)
        out.judged(f"Default fit, {title}: gain from all cores", floors.speed(alone / shared, target=0.9 * n_cores))
        out.judged(f"Default fit, {title}: predicted gain on 32 cores", floors.speed(trace.predicted_gain(32)))

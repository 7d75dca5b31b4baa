"""A fit's progress as the plain values that a checkpoint holds. The keys here are the file format: never rename one."""

from typing import Any

from ..core.covariance import FORMS, Covariance, Tied
from ..core.low_rank import LowRank
from ..core.mixture import Mixture, Noise
from ..core.scatter import Scatter
from ..core.stats import ClusterStats
from ..fitting.acceleration import Accelerator
from ..fitting.progress import Progress, RunMaker, SearchState
from ..fitting.run import Run, Status
from ..fitting.skipping import Skipping
from ..models.bayes import Posterior

Values = dict[str, Any]


def _from_covariance(covariance: Covariance) -> Values:
    if isinstance(covariance, LowRank):
        own = {"form": covariance.name, "volumes": covariance.volumes, "loadings": covariance.loadings}
        return _from_covariance(covariance.shared) | own
    return {"form": covariance.name, "covariances": covariance.values, "factors": covariance.factors}


def _to_covariance(values: Values) -> Covariance:
    if values["form"] == LowRank.name:
        return LowRank(Tied(values["covariances"], values["factors"]), values["volumes"], values["loadings"])
    return FORMS[values["form"]](values["covariances"], values["factors"])


def _from_mixture(mixture: Mixture) -> Values:
    values = {"weights": mixture.weights, "means": mixture.means, **_from_covariance(mixture.covariance)}
    if mixture.noise:
        values["noise"] = {"weight": mixture.noise.weight, "bounds": mixture.noise.bounds}
    if isinstance(mixture, Posterior):
        values["concentration"] = mixture.concentration
        values["mean_precision"] = mixture.mean_precision
        values["degrees_of_freedom"] = mixture.degrees_of_freedom
    return values


def _to_mixture(values: Values) -> Mixture:
    shared = values["weights"], values["means"], _to_covariance(values)
    if "concentration" not in values:
        return Mixture(*shared, noise=Noise(**values["noise"]) if "noise" in values else None)
    return Posterior(*shared, values["concentration"], values["mean_precision"], values["degrees_of_freedom"])


ACCELERATOR = ("step", "extra", "moves", "falls", "curvatures", "reach", "remaining", "n_passes")
M_STEP = ("ridge", "blurred", "shrinkage")
SEARCH = ("seed", "ridge", "bound", "n_rounds", "n_failures", "n_passes", "gain")


def _from_run(start: int, run: Run) -> Values:
    return {
        "start": start,
        "mixture": _from_mixture(run.mixture),
        "origin": run.origin and _from_mixture(run.origin),
        "m_step": {name: getattr(run.m_step, name) for name in M_STEP if hasattr(run.m_step, name)},
        "weight": run.weight,
        "bound": run.bound,
        "bounds": run.bounds,
        "converged": run.status is Status.CONVERGED,
        "n_confirmed": run.n_confirmed,
        "shortlists": {
            "made_at": run.skipping.made_at and _from_mixture(run.skipping.made_at),
            "made_in": run.skipping.made_in,
            "n_endings": run.skipping.n_endings,
        },
        "accelerator": run.accelerator and {name: getattr(run.accelerator, name) for name in ACCELERATOR},
    }


def _to_run(values: Values, partition: ClusterStats | None, make_run: RunMaker) -> Run:
    run = make_run(_to_mixture(values["mixture"]), partition, values["m_step"])
    run.origin = values["origin"] and _to_mixture(values["origin"])
    run.weight, run.bound, run.bounds = values["weight"], values["bound"], values["bounds"]
    run.status, run.n_confirmed = Status.CONVERGED if values["converged"] else Status.RUNNING, values["n_confirmed"]
    if lists := values.get("shortlists"):
        made_at = lists["made_at"] and _to_mixture(lists["made_at"])
        run.skipping = Skipping(made_at, lists["made_in"], lists["n_endings"])
    if past := values["accelerator"]:
        run.accelerator = Accelerator(*(past[name] for name in ACCELERATOR))
    return run


def _from_search(search: SearchState) -> Values:
    mixture = search.mixture and _from_mixture(search.mixture)
    return {name: getattr(search, name) for name in SEARCH} | {"mixture": mixture}


def _to_search(values: Values) -> SearchState:
    return SearchState(mixture=_to_mixture(values["mixture"]), **{name: values[name] for name in SEARCH})


def _from_stats(stats: ClusterStats) -> Values:
    return {
        "classes": stats.classes,
        "counts": stats.counts,
        "anchors": stats.anchors,
        "firsts": stats.firsts,
        "squares": stats.squares,
    }


def _to_stats(values: Values, form: Scatter) -> ClusterStats:
    return ClusterStats(
        values["classes"], values["counts"], values["anchors"], values["firsts"], values["squares"], form
    )


def from_progress(progress: Progress) -> Values:
    """Return the values to store."""
    return {
        "random_state": progress.rng,
        "partition": progress.partition and _from_stats(progress.partition),
        "sample_seed": progress.sample_seed,
        "n_started": progress.n_started,
        "runs": [_from_run(start, run) for start, run in progress.runs.items()],
        "search": progress.search and _from_search(progress.search),
    }


def to_progress(values: Values, form: Scatter, make_run: RunMaker) -> Progress:
    """Undo `from_progress`, for a fit whose statistics have this ``form``."""
    partition = values["partition"] and _to_stats(values["partition"], form)
    runs = {run["start"]: _to_run(run, partition, make_run) for run in values["runs"]}
    search = values["search"] and _to_search(values["search"])
    return Progress(values["random_state"], partition, values["sample_seed"], values["n_started"], runs, search)

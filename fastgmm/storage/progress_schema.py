"""A fit's progress as the plain values that a checkpoint holds. The keys here are the file format: never rename one."""

from collections.abc import Callable
from typing import Any

from ..core.covariance import FORMS
from ..core.mixture import Mixture
from ..core.scatter import Scatter
from ..core.stats import ClusterStats
from ..fitting.acceleration import Accelerator
from ..fitting.em import Run, Status
from ..fitting.progress import Progress
from ..models.bayes import Posterior
from ..models.m_step import MStep

Values = dict[str, Any]


def _from_mixture(mixture: Mixture) -> Values:
    values = {
        "weights": mixture.weights,
        "means": mixture.means,
        "form": mixture.covariance.name,
        "covariances": mixture.covariance.values,
        "factors": mixture.covariance.factors,
    }
    if isinstance(mixture, Posterior):
        values["concentration"] = mixture.concentration
        values["mean_precision"] = mixture.mean_precision
        values["degrees_of_freedom"] = mixture.degrees_of_freedom
    return values


def _to_mixture(values: Values) -> Mixture:
    shared = values["weights"], values["means"], FORMS[values["form"]](values["covariances"], values["factors"])
    if "concentration" not in values:
        return Mixture(*shared)
    return Posterior(*shared, values["concentration"], values["mean_precision"], values["degrees_of_freedom"])


def _from_run(start: int, run: Run) -> Values:
    values = {
        "start": start,
        "mixture": _from_mixture(run.mixture),
        "weight": run.weight,
        "bound": run.bound,
        "bounds": run.bounds,
        "converged": run.status is Status.CONVERGED,
        "accelerator": None,
    }
    if past := run.accelerator:
        values["accelerator"] = {
            "points": past.points,
            "steps": past.steps,
            "reach": past.reach,
            "resting": past.resting,
        }
    return values


def _to_run(values: Values, m_step: MStep) -> Run:
    past = values["accelerator"]
    return Run(
        _to_mixture(values["mixture"]),
        m_step,
        past and Accelerator(past["points"], past["steps"], past["reach"], past["resting"]),
        weight=values["weight"],
        bound=values["bound"],
        bounds=values["bounds"],
        status=Status.CONVERGED if values["converged"] else Status.RUNNING,
    )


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
    }


def to_progress(values: Values, form: Scatter, make_m_step: Callable[[ClusterStats | None], MStep]) -> Progress:
    """Undo `from_progress`, for a fit whose statistics have this ``form``."""
    partition = values["partition"] and _to_stats(values["partition"], form)
    m_step = make_m_step(partition)
    runs = {run["start"]: _to_run(run, m_step) for run in values["runs"]}
    return Progress(values["random_state"], partition, values["sample_seed"], values["n_started"], runs)

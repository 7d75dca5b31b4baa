"""Keep a fit's progress in a file, so that it can resume after being killed."""

import hashlib
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from ..core.algebra import History
from ..core.mixture import Mixture
from ..core.stats import ClusterStats
from ..data.dataset import Dataset, fingerprint
from ..fitting.family import Family, Values
from ..fitting.progress import Progress, RunMaker, SearchState, Store
from ..fitting.run import Run, Status
from . import archive
from .upgrades import PARTITION, upgrade_checkpoint

NO_EFFECT_ON_RESULT = ("n_jobs", "backend", "device", "progress", "verbose", "verbose_interval")
"""Parameters that may differ when a fit resumes. They change nothing but its rounding."""

WORK_PER_WRITE = 10
"""Fit for at least this many times as long as a write takes before writing again."""


# These names, and the keys below, are the file format: never rename one.
HISTORY = ("step", "extra", "moves", "falls", "curvatures", "reach", "remaining", "n_learnt")
RUN = ("weight", "bound", "bounds", "is_exact", "n_confirmed", "pass_state")
SEARCH_MIXTURES = ("mixture", "judged_rows_by")
SEARCH = ("seed", "ridge", "blur", "bound", "least_bound", "n_rounds", "n_failures", "n_passes", "gain")


def _fields(record: Any, names: tuple[str, ...]) -> Values:
    return {name: getattr(record, name) for name in names}


def _from_progress(progress: Progress, family: Family) -> Values:
    """Return the plain values to store."""

    def from_run(start: int, run: Run) -> Values:
        return _fields(run, RUN) | {
            "start": start,
            "mixture": family.stored(run.mixture),
            "origin": run.origin and family.stored(run.origin),
            "m_step": _fields(run.family, family.STORED),
            "converged": run.status is Status.CONVERGED,
            "history": run.history and _fields(run.history, HISTORY),
        }

    search = progress.search
    return {
        "random_state": progress.rng,
        "partition": progress.partition and _fields(progress.partition, PARTITION),
        "sample_seed": progress.sample_seed,
        "n_started": progress.n_started,
        "runs": [from_run(start, run) for start, run in progress.runs.items()],
        "search": search
        and _fields(search, SEARCH)
        | {name: mixture and family.stored(mixture) for name, mixture in _fields(search, SEARCH_MIXTURES).items()},
    }


def _to_progress(values: Values, family: Family, make_run: RunMaker) -> Progress:
    """Undo `_from_progress`."""
    if partition := values["partition"]:
        partition = ClusterStats(**{name: partition[name] for name in PARTITION}, form=family.model.scatter)
    progress = Progress(values["random_state"], partition, values["sample_seed"], values["n_started"])
    for stored in values["runs"]:
        run = make_run(progress, family.restored(stored["mixture"]), stored["m_step"])
        progress.runs[stored["start"]] = replace(
            run,
            **{name: stored[name] for name in RUN},
            origin=stored["origin"] and family.restored(stored["origin"]),
            status=Status.CONVERGED if stored["converged"] else Status.RUNNING,
            history=stored["history"] and History(**stored["history"]),
        )
    if search := values["search"]:
        mixtures: Values = {name: search[name] and family.restored(search[name]) for name in SEARCH_MIXTURES}
        progress.search = SearchState(**{name: search[name] for name in SEARCH}, **mixtures)
    return progress


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, np.float64).data)
    return digest.hexdigest()


def _describe(setting: Any) -> Any:
    if isinstance(setting, np.random.RandomState):
        return "RandomState"  # its state is part of the progress
    if isinstance(setting, dict):
        return setting
    if isinstance(setting, tuple | list) and all(isinstance(item, str) for item in setting):
        return sorted(setting)
    return setting if setting is None or np.isscalar(setting) else _digest(setting)


class Checkpoint(Store):
    """Writes the progress to ``path``, with what identifies the fit: the estimator, its parameters and its data."""

    def __init__(
        self, path: archive.PathLike, estimator: str, parameters: dict[str, Any], warm: Mixture | None
    ) -> None:
        settings = {name: _describe(value) for name, value in parameters.items() if name not in NO_EFFECT_ON_RESULT}
        settings["estimator"] = estimator
        settings["starting model"] = warm and _digest(warm.weights, warm.means, *warm.covariance.arrays)
        self._path, self._settings, self._data, self._due = archive.destination(path), settings, "", 0.0

    def _check_identity(self, settings: dict[str, Any], data: str) -> None:
        differing = [name for name, value in self._settings.items() if settings.get(name) != value]
        if "max_iter" in differing and self._settings["max_iter"] > settings["max_iter"]:
            differing.remove("max_iter")  # the fit goes on
        if differing:
            given = ", ".join(f"{name}={settings.get(name)!r}" for name in differing)
            problem, remedy = f"different settings ({', '.join(differing)})", f"To resume it, give {given}. Or delete"
        elif data != self._data:
            problem, remedy = "different data", "Delete"
        else:
            return
        raise ValueError(
            f"The checkpoint {self._path} is from a fit with {problem}. {remedy} it, or give another path."
        )

    def resume(self, data: Dataset, family: Family, make_run: RunMaker) -> Progress | None:
        self._family = family
        self._data = f"{data.n_rows} x {data.n_features} {data.dtype} {fingerprint(data)}"
        if not self._path.exists():
            return None
        stored = archive.read(self._path, "checkpoint")
        with archive.blaming(self._path, "is inconsistent"):
            stored = upgrade_checkpoint(stored)
            settings, described = stored["settings"], str(stored["data"])
        self._check_identity(settings, described)
        with archive.blaming(self._path, "is inconsistent"):
            progress = _to_progress(stored["progress"], family, make_run)
            shape = settings["n_components"], data.n_features
            holders: list[Any] = [*progress.runs.values(), *filter(None, [progress.search])]
            if {holder.mixture and holder.mixture.means.shape for holder in holders} != {shape}:
                raise ValueError(f"its means do not have the shape {shape}")
        return progress

    def searched(self, progress: Progress, index: int) -> None:
        self.stepped(progress, index)

    def stepped(self, progress: Progress, index: int) -> None:
        if monotonic() >= self._due:
            self.ended(progress, index)

    def ended(self, progress: Progress, index: int) -> None:
        start = monotonic()
        content = {"settings": self._settings, "data": self._data, "progress": _from_progress(progress, self._family)}
        archive.write(self._path, "checkpoint", content)
        self._due = start + (WORK_PER_WRITE + 1) * (monotonic() - start)

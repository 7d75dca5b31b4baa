"""Keep a fit's progress in a file, so that it can resume after being killed."""

import hashlib
from dataclasses import fields, is_dataclass
from time import monotonic
from typing import Any

import numpy as np

from ..core.parameters import Mixture
from ..core.stats import ClusterStats
from ..data.dataset import Dataset
from ..data.fingerprint import fingerprint
from ..fitting.acceleration import Accelerator
from ..fitting.em import Run, Search
from ..models.bayes import Posterior
from . import archive

RECORDS = {cls.__name__: cls for cls in (Search, Run, Accelerator, ClusterStats, Mixture, Posterior)}

HARMLESS = ("n_jobs", "progress", "verbose", "verbose_interval")
"""Settings that cannot change the result."""

PATIENCE = 10
"""Fit for at least this many times as long as a write takes before writing again."""


def _flatten(value: Any) -> Any:
    if is_dataclass(value):
        return {"record": type(value).__name__} | {f.name: _flatten(getattr(value, f.name)) for f in fields(value)}
    return [_flatten(item) for item in value] if isinstance(value, list) else value


def _rebuild(value: Any) -> Any:
    if isinstance(value, dict):
        return RECORDS[value.pop("record")](**{name: _rebuild(item) for name, item in value.items()})
    return [_rebuild(item) for item in value] if isinstance(value, list) else value


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, np.float64).data)
    return digest.hexdigest()


def _describe(setting: Any) -> Any:
    if isinstance(setting, np.random.RandomState):
        return "RandomState"  # its state is part of the search
    if isinstance(setting, set | frozenset | tuple | list) and all(isinstance(item, str) for item in setting):
        return sorted(setting)
    return setting if setting is None or np.isscalar(setting) else _digest(setting)


class Checkpoint:
    """An observer that writes the search to ``path``, along with what identifies the fit."""

    def __init__(self, path: archive.PathLike, model: Any, data: Dataset, warm: Mixture | None) -> None:
        settings = {
            name: _describe(getattr(model, name)) for name in model._parameter_constraints if name not in HARMLESS
        }
        settings["estimator"] = model._stock.__name__
        settings["starting model"] = warm and _digest(warm.weights, warm.means, warm.factors)
        self._path, self._due, self._shape = archive.destination(path), 0.0, (model.n_components, data.n_features)
        rows = f"{data.n_rows} x {data.n_features} {data.dtype} {fingerprint(data)}"
        self._identity: dict[str, Any] = {"settings": settings, "data": rows}

    def resume(self) -> Search | None:
        """Return the stored search, if there is one."""
        if not self._path.exists():
            return None
        stored = archive.read(self._path, "checkpoint")
        with archive.blaming(self._path, "is inconsistent"):
            settings, data, search = dict(stored["settings"]), str(stored["data"]), _rebuild(stored["search"])
            runs = [search.current, *filter(None, [search.best])]
            shapes = {run.mixture.means.shape for run in runs}
        if differing := [name for name, value in self._identity["settings"].items() if settings.get(name) != value]:
            problem = f"different settings ({', '.join(differing)})"
        elif data != self._identity["data"]:
            problem = "different data"
        elif shapes != {self._shape}:
            raise ValueError(f"{self._path} is inconsistent: its means do not have the shape {self._shape}.")
        else:
            return search
        raise ValueError(f"The checkpoint {self._path} is from a fit with {problem}. Delete it, or give another path.")

    def began(self, search: Search) -> None:
        pass

    def stepped(self, search: Search, change: float) -> None:
        if monotonic() >= self._due:
            self.ended(search)

    def ended(self, search: Search) -> None:
        start = monotonic()
        archive.write(self._path, "checkpoint", {**self._identity, "search": _flatten(search)})
        self._due = start + (PATIENCE + 1) * (monotonic() - start)

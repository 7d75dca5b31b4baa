"""Keep a fit's progress in a file, so that it can resume after being killed."""

import hashlib
from dataclasses import fields, is_dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from ..core.parameters import Mixture
from ..core.rows import Rows
from ..core.stats import ClusterStats
from ..data.dataset import Dataset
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
        digest.update(b"" if array is None else np.ascontiguousarray(array, np.float64).data)
    return digest.hexdigest()


def _describe(setting: Any) -> Any:
    if isinstance(setting, np.random.RandomState):
        return "RandomState"  # its state is part of the search
    if isinstance(setting, set | frozenset | tuple | list) and all(isinstance(item, str) for item in setting):
        return sorted(setting)
    return setting if setting is None or np.isscalar(setting) else _digest(setting)


def _fingerprint(data: Dataset) -> str:
    """A digest of every value, weight and label."""

    def job(rows: Rows) -> list[str]:
        return rows.fold(lambda block, _: [_digest(block.X, block.weights, block.labels)], 5 * rows.n_features)

    return hashlib.sha256(repr((data.n_features, str(data.dtype), data.fold(job))).encode()).hexdigest()


class Checkpoint:
    """An observer that writes the search to ``path``, along with what identifies the fit."""

    def __init__(self, path: archive.PathLike, model: Any, data: Dataset, warm: Mixture | None) -> None:
        settings = {
            name: _describe(getattr(model, name)) for name in model._parameter_constraints if name not in HARMLESS
        }
        settings["estimator"] = model._stock.__name__
        settings["starting model"] = warm and _digest(warm.weights, warm.means, warm.factors)
        self._path, self._due = path, 0.0
        self._identity: dict[str, Any] = {"settings": settings, "data": _fingerprint(data)}

    def resume(self) -> Search | None:
        """Return the stored search, if there is one."""
        if not Path(self._path).exists():
            return None
        stored = archive.read(self._path, "checkpoint")
        with archive.blaming(self._path, "is inconsistent"):
            settings, data, search = stored["settings"], stored["data"], _rebuild(stored["search"])
        if differing := [name for name, value in self._identity["settings"].items() if settings.get(name) != value]:
            problem = f"different settings ({', '.join(differing)})"
        elif data != self._identity["data"]:
            problem = "different data"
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

"""Apply an M-step to a batch, so that a run that fails takes no other with it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.batches import part, stack
from ..core.covariance import Covariance, SingularCovariance
from ..core.mixture import Mixture
from ..core.stats import Array, ClusterStats

Proposal = tuple[Array, Array, Covariance]
"""Weights, means and covariances, which `MStep.project` has yet to bring within the model."""

Outcome = tuple[Mixture | None, list[int]]
"""The mixtures, and the positions of those that are singular. Those hold any other's numbers. None if all are."""


def _at_once(m_step: Any, method: Callable[..., Mixture], arguments: tuple[Any, ...]) -> Mixture | None:
    """Return None if a covariance is singular, or if a batch has an empty component, which needs a lone M-step."""
    if m_step.ridge.ndim > 1 and isinstance(arguments[0], ClusterStats) and arguments[0].any_empty:
        return None
    try:
        return method(m_step, *arguments)
    except SingularCovariance:
        return None


def _by_halves(m_step: Any, method: Callable[..., Mixture], arguments: tuple[Any, ...]) -> list[Mixture | None]:
    """Return each mixture of a batch that cannot be taken at once."""
    found: list[Mixture | None] = []
    for half in np.array_split(np.arange(len(m_step.ridge)), min(2, len(m_step.ridge))):
        which = half if len(half) > 1 else half[0]
        some = replace(m_step, ridge=m_step.ridge[which]), method, tuple(part(each, which) for each in arguments)
        mixtures = _at_once(*some)
        if len(half) == 1:
            found.append(mixtures)
        else:
            found += [part(mixtures, i) for i in range(len(half))] if mixtures else _by_halves(*some)
    return found


def _each(m_step: Any, method: Callable[..., Mixture], arguments: tuple[Any, ...]) -> Outcome:
    if mixtures := _at_once(m_step, method, arguments):
        return mixtures, []
    found = _by_halves(m_step, method, arguments) if m_step.ridge.ndim > 1 else [None]
    sound = next(filter(None, found), None)
    return sound and stack([each or sound for each in found]), [i for i, each in enumerate(found) if each is None]


def maximise_each(m_step: Any, stats: ClusterStats, previous: Mixture | None) -> Outcome:
    """Apply `MStep.maximise`, to a batch if the M-step has a ridge for each run."""
    return _each(m_step, type(m_step).maximise, (stats, previous))


def project_each(m_step: Any, mixture: Mixture, proposal: Proposal) -> Outcome:
    """Apply `MStep.project` likewise."""
    return _each(m_step, type(m_step).project, (mixture, *proposal))

"""Apply an M-step to a batch, so that a run that fails takes no other with it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..core.batches import part, stack
from ..core.covariance import SingularCovariance
from ..core.mixture import Mixture
from ..core.stats import ClusterStats
from .acceleration import Proposal

Outcome = tuple[Mixture | None, list[int]]
"""The mixtures, and the positions of those that are singular. Those hold any other's numbers. None if all are."""


def _each(m_step: Any, method: Callable[..., Mixture], arguments: tuple[Any, ...], at_once: bool = True) -> Outcome:
    is_stacked = m_step.ridge.ndim > 1
    if at_once or not is_stacked:
        try:
            return method(m_step, *arguments), []
        except SingularCovariance:
            if not is_stacked:
                return None, [0]
    found = [
        _each(replace(m_step, ridge=ridge), method, tuple(part(argument, i) for argument in arguments))[0]
        for i, ridge in enumerate(m_step.ridge)
    ]
    sound = next(filter(None, found), None)
    return sound and stack([each or sound for each in found]), [i for i, each in enumerate(found) if each is None]


def maximise_each(m_step: Any, stats: ClusterStats, previous: Mixture | None) -> Outcome:
    """Apply `MStep.maximise`, to a batch if the M-step has a ridge for each run. Empty components need a lone step."""
    return _each(m_step, type(m_step).maximise, (stats, previous), at_once=not stats.any_empty)


def project_each(m_step: Any, mixture: Mixture, proposal: Proposal) -> Outcome:
    """Apply `MStep.project` likewise."""
    return _each(m_step, type(m_step).project, (mixture, *proposal))

"""The climbs of a sweep. On a small table those of one model stay in arrays, where their faults are found too."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.batches import mixture_at, stack_mixtures
from ..core.mixture import Mixture
from ..core.stats import Array, ClusterStats
from ..fitting.em import BATCH_NUMBERS, Batch
from ..fitting.plans import Plan, batched
from ..fitting.runs import Ends, Runs
from ..fitting.search.batched import first_mixtures
from ..fitting.search.candidates import Candidate, has_too_few_rows
from ..fitting.search.opening import climbing_goal
from ..fitting.search.search import Search
from ..models.m_step import MaximumLikelihood


class _Request(NamedTuple):
    search: Search
    mixtures: list[Mixture]
    n_passes: int


def _distances(mixtures: Mixture, faulty: Array, present: Array) -> Array:
    """Return `Candidate.distances` for a batch of ``mixtures``, (B, K). Only ``present`` components have any rows."""
    nearest, factors, components = np.zeros(faulty.shape), mixtures.covariance.factors, np.arange(faulty.shape[1])
    sound_weights = mixtures.weights * ~faulty
    runs, suspects = (faulty & present & sound_weights.any(1, keepdims=True)).nonzero()
    measures = np.where(faulty, sound_weights.argmax(1, keepdims=True), components)[runs]
    factors = factors[runs[:, None], measures % factors.shape[1]]
    gaps = mixtures.means[runs] - mixtures.means[runs, suspects, None]
    gaps = (gaps[..., None, :] @ factors)[..., 0, :] if mixtures.covariance.scatter.matrices else gaps * factors
    others = present[runs] & (components != suspects[:, None])
    nearest[runs, suspects] = np.where(others, np.vecdot(gaps, gaps), np.inf).min(1)
    return nearest


def _keep_best(searches: list[Search], owners: Array, sizes: Array, ends: Ends) -> None:
    """Give the ``searches`` of one model the runs that they own, leaving out those below one that has no fault."""
    sample, model, ridge, mixtures = searches[0].sample, searches[0].model, searches[0].m_step.ridge, ends.mixtures
    is_padding = np.arange(mixtures.means.shape[1]) >= sizes[:, None]
    faulty = has_too_few_rows(mixtures, model, ridge, sample.n_observations, sizes[:, None]) | is_padding
    if sample.rounding.wide_steps:
        faulty |= sample.rounding.collapses(mixtures).any(-1)
    has_faults = (faulty & ~is_padding).any(1)
    present = mixtures.weights * sample.n_observations > 0.5 * len(sample.rows) / sample.n_all
    distances = _distances(mixtures, faulty, present) if np.count_nonzero(has_faults) else np.zeros(faulty.shape)

    bars = np.full(len(searches), -np.inf)
    np.fmax.at(bars, owners, np.where(has_faults, -np.inf, ends.bounds))
    found: list[list[Candidate | None]] = [[] for _ in searches]
    for i in (ends.bounds >= bars[owners]).nonzero()[0].tolist():
        mixture = mixture_at(mixtures, i, K := sizes.item(i))
        each = Candidate(mixture, ends.bounds.item(i), model, ridge, sample, ends.converged.item(i))
        each.faulty, each.has_faults, each.distances = faulty[i, :K], has_faults.item(i), distances[i, :K]
        found[owners.item(i)].append(each)
    for search, candidates in zip(searches, found, strict=True):
        search.keep_best(candidates)


def _climb(requests: list[_Request]) -> None:
    searches = [request.search for request in requests]
    owners = np.array([i for i, request in enumerate(requests) for _ in request.mixtures])
    sizes = np.array([search.n_components for search in searches])[owners]
    tols = np.array([search.tol for search in searches])[owners]
    goal = climbing_goal(tols, np.array([request.n_passes for request in requests])[owners])
    mixtures = stack_mixtures([mixture for request in requests for mixture in request.mixtures], sizes)
    m_step = replace(searches[0].m_step, ridge=searches[0].m_step.ridge[None].repeat(len(owners), 0))
    runs = Runs(mixtures, sizes.copy(), m_step, [searches[0].sample.e_step] * len(owners), goal)
    Batch(runs).finish()
    _keep_best(searches, owners, sizes, runs.ends)


def _climb_in_lots(requests: list[_Request]) -> list[None]:
    """Keep each batch to about `BATCH_NUMBERS`."""
    largest = max((request.mixtures[0] for request in requests), key=lambda mixture: len(mixture.means))
    numbers = largest.means.size + 2 * largest.covariance.values.size
    lots: dict[int, list[_Request]] = {}
    n_runs = 0
    for request in requests:
        lots.setdefault(n_runs * numbers // BATCH_NUMBERS, []).append(request)
        n_runs += len(request.mixtures)
    for lot in lots.values():
        _climb(lot)
    return [None] * len(requests)


def take_best(search: Search, origins: list[ClusterStats], n_passes: int, resume: bool = False) -> Plan[None]:
    """Do as `Search.take_best`. With ``resume``, the best mixture so far climbs on as well."""
    sample, m_step, resumed = search.sample, search.m_step, [search.best.mixture] if resume else []
    if not (sample.suits_kernels(search.n_components) and type(m_step) is MaximumLikelihood):
        yield from search.take_best([*origins, *resumed], n_passes)
        return
    firsts = (yield from first_mixtures(m_step, origins, sample.e_step.kernels)) if origins else (yield from _wait())
    if mixtures := [*filter(None, firsts), *resumed]:
        yield from batched(_climb_in_lots, (sample.e_step.kind, m_step.kind), _Request(search, mixtures, n_passes))


def _wait() -> Plan[list[Mixture | None]]:
    """Let other plans take their first M-step, so as to climb with them."""
    return batched(list, None, [])

"""The first climbs of many small searches. Starts stay in arrays, and only those that could win become candidates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...core.batches import mixture_at, take_statistics
from ...core.stats import Array
from ...models.covariance_models import CovarianceModel
from ...models.m_step import MaximumLikelihood
from ...models.ridge import automatic_ridges
from ..em import BATCH_NUMBERS, Batch
from ..plans import Plan, batched
from ..run import Goal
from ..runs import Ends, Runs
from ..stacked import maximise_each
from . import pairs, starts
from .candidates import Candidate, has_too_few_rows
from .sample import Sample, search_ridge
from .small_starts import Partitions, Views
from .streams import Draws

USUAL_STARTS = 8
"""About how many starts a search has."""


class Opening(NamedTuple):
    """How a search begins."""

    model: CovarianceModel
    n_components: int
    repeats: int  # of k-means in each view
    is_pair: bool  # whether it has the further starts of `pairs`
    n_passes: int
    reg_covar: float | str


class Opened(NamedTuple):
    """The candidates from plain starts and from bold ones, the search's ridge, and the passes that they took."""

    plain: list[Candidate]
    bold: list[Candidate]
    ridge: Array
    n_passes: float


class _Request(NamedTuple):
    opening: Opening
    sample: Sample
    seed: int
    tol: float


def climbing_goal(tol: float | Array, n_passes: int | Array) -> Goal:
    """Return when the climbs of a search stop."""
    return Goal(tol, n_passes, accelerate=True, confirmations=1, skip=True, exact_end=False)


def _starts(opening: Opening, samples: list[Sample], draws: list[Draws]) -> tuple[Partitions, Array]:
    """Return the starts of all the searches, and the ridge of each search, which suits its first partition."""
    views = Views.of(samples, opening.model.scatter.matrices, opening.repeats)
    found = views.k_means(opening.n_components, draws).distinct()
    firsts = take_statistics(found.stats, found.owners.searchsorted(np.arange(len(samples))))
    automatic = automatic_ridges(firsts, samples[0].e_step.data.dtype)
    ridges = search_ridge(np.array([sample.blur for sample in samples]), automatic, opening.reg_covar)
    return pairs.with_origins(found, views, draws) if opening.is_pair else found, ridges


def _climb(opening: Opening, samples: list[Sample], found: Partitions, ridges: Array, tols: Array) -> Ends | None:
    """Climb from each start, with its own ridge and tolerance. Return None if all are singular from the first."""
    n, e_steps = len(ridges), [sample.e_step for sample in samples]
    m_step = MaximumLikelihood(opening.model, ridges, blurred=True, partial=True, kernels=e_steps[0].kernels)
    stats = found.stats.reduced(opening.model.scatter)
    mixtures, failed = maximise_each(m_step, stats, starts.rough(m_step, stats))
    if mixtures is None:
        return None
    sizes, goal = np.full(n, opening.n_components), climbing_goal(tols, np.full(n, opening.n_passes))
    runs = Runs(mixtures, sizes, m_step, [e_steps[i] for i in found.owners.tolist()], goal)
    if failed:
        runs.keep(np.delete(np.arange(n), failed))
    Batch(runs).finish()
    return runs.ends


def _open(requests: list[_Request]) -> list[Opened]:
    opening, samples = requests[0].opening, [request.sample for request in requests]
    found, ridges = _starts(opening, samples, [Draws((request.seed,)) for request in requests])
    owners, model, K = found.owners, opening.model, opening.n_components
    tols, own_ridges = np.array([request.tol for request in requests])[owners], ridges[owners]
    if not (ends := _climb(opening, samples, found, own_ridges, tols)):
        return [Opened([], [], ridge, 0) for ridge in ridges]
    costs = np.bincount(owners, ends.n_bounds).tolist()
    opened = [Opened([], [], ridge, cost) for ridge, cost in zip(ridges, costs, strict=True)]

    # A start cannot win from below a plain one that has no fault, nor a bold one unless it is clearly above.
    n_rows = np.array([sample.n_observations for sample in samples])[owners, None]
    may_collapse = np.array([bool(sample.rounding.wide_steps) for sample in samples])[owners]
    is_sound = ~(has_too_few_rows(ends.mixtures, model, own_ridges, n_rows).any(1) | may_collapse)
    bars = np.full(len(samples), -np.inf)
    np.fmax.at(bars, owners, np.where(is_sound & ~found.bold, ends.bounds, -np.inf))
    for i in np.flatnonzero(ends.bounds >= bars[owners] + found.bold * tols).tolist():
        each, mixture = opened[owner := owners[i]], mixture_at(ends.mixtures, i, K)
        candidate = Candidate(mixture, ends.bounds.item(i), model, each.ridge, samples[owner], ends.converged.item(i))
        if is_sound[i]:
            candidate.has_faults = False
        (each.bold if found.bold[i] else each.plain).append(candidate)
    return opened


def _open_in_lots(requests: list[_Request]) -> list[Opened]:
    opening, d = requests[0].opening, requests[0].sample.rows.n_features
    size = max(1, BATCH_NUMBERS // (USUAL_STARTS * opening.n_components * d * (d + 1)))
    return [each for first in range(0, len(requests), size) for each in _open(requests[first : first + size])]


def open_together(opening: Opening, sample: Sample, seed: int, tol: float) -> Plan[Opened]:
    """Do as `search.Search.open_alone`, on a ``sample`` that suits the kernels."""
    data = sample.e_step.data
    return batched(_open_in_lots, (opening, data.n_features, data.dtype), _Request(opening, sample, seed, tol))

"""The first climbs of many small searches. Starts stay in arrays, and only those that could win become candidates."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from ...core.batches import mixtures_at, take_statistics, unstack_mixtures
from ...core.mixture import Mixture
from ...core.small import SmallKernels
from ...core.stats import Array
from ...models.covariance_models import CovarianceModel
from ...models.m_step import MaximumLikelihood, as_statistics
from ...models.ridge import automatic_ridges, ordinary_ridges
from ..em import BATCH_NUMBERS, Batch
from ..plans import Plan, batched
from ..run import Goal
from ..runs import Ends, Runs
from ..stacked import maximise_each
from . import pairs, starts
from .candidates import Candidate, has_too_few_rows, shows_spreads, standard_errors
from .sample import Sample, search_ridge
from .small_starts import Partitions, Views
from .streams import Draws

USUAL_STARTS = 8
"""About how many starts a search has."""

MOST_SEARCHES = 256
"""Searches that open at once. The accelerators of more would fall out of cache."""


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


@np.errstate(all="ignore")
def _gain_by_chance(ends: Ends, rivals: Array, leaders: Array, samples: list[Sample]) -> Array:
    """Mark the ``rivals`` that gain no more over their ``leaders`` than a standard error, each on its own sample."""
    rows, mixtures = [sample.rows for sample in samples], mixtures_at(ends.mixtures, np.concatenate([rivals, leaders]))
    lengths, (n, K, d) = np.array([len(each.X) for each in rows]), mixtures.means.shape
    scores, kernels = np.empty((2, lengths.sum())), cast(SmallKernels, samples[0].e_step.kernels)
    kernels.passes(rows + rows, np.full(n, K), mixtures, np.zeros((n, d)), scores=scores)(mixtures)
    is_weighted = any(each.weights is not None for each in rows)
    weights = np.concatenate([sample.weights for sample in samples]) if is_weighted else None
    gains = (ends.bounds[rivals] - ends.bounds[leaders]) * ends.weights[rivals]
    return gains <= standard_errors(scores[0] - scores[1], weights, lengths)


def _contenders(found: Partitions, ends: Ends, is_sound: Array, tols: Array, samples: list[Sample]) -> Array:
    """Return the starts that may win.

    None can from below a plain one that has no fault, the leader. A bold one must beat that clearly.
    """
    owners, plain = found.owners, ~found.bold
    bars = np.full(len(samples), -np.inf)
    np.fmax.at(bars, owners, np.where(is_sound & plain, ends.bounds, -np.inf))
    may_win = ends.bounds >= bars[owners] + found.bold * tols
    if len(rivals := (may_win & found.bold).nonzero()[0]):
        leaders, plain_ones = np.full(len(samples), -1), (may_win & plain).nonzero()[0]
        leaders[owners[plain_ones]] = plain_ones
        leaders[owners[may_win & plain & ~is_sound]] = -1  # its penalty has yet to show which is the one to beat
        if len(rivals := rivals[leaders[owners[rivals]] >= 0]):
            theirs = [samples[i] for i in owners[rivals].tolist()]
            may_win[rivals] = ~_gain_by_chance(ends, rivals, leaders[owners[rivals]], theirs)
    return may_win.nonzero()[0]


def _own_ridges(mixtures: Mixture, weights: Array, ridges: Array, dtype: np.dtype) -> list[Array | None]:
    """Return each `Candidate.own_ridge`, for mixtures of rows with these total ``weights``."""
    form = mixtures.covariance.scatter
    if form.pooled or mixtures.covariance.values.shape[-1] < ridges.shape[-1]:  # they hide the columns' spreads
        return [None] * len(ridges)
    found, is_known = ordinary_ridges(as_statistics(mixtures, weights[:, None], form), dtype)
    is_known &= shows_spreads(mixtures, ridges)
    return [ridge if known else None for ridge, known in zip(found, is_known.tolist(), strict=True)]


def _open(requests: list[_Request]) -> list[Opened]:
    opening, samples = requests[0].opening, [request.sample for request in requests]
    found, ridges = _starts(opening, samples, [Draws((request.seed,)) for request in requests])
    owners, model = found.owners, opening.model
    tols, blurs = np.array([request.tol for request in requests])[owners], ridges[owners]
    if not (ends := _climb(opening, samples, found, blurs, tols)):
        return [Opened([], [], ridge, 0) for ridge in ridges]
    costs = np.bincount(owners, ends.n_bounds).tolist()
    opened = [Opened([], [], ridge, cost) for ridge, cost in zip(ridges, costs, strict=True)]

    n_rows = np.array([sample.n_observations for sample in samples])[owners, None]
    may_collapse = np.array([bool(sample.rounding.wide_steps) for sample in samples])[owners]
    is_sound = ~(has_too_few_rows(ends.mixtures, model, blurs, n_rows).any(1) | may_collapse)
    if not len(kept := _contenders(found, ends, is_sound, tols, samples)):
        return opened
    mixtures = mixtures_at(ends.mixtures, kept)
    own_ridges = _own_ridges(mixtures, ends.weights[kept], blurs[kept], samples[0].e_step.data.dtype)
    facts = (values[kept].tolist() for values in (owners, found.bold, is_sound, ends.bounds, ends.converged))
    for mixture, own_ridge, owner, bold, sound, bound, converged in zip(
        unstack_mixtures(mixtures), own_ridges, *facts, strict=True
    ):
        each = opened[owner]
        candidate = Candidate(mixture, bound, model, each.ridge, samples[owner], converged, own_ridge)
        if sound:
            candidate.has_faults = False
        (each.bold if bold else each.plain).append(candidate)
    return opened


def _open_in_lots(requests: list[_Request]) -> list[Opened]:
    opening, d = requests[0].opening, requests[0].sample.rows.n_features
    size = min(max(1, BATCH_NUMBERS // (USUAL_STARTS * opening.n_components * d * (d + 1))), MOST_SEARCHES)
    return [each for first in range(0, len(requests), size) for each in _open(requests[first : first + size])]


def open_together(opening: Opening, sample: Sample, seed: int, tol: float) -> Plan[Opened]:
    """Do as `search.Search.open_alone`, on a ``sample`` that suits the kernels."""
    data = sample.e_step.data
    return batched(_open_in_lots, (opening, data.n_features, data.dtype), _Request(opening, sample, seed, tol))

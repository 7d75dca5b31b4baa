"""Steps of small searches that are taken for many at once. A lone search is a batch of one."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from ...core.batches import mixture_at, stack_mixtures, stack_statistics, statistics_at
from ...core.covariance import FORMS
from ...core.mixture import Mixture
from ...core.reductions import all_finite, highest
from ...core.scatter import FULL
from ...core.small import KMeansRequests, SmallKernels
from ...core.stats import Array, ClusterStats, Summary
from ...models.m_step import MaximumLikelihood
from ...models.ridge import automatic_ridges
from ..e_step import EStep, SmallBatch
from ..kmeans import n_trials
from ..labelled import centre_empty_clusters
from ..plans import Call, Plan, batched
from ..stacked import maximise_each
from . import starts
from .candidates import Candidate
from .sample import Sample


class Wanted(NamedTuple):
    """A request for k-means partitions of a ``sample`` that suits the kernels: ``repeats`` in each of its views."""

    sample: Sample
    n_clusters: int
    repeats: int
    correlated: bool  # whether the views include the whitened ones
    rng: np.random.RandomState

    @property
    def kind(self) -> tuple[Any, ...]:
        """What the requests of a batch must have in common."""
        data = self.sample.e_step.data
        return data.n_features, data.dtype, self.n_clusters, self.repeats, self.correlated


class Partitions(NamedTuple):
    """The full statistics of some distinct partitions, which of them are bold, and the ridge that suits the first."""

    origins: list[ClusterStats]
    bold: list[bool]
    ridge: Array


def _views(samples: list[Sample], covariances: Array, ridges: Array, correlated: bool) -> tuple[Array, Array]:
    """As `starts.views`. Return their transforms (B, V, d, d), the bold ones last, and which are used (B, V)."""
    (n, d), deviations = ridges.shape, np.sqrt(FULL.diagonal(covariances) + ridges)
    n_views = 1 if d == 1 else 2 + correlated * len(starts.POWERS)
    transforms, used = np.zeros((n, n_views, d, d)), np.ones((n, n_views), bool)
    diagonals = transforms.reshape(n, n_views, -1)[..., :: d + 1]
    diagonals[...] = 1
    if d > 1:
        units, used[:, 0] = starts.column_units(
            deviations, np.array([starts.central_ranges(s.rows.X) for s in samples])
        )
        diagonals[:, 0] /= units
    if n_views > 2:
        transforms.swapaxes(0, 1)[2:] = starts.whitenings(covariances, deviations, starts.POWERS)
    return transforms, used


def _measure(samples: list[Sample], correlated: bool) -> None:
    """Give each of the ``samples`` its statistics and its views, which all its partitions then use."""
    e_step, n, d = samples[0].e_step, len(samples), samples[0].rows.n_features
    unmeasured = KMeansRequests(
        [s.rows for s in samples], np.zeros((n, d)), np.zeros((n, d, d)), np.zeros((n, 1)), np.zeros(n)
    )
    wholes = cast(SmallKernels, e_step.kernels).partitions(unmeasured, 1, 1)
    are_finite = all_finite(wholes.scatter)
    for i, sample in enumerate(samples):  # a sample's own statistics raise an error if they are not finite
        sample.whole = statistics_at(wholes, i, 1) if are_finite or all_finite(wholes.scatter[i]) else sample.whole
    covariances = wholes.scatter / FULL.per_matrix(wholes.counts)
    transforms, used = _views(samples, covariances[:, 0], automatic_ridges(wholes, e_step.data.dtype), correlated)
    variances = (transforms * (covariances @ transforms)).sum((2, 3)) / d
    for i, sample in enumerate(samples):
        sample.views[correlated] = wholes.means[i, 0], transforms[i], variances[i], used[i]


def k_means(requests: list[Wanted], n_rounds: int) -> tuple[ClusterStats, list[int], list[bool]]:
    """Return the statistics of all the partitions as a batch, how many each request has, and which are bold."""
    (first, K, repeats, correlated, _), samples = requests[0], [request.sample for request in requests]
    if unmeasured := [sample for sample in dict.fromkeys(samples) if correlated not in sample.views]:
        _measure(unmeasured, correlated)
    centres, transforms, variances, used = map(np.array, zip(*(s.views[correlated] for s in samples), strict=True))
    owners, views = np.concatenate([used] * repeats, 1).nonzero()
    views, counts, n_draws = views % used.shape[1], (used.sum(1) * repeats).tolist(), 1 + (K - 1) * n_trials(K)
    draws = np.concatenate([r.rng.random_sample((count, n_draws)) for r, count in zip(requests, counts, strict=True)])
    rows, bold = [samples[i].rows for i in owners.tolist()], views >= 2
    origins, tolerances = centres[owners] * bold[:, None], starts.TOLERANCE * variances[owners, views]
    wanted = KMeansRequests(rows, origins, transforms[owners, views], draws, tolerances)
    return cast(SmallKernels, first.e_step.kernels).partitions(wanted, K, n_rounds), counts, bold.tolist()


def _partitions(requests: list[Wanted]) -> list[Partitions]:
    found, counts, bold = k_means(requests, starts.LLOYD_ROUNDS)
    firsts, K = [0, *accumulate(counts[:-1])], requests[0].n_clusters
    ridges = automatic_ridges(found, requests[0].sample.e_step.data.dtype)
    # Partitions that differ only in the clusters' names have the same numbers in another order.
    keys = np.sort(np.concatenate([found.counts, found.means.reshape(len(bold), -1)], 1)).tolist()
    outcomes, any_empty = [], found.any_empty
    for first, count in zip(firsts, counts, strict=True):
        distinct = [i for i in range(first, first + count) if keys[i] not in keys[first:i]]
        stats = [statistics_at(found, i, K) for i in distinct]
        stats = list(map(centre_empty_clusters, stats)) if any_empty else stats
        outcomes.append(Partitions(stats, [bold[i] for i in distinct], ridges[first]))
    return outcomes


def partitions(wanted: Wanted) -> Plan[Partitions]:
    """Find what `starts.views`, `starts.distinct` and `starts.statistics` would."""
    return batched(_partitions, wanted.kind, wanted)


def _first_mixtures(requests: list[tuple[MaximumLikelihood, list[ClusterStats], Any]]) -> list[list[Mixture | None]]:
    (m_step, _, kernels), origins = requests[0], [stats for _, each, _ in requests for stats in each]
    sizes = np.array([len(stats.counts) for stats in origins])
    stats = stack_statistics(origins, sizes, int(highest(sizes))).reduced(m_step.model.scatter)
    m_step = replace(m_step, ridge=np.array([own.ridge for own, each, _ in requests for _ in each]), kernels=kernels)
    mixtures, failed = maximise_each(m_step, stats, starts.rough(m_step, stats))
    found = (None if i in failed else mixture_at(mixtures, i, size) for i, size in enumerate(sizes.tolist()))  # type: ignore[arg-type]
    return [list(islice(found, len(each))) for _, each, _ in requests]


def first_mixtures(
    m_step: MaximumLikelihood, origins: list[ClusterStats], kernels: SmallKernels | None
) -> Plan[list[Mixture | None]]:
    """Take the M-step that begins a climb from each of some statistics. None stands for a singular one."""
    form = origins[0].form
    if any(stats.form is not form for stats in origins):
        origins = [stats.reduced(m_step.model.scatter) for stats in origins]
        form = m_step.model.scatter
    return batched(_first_mixtures, (m_step.kind, len(m_step.ridge), form, kernels), (m_step, origins, kernels))


def _passes(requests: list[tuple[EStep, Mixture, MaximumLikelihood]]) -> list[Summary]:
    e_steps, mixtures, m_steps = map(list, zip(*requests, strict=True))
    sizes = np.array([len(mixture.means) for mixture in mixtures])
    m_step: Any = replace(m_steps[0], ridge=np.array([each.ridge for each in m_steps]))
    summary = SmallBatch(e_steps, sizes, m_step, stacked := stack_mixtures(mixtures, sizes)).at(stacked)
    totals = zip(summary.weight.tolist(), summary.log_likelihood.tolist(), summary.entropy.tolist(), strict=True)
    assert summary.stats is not None
    return [Summary(*each, statistics_at(summary.stats, i, sizes[i])) for i, each in enumerate(totals)]


def one_pass(e_step: EStep, mixture: Mixture, m_step: MaximumLikelihood) -> Plan[Summary]:
    """Make a pass over data that suit the kernels, as the ``m_step`` of a plain ``mixture`` would have it made."""
    kind = type(mixture.covariance), mixture.means.shape[1], e_step.kind, m_step.blurred
    return batched(_passes, kind, (e_step, mixture, m_step))


def _scores(requests: list[tuple[Sample, Mixture]]) -> list[Array | None]:
    rows, mixtures = [sample.rows for sample, _ in requests], [mixture for _, mixture in requests]
    sizes, edges = np.array([len(mixture.means) for mixture in mixtures]), [0, *accumulate(map(len, rows))]
    stacked, scores, kernels = stack_mixtures(mixtures, sizes), np.empty(edges[-1]), requests[0][0].e_step.kernels
    ridges = np.zeros((len(rows), rows[0].n_features))
    spoilt = set(cast(SmallKernels, kernels).passes(rows, sizes, stacked, ridges, scores=scores)(stacked)[1])
    return [None if i in spoilt else scores[start:stop] for i, (start, stop) in enumerate(pairwise(edges))]


def score(candidates: list[Candidate]) -> Plan[None]:
    """Give candidates on one sample their `Candidate.scores`, if those can be taken together."""
    if not (unscored := [candidate for candidate in candidates if "scores" not in vars(candidate)]):
        return
    sample, mixture = unscored[0].sample, unscored[0].mixture
    if sample.suits_kernels(len(mixture.means)) and type(mixture.covariance) in FORMS.values():
        kind = type(mixture.covariance), sample.rows.n_features
        yield (calls := [Call(_scores, kind, (sample, candidate.mixture)) for candidate in unscored])
        for candidate, call in zip(unscored, calls, strict=True):
            if call.outcome is not None:
                candidate.scores = call.outcome


def assigned_statistics(sample: Sample, mixture: Mixture, m_step: MaximumLikelihood) -> Plan[ClusterStats]:
    """Return the statistics of the rows of a ``sample``, each in its likeliest component."""
    K, form = len(mixture.means), m_step.model.scatter
    if not (sample.suits_kernels(K) and type(m_step) is MaximumLikelihood):
        return sample.statistics(sample.assign(mixture), K, form)
    summary = yield from one_pass(EStep(sample.e_step.data, sample.backend, hard=True), mixture, m_step)
    assert summary.stats is not None
    return centre_empty_clusters(summary.stats)

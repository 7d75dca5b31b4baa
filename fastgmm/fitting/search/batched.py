"""Steps of small searches that are taken for many at once. A lone search is a batch of one."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate, islice, pairwise
from typing import Any, cast

import numpy as np

from ...core.arithmetic import highest
from ...core.batches import mixture_at, stack_mixtures, stack_statistics, statistics_at
from ...core.covariance import FORMS
from ...core.mixture import Mixture
from ...core.small import SmallKernels
from ...core.stats import Array, ClusterStats, Summary
from ...models.m_step import MaximumLikelihood
from ..e_step import EStep, SmallBatch
from ..labelled import centre_empty_clusters
from ..plans import Call, Plan, batched
from ..stacked import maximise_each
from . import starts
from .candidates import Candidate
from .sample import Sample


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

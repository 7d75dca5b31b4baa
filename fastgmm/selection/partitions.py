"""The partitions from which the candidates of a sweep start: those of k-means, and those of other candidates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.batches import statistics_at
from ..core.covariance import Full
from ..core.mixture import Mixture
from ..core.runtime import lazy
from ..core.scatter import FULL, Scatter
from ..core.stats import ClusterStats
from ..fitting.plans import Plan, together
from ..fitting.search import batched, starts
from ..fitting.search.candidates import Candidate
from ..fitting.search.clutter import Clutter
from ..fitting.search.sample import Sample
from ..fitting.search.small_starts import Views
from ..fitting.search.streams import Draws, stream
from ..models.covariance_models import MODELS, LowRankModel
from ..models.m_step import MaximumLikelihood
from .entries import Entry

TAIL, MOST_WITH_TAILS = 0.1, 3
"""On a line, k-means with up to this many clusters has few partitions, and none that parts a tail of this weight."""


@dataclass(eq=False)
class Starts:
    """The partitions of a ``sample`` that all the covariance models share."""

    sample: Sample
    form: Scatter
    repeats: int
    seed: int

    @lazy
    def _views(self) -> list[starts.View]:
        return starts.views(self.sample, correlated=True, spherical=False, few=False, classes=None)

    @lazy
    def _small_views(self) -> Views:
        return Views.of([self.sample], correlated=True, repeats=self.repeats)

    @lazy
    def clutter(self) -> Clutter | None:
        """Where the rows are dense, if the models have noise."""
        return None if self.sample.noise_bounds is None else Clutter.of(self.sample, stream(self.seed, 0, 1))

    def of_size(self, K: int, lot: int = 0) -> list[ClusterStats]:
        """Return the statistics of some partitions into ``K`` clusters. Each ``lot`` is drawn anew."""
        seeds = self.seed, K, 0, lot
        if self.sample.suits_kernels(K):
            stats = self._small_views.k_means(K, [Draws(seeds)]).distinct().stats
            found = [statistics_at(stats, i, K) for i in range(len(stats.counts))]
            has_tails = self.sample.rows.n_features == 1 and not lot and 1 < K <= MOST_WITH_TAILS
            return found + self._with_tails(K) if has_tails else found
        rng = stream(*seeds)
        found = self.statistics([view.partition(K, rng, None) for view in self._views * self.repeats], K)
        return self.clutter.origins(K, self.form, rng) + found[:1] if self.clutter else found

    def _with_tails(self, K: int) -> list[ClusterStats]:
        """Return partitions of a line in which either tail is a cluster, and the rest is cut at its quantiles."""
        sample = self.sample
        order = sample.rows.X[:, 0].argsort(kind="stable")
        quantiles = np.empty(len(order))
        quantiles[order] = (sample.weights[order].cumsum() - sample.weights[order] / 2) / sample.rows.weight
        edges = TAIL + (1 - TAIL) * np.arange(K - 1) / (K - 1)
        found = [starts.statistics(sample, edges.searchsorted(q), K, FULL) for q in (quantiles, 1 - quantiles)]
        return [stats for stats in found if not stats.any_empty]

    def statistics(self, partitions: list[starts.Partition], K: int) -> list[ClusterStats]:
        """Return the statistics of those ``partitions`` that differ."""
        return [starts.statistics(self.sample, labels, K, self.form) for labels, _ in starts.distinct(partitions)]

    def _soft_partition(self, candidate: Candidate) -> Plan[ClusterStats]:
        """Return the statistics under a small candidate's responsibilities, from a pass that many can share."""
        mixture, model = candidate.mixture, MODELS["full" if self.form.matrices else "diag"]
        if self.form.matrices:
            covariance, shape = mixture.covariance, mixture.means.shape
            arrays = (covariance.as_matrices(each, *shape) for each in (covariance.values, covariance.factors))
            mixture = Mixture(mixture.weights, mixture.means, Full(*arrays))
        m_step = MaximumLikelihood(model, candidate.ridge, blurred=True)
        summary = yield from batched.one_pass(self.sample.e_step, mixture, m_step)
        assert summary.stats is not None
        return summary.stats

    def found_by(self, candidates: list[Candidate]) -> Plan[list[ClusterStats]]:
        """Return the statistics of the distinct partitions, with no cluster empty, that candidates of one size make."""
        sample, K = self.sample, len(candidates[0].mixture.means)
        if sample.suits_kernels(K) and not any(isinstance(each.model, LowRankModel) for each in candidates):
            found = yield from together(map(self._soft_partition, candidates))
            sizes = np.sort([stats.counts for stats in found])
            alike = np.abs(sizes[:, None] - sizes).max(2) < sample.row_weight
            found = [stats for i, stats in enumerate(found) if not alike[i, :i].any()]
        else:
            found = self.statistics([starts.Partition(sample.assign(each.mixture), False) for each in candidates], K)
        return [stats for stats in found if not stats.any_empty]


def shared_form(entries: list[Entry]) -> Scatter:
    """Return the form of statistics from which all the ``entries`` can start."""
    return (
        FULL if any(entry.settings.model.scatter.matrices for entry in entries) else entries[0].settings.model.scatter
    )

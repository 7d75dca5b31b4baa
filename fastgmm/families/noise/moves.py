"""Find the groups among rows that are mostly noise, where k-means would only tile the background.

Each of some probe rows is given boxes that reach its nearest neighbours. Boxes that hold more rows than an even
background would put there give starts (as in Byers and Raftery, 1998), and later the places for new components.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import xlogy

from ...core.backend import LoadedRows, Metric, n_draws
from ...core.mixture import Mixture, Noise
from ...core.rows import DOUBLE, Rows
from ...core.scatter import Array, Scatter
from ...core.stats import ClusterStats
from ...core.threads import thread_count
from ...data.sampling import robust_range
from ...fitting.blurs import search_blurs
from ...fitting.candidates import Candidate, Climbed
from ...fitting.plans import Plan
from ...fitting.run import Run
from ...fitting.sample import Sample
from ...fitting.search import stream
from ...fitting.starts import Start
from ..gaussian.merges import Merges
from ..gaussian.moves import GaussianSearch, Move
from .level import levelled, noise_chances

if TYPE_CHECKING:
    from .family import NoisyGaussian

LEAST_WEIGHT = 0.01
"""The least weight with which the noise begins a climb. From zero it could never grow."""

MOST_PROBES, MOST_REFERENCES = 8192, 40_000
"""The most rows whose neighbours are found, and the most rows among which they are looked for."""

MOST_WORK = 3e8
"""Probes times rows times columns. In many dimensions, a search for neighbours has to compare them all."""

NEIGHBOURS = (8, 24, 72)
"""The rows in each of a probe's boxes. Small boxes show small groups, and large ones faint groups."""

DENSE_SHARES = (0.1, 0.3, 0.8)
"""Each start takes this share of the rows to be in groups: those with the densest surroundings."""


def _evenly(positions: Array, most: int, rng: np.random.RandomState) -> Array:
    return positions if len(positions) <= most else np.sort(rng.choice(positions, most, replace=False))


def _removal_losses(sample: Sample, mixture: Mixture) -> Array:
    """Return the likelihood that is lost if a component is removed, and its weight goes to the noise, (K,)."""
    components, ratios = mixture.components(), mixture.weights / mixture.all_weights[-1]

    def task(block: Rows, span: slice) -> Array:
        resp = sample.backend.load(block).evaluate(components, "proba", DOUBLE)
        return -sample.weights[span] @ np.log(np.maximum(1 - resp[:, :-1] + resp[:, -1:] * ratios, 1e-300))

    return sample.rows.fold(task, mixture.means.size + 100 * len(ratios))


@dataclass(eq=False)
class Clutter:
    """The neighbourhoods of some rows of a ``sample``. Positions are those of rows in the sample."""

    sample: Sample
    units: Array  # (d,): the range of each column, but for gross outliers
    references: Array  # the rows that can be neighbours
    neighbours: Array  # (probes, most): nearest first, beginning with the probe or its equal
    sizes: Array  # (boxes,): the neighbours in each box
    log_volumes: Array  # (probes, boxes): of each box, as a part of the whole range

    @classmethod
    def of(cls, sample: Sample, bounds: Array, rng: np.random.RandomState) -> Clutter:
        """Find the neighbourhoods. Filled-in values would pile up like groups, so complete rows are preferred."""
        X, complete = sample.filled_rows.X.astype(np.float64), np.flatnonzero(~np.isnan(sample.rows.X).any(1))
        usable = complete if 5 * len(complete) >= len(X) else np.arange(len(X))
        references = _evenly(usable, MOST_REFERENCES, rng)
        low, _, high = robust_range(Rows(X[references]), 0.002)
        units = np.where(high > low, high - low, Noise(1.0, bounds).widths)
        points = ((X[references] - low) / units).clip(0, 1)
        n_probes = int(np.clip(MOST_WORK / points.size, 256, MOST_PROBES))
        probes = points[_evenly(np.arange(len(points)), n_probes, rng)]
        sizes = np.unique(np.minimum(NEIGHBOURS, max(1, len(points) // 8)))
        ranks, n_threads = np.arange(1, sizes[-1] + 1), thread_count(sample.rows.n_jobs)
        distances, nearest = KDTree(points).query(probes, ranks, p=np.inf, workers=n_threads)
        steps = np.sqrt(12 * sample.rounding.at(low + probes * units)[:, None]) if sample.rounding else 0
        half_steps = np.maximum(steps / 2 / units, 1e-12)  # a tied value is an interval
        reaches = distances[:, sizes - 1, None] + half_steps
        sides = np.minimum(probes[:, None] + reaches, 1) - np.maximum(probes[:, None] - reaches, 0)
        return cls(sample, units, references, references[nearest], sizes, np.log(sides).sum(-1))

    def _masses(self, weights: Array) -> Array:
        """Return the total of the rows' ``weights`` in each box, (probes, boxes)."""
        return weights[self.neighbours].cumsum(1)[:, self.sizes - 1]

    def _loaded(self, positions: Array, **changes: Any) -> LoadedRows:
        rows = replace(self.sample.filled_rows.take(positions), n_jobs=self.sample.rows.n_jobs, **changes)
        return self.sample.backend.load(rows)

    def starts(
        self, n_components: int, form: Scatter, rng: np.random.RandomState, class_means: Array | None
    ) -> list[ClusterStats]:
        """Return statistics of k-means partitions of the densest rows. The weight that they lack is the noise's."""
        sample, found = self.sample, []
        densities = (np.log(self._masses(sample.weights)) - self.log_volumes).mean(1)
        ranked = self.neighbours[np.argsort(-densities, kind="stable"), 0]
        labelled = np.flatnonzero(sample.rows.labels >= 0) if sample.rows.labels is not None else ranked[:0]
        for share in DENSE_SHARES:
            chosen = ranked[: max(int(share * len(ranked)), 5 * n_components)]
            weight = 0.99 * sample.rows.weight * sample.weights[chosen].sum() / sample.weights[ranked].sum()
            if len(positions := np.r_[chosen, labelled]) >= n_components:
                metric = Metric(np.zeros(len(self.units)), 1 / self.units, variance=1 / 12)  # as if they were even
                draws = rng.random_sample((1, n_draws(n_components, 0 if class_means is None else len(class_means))))
                stats = self._loaded(positions).partitions([metric], n_components, draws, form, class_means)[0]
                stats = stats.with_empty_at()
                found.append(stats.scaled(weight / stats.counts.sum()))
        return found

    def peaks(self, mixture: Mixture, n_peaks: int) -> list[Array]:
        """Return the rows of separate boxes in which what is left to the noise is most clearly denser than it."""
        sample = self.sample
        rest = sample.weights * noise_chances(sample, mixture)
        masses, log_total = self._masses(rest), np.log(max(rest[self.references].sum(), 1e-300))
        log_expected = log_total + self.log_volumes
        surplus = masses - np.exp(log_expected)
        evidence = np.where(surplus > 0, xlogy(masses, masses) - masses * log_expected - surplus, 0)  # as for Poisson
        found: list[Array] = []
        taken = np.zeros(len(rest), bool)
        for probe in np.argsort(-evidence.max(1), kind="stable").tolist():
            if len(found) == n_peaks or not evidence[probe].any():
                break
            if not taken[self.neighbours[probe]].any():
                found.append(self.neighbours[probe, : self.sizes[evidence[probe].argmax()]])
            taken[self.neighbours[probe]] = True  # so that one group does not give several peaks
        return found

    def with_components_at(self, mixture: Mixture, peaks: list[Array], form: Scatter) -> ClusterStats:
        """Return the statistics of a ``mixture``, followed by those of a new component at each of the ``peaks``."""
        old = mixture.moments(self.sample.weight, form)
        labels = np.repeat(np.arange(len(peaks)), [len(peak) for peak in peaks])
        new = self._loaded(np.concatenate(peaks), labels=labels).labelled(range(len(peaks)), form)
        # A box holds only the core of a group, and perhaps too few rows for a covariance.
        widened = form.add_to_diagonal(new.scatter, new.sums_of_squares)
        scatter = old.scatter + widened if form.pooled else np.concatenate([old.scatter, widened])
        return ClusterStats.centred(np.r_[old.counts, new.counts], np.vstack([old.means, new.means]), scatter, form)


@dataclass(eq=False)
class NoiseSearch(GaussianSearch):
    """A search that also starts from the densest rows, grows components out of the noise, and gives them back to it."""

    family: NoisyGaussian

    @property
    def _clutter(self) -> Clutter:
        sample, bounds, seed = self.sample, self.family.bounds, self.state.seed
        assert bounds is not None
        return sample.remembered((Clutter, seed), lambda: Clutter.of(sample, bounds, stream(seed, 0, 1)))

    def plan_starts(self, rng: np.random.RandomState, repeats: int, form: Scatter, few: bool) -> Plan[list[Start]]:
        others = (yield from super().plan_starts(rng, repeats, form, few))[:3]
        dense = self._clutter.starts(self.n_components, form, rng, self.classes.means if self.classes else None)
        return [Start(stats) for stats in dense] + others

    def mixtures(self, starts: list[ClusterStats]) -> Plan[list[Mixture | None]]:
        """The noise gets the weight that the statistics lack, and the density of the rows that they leave."""
        found = yield from super().mixtures(starts)
        weights = [max(1 - stats.counts.sum() / self.sample.weight, LEAST_WEIGHT) for stats in starts]
        pairs = zip(found, weights, strict=True)
        return [each and self._levelled(self.family.adopted(each, weight))[0] for each, weight in pairs]

    def _levelled(self, mixture: Mixture) -> tuple[Mixture, float]:
        """The noise's rows are blurred as those of the Gaussians are, or it would gain by lying on tied values."""
        family, sample, added = self.family, self.sample, self.family.ridge
        if family.density is not True:
            return mixture, 0.0
        if sample.rounding:
            added = added + search_blurs([sample], mixture.means[None], self.model.scatter.matrices)[0].mean(0)
        assert family.bounds is not None
        return levelled(mixture, sample, family.bounds, added)

    def _end_of(self, run: Run) -> Climbed:
        """A candidate is judged at the density of the rows that it leaves to the noise."""
        mixture, gain = self._levelled(run.mixture)
        return replace(super()._end_of(run), mixture=mixture, bound=run.bound + gain)

    def merges(self, parent: Candidate) -> Plan[Merges]:
        """A component may also go to the noise. The widest may be the background, and so make the noise denser."""
        mixture, (K, d) = parent.mixture, parent.mixture.means.shape
        pairs, costs = yield from super().merges(parent)
        losses, weights = _removal_losses(self.sample, mixture), mixture.all_weights
        widest = int(mixture.covariance.log_determinants(d).argmin())
        weights[[widest, -1]] = 0, weights[widest] + weights[-1]
        losses[widest] -= self.sample.weight * self._levelled(mixture.reweighted(weights))[1]
        losses = np.nan_to_num(losses - parent.penalties, nan=np.inf)[self.n_classes :]
        return Merges(pairs + [(k, k) for k in range(self.n_classes, K)], costs + losses.tolist())

    def cheapest_loss(self) -> float:
        return np.inf  # the rows that fit worst are noise

    def _far_rows(self, parent: Candidate, values: LoadedRows) -> Plan[ClusterStats | None]:
        yield from ()
        return None  # they are noise

    def other_moves(self, parent: Candidate, size: int, n_moves: int) -> list[Move]:
        """Put the new components where the noise is densest. After each round that fails, pass over one more place."""
        mixture, K, n_tried = parent.mixture, len(parent.mixture.means), self.state.n_failures
        peaks = self._clutter.peaks(mixture, size * n_moves + n_tried)
        sets = [peaks[first : first + size] for first in range(n_tried, len(peaks), size)]
        starts = [self._clutter.with_components_at(mixture, some, self.model.scatter) for some in sets]
        return [Move(stats, list(range(K, len(stats.counts)))) for stats in starts]

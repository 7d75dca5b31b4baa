"""Find the groups among rows that are mostly noise, where k-means would only tile the background.

Each of some probe rows is given boxes that reach its nearest neighbours. Boxes that hold more rows than an even
background would put there give starts (as in Byers and Raftery, 1998), and later the places for new components.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.special import xlogy

from ...core.mixture import Mixture, Noise
from ...core.rows import Rows
from ...core.scatter import Array, Scatter
from ...core.stats import ClusterStats
from ...models.m_step import as_statistics
from .sample import Sample
from .starts import View

MOST_PROBES, MOST_REFERENCES = 8192, 40_000

MOST_WORK = 3e8
"""Probes times rows times columns. In many dimensions, a search for neighbours has to compare them all."""

NEIGHBOURS = (8, 24, 72)
"""The rows in each of a probe's boxes. Small boxes show small groups, and large ones faint groups."""

DENSE_SHARES = (0.1, 0.3, 0.8)
"""Each start takes this share of the rows to be in groups: those with the densest surroundings."""


def _evenly(positions: Array, most: int, rng: np.random.RandomState) -> Array:
    return positions if len(positions) <= most else np.sort(rng.choice(positions, most, replace=False))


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
    def of(cls, sample: Sample, rng: np.random.RandomState) -> Clutter:
        """Find the neighbourhoods. Filled-in values would pile up like groups, so complete rows are preferred."""
        assert sample.noise_bounds is not None
        X, complete = sample.filled.X.astype(np.float64), np.flatnonzero(~np.isnan(sample.rows.X).any(1))
        usable = complete if 5 * len(complete) >= len(X) else np.arange(len(X))
        references = _evenly(usable, MOST_REFERENCES, rng)
        low, high = np.quantile(X[references], [0.002, 0.998], axis=0)
        units = np.where(high > low, high - low, Noise(1.0, sample.noise_bounds).widths)
        points = ((X[references] - low) / units).clip(0, 1)
        n_probes = int(np.clip(MOST_WORK / points.size, 256, MOST_PROBES))
        probes = points[_evenly(np.arange(len(points)), n_probes, rng)]
        sizes = np.unique(np.minimum(NEIGHBOURS, max(1, len(points) // 8)))
        distances, nearest = KDTree(points).query(probes, np.arange(1, sizes[-1] + 1), p=np.inf)
        half_steps = np.maximum(np.sqrt(3 * sample.rounding.variances) / units, 1e-12)  # a tied value is an interval
        reaches = distances[:, sizes - 1, None] + half_steps
        sides = np.minimum(probes[:, None] + reaches, 1) - np.maximum(probes[:, None] - reaches, 0)
        return cls(sample, units, references, references[nearest], sizes, np.log(sides).sum(-1))

    def _masses(self, weights: Array) -> Array:
        """Return the total of the rows' ``weights`` in each box, (probes, boxes)."""
        return weights[self.neighbours].cumsum(1)[:, self.sizes - 1]

    def _rows(self, positions: Array) -> Rows:
        return replace(self.sample.filled.take(positions), n_jobs=self.sample.rows.n_jobs)

    def origins(
        self, n_components: int, form: Scatter, rng: np.random.RandomState, class_means: Array | None = None
    ) -> list[ClusterStats]:
        """Return statistics of k-means partitions of the densest rows. The weight that they lack is the noise's."""
        sample, found = self.sample, []
        densities = (np.log(self._masses(sample.weights)) - self.log_volumes).mean(1)
        ranked = self.neighbours[np.argsort(-densities, kind="stable"), 0]
        labelled = np.flatnonzero(sample.rows.labels >= 0) if sample.rows.labels is not None else ranked[:0]
        for share in DENSE_SHARES:
            chosen = ranked[: max(int(share * len(ranked)), 5 * n_components)]
            weight = 0.99 * sample.rows.weight * sample.weights[chosen].sum() / sample.weights[ranked].sum()
            dense = Sample(self._rows(np.r_[chosen, labelled]), sample.backend, len(chosen))
            if len(dense.rows) >= n_components:
                labels = View(dense, 1 / self.units).partition(n_components, rng, class_means).labels
                stats = dense.statistics(labels, n_components, form)
                found.append(stats.scaled(weight / stats.counts.sum()))
        return found

    def peaks(self, mixture: Mixture, n_peaks: int) -> list[Array]:
        """Return the rows of separate boxes in which what is left to the noise is most clearly denser than it."""
        sample = self.sample
        rest = sample.weights * sample.noise_responsibilities(mixture)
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
        sample, old = self.sample, as_statistics(mixture, self.sample.rows.weight, form)
        labels = np.repeat(np.arange(len(peaks)), [len(peak) for peak in peaks])
        new = sample.statistics(labels, len(peaks), form, self._rows(np.concatenate(peaks)))
        # A box holds only the core of a group, and perhaps too few rows for a covariance.
        widened = form.add_to_diagonal(new.scatter, new.sums_of_squares)
        scatter = old.scatter + widened if form.pooled else np.concatenate([old.scatter, widened])
        return ClusterStats.centred(np.r_[old.counts, new.counts], np.vstack([old.means, new.means]), scatter, form)

"""Judge the mixtures that a search finds, so that it never buys likelihood with an accident of a few rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.mixture import Components, Mixture
from ..core.runtime import lazy
from ..core.stats import Array, ClusterStats
from ..models.covariance_models import FEW, CovarianceModel
from .sample import Sample, gross_distance

MOST_GAIN = 5
"""A row that gains more nats than this was fitted very badly, and no longer is. That is evidence, and not noise."""


@dataclass(eq=False)
class Candidate:
    """A mixture on a sample. Its ``bound`` is the mean log-likelihood of the rows, each blurred by its rounding."""

    mixture: Mixture
    bound: float
    model: CovarianceModel
    ridge: Array
    sample: Sample
    converged: bool = True

    @lazy
    def components(self) -> Components:
        """What its rows are scored by."""
        return self.mixture.components()

    @lazy
    def moments(self) -> ClusterStats:
        """The statistics that its components stand for."""
        return self.mixture.moments(self.sample.weight, self.model.scatter)

    @lazy
    def sizes(self) -> Array:
        """The number of rows in each component."""
        return self.mixture.weights * self.sample.n_observations

    @property
    def fewest(self) -> float:
        """The rows that each component needs. A higher bar would reward padding a small group with others' rows."""
        K, d = self.mixture.means.shape
        return min(self.model.fewest_rows(d), d + 1 + FEW, self.sample.n_observations / K / 2)

    @lazy
    def faulty(self) -> Array:
        """Which components have too few rows, or sit on one tied value."""
        # Each direction that only the ridge keeps open adds a half to this penalty. Such flat rows may be repeats.
        blurs = self.mixture.covariance.blur_penalty(self.ridge)
        too_few = self.sizes + 0.5 < np.where(blurs > blurs.min() + 0.4, 2 * (self.fewest + FEW), max(self.fewest, 1))
        rounding = self.sample.rounding
        return too_few | rounding.collapses(self.mixture).any(1) if rounding.wide_steps else too_few

    @lazy
    def has_faults(self) -> bool:
        """Whether any component is `faulty`."""
        return bool(np.count_nonzero(self.faulty))

    @lazy
    def distances(self) -> Array:
        """The squared distance from each faulty component that has any rows to the nearest other; zero for the rest."""
        mixture, sample = self.mixture, self.sample
        nearest = np.zeros(len(self.faulty))
        if not self.has_faults or self.faulty.all():
            return nearest
        present = self.sizes > 0.5 * len(sample.rows) / sample.n_all
        suspects, typical = np.flatnonzero(self.faulty & present), int((mixture.weights * ~self.faulty).argmax())
        if len(suspects):
            others = np.flatnonzero(present)
            gaps = mixture.means[suspects] - mixture.means[others, None]
            measures = np.where(self.faulty[others], typical, others).tolist()
            distances = np.square(list(map(mixture.covariance.standardise, measures, gaps))).sum(2)
            nearest[suspects] = np.where(suspects == others[:, None], np.inf, distances).min(0)
        return nearest

    @lazy
    def _gross(self) -> float:
        return gross_distance(self.sample.rows.n_features, self.sample.rows.weight)

    @property
    def outlying(self) -> Array:
        """Which faulty components hold gross outliers."""
        return self.distances > self._gross

    @property
    def isolated(self) -> Array:
        """Which faulty components are groups all the same: outliers, or many rows 5 deviations from the rest."""
        return self.outlying | ((self.sizes >= 3 * FEW) & (self.distances > 25))

    def for_all_rows(self) -> Mixture:
        """Return the mixture with typical covariances for outliers, of whose group a sample may show only a row."""
        mixture = self.mixture
        if self.sample.n_all <= len(self.sample.rows) or not self.outlying.any():
            return mixture
        sources = np.where(self.outlying, (mixture.weights * ~self.faulty).argmax(), np.arange(len(mixture.means)))
        return replace(mixture, covariance=mixture.covariance.take(sources))

    @lazy
    def penalties(self) -> Array:
        """What a fault costs, unless it is `isolated`: all the gain of being narrow, and the parameters' BIC."""
        faulty, mixture, weight = self.faulty, self.mixture, self.sample.rows.weight
        if not self.has_faults:
            return np.zeros(len(faulty))
        K, d = mixture.means.shape
        narrowness, sound = mixture.covariance.log_determinants(d), mixture.weights * (faulty.all() | ~faulty)
        typical = (sound * narrowness).sum() / sound.sum()
        price = (K * (1 + d) - 1 + self.model.n_parameters(K, d)) / K * math.log(max(weight, 2)) / 2
        return (faulty & ~self.isolated) * (weight * mixture.weights * np.maximum(narrowness - typical, 0) + price)

    @property
    def penalty(self) -> float:
        """The total of the `penalties`."""
        return float(self.penalties.sum()) if self.has_faults else 0.0

    @lazy
    def quality(self) -> float:
        """The total log-likelihood, less the penalties."""
        return self.bound * self.sample.rows.weight - self.penalty

    @lazy
    def ambiguity(self) -> float:
        """The log-likelihood that is lost if each row counts only in its likeliest component."""
        soft, hard = (self.sample.resident.expectation(self.components, None, hard) for hard in (False, True))
        return float(soft.log_likelihood - hard.log_likelihood)

    def clearly_beats(self, other: Candidate) -> bool:
        """Whether it gains more than the standard error of the rows' differences in log-likelihood."""
        if other.penalty and self.penalty < other.penalty:  # it mends a fault, whose rows would swamp that error
            return self.quality > other.quality
        return self.quality > other.quality + self.sample.resident.gain_error(
            self.components, other.components, MOST_GAIN
        )

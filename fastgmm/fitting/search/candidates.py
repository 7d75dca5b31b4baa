"""Judge the mixtures that a search finds, so that it never buys likelihood with an accident of a few rows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from ...core.lazy import lazy
from ...core.mixture import Mixture
from ...core.stats import Array
from ...models import criteria
from ...models.covariance_models import CovarianceModel, LowRankModel
from ...models.m_step import blur_penalty
from .sample import Sample

FEW = 5
"""The fewest rows from which a variance is believed."""


def fewest_rows(model: CovarianceModel, n_features: int) -> int:
    """Return the rows that a component needs: the more of its covariance is its own, the more it can overfit."""
    if isinstance(model, LowRankModel):
        return max(FEW, 2 * (model.rank_in(n_features) + 1))
    if not model.varies:
        return 1
    return max(FEW, 2 * (n_features + 1)) if model.own_matrices else FEW


@dataclass(eq=False)
class Candidate:
    """A mixture on a sample. Its ``bound`` is the mean log-likelihood of the rows, each blurred by its rounding."""

    mixture: Mixture
    bound: float
    model: CovarianceModel
    ridge: Array
    sample: Sample
    converged: bool = True

    @property
    def fewest(self) -> float:
        """The rows that each component needs; less, if the sample has too few to go round."""
        K, d = self.mixture.means.shape
        return min(fewest_rows(self.model, d), self.sample.rows.weight / K / 2)

    @lazy
    def faulty(self) -> Array:
        """Which components have too few rows, or sit on one tied value."""
        mixture, blurs = self.mixture, blur_penalty(self.mixture.covariance, self.ridge)
        flat = blurs > blurs.min() + 0.4  # each direction that only the ridge keeps open adds a half
        needed = np.where(flat, 2 * (self.fewest + FEW), self.fewest)  # a flat component's rows may be repeats
        too_few = mixture.weights * self.sample.rows.weight < np.maximum(needed - 0.5, 0.5)
        return too_few | self.sample.rounding.collapses(mixture).any(1)

    @lazy
    def outlying(self) -> Array:
        """Which faulty components hold gross outliers: rows much farther from every sound one than chance allows."""
        mixture, weight = self.mixture, self.sample.rows.weight
        far = self.faulty & (mixture.weights * weight > 0.5) & ~self.faulty.all()
        limit = 2 * chdtri(mixture.means.shape[1], 1e-4 / max(weight, 1))
        for k in np.flatnonzero(~self.faulty).tolist() if far.any() else ():
            distances = mixture.covariance.standardise(k, mixture.means[far] - mixture.means[k])
            far[far] = np.square(distances).sum(1) > limit
        return far

    @lazy
    def penalties(self) -> Array:
        """What each faulty component is charged: all that it gains by being narrow, and the BIC of its parameters."""
        faulty, mixture, weight = self.faulty, self.mixture, self.sample.rows.weight
        if not faulty.any():
            return np.zeros(len(faulty))
        K, d = mixture.means.shape
        narrowness = np.broadcast_to(mixture.covariance.log_determinants(d), K)
        typical = mixture.weights @ narrowness if faulty.all() else np.average(narrowness, 0, mixture.weights * ~faulty)
        price = criteria.count_parameters(self.model, K, d) / K * math.log(max(weight, 2)) / 2
        return faulty * (weight * mixture.weights * np.maximum(narrowness - typical, 0) + price * ~self.outlying)

    @lazy
    def merit(self) -> float:
        """The total log-likelihood, less the penalties."""
        return self.bound * self.sample.rows.weight - self.penalties.sum()

    @lazy
    def _scores(self) -> Array:
        sample = self.sample
        return sample.backend.evaluate(sample.rows, self.mixture.components(), "score", sample.e_step.data.dtype)

    def clearly_beats(self, other: Candidate) -> bool:
        """Whether it gains more than the standard error of the rows' differences in log-likelihood."""
        if not (gain := self.merit - other.merit) > 0:
            return False
        if self.penalties.sum() < other.penalties.sum():  # it mends a fault, whose rows would swamp that error
            return True
        weights, differences = self.sample.weights, self._scores.astype(np.float64) - other._scores
        # A row that was fitted very badly, and no longer is, is evidence and not noise.
        differences = differences.clip(None, 5)
        centred = differences - np.average(differences, weights=weights)
        return bool(gain**2 > (weights * centred**2).sum())

"""Judge the mixtures that a search finds, so that it never buys likelihood with an accident of a few rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.mixture import Mixture
from ...core.runtime import lazy
from ...core.stats import Array
from ...models import criteria
from ...models.covariance_models import CovarianceModel, LowRankModel
from ...models.m_step import blur_penalty
from .far_rows import gross_distance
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


def _rows_needed(model: CovarianceModel, n_components: Any, n_features: int, n_rows: Any) -> Any:
    """A higher bar would reward padding a small group with others' rows."""
    return np.minimum(min(fewest_rows(model, n_features), n_features + 1 + FEW), n_rows / n_components / 2)


def has_too_few_rows(mixture: Mixture, model: CovarianceModel, ridge: Array, n_rows: Any, sizes: Any = None) -> Array:
    """Mark the components that rest on too few of ``n_rows``, which for a batch of mixtures is (B, 1).

    A batch with padding gives its numbers of components as ``sizes`` (B, 1).
    """
    K, d = mixture.means.shape[-2:]
    fewest, blurs = (
        _rows_needed(model, K if sizes is None else sizes, d, n_rows),
        blur_penalty(mixture.covariance, ridge),
    )
    is_flat = blurs > blurs.min(-1, keepdims=True) + 0.4  # each direction that only the ridge keeps open adds a half
    needed = np.where(is_flat, 2 * (fewest + FEW), np.maximum(fewest, 1))  # flat rows may be repeats
    return mixture.weights * n_rows + 0.5 < needed


def standard_errors(differences: Array, weights: Array | None, lengths: Array) -> Array:
    """Return the standard error of the total of each of some consecutive runs of ``differences`` in log-likelihood."""
    firsts = lengths.cumsum() - lengths

    def totals(values: Array) -> Array:
        return np.add.reduceat(values if weights is None else weights * values, firsts)

    # A row that was fitted very badly, and no longer is, is evidence and not noise.
    differences = np.minimum(differences, 5, dtype=float)
    means = totals(differences) / (lengths if weights is None else np.add.reduceat(weights, firsts))
    differences -= means.repeat(lengths)
    return np.sqrt(totals(np.square(differences, out=differences)))


def shows_spreads(mixture: Mixture, ridge: Array) -> Array:
    """Whether every variance of a mixture, or of each of a batch, is more the rows' own than the search's ``ridge``."""
    return (mixture.covariance.variances > 2 * ridge[..., None, :]).all((-2, -1))


@dataclass(eq=False)
class Candidate:
    """A mixture on a sample. Its ``bound`` is the mean log-likelihood of the rows, each blurred by its rounding."""

    mixture: Mixture
    bound: float
    model: CovarianceModel
    ridge: Array
    sample: Sample
    converged: bool = True
    own_ridge: Array | None = None  # the automatic ridge for its moments, if that is known and it `shows_spreads`

    @lazy
    def sizes(self) -> Array:
        """The number of rows in each component."""
        return self.mixture.weights * self.sample.n_observations

    @property
    def fewest(self) -> float:
        """The rows that each component needs."""
        K, d = self.mixture.means.shape
        return float(_rows_needed(self.model, K, d, self.sample.n_observations))

    @lazy
    def faulty(self) -> Array:
        """Which components have too few rows, or sit on one tied value."""
        too_few = has_too_few_rows(self.mixture, self.model, self.ridge, self.sample.n_observations)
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
        donors = np.where(self.outlying, (mixture.weights * ~self.faulty).argmax(), np.arange(len(mixture.means)))
        return replace(mixture, covariance=mixture.covariance.take(donors))

    def badly_fitted(self) -> Array:
        """Return which rows are gross outliers from every component."""
        return self.scores < np.median(self.scores) - self._gross / 2

    @lazy
    def penalties(self) -> Array:
        """What a fault costs, unless it is `isolated`: all the gain of being narrow, and the parameters' BIC."""
        faulty, mixture, weight = self.faulty, self.mixture, self.sample.rows.weight
        if not self.has_faults:
            return np.zeros(len(faulty))
        K, d = mixture.means.shape
        narrowness, sound = mixture.covariance.log_determinants(d), mixture.weights * (faulty.all() | ~faulty)
        typical = (sound * narrowness).sum() / sound.sum()
        price = criteria.count_parameters(self.model, K, d) / K * math.log(max(weight, 2)) / 2
        return (faulty & ~self.isolated) * (weight * mixture.weights * np.maximum(narrowness - typical, 0) + price)

    @property
    def penalty(self) -> float:
        """The total of the `penalties`."""
        return float(self.penalties.sum()) if self.has_faults else 0.0

    @lazy
    def merit(self) -> float:
        """The total log-likelihood, less the penalties."""
        return self.bound * self.sample.rows.weight - self.penalty

    @lazy
    def scores(self) -> Array:
        """The log-likelihood of each row."""
        return self.sample.evaluate(self.mixture, "score")

    @lazy
    def ambiguity(self) -> float:
        """The log-likelihood that is lost if each row counts only in its likeliest component."""
        sample, components = self.sample, self.mixture.components()
        soft, hard = (sample.backend.expectation(sample.rows, components, None, hard) for hard in (False, True))
        return float(soft.log_likelihood - hard.log_likelihood)

    def clearly_beats(self, other: Candidate) -> bool:
        """Whether it gains more than the standard error of the rows' differences in log-likelihood."""
        if other.penalty and self.penalty < other.penalty:  # it mends a fault, whose rows would swamp that error
            return self.merit > other.merit
        differences = np.subtract(self.scores, other.scores, dtype=float)
        least = (
            other.merit + standard_errors(differences, self.sample.rows.weights, np.array([len(differences)])).item()
        )
        return self.bound * self.sample.rows.weight > least and self.merit > least  # the first spares judging it

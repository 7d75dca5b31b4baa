"""The variational update for a mixture with Dirichlet and Gauss-Wishart priors (Bishop, 2006, section 10.2).

The conventions are scikit-learn's: ``covariances`` are the posterior scale matrices over the degrees of freedom,
and the lower bound leaves out its constant terms.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, gammaln

from ..core.parameters import Components, Mixture, log_determinants, precision_factors
from ..core.stats import Array, ClusterStats, Summary, diagonal, outer, per_matrix
from .covariance import CovarianceModel
from .ridge import add_ridge
from .update import EMPTY, as_scatter

FILL_SHARE, FILL_RATIO = 0.05, 1e8

FILL_SIZE = 9e18
"""Values this large, such as 1e20 and the limits of int64, may be fill values however many rows have them."""


@dataclass(eq=False)
class Posterior(Mixture):
    """A variational posterior. ``concentration`` is (K,) for a Dirichlet, or (2, K) for stick-breaking Betas."""

    concentration: Array
    mean_precision: Array  # (K,)
    degrees_of_freedom: Array  # (K,), or (1,) for a tied model

    def expected_log_weights(self) -> Array:
        """``E log weight_k``."""
        if self.concentration.ndim == 1:
            return digamma(self.concentration) - digamma(self.concentration.sum())
        broken, left = digamma(self.concentration) - digamma(self.concentration.sum(0))
        return broken + np.concatenate([[0], left[:-1].cumsum()])

    def uncertainty(self) -> Array:
        """``E log N(x; mean_k, precision_k)`` less the density at the posterior means."""
        d, dof = self.means.shape[1], self.degrees_of_freedom
        return (digamma((dof[:, None] - np.arange(d)) / 2).sum(1) + d * np.log(2 / dof) - d / self.mean_precision) / 2

    def components(self) -> Components:
        return Components(self.expected_log_weights() + self.uncertainty(), self.means, self.factors)


@dataclass(frozen=True)
class Prior:
    """The prior. ``covariance`` has a leading axis of 1. Clusters beyond ``reach`` of ``mean`` are not drawn to it."""

    stick_breaking: bool
    concentration: float
    mean_precision: float
    mean: Array
    degrees_of_freedom: float
    covariance: Array
    reach: float = np.inf


@np.errstate(all="ignore")
def typical_rows(partition: ClusterStats) -> tuple[ClusterStats, float]:
    """Return the statistics from which default priors are taken, and the priors' reach.

    These are all the rows, unless some lie so far out, as a fill value does, that they alone would set the scale.
    """
    modest = partition.counts * (np.abs(partition.means).max(1) < FILL_SIZE)
    counts = modest if modest.any() else partition.counts
    distances = np.abs(partition.means - partition.means[counts.argmax()]).max(1) * (partition.counts > 0)
    order = np.argsort(-distances)
    for n_far in range(np.searchsorted(np.cumsum(counts[order]), FILL_SHARE * counts.sum()), 0, -1):
        rest = partition.select(np.sort(order[n_far:])).overall()
        variance = diagonal(rest.scatter).max() / rest.counts[0]
        if distances[order[n_far - 1]] ** 2 > FILL_RATIO * variance > 0:
            return rest, float(distances[order[n_far - 1]] / 2)
    return partition.overall(), np.inf


@dataclass(frozen=True)
class Variational:
    """The conjugate update of each component, with responsibilities as fractional counts."""

    model: CovarianceModel
    ridge: Array
    prior: Prior

    def _pull(self, counts: Array, offsets: Array, like: Array) -> Array:
        """The scatter that comes from the clusters' distances to the prior mean."""
        precision = self.prior.mean_precision
        root = offsets * np.sqrt(precision * counts / (precision + counts))[:, None]
        return outer(root, root, like)

    def _offsets(self, means: Array) -> Array:
        offsets = means - self.prior.mean
        if self.prior.reach == np.inf:
            return offsets
        return offsets * (np.abs(offsets).max(1, keepdims=True) <= self.prior.reach)

    def _sharers(self, counts: Array) -> int:
        """A tied model averages the components' evidence rather than adding it."""
        return len(counts) if self.model.scatter == "pooled" else 1

    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Posterior:
        prior, counts = self.prior, stats.counts + EMPTY
        centres = np.where(stats.counts[:, None] > 0, stats.means, prior.mean)
        offsets, mean_precision = self._offsets(centres), prior.mean_precision + counts
        means = centres - (prior.mean_precision / mean_precision)[:, None] * offsets

        evidence = per_matrix(counts, stats.scatter) / self._sharers(counts)
        scale = prior.covariance + (stats.scatter + self._pull(counts, offsets, stats.scatter)) / self._sharers(counts)
        scale = add_ridge(scale, evidence.ravel(), self.ridge)
        scale = scale.mean(1, keepdims=True) if self.model.storage == "spherical" else scale
        dof = prior.degrees_of_freedom + evidence
        covariances = scale / dof

        if prior.stick_breaking:
            later = np.concatenate([counts[:0:-1].cumsum()[::-1], [0]])
            concentration = np.array([1 + counts, prior.concentration + later])
            broken, left = concentration / concentration.sum(0)
            weights = broken * np.concatenate([[1], left[:-1].cumprod()])
        else:
            weights = concentration = prior.concentration + counts
        factors = precision_factors(covariances)
        return Posterior(
            weights / weights.sum(), means, covariances, factors, concentration, mean_precision, dof.ravel()
        )

    def objective(self, summary: Summary, mixture: Posterior) -> float:
        d, dof, concentration = len(self.ridge), mixture.degrees_of_freedom, mixture.concentration
        logs = log_determinants(mixture.factors, d)
        wishart = dof * (logs + d / 2 * np.log(2 / dof)) + gammaln((dof[:, None] - np.arange(d)) / 2).sum(1)
        if concentration.ndim == 2:
            dirichlet = betaln(*concentration).sum()
        else:
            dirichlet = gammaln(concentration).sum() - gammaln(concentration.sum())
        gauss = d / 2 * np.log(mixture.mean_precision).sum()
        return float(summary.entropy + wishart.sum() * self._sharers(mixture.weights) + dirichlet - gauss)

    def statistics(self, mixture: Posterior, weight: float) -> ClusterStats:
        prior, d = self.prior, len(self.ridge)
        counts = np.maximum(mixture.mean_precision - prior.mean_precision, 0)
        counts = np.where(counts > 1e-4 * prior.mean_precision, counts, 0)  # any less is lost in the prior's rounding
        stretch = prior.mean_precision / np.where(counts > 0, counts, np.inf)
        centres = mixture.means + stretch[:, None] * self._offsets(mixture.means)
        scale = as_scatter(mixture.components().covariances, mixture.degrees_of_freedom, self.model, d)
        ridge = self.ridge if scale.ndim == 2 else np.diag(self.ridge)
        scatter = (scale - prior.covariance) * self._sharers(counts) - self._pull(counts, self._offsets(centres), scale)
        scatter = (scatter - per_matrix(counts, scale) * ridge) * (per_matrix(counts, scale) > 0)
        return ClusterStats.centred(counts, centres, scatter).scaled(weight / (counts.sum() or 1))

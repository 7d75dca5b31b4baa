"""The variational update for a mixture with Dirichlet and Gauss-Wishart priors (Bishop, 2006, section 10.2).

The conventions are scikit-learn's: ``covariances`` are the posterior scale matrices over the degrees of freedom,
and the lower bound leaves out its constant terms.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, gammaln

from ..core.covariance import Covariance, Spherical
from ..core.mixture import Components, Mixture
from ..core.stats import Array, ClusterStats, Summary
from .covariance_models import CovarianceModel
from .m_step import EMPTY, as_scatter
from .ridge import add_ridge

FILL_FRACTION, FILL_RATIO = 0.05, 1e8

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
        broken[1:] += left[:-1].cumsum()
        return broken

    def uncertainty(self) -> Array:
        """``E log N(x; mean_k, precision_k)`` less the density at the posterior means."""
        d, dof = self.means.shape[1], self.degrees_of_freedom
        return (digamma((dof[:, None] - np.arange(d)) / 2).sum(1) + d * np.log(2 / dof) - d / self.mean_precision) / 2

    def components(self) -> Components:
        return Components(self.expected_log_weights() + self.uncertainty(), self.means, self.covariance.implied)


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
    for n_far in range(np.searchsorted(np.cumsum(counts[order]), FILL_FRACTION * counts.sum()), 0, -1):
        rest = partition.select(np.sort(order[n_far:])).overall()
        variance = rest.sums_of_squares.max() / rest.counts[0]
        if distances[order[n_far - 1]] ** 2 > FILL_RATIO * variance > 0:
            return rest, float(distances[order[n_far - 1]] / 2)
    return partition.overall(), np.inf


@dataclass(frozen=True)
class PriorSettings:
    """The kind of prior on the weights, and the fields of `Prior` that the caller has ``given``."""

    stick_breaking: bool
    given: dict[str, Any]

    def complete(self, model: CovarianceModel, partition: ClusterStats) -> Prior:
        """Return the prior, with what was not given taken from the data."""
        (K, d), (typical, reach) = partition.means.shape, typical_rows(partition)
        count = typical.counts[0]
        covariance = typical.scatter / (count - 1 if count > 1 + 1e-6 else count)
        defaults = {
            "concentration": 1 / K,
            "mean_precision": 1.0,
            "mean": typical.means[0],
            "degrees_of_freedom": d,
            "covariance": covariance.mean(keepdims=True) if model.form is Spherical else covariance,
            "reach": np.inf if "mean" in self.given else reach,
        }
        return Prior(self.stick_breaking, **defaults | self.given)


@dataclass(frozen=True)
class Variational:
    """The conjugate update of each component, with responsibilities as fractional counts."""

    model: CovarianceModel
    ridge: Array
    prior: Prior

    def _pull(self, counts: Array, offsets: Array) -> Array:
        """The scatter that comes from the clusters' distances to the prior mean."""
        precision = self.prior.mean_precision
        root = offsets * np.sqrt(precision * counts / (precision + counts))[:, None]
        return self.model.scatter.outer(root, root)

    def _offsets(self, means: Array) -> Array:
        offsets = means - self.prior.mean
        if self.prior.reach == np.inf:
            return offsets
        return offsets * (np.abs(offsets).max(1, keepdims=True) <= self.prior.reach)

    def _n_averaged(self, counts: Array) -> int:
        """A tied model averages the components' evidence rather than adding it."""
        return len(counts) if self.model.scatter.pooled else 1

    def components(self, mixture: Posterior) -> Components:
        return mixture.components()

    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Posterior:
        prior, counts = self.prior, stats.counts + EMPTY
        centres = np.where(stats.counts[:, None] > 0, stats.means, prior.mean)
        offsets, mean_precision = self._offsets(centres), prior.mean_precision + counts
        means = centres - (prior.mean_precision / mean_precision)[:, None] * offsets

        evidence = stats.form.per_matrix(counts) / self._n_averaged(counts)
        scale = prior.covariance + (stats.scatter + self._pull(counts, offsets)) / self._n_averaged(counts)
        scale = add_ridge(scale, stats.form, evidence.ravel(), self.ridge)
        scale = scale.mean(1, keepdims=True) if self.model.form is Spherical else scale
        dof = prior.degrees_of_freedom + evidence
        covariance = self.model.form.factorised(scale / dof)

        if prior.stick_breaking:
            later = np.concatenate([counts[:0:-1].cumsum()[::-1], [0]])
            concentration = np.array([1 + counts, prior.concentration + later])
            broken, left = concentration / concentration.sum(0)
            weights = broken * np.concatenate([[1], left[:-1].cumprod()])
        else:
            weights = concentration = prior.concentration + counts
        return Posterior(weights / weights.sum(), means, covariance, concentration, mean_precision, dof.ravel())

    def lower_bound(self, summary: Summary, mixture: Posterior) -> float:
        d, dof, concentration = len(self.ridge), mixture.degrees_of_freedom, mixture.concentration
        logs = mixture.covariance.log_determinants(d)
        wishart = dof * (logs + d / 2 * np.log(2 / dof)) + gammaln((dof[:, None] - np.arange(d)) / 2).sum(1)
        if concentration.ndim == 2:
            dirichlet = betaln(*concentration).sum()
        else:
            dirichlet = gammaln(concentration).sum() - gammaln(concentration.sum())
        gauss = d / 2 * np.log(mixture.mean_precision).sum()
        return float(summary.entropy + wishart.sum() * self._n_averaged(mixture.weights) + dirichlet - gauss)

    def project(self, mixture: Posterior, weights: Array, means: Array, covariance: Covariance) -> Posterior:
        weight = (mixture.mean_precision - self.prior.mean_precision).sum()
        stats = self.statistics(replace(mixture, means=means, covariance=covariance), weight)
        counts, form = stats.counts * weights / np.maximum(mixture.weights, 1e-300), stats.form
        scatter = stats.scatter * form.per_matrix(counts) / np.maximum(form.per_matrix(stats.counts), 1e-300)
        return self.maximise(
            ClusterStats.centred(counts, stats.means, scatter, form).scaled(weight / counts.sum()), None
        )

    def statistics(self, mixture: Posterior, weight: float) -> ClusterStats:
        prior, form, d = self.prior, self.model.scatter, len(self.ridge)
        counts = np.maximum(mixture.mean_precision - prior.mean_precision, 0)
        counts = np.where(counts > 1e-4 * prior.mean_precision, counts, 0)  # any less is lost in the prior's rounding
        stretch = prior.mean_precision / np.where(counts > 0, counts, np.inf)
        centres = mixture.means + stretch[:, None] * self._offsets(mixture.means)
        scale = as_scatter(mixture.covariance.implied, mixture.degrees_of_freedom, form, d)
        scatter = (scale - prior.covariance) * self._n_averaged(counts) - self._pull(counts, self._offsets(centres))
        evidence = form.per_matrix(counts)
        scatter = form.add_to_diagonal(scatter, -evidence.reshape(-1, 1) * self.ridge) * (evidence > 0)
        return ClusterStats.centred(counts, centres, scatter, form).scaled(weight / (counts.sum() or 1))

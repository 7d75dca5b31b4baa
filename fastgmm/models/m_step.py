"""The M-step: its interface, and the maximum-likelihood one."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ..core.covariance import Covariance, SingularCovariance
from ..core.mixture import Mixture
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats, Summary
from . import constraints
from .covariance_models import CovarianceModel
from .ridge import RELATIVE_FLOOR, add_ridge

EMPTY = 10 * float(np.finfo(np.float64).eps)
"""The count that an empty component is given."""


class MStep(Protocol):
    """An M-step, and the lower bound that it raises."""

    @property
    def model(self) -> CovarianceModel:
        """The constraints on the covariances."""

    @property
    def ridge(self) -> Array:
        """What is added to each column's variance, (d,)."""

    def maximise(self, stats: ClusterStats, previous: Any) -> Any:
        """Return the next mixture, or raise `SingularCovariance`. ``previous`` is None at the start."""

    def lower_bound(self, summary: Summary, mixture: Any) -> float:
        """Return the lower bound, from a pass and the mixture that `maximise` made of it."""

    def statistics(self, mixture: Any, weight: float) -> ClusterStats:
        """Return statistics, of this total weight, that `maximise` would turn into ``mixture``."""


def as_scatter(covariance: Covariance, counts: Array, form: Scatter, n_features: int) -> Array:
    """Return ``counts * covariance`` as a scatter of this ``form``."""
    values = covariance.values if form.matrices else np.broadcast_to(covariance.variances, (len(counts), n_features))
    return form.per_matrix(counts) * values


@dataclass(frozen=True)
class MaximumLikelihood:
    """Weights ``N_k / N``, sample means, and the covariances that ``model`` allows. ``fixed`` ones never change."""

    model: CovarianceModel
    ridge: Array
    fixed: Collection[str] = ()

    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        counts, means, scatter = stats.counts, stats.means, stats.scatter
        total, some_empty = sum(counts.tolist()), stats.any_empty
        weights = np.where(counts > 0, counts / total, EMPTY / max(total, 1)) if some_empty else counts / total
        if previous:
            weights = previous.weights if "weights" in self.fixed else weights
            if "means" in self.fixed:
                means, scatter = previous.means, stats.about(previous.means).squares
            elif some_empty:
                means = np.where(counts[:, None] > 0, means, previous.means)
            if "covariances" in self.fixed:
                return replace(previous, weights=weights, means=means)
        before = previous.covariance if previous else None
        if some_empty and not stats.form.pooled:
            return Mixture(weights, means, self._estimate_some(scatter, counts, before))
        return Mixture(weights, means, self.model.form.factorised(self._estimate(scatter, counts, before)))

    def _estimate_some(self, scatter: Array, counts: Array, before: Covariance | None) -> Covariance:
        """An empty component keeps a covariance that is its own, or takes the pooled one."""
        alive, form = counts > 0, self.model.form
        found = self._estimate(scatter[alive], counts[alive], before.take(alive) if before else None)
        if before and self.model.varies and type(before) is form:
            # Rounded to float32, a kept covariance may no longer have a factor, so its old one is kept too.
            values, factors = before.values.copy(), before.factors.copy()
            values[alive], factors[alive] = found, form(found).factors
            return form(values, factors)
        values = np.repeat(np.average(found, 0, counts[alive])[None], len(counts), axis=0)
        values[alive] = found
        return form.factorised(values)

    def _estimate(self, scatter: Array, counts: Array, before: Covariance | None) -> Array:
        form, floor = self.model.scatter, RELATIVE_FLOOR if self.ridge[0] else 0.0
        counts = form.per_matrix(counts).ravel()
        try:
            return constraints.estimate(self.model, add_ridge(scatter, form, counts, self.ridge), counts, before, floor)
        except np.linalg.LinAlgError:
            raise SingularCovariance from None

    def lower_bound(self, summary: Summary, mixture: Mixture) -> float:
        return summary.log_likelihood / summary.weight

    def statistics(self, mixture: Mixture, weight: float) -> ClusterStats:
        counts, form, covariance = mixture.weights * weight, self.model.scatter, mixture.covariance.implied
        bare = type(covariance)(covariance.scatter.add_to_diagonal(covariance.values, -self.ridge))
        return ClusterStats.centred(counts, mixture.means, as_scatter(bare, counts, form, len(self.ridge)), form)

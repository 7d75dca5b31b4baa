"""Parameters of single components that keep their starting values, while those of the other components are fitted."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..core.mixture import Mixture
from ..core.stats import Array, ClusterStats


@dataclass(frozen=True)
class Held:
    """The components whose weight, mean or covariance is held. A held covariance must share nothing with the others."""

    weights: list[int] = field(default_factory=list)
    means: list[int] = field(default_factory=list)
    covariances: list[int] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.weights or self.means or self.covariances)

    def statistics(self, stats: ClusterStats, previous: Mixture) -> ClusterStats:
        """Return statistics from which the ordinary M-step finds the best values of all that is not held."""
        means = stats.means.copy()
        means[self.means] = previous.means[self.means]
        scatter = stats.about(means).squares
        if held := self.covariances:  # their own rows may have no covariance at all
            scatter[held] = stats.form.per_matrix(stats.counts[held]) * previous.covariance.values[held]
        return replace(stats, anchors=means, firsts=np.zeros_like(means), squares=scatter)

    def _weights(self, found: Array, before: Array) -> Array:
        """The free weights share what the held ones leave, in the proportions ``found``."""
        free, weights = np.delete(np.arange(len(found)), self.weights), before.copy()
        weights[free] = found[free] * (before[free].sum() / (found[free].sum() or 1))
        return weights

    def restore(self, mixture: Mixture, previous: Mixture) -> Mixture:
        """Return the ``mixture`` with the held values of the ``previous`` one, to the bit."""
        means, covariance = mixture.means.copy(), mixture.covariance
        means[self.means] = previous.means[self.means]
        if held := self.covariances:
            values, factors = covariance.values.copy(), covariance.factors.copy()
            values[held], factors[held] = previous.covariance.values[held], previous.covariance.factors[held]
            covariance = type(covariance)(values, factors)
        mixture = replace(mixture, means=means, covariance=covariance)
        return mixture.reweighted(self._weights(mixture.all_weights, previous.all_weights)) if self.weights else mixture

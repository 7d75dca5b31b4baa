"""Maximum a posteriori adaptation (Reynolds, Quatieri and Dunn, 2000).

Each component of the model counts as ``relevance`` rows, and the M-step takes those together with the new rows.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..core.mixture import Mixture
from ..core.stats import ClusterStats
from .covariance_models import CovarianceModel
from .held import Held
from .m_step import MaximumLikelihood, as_scatter


def adapt(
    mixture: Mixture, model: CovarianceModel, stats: ClusterStats, relevance: float, update: Collection[str], held: Held
) -> Mixture:
    """Return the mixture with those of its "weights", "means" and "covariances" adapted that ``update`` names.

    What is ``held`` keeps its value.
    """
    (K, d), adapted, trust = mixture.means.shape, mixture, stats.counts / (stats.counts + relevance)
    if "weights" in update:
        counts = np.append(stats.counts, stats.noise) if mixture.noise else stats.counts
        weights = (counts * counts / (counts.sum() or 1) + relevance * mixture.all_weights) / (counts + relevance)
        adapted = adapted.reweighted(weights / weights.sum())
    if "means" in update:
        adapted = replace(adapted, means=mixture.means + trust[:, None] * (stats.means - mixture.means))
    adapted = held.restore(adapted, mixture) if held else adapted
    if "covariances" in update:
        counts, form = np.full(K, float(relevance)), model.scatter
        prior = ClusterStats.centred(counts, mixture.means, as_scatter(mixture.covariance, counts, form, d), form)
        m_step = MaximumLikelihood(model, np.zeros(d), ("weights", "means"), held=held)
        adapted = m_step.maximise(prior + stats.reduced(form), adapted)
    return adapted

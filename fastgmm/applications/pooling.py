"""Shrink the covariances of all classes towards one, as in regularised discriminant analysis (Friedman, 1989).

A class's own mixture can only pool its own components, which does nothing for the usual single one.
"""

from dataclasses import replace

import numpy as np

from ..core.rows import Rows
from ..core.scatter import DIAG, FULL, Array
from ..core.stats import ClusterStats
from ..estimators.attributes import attributes
from ..estimators.gaussian import GaussianMixture
from ..models.covariance_models import covariance_model
from ..models.m_step import MaximumLikelihood
from ..models.shrinkage import choose_shrinkage
from .base import rows_needed


def _pooled(stats: ClusterStats, variances: Array) -> Array:
    """Return the covariance within the components. If rows are too few even for that, ``variances`` stand in."""
    total = stats.counts.sum()
    lacking = max(0, rows_needed(stats.form, len(variances)) - (total - len(stats.counts)))
    return stats.form.add_to_diagonal(stats.scatter.sum(0, keepdims=True), lacking * variances) / (total + lacking)


def _add_rows(mixture: GaussianMixture, stats: ClusterStats, pooled: Array, pseudo_rows: float, ridge: Array) -> None:
    """Give each component ``pseudo_rows`` with the ``pooled`` covariance, within the constraints of its model."""
    view, counts = attributes(mixture), stats.counts + pseudo_rows
    result = view.result()
    if view.is_low_rank():
        kept = stats.counts.sum() / counts.sum()
        added = (1 - kept) * FULL.add_to_diagonal(pooled, ridge)[0]
        mixture.shared_covariance_ = kept * view.array("shared_covariance_") + added
        mixture.loadings_ = np.sqrt(kept) * view.array("loadings_")
        shrunk = view.mixture()
    else:
        more = ClusterStats.centred(counts, stats.means, stats.scatter + pseudo_rows * pooled, stats.form)
        m_step = MaximumLikelihood(view.model, ridge, fixed=("weights",))
        shrunk = m_step.maximise(more.reduced(view.model.scatter), result.mixture)
    view.write(replace(result, mixture=shrunk, ridge=ridge, shrinkage=pseudo_rows, bound=-np.inf), view.dtype)


def shrink_together(
    mixtures: list[GaussianMixture], parts: list[Rows], shrinkage: float | str, variances: Array
) -> None:
    """Estimate the covariances of the ``mixtures`` again from their ``parts`` of the rows, with ``shrinkage``.

    ``variances`` are those within the classes.
    """
    models = [attributes(mixture).model for mixture in mixtures]
    form = FULL if any(model.scatter.matrices for model in models) else DIAG
    each = [
        mixture.statistics(part.X, part.weights, scatter="full" if form.matrices else "diag")
        for mixture, part in zip(mixtures, parts, strict=True)
    ]
    counts, means, scatter = (
        np.concatenate([getattr(stats, name) for stats in each]) for name in ("counts", "means", "scatter")
    )
    together = ClusterStats.centred(counts, means, scatter, form)
    ridge = np.max([mixture.reg_covar_ for mixture in mixtures], axis=0)  # unequal ones would favour some classes
    if isinstance(shrinkage, str):
        shrinkage = choose_shrinkage(covariance_model(form.name), together, ridge)
    pooled = _pooled(together, variances)
    for mixture, model, stats in zip(mixtures, models, each, strict=True):
        lacking = rows_needed(model.scatter, len(variances)) - stats.counts.sum()
        _add_rows(mixture, stats, pooled, float(max(shrinkage, lacking)), ridge)

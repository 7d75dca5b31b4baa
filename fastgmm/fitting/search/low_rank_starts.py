"""Low-rank mixtures for EM to start from. Their loadings come from the rows of a sample, not from statistics."""

from dataclasses import replace

import numpy as np

from ...core.covariance import Covariance
from ...core.low_rank import LowRank, times
from ...core.mixture import Components, Mixture
from ...core.scatter import POOLED
from ...core.stats import Array, ClusterStats
from ...models.covariance_models import MODELS, LowRankModel
from ...models.m_step import MaximumLikelihood, MStep
from .sample import Sample

SPARE_AXES, POWER_ITERATIONS = 8, 3

PSEUDO_ROWS = 2
"""Rows with the shared covariance that each component starts with, so that none starts collapsed."""


def principal_axes(rows: Array, rank: int) -> tuple[Array, Array]:
    """Return the leading eigenvalues and eigenvectors of ``rows.T @ rows`` (Halko, Martinsson and Tropp, 2011)."""
    d = rows.shape[1]
    basis = np.random.default_rng(0).standard_normal((d, min(d, rank + SPARE_AXES)))
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(rows.T @ (rows @ basis)).Q
    coordinates = rows @ basis
    variances, turns = np.linalg.eigh(coordinates.T @ coordinates)
    return variances[::-1][:rank].clip(0), (basis @ turns[:, ::-1][:, :rank]).T


def white_rows(sample: Sample, which: Array, mean: Array, shared: Covariance) -> tuple[Array, float]:
    """Return some rows, whitened and scaled so that ``rows.T @ rows`` is their covariance; and the variance to add."""
    weights = sample.weights[which]
    total = weights.sum() + PSEUDO_ROWS
    return shared.standardise(0, sample.rows.X[which] - mean) * np.sqrt(weights / total)[:, None], PSEUDO_ROWS / total


def probabilistic_pcas(sample: Sample, labels: Array, means: Array, shared: Covariance, rank: int) -> LowRank:
    """Return the covariances, with this ``shared`` matrix, that fit the rows with each label."""
    K, d = means.shape
    volumes, loadings = np.empty(K), np.empty((K, rank, d))
    for k in range(K):
        white, added = white_rows(sample, np.flatnonzero(labels == k), means[k], shared)
        variances, axes = principal_axes(white, rank)
        noise = max(np.square(white).sum() - variances.sum(), 0) / (d - rank)
        volumes[k] = noise + added
        loadings[k] = np.sqrt(np.maximum(variances - noise, 1e-3 * volumes[k]))[:, None] * axes
    return LowRank(shared, volumes, times(loadings, np.linalg.inv(shared.factors[0])))


def from_labels(sample: Sample, labels: Array, partition: ClusterStats, m_step: MStep) -> Mixture:
    """Return the mixture for a ``partition``, in which the rows of the ``sample`` have these ``labels``."""
    assert isinstance(m_step.model, LowRankModel)
    tied = MaximumLikelihood(MODELS["tied"], m_step.ridge).maximise(partition.reduced(POOLED), None)
    rank = m_step.model.rank_in(sample.rows.n_features)
    return replace(tied, covariance=probabilistic_pcas(sample, labels, tied.means, tied.covariance, rank))


def from_nearest_centres(sample: Sample, partition: ClusterStats, m_step: MStep) -> Mixture:
    """As `from_labels`, where each row goes to its label or nearest mean."""
    spheres = Mixture(np.ones(len(partition.counts)), partition.means, Components.unit(partition.means).covariance)
    return from_labels(sample, sample.assign(spheres), partition, m_step)

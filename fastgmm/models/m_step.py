"""The M-step: its interface, and the maximum-likelihood one."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ..core.covariance import Covariance, SingularCovariance, Spherical, Tied
from ..core.low_rank import LowRank
from ..core.mixture import Components, Mixture
from ..core.runtime import lazy
from ..core.scatter import Scatter
from ..core.small import SmallKernels
from ..core.stats import Array, ClusterStats, Summary
from . import constraints
from .covariance_models import CovarianceModel
from .held import Held
from .ridge import RELATIVE_FLOOR, add_ridge
from .shrinkage import shrunk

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

    def components(self, mixture: Any) -> Components:
        """Return what the E-step evaluates."""

    def maximise(self, stats: ClusterStats, previous: Any) -> Any:
        """Return the next mixture, or raise `SingularCovariance`. ``previous`` is None at the start."""

    def lower_bound(self, summary: Summary, mixture: Any) -> Any:
        """Return the lower bound, from a pass and the mixture that `maximise` made of it."""

    def project(self, mixture: Any, weights: Array, means: Array, covariance: Covariance) -> Any:
        """Return a mixture that `maximise` could make, near one that it made but with these parameters.

        The ``weights`` end with that of any noise.
        """

    def statistics(self, mixture: Any, weight: float) -> ClusterStats:
        """Return statistics, of this total weight, that `maximise` would turn into ``mixture``."""


def as_scatter(covariance: Covariance, counts: Array, form: Scatter, n_features: int) -> Array:
    """Return ``counts * covariance`` as a scatter of this ``form``."""
    values = covariance.values if form.matrices else np.broadcast_to(covariance.variances, (*counts.shape, n_features))
    return form.per_matrix(counts) * values


def as_statistics(mixture: Mixture, weight: float | Array, form: Scatter) -> ClusterStats:
    """Return the statistics of rows, of this total ``weight``, that have just the moments of a ``mixture``."""
    counts = mixture.weights * weight
    scatter = as_scatter(mixture.covariance, counts, form, mixture.means.shape[-1])
    return ClusterStats.centred(counts, mixture.means, scatter, form)


def one_gaussian(mixture: Mixture) -> Covariance:
    """Return the covariance of a whole ``mixture``, in the form of its components', or as one matrix."""
    if isinstance(mixture.covariance, LowRank):
        mixture = replace(mixture, covariance=Tied(mixture.covariance.pooled(mixture.weights)))
    form = type(mixture.covariance)
    values = as_statistics(mixture, 1.0, form.scatter).overall().scatter
    values = values.mean(1, keepdims=True) if form is Spherical else values
    return form(form.scatter.add_to_diagonal(values, 1e-12 * form.scatter.diagonal(values)))


def blur_penalty(covariance: Covariance, ridge: Array) -> Array:
    """Return the mean fall in each component's log-density when noise of the variances ``ridge`` is added."""
    return (covariance.precision_diagonals * ridge[..., None, :]).sum(-1) / 2


def _proportions(counts: Array, total: Any) -> Array:
    return np.where(counts > 0, counts / total, EMPTY / max(total, 1))


@dataclass(frozen=True)
class MaximumLikelihood:
    """Weights ``N_k / N``, sample means, and the covariances that ``model`` allows. ``fixed`` ones never change.

    With ``blurred``, each row stands for a small cloud whose variances are the ridge, as a rounded value stands for its
    interval. The bound is then what EM with a ridge truly raises, and a spike on tied values gains nothing.
    """

    model: CovarianceModel
    ridge: Array
    fixed: Collection[str] = ()
    blurred: bool = False
    partial: bool = False  # whether an M-step with no closed form only improves the fit, as in generalised EM
    held: Held = field(default_factory=Held)  # what never changes in single components
    shrinkage: float = 0.0  # pseudo-rows with the pooled covariance that each component gains
    kernels: SmallKernels | None = None  # factorise small matrices sooner than LAPACK

    @lazy
    def kind(self) -> tuple[str, bool, bool, bool]:
        """What the M-steps of a batch must have in common."""
        return self.model.name, self.blurred, self.partial, bool(self.ridge.item(0))

    @lazy
    def is_plain(self) -> bool:
        """Whether it estimates every parameter, from the rows alone."""
        return not (self.fixed or self.held or self.shrinkage)

    def components(self, mixture: Mixture) -> Components:
        components = mixture.components()
        if self.blurred:
            components.log_weights -= blur_penalty(mixture.covariance, self.ridge)
        return components

    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        if not (previous and (self.held or previous.noise)):
            return self._maximise(stats, previous)
        mixture = previous  # in case the noise has taken every row
        if stats.counts.any():
            mixture = self._maximise(self.held.statistics(stats, previous) if self.held else stats, previous)
        counts = np.append(stats.counts, stats.noise) if previous.noise else stats.counts
        return self._completed(mixture, _proportions(counts, counts.sum()), previous)

    def _completed(self, gaussians: Mixture, weights: Array, previous: Mixture) -> Mixture:
        """Return the ``gaussians`` with these weights of theirs and of any noise, and with all that is held."""
        weights = previous.all_weights if "weights" in self.fixed else weights
        return self.held.restore(replace(gaussians, noise=previous.noise).reweighted(weights), previous)

    def _maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        counts, means, scatter = stats.counts, stats.means, stats.scatter
        # Both add in the same order, so a run gets the same bits alone and in a batch.
        total = sum(counts.tolist()) if counts.ndim == 1 else np.add.accumulate(counts, -1)[:, -1:]
        some_empty = stats.any_empty  # never in a batch
        weights = _proportions(counts, total) if some_empty else counts / total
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
        return Mixture(weights, means, self._factorised(self._estimate(scatter, counts, before)))

    def _factorised(self, values: Array) -> Covariance:
        form = self.model.form
        return (
            form(values, self.kernels.factors(values))
            if self.kernels and form.scatter.matrices
            else form.factorised(values)
        )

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
        counts = self.model.scatter.pool(counts)
        if self.shrinkage:
            scatter, counts = shrunk(scatter, counts, self.model.scatter, self.shrinkage)
        return self._constrain(add_ridge(scatter, self.model.scatter, counts, self.ridge), counts, before)

    def _constrain(self, scatter: Array, counts: Array, before: Covariance | None) -> Array:
        floor = RELATIVE_FLOOR * bool(self.ridge.item(0))
        rounds = constraints.PARTIAL_ROUNDS if self.partial and before else constraints.MAX_ROUNDS
        try:
            return constraints.estimate(
                self.model, scatter, counts, before, floor, rounds, (self.kernels or np.linalg).eigh
            )
        except np.linalg.LinAlgError:
            raise SingularCovariance from None

    def lower_bound(self, summary: Summary, mixture: Mixture) -> Any:
        return summary.log_likelihood / summary.weight

    def project(self, mixture: Mixture, weights: Array, means: Array, covariance: Covariance) -> Mixture:
        projected = self._project(mixture, weights[:-1] if mixture.noise else weights, means, covariance)
        return self._completed(projected, weights, mixture) if self.held or mixture.noise else projected

    def _project(self, mixture: Mixture, weights: Array, means: Array, covariance: Covariance) -> Mixture:
        weights = mixture.weights if "weights" in self.fixed else weights
        if "covariances" in self.fixed:
            return replace(mixture, weights=weights, means=means)
        values, form = covariance.values, self.model.scatter
        if not self.model.is_unconstrained:
            scatter = form.per_matrix(weights) * (values if form.matrices else np.broadcast_to(values, means.shape))
            values = self._constrain(scatter, weights, mixture.covariance)
        return replace(mixture, weights=weights, means=means, covariance=self._factorised(values))

    def statistics(self, mixture: Mixture, weight: float) -> ClusterStats:
        counts, form, covariance = mixture.weights * weight, self.model.scatter, mixture.covariance.implied
        bare = type(covariance)(covariance.scatter.add_to_diagonal(covariance.values, -self.ridge))
        stats = ClusterStats.centred(counts, mixture.means, as_scatter(bare, counts, form, len(self.ridge)), form)
        return replace(stats, noise=mixture.noise.weight * weight) if mixture.noise else stats

"""The variational update for a mixture with Dirichlet and Gauss-Wishart priors (Bishop, 2006, section 10.2).

The conventions are scikit-learn's: ``covariances`` are the posterior scale matrices over the degrees of freedom,
and the lower bound leaves out its constant terms.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import betaln, digamma, gammaln

from ...core.batches import choose
from ...core.covariance import Spherical
from ...core.mixture import Components, Mixture
from ...core.scatter import add_ridge
from ...core.stats import Array, ClusterStats, Summary
from ...fitting.family import EMPTY, Family, Result, Values

POSTERIOR = ("concentration", "mean_precision", "degrees_of_freedom")
"""What a `Posterior` adds to a mixture."""

FILL_FRACTION, FILL_RATIO = 0.05, 1e8
"""Up to this part of the rows are fill values, if their squared distance is this many times the others' variance."""

FILL_SIZE = 9e18
"""Values this large, such as 1e20 and the limits of int64, may be fill values however many rows have them."""


def _before_each(values: Array, accumulate: np.ufunc) -> Array:
    """Return the sum or the product of all the entries before each, along the last axis."""
    first = np.full((*values.shape[:-1], 1), accumulate.identity)
    return np.concatenate([first, accumulate.accumulate(values[..., :-1], -1)], -1)


@dataclass(eq=False)
class Posterior(Mixture):
    """A variational posterior. ``concentration`` is (K,) for a Dirichlet, or (2, K) for stick-breaking Betas."""

    concentration: Array
    mean_precision: Array  # (K,)
    degrees_of_freedom: Array  # (K,), or (1,) for a tied model

    @property
    def parts(self) -> Sequence[Any]:
        own = self.concentration, self.mean_precision, self.degrees_of_freedom
        return self.weights, self.means, *own, *self.covariance.parts

    def rebuilt(self, parts: Sequence[Any]) -> Self:
        return type(self)(parts[0], parts[1], self.covariance.rebuilt(parts[5:]), *parts[2:5])

    @property
    def breaks_sticks(self) -> bool:
        """Whether the weights have a Dirichlet process."""
        return self.concentration.ndim > self.mean_precision.ndim

    def expected_log_weights(self) -> Array:
        """``E log weight_k``."""
        if not self.breaks_sticks:
            return digamma(self.concentration) - digamma(self.concentration.sum(-1, keepdims=True))
        logs = digamma(self.concentration) - digamma(self.concentration.sum(-2, keepdims=True))
        return logs[..., 0, :] + _before_each(logs[..., 1, :], np.add)

    def uncertainty(self) -> Array:
        """``E log N(x; mean_k, precision_k)`` less the density at the posterior means."""
        d, dof = self.means.shape[-1], self.degrees_of_freedom
        logs = digamma((dof[..., None] - np.arange(d)) / 2).sum(-1) + d * np.log(2 / dof)
        return (logs - d / self.mean_precision) / 2

    def components(self, blur: Array | None = None) -> Components:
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
    reach: Any = np.inf  # a float, or for a batch an array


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Variational(Family):
    """The conjugate update of each component, with responsibilities as fractional counts."""

    stick_breaking: bool
    given: dict[str, Any] = field(default_factory=dict)  # the fields of the `Prior` that the user has chosen
    prior: Any = None  # the whole `Prior`, once the data are known

    may_skip = False  # its bound needs the entropy

    @property
    def counts_rows(self) -> str | None:
        return "A Bayesian fit"

    def batch_key(self, n_components: int) -> Hashable:
        numbers = self.prior.concentration, self.prior.mean_precision, self.prior.degrees_of_freedom
        return Variational, self.model, n_components, self.prior.stick_breaking, numbers, bool(self.ridge.item(0))

    @property
    def parts(self) -> Sequence[Any]:
        return self.ridge, self.prior.mean, self.prior.covariance, self.prior.reach

    def rebuilt(self, parts: Sequence[Any]) -> Self:
        return replace(
            self, ridge=parts[0], prior=replace(self.prior, mean=parts[1], covariance=parts[2], reach=parts[3])
        )

    def completed(self, ridge: Array, partition: Callable[[], ClusterStats], previous: Result | None) -> Self:
        if previous and previous.prior:
            return replace(self, ridge=ridge, prior=previous.prior)
        stats = partition().reduced(self.model.scatter)
        (K, d), (typical, reach) = stats.means.shape, typical_rows(stats)
        count = typical.counts[0]
        covariance = typical.scatter / (count - 1 if count > 1 + 1e-6 else count)
        defaults = {
            "concentration": 1 / K,
            "mean_precision": 1.0,
            "mean": typical.means[0],
            "degrees_of_freedom": d,
            "covariance": covariance.mean(keepdims=True) if self.model.form is Spherical else covariance,
            "reach": np.inf if "mean" in self.given else reach,
        }
        return replace(self, ridge=ridge, prior=Prior(self.stick_breaking, **defaults | self.given))

    def result(self, mixture: Mixture) -> Result:
        return Result(mixture, self.ridge, self.prior)

    def _pull(self, counts: Array, offsets: Array) -> Array:
        """The scatter that comes from the clusters' distances to the prior mean."""
        precision = self.prior.mean_precision
        root = offsets * np.sqrt(precision * counts / (precision + counts))[..., None]
        return self.model.scatter.outer(root, root)

    def _offsets(self, means: Array) -> Array:
        offsets, reach = means - self.prior.mean[..., None, :], np.asarray(self.prior.reach)
        return offsets * (np.abs(offsets).max(-1, keepdims=True) <= reach[..., None, None])

    def _n_averaged(self, counts: Array) -> int:
        """A tied model averages the components' evidence rather than adding it."""
        return counts.shape[-1] if self.model.scatter.pooled else 1

    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Posterior:
        prior, counts, form = self.prior, stats.counts + EMPTY, stats.form
        centres = np.where(stats.counts[..., None] > 0, stats.means, prior.mean[..., None, :])
        offsets, mean_precision = self._offsets(centres), prior.mean_precision + counts
        means = centres - (prior.mean_precision / mean_precision)[..., None] * offsets

        evidence = form.pool(counts) / self._n_averaged(counts)
        scale = prior.covariance + (stats.scatter + self._pull(counts, offsets)) / self._n_averaged(counts)
        scale = add_ridge(scale, form, evidence, self.ridge)
        scale = scale.mean(-1, keepdims=True) if self.model.form is Spherical else scale
        dof = prior.degrees_of_freedom + evidence
        covariance = self.algebra.factorised(self.model.form, scale / form.per_matrix(dof))

        if prior.stick_breaking:
            broken, left = 1 + counts, prior.concentration + _before_each(counts[..., ::-1], np.add)[..., ::-1]
            concentration, total = np.stack([broken, left], -2), broken + left
            weights = broken / total * _before_each(left / total, np.multiply)
        else:
            weights = concentration = prior.concentration + counts
        weights = weights / weights.sum(-1, keepdims=True)
        return Posterior(weights, means, covariance, concentration, mean_precision, dof)

    def lower_bound(self, summary: Summary, mixture: Mixture) -> Any:
        assert isinstance(mixture, Posterior)
        d, dof, concentration = mixture.means.shape[-1], mixture.degrees_of_freedom, mixture.concentration
        logs = mixture.covariance.log_determinants(d)
        wishart = dof * (logs + d / 2 * np.log(2 / dof)) + gammaln((dof[..., None] - np.arange(d)) / 2).sum(-1)
        if mixture.breaks_sticks:
            dirichlet = betaln(concentration[..., 0, :], concentration[..., 1, :]).sum(-1)
        else:
            dirichlet = gammaln(concentration).sum(-1) - gammaln(concentration.sum(-1))
        gauss = d / 2 * np.log(mixture.mean_precision).sum(-1)
        return summary.entropy + wishart.sum(-1) * self._n_averaged(mixture.weights) + dirichlet - gauss

    def _evidence(self, mixture: Posterior) -> tuple[Array, Array, Array]:
        """Return the counts, the means and the scatter from which `maximise` would make this posterior."""
        prior, form, d = self.prior, self.model.scatter, mixture.means.shape[-1]
        counts = np.maximum(mixture.mean_precision - prior.mean_precision, 0)
        counts = np.where(counts > 1e-4 * prior.mean_precision, counts, 0)  # any less is lost in the prior's rounding
        stretch = prior.mean_precision / np.where(counts > 0, counts, np.inf)
        centres = mixture.means + stretch[..., None] * self._offsets(mixture.means)
        scale = mixture.covariance.implied.as_scatter(mixture.degrees_of_freedom, form, d)
        scatter = (scale - prior.covariance) * self._n_averaged(counts) - self._pull(counts, self._offsets(centres))
        scatter = form.add_to_diagonal(scatter, -form.pool(counts)[..., None] * self.ridge[..., None, :])
        return counts, centres, scatter * (form.per_matrix(counts) > 0)

    def statistics(self, mixture: Mixture, weight: float) -> ClusterStats:
        assert isinstance(mixture, Posterior)
        counts, centres, scatter = self._evidence(mixture)
        return ClusterStats.centred(counts, centres, scatter, self.model.scatter).scaled(weight / (counts.sum() or 1))

    def moved(self, mixture: Mixture, extra: Array, sizes: Array) -> Mixture:
        """The posterior from rows whose counts, means and covariances have moved, and whose total has not."""
        assert isinstance(mixture, Posterior)
        form, moved = self.model.scatter, self.algebra.displaced(mixture, extra, sizes)
        before, centres, scatter = self._evidence(replace(mixture, means=moved.means, covariance=moved.covariance))
        counts = before * moved.weights / np.maximum(mixture.weights, 1e-300)
        total = (mixture.mean_precision - self.prior.mean_precision).sum(-1, keepdims=True)
        counts *= total / counts.sum(-1, keepdims=True)
        scatter *= form.per_matrix(counts) / np.maximum(form.per_matrix(before), 1e-300)
        return choose(extra.any(-1), self.maximise(ClusterStats.centred(counts, centres, scatter, form), None), mixture)

    def stored(self, mixture: Mixture) -> Values:
        return super().stored(mixture) | {name: getattr(mixture, name) for name in POSTERIOR}

    def restored(self, values: Values) -> Mixture:
        plain = super().restored(values)
        return Posterior(plain.weights, plain.means, plain.covariance, *(values[name] for name in POSTERIOR))

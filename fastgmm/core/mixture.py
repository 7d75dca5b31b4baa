"""Mixture parameters as plain records, in float64. Shapes are given for one mixture; see `core.batches` for more."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from .covariance import Covariance, Diagonal, Spherical
from .scatter import Array, Scatter
from .stats import ClusterStats

T = TypeVar("T")

LOG_2PI = math.log(2 * math.pi)

NOISE = -1
"""The label of the noise component. As an index it picks the last column, which is the noise's."""


@dataclass(frozen=True, eq=False)
class Noise:
    """A constant density beside the Gaussians (Banfield and Raftery, 1993): a ``weight``, spread evenly over a box.

    Rows outside the box get the same density, so they are noise too.
    """

    weight: Any  # a float, or for a batch an array
    bounds: Array  # (2, d): the lowest and the highest corner of the box

    @property
    def parts(self) -> Sequence[Any]:
        return self.weight, self.bounds

    def rebuilt(self, parts: Sequence[Any]) -> Noise:
        return Noise(*parts)

    @property
    def widths(self) -> Array:
        """The sides of the box, (d,)."""
        return self.bounds[1] - self.bounds[0]

    @property
    def log_density(self) -> float:
        """Minus the logarithm of the box's volume."""
        return -float(np.log(self.widths).sum())

    @property
    @np.errstate(divide="ignore")
    def log_weight(self) -> float:
        """The logarithm of the weight."""
        return float(np.log(self.weight))

    def of_columns(self, columns: Array) -> Noise:
        """Return the noise of some columns alone."""
        return Noise(self.weight, self.bounds[:, columns])

    def at(self, fractions: Array | float) -> Array:
        """Return the points that lie these ``fractions`` of the way along each side. Uniform ones give draws."""
        return self.bounds[0] + fractions * self.widths


@dataclass(eq=False)
class Components:
    """What a pass needs: ``log p(x, k) = log_weights[k] + log N(x; means[k], covariance[k])``."""

    log_weights: Array  # (K,), not necessarily normalised
    means: Array  # (K, d)
    covariance: Covariance
    noise: Noise | None = None

    @property
    def parts(self) -> Sequence[Any]:
        return self.log_weights, self.means, *(self.noise.parts if self.noise else ()), *self.covariance.parts

    def rebuilt(self, parts: Sequence[Any]) -> Components:
        if self.noise:
            return Components(parts[0], parts[1], self.covariance.rebuilt(parts[4:]), Noise(*parts[2:4]))
        return Components(parts[0], parts[1], self.covariance.rebuilt(parts[2:]))

    @property
    def n_columns(self) -> int:
        """The responsibilities of a row: one for each Gaussian, and a last one for any noise."""
        return len(self.means) + (self.noise is not None)

    @classmethod
    def unit(cls, centres: Array, units: Array | None = None) -> Components:
        """Return equal spheres, for which ``log p(x, k) = -|x - centres[k]|^2 / 2``; or spheres in ``units`` (d,).

        Backends subtract this very constant before anything else, so that it cannot swamp tiny distances.
        """
        K, d = centres.shape
        spheres = Spherical(factors=np.ones((K, 1))) if units is None else Diagonal(factors=np.tile(1 / units, (K, 1)))
        return cls(np.full(K, d * LOG_2PI / 2), centres, spheres)

    def split(self, observed: Array) -> tuple[Components, Array, Covariance]:
        """Return the components of the columns ``observed``, and the rest of what `Covariance.split` does."""
        others = np.delete(np.arange(self.means.shape[1]), observed)
        marginal, slopes, residual = self.covariance.split(observed, others)
        noise = self.noise and self.noise.of_columns(observed)
        return Components(self.log_weights, self.means[:, observed], marginal, noise), slopes, residual

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return ``make()``, which must follow from these components and the ``key``. `Reusable` ones keep it."""
        return make()


@dataclass(eq=False)
class Reusable(Components):
    """Components whose arrays do not change, so that many calls can share what a backend derives from them."""

    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, components: Components) -> Reusable:
        """Promise that the arrays of some components will not change."""
        return cls(components.log_weights, components.means, components.covariance, components.noise)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        try:
            return self._derived[key]
        except KeyError:
            pass
        return self._derived.setdefault(key, make())

    def __reduce__(self) -> tuple[Any, ...]:
        return Reusable, (self.log_weights, self.means, self.covariance, self.noise)


@dataclass(eq=False)
class Mixture:
    """A model between two passes of EM."""

    weights: Array  # (K,)
    means: Array  # (K, d)
    covariance: Covariance
    noise: Noise | None = field(default=None, kw_only=True)  # its weight is what the others leave

    @property
    def parts(self) -> Sequence[Any]:
        return self.weights, self.means, *(self.noise.parts if self.noise else ()), *self.covariance.parts

    def rebuilt(self, parts: Sequence[Any]) -> Self:
        if self.noise:
            return type(self)(parts[0], parts[1], self.covariance.rebuilt(parts[4:]), noise=Noise(*parts[2:4]))
        return type(self)(parts[0], parts[1], self.covariance.rebuilt(parts[2:]))

    @property
    def all_weights(self) -> Array:
        """The weights of the Gaussians, and then that of any noise."""
        if self.noise is None:
            return self.weights
        return np.concatenate([self.weights, np.asarray(self.noise.weight)[..., None]], -1)

    def reweighted(self, weights: Array) -> Self:
        """Return the mixture with these as `all_weights`."""
        if self.noise is None:
            return replace(self, weights=weights)
        return replace(self, weights=weights[..., :-1], noise=Noise(weights[..., -1][()], self.noise.bounds))

    def moments(self, weight: float | Array, form: Scatter) -> ClusterStats:
        """Return the statistics of rows, of this total ``weight``, that have just the moments of the Gaussians."""
        counts = self.weights * weight
        return ClusterStats.centred(
            counts, self.means, self.covariance.as_scatter(counts, form, self.means.shape[-1]), form
        )

    def take(self, which: Array) -> Mixture:
        """Return the mixture of some components, or of all in another order."""
        return Mixture(self.weights[which], self.means[which], self.covariance.take(which), noise=self.noise)

    @np.errstate(divide="ignore")
    def components(self, blur: Array | None = None) -> Components:
        """Return what the next pass needs. With a ``blur`` (K, d), rows are scored as clouds of those variances."""
        log_weights = (
            np.log(self.weights) if blur is None else np.log(self.weights) - self.covariance.blur_penalty(blur)
        )
        return Components(log_weights, self.means, self.covariance.implied, self.noise)

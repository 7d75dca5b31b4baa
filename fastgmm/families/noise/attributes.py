"""The parameter ``noise``, and the attributes of the uniform component: ``noise_weight_`` and ``noise_bounds_``."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.mixture import Components, Mixture, Noise
from ...core.scatter import Array
from ...fitting.family import Result
from ...models.ridge import FALLBACK
from ..gaussian.attributes import Attributes, log_of_weights, read_fixed, read_weights
from ..gaussian.family import Gaussian
from .family import NoisyGaussian


class NoiseAttributes(Attributes):
    """Adds the noise component to a view.

    The parameter says whether the next fit will have noise, and the attributes say whether the fitted model has. The
    two differ after ``set_params``.
    """

    @property
    def own(self) -> tuple[str, ...]:
        return *super().own, "noise_weight_", "noise_bounds_"

    def _parameter(self) -> bool | float:
        """Return the parameter ``noise``: whether there is any, or its density if that was given."""
        return bool(noise) if isinstance(noise := self.estimator.noise, bool | np.bool_) else float(noise)

    def likelihood(self, **fields: Any) -> Gaussian:
        if density := self._parameter():
            ridge = FALLBACK if isinstance(reg_covar := self.estimator.reg_covar, str) else reg_covar
            # A constant column means nothing to a density that was given, and a sphere is not narrow along it.
            flat_variance = ridge if density is True and not self.model.is_spherical else 0.0
            return NoisyGaussian(model=self.model, density=density, flat_variance=flat_variance, **fields)
        return super().likelihood(**fields)

    def starting_weights(self) -> Array:
        """With noise they add up to less than 1, and the noise starts with the rest."""
        if not self.estimator.noise:
            return super().starting_weights()
        weights = read_weights(self.estimator.weights_init, self.estimator.n_components, normalised=False)
        if not weights.sum() < 1 - 1e-12:
            raise ValueError(f"With noise, the weights must leave it a share, but they add up to {weights.sum():.5f}.")
        return weights

    def for_columns(self, mixture: Mixture) -> tuple[dict[str, Any], Mixture]:
        """A density that the user gave is replaced by the density on the remaining columns."""
        params, mixture = super().for_columns(mixture)
        if mixture.noise:
            params["noise"] = self._parameter() is True or float(np.exp(mixture.noise.log_density))
        return params, mixture

    def noise(self) -> Noise | None:
        if not hasattr(self.estimator, "noise_weight_"):
            return None
        noise = Noise(float(self.array("noise_weight_", ())), self.array("noise_bounds_"))
        if noise.weight < 0:
            raise ValueError("noise_weight_ must not be negative.")
        if noise.bounds.shape != (2, self.means().shape[1]) or not noise.widths.min() > 0:
            raise ValueError("noise_bounds_ must have shape (2, n_features), with each lower end below its upper end.")
        return noise

    def densities(self) -> Components:
        gaussians, noise = super().densities(), self.noise()
        return replace(gaussians, noise=Noise(1.0, noise.bounds)) if noise else gaussians

    def log_weights(self) -> Array:
        noise = self.noise()
        return log_of_weights(np.append(self.estimator.weights_, noise.weight)) if noise else super().log_weights()

    def n_parameters(self) -> int:
        if not hasattr(self.estimator, "noise_weight_"):
            return super().n_parameters()
        K, d = np.shape(self.estimator.means_)
        held = read_fixed(self.estimator.fixed, K)
        return NoisyGaussian(model=self.model, held=held, density=self._parameter() or True).n_free_parameters(K, d)

    def values(self, result: Result, dtype: np.dtype) -> dict[str, Any]:
        values = super().values(result, dtype)
        if noise := result.mixture.noise:
            values |= {"noise_weight_": float(noise.weight), "noise_bounds_": noise.bounds.copy()}
        return values

"""Distances, densities and responsibilities of a block of rows.

All arithmetic is float64, which PyTorch's settings for TF32 and autocast leave alone.
"""

import numpy as np
import torch
from torch import Tensor

from ...core.backend import FLOOR
from ...core.mixture import LOG_2PI, Components
from .memory import upload

MAGNIFICATION = 1e4
"""By how much cancellation may magnify a rounding error."""


def common_centre(means: np.ndarray) -> np.ndarray:
    """Return a point among the means that a few far ones do not move."""
    return np.median(means, axis=0)


class Distances:
    """Squared Mahalanobis distances from rows (n, d) to each component, (n, K).

    Where components have no matrices of their own, ``|z - m|^2`` is expanded to ``|z|^2 - 2 z m + |m|^2`` about a
    common centre, which makes it a matrix product. Any pair for which that cancels too much is then measured directly.
    """

    def __init__(self, components: Components, device: torch.device) -> None:
        (K, d), form = components.means.shape, components.covariance.scatter
        self._own_matrices, self._tied = form.matrices and not form.pooled, form.pooled
        self._means, self._factors = upload(components.means, device), upload(components.covariance.factors, device)
        self.width = K * d if self._own_matrices else K  # the numbers that a row takes
        if not self._own_matrices:
            self.centre = upload(common_centre(components.means), device)
            offsets = self._means - self.centre
            offsets = offsets @ self._factors[0] if self._tied else offsets
            self._precisions = torch.ones_like(offsets) if self._tied else self._factors.square().expand(K, d)
            self._slopes = -2 * offsets * self._precisions
            self._at_centre = (offsets.square() * self._precisions).sum(1)

    def _expanded(self, X: Tensor) -> Tensor:
        z = (X - self.centre) @ self._factors[0] if self._tied else X - self.centre
        return torch.addmm(self._at_centre, z, self._slopes.T).addmm_(z.square(), self._precisions.T)

    def __call__(self, X: Tensor) -> Tensor:
        if self._own_matrices:
            return ((X - self._means[:, None]) @ self._factors).square_().sum(2).T
        distances = self._expanded(X)
        is_sound = (distances >= self._at_centre / MAGNIFICATION) & (distances < torch.inf)
        for pairs in (~is_sound).nonzero().split(len(X) or 1):
            rows, components = pairs.T
            deviations = X[rows] - self._means[components]
            white = deviations @ self._factors[0] if self._tied else deviations * self._factors[components]
            distances[rows, components] = white.square().sum(1)
        return distances


class Densities:
    """``log p(x, k)`` of rows, with a last column for any noise. A row that holds infinity or NaN gets NaN."""

    def __init__(self, components: Components, device: torch.device) -> None:
        d, noise = components.means.shape[1], components.noise
        self._distances = Distances(components, device)
        self._peaks = upload(
            components.log_weights - d * LOG_2PI / 2 + components.covariance.log_determinants(d), device
        )
        self._noise = None if noise is None else noise.log_weight + noise.log_density
        self.width = self._distances.width

    def __call__(self, X: Tensor) -> Tensor:
        distances = self._distances(X).nan_to_num_(torch.inf, torch.inf)  # a finite row gives NaN only by overflow
        joint = torch.add(self._peaks, distances, alpha=-0.5)
        if self._noise is not None:
            joint = torch.cat([joint, joint.new_full((len(X), 1), self._noise)], 1)
        return joint.add_((0 * X).sum(1, keepdim=True))


def posterior(joint: Tensor, floor: float = FLOOR) -> tuple[Tensor, Tensor]:
    """Bayes' rule: the responsibilities, and ``log p(x)``. Log-odds below the ``floor`` count as minus infinity."""
    top = joint.amax(1, keepdim=True)
    log_odds = joint - top
    odds = log_odds.clamp(min=floor).exp_().masked_fill_(log_odds <= floor, 0)
    total = odds.sum(1, keepdim=True)
    return odds.div_(total), torch.where(top.isinf(), top, top + total.log())[:, 0]

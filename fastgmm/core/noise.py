"""The noise component: a constant density beside the Gaussians (Banfield and Raftery, 1993)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .scatter import Array

NOISE = -1
"""The label of the noise component. As an index it picks the last column, which is the noise's."""


@dataclass(frozen=True, eq=False)
class Noise:
    """A ``weight``, spread evenly over a box. Rows outside the box get the same density, so they are noise too."""

    weight: float
    bounds: Array  # (2, d): the lowest and the highest corner of the box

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

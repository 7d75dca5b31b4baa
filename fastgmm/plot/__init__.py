"""Pictures of fitted models. Each function takes and returns matplotlib ``Axes``; without any it makes a figure."""

from .curves import convergence, criterion
from .grid import pairs
from .histogram import density
from .scatter import ellipses, uncertainty

__all__ = ["convergence", "criterion", "density", "ellipses", "pairs", "uncertainty"]

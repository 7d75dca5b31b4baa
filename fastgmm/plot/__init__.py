"""Pictures of fitted models. Each function takes and returns matplotlib ``Axes``; without any it makes a figure.

Examples
--------
>>> fastgmm.plot.ellipses(model, X).figure.savefig("ellipses.png")
"""

from .curves import convergence, criterion
from .histogram import density
from .scatter import ellipses, pairs, uncertainty

__all__ = ["convergence", "criterion", "density", "ellipses", "pairs", "uncertainty"]

"""The Numba backend: it chooses kernels for each pass, runs them, and checks their result against rounding.

`fastgmm.core.backend.Backend` says what each function promises.
"""

from .assignments import labelled, weighted
from .estep import expectation
from .evaluation import evaluate
from .kmeans import lloyd, seeding

__all__ = ["evaluate", "expectation", "labelled", "lloyd", "seeding", "weighted"]

"""The Numba backend: it chooses kernels for each pass, runs them, and checks their result against rounding.

`fastgmm.core.backend.Backend` says what each function promises.
"""

from . import small
from .assignments import labelled, weighted
from .costs import em as row_cost
from .equal_rows import distinct
from .estep import expectation
from .evaluation import evaluate
from .groups import grouped
from .kmeans import lloyd
from .overlaps import pair_entropies
from .screening import Screen as screen
from .seeds import seeding
from .skipping import shortlist

__all__ = [
    "distinct",
    "evaluate",
    "expectation",
    "grouped",
    "labelled",
    "lloyd",
    "pair_entropies",
    "row_cost",
    "screen",
    "seeding",
    "shortlist",
    "small",
    "weighted",
]

"""The interface between the data and everything else. It has two implementations: Numba kernels, and plain NumPy."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal, NamedTuple, Protocol, cast

import numpy as np

from .mixture import Components
from .rows import Rows
from .runtime import load
from .scatter import Scatter
from .small import SmallKernels
from .stats import Array, ClusterStats, Summary

Output = Literal["joint", "proba", "score", "label", "best", "top"]
"""``log p(x, k)`` (n, K); responsibilities (n, K); ``log p(x)`` (n,); the likeliest component (n,); that beside
``log p(x)`` (n, 2); and the likeliest few, in order, stacked on their responsibilities (n, 2, n_top).
Any noise is a last column, and the component -1."""

FLOOR = -640.0
"""In a fit, log-odds below this count as minus infinity, so that products with them are never denormal."""

MANY_CLASSES = 256
"""Beyond this many classes, the threads of `Backend.labelled` hold the statistics of only a few at a time."""

BACKENDS = {"numba": "fastgmm.backends.numba", "numpy": "fastgmm.backends.numpy"}


class Screen(Protocol):
    """Exact E-steps on the same rows, which may remember their last pass, to skip what is below rounding."""

    def pays(self, rows: Rows, components: Components, n_passes: int) -> bool:
        """Whether that would save time in a run that has made ``n_passes``."""

    def expectation(self, rows: Rows, components: Components, scatter: Scatter, ridge: Array | float) -> Summary:
        """The E-step. Earlier calls change its time, but not its result."""


class ShortPass(NamedTuple):
    """An inexact E-step, and roughly how many times faster it is.

    Each row may consider only a shortlist of components. If ``run`` is told so, it may also round float64 to float32.
    """

    run: Callable[[Components, bool], Summary]
    speed_up: float


class Backend(Protocol):
    """Each function reads ``rows`` a block at a time, and raises ValueError on values that it cannot use."""

    small: SmallKernels | None  # the reference has none

    def labelled(self, rows: Rows, classes: range, scatter: Scatter, near: Array | None = None) -> ClusterStats:
        """Statistics of the rows whose integer labels are in ``classes``. ``near`` is a guess at their means."""

    def weighted(self, rows: Rows, resp: Array, scatter: Scatter) -> ClusterStats:
        """Statistics under the responsibilities ``resp`` (n, K)."""

    def expectation(
        self, rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
    ) -> Summary:
        """The E-step and the statistics for the M-step, in one pass.

        A row with a label of 0 or more belongs to that component, and with ``hard`` any other belongs to its
        likeliest. Variances need not be resolved far below ``ridge``. If the rows have ``errors``, the statistics are
        the expected ones of their true values.
        """

    def shortlist(
        self, rows: Rows, components: Components, scatter: Scatter, ridge: Array | float, rounded: bool = False
    ) -> tuple[Summary, ShortPass | None]:
        """The `expectation`, and if it would save time, a pass that skips what is unlikely under these components.

        That pass is for models near this one. Its log-likelihood is a lower bound, and its entropy may be NaN.
        If ``rounded``, float32 is accurate enough for the E-step that is made now.
        """

    def screen(self, start: Components) -> Screen | None:
        """A `Screen` for the passes of one run from this ``start``, which are all over the same rows."""

    def grouped(self, rows: Rows, sizes: Array, components: Components, scatter: Scatter) -> list[ClusterStats]:
        """The statistics of `expectation` for each of consecutive groups of rows, which have these ``sizes``."""

    def evaluate(self, rows: Rows, components: Components, output: Output, dtype: np.dtype, n_top: int = 0) -> Array:
        """One `Output` for each row, in ``dtype`` unless it is a label."""

    def pair_entropies(self, resp: Array, weights: Array, least: float, lower: Array) -> None:
        """Add the entropy with which rows are divided between each pair of components to the triangle ``lower`` (K, K).

        A row counts, by its weight, for the pairs whose responsibilities ``resp`` (n, K) both exceed ``least``.
        """

    def row_cost(self, d: int, K: int, matrices: bool) -> float:
        """The rough nanoseconds that `expectation` takes for one row, with or without a matrix for each component."""

    def distinct(self, rows: Rows) -> tuple[Array, Array, Array]:
        """Find the sets of rows whose `Rows.bits` are equal, and number them in order of first appearance.

        Return the first row of each set (m,), the set of each row (n,), and the total weight of each set (m,).
        """

    def seeding(
        self, rows: Rows, n_centres: int, n_rounds: int, closest: Array, group: int
    ) -> Callable[[Array], Array]:
        """Prepare rounds of k-means++. Each takes centres, and lowers the squared distances ``closest`` by the first.

        It returns, for each centre and each ``group`` of rows, the weighted sum of ``closest`` were that centre added.
        ``group`` is 1 or ``GRAIN``. The next round may overwrite the result.
        """

    def lloyd(self, rows: Rows, centres: Array, dtype: np.dtype) -> Iterator[tuple[Array, Array, float]]:
        """Rounds of k-means. Each writes the nearest centres to ``rows.labels``, and moves the centres to the means.

        It yields the counts, the new centres, and the sum of their squared moves.
        """


@cache
def get_backend(name: str) -> Backend:
    """Import a backend on first use, so that Numba loads only if it is wanted."""
    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}; got {name!r}.")
    return cast(Backend, load(BACKENDS[name]))

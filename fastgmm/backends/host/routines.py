"""The passes that a backend supplies. All else that it does is built from these."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from ...core.backend import Output
from ...core.mixture import Components
from ...core.rows import Rows
from ...core.scatter import Scatter
from ...core.stats import Array, ClusterStats, Summary


class Routines(Protocol):
    """Each reads ``rows`` a block at a time. The first five do as their namesakes in `core.backend.LoadedRows`."""

    def expectation(
        self, rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
    ) -> Summary: ...

    def labelled(self, rows: Rows, classes: range, scatter: Scatter, near: Array | None = None) -> ClusterStats: ...

    def weighted(self, rows: Rows, resp: Array, scatter: Scatter) -> ClusterStats: ...

    def grouped(self, rows: Rows, sizes: Array, components: Components, scatter: Scatter) -> list[ClusterStats]: ...

    def evaluate(
        self, rows: Rows, components: Components, output: Output, dtype: np.dtype, n_top: int = 0
    ) -> Array: ...

    def seeding(self, rows: Rows, n_centres: int, closest: Array, group: int) -> Callable[[Array], Array]:
        """Prepare rounds of k-means++. Each takes centres, and lowers the squared distances ``closest`` by the first.

        It returns, for each centre and each ``group`` of rows, the weighted sum of ``closest`` were that centre added.
        ``group`` is 1 or one of `kmeans.GROUPS`. The next round may overwrite the result.
        """

    def lloyd(self, rows: Rows, centres: Array, dtype: np.dtype) -> Iterator[tuple[Array, Array, float]]:
        """Rounds of k-means. Each writes the nearest centres to ``rows.labels``, and moves the centres to the means.

        It yields the counts, the new centres, and the sum of their squared moves.
        """


class HostRoutines(Routines, Protocol):
    """Those of a backend that reads the host's memory, and merges equal rows."""

    def distinct(self, rows: Rows) -> tuple[Array, Array, Array]:
        """Find the sets of rows whose `Rows.bits` are equal, and number them in order of first appearance.

        Return the first row of each set (m,), the set of each row (n,), and the total weight of each set (m,).
        """

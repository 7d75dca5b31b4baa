"""What a backend may offer for many small problems, where calls into NumPy cost more than their arithmetic.

Each function does for a whole batch, in one call, what plain code elsewhere does for one problem. That code serves
all other data, and is the reference for the tests. In a batch of mixtures with different numbers of components, the
``sizes``, the shorter ones are padded as `core.batches` describes. Setting a size to 0 makes later calls pass over it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from .mixture import Mixture
from .rows import Rows
from .stats import Array, ClusterStats, Summary

MOST_COLUMNS = 16
"""Wider matrices are better left to LAPACK."""

MOST_WORK = 2**17
"""Rows times columns times components. A longer pass hides the cost of calling it, and has faster routes."""


MOST_LANES = 8
"""Numbers in the widest register. The kernels copy an accelerator's vectors, unless those are padded to a multiple."""


def suits(rows: Rows, n_components: int) -> bool:
    """Whether these are few enough for `SmallKernels`, and plain: complete, with nothing but weights beside them."""
    return rows.is_plain and rows.X.size * n_components <= MOST_WORK


class Passes(Protocol):
    """The E-steps of a batch, each on rows of its own."""

    def __call__(self, mixture: Mixture) -> tuple[Summary, list[int]]:
        """Return the summaries as one, and the positions of those that rounding or overflow may have spoilt.

        The next call overwrites their arrays.
        """


class Accelerating(Protocol):
    """The methods of `fitting.acceleration.Accelerator`, for a batch. The next call may overwrite what one returns."""

    def learn(self, before: Mixture, after: Mixture, accepted: list[bool], n_learnt: int) -> Array:
        """Take in an EM step after ``n_learnt`` others, or the very first if that is -1. Return its gains."""

    def propose(self, mixture: Mixture) -> tuple[Array, Mixture]:
        """Return 1 for each mixture that moves, and where they all then stand."""


class KMeansRequests(NamedTuple):
    """Requests for k-means partitions of ``rows``, each measured as ``(x - origin) @ transform``."""

    rows: Sequence[Rows]  # (B,)
    origins: Array  # (B, d)
    transforms: Array  # (B, d, d)
    tolerances: Array  # (B,): Lloyd's rounds stop once the squared moves add up to no more than this


class SmallKernels(Protocol):
    """Compiled twins of the steps of a small fit."""

    def factors(self, values: Array) -> Array:
        """Return the precision factors of covariances (..., d, d), or raise `SingularCovariance`."""

    def eigh(self, values: Array) -> tuple[Array, Array]:
        """As ``numpy.linalg.eigh``."""

    def passes(
        self,
        rows: Sequence[Rows],
        sizes: Array,
        like: Mixture,
        ridges: Array,
        hard: bool = False,
        blurred: bool = False,
        scores: Array | None = None,
    ) -> Passes:
        """Prepare `Backend.expectation` for mixtures such as ``like``, on rows perhaps ``blurred`` by the ridges.

        Each pass writes the log-likelihood of every row of every problem to any ``scores``.
        """

    def accelerating(self, accelerator: Any, sizes: Array, like: Mixture, **rules: float) -> Accelerating:
        """Prepare to work, in place, on the arrays of an ``accelerator`` of mixtures such as ``like``."""

    def partitions(self, starts: KMeansRequests, draws: Array, n_clusters: int, n_rounds: int) -> ClusterStats:
        """As `fitting.search.starts.View.partition`, but return the full statistics of each partition.

        The ``draws`` are the uniform numbers that k-means++ takes, (B, 1 + (K - 1) * trials).
        """

    def regrouped(self, pieces: ClusterStats, owners: Array, n_best: int) -> tuple[ClusterStats, Array]:
        """As `fitting.search.pairs.regrouped`, for the partitions of many ``owners``. Also return whose each way is."""

"""The variables that kernels in several modules share. A module defines those that only its own kernels use.

A *block* is the rows of one thread's task, a *tile* the few hundred of them that are in cache at once, and a *strip*
the few vectors of rows that a kernel holds in registers. A *pair* is a row and a component.
"""

import math
from typing import NamedTuple

import numpy as np

from ..simd.target import REGISTERS
from .declaration import Variable, define

OVERREAD = 64
"""Kernels whose lanes are columns read up to this many numbers past a row's end, and discard those lanes."""

GROUP = 3
"""Components that `density.diagonal` measures at once."""

BUNDLE = 64 if REGISTERS == 32 else 48
"""Neighbouring rows that share a bound on a distance. They are whole strips, in either precision."""


STACK = 6 if REGISTERS == 32 else 3
"""Components that `moments.all_firsts` takes at once."""


def round_up(number: int, multiple: int) -> int:
    """Return the first multiple that is not below ``number``."""
    return -(-number // multiple) * multiple


class Totals(NamedTuple):
    """The shape of a program's totals. Second moments are ``n_matrices`` arrays of ``height x width`` numbers.

    Each component has ``copies`` consecutive sets of totals, which add up to its own. Only the diagonals of the second
    moments are reported, unless ``whole``.
    """

    width: int = 0
    height: int = 0
    n_matrices: int = 0
    copies: int = 1
    whole: bool = False


class Sizes(NamedTuple):
    """What the sizes of a program's variables depend on: ``K`` components, and tiles of ``tile x d`` numbers."""

    dtype: np.dtype
    d: int
    K: int
    tile: int
    totals: Totals = Totals()
    per_row: int = 0  # if not 0, a tile lists at most this many pairs for each of its rows, and not K
    noise: bool = False  # whether a noise component follows the Gaussians in `joint`
    n_axes: int = 0  # of each low-rank component, if the moments along those are taken

    @property
    def pitch(self) -> int:
        """The length of an array with a number for each row: room to overread, and an odd number of cache lines."""
        return self.tile + 64 + 64 // self.dtype.itemsize

    @property
    def padded_K(self) -> int:
        """The components, with room for the kernels that take several at once."""
        return round_up(self.K + self.noise, math.lcm(GROUP, STACK))

    @property
    def anchors(self) -> tuple[int, int]:
        """The shape of the anchors, which is empty if no moments are taken."""
        return self.K if self.totals.width else 0, self.d


PER_ROW = Variable("scratch", "real", lambda n: (n.pitch,))

# The block: n rows of d numbers at source[t * row_step + j * column_step]. With an index, row t is row index[t] of the
# source. The runner sets these for every program.
BLOCK = {
    "n": Variable("number", "int64"),
    "offset": Variable("number", "int64"),  # of its first row, among all the rows of the pass
    "source": Variable("cursor", "real"),
    "row_step": Variable("number", "int64"),
    "column_step": Variable("number", "int64"),
    "index": Variable("borrowed", "int64"),
    "weights": Variable("cursor", "float64"),
    "weight_step": Variable("number", "int64"),  # 0 if all rows have the same weight
    "labels": Variable("borrowed", "int64"),
    "errors": Variable("borrowed", "float64"),  # (n, error_side, d)
    "error_side": Variable("number", "int64"),  # d for covariance matrices, and 1 for variances
}

# The result of every program, in this order. Only the lower triangles of the second moments are meaningful.
TOTALS = {
    "tally": Variable("totals", "float64", lambda n: (3,)),  # the log-likelihood, the entropy and the noise's count
    "counts": Variable("totals", "float64", lambda n: (n.padded_K * n.totals.copies,)),
    "firsts": Variable("totals", "float64", lambda n: (n.padded_K * n.totals.copies, n.totals.width)),
    "squares": Variable("totals", "float64", lambda n: (n.totals.n_matrices, n.totals.height, n.totals.width)),
}

define(
    **BLOCK,
    **TOTALS,
    output=Variable("borrowed", "real"),  # the answers for the block's rows
    d=Variable("number", "int64", lambda n: n.d),
    K=Variable("number", "int64", lambda n: n.K),
    n_joint=Variable("number", "int64", lambda n: n.K + n.noise),  # the components, with any noise
    pitch=Variable("number", "int64", lambda n: n.pitch),
    width=Variable("number", "int64", lambda n: n.totals.width),
    # The distance between two components' squares: 0 if they are pooled.
    square_step=Variable("number", "int64", lambda n: n.totals.height * n.totals.width * (n.totals.n_matrices > 1)),
    # The model. Moments are taken about the anchors: points near the means. `tile_anchors` are rounded copies.
    means=Variable("model", "real", lambda n: (n.K, n.d)),
    biases=Variable("model", "real", lambda n: (n.K,)),  # log p(x, k) at the mean
    ceiling=Variable("model", "real", lambda n: (1,)),  # the highest of those
    anchors=Variable("model", "float64", lambda n: n.anchors),
    tile_anchors=Variable("model", "real", lambda n: n.anchors),
    # For each component and column, what to add to the bias if the column is missing: it cancels that column's share of
    # the normalising constant, and is log(2 pi) / 2 + log(its conditional deviation).
    missing_terms=Variable("borrowed", "real"),
    factors=Variable("cursor", "real"),  # of the precisions
    factor_step=Variable("number", "int64"),  # the distance between two components' factors: 0 if they are tied
    # The tile: `size` contiguous rows from row `start` of the block. The first `active` in `picked` are worked on.
    start=Variable("number", "int64"),
    size=Variable("number", "int64"),
    active=Variable("number", "int64"),
    picked=Variable("scratch", "int64", lambda n: (n.pitch,)),
    rows=Variable("cursor", "real"),
    ahead=Variable("cursor", "real"),  # the next tile's rows, to prefetch
    # The picked rows, transposed: (active / strip, d, strip).
    strips=Variable("scratch", "real", lambda n: (n.tile * n.d + 64 * 16,)),
    one_strip=Variable("scratch", "real", lambda n: (n.d + 16, 64)),  # for kernels that pack as they go
    # log p(x, k); then responsibilities, once each row is multiplied by its `scale`.
    joint=Variable("scratch", "real", lambda n: (n.padded_K, n.pitch)),
    scale=PER_ROW,
    row_weights=PER_ROW,
    outlyingness=PER_ROW,  # 1 + (ceiling - the highest log p(x, k)) / d: large for a row far from every component
    best=PER_ROW,  # the index of the likeliest component
    score=PER_ROW,  # the highest log p(x, k), or log p(x) after `posterior.softmax`
    second=PER_ROW,  # the second highest log p(x, k)
    # A kernel that is `listed` works only on the components in the places from `first_listed` up to `n_listed`.
    listed_components=Variable("scratch", "int32", lambda n: (2 * n.K + OVERREAD,)),  # each may be listed twice
    first_listed=Variable("number", "int64"),
    n_listed=Variable("number", "int64"),
    log_cutoffs=Variable("model", "real", lambda n: (n.K,)),  # log-odds against a row's best that are negligible
    cutoffs=Variable("model", "real", lambda n: (n.K,)),  # the odds or responsibilities below which a pair is dropped
    # The live rows of each component: those whose responsibility is not negligible. List k ends at ends[k].
    live=Variable("scratch", "int32", lambda n: (n.tile * (n.per_row or n.K) + OVERREAD,)),
    ends=Variable("scratch", "int64", lambda n: (n.K + 1,)),
    resp=Variable(
        "cursor", "real"
    ),  # row t's weighted responsibility is resp[k * resp_step + t], or resp[its place in live]
    resp_step=Variable("number", "int64"),
    columns=Variable("scratch", "int64", lambda n: (n.d + 16,)),  # a list of columns
)

"""The rough nanoseconds that one row takes. They set the size of the blocks, and choose between routes."""

import math

import numpy as np

from ...core.rows import Rows


def em(d: int, K: int, matrices: bool) -> float:
    """A row's densities and moments."""
    return 2 + d / 3 + K * (1 + (d * d / 25 if matrices else d / 12))


def shortlisted(d: int, pairs: float, matrices: bool) -> float:
    """The same for a row with a shortlist of ``pairs`` components."""
    return 8 + d / 3 + pairs * (4 + (d * d / 20 + d / 3 if matrices else d / 6))


def pair(d: int, lanes: int, matrices: bool, spherical: bool) -> float:
    """A row's density and responsibility under one component, with so many ``lanes`` in a vector."""
    return (4 + (d * d / 11 if matrices else d / 5 if spherical else d / 2.8)) / lanes


def screened_pair(d: int, lanes: int, matrices: bool, measured: float) -> float:
    """The same behind a bound of its own, if that fraction of the pairs is ``measured``."""
    return 4 / lanes + measured * (8 + pair(d, lanes, matrices, False) + d * (2 if matrices else 0.5) / lanes)


def screened_tile(d: int, K: int, lanes: int) -> float:
    """Fetching a row out of order, and its part in keeping the bounds of its tile."""
    return 5 + 6 * d / lanes + K / 20


def changes(d: int, K: int, matrices: bool) -> float:
    """Finding how far the components have changed: once for a pass, and not for each row."""
    return K * (d**3 / 4 + 40 * d * d if matrices else 5 * d)


def rounding(d: int) -> float:
    """Converting a row to another type."""
    return d / 2


def out_of_order(rows: Rows, dtype: np.dtype, every_row: bool) -> float:
    """What it adds to visit rows out of order, if they are not contiguous or not in ``dtype``.

    Rows of another type are all converted, even if the kernels do not read ``every_row``.
    """
    is_contiguous = rows.X.strides[1] == rows.X.itemsize
    if rows.X.dtype != dtype:
        return rounding(rows.n_features) * (1 if is_contiguous else 10)
    return rows.n_features if every_row and not is_contiguous else 0


def low_rank(d: int, K: int, rank: int) -> float:
    """The same for low-rank covariances."""
    return em(d, K, matrices=False) + (d * d + K * d * rank) / 25


def labelled(d: int, matrices: bool) -> float:
    """The moments of a row whose label is known."""
    return 1 + d / 3 + matrices * d * d / 25


def seeding(d: int, K: int, lanes: int) -> float:
    """A row in a round of k-means++ that measures ``K`` centres."""
    return 1 + d * (2 + K / 5) / lanes


def encoding(d: int) -> float:
    """Giving a row its code of 16-bit integers."""
    return 3 + d / 2


def coded_seeding(d: int, K: int, lanes: int, n_rounds: float) -> float:
    """A row in a typical one of so many rounds, if its code rules out most centres. The first rule out fewest."""
    measured = min(1.3 * math.log(n_rounds + 1) / n_rounds, 1)
    return 1.5 + K * d / 150 + K * measured * (2 + d / lanes)


def lloyd(d: int, K: int) -> float:
    """A row in a typical round of k-means, which skips most."""
    return 2 + d / 6 + K * (4 + d) / 96


def coded_lloyd(d: int, K: int) -> float:
    """The same, on the codes of rows that are in the order of their clusters."""
    return 6.5 + d / 8 + K / 200

"""The cost model: roughly how many nanoseconds one row takes, on one core, in each kind of pass.

It sets the size of the blocks that threads share, chooses between ways of computing the same result, and measures the
search's budget. It never looks at the CPU, so the same data get the same decisions on every machine and backend. The
figures are those of the compiled kernels on float64 rows with 256-bit vectors, and may be out by a factor of two.

A pass costs `row` for each row, and `pair` for each pair of a row and a component. The other passes are priced from
those two. ``matrices`` says whether each component has a covariance matrix, and not just variances.
"""

import numpy as np

from ..core.rows import Rows


def row(d: int) -> float:
    """Reading a row of ``d`` columns, and laying it out for the arithmetic."""
    return 2 + d / 3


def _matrix_product(d: int, width: int) -> float:
    """Multiplying a row by a ``d x width`` matrix, and adding it to moments of that shape."""
    return d * width / 25


def pair(d: int, matrices: bool) -> float:
    """A row's density, responsibility and moments under one component."""
    return 1 + (_matrix_product(d, d) if matrices else d / 12)


def em(d: int, K: int, matrices: bool) -> float:
    """A row in a pass of EM with ``K`` components."""
    return row(d) + K * pair(d, matrices)


def whitened(d: int, K: int, rank: int = 0) -> float:
    """As `em`, if one matrix whitens the row for all components, each of which may have ``rank`` axes of its own."""
    return em(d, K, matrices=False) + _matrix_product(d, d + K * rank)


def incomplete(d: int, K: int, matrices: bool) -> float:
    """As `em`, for a row whose pattern of missing values is too rare to share any work with other rows."""
    return (4 if matrices else 2) * em(d, K, matrices)


def with_errors(d: int, K: int, matrices: bool) -> float:
    """As `em`, for a row with measurement errors, which needs a factorisation for each component."""
    return K * (3 * d + matrices * d**3 / 8)


def cut(d: int, matrices: bool) -> float:
    """A row of a component that is cut in two."""
    return 20 + 2 * d + matrices * _matrix_product(d, d)


# ---------------------------------------------------------------- passes that skip pairs


def shortlisted(d: int, pairs: float, matrices: bool) -> float:
    """As `em`, for a row with a shortlist of ``pairs`` components. For each, the row is read again."""
    return 6 + row(d) + pairs * (2 + pair(d, matrices) + (row(d) if matrices else pair(d, matrices)))


def screened(d: int, K: int, matrices: bool, fraction: float) -> float:
    """A row's pairs if that ``fraction`` of them is not negligible. A tile of rows is gathered from all over the data.

    Its rows share their likeliest component. Of the others, it needs more than any one of its rows does.
    """
    measured = min(1 / K + 1.5 * max(fraction - 1 / K, 0) ** 0.5, 1)
    return 3 * row(d) + K * (1 / 20 + measured * pair(d, matrices))


def updating_bounds(d: int, K: int, matrices: bool) -> float:
    """Finding how far the components have changed since the last pass. This is for a whole pass, and not a row."""
    return K * (d**3 / 4 + 40 * d * d if matrices else 5 * d)


# ---------------------------------------------------------------- conversions and k-means


def rounding(d: int) -> float:
    """Converting a row to another type."""
    return d / 2


def out_of_order(rows: Rows, dtype: np.dtype, every_row: bool) -> float:
    """The extra cost of visiting rows out of order, if they are not contiguous or not in ``dtype``.

    Rows of another type are all converted, even if the kernels do not read ``every_row``.
    """
    is_contiguous = rows.X.strides[1] == rows.X.itemsize
    if rows.X.dtype != dtype:
        return rounding(rows.n_features) * (1 if is_contiguous else 10)
    return rows.n_features if every_row and not is_contiguous else 0


def seeding(d: int, K: int) -> float:
    """A row in a round of k-means++ that tries ``K`` centres."""
    return 1 + d / 4 + K * d / 40


def lloyd(d: int, K: int) -> float:
    """A row in a typical round of k-means, in which Hamerly's bound spares most rows from being measured."""
    return 2 + d / 6 + K * (4 + d) / 96


def coded_lloyd(d: int, K: int) -> float:
    """The same on 16-bit codes of the rows, sorted by cluster."""
    return 6.5 + d / 8 + K / 200

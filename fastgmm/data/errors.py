"""Check that each row's measurement errors are variances, or a covariance matrix."""

from contextlib import suppress

import numpy as np

from ..core.rows import Rows
from ..core.scatter import FULL, Array

TOLERANCE = 1e-6
"""How far rounding may have taken a correlation matrix from symmetry, or an eigenvalue below zero."""


def _indefinite(correlations: Array) -> Array:
    """Mark the matrices that have a negative eigenvalue."""
    with suppress(np.linalg.LinAlgError):  # far quicker than eigenvalues, but it does not say which matrix fails
        np.linalg.cholesky(FULL.add_to_diagonal(correlations, np.array(TOLERANCE)))
        return np.zeros(len(correlations), bool)
    return np.linalg.eigvalsh(correlations)[:, 0] < -TOLERANCE


@np.errstate(all="ignore")
def _check_block(block: Rows, _: slice) -> int:
    def refuse(flagged: Array, problem: str) -> None:
        if flagged.any():
            row = int(flagged.reshape(len(block), -1).any(1).argmax())
            raise ValueError(
                f"error_covariance of row {block.numbers_of(slice(row, row + 1))[0]} (counting from 0) {problem}."
            )

    errors, used = np.asarray(block.errors, np.float64), ~np.isnan(block.X)
    if block.weights is not None:  # `Dataset.counted` leaves these rows out
        used &= ((block.weights > 0) | np.isfinite(errors).reshape(len(block), -1).all(1))[:, None]
    matrices = errors.ndim == 3
    errors = errors if used.all() else np.where(FULL.outer(used, used) if matrices else used, errors, 0)
    refuse(
        ~np.isfinite(errors), "has NaN or infinity for an observed value. Give it an error, or make the value missing"
    )
    variances = FULL.diagonal(errors) if matrices else errors
    refuse(variances < 0, "is not positive semidefinite: it has a negative variance")
    if matrices:
        deviations = np.sqrt(variances)
        # Beside a variance of zero, any covariance becomes an impossible correlation.
        correlations = np.where(errors == 0, 0, errors / FULL.outer(deviations, deviations)).clip(-2, 2)
        refuse(np.abs(correlations - correlations.mT) > 10 * TOLERANCE, "is not symmetric")
        refuse(_indefinite(correlations), "is not positive semidefinite: its correlations are impossible")
    return 0


def with_checked_errors(rows: Rows) -> Rows:
    """Return the rows, or name one whose errors are no covariance. Those of missing values may be anything."""
    if rows.errors is not None:
        rows.fold(_check_block, 200 * rows.errors[0].size)
    return rows

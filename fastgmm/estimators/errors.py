"""Admit rows with measurement errors to a call."""

from typing import Any

from ..data.dataset import Dataset
from ..data.errors import with_checked_errors
from .combinations import ERRORS, check_combinations


def check_errors(model: Any, data: Dataset) -> None:
    """Before a fit, refuse errors that the model cannot use, or that are no covariances. That takes one pass."""
    if data.has_errors:
        check_combinations(model, ERRORS)
        data.fold(lambda rows: len(with_checked_errors(rows)))


def checking_errors(model: Any, data: Dataset, *used: str) -> Dataset:
    """As `check_errors`, for a call that reads the data only once: return data that are checked as they are read."""
    if not data.has_errors:
        return data
    check_combinations(model, ERRORS, *used)
    return data.changed(with_checked_errors)

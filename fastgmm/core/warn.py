"""Warnings that point at the user's own line."""

import sys
import warnings


def warn(message: str, category: type[Warning] = UserWarning, module: str = "fastgmm") -> None:
    """Warn at the line that called fastgmm. Filters match the warning by ``module``."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastgmm."):
        frame = frame.f_back
    registry = frame.f_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, frame.f_code.co_filename, frame.f_lineno, module, registry)

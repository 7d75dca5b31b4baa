"""Import optional dependencies."""

from typing import Any

from .core.imports import load


def require(module: str, extra: str) -> Any:
    """Import ``module``, or say what to install."""
    try:
        return load(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f'This needs {package}: run `pip install {package}`, or install fastgmm\'s "{extra}" extra.'
        ) from error

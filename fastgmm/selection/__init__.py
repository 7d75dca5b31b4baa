"""Choose the number of components and the covariance model."""

from .choice import Selection, select

__all__ = ["Selection", "select"]

"""Exact passes that skip what bounds from the last pass prove to be below rounding."""

from .screen import Screen

__all__ = ["Screen"]

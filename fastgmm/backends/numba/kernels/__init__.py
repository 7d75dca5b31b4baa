"""The compiled kernels. docs/kernels.md says how to write one.

A pass is a short program of kernels that `tiles.driver` runs on each tile while it is in cache. Each kernel is
compiled by itself, so a fit compiles only the few that it uses, and the variants of different kernels never have to
be compiled in combination.
"""

from . import variables  # noqa: F401  (defines the shared variables before any kernel names them)

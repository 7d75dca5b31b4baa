"""The compiled kernels, and the vector language that they are written in.

A pass is a short program of kernels that `tiles.driver` runs on each tile while it is in cache. Each kernel is
compiled by itself, so a fit compiles only the few that it uses, and variants add rather than multiply.
"""

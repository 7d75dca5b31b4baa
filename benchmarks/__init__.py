"""Benchmarks. docs/performance.md and docs/regressions.md describe the commands."""

import os

# These pin OpenBLAS to an older CPU, which would slow the baselines. They are read when NumPy is first imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

"""`cluster_stats` and `log_density` in plain NumPy, for checking results. The arithmetic is in `fastgmm.textbook`."""

from .functions import bind

__all__ = ["cluster_stats", "log_density"]

cluster_stats, log_density = bind("numpy")

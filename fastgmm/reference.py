"""`cluster_stats` and `log_density` in plain NumPy, for checking results. They run `fastgmm.backends.numpy`.

Examples
--------
>>> fastgmm.reference.log_density(X, model.means_, model.covariances_).shape
(150, 3)
"""

from functools import partial, update_wrapper

from . import functions

__all__ = ["cluster_stats", "log_density"]

cluster_stats = update_wrapper(partial(functions.cluster_stats, backend="numpy"), functions.cluster_stats)
log_density = update_wrapper(partial(functions.log_density, backend="numpy"), functions.log_density)

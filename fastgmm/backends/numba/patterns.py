"""Rows with missing values. Each common pattern of them runs the ordinary kernels on its observed columns.

Given the observed columns, the missing ones are a linear function plus noise. So their expected moments follow
from the observed moments by small matrix products, and no row is ever filled in.
"""

import numpy as np

from ...core.mixture import Components
from ...core.rows import Rows
from ...core.stats import Array, ClusterStats


class Pattern:
    """The ``rows`` that observe the same columns, and the ``components`` of the model on those columns."""

    def __init__(self, rows: Rows, components: Components) -> None:
        self.rows, self.components, self._observed, self._means = rows, components, rows.columns, components.means
        if self._observed is not None:
            self.components, self._slopes, self._residual = components.split(self._observed)

    def restrict(self, ridge: Array | float) -> Array | float:
        """Return the ridge of the observed columns."""
        return ridge[self._observed] if self._observed is not None and isinstance(ridge, np.ndarray) else ridge

    def complete(self, stats: ClusterStats) -> ClusterStats:
        """Extend statistics of the observed columns to the expected statistics of all columns."""
        if (o := self._observed) is None:
            return stats
        n_features = self._means.shape[1]
        m = np.delete(np.arange(n_features), o)
        extend = np.zeros((len(self._slopes), n_features, len(o)))  # x - mean = extend (x_o - mean_o) + noise
        extend[:, o, np.arange(len(o))], extend[:, m] = 1, self._slopes
        anchors = self._means + (extend @ (stats.anchors - self._means[:, o])[:, :, None])[:, :, 0]
        anchors[:, o] = stats.anchors
        firsts = (extend @ stats.firsts[:, :, None])[:, :, 0]
        if not stats.form.matrices:
            squares = np.empty_like(anchors)
            squares[:, o], squares[:, m] = stats.squares, stats.counts[:, None] * self._residual.values
        else:
            squares = extend @ stats.squares @ extend.swapaxes(1, 2)
            residual = self._residual.as_matrices(self._residual.values, len(anchors), len(m))
            squares[:, m[:, None], m] += stats.form.per_matrix(stats.counts) * residual[: len(squares)]
            squares = (squares + squares.swapaxes(1, 2)) / 2
        return ClusterStats(stats.classes, stats.counts, anchors, firsts, squares, stats.form, noise=stats.noise)

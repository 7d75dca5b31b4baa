"""Rows with missing values. Each pattern of gaps runs the ordinary kernels on its observed columns.

Given the observed columns, the missing ones are a linear function plus noise. So their expected moments follow
from the observed moments by small matrix products, and no row is ever filled in.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..core.parameters import LOG_2PI, Components
from ..core.rows import Rows
from ..core.stats import Array, ClusterStats, per_matrix


class Pattern:
    """The ``rows`` that observe the same columns, and the ``components`` of the model on those columns."""

    def __init__(self, rows: Rows, components: Components) -> None:
        self.rows, self.components, self.index, self.observed = rows, components, rows.index, rows.columns
        self._means, self.correlated = components.means, components.factors.ndim == 3
        if self.observed is not None:
            self.components, self._slopes, self._residual = components.split(self.observed)
            if not len(self.observed):  # kernels need a column: give them one that says nothing
                self.rows = replace(rows, X=np.broadcast_to(0.0, (len(rows.X), 1)), columns=None)
                unit = Components.unit(np.zeros((len(self._means), 1)))
                self.components = replace(unit, log_weights=components.log_weights + LOG_2PI / 2)

    def restrict(self, ridge: Array | float) -> Array | float:
        """Return the ridge of the observed columns."""
        if self.observed is None or not isinstance(ridge, np.ndarray):
            return ridge
        return ridge[self.observed] if len(self.observed) else 0.0

    def complete(self, stats: ClusterStats) -> ClusterStats:
        """Extend statistics of the observed columns to the expected statistics of all columns."""
        if (o := self.observed) is None:
            return stats
        n_features = self._means.shape[1]
        m = np.delete(np.arange(n_features), o)
        extend = np.zeros((len(self._slopes), n_features, len(o)))  # x - mean = extend (x_o - mean_o) + noise
        extend[:, o, np.arange(len(o))], extend[:, m] = 1, self._slopes
        seen = slice(len(o))
        anchors = self._means + (extend @ (stats.anchors[:, seen] - self._means[:, o])[:, :, None])[:, :, 0]
        anchors[:, o] = stats.anchors[:, seen]
        firsts = (extend @ stats.firsts[:, seen, None])[:, :, 0]
        if stats.squares.ndim == 2:
            squares = np.empty_like(anchors)
            squares[:, o], squares[:, m] = stats.squares[:, seen], stats.counts[:, None] * self._residual
        else:
            squares = extend @ stats.squares[:, seen, seen] @ extend.swapaxes(1, 2)
            residual = self._residual if self._residual.ndim == 3 else self._residual[:, :, None] * np.eye(len(m))
            squares[:, m[:, None], m] += per_matrix(stats.counts, squares) * residual[: len(squares)]
            squares = (squares + squares.swapaxes(1, 2)) / 2
        return ClusterStats(stats.classes, stats.counts, anchors, firsts, squares)


def patterns(rows: Rows, components: Components) -> Iterator[Pattern]:
    """Yield each pattern of gaps in the rows."""
    return (Pattern(group, components) for group in rows.patterns)

"""Counts, sums and squares under responsibilities, and the check that rounding has not harmed them.

Every sum is a matrix product or a reduction. A GPU makes those in a fixed order, which it does not promise for
``index_add``, ``bincount`` or ``cumsum``.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...core.device import host_values
from ...core.rows import Rows, raise_overflow
from ...core.scatter import Array, Scatter
from ...core.stats import ClusterStats
from .densities import MAGNIFICATION, common_centre
from .memory import upload

MOST_DRIFT = 8
"""How many of its standard deviations a cluster's mean may lie from an anchor of its own."""

MOST_SWEEPS = 32
"""Each sweep about better anchors gains about 16 digits."""


class Moments:
    """Adds up the moments of each cluster about its anchor.

    The clusters that are ``shared`` have one anchor, so their diagonal moments take two matrix products for all. Each
    of the others needs the rows' deviations from its own.
    """

    def __init__(self, anchors: Array, shared: Array, form: Scatter, device: torch.device) -> None:
        (K, d), self._anchors, self._shared, self._form = anchors.shape, anchors, shared, form
        self._centre = upload(anchors[shared][0], device) if shared.any() else None
        self._own, self._own_anchors = (
            upload(np.flatnonzero(~shared), device, np.int64),
            upload(anchors[~shared], device),
        )
        zeros, n_own = self._own_anchors.new_zeros, len(self._own)
        self._counts, self._about_centre = zeros(K), zeros(2, K, d)
        self._firsts, self._squares = zeros(n_own, d), zeros(form.shape(n_own, d))
        self.width = K + n_own * d  # the numbers that a row takes

    def add(self, X: Tensor, resp: Tensor) -> None:
        """Add rows (n, d) with these weights in each cluster, (n, K)."""
        self._counts += resp.sum(0)
        if self._centre is not None:
            deviations = X - self._centre
            self._about_centre[0].addmm_(resp.T, deviations)
            self._about_centre[1].addmm_(resp.T, deviations.square())
        if len(self._own):
            deviations = X - self._own_anchors[:, None]
            weighted = resp.T[self._own, :, None] * deviations
            self._firsts += weighted.sum(1)
            if self._form.pooled:
                self._squares[0].addmm_(weighted.flatten(0, 1).T, deviations.flatten(0, 1))
            elif self._form.matrices:
                self._squares.baddbmm_(weighted.mT, deviations)
            else:
                self._squares += weighted.mul_(deviations).sum(1)

    def stats(self) -> ClusterStats:
        """Return the totals."""
        firsts, squares = host_values(self._about_centre)
        firsts[~self._shared] = host_values(self._firsts)
        if self._form.matrices:
            squares = host_values((self._squares + self._squares.mT) / 2)
        else:
            squares[~self._shared] = host_values(self._squares)
        return ClusterStats(
            np.arange(len(firsts)), host_values(self._counts), self._anchors, firsts, squares, self._form
        )


@np.errstate(all="ignore")
def anchored_statistics(
    rows: Rows,
    sweep: Callable[[Moments], None],
    form: Scatter,
    device: torch.device,
    means: Array,
    scales: Array | float = 0,
    ridge: Array | float = 0,
) -> ClusterStats:
    """Return the statistics of a ``sweep`` over the rows, which is repeated if its anchors were too far off.

    ``means`` and ``scales`` are a guess at each cluster's mean, and at one over its standard deviations. Variances need
    not be resolved far below ``ridge``.
    """
    centre = common_centre(means)
    shared = (np.square((means - centre) * scales) < MAGNIFICATION / 10).all(1) & (not form.matrices)
    anchors = np.where(shared[:, None], centre, means)
    for _ in range(MOST_SWEEPS):
        sweep(moments := Moments(anchors, shared, form, device))
        stats = moments.stats()
        limits = np.where(shared, MAGNIFICATION, 1 + MOST_DRIFT**2)[: len(stats.squares), None]
        resolved = stats.sums_of_squares + form.pool(stats.counts)[:, None] * ridge
        is_off = ~((form.diagonal(stats.squares) <= limits * resolved) & np.isfinite(resolved)).all(1)
        better = np.where(is_off[:, None], np.where(np.isfinite(stats.means), stats.means, means), anchors)
        if np.array_equal(better, anchors) and not (shared & is_off).any():
            break
        anchors, shared = better, shared & ~is_off
    if not np.isfinite(stats.scatter).all():
        rows.check_finite()
        raise_overflow()
    return stats.with_empty_at(means)

"""Fill in missing values with their conditional means, or with draws from their conditional distribution.

Under one component they are Gaussian given the rest of their row. Rows that share a pattern of missing values share
a regression. For the others, the precision matrix ``P`` and the deviations ``e = x - mean`` give
``e_m | e_o ~ N(-inv(P_mm) P_mo e_o, inv(P_mm))``, which takes only a solve as large as the number missing.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ..core.backend import Backend
from ..core.mixture import Components
from ..core.rows import DOUBLE, LARGEST, Rows
from ..core.runtime import lazy
from ..core.stats import Array

NEGLIGIBLE = 1e-32
"""A responsibility so far below rounding that its component is left out of a mean."""


def uniforms(seed: int, counters: Array) -> Array:
    """Return the numbers at these places in the SplitMix64 stream, strictly between 0 and 1.

    Each row reads places of its own, so its draws do not depend on how the data are cut into blocks.
    """
    bits = np.uint64(seed) + (counters.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return ((bits >> np.uint64(12)) + 0.5) / 2.0**52


def _solve_for_missing(precision: Array, deviations: Array, missing: Array, noise: Array | None) -> None:
    """Replace the zeros that stand for the ``missing`` deviations. ``noise`` is standard normal, and makes a draw."""
    pulls, n_missing = deviations @ precision, missing.sum(1)
    for m in np.unique(n_missing[n_missing > 0]).tolist():
        alike, size = np.flatnonzero(n_missing == m), max(1, LARGEST // m**2)
        for start in range(0, len(alike), size):
            rows = alike[start : start + size, None]
            columns = missing[rows[:, 0]].nonzero()[1].reshape(-1, m)
            blocks, right = precision[columns[:, :, None], columns[:, None, :]], -pulls[rows, columns, None]
            if noise is not None:  # with the upper factor, these are the draws that a regression would make
                right += np.linalg.cholesky(blocks[:, ::-1, ::-1])[:, ::-1, ::-1] @ noise[rows, columns, None]
            deviations[rows, columns] = np.linalg.solve(blocks, right)[:, :, 0]


class _SharedPattern:
    """Fills rows that all observe the same columns, and are given as those columns alone."""

    def __init__(self, components: Components, observed: Array) -> None:
        self.given, self._slopes, self._residual = components.split(observed)
        self.columns = np.delete(np.arange(components.means.shape[1]), observed)
        self._means = components.means[:, self.columns]

    def fill(self, k: int, X: Array, noise: Array | None) -> Array:
        """Return the values of ``columns`` under component ``k``."""
        means = self._means[k] + (X - self.given.means[k]) @ self._slopes[k % len(self._slopes)].T
        return means if noise is None else means + self._residual.colour(k, noise)


class _AnyPattern:
    """Fills whole rows, each with missing values of its own."""

    def __init__(self, components: Components) -> None:
        self.given, self.columns = components, np.arange(components.means.shape[1])

    @lazy
    def _precisions(self) -> Array:
        covariance = self.given.covariance
        return covariance.as_matrices(covariance.precisions(), *self.given.means.shape)

    def fill(self, k: int, X: Array, noise: Array | None) -> Array:
        """Return rows whose missing entries are those under component ``k``."""
        mean, covariance = self.given.means[k], self.given.covariance
        if not covariance.scatter.matrices:
            return mean if noise is None else mean + covariance.colour(k, noise)
        missing = np.isnan(X)
        deviations = np.where(missing, 0, X - mean)
        _solve_for_missing(self._precisions[k], deviations, missing, noise)
        return mean + deviations


@dataclass(frozen=True)
class Imputer:
    """Returns a copy of some rows in ``dtype``, filled in. With a ``seed``, the values are drawn."""

    components: Components
    backend: Backend
    dtype: np.dtype
    seed: int | None = None

    def __call__(self, rows: Rows) -> Array:
        rows.check_finite()
        out, (K, d) = rows.X.astype(self.dtype, order="C"), self.components.means.shape
        n_missing = np.concatenate(rows.fold(lambda block, _: [np.isnan(block.X).sum(1)], d))
        if not (m := n_missing[n_missing > 0].astype(np.float64)).size:
            return out
        # Rough nanoseconds to fill a row by itself, and to work out the regression of a pattern.
        correlated = self.components.covariance.scatter.matrices
        row_cost = K * (500 + d * d / 5 + float(np.mean(10 * m**2 + m**3 / 3)) if correlated else 10 * d)
        pattern_cost = 5e5 + K * (3e4 + correlated * (30 * d**2 + d**3 / 10))
        for group in rows.patterns(fewest=1 + int(pattern_cost / row_cost)):
            if group.columns is not None:
                self._fill(out, group, _SharedPattern(self.components, group.columns), 10 * K * d)
            elif group.missing:
                self._fill(out, group, _AnyPattern(self.components), row_cost)
        return out

    def _fill(self, out: Array, group: Rows, pattern: _SharedPattern | _AnyPattern, cost: float) -> None:
        def task(block: Rows, span: slice) -> int:
            assert group.index is not None
            index, noise = np.asarray(group.index[span]), None
            resp = self.backend.load(block).evaluate(pattern.given, "proba", DOUBLE)
            if self.seed is not None:
                first = (group.offset + index[:, None]) * (out.shape[1] + 1)
                totals = resp.cumsum(1)
                chosen = (totals < uniforms(self.seed, first) * totals[:, -1:]).sum(1, keepdims=True)
                resp, noise = (
                    chosen == np.arange(resp.shape[1]),
                    ndtri(uniforms(self.seed, first + 1 + pattern.columns)),
                )
            values, matters = np.zeros((len(block), len(pattern.columns))), resp > NEGLIGIBLE
            for k in np.flatnonzero(matters.any(0)).tolist():
                own = np.flatnonzero(matters[:, k])
                normals = None if noise is None else noise[own]
                if k < len(self.components.means):
                    values[own] += resp[own, k, None] * pattern.fill(k, block.X[own], normals)
                elif background := self.components.noise:  # uniform in its box, whatever the observed values
                    box = background.of_columns(pattern.columns)
                    values[own] += resp[own, k, None] * box.at(0.5 if normals is None else ndtr(normals))
            known = out[where := np.ix_(index, pattern.columns)]
            out[where] = np.where(np.isnan(known), values, known)
            return 0

        group.fold(task, cost)

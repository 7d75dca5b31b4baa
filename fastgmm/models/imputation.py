"""Fill in missing values with their conditional means, or with draws from their conditional distribution.

Under one component they are Gaussian given the rest of their row. Rows that share a pattern of missing values share
a regression. For the others, the precision matrix ``P`` and the deviations ``e = x - mean`` give
``e_m | e_o ~ N(-inv(P_mm) P_mo e_o, inv(P_mm))``, which takes only a solve as large as the number missing.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ..core.arithmetic import GOLDEN, scramble
from ..core.backend import Backend, LoadedRows
from ..core.blas import one_blas_thread
from ..core.mixture import Components
from ..core.rows import DOUBLE, LARGEST, Rows
from ..core.runtime import lazy
from ..core.stats import Array


def uniforms(seed: int, counters: Array) -> Array:
    """Return the numbers at these places in the SplitMix64 stream, strictly between 0 and 1.

    Each row reads places of its own, so its draws do not depend on how the data are cut into blocks.
    """
    bits = scramble(np.uint64(seed) + (counters.astype(np.uint64) + 1) * GOLDEN)
    return ((bits >> 12) + 0.5) / 2.0**52


def _draw_missing(precision: Array, deviations: Array, missing: Array, normals: Array) -> None:
    """Replace the zeros that stand for the ``missing`` deviations with draws, made from standard ``normals``."""
    pulls, n_missing = deviations @ precision, missing.sum(1)
    for m in np.unique(n_missing).tolist():
        alike, size = np.flatnonzero(n_missing == m), max(1, LARGEST // m**2)
        for start in range(0, len(alike), size):
            rows = alike[start : start + size, None]
            columns = missing[rows[:, 0]].nonzero()[1].reshape(-1, m)
            blocks = precision[columns[:, :, None], columns[:, None, :]]
            upper = np.linalg.cholesky(blocks[:, ::-1, ::-1])[:, ::-1, ::-1]  # gives the draws that a regression would
            right = upper @ normals[rows, columns, None] - pulls[rows, columns, None]
            deviations[rows, columns] = np.linalg.solve(blocks, right)[:, :, 0]


class _SharedPattern:
    """Fills rows that all observe the same columns, and are given as those columns alone."""

    def __init__(self, components: Components, observed: Array) -> None:
        self.given, self._slopes, self._residual = components.split(observed)
        self.columns = np.delete(np.arange(components.means.shape[1]), observed)
        self._means = components.means[:, self.columns]

    def expected(self, X: Array, rows: LoadedRows) -> Array:
        """Return the Gaussians' part of the expected values of ``columns``. The ``rows`` are ``X``, loaded."""
        resp = rows.evaluate(self.given, "proba", DOUBLE)[:, : len(self._means)]
        origin = self.given.means[self.given.log_weights.argmax()]  # so that a column's offset costs no digits
        values = resp @ (self._means - np.vecdot(self._slopes, (self.given.means - origin)[:, None]))
        if self.given.covariance.scatter.matrices:
            weights, (K, m, n_observed) = self.given.covariance.scatter.pool(resp), self._slopes.shape
            for start in range(0, len(X), size := max(1, LARGEST // (K * m))):
                some = slice(start, start + size)
                each = (X[some] - origin) @ self._slopes.reshape(K * m, n_observed).T
                values[some] += (weights[some, None] @ each.reshape(-1, K, m))[:, 0]
        return values

    def draw(self, k: int, X: Array, normals: Array) -> Array:
        """Return draws of ``columns`` under component ``k``."""
        means = self._means[k] + (X - self.given.means[k]) @ self._slopes[k % len(self._slopes)].T
        return means + self._residual.colour(k, normals)


class _AnyPattern:
    """Fills whole rows, each with missing values of its own. Only those entries of its answers mean anything."""

    def __init__(self, components: Components) -> None:
        self.given, self.columns = components, np.arange(components.means.shape[1])

    @lazy
    def _precisions(self) -> Array:
        covariance = self.given.covariance
        return covariance.as_matrices(covariance.precisions(), *self.given.means.shape)

    def expected(self, X: Array, rows: LoadedRows) -> Array:
        """Return the Gaussians' part of the expected values. The ``rows`` are ``X``, loaded."""
        if self.given.covariance.scatter.matrices:
            return rows.evaluate(self.given, "imputed", DOUBLE)
        return rows.evaluate(self.given, "proba", DOUBLE)[:, : len(self.given.means)] @ self.given.means

    def draw(self, k: int, X: Array, normals: Array) -> Array:
        """Return draws under component ``k``."""
        mean, covariance = self.given.means[k], self.given.covariance
        if not covariance.scatter.matrices:
            return mean + covariance.colour(k, normals)
        missing = np.isnan(X)
        deviations = np.where(missing, 0, X - mean)
        _draw_missing(self._precisions[k], deviations, missing, normals)
        return mean + deviations


@dataclass(frozen=True)
class Imputer:
    """Returns a copy of some rows in ``dtype``, filled in. With a ``seed``, the values are drawn."""

    components: Components
    backend: Backend
    dtype: np.dtype
    seed: int | None = None

    @one_blas_thread()
    def __call__(self, rows: Rows) -> Array:
        rows.check_finite()
        out, (K, d) = rows.X.astype(self.dtype, order="C"), self.components.means.shape
        if not (m := d - np.bitwise_count(rows.incomplete[1]).sum(1, dtype=np.float64)).size:
            return out
        # Rough nanoseconds to fill a row by itself, and to work out the regression of a pattern.
        correlated = self.components.covariance.scatter.matrices
        row_cost = K * (10 + d * d / 25 + float(np.mean(m * (d + m * m / 5))) / 4 if correlated else 5 + d / 2)
        pattern_cost = 5e5 + K * (3e4 + correlated * (30 * d**2 + d**3 / 10))
        for group in rows.patterns(fewest=1 + int(pattern_cost / row_cost)):
            if group.columns is not None:
                self._fill(out, group, _SharedPattern(self.components, group.columns), K * (5 + d))
            elif group.missing:
                self._fill(out, group, _AnyPattern(self.components), row_cost)
        return out

    def _fill(self, out: Array, group: Rows, pattern: _SharedPattern | _AnyPattern, cost: float) -> None:
        box = self.components.noise and self.components.noise.of_columns(pattern.columns)

        def task(block: Rows, span: slice) -> int:
            assert group.index is not None
            index, loaded = np.asarray(group.index[span]), self.backend.load(block)
            if self.seed is None:
                values = pattern.expected(block.X, loaded)
                if box:  # noise is uniform in its box, whatever the observed values
                    values += loaded.evaluate(pattern.given, "proba", DOUBLE)[:, -1:] * box.at(0.5)
            else:
                first = (group.offset + index[:, None]) * (out.shape[1] + 1)
                totals = loaded.evaluate(pattern.given, "proba", DOUBLE).cumsum(1)
                chosen = (totals < uniforms(self.seed, first) * totals[:, -1:]).sum(1)
                values = uniforms(self.seed, first + 1 + pattern.columns)
                for k in np.unique(chosen).tolist():
                    own, is_noise = np.flatnonzero(chosen == k), k == len(self.components.means)
                    values[own] = (
                        box.at(values[own]) if box and is_noise else pattern.draw(k, block.X[own], ndtri(values[own]))
                    )
            if group.columns is None:
                out[index] = np.where(np.isnan(block.X), values, block.X)
            else:
                out[index[:, None], pattern.columns] = values
            return 0

        # Each block loads the model anew, which costs as much as adding up a large result.
        group.fold(task, cost, result_size=200_000)


def without_invented_spread(drawn: Rows, observed: Rows, clusters: Array) -> Rows:
    """Where a cluster's ``observed`` values of a column are all equal, put that value in place of the ``drawn`` ones.

    Those differ only because of the ridge, and would pass for a spread that the rows have.
    """
    _, own, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    by_cluster, starts = observed.X[own.argsort()], sizes.cumsum() - sizes
    lowest, highest = np.fmin.reduceat(by_cluster, starts), np.fmax.reduceat(by_cluster, starts)
    return replace(drawn, X=np.where((lowest == highest)[own], lowest[own].astype(drawn.X.dtype), drawn.X))

"""The rows on which a search is made. There is a bounded number of them, so the host keeps a copy."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from scipy.special import chdtri

from ..core.backend import Backend, LoadedRows
from ..core.covariance import Diagonal, Full
from ..core.mixture import Components, Mixture
from ..core.rows import Rows
from ..core.runtime import lazy
from ..core.scatter import DIAG, FULL, Array, Scatter
from ..core.stats import ClusterStats
from ..data.dataset import Dataset, InMemory
from ..data.loaded import LoadedData
from ..data.sampling import all_or_sample, check_observed, missing_fractions, with_column_means, with_far_rows
from ..models.imputation import Imputer
from ..models.ridge import add_ridge, choose_ridge, ridge_under_errors, weighted_by_precision
from ..models.rounding import Rounding

T = TypeVar("T")

FEWEST_ROWS, ROWS_PER_PARAMETER = 10_000, 5
"""A sample has at least this many rows, and this many for each parameter."""

SAMPLE_ROWS, SAMPLE_NUMBERS = 100_000, 2**23
"""It has no more rows than this for the sake of rare groups, and no more numbers than this for any reason."""

SMALL = 2**14
"""With at most this many numbers in the rows, all that is done to them costs less than the Python around it."""

WIDE = 64
"""With more columns than this, starts and filled-in values take no account of correlations."""

FILLING_PASSES = 10
"""Passes of EM for the one Gaussian that fills in missing values."""


def rows_wanted(data: Dataset, n_components: int, n_parameters: int, least: int = 1) -> int:
    """Return the size of a sample that shows rare groups and that a model cannot overfit, within a bound on memory."""
    wanted = max(least * FEWEST_ROWS, ROWS_PER_PARAMETER * n_parameters, min(data.n_rows // 32, SAMPLE_ROWS))
    return max(min(wanted, SAMPLE_NUMBERS // data.n_features), 20 * n_components)


def gross_distance(n_features: int, n_rows: float) -> float:
    """Return a squared Mahalanobis distance far beyond what chance gives any of ``n_rows`` Gaussian rows."""
    return 2 * chdtri(n_features, 1e-4 / max(n_rows, 1))


@dataclass(eq=False)
class Sample:
    """Rows that stand for ``n_all`` rows. Their weights add up to the number of observations that they hold."""

    rows: Rows
    backend: Backend
    n_all: int
    _remembered: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.rows = self.rows.unflagged()
        self.loaded = LoadedData(InMemory(self.rows), self.backend)
        assert self.loaded.resident is not None
        self.resident: LoadedRows = self.loaded.resident
        self.n_features, self.weight, self.dtype = self.rows.n_features, self.rows.weight, self.loaded.data.dtype
        self.is_small = len(self.rows) * self.n_features <= SMALL

    @classmethod
    def draw(cls, loaded: LoadedData, size: int, seed: int, sample_size: float) -> Sample:
        """Take about ``size`` rows from data that hold ``sample_size`` observations."""
        data, backend = loaded.data, loaded.backend
        if loaded.resident is not None and len(loaded.resident) <= min(size, data.n_rows - 1):
            data = InMemory(loaded.resident.visited())  # equal rows have been merged, and the search can see them all
        rows = all_or_sample(data, size, seed)
        if rows.weights is not None:
            rows = rows if rows.weights.all() else rows.take(np.flatnonzero(rows.weights))
            weights, total = np.asarray(rows.weights, np.float64), sample_size
            if data.n_rows > size:
                total = min(sample_size, len(rows))
            even = weights.min() == weights.max() and abs(total / len(rows) - 1) < 1e-9
            rows = replace(rows, weights=None if even else weights / rows.weight * total)
        check_observed(rows, data.n_rows > size)
        if data.n_rows > size:
            rows = with_far_rows(rows, data, backend)
        return cls(rows if rows.n_jobs == data.n_jobs else replace(rows, n_jobs=data.n_jobs), backend, data.n_rows)

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return what several searches on these rows would each work out."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    @lazy
    def rounding(self) -> Rounding:
        """How coarsely the columns were recorded."""
        return Rounding.of(self.rows)

    @lazy
    def weights(self) -> Array:
        """The weight of each row."""
        return np.ones(len(self.rows)) if self.rows.weights is None else self.rows.weights

    @lazy
    def row_weight(self) -> float:
        """The weight of a light row. Counts do not give a covariance more rows to rest on, so guards go by this."""
        weights = self.rows.weights
        return 1.0 if weights is None or self.rows.n_features <= 2 else max(1.0, np.sort(weights)[len(weights) // 10])

    @property
    def n_observations(self) -> float:
        """The weight of the rows, counted in light ones."""
        return self.rows.weight / self.row_weight

    def ridge(self, reg_covar: float | str, partition: ClusterStats) -> Array:
        """Return the ridge of a fit to these rows."""
        ridge = choose_ridge(reg_covar, partition, self.dtype)
        return ridge_under_errors(ridge, self.rows) if isinstance(reg_covar, str) else ridge

    def blur(self, reg_covar: float | str, partition: ClusterStats) -> Array:
        """Return the ridge of a search: the rounding, or the ridge of the fit if that is more. It is never zero."""
        ridge = self.ridge("auto", partition) if isinstance(reg_covar, str) or not reg_covar else reg_covar
        return np.maximum(self.rounding.blur, ridge)

    # ------------------------------------------------------------ the rows as distances see them

    def _imputed(self, components: Components) -> Rows:
        X = Imputer(components, self.backend, self.dtype)(self.rows)
        return weighted_by_precision(replace(self.rows, X=X, missing=False))

    @lazy
    def filled_rows(self) -> Rows:
        """The rows, with each missing value at its expectation under one Gaussian, and imprecise rows weighted down."""
        if not self.rows.missing:
            return weighted_by_precision(self.rows)
        self.rows.check_finite()
        form, rows = Full if self.n_features <= WIDE else Diagonal, self.backend.load(replace(self.rows, labels=None))
        stats = self._as_one(with_column_means(self.rows), form.scatter)
        ridge = choose_ridge("auto", stats, self.dtype)
        for _ in range(FILLING_PASSES):
            values = add_ridge(stats.scatter, stats.form, stats.counts, ridge) / stats.counts[0]
            gaussian = Components(np.zeros(1), stats.means, form.factorised(values))
            stats = rows.expectation(gaussian, form.scatter, ridge=ridge).stats or stats
        return self._imputed(gaussian)

    @lazy
    def filled(self) -> LoadedRows:
        """The `filled_rows`, loaded."""
        return self.resident if self.filled_rows is self.rows else self.backend.load(self.filled_rows)

    def filled_by(self, mixture: Mixture) -> LoadedRows:
        """As `filled`, with each missing value at its expectation under a ``mixture``."""
        return self.backend.load(self._imputed(mixture.components())) if self.rows.missing else self.filled

    def _as_one(self, rows: Rows, form: Scatter) -> ClusterStats:
        return self.backend.load(replace(rows, labels=np.zeros(len(rows), np.int64))).labelled(range(1), form)

    @lazy
    def whole(self) -> ClusterStats:
        """The statistics of the `filled` rows as one cluster; diagonal ones if they are `WIDE`."""
        return self._as_one(self.filled_rows, FULL if self.n_features <= WIDE else DIAG)

    def with_unseen_spread(self, stats: ClusterStats) -> ClusterStats:
        """Widen statistics of the `filled` rows, whose filled-in values vary too little, by the clusters' spread."""
        if not self.rows.missing:
            return stats
        form, variances = stats.form, stats.sums_of_squares.sum(0) / stats.counts.sum()
        extra = form.pool(stats.counts)[:, None] * self.remembered("missing", lambda: missing_fractions(self.rows))
        return ClusterStats.centred(
            stats.counts, stats.means, form.add_to_diagonal(stats.scatter, extra * variances), form
        )

    def partition_by(self, mixture: Mixture, form: Scatter) -> ClusterStats:
        """Return the statistics of the `filled` rows, each in its class or in the likeliest of the Gaussians."""
        gaussians = replace(mixture.components(), noise=None)
        stats = self.filled.expectation(gaussians, form, hard=True).stats
        assert stats is not None
        return self.with_unseen_spread(stats.with_empty_at())

    def outliers_from(self, components: Components, mixture: Mixture, form: Scatter) -> ClusterStats | None:
        """Return the statistics of the rows that are gross outliers from all the ``components``, if there are any."""
        lowest, median = self.resident.score_quantiles(components, [0, 0.5])
        if lowest >= (level := median - gross_distance(self.n_features, self.weight) / 2):
            return None
        far = self.filled_by(mixture).scoring_below(components, level, len(self.rows))
        return self._as_one(far, form) if len(far) else None

    def labels(self, components: Components) -> Array:
        """Return each row's class or else its likeliest component, for the families that work on the host's copy."""
        likeliest, known = self.resident.evaluate(components, "label", self.dtype), self.rows.labels
        return likeliest if known is None else np.where(known >= 0, known, likeliest)

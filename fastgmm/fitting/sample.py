"""The rows on which a search is made. There is a bounded number of them, so the host keeps a copy."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import qr
from scipy.special import chdtri

from ..core.backend import Backend, LoadedRows, Threshold
from ..core.batches import at, stack
from ..core.covariance import Diagonal, Full
from ..core.mixture import LOG_2PI, Components, Mixture
from ..core.rows import DOUBLE, Rows
from ..core.runtime import lazy
from ..core.scatter import DIAG, FULL, Array, Scatter
from ..core.stats import ClusterStats
from ..data.dataset import Dataset, InMemory, concatenate
from ..data.loaded import LoadedData, rows_below
from ..data.sampling import (
    alike,
    chance_of_equal_rows,
    check_observed,
    drop_weightless,
    everything,
    excerpt_of,
    missing_fractions,
    robust_range,
    samples,
    with_values,
    without_heaps,
)
from ..models.covariance_models import FEW
from ..models.imputation import Imputer, without_invented_spread
from ..models.ridge import choose_ridge, ridge_under_errors, without_errors
from ..models.rounding import TIED, Rounding, rounding_at, rows_looked_at
from .plans import Plan, batched, carry_out

T = TypeVar("T")

FEWEST_ROWS, ROWS_PER_PARAMETER = 15_000, 5
"""A sample has at least this many rows, and this many for each parameter."""

SAMPLE_ROWS, SAMPLE_NUMBERS = 100_000, 2**23
"""It has no more rows than this for the sake of rare groups, and no more numbers than this for any reason."""

SMALL = 2**14
"""With at most this many numbers in the rows, all that is done to them costs less than the Python around it."""

WIDE = 64
"""With more columns than this, starts and filled-in values take no account of correlations."""

MOST_FAR_ROWS = 1000
"""About the most rows that are added to a sample for fitting worst."""

FILLING_PASSES = 10
"""Passes of EM for the one Gaussian that fills in missing values."""


def rows_wanted(data: Dataset, n_components: int, n_parameters: int, least: int = 1) -> int:
    """Return the size of a sample that shows rare groups and that a model cannot overfit, within a bound on memory."""
    wanted = max(least * FEWEST_ROWS, ROWS_PER_PARAMETER * n_parameters, min(data.n_rows // 32, SAMPLE_ROWS))
    return max(min(wanted, SAMPLE_NUMBERS // data.n_features), 20 * n_components)


def _counting(rows: Rows, total: float) -> Rows:
    """Return the rows with weights that add up to a ``total``, or with none if all would be 1."""
    if rows.weights is None:
        return rows
    weights = np.asarray(rows.weights, np.float64)
    even = weights.min() == weights.max() and abs(total / len(rows) - 1) < 1e-9
    return replace(rows, weights=None if even else weights / rows.weight * total)


def distances(mixture: Mixture) -> Components:
    """Return components whose score is about minus half a row's squared Mahalanobis distance to the nearest."""
    covariance, d = mixture.covariance.implied, mixture.means.shape[-1]
    return Components(
        np.full(mixture.weights.shape, d * LOG_2PI / 2) - covariance.log_determinants(d), mixture.means, covariance
    )


def chance_level(n_features: int, n_rows: float) -> float:
    """Return the score by `distances` below which a true mixture of ``n_rows`` has only a tenth of a row."""
    return -chdtri(n_features, 0.1 / max(n_rows, 1)) / 2


# ---------------------------------------------------------------- calls that the samples of many plans share


def _roundings(samples: list[Sample]) -> list[Rounding]:
    return Rounding.of_each([sample.excerpt or sample.rows for sample in samples], samples[0].backend.algebra)


@np.errstate(over="ignore")
def _bulks(samples: list[Sample]) -> list[Components]:
    """Return each one's `Sample.bulk`."""
    low, middle, high = np.array([sample.ranges for sample in samples]).swapaxes(0, 1)[:, :, None]
    widths = np.maximum(high - low, np.sqrt(12 * rounding_at([sample.rounding for sample in samples], middle)))
    scales = np.where(widths > 0, 1 / np.maximum(widths, 1e-150), 1e-150)  # a column with no width has no say
    batch = distances(Mixture(np.ones((len(samples), 1)), middle, Diagonal(factors=scales)))
    return [at(batch, i) for i in range(len(samples))]


def _clusters(requests: list[tuple[Backend, Threshold, bool, Scatter]]) -> list[ClusterStats | None]:
    backend, _, below, form = requests[0]
    found = backend.statistics_by_score([request[1] for request in requests], below, form)
    each = zip(found.counts[:, None], found.means[:, None], found.scatter[:, None], strict=True)
    return [ClusterStats.centred(count, mean, scatter, form) if count.item() else None for count, mean, scatter in each]


def _partitions(requests: list[tuple[Backend, LoadedRows, Components, Scatter]]) -> list[ClusterStats]:
    (backend, *_), rows, models, (form, *_) = zip(*requests, strict=True)
    return backend.statistics_by_component(rows, models, form)


@np.errstate(over="ignore")
def _ridges(requests: list[tuple[ClusterStats, np.dtype, Array]]) -> list[Array]:
    partitions, (dtype, *_), spreads = zip(*requests, strict=True)
    return list(choose_ridge("auto", stack(partitions), dtype, np.array(spreads)))


# ---------------------------------------------------------------- the sample


@dataclass(eq=False)
class Sample:
    """Rows that stand for ``n_all`` rows. Their weights add up to the number of observations that they hold."""

    rows: Rows
    backend: Backend
    n_all: int
    far: Rows | None = None  # those of the rows that were added for fitting worst, without their weights
    excerpt: Rows | None = None  # shows the rounding in place of the rows, and is the same for any seed and model
    _remembered: dict[Hashable, Any] = field(default_factory=dict, init=False)
    _last_filled: tuple[Components, LoadedRows] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.rows = self.rows.unflagged()
        self.loaded = LoadedData(InMemory(self.rows), self.backend)
        assert self.loaded.resident is not None
        self.resident: LoadedRows = self.loaded.resident
        self.n_features, self.weight, self.dtype = self.rows.n_features, self.rows.weight, self.loaded.data.dtype
        self.is_small = len(self.rows) * self.n_features <= SMALL
        # What samples must have in common to share a call. A large one gains nothing by company.
        self.kind: Hashable = (self.n_features, self.dtype, id(self.backend)) if self.is_small else id(self)

    @classmethod
    def draw(cls, loaded: LoadedData, size: int, seed: int, sample_size: float) -> Sample:
        """Take about ``size`` rows from data that hold ``sample_size`` observations."""
        data, resident, n_shown = loaded.data, loaded.resident, rows_looked_at(loaded.data.n_features)
        # If equal rows have been merged, the search may be able to see them all.
        merged = resident.visited() if resident is not None and len(resident) <= min(size, data.n_rows - 1) else None
        excerpt: Rows | None
        if is_part := merged is None and data.n_rows > size:
            rows, drawn = samples(data, [(size, seed), (min(n_shown, data.n_rows), 1)])  # from one reading
            excerpt = excerpt_of(data, n_shown, drawn)
        else:
            rows, excerpt = merged or everything(data), excerpt_of(data, n_shown) if data.n_rows > n_shown else None
        rows = drop_weightless(rows)  # that leaves nothing unseen
        rows = _counting(rows, min(sample_size, len(rows)) if is_part else sample_size)
        check_observed(rows, is_part)
        rows = rows if rows.n_jobs == data.n_jobs else replace(rows, n_jobs=data.n_jobs)
        excerpt = excerpt and _counting(excerpt, len(excerpt))
        return cls(rows, loaded.backend, data.n_rows if is_part else len(rows), excerpt=excerpt)

    def with_worst_rows(self, data: LoadedData, ruler: Components) -> tuple[Sample, float]:
        """Return the sample with all the rows of the ``data`` that the ``ruler`` scores lowest, each duly weighted.

        Those are the rows of which it has too few to tell anything. A few can ruin a component, and a rare group may
        hide among them. Also return the log-likelihood that they might gain at most. This takes one pass.
        """
        seen = min(FEW * (self.n_features + 1) / len(self.rows), MOST_FAR_ROWS / self.n_all, 1)  # a part of the rows
        low = self.resident.positions_below(ruler, level := chance_level(self.n_features, self.n_all))
        if len(low) > (most := round(seen * (len(self.rows) - 1))):
            scores = self.backend.load(self.rows.take(low)).evaluate(ruler, "score", DOUBLE)
            level = np.sort(scores)[most]
            low = low[scores < level]
        far, total = rows_below(data, ruler, level, 4 * MOST_FAR_ROWS)
        if not len(far):
            return self, 0.0
        scores = self.backend.load(far).evaluate(ruler, "score", DOUBLE)
        weights = (np.ones(len(far)) if far.weights is None else far.weights) * (self.weight / total)
        near = replace(self.rows, weights=self.weights).take(np.delete(np.arange(len(self.rows)), low))
        rows = replace(concatenate([near, alike(far, near, weights)]), n_jobs=self.rows.n_jobs)
        return Sample(rows, self.backend, self.n_all, replace(far, weights=None)), -float(weights @ scores)

    @lazy
    def ranges(self) -> Array:
        """Each column's `robust_range` without its outer tenths, (3, d)."""
        ranges = robust_range(self.rows, 0.1)
        return np.where(np.isfinite(ranges), ranges, 0)

    def survey(self) -> Plan[None]:
        """Find what every search asks of the rows, along with other plans. Otherwise each fact is found when asked."""
        self.rounding = yield from self._plan_rounding()
        self.bulk = yield from batched(_bulks, self.kind, self)
        self.whole = yield from self._whole()

    def _plan_rounding(self) -> Plan[Rounding]:
        return batched(_roundings, (self.kind, len(self.rows).bit_length()), self)

    @lazy
    def bulk(self) -> Components:
        """A ruler for where there is no fit yet: `distances` from the medians, in the `ranges` or else the rounding."""
        return _bulks([self])[0]

    @lazy
    def _level(self) -> float:
        return chance_level(self.n_features, len(self.rows))

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return what several searches on these rows would each work out."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    @lazy
    def rounding(self) -> Rounding:
        """How coarsely the columns were recorded."""
        return _roundings([self])[0]

    @lazy
    def weights(self) -> Array:
        """The weight of each row."""
        return np.ones(len(self.rows)) if self.rows.weights is None else self.rows.weights

    @lazy
    def row_weight(self) -> float:
        """The weight of a light row. Counts do not give a covariance more rows to rest on, so guards go by this."""
        weights = self.rows.weights
        return 1.0 if weights is None or self.rows.n_features <= 2 else max(1.0, np.sort(weights)[len(weights) // 10])

    @lazy
    def _by_copies(self) -> LoadedRows | None:
        """The rows, with each weight multiplied by the light rows that it stands for beyond chance, if any does."""
        if self.rows.weights is None or self.n_features <= 2:
            return None
        if (copies := without_heaps(self.weights) / self.row_weight).max() <= 1:
            return None
        copies /= 1 + self.weight / self.row_weight * chance_of_equal_rows(self.rows)
        return self.backend.load(replace(self.rows, weights=self.weights * copies)) if copies.max() > 1 else None

    def rows_in(self, mixture: Mixture) -> Array:
        """Return the number of rows that each component rests on. A few heavy rows are still few, as by Kish's rule."""
        counts = mixture.weights * (self.weight / self.row_weight)
        if self._by_copies is not None:
            copied = self._by_copies.expectation(mixture.components(), DIAG).stats
            assert copied is not None
            counts = counts / np.maximum(copied.counts / (mixture.weights * self.weight), 1)
        if self.far is None:
            return counts
        stats = self.backend.load(self.far).expectation(mixture.components(), DIAG).stats
        assert stats is not None
        return counts + stats.counts * (1 - len(self.rows) / self.n_all)

    @lazy
    def spread(self) -> tuple[Array, Array]:
        """The mean and the variance of each column, but for outliers."""
        whole = self.whole
        return whole.means[0], whole.sums_of_squares[0] / whole.counts[0]

    @lazy
    def flat_axes(self) -> Array:
        """Vectors (d, m) that span the directions in which no rows differ, as when a column is the sum of others."""
        if not self.whole.form.matrices:
            return np.zeros((self.n_features, 0))
        deviations = np.sqrt(np.where(self.spread[1] > 0, self.spread[1], 1))
        variances, axes = np.linalg.eigh(self.whole.covariances[0] / FULL.outer(deviations, deviations))
        return axes[:, variances < TIED] / deviations[:, None]

    @lazy
    def collinear(self) -> Array:
        """The columns that vary, and that others determine. None does if the values have errors."""
        if self.rows.errors is not None:
            return np.zeros(0, np.intp)
        return np.flatnonzero(np.square(self.flat_axes).sum(1) * self.spread[1] > TIED)

    @lazy
    def redundant(self) -> Array:
        """Some of the `collinear` columns, without which none would be. They are those with the finest rounding."""
        if not (columns := self.collinear).size:
            return columns
        variances = self.spread[1][columns]
        coarseness = np.sqrt(self.rounding.at(self.ranges).mean(0)[columns] / variances + TIED)
        pivots = qr(self.flat_axes[columns].T * (np.sqrt(variances) / coarseness), mode="r", pivoting=True)[1]
        return columns[pivots[: self.flat_axes.shape[1] - np.count_nonzero(self.spread[1] <= 0)]]

    def ridge(self, reg_covar: float | str, partition: ClusterStats, widest: Array | float = np.inf) -> Array:
        """Return the ridge of a fit from this ``partition``, for spreads up to the ``widest``. It is never zero."""
        return carry_out(self.plan_ridge(reg_covar, partition, widest))

    def plan_ridge(
        self, reg_covar: float | str, partition: ClusterStats, widest: Array | float = np.inf
    ) -> Plan[Array]:
        """Return the plan of `ridge`."""
        if reg_covar and not isinstance(reg_covar, str):
            return np.full(self.n_features, float(reg_covar))
        if self.rows.labels is None:
            kind, spreads = (partition.means.shape, partition.form, self.dtype), self.rounding.spreads
            ridge = yield from batched(_ridges, kind, (partition, self.dtype, np.minimum(spreads, widest)))
        else:  # labels fix the clusters, and with all of them the model is that of their statistics
            ridge = choose_ridge("auto", partition, self.dtype)
        return ridge_under_errors(ridge, self.rows)

    # ------------------------------------------------------------ the rows as distances see them

    def _completed(self, components: Components, seed: int | None = None) -> tuple[Rows, Array]:
        """Return the rows with each value at its expected true one, and the part of each column that is unknown.

        With a ``seed``, missing values are drawn instead.
        """
        rows = self.rows
        if rows.errors is None:
            X = Imputer(components, self.backend, self.dtype, seed)(rows)
            return replace(rows, X=X, missing=False), missing_fractions(rows)
        nearest = self.labels(replace(components, noise=None))
        variances = np.broadcast_to(components.covariance.variances, components.means.shape)
        rows, unknown = without_errors(rows, components.means[nearest], variances[nearest])
        return rows, np.average(unknown, 0, rows.weights)

    @lazy
    def _by_one_gaussian(self) -> tuple[Rows, Array | None]:
        """What `_completed` makes of the rows under one Gaussian, if anything is missing or has errors."""
        if not self.rows.missing and self.rows.errors is None:
            return self.rows, None
        self.rows.check_finite()
        form = Full if self.n_features <= WIDE and self.rows.errors is None else Diagonal
        measured = self.resident if self.rows.errors is None else self.backend.load(replace(self.rows, errors=None))
        inside = np.flatnonzero(measured.evaluate(self.bulk, "score", DOUBLE) >= self._level)
        near = replace(self.rows.take(inside) if 0 < len(inside) < len(self.rows) else self.rows, labels=None)
        rows, stats = self.backend.load(near), self._as_one(with_values(near, self.ranges[1]), form.scatter)
        ridge = choose_ridge("auto", stats, self.dtype)
        for _ in range(FILLING_PASSES):
            covariance = self.backend.algebra.estimated(form, stats.scatter, stats.counts, ridge)
            gaussian = Components(np.zeros(1), stats.means, covariance)
            stats = rows.expectation(gaussian, form.scatter, ridge=ridge).stats or stats
        return self._completed(gaussian)

    @property
    def filled_rows(self) -> Rows:
        """The rows, with each missing or imprecise value at its expectation under one Gaussian."""
        return self._by_one_gaussian[0]

    @lazy
    def filled(self) -> LoadedRows:
        """The `filled_rows`, loaded."""
        return self.resident if self.filled_rows is self.rows else self.backend.load(self.filled_rows)

    def filled_by(self, components: Components) -> LoadedRows:
        """As `filled`, under a mixture. Missing values are drawn, since their mean may lie between the components."""
        if self.filled_rows is self.rows:
            return self.resident
        if self._last_filled is None or self._last_filled[0] is not components:  # a search's best often stays
            self._last_filled = components, self.backend.load(self._completed(components, 0)[0])
        return self._last_filled[1]

    def _as_one(self, rows: Rows, form: Scatter) -> ClusterStats:
        return self.backend.load(replace(rows, labels=np.zeros(len(rows), np.int64), errors=None)).labelled(
            range(1), form
        )

    @lazy
    def whole(self) -> ClusterStats:
        """The statistics of the `filled` rows as one cluster, but for outliers; diagonal ones if they are `WIDE`."""
        return carry_out(self._whole())

    def _whole(self) -> Plan[ClusterStats]:
        form = FULL if self.n_features <= WIDE else DIAG
        near = yield from self._cluster(self.filled, self.bulk, False, form)
        return near or self._as_one(self.filled_rows, form)

    def _cluster(self, values: LoadedRows, ruler: Components, far: bool, form: Scatter) -> Plan[ClusterStats | None]:
        """Return, as one cluster, the ``values`` that are ``far`` beyond chance by a ``ruler``, or else the others."""
        threshold = Threshold(values, ruler, self._level)
        return batched(_clusters, (self.kind, far, form), (self.backend, threshold, far, form))

    def with_unseen_spread(self, stats: ClusterStats) -> ClusterStats:
        """Widen statistics of the `filled` rows, since filled-in values vary too little."""
        if (unknown := self._by_one_gaussian[1]) is None:
            return stats
        scatter = stats.form.add_to_diagonal(stats.scatter, unknown * stats.sums_of_squares)
        return ClusterStats.centred(stats.counts, stats.means, scatter, stats.form)

    def partition_by(self, components: Components, form: Scatter) -> ClusterStats:
        """Return the statistics of the `filled_by` rows, each in its class or in the likeliest of the Gaussians."""
        return carry_out(self.plan_partition(components, form))

    def plan_partition(self, components: Components, form: Scatter) -> Plan[ClusterStats]:
        """Return the plan of `partition_by`."""
        gaussians = replace(components, noise=None) if components.noise else components
        values = self.filled_by(components)
        if self.rows.missing and self.rows.errors is None:
            nearest = values.evaluate(gaussians, "label", self.dtype)
            values = self.backend.load(without_invented_spread(values.visited(), self.rows, nearest))
        request = self.backend, values, gaussians, form
        return (yield from batched(_partitions, (self.kind, form), request)).with_empty_at()

    def outliers_from(self, mixture: Mixture, values: LoadedRows, form: Scatter) -> Plan[ClusterStats | None]:
        """Return the statistics of the `filled_by` ``values`` that lie beyond chance from every component, if any."""
        return self._cluster(values, distances(mixture), True, DIAG if form.pooled else form)

    def labels(self, components: Components, dtype: np.dtype | None = None) -> Array:
        """Return each row's class, if the ``components`` include one for it, or else its likeliest component."""
        likeliest, known = self.resident.evaluate(components, "label", dtype or self.dtype), self.rows.labels
        if known is None:
            return likeliest
        return np.where((known >= 0) & (known < len(components.means)), known, likeliest)

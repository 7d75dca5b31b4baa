"""The rows on which a search is made."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...core.backend import Backend
from ...core.mixture import Mixture
from ...core.rows import DOUBLE, Rows
from ...core.runtime import lazy
from ...core.scatter import DIAG, FULL, Array, Scatter
from ...core.stats import ClusterStats
from ...data.dataset import Dataset, InMemory
from ...data.sampling import all_or_sample
from ...models import queries
from ...models.covariance_models import MODELS
from ...models.errors import ridge_under_errors, weighted_by_precision
from ...models.m_step import MaximumLikelihood
from ...models.ridge import choose_ridge
from ...models.rounding import Rounding
from ..e_step import EStep
from ..em import climb
from ..initialisation import SAMPLE_NUMBERS, SAMPLE_ROWS, check_observed
from ..labelled import centre_empty_clusters
from ..noise import with_noise
from ..run import Goal, Run
from .far_rows import with_far_rows

FEWEST_ROWS, ROWS_PER_PARAMETER = 10_000, 5

LEAST_NOISE = 0.01
"""The least weight with which the noise begins a climb. From zero it could never grow."""

WIDE = 64
"""With more columns than this, starts and filled-in values take no account of correlations."""


def rows_wanted(data: Dataset, n_components: int, n_parameters: int) -> int:
    """Return the size of a sample that shows rare groups and that a model cannot overfit, within a bound on memory."""
    wanted = max(FEWEST_ROWS, ROWS_PER_PARAMETER * n_parameters, min(data.n_rows // 32, SAMPLE_ROWS))
    return max(min(wanted, SAMPLE_NUMBERS // data.n_features), 20 * n_components)


def search_ridge(blur: Array, automatic: Array, reg_covar: float | str) -> Array:
    """Return a `Sample.blur`, or the ridge of the fit if that is more. It is never zero."""
    return np.maximum(blur, automatic if isinstance(reg_covar, str) else reg_covar or automatic)


@dataclass(eq=False)
class Sample:
    """Rows in memory that stand for ``n_all`` rows. Their weights add up to the number of observations they hold."""

    rows: Rows
    backend: Backend
    n_all: int
    noise_bounds: Array | None = None  # the box of the noise, if the model has any

    @classmethod
    def draw(cls, data: Dataset, backend: Backend, size: int, seed: int, sample_size: float) -> Sample:
        """Take about ``size`` rows from data that hold ``sample_size`` observations."""
        if data.merged and len(data.merged.rows) <= size:  # the search can then see every row
            data = InMemory(data.merged.rows)
        rows = all_or_sample(data, size, seed)
        if rows.weights is not None:
            rows = rows if rows.weights.all() else rows.take(np.flatnonzero(rows.weights))
            weights, total = np.asarray(rows.weights, np.float64), sample_size
            if data.n_rows > size:
                total = min(sample_size, len(rows))
            even = weights.min() == weights.max() and abs(total / len(rows) - 1) < 1e-9
            rows = replace(rows, weights=None if even else weights / rows.weight * total)
        if rows.missing:
            check_observed(np.isnan(rows.X), data.n_rows > size)
        if data.n_rows > size:
            rows = with_far_rows(rows, data, backend)
        return cls(rows if rows.n_jobs == data.n_jobs else replace(rows, n_jobs=data.n_jobs), backend, data.n_rows)

    @lazy
    def e_step(self) -> EStep:
        """The passes over these rows."""
        return EStep(InMemory(self.rows), self.backend)

    @property
    def is_plain(self) -> bool:
        """Whether the rows are few, and have no noise, so that the steps of their search can be `batched`."""
        return self.e_step.kernels is not None and self.noise_bounds is None

    def suits_kernels(self, n_components: int) -> bool:
        """Whether it `is_plain`, and passes with this many components can be batched too."""
        return self.is_plain and self.e_step.suits_kernels(n_components)

    @lazy
    def rounding(self) -> Rounding:
        """How coarsely the columns were recorded."""
        return Rounding.of(self.rows)

    @property
    def blur(self) -> Array:
        """The variances by which a search blurs the rows, if the ridge is less."""
        return self.rounding.blur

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

    @lazy
    def filled(self) -> Rows:
        """The rows, with each missing value at its expectation under one Gaussian, and imprecise rows weighted down."""
        if not self.rows.missing:
            return weighted_by_precision(self.rows)
        self.rows.check_finite()
        model = MODELS["full" if self.rows.n_features <= WIDE else "diag"]
        e_step = EStep(InMemory(replace(self.rows, labels=None)), self.backend)
        stats = e_step.partition(np.array([np.nanmean(self.rows.X, 0, dtype=np.float64)]), model.scatter)
        m_step = MaximumLikelihood(model, choose_ridge("auto", stats, e_step.data.dtype))
        climb([run := Run(m_step.maximise(stats, None), m_step, e_step, Goal(1e-3, 10))])
        return self.filled_by(run.mixture)

    def filled_by(self, mixture: Mixture) -> Rows:
        """Return the rows, with each missing value at its expectation under a ``mixture``."""
        if not self.rows.missing:
            return weighted_by_precision(self.rows)
        X = queries.impute(self.rows, mixture.components(), self.backend, self.e_step.data.dtype)
        return weighted_by_precision(replace(self.rows, X=X, missing=False))

    @lazy
    def whole(self) -> ClusterStats:
        """The statistics of the `filled` rows as one cluster; diagonal ones if they are `WIDE`."""
        return self.statistics(np.zeros(len(self.rows), np.int64), 1, FULL if self.rows.n_features <= WIDE else DIAG)

    def ridge(self, reg_covar: float | str, partition: ClusterStats) -> Array:
        """Return the ridge of a fit to these rows."""
        ridge = choose_ridge(reg_covar, partition, self.e_step.data.dtype)
        return ridge_under_errors(ridge, self.rows) if isinstance(reg_covar, str) else ridge

    def statistics(self, labels: Array, n_clusters: int, form: Scatter, rows: Rows | None = None) -> ClusterStats:
        """Return the statistics of a partition of the `filled` rows, or of ``rows`` filled in another way."""
        rows = replace(self.filled if rows is None else rows, labels=labels)
        return centre_empty_clusters(self.backend.labelled(rows, range(n_clusters), form))

    @lazy
    def _evaluated(self) -> deque[tuple[Mixture, Array]]:
        return deque(maxlen=2)  # the best mixture, and its rival

    def evaluate(self, mixture: Mixture, output: Literal["label", "score"]) -> Array:
        """Return each row's likeliest component or its log-likelihood. On many rows, one pass serves for both."""
        dtype = self.e_step.data.dtype
        if self.e_step.is_small:
            return self.backend.evaluate(self.rows, mixture.components(), output, dtype)
        both = next((found for known, found in self._evaluated if known is mixture), None)
        if both is None:
            both = self.backend.evaluate(self.rows, mixture.components(), "best", dtype)
            self._evaluated.append((mixture, both))
        return both[:, 0].astype(np.int64) if output == "label" else both[:, 1]

    def assign(self, mixture: Mixture) -> Array:
        """Return each row's label, or else its likeliest component. That is -1 for noise, unless all rows are."""
        rows, likeliest = self.rows, self.evaluate(mixture, "label")
        if mixture.noise and likeliest.max() < 0:
            return self.assign(replace(mixture, noise=None))
        return likeliest if rows.labels is None else np.where(rows.labels >= 0, rows.labels, likeliest)

    def with_noise(self, mixture: Mixture, stats: ClusterStats) -> Mixture:
        """Give a mixture that was made from ``stats`` any noise: the weight that those lack, or at least a little."""
        if self.noise_bounds is None:
            return mixture
        return with_noise(mixture, self.noise_bounds, max(1 - stats.counts.sum() / self.rows.weight, LEAST_NOISE))

    def noise_responsibilities(self, mixture: Mixture) -> Array:
        """Return the chance that each row is noise, but for rounding."""
        assert mixture.noise is not None
        scores = self.backend.evaluate(self.rows, mixture.components(), "score", DOUBLE)
        levels = mixture.noise.log_weight - ~np.isnan(self.rows.X) @ np.log(mixture.noise.widths)
        return np.exp(levels - scores)

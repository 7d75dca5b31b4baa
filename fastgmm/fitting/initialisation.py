"""Starting points for EM."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.covariance import SingularCovariance
from ..core.mixture import Components, Mixture
from ..core.rows import LARGEST, Rows
from ..core.runtime import lazy
from ..core.scatter import DIAG
from ..core.stats import Array, ClusterStats
from ..data.arrays import check_total_weight
from ..data.dataset import InMemory
from ..data.sampling import everything, sample
from ..models.m_step import MStep
from .e_step import EStep
from .kmeans import KMeans
from .noise import with_noise
from .progress import Progress
from .settings import Settings

SAMPLE_ROWS, SAMPLE_NUMBERS = 100_000, 2**23


def _is_complete(rows: Rows) -> bool:
    return not rows.unflagged().missing


def check_observed(missing: Array, sampled: bool) -> None:
    """Refuse rows in which a column is always ``missing``."""
    if (never := np.flatnonzero(missing.all(0))).size:
        advice = " That is among the rows sampled for the start: raise init_size." if sampled else ""
        raise ValueError(f"Column {never[0]} has no observed value: it is all NaN.{advice}")


def _complete(rows: Rows, sampled: bool) -> Rows:
    """Return the complete rows if they are the majority, or else all with the column means filled in."""
    check_observed(missing := np.isnan(rows.X), sampled)
    complete = ~missing.any(1)
    if 2 * (subset := rows.take(np.flatnonzero(complete))).weight > rows.weight and 2 * len(subset) > len(rows):
        return subset
    return replace(rows, X=np.where(missing, np.nanmean(rows.X, 0, dtype=np.float64), rows.X))


@dataclass(frozen=True)
class Start:
    """The ``stats`` for the first M-step, and the ``partition`` by nearest centre that sets the ridge and priors."""

    stats: ClusterStats
    partition: ClusterStats


def with_given(mixture: Mixture, settings: Settings) -> Mixture:
    """Return the mixture with the caller's starting values put in."""
    values = {"weights": settings.weights_init, "means": settings.means_init, "covariance": settings.covariance_init}
    given: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if mixture.noise and settings.weights_init is not None:
        given["noise"] = replace(mixture.noise, weight=1 - settings.weights_init.sum())
    return replace(mixture, **given) if given else mixture


def class_statistics(e_step: EStep, whole: ClusterStats, n_classes: int) -> ClusterStats:
    """Return the statistics of each class's labelled rows, over all the data. ``whole`` fills in missing values."""
    backend, variances = e_step.backend, whole.sums_of_squares[0] / (whole.counts[0] or 1)
    anywhere = Components.unit(np.tile(whole.means, (n_classes, 1)), np.sqrt(np.where(variances > 0, variances, 1)))

    def job(rows: Rows) -> ClusterStats | None:
        assert rows.labels is not None
        weights = (rows.labels >= 0) * (1.0 if rows.weights is None else rows.weights)
        return backend.expectation(replace(rows, weights=weights, errors=None), anywhere, whole.form).stats

    return e_step.data.fold(job)


def first_mixture(start: Start, m_step: MStep, settings: Settings, noise_bounds: Array | None) -> Mixture:
    """Return the mixture that an M-step makes of a ``start``, with the caller's starting values put in."""
    try:
        mixture = m_step.maximise(start.stats, None)
    except SingularCovariance:
        if settings.covariance_init:  # the partition's covariances are not wanted anyway
            weights = np.maximum(start.stats.counts / start.stats.counts.sum(), np.finfo(float).tiny)
            mixture = Mixture(weights, start.stats.means, settings.covariance_init)
        else:
            mixture = m_step.maximise(start.partition, None)  # single rows have no covariance without a ridge
    return with_given(with_noise(mixture, noise_bounds), settings)


def _has_coinciding_centres(centres: Array, partition: ClusterStats) -> bool:
    """Whether some centre is so near another, as in a scale mixture, that distance cannot share out their rows."""
    pooled = partition.sums_of_squares.sum(0) / partition.counts.sum()
    scaled = (centres - centres[0]) / np.sqrt(np.where(pooled > 0, pooled, np.inf))
    for k, centre in enumerate(scaled[:-1]):
        distances = np.square(scaled[k + 1 :] - centre).sum(1)
        starved = np.minimum(partition.counts[k + 1 :], partition.counts[k]) == 0
        if (starved & (distances < 1)).any():
            return True
    return False


@dataclass
class Initialiser:
    """Draws the starts of one fit. Centres come from a sample in memory, and statistics from all the rows."""

    e_step: EStep
    settings: Settings
    progress: Progress
    n_classes: int = 0

    @property
    def rng(self) -> np.random.RandomState:
        """The one random stream of all restarts."""
        return self.progress.rng

    @lazy
    def _kmeans(self) -> KMeans:
        data, size = self.e_step.data, self.settings.init_size
        at_hand = isinstance(data, InMemory) and _is_complete(data.rows)
        if size is None and not at_hand:  # incomplete rows would have to be copied, so they are sampled as a source is
            size = max(min(SAMPLE_ROWS, SAMPLE_NUMBERS // data.n_features), 20 * self.settings.n_components)
        if size is None or size >= data.n_rows:
            rows = everything(data)
        else:
            self.progress.sample_seed = self.progress.sample_seed or int(self.rng.randint(1, 2**31 - 1))
            rows = sample(data, size, self.progress.sample_seed)
        check_total_weight(rows.weight)
        if not (at_hand or _is_complete(rows)):
            rows = _complete(rows, len(rows) < data.n_rows)
        merged = data.merged if at_hand and (size is None or size >= data.n_rows) else None
        return KMeans(replace(rows, missing=False, n_jobs=data.n_jobs), self.e_step.backend, merged)

    def _partition(self, centres: Array, units: Array | None = None) -> ClusterStats:
        return self.e_step.partition(centres, self.settings.model.scatter, units)

    def _classes(self) -> tuple[Array, Array]:
        """The mean of each class's labelled rows over all the data, and each column's deviation within classes."""
        kmeans = self._kmeans
        whole = ClusterStats.centred(np.ones(1), kmeans.mean[None], kmeans.variances[None], DIAG)
        stats = class_statistics(self.e_step, whole, self.n_classes)
        variances = np.where(kmeans.variances > 0, kmeans.variances, 1)
        # A few labels say little about a spread, so a part of the column's own is added.
        return stats.means, np.sqrt(stats.scatter.sum(0) / (stats.counts.sum() or 1) + variances / 20)

    def _random_rows(self) -> Array:
        weights, n_rows, K = self._kmeans.rows.weights, len(self._kmeans.rows), self.settings.n_components
        even = weights is None or weights.min() == weights.max()
        chances = None if weights is None or even else weights / weights.sum(dtype=np.float64)
        enough = (n_rows if chances is None else np.count_nonzero(chances)) >= K
        return self._kmeans.at(self.rng.choice(n_rows, K, replace=not enough, p=chances))

    def _random_responsibilities(self) -> ClusterStats:
        rows, K, total = self._kmeans.rows, self.settings.n_components, None
        for start in range(0, len(rows), step := max(1, LARGEST // K)):
            block = replace(rows.take(slice(start, start + step)), n_jobs=rows.n_jobs)
            resp = self.rng.uniform(size=(len(block), K))
            stats = self.e_step.backend.weighted(block, resp / resp.sum(1, keepdims=True), self.settings.model.scatter)
            total = stats if total is None else total + stats
        assert total is not None
        return total

    def draw(self) -> Start:
        """Return the next start. Given means and labelled rows take precedence over ``init_params``."""
        K, means, method = self.settings.n_components, self.settings.means_init, self.settings.init_params
        if means is not None:
            stats = self._partition(means)
            if not (stats.any_empty and _has_coinciding_centres(means, stats)):
                return Start(stats, stats)
        if self.n_classes:
            centres, units = self._classes()
            stats = self._partition(centres if self.n_classes == K else self._kmeans.seeds(K, self.rng, centres), units)
            return Start(stats, stats)
        if method == "random":
            stats = self._random_responsibilities()
            partition = self._partition(self._kmeans.seeds(K, np.random.RandomState(0)))
            return Start(stats.scaled(partition.counts.sum() / stats.counts.sum()), partition)
        if method in ("k-means++", "random_from_data"):  # each component starts as one row
            centres = self._kmeans.seeds(K, self.rng) if method == "k-means++" else self._random_rows()
            partition = self._partition(centres)
            single = ClusterStats.centred(np.ones(K), centres, np.zeros_like(partition.squares), partition.form)
            return Start(single, partition)
        kmeans, data = self._kmeans, self.e_step.data
        seeds, has_all_rows = kmeans.seeds(K, self.rng), isinstance(data, InMemory) and kmeans.rows.X is data.rows.X
        if has_all_rows and K > 1:
            stats = kmeans.clusters(seeds, self.settings.model.scatter)
        else:
            stats = self._partition(kmeans.lloyd(seeds))
        return Start(stats, stats)

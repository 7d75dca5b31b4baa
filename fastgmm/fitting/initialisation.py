"""scikit-learn's starting points for EM, the caller's starting values, and the order of the components."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..core.backend import LoadedRows, n_draws
from ..core.mixture import Components, Mixture
from ..core.rows import LARGEST, Rows
from ..core.runtime import lazy
from ..core.scatter import DIAG
from ..core.stats import Array, ClusterStats
from ..data.arrays import check_total_weight
from ..data.dataset import InMemory
from ..data.loaded import LoadedData, UploadedSource
from ..data.sampling import all_or_sample, check_observed, complete_rows, random_rows, winsorised
from ..models.rounding import FEWEST_ROWS
from .family import Result
from .progress import Progress
from .sample import SAMPLE_NUMBERS, SAMPLE_ROWS
from .settings import Settings


class DrawnStart(NamedTuple):
    """The ``stats`` for the first M-step, and the ``partition`` by nearest centre that sets the ridge and priors."""

    stats: ClusterStats
    partition: ClusterStats


def with_given(mixture: Mixture, settings: Settings) -> Mixture:
    """Return the mixture with the caller's starting values put in."""
    values = {"means": settings.means_init, "covariance": settings.covariance_init}
    given: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if (weights := settings.weights_init) is not None:  # any component beside the Gaussians has what they leave
        mixture = mixture.reweighted(np.append(weights, 1 - weights.sum())[: len(mixture.all_weights)])
    return replace(mixture, **given) if given else mixture


def class_statistics(rows: LoadedData, whole: ClusterStats, n_classes: int) -> ClusterStats:
    """Return the statistics of each class's labelled rows, over all the data. ``whole`` fills in missing values."""
    variances = whole.sums_of_squares[0] / (whole.counts[0] or 1)
    anywhere = Components.unit(np.tile(whole.means, (n_classes, 1)), np.sqrt(np.where(variances > 0, variances, 1)))

    def labelled_only(chunk: Rows) -> Rows:
        assert chunk.labels is not None
        return replace(
            chunk, weights=(chunk.labels >= 0) * (1.0 if chunk.weights is None else chunk.weights), errors=None
        )

    form, labelled = whole.form, LoadedData(rows.data.changed(labelled_only), rows.backend)
    return labelled.fold(lambda chunk: chunk.expectation(anywhere, form).stats)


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

    rows: LoadedData
    settings: Settings
    progress: Progress
    n_classes: int = 0

    @lazy
    def _sample(self) -> Rows:
        """The rows from which centres are drawn. None of them misses a value."""
        data, size, progress = self.rows.data, self.settings.init_size, self.progress
        whole = data.rows if isinstance(data, InMemory) and not isinstance(data, UploadedSource) else None
        is_at_hand = whole is not None and not whole.unflagged().missing
        if size is None:  # incomplete rows would have to be copied, so they are sampled as a source is
            usual = max(min(SAMPLE_ROWS, SAMPLE_NUMBERS // data.n_features), 20 * self.settings.n_components)
            size = data.n_rows if is_at_hand else usual
        if whole is not None and is_at_hand and size >= data.n_rows:
            check_total_weight(whole.weight)
            return whole
        if size < data.n_rows:
            progress.sample_seed = progress.sample_seed or int(progress.rng.randint(1, 2**31 - 1))
        rows = all_or_sample(data, size, progress.sample_seed or 0)
        check_total_weight(rows.weight)
        check_observed(rows, len(rows) < data.n_rows)
        return replace(complete_rows(rows), n_jobs=data.n_jobs)

    @lazy
    def _loaded(self) -> LoadedRows:
        data, resident = self.rows.data, self.rows.resident
        if resident is not None and isinstance(data, InMemory) and self._sample is data.rows:
            return resident
        return self.rows.backend.load(self._sample)

    def _seeds(self, rng: np.random.RandomState, given: Array | None = None) -> Array:
        K = self.settings.n_components
        return self._loaded.seeds(K, rng.random_sample(n_draws(K, 0 if given is None else len(given))), given)

    def _partition(self, centres: Array, units: Array | None = None) -> ClusterStats:
        return self.rows.partition(centres, self.settings.family.model.scatter, units)

    def _units_for(self, means: Array) -> Array | None:
        """Return each column's deviation, if distances in those give tighter groups than the columns' own units do.

        Otherwise one wide column would decide alone which of the given ``means`` a row begins with.
        """
        if len(means) == 1 or (self.settings.covariance_init is not None and self.settings.weights_init is not None):
            return None
        some = winsorised(all_or_sample(self.rows.data, FEWEST_ROWS + 20 * len(means), seed=1))
        rows = LoadedData(InMemory(some), self.rows.backend)
        squares = (plain := rows.partition(means, DIAG)).scatter.sum(0)
        varies = squares > 1e-24 * plain.counts @ plain.means**2  # by more than rounding
        units = np.sqrt(np.where(varies, squares / plain.counts.sum(), 1))
        ratios = rows.partition(means, DIAG, units).scatter.sum(0)[varies] / squares[varies]
        return units if np.log(np.maximum(ratios, 1e-300)).sum() < 0 else None

    def _classes(self) -> tuple[Array, Array]:
        """The mean of each class's labelled rows over all the data, and each column's deviation within classes."""
        as_one = replace(self._sample, labels=np.zeros(len(self._sample), np.int8), missing=False)
        whole = self.rows.backend.load(as_one).labelled(range(1), DIAG)
        stats, variances = class_statistics(self.rows, whole, self.n_classes), whole.covariances[0]
        # A few labels say little about a spread, so a part of the column's own is added.
        within = stats.scatter.sum(0) / (stats.counts.sum() or 1)
        return stats.means, np.sqrt(within + np.where(variances > 0, variances, 1) / 20)

    def _random_responsibilities(self) -> ClusterStats:
        rows, K, total = self._sample, self.settings.n_components, None
        for start in range(0, len(rows), step := max(1, LARGEST // K)):
            block = rows.take(slice(start, start + step))
            resp = self.progress.rng.uniform(size=(len(block), K))
            block = replace(block, resp=resp / resp.sum(1, keepdims=True), n_jobs=rows.n_jobs, missing=False)
            stats = self.rows.backend.load(block).weighted(self.settings.family.model.scatter)
            total = stats if total is None else total + stats
        assert total is not None
        return total

    def draw(self) -> DrawnStart:
        """Return the next start. Given means and labelled rows take precedence over ``init_params``."""
        settings, rng = self.settings, self.progress.rng
        K, means, method = settings.n_components, settings.means_init, settings.init_params
        if means is not None:
            stats = self._partition(means, self._units_for(means))
            if not (stats.any_empty and _has_coinciding_centres(means, stats)):
                return DrawnStart(stats, stats)
        if self.n_classes:
            centres, units = self._classes()
            stats = self._partition(centres if self.n_classes == K else self._seeds(rng, centres), units)
            return DrawnStart(stats, stats)
        if method == "random":
            stats = self._random_responsibilities()
            partition = self._partition(self._seeds(np.random.RandomState(0)))
            return DrawnStart(stats.scaled(partition.counts.sum() / stats.counts.sum()), partition)
        if method in ("k-means++", "random_from_data"):  # each component starts as one row
            centres = self._seeds(rng) if method == "k-means++" else random_rows(self._sample, K, rng)
            partition = self._partition(centres)
            single = ClusterStats.centred(np.ones(K), centres, np.zeros_like(partition.squares), partition.form)
            return DrawnStart(single, partition)
        centres, stats = self._loaded.kmeans(self._seeds(rng), settings.family.model.scatter)
        stats = stats if self._loaded is self.rows.resident else self._partition(centres)
        return DrawnStart(stats, stats)


# ---------------------------------------------------------------- the order of the components that a search has found


@np.errstate(divide="ignore")
def matching_given(mixture: Mixture, settings: Settings, n_classes: int) -> Array:
    """Return the order in which the components suit the caller's starting weights and covariances best.

    The first ``n_classes`` belong to their classes, and keep their places.
    """
    K, d = mixture.means.shape
    fits = np.zeros((K, K))  # the mean log-likelihood of the rows of each component, under each given one
    if settings.weights_init is not None:
        fits += np.log(np.maximum(settings.weights_init, 1e-300))[:, None]
    if (given := settings.covariance_init) is not None:
        found = mixture.covariance
        if given.scatter.matrices:
            precisions, values = given.precisions(), found.as_matrices(found.values, K, d)
        else:
            precisions, values = np.broadcast_to(given.precisions(), (K, d)), np.broadcast_to(found.variances, (K, d))
        traces = precisions.reshape(len(precisions), -1) @ values.reshape(K, -1).T
        fits += given.log_determinants(d)[:, None] - traces / 2
    free = linear_sum_assignment((fits * mixture.weights)[n_classes:, n_classes:], maximize=True)[1]
    return np.concatenate([np.arange(n_classes), n_classes + free])


def _first_that_varies(means: Array, variances: Array) -> list[float]:
    """Return the first column of the ``means`` that differs between components by more than rounding."""
    for j in range(means.shape[1]):
        column, least = means[:, j].tolist(), min(variances[:, j % variances.shape[1]].tolist())
        if math.dist(column, column[:1] * len(column)) > 1e-6 * math.sqrt(least):
            return column
    return means[:, 0].tolist()


def by_first_column(result: Result, n_classes: int) -> Result:
    """Sort all but the first ``n_classes`` components by their means in the first column that varies."""
    mixture = result.mixture
    keys = [-np.inf] * n_classes + _first_that_varies(mixture.means[n_classes:], mixture.covariance.variances)
    if keys == sorted(keys):
        return result
    order = np.argsort(keys, kind="stable")
    return replace(result, mixture=mixture.take(order), blur=None if result.blur is None else result.blur[order])

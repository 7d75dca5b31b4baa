"""Starting points for EM."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.lazy import lazy
from ..core.parameters import Components
from ..core.rows import LARGEST, Rows
from ..core.stats import Array, ClusterStats
from ..data.arrays import check_total_weight
from ..data.dataset import InMemory
from ..data.sampling import everything, sample
from .em import Search
from .kmeans import KMeans
from .passes import Passes

SAMPLE_ROWS, SAMPLE_NUMBERS = 100_000, 2**23


def _is_whole(rows: Rows) -> bool:
    return not rows.missing or rows.common_patterns[0].index is None


def _complete(rows: Rows, sampled: bool) -> Rows:
    """Return rows without gaps: the complete ones if they are the majority, else all with column means filled in."""
    missing = np.isnan(rows.X)
    if (never := np.flatnonzero(missing.all(0))).size:
        advice = " That is among the rows sampled for the start: raise init_size." if sampled else ""
        raise ValueError(f"Column {never[0]} has no observed value: it is all NaN.{advice}")
    complete = ~missing.any(1)
    if 2 * (subset := rows.take(np.flatnonzero(complete))).weight > rows.weight and 2 * len(subset) > len(rows):
        return subset
    return replace(rows, X=np.where(missing, np.nanmean(rows.X, 0, dtype=np.float64), rows.X))


@dataclass(frozen=True)
class Start:
    """The ``stats`` for the first M-step, and the ``partition`` by nearest centre that sets the ridge and priors."""

    stats: ClusterStats
    partition: ClusterStats


@dataclass
class Starts:
    """Draws the starts of one fit. Centres come from a sample in memory, and statistics from all the rows."""

    passes: Passes
    n_components: int
    method: str
    search: Search
    sample_size: int | None = None
    means: Array | None = None
    n_classes: int = 0

    @property
    def rng(self) -> np.random.RandomState:
        """The one random stream of all restarts."""
        return self.search.rng

    @lazy
    def _kmeans(self) -> KMeans:
        data, size = self.passes.data, self.sample_size
        whole = isinstance(data, InMemory) and _is_whole(data.rows)
        if size is None and not whole:  # rows with gaps would have to be copied, so they are sampled as a source is
            size = max(min(SAMPLE_ROWS, SAMPLE_NUMBERS // data.n_features), 20 * self.n_components)
        if size is None or size >= data.n_rows:
            rows = everything(data)
        else:
            self.search.sample_seed = self.search.sample_seed or int(self.rng.randint(1, 2**31 - 1))
            rows = sample(data, size, self.search.sample_seed)
        check_total_weight(rows.weight)
        if not (whole or _is_whole(rows)):
            rows = _complete(rows, len(rows) < data.n_rows)
        return KMeans(Rows(rows.X, rows.weights, n_jobs=data.n_jobs), self.passes.backend)

    def _classes(self) -> tuple[Array, Array]:
        """The mean of each class's labelled rows over all the data, and each column's deviation within classes."""
        backend, variances = self.passes.backend, np.where(self._kmeans.variances > 0, self._kmeans.variances, 1)
        anywhere = Components.unit(np.tile(self._kmeans.mean, (self.n_classes, 1)), np.sqrt(variances))

        def job(rows: Rows) -> ClusterStats | None:
            assert rows.labels is not None
            weights = (rows.labels >= 0) * (1.0 if rows.weights is None else rows.weights)
            return backend.expectation(replace(rows, weights=weights), anywhere, "diag").stats

        stats = self.passes.data.fold(job)
        # A few labels say little about a spread, so a share of the column's own is added.
        return stats.means, np.sqrt(stats.scatter.sum(0) / (stats.counts.sum() or 1) + variances / 20)

    def _random_rows(self) -> Array:
        weights, n_rows = self._kmeans.rows.weights, len(self._kmeans.rows)
        even = weights is None or weights.min() == weights.max()
        chances = None if weights is None or even else weights / weights.sum(dtype=np.float64)
        spare = min(n_rows, n_rows if chances is None else np.count_nonzero(chances)) >= self.n_components
        return self._kmeans.at(self.rng.choice(n_rows, self.n_components, replace=not spare, p=chances))

    def _random_responsibilities(self) -> ClusterStats:
        rows, K, total = self._kmeans.rows, self.n_components, None
        assert self.passes.scatter
        for start in range(0, len(rows), step := max(1, LARGEST // K)):
            block = replace(rows.take(slice(start, start + step)), n_jobs=rows.n_jobs)
            resp = self.rng.uniform(size=(len(block), K))
            stats = self.passes.backend.weighted(block, resp / resp.sum(1, keepdims=True), self.passes.scatter)
            total = stats if total is None else total + stats
        assert total is not None
        return total

    def draw(self) -> Start:
        """Return the next start. Given means and labelled rows take precedence over the ``method``."""
        K, partition = self.n_components, self.passes.partition
        if self.means is not None:
            centres = self.means
        elif self.n_classes:
            centres, units = self._classes()
            stats = partition(centres if self.n_classes == K else self._kmeans.seeds(K, self.rng, centres), units)
            return Start(stats, stats)
        elif self.method == "kmeans":
            centres = self._kmeans.lloyd(self._kmeans.seeds(K, self.rng))
        elif self.method == "random":
            stats = self._random_responsibilities()
            scale = partition(self._kmeans.seeds(K, np.random.RandomState(0)))
            return Start(stats.scaled(scale.counts.sum() / stats.counts.sum()), scale)
        else:  # each component starts as one row
            centres = self._kmeans.seeds(K, self.rng) if self.method == "k-means++" else self._random_rows()
            scale = partition(centres)
            return Start(ClusterStats.centred(np.ones(K), centres, np.zeros_like(scale.squares)), scale)
        stats = partition(centres)
        return Start(stats, stats)

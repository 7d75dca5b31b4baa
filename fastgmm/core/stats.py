"""Per-cluster sufficient statistics, and how they merge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from .. import __version__
from .runtime import lazy
from .scatter import DIAG, FULL, SCATTERS, Array, Scatter
from .table import Report, Table, format_count, heaviest, moments_tables, plural


@lru_cache(maxsize=256)
def _classes_and_zeros(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return read-only arrays that all centred statistics share, whose means have this ``shape``."""
    return np.broadcast_to(np.arange(shape[-2]), shape[-2]), np.broadcast_to(0.0, shape)


@dataclass(frozen=True, eq=False, repr=False)
class ClusterStats(Report):
    """Counts, means and scatter of each cluster. ``a + b`` merges two of them, aligning on their classes.

    Moments are kept about an anchor near each cluster, so merging loses nothing to large offsets.

    Attributes
    ----------
    classes : ndarray of shape (K,)
        The distinct labels, sorted.
    counts : ndarray of shape (K,)
        Total weight of each cluster.
    weights : ndarray of shape (K,)
        Each cluster's fraction of the total weight.
    sums, means : ndarray of shape (K, d)
        Weighted sum and mean of each cluster's rows.
    scatter : ndarray of shape (K, d, d), or (K, d) for ``scatter="diag"``
        Weighted sum of outer products about the cluster's mean.
    covariances : ndarray, shaped as ``scatter``
        The maximum-likelihood estimates, ``scatter / counts``. They are zero for an empty cluster.
    columns : tuple of str, or None
        The names of the columns, if the data had any. Statistics with other names cannot be added.
    noise : float
        The weight that a model's noise component took, and that is in no cluster.

    Examples
    --------
    >>> stats = fastgmm.cluster_stats(X[:70], species[:70]) + fastgmm.cluster_stats(X[70:], species[70:])
    >>> print(stats)  # a table of the counts, weights, means and standard deviations
    """

    classes: Array
    counts: Array
    anchors: Array  # (K, d)
    firsts: Array  # (K, d): sum of r (x - anchor)
    squares: Array  # sum of r (x - anchor)(x - anchor)'
    form: Scatter  # of `squares` and `scatter`
    columns: tuple[str, ...] | None = None
    noise: float = 0.0

    @classmethod
    def centred(cls, counts: Array, means: Array, scatter: Array, form: Scatter, noise: Any = 0.0) -> ClusterStats:
        """Build the statistics of classes 0 to K - 1 from their means and the scatter about those."""
        stats = object.__new__(cls)  # every step comes here, and a frozen class's constructor is slow
        classes, firsts = _classes_and_zeros(means.shape)
        fields: dict[str, Any] = {
            "classes": classes,
            "counts": counts,
            "anchors": means,
            "firsts": firsts,
            "squares": scatter,
        }
        fields.update(form=form, columns=None, noise=noise, means=means, scatter=scatter)
        object.__setattr__(stats, "__dict__", fields)
        return stats

    @property
    def parts(self) -> Sequence[Any]:
        """What differs between the statistics of a batch."""
        return self.counts, self.means, self.scatter, self.noise

    def rebuilt(self, parts: Sequence[Any]) -> ClusterStats:
        """Return statistics of this form with other `parts`."""
        return self.centred(parts[0], parts[1], parts[2], self.form, parts[3])

    @lazy
    def _divisors(self) -> Array:
        return np.where(self.counts > 0, self.counts, 1.0)[..., None]

    @property
    def any_empty(self) -> bool:
        """Whether some cluster has no weight."""
        return int(np.count_nonzero(self.counts)) < self.counts.size

    @lazy
    def means(self) -> Array:
        """Mean of each cluster, (K, d). An empty cluster has its anchor."""
        return self.anchors + self.firsts / self._divisors

    @property
    def sums(self) -> Array:
        """Sum of each cluster's rows, (K, d)."""
        return self.anchors * self.counts[:, None] + self.firsts

    @lazy
    def scatter(self) -> Array:
        """Sum of outer products about each cluster's mean."""
        root = self.firsts / np.sqrt(self._divisors)
        outer = self.form.outer(root, root)
        return np.subtract(self.squares, outer, out=outer)

    @property
    def weights(self) -> Array:
        """Each cluster's fraction of the total weight, (K,)."""
        return self.counts / (self.counts.sum() + self.noise or 1.0)

    @property
    def covariances(self) -> Array:
        """The scatter over the counts."""
        counts = self.form.per_matrix(self.counts)
        return self.scatter / np.where(counts > 0, counts, 1.0)

    @property
    def sums_of_squares(self) -> Array:
        """The diagonals of ``scatter``."""
        return self.form.diagonal(self.scatter)

    def reduced(self, form: Scatter) -> ClusterStats:
        """Return these statistics, or full ones with their scatter reduced to ``form``."""
        return self if form is self.form else replace(self, squares=form.from_full(self.squares), form=form)

    def about(self, anchors: Array) -> ClusterStats:
        """Return the same statistics, whose ``squares`` are the scatter about the points ``anchors`` (K, d).

        Examples
        --------
        >>> model.statistics(X).about(model.means_).squares.shape
        (3, 4, 4)
        """
        offsets = (self.anchors - anchors) + self.firsts / self._divisors
        root = offsets * np.sqrt(self.counts)[..., None]
        squares = self.scatter + self.form.outer(root, root)
        firsts = offsets * self.counts[..., None]
        return ClusterStats(self.classes, self.counts, anchors, firsts, squares, self.form, self.columns, self.noise)

    def scaled(self, factor: float) -> ClusterStats:
        """Return the statistics of the same rows with every weight multiplied by ``factor``."""
        return replace(
            self, **{name: getattr(self, name) * factor for name in ("counts", "firsts", "squares", "noise")}
        )

    def select(self, keep: Array | slice) -> ClusterStats:
        """Return the clusters that the mask, indices or slice ``keep`` pick. A pooled scatter stays whole."""
        squares = self.squares if self.form.pooled else self.squares[keep]
        return ClusterStats(
            self.classes[keep], self.counts[keep], self.anchors[keep], self.firsts[keep], squares, self.form
        )

    def overall(self) -> ClusterStats:
        """Return the statistics of all the rows as one cluster."""
        heaviest = np.take_along_axis(self.means, self.counts.argmax(-1)[..., None, None], -2)
        total = self.counts.sum(-1, keepdims=True)
        mean = heaviest + (self.counts / np.where(total, total, 1.0))[..., None, :] @ (self.means - heaviest)
        moved = self.about(np.broadcast_to(mean, self.means.shape))
        firsts, squares = moved.firsts.sum(-2, keepdims=True), moved.squares.sum(self.form.axis, keepdims=True)
        return ClusterStats(np.arange(1), total, mean, firsts, squares, self.form)

    def with_empty_at(self, means: Array | None = None) -> ClusterStats:
        """Give clusters with no weight these ``means``, or else the overall mean, whatever the backend left."""
        if not self.any_empty:
            return self
        means = self.overall().means if means is None else means
        return replace(self, anchors=np.where(self.counts[:, None] > 0, self.anchors, means))

    def _spread_over(self, classes: Array) -> ClusterStats:
        def padded(values: Array) -> Array:
            out = np.zeros((len(classes), *values.shape[1:]))
            out[np.searchsorted(classes, self.classes)] = values
            return out

        squares = self.squares if self.form.pooled else padded(self.squares)
        return ClusterStats(classes, padded(self.counts), padded(self.anchors), padded(self.firsts), squares, self.form)

    def __add__(self, other: ClusterStats) -> ClusterStats:
        if not isinstance(other, ClusterStats):
            return NotImplemented
        a, b = self, other
        if a.squares.shape[1:] != b.squares.shape[1:]:
            raise ValueError(
                "Cannot merge statistics with different columns or kinds of scatter: each cluster's scatter has "
                f"shape {a.squares.shape[1:]} in one and {b.squares.shape[1:]} in the other."
            )
        if a.columns and b.columns and a.columns != b.columns:
            raise ValueError(f"Cannot merge statistics of the columns {a.columns} with those of {b.columns}.")
        if not (len(a.classes) and len(b.classes)):
            return a if len(a.classes) else b
        if (a.classes.dtype.kind in "US") != (b.classes.dtype.kind in "US"):
            raise ValueError("Cannot merge statistics whose labels are strings with ones whose labels are numbers.")
        if not np.array_equal(a.classes, b.classes):
            if {a.classes.dtype.kind, b.classes.dtype.kind} == {"i", "u"}:  # NumPy may join these as floats
                exact = np.uint64 if min(a.classes.min(), b.classes.min()) >= 0 else object
                a, b = (replace(stats, classes=stats.classes.astype(exact)) for stats in (a, b))
            classes = np.union1d(a.classes, b.classes)
            a, b = a._spread_over(classes), b._spread_over(classes)
        counts = a.counts + b.counts
        if not np.array_equal(a.anchors, b.anchors):
            fraction = (b.counts / np.where(counts > 0, counts, 1.0))[:, None]
            shift = b.means - a.means
            anchors = np.where(fraction > 0.5, b.means - (1 - fraction) * shift, a.means + fraction * shift)
            a, b = a.about(anchors), b.about(anchors)
        columns, noise = self.columns or other.columns, self.noise + other.noise
        return ClusterStats(
            a.classes, counts, a.anchors, a.firsts + b.firsts, a.squares + b.squares, a.form, columns, noise
        )

    def __radd__(self, other: int) -> ClusterStats:
        return self if other == 0 else NotImplemented  # lets the built-in sum() start

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return fields | {
            "form": self.form.name if self.form.name in SCATTERS else self.form,
            "fastgmm_version": __version__,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state.get(name) for name in self.__dataclass_fields__})
        vars(self)["noise"] = state.get("noise", 0.0)
        unnamed = DIAG if self.squares.ndim == 2 else FULL  # pickles of 0.1.0 do not name their form
        vars(self)["form"] = SCATTERS.get(state["form"], state["form"]) if "form" in state else unnamed

    def tables(self) -> list[Table]:
        """Return the counts and weights, and the means with their standard deviations."""
        (K, d), covariances, shown = self.means.shape, self.covariances, heaviest(self.counts)
        names = self.classes[shown].tolist()
        noise = [("noise", format_count(self.noise), 1 - self.weights.sum())] if self.noise else []
        sizes = Table(
            [*zip(names, map(format_count, self.counts[shown]), self.weights[shown], strict=True), *noise],
            ["class", "count", "weight"],
            f"ClusterStats of {plural(K, 'class', 'classes')} on {plural(d, 'column')}, "
            f"with covariances of shape {covariances.shape}",
            f"The {len(shown)} largest are shown." if len(shown) < K else "",
        )
        deviations = np.sqrt(np.broadcast_to(self.form.diagonal(covariances), (K, d)).clip(0))
        return [sizes, *moments_tables("class", names, self.columns, self.means[shown], deviations[shown])]


@dataclass
class Summary:
    """What one pass learns. The totals are weighted sums over rows; ``stats`` is absent if none were asked for."""

    weight: Any  # each a float, or for a batch an array
    log_likelihood: Any
    entropy: Any
    stats: ClusterStats | None

    def __add__(self, other: Summary) -> Summary:
        stats = self.stats + other.stats if self.stats and other.stats else None
        return Summary(
            self.weight + other.weight, self.log_likelihood + other.log_likelihood, self.entropy + other.entropy, stats
        )

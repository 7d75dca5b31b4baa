"""A batch of records, such as mixtures or statistics, is one record whose arrays have an extra axis in front.

Records with fewer components than the longest are padded with copies of their first, of negligible weight. So an M-step
needs no mask: its sums over components do not change, and the copies stay as sound as the original.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from .arithmetic import highest, lowest
from .covariance import Covariance
from .mixture import Mixture
from .scatter import Array
from .stats import ClusterStats

Record = TypeVar("Record")

PADDING = 1e-30
"""The weight of a copy, beside that of the original."""


def _map(function: Callable[..., Any], *records: Any) -> Any:
    """Apply ``function`` to the corresponding arrays and floats of some records."""
    first = records[0]
    if isinstance(first, np.ndarray | float):
        return function(*records)
    if isinstance(first, Covariance):
        return type(first)(function(*(r.values for r in records)), function(*(r.factors for r in records)))
    if type(first) is Mixture and not first.noise:  # as below, but sooner
        weights, means = function(*[r.weights for r in records]), function(*[r.means for r in records])
        return Mixture(weights, means, _map(function, *[r.covariance for r in records]))
    if isinstance(first, ClusterStats):
        counts, means, scatter = (function(*(getattr(r, n) for r in records)) for n in ("counts", "means", "scatter"))
        return ClusterStats.centred(counts, means, scatter, first.form)
    if is_dataclass(first):
        mapped = {f.name: _map(function, *(getattr(r, f.name) for r in records)) for f in fields(first)}
        return type(first)(**mapped)  # type: ignore[misc]
    return first


def stack(records: Sequence[Record]) -> Record:
    """Return the batch of some records of one shape."""
    return _map(lambda *arrays: np.array(arrays), *records)


def _padder(sizes: Array, length: int) -> tuple[Callable[[list[Array]], Array], Array]:
    """Return a function that stacks arrays of these lengths, and what each entry's weight is then multiplied by."""
    if lowest(sizes) == length:
        return np.array, np.ones((1, 1))
    places = np.arange(length)
    real = places < sizes[:, None]
    index = (sizes.cumsum() - sizes)[:, None] + places * real
    return lambda arrays: np.concatenate(arrays).take(index, 0), np.where(real, 1, PADDING)


def stack_mixtures(mixtures: Sequence[Mixture], sizes: Array) -> Mixture:
    """Return the batch of some mixtures of one form, which have these numbers of components."""
    covariances, length = [mixture.covariance for mixture in mixtures], int(highest(sizes))
    padded, scales = _padder(sizes, length)
    join: Any = np.array if covariances[0].scatter.pooled else padded
    covariance = type(covariances[0])(join([c.values for c in covariances]), join([c.factors for c in covariances]))
    return Mixture(padded([m.weights for m in mixtures]) * scales, padded([m.means for m in mixtures]), covariance)


def stack_statistics(each: Sequence[ClusterStats], sizes: Array, length: int) -> ClusterStats:
    """Return the batch of some statistics of one form, which have these numbers of clusters, padded to a ``length``."""
    (padded, scales), form, scatters = _padder(sizes, length), each[0].form, [stats.scatter for stats in each]
    scatter = np.array(scatters) if form.pooled else padded(scatters) * form.per_matrix(scales)
    return ClusterStats.centred(
        padded([s.counts for s in each]) * scales, padded([s.means for s in each]), scatter, form
    )


def mixture_at(batch: Mixture, index: int, size: int) -> Mixture:
    """Return one mixture of a batch, without its padding."""
    own, covariance = (index, slice(size)), batch.covariance
    return Mixture(
        batch.weights[own], batch.means[own], type(covariance)(covariance.values[own], covariance.factors[own])
    )


def unstack_mixtures(batch: Mixture) -> list[Mixture]:
    """Return each mixture of a batch, with any padding."""
    covariance = batch.covariance
    return list(map(Mixture, batch.weights, batch.means, map(type(covariance), covariance.values, covariance.factors)))


def mixtures_at(batch: Mixture, which: Array) -> Mixture:
    """Return a copy of some mixtures of a batch, as a smaller batch."""
    covariance = type(batch.covariance)(batch.covariance.values.take(which, 0), batch.covariance.factors.take(which, 0))
    return Mixture(batch.weights.take(which, 0), batch.means.take(which, 0), covariance)


def copy_mixtures(source: Mixture, which: Array, target: Mixture, places: Array) -> None:
    """Write some mixtures of one batch to ``places`` in another."""
    target.weights[places], target.means[places] = source.weights.take(which, 0), source.means.take(which, 0)
    target.covariance.values[places] = source.covariance.values.take(which, 0)
    target.covariance.factors[places] = source.covariance.factors.take(which, 0)


def statistics_at(batch: ClusterStats, index: int, size: int) -> ClusterStats:
    """Return one of a batch of statistics, without its padding."""
    own = index, slice(size)
    return ClusterStats.centred(batch.counts[own], batch.means[own], batch.scatter[own], batch.form)


def take_statistics(batch: ClusterStats, which: Array) -> ClusterStats:
    """Return a copy of some statistics of a batch, as a smaller batch."""
    counts, means, scatter = batch.counts.take(which, 0), batch.means.take(which, 0), batch.scatter.take(which, 0)
    return ClusterStats.centred(counts, means, scatter, batch.form)


def join_statistics(batches: Sequence[ClusterStats]) -> ClusterStats:
    """Return some batches of statistics of one shape as one."""
    arrays = zip(*[(batch.counts, batch.means, batch.scatter) for batch in batches], strict=True)
    counts, means, scatter = map(np.concatenate, arrays)
    return ClusterStats.centred(counts, means, scatter, batches[0].form)


def part(batch: Record, which: int | Array) -> Record:
    """Return one record of a batch, or a smaller batch."""
    return _map(lambda array: array[which], batch)


def take_components(batch: Mixture, which: Array) -> Mixture:
    """Return the components ``which`` (B, m) of each mixture of a batch, as `Mixture.take` does for one."""
    own, covariance = (np.arange(len(which))[:, None], which), batch.covariance
    if not covariance.scatter.pooled:
        covariance = type(covariance)(covariance.values[own], covariance.factors[own])
    return Mixture(batch.weights[own], batch.means[own], covariance)


def choose(mask: Array, yes: Record, no: Record) -> Record:
    """Take each record of a batch from ``yes`` or from ``no``. For a lone record, ``mask`` is one boolean."""
    n_yes = np.count_nonzero(mask)
    if n_yes in (0, mask.size):
        return yes if n_yes else no
    return _map(lambda a, b: np.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), yes, no)

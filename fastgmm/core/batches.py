"""A batch of records, such as mixtures or statistics, is one record whose arrays have an extra axis in front.

Records with fewer components than the longest are padded with copies of their first, of negligible weight. So an M-step
needs no mask: its sums over components do not change, and the copies stay as well conditioned as the original.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from .covariance import FORMS
from .mixture import Components, Mixture
from .scatter import Array
from .stats import ClusterStats, Summary

PADDING = 1e-30
"""The weight of a copy, beside that of the original."""

IS_PADDING = 1e-27
"""A component with less than this part of the total weight is a copy, or as good as empty."""


class Batchable(Protocol):
    """A record that can be taken apart into arrays and floats, and put together again."""

    @property
    def parts(self) -> Sequence[Any]:
        """All that differs between the records of a batch. Any that may be absent come last."""

    def rebuilt(self, parts: Sequence[Any]) -> Self:
        """Return a record like this one, with other `parts`."""


Record = TypeVar("Record", bound=Batchable)


def stack(records: Sequence[Record]) -> Record:
    """Return the batch of some records of one shape. A batch of one shares its memory."""
    if len(records) == 1:
        return records[0].rebuilt([np.asarray(part)[None] for part in records[0].parts])
    return records[0].rebuilt([np.array(parts) for parts in zip(*[record.parts for record in records], strict=False)])


def at(batch: Record, which: int | slice | Array) -> Record:
    """Return one record of a batch, or a smaller batch."""
    return batch.rebuilt([part[which] for part in batch.parts])


def choose(mask: Array | np.bool, yes: Record, no: Record) -> Record:
    """Take each record of a batch from ``yes`` or from ``no``."""
    n_yes = np.count_nonzero(mask)
    if n_yes in (0, mask.size):
        return yes if n_yes else no
    pairs = zip(yes.parts, no.parts, strict=False)
    return yes.rebuilt([np.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs])


@lru_cache(maxsize=16)  # a search pads to the same sizes many times over
def _padder(sizes: tuple[int, ...], length: int) -> tuple[Callable[[list[Array]], Array], Array]:
    """Return a function that stacks arrays of these lengths, and what each entry's weight is then multiplied by."""
    places, lengths = np.arange(length), np.array(sizes)
    is_real = places < lengths[:, None]
    index = (lengths.cumsum() - lengths)[:, None] + places * is_real
    return lambda arrays: np.concatenate(arrays).take(index, 0), np.where(is_real, 1, PADDING)


def stack_padded(arrays: list[Array], length: int) -> Array:
    """Stack arrays that have an entry for each component, padded to a ``length``."""
    sizes = tuple(map(len, arrays))
    return np.array(arrays) if min(sizes) == length else _padder(sizes, length)[0](arrays)


def stackable(each: Sequence[Components]) -> list[list[int]]:
    """Return the positions of some components, in lists that `stack_components` can take."""
    kinds: dict[Any, list[int]] = {}
    for place, components in enumerate(each):
        form = type(components.covariance)
        kinds.setdefault((form, components.noise is None) if form.name in FORMS else place, []).append(place)
    return list(kinds.values())


def stack_components(each: Sequence[Components]) -> Components:
    """Return the batch of some components of one form, padded to the longest. Passes never read the padding."""
    sizes = tuple([len(components.means) for components in each])
    if min(sizes) == max(sizes):
        return stack(each)
    padded, factors = _padder(sizes, max(sizes))[0], [components.covariance.factors for components in each]
    return Components(
        padded([components.log_weights for components in each]),
        padded([components.means for components in each]),
        type(each[0].covariance)(factors=np.array(factors) if each[0].covariance.scatter.pooled else padded(factors)),
        each[0].noise and stack([components.noise for components in each if components.noise]),
    )


def stack_mixtures(mixtures: Sequence[Mixture], length: int = 0) -> Mixture:
    """Return the batch of some mixtures of one form, padded to the longest or to a ``length``."""
    sizes = tuple([len(mixture.means) for mixture in mixtures])
    if min(sizes) == (length := length or max(sizes)):
        return stack(mixtures)
    (padded, scales), covariances = _padder(sizes, length), [mixture.covariance for mixture in mixtures]
    join: Callable[[list[Array]], Array] = np.array if covariances[0].scatter.pooled else padded
    return Mixture(
        padded([mixture.weights for mixture in mixtures]) * scales,
        padded([mixture.means for mixture in mixtures]),
        type(covariances[0])(join([c.values for c in covariances]), join([c.factors for c in covariances])),
        noise=mixtures[0].noise and stack([mixture.noise for mixture in mixtures if mixture.noise]),
    )


def stack_statistics(each: Sequence[ClusterStats], length: int) -> ClusterStats:
    """Return the batch of some statistics of one form, padded to a ``length``."""
    if min(sizes := tuple([len(stats.counts) for stats in each])) == length:
        return stack(each)
    (padded, scales), form, scatters = _padder(sizes, length), each[0].form, [stats.scatter for stats in each]
    return ClusterStats.centred(
        padded([stats.counts for stats in each]) * scales,
        padded([stats.means for stats in each]),
        np.array(scatters) if form.pooled else padded(scatters) * form.per_matrix(scales),
        form,
        np.array([stats.noise for stats in each]),
    )


def stack_summaries(each: Sequence[Summary], length: int) -> Summary:
    """Return the batch of some summaries, with their statistics padded to a ``length``."""
    weights, likelihoods, entropies = np.array([(s.weight, s.log_likelihood, s.entropy) for s in each]).T
    stats = [summary.stats for summary in each if summary.stats]
    return Summary(weights, likelihoods, entropies, stack_statistics(stats, length) if stats else None)


def mixture_at(batch: Mixture, index: int, size: int) -> Mixture:
    """Return one mixture of a batch, without its padding."""
    if size == batch.means.shape[1]:
        return at(batch, index)
    own, covariance = (index, slice(size)), batch.covariance
    covariance = type(covariance)(covariance.values[own], covariance.factors[own])
    return Mixture(batch.weights[own], batch.means[own], covariance, noise=batch.noise and at(batch.noise, index))


def components_at(batch: Components, index: int, size: int) -> Components:
    """Return one of a batch of components, without its padding."""
    one = at(batch, index)
    if size == len(one.means):
        return one
    covariance = type(one.covariance)(factors=one.covariance.factors[:size])
    return Components(one.log_weights[:size], one.means[:size], covariance, one.noise)


def statistics_at(batch: ClusterStats, index: int, size: int) -> ClusterStats:
    """Return one of a batch of statistics, without its padding."""
    own, noise = (index, slice(size)), np.asarray(batch.noise).item(index)
    return ClusterStats.centred(batch.counts[own], batch.means[own], batch.scatter[own], batch.form, noise)


def take_components(batch: Mixture, which: Array) -> Mixture:
    """Return the components ``which`` (B, m) of each mixture of a batch, as `Mixture.take` does for one."""
    own, covariance = (np.arange(len(which))[:, None], which), batch.covariance
    if not covariance.scatter.pooled:
        covariance = type(covariance)(covariance.values[own], covariance.factors[own])
    return Mixture(batch.weights[own], batch.means[own], covariance)

"""What is found by simulating a model: the tail probabilities of rows, and the overlap of components."""

import hashlib
import pickle
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from ..core.backend import Backend
from ..core.mixture import Components
from ..core.rows import DOUBLE, SINGLE, Rows
from ..core.stats import Array

BATCH = 2**18
"""Numbers drawn at a time."""

KEPT = 2**23
"""The most numbers that are worked on together, and the most scores that are kept for later chunks and calls."""

CONFUSION_TIME = 2e8
"""The rough nanoseconds to spend on the `confusion` of a large model. A small one takes far less."""

_kept: dict[Hashable, Array] = {}  # oldest first; threads share it, so each use is a single operation


def _keep(key: Hashable, scores: Array) -> None:
    _kept[key], total = scores, 0
    for old, values in reversed(_kept.copy().items()):
        if (total := total + len(values) + 1000) > KEPT:
            _kept.pop(old, None)


def draw_in_batches(components: Components, counts: Array, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Yield ``counts[k]`` draws from each component in turn, a batch at a time, with the component of each."""
    d, ends = components.means.shape[1], counts.cumsum()
    for start in range(0, ends[-1], size := max(256, BATCH // d)):
        labels = np.searchsorted(ends, np.arange(start, min(start + size, ends[-1])), side="right")
        draws = rng.standard_normal((len(labels), d))
        for first, last in pairwise([0, *(np.flatnonzero(np.diff(labels)) + 1), len(labels)]):
            k = labels[first]
            draws[first:last] = components.means[k] + components.covariance.colour(k, draws[first:last])
        yield draws, labels


class TailProbability:
    """Gives each of some rows the chance that a draw has no higher density. All rows share the same draws."""

    def __init__(self, components: Components, backend: Backend, n_draws: int, seed: int) -> None:
        self._components, self._backend, self._n_draws, self._seed = components, backend, n_draws, seed
        # A user may edit a model at any time, so kept scores go by its values.
        digest = components.derived("digest", lambda: hashlib.sha256(pickle.dumps(components)).digest())
        self._digest = digest, n_draws, seed, repr(backend)

    def _typical_scores(self, groups: Sequence[Rows], marginals: Sequence[Components]) -> list[Array]:
        """Return the sorted scores of the draws on each group's columns. One sweep over the draws serves them all.

        The scores are float32, whose rounding is far below their sampling error.
        """
        keys = [(self._digest, None if group.columns is None else group.columns.tobytes()) for group in groups]
        known = {i: scores for i, key in enumerate(keys) if (scores := _kept.get(key)) is not None}
        if new := {i: np.empty(self._n_draws, SINGLE) for i in range(len(groups)) if i not in known}:
            rng, weights, start = np.random.default_rng(self._seed), np.exp(self._components.log_weights), 0
            counts = rng.multinomial(self._n_draws, weights / weights.sum())
            for draws, _ in draw_in_batches(self._components, counts, rng):
                by_column = np.asfortranarray(draws)  # each group copies some of the columns
                for i, scores in new.items():
                    rows = self._backend.load(Rows(by_column, n_jobs=groups[i].n_jobs, columns=groups[i].columns))
                    scores[start : start + len(draws)] = rows.evaluate(marginals[i], "score", SINGLE)
                start += len(draws)
        for i, scores in new.items():
            scores.sort()
            _keep(keys[i], scores)
        return [scores for _, scores in sorted((known | new).items())]

    def __call__(self, rows: Rows) -> Array:
        out, whole = np.ones(len(rows)), self._components
        patterns = [group for group in (rows.patterns() if rows.missing else [rows]) if group.n_features]
        size = max(1, KEPT // (self._n_draws + sum(array.size for array in whole.covariance.arrays)))
        for start in range(0, len(patterns), size):
            groups = patterns[start : start + size]
            marginals = [whole if group.columns is None else whole.split(group.columns)[0] for group in groups]
            for group, marginal, typical in zip(
                groups, marginals, self._typical_scores(groups, marginals), strict=True
            ):
                scores = self._backend.load(group).evaluate(marginal, "score", DOUBLE)
                lower = typical.searchsorted(np.maximum(scores, np.finfo(SINGLE).min).astype(SINGLE), "right")
                out[slice(None) if group.index is None else group.index] = (lower + 1) / (self._n_draws + 1)
        return out


def confusion(components: Components, backend: Backend, which: Array, n_jobs: int | None) -> Array:
    """Return the chance that a draw from each of the components ``which`` is assigned to each of all, by simulation.

    Any noise has a last column.
    """
    (K, d), correlated = components.means.shape, components.covariance.scatter.matrices
    cost = 20 * d + K * (1 + (d * d / 25 if correlated else d / 12))
    counts, table = np.zeros(K, np.int64), np.zeros((len(which), components.n_columns))
    counts[which] = n_draws = int(np.clip(CONFUSION_TIME / cost / len(which), 500, 20_000))
    for draws, own in draw_in_batches(components, counts, np.random.default_rng(0)):
        assigned = backend.load(Rows(draws, n_jobs=n_jobs)).evaluate(components, "label", DOUBLE)
        np.add.at(table, (np.searchsorted(which, own), assigned), 1)
    return table / n_draws

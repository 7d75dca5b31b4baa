"""Seeded draws, and the table of all sources of data. The real ones are in `real`.

Each source takes ``n`` rows, ``d`` columns and ``K`` groups, and returns the rows and their known groups, or None.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn import datasets

from . import real
from .real import Array as Array
from .real import Labelled as Labelled


def clusters(n: int, d: int, K: int) -> Labelled:
    """Draw from ``2 K`` unequal, correlated Gaussians that overlap, so that no fit of ``K`` is exact or quick."""
    rng = np.random.default_rng(0)
    parts = []
    for count in rng.multinomial(n, rng.dirichlet(np.full(2 * K, 5))):
        shape = np.diag(rng.uniform(0.6, 1.4, d)) + rng.normal(0, 0.3 / d**0.5, (d, d))
        parts.append(rng.normal(0, 4 / d**0.5, d) + rng.standard_normal((count, d)) @ shape)
    return 8 * np.concatenate(parts).take(rng.permutation(n), axis=0), None


def in_a_row(n: int, d: int, K: int, gap: float, spread: float = 1, freedom: float = 1e6) -> Labelled:
    """Draw groups ``gap`` apart in the first column, with ``spread`` in the last, and Student's t tails."""
    rng = np.random.default_rng(0)
    groups = rng.integers(K, size=n)
    X = rng.standard_normal((n, d)) / np.sqrt(rng.chisquare(freedom, (n, 1)) / freedom)
    X[:, 0] += gap * groups
    X[:, -1] *= spread
    return X, groups


def unequal(n: int, d: int, K: int) -> Labelled:
    """Draw groups of which the largest has 100 times the rows of the smallest."""
    rng, sizes = np.random.default_rng(0), np.geomspace(1, 100, K)
    groups = rng.choice(K, n, p=sizes / sizes.sum())
    return rng.normal(0, 4, (K, d))[groups] + rng.standard_normal((n, d)), groups


def topics(n: int, d: int, K: int) -> Labelled:
    """Draw unit vectors like embeddings of texts, on ``3 K`` topics of unequal popularity.

    Each topic varies in directions of its own, ever more weakly, and all share a decaying spectrum.
    """
    rng, strengths = np.random.default_rng(0), 8 / np.arange(1, 41) ** 0.7
    parts = []
    for count in rng.multinomial(n, rng.dirichlet(np.ones(3 * K))):
        own = (rng.standard_normal((count, 40)) * strengths) @ rng.normal(0, d**-0.5, (40, d))
        parts.append(rng.normal(0, 0.6, d) + own + rng.uniform(0.6, 1.1) * rng.standard_normal((count, d)))
    X = np.concatenate(parts).take(rng.permutation(n), axis=0) / np.sqrt(np.arange(5, d + 5))
    X = X @ np.linalg.qr(rng.standard_normal((d, d))).Q
    return X / np.linalg.norm(X, axis=1, keepdims=True), None


SOURCES: dict[str, Callable[[int, int, int], Labelled]] = {
    "clusters": clusters,
    "apart": partial(in_a_row, gap=8),
    "overlapping": partial(in_a_row, gap=2.5),
    "cigars": partial(in_a_row, gap=6, spread=30),
    "heavy tails": partial(in_a_row, gap=5, freedom=3),
    "one group": lambda n, d, K: (in_a_row(n, d, K, gap=0)[0], None),
    "unequal": unequal,
    "topics": topics,
    "photos": real.windows,
    "large photo": real.large_photo,
    "textures": real.textures,
    "descriptors": real.descriptors,
    "spectra": real.spectra,
    "embeddings": real.embeddings,
    "iris": partial(real.table, datasets.load_iris),
    "wine": partial(real.table, datasets.load_wine),
    "cancer": partial(real.table, datasets.load_breast_cancer),
    "digits": partial(real.table, datasets.load_digits),
}

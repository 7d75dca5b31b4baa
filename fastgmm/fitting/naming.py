"""Let a mixture that was found without the labels compete in a search that has some.

A few labelled rows are poor seeds, since their classes' means may differ mostly by chance. The unlabelled rows may show
the groups by themselves, and then the labels need only name them.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from ..core.mixture import Components, Mixture
from ..core.rows import DOUBLE
from ..core.stats import Array
from ..data.loaded import LoadedData
from ..data.sampling import sample
from ..models.covariance_models import rows_needed
from .candidates import MOST_GAIN, Candidate
from .plans import Plan
from .search import Search

LABELLED_ROWS = 2000
"""About how many labelled rows are looked at. Every class has an equal part of them, or all that it has."""


class LabelledRows:
    """A sample of the labelled rows of some ``data``, in which each class has these weights in ``totals``."""

    def __init__(self, data: LoadedData, totals: Array) -> None:
        factors = np.append(1 / np.where(totals > 0, totals, np.inf), 0)  # the last is for the label -1
        rows = sample(data.data.reweighted(lambda rows: factors[rows.labels]), LABELLED_ROWS, seed=1)
        assert rows.labels is not None and rows.weights is not None
        self._labels, self._weights, self._n_classes = rows.labels, rows.weights * totals[rows.labels], len(totals)
        self._rows = data.backend.load(replace(rows, labels=None, weights=None))

    def _joint(self, components: Components) -> Array:
        return self._rows.evaluate(components, "joint", DOUBLE)

    def named(self, found: Candidate) -> Mixture:
        """Return the mixture that was ``found``, with the component that suits each class best in that one's place."""
        K = len(found.mixture.means)
        fits = np.zeros((self._n_classes, K))
        np.add.at(fits, self._labels, self._weights[:, None] * self._joint(found.components)[:, :K].clip(-1e100))
        first = linear_sum_assignment(fits, maximize=True)[1]
        return found.mixture.take(np.append(first, np.delete(np.arange(K), first)))

    def log_posterior(self, components: Components) -> float:
        """Return the mean log-probability of a row's own class. One wrong label can cost only so much."""
        own = log_softmax(self._joint(components), 1)[np.arange(len(self._labels)), self._labels]
        return float(np.average(np.maximum(own, -MOST_GAIN), weights=self._weights))


def labels_are_few(search: Search) -> bool:
    """Whether the unlabelled rows would do for the whole mixture, and the labelled ones not for some component."""
    if search.classes is None or (labels := search.sample.rows.labels) is None:
        return False
    K, d, model = search.n_components, search.sample.n_features, search.model
    n_unknown, *counts = np.bincount(labels + 1, minlength=K + 1).tolist()
    return K > 1 and n_unknown >= K * model.fewest_rows(d) and min(counts) < rows_needed(d, model.scatter.matrices)


def weigh_against(search: Search, found: Candidate, data: LoadedData) -> Plan[None]:
    """Name a mixture that was ``found`` without labels, and let the ``search`` keep it if it is the better.

    The two are compared as if every row had a label. By the likelihood alone, the many unlabelled rows would trade the
    classes for any other grouping that they fit a little better.
    """
    sample = search.sample
    assert search.classes is not None and sample.rows.labels is not None
    labelled, unlabelled_weight = LabelledRows(data, search.classes.counts), sample.weights @ (sample.rows.labels < 0)

    def quality(candidate: Candidate) -> float:
        return candidate.quality + unlabelled_weight * labelled.log_posterior(candidate.components)

    (named,) = yield from search.climb([labelled.named(found)], search.n_passes)
    if named and quality(named) > quality(search.best):
        search.keep(named)

"""The judge: candidates are compared by the log-likelihood that they should give new rows.

That is their log-likelihood, less what each component gains by fitting the accidents of its own rows. A component of a
few rows thus gains nothing by being narrow, while one far outlier or a small group that lies apart is still worth one.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ..core.backend import Comparison
from ..core.batches import stack_mixtures, stack_padded
from ..core.mixture import Components, Mixture
from ..core.runtime import lazy
from ..core.stats import Array
from ..models.covariance_models import CovarianceModel, rows_needed
from .blurs import search_blurs
from .plans import Plan, batched
from .sample import Sample

REPEATS = 15
"""So many rows of a component that has no width in some direction may be repeats, and so are not counted."""

FLAT_DIRECTION = 0.4
"""Each direction that only the ridge or the blur keeps open adds a half to a component's `blur_penalty`. One whose
penalty exceeds another's by this much has no width in some direction in which the other has."""

MOST_GAIN = 5
"""Each row's gain in nats is cut off here when the standard error of a total gain is taken. Otherwise one outlier that
has won a component would make the error as large as its own gain."""


@np.errstate(all="ignore")
def optimism(
    model: CovarianceModel,
    n_rows: Array,
    log_volumes: Array,
    variances: Array,
    widest: Array,
    is_flat: Array | None = None,
) -> Array:
    """Return how many nats less a new row should score than the rows that a component was fitted to, for each.

    A Gaussian with ``p`` parameters loses ``p / (n - d - 2)`` (Hurvich and Tsai, 1989). Yet a group is real even if it
    has too few rows for its correlations. So it is judged as if those were shrunk, which loses less than either their
    gain or their cost, or else under the ``widest`` variances.

    ``log_volumes`` are half the log-determinants. ``is_flat`` (2, ...) marks the components that have no width in some
    direction, and those that have none in some column.
    """
    d = widest.shape[-1]
    if not model.varies:
        return np.zeros(n_rows.shape)
    n_own, n_diagonal = (n_rows, n_rows) if is_flat is None else n_rows - REPEATS * is_flat
    own = model.n_own_parameters(d) / np.maximum(n_own - model.fewest_rows(d) / 2 - 1, 0)
    if model.own_matrices:
        diagonal = np.minimum(own, 2 * d / np.maximum(n_diagonal - 3, 0))
        gain, cost = np.maximum(np.log(variances).sum(-1) / 2 - log_volumes, 0), np.fmax(own - diagonal, 0)
        own = diagonal + 1 / (1 / gain + 1 / cost)  # of the correlations
    return np.maximum(np.minimum(own, np.log(widest).sum(-1) / 2 - log_volumes + d / np.maximum(n_rows, 1)), 0)


@dataclass(eq=False)
class Climbed:
    """The end of a climb on a sample. Its ``bound`` is the rows' mean log-likelihood, under any ``blur`` (K, d)."""

    mixture: Mixture
    bound: float
    blur: Array | None
    converged: bool
    ridge: Array
    model: CovarianceModel
    sample: Sample

    @property
    def kind(self) -> Hashable:
        """What such ends must have in common to be stacked."""
        return self.model.form, self.sample.kind, self.mixture.noise is None


@dataclass(eq=False)
class Candidate(Climbed):
    """The end of a climb, once it has been `judged`."""

    n_rows: Array  # (K,): the rows that each component rests on
    penalties: Array  # (K,): each component's `optimism`, summed over its rows
    penalty: float  # their total
    quality: float  # the total log-likelihood that it should give as many new rows

    @lazy
    def components(self) -> Components:
        """What its rows are scored by."""
        return self.mixture.components(self.blur)

    @lazy
    def ambiguity(self) -> float:
        """The log-likelihood that is lost if each row counts only in its likeliest component."""
        soft, hard = (self.sample.resident.expectation(self.components, None, hard) for hard in (False, True))
        return float(soft.log_likelihood - hard.log_likelihood)

    def well_founded(self) -> Mixture:
        """Return the mixture without the components that have too few rows, unless all have."""
        has_enough = self.n_rows >= rows_needed(self.sample.n_features, self.model.own_matrices)
        return self.mixture.take(np.flatnonzero(has_enough)) if 0 < has_enough.sum() < len(has_enough) else self.mixture

    def clearly_beats(self, other: Candidate) -> Plan[bool]:
        """Whether it gains more than the standard error of the rows' differences in log-likelihood."""
        if self.bound <= other.bound:  # it wins by overfitting less, and the overfitted rows would swamp that error
            return self.quality > other.quality
        request = Comparison(self.sample.resident, self.components, other.components, MOST_GAIN)
        error = yield from batched(self.sample.backend.gain_errors, self.sample.kind, request)
        return self.quality > other.quality + error


def are_flat(flatness: Array, counted: Array | bool = True) -> Array:
    """Mark the components that lack a width which one of the ``counted`` has. ``flatness`` is their `blur_penalty`.

    So what is flat in every component, such as a constant column, does not count.
    """
    return flatness > flatness.min(-1, keepdims=True, where=counted, initial=np.inf) + FLAT_DIRECTION


def _penalties(ends: list[Climbed], batch: Mixture, n_rows: Array) -> Array:
    """Return the penalties of the components of a ``batch``. With one end, its arrays may lack their first axis."""
    model, covariance, (K, d) = ends[0].model, batch.covariance, batch.means.shape[-2:]
    floors, unblurred = np.array([end.ridge for end in ends])[:, None], np.zeros(n_rows.shape)
    means = batch.means.reshape(-1, K, d)
    variances = covariance.variances + np.zeros(means.shape)
    if ends[0].blur is not None:
        blurs = stack_padded([end.blur for end in ends if end.blur is not None], K)
        roundings = search_blurs([end.sample for end in ends], means, model.scatter.matrices)
        # A component may have moved onto values that are coarser than those at which it began.
        floors, unblurred = floors + blurs, covariance.blur_penalty(np.maximum(roundings - blurs, 0))
    # Each direction, or each column, that only the floors keep open adds a half to these.
    flatness = np.empty((2, *n_rows.shape))
    flatness[0], flatness[1] = covariance.blur_penalty(floors), (floors / variances).sum(-1) / 2
    centres, spreads = np.array([end.sample.spread for end in ends]).swapaxes(0, 1)[:, :, None]
    widest, log_volumes = spreads + np.square(means - centres) + floors, -covariance.log_determinants(d)
    by_row = optimism(model, n_rows, log_volumes, variances, widest, are_flat(flatness, n_rows > d))
    by_row = np.minimum(by_row + unblurred, np.maximum(by_row, np.log(widest).sum(-1) / 2 - log_volumes))
    return by_row * batch.weights * np.array([[end.sample.weight] for end in ends])


def _handicap(end: Climbed) -> float:
    """Return the mean log-likelihood that the blur costs in directions in which no rows differ.

    Those say nothing about groups, and the final climb has no blur for their sake.
    """
    mixture, blur, ridge, form = end.mixture, end.blur, end.ridge, end.model.scatter
    if blur is None or not form.matrices or not (axes := end.sample.flat_axes).size:
        return 0.0
    weights = mixture.weights / mixture.weights.sum()  # any noise is blurred as they are
    blurs = weights[None] @ blur if form.pooled else blur
    axes = np.linalg.qr(axes * np.sqrt(ridge)[:, None])[0] / np.sqrt(ridge)[:, None]  # the ridge is 1 on these
    added = np.maximum(np.linalg.eigvalsh(axes.T * blurs[:, None] @ axes), 0)
    return float((weights * (np.log1p(added) + added / (1 + added)).sum(1)).sum()) / 2


def judged(ends: list[Climbed]) -> list[Candidate]:
    """Judge the ends of some climbs of one model. Several must be of a form that can be stacked."""
    batch = stack_mixtures([end.mixture for end in ends]) if len(ends) > 1 else ends[0].mixture
    counts = [end.sample.rows_in(end.mixture) for end in ends]
    penalties = _penalties(ends, batch, stack_padded(counts, batch.means.shape[-2]))
    found = []
    for end, n_rows, padded in zip(ends, counts, penalties, strict=True):
        penalty = sum((own := padded[: len(n_rows)]).tolist())
        quality = (end.bound + _handicap(end)) * end.sample.weight - penalty
        given = end.mixture, end.bound, end.blur, end.converged, end.ridge, end.model, end.sample
        found.append(Candidate(*given, n_rows, own, penalty, quality))
    return found

"""Online EM (Cappé and Moulines, 2009): move the model's statistics a step towards those of one batch."""

from dataclasses import replace

import numpy as np

from ..core.covariance import FORMS
from ..core.mixture import Mixture
from ..core.runtime import warn
from ..core.stats import Array, ClusterStats
from ..data.dataset import Dataset
from ..data.sampling import WeightTotals
from .blurs import shared_where_collinear, too_narrow
from .family import Family, Result
from .sample import Sample
from .stages import Fit

LARGEST_STEP = 0.99
"""No batch replaces the model entirely, so a component that has no rows in it survives."""

FEWEST_JUDGED = 20
"""Fewer rows say nothing of whether a batch is like the model, or of how a component's values are rounded."""


def _overall(stats: ClusterStats, origin: Array) -> tuple[Array, Array, Array]:
    """Return the clusters' shares, and the mean and variances of all their rows, measured from ``origin``."""
    total, offsets = stats.counts.sum(), stats.means - origin
    mean = (shares := stats.counts / total) @ offsets
    between = np.sqrt(shares)[:, None] * (offsets - mean)
    return shares, mean, stats.sums_of_squares.sum(0) / total + np.square(between).sum(0)


def is_unlike(model: ClusterStats, batch: ClusterStats, n_rows: float) -> bool:
    """Whether a batch's mean or proportions differ from the model's by much, and by far more than chance would make.

    ``n_rows`` is the size of the smaller of the two samples.
    """
    origin = model.means[model.counts.argmax()]
    shares, means, variances = zip(_overall(model, origin), _overall(batch, origin), strict=True)
    shifted = (means[1] - means[0]) ** 2 > np.maximum(*variances) * max(0.25, 64 / n_rows)
    misplaced = np.abs(shares[1] - shares[0]).sum() / 2
    return bool(shifted.any() or misplaced**2 > max(0.15, 4 * len(batch.counts) / n_rows))


def for_new_rows(family: Family, previous: Result, batch: Dataset) -> Mixture:
    """Return the mixture by which a batch is shared out, in which components that rest on few rows are wider.

    Those fit the accidents of their own rows, so they would get no new ones, and die. What a component lacks of twice
    the rows that its covariance needs is made up with the least variances of those that have enough.
    """
    mixture, covariance = previous.mixture, previous.mixture.covariance
    if not family.can_overfit or covariance.name not in FORMS:
        return mixture
    totals, needed = WeightTotals.of(batch), family.model.fewest_rows(batch.n_features)
    counts = mixture.weights * previous.weight * (totals.sample_size / totals.total)  # weights need not be counts
    lacking, has_enough = np.maximum(1 - counts / (2 * needed), 0), counts >= needed
    if not (lacking.any() and has_enough.any()):
        return mixture
    added = lacking[:, None] * covariance.variances[has_enough].min(0)
    return replace(mixture, covariance=type(covariance)(covariance.scatter.add_to_diagonal(covariance.values, added)))


def _step_size(previous: Result, weight: float) -> float:
    """Return how far the statistics move towards those of a batch of this ``weight``.

    They forget exponentially. Their memory, in rows, grows with the model's size and the rows seen. So the path hardly
    depends on how the rows are batched, and no batch can wipe out a component.
    """
    seen, size = previous.weight or weight, previous.mixture.means.size  # a model that was only given is one batch
    memory = max(0.65 * size**0.4 * seen**0.6, 8 * size)
    limit = previous.n_batches * weight / (seen + weight)  # the first batch after a long fit counts only for its weight
    return min(-np.expm1(-weight / memory), limit, LARGEST_STEP)


def _against_collapse(family: Family, mixture: Mixture, suspects: Array, batch: Sample) -> Family:
    """Return the family with a blur wherever one of the ``suspects`` is narrower than the rounding of the ``batch``."""
    # Over many batches, the step at a component's mean alone would sooner or later be read as far too coarse.
    floors = np.minimum(batch.rounding.at(mixture.means), batch.rounding.finest) * suspects[:, None]
    if not (is_narrow := too_narrow(batch, mixture, floors)).any():
        return family
    blur = np.maximum(floors * is_narrow, 0 if family.blur is None else family.blur)
    return replace(family, blur=shared_where_collinear(batch, mixture, blur))


def stepped(work: Fit, previous: Result, batch: ClusterStats) -> Result:
    """Return the ``previous`` model, moved towards the statistics of a ``batch``, whose rows the ``work`` holds."""
    family, before, n_rows = work.family, previous.mixture, work.rows.data.n_rows
    weight = batch.counts.sum() + batch.noise
    step, total = _step_size(previous, weight), (previous.weight or weight) + weight
    past = family.statistics(before, (1 - step) * total)
    n_judged = n_rows * min(1, previous.weight / weight) * (1 - batch.noise / weight)
    if n_judged >= FEWEST_JUDGED and is_unlike(past, batch, n_judged):
        warn(
            "This batch is unlike the earlier ones, which partial_fit gradually forgets. That is right for "
            "following a drift. If the data are merely sorted, shuffle them, or give fit a function that yields "
            "the batches."
        )
    mixture = family.maximise(stats := past + batch.scaled(step * total / weight), before)

    # A collapsing component narrows as fast as the step allows. Only then is the batch's rounding worth reading.
    narrows = mixture.covariance.precision_diagonals * (1 - step / 2) > before.covariance.precision_diagonals
    suspects = (
        narrows.any(-1) & (batch.counts >= FEWEST_JUDGED * weight / n_rows) & family.may_collapse(len(before.means))
    )
    if suspects.any() and isinstance(work.settings.reg_covar, str):
        blurred = _against_collapse(family, mixture, suspects, work.excerpt)
        if blurred is not family:
            return blurred.result(blurred.maximise(stats, before))
    return family.result(mixture)

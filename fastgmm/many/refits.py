"""Refit a model to resamples of its rows, and turn the results into estimates of that model's own parameters."""

from copy import copy
from dataclasses import replace

import numpy as np

from ..core.batches import stack, take_components
from ..core.covariance import CannotBeFitted, Diagonal
from ..core.mixture import Mixture
from ..core.rows import DOUBLE
from ..core.runtime import lazy
from ..core.scatter import Array
from ..data.loaded import LoadedData
from ..fitting.candidates import FLAT_DIRECTION
from ..fitting.plans import Plan, batched, carry_out
from ..fitting.progress import Progress
from ..fitting.stages import Fit
from ..models.queries import match
from ..models.ridge import error_variances

Estimate = tuple[Array, Array, Array]
"""Weights, means and covariances, shaped as the model's attributes."""


def _order(batch: Mixture, reference: Mixture, n_placed: int) -> Array:
    """Return the order that lines up each mixture with the ``reference``. The first ``n_placed`` components stay."""
    order = np.tile(np.arange(len(reference.means)), (len(batch.means), 1))
    if (free := order[:, n_placed:]).shape[1] > 1:
        free[:] = n_placed + match(reference.take(free[0]), take_components(batch, free))
    return order


class Refits(Fit):
    """A fit that goes on from the ``previous`` model, and lends its ridge and its rounding to each resample."""

    @lazy
    def _model(self) -> Mixture:
        assert self.previous is not None
        return self._continued_run(self.previous).mixture

    @lazy
    def _errors(self) -> Array | None:
        """The typical error variance of each component's rows, (K, d). Rows count as much as they do in its mean."""
        if not self.rows.data.has_errors:
            return None
        rows, (K, d) = self.excerpt.rows, self._model.means.shape
        resp = self.settings.backend.load(rows).evaluate(self._model.components(), "proba", DOUBLE)[:, :K]
        resp = np.maximum(resp if rows.weights is None else resp * rows.weights[:, None], 1e-100)
        errors, variances = error_variances(rows), np.broadcast_to(self._model.covariance.variances, (K, d))
        return np.array([np.average(errors, 0, resp[:, k, None] / (errors + variances[k])) for k in range(K)])

    @lazy
    def _start(self) -> Mixture:
        """The model, widened by any errors: a step of EM moves a mean by only its variance over theirs."""
        family, model = self.family, self._model
        if self._errors is None:
            return model
        widened = replace(family, blur=self._errors + (0 if family.blur is None else family.blur))
        return widened.maximise(family.statistics(model, self._sample_size), model)

    def _as_measured(self, mixtures: Mixture) -> Mixture:
        """Add any errors to the covariances, so that variances which those swamp do not tell components apart."""
        if self._errors is None:
            return mixtures
        covariance = mixtures.covariance
        form = type(covariance) if covariance.scatter.matrices else Diagonal
        return replace(mixtures, covariance=form(form.scatter.add_to_diagonal(covariance.values, self._errors.min(0))))

    def gain_on_all_rows(self) -> float:
        """Return the log-likelihood that EM adds to the model, which is next to nothing if that is at its maximum."""
        carry_out(self.plan())
        bounds = self.progress.best.bounds
        return abs(bounds[-1] - bounds[0]) * self._sample_size

    def estimate(self, resample: LoadedData) -> Plan[Estimate | CannotBeFitted]:
        """Climb on a ``resample`` as a fit does, with a blur for any component that collapses onto rounded values."""
        start, own = self._start, copy(self)
        own.rows = resample
        own.progress = Progress(self.progress.rng, runs={0: own._run(start, self.family, origin=start)})
        yield from own._finish(0)
        if not (result := own.progress.runs[0].result()).converged:
            raise CannotBeFitted(f"EM did not converge in {self.settings.max_iter} passes.")
        return (yield from batched(self._estimates, None, result.mixture))

    def _estimates(self, mixtures: list[Mixture]) -> list[Estimate | CannotBeFitted]:
        """Return the parameters of each, or why it is no estimate of the model's components."""
        batch, family, shape = stack(mixtures), self.family, self._model.means.shape
        measured, reference = self._as_measured(batch), self._as_measured(self._model)
        order = _order(measured, reference, shape[0] if family.numbers_components else self.n_classes)
        batch, least_weight = take_components(batch, order), 0.1 / self._sample_size
        emptied = (batch.weights < least_weight) & (reference.weights >= least_weight)
        # Each direction in which only the ridge is left adds a half to this penalty.
        flatness, usual = (
            each.covariance.blur_penalty(family.ridge[None]) for each in (self._as_measured(batch), reference)
        )
        values, public_form = batch.covariance.values, family.model.public_form
        if public_form.scatter.matrices and not batch.covariance.scatter.matrices:
            values = batch.covariance.as_matrices(values, *shape)
        values = values.reshape(-1, *public_form.public_shape(*shape))
        outcomes: list[Estimate | CannotBeFitted] = list(zip(batch.weights, batch.means, values, strict=True))
        for i in np.flatnonzero((flatness > usual + FLAT_DIRECTION).any(1)):
            outcomes[i] = CannotBeFitted("a component collapsed onto a few rows.")
        for i in np.flatnonzero(emptied.any(1)):
            outcomes[i] = CannotBeFitted("a component was left with no rows.")
        return outcomes

"""The E-step over a whole data set: a backend's work on each chunk, merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..core import small
from ..core.backend import Backend, Screen, ShortPass
from ..core.batches import mixture_at, stack, stack_statistics
from ..core.mixture import Components, Mixture
from ..core.rows import Rows
from ..core.runtime import lazy
from ..core.scatter import Scatter
from ..core.stats import Array, ClusterStats, Summary
from ..data.arrays import check_total_weight
from ..data.dataset import Dataset, InMemory
from ..models.m_step import MaximumLikelihood, MStep

SMALL = 2**14
"""With at most this many numbers in the data, a pass costs less than the Python around it."""


class Request(NamedTuple):
    """A model to evaluate, the second moments wanted, and the ridge below which those need not be resolved."""

    components: Components
    scatter: Scatter | None = None
    ridge: Array | float = 0

    @classmethod
    def of(cls, m_step: MStep, mixture: Mixture) -> Request:
        """Return the request for the pass that an ``m_step`` needs at a ``mixture``."""
        return cls(m_step.components(mixture), m_step.model.scatter, m_step.ridge)


@dataclass
class _Summaries:
    """The results of a batch on some chunks."""

    each: list[Summary]

    def __add__(self, other: _Summaries) -> _Summaries:
        return _Summaries([a + b for a, b in zip(self.each, other.each, strict=True)])


@dataclass
class EStep:
    """The passes of a fit over ``data``. With ``hard``, each row belongs to its likeliest component alone."""

    data: Dataset
    backend: Backend
    hard: bool = False

    def run(self, requests: Sequence[Request]) -> list[Summary]:
        """Answer all the ``requests`` in one reading of the data."""
        backend, hard = self.backend, self.hard  # a job must not carry the data set with it
        requests = [r._replace(scatter=r.components.covariance.gathering(r.scatter)) for r in requests]

        def job(rows: Rows) -> _Summaries:
            return _Summaries([backend.expectation(rows, r.components, r.scatter, hard, r.ridge) for r in requests])

        summaries = self.data.total(job).each
        check_total_weight(summaries[0].weight)
        return summaries

    def one(self, request: Request) -> Summary:
        """Answer one request."""
        return self.run([request])[0]

    def _may_skip(self, request: Request) -> bool:
        """Only rows in memory get shortlists or bounds, so that a stream's memory stays flat."""
        sketched = request.components.covariance.gathering(request.scatter) is not request.scatter
        return isinstance(self.data, InMemory) and not (self.hard or sketched)

    def shortlist(self, request: Request, rounded: bool = False) -> tuple[Summary, ShortPass | None]:
        """Answer one request, and if it pays, return a pass that skips the components that are unlikely under it."""
        components, scatter, ridge = request
        if scatter is None or not self._may_skip(request):
            return self.one(request), None
        shortlist = self.backend.shortlist
        summary, short_pass = self.data.total(lambda rows: shortlist(rows, components, scatter, ridge, rounded))
        check_total_weight(summary.weight)
        return summary, short_pass

    def gains_by(self, screen: Screen, request: Request, n_passes: int) -> bool:
        """Whether a run that has made ``n_passes`` would answer its requests sooner by a ``screen``."""
        return self._may_skip(request) and screen.pays(self.rows, request.components, n_passes)

    def screened(self, request: Request, screen: Screen) -> Summary:
        """Answer a request, by the ``screen`` where that can serve."""
        components, scatter, ridge = request
        if scatter is None or not self._may_skip(request):
            return self.one(request)
        return self.data.total(lambda rows: screen.expectation(rows, components, scatter, ridge))

    @lazy
    def is_small(self) -> bool:
        """Whether runs on these data gain by sharing a batch."""
        return isinstance(self.data, InMemory) and len(self.rows) * self.data.n_features <= SMALL

    @lazy
    def rows(self) -> Rows:
        """The rows of data that are in memory, merged if they have been."""
        assert isinstance(self.data, InMemory)
        return self.data.merged.rows if self.data.merged else self.data.rows

    @property
    def narrow_kernels(self) -> small.SmallKernels | None:
        """The backend's kernels for small problems, if it has any and the data have few enough columns."""
        return self.backend.small if self.data.n_features <= small.MOST_COLUMNS else None

    @lazy
    def kernels(self) -> small.SmallKernels | None:
        """The `narrow_kernels`, if the rows are few as well."""
        return self.narrow_kernels if self.is_small else None

    def suits_kernels(self, n_components: int) -> bool:
        """Whether the backend can make this pass along with others, in one call."""
        return self.kernels is not None and small.suits(self.rows, n_components)

    @property
    def kind(self) -> tuple[Backend, bool]:
        """What the E-steps of a batch must have in common."""
        return self.backend, self.hard

    def partition(self, centres: Array, scatter: Scatter, units: Array | None = None) -> ClusterStats:
        """Return the statistics when each row goes to its label or nearest centre, which fills its missing values."""
        spheres = Components.unit(centres, units)
        if self.data.missing:  # so narrow that a missing value adds no variance
            spheres.covariance = type(spheres.covariance)(factors=spheres.covariance.factors * 2.0**100)
        data = self.data.changed(lambda rows: replace(rows, errors=None)) if self.data.has_errors else self.data
        stats = EStep(data, self.backend, hard=True).one(Request(spheres, scatter)).stats
        assert stats is not None
        if not stats.any_empty:
            return stats
        return replace(stats, anchors=np.where(stats.counts[:, None] > 0, stats.anchors, centres))


class SmallBatch:
    """The E-steps of a batch of plain runs, each on small data of its own, and with its own number of components.

    The ``e_steps`` are of one `EStep.kind`. Either they all suit the kernels, or the ``sizes`` are equal.
    """

    def __init__(self, e_steps: list[EStep], sizes: Array, m_step: MaximumLikelihood, like: Mixture) -> None:
        self.e_steps, self.sizes, self.m_step, first = e_steps, sizes, m_step, e_steps[0]
        self.passes: small.Passes | None = None  # makes them all in one call
        if first.kernels and first.suits_kernels(int(sizes[0])):
            rows = [e_step.rows for e_step in e_steps]
            self.passes = first.kernels.passes(rows, sizes, like, m_step.ridge, first.hard, m_step.blurred)

    def _alone(self, mixture: Mixture, index: int) -> Summary:
        m_step = replace(self.m_step, ridge=self.m_step.ridge[index])
        return self.e_steps[index].one(Request.of(m_step, mixture_at(mixture, index, self.sizes[index])))

    def at(self, mixture: Mixture) -> Summary:
        """Return the batch of summaries at a batch of mixtures; or in a batch of one, a plain one at a plain one."""
        summary, spoilt = self.passes(mixture) if self.passes else (None, list(range(len(self.e_steps))))
        if summary and not spoilt:
            return summary
        if mixture.means.ndim == 2:
            return self.e_steps[0].one(Request.of(self.m_step, mixture))
        redone = [self._alone(mixture, index) for index in spoilt]
        if summary is None:
            return stack(redone)
        each: list[Any] = [alone.stats for alone in redone]
        stats = stack_statistics(each, self.sizes[spoilt], mixture.means.shape[1])
        for name in ("counts", "means", "scatter"):
            getattr(summary.stats, name)[spoilt] = getattr(stats, name)
        summary.log_likelihood[spoilt] = [alone.log_likelihood for alone in redone]
        summary.entropy[spoilt] = [alone.entropy for alone in redone]
        return summary

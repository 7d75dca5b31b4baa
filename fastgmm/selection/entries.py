"""The candidates of a sweep, and which of them are sound enough to win."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..fitting.search.candidates import FEW, Candidate, fewest_rows
from ..fitting.search.sample import Sample
from ..fitting.search.search import Search
from ..fitting.settings import Result, Settings
from ..fitting.stand_in import searched_model
from ..models.covariance_models import CovarianceModel, LowRankModel
from ..models.m_step import MaximumLikelihood

OK, COLLAPSED, TOO_FEW = "ok", "collapsed", "too few rows"


@dataclass(eq=False)
class Entry:
    """One candidate of the sweep. A sound one has a ``result``."""

    settings: Settings
    status: str = TOO_FEW
    search: Search | None = None
    result: Result | None = None
    _verdict: tuple[Candidate, str] | None = None

    @property
    def has_fit(self) -> bool:
        """Whether its search has found anything."""
        return self.search is not None and self.search.state.mixture is not None

    @property
    def best(self) -> Candidate:
        """What its search has found."""
        assert self.search is not None
        return self.search.best

    @property
    def n_parameters(self) -> int:
        """Those of the model that it is searched in."""
        assert self.search is not None
        return self.search.n_parameters

    def verdict(self) -> str:
        """Return the status that `best` deserves."""
        if self._verdict is None or self._verdict[0] is not self.best:
            self._verdict = self.best, status_of(self.best)
        return self._verdict[1]

    @property
    def is_plain(self) -> bool:
        """Whether its result is of one of the 14 models, without noise."""
        return not (self.settings.noise or isinstance(self.settings.model, LowRankModel))

    @property
    def scorer(self) -> MaximumLikelihood:
        """Says how the result is scored. Components as narrow as the rounding gain nothing once rows are blurred."""
        assert self.result is not None
        return MaximumLikelihood(self.settings.model, self.result.ridge, blurred=self.result.blurred)


def judged_model(settings: Settings, sample: Sample) -> CovarianceModel:
    """Return the model whose need of rows a fit must meet. Shrinkage lends a component the rows of the others."""
    return searched_model(settings, sample) if settings.shrinkage else settings.model


def has_room(model: CovarianceModel, K: int, n_features: int, weight: float) -> bool:
    """Whether data of this total ``weight`` could support the model at all."""
    pooled = FEW * (K - 1) + (2 * (n_features + 1) if model.scatter.matrices else 2)
    return weight >= max(pooled, K * fewest_rows(model, n_features))


def status_of(candidate: Candidate) -> str:
    """A component of too few rows is allowed only if they are gross outliers, which then distort no other."""
    small = candidate.sizes < fewest_rows(candidate.model, candidate.sample.rows.n_features) - 0.5
    if not (candidate.has_faults or np.count_nonzero(small)):
        return OK
    if (small & ~candidate.outlying).any():
        return TOO_FEW
    return COLLAPSED if (candidate.faulty & ~candidate.outlying).any() else OK
